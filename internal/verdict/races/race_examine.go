package races

import (
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/ordering"
	"github.com/med/med/internal/verdict/policy"
	"github.com/med/med/internal/verdict/symptom"
	"github.com/med/med/internal/verdict/trace"
)

// maxRaceNodes bounds the decision diagrams of one slice's orders, at about 100 MiB.
const maxRaceNodes = 1 << 21

// A job is a slice to examine, for loops and losses or else for one obligation.
type job struct {
	*ordering.Slice
	obligation *policy.Obligation

	races      []*race
	constraint *ordering.Constraint
	// unsteady says that the answer may differ once some of the messages have surely applied.
	unsteady bool
	// unchecked, if not empty, says why some orders were not examined.
	unchecked string
}

// An examiner follows the packets of one job at a time, through all of its worlds at once.
type examiner struct {
	*racer
	graph          symptom.Assessor
	engine, tracer *engine.Engine
	sets           *bdd.Space

	job    *job
	worlds *ordering.Worlds
	// packets are those of the job that real ones can be, and last is the world after all its messages.
	packets, last bdd.Set
}

func newExaminer(r *racer, facts *facts.Facts) *examiner {
	e := &examiner{racer: r, engine: engine.New(facts), tracer: engine.New(facts), sets: bdd.NewSpace(maxRaceNodes)}
	e.engine.Sets, e.graph.Assessment = e.sets, symptom.NewAssessment()
	return e
}

// A hazard is one way for packets to go wrong. Its sets are of packets and worlds.
type hazard struct {
	site symptom.Site
	bad  graph.Answer
	// delivered, if not nil, holds the packets that must not be bad later. Otherwise those are all
	// that are not bad.
	delivered graph.Answer
	// goal picks the ends of the paths that go wrong.
	goal graph.Goal
}

// take turns to a job.
func (e *examiner) take(j *job, worlds *ordering.Worlds) {
	if e.sets.Len() > symptom.SmallSpace {
		e.sets.Reset()
	}
	e.job, e.worlds, worlds.Interrupt = j, worlds, e.interrupt
	worlds.Number(e.sets)
}

// explore builds the graph of the job's worlds.
func (e *examiner) explore() {
	j, worlds := e.job, e.worlds
	e.graph.Versions = worlds
	scope := j.Scope
	if j.obligation != nil {
		scope, _ = j.obligation.Scope(scope)
	}
	e.graph.Explore(e.engine, scope, e.starts())
	e.packets, e.last = e.sets.And(symbolic.SetOf(e.sets, scope), e.graph.Possible()), worlds.Set(worlds.Last())
}

// starts returns the entries that the messages neither bring up nor take down.
func (e *examiner) starts() (starts []graph.Start) {
	if e.job.PacketOut != nil {
		p := e.packetOut()
		return []graph.Start{{End: p.At, Actions: p.Actions}}
	}
	entries := e.engine.Entries
	if o := e.job.obligation; o != nil {
		entries = func() []facts.Entry { return o.Entries(e.engine.Facts) }
	}
	e.worlds.GoTo(e.worlds.First())
	first := entries()
	e.worlds.GoTo(e.worlds.Last())
	last := entries()
	same := slices.Equal(first, last)
	for _, entry := range first {
		if same || slices.Contains(last, entry) {
			starts = append(starts, graph.Start{End: entry})
		}
	}
	return starts
}

func (e *examiner) packetOut() trace.Probe {
	out := e.job.PacketOut
	at := facts.Entry{Node: e.engine.Network.Nodes[out.Node.Index], Port: out.Packet.InPort}
	return trace.Probe{At: at, Header: out.Packet.Header, Actions: out.Packet.Actions}
}

// discarded is the Goal of being lost or dropped. To drop for a while what is delivered before and after does harm too.
func discarded(v *graph.Vertex, exit *step.Exit) bool {
	return symptom.LostOrDefaulted(v, exit) || exit.Why == step.DropRule || exit.Why == step.DropRoute
}

func unfollowed(_ *graph.Vertex, exit *step.Exit) bool { return exit.Outcome() == step.Unknown }
func asked(_ *graph.Vertex, exit *step.Exit) bool      { return exit.Outcome() == step.Controller }

// hazards returns those that some packet of the graph meets in some world.
func (e *examiner) hazards() (hazards []hazard) {
	g := &e.graph
	if o := e.job.obligation; o != nil {
		return []hazard{{site: o.Site, bad: o.Broken(g)}}
	}
	looping := g.Looping()
	if looping != nil && e.checker.Wants(verdict.KindLoop) {
		hazards = append(hazards, hazard{site: symptom.Site{Kind: verdict.KindLoop}, bad: looping})
	}
	if e.checker.Wants(verdict.KindBlackhole) && g.HasEnd(discarded) && g.HasEnd(graph.Arrival) {
		hazards = append(hazards, hazard{symptom.Site{Kind: verdict.KindBlackhole}, g.Losing(discarded), g.Surely(graph.Arrival), discarded})
	}
	if g.HasEnd(unfollowed) {
		hazards = append(hazards, hazard{site: symptom.Site{Kind: verdict.KindUnknown}, bad: g.Possibly(unfollowed, nil), goal: unfollowed})
	}
	if e.checker.Wants(verdict.KindAmbiguous) && e.job.PacketOut == nil {
		g.Divert = func(at symptom.Site, _ []*model.Node, here, _ graph.Answer) {
			hazards = e.withTie(hazards, at, here)
		}
		g.FindAmbiguity()
	}
	return hazards
}

