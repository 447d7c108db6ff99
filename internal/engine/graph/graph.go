// Package graph joins the steps of all packets through a network.
package graph

import (
	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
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
	// Starts holds the vertex of each start.
	Starts   []*Vertex
	Vertices []*Vertex // each at its Index
	// Versions, if not nil, makes the graph one of several states of the network.
	Versions Versions
	// SkipAlike leaves out the starts that lead nowhere new. The graph then tells where packets can
	// get, but not from where.
	SkipAlike bool

	places   map[vertexKey]*Vertex
	steps    map[stepKey]stepResult
	shapes   map[uint64][]*symbolic.Shape
	arriving [2]*symbolic.Shape // at an ordinary port and at a tunnel
	queue    []*Vertex
	order    []*Vertex // successors first, where the graph allows
	cyclic   bool
	edges    []Edge
	shared   []*step.Exit
	scratch  []*step.Exit

	vertexArena pool.Arena[Vertex]
	exitArena   pool.Arena[step.Exit]
	shapeArena  pool.Arena[symbolic.Shape]
}

// A Vertex is a place in the network, for the packets that have one shape there.
type Vertex struct {
	vertexKey
	Index int
	// Reach holds the packets that can get here from a start. Edges that none of them takes have no To.
	Reach bdd.Set
	Edges []Edge

	covered bdd.Set // the packets that Edges are complete for
	ties    []step.Tie
	parent  *Vertex // the first that led here
	actions []flow.Action
	queued  bool
	anyPort bool // its step holds for every input port
	visit   uint8
}

type vertexKey struct {
	step.Place
	// Linked says that the packets came from another node.
	Linked bool
}

// At returns the vertex's node, and the port that its packets came in by.
func (v *Vertex) At() model.End { return model.End{Node: v.Node, Port: v.Port} }

// An Edge is an exit of a vertex.
type Edge struct {
	*step.Exit
	To *Vertex
}

// A Start is a place where packets are put in.
type Start struct {
	model.End
	// Actions, if not nil, are performed in place of the pipeline, as for a packet-out.
	Actions []flow.Action
	// Except holds packets of the scope that are not put in.
	Except bdd.Set
}

// stepKey names a step that does not depend on the input port.
type stepKey struct {
	node   *model.Node
	packet *symbolic.Shape
	own    bool
	when   bdd.Set // the version of the node
}

type stepResult struct {
	exits []*step.Exit
	ties  []step.Tie
}

func (g *Graph) KeepExit(x *step.Exit) *step.Exit { return g.exitArena.CopyOf(x) }

