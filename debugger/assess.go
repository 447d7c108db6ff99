package debugger

import (
	"slices"

	"github.com/med/med/internal/bdd"
	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/model"
)

// maxCycles is how many cycles of one scope are told apart. The packets of any others count with the last.
const maxCycles = 256

// An assessor finds the symptoms of one state, for the packets of one scope.
type assessor struct {
	forward.Graph
	*assessment
	starts []forward.Start
	real   bdd.Set // the headers that real packets can have; Empty until needed
	// divert, if not nil, takes what would be reported.
	divert func(at site, nodes []*model.Node, here, all forward.Answer)
}

// explore follows the packets of a scope from the entries, and begins a new assessment.
func (a *assessor) explore(engine *forward.Engine, scope flow.Match, entries []forward.Entry) {
	a.exploreExcept(engine, scope, entries, bdd.Empty)
}

func (a *assessor) exploreExcept(engine *forward.Engine, scope flow.Match, entries []forward.Entry, except bdd.Set) {
	if a.Engine != engine {
		a.real = bdd.Empty
	}
	a.starts = a.starts[:0]
	for _, entry := range entries {
		a.starts = append(a.starts, forward.Start{End: entry, Except: except})
	}
	a.Explore(engine, scope, a.starts)
}

func (a *assessor) possible() bdd.Set {
	if a.real == bdd.Empty {
		a.real = forward.Possible(a.Sets)
	}
	return a.real
}

// atStarts returns an Answer with what pick gives for each start, and nothing elsewhere.
func (a *assessor) atStarts(pick func(*forward.Vertex) bdd.Set) (answer forward.Answer, some bool) {
	answer = make(forward.Answer, len(a.Vertices))
	for _, v := range a.Starts {
		answer[v.Index] = pick(v)
		some = some || answer[v.Index] != bdd.Empty
	}
	return answer, some
}

// settled returns the packets of set for which it holds whichever rules stand or win.
func (a *assessor) settled(set bdd.Set) bdd.Set { return a.Sets.Always(set, forward.FirstWorld) }

// report records the packets of here as a symptom. all is what goes wrong in that way at any site:
// a packet that escapes all of it, if some uncertain rule stands or is gone, is only in doubt.
func (a *assessor) report(at site, nodes []*model.Node, here, all forward.Answer) {
	if a.divert != nil {
		a.divert(at, nodes, here, all)
		return
	}
	sure, doubted := traffic{}, traffic{}
	for _, v := range a.Starts {
		set := a.Sets.Sometimes(a.Sets.And(here[v.Index], all[v.Index]), forward.FirstWorld)
		if set == bdd.Empty {
			continue
		}
		set = a.Sets.And(set, a.possible())
		certain := bdd.Full
		if at.kind != KindUnknown {
			certain = a.settled(a.Sets.Sometimes(all[v.Index], forward.FirstTie))
		}
		sure.put(v.At(), a.Sets.And(set, certain))
		doubted.put(v.At(), a.Sets.Minus(set, certain))
	}
	a.record(a.Sets, at, nodes, sure)
	at.kind, at.doubted = KindUnknown, at.kind
	a.record(a.Sets, at, nodes, doubted)
}

// reportEnds reports the packets of all by the sites of those of their ends that goal picks.
func (a *assessor) reportEnds(kind Kind, all forward.Answer, goal forward.Goal) {
	nodes, senders := map[site][]*model.Node{}, map[site][]model.End{}
	for v, exit := range a.Ends(a.Flow(all), goal) {
		node := v.At().Node
		at := endSite(kind, node, exit.End)
		nodes[at] = withNodes(nodes[at], []*model.Node{node})
		if wire := node.Wires[exit.Number]; exit.Why == forward.DeadIngress && wire != nil {
			senders[at] = withNodes(senders[at], wire.Peers)
		}
	}
	for at, where := range nodes {
		here := all
		if len(nodes) > 1 {
			here = a.Possibly(func(v *forward.Vertex, exit *forward.Exit) bool {
				node := v.At().Node
				return exit.Outcome() != forward.Onward && slices.Contains(where, node) && goal(v, exit) && endSite(kind, node, exit.End) == at
			}, nil)
		}
		if a.report(at, where, here, all); a.symptoms[at] != nil {
			a.symptoms[at].senders = withNodes(a.symptoms[at].senders, senders[at])
		}
	}
}

// findLoops reports each looping packet with one cycle that it can go round.
func (a *assessor) findLoops(looping forward.Answer) {
	rest, _ := a.atStarts(func(v *forward.Vertex) bdd.Set { return looping[v.Index] })
	for cycles := 1; ; cycles++ {
		first := slices.IndexFunc(a.Starts, func(v *forward.Vertex) bool { return rest[v.Index] != bdd.Empty })
		if first < 0 {
			return
		}
		start := a.Starts[first]
		cycle, round := a.Cycle(start, rest[start.Index], looping)
		var nodes []*model.Node
		for _, v := range cycle {
			nodes = withNodes(nodes, []*model.Node{v.At().Node})
		}
		entering := a.Reaching(cycle[0], round)
		here, _ := a.atStarts(func(v *forward.Vertex) bdd.Set {
			set := rest[v.Index]
			if cycles < maxCycles {
				set = a.Sets.And(set, entering[v.Index])
			}
			rest[v.Index] = a.Sets.Minus(rest[v.Index], set)
			return set
		})
		a.report(cycleSite(nodes), nodes, here, looping)
	}
}

