package forward

import (
	"math/bits"
	"slices"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// Entries of one pipeline differ in their input port, and in the registers that table 0 loads for it.
// To let them share vertices, the first handover makes those free bits, and its edge binds the
// variables to this entry's values. No packet comes in with a port or registers, so these variables
// are otherwise unused.

// theEntry is the input port of a vertex that serves many entries. It is a reserved number that has
// no meaning in OpenFlow. Which entry it is, the input port of the original header says.
const theEntry = 0xfffffff0

// The words of reg0 to reg15.
var (
	firstRegister = flow.Reg0.Span().Start / 64
	pastRegisters = flow.CTState.Span().Start / 64
)

func inRegisters(bit int) bool { return bit/64 >= firstRegister && bit/64 < pastRegisters }

func enteredAt(sets *bdd.Space, port uint32) bdd.Set {
	return untouched.having(sets, flow.InPort.Span(), flow.Uint(uint64(port)))
}

// OfAnyEntry returns the packets that are in set for some entry.
func (e *Engine) OfAnyEntry(set bdd.Set) bdd.Set {
	return e.Sets.Forget(set, 64*flow.PipelineWord, bdd.Var(64*pastRegisters))
}

// bind frees what tells a packet's entry from others, and returns the values that this had.
func (r *run) bind(packet *shape, live *flow.Header) bdd.Set {
	values, loaded := bdd.Full, &r.of(r.at.node).loadedByPort
	for word := pastRegisters - 1; word >= firstRegister; word-- {
		mask := loaded[word] & live[word] &^ packet.free[word]
		values = r.Sets.Word(bdd.Var(64*word), packet.value[word], mask, values)
		packet.value[word] &^= mask
		packet.free[word] |= mask
	}
	packet.set(flow.InPort, flow.Uint(theEntry))
	return r.Sets.And(enteredAt(r.Sets, r.at.port), values)
}

// holdsBound reports whether some bit comes from a register that was bound.
func (s *shape) holdsBound() bool {
	unmoved := 0
	for _, free := range s.free[firstRegister:pastRegisters] {
		unmoved += bits.OnesCount64(free)
	}
	for _, m := range s.moves {
		if inRegisters(int(m.from)) {
			return true
		} else if inRegisters(int(m.to)) {
			unmoved--
		}
	}
	return unmoved > 0
}

// boundValues returns the values that the bound registers have at a vertex.
func (g *Graph) boundValues(v *Vertex) bdd.Set {
	if !v.resume.bound || !v.packet.holdsBound() {
		return bdd.Full
	}
	return g.Sets.Forget(g.Sets.Sometimes(v.Reach, bdd.Var(64*pastRegisters)), 0, bdd.Var(64*firstRegister))
}

// isBound reports whether the bit at a place comes from a register that was bound.
func (b bitString) isBound(i int) bool {
	return b.free.Shr(i).Lo&1 != 0 && inRegisters(int(b.from[i]))
}

func (b bitString) holdsBound() bool {
	for i := range b.from {
		if b.isBound(i) {
			return true
		}
	}
	return false
}

// spell calls do for each value that b's bound bits have, with those as constants. It keeps them
// out of the frame, which outlives the pipeline.
func (r *run) spell(t *thread, b bitString, do func(*thread, bitString)) {
	for t != nil {
		ones, spelt, alike := r.Sets.Least(t.set), b, bdd.Full
		for i, from := range b.from {
			if !b.isBound(i) {
				continue
			}
			bit, set := flow.Uint(1).Shl(i), slices.Contains(ones, bdd.Var(from))
			if spelt.free = spelt.free.AndNot(bit); set {
				spelt.value = spelt.value.Or(bit)
			}
			alike = r.Sets.And(alike, r.Sets.Literal(bdd.Var(from), set, bdd.Full))
		}
		var some *thread
		some, t = r.split(t, alike)
		do(some, spelt)
	}
}

// across returns the packets of set that take an edge, as they are at its end.
func (g *Graph) across(edge Edge, set bdd.Set) bdd.Set {
	if set = g.Sets.And(set, edge.May); edge.binds != bdd.Empty {
		return g.Sets.And(set, edge.binds)
	}
	return set
}

// beyond returns what an Answer has at the end of an edge, as the packets are at its start.
func (g *Graph) beyond(edge Edge, answer Answer) bdd.Set {
	if edge.binds != bdd.Empty {
		return g.OfAnyEntry(g.Sets.And(edge.binds, answer[edge.To.Index]))
	}
	return answer[edge.To.Index]
}
