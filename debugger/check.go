package debugger

import (
	"context"
	"fmt"
	"slices"

	"github.com/med/med/internal/playback"
	"github.com/med/med/replay"
)

// Options adjust a check. Each may be left zero.
type Options struct {
	// Since and Until bound the span to report on; zero is the start and the end. What was over by
	// Since is left out, but still tells which packets the network is meant to deliver. Equal
	// moments check one time.
	Since, Until replay.Moment
	// Only limits the findings to some kinds. Unknown ones are always reported.
	Only   []Kind
	Policy *Policy
	// Progress is called now and then with the number of events checked, and to check.
	Progress func(done, total int64)
}

func (o *Options) validate() error {
	for _, kind := range o.Only {
		if !slices.Contains(kinds, kind) {
			return fmt.Errorf("%q is no kind of finding; the kinds are %s", kind, brief(kinds))
		}
	}
	return nil
}

// Check returns what went wrong in a recording, for every packet and in every state that it was in.
func Check(ctx context.Context, recording *replay.Recording, options Options) (Report, error) {
	run, err := beginCheck(ctx, recording, options)
	if err == nil {
		err = run.advance(ctx)
	}
	if err != nil {
		return Report{}, err
	}
	return run.finish(ctx)
}

// Follow is Check for a recording that grows. It tells changed of each finding as it opens, and again
// as it closes. Each time that it has caught up it calls wait, which returns once the recording has
// grown, or returns false to end the check.
func Follow(ctx context.Context, recording *replay.Recording, options Options, wait func() (bool, error), changed func(Finding)) (Report, error) {
	run, err := beginCheck(ctx, recording, options)
	if err != nil {
		return Report{}, err
	}
	// What was over before the span is not news, and which findings those are shows only at its start.
	if options.Since != (replay.Moment{}) {
		run.options.Until = options.Since
		if err := run.advance(ctx); err != nil {
			return Report{}, err
		}
		run.options.Until = options.Until
	}
	run.changed = func(f *finding) { changed(run.describe(f)) }
	for _, f := range run.open {
		run.changed(f)
	}
	for more := true; more; {
		if err := run.advance(ctx); err != nil {
			return Report{}, err
		}
		if more, err = wait(); err != nil {
			return Report{}, err
		}
	}
	return run.finish(ctx)
}

// A checkRun is a checker that a player feeds.
type checkRun struct {
	*checker
	recording *playback.Recording
	player    *playback.Player
	options   Options
	// take, if not nil, is given each step in place of observeStep.
	take func(*playback.Step) error
}

func beginCheck(ctx context.Context, recording *replay.Recording, options Options) (*checkRun, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	source := playback.Of(recording)
	var obligations []obligation
	if options.Policy != nil {
		// Hosts and ports go by the names that they have at the end.
		last, err := source.Seek(ctx, playback.Moment(options.Until))
		if err != nil {
			return nil, err
		}
		if obligations, err = options.Policy.resolve(last.Network); err != nil {
			return nil, err
		}
	}
	player := source.Begin()
	run := &checkRun{checker: newChecker(player.Network, options.Only, obligations), recording: source, player: player, options: options}
	if options.Since != (replay.Moment{}) {
		since, err := source.Resolve(playback.Moment(options.Since))
		if err != nil {
			return nil, err
		}
		run.keeps = since.Before
	}
	return run, nil
}

// advance checks each state up to the end of the span.
func (r *checkRun) advance(ctx context.Context) error {
	const progressEvery = 1 << 10
	for step, err := range r.player.Steps(ctx, playback.Moment(r.options.Until)) {
		if err == nil && r.take != nil {
			err = r.take(step)
		} else if err == nil {
			err = r.observeStep(ctx, step)
		}
		if err != nil {
			return err
		}
		if id := step.Event.ID; r.options.Progress != nil && id != 0 && id%progressEvery == 0 {
			r.options.Progress(int64(id-r.recording.First), int64(r.recording.Last-r.recording.First))
		}
	}
	return nil
}

func (r *checkRun) observeStep(ctx context.Context, step *playback.Step) error {
	if len(step.Changes) == 0 {
		return nil
	}
	return r.observe(ctx, stepTrigger(step))
}

func (r *checkRun) finish(ctx context.Context) (Report, error) {
	if err := r.conclude(ctx, trigger{at: r.player.Moment()}); err != nil {
		return Report{}, err
	}
	report := r.report(slices.Concat(r.closed, r.open), r.recording.Start)
	report.Notes = append(report.Notes, r.recording.Notes()...)
	return report, nil
}
