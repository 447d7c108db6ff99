package recorder

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// The kernel and Open vSwitch report changes without a time. If the recorder does not run for a
// while, each node's reports wait in order, but when they happened is lost, and with that their order
// among nodes: a loop that came and went meanwhile would never show.
const (
	pulseEvery = 50 * time.Millisecond
	leastStall = 300 * time.Millisecond
	// catchUpTime is how long the sources get to read what waited, before a stall is judged.
	catchUpTime = 150 * time.Millisecond
)

// A stall is a time in which the recorder did not run.
type stall struct{ from, to time.Time }

// pulse notes that the recorder runs, and returns the time.
func (q *queue) pulse() time.Time {
	now := time.Now() // under the lock, so that times are in the order of the queue
	if !q.alive.IsZero() && now.Sub(q.alive) >= leastStall {
		if q.stall == nil {
			q.stall = &stall{from: q.alive}
		}
		q.stall.to = now
	}
	q.alive = now
	if doubt := q.clock.look(now, now.Round(0)); doubt != "" {
		q.events = append(q.events, q.doubt(now, doubt))
	}
	return now
}

func (q *queue) doubt(at time.Time, text string) store.Event {
	q.warn("%s", text)
	return q.own(at, store.Notice, payload.Notice{What: payload.Doubt, Text: text})
}

func (q *queue) own(at time.Time, kind store.Kind, value any) store.Event {
	e := live.Event("", kind, value)
	e.Time, e.Source, e.Machine = at, ownName, q.machine
	q.clock.stamp(&e)
	return e
}

// judge ends a stall. If nothing changed during it, it leaves no trace.
func (q *queue) judge() {
	s := q.stall
	q.stall = nil
	from := q.clock.at(s.from)
	first := slices.IndexFunc(q.events, func(e store.Event) bool { return e.Time.After(from) })
	if first < 0 {
		return
	}
	changed := map[string]bool{}
	for i := first; i < len(q.events); i++ {
		if playback.IsReport(&q.events[i]) {
			changed[q.events[i].Node] = true
		}
	}
	text := fmt.Sprintf("the recorder stood still for %v", s.to.Sub(s.from).Round(time.Millisecond))
	switch len(changed) {
	case 0:
	case 1:
		q.events = slices.Insert(q.events, first, q.doubt(s.from, text+", so the changes made meanwhile have the time at which it went on"))
	default:
		text += ", so the order of the changes made meanwhile is not known"
		q.warn("%s; the trace has a gap", text)
		q.events = slices.Insert(q.events, first, q.own(s.from, store.Gap, payload.Gap{Reason: text, Nodes: slices.Sorted(maps.Keys(changed))}))
		q.dumpsWanted = true
	}
}