// withTie adds the packets for which a tie matters to the hazard of its site.
func (e *examiner) withTie(hazards []hazard, at symptom.Site, bad graph.Answer) []hazard {
	i := slices.IndexFunc(hazards, func(h hazard) bool { return h.site == at })
	if i < 0 {
		return append(hazards, hazard{site: at, bad: bad})
	}
	for v, set := range bad {
		hazards[i].bad[v] = e.sets.Or(hazards[i].bad[v], set)
	}
	return hazards
}

// passing returns the part of a hazard at a start that is over once all messages have applied, and
// the packets and worlds in which all is well. What lasts is the checker's to find.
func (e *examiner) passing(h hazard, v *graph.Vertex) (bad, well bdd.Set) {
	if bad = h.bad[v.Index]; bad == bdd.Empty {
		return bdd.Empty, bdd.Empty
	}
	maybe := e.sets.Sometimes(bad, symbolic.FirstDoubt)
	if h.delivered != nil {
		well = e.sets.Always(h.delivered[v.Index], symbolic.FirstDoubt)
	} else {
		well = e.sets.Not(maybe)
	}
	return e.sets.Minus(bad, e.worlds.Within(maybe, e.last)), well
}

// steady reports whether the packets that can go wrong are well at first, or else never.
func (e *examiner) steady(bad, well, first bdd.Set) bool {
	mended := e.sets.Minus(e.sets.Sometimes(well, symbolic.FirstWorld), e.worlds.Within(well, first))
	return !e.sets.Meets(bad, e.sets.And(mended, e.packets))
}

// findRaces adds to the job the races of the graph.
func (e *examiner) findRaces() {
	if e.walkRaces() {
		return
	}
	if e.explore(); e.job.PacketOut != nil {
		e.findOvertaking()
		return
	}
	first := e.worlds.Set(e.worlds.First())
	for _, h := range e.hazards() {
		e.report(h, func(v *graph.Vertex) bdd.Set {
			bad, well := e.passing(h, v)
			e.job.unsteady = e.job.unsteady || !e.steady(bad, well, first)
			return e.sets.And(bad, e.worlds.Within(well, first))
		})
	}
}

// findOvertaking finds the orders in which a packet-out's packet comes before the rules that it needs.
func (e *examiner) findOvertaking() {
	g, out := &e.graph, e.job.PacketOut
	sent := e.sets.And(symbolic.SetOf(e.sets, symptom.Exactly(&out.Packet.Header)), e.worlds.AtPacketOut(e.queue.Before))
	find := func(h hazard, meant bdd.Set) {
		e.report(h, func(v *graph.Vertex) bdd.Set {
			bad, well := e.passing(h, v)
			return e.sets.And(e.sets.And(bad, sent), e.worlds.Within(well, meant))
		})
	}
	for _, h := range e.hazards() {
		find(h, e.last)
	}
	// A controller that works hop by hop wants the packet back, but not one that has sent the rules.
	if e.checker.Wants(verdict.KindBlackhole) && g.HasEnd(asked) {
		stopped := g.Losing(func(v *graph.Vertex, exit *step.Exit) bool {
			return asked(v, exit) || symptom.LostOrDefaulted(v, exit)
		})
		find(hazard{symptom.Site{Kind: verdict.KindBlackhole}, stopped, g.Surely(graph.Arrival), asked}, e.worlds.Set(e.worlds.Sent(out.Seq)))
	}
}

// report divides by site what pick gives of a hazard, and makes a race of each part.
func (e *examiner) report(h hazard, pick func(*graph.Vertex) bdd.Set) {
	g := &e.graph
	all, some := g.AtStarts(func(v *graph.Vertex) bdd.Set { return e.sets.And(pick(v), e.packets) })
	if !some {
		return
	}
	g.Divert = e.explainer(h)
	switch h.site.Kind {
	case verdict.KindPolicy:
		g.Divert(h.site, nil, all, all)
	case verdict.KindAmbiguous:
		g.Divert(h.site, []*model.Node{h.site.Node}, all, all)
	case verdict.KindLoop:
		looping := slices.Clone(h.bad)
		for _, v := range g.Starts {
			looping[v.Index] = all[v.Index]
		}
		g.FindLoops(looping)
	default:
		g.ReportEnds(h.site.Kind, all, h.goal)
	}
}

// constrain gives the job the worlds that a plan must keep out of.
func (e *examiner) constrain() {
	e.explore()
	first, always := e.worlds.Set(e.worlds.First()), bdd.Empty
	var hazards []ordering.Hazard
	for _, h := range e.hazards() {
		for _, v := range e.graph.Starts {
			bad, well := e.passing(h, v)
			// What is bad at both ends must not be mended on the way, only to be harmed again.
			bad = e.sets.Or(bad, e.sets.Minus(h.bad[v.Index], e.worlds.Within(well, first)))
			bad = e.sets.And(e.sets.Sometimes(bad, symbolic.FirstDoubt), e.packets)
			if e.steady(bad, well, first) {
				always = e.sets.Or(always, e.sets.And(bad, e.worlds.Within(well, first)))
			} else if one := (ordering.Hazard{Well: well, Bad: bad}); !slices.Contains(hazards, one) {
				hazards = append(hazards, one)
			}
		}
	}
	if always != bdd.Empty {
		hazards = slices.Insert(hazards, 0, ordering.Hazard{Well: bdd.Full, Bad: e.sets.Forget(always, 0, symbolic.FirstWorld)})
	}
	if hazards != nil || e.worlds.Partial() {
		e.job.constraint = e.worlds.Constrain(hazards)
	}
}
