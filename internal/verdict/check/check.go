// Package check follows a network through its changes, and keeps its findings up to date.
package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/policy"
	"github.com/med/med/internal/verdict/storm"
)

// Options adjust a check. Each may be left zero.
type Options struct {
	// Since and Until bound the span to report on; zero is the start and the end. What was over by
	// Since is left out, but still tells which packets the network is meant to deliver. Equal
	// moments check one time.
	Since, Until playback.Moment
	// Only limits the findings to some kinds. Unknown ones are always reported.
	Only   []verdict.Kind
	Policy *policy.Policy
	// Progress is called now and then with the number of events checked, and to check.
	Progress func(done, total int64)
}

// Validate refuses a kind of finding that does not exist.
func (o *Options) Validate() error {
	for _, kind := range o.Only {
		if !slices.Contains(verdict.Kinds, kind) {
			return fmt.Errorf("%q is no kind of finding; the kinds are %s", kind, verdict.Brief(verdict.Kinds))
		}
	}
	return nil
}

// Recording returns what went wrong in a recording, for every packet and in every state that it was in.
func Recording(ctx context.Context, recording *playback.Recording, options Options) (verdict.Report, error) {
	run, err := BeginCheck(ctx, recording, options)
	if err == nil {
		err = run.Advance(ctx)
	}
	if err != nil {
		return verdict.Report{}, err
	}
	return run.finishWith(ctx, run.beginSamples(nil))
}

// Follow is Check for a recording that grows. It tells changed of each finding as it opens, again if
// it hurts more hosts, and as it closes. Each time that it has caught up it calls wait, which returns once the recording has
// grown, or returns false to end the check.
func Follow(ctx context.Context, recording *playback.Recording, options Options, wait func() (bool, error), changed func(verdict.Finding)) (verdict.Report, error) {
	run, err := BeginCheck(ctx, recording, options)
	if err != nil {
		return verdict.Report{}, err
	}
	// What was over before the span is not news, and which findings those are shows only at its start.
	if options.Since != (playback.Moment{}) {
		run.options.Until = options.Since
		if err := run.Advance(ctx); err != nil {
			return verdict.Report{}, err
		}
		run.options.Until = options.Until
	}
	samples := run.beginSamples(changed)
	run.Reported = samples.Take
	for _, f := range run.Open {
		run.tell(cause.Trigger{At: run.Player.Moment()}, f.incident)
	}
	run.storms.Changed = changed
	for more := true; more; {
		if err := run.Advance(ctx); err != nil {
			return verdict.Report{}, err
		}
		if err := samples.Advance(ctx); err != nil {
			return verdict.Report{}, err
		}
		if more, err = wait(); err != nil {
			return verdict.Report{}, err
		}
	}
	return run.finishWith(ctx, samples)
}

// A Run is a checker that a player feeds.
type Run struct {
	*Checker
	recording *playback.Recording
	Player    *playback.Player
	options   Options
	// Take, if not nil, is given each step in place of observeStep.
	Take func(*playback.Step) error
	// awaited says since when each switch that was met mid-stream has waited for its first dump.
	awaited map[*model.Node]time.Time
	// late holds those that waited for long within the span, and lastDump is when the last wait ended.
	late     []*model.Node
	lastDump time.Time
	// unchecked holds the last steps, as long as they only add rules.
	unchecked additions
	opening   opening
	storms    storm.Detector
}

// BeginCheck returns a run that stands at the start of a recording.
func BeginCheck(ctx context.Context, recording *playback.Recording, options Options) (*Run, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	source := recording
	var obligations []policy.Obligation
	if options.Policy != nil {
		// Hosts and ports go by the names that they have at the end.
		last, err := source.Seek(ctx, options.Until)
		if err != nil {
			return nil, err
		}
		if obligations, err = policy.Resolve(options.Policy, last.Network); err != nil {
			return nil, err
		}
	}
	player := source.Begin()
	run := &Run{Checker: NewChecker(player.Network, options.Only, obligations), recording: source, Player: player, options: options}
	if options.Progress != nil {
		run.Progress = run.showProgress
	}
	run.awaited = map[*model.Node]time.Time{}
	if options.Since != (playback.Moment{}) {
		since, err := source.Resolve(options.Since)
		if err != nil {
			return nil, err
		}
		run.Keeps = since.Before
	}
	return run, nil
}

