package rehearsal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/med/med/internal/codec/frrconf"
	"github.com/med/med/internal/lab/daemon"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
	"github.com/med/med/internal/verdict/reach"
)

// A Stage says which control plane plays, and how it is judged. With no controller and no
// configuration of FRR, the control plane is OVN.
type Stage struct {
	// Command starts an OpenFlow controller, which listens at the TCP address Controller.
	Command    []string
	Controller string
	// FRR holds the configuration of each router that runs FRR.
	FRR map[string]frrconf.Config

	// Check has no span. A finding that is over within LongerThan is only counted.
	Check      check.Options
	LongerThan time.Duration
	// SkipIdle puts the recording's clock forward to the next event whenever the control plane is idle.
	SkipIdle bool
	// Timeout is how long the control plane may take to start, and each time to settle.
	Timeout time.Duration
	// Progress, if set, is told how many events have been played.
	Progress func(done, total int64)
}

// A Result is what one rehearsal has shown.
type Result struct {
	verdict.Report
	// Recording is in memory. The report's events and witnesses are its own.
	Recording *playback.Recording
	// Omissions name what the lab could not rebuild.
	Omissions []string

	// played holds the time in Recording of each event of the script.
	played []time.Time
}

// A site is a lab with a control plane in it.
type site interface {
	// start builds the lab, has the run watch it, and starts the control plane.
	start(context.Context, *run) error
	play(ctx context.Context, actions []any) error
	// sync waits until the control plane says that it is done, if it can tell.
	sync(context.Context) error
	// complete reports whether the control plane has installed the like of what it had in the source.
	complete(now *playback.State) bool
	omissions() []string
	close() error
}

// A pace says how long a control plane must change nothing, to count as done.
type pace struct {
	// idle is enough between two events, and settled before the first and after the last.
	idle, settled time.Duration
	// patience is needed instead, while something that worked in the source does not work yet.
	patience time.Duration
}

// A run is one playing of a script.
type run struct {
	*Stage
	script  *Script
	site    site
	pace    pace
	daemons *daemon.Group
	tape    tape
	fail    context.CancelCauseFunc
	// watchers end with watching.
	watchers sync.WaitGroup
	watching context.Context
}

// Play rehearses a script. Nothing of the lab is left when it returns.
func (s *Stage) Play(ctx context.Context, script *Script) (*Result, error) {
	r := &run{Stage: s, script: script, site: &labSite{}}
	if s.Command == nil && len(s.FRR) == 0 {
		r.site = &cloudSite{}
	}
	result := &Result{}
	events, err := r.perform(ctx, result)
	if err != nil {
		return nil, err
	}
	if result.Recording, err = recordingOf(ctx, events); err != nil {
		return nil, err
	}
	if result.Report, err = check.Recording(ctx, result.Recording, s.Check); err != nil {
		return nil, err
	}
	result.Report = verdict.LongerThan(result.Report, s.LongerThan)
	r.explain(result)
	return result, nil
}

// perform returns the events of the new recording.
func (r *run) perform(ctx context.Context, result *Result) (events []store.Event, err error) {
	ctx, r.fail = context.WithCancelCause(ctx)
	r.daemons, ctx = daemon.NewGroup(ctx)
	r.watching = ctx
	defer func() {
		if ctx.Err() != nil { // whatever else has failed follows from that
			err = context.Cause(ctx)
		}
		r.fail(nil)
		r.watchers.Wait()
		err = errors.Join(err, r.site.close())
	}()
	if err := r.within(ctx, "started", func(ctx context.Context) error { return r.site.start(ctx, r) }); err != nil {
		return nil, err
	}
	var settled []store.Event
	var place int
	if err := r.within(ctx, "settled", func(ctx context.Context) (err error) {
		settled, place, err = r.converge(ctx)
		return err
	}); err != nil {
		return nil, err
	}
	begin := r.script.End
	if len(r.script.Events) > 0 {
		begin = r.script.Events[0].Time
	}
	// The two states lie so far apart that the checker takes none for part of the same change as the next.
	const apart = 1100 * time.Millisecond
	r.tape.rewind(place, begin)
	if result.played, err = r.playEvents(ctx); err != nil {
		return nil, err
	}
	r.tape.add(stopped())
	result.Omissions = r.site.omissions()
	return slices.Concat(stamped(r.script.opening, sourceState, begin.Add(-2*apart)), stamped(settled, settledState, begin.Add(-apart)), r.tape.since(place)), nil
}

