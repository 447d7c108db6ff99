// Package alert checks a recording as it grows, for as long as that takes: through restarts of its
// recorder, and changes of its file. It tells of each finding once as it opens, and once as it closes.
package alert

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
)

const (
	// lookEvery is how often the recorder is asked how it stands, while no event comes.
	lookEvery = 100 * time.Millisecond
	// restartWait is how long a recorder that was stopped in good order has to start again.
	restartWait = 5 * time.Second
)

// Options adjust Watch. The functions must be set, and are called from its goroutine.
type Options struct {
	check.Options
	// LongerThan holds a finding back until it has lasted that long.
	LongerThan time.Duration
	// Stay waits for a recorder that was stopped in good order for as long as for one that was killed.
	Stay bool
	// Reopen opens the trace anew.
	Reopen func(context.Context) (*load.Source, error)
	// Tell is given each finding as it opens, and again as it closes.
	Tell func(verdict.Finding)
	// Warn is told when the recorder or one of its sources goes away, or is back.
	Warn func(message string)
	// CaughtUp is called each time that all events so far are checked. Its error ends the watch.
	CaughtUp func(State) error
}

// A State is how the network and its recording stand.
type State struct {
	// Open holds the findings that were told of, and are not over.
	Open      []verdict.Finding
	Recording bool
	// Sources are those that the recorder last named. All are down while it is away.
	Sources []tracefile.SourceStatus
	// Checked is the time, by this machine's clock, up to which all that the recorder saw is checked.
	Checked time.Time
}

type watcher struct {
	Options
	source *load.Source
	ledger *ledger
	health health
}

// Watch checks a trace until ctx ends, or its recorder is stopped and does not start again.
// The caller closes the source.
func Watch(ctx context.Context, source *load.Source, options Options) (verdict.Report, error) {
	if err := source.CanGrow(); err != nil {
		return verdict.Report{}, err
	}
	w := &watcher{Options: options, source: source, ledger: newLedger(options.LongerThan, options.Tell), health: health{warn: options.Warn}}
	defer func() {
		if w.source != source {
			w.source.Close()
		}
	}()
	for {
		// The end of ctx ends the waiting, and the check then ends in good order.
		report, err := check.Follow(context.WithoutCancel(ctx), w.source.Recording, w.Options.Options,
			func() (bool, error) { return w.wait(ctx) }, w.ledger.changed)
		if err == nil {
			return w.conclude(report), nil
		} else if !lostTrack(err) {
			return report, err
		}
		if err := w.reopen(ctx, err); err != nil {
			return verdict.Report{}, err
		}
	}
}

func lostTrack(err error) bool {
	return errors.Is(err, store.ErrDropped) || errors.Is(err, store.ErrReplaced)
}

// reopen begins again with what the file now holds.
func (w *watcher) reopen(ctx context.Context, why error) error {
	if errors.Is(why, store.ErrDropped) {
		w.Warn("the recorder dropped history before it was checked; the check goes on with what is left")
	} else {
		w.Warn("the recording goes on in a new file, and so does the check")
	}
	fresh, err := w.Reopen(ctx)
	for lostTrack(err) {
		fresh, err = w.Reopen(ctx)
	}
	if err != nil {
		return err
	}
	w.source.Close()
	w.source, w.Since = fresh, playback.Moment{}
	w.ledger.beginAgain()
	return nil
}

// wait returns once the trace has grown. The check has then seen all earlier events.
func (w *watcher) wait(ctx context.Context) (more bool, err error) {
	for {
		asked := time.Now()
		status, err := store.StatusOf(w.source.Source)
		if lostTrack(err) {
			return false, err
		} else if ctx.Err() == nil {
			w.health.take(status, err)
		}
		grown := err == nil && status.Last > w.source.Last
		if err := w.publish(status, asked, grown); err != nil {
			return false, err
		}
		switch {
		case ctx.Err() != nil:
			return false, nil
		case grown:
			if err := w.source.Grow(ctx); !errors.Is(err, tracefile.ErrFrozen) && ctx.Err() == nil {
				return err == nil, err
			}
		case !w.Stay && w.health.ended():
			return false, nil
		default:
			if err := w.rest(ctx); err != nil {
				return false, err
			}
		}
	}
}

// rest returns at the next event, or after a moment.
func (w *watcher) rest(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lookEvery)
	defer cancel()
	if w.health.recording {
		if more, err := w.source.Await(ctx); more {
			return nil
		} else if lostTrack(err) { // the next look at the status tells of any other error
			return err
		}
	}
	<-ctx.Done()
	return nil
}

func (w *watcher) publish(status store.Status, asked time.Time, grown bool) error {
	checked := w.source.End
	if !grown && status.Quiet.After(checked) {
		checked = status.Quiet
	}
	// A new file tells nothing of the network until it has its first dumps.
	w.ledger.advance(checked, len(w.source.Nodes()) > 0)
	state := State{Open: w.ledger.open(), Recording: w.health.recording, Sources: w.health.sources, Checked: asked}
	if w.health.recording && !checked.IsZero() && checked.Before(asked) {
		state.Checked = checked
	}
	return w.CaughtUp(state)
}

func (w *watcher) conclude(report verdict.Report) verdict.Report {
	if why := w.health.trouble; why != "" {
		f := verdict.Finding{
			Kind: verdict.KindUnknown, From: w.ledger.checked, Reason: fmt.Sprintf("nothing is known from here on: %s", why),
			Nodes: []string{}, Impact: []verdict.Impact{}, Destinations: []netip.Prefix{}, Rules: []verdict.NodeRule{},
			Cause: verdict.Cause{Event: w.source.Last, Text: "the last event of the trace"},
		}
		for _, node := range w.source.Nodes() {
			f.Nodes = append(f.Nodes, node.Name)
		}
		f.ID = verdict.IDOf(&f)
		w.ledger.changed(f)
		report.Findings = append(report.Findings, f)
	}
	report.Findings = append(w.ledger.finish(), report.Findings...)
	return verdict.LongerThan(report, w.LongerThan)
}
