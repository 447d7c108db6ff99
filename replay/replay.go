// Package replay turns a recording's events into the state of its network at any moment.
//
// The state is what the switches and routers did, not what they were told: a refused message never
// applied, a bundle applies at its commit, timeouts fire unannounced, and dumps correct the rest.
package replay

import (
	"context"
	"iter"
	"maps"
	"time"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/network"
	"github.com/med/med/traces"
)

// A Moment is a place in a recording. The zero Moment is its end.
type Moment struct {
	// Time says which timeouts have fired and, without an Event, which events have happened: all
	// up to and including it.
	Time time.Time
	// Event, if not zero, is the id of the last event that has happened. Time may then be left zero.
	Event uint64
}

// A Gap is something that the monitor missed.
type Gap struct {
	Event uint64    `json:"event"`
	Time  time.Time `json:"time"`
	// Node is empty for a gap that concerns every node.
	Node   string `json:"node"`
	Reason string `json:"reason"`
	// Bytes is how much of a connection was lost, where that is known.
	Bytes int64 `json:"bytes,omitempty"`
	// Harmless says that no update can have been among what was missed.
	Harmless bool `json:"harmless"`
}

// A Recording is a source of events, with what holds for the whole of it. It is safe for
// concurrent use.
type Recording playback.Handle

func (r *Recording) inner() *playback.Recording { return (*playback.Handle)(r).Recording() }

// Open reads through a source, unless that is a trace with an index. The topology adds links and
// hosts to those that the events show; its ports may be names. The source must stay open for as
// long as the recording is used.
func Open(ctx context.Context, source traces.Source, topology network.Topology) (*Recording, error) {
	inner, err := playback.Open(ctx, source, playback.Options{Topology: topology})
	if err != nil {
		return nil, err
	}
	return (*Recording)(inner.Handle()), nil
}

// Start returns the time of the first event.
func (r *Recording) Start() time.Time { return r.inner().Start }

// End returns the time of the last event.
func (r *Recording) End() time.Time { return r.inner().End }

// Nodes returns every switch and router that is seen at some time.
func (r *Recording) Nodes() []network.Node { return r.inner().Nodes() }

// Topology returns every link and host that holds at some time.
func (r *Recording) Topology() network.Topology { return r.inner().Topology() }

// Counts returns the number of events of each kind, such as "flow_mod". Each message that was sent
// counts once, refused or not.
func (r *Recording) Counts() map[string]int64 { return maps.Clone(r.inner().Counts) }

// Gaps returns what the monitor missed: of very many gaps, the first ten thousand.
func (r *Recording) Gaps() []Gap {
	gaps := make([]Gap, len(r.inner().Gaps))
	for i, gap := range r.inner().Gaps {
		gaps[i] = Gap(gap)
	}
	return gaps
}

// ParseTime reads a time as the med command takes it: RFC 3339, a clock time on the recording's day
// such as "15:20:17.3" (UTC), "+12.5s" from the start, "end-30s", or "@123" for just after an event.
func (r *Recording) ParseTime(text string) (Moment, error) {
	m, err := r.inner().ParseTime(text)
	return Moment(m), err
}

// At returns the state at a moment. Past the end, timeouts go on firing and nothing else happens.
func (r *Recording) At(ctx context.Context, at Moment) (*State, error) {
	state, err := r.inner().At(ctx, playback.Moment(at))
	return (*State)(state), err
}

// States yields the state at since, and then each different one up to until. A state is valid only
// until the next is yielded. An error ends the sequence.
func (r *Recording) States(ctx context.Context, since, until Moment) iter.Seq2[*State, error] {
	return func(yield func(*State, error) bool) {
		p, err := r.inner().Seek(ctx, playback.Moment(since))
		if err != nil {
			yield(nil, err)
			return
		}
		if !yield((*State)(r.inner().StateOf(p.Network, p.Moment(), p.Faults()...)), nil) {
			return
		}
		for step, err := range p.Steps(ctx, playback.Moment(until)) {
			if err != nil {
				yield(nil, err)
			} else if len(step.Changes) > 0 && !yield((*State)(r.inner().StateOf(p.Network, step.Moment, p.Faults()...)), nil) {
				return
			}
		}
	}
}
