package collector

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/store/tracefile"
)

const (
	// eventOverhead is about what an event takes in memory besides its Data.
	eventOverhead = 160
	// A clock that moves by more than notableStep, or is known no better, puts times in doubt.
	notableStep = 100 * time.Millisecond
	// grossOffset is how far a clock must be from the broker's to be corrected with no better measurement.
	grossOffset = 5 * time.Second
	maxRetired  = 8
	ownName     = "collector"
)

// A position is how far a recorder's events have come.
type position struct {
	Trace uint64 `json:"trace"`
	After uint64 `json:"after"`
	Base  uint64 `json:"base,omitempty"`
	// Retired holds its earlier traces, whose batches may yet be read again.
	Retired []uint64 `json:"retired,omitzero"`
}

// A bookmark is what the trace remembers of a recorder. It is committed with that recorder's events.
type bookmark struct {
	Machine string   `json:"machine"`
	Written position `json:"written"`
	// Nodes holds each node's name in the fleet, by its recorder's name for it.
	Nodes map[string]string `json:"nodes"`
	// Alias, if not empty, stands for a machine's name that another recorder has too.
	Alias string `json:"alias,omitempty"`
	// Delayed says why its nodes have a gap, and the others do not wait for it.
	Delayed string        `json:"delayed,omitempty"`
	Stopped bool          `json:"stopped,omitempty"`
	Offset  time.Duration `json:"offset,omitempty"`
}

// A member is one recorder of the fleet.
type member struct {
	bookmark
	key      string
	index    int
	received position
	lacking  bool
	down     string
	// through is the time up to which all its events have come, by the collector's clock.
	through time.Time
	heard   uint64 // the tick at which it last made progress
	unsure  bool   // the trace says that its clock is not known well

	queue []batch
	parts assembly
}

// A batch is events that wait for their turn.
type batch struct {
	events   []store.Event
	at       position // but for After, which the events' IDs give
	sequence uint64   // of its first message in the stream
}

// An assembly is a batch whose parts are still coming.
type assembly struct {
	after, sequence uint64
	next            int
	body            []byte
}

// assemble returns a batch's body once its last part has come.
func (a *assembly) assemble(e *envelope, part []byte, sequence uint64) (whole bool) {
	switch {
	case e.Part == 0:
		*a = assembly{after: e.After, sequence: sequence, body: slices.Clip(part)}
	case e.Part == a.next && e.After == a.after && len(a.body) < tracefile.MaxBlock:
		a.body = append(a.body, part...)
	default: // a part that was published twice
		return false
	}
	a.next++
	return !e.More
}

// receive takes a message that the broker stored at a time. It returns how much memory its new events
// take, and whether it told anything new.
func (m *member) receive(e *envelope, part []byte, sequence uint64, stored time.Time) (size int, progress bool, err error) {
	if slices.Contains(m.received.Retired, e.Trace) || e.Trace == m.received.Trace && e.Base < m.received.Base {
		return 0, false, nil
	}
	if !m.parts.assemble(e, part, sequence) {
		return 0, true, nil
	}
	parts := m.parts
	m.parts = assembly{}
	events, err := decode(parts.body, e)
	if err != nil {
		return 0, false, err
	}
	at, missed := m.advance(e)
	if m.lacking = e.After > at.After; m.lacking {
		return 0, false, nil
	}
	if e.After+e.Count < at.After { // it was read before
		return 0, false, nil
	}
	events = events[at.After-e.After:]
	if missed != "" && len(events) == 0 {
		return 0, false, nil // the gap needs an event to stand before
	}
	doubt := m.setClock(e, stored)
	for i := range events {
		events[i].Time, events[i].Offset = events[i].Time.Add(m.Offset), events[i].Offset+m.Offset
	}
	if missed != "" {
		gap := m.own(m.through, store.Gap, payload.Gap{Reason: missed, Restart: true})
		gap.ID = at.After
		events = slices.Insert(events, 0, gap)
	}
	if doubt != "" {
		notice := m.own(m.through, store.Notice, payload.Notice{What: payload.Doubt, Text: doubt})
		notice.ID = at.After
		events = slices.Insert(events, 0, notice)
	}
	for i := range events {
		size += len(events[i].Data) + eventOverhead
	}
	if at.After = e.After + e.Count; len(events) > 0 {
		m.queue = append(m.queue, batch{events, at, parts.sequence})
	}
	through := time.Unix(0, e.Through).Add(m.Offset)
	progress = len(events) > 0 || through.After(m.through)
	if m.received, m.Machine, m.down = at, e.Machine, e.Down; progress {
		m.through = through
	}
	return size, progress, nil
}

func decode(body []byte, e *envelope) ([]store.Event, error) {
	if e.Count == 0 {
		return nil, nil
	}
	raw, err := tracefile.Unpack(body)
	if err != nil {
		return nil, errors.New("it cannot be unpacked")
	}
	events, err := store.Decode(raw)
	if err == nil && uint64(len(events)) != e.Count {
		err = fmt.Errorf("it has %d events, and not %d", len(events), e.Count)
	}
	for i := range events {
		events[i].ID = e.After + 1 + uint64(i)
	}
	return events, err
}

// advance returns the position that an envelope's events must follow, and why if some are gone for good.
func (m *member) advance(e *envelope) (at position, missed string) {
	if at = m.received; e.Trace != at.Trace {
		if at.Trace != 0 {
			missed = "the recorder on " + e.Machine + " began a new file"
			at.Retired = append(slices.Clone(at.Retired[max(len(at.Retired)-maxRetired+1, 0):]), at.Trace)
		}
		at.Trace, at.After, at.Base = e.Trace, 0, 0
	}
	if e.Base != at.Base && e.Base > at.After {
		if at.After > 0 {
			missed = "the recorder on " + e.Machine + " had to drop events before they were collected"
		}
		at.After = max(e.Oldest, 1) - 1
	}
	at.Base = e.Base
	return at, missed
}

// setClock takes the recorder's offset, and says so if that puts times in doubt.
func (m *member) setClock(e *envelope, stored time.Time) (doubt string) {
	old := m.Offset
	if e.Clock != nil {
		m.Offset = e.Clock.Offset
	} else if rough := stored.Sub(time.Unix(0, e.Sent)); (rough - old).Abs() > grossOffset {
		m.Offset = rough
		return fmt.Sprintf("the clock of %s is corrected by about %v, as the broker's shows", e.Machine, rough.Round(time.Second))
	}
	if step := m.Offset - old; step.Abs() > notableStep && m.received.Trace != 0 {
		return fmt.Sprintf("the clock of %s moved by %v against the collector's", e.Machine, -step.Round(time.Millisecond))
	}
	if e.Clock != nil && e.Clock.Error > notableStep && m.Offset != 0 && !m.unsure {
		m.unsure = true
		return fmt.Sprintf("the clock of %s is known only to within %v", e.Machine, e.Clock.Error.Round(time.Millisecond))
	}
	return ""
}

// own returns an event of the collector's about the member.
func (m *member) own(at time.Time, kind store.Kind, value any) store.Event {
	e := live.Event("", kind, value)
	e.Time, e.Source, e.Machine = at, ownName, m.Machine
	return e
}

func (m *member) head() *store.Event { return &m.queue[0].events[0] }

// pop takes the next event, which counts as written from then on.
func (m *member) pop() store.Event {
	b := &m.queue[0]
	e := b.events[0]
	m.Written = b.at
	m.Written.After = e.ID
	if b.events = b.events[1:]; len(b.events) == 0 {
		m.queue[0], m.queue = batch{}, m.queue[1:]
	}
	return e
}
