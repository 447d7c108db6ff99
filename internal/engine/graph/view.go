package graph

import (
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
)

// A view is the part of a graph that some packets get to.
type view struct {
	number uint32
	seeds  []seed
	queue  queue
	order  []*Vertex // successors first, where the graph allows
	cyclic bool
	// nests says that some edge does. far is what farCome gave, if farKnown is set.
	nests, farKnown bool
	far             Answer
	// opaque is set within OutsideVirtual.
	opaque bool
	// past says that the view is of the graph as it was before its last update.
	past bool

	// Scratch space.
	edges     []Edge
	hairpins  []*step.Exit
	parts     []bdd.Set
	fresh     []*step.Exit
	freshTies []step.Tie
	ways      map[step.Way]int
}

// A seed is packets that a view starts with.
type seed struct {
	at      *Vertex
	packets bdd.Set
}

// follow makes the view of some packets, from where they enter.
func (g *Graph) follow(seeds []seed) {
	for g.show(seeds); g.inlineFailures() || g.inlineNesting(); {
		g.show(seeds)
	}
}

// show makes the view of some packets, and takes the steps that none has taken yet.
func (g *Graph) show(seeds []seed) {
	g.takeEngine()
	g.number++
	g.Starts, g.Vertices, g.order, g.edges, g.queue = g.Starts[:0], g.Vertices[:0], g.order[:0], g.edges[:0], g.queue[:0]
	g.cyclic, g.nests, g.farKnown = false, false, false
	if g.live != nil {
		g.exitArena.Reset()
	}
	for _, s := range seeds {
		if s.at.gathers {
			s.packets = g.Sets.And(s.packets, g.entering(s.at))
		}
		g.reach(s.at, s.packets)
		g.Starts = append(g.Starts, s.at)
	}
	for len(g.queue) > 0 {
		g.spread(g.queue.pop())
	}
	for _, v := range g.Vertices {
		g.addEnds(v)
	}
	for _, v := range g.Starts {
		g.sort(v)
	}
}

// entering returns the packets that can come in at a vertex which gathers a node's entries.
func (g *Graph) entering(v *Vertex) (packets bdd.Set) {
	if v.step == nil && !g.past {
		g.cover(v, bdd.Full)
	}
	for _, edge := range g.edgesOf(v) {
		packets = g.Sets.Or(packets, edge.May)
	}
	return packets
}

// edgesOf returns the edges of a vertex's step, at the time of the view.
func (g *Graph) edgesOf(v *Vertex) []Edge {
	switch s := v.step; {
	case s == nil:
		return nil
	case g.past && s.revised == g.live.revision:
		return s.edgesBefore
	default:
		return s.edges
	}
}

func (g *Graph) reach(v *Vertex, set bdd.Set) {
	if v.view != g.number {
		v.view, v.Index, v.Reach, v.Edges, v.visit, v.queued = g.number, len(g.Vertices), bdd.Empty, nil, 0, false
		g.Vertices = append(g.Vertices, v)
	}
	if g.ForgetsVersions {
		set = g.Sets.Sometimes(set, symbolic.FirstWorld)
	}
	if grown := g.Sets.Or(v.Reach, set); grown != v.Reach {
		if v.Reach = grown; !v.queued {
			v.queued = true
			g.queue.push(v.rank, v)
		}
	}
}

// spread passes the packets that reach v on to its successors, and gives v the edges to those.
func (g *Graph) spread(v *Vertex) {
	if v.queued = false; g.isOpaque(v) {
		return
	} else if !g.past {
		g.cover(v, v.Reach)
	}
	first, edges := len(g.edges), g.edgesOf(v)
	for i := range edges {
		edge := &edges[i]
		if edge.Why != step.GoesOn || g.past && edge.To == nil || !g.linked(v, edge, v.Reach) {
			continue
		}
		if set := g.across(*edge, v.Reach); set != bdd.Empty {
			g.reach(edge.To, set)
			g.edges, g.nests = append(g.edges, *edge), g.nests || edge.Nests
		}
	}
	v.Edges = g.edges[first:len(g.edges):len(g.edges)]
}

// linked readies an edge that goes on from v, and reports false if it is plain that none of some packets takes it.
func (g *Graph) linked(v *Vertex, edge *Edge, packets bdd.Set) bool {
	if g.Returning(edge.Exit, v.Port) == bdd.Full || edge.To == nil && !g.Sets.Meets(packets, edge.May) {
		return false
	}
	if edge.passes == bdd.Empty {
		g.link(v, edge)
	}
	return true
}

// addEnds gives a vertex the edges that end paths. In a live graph they are cut down to the view's
// packets, so that the answers to questions are as small as the view.
func (g *Graph) addEnds(v *Vertex) {
	if v.Reach == bdd.Empty || g.isOpaque(v) {
		return
	}
	sets, within := g.Sets, bdd.Full
	if g.live != nil {
		within = v.Reach
		g.live.noteReach(v)
	}
	first := len(g.edges)
	g.edges = append(g.edges, v.Edges...)
	edges := g.edgesOf(v)
	for i, edge := range edges {
		if edge.Why == step.GoesOn && edge.NotFrom != v.Port && edge.NotFrom != step.FromNoPort || within != bdd.Full && !sets.Meets(edge.May, within) {
			continue
		}
		returning := g.Returning(edge.Exit, v.Port)
		if v.Port == facts.AnyEntry && returning != bdd.Full && floodedAlike(edges, i) {
			returning = bdd.Empty
		}
		if returning != bdd.Empty {
			g.hairpins = g.AppendHairpins(g.hairpins[:0], edge.Exit, v.Node, sets.And(returning, within))
			for _, x := range g.hairpins {
				g.edges = append(g.edges, Edge{Exit: x})
			}
		}
		if taking := sets.Minus(within, returning); taking != bdd.Full {
			when := sets.And(edge.When, taking)
			if when == bdd.Empty {
				continue
			}
			edge.Exit = g.exitArena.CopyOf(edge.Exit)
			edge.When, edge.May = when, sets.Sometimes(when, symbolic.FirstChoice)
		}
		g.edges = append(g.edges, edge)
	}
	v.Edges = g.edges[first:len(g.edges):len(g.edges)]
}

// floodedAlike reports whether an edge's packets are all flooded to a neighbouring edge's port too, and end alike.
// One of the two copies always leaves. To take out the one that does not would copy the set for each port.
func floodedAlike(edges []Edge, i int) bool {
	x := edges[i]
	for _, y := range edges[max(i-2, 0):min(i+3, len(edges))] {
		if x.Steering == step.ByFlood && y.Steering == step.ByFlood && y.When == x.When && y.Why == x.Why && y.Excused == x.Excused && y.NotFrom != x.NotFrom && y.NotFrom == y.Out {
			return true
		}
	}
	return false
}

// sort puts v into g.order after its successors, and notes a cycle.
func (g *Graph) sort(v *Vertex) {
	const entered, left = 1, 2
	if v.visit != 0 {
		g.cyclic = g.cyclic || v.visit == entered
		return
	}
	v.visit = entered
	for _, edge := range v.Edges {
		if edge.To != nil {
			g.sort(edge.To)
		}
	}
	v.visit = left
	g.order = append(g.order, v)
}
