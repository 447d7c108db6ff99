package web

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
)

const (
	// askEvery is how often the trace is asked how its recorder stands.
	askEvery = 250 * time.Millisecond
	// frozenAfter is how long a recorder may leave that question open.
	frozenAfter = 2 * time.Second
	frozen      = "frozen"
)

// A recorderState is what the page says of a trace's recorder.
type recorderState struct {
	// State is "recording", "frozen", "stopped" (in good order) or "killed". It is empty if there never was one.
	State string `json:"state"`
	// Quiet is the time up to which the trace has all that was seen.
	Quiet time.Time `json:"quiet,omitzero"`
	// Machines are a fleet's, or the sources of a single recorder.
	Machines []tracefile.SourceStatus `json:"machines,omitempty"`
	// Error says why the trace cannot be followed.
	Error string `json:"error,omitempty"`

	last     uint64 // the id of the trace's last event
	replaced bool   // another trace has taken its name
}

// live reports whether more events may come from this recorder.
func (r recorderState) live() bool { return r.State == string(store.Recording) || r.State == frozen }

// unheard returns the machines that send nothing now.
func (r recorderState) unheard() (machines []string) {
	for _, m := range r.Machines {
		if m.Down != "" {
			machines = append(machines, m.Name)
		}
	}
	return machines
}

// A listener keeps the last word of a recorder. Reading that never waits for the recorder.
type listener struct {
	mu    sync.Mutex
	state recorderState
	asked time.Time // zero unless a question is open
}

func (l *listener) read() recorderState {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.state
	if state.live() && !l.asked.IsZero() && time.Since(l.asked) > frozenAfter {
		state.State = frozen
	}
	if state.State != string(store.Recording) {
		state.Machines = nil
	}
	return state
}

// ask asks once. A frozen recorder holds it up for many seconds.
func (l *listener) ask(source store.Source) {
	l.mu.Lock()
	l.asked = time.Now()
	l.mu.Unlock()
	status, err := store.StatusOf(source)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.asked, l.state.replaced, l.state.Error = time.Time{}, errors.Is(err, store.ErrReplaced), ""
	switch {
	case l.state.replaced:
	case errors.Is(err, tracefile.ErrFrozen):
		l.state.State = frozen
	case err != nil:
		l.state.Error = err.Error()
	case status.IsZero() && l.state.State != "":
		l.state = recorderState{State: string(store.Stopped), last: status.Last}
	default:
		l.state = recorderState{State: string(status.State), Quiet: status.Quiet, Machines: status.Sources, last: status.Last}
	}
}

func lostTrack(err error) bool {
	return errors.Is(err, store.ErrDropped) || errors.Is(err, store.ErrReplaced)
}

// listen asks after the recorder until ctx ends. One that has stopped may start again.
func (s *Server) listen(ctx context.Context) {
	for ; ctx.Err() == nil; pause(ctx, askEvery) {
		s.recorder.ask(s.published.Load().events)
	}
}

// follow takes in a trace's new events until ctx ends.
func (s *Server) follow(ctx context.Context) {
	for ; ctx.Err() == nil; pause(ctx, askEvery/2) {
		news := s.recorder.read()
		if news.State == frozen || !news.replaced && news.last <= s.published.Load().Last {
			continue
		}
		s.front.mu.Lock()
		err := s.front.catchUp(ctx)
		s.publish(err)
		s.front.mu.Unlock()
		if err != nil {
			pause(ctx, time.Second)
		}
	}
}
