package collector

import (
	"cmp"
	"container/heap"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/store/tracefile"
)

const (
	// tickEvery is how often the collector sends itself a tick through the stream. Silence is counted in
	// ticks, so no machine is blamed while the broker is down or the collector is behind.
	tickEvery = 100 * time.Millisecond
	// firstTicks is how long recorders get to connect before anything is written.
	firstTicks = 15
	// holdBack leaves a recorder that has just started the time to be heard.
	holdBack = 200 * time.Millisecond
	// nearlyLevel is how close to the others a delayed recorder must come to be waited for again.
	nearlyLevel = 2 * heartbeatEvery
	// maxWaiting bounds the memory of events that wait for a slower machine.
	maxWaiting = 256 << 20

	markPrefix = "recorder/"
)

// A sequencer puts the fleet's events in order. An event is released once every recorder has passed its
// time, but for those that are silent or far behind: their nodes have a gap until they have caught up.
type sequencer struct {
	patience uint64 // in ticks
	warn     func(format string, args ...any)

	members []*member
	byKey   map[string]*member
	names   names
	ticks   uint64
	waiting int // bytes
	// watermark is the time up to which events have been released, and last that of the latest.
	watermark, last time.Time

	out     []store.Event
	changed map[*member]bool
}

func newSequencer(marks tracefile.Marks, reached time.Time, patience time.Duration, warn func(string, ...any)) (*sequencer, error) {
	s := &sequencer{
		patience: uint64(patience / tickEvery), warn: warn, watermark: reached, last: reached,
		byKey: map[string]*member{}, names: names{}, changed: map[*member]bool{},
	}
	for _, name := range slices.Sorted(maps.Keys(marks)) {
		key, ours := strings.CutPrefix(name, markPrefix)
		if !ours {
			continue
		}
		m := s.member(key)
		if err := json.Unmarshal(marks[name], &m.bookmark); err != nil {
			return nil, fmt.Errorf("the mark %s: %w", name, err)
		}
		m.received = m.Written
		for _, node := range m.Nodes {
			s.names[node] = true
		}
	}
	return s, nil
}

func (s *sequencer) member(key string) *member {
	if s.byKey[key] == nil {
		m := &member{key: key, index: len(s.members), heard: s.ticks, through: s.watermark, bookmark: bookmark{Nodes: map[string]string{}}}
		s.byKey[key], s.members = m, append(s.members, m)
	}
	return s.byKey[key]
}

// receive takes a recorder's message.
func (s *sequencer) receive(message []byte, sequence uint64, stored time.Time) error {
	e, part, err := unseal(message)
	if err != nil {
		return err
	}
	m := s.member(e.Recorder)
	isNew := m.received.Trace == 0
	size, progress, err := m.receive(&e, part, sequence, stored)
	if s.waiting, m.Machine = s.waiting+size, cmp.Or(m.Machine, e.Machine); progress {
		m.heard = s.ticks
	}
	if isNew && size > 0 && s.last.Sub(m.head().Time) > time.Duration(s.patience)*tickEvery {
		m.Delayed = m.Machine + " joined late, with earlier events"
	}
	return err
}

// welcome tells a recorder what has come of its trace.
func (s *sequencer) welcome(id identity) (w welcome) {
	if m := s.byKey[id.Recorder]; m != nil {
		w.Replaced = slices.Contains(m.received.Retired, id.Trace)
		if w.Lacking = m.lacking; m.received.Trace == id.Trace {
			w.After = m.received.After
		}
	}
	return w
}

