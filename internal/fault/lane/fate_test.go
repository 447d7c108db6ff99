package lane

import (
	"math"
	"testing"

	"github.com/med/med/network"
)

// Short faults under small seeds are the usual kind, so the dice must be fair from their first throw.
func TestLossIsFairFromTheFirstPacket(t *testing.T) {
	const seeds, packets = 1000, 30
	lost := 0.0
	for seed := range uint32(seeds) {
		d := newDice(network.Impairment{Loss: 0.1}, seed, 0)
		for range packets {
			if d.loses() {
				lost++
			}
		}
	}
	if share := lost / (seeds * packets); math.Abs(share-0.1) > 0.007 {
		t.Errorf("lost %.3f, want 0.1", share)
	}
}

func TestJitterTablesAreStandardised(t *testing.T) {
	// Cutting the tail off at four deviations takes a good part of a Pareto's.
	for distribution, deviation := range map[string]float64{"normal": 1, "pareto": 0.72, "paretonormal": 0.77} {
		table := jitterTable(distribution)
		var mean, square float64
		for _, entry := range table {
			x := float64(entry) / jitterScale
			mean, square = mean+x/float64(len(table)), square+x*x/float64(len(table))
		}
		if math.Abs(mean) > 0.04 || math.Abs(math.Sqrt(square)-deviation) > 0.05 {
			t.Errorf("%s: mean %.3f, deviation %.3f", distribution, mean, math.Sqrt(square))
		}
	}
}
