package graph

import (
	"cmp"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// A transfer says how a set of packets crosses an edge: it is narrowed to passes, loses the values of
// the variables that forgets fixes, and is narrowed to assigns. It is zero until the edge is linked.
type transfer struct{ passes, forgets, assigns bdd.Set }

// steering has the fields that mostly decide where a packet goes. A responder tells a request from
// its reply by the last three.
var steering = func() flow.Header {
	h := symbolic.Registers
	h.Set(flow.InPort, flow.Value{})
	for _, f := range [...]flow.Field{flow.EthType, flow.IPDst, flow.IPv6Dst, flow.EthDst, flow.CTNextState, flow.ARPOp, flow.ICMPType, flow.IPFrag} {
		h.Set(f, symbolic.AllBits)
	}
	return h
}()

// transferOf works out how packets cross an exit of a vertex's step.
//
// Within a pipeline, the exact set of packets at a table pairs each source with each destination, and
// so grows with the square of the ports. But that set only has to hold all packets that get there:
// answers are worked out backward along the exact exits, and do not depend on what else it holds. So
// with AddressesToo it keeps only the variables that steer.
func (g *Graph) transferOf(from *Vertex, x *step.Exit) transfer {
	t := transfer{x.May, bdd.Full, cmp.Or(x.Assigns.Constants, bdd.Full)}
	all := &symbolic.Untouched.Free
	var kept, gone, values flow.Header
	switch lastPort := (from.Port == facts.AnyEntry || from.step.shared) && x.Next.Port != facts.AnyEntry; {
	case g.relay != nil:
		return g.relayedTransfer(x)
	case g.Generalising == step.Nothing:
		return t
	case g.Generalising == step.AddressesToo && x.Next.Resume.Active:
		return g.roughTransfer(from, x)
	case lastPort:
		gone.Set(flow.InPort, symbolic.AllBits)
	}
	if !from.gathers && from.Packet != x.Next.Packet {
		kept = x.Next.Packet.Variables(all)
		for word, used := range from.Packet.Variables(all) {
			if g.Generalising == step.OnlyRegisters {
				used &= symbolic.Registers[word]
			}
			gone[word] |= used &^ kept[word]
		}
	}
	g.Sets.Prefix(t.assigns, values[:], gone[:])
	t.forgets = g.Sets.Cube(gone[:], gone[:])
	return t
}

func (g *Graph) roughTransfer(from *Vertex, x *step.Exit) transfer {
	var ignored, gone flow.Header
	values, assigned, targets := x.Assigns.Targets(g.Sets)
	before, after := from.Packet.Variables(&steering), x.Next.Packet.Variables(&steering)
	for word := range after {
		passed := after[word] &^ targets[word]
		ignored[word], gone[word] = ^(before[word] | passed), ^passed
		assigned[word] &= after[word]
	}
	passes := g.Sets.Exists(g.Sets.Sometimes(x.May, symbolic.FirstWorld), g.cube(&ignored))
	return transfer{passes, g.cube(&gone), g.Sets.Cube(values[:], assigned[:])}
}

// cube returns the cube that sets the masked variables. Few masks serve many edges.
func (g *Graph) cube(mask *flow.Header) bdd.Set {
	set, known := g.cubes[*mask]
	if !known {
		set = g.Sets.Cube(mask[:], mask[:])
		pool.Put(&g.cubes, *mask, set)
	}
	return set
}

// across returns the packets of set that take an edge, as they are at its end.
func (g *Graph) across(edge Edge, set bdd.Set) bdd.Set {
	if edge.To == nil {
		return g.Sets.And(set, edge.May)
	}
	return g.Sets.And(g.Sets.Exists(g.Sets.And(set, edge.passes), edge.forgets), edge.assigns)
}

// before returns the packets at the start of an edge that are in set at its end, if they take it.
func (g *Graph) before(edge Edge, set bdd.Set) bdd.Set {
	return edge.Assigns.Before(g.Sets, set)
}

// beyond returns what an Answer has at the end of an edge, as the packets are at its start.
func (g *Graph) beyond(edge Edge, answer Answer) bdd.Set {
	return g.before(edge, answer[edge.To.Index])
}
