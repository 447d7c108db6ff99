package ordering

// A Partition divides the numbers from 0 into disjoint sets, which can be joined.
type Partition []int

// NewPartition returns n sets of one number.
func NewPartition(n int) Partition {
	p := make(Partition, n)
	for i := range p {
		p[i] = i
	}
	return p
}

// least returns the least number of i's set.
func (p Partition) least(i int) int {
	for p[i] != i {
		p[i], i = p[p[i]], p[i]
	}
	return i
}

// Join makes one set of those of two numbers.
func (p Partition) Join(i, j int) {
	i, j = p.least(i), p.least(j)
	p[max(i, j)] = min(i, j)
}

// Groups divides items as a Partition does their indexes, and keeps their order.
func Groups[T any](p Partition, items []T) (groups [][]T) {
	places := make([]int, len(items))
	for i, item := range items {
		first := p.least(i)
		if first == i {
			places[i], groups = len(groups), append(groups, nil)
		}
		groups[places[first]] = append(groups[places[first]], item)
	}
	return groups
}
