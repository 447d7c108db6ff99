package graph

import (
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// A Fate is an end of a path as the network's users see it: its outcome and, for a packet that is
// not thrown away, where it comes out. It holds names, so that it compares across networks.
type Fate struct {
	Outcome    step.Outcome
	Node, Port string
}

// Fates gives the packets that can meet each fate, by the shape that they have then.
type Fates map[Fate]map[*symbolic.Shape]bdd.Set

// FatesFrom returns the fates of the packets of set from a vertex. looping is what Looping gave.
// They last until the Graph explores again. The graph must not generalise addresses, and from must be a
// start at one port.
func (g *Graph) FatesFrom(from *Vertex, set bdd.Set, looping Answer) Fates {
	fates := Fates{}
	add := func(fate Fate, packet *symbolic.Shape, set bdd.Set) {
		g.withConstantRegisters(packet, set, func(packet *symbolic.Shape, set bdd.Set) {
			shapes := fates[fate]
			pool.Put(&shapes, packet, g.Sets.Or(shapes[packet], set))
			fates[fate] = shapes
		})
	}
	// Most packets get to few vertices, so this goes by a queue and not through the whole graph.
	flow, queue := map[*Vertex]bdd.Set{from: set}, []*Vertex{from}
	for ; len(queue) > 0; queue = queue[1:] {
		v := queue[0]
		for _, edge := range v.Edges {
			switch taking := g.across(edge, flow[v]); edge.Outcome() {
			case step.Onward:
				if grown := g.Sets.Or(flow[edge.To], taking); edge.To != nil && grown != flow[edge.To] {
					flow[edge.To], queue = grown, append(queue, edge.To)
				}
			case step.Delivered:
				port := ""
				if edge.Why != step.OwnAddress {
					port = v.Node.PortID(edge.Out)
				}
				add(Fate{step.Delivered, v.Node.Name, port}, edge.Next.Packet, taking)
			case step.Controller:
				add(Fate{Outcome: step.Controller, Node: v.Node.Name}, edge.Next.Packet, taking)
			default:
				add(Fate{Outcome: edge.Outcome()}, nil, taking)
			}
		}
	}
	if looping != nil {
		add(Fate{Outcome: step.Loop}, nil, g.Sets.And(set, looping[from.Index]))
	}
	return fates
}

// withConstantRegisters calls do for each part of a set in which a shape's bits that come from the
// variables of registers are the same, with those as constants and the variables forgotten.
func (g *Graph) withConstantRegisters(packet *symbolic.Shape, set bdd.Set, do func(*symbolic.Shape, bdd.Set)) {
	if set == bdd.Empty {
		return
	}
	if g.Generalising == step.Nothing {
		do(packet, set)
		return
	}
	var used flow.Header
	if packet != nil && len(packet.Moves) > 0 {
		used = packet.Variables(&symbolic.Untouched.Free)
		for word := range used {
			used[word] &= symbolic.Registers[word]
		}
	}
	for set != bdd.Empty {
		part, constant := set, packet
		if used != (flow.Header{}) {
			values := symbolic.HeaderOf(g.Sets.Least(set))
			part, constant = g.Sets.And(set, g.Sets.Cube(values[:], used[:])), new(*packet)
			constant.Specialise(&values, &used)
			constant = g.KeepShape(constant)
		}
		do(constant, symbolic.OfAnyEntry(g.Sets, part))
		set = g.Sets.Minus(set, part)
	}
}

// FatesAfter returns the fates of the packets that meet a tie, as they are there. They last until
// scratch explores again.
func (g *Graph) FatesAfter(tie Tie, scratch *Graph) Fates {
	scratch.Generalising, scratch.Versions = step.Nothing, g.Versions
	scratch.reset(g.Engine, g.Scope, g.memory)
	key := tie.Vertex.vertexKey
	key.Packet = scratch.KeepShape(key.Packet)
	start := scratch.add(key, nil)
	start.actions = tie.Vertex.actions
	scratch.follow([]seed{{start, tie.Set}})
	return scratch.FatesFrom(start, tie.Set, scratch.Looping())
}

// Map returns f with each set changed.
func (f Fates) Map(change func(bdd.Set) bdd.Set) Fates {
	changed := make(Fates, len(f))
	for fate, shapes := range f {
		changed[fate] = make(map[*symbolic.Shape]bdd.Set, len(shapes))
		for packet, set := range shapes {
			changed[fate][packet] = change(set)
		}
	}
	return changed
}

// Packets returns those that can meet a fate, in any shape.
func (f Fates) Packets(sets *bdd.Space, fate Fate) bdd.Set {
	packets := bdd.Empty
	for _, set := range f[fate] {
		packets = sets.Or(packets, set)
	}
	return packets
}

// Differing returns the packets that can meet a fate, or come out with a header, in one of f and
// other alone.
func (f Fates) Differing(sets *bdd.Space, other Fates) bdd.Set {
	return sets.Or(f.beyond(sets, other), other.beyond(sets, f))
}

func (f Fates) beyond(sets *bdd.Space, other Fates) bdd.Set {
	beyond := bdd.Empty
	for fate, shapes := range f {
		for packet, set := range shapes {
			set = sets.Minus(set, other[fate][packet])
			for theirs, also := range other[fate] {
				if packet != nil && sets.Meets(set, also) {
					set = sets.Minus(set, sets.And(also, packet.Agreeing(sets, theirs)))
				}
			}
			beyond = sets.Or(beyond, set)
		}
	}
	return beyond
}
