package model

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
)

// programs numbers the distinct lists of actions in a network and its clones.
type programs struct {
	mu      sync.Mutex
	numbers map[string]uint32
	actions [][]flow.Action
	key     []byte // scratch
}

// newPrograms starts with the empty list, so that Program 0 drops.
func newPrograms() *programs {
	return &programs{numbers: map[string]uint32{"": 0}, actions: [][]flow.Action{nil}}
}

// intern returns the number of a list of actions, and the copy that all its rules share.
func (p *programs) intern(actions []flow.Action) (uint32, []flow.Action) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.key = appendKey(p.key[:0], actions)
	number, ok := p.numbers[string(p.key)]
	if !ok {
		number = uint32(len(p.actions))
		p.numbers[string(p.key)] = number
		p.actions = append(p.actions, actions)
	}
	return number, p.actions[number]
}

// An actionList tells lists of actions apart by where they are stored.
type actionList struct {
	first  *flow.Action
	length int
}

type program struct {
	number  uint32
	actions []flow.Action
}

func (e *edit) intern(actions []flow.Action) (uint32, []flow.Action) {
	if e.interned == nil || len(actions) == 0 {
		return e.node.network.programs.intern(actions)
	}
	list := actionList{&actions[0], len(actions)}
	p, known := e.interned[list]
	if !known {
		p.number, p.actions = e.node.network.programs.intern(actions)
		e.interned[list] = p
	}
	return p.number, p.actions
}

// Programs returns how many distinct lists of actions the network's rules have ever had. Every
// Program is below it.
func (w *Network) Programs() int {
	w.programs.mu.Lock()
	defer w.programs.mu.Unlock()
	return len(w.programs.actions)
}

// sameActions reports whether two lists of actions do the same to the packets of m. Spelling
// differs between OpenFlow versions, and so between a flow-mod and a dump.
func sameActions(m flow.Match, a, b []flow.Action) bool {
	var keyA, keyB [128]byte
	return bytes.Equal(appendKey(keyA[:0], a), appendKey(keyB[:0], b)) || ofctl.ActionsKey(m, a) == ofctl.ActionsKey(m, b)
}

// appendKey appends bytes that identify a list of actions. The common ones avoid fmt for speed.
func appendKey(key []byte, actions []flow.Action) []byte {
	for _, action := range actions {
		switch a := action.(type) {
		case flow.Output:
			key = appendNumbers(key, 1, uint64(a.Port), uint64(a.MaxLen))
		case flow.GotoTable:
			key = appendNumbers(key, 2, uint64(a.Table))
		case flow.ToGroup:
			key = appendNumbers(key, 3, uint64(a.ID))
		case flow.SetField:
			key = appendNumbers(key, 4, uint64(a.Field), uint64(a.Spelling), a.Value.Hi, a.Value.Lo, a.Mask.Hi, a.Mask.Lo)
		case flow.DecTTL:
			key = appendNumbers(key, 5, uint64(len(a.Controllers)))
			for _, id := range a.Controllers {
				key = binary.AppendUvarint(key, uint64(id))
			}
		case flow.Resubmit:
			key = appendNumbers(key, 6, uint64(a.Port), uint64(a.Table))
			if a.CT {
				key = append(key, 7)
			}
		case flow.Clone:
			key = append(appendKey(append(key, 8), a.Actions), 0)
		case flow.WriteActions:
			key = append(appendKey(append(key, 9), a.Actions), 0)
		case flow.CT:
			key = append(appendKey(append(key, 10), a.Actions), 0)
			a.Actions = nil
			key = fmt.Appendf(key, "%v", a)
		case flow.Move:
			key = appendNumbers(key, 11, uint64(a.Src.Field), uint64(a.Src.Offset), uint64(a.Src.Bits),
				uint64(a.Dst.Field), uint64(a.Dst.Offset), uint64(a.Dst.Bits))
		case flow.Conjunction:
			key = appendNumbers(key, 12, uint64(a.ID), uint64(a.Clause), uint64(a.Clauses))
		case flow.Opaque:
			key = fmt.Appendf(key, "%T%q%q%x,%t", a, a.Name, a.Text, a.Wire, a.Instruction)
		default:
			key = fmt.Appendf(key, "%T%v", a, a)
		}
	}
	return key
}

func appendNumbers(key []byte, tag byte, numbers ...uint64) []byte {
	key = append(key, tag)
	for _, n := range numbers {
		key = binary.AppendUvarint(key, n)
	}
	return key
}
