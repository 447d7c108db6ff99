package picture

import (
	"cmp"
	"slices"
)

// A vertex is a node of the graph that is being laid out.
type vertex struct {
	*box
	neighbours []*vertex // each once, in the order of their names
	rank       int       // its place in the order of names
	tier       int       // 0 at the bottom; -1 until known
	framed     bool      // it lies in a machine's frame
	// groups[t] is the lowest rank among the vertices that it reaches within the tiers up to t.
	groups []int
	place  float64 // what its tier is being sorted by
}

func (v *vertex) degree() int { return len(v.neighbours) }

// reach returns, depth first, the vertices that v reaches through those allowed and not yet seen.
func (v *vertex) reach(seen map[*vertex]bool, allowed func(*vertex) bool) []*vertex {
	var found []*vertex
	for stack := []*vertex{v}; len(stack) > 0; {
		next := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; !seen[next] && allowed(next) {
			seen[next], found = true, append(found, next)
			for _, n := range slices.Backward(next.neighbours) {
				stack = append(stack, n)
			}
		}
	}
	return found
}

// components splits the allowed vertices into those that are joined to each other.
func components(vertices []*vertex, allowed func(*vertex) bool) [][]*vertex {
	var all [][]*vertex
	seen := map[*vertex]bool{}
	for _, v := range vertices {
		if found := v.reach(seen, allowed); found != nil {
			all = append(all, found)
		}
	}
	return all
}

func keep(vertices []*vertex, test func(*vertex) bool) []*vertex {
	return slices.DeleteFunc(slices.Clone(vertices), func(v *vertex) bool { return !test(v) })
}

func byDegree(a, b *vertex) int { return cmp.Compare(a.degree(), b.degree()) }

// edgeOf returns the bottom tier of a component. A fabric's edge is where hosts are; as few of
// them may be known, nodes with no more links than those have count too.
func edgeOf(component []*vertex) []*vertex {
	sorted := slices.SortedStableFunc(slices.Values(component), byDegree)
	hub, hosted := sorted[len(sorted)-1], keep(sorted, func(v *vertex) bool { return len(v.hosts) > 0 })
	usual := sorted[len(sorted)/4].degree()
	if len(hosted) > 0 {
		usual = hosted[(len(hosted)-1)/2].degree()
	} else if usual == hub.degree() {
		return keep(component, func(v *vertex) bool { return !slices.Contains(hub.neighbours, v) })
	}
	return keep(component, func(v *vertex) bool {
		if len(v.hosts) > 0 {
			return 2*v.degree() <= 3*usual || usual == 1 && v.degree() == 2 // a core with a host stays on top
		}
		return v.degree() <= usual && usual < hub.degree()
	})
}

// tiersOf sorts a component by distance from its edge. So no link skips a tier.
func tiersOf(component []*vertex) [][]*vertex {
	var tiers [][]*vertex
	for next := edgeOf(component); len(next) > 0; {
		tier := next
		for _, v := range tier {
			v.tier = len(tiers)
		}
		next = nil
		for _, v := range tier {
			for _, n := range v.neighbours {
				if n.tier < 0 {
					n.tier, next = len(tiers)+1, append(next, n)
				}
			}
		}
		slices.SortFunc(tier, func(a, b *vertex) int { return cmp.Compare(a.rank, b.rank) })
		tiers = append(tiers, tier)
	}
	return tiers
}

// maxGroupTiers is how many levels of pods within pods are kept together.
const maxGroupTiers = 4

// orderEdge orders the bottom tier so that chains run along it and pods stay together.
func orderEdge(tiers [][]*vertex) {
	edge := tiers[0]
	atEdge := func(v *vertex) bool { return v.tier == 0 }
	endsFirst := slices.SortedStableFunc(slices.Values(edge), func(a, b *vertex) int {
		return cmp.Compare(len(keep(a.neighbours, atEdge)), len(keep(b.neighbours, atEdge)))
	})
	for i, v := range slices.Concat(components(endsFirst, atEdge)...) {
		v.place = float64(i)
	}
	for top := range min(len(tiers), maxGroupTiers) {
		for _, group := range components(edge, func(v *vertex) bool { return v.tier <= top }) {
			for _, v := range group {
				v.groups = append(v.groups, group[0].rank)
			}
		}
	}
	slices.SortFunc(edge, func(a, b *vertex) int {
		for top := len(a.groups) - 1; top >= 0; top-- {
			if order := cmp.Compare(a.groups[top], b.groups[top]); order != 0 {
				return order
			}
		}
		return cmp.Compare(a.place, b.place)
	})
}

// samePod reports whether two vertices of the bottom tier are joined through the tier above it.
func samePod(a, b *vertex) bool { return len(a.groups) < 2 || a.groups[1] == b.groups[1] }

// orderAbove sorts a tier by the middle of each vertex's neighbours below, which becomes its place.
func orderAbove(tier []*vertex) {
	for _, v := range tier {
		below := keep(v.neighbours, func(n *vertex) bool { return n.tier < v.tier })
		v.place = 0
		for _, n := range below {
			v.place += n.x
		}
		v.place /= float64(len(below))
	}
	slices.SortStableFunc(tier, func(a, b *vertex) int { return cmp.Compare(int(a.place), int(b.place)) })
}

// spread sets each x as near to its place as it can be, in order and at least a pitch apart.
// Neighbours that would collide are pooled, and centred on the mean of their places.
func spread(tier []*vertex, pitch float64) {
	type pool struct {
		count int
		sum   float64 // of the places, each less its distance from the tier's first vertex
	}
	var pools []pool
	offsets := make([]float64, len(tier))
	for i, v := range tier {
		if i > 0 {
			offsets[i] = offsets[i-1] + max(pitch, (tier[i-1].cellWidth()+v.cellWidth())/2+nodeGap)
		}
		p := pool{1, v.place - offsets[i]}
		for len(pools) > 0 {
			last := pools[len(pools)-1]
			if last.sum/float64(last.count) < p.sum/float64(p.count) {
				break
			}
			p, pools = pool{last.count + p.count, last.sum + p.sum}, pools[:len(pools)-1]
		}
		pools = append(pools, p)
	}
	i := 0
	for _, p := range pools {
		for range p.count {
			tier[i].x = p.sum/float64(p.count) + offsets[i]
			i++
		}
	}
}
