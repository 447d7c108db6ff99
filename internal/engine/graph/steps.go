package graph

import (
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A keptStep is what a node does with the packets of one shape at a place.
type keptStep struct {
	// at is a vertex that it is the step of. If shared is set, it is that of all its node's ports.
	at     *Vertex
	shared bool
	// edges and ties are complete for the packets of covered. An edge has no To until a packet takes it.
	// Neither the list nor its exits ever change: revise makes new ones.
	edges   []Edge
	ties    []step.Tie
	covered bdd.Set
	// inline holds the packets whose translation may fail further on. That takes back all their
	// copies, so none of them is handed over to another step.
	inline bdd.Set
	stepHistory
}

// A sharingKey names a step that does not depend on the input port.
type sharingKey struct {
	node   *model.Node
	packet *symbolic.Shape
	own    bool
}

func (v *Vertex) sharingKey() sharingKey {
	return sharingKey{v.Node, v.Packet, v.Node.Router != nil && v.Port == facts.OwnPackets}
}

// ordinary reports whether a vertex is at a port that takes packets like any other of its node.
func (g *Graph) ordinary(v *Vertex) bool {
	if v.Resume.Active || v.gathers || v.actions != nil {
		return false
	}
	ordinary := true
	g.eachVersion(v.Node, func(bdd.Set) {
		_, refused := step.Refused(v.Place)
		if v.Node.Router != nil {
			ordinary = ordinary && !refused && !facts.Switched(v.Node, v.Port)
		} else {
			ordinary = ordinary && !refused && (v.Port == facts.AnyEntry || v.Node.Ports[v.Port] != nil || !v.Node.Status.PortsListed && !facts.IsReserved(v.Port))
		}
	})
	return ordinary
}

// details has the variables that a step within a pipeline is taken for all values of.
var details = func() (h flow.Header) {
	for word := range h {
		h[word] = ^symbolic.Registers[word]
	}
	h.Set(flow.EthType, flow.Value{})
	h.Set(flow.InPort, symbolic.AllBits)
	h.Write(flow.EthDst.Span(), flow.Value{}, flow.Uint(1<<40)) // a flood is mostly of multicast, and costs much
	return h
}()

// demand returns the packets to take a vertex's step for. At a port that is all, so that the step serves
// other ports and later packets too. Within a pipeline it is those with the types and registers that get
// there: other values of a register would lead far afield.
func (g *Graph) demand(v *Vertex, reach bdd.Set) bdd.Set {
	all := bdd.Full
	if g.live != nil {
		all = g.live.domain
	}
	if !v.Resume.Active {
		return all
	}
	return g.Sets.And(g.Sets.Exists(g.Sets.Sometimes(reach, symbolic.FirstWorld), g.cube(&details)), all)
}

// cover makes the step of a vertex complete for the packets that reach it.
func (g *Graph) cover(v *Vertex, reach bdd.Set) {
	if s := v.step; s != nil {
		if !g.Sets.Covers(s.covered, reach) {
			g.revise(s, g.Sets.Minus(g.demand(v, reach), s.covered))
		}
		return
	}
	ordinary := g.ordinary(v)
	if s := g.shared[v.sharingKey()]; s != nil && ordinary {
		g.attach(v, s)
		return
	}
	s := g.stepArena.CopyOf(&keptStep{at: v, inline: g.alwaysInline})
	g.attach(v, s)
	if g.revise(s, g.demand(v, reach)); ordinary && !g.ReadInPort {
		s.shared = true
		pool.Put(&g.shared, v.sharingKey(), s)
	}
}

// revise takes a step afresh for some packets, and returns those that fare differently than before.
func (g *Graph) revise(s *keptStep, packets bdd.Set) (changed bdd.Set) {
	g.Sets.Spend()
	g.fresh, g.freshTies, g.running = g.fresh[:0], g.freshTies[:0], true
	g.runArena.Reset()
	readInPort := false
	g.eachVersion(s.at.Node, func(version bdd.Set) {
		for _, g.Inline = range [...]bool{false, true} {
			part := g.Sets.And(packets, s.inline)
			if !g.Inline {
				part = g.Sets.Minus(packets, s.inline)
			}
			if part != bdd.Empty {
				g.take(s, part, version)
				readInPort = readInPort || g.ReadInPort
			}
		}
	})
	g.running, g.Inline, g.ReadInPort = false, false, readInPort
	s.ties = step.ReplaceTies(g.Sets, s.ties, g.freshTies, packets)
	changed = g.replaceEdges(s, g.joined(g.fresh), packets)
	s.covered = g.Sets.Or(s.covered, packets)
	return changed
}

// take appends the exits and ties of some packets, in one version of the node, to the fresh ones.
func (g *Graph) take(s *keptStep, packets, version bdd.Set) {
	v, first := s.at, len(g.fresh)
	g.Packets = packets
	g.lookups.Used = g.lookups.Used[:0]
	if end, refused := step.Refused(v.Place); refused && v.actions == nil {
		g.Finish(g.Start(v.Place, nil), end).May, g.ReadInPort = packets, true
	} else if v.gathers {
		g.gather(v)
	} else {
		g.Step(v.Place, v.actions, nil)
		if g.relay != nil {
			g.Exits = g.relay.Revise(v.Place, g.Exits)
		}
	}
	g.fresh, g.freshTies = append(g.fresh, g.Exits...), append(g.freshTies, g.Engine.Ties...)
	for i := first; i < len(g.fresh) && version != bdd.Full; i++ {
		x := g.fresh[i]
		x.When, x.May, x.Alone = g.Sets.And(x.When, version), g.Sets.And(x.May, version), g.Sets.And(x.Alone, version)
	}
	if g.live != nil {
		g.live.noteReads(s)
	}
}

// gather is the step that hands the packets of a node's entries to where they come in. The ordinary
// ports of a switch are one place, and so share all that they can of its pipeline.
func (g *Graph) gather(v *Vertex) {
	t, node := g.Start(v.Place, nil), v.Node
	g.Reads.AllPorts, g.Reads.OtherNodes = true, true
	hand := func(at model.End, entered bdd.Set) {
		if t.Set = g.Sets.And(entered, g.Packets); t.Set != bdd.Empty {
			g.AddExit(t, step.Exit{Out: flow.PortAny, Next: step.Place{Node: node, Port: at.Port, Packet: g.arrivingAt(at)}}).May = t.Set
		}
	}
	var ordinary []bdd.Cube
	for _, entry := range g.AppendEntries(nil, node) {
		port := node.Ports[entry.Port]
		_, refused := step.Refused(step.Place{Node: node, Port: entry.Port})
		if node.Switch == nil || refused || facts.IsTunnel(port) || facts.IsPatch(port) || g.Of(node).CopiesInPort {
			hand(entry, facts.EnteredAt(g.Sets, entry.Port))
		} else {
			ordinary = append(ordinary, bdd.Cube{Value: uint64(entry.Port) << 32, Mask: 0xffffffff << 32})
		}
	}
	hand(model.End{Node: node, Port: facts.AnyEntry}, g.Sets.Union(64*flow.PipelineWord, ordinary))
}

// fewExits is the most that are quicker to search through than to index.
const fewExits = 12

// joined merges the exits that differ only in their packets, and indexes them if they are many.
func (g *Graph) joined(exits []*step.Exit) []*step.Exit {
	g.ways = nil
	if len(exits) > fewExits {
		g.ways = make(map[step.Way]int, len(exits))
	}
	kept := exits[:0]
	var twins map[int][]*step.Exit
	for _, x := range exits {
		if i := g.twinOf(x, kept); i >= 0 {
			pool.Put(&twins, i, append(twins[i], x))
			continue
		}
		if g.ways != nil {
			g.ways[x.Way()] = len(kept)
		}
		kept = append(kept, x)
	}
	for i := 0; i < len(kept) && twins != nil; i++ {
		if x := kept[i]; twins[i] != nil {
			when, alone := []bdd.Set{x.When}, []bdd.Set{x.Alone}
			for _, twin := range twins[i] {
				when, alone = append(when, twin.When), append(alone, twin.Alone)
			}
			x.When, x.Alone = g.Sets.OrAll(when), g.Sets.OrAll(alone)
			x.May = g.Sets.Sometimes(x.When, symbolic.FirstChoice)
		}
	}
	return kept
}

// twinOf returns where x's way is among the exits that were joined last, or -1.
func (g *Graph) twinOf(x *step.Exit, joined []*step.Exit) int {
	if g.ways == nil {
		return slices.IndexFunc(joined, x.SameWay)
	}
	if i, ok := g.ways[x.Way()]; ok {
		return i
	}
	return -1
}

// replaceEdges gives a step fresh exits for some packets, and returns those that fare differently.
func (g *Graph) replaceEdges(s *keptStep, fresh []*step.Exit, packets bdd.Set) (changed bdd.Set) {
	sets, known := g.Sets, g.Sets.Meets(s.covered, packets)
	edges := make([]Edge, 0, len(s.edges)+len(fresh))
	var none step.Exit
	merged := make([]bool, len(fresh))
	for _, edge := range s.edges {
		twin := &none
		if i := g.twinOf(edge.Exit, fresh); i >= 0 {
			twin, merged[i] = fresh[i], true
		} else if !known || !sets.Meets(edge.May, packets) {
			edges = append(edges, edge)
			continue
		}
		when, alone := sets.And(edge.When, packets), sets.And(edge.Alone, packets)
		if when != twin.When || alone != twin.Alone {
			changed = sets.Or(changed, sets.Or(sets.Differ(when, twin.When), sets.Differ(alone, twin.Alone)))
			x := g.lasting(edge.Exit)
			x.When, x.Alone = sets.Or(sets.Minus(x.When, when), twin.When), sets.Or(sets.Minus(x.Alone, alone), twin.Alone)
			x.May, edge.Exit = sets.Sometimes(x.When, symbolic.FirstChoice), x
			edge.passes = bdd.Empty
		}
		if edge.When != bdd.Empty {
			edges = append(edges, edge)
		}
	}
	for i, x := range fresh {
		if !merged[i] {
			if edges = append(edges, Edge{Exit: g.lasting(x)}); known {
				changed = sets.Or(changed, x.When)
			}
		}
	}
	s.edges = edges
	return sets.Sometimes(changed, symbolic.FirstWorld)
}

// lasting returns a copy of x that lasts as long as a step needs it.
func (g *Graph) lasting(x *step.Exit) *step.Exit {
	if g.live != nil {
		return new(*x)
	}
	return g.exitArena.CopyOf(x)
}
