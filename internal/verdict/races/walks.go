package races

import (
	"cmp"
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/ordering"
	"github.com/med/med/internal/verdict/symptom"
)

// This file finds the races of a slice whose messages go to many nodes. The set of all harmful worlds
// is then too large, so it looks for one walk to each place where packets go wrong. It gives up where
// one walk proves too little: on copies that are lost, on ties, and on rules that may be gone.

const (
	// manyNodes is the number of nodes with messages from which walks are quicker than sets.
	manyNodes = 10
	// maxClasses bounds the kinds of packet in one slice that are walked one by one.
	maxClasses = 256
)

// A standing is the packets that a race of one kind can harm, for each start.
type standing struct {
	kind verdict.Kind
	goal graph.Goal // nil for a loop
	// well holds those that are well before the messages, and exposed those of them that do not go
	// wrong after all the messages.
	well, exposed []bdd.Set
}

// oneVersion is the graph.Versions of the network as it stands.
type oneVersion struct{}

func (oneVersion) Each(_ *model.Node, visit func(bdd.Set)) { visit(bdd.Full) }

// walkRaces adds a job's races to it, or reports false and leaves it as it was.
func (e *examiner) walkRaces() bool {
	if j := e.job; j.PacketOut != nil || j.obligation != nil || e.worlds.Nodes() < cmp.Or(e.options.manyNodes, manyNodes) {
		return false
	}
	g, starts := &e.graph, e.starts()
	standings := e.standings(starts)
	g.Versions, g.ForgetsVersions = e.worlds, true
	defer func() { g.ForgetsVersions = false }()
	g.Explore(e.engine, e.job.Scope, starts)

	left := bdd.Empty // the packets whose way depends on the order
	for _, v := range g.Vertices {
		for _, edge := range v.Edges {
			varying := e.sets.Minus(e.sets.Sometimes(edge.May, symbolic.FirstWorld), e.sets.Always(edge.May, symbolic.FirstWorld))
			left = e.sets.Or(left, e.sets.And(varying, v.Reach))
		}
	}
	left = e.sets.And(left, e.sets.And(symbolic.SetOf(e.sets, e.job.Scope), g.Possible()))
	for range maxClasses {
		if left == bdd.Empty {
			return true
		}
		c := e.classOf(left, standings)
		if c == nil || slices.ContainsFunc(standings, func(s *standing) bool { return !c.findRaces(s) }) {
			break
		}
		left = e.sets.Minus(left, c.packets)
	}
	e.job.races, e.job.unsteady = nil, false
	return false
}

func (e *examiner) standings(starts []graph.Start) (standings []*standing) {
	for _, s := range []*standing{{kind: verdict.KindLoop}, {kind: verdict.KindBlackhole, goal: discarded}, {kind: verdict.KindUnknown, goal: unfollowed}} {
		if s.kind == verdict.KindUnknown || e.checker.Wants(s.kind) {
			standings = append(standings, s)
		}
	}
	g := &e.graph
	g.Versions = oneVersion{}
	e.worlds.GoTo(e.worlds.First())
	g.Explore(e.engine, e.job.Scope, starts)
	for _, s := range standings {
		if s.kind == verdict.KindBlackhole {
			s.well = e.atStarts(g.Surely(graph.Arrival), e.sets.Always)
			continue
		}
		for _, bad := range e.wrong(s) {
			s.well = append(s.well, e.sets.Not(bad))
		}
	}
	e.worlds.GoTo(e.worlds.Last())
	g.Explore(e.engine, e.job.Scope, starts)
	for _, s := range standings {
		for i, bad := range e.wrong(s) {
			s.exposed = append(s.exposed, e.sets.Minus(s.well[i], bad))
		}
	}
	return standings
}

// wrong returns the packets of each start that may go wrong in one way.
func (e *examiner) wrong(s *standing) []bdd.Set {
	switch g := &e.graph; s.kind {
	case verdict.KindLoop:
		return e.atStarts(g.Looping(), e.sets.Sometimes)
	case verdict.KindBlackhole:
		return e.atStarts(g.Losing(s.goal), e.sets.Sometimes)
	default:
		return e.atStarts(g.Possibly(s.goal, nil), e.sets.Sometimes)
	}
}

// atStarts returns what an answer, which may be nil, has at each start once a quantifier has settled
// what is in doubt.
func (e *examiner) atStarts(answer graph.Answer, quantify func(bdd.Set, bdd.Var) bdd.Set) []bdd.Set {
	sets := make([]bdd.Set, len(e.graph.Starts))
	for i, v := range e.graph.Starts {
		if sets[i] = bdd.Empty; answer != nil {
			sets[i] = quantify(answer[v.Index], symbolic.FirstWorld)
		}
	}
	return sets
}

// A class is packets that take the same edges as each other in every world.
type class struct {
	*examiner
	packets bdd.Set
	example []bdd.Var // the variables that are set in one of them
	maze    *ordering.Maze
	arcs    []classArc
}

type classArc struct {
	from *graph.Vertex
	graph.Edge
	when bdd.Set // the worlds and choices in which the class takes it
}

