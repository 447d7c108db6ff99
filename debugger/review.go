package debugger

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/bdd"
	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/model"
)

// A slice is one scope, with the means to assess it while others are assessed too.
type slice struct {
	*assessor
	engine *forward.Engine
	scope  flow.Match
	// borrow returns the part within the scope of sets that belong to the checker's Space.
	borrow func(traffic, ...*bdd.Set) traffic
}

// assess calls work for each slice of some scopes, on every processor, and adds up what it finds.
func (c *checker) assess(ctx context.Context, scopes []flow.Match, work func(slice)) (*assessment, error) {
	var cuts []flow.Match
	for _, scope := range scopes {
		cuts = append(cuts, c.engine.Slices(scope)...)
	}
	total := newAssessment()
	var mu sync.Mutex // guards the checker's engine, and total
	one := func(a *assessor, engine *forward.Engine, scope flow.Match) {
		copier := func(to, from *forward.Engine) func(bdd.Set) bdd.Set {
			if to == from {
				return func(set bdd.Set) bdd.Set { return set }
			}
			return to.Sets.Copier(from.Sets)
		}
		a.assessment = newAssessment()
		work(slice{a, engine, scope, func(whole traffic, sets ...*bdd.Set) traffic {
			mu.Lock()
			defer mu.Unlock()
			cube, carry := forward.SetOf(c.engine.Sets, scope), copier(engine, c.engine)
			within := func(set bdd.Set) bdd.Set { return carry(c.engine.Sets.And(set, cube)) }
			for _, set := range sets {
				*set = within(*set)
			}
			part := maps.Clone(whole)
			part.convert(within)
			return part
		}})
		mu.Lock()
		defer mu.Unlock()
		cube, carry := forward.SetOf(engine.Sets, scope), copier(c.engine, engine)
		total.absorb(c.engine.Sets, a.assessment, func(set bdd.Set) bdd.Set { return carry(engine.Sets.And(set, cube)) })
		c.engine.AssumeAlso(engine)
	}
	if len(cuts) == 1 {
		return total, bdd.Guard(func() { one(&c.assessor, c.engine, cuts[0]) })
	}

	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for n := range min(runtime.GOMAXPROCS(0), len(cuts)) {
		if n == len(c.workers) {
			c.workers = append(c.workers, &assessor{Graph: forward.Graph{Engine: forward.NewEngine(c.engine.Facts)}})
		}
		a := c.workers[n]
		group.Go(func() error {
			engine := a.Engine
			for i := next.Add(1) - 1; i < int64(len(cuts)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				if engine.Sets.Len() > smallSpace {
					engine.Sets.Reset()
					a.real = bdd.Empty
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

// smallSpace is the number of nodes that fit in a processor's cache.
const smallSpace = 1 << 15

// review checks the packets of some scopes from every entry, and brings the findings up to date.
func (c *checker) review(ctx context.Context, t trigger, scopes []flow.Match, final bool) error {
	history := past{earlier: c.lapsed}
	if c.wants(KindBlackhole) {
		history.unplugged = c.unplugged()
		if len(t.changes) > 0 && !c.onlyRevives(t.changes) {
			before, err := c.deliveredBefore(ctx, t, scopes)
			if err != nil {
				return err
			}
			history.latest, history.withdrawn = before.lapsed, before.retired
		}
	}
	entries, unknown := c.engine.Entries(), c.unknownGoal(final)
	found, err := c.assess(ctx, scopes, func(s slice) {
		s.explore(s.engine, s.scope, entries)
		looping := s.Looping()
		if looping != nil {
			s.findLoops(looping)
		}
		s.findUnknown(unknown)
		s.findLongPaths(looping)
		if c.wants(KindAmbiguous) {
			s.findAmbiguity(looping)
		}
		if c.wants(KindBlackhole) {
			own := history
			own.earlier, own.latest = s.borrow(own.earlier, &own.withdrawn, &own.unplugged), s.borrow(own.latest)
			s.findLapses(own)
			if final || t.snapshot {
				s.findDeadEnds(own.unplugged)
			}
		}
	})
	if err != nil {
		return err
	}
	sets := c.engine.Sets
	reviewed := forward.SetOf(sets, scopes...)
	// An entry that is down keeps its past until it is up again.
	c.lapsed.add(sets, history.latest)
	c.lapsed.update(func(entry forward.Entry, set bdd.Set) bdd.Set {
		if port := entry.Node.Ports[entry.Port]; port != nil && port.Dead {
			return sets.Minus(set, found.retired)
		}
		return sets.Minus(set, reviewed)
	})
	c.lapsed.add(sets, found.lapsed)
	c.noteIntended(t, found)
	c.reconcile(t, reviewed, found, func(at site) bool { return at.kind != KindPolicy && at.doubted != KindPolicy })

	watched := sets.Or(found.tied, found.lapsed.headers(sets))
	for _, s := range found.symptoms {
		watched = sets.Or(watched, s.packets.headers(sets))
	}
	c.watched = sets.Or(sets.Minus(c.watched, reviewed), watched)
	return nil
}

// deliveredBefore returns, as lapsed, the packets that were surely delivered before a trigger, and
// as retired those that arrived where it takes a destination away.
func (c *checker) deliveredBefore(ctx context.Context, t trigger, scopes []flow.Match) (*assessment, error) {
	if !slices.ContainsFunc(c.net.Nodes, func(node *model.Node) bool { return c.known[node] }) {
		return newAssessment(), nil
	}
	withdrawal := withdrawals(t.changes)
	model.Undo(t.changes)
	defer model.Redo(t.changes)
	entries := c.engine.Entries()
	return c.assess(ctx, scopes, func(s slice) {
		s.explore(s.engine, s.scope, entries)
		sure := s.Surely(forward.Arrival)
		for _, v := range s.Starts {
			s.lapsed.put(v.At(), s.settled(sure[v.Index]))
		}
		if withdrawal != nil {
			s.retired = s.fromAnyStart(withdrawal, nil)
		}
	})
}

// withdrawals returns the Goal of arriving where changes take a destination away: at a port that
// is deleted, or by a router's address or connected route. It is nil if they take none away. A link
// that dies takes its routes with it, and that is a failure.
func withdrawals(changes []model.Change) forward.Goal {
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
	return func(v *forward.Vertex, exit *forward.Exit) bool {
		node := v.At().Node
		return exit.Arrives() && (routers[node] && !failed[node] || ports[model.End{Node: node, Port: exit.Out}])
	}
}

// unplugged returns the packets for the subnets of dead links between routers. Routing withdraws
// those for good reason, and no user misses them.
func (c *checker) unplugged() bdd.Set {
	var subnets []flow.Match
	for _, node := range c.net.Nodes {
		if node.Router == nil {
			continue
		}
		for _, address := range node.Router.Addresses {
			number := node.Router.PortNumbers[address.Link]
			port, wire := node.Ports[number], node.Wires[number]
			if port != nil && port.Dead && wire != nil && wire.Peers[0].Node.Router != nil && !address.Prefix.IsSingleIP() {
				var m flow.Match
				forward.Narrow(&m, address.Prefix.Masked(), true)
				subnets = append(subnets, m)
			}
		}
	}
	return forward.SetOf(c.engine.Sets, subnets...)
}

// unknownGoal picks the ends that make an unknown finding. A node that the recording has yet to
// meet, or to get the first dump of, makes one only in the state that the check ends with.
func (c *checker) unknownGoal(final bool) forward.Goal {
	return func(v *forward.Vertex, exit *forward.Exit) bool {
		node := v.At().Node
		awaited := exit.Why == forward.NotSeen || exit.Why == forward.NotDumped && node.KnownFrom != 0 && !c.known[node]
		return exit.Outcome() == forward.Unknown && (final || !awaited)
	}
}
