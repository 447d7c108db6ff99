package recorder

import (
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/redact"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

const (
	// queueBytes is how far the writer may fall behind: some 600,000 flow-mods. One Emit may pass it.
	queueBytes = 128 << 20
	// eventOverhead is about what a queued event takes besides its Data.
	eventOverhead = 128
	// maxSpared bounds the events that are kept through a loss.
	maxSpared = 4096
)

// A queue carries events from the sources to the writer, and never makes a source wait. When it is
// full, or the writer has failed, it drops everything until resume, and remembers whose that was.
type queue struct {
	limit    int
	machine  string
	payloads bool // packets are kept whole
	warn     func(format string, args ...any)

	mu          sync.Mutex
	events      []store.Event
	bytes       int
	loss        *loss // nil unless dropping
	dropped     uint64
	clock       clock
	alive       time.Time // when the recorder was last seen to run
	stall       *stall    // nil unless one is yet to be judged
	dumpsWanted bool
}

// A loss is one spell of dropping.
type loss struct {
	reason string
	gaps   map[stream]*gap
	// spared holds the rare events that no dump would make up for.
	spared []store.Event
}

type stream struct{ source, node string }

type gap struct {
	from time.Time
	payload.Gap
}

func (q *queue) put(source string, events []store.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes >= q.limit {
		q.beginLoss("the disk was too slow")
	}
	now := q.pulse()
	for _, e := range events {
		if e.Source, e.Machine = source, q.machine; e.Time.IsZero() {
			e.Time = now
		}
		if q.clock.stamp(&e); !q.payloads && playback.IsMessage(&e) {
			e.Data = redact.Message(e.Data)
		}
		if q.loss != nil {
			q.drop(e)
			continue
		}
		q.events = append(q.events, e)
		q.bytes += len(e.Data) + eventOverhead
	}
}

func (q *queue) beginLoss(reason string) {
	if q.loss == nil {
		q.loss = &loss{reason: reason, gaps: map[stream]*gap{}}
	}
}

func (q *queue) drop(e store.Event) {
	missed := payload.Gap{Reason: q.loss.reason, Bytes: int64(len(e.Data)), Harmless: playback.IsTraffic(e.Kind)}
	switch {
	case e.Kind == store.Gap: // it merges with the node's other losses, so that they do not pile up
		missed = payload.Gap{}
		_ = json.Unmarshal(e.Data, &missed) // what a source wrote with live.Event
		missed.Nodes = nil
	case isRare(e.Kind) && len(q.loss.spared) < maxSpared:
		q.loss.spared = append(q.loss.spared, e)
		return
	default:
		q.dropped++
	}
	g := q.loss.gaps[stream{e.Source, e.Node}]
	if g == nil {
		q.loss.gaps[stream{e.Source, e.Node}] = &gap{e.Time, missed}
		return
	}
	if e.Time.Before(g.from) {
		g.from = e.Time
	}
	g.Bytes += missed.Bytes
	g.Harmless = g.Harmless && missed.Harmless
}

func isRare(kind store.Kind) bool {
	return kind == store.Connect || kind == store.Disconnect || kind == store.Wiring || kind == store.SwitchDump
}

// A take is what the writer gets at once.
type take struct {
	events []store.Event
	// quiet is the time up to which no more will come, or zero.
	quiet time.Time
	// losing says that later events were dropped.
	losing, dumpsWanted bool
}

// take returns the queued events, but just after a stall only if this is the last. It keeps spare to fill next.
func (q *queue) take(spare []store.Event, last bool) take {
	clear(spare)
	q.mu.Lock()
	defer q.mu.Unlock()
	now := q.pulse()
	if q.stall != nil {
		if !last && now.Sub(q.stall.to) < catchUpTime {
			return take{events: spare[:0]}
		}
		q.judge()
	}
	t := take{events: q.events, losing: q.loss != nil, dumpsWanted: q.dumpsWanted}
	if q.events, q.bytes, q.dumpsWanted = spare[:0], 0, false; !t.losing {
		t.quiet = q.clock.at(now)
	}
	return t
}

// now returns the present time as the trace has it, and the correction that is in that.
func (q *queue) now() (time.Time, time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.clock.at(q.pulse()), q.clock.offset
}

// fail drops events that could not be written, and with them all that is queued.
func (q *queue) fail(events []store.Event, reason string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.beginLoss(reason)
	for _, e := range slices.Concat(events, q.events) {
		q.drop(e)
	}
	q.events, q.bytes = nil, 0
}

// resume ends a loss, and queues its account: a gap for each node from its first dropped event on,
// and the spared events.
func (q *queue) resume() {
	q.mu.Lock()
	defer q.mu.Unlock()
	var account []store.Event
	for s, g := range q.loss.gaps {
		e := live.Event(s.node, store.Gap, g.Gap)
		e.Source, e.Machine, e.Time, e.Offset = s.source, q.machine, g.from, q.clock.offset
		account = append(account, e)
	}
	account = append(q.loss.spared, account...)
	slices.SortStableFunc(account, func(a, b store.Event) int { return a.Time.Compare(b.Time) })
	q.events, q.loss = append(q.events, account...), nil
}

func (q *queue) droppedCount() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.dropped
}
