package reach

import (
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/network"
)

// A graph holds the ways of connections. Each is one path: out to whoever takes the first packet, and
// from there back as the reply. It keeps its steps until it is told that they are out of date.
type graph struct {
	*engine.Engine
	ends
	faults []network.Fault

	vertices map[place]*vertex
	// stepped holds, by node, the vertices that have edges.
	stepped map[*model.Node][]*vertex
	shapes  map[uint64][]*symbolic.Shape
	exits   pool.Arena[step.Exit]
	scratch []*step.Exit
	turns   map[turnKey][]edge
	parts   [3][]bdd.Set
	// whole says that a step is taken for all packets of its shape. The ports of a switch then give
	// the same sets, which the Space need not work out again.
	whole bool

	// A round follows some connections through the graph. reached holds its vertices.
	round          int
	reached, queue []*vertex
}

// A place is where a step starts, for the first packets or for their replies.
type place struct {
	step.Place
	reply bool
}

type vertex struct {
	place
	edges   []edge
	covered bdd.Set // the packets that edges are complete for

	round  int
	reach  bdd.Set
	queued bool
	visit  uint8
	fate   fate
}

// An edge is one way on for some packets and choices. Those that no edge takes are lost.
type edge struct {
	// when holds the packets and choices that surely get across, and may the packets that can.
	when, may bdd.Set
	to        *vertex // nil at an end
	kind      edgeKind
}

type edgeKind uint8

const (
	onward edgeKind = iota
	// The outside takes the first packet, with another source address or with its own.
	outTranslated
	outAsItIs
	// The ends.
	answered
	unknown
	excused // by an unusual choice, such as that a rate limit is reached
	lost
)

// A fate tells which of the packets at a vertex lead to a working connection.
type fate struct {
	// works is for every choice. hoped is that too, where a path that cannot be followed counts as
	// working, and some is hoped for some choice.
	works, hoped, some bdd.Set
}

func newGraph(known *facts.Facts) *graph {
	g := &graph{Engine: engine.New(known), vertices: map[place]*vertex{}, stepped: map[*model.Node][]*vertex{}, shapes: map[uint64][]*symbolic.Shape{}}
	g.sets, g.turns = g.Sets, map[turnKey][]edge{}
	g.Prepare(g, false)
	g.Generalises = step.Nothing
	return g
}

// KeepExit keeps an exit until the next step.
func (g *graph) KeepExit(x *step.Exit) *step.Exit { return g.exits.CopyOf(x) }

// KeepShape returns the one lasting shape that equals s, so that shapes compare as pointers.
func (g *graph) KeepShape(s *symbolic.Shape) *symbolic.Shape {
	hash := s.Hash()
	if i := slices.IndexFunc(g.shapes[hash], s.Equal); i >= 0 {
		return g.shapes[hash][i]
	}
	kept := new(*s)
	g.shapes[hash] = append(g.shapes[hash], kept)
	return kept
}

func (g *graph) vertexAt(at place) *vertex {
	v := g.vertices[at]
	if v == nil {
		if len(g.vertices) >= step.MaxVertices {
			panic(bdd.ErrTooLarge)
		}
		v = &vertex{place: at}
		g.vertices[at] = v
	}
	return v
}

// drop forgets the steps at a node that stale picks, and reports whether the last round used one.
func (g *graph) drop(node *model.Node, stale func(*vertex) bool) (used bool) {
	if len(g.stepped[node]) == 0 {
		return false
	}
	g.stepped[node] = slices.DeleteFunc(g.stepped[node], func(v *vertex) bool {
		if !stale(v) {
			return false
		}
		v.edges, v.covered, used = nil, bdd.Empty, used || v.round == g.round
		return true
	})
	return used
}

func (g *graph) beginRound() {
	g.Complete()
	g.Sets.Allow(max(g.Sets.Allowed(), 4*step.BaseNodes+step.NodesPerRule*g.Size))
	g.round, g.reached = g.round+1, g.reached[:0]
}

// put brings more packets to a vertex.
func (g *graph) put(v *vertex, set bdd.Set) {
	if v.round != g.round {
		v.round, v.reach, v.queued, g.reached = g.round, bdd.Empty, false, append(g.reached, v)
	}
	if grown := g.Sets.Or(v.reach, set); grown != v.reach {
		if v.reach = grown; !v.queued {
			v.queued, g.queue = true, append(g.queue, v)
		}
	}
}

