// Package playback turns events into the states of a network.
//
// It reads a source twice. The survey finds what holds for the whole recording: its nodes, links and
// hosts, and which messages were refused. A Player then steps through the events, and keeps a
// model.Network in the state that they lead to. An Indexer stores the survey and checkpoints in a
// trace while it is written, so that neither pass need start from the beginning.
package playback

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

// Options adjust Open.
type Options struct {
	// Topology adds links and hosts to those discovered. Its ports may be names.
	Topology network.Topology
	// Growing says that the source is being recorded, so that Topology may name what is yet to come.
	Growing bool
	// Progress, if set, is called now and then during a long survey or seek, with the number of
	// events read and the number to read, which is zero if unknown.
	Progress func(done, total int64)
}

// A Recording is a source with its survey. Its methods may run at the same time, except Extend.
type Recording struct {
	Source store.Source
	Summary

	handle    Handle
	options   Options
	survey    *survey
	databases databases
	wiring    *wiring // replaced by each Extend that finds events
}

// A Summary is the outline of a recording.
type Summary struct {
	Start, End  time.Time
	First, Last uint64 // event ids
	// Cut, if not zero, is the event at Start. Those before it are excerpts of dropped history.
	Cut uint64
	// Counts has the number of events of each kind, by the names that KindOf gives.
	Counts map[string]int64
	// Gaps holds the first of GapCount gaps.
	Gaps     []Gap
	GapCount int
}

// A Gap is something that the monitor missed.
type Gap struct {
	Event  uint64    `json:"event"`
	Time   time.Time `json:"time"`
	Node   string    `json:"node"`
	Reason string    `json:"reason"`
	Bytes  int64     `json:"bytes,omitempty"`
	// Harmless says that no update can have been among what was missed.
	Harmless bool `json:"harmless"`
}

// A TopologyError says that the topology given to Open does not fit the source.
type TopologyError struct{ error }

// Open surveys a source, or takes the survey from its cache.
func Open(ctx context.Context, source store.Source, options Options) (*Recording, error) {
	r := &Recording{Source: source, options: options, survey: loadSurvey(store.CacheOf(source))}
	r.handle.recording = r
	if _, err := r.Extend(ctx); err != nil {
		return nil, err
	}
	return r, nil
}

// Extend surveys the events that a growing source has gained, and reports whether there were any.
// Players go on from where they stand. To follow a source that does not grow by itself, such as a
// store.Reader, first set Source to a later opening of it.
func (r *Recording) Extend(ctx context.Context) (bool, error) {
	s, last := r.survey, r.survey.Last
	if err := r.read(ctx); err != nil {
		return false, err
	}
	if s.Last == last && r.wiring != nil {
		return false, nil
	}
	s.settle()
	if err := r.readDatabases(ctx); err != nil {
		return false, err
	}
	w, err := s.wire(r.options.Topology, r.options.Growing)
	if err != nil {
		return false, &TopologyError{err}
	}
	r.wiring, r.Summary = w, s.Summary
	r.Counts, r.Gaps = maps.Clone(s.Counts), slices.Clip(s.Gaps)
	return s.Last != last, nil
}

// read gives the survey the events that it has not seen.
func (r *Recording) read(ctx context.Context) error {
	s := r.survey
	var total int64
	if spanned, ok := r.Source.(interface{ Span() store.Span }); ok {
		if total = int64(spanned.Span().Last - s.Last); total <= 0 {
			return nil
		}
	}
	pace := pacer{progress: r.options.Progress, total: total}
	for e, err := range store.Unencoded(r.Source, s.resumeAfter()) {
		if err == nil {
			err = pace.tick(ctx)
		}
		if err == nil {
			err = s.add(&e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A pacer looks at the context and reports progress once in many events.
type pacer struct {
	progress    func(done, total int64)
	done, total int64
}

func (p *pacer) tick(ctx context.Context) error {
	const every = 1 << 12
	if p.done++; p.done%every != 1 {
		return nil
	}
	if p.progress != nil {
		p.progress(p.done, p.total)
	}
	return ctx.Err()
}

// Nodes returns the nodes in the order of their Index.
func (r *Recording) Nodes() []network.Node {
	nodes := []network.Node{}
	w := model.NewNetwork()
	for _, facts := range r.survey.Nodes {
		nodes = append(nodes, facts.addTo(w).Describe())
	}
	return nodes
}

// Refused returns the error that a switch answered an event's message with, or "".
func (r *Recording) Refused(event uint64) string { return r.survey.Refusals[event] }

// RefusedCount returns how many messages were refused.
func (r *Recording) RefusedCount() int { return len(r.survey.Refusals) }

// Notes says what the survey assumed or could not make out.
func (r *Recording) Notes() []string {
	return slices.Concat(r.survey.Notes, r.survey.Late.notes(), r.wiring.notes)
}

// Begin returns a player that stands before the first event, where every node is absent.
func (r *Recording) Begin() *Player {
	p := newPlayer(r.survey)
	p.recording, p.at.Time = r, r.Start
	p.revise()
	return p
}

// Seek returns a player that stands at a moment.
func (r *Recording) Seek(ctx context.Context, at Moment) (*Player, error) {
	at, err := r.Resolve(at)
	if err != nil {
		return nil, err
	}
	p := r.survey.nearestCheckpoint(store.CacheOf(r.Source), at)
	if p.recording = r; p.Event == 0 {
		p.at.Time = at.Time
		if r.Start.Before(at.Time) {
			p.at.Time = r.Start
		}
	}
	p.revise()
	p.progress = r.options.Progress
	err = p.Advance(ctx, at)
	if p.progress = nil; err != nil {
		return nil, err
	}
	return p, nil
}
