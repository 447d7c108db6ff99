package check

import (
	"context"
	"maps"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/symptom"
)

// survey checks all packets of the present state, and brings the findings up to date.
func (c *Checker) survey(ctx context.Context, t cause.Trigger, final bool) error {
	sets, cuts := c.Engine.Sets, c.slices(c.scopes())
	if c.Wants(verdict.KindBlackhole) {
		c.unplugged = c.deadSubnets()
	}
	if c.live != nil && len(cuts) <= runtime.GOMAXPROCS(0) {
		c.live.Update(nil)
		c.review(t, bdd.Full, final)
		return nil
	}
	c.live = nil // its marks would be out of date
	entries := c.Engine.EachNode()
	found, failed, err := c.assess(ctx, cuts, func(s slice) {
		s.Generalising = step.AddressesToo
		s.ExploreFrom(s.engine, s.scope, entries)
		history := symptom.Past{Unplugged: c.unplugged, Tunnelled: c.tunnelled}
		history.Earlier = s.borrow(c.lapsed, &history.Unplugged, &history.Tunnelled)
		c.examine(s.Assessor, history, final, t.Snapshot)
	})
	if err != nil {
		return err
	}
	c.record(t, sets.Minus(symbolic.SetOf(sets, c.scopes()...), symbolic.SetOf(sets, failed.scopes...)), nil, found)
	if failed.scopes != nil {
		c.giveUp(t, failed.scopes, failed.why, sets.Allowed())
	}
	return nil
}

// slices cuts some scopes into those that can be explored apart.
func (c *Checker) slices(scopes []flow.Match) (cuts []flow.Match) {
	for _, scope := range scopes {
		cuts = append(cuts, c.Engine.Slices(scope)...)
	}
	return cuts
}

// A slice is one scope, with the means to assess it while others are assessed too.
type slice struct {
	*symptom.Assessor
	engine *engine.Engine
	scope  flow.Match
	// borrow returns the part within the scope of sets that belong to the checker's Space.
	borrow func(symptom.Traffic, ...*bdd.Set) symptom.Traffic
}

// A shortfall is the slices that outgrew a limit.
type shortfall struct {
	scopes []flow.Match
	why    error
}

// assess calls work for each slice, on every processor, and adds up what it finds.
func (c *Checker) assess(ctx context.Context, cuts []flow.Match, work func(slice)) (*symptom.Assessment, shortfall, error) {
	tally := &tally{checker: c, found: symptom.NewAssessment()}
	if len(cuts) == 1 {
		return tally.found, shortfall{}, bdd.Guard(func() { tally.assess(&c.surveyor, c.Engine, cuts[0], work) })
	}
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	if c.workers == nil {
		c.workers = make([]*symptom.Assessor, runtime.GOMAXPROCS(0))
	}
	for n := range min(len(c.workers), len(cuts)) {
		group.Go(func() error {
			for i := next.Add(1) - 1; i < int64(len(cuts)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				a := c.worker(n)
				err := bdd.Guard(func() { tally.assess(a, a.Engine, cuts[i], work) })
				if pastLimit(err) {
					tally.fail(cuts[i], err)
					c.workers[n] = nil
				} else if err != nil {
					return err
				}
				tally.advance(len(cuts))
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	return tally.found, tally.failed, err
}

// worker returns an assessor with an engine of its own, and a Space that is small.
func (c *Checker) worker(n int) *symptom.Assessor {
	if c.workers[n] == nil {
		c.workers[n] = &symptom.Assessor{Graph: graph.Graph{Engine: engine.New(c.Engine.Facts)}}
	}
	a := c.workers[n]
	if a.Sets.Len() > symptom.SmallSpace {
		a.Sets.Reset()
	}
	a.Sets.Poll = c.watch.check
	return a
}

// A tally adds up what the slices of one assessment give.
type tally struct {
	mu      sync.Mutex // guards the rest, and the checker's engine
	checker *Checker
	found   *symptom.Assessment
	failed  shortfall
	done    int
}

func copier(to, from *engine.Engine) func(bdd.Set) bdd.Set {
	if to == from {
		return func(set bdd.Set) bdd.Set { return set }
	}
	return to.Sets.Copier(from.Sets)
}

func (t *tally) assess(a *symptom.Assessor, own *engine.Engine, scope flow.Match, work func(slice)) {
	main := t.checker.Engine
	a.Assessment = symptom.NewAssessment()
	work(slice{a, own, scope, func(whole symptom.Traffic, sets ...*bdd.Set) symptom.Traffic {
		t.mu.Lock()
		defer t.mu.Unlock()
		cube, carry := symbolic.SetOf(main.Sets, scope), copier(own, main)
		within := func(set bdd.Set) bdd.Set { return carry(main.Sets.Restrict(set, cube)) }
		for _, set := range sets {
			*set = within(*set)
		}
		part := maps.Clone(whole)
		part.Convert(within)
		return part
	}})
	t.mu.Lock()
	defer t.mu.Unlock()
	cube, carry := symbolic.SetOf(own.Sets, scope), copier(main, own)
	t.found.Absorb(main.Sets, a.Assessment, func(set bdd.Set) bdd.Set { return carry(own.Sets.And(set, cube)) })
	main.AssumeAlso(own)
}

func (t *tally) fail(scope flow.Match, why error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failed = shortfall{append(t.failed.scopes, scope), why}
}

func (t *tally) advance(slices int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done++; t.checker.Progress != nil {
		t.checker.Progress(float64(t.done) / float64(slices))
	}
}
