package web

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/med/med/internal/app/eventlog"
	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/phrase"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/check"
	"github.com/med/med/internal/verdict/races"
	"github.com/med/med/internal/verdict/reach"
)

// What one answer holds at most of a long list. The page says how many more there are.
const (
	maxFindings     = 500
	maxDestinations = 100
	maxBarriers     = 12
)

// A finding is a verdict's finding as the page and the report show it.
type finding struct {
	verdict.Finding
	// Key names it in an address. It is the same in every run.
	Key string `json:"key"`
	// Harm says who lost what, and for how long. Harms has a sentence for each group of its impact.
	Harm  string   `json:"harm"`
	Harms []string `json:"harms"`
	// Packets are its destinations as a person would write them, the first of DestinationCount.
	Packets          []string `json:"packets"`
	DestinationCount int      `json:"destination_count"`
	// Expiry says that the cause set a timeout, and that the finding began when that ran out.
	Expiry bool `json:"expiry"`
	// Barriers are the requests and replies among a race's messages.
	Barriers []eventlog.Entry `json:"barriers,omitempty"`

	// hurt names both ends of the connections that it broke.
	hurt []string
}

func newFinding(f verdict.Finding) finding {
	shown := finding{Finding: f, Key: cmp.Or(f.ID, verdict.IDOf(&f)), Harms: []string{}, Expiry: strings.HasPrefix(f.Cause.Text, cause.Expired)}
	hurt := map[string]bool{}
	shown.Impact = nil
	for _, impact := range f.Impact {
		for _, name := range slices.Concat(impact.From, impact.To) {
			hurt[name] = true
		}
		shown.Harms = append(shown.Harms, phrase.Impact(impact))
		impact.From, impact.To = impact.From[:min(len(impact.From), 1)], impact.To[:min(len(impact.To), 2)] // the page needs only a pair to try
		shown.Impact = append(shown.Impact, impact)
	}
	if shown.hurt = reach.SortNames(slices.Collect(maps.Keys(hurt))); len(f.Impact) > 0 {
		shown.Harm = phrase.Harm(f)
	}
	packets := verdict.DescribePrefixes(f.Destinations)
	shown.Destinations, shown.Packets, shown.DestinationCount = nil, append([]string{}, packets[:min(len(packets), maxDestinations)]...), len(packets)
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
	// earlier holds the findings of history that was dropped, which no new check finds again.
	earlier []finding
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

// begin clears the board for a check of what a source holds from a time on.
func (b *board) begin(start time.Time) {
	b.update(func(v *tally) {
		b.earlier = slices.DeleteFunc(slices.Clone(v.Findings), func(f finding) bool { return f.Until == nil || f.Until.After(start) })
		*v = tally{State: "running", Findings: b.earlier, Notes: []string{}}
	})
}

// conclude shows the result of a whole check. After an error, what was found before it stays.
func (b *board) conclude(findings []finding, notes []string, err error) {
	b.update(func(v *tally) {
		if err != nil {
			v.State, v.Error = "failed", err.Error()
			return
		}
		findings = slices.Concat(b.earlier, findings)
		kept := min(len(findings), maxFindings)
		*v = tally{State: "done", Progress: 1, Findings: append([]finding{}, findings[:kept]...), Omitted: len(findings) - kept, Notes: notes}
	})
}

// check fills the board of findings until the recording ends, and returns the last event that it saw.
// It tells caughtUp each time that it has read a growing trace to its end.
func (s *Server) check(ctx context.Context, caughtUp func(last uint64)) (last uint64, err error) {
	source, release, err := s.own(ctx)
	if err != nil {
		s.findings.conclude(nil, nil, err)
		return s.recorder.read().last, err
	}
	defer release()
	s.findings.begin(source.Start)
	wait := func() (bool, error) {
		if s.recorder.read().live() {
			s.findings.setState("following")
			caughtUp(source.Last)
		}
		for ; ; pause(ctx, askEvery/2) {
			switch news := s.recorder.read(); {
			case ctx.Err() != nil:
				return false, ctx.Err()
			case news.State == frozen:
			case news.replaced || news.last > source.Last:
				_, err := store.StatusOf(source.Source)
				if err == nil {
					err = source.Grow(ctx)
				}
				if !errors.Is(err, tracefile.ErrFrozen) {
					return err == nil, err
				}
			case !news.live():
				return false, nil
			}
		}
	}
	report, err := check.Follow(ctx, source.Recording, check.Options{Policy: s.options.Policy, Progress: s.findings.progress}, wait, s.findings.post)
	if !lostTrack(err) {
		findings := make([]finding, len(report.Findings))
		for i, f := range report.Findings {
			findings[i] = newFinding(f)
		}
		s.findings.conclude(findings, report.Notes, err)
	}
	return source.Last, err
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
			race.Key = "race-" + race.Key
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
	news, checked := make(chan uint64, 1), make(chan struct{}, 1)
	announce := func(last uint64) {
		select {
		case <-news: // it is out of date
		default:
		}
		news <- last
	}
	s.work.Go(func() {
		defer close(news)
		for {
			last, err := s.check(ctx, announce)
			if lostTrack(err) && ctx.Err() == nil {
				continue
			}
			select {
			case checked <- struct{}{}:
			default:
			}
			if announce(last); !s.awaitRestart(ctx, last, err != nil) {
				return
			}
		}
	})
	var searched uint64
	for last := range news {
		if last == searched && s.races.read().State != "waiting" {
			continue
		}
		began := time.Now()
		s.races.setState("running")
		races, err := s.searchRaces(ctx)
		s.races.conclude(races, []string{}, err)
		searched = last
		select {
		case <-checked:
		case <-ctx.Done():
		case <-time.After(max(leastRest, restFactor*time.Since(began))):
		}
	}
}

// awaitRestart reports whether a recorder has taken the trace up again since an event.
func (s *Server) awaitRestart(ctx context.Context, last uint64, failed bool) bool {
	for ; ctx.Err() == nil && s.recorder.read().State != ""; pause(ctx, askEvery) {
		news := s.recorder.read()
		if failed = failed && news.live(); !failed && news.State != frozen && (news.live() || news.last != last) {
			return true
		}
	}
	return false
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