// KeepShape returns the one lasting shape that equals s, so that shapes compare as pointers.
func (g *Graph) KeepShape(s *symbolic.Shape) *symbolic.Shape {
	if first := g.arriving[0]; first != nil && first.Equal(s) {
		return first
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

// enteringAt returns the shape of the scope's packets as they come in at a port.
func (g *Graph) enteringAt(at model.End) *symbolic.Shape {
	if g.arriving[0] == nil {
		s := g.shapeArena.CopyOf(&symbolic.Shape{Free: symbolic.SteadyBits})
		for word := flow.AnswerWord; word < flow.Words; word++ {
			s.Free[word] = ^uint64(0)
		}
		if g.MarksRead {
			s.Free.Set(flow.PktMark, symbolic.AllBits)
		}
		for _, t := range g.Scope.Terms {
			s.Value[t.Word] = t.Value
			s.Free[t.Word] &^= t.Mask
		}
		g.arriving[0] = s
	}
	if !facts.IsTunnel(at.Node.Ports[at.Port]) {
		return g.arriving[0]
	}
	if g.arriving[1] == nil {
		s := *g.arriving[0]
		for word := flow.TunnelWord; word < flow.MarkWord; word++ {
			s.Free[word] = ^g.Scope.Term(word).Mask
		}
		g.arriving[1] = g.KeepShape(&s)
	}
	return g.arriving[1]
}

// Explore follows every packet of a scope from each start. Past a limit it panics with
// bdd.ErrTooLarge, so call it within bdd.Guard.
func (g *Graph) Explore(e *engine.Engine, scope flow.Match, starts []Start) {
	e.Complete()
	e.Sets.Allow(max(e.Sets.Allowed(), step.BaseNodes+step.NodesPerRule*e.Size))
	for recursive := -1; recursive != len(e.Recursive); {
		recursive = len(e.Recursive)
		g.reset(e, scope)
		g.putIn(starts)
		for i := 0; i < len(g.queue) && recursive == len(e.Recursive); i++ {
			g.spread(g.queue[i])
		}
	}
	for _, v := range g.Starts {
		g.sort(v)
	}
}

func (g *Graph) putIn(starts []Start) {
	// Packets do not go back out of their port, so it takes two ports to show all that a step does.
	const enough = 2
	var pattern *Vertex
	alike := 0
	for _, start := range starts {
		at := step.Place{Node: start.Node, Port: start.Port, Packet: g.enteringAt(start.End)}
		packets := g.Sets.Not(start.Except)
		follows := pattern != nil && pattern.Node == at.Node && pattern.Packet == at.Packet && pattern.Reach == packets && start.Actions == nil
		if follows && alike >= enough {
			continue
		}
		v := g.add(vertexKey{Place: at}, nil)
		v.actions, g.Starts = start.Actions, append(g.Starts, v)
		if g.reach(v, packets); !g.SkipAlike || at.Node.Switch == nil || packets == bdd.Empty {
			continue
		}
		if g.expand(v); v.anyPort && follows {
			alike++
		} else if v.anyPort {
			pattern, alike = v, 1
		}
	}
}

func (g *Graph) reset(e *engine.Engine, scope flow.Match) {
	g.Engine, g.Scope, g.cyclic, g.arriving = e, scope, false, [2]*symbolic.Shape{}
	g.Starts, g.Vertices, g.queue, g.order = g.Starts[:0], g.Vertices[:0], g.queue[:0], g.order[:0]
	g.edges, g.shared = g.edges[:0], g.shared[:0]
	pool.Recycle(&g.places)
	pool.Recycle(&g.steps)
	pool.Recycle(&g.shapes)
	g.vertexArena.Reset()
	g.exitArena.Reset()
	g.shapeArena.Reset()
	e.Prepare(g, false)
	e.Steady = g.Versions == nil
}

func (g *Graph) add(key vertexKey, parent *Vertex) *Vertex {
	if len(g.Vertices) >= step.MaxVertices {
		panic(bdd.ErrTooLarge)
	}
	v := g.vertexArena.CopyOf(&Vertex{vertexKey: key, Index: len(g.Vertices), parent: parent})
	g.Vertices = append(g.Vertices, v)
	return v
}

func (g *Graph) reach(v *Vertex, set bdd.Set) {
	if grown := g.Sets.Or(v.Reach, set); grown != v.Reach {
		v.Reach = grown
		if !v.queued {
			v.queued, g.queue = true, append(g.queue, v)
		}
	}
}

// spread passes the packets that reach v on to its successors.
func (g *Graph) spread(v *Vertex) {
	v.queued = false
	if v.covered != bdd.Full && g.Sets.Minus(v.Reach, v.covered) != bdd.Empty {
		g.expand(v)
	}
	for i := range v.Edges {
		edge := &v.Edges[i]
		if edge.Why != step.GoesOn {
			continue
		}
		if set := g.across(*edge, v.Reach); set != bdd.Empty {
			if edge.To == nil {
				edge.To = g.successor(v, edge.Next)
			}
			g.reach(edge.To, set)
		}
	}
}

func (g *Graph) successor(from *Vertex, at step.Place) *Vertex {
	key := vertexKey{at, from.Linked || !at.Resume.Active}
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

// pastDestinations is the first variable after a packet's type and destinations.
const pastDestinations = 4 * 64

// expand gives a vertex its edges. At a port that is for all packets, so that the step serves other
// ports too. Within a pipeline it is at first just for the destinations that get there.
func (g *Graph) expand(v *Vertex) {
	g.Packets = g.Sets.Not(v.covered)
	if v.Resume.Active && v.covered == bdd.Empty {
		g.Packets = g.Sets.Sometimes(v.Reach, pastDestinations)
	}
	g.Packets = g.Sets.And(g.Packets, g.boundValues(v))
	v.covered = g.Sets.Or(v.covered, g.Packets)
	g.scratch = g.scratch[:0]
	if g.Versions == nil {
		g.gather(v, bdd.Full)
	} else {
		g.gatherVersions(v)
	}
	first := len(g.edges)
	g.edges = append(g.edges, v.Edges...)
	for _, x := range g.scratch {
		g.edges = append(g.edges, Edge{Exit: x})
	}
	v.Edges = g.edges[first:len(g.edges):len(g.edges)]
}

// gather appends a vertex's exits to g.scratch.
func (g *Graph) gather(v *Vertex, version bdd.Set) {
	if end, ok := step.Refused(v.Place); ok && v.actions == nil {
		g.scratch = append(g.scratch, g.KeepExit(&step.Exit{End: end, When: bdd.Full, May: bdd.Full, Out: flow.PortAny}))
		return
	}
	result := g.stepOf(v, version)
	v.ties = append(v.ties, result.ties...)
	for _, x := range result.exits {
		g.scratch = g.AppendFrom(g.scratch, x, v.Place)
	}
}

func (g *Graph) stepOf(v *Vertex, version bdd.Set) stepResult {
	r := g.Engine
	key := stepKey{v.Node, v.Packet, v.Node.Router != nil && v.Port == facts.OwnPackets, version}
	sharable := !v.Resume.Active && v.actions == nil && (v.Node.Router == nil || !facts.Switched(v.Node, v.Port))
	if sharable {
		if result, ok := g.steps[key]; ok {
			v.anyPort = true
			return result
		}
	}
	r.Entering = !v.Linked && !v.Resume.Bound
	g.Step(v.Place, v.actions, nil)
	first := len(g.shared)
	g.shared = append(g.shared, r.JoinExits()...)
	result := stepResult{g.shared[first:], append([]step.Tie(nil), r.Ties...)}
	if v.anyPort = sharable && !r.ReadInPort; v.anyPort {
		pool.Put(&g.steps, key, result)
	}
	return result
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
