package debugger

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/med/med/internal/model"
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
	// awaited says since when each switch that was met mid-stream has waited for its first dump.
	awaited map[*model.Node]time.Time
	// late holds those that waited for long within the span, and lastDump is when the last wait ended.
	late     []*model.Node
	lastDump time.Time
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
	run.awaited = map[*model.Node]time.Time{}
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
	if node := step.Node; node != nil && node.KnownFrom != 0 && !r.known[node] {
		r.await(node, step.Moment)
	}
	return r.observe(ctx, stepTrigger(step))
}

// await keeps account of the time that goes unchecked before a node's rules are first known.
func (r *checkRun) await(node *model.Node, now playback.Moment) {
	since, waiting := r.awaited[node]
	if !waiting {
		r.awaited[node] = now.Time
	} else if node.WhyUnknown() == "" && now.Time.Sub(since) >= burst && (r.keeps == nil || r.keeps(now)) {
		r.late, r.lastDump = append(r.late, node), now.Time
	}
}

func (r *checkRun) finish(ctx context.Context) (Report, error) {
	if err := r.conclude(ctx, trigger{at: r.player.Moment()}); err != nil {
		return Report{}, err
	}
	report := r.report(slices.Concat(r.closed, r.open), r.recording.Start)
	if r.late != nil {
		report.Notes = append(report.Notes, fmt.Sprintf("not checked at %s: the source starts in mid-stream, and the time before a first whole dump is left out; the last came at %s",
			brief(namesOf(r.late)), r.lastDump.UTC().Format(time.RFC3339Nano)))
	}
	report.Notes = append(report.Notes, r.recording.Notes()...)
	return report, nil
}
