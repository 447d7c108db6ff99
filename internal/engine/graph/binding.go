package graph

import (
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
)

// Entries of one pipeline differ in their input port, and in the registers that table 0 loads for it.
// To let them share vertices, the first handover makes those free bits, and its edge binds the
// variables to this entry's values. No packet comes in with a port or registers, so these variables
// are otherwise unused.

// boundValues returns the values that the bound registers have at a vertex.
func (g *Graph) boundValues(v *Vertex) bdd.Set {
	if !v.Resume.Bound || !v.Packet.HoldsBound() {
		return bdd.Full
	}
	return g.Sets.Forget(g.Sets.Sometimes(v.Reach, bdd.Var(64*symbolic.PastRegisters)), 0, bdd.Var(64*symbolic.FirstRegister))
}

// across returns the packets of set that take an edge, as they are at its end.
func (g *Graph) across(edge Edge, set bdd.Set) bdd.Set {
	if set = g.Sets.And(set, edge.May); edge.Binds != bdd.Empty {
		return g.Sets.And(set, edge.Binds)
	}
	return set
}

// beyond returns what an Answer has at the end of an edge, as the packets are at its start.
func (g *Graph) beyond(edge Edge, answer Answer) bdd.Set {
	if edge.Binds != bdd.Empty {
		return g.OfAnyEntry(g.Sets.And(edge.Binds, answer[edge.To.Index]))
	}
	return answer[edge.To.Index]
}
