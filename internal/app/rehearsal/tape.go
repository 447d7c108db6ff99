package rehearsal

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// The Sources of the events of a rehearsal's recording.
const (
	sourceState  = "rehearsal: the source"
	settledState = "rehearsal: as settled"
	labEvents    = "rehearsal"
)

// A tape records a lab in memory, by a clock that can be set and put forward. It is safe for concurrent use.
type tape struct {
	mu     sync.Mutex
	events []store.Event
	offset time.Duration // from the wall clock to the tape's
	// stirred is when the control plane last changed something, or was given cause to, by the wall clock.
	stirred time.Time
}

func (t *tape) now() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Now().Add(t.offset).UTC()
}

// skipTo puts the clock forward, if it is behind a time.
func (t *tape) skipTo(to time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.offset = max(t.offset, time.Until(to))
}

func (t *tape) stir() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stirred = time.Now()
}

// lastStirred returns when the control plane last changed something, or was given cause to.
func (t *tape) lastStirred() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stirred
}

func (t *tape) add(events ...store.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	for _, e := range events {
		if e.Time = now.Add(t.offset).UTC(); e.Source == "" {
			e.Source = labEvents
		}
		if t.events = append(t.events, e); isChange(&e) {
			t.stirred = now
		}
	}
}

// isChange reports whether an event tells of a change, and not of a packet or in answer to a poll.
func isChange(e *store.Event) bool {
	if e.Kind == store.FromSwitch {
		kind := openflow.TypeOf(e.Data)
		return openflow.XID(e.Data) == 0 && kind != openflow.TypePacketIn && kind != openflow.TypeEchoRequest
	}
	return e.Kind == store.RouterUpdate || e.Kind == store.Database
}

func (t *tape) since(place int) []store.Event {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.events[place:])
}

// rewind sets the clock, for the events from a place on too.
func (t *tape) rewind(place int, to time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.offset = time.Until(to)
	for i := range t.events[place:] {
		t.events[place+i].Time = to
	}
}

// stamped returns events as those of one source at one time.
func stamped(events []store.Event, source string, at time.Time) []store.Event {
	events = slices.Clone(events)
	for i := range events {
		events[i].Source, events[i].Time = source, at
	}
	return events
}

// recordingOf numbers events, and opens them.
func recordingOf(ctx context.Context, events []store.Event) (*playback.Recording, error) {
	for i := range events {
		if events[i].ID = uint64(i + 1); i > 0 {
			store.KeepOrder(&events[i], events[i-1].Time)
		}
	}
	return playback.Open(ctx, store.Snapshot(events), playback.Options{})
}

// A feed is a live.Sink that gives what a source sees in a lab the names and places of the real network.
type feed struct {
	tape *tape
	// switches holds the real switches, by the names of their bridges. It is nil for a source of no switch.
	switches map[string]*model.Node
	// describe, if set, corrects the interfaces of a switch.
	describe func(*model.Node, []payload.Interface)
	ready    func()
}

func (f *feed) Emit(events ...store.Event) {
	var kept []store.Event
	for _, e := range events {
		n := f.switches[e.Node]
		if e.Kind == store.Wiring || f.switches != nil && n == nil {
			continue
		}
		if n != nil {
			e.Node = n.Name
		}
		switch e.Kind {
		case store.SwitchDump:
			dump, _ := playback.Payload[payload.SwitchDump](&e) // the source has just written it
			if dump.Machine, dump.Addresses = n.Machine, n.Switch.Config.Addresses; f.describe != nil {
				f.describe(n, dump.Interfaces)
			}
			e.Data = live.Event(e.Node, e.Kind, dump).Data
		case store.Connect:
			connect, _ := playback.Payload[payload.Connect](&e) // likewise
			connect.Machine = n.Machine
			e.Data = live.Event(e.Node, e.Kind, connect).Data
		default:
		}
		kept = append(kept, e)
	}
	f.tape.add(kept...)
}

func (f *feed) Ready()                                { f.ready() }
func (f *feed) Dumps() <-chan struct{}                { return nil }
func (f *feed) Warn(string, ...any)                   {} // trouble that matters is a gap too, which the check reports
func (f *feed) SetPorts(string, []live.Port)          {}
func (f *feed) Ports() ([]live.Port, <-chan struct{}) { return nil, nil }
