package openflow

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/med/med/internal/packet/flow"
)

// The types of instruction.
const (
	instructionGoto = 1 + iota
	instructionMetadata
	instructionWrite
	instructionApply
	instructionClear
	instructionMeter
	instructionStatTrigger
)

// instructionOrder is the order in which instructions run, whatever their order on the wire.
var instructionOrder = [...]uint16{instructionMeter, instructionApply, instructionClear, instructionWrite, instructionMetadata, instructionGoto}

// instructions reads what a rule does, to the end of the part. Instructions that are unknown or
// repeated come last, as opaque ones.
func (d *decoder) instructions() []flow.Action {
	if d.version == V10 {
		return d.actions(nil)
	}
	var starts [instructionMeter + 1]int
	var unknown, list []flow.Action
	for d.more() {
		start := d.pos
		kind, outer := d.enterTyped("instruction")
		d.leave(outer)
		if instructionGoto <= kind && kind <= instructionMeter && starts[kind] == 0 {
			starts[kind] = start
		} else {
			unknown = append(unknown, flow.Opaque{Name: instructionName(kind), Wire: bytes.Clone(d.msg[start:d.pos]), Instruction: true})
		}
	}
	for _, kind := range instructionOrder {
		if starts[kind] != 0 && d.err == nil {
			d.pos = starts[kind]
			list = d.instruction(list)
		}
	}
	d.pos = d.end
	return append(list, unknown...)
}

func instructionName(kind uint16) string {
	switch {
	case kind == instructionStatTrigger:
		return "stat_trigger"
	case instructionGoto <= kind && kind <= instructionMeter:
		return fmt.Sprint("repeated_instruction_", kind)
	}
	return fmt.Sprint("instruction_", kind)
}

func (d *decoder) instruction(list []flow.Action) []flow.Action {
	kind, outer := d.enterTyped("instruction")
	switch first := d.u32(); kind {
	case instructionMeter:
		list = append(list, flow.ToMeter{ID: first})
	case instructionApply:
		list = d.actions(list)
	case instructionClear:
		list = append(list, flow.ClearActions{})
	case instructionWrite:
		list = append(list, flow.WriteActions{Actions: d.actions(nil)})
	case instructionMetadata:
		list = append(list, flow.WriteMetadata{Value: d.u64(), Mask: d.u64()})
	case instructionGoto:
		list = append(list, flow.GotoTable{Table: uint8(first >> 24)})
	}
	d.leave(outer)
	return list
}

// instructionRank returns the place in instructionOrder of the instruction that holds a.
func (e *encoder) instructionRank(a flow.Action) int {
	kind := uint16(instructionApply)
	switch a := a.(type) {
	case flow.ToMeter:
		if e.version == V13 || e.version == V14 { // OpenFlow 1.5 made it an action.
			kind = instructionMeter
		}
	case flow.ClearActions:
		kind = instructionClear
	case flow.WriteActions:
		kind = instructionWrite
	case flow.WriteMetadata:
		kind = instructionMetadata
	case flow.GotoTable:
		kind = instructionGoto
	case flow.Opaque:
		if a.Instruction {
			return len(instructionOrder)
		}
	}
	return slices.Index(instructionOrder[:], kind)
}

func (e *encoder) instructions(rule *flow.Rule) {
	e.match, e.tagged = rule.Match, flow.HasVLAN.MetBy(rule.Match)
	list := rule.Actions
	if e.version == V10 {
		e.asActions(list)
		return
	}
	for last := -1; len(list) > 0; {
		rank, n := e.instructionRank(list[0]), 1
		switch {
		case rank == len(instructionOrder):
			e.opaque(list[0].(flow.Opaque))
			list = list[1:]
			continue
		case rank <= last:
			e.cannot("%s in this place among a rule's actions", actionName(list[0]))
		}
		for instructionOrder[rank] == instructionApply && n < len(list) && e.instructionRank(list[n]) == rank {
			n++
		}
		e.instruction(instructionOrder[rank], list[:n])
		list, last = list[n:], rank
	}
}

// asActions writes a rule's list where there are no instructions. A final goto becomes
// a resubmit, which does the same where no action set exists.
func (e *encoder) asActions(list []flow.Action) {
	for i, a := range list {
		if next, ok := a.(flow.GotoTable); ok && i == len(list)-1 {
			a = flow.Resubmit{Port: flow.PortInPort, Table: next.Table}
		}
		e.action(a)
	}
}

func (e *encoder) instruction(kind uint16, list []flow.Action) {
	start := e.open(kind)
	if kind == instructionApply {
		e.zero(4)
		e.actions(list)
	} else {
		switch a := list[0].(type) {
		case flow.ToMeter:
			e.u32(a.ID)
		case flow.WriteActions:
			e.zero(4)
			e.actions(a.Actions)
		case flow.WriteMetadata:
			e.zero(4)
			e.u64(a.Value, a.Mask)
		case flow.GotoTable:
			e.u8(a.Table)
		}
	}
	e.closePadded(start)
}
