package check

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/symptom"
)

// A slice is one scope, with the means to assess it while others are assessed too.
type slice struct {
	*symptom.Assessor
	engine *engine.Engine
	scope  flow.Match
	// borrow returns the part within the scope of sets that belong to the checker's Space.
	borrow func(symptom.Traffic, ...*bdd.Set) symptom.Traffic
}

// assess calls work for each slice of some scopes, on every processor, and adds up what it finds.
func (c *Checker) assess(ctx context.Context, scopes []flow.Match, work func(slice)) (*symptom.Assessment, error) {
	var cuts []flow.Match
	for _, scope := range scopes {
		cuts = append(cuts, c.Engine.Slices(scope)...)
	}
	total := symptom.NewAssessment()
	var mu sync.Mutex // guards the checker's engine, and total
	one := func(a *symptom.Assessor, e *engine.Engine, scope flow.Match) {
		copier := func(to, from *engine.Engine) func(bdd.Set) bdd.Set {
			if to == from {
				return func(set bdd.Set) bdd.Set { return set }
			}
			return to.Sets.Copier(from.Sets)
		}
		a.Assessment = symptom.NewAssessment()
		work(slice{a, e, scope, func(whole symptom.Traffic, sets ...*bdd.Set) symptom.Traffic {
			mu.Lock()
			defer mu.Unlock()
			cube, carry := symbolic.SetOf(c.Engine.Sets, scope), copier(e, c.Engine)
			within := func(set bdd.Set) bdd.Set { return carry(c.Engine.Sets.And(set, cube)) }
			for _, set := range sets {
				*set = within(*set)
			}
			part := maps.Clone(whole)
			part.Convert(within)
			return part
		}})
		mu.Lock()
		defer mu.Unlock()
		cube, carry := symbolic.SetOf(e.Sets, scope), copier(c.Engine, e)
		total.Absorb(c.Engine.Sets, a.Assessment, func(set bdd.Set) bdd.Set { return carry(e.Sets.And(set, cube)) })
		c.Engine.AssumeAlso(e)
	}
	if len(cuts) == 1 {
		return total, bdd.Guard(func() { one(&c.assessor, c.Engine, cuts[0]) })
	}

	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for n := range min(runtime.GOMAXPROCS(0), len(cuts)) {
		if n == len(c.workers) {
			c.workers = append(c.workers, &symptom.Assessor{Graph: graph.Graph{Engine: engine.New(c.Engine.Facts)}})
		}
		a := c.workers[n]
		group.Go(func() error {
			engine := a.Engine
			for i := next.Add(1) - 1; i < int64(len(cuts)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				if engine.Sets.Len() > symptom.SmallSpace {
					engine.Sets.Reset()
					a.Real = bdd.Empty
				}
				if err := bdd.Guard(func() { one(a, engine, cuts[i]) }); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return total, group.Wait()
}

// Review checks the packets of some scopes from every entry, and brings the findings up to date.
func (c *Checker) Review(ctx context.Context, t cause.Trigger, scopes []flow.Match, final bool) error {
	history := symptom.Past{Earlier: c.lapsed}
	if c.Wants(verdict.KindBlackhole) {
		history.Unplugged = c.unplugged()
		if len(t.Changes) > 0 && !c.onlyRevives(t.Changes) {
			before, err := c.deliveredBefore(ctx, t, scopes)
			if err != nil {
				return err
			}
			history.Latest, history.Withdrawn = before.Lapsed, before.Retired
		}
	}
	entries, unknown := c.Engine.Entries(), c.unknownGoal(final)
	found, err := c.assess(ctx, scopes, func(s slice) {
		s.ExploreFrom(s.engine, s.scope, entries)
		looping := s.Looping()
		if looping != nil {
			s.FindLoops(looping)
		}
		s.FindUnknown(unknown)
		s.FindLongPaths(looping)
		if c.Wants(verdict.KindAmbiguous) {
			s.FindAmbiguity(looping)
		}
		if c.Wants(verdict.KindBlackhole) {
			own := history
			own.Earlier, own.Latest = s.borrow(own.Earlier, &own.Withdrawn, &own.Unplugged), s.borrow(own.Latest)
			s.FindLapses(own)
			if final || t.Snapshot {
				s.FindDeadEnds(own.Unplugged)
			}
		}
	})
	if err != nil {
		return err
	}
	sets := c.Engine.Sets
	reviewed := symbolic.SetOf(sets, scopes...)
	// An entry that is down keeps its past until it is up again.
	c.lapsed.Add(sets, history.Latest)
	c.lapsed.Update(func(entry facts.Entry, set bdd.Set) bdd.Set {
		if port := entry.Node.Ports[entry.Port]; port != nil && port.Dead {
			return sets.Minus(set, found.Retired)
		}
		return sets.Minus(set, reviewed)
	})
	c.lapsed.Add(sets, found.Lapsed)
	c.noteIntended(t, found)
	c.reconcile(t, reviewed, found, func(at symptom.Site) bool { return at.Kind != verdict.KindPolicy && at.Doubted != verdict.KindPolicy })

	watched := sets.Or(found.Tied, found.Lapsed.Headers(sets))
	for _, s := range found.Symptoms {
		watched = sets.Or(watched, s.Packets.Headers(sets))
	}
	c.watched = sets.Or(sets.Minus(c.watched, reviewed), watched)
	return nil
}

// deliveredBefore returns, as lapsed, the packets that were surely delivered before a trigger, and
// as retired those that arrived where it takes a destination away.
func (c *Checker) deliveredBefore(ctx context.Context, t cause.Trigger, scopes []flow.Match) (*symptom.Assessment, error) {
	if !slices.ContainsFunc(c.Net.Nodes, func(node *model.Node) bool { return c.Known[node] }) {
		return symptom.NewAssessment(), nil
	}
	withdrawal := withdrawals(t.Changes)
	model.Undo(t.Changes)
	defer model.Redo(t.Changes)
	entries := c.Engine.Entries()
	return c.assess(ctx, scopes, func(s slice) {
		s.ExploreFrom(s.engine, s.scope, entries)
		sure := s.Surely(graph.Arrival)
		for _, v := range s.Starts {
			s.Lapsed.Put(v.At(), s.Settled(sure[v.Index]))
		}
		if withdrawal != nil {
			s.Retired = s.FromAnyStart(withdrawal, nil)
		}
	})
}

// withdrawals returns the Goal of arriving where changes take a destination away: at a port that
// is deleted, or by a router's address or connected route. It is nil if they take none away. A link
// that dies takes its routes with it, and that is a failure.
func withdrawals(changes []model.Change) graph.Goal {
	ports, routers, failed := map[model.End]bool{}, map[*model.Node]bool{}, map[*model.Node]bool{}
	for _, change := range changes {
		switch old := change.Old.(type) {
		case *model.Port:
			if now, _ := change.New.(*model.Port); now == nil {
				ports[model.End{Node: change.Node, Port: old.Number}] = true
			} else if now.Dead && !old.Dead {
				failed[change.Node] = true
			}
		case *model.Route:
			if change.New == nil && (len(old.Hops) == 0 && old.NexthopID == 0 || len(old.Hops) == 1 && !old.Hops[0].Via.IsValid()) {
				routers[change.Node] = true
			}
		}
	}
	if len(ports)+len(routers) == 0 {
		return nil
	}
	return func(v *graph.Vertex, exit *step.Exit) bool {
		node := v.At().Node
		return exit.Arrives() && (routers[node] && !failed[node] || ports[model.End{Node: node, Port: exit.Out}])
	}
}

// unplugged returns the packets for the subnets of dead links between routers. Routing withdraws
// those for good reason, and no user misses them.
func (c *Checker) unplugged() bdd.Set {
	var subnets []flow.Match
	for _, node := range c.Net.Nodes {
		if node.Router == nil {
			continue
		}
		for _, address := range node.Router.Addresses {
			number := node.Router.PortNumbers[address.Link]
			port, wire := node.Ports[number], node.Wires[number]
			if port != nil && port.Dead && wire != nil && wire.Peers[0].Node.Router != nil && !address.Prefix.IsSingleIP() {
				var m flow.Match
				symbolic.Narrow(&m, address.Prefix.Masked(), true)
				subnets = append(subnets, m)
			}
		}
	}
	return symbolic.SetOf(c.Engine.Sets, subnets...)
}

// unknownGoal picks the ends that make an unknown finding. A node that the recording has yet to
// meet, or to get the first dump of, makes one only in the state that the check ends with.
func (c *Checker) unknownGoal(final bool) graph.Goal {
	return func(v *graph.Vertex, exit *step.Exit) bool {
		node := v.At().Node
		awaited := exit.Why == step.NotSeen || exit.Why == step.NotDumped && node.KnownFrom != 0 && !c.Known[node]
		return exit.Outcome() == step.Unknown && (final || !awaited)
	}
}
