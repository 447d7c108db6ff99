package forward

import (
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A Graph holds the ways of all packets of a scope from some starts. Its sets are relative to the
// scope: they do not test the bits that it fixes. The zero Graph is ready to explore, and exploring
// again reuses its memory.
type Graph struct {
	*Engine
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
	shapes   map[uint64][]*shape
	entering [2]*shape // at an ordinary port and at a tunnel
	queue    []*Vertex
	order    []*Vertex // successors first, where the graph allows
	cyclic   bool
	edges    []Edge
	shared   []*Exit
	scratch  []*Exit

	vertexArena arena[Vertex]
	exitArena   arena[Exit]
	shapeArena  arena[shape]
}

// A Vertex is a place in the network, for the packets that have one shape there.
type Vertex struct {
	vertexKey
	Index int
	// Reach holds the packets that can get here from a start. Edges that none of them takes have no To.
	Reach bdd.Set
	Edges []Edge

	covered bdd.Set // the packets that Edges are complete for
	ties    []tie
	parent  *Vertex // the first that led here
	actions []flow.Action
	queued  bool
	blind   bool // its step holds for every input port
	visit   uint8
}

type vertexKey struct {
	place
	// Afar says that the packets came from another node.
	Afar bool
}

// At returns the vertex's node, and the port that its packets came in by.
func (v *Vertex) At() model.End { return model.End{Node: v.node, Port: v.port} }

// An Edge is an exit of a vertex.
type Edge struct {
	*Exit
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
	packet *shape
	own    bool
	when   bdd.Set // the version of the node
}

type stepResult struct {
	exits []*Exit
	ties  []tie
}

// steadyBits are those of a frame that may differ among the packets that enter the network.
var steadyBits = func() (h flow.Header) {
	for word := range flow.TunnelWord {
		h[word] = ^uint64(0)
	}
	for _, span := range append(vlanStack[1:len(vlanStack):len(vlanStack)], flow.PacketType.Span()) {
		h.Write(span, flow.Value{}, allBits)
	}
	return h
}()

func (g *Graph) keepExit(x *Exit) *Exit { return g.exitArena.copyOf(x) }

// keepShape returns the one lasting shape that equals s, so that shapes compare as pointers.
func (g *Graph) keepShape(s *shape) *shape {
	if first := g.entering[0]; first != nil && first.equal(s) {
		return first
	}
	hash := s.hash()
	for _, known := range g.shapes[hash] {
		if known.equal(s) {
			return known
		}
	}
	kept := g.shapeArena.copyOf(s)
	put(&g.shapes, hash, append(g.shapes[hash], kept))
	return kept
}

// enteringAt returns the shape of the scope's packets as they come in at a port.
func (g *Graph) enteringAt(at model.End) *shape {
	if g.entering[0] == nil {
		s := g.shapeArena.copyOf(&shape{free: steadyBits})
		for word := flow.AnswerWord; word < flow.Words; word++ {
			s.free[word] = ^uint64(0)
		}
		if g.marksRead {
			s.free.Set(flow.PktMark, allBits)
		}
		for _, t := range g.Scope.Terms {
			s.value[t.Word] = t.Value
			s.free[t.Word] &^= t.Mask
		}
		g.entering[0] = s
	}
	if !isTunnel(at.Node.Ports[at.Port]) {
		return g.entering[0]
	}
	if g.entering[1] == nil {
		s := *g.entering[0]
		for word := flow.TunnelWord; word < flow.MarkWord; word++ {
			s.free[word] = ^g.Scope.Term(word).Mask
		}
		g.entering[1] = g.keepShape(&s)
	}
	return g.entering[1]
}

// recycle empties a map, and drops a large one, which would make every later clearing slow.
func recycle[K comparable, V any](m *map[K]V) {
	if len(*m) > 64 {
		*m = nil
	} else if len(*m) > 0 {
		clear(*m)
	}
}

// Explore follows every packet of a scope from each start. Past a limit it panics with
// bdd.ErrTooLarge, so call it within bdd.Guard.
func (g *Graph) Explore(e *Engine, scope flow.Match, starts []Start) {
	e.Complete()
	e.Sets.Allow(max(e.Sets.Allowed(), baseNodes+nodesPerRule*e.rules))
	for recursive := -1; recursive != len(e.recursive); {
		recursive = len(e.recursive)
		g.reset(e, scope)
		g.putIn(starts)
		for i := 0; i < len(g.queue) && recursive == len(e.recursive); i++ {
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
		at := place{node: start.Node, port: start.Port, packet: g.enteringAt(start.End)}
		packets := g.Sets.Not(start.Except)
		follows := pattern != nil && pattern.node == at.node && pattern.packet == at.packet && pattern.Reach == packets && start.Actions == nil
		if follows && alike >= enough {
			continue
		}
		v := g.add(vertexKey{place: at}, nil)
		v.actions, g.Starts = start.Actions, append(g.Starts, v)
		if g.reach(v, packets); !g.SkipAlike || at.node.Switch == nil || packets == bdd.Empty {
			continue
		}
		if g.expand(v); v.blind && follows {
			alike++
		} else if v.blind {
			pattern, alike = v, 1
		}
	}
}

func (g *Graph) reset(e *Engine, scope flow.Match) {
	g.Engine, g.Scope, g.cyclic, g.entering = e, scope, false, [2]*shape{}
	g.Starts, g.Vertices, g.queue, g.order = g.Starts[:0], g.Vertices[:0], g.queue[:0], g.order[:0]
	g.edges, g.shared = g.edges[:0], g.shared[:0]
	recycle(&g.places)
	recycle(&g.steps)
	recycle(&g.shapes)
	g.vertexArena.reset()
	g.exitArena.reset()
	g.shapeArena.reset()
	e.run.begin(g, false)
	e.run.steady = g.Versions == nil
}

func (g *Graph) add(key vertexKey, parent *Vertex) *Vertex {
	if len(g.Vertices) >= maxVertices {
		panic(bdd.ErrTooLarge)
	}
	v := g.vertexArena.copyOf(&Vertex{vertexKey: key, Index: len(g.Vertices), parent: parent})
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
		if edge.Why != goesOn {
			continue
		}
		if set := g.across(*edge, v.Reach); set != bdd.Empty {
			if edge.To == nil {
				edge.To = g.successor(v, edge.next)
			}
			g.reach(edge.To, set)
		}
	}
}

func (g *Graph) successor(from *Vertex, at place) *Vertex {
	key := vertexKey{at, from.Afar || !at.resume.active}
	v := g.places[key]
	if v != nil {
		return v
	}
	// A TTL that a rule has set counts down, so a loop does not come back to the very same shape.
	if _, set := at.packet.constant(flow.IPTTL.Span()); set || at.packet.free.Get(flow.MPLSTTL).IsZero() {
		for earlier := from; earlier != nil && !at.resume.active; earlier = earlier.parent {
			if earlier.node == at.node && earlier.port == at.port && earlier.Afar && !earlier.resume.active && earlier.packet.equalButTTL(at.packet) {
				return earlier
			}
		}
	}
	v = g.add(key, from)
	put(&g.places, key, v)
	return v
}

// pastDestinations is the first variable after a packet's type and destinations.
const pastDestinations = 4 * 64

// expand gives a vertex its edges. At a port that is for all packets, so that the step serves other
// ports too. Within a pipeline it is at first just for the destinations that get there.
func (g *Graph) expand(v *Vertex) {
	g.run.packets = g.Sets.Not(v.covered)
	if v.resume.active && v.covered == bdd.Empty {
		g.run.packets = g.Sets.Sometimes(v.Reach, pastDestinations)
	}
	g.run.packets = g.Sets.And(g.run.packets, g.boundValues(v))
	v.covered = g.Sets.Or(v.covered, g.run.packets)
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
	if end, ok := refused(v.place); ok && v.actions == nil {
		g.scratch = append(g.scratch, g.keepExit(&Exit{End: end, When: bdd.Full, May: bdd.Full, Out: flow.PortAny}))
		return
	}
	result := g.stepOf(v, version)
	v.ties = append(v.ties, result.ties...)
	for _, x := range result.exits {
		g.scratch = g.run.appendFrom(g.scratch, x, v.place)
	}
}

func (g *Graph) stepOf(v *Vertex, version bdd.Set) stepResult {
	r := &g.run
	key := stepKey{v.node, v.packet, v.node.Router != nil && v.port == OwnPackets, version}
	sharable := !v.resume.active && v.actions == nil && (v.node.Router == nil || !switched(v.node, v.port))
	if sharable {
		if result, ok := g.steps[key]; ok {
			v.blind = true
			return result
		}
	}
	r.entering = !v.Afar && !v.resume.bound
	r.step(v.place, v.actions, nil)
	first := len(g.shared)
	g.shared = append(g.shared, r.joinExits()...)
	result := stepResult{g.shared[first:], append([]tie(nil), r.ties...)}
	if v.blind = sharable && !r.readInPort; v.blind {
		put(&g.steps, key, result)
	}
	return result
}

// joinExits merges those of a step's many exits that differ only in their packets.
func (r *run) joinExits() []*Exit {
	if len(r.exits) <= 16 && len(r.ties) == 0 {
		return r.exits
	}
	seen := make(map[Exit]*Exit, len(r.exits))
	kept := r.exits[:0]
	for _, x := range r.exits {
		key := Exit{End: x.End, Out: x.Out, Steering: x.Steering, next: x.next, binds: x.binds, by: x.by, notFrom: x.notFrom}
		if twin := seen[key]; twin != nil {
			twin.When, twin.May, twin.alone = r.Sets.Or(twin.When, x.When), r.Sets.Or(twin.May, x.May), r.Sets.Or(twin.alone, x.alone)
		} else {
			seen[key], kept = x, append(kept, x)
		}
	}
	return kept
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
