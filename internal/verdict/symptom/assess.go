package symptom

import (
	"cmp"
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
)

// maxCycles is how many cycles of one scope are told apart. The packets of any others count with the last.
const maxCycles = 256

// An Assessor finds the symptoms of one state, for the packets of one scope.
type Assessor struct {
	graph.Graph
	*Assessment
	starts   []graph.Start
	afterTie *graph.Graph
	// Divert, if not nil, takes what would be reported.
	Divert func(at Site, nodes []*model.Node, here, all graph.Answer)
}

// ExploreFrom follows the packets of a scope from the entries.
func (a *Assessor) ExploreFrom(engine *engine.Engine, scope flow.Match, entries []facts.Entry) {
	a.starts = a.starts[:0]
	for _, entry := range entries {
		a.starts = append(a.starts, graph.Start{End: entry})
	}
	a.Explore(engine, scope, a.starts)
}

// AtStarts returns an Answer with what pick gives for each start, and nothing elsewhere.
func (a *Assessor) AtStarts(pick func(*graph.Vertex) bdd.Set) (answer graph.Answer, some bool) {
	answer = make(graph.Answer, len(a.Vertices))
	for _, v := range a.Starts {
		answer[v.Index] = a.Sets.And(pick(v), v.Reach)
		some = some || answer[v.Index] != bdd.Empty
	}
	return answer, some
}

// Settled returns the packets of set for which it holds whichever rules stand or win.
func (a *Assessor) Settled(set bdd.Set) bdd.Set { return a.Sets.Always(set, symbolic.FirstWorld) }

// Report records the packets of here as a symptom. all is what goes wrong in that way at any site:
// a packet that escapes all of it, if some uncertain rule stands or is gone, is only in doubt.
func (a *Assessor) Report(at Site, nodes []*model.Node, here, all graph.Answer) {
	if a.Divert != nil {
		a.Divert(at, nodes, here, all)
		return
	}
	sure, doubted := Traffic{}, Traffic{}
	for _, v := range a.Starts {
		set := a.Sets.Sometimes(a.Sets.And(here[v.Index], all[v.Index]), symbolic.FirstWorld)
		if set == bdd.Empty {
			continue
		}
		set = a.Sets.And(set, a.Possible())
		certain := bdd.Full
		if at.Kind != verdict.KindUnknown {
			certain = a.Settled(a.Sets.Sometimes(all[v.Index], symbolic.FirstTie))
		}
		sure.Put(v.At(), a.Sets.And(set, certain))
		doubted.Put(v.At(), a.Sets.Minus(set, certain))
	}
	a.record(a.Sets, at, nodes, sure)
	at.Kind, at.Doubted = verdict.KindUnknown, at.Kind
	a.record(a.Sets, at, nodes, doubted)
}

// ReportEnds reports the packets of all by the sites of those of their ends that goal picks.
func (a *Assessor) ReportEnds(kind verdict.Kind, all graph.Answer, goal graph.Goal) {
	nodes := map[Site][]*model.Node{}
	for v, exit := range a.Ends(a.Flow(all), goal) {
		node := v.At().Node
		at := EndSite(kind, node, exit.End)
		nodes[at] = verdict.Union(nodes[at], []*model.Node{node})
	}
	for at, where := range nodes {
		here := all
		if len(nodes) > 1 {
			here = a.Possibly(func(v *graph.Vertex, exit *step.Exit) bool {
				node := v.At().Node
				return exit.Outcome() != step.Onward && slices.Contains(where, node) && goal(v, exit) && EndSite(kind, node, exit.End) == at
			}, nil)
		}
		a.Report(at, where, here, all)
	}
}

// FindLoops reports each looping packet with one cycle that it can go round.
func (a *Assessor) FindLoops(looping graph.Answer) {
	rest, _ := a.AtStarts(func(v *graph.Vertex) bdd.Set { return looping[v.Index] })
	for cycles := 1; ; cycles++ {
		first := slices.IndexFunc(a.Starts, func(v *graph.Vertex) bool { return rest[v.Index] != bdd.Empty })
		if first < 0 {
			return
		}
		start := a.Starts[first]
		cycle, round := a.Cycle(start, rest[start.Index], looping)
		var nodes []*model.Node
		for _, v := range cycle {
			nodes = verdict.Union(nodes, []*model.Node{v.At().Node})
		}
		entering := a.Reaching(cycle[0], round)
		here, _ := a.AtStarts(func(v *graph.Vertex) bdd.Set {
			set := rest[v.Index]
			if cycles < maxCycles {
				set = a.Sets.And(set, entering[v.Index])
			}
			rest[v.Index] = a.Sets.Minus(rest[v.Index], set)
			return set
		})
		a.Report(CycleSite(nodes), nodes, here, looping)
	}
}

