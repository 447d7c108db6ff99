package openflow

import (
	"bytes"

	"github.com/med/med/internal/packet/flow"
)

// The properties of a controller action.
const (
	controllerMaxLen = iota
	controllerID
	controllerReason
	controllerUserdata
	controllerPause
	controllerMeter
)

// bundleMembersArePorts is NXM_OF_IN_PORT, the only type that a bundle's members may have.
const bundleMembersArePorts = 0x00000002

// niciraAction returns nil if o is not one that package flow has a type for.
func (d *decoder) niciraAction(o op) flow.Action {
	switch o {
	case opResubmit:
		return flow.Resubmit{Port: d.port16(), Table: flow.TableAll}
	case opResubmitTable, opResubmitCT:
		return flow.Resubmit{Port: d.port16(), Table: d.u8(), CT: o == opResubmitCT}
	case opOutputField:
		return flow.OutputField{Src: d.packedSlice(), MaxLen: d.u16()}
	case opOutputField2:
		packed, maxLen := d.u16(), d.u16()
		return flow.OutputField{Src: d.slice(unpackRange(packed)), MaxLen: maxLen}
	case opOutputTrunc:
		return flow.OutputTruncated{Port: d.port16(), MaxLen: d.u32()}
	case opController:
		return flow.Controller{MaxLen: d.u16(), ID: d.u16(), Reason: d.u8()}
	case opController2:
		return d.controller()
	case opBundle, opBundleLoad:
		return d.bundle(o)
	case opMultipath:
		return d.multipath()
	case opStackPush:
		return flow.StackPush{Src: d.stackSlice()}
	case opStackPop:
		return flow.StackPop{Dst: d.stackSlice()}
	case opDecTTLIDs:
		return d.decTTL()
	case opCheckLarger:
		return flow.CheckPacketLarger{Length: d.u16(), Dst: d.slice(d.length(), 1)}
	case opClone:
		d.skip(6)
		return flow.Clone{Actions: d.actions(nil)}
	case opExit:
		return flow.Exit{}
	case opConjunction:
		return flow.Conjunction{Clause: d.u8() + 1, Clauses: d.u8(), ID: d.u32()}
	case opWriteMetadata:
		d.skip(6)
		return flow.WriteMetadata{Value: d.u64(), Mask: d.u64()}
	case opCT:
		return d.ct()
	case opNAT:
		return d.nat()
	case opCTClear:
		return flow.CTClear{}
	case opPopQueue:
		return flow.PopQueue{}
	case opNote:
		return flow.Note{Data: bytes.Clone(d.rest())}
	case opFinTimeout:
		return flow.FinTimeout{Idle: d.u16(), Hard: d.u16()}
	case opSample, opSample2, opSample3:
		return d.sample(o)
	case opLearn, opLearn2:
		return d.learn(o)
	}
	return nil
}

// niciraAction reports whether a is one.
func (e *encoder) niciraAction(a flow.Action) bool {
	var start int
	switch a := a.(type) {
	case flow.Resubmit:
		start = e.resubmit(a)
	case flow.OutputField:
		start = e.openAction(opOutputField)
		e.packedSlice(a.Src)
		e.u16(a.MaxLen)
	case flow.OutputTruncated:
		start = e.openAction(opOutputTrunc)
		e.port16(a.Port)
		e.u32(a.MaxLen)
	case flow.Controller:
		start = e.controller(a)
	case flow.Bundle:
		start = e.bundle(a)
	case flow.Multipath:
		start = e.multipath(a)
	case flow.StackPush:
		start = e.stack(opStackPush, a.Src)
	case flow.StackPop:
		start = e.stack(opStackPop, a.Dst)
	case flow.DecTTL:
		start = e.decTTL(a)
	case flow.CheckPacketLarger:
		start = e.openAction(opCheckLarger)
		e.u16(a.Length, uint16(a.Dst.Offset))
		e.fieldName(a.Dst.Field, true)
	case flow.Clone:
		start = e.openAction(opClone)
		e.zero(6)
		e.actions(a.Actions)
	case flow.Exit:
		start = e.openAction(opExit)
	case flow.Conjunction:
		start = e.openAction(opConjunction)
		e.u8(a.Clause-1, a.Clauses)
		e.u32(a.ID)
	case flow.WriteMetadata:
		start = e.openAction(opWriteMetadata)
		e.zero(6)
		e.u64(a.Value, a.Mask)
	case flow.CT:
		start = e.ct(a)
	case flow.NAT:
		start = e.nat(a)
	case flow.CTClear:
		start = e.openAction(opCTClear)
	case flow.PopQueue:
		start = e.openAction(opPopQueue)
	case flow.Note:
		start = e.openAction(opNote)
		e.bytes(a.Data)
	case flow.FinTimeout:
		start = e.openAction(opFinTimeout)
		e.u16(a.Idle, a.Hard)
	case flow.Sample:
		start = e.sample(a)
	case flow.Learn:
		start = e.learn(a)
	default:
		return false
	}
	e.closePadded(start)
	return true
}

// The encoders of single actions return where the action starts, and leave it open.

