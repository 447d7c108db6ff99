// Package races checks messages and changes in every order that the nodes might apply them.
package races

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
	"github.com/med/med/internal/verdict/ordering"
)

// The values that a zero Settle and a zero Budget stand for.
const (
	DefaultSettle = 500 * time.Millisecond
	DefaultBudget = time.Minute
)

// An Ordering says in which orders messages may take effect. A message is pending from when it is
// sent until the reply to a later request on its connection. Pending messages on different nodes
// apply in any order.
type Ordering struct {
	// Settle is the longest that a message of a recording is pending.
	Settle time.Duration
	// Reorder lets a switch apply its own messages in any order between barriers. Then only the
	// reply to a barrier shows that they are done.
	Reorder bool
}

func (o Ordering) settle() time.Duration { return cmp.Or(o.Settle, DefaultSettle) }

// Options adjust a search of every order. Each may be left zero.
type Options struct {
	check.Options
	Ordering
	// Budget bounds the time spent on orders. What is left by then is reported as unknown.
	Budget time.Duration

	manyNodes int // for tests, in place of the constant
}

func (o *Options) validate() error {
	if o.Settle < 0 || o.Budget < 0 {
		return errors.New("neither the time to settle nor the budget can be negative")
	}
	return o.Validate()
}

// Recording returns what goes wrong in any order that a recording's messages could have applied in.
// What [Check] finds is among that, marked as having happened.
func Recording(ctx context.Context, recording *playback.Recording, options Options) (verdict.Report, error) {
	if err := options.validate(); err != nil {
		return verdict.Report{}, err
	}
	run, err := check.BeginCheck(ctx, recording, options.Options)
	if err != nil {
		return verdict.Report{}, err
	}
	r := newRacer(ctx, run.Checker, options)
	tracker := &ordering.Tracker{Queue: r.queue, Settle: options.settle()}
	tracker.Leaving = func(next playback.Moment) {
		if run.Keeps == nil || run.Keeps(next) {
			r.search(formatMoment(tracker.Now, next.Time.Equal(tracker.Now.Time)))
		}
	}
	run.Changed = r.hear
	run.Take = func(step *playback.Step) error {
		m := tracker.Take(step)
		err := run.ObserveStep(ctx, step)
		r.noteFindings(m)
		return err
	}
	if err := run.Advance(ctx); err != nil {
		return verdict.Report{}, err
	}
	end := run.Player.Moment()
	if tracker.Expire(end.Time); options.Until == (playback.Moment{}) {
		tracker.Expire(end.Time.Add(tracker.Settle))
	}
	r.search(formatMoment(end, true))

	report, err := run.Finish(ctx)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return verdict.Report{}, err
	}
	if tracker.Monitored {
		report.Findings = append(report.Findings, unorderable(recording, run.Net))
	}
	return r.complete(report), nil
}

// unorderable is the finding of a recording in which switches only reported their changes.
func unorderable(recording *playback.Recording, net *model.Network) verdict.Finding {
	switches := verdict.NamesOf(slices.DeleteFunc(verdict.Present(net), func(node *model.Node) bool { return node.Switch == nil }))
	return verdict.Finding{
		Kind: verdict.KindUnknown, From: recording.Start, Nodes: switches, Destinations: []netip.Prefix{}, Rules: []verdict.NodeRule{},
		Reason: "not checked: other orders of the changes that switches reported, since only the controller's channel shows what it waited for",
		Cause:  verdict.Cause{Text: "the recording lacks the controller's channel; record that with --capture or as a proxy"},
	}
}

// formatMoment names a moment by its time or, if another event may share that, by its event.
func formatMoment(at playback.Moment, shared bool) string {
	if shared && at.Event != 0 {
		return "@" + strconv.FormatUint(at.Event, 10)
	}
	return at.Time.UTC().Format(time.RFC3339Nano)
}