// spread follows the packets that were put in, until they get nowhere new.
func (g *graph) spread(stop func() error) error {
	defer func() { g.queue = g.queue[:0] }()
	for i := 0; i < len(g.queue); i++ {
		v := g.queue[i]
		v.queued = false
		if fresh := g.Sets.Minus(v.reach, v.covered); fresh != bdd.Empty {
			if err := stop(); err != nil {
				return err
			}
			if g.whole {
				fresh = g.Sets.Not(v.covered)
			}
			g.expand(v, fresh)
		}
		for _, e := range v.edges {
			if e.to == nil {
				continue
			}
			switch {
			case v.reach == v.covered:
				g.put(e.to, e.may)
			case !g.Sets.Meets(e.may, v.reach):
			case g.whole && e.to.reply && !v.reply: // whose replies they are makes no difference to their way
				g.put(e.to, bdd.Full)
			default:
				g.put(e.to, g.Sets.And(e.may, v.reach))
			}
		}
	}
	return nil
}

// expand gives a vertex the edges of more packets.
func (g *graph) expand(v *vertex, packets bdd.Set) {
	if v.covered == bdd.Empty {
		g.stepped[v.Node] = append(g.stepped[v.Node], v)
	}
	v.covered = g.Sets.Or(v.covered, packets)
	if at := (model.End{Node: v.Node, Port: v.Port}); g.whole && !v.Resume.Active && len(g.hosts.At(at)) > 0 {
		// The hosts at a port need no network to reach each other. To say so keeps hosts alike.
		g.deliver(v, delivery{step.End{Why: step.OwnAddress}, at, step.ByRule, v.Packet}, edge{when: packets, may: packets})
	}
	if _, refused := step.Refused(v.Place); refused {
		return
	}
	g.exits.Reset()
	g.Packets, g.scratch = packets, g.scratch[:0]
	g.Step(v.Place, nil, nil)
	for _, x := range g.Exits {
		g.scratch = g.AppendFrom(g.scratch, x, v.Place)
	}
	for _, x := range g.scratch {
		e := edge{when: x.When, may: x.May}
		if !v.Resume.Active {
			g.impair(&e, model.End{Node: v.Node, Port: v.Port}, network.In, v.Packet)
		}
		if x.Out != flow.PortAny && x.Next.Packet != nil {
			g.impair(&e, model.End{Node: v.Node, Port: x.Out}, network.Out, x.Next.Packet)
		}
		if e.may != bdd.Empty {
			g.follow(v, x, e)
		}
	}
}

// impair takes from an edge the packets that faults lose at a port.
func (g *graph) impair(e *edge, at model.End, way network.Direction, packet *symbolic.Shape) {
	for i := range g.faults {
		hit := hitBy(g.Sets, &g.faults[i], at, way, packet)
		if e.when = g.Sets.Minus(e.when, hit); LossShare(&g.faults[i]) == 1 {
			e.may = g.Sets.Minus(e.may, hit)
		}
	}
}

// follow adds the edges that an exit leads to. e holds the packets that take it.
func (g *graph) follow(v *vertex, x *step.Exit, e edge) {
	switch d, delivered := deliveryOf(v.Node, x.End, x.Out, x.Steering, x.Next.Packet); {
	case delivered:
		g.deliver(v, d, e)
		return
	case x.Why == step.GoesOn:
		e.to = g.vertexAt(place{x.Next, v.reply})
	case x.Why == step.TunnelEdge:
		strangers := g.forStrangers(x.Next.Packet)
		e = edge{when: g.Sets.And(e.when, strangers), may: g.Sets.And(e.may, strangers), kind: unknown}
	case cannotFollow(v.Node, x.End):
		e.kind = unknown
	case x.Excused && x.Outcome() == step.Dropped && x.When != x.May:
		e.kind = excused
	case v.reply:
		return
	default:
		e.kind = lost // kept to choose a packet to show from
	}
	v.edges = append(v.edges, e)
}

// A turnKey names the first packets, or the replies, of a delivery.
type turnKey struct {
	delivery
	reply bool
}

// deliver adds the edges of packets that leave the network: to their replies, or to the connection's end.
func (g *graph) deliver(v *vertex, d delivery, e edge) {
	key := turnKey{d, v.reply}
	turns, known := g.turns[key]
	if !known {
		turns = g.turnsOf(key)
		g.turns[key] = turns
	}
	for _, turn := range turns {
		if turn.when, turn.may = g.Sets.And(e.when, turn.may), g.Sets.And(e.may, turn.may); turn.may != bdd.Empty {
			v.edges = append(v.edges, turn)
		}
	}
}

