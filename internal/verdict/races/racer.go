package races

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
	"github.com/med/med/internal/verdict/ordering"
	"github.com/med/med/internal/verdict/policy"
	"github.com/med/med/internal/verdict/scope"
)

// A racer searches the orders of a queue's messages, beside a checker that follows the one they were
// sent in. The checker finds what happened, and the racer what else could have.
type racer struct {
	checker *check.Checker
	queue   *ordering.Queue
	options Options
	// cancelled is the Err of the caller's context.
	cancelled func() error
	// left is the rest of the budget, and deadline when that ends while it is being spent.
	left     time.Duration
	deadline time.Time

	races    []*race
	recorded map[*verdict.Race]*race // the checker's findings
	news     []*check.Finding
	// unchecked holds the slices that were not examined in full, by the reason.
	unchecked map[string]*remainder
	examiner  *examiner
}

func newRacer(ctx context.Context, c *check.Checker, options Options) *racer {
	options.Settle, options.Budget = options.settle(), cmp.Or(options.Budget, DefaultBudget)
	r := &racer{
		checker: c, queue: newQueue(c.Engine.Facts, options.Reorder), options: options, cancelled: ctx.Err,
		left: options.Budget, recorded: map[*verdict.Race]*race{}, unchecked: map[string]*remainder{},
	}
	r.examiner = newExaminer(r, c.Engine.Facts)
	return r
}

func newQueue(facts *facts.Facts, reorder bool) *ordering.Queue {
	return ordering.NewQueue(facts, reorder, scope.TouchedMatches)
}

func (r *racer) hear(f *check.Finding) { r.news = append(r.news, f) }

// spend runs the budget's clock until its result is called.
func (r *racer) spend() func() {
	r.deadline = time.Now().Add(r.left)
	return func() { r.left = time.Until(r.deadline) }
}

func (r *racer) over() bool { return !time.Now().Before(r.deadline) || r.cancelled() != nil }

// interrupt ends an examination that is over the budget, as if its sets had grown too large.
func (r *racer) interrupt() {
	if r.over() {
		panic(bdd.ErrTooLarge)
	}
}

// jobs cuts some scopes into slices, once for all packets and once for each obligation.
func (r *racer) jobs(scopes []flow.Match, every bool) (jobs []*job) {
	cutter := ordering.Cutter{Queue: r.queue, Every: every}
	for _, s := range append(cutter.Cut(scopes), r.queue.PacketOuts(scopes)...) {
		jobs = append(jobs, &job{Slice: s})
	}
	cutter.WholeMAC = true
	for i := range r.checker.Policy {
		o := &r.checker.Policy[i]
		var own []flow.Match
		for _, scope := range scopes {
			if narrowed, ok := o.Scope(policy.AnyMAC(scope)); ok {
				own = append(own, r.checker.Engine.Scope(narrowed, nil))
			}
		}
		for _, s := range cutter.Cut(ordering.Widest(own)) {
			jobs = append(jobs, &job{Slice: s, obligation: o})
		}
	}
	return jobs
}

// run does work on the graph of each job's worlds. Examining moves a network between worlds, so each
// further processor needs a clone, which only many jobs pay for.
func (r *racer) run(jobs []*job, open func(*ordering.Slice, *model.Network) *ordering.Worlds, work func(*examiner)) {
	const jobsPerClone, rulesPerJob = 8, 2000
	facts := r.checker.Engine.Facts
	examiners := []*examiner{r.examiner}
	for len(examiners) < runtime.GOMAXPROCS(0) && len(jobs) > len(examiners)*(jobsPerClone+facts.Network.Size()/rulesPerJob) {
		examiners = append(examiners, newExaminer(r, facts.In(facts.Network.Clone())))
	}
	r.checker.Hosts() // so that the examiners only read them
	var next atomic.Int64
	var group sync.WaitGroup
	for _, e := range examiners {
		group.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(jobs)); i = next.Add(1) - 1 {
				e.examine(jobs[i], open, work)
			}
		})
	}
	group.Wait()
	for _, e := range examiners {
		r.checker.Engine.AssumeAlso(e.engine)
	}
}

func (e *examiner) examine(j *job, open func(*ordering.Slice, *model.Network) *ordering.Worlds, work func(*examiner)) {
	err := bdd.Guard(func() {
		e.interrupt()
		worlds := open(j.Slice, e.engine.Network)
		defer worlds.Close()
		if worlds.Partial() {
			j.unchecked = fmt.Sprintf("a node has over %d states for the same packets", ordering.MaxStates)
		}
		e.take(j, worlds)
		work(e)
	})
	switch {
	case err != nil && e.over():
		j.unchecked = fmt.Sprintf("the budget of %s ran out; raise it with --budget", e.options.Budget)
	case err != nil:
		j.unchecked = fmt.Sprintf("they take over %d nodes in a decision diagram", maxRaceNodes)
	}
}

// search examines the orders of the pending messages, for the packets that are not checked yet.
// at names the present moment for a witness.
func (r *racer) search(at string) {
	defer r.spend()()
	jobs := r.jobs(r.queue.TakeUnchecked(), false)
	r.run(jobs, func(s *ordering.Slice, net *model.Network) *ordering.Worlds { return s.Open(net, r.queue.Before) }, (*examiner).findRaces)
	for _, j := range jobs {
		if j.unchecked != "" {
			r.leave(j)
		} else if j.unsteady {
			j.Revisit()
		}
		slices.SortStableFunc(j.races, func(a, b *race) int { return cmp.Compare(a.site, b.site) })
		for _, found := range j.races {
			found.concurrent = r.concerning(&found.header, j.PacketOut).Messages
			if out := j.PacketOut; out != nil && !slices.Contains(found.concurrent, out) {
				found.concurrent = append(found.concurrent, out)
			}
			found.Witness.At, found.Witness.Order = at, formatOrder(found.order)
			found.order = slices.DeleteFunc(found.order, func(m *ordering.Message) bool { return !slices.Contains(found.concurrent, m) })
			r.races = append(r.races, found)
		}
	}
}