// findUnknown reports the packets that meet what the model cannot follow.
func (a *assessor) findUnknown(unknown forward.Goal) {
	if a.HasEnd(unknown) {
		reaching := a.Possibly(unknown, nil)
		all, _ := a.atStarts(func(v *forward.Vertex) bdd.Set { return reaching[v.Index] })
		a.reportEnds(KindUnknown, all, unknown)
	}
}

// findLongPaths reports the packets that may outlive a TTL of 64 without looping, as sets of packets
// do not count their TTL down.
func (a *assessor) findLongPaths(looping forward.Answer) {
	const usualTTL = 64
	long := a.Outliving(usualTTL, looping)
	if long == nil {
		return
	}
	for _, v := range a.Starts {
		one, _ := a.atStarts(func(start *forward.Vertex) bdd.Set {
			if start != v {
				return bdd.Empty
			}
			return long[v.Index]
		})
		a.report(site{kind: KindUnknown, why: forward.Expired}, []*model.Node{v.At().Node}, one, one)
	}
}

// findAmbiguity reports the packets whose fate depends on which of two rules wins.
func (a *assessor) findAmbiguity(looping forward.Answer) {
	for tie := range a.Ties() {
		a.tied = a.Sets.Or(a.tied, a.Sets.Sometimes(a.OfAnyEntry(tie.Set), forward.FirstWorld))
		if a.Moot(tie) {
			continue
		}
		fates := a.FatesFrom(tie.Vertex, tie.Set, looping)
		side := func(yields bool) forward.Fates {
			return fates.Map(func(set bdd.Set) bdd.Set { return a.Sets.Given(set, tie.Var, yields) })
		}
		differing := side(false).Differing(a.Sets, side(true))
		if !a.Sets.Meets(differing, a.possible()) {
			continue
		}
		reaching := a.Reaching(tie.Vertex, differing)
		all, _ := a.atStarts(func(v *forward.Vertex) bdd.Set { return reaching[v.Index] })
		node := tie.Vertex.At().Node
		a.report(tieSite(node, tie.Rule), []*model.Node{node}, all, all)
	}
}

// Goals for the two senses of being lost.
func lost(_ *forward.Vertex, exit *forward.Exit) bool { return exit.Lost() }
func lostOrDefaulted(_ *forward.Vertex, exit *forward.Exit) bool {
	return exit.Lost() || exit.Why == forward.DefaultDrop
}

// losing returns the packets of which, for some choice, every copy ends as goal picks.
func (a *assessor) losing(goal forward.Goal) forward.Answer {
	kept := a.SurelyOrLooping(func(v *forward.Vertex, exit *forward.Exit) bool {
		return exit.Outcome() != forward.Onward && !goal(v, exit)
	})
	answer, _ := a.atStarts(func(v *forward.Vertex) bdd.Set { return a.Sets.Not(kept[v.Index]) })
	return answer
}

// A past is what earlier states have delivered.
type past struct {
	// earlier holds the packets that were delivered at some time, and latest those until this change.
	earlier, latest traffic
	// withdrawn holds those that were delivered at a destination which this change took away,
	// and unplugged those for the subnets of dead links between routers.
	withdrawn, unplugged bdd.Set
}

// findLapses reports the packets that were delivered from an entry and now are lost from it.
func (a *assessor) findLapses(before past) {
	if len(before.earlier)+len(before.latest) == 0 {
		return
	}
	if before.withdrawn != bdd.Empty {
		a.retired = a.Sets.Minus(before.withdrawn, a.deliverable())
	}
	excused := a.Sets.Or(a.retired, before.unplugged)
	sure := a.Surely(forward.Arrival)
	fallen, some := a.atStarts(func(v *forward.Vertex) bdd.Set {
		entry := v.At()
		expected := a.Sets.Or(before.earlier[entry], before.latest[entry])
		set := a.Sets.Minus(a.Sets.Minus(expected, a.settled(sure[v.Index])), excused)
		a.lapsed.put(entry, set)
		return set
	})
	if !some {
		return
	}
	losing := a.losing(lostOrDefaulted)
	if all, some := a.atStarts(func(v *forward.Vertex) bdd.Set { return a.Sets.And(fallen[v.Index], losing[v.Index]) }); some {
		a.reportEnds(KindBlackhole, all, lostOrDefaulted)
	}
	drops := func(_ *forward.Vertex, exit *forward.Exit) bool {
		return exit.Why == forward.DropRule || exit.Why == forward.DropRoute
	}
	if a.HasEnd(drops) {
		dropping := a.Possibly(drops, nil)
		for _, v := range a.Starts {
			now := a.Sets.And(a.Sets.And(fallen[v.Index], before.latest[v.At()]), a.settled(dropping[v.Index]))
			a.dropped = a.Sets.Or(a.dropped, now)
		}
	}
}

// deliverable returns the packets that can arrive from some entry.
func (a *assessor) deliverable() bdd.Set { return a.fromAnyStart(forward.Arrival, nil) }

func (a *assessor) fromAnyStart(goal forward.Goal, avoid func(*forward.Vertex) bool) bdd.Set {
	reaching, all := a.Possibly(goal, avoid), bdd.Empty
	for _, v := range a.Starts {
		all = a.Sets.Or(all, reaching[v.Index])
	}
	return a.Sets.Sometimes(all, forward.FirstWorld)
}
