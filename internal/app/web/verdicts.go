package web

import (
	"context"
	"fmt"
	"hash/fnv"
	"slices"
	"sync"
	"time"

	"github.com/med/med/internal/app/eventlog"
	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
	"github.com/med/med/internal/verdict/races"
)

// What one answer holds at most of a long list. The page says how many more there are.
const (
	maxFindings     = 500
	maxDestinations = 100
	maxBarriers     = 12
)

// A finding is a debugger's finding as the page shows it.
type finding struct {
	verdict.Finding
	// Key names it in an address. It is the same in every run.
	Key              string `json:"key"`
	DestinationCount int    `json:"destination_count"`
	// Barriers are the requests and replies among a race's messages.
	Barriers []eventlog.Entry `json:"barriers,omitempty"`
}

func newFinding(f verdict.Finding) finding {
	hash := fnv.New32a()
	fmt.Fprintln(hash, f.From.UnixNano(), f.Cause.Event, f.Cause.Node, f.Witness.Node, f.Witness.Packet, f.Witness.Order, f.Reason)
	shown := finding{Finding: f, Key: fmt.Sprintf("%s-%08x", f.Kind, hash.Sum32()), DestinationCount: len(f.Destinations)}
	shown.Destinations = f.Destinations[:min(len(f.Destinations), maxDestinations)]
	return shown
}

// A tally is what a check has found so far.
type tally struct {
	// State is "waiting", "running", "following" (it has caught up with a recording), "done" or "failed".
	State string `json:"state"`
	Error string `json:"error,omitempty"`
	// Progress runs from 0 to 1.
	Progress float64   `json:"progress"`
	Findings []finding `json:"findings"`
	// Omitted counts the findings that the list has no room for.
	Omitted int      `json:"omitted"`
	Notes   []string `json:"notes"`
}

// A board holds a verdict that one goroutine writes while others read it.
type board struct {
	mu    sync.Mutex
	tally tally // its lists are replaced, never changed
}

func newBoard() *board {
	return &board{tally: tally{State: "waiting", Findings: []finding{}, Notes: []string{}}}
}

func (b *board) read() tally {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.tally
}

func (b *board) update(change func(*tally)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.tally)
}

func (b *board) setState(state string) { b.update(func(v *tally) { v.State = state }) }

func (b *board) progress(done, total int64) {
	b.update(func(v *tally) { v.Progress = float64(done) / float64(max(total, 1)) })
}

// post shows a finding that has opened or closed. In a full list, the oldest that is over makes room.
func (b *board) post(found verdict.Finding) {
	f := newFinding(found)
	b.update(func(v *tally) {
		list := slices.Clone(v.Findings)
		if i := slices.IndexFunc(list, func(old finding) bool { return old.Key == f.Key }); i >= 0 {
			list[i] = f
		} else if f.Until == nil || v.Omitted == 0 {
			list = append(list, f)
		}
		if len(list) > maxFindings {
			i := max(0, slices.IndexFunc(list, func(old finding) bool { return old.Until != nil }))
			list, v.Omitted = slices.Delete(list, i, i+1), v.Omitted+1
		}
		v.Findings = list
	})
}

// conclude shows the result of a whole check. After an error, what was found before it stays.
func (b *board) conclude(findings []finding, notes []string, err error) {
	b.update(func(v *tally) {
		if err != nil {
			v.State, v.Error = "failed", err.Error()
			return
		}
		kept := min(len(findings), maxFindings)
		*v = tally{State: "done", Progress: 1, Findings: append([]finding{}, findings[:kept]...), Omitted: len(findings) - kept, Notes: notes}
	})
}

// own returns a source that a check may read while the viewer's grows, and what releases it.
func (s *Server) own(ctx context.Context) (*load.Source, func(), error) {
	if !s.growing {
		return s.viewer.Source, func() {}, nil
	}
	source, err := s.options.Reopen(ctx)
	return source, func() { source.Close() }, err
}

