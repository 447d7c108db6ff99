package rehearsal

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/verdict"
)

const (
	// samples is how often a list of events is played, to tell how often it shows the finding.
	samples = 4
	// mostTries bounds how often one trial is repeated.
	mostTries = 8
)

// A Shrunk is the fewest events found that give a finding.
type Shrunk struct {
	// Result is of a rehearsal of just those events. If no rehearsal had a finding, it is of all.
	*Result
	// Trigger is nil if there was no finding.
	Trigger []Event
	// Showed counts, of Runs rehearsals of the Trigger, those that gave the finding.
	Showed, Runs int
	// Trials counts all rehearsals.
	Trials int
	// Interrupted says that fewer events may do.
	Interrupted bool
}

// A shrinker searches for the events behind one finding.
type shrinker struct {
	stage    Stage
	script   *Script
	labs     int
	progress func(events, trials int)
	play     func(*Stage, context.Context, *Script) (*Result, error)
	target   verdict.Finding

	mu   sync.Mutex
	best Shrunk
}

// Shrink rehearses a script, and then finds the fewest of its events that still give its first finding,
// in so many labs at once. Progress is told of each smaller list. If ctx ends once the finding has
// shown, the result is the best so far.
func (s *Stage) Shrink(ctx context.Context, script *Script, labs int, progress func(events, trials int)) (Shrunk, error) {
	k := &shrinker{stage: *s, script: script, labs: labs, progress: progress, play: (*Stage).Play}
	return k.run(ctx)
}

func (k *shrinker) run(ctx context.Context) (Shrunk, error) {
	k.stage.SkipIdle, k.stage.Progress = true, nil
	err := k.find(ctx)
	if err == nil && k.best.Trigger != nil {
		err = k.shrink(ctx)
	}
	if ctx.Err() != nil && k.best.Trigger != nil {
		k.best.Interrupted, err = true, nil
	}
	return k.best, err
}

// find plays all events until there is a finding: once, then a few times over, then without skipping idle time.
func (k *shrinker) find(ctx context.Context) error {
	for round, tries := range []int{1, samples, 1} {
		k.stage.SkipIdle = round < 2
		work, trying := errgroup.WithContext(ctx)
		work.SetLimit(k.labs)
		for range tries {
			work.Go(func() error {
				result, err := k.play(&k.stage, trying, k.script)
				if err == nil {
					k.consider(result)
				}
				return err
			})
		}
		if err := work.Wait(); err != nil || k.best.Trigger != nil {
			return err
		}
	}
	return nil
}

// consider takes the first finding of a rehearsal of all events for the one to shrink.
func (k *shrinker) consider(result *Result) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.best.Trials++; k.best.Trigger != nil {
		return
	}
	k.best.Result = result
	i := slices.IndexFunc(result.Findings, func(f verdict.Finding) bool { return f.Kind != verdict.KindUnknown })
	if i >= 0 {
		k.target, k.best.Trigger, k.best.Showed, k.best.Runs = result.Findings[i], append([]Event{}, k.script.Events...), 1, k.best.Trials
		k.progress(len(k.best.Trigger), k.best.Trials)
	}
}

// shrink searches with one try for each trial. If what is left does not show the finding every time,
// trials have been misjudged, so it goes on with as many tries as make that unlikely.
func (k *shrinker) shrink(ctx context.Context) error {
	whole := k.best
	// What came after the finding began has not caused it, though it may be needed for it to last.
	if n := whole.playedBy(k.target.From); n < len(whole.Trigger) {
		if _, err := k.first(ctx, [][]Event{whole.Trigger[:n]}, 1); err != nil {
			return err
		}
	}
	for tries := triesFor(1, whole.Runs); ; {
		_, err := minimize(k.best.Trigger, func(lists [][]Event) (int, error) { return k.first(ctx, lists, tries) })
		if err == nil {
			err = k.measure(ctx)
		}
		switch needed := triesFor(k.best.Showed, k.best.Runs); {
		case err != nil:
			return err
		case k.best.Showed == 0 && k.stage.SkipIdle:
			// Only the skipping made it: the control plane was idle, and not done.
			k.stage.SkipIdle = false
			k.best = Shrunk{Trials: k.best.Trials}
			return k.again(ctx)
		case needed <= tries:
			return nil
		default:
			tries = needed
		}
	}
}

