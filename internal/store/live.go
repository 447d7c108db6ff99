package store

import (
	"time"

	"github.com/med/med/internal/store/tracefile"
)

// What recorders, and those who follow them, need of a trace. These are functions, since the methods
// of Reader and Writer are public.

// A State says what became of a trace's recorder.
type State string

// The states. A trace that was imported, or written by the first release, has none.
const (
	Recording State = "recording"
	Stopped   State = "stopped" // in good order
	Killed    State = "killed"  // or its machine went down
)

// A Status is how a trace stands.
type Status struct {
	State State `json:"state"`
	// Quiet is the time up to which the trace has all that was seen.
	Quiet time.Time `json:"quiet_until,omitzero"`
	// Sources are known only while it is being recorded.
	Sources []tracefile.SourceStatus `json:"sources,omitzero"`
	// Last is the ID of the last event.
	Last uint64 `json:"-"`
}

// IsZero reports whether the trace had no recorder.
func (s Status) IsZero() bool { return s.State == "" }

// StatusOf returns how a reader's trace stands now. That of any other source is zero.
func StatusOf(source Source) (Status, error) {
	r, ok := source.(*Reader)
	if !ok {
		return Status{}, nil
	}
	reply, err := r.client.Ask(tracefile.Request{Op: tracefile.ReadStatus})
	if err == nil && reply.Header.Identity != r.header.Identity {
		err = ErrReplaced
	}
	status := Status{Sources: reply.Sources, Last: reply.Header.Last}
	if reply.Progress.Quiet != 0 {
		status.State, status.Quiet = Stopped, timeOf(max(reply.Progress.Quiet, reply.Header.End))
	}
	if reply.Live {
		status.State = Recording
	} else if reply.Progress.Open {
		status.State = Killed
	}
	return status, named(r.path, err)
}

// DroppedThrough returns the ID of the last event that a trace has dropped, or zero. The events up
// to there only stand in for the state that the dropped ones led to.
func DroppedThrough(source Source) uint64 {
	if r, ok := source.(*Reader); ok {
		return r.header.Base
	}
	return 0
}

// Commit puts events on disk together with marks, all or nothing. Unless marks is nil it writes even
// with no events, which keeps the file's [tracefile.Progress].
func Commit(w *Writer, events []Event, marks tracefile.Marks) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.buffer(events); err != nil {
		w.forgetPending()
		return named(w.path, err)
	}
	return named(w.path, w.flush(marks))
}

// SetClock gives the events that other processes append the recorder's machine, and the correction
// that it makes to that machine's clock.
func SetClock(w *Writer, machine string, offset time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.clock = clock{machine: machine, offset: offset}
}

// Renew goes on in a new file if the writer's was deleted, truncated or replaced. It then returns
// what happened, in words.
func Renew(w *Writer) (news string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	why := w.file.Displaced()
	if why == nil {
		return "", nil
	}
	news = named(w.path, why).Error()
	aside, err := w.file.Renew()
	if w.forgetPending(); aside != "" {
		news += ", and what had its name is now " + aside
	}
	return news, named(w.path, err)
}