// check fills the board of findings, and tells caughtUp each time that it has read a trace to its last event.
func (s *Server) check(ctx context.Context, caughtUp func(last uint64)) (verdict.Report, error) {
	source, release, err := s.own(ctx)
	if err != nil {
		return verdict.Report{}, err
	}
	defer release()
	s.findings.setState("running")
	wait := func() (more bool, err error) {
		if !s.growing {
			return false, nil
		}
		s.findings.setState("following")
		caughtUp(source.Last)
		if more, err = source.Await(ctx); more {
			pause(ctx, growEvery)
			err = source.Grow(ctx)
		}
		return more, err
	}
	return check.Follow(ctx, source.Recording, check.Options{Policy: s.options.Policy, Progress: s.findings.progress}, wait, s.findings.post)
}

// searchRaces returns the races that did not happen. Those that did are findings already.
func (s *Server) searchRaces(ctx context.Context) ([]finding, error) {
	source, release, err := s.own(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	if source.Start.Equal(source.End) { // a snapshot has no messages to reorder
		return nil, nil
	}
	options := check.Options{Policy: s.options.Policy, Progress: s.races.progress}
	report, err := races.Recording(ctx, source.Recording, races.Options{Options: options})
	var races []finding
	for _, f := range report.Findings {
		if race := newFinding(f); err == nil && (f.Race != nil && !f.Happened || f.Race == nil && !s.isFinding(race.Key)) {
			race.Barriers, err = barriersOf(ctx, source, f)
			races = append(races, race)
		}
	}
	return races, err
}

func (s *Server) isFinding(key string) bool {
	return slices.ContainsFunc(s.findings.read().Findings, func(f finding) bool { return f.Key == key })
}

func barriersOf(ctx context.Context, source *load.Source, f verdict.Finding) ([]eventlog.Entry, error) {
	if f.Race == nil || len(f.Concurrent) == 0 {
		return nil, nil
	}
	first, last := f.Concurrent[0], f.Concurrent[len(f.Concurrent)-1]
	filter := eventlog.Filter{
		Since: playback.Moment{Time: first.Time, Event: first.Event}, Until: playback.Moment{Time: last.Time.Add(races.DefaultSettle)},
		Kinds: []string{"barrier_request", "barrier_reply"},
	}
	for _, message := range f.Concurrent {
		filter.Nodes = append(filter.Nodes, message.Node)
	}
	entries, err := eventlog.Entries(ctx, source.Recording, filter)
	if err != nil {
		return nil, err
	}
	var barriers []eventlog.Entry
	for entry, err := range entries {
		if err != nil || len(barriers) == maxBarriers {
			return barriers, err
		}
		barriers = append(barriers, entry)
	}
	return barriers, nil
}

// judge runs the check, and then the search for races. On a recording in progress that search
// starts afresh each time, so it rests for most of the time.
func (s *Server) judge(ctx context.Context) {
	const restFactor, leastRest = 10, 2 * time.Second
	news, checked := make(chan uint64, 1), make(chan struct{})
	var reached uint64
	announce := func(last uint64) {
		select {
		case <-news: // it is out of date
		default:
		}
		reached = last
		news <- last
	}
	s.work.Go(func() {
		report, err := s.check(ctx, announce)
		findings := make([]finding, len(report.Findings))
		for i, f := range report.Findings {
			findings[i] = newFinding(f)
		}
		s.findings.conclude(findings, report.Notes, err)
		close(checked)
		announce(reached)
		close(news)
	})
	var searched uint64
	for last := range news {
		if last <= searched && s.races.read().State != "waiting" {
			continue
		}
		began := time.Now()
		s.races.setState("running")
		races, err := s.searchRaces(ctx)
		s.races.conclude(races, []string{}, err)
		searched = last
		select {
		case <-checked:
		case <-time.After(max(leastRest, restFactor*time.Since(began))):
		}
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