// turnsOf returns the edges of all packets of a delivery, each with its packets in may.
func (g *graph) turnsOf(key turnKey) (turns []edge) {
	d := key.delivery
	add := func(set bdd.Set, kind edgeKind, reply *symbolic.Shape) {
		if set == bdd.Empty {
			return
		}
		turn := edge{may: set, kind: kind}
		if reply != nil {
			turn.to = g.vertexAt(place{step.Place{Node: d.at.Node, Port: d.at.Port, Packet: g.KeepShape(reply)}, true})
		}
		turns = append(turns, turn)
	}
	for _, to := range g.receivers(d) {
		if key.reply || g.routersAnswer { // a switch may answer a ping itself
			add(g.Sets.And(to.set, g.answering(symbolic.Untouched, d.packet)), answered, nil)
		}
		if key.reply {
			continue
		}
		for _, r := range g.replies(d, to) {
			if !to.outside {
				add(r.set, onward, &r.packet)
				continue
			}
			same := g.untranslated(symbolic.Untouched, d.packet)
			add(g.Sets.And(r.set, same), outAsItIs, &r.packet)
			add(g.Sets.Minus(r.set, same), outTranslated, &r.packet)
		}
	}
	return turns
}

// forStrangers returns the packets that are for no known host, so that a tunnel to a machine outside
// the source may be their right way.
func (g *graph) forStrangers(packet *symbolic.Shape) bdd.Set {
	return g.Sets.Not(g.ForHosts(packet, facts.ByIP))
}

// cannotFollow reports whether it is unknown what becomes of packets. A controller that is never seen
// to answer loses them.
func cannotFollow(node *model.Node, end step.End) bool {
	return end.Outcome() == step.Unknown || end.Outcome() == step.Controller && node.ControllerAnswers
}

// solve gives each vertex of the round its fate. The outside does not answer the packets of unrouted
// if they come with their own source address.
func (g *graph) solve(unrouted bdd.Set) {
	order, cyclic, simple := g.sorted()
	for changed := true; changed; {
		changed = false
		for _, v := range order {
			if now := g.fateOf(v, unrouted, simple); now != v.fate {
				v.fate, changed = now, cyclic
			}
		}
	}
}

// fateOf works a vertex's fate out from those of its successors. In a simple round there is no
// choice and nothing unknown, so the three sets are one.
func (g *graph) fateOf(v *vertex, unrouted bdd.Set, simple bool) fate {
	sets := g.Sets
	works, hoped, some := g.parts[0][:0], g.parts[1][:0], g.parts[2][:0]
	for _, e := range v.edges {
		var next fate
		switch {
		case e.kind == answered:
			next = fate{bdd.Full, bdd.Full, bdd.Full}
		case e.kind == unknown:
			next = fate{bdd.Empty, bdd.Full, bdd.Full}
		case e.kind == excused:
			next = fate{bdd.Full, bdd.Full, bdd.Empty}
		case e.to == nil || e.to.round != g.round:
			continue
		default:
			next = e.to.fate
		}
		if e.kind == outAsItIs {
			e.when, e.may = sets.Minus(e.when, unrouted), sets.Minus(e.may, unrouted)
		}
		if works = append(works, sets.And(e.when, next.works)); !simple {
			hoped, some = append(hoped, sets.And(e.when, next.hoped)), append(some, sets.And(e.may, next.some))
		}
	}
	g.parts = [...][]bdd.Set{works, hoped, some}
	// The ports of a switch mostly have the same parts, and in one order the Space remembers their union.
	union := func(parts []bdd.Set) bdd.Set {
		slices.Sort(parts)
		return unionOf(sets, slices.Compact(parts))
	}
	if simple {
		all := union(works)
		return fate{all, all, all}
	}
	return fate{sets.Always(union(works), symbolic.FirstChoice), sets.Always(union(hoped), symbolic.FirstChoice), union(some)}
}

// sorted returns the round's vertices, successors first where the graph allows, and clears their fates.
func (g *graph) sorted() (order []*vertex, cyclic, simple bool) {
	const entered, left = 1, 2
	for _, v := range g.reached {
		v.visit, v.fate = 0, fate{}
	}
	simple = true
	var visit func(v *vertex)
	visit = func(v *vertex) {
		if v.visit != 0 {
			cyclic = cyclic || v.visit == entered
			return
		}
		v.visit = entered
		for _, e := range v.edges {
			if simple = simple && e.when == e.may && e.kind != unknown; e.to != nil && e.to.round == g.round {
				visit(e.to)
			}
		}
		v.visit, order = left, append(order, v)
	}
	for _, v := range g.reached {
		visit(v)
	}
	return order, cyclic, simple
}