// Advance checks each state up to the end of the span.
func (r *Run) Advance(ctx context.Context) error {
	const progressEvery = 1 << 10
	for step, err := range r.Player.Steps(ctx, r.options.Until) {
		if err == nil && step.Message.Body != nil && r.Wants(verdict.KindLoop) {
			r.storms.Take(r.Net, step)
		}
		switch {
		case err != nil:
		case r.Take != nil:
			err = r.Take(step)
		case len(step.Changes) == 0 && step.Cause != playback.Faulted:
		case len(step.Changes) > 0 && r.opens(step):
			r.opening.add(step)
		case r.opening.last == nil && len(r.unchecked.changes) < maxAdditions && r.onlyAdds(step):
			r.unchecked.add(step)
		default:
			if err = r.catchUp(ctx, step.Changes); err == nil {
				err = r.ObserveStep(ctx, step)
			}
		}
		if err != nil {
			return err
		}
		if id := step.Event.ID; r.Progress != nil && id != 0 && id%progressEvery == 0 {
			r.Progress(1)
		}
	}
	return r.catchUp(ctx, nil)
}

// showProgress reports the events before the present one, and a share of that. Where there are few, it
// counts each as a thousand, so that the share shows.
func (r *Run) showProgress(share float64) {
	first := r.recording.First
	done, total := float64(max(r.Player.Moment().Event, first)-first), float64(r.recording.Last-first+1)
	if scale := 1000.0; total < scale {
		done, share, total = done*scale, share*scale, total*scale
	}
	r.options.Progress(int64(done+share), int64(total))
}

// catchUp checks the steps that were put off. The network has since had the later changes too.
func (r *Run) catchUp(ctx context.Context, later []model.Change) error {
	a := &r.unchecked
	if len(a.changes) == 0 && r.opening.last == nil {
		return nil
	}
	model.Undo(later)
	defer model.Redo(later)
	if r.opening.last != nil {
		return r.ObserveStep(ctx, r.opening.take())
	}
	err := r.observeAdditions(ctx, a, 0, len(a.changes))
	a.messages, a.changes = a.messages[:0], a.changes[:0]
	return err
}

// ObserveStep checks the state after a step that the player has just made.
func (r *Run) ObserveStep(ctx context.Context, step *playback.Step) error {
	if len(step.Changes) == 0 && step.Cause == playback.Faulted {
		return r.observeFaults(ctx, cause.StepTrigger(step), r.Player.Faults())
	} else if len(step.Changes) == 0 {
		return nil
	}
	if node := step.Node; node != nil && node.KnownFrom != 0 && !r.Known[node] {
		r.await(node, step.Moment)
	}
	return r.Observe(ctx, cause.StepTrigger(step))
}

// await keeps account of the time that goes unchecked before a node's rules are first known.
func (r *Run) await(node *model.Node, now playback.Moment) {
	since, waiting := r.awaited[node]
	if !waiting {
		r.awaited[node] = now.Time
	} else if node.WhyUnknown() == "" && now.Time.Sub(since) >= burst && (r.Keeps == nil || r.Keeps(now)) {
		r.late, r.lastDump = append(r.late, node), now.Time
	}
}

// Finish tests the last state as a settled one, and returns the report.
func (r *Run) Finish(ctx context.Context) (verdict.Report, error) {
	if err := r.conclude(ctx, cause.Trigger{At: r.Player.Moment()}); err != nil {
		return verdict.Report{}, err
	}
	report := r.Report(slices.Concat(r.Closed, r.Open), r.recording.Start)
	r.storms.AddTo(&report, r.Keeps)
	if r.late != nil {
		report.Notes = append(report.Notes, fmt.Sprintf("not checked at %s: the source starts in mid-stream, and the time before a first whole dump is left out; the last came at %s",
			verdict.Brief(verdict.NamesOf(r.late)), r.lastDump.UTC().Format(time.RFC3339Nano)))
	}
	report.Notes = append(report.Notes, r.recording.Notes()...)
	return report, nil
}
