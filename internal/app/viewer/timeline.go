package viewer

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"time"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

// maxStamps bounds a Timeline's memory. Past it, every other stamp is dropped.
const maxStamps = 1 << 20

// A Timeline says when a source's events and faults came. The zero Timeline has seen no event.
type Timeline struct {
	// Faults are in the order that they began.
	Faults []FaultSpan

	first, last uint64
	// stamps holds the times of the events first, first+stride, and so on.
	stamps  []int64
	stride  uint64
	running map[string]int // places in Faults, by id
}

// A FaultSpan is a time during which a fault stayed the same.
type FaultSpan struct {
	From time.Time `json:"from"`
	// Until is nil if nothing bounds the fault. It may lie after the end of the source.
	Until *time.Time `json:"until"`
	Node  string     `json:"node"`
	Text  string     `json:"text"`

	fault network.Fault
}

// Extend takes in the events of a source that the timeline has not seen.
func (t *Timeline) Extend(ctx context.Context, source *load.Source) error {
	for e, err := range source.Source.Events(t.last) {
		if err != nil || e.ID > source.Last {
			return err
		}
		if t.stride == 0 {
			t.first, t.stride, t.running = e.ID, 1, map[string]int{}
		}
		if t.last = e.ID; (e.ID-t.first)%t.stride == 0 {
			if err := ctx.Err(); err != nil {
				return err
			}
			t.stamp(e.Time)
		}
		if e.Kind == store.Fault {
			if err := t.fault(&e); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *Timeline) stamp(at time.Time) {
	if len(t.stamps) == maxStamps {
		for i := range maxStamps / 2 {
			t.stamps[i] = t.stamps[2*i]
		}
		t.stamps, t.stride = t.stamps[:maxStamps/2], 2*t.stride
	}
	t.stamps = append(t.stamps, at.UnixNano())
}

func (t *Timeline) fault(e *store.Event) error {
	f, err := playback.Payload[network.Fault](e)
	if err != nil {
		return err
	}
	at := e.Time.UTC()
	if i, ok := t.running[f.ID]; ok {
		if t.Faults = slices.Clone(t.Faults); t.Faults[i].Until == nil || at.Before(*t.Faults[i].Until) {
			t.Faults[i].Until = &at // in a copy, as a reader may hold the old list
		}
		delete(t.running, f.ID)
	}
	if f.State == network.FaultEnded {
		return nil
	}
	f.Node = cmp.Or(e.Node, f.Node)
	span := FaultSpan{From: at, Node: f.Node, Text: f.String(), fault: f}
	if f.For > 0 {
		span.Until = new(at.Add(time.Duration(f.For)))
	}
	t.running[f.ID], t.Faults = len(t.Faults), append(t.Faults, span)
	return nil
}

// Density counts the events in equal parts of a span, both ends included. With over a million
// events, the counts are estimates.
func (t *Timeline) Density(from, until time.Time, parts int) []uint64 {
	counts := make([]uint64, parts)
	before := t.stampsUpTo(from.Add(-1))
	for i := range counts {
		upTo := t.stampsUpTo(from.Add(time.Duration(float64(until.Sub(from)) * float64(i+1) / float64(parts))))
		counts[i], before = uint64(upTo-before)*t.stride, upTo
	}
	return counts
}

func (t *Timeline) stampsUpTo(at time.Time) int {
	nanos := at.UnixNano()
	return sort.Search(len(t.stamps), func(i int) bool { return t.stamps[i] > nanos })
}

// lastEvent returns the id of the last event that has happened by a moment, or zero.
func (t *Timeline) lastEvent(source *load.Source, at playback.Moment) (uint64, error) {
	stamps := t.stampsUpTo(at.Time)
	if at.Event != 0 || stamps == 0 {
		return at.Event, nil
	}
	id := t.first + uint64(stamps-1)*t.stride
	for e, err := range source.Source.Events(id) {
		if err != nil || e.ID > t.last || !at.Includes(&e) {
			return id, err
		}
		id = e.ID
	}
	return id, nil
}