// within gives up on a control plane that takes too long.
func (r *run) within(ctx context.Context, done string, do func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	err := do(limited)
	if err != nil && ctx.Err() == nil && limited.Err() != nil {
		return fmt.Errorf("the control plane has not %s in %v; --timeout allows it longer%s", done, r.Timeout, r.daemons.Logs())
	}
	return err
}

// watch records a source, and returns once its first dumps are in.
func (r *run) watch(ctx context.Context, source live.Source, f feed) error {
	ready := make(chan struct{})
	f.tape, f.ready = &r.tape, sync.OnceFunc(func() { close(ready) })
	r.watchers.Go(func() {
		if err := source.Run(r.watching, &f); err != nil {
			r.fail(fmt.Errorf("cannot record the lab: %w", err))
		}
	})
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// haltOn ends the run when "med halt" has asked for that.
func (r *run) haltOn(halted <-chan struct{}) {
	r.watchers.Go(func() {
		select {
		case <-halted:
			r.fail(errors.New(`the lab was ended by "med halt"`))
		case <-r.watching.Done():
		}
	})
}

// quiet returns when the control plane has changed nothing for a time, and is not merely waiting for
// a processor. A program that never sleeps is not waited for long.
func (r *run) quiet(ctx context.Context, length time.Duration, early func() bool) error {
	const calmLooks, mostBusy = 3, 3 * time.Second
	calm := 0
	return daemon.Await(ctx, func() bool {
		silence := time.Since(r.tape.lastStirred())
		if calm++; silence < length-calmLooks*10*time.Millisecond || silence < length+mostBusy && r.daemons.Busy() {
			calm = 0
		}
		return calm >= calmLooks || early != nil && early()
	})
}

func (r *run) settle(ctx context.Context) error {
	if err := r.site.sync(ctx); err != nil {
		return err
	}
	return r.quiet(ctx, r.pace.settled, nil)
}

// converge waits until the control plane has brought up what worked in the source, or will evidently do
// no more. It returns the events that lead to that state, and how much of the tape they stand for.
func (r *run) converge(ctx context.Context) ([]store.Event, int, error) {
	for r.tape.stir(); ; {
		if err := r.settle(ctx); err != nil {
			return nil, 0, err
		}
		stirred, heard := r.tape.lastStirred(), r.tape.since(0)
		past := time.Now().Add(-24 * time.Hour)
		recording, err := recordingOf(ctx, slices.Concat(stamped(r.script.opening, sourceState, past), heard))
		if err != nil {
			return nil, 0, err
		}
		player, err := recording.Seek(ctx, playback.Moment{})
		if err != nil {
			return nil, 0, err
		}
		events, err := player.Rebuild()
		if err != nil {
			return nil, 0, err
		}
		moved := func() bool { return r.tape.lastStirred() != stirred }
		if r.pace.patience > r.pace.settled && !r.restored(ctx, recording.StateOf(player.Network, player.Moment(), r.script.start.Faults()...)) {
			if err := r.quiet(ctx, r.pace.patience, moved); err != nil {
				return nil, 0, err
			}
		}
		if !moved() {
			// A fault that is on was told of in the opening, and its time runs from there.
			return slices.DeleteFunc(events, func(e store.Event) bool { return e.Kind == store.Fault }), len(heard), nil
		}
	}
}

// restored reports whether a state of the lab lacks nothing that the source had.
func (r *run) restored(ctx context.Context, now *playback.State) bool {
	reactive := slices.ContainsFunc(r.script.Events, isPacket) || answers(r.script.start.Network())
	for _, n := range now.Network().Nodes {
		n.ControllerAnswers = reactive // the packets that would show it are yet to come
	}
	before := r.script.start.Recording().StateOf(r.script.start.Network().Clone(), r.script.start.Moment(), r.script.start.Faults()...)
	_, closed, err := reach.Compare(ctx, before, now)
	return err == nil && len(closed) == 0 && r.site.complete(now)
}

// playEvents returns when each event was played.
func (r *run) playEvents(ctx context.Context) (played []time.Time, err error) {
	var late time.Duration // by how much waiting for the control plane has put the script back
	events := r.script.Events
	if greetings := r.script.greetings; greetings != nil {
		began := r.tape.now()
		if err := r.site.play(ctx, greetings); err != nil {
			return nil, err
		}
		r.tape.stir()
		if err := r.within(ctx, "settled", r.settle); err != nil {
			return nil, err
		}
		late = r.tape.now().Sub(began)
	}
	for i, e := range events {
		if err := r.pause(ctx, e.Time.Add(late)); err != nil {
			return nil, err
		}
		played = append(played, r.tape.now())
		if err := r.within(ctx, "taken an event", func(ctx context.Context) error { return r.site.play(ctx, e.actions) }); err != nil {
			return nil, &eventError{e, err}
		}
		if r.tape.stir(); r.Progress != nil {
			r.Progress(int64(i+1), int64(len(events)))
		}
		if e.awaited && i+1 < len(events) {
			if err := r.rest(ctx, played[i], e.mends); err != nil {
				return nil, err
			}
			late = r.tape.now().Sub(e.Time)
		}
	}
	if err := r.pause(ctx, r.script.End.Add(late)); err != nil || len(played) == 0 {
		return played, err
	}
	return played, r.rest(ctx, played[len(played)-1], events[len(events)-1].mends)
}

// pause returns when the recording's clock has reached a time.
func (r *run) pause(ctx context.Context, until time.Time) error {
	if r.SkipIdle {
		err := r.quiet(ctx, r.pace.idle, func() bool { return !r.tape.now().Before(until) })
		r.tape.skipTo(until)
		return err
	}
	select {
	case <-time.After(until.Sub(r.tape.now())):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// rest waits until the control plane has settled after an event, and whatever is wrong then has lasted
// long enough to be reported. After a repair it waits as it did at the start, for all to come back.
func (r *run) rest(ctx context.Context, event time.Time, mended bool) error {
	settle := r.settle
	if mended {
		settle = func(ctx context.Context) error {
			_, _, err := r.converge(ctx)
			return err
		}
	}
	if err := r.within(ctx, "settled", settle); err != nil {
		return err
	}
	return r.pause(ctx, event.Add(max(r.LongerThan, together)+together/4))
}

// An eventError is the failure to play an event.
type eventError struct {
	Event
	err error
}

func (e *eventError) Error() string {
	if e.Line != 0 {
		return fmt.Sprintf("line %d of the change: %v", e.Line, e.err)
	}
	return fmt.Sprintf("cannot play @%d (%s): %v", e.ID, e.Text, e.err)
}

func (e *eventError) Unwrap() error { return e.err }

// explain gives each finding that has no origin yet the outside event that it has followed.
func (r *run) explain(result *Result) {
	for i := range result.Findings {
		f := &result.Findings[i]
		switch n := result.playedBy(f.From); {
		case f.From.Equal(result.Recording.Start):
			f.Cause.Origin = cmp.Or(f.Cause.Origin, "the source, before the rehearsal")
		case n == 0:
			f.Cause.Origin = "the control plane, as it settled before any event"
		case f.Cause.Origin == "" || r.script.Events[n-1].awaited:
			f.Cause.Origin = "after " + r.script.Events[n-1].Text
		}
	}
}

// playedBy counts the events that had been played by a time of the recording.
func (r *Result) playedBy(t time.Time) int {
	n, _ := slices.BinarySearchFunc(r.played, t.Add(1), time.Time.Compare)
	return n
}

// Save writes the recording as a new trace.
func (r *Result) Save(path string) error {
	trace, err := store.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(trace.Write(r.Recording.Source.(store.Snapshot)...), trace.Close())
}