// again starts over, in real time.
func (k *shrinker) again(ctx context.Context) error {
	result, err := k.play(&k.stage, ctx, k.script)
	if err != nil {
		return err
	}
	if k.consider(result); k.best.Trigger == nil {
		return nil
	}
	k.best.Runs = 1
	return k.shrink(ctx)
}

// triesFor returns how many tries miss a finding less than once in twenty, given how often it has shown.
func triesFor(showed, runs int) int {
	if showed == runs {
		return 1
	}
	return int(min(mostTries, math.Ceil(math.Log(0.05)/math.Log(1-max(0.1, float64(showed)/float64(runs))))))
}

// try plays some events with the long pauses cut, and returns the result if it has the finding.
func (k *shrinker) try(ctx context.Context, stage Stage, events []Event) (*Result, error) {
	script := k.script.with(events, max(stage.LongerThan, together)+together/2)
	if !k.stage.SkipIdle { // the finding may need the pauses
		script = k.script.with(events, math.MaxInt64)
	}
	result, err := k.play(&stage, ctx, script)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.best.Trials++
	if _, unplayable := errors.AsType[*eventError](err); unplayable { // it needs an event that was left out
		return nil, nil
	}
	if err != nil || !slices.ContainsFunc(result.Findings, k.isTarget) {
		return nil, err
	}
	return result, nil
}

// isTarget reports whether a finding of another rehearsal is the same trouble: of the same kind, at the
// same place, and for the same packets.
func (k *shrinker) isTarget(f verdict.Finding) bool {
	t := &k.target
	samePlace := slices.ContainsFunc(f.Nodes, func(node string) bool { return slices.Contains(t.Nodes, node) })
	samePackets := len(t.Destinations) == 0 || slices.ContainsFunc(f.Destinations, func(p netip.Prefix) bool { return slices.ContainsFunc(t.Destinations, p.Overlaps) })
	return f.Kind == t.Kind && samePlace && samePackets
}

var errFound = errors.New("a list has shown the finding")

// first returns the place of a list that shows the finding, or -1. The other labs end when one has.
func (k *shrinker) first(ctx context.Context, lists [][]Event, tries int) (int, error) {
	found := -1
	work, searching := errgroup.WithContext(ctx)
	work.SetLimit(k.labs)
	for i := 0; i < tries*len(lists) && searching.Err() == nil; i++ {
		work.Go(func() error {
			if searching.Err() != nil {
				return nil
			}
			events := lists[i%len(lists)]
			result, err := k.try(searching, k.stage, events)
			k.mu.Lock()
			defer k.mu.Unlock()
			if result == nil || found >= 0 {
				return err
			}
			found, k.best.Result, k.best.Trigger, k.best.Showed, k.best.Runs = i%len(lists), result, append([]Event{}, events...), 1, 1
			k.progress(len(events), k.best.Trials)
			return errFound
		})
	}
	if err := work.Wait(); found < 0 {
		return -1, errors.Join(err, ctx.Err())
	}
	return found, nil
}

// measure plays the best list a few times, as "med rehearse" will play its recording: in real time.
func (k *shrinker) measure(ctx context.Context) error {
	stage, results := k.stage, make([]*Result, samples)
	stage.SkipIdle = false
	work, trying := errgroup.WithContext(ctx)
	work.SetLimit(k.labs)
	for i := range results {
		work.Go(func() (err error) {
			results[i], err = k.try(trying, stage, k.best.Trigger)
			return err
		})
	}
	if err := work.Wait(); err != nil {
		return err
	}
	results = slices.DeleteFunc(results, func(r *Result) bool { return r == nil })
	if k.best.Showed, k.best.Runs = len(results), samples; len(results) > 0 {
		k.best.Result = results[0]
	}
	return nil
}
