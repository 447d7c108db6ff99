package lane

import "math"

// jitterScale is the entry of a jitter table that stands for one standard deviation, as in netem.
const jitterScale = 8192

// jitterTable returns evenly spaced quantiles of a distribution with mean 0, cut off at four
// standard deviations. It is nil for the uniform one. Both kinds of lane draw from it.
func jitterTable(distribution string) []int16 {
	normal := func(p float64) float64 { return math.Sqrt2 * math.Erfinv(2*p-1) }
	pareto := func(p float64) float64 { return (math.Pow(1-p, -1.0/3) - 1.5) / math.Sqrt(0.75) } // of shape 3
	quantile := map[string]func(float64) float64{
		"normal":       normal,
		"pareto":       pareto,
		"paretonormal": func(p float64) float64 { return normal(p)/4 + 3*pareto(p)/4 },
	}[distribution]
	if quantile == nil {
		return nil
	}
	table := make([]int16, 4096)
	for i := range table {
		table[i] = int16(max(math.MinInt16, min(math.MaxInt16, jitterScale*quantile((float64(i)+0.5)/float64(len(table))))))
	}
	return table
}
