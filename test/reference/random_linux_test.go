package reference

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
)

// A dice makes the random decisions of one seed.
type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// between includes both ends.
func (d dice) between(low, high int) int { return low + d.IntN(high-low+1) }

func (d dice) word(words ...string) string { return pick(d, words) }

func pick[T any](d dice, items []T) T { return items[d.IntN(len(items))] }

func setting(t *testing.T, name string, usual int) int {
	text := os.Getenv(name)
	if text == "" {
		return usual
	}
	n, err := strconv.Atoi(text)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return n
}

// A tally counts the packets of a comparison by how they ended.
type tally map[string]int

// overSeeds runs a subtest for each seed, until they have tried enough packets. Each tries perSeed.
// The run fails unless each of the wanted kinds of answer came up, and unknown hardly ever.
func overSeeds(t *testing.T, usual, perSeed int, wanted []string, run func(*testing.T, dice, tally)) {
	first, packets, counts := setting(t, "MED_SEED", 1), setting(t, "MED_PACKETS", usual), tally{}
	const mostFailures = 3
	for seed, failures := first, 0; (seed-first)*perSeed < packets && failures < mostFailures; seed++ {
		if !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { run(t, dice{rand.New(rand.NewPCG(uint64(seed), 0))}, counts) }) {
			failures++
		}
	}
	t.Log(counts)
	if untested := counts["unknown"] + counts["no reference"]; untested*200 > counts["packets"] {
		t.Errorf("%d of %d packets were unknown, or had no answer to compare with", untested, counts["packets"])
	}
	for _, kind := range wanted {
		if counts[kind] == 0 && counts["packets"] >= usual {
			t.Errorf("no packet was of the kind %q, so the generator has lost its reach", kind)
		}
	}
}
