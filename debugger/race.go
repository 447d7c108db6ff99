package debugger

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/med/med/debugger/internal/ordering"
	"github.com/med/med/internal/playback"
	"github.com/med/med/replay"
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

// RaceOptions adjust a search of every order. Each may be left zero.
type RaceOptions struct {
	Options
	Ordering
	// Budget bounds the time spent on orders. What is left by then is reported as unknown.
	Budget time.Duration
}

func (o *RaceOptions) validate() error {
	if o.Settle < 0 || o.Budget < 0 {
		return errors.New("neither the time to settle nor the budget can be negative")
	}
	return o.Options.validate()
}

// A Race is what a finding has to do with the order of messages.
type Race struct {
	// Order holds the fewest messages that, applied first, show the finding for its witness. Those
	// for other packets are left out, even where a switch applies them before.
	Order []Message `json:"order"`
	// Fix is the wait that would prevent it, in words.
	Fix string `json:"fix"`
	// Happened says that the recorded or written order shows it too.
	Happened bool `json:"happened"`
	// Concurrent holds all pending messages that can affect the witness, in the order they were sent.
	Concurrent []Message `json:"concurrent"`
}

// A Message is an update, a bundle or a packet-out of a recording, or a line of a change file.
type Message struct {
	Event uint64    `json:"event"`
	Node  string    `json:"node"`
	XID   uint32    `json:"xid"`
	Line  int       `json:"line,omitempty"`
	Time  time.Time `json:"time,omitzero"`
	Text  string    `json:"text"`
}

// Races returns what goes wrong in any order that a recording's messages could have applied in.
// What [Check] finds is among that, marked as having happened.
func Races(ctx context.Context, recording *replay.Recording, options RaceOptions) (Report, error) {
	if err := options.validate(); err != nil {
		return Report{}, err
	}
	run, err := beginCheck(ctx, recording, options.Options)
	if err != nil {
		return Report{}, err
	}
	r := newRacer(ctx, run.checker, options)
	tracker := &ordering.Tracker{Queue: r.queue, Settle: options.settle()}
	tracker.Leaving = func(next playback.Moment) {
		if run.keeps == nil || run.keeps(next) {
			r.search(formatMoment(tracker.Now, next.Time.Equal(tracker.Now.Time)))
		}
	}
	run.changed = r.hear
	run.take = func(step *playback.Step) error {
		m := tracker.Take(step)
		err := run.observeStep(ctx, step)
		r.noteFindings(m)
		return err
	}
	if err := run.advance(ctx); err != nil {
		return Report{}, err
	}
	end := run.player.Moment()
	if tracker.Expire(end.Time); options.Until == (replay.Moment{}) {
		tracker.Expire(end.Time.Add(tracker.Settle))
	}
	r.search(formatMoment(end, true))

	report, err := run.finish(ctx)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return Report{}, err
	}
	if tracker.Monitored {
		report.Notes = append(report.Notes, "not checked: other orders of the changes that switches reported, since only the controller's channel shows what it waited for")
	}
	return r.complete(report), nil
}

// formatMoment names a moment by its time or, if another event may share that, by its event.
func formatMoment(at playback.Moment, shared bool) string {
	if shared && at.Event != 0 {
		return "@" + strconv.FormatUint(at.Event, 10)
	}
	return at.Time.UTC().Format(time.RFC3339Nano)
}
