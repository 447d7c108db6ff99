// Package graph joins the steps of all packets through a network.
//
// A vertex is a place and a shape, and an edge carries a set of packets. What a step gave is kept, so
// that packets which come by later need not take it again. Questions are asked of a view: the part of
// the graph that some packets get to. A [Graph] has one view, of all packets of a scope. A [Live] graph
// follows its network through changes, and shows one view after another.
package graph

import (
	"cmp"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/engine/table"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A Graph holds the ways of all packets of a scope from some starts. Its sets are relative to the
// scope: they do not test the bits that it fixes. The zero Graph is ready to explore, and exploring
// again reuses its memory.
type Graph struct {
	*engine.Engine
	Scope flow.Match
	// Starts holds the vertex of each start, and Vertices all those of the view, each at its Index.
	Starts, Vertices []*Vertex
	// Versions, if not nil, makes the graph one of several states of the network.
	Versions Versions
	// ForgetsVersions lets a packet go on from a vertex in any state, whichever brought it there. Reach
	// then stays small, and only the edges themselves tell the states apart.
	ForgetsVersions bool
	// Generalising says which constants become variables. With AddressesToo, only the sets at the
	// starts tell what packets entered with.
	Generalising step.Generalising

	places       map[vertexKey]*Vertex
	shared       map[sharingKey]*keptStep
	shapes       map[uint64][]*symbolic.Shape
	arriving     *symbolic.Shape // the shape of the scope's packets at an ordinary port, if it was needed
	cubes        map[flow.Header]bdd.Set
	possible     bdd.Set // Empty until it is needed
	memory       *engine.Memory
	lookups      *table.Lookup
	live         *Live   // nil unless the graph outlasts changes
	relay        Relay   // mostly nil
	alwaysInline bdd.Set // the packets that every step follows inline
	view

	vertexArena pool.Arena[Vertex]
	stepArena   pool.Arena[keptStep]
	shapeArena  pool.Arena[symbolic.Shape]
	// exitArena holds the exits of the view and, unless the graph is live, of its steps. runArena
	// holds those of the step that is being taken.
	exitArena, runArena pool.Arena[step.Exit]
	running             bool
}

// A Vertex is a place in the network, for the packets that have one shape there.
type Vertex struct {
	vertexKey
	Index int
	// Reach holds the packets of the view that can get here, and Edges the exits that they may take.
	// With AddressesToo it holds more, except at a start.
	Reach bdd.Set
	Edges []Edge

	step    *keptStep
	parent  *Vertex // the first that led here
	actions []flow.Action
	// rank orders the vertices so that packets mostly go from a lower to a higher one.
	rank   uint64
	view   uint32 // the last that it was in
	queued bool
	visit  uint8
	history
}

type vertexKey struct {
	step.Place
	// Linked says that the packets came from another node.
	Linked bool
	// gathers says that the vertex only hands the packets of a node's entries to where they come in.
	gathers bool
}

// At returns the vertex's node, and the port that its packets came in by.
func (v *Vertex) At() model.End { return model.End{Node: v.Node, Port: v.Port} }

// An Edge is an exit of a vertex.
type Edge struct {
	*step.Exit
	// To is nil for an exit that ends its packets' paths.
	To *Vertex
	transfer
}

// A Start is a place where packets are put in. Its port may be facts.AnyEntry.
type Start struct {
	model.End
	// Actions, if not nil, are performed in place of the pipeline, as for a packet-out.
	Actions []flow.Action
}

// KeepExit is for the steps, and returns a lasting copy of x.
func (g *Graph) KeepExit(x *step.Exit) *step.Exit {
	if g.running {
		return g.runArena.CopyOf(x)
	}
	return g.exitArena.CopyOf(x)
}

// KeepShape is for the steps. It returns the one lasting shape that equals s, so that shapes compare
// as pointers.
func (g *Graph) KeepShape(s *symbolic.Shape) *symbolic.Shape {
	if g.arriving != nil && g.arriving.Equal(s) {
		return g.arriving
	}
	hash := s.Hash()
	for _, known := range g.shapes[hash] {
		if known.Equal(s) {
			return known
		}
	}
	kept := g.shapeArena.CopyOf(s)
	pool.Put(&g.shapes, hash, append(g.shapes[hash], kept))
	return kept
}

// Explore follows every packet of a scope from each start. Past a limit it panics with
// bdd.ErrTooLarge, so call it within bdd.Guard.
func (g *Graph) Explore(e *engine.Engine, scope flow.Match, starts []Start) {
	g.reset(e, scope, nil)
	seeds := g.seeds[:0]
	for _, start := range starts {
		v := g.start(start.End)
		v.actions, seeds = start.Actions, append(seeds, seed{v, bdd.Full})
	}
	g.seeds = seeds
	g.follow(seeds)
}

// reset empties the graph. It shares the memory of another's lookups, if that is not nil.
func (g *Graph) reset(e *engine.Engine, scope flow.Match, memory *engine.Memory) {
	e.Complete()
	g.Engine, g.Scope, g.arriving, g.possible, g.live = e, scope, nil, bdd.Empty, nil
	g.relay, g.alwaysInline = nil, bdd.Empty
	if memory == nil {
		memory = cmp.Or(g.memory, new(engine.Memory))
		memory.Reset()
		memory.Tables.Domain = nil
	}
	g.memory = memory
	pool.Recycle(&g.places)
	pool.Recycle(&g.shared)
	pool.Recycle(&g.shapes)
	pool.Recycle(&g.cubes)
	g.vertexArena.Reset()
	g.stepArena.Reset()
	g.shapeArena.Reset()
	g.exitArena.Reset()
	e.Keeper = nil
}

// takeEngine readies the engine for this graph's steps, as others may have used it meanwhile.
func (g *Graph) takeEngine() {
	g.Complete()
	g.Sets.Allow(max(g.Sets.Allowed(), step.BaseNodes+step.NodesPerRule*(g.Size+len(g.Network.Hosts))))
	if g.Keeper != step.Keeper(g) {
		g.lookups = g.Resume(g, g.memory)
	}
	g.Steady, g.Generalises, g.running = g.Versions == nil, g.Generalising, false
}

// start returns a new vertex for the packets that are put in at a port.
func (g *Graph) start(at model.End) *Vertex {
	if at.Port == facts.AnyEntry {
		return g.add(vertexKey{Place: step.Place{Node: at.Node, Port: at.Port, Packet: symbolic.Untouched}, gathers: true}, nil)
	}
	return g.add(vertexKey{Place: step.Place{Node: at.Node, Port: at.Port, Packet: g.arrivingAt(at)}}, nil)
}

// arrivingAt returns the shape of the scope's packets as they come in at a port.
func (g *Graph) arrivingAt(at model.End) *symbolic.Shape {
	if g.arriving == nil || g.MarksRead && g.arriving.Free.Get(flow.PktMark).IsZero() && g.Scope.Term(flow.MarkWord).Mask == 0 {
		s := symbolic.Shape{Free: symbolic.SteadyBits}
		for word := flow.AnswerWord; word < flow.Words; word++ {
			s.Free[word] = symbolic.Whole
		}
		if g.MarksRead {
			s.Free.Set(flow.PktMark, symbolic.AllBits)
		}
		for _, t := range g.Scope.Terms {
			s.Value[t.Word] = t.Value
			s.Free[t.Word] &^= t.Mask
		}
		g.arriving = g.KeepShape(&s)
	}
	if !facts.IsTunnel(at.Node.Ports[at.Port]) {
		return g.arriving
	}
	s := *g.arriving
	for word := flow.TunnelWord; word < flow.MarkWord; word++ {
		s.Free[word] = ^g.Scope.Term(word).Mask
	}
	return g.KeepShape(&s)
}

func (g *Graph) add(key vertexKey, parent *Vertex) *Vertex {
	if len(g.places) >= step.MaxVertices {
		panic(bdd.ErrTooLarge)
	}
	var hops uint64
	if parent != nil {
		if hops = parent.rank >> 8; !key.Resume.Active || key.Resume.Table <= parent.Resume.Table {
			hops++
		}
	}
	return g.vertexArena.CopyOf(&Vertex{vertexKey: key, parent: parent, rank: hops<<8 | uint64(key.Resume.Table)})
}

// link finds the vertex that an edge of from's step leads to.
func (g *Graph) link(from *Vertex, edge *Edge) {
	if edge.To == nil {
		if edge.To = g.successor(from, edge.Next); g.live != nil {
			edge.To.addCaller(from.step)
		}
	}
	edge.transfer = g.transferOf(from, edge.Exit)
}

func (g *Graph) successor(from *Vertex, at step.Place) *Vertex {
	key := vertexKey{Place: at, Linked: from.Linked || !at.Resume.Active && !from.gathers}
	v := g.places[key]
	if v != nil {
		return v
	}
	// A TTL that a rule has set counts down, so a loop does not come back to the very same shape.
	if _, set := at.Packet.Constant(flow.IPTTL.Span()); set || at.Packet.Free.Get(flow.MPLSTTL).IsZero() {
		for earlier := from; earlier != nil && !at.Resume.Active; earlier = earlier.parent {
			if earlier.Node == at.Node && earlier.Port == at.Port && earlier.Linked && !earlier.Resume.Active && earlier.Packet.EqualButTTL(at.Packet) {
				return earlier
			}
		}
	}
	v = g.add(key, from)
	pool.Put(&g.places, key, v)
	return v
}
