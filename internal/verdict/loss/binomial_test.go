package loss

import (
	"math"
	"testing"
)

func TestChanceAgreesWithPascalsTriangle(t *testing.T) {
	exactly := []float64{1} // the chance of each number of losses after the first
	for of := int64(1); of <= 3000; of++ {
		tail := 0.0
		for k := len(exactly) - 1; k > 5; k-- {
			if tail += exactly[k]; of%100 == 0 && k < 40 && math.Abs(chance(int64(k+1), of)/tail-1) > 1e-6 {
				t.Fatalf("%d of %d: %g, want %g", k+1, of, chance(int64(k+1), of), tail)
			}
		}
		exactly = append(exactly, 0)
		for k := len(exactly) - 1; k > 0; k-- {
			exactly[k] = exactly[k]*(1-healthyLoss) + exactly[k-1]*healthyLoss
		}
		exactly[0] *= 1 - healthyLoss
	}
}
