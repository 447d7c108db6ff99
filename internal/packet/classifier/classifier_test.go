package classifier

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/med/med/internal/packet/flow"
)

var testFields = []flow.Field{flow.IPDst, flow.EthDst, flow.InPort, flow.Reg0}

func randomMatch(r *rand.Rand) flow.Match {
	var m flow.Match
	for _, f := range testFields {
		if r.IntN(2) == 0 {
			m.Set(f, flow.Uint(r.Uint64N(8)), flow.Uint(r.Uint64N(8)))
		}
	}
	return m
}

func TestAgreesWithAList(t *testing.T) {
	for seed := range uint64(5) {
		r := rand.New(rand.NewPCG(seed, 0))
		var x Index[int]
		held := map[int]flow.Match{}
		for step := range 600 {
			item := r.IntN(300)
			if m, ok := held[item]; ok {
				x.Remove(m, item)
				delete(held, item)
			} else {
				held[item] = randomMatch(r)
				x.Insert(held[item], item)
			}
			if step%100 == 0 { // emptying the original must leave its clone alone
				original := x
				x = original.Clone()
				for item, m := range held {
					original.Remove(m, item)
				}
			}
			if step%100 == 50 { // one that is built at once must go on like any other
				x = Build(slices.Sorted(maps.Keys(held)), func(item int) flow.Match { return held[item] })
			}
			query := randomMatch(r)
			header := query.Header()
			check := func(what string, got []int, keep func(flow.Match) bool) {
				want := slices.DeleteFunc(slices.Sorted(maps.Keys(held)), func(item int) bool { return !keep(held[item]) })
				if slices.Sort(got); !slices.Equal(got, want) || x.Len() != len(held) {
					t.Fatalf("seed %d, step %d: %s gave %v, want %v", seed, step, what, got, want)
				}
			}
			check("All", slices.Collect(x.All()), func(flow.Match) bool { return true })
			check("Exactly", slices.Collect(x.Exactly(query)), query.Equal)
			check("Overlapping", x.Overlapping(query), query.Overlaps)
			var tried []int
			if x.AnyOverlapping(query, func(item int) bool { tried = append(tried, item); return false }) || x.AnyOverlapping(query, nil) != (tried != nil) {
				t.Fatalf("seed %d, step %d: AnyOverlapping tried %v", seed, step, tried)
			}
			check("AnyOverlapping", tried, query.Overlaps)
			check("AppendMeeting", x.AppendMeeting(nil, &header, &flow.Header{}), func(m flow.Match) bool { return m.Holds(&header) })
		}
	}
}
