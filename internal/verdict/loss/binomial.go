package loss

import "math"

// The statistical test. A healthy link may lose one packet in a thousand. A run of losses is a finding
// once the chance of as many on such a link, counted from the first of them, is below one in 10^8.
const (
	healthyLoss  = 0.001
	significance = 1e-8
)

// chance returns the probability that a healthy link, having lost one sample, loses so many of so many.
func chance(lost, of int64) float64 {
	k, n := float64(lost-1), float64(of-1)
	if k <= n*healthyLoss {
		return 1
	}
	logFactorial := func(x float64) float64 {
		value, _ := math.Lgamma(x + 1)
		return value
	}
	term := math.Exp(logFactorial(n) - logFactorial(k) - logFactorial(n-k) + k*math.Log(healthyLoss) + (n-k)*math.Log1p(-healthyLoss))
	sum := 0.0
	for ; k <= n && term > sum*1e-9; k++ {
		sum += term
		term *= (n - k) / (k + 1) * healthyLoss / (1 - healthyLoss)
	}
	return sum
}

// leastVisible returns the smallest share of loss that so many samples show 19 times in 20. It is 1 or
// more if they are too few to show any.
func leastVisible(samples int64) float64 {
	const deviations = 1.645
	lost := int64(float64(samples)*healthyLoss) + 1
	for lost <= samples && chance(lost, samples) >= significance {
		lost++
	}
	root := deviations/2 + math.Sqrt(deviations*deviations/4+float64(lost))
	return max(root*root/float64(max(samples, 1)), 1.0/passesPerLoss)
}
