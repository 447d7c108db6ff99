package rehearsal

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
)

func TestMinimizeLeavesJustWhatIsNeeded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		list := make([]int, rapid.IntRange(1, 200).Draw(t, "length"))
		for i := range list {
			list[i] = i
		}
		needed := slices.Sorted(slices.Values(rapid.SliceOfNDistinct(rapid.SampledFrom(list), 0, min(4, len(list)), rapid.ID).Draw(t, "needed")))
		got, _ := minimize(list, func(lists [][]int) (int, error) {
			return slices.IndexFunc(lists, func(l []int) bool {
				return !slices.ContainsFunc(needed, func(n int) bool { return !slices.Contains(l, n) })
			}), nil
		})
		if !slices.Equal(got, needed) {
			t.Fatalf("got %v", got)
		}
	})
}

// shrinkWith shrinks 40 events, with a lab in which the finding shows when shows says so.
func shrinkWith(ctx context.Context, t *testing.T, shows func(s Stage, ids []uint64) bool) (ids []uint64, best Shrunk) {
	script := &Script{start: new(playback.Recording).StateOf(nil, playback.Moment{})}
	for id := range uint64(40) {
		script.Events = append(script.Events, Event{ID: id})
	}
	idsOf := func(events []Event) (ids []uint64) {
		for _, e := range events {
			ids = append(ids, e.ID)
		}
		return ids
	}
	var mu sync.Mutex
	k := &shrinker{script: script, labs: 1, progress: func(int, int) {}}
	k.play = func(s *Stage, _ context.Context, script *Script) (*Result, error) {
		mu.Lock()
		defer mu.Unlock()
		// Another finding is always there, and must not be taken for the first.
		result := &Result{played: make([]time.Time, len(script.Events))}
		if shows(*s, idsOf(script.Events)) {
			result.Findings = append(result.Findings, verdict.Finding{Kind: verdict.KindLoop, Nodes: []string{"s1"}})
		}
		if len(script.Events) < 40 {
			result.Findings = append(result.Findings, verdict.Finding{Kind: verdict.KindLoop, Nodes: []string{"s2"}})
		}
		return result, nil
	}
	best, err := k.run(ctx)
	if err != nil {
		t.Fatal(err)
	}
	return idsOf(best.Trigger), best
}

func hasBoth(ids []uint64) bool { return slices.Contains(ids, 7) && slices.Contains(ids, 31) }

func TestAnUncertainBugIsTriedAgain(t *testing.T) {
	exact := 0
	for seed := range uint64(50) {
		dice := rand.New(rand.NewPCG(seed, 1))
		ids, best := shrinkWith(t.Context(), t, func(_ Stage, ids []uint64) bool { return hasBoth(ids) && dice.IntN(2) == 0 })
		if best.Trigger != nil && !hasBoth(ids) {
			t.Errorf("seed %d: %v cannot give the finding", seed, ids)
		}
		if len(ids) == 2 {
			exact++
		}
	}
	if exact < 40 {
		t.Errorf("a bug that shows every other time was shrunk to its events in only %d of 50 searches", exact)
	}
}

func TestSkippingIdleTimeNeitherMakesNorHidesAFinding(t *testing.T) {
	if ids, _ := shrinkWith(t.Context(), t, func(s Stage, ids []uint64) bool { return s.SkipIdle && hasBoth(ids) }); ids != nil {
		t.Errorf("a finding that real time does not show was shrunk to %v", ids)
	}
	if ids, _ := shrinkWith(t.Context(), t, func(s Stage, ids []uint64) bool { return !s.SkipIdle && hasBoth(ids) }); len(ids) != 2 {
		t.Errorf("a finding that needs real time was shrunk to %v", ids)
	}
}

func TestAnInterruptGivesTheBestSoFar(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	ids, best := shrinkWith(ctx, t, func(_ Stage, ids []uint64) bool {
		if len(ids) < 15 {
			interrupt()
		}
		return hasBoth(ids)
	})
	if !best.Interrupted || !hasBoth(ids) || len(ids) == 40 {
		t.Errorf("%v, %+v", ids, best)
	}
}