// FindUnknown reports the packets that meet what the model cannot follow.
func (a *Assessor) FindUnknown(unknown graph.Goal) {
	if a.HasEnd(unknown) {
		reaching := a.Possibly(unknown, nil)
		all, _ := a.AtStarts(func(v *graph.Vertex) bdd.Set { return reaching[v.Index] })
		a.ReportEnds(verdict.KindUnknown, all, unknown)
	}
}

// FindLongPaths reports the packets that may outlive a TTL of 64 without looping, as sets of packets
// do not count their TTL down.
func (a *Assessor) FindLongPaths(looping graph.Answer) {
	long := a.Outliving(step.UsualTTL, looping)
	if long == nil {
		return
	}
	for _, v := range a.Starts {
		if !a.Sets.Meets(long[v.Index], v.Reach) {
			continue
		}
		one, _ := a.AtStarts(func(start *graph.Vertex) bdd.Set {
			if start != v {
				return bdd.Empty
			}
			return long[v.Index]
		})
		a.Report(Site{Kind: verdict.KindUnknown, Why: step.Expired}, []*model.Node{v.At().Node}, one, one)
	}
}

// FindAmbiguity reports the packets whose fate depends on which of two rules wins.
func (a *Assessor) FindAmbiguity() {
	for tie := range a.Ties() {
		differing := a.DecidedBy(tie)
		if differing == bdd.Empty {
			continue
		}
		reaching := a.Reaching(tie.Vertex, differing)
		all, _ := a.AtStarts(func(v *graph.Vertex) bdd.Set { return reaching[v.Index] })
		node := tie.Vertex.At().Node
		a.Report(tieSite(node, tie.Rule), []*model.Node{node}, all, all)
	}
}

// DecidedBy returns the packets that meet a tie and whose fate depends on it.
func (a *Assessor) DecidedBy(tie graph.Tie) bdd.Set {
	if a.Harmless(tie) {
		return bdd.Empty
	}
	a.afterTie = cmp.Or(a.afterTie, &graph.Graph{})
	fates := a.FatesAfter(tie, a.afterTie)
	side := func(yields bool) graph.Fates {
		return fates.Map(func(set bdd.Set) bdd.Set { return a.Sets.Given(set, tie.Var, yields) })
	}
	if differing := side(false).Differing(a.Sets, side(true)); a.Sets.Meets(differing, a.Possible()) {
		return differing
	}
	return bdd.Empty
}

func lost(_ *graph.Vertex, exit *step.Exit) bool { return exit.Lost() }

// LostOrDefaulted is the Goal of being lost, or dropped by a table's last rule.
func LostOrDefaulted(_ *graph.Vertex, exit *step.Exit) bool {
	return exit.Lost() || exit.Why == step.DefaultDrop
}

// Losing returns the packets of which, for some choice, every copy ends as goal picks.
func (a *Assessor) Losing(goal graph.Goal) graph.Answer {
	kept := a.SurelyOrLooping(func(v *graph.Vertex, exit *step.Exit) bool {
		return exit.Outcome() != step.Onward && !goal(v, exit)
	})
	answer, _ := a.AtStarts(func(v *graph.Vertex) bdd.Set { return a.Sets.Not(kept[v.Index]) })
	return answer
}

// A Past is what earlier states have delivered.
type Past struct {
	// Earlier holds the packets that were delivered at some time, and latest those until this change.
	Earlier, Latest Traffic
	// Withdrawn holds those that were delivered at a destination which this change took away,
	// and unplugged those for the subnets of dead links between routers.
	Withdrawn, Unplugged bdd.Set
	// Tunnelled holds those that have left by a tunnel. To flood them locally does not deliver them.
	Tunnelled bdd.Set
}

// IntoTunnel is the Goal of leaving the source by a tunnel that a rule has chosen.
func IntoTunnel(_ *graph.Vertex, exit *step.Exit) bool {
	return exit.Why == step.TunnelEdge && exit.Steering != step.ByFlood
}

func floodedLocally(_ *graph.Vertex, exit *step.Exit) bool {
	return exit.Arrives() && exit.Steering == step.ByFlood && exit.Why != step.TunnelEdge
}

