// Package timeline moves a network's state back and forth through a recording. It keeps the changes
// that it has played, so a short move costs only the changes between its ends.
package timeline

import (
	"context"
	"slices"
	"time"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

// memory is the number of steps that are kept behind the present, and that are read ahead of it.
const memory = 200_000

// A Timeline is not safe for concurrent use.
type Timeline struct {
	recording *playback.Recording
	player    *playback.Player
	// base is where the first of steps starts. The player stands after the last.
	base  playback.Moment
	first faultSet
	steps []step
	done  int // the steps that the network shows
	now   playback.Moment
	// touched holds the nodes that have changed since the last Mark.
	touched map[*model.Node]bool
}

// A step is one that changed the state or the faults, or that has a sample.
type step struct {
	time    time.Time
	event   uint64 // zero if every event at its time comes after it, or is part of it
	changes []model.Change
	faults  *faultSet // as they are after it
	sample  *store.Event
}

// A faultSet is the faults in force at a time, each with how long it may still last.
type faultSet struct {
	time   time.Time
	faults []network.Fault
}

// New returns a timeline that stands nowhere until its first Move.
func New(recording *playback.Recording) *Timeline {
	return &Timeline{recording: recording, touched: map[*model.Node]bool{}}
}

// Network returns the state at Now. A Move changes it in place, or replaces it.
func (t *Timeline) Network() *model.Network { return t.player.Network }

// Now returns the moment of the last Move.
func (t *Timeline) Now() playback.Moment { return t.now }

// Untouched reports whether a node of Network is surely as it was at the last Mark.
func (t *Timeline) Untouched(n *model.Node) bool { return !t.touched[n] }

// Mark starts the record that Untouched answers from.
func (t *Timeline) Mark() { clear(t.touched) }

func (t *Timeline) touch(changes []model.Change) []model.Change {
	for _, c := range changes {
		t.touched[c.Node] = true
	}
	return changes
}

func (s *step) within(m playback.Moment) bool {
	return s.time.Before(m.Time) || s.time.Equal(m.Time) && (m.Event == 0 || s.event <= m.Event)
}

// Move goes to a moment. After an error it stands nowhere.
func (t *Timeline) Move(ctx context.Context, to playback.Moment) (err error) {
	defer func() {
		if err != nil {
			t.player = nil
		}
	}()
	if to, err = t.recording.Resolve(to); err != nil {
		return err
	}
	if t.player == nil || to.Before(t.base) {
		if err := t.restart(ctx, to); err != nil {
			return err
		}
	}
	if n := len(t.steps); n == 0 || t.steps[n-1].within(to) {
		whole, err := t.read(ctx, to)
		if err == nil && !whole { // so far ahead that a checkpoint is nearer
			err = t.restart(ctx, to)
		}
		if err != nil {
			return err
		}
	}
	done, _ := slices.BinarySearchFunc(t.steps, to, func(s step, to playback.Moment) int {
		if s.within(to) {
			return -1
		}
		return 1
	})
	t.show(done)
	t.now = to
	t.forget()
	return nil
}

// restart begins a short recording at its start, so that going back is as quick as going on.
func (t *Timeline) restart(ctx context.Context, to playback.Moment) (err error) {
	if t.player == nil && t.recording.Last-t.recording.First < memory/2 {
		t.player, t.base = t.recording.Begin(), playback.Moment{Time: time.Unix(0, 0)}
	} else if t.player, err = t.recording.Seek(ctx, to); err != nil {
		return err
	} else {
		t.base = to
	}
	t.first, t.steps, t.done = faultSet{t.player.Moment().Time, t.player.Faults()}, nil, 0
	return nil
}

// read plays on towards a moment, and reports whether it got there.
func (t *Timeline) read(ctx context.Context, until playback.Moment) (whole bool, err error) {
	t.show(len(t.steps))
	faults := t.faultsAfter(len(t.steps))
	limit := len(t.steps) + memory
	for s, err := range t.player.Steps(ctx, until) {
		if err != nil {
			return false, err
		}
		next := step{time: s.Moment.Time, changes: t.touch(s.Changes)}
		if !s.Snapshot {
			next.event = s.Event.ID
		}
		if s.Cause == playback.Faulted {
			faults = &faultSet{s.Moment.Time, t.player.Faults()}
		} else if s.Event.Kind == store.Sample {
			next.sample = new(s.Event)
		} else if len(s.Changes) == 0 {
			continue
		}
		next.faults = faults
		if t.steps, t.done = append(t.steps, next), t.done+1; len(t.steps) >= limit {
			return false, nil
		}
	}
	return true, nil
}

// show undoes or redoes steps until the network shows just so many.
func (t *Timeline) show(done int) {
	for ; t.done > done; t.done-- {
		model.Undo(t.touch(t.steps[t.done-1].changes))
	}
	for ; t.done < done; t.done++ {
		model.Redo(t.touch(t.steps[t.done].changes))
	}
}

func (t *Timeline) forget() {
	if drop := t.done - memory; drop > memory/2 {
		last := t.steps[drop-1]
		t.base, t.first = playback.Moment{Time: last.time.Add(1)}, *last.faults
		t.steps, t.done = slices.Clone(t.steps[drop:]), t.done-drop
	}
}

func (t *Timeline) faultsAfter(steps int) *faultSet {
	if steps == 0 {
		return new(t.first)
	}
	return t.steps[steps-1].faults
}

// Faults returns the faults that are in force now, each with how long it may still last.
func (t *Timeline) Faults() (faults []network.Fault) {
	set := t.faultsAfter(t.done)
	for _, f := range set.faults {
		lasts := f.For
		if f.For -= network.Duration(t.now.Time.Sub(set.time)); f.For > 0 || lasts == 0 {
			faults = append(faults, f)
		}
	}
	return faults
}

// Next returns the time of the first thing to happen after Now, or that of until if it is sooner.
func (t *Timeline) Next(ctx context.Context, until playback.Moment) (time.Time, error) {
	if done := t.done; done == len(t.steps) {
		if _, err := t.read(ctx, until); err != nil {
			t.player = nil
			return time.Time{}, err
		}
		t.show(done)
	}
	next := until.Time
	if t.done < len(t.steps) && t.steps[t.done].time.Before(next) {
		next = t.steps[t.done].time
	}
	for _, f := range t.Faults() {
		if end := t.now.Time.Add(time.Duration(f.For)); f.For > 0 && end.Before(next) {
			next = end
		}
	}
	return next, nil
}

// Samples returns the sample events that came after a moment, up to Now.
func (t *Timeline) Samples(after playback.Moment) (samples []*store.Event) {
	for i := t.done - 1; i >= 0 && !t.steps[i].within(after); i-- {
		if t.steps[i].sample != nil {
			samples = append(samples, t.steps[i].sample)
		}
	}
	slices.Reverse(samples)
	return samples
}