func (e *encoder) resubmit(a flow.Resubmit) int {
	o := opResubmitTable
	if a.CT {
		o = opResubmitCT
	} else if a.Table == flow.TableAll {
		o = opResubmit
	}
	start := e.openAction(o)
	e.port16(a.Port)
	if o != opResubmit {
		e.u8(a.Table)
	}
	return start
}

func (d *decoder) controller() flow.Action {
	a := flow.Controller{MaxLen: 0xffff, Reason: uint8(PacketInAction)}
	d.skip(6)
	d.properties(func(kind uint16) {
		switch kind {
		case controllerMaxLen:
			a.MaxLen = d.u16()
		case controllerID:
			a.ID = d.u16()
		case controllerReason:
			a.Reason = d.u8()
		case controllerUserdata:
			a.Userdata = bytes.Clone(d.rest())
		case controllerPause:
			a.Pause = true
		case controllerMeter:
			a.Meter = d.u32()
		default:
			d.foreign = "unknown property"
		}
	})
	return a
}

func (e *encoder) controller(a flow.Controller) int {
	if len(a.Userdata) == 0 && !a.Pause && a.Meter == 0 {
		start := e.openAction(opController)
		e.u16(a.MaxLen, a.ID)
		e.u8(a.Reason)
		return start
	}
	start := e.openAction(opController2)
	e.zero(6)
	e.numberProperty(controllerMaxLen, uint64(a.MaxLen), 2)
	e.numberProperty(controllerID, uint64(a.ID), 2)
	e.numberProperty(controllerReason, uint64(a.Reason), 1)
	if len(a.Userdata) > 0 {
		e.property(controllerUserdata, a.Userdata)
	}
	if a.Pause {
		e.property(controllerPause, nil)
	}
	if a.Meter != 0 {
		e.numberProperty(controllerMeter, uint64(a.Meter), 4)
	}
	return start
}

func (d *decoder) bundle(o op) flow.Action {
	a := flow.Bundle{Algorithm: d.u16(), Fields: d.u16(), Basis: d.u16()}
	if d.u32() != bundleMembersArePorts {
		d.foreign = "members that are not ports"
	}
	n := d.length()
	if o == opBundleLoad {
		a.Dst = d.packedSlice()
	} else {
		d.skip(6)
	}
	for d.skip(4); n > 0 && !d.cut; n-- {
		a.Members = append(a.Members, d.port16())
	}
	return a
}

func (e *encoder) bundle(a flow.Bundle) int {
	loads := a.Dst != flow.Slice{}
	start := e.openAction(opBundle + bit[op](loads, 1))
	e.u16(a.Algorithm, a.Fields, a.Basis)
	e.u32(bundleMembersArePorts)
	e.u16(uint16(len(a.Members)))
	if loads {
		e.packedSlice(a.Dst)
	} else {
		e.zero(6)
	}
	e.zero(4)
	for _, port := range a.Members {
		e.port16(port)
	}
	return start
}

func (d *decoder) multipath() flow.Action {
	a := flow.Multipath{Fields: d.u16(), Basis: d.u16()}
	d.skip(2)
	a.Algorithm, a.MaxLink, a.Arg = d.u16(), d.u16(), d.u32()
	d.skip(2)
	a.Dst = d.packedSlice()
	return a
}

func (e *encoder) multipath(a flow.Multipath) int {
	start := e.openAction(opMultipath)
	e.u16(a.Fields, a.Basis, 0, a.Algorithm, a.MaxLink)
	e.u32(a.Arg)
	e.zero(2)
	e.packedSlice(a.Dst)
	return start
}

func (d *decoder) stackSlice() flow.Slice {
	offset := d.length()
	h, _ := d.fieldHeader()
	return d.sliceOf(h, offset, d.length())
}

func (e *encoder) stack(o op, s flow.Slice) int {
	start := e.openAction(o)
	e.u16(uint16(s.Offset))
	e.fieldName(s.Field, true)
	e.u16(uint16(s.Bits))
	return start
}

func (d *decoder) decTTL() flow.Action {
	var a flow.DecTTL
	n := d.length()
	for d.skip(4); n > 0 && !d.cut; n-- {
		a.Controllers = append(a.Controllers, d.u16())
	}
	return a
}

func (e *encoder) decTTL(a flow.DecTTL) int {
	if len(a.Controllers) == 0 {
		return e.openAction(opDecTTL)
	}
	start := e.openAction(opDecTTLIDs)
	e.u16(uint16(len(a.Controllers)), 0, 0)
	e.u16(a.Controllers...)
	return start
}

func (d *decoder) sample(o op) flow.Action {
	a := flow.Sample{Probability: d.u16(), CollectorSet: d.u32(), Domain: d.u32(), Point: d.u32(), Port: flow.PortAny}
	if o != opSample {
		a.Port = d.port16()
	}
	if o == opSample3 {
		a.Direction = d.u8()
	}
	return a
}

func (e *encoder) sample(a flow.Sample) int {
	o := opSample
	if a.Direction != 0 {
		o = opSample3
	} else if a.Port != flow.PortAny {
		o = opSample2
	}
	start := e.openAction(o)
	e.u16(a.Probability)
	e.u32(a.CollectorSet, a.Domain, a.Point)
	if o != opSample {
		e.port16(a.Port)
		e.u8(a.Direction)
	}
	return start
}