// classOf returns the class of one of some packets, or nil if its ways hang on more than the order.
func (e *examiner) classOf(packets bdd.Set, standings []*standing) *class {
	c := &class{examiner: e, packets: packets, example: e.sets.Least(packets), maze: e.worlds.NewMaze(len(e.graph.Vertices))}
	for _, s := range standings {
		for i := range s.well {
			c.agree(s.well[i])
			c.agree(s.exposed[i])
		}
	}
	for _, v := range e.graph.Vertices {
		if c.agree(v.Reach) == bdd.Empty {
			continue
		}
		for _, edge := range v.Edges {
			when, to := c.agree(edge.When), ordering.NoVertex
			if when == bdd.Empty {
				continue
			}
			if edge.To != nil {
				to = edge.To.Index
			}
			if c.arcs = append(c.arcs, classArc{v, edge, when}); !c.maze.Add(v.Index, to, v.Node, e.sets.Sometimes(when, symbolic.FirstChoice)) {
				return nil
			}
		}
	}
	return c
}

// at returns what a set is for the class's example: a set of worlds and choices.
func (c *class) at(set bdd.Set) bdd.Set {
	for {
		v, low, high := c.sets.Split(set)
		if v >= symbolic.FirstWorld {
			return set
		}
		set = low
		if _, one := slices.BinarySearch(c.example, v); one {
			set = high
		}
	}
}

// agree keeps in the class the packets for which a set is what it is for the example, and returns that.
func (c *class) agree(set bdd.Set) bdd.Set {
	own := c.at(set)
	if own != set {
		c.packets = c.sets.Minus(c.packets, c.sets.Sometimes(c.sets.Differ(set, own), symbolic.FirstWorld))
	}
	return own
}

// findRaces adds the class's races of one kind to the job. It reports false if it cannot tell.
func (c *class) findRaces(s *standing) bool {
	exposed, unwell := make([]bool, len(c.graph.Vertices)), false
	for i, v := range c.graph.Starts {
		exposed[v.Index], unwell = c.at(s.exposed[i]) == bdd.Full, unwell || c.at(s.well[i]) == bdd.Empty
	}
	wanted := c.maze.MayCycle()
	if s.goal != nil {
		for id, a := range c.arcs {
			wanted[id] = a.To == nil && s.goal(a.from, a.Exit)
		}
	}
	// Packets that are not well yet may be mended by some messages, and then harmed by the rest.
	c.job.unsteady = c.job.unsteady || unwell && slices.Contains(wanted, true)
	if !slices.Contains(exposed, true) {
		return true
	}
	walks := map[symptom.Site][]*ordering.Walk{}
	for id := range wanted {
		if !wanted[id] {
			continue
		}
		c.interrupt()
		walk, sure := c.maze.Find(id, func(v int) bool { return exposed[v] })
		if !sure || walk != nil && s.kind == verdict.KindBlackhole && c.copies(walk) {
			return false
		} else if walk == nil {
			continue
		}
		for _, taken := range walk.Last {
			wanted[taken] = false
		}
		// What a recorded world shows is the checker's to report.
		if at, _ := c.siteOf(s.kind, walk); !walk.Recorded() || c.escapesChecker(at) {
			walks[at] = append(walks[at], walk)
		}
	}
	for at, there := range walks {
		if !symptom.HingesOnLinks(c.engine.Network, at) && !c.explainWalks(s.kind, there) {
			return false
		}
	}
	return true
}

// copies reports whether a packet may be copied along a walk. The arcs of a vertex are neighbours.
func (c *class) copies(walk *ordering.Walk) bool {
	return slices.ContainsFunc(slices.Concat(walk.Lead, walk.Last), func(id int) bool {
		for _, step := range []int{-1, 1} {
			for other := id + step; other >= 0 && other < len(c.arcs) && c.arcs[other].from == c.arcs[id].from; other += step {
				if c.sets.Meets(c.arcs[other].when, c.arcs[id].when) {
					return true
				}
			}
		}
		return false
	})
}

func (c *class) siteOf(kind verdict.Kind, walk *ordering.Walk) (symptom.Site, []*model.Node) {
	var nodes []*model.Node
	for _, id := range walk.Last {
		nodes = verdict.Union(nodes, []*model.Node{c.arcs[id].from.Node})
	}
	if kind == verdict.KindLoop {
		return symptom.CycleSite(nodes), nodes
	}
	return symptom.EndSite(kind, nodes[0], c.arcs[walk.Last[0]].End), nodes
}

// explainWalks makes a race of the simplest walk to a site, and reports whether a traced packet bears it out.
func (c *class) explainWalks(kind verdict.Kind, walks []*ordering.Walk) bool {
	walk := slices.MinFunc(walks, func(a, b *ordering.Walk) int { return a.Cost() - b.Cost() })
	at, nodes := c.siteOf(kind, walk)
	world := walk.World()
	c.worlds.GoTo(world)
	r := &race{site: at.Order(), order: world.Messages()}
	wrong := symptom.Traffic{c.graph.Vertices[walk.Start].At(): c.packets}
	p := symptom.PickWitness(c.engine, wrong, nodes)
	paths := p.Follow(c.tracer)
	if !slices.ContainsFunc(paths, func(path engine.Path) bool { return at.ShownBy(&path) }) {
		return false
	}
	for _, other := range walks {
		r.rivals = append(r.rivals, other.Needed()...)
	}
	r.early = r.order[len(r.order)-1]
	r.late = c.awaited(r.early, walk.Worlds(), walk.Messages())
	c.describe(r, at, nodes, wrong, p, paths)
	c.job.races = append(c.job.races, r)
	return true
}