// release moves the watermark as far as the recorders allow.
func (s *sequencer) release(now time.Time) {
	if s.ticks < firstTicks && s.waiting < maxWaiting {
		return
	}
	s.emitUpTo(s.watermark)
	var silent []*member
	var slowest *member
	watermark := now.Add(-holdBack)
	for _, m := range s.members {
		isSilent := s.ticks-m.heard > s.patience
		if m.Delayed != "" && !isSilent && !m.through.Add(nearlyLevel).Before(s.watermark) && (m.heard > 0 || len(m.queue) > 0) && !m.hasStopped() {
			s.resume(m)
		}
		switch {
		case m.Delayed != "":
		case isSilent:
			silent = append(silent, m)
		case m.through.Before(watermark) && !m.hasStopped():
			watermark, slowest = m.through, m
		}
	}
	slices.SortFunc(silent, func(a, b *member) int { return a.through.Compare(b.through) })
	for _, m := range silent {
		s.emitUpTo(earlier(m.through, watermark))
		if !m.through.After(watermark) {
			s.delay(m, m.whySilent())
		}
	}
	if s.emitUpTo(watermark); s.waiting >= maxWaiting && slowest != nil {
		s.delay(slowest, slowest.Machine+" is too far behind the other machines")
	}
	if watermark.After(s.watermark) {
		s.watermark = watermark
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// hasStopped reports whether the last that came of a recorder is its end.
func (m *member) hasStopped() bool { return m.Stopped && len(m.queue) == 0 }

func (m *member) whySilent() string {
	switch {
	case m.lacking:
		return "the broker has lost events of " + m.Machine + ", which has not sent them again"
	case m.hasStopped():
		return "the recorder on " + m.Machine + " was stopped"
	}
	return "nothing is heard from " + m.Machine
}

func (s *sequencer) delay(m *member, why string) {
	m.Delayed = why
	s.warn("%s; the trace has a gap until it has caught up", why)
	s.emit(m, m.own(m.through.Add(time.Microsecond), store.Gap, payload.Gap{Reason: why, Delayed: true}))
}

func (s *sequencer) resume(m *member) {
	m.Delayed = ""
	s.warn("%s has caught up", m.Machine)
	s.emit(m, m.own(s.watermark, store.Notice, payload.Notice{What: payload.Resumed, Text: m.Machine + " has caught up"}))
}

// emitUpTo merges the members' events up to a time. One member's events of one time stay together.
func (s *sequencer) emitUpTo(until time.Time) {
	due := func(m *member) bool { return len(m.queue) > 0 && !m.head().Time.After(until) }
	var h byHead
	for _, m := range s.members {
		if due(m) {
			h, s.changed[m] = append(h, m), true
		}
	}
	for heap.Init(&h); len(h) > 0; {
		m := h[0]
		e := m.pop()
		s.waiting, m.Stopped = s.waiting-len(e.Data)-eventOverhead, false
		if s.emit(m, e); due(m) {
			heap.Fix(&h, 0)
		} else {
			heap.Pop(&h)
		}
	}
}

func (s *sequencer) emit(m *member, e store.Event) {
	isNew := e.Node != "" && m.Nodes[e.Node] == ""
	if isNew {
		s.names.give(m, &e)
	}
	if e.Source == ownName {
		stopped := m.Stopped
		defer func() { m.Stopped, s.changed[m] = stopped, true }()
	}
	if m.translate(&e); e.Time.After(s.last) {
		s.last = e.Time
	}
	if s.out = append(s.out, e); isNew && m.Delayed != "" {
		gap := m.own(e.Time, store.Gap, payload.Gap{Reason: m.Delayed, Delayed: true})
		gap.Node = e.Node
		s.out = append(s.out, gap)
	}
}

// pending returns what has been released and not committed, and the marks that go with it.
func (s *sequencer) pending() ([]store.Event, tracefile.Marks) {
	marks := tracefile.Marks{}
	for m := range s.changed {
		marks[markPrefix+m.key], _ = json.Marshal(&m.bookmark) // of plain fields
	}
	return s.out, marks
}

func (s *sequencer) committed() {
	clear(s.out)
	clear(s.changed)
	s.out = s.out[:0]
}

// oldestNeeded returns the first message of the stream whose events are not all released, or next.
func (s *sequencer) oldestNeeded(next uint64) uint64 {
	for _, m := range s.members {
		if len(m.queue) > 0 {
			next = min(next, m.queue[0].sequence)
		}
		if m.parts.next > 0 {
			next = min(next, m.parts.sequence)
		}
	}
	return next
}

func (s *sequencer) sources() []tracefile.SourceStatus {
	sources := make([]tracefile.SourceStatus, len(s.members))
	seen := make(map[string]int, len(s.members))
	for i, m := range s.members {
		sources[i] = tracefile.SourceStatus{Name: m.Machine, Down: cmp.Or(m.Delayed, m.down)}
		if seen[m.Machine]++; seen[m.Machine] > 1 {
			sources[i].Name += " " + m.key
		}
	}
	return sources
}

// byHead is a heap of members, by the time of their next events.
type byHead []*member

func (h byHead) Len() int      { return len(h) }
func (h byHead) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byHead) Push(x any)   { *h = append(*h, x.(*member)) }

func (h byHead) Less(i, j int) bool {
	return cmp.Or(h[i].head().Time.Compare(h[j].head().Time), cmp.Compare(h[i].index, h[j].index)) < 0
}

func (h *byHead) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