// discardedByRouter is the Goal of the packets that a router's own configuration says are for nobody.
func discardedByRouter(v *graph.Vertex, exit *step.Exit) bool {
	return v.Node.Router != nil && (exit.Why == step.DropRoute || exit.Why == step.NotForwarded)
}

// findFloods reports the packets that a tunnel took, and that are now only flooded where they are.
func (a *Assessor) findFloods(before Past) {
	if before.Tunnelled == bdd.Empty || !a.HasEnd(floodedLocally) {
		return
	}
	flooded := a.Possibly(floodedLocally, nil)
	otherwise := a.Possibly(func(v *graph.Vertex, exit *step.Exit) bool { return exit.Arrives() && !floodedLocally(v, exit) }, nil)
	all, some := a.AtStarts(func(v *graph.Vertex) bdd.Set {
		expected := a.Sets.And(a.Sets.Or(before.Earlier[v.At()], before.Latest[v.At()]), a.Sets.And(before.Tunnelled, v.Reach))
		set := a.Sets.And(expected, a.Sets.Minus(flooded[v.Index], otherwise[v.Index]))
		a.Lapsed.Put(v.At(), a.Sets.Or(a.Lapsed[v.At()], a.Sets.Sometimes(set, symbolic.FirstWorld)))
		return set
	})
	if some {
		a.ReportEnds(verdict.KindBlackhole, all, floodedLocally)
	}
}

// FindLapses reports the packets that were delivered from an entry and now are lost from it.
func (a *Assessor) FindLapses(before Past) {
	if !slices.ContainsFunc(a.Starts, func(v *graph.Vertex) bool {
		return a.Sets.Meets(before.Earlier[v.At()], v.Reach) || before.Latest[v.At()] != bdd.Empty
	}) && before.Withdrawn == bdd.Empty {
		return
	}
	if before.Withdrawn != bdd.Empty {
		a.Retired = a.Sets.Minus(before.Withdrawn, a.deliverable())
	}
	excused := a.Sets.Or(a.Retired, before.Unplugged)
	defer a.findFloods(before)
	sure, unwanted := a.Surely(graph.Arrival), make(graph.Answer, len(a.Vertices))
	if a.HasEnd(discardedByRouter) {
		unwanted = a.Surely(discardedByRouter)
	}
	fallen, some := a.AtStarts(func(v *graph.Vertex) bdd.Set {
		entry := v.At()
		expected := a.Sets.And(a.Sets.Or(before.Earlier[entry], before.Latest[entry]), v.Reach)
		set := a.Sets.Minus(a.Sets.Minus(expected, a.Settled(sure[v.Index])), excused)
		a.Lapsed.Put(entry, a.Sets.Minus(set, a.Settled(unwanted[v.Index])))
		return set
	})
	if !some {
		return
	}
	losing := a.Losing(LostOrDefaulted)
	if all, some := a.AtStarts(func(v *graph.Vertex) bdd.Set { return a.Sets.And(fallen[v.Index], losing[v.Index]) }); some {
		a.ReportEnds(verdict.KindBlackhole, all, LostOrDefaulted)
	}
	drops := func(_ *graph.Vertex, exit *step.Exit) bool {
		return exit.Why == step.DropRule || exit.Why == step.DropRoute
	}
	if a.HasEnd(drops) {
		dropping := a.Possibly(drops, nil)
		for _, v := range a.Starts {
			now := a.Sets.And(a.Sets.And(fallen[v.Index], before.Latest[v.At()]), a.Settled(dropping[v.Index]))
			a.Dropped = a.Sets.Or(a.Dropped, symbolic.OfAnyEntry(a.Sets, now))
		}
	}
}

// deliverable returns the packets that can arrive from some entry.
func (a *Assessor) deliverable() bdd.Set { return a.FromAnyStart(graph.Arrival, nil) }

// FromAnyStart returns the packets that can reach a goal from some entry, as Possibly takes that.
func (a *Assessor) FromAnyStart(goal graph.Goal, avoid func(*graph.Vertex) bool) bdd.Set {
	reaching, all := a.Possibly(goal, avoid), bdd.Empty
	for _, v := range a.Starts {
		all = a.Sets.Or(all, symbolic.OfAnyEntry(a.Sets, a.Sets.And(reaching[v.Index], v.Reach)))
	}
	return a.Sets.Sometimes(all, symbolic.FirstWorld)
}

// SmallSpace is the number of nodes that fit in a processor's cache.
const SmallSpace = 1 << 15
