package picture

import (
	"cmp"
	"math"
	"slices"
)

// maxStressed is the largest component that is laid out by stress, whose work grows with the square.
const maxStressed = 1500

// airiness is how many times the room of its nodes a large component is given, at least.
const airiness = 5

// suitsTiers reports whether a component reads well in rows. Rings, meshes and wide trees do not.
func suitsTiers(component []*vertex, tiers [][]*vertex) bool {
	const smallest, widest = 4, 40
	if len(component) < smallest || len(component) > maxStressed {
		return true
	}
	var ends, flat int
	for _, v := range component {
		ends, flat = ends+v.degree(), flat+len(keep(v.neighbours, func(n *vertex) bool { return n.tier == v.tier }))
	}
	arched := false
	for _, tier := range tiers {
		for i, v := range tier {
			arched = arched || slices.ContainsFunc(tier[min(i+2, len(tier)):], func(n *vertex) bool { return slices.Contains(v.neighbours, n) })
		}
	}
	mesh := arched && 4*flat >= ends
	ring := len(component) > smallest && isRing(component)
	wideTree := len(tiers[0]) > widest && ends < 4*len(component)
	return !mesh && !ring && !wideTree
}

func isRing(component []*vertex) bool {
	return !slices.ContainsFunc(component, func(v *vertex) bool { return v.degree() != 2 })
}

// placeFreely places a component so that distances on paper follow those in links, and returns its extent.
func placeFreely(component []*vertex) point {
	var ends int
	var size float64
	for _, v := range component {
		v.free, ends = true, ends+v.degree()
		size += max(v.cellWidth(), v.cellHeight()) / float64(len(component))
	}
	unit, n := size+linkRoom, len(component)
	if n < 50 {
		unit += 2 * linkRoom // room for port numbers and tags
	}
	// In a dense mesh, a node that stood inside the circle would lie on others' links.
	if dense := 2*ends > n*(n-1); dense || isRing(component) && n <= 60 {
		for i, v := range component { // they are in the order of a walk
			sin, cos := math.Sincos(2 * math.Pi * float64(i) / float64(n))
			radius := unit / 2 / math.Sin(math.Pi/float64(n))
			v.point = point{radius * sin, -radius * cos}
		}
	} else if ends < 2*n {
		placeTree(component, size, unit)
	} else {
		distance := distances(component)
		points := leastStress(distance, guessAxes(distance))
		unit = max(unit, size*math.Sqrt(airiness*float64(n)/area(points)))
		for i, p := range points {
			component[i].point = point{unit * p.x, unit * p.y}
		}
	}
	separate(component)
	low, high := point{math.Inf(1), math.Inf(1)}, point{math.Inf(-1), math.Inf(-1)}
	for _, v := range component {
		low = point{min(low.x, v.x-v.cellWidth()/2), min(low.y, v.y-v.height/2)}
		high = point{max(high.x, v.x+v.cellWidth()/2), max(high.y, v.y-v.height/2+v.cellHeight())}
	}
	for _, v := range component {
		v.point = point{v.x - low.x, v.y - low.y}
	}
	return point{high.x - low.x, high.y - low.y}
}

// distances returns the number of links between each two vertices of a component.
func distances(component []*vertex) [][]float64 {
	index := map[*vertex]int{}
	for i, v := range component {
		index[v] = i
	}
	neighbours := make([][]int, len(component))
	for i, v := range component {
		for _, n := range v.neighbours {
			neighbours[i] = append(neighbours[i], index[n])
		}
	}
	all := make([][]float64, len(component))
	for from := range all {
		row := make([]float64, len(component))
		for queue := []int{from}; len(queue) > 0; queue = queue[1:] {
			for _, n := range neighbours[queue[0]] {
				if row[n] == 0 && n != from {
					row[n], queue = row[queue[0]]+1, append(queue, n)
				}
			}
		}
		all[from] = row
	}
	return all
}

// area returns that of the square around some points.
func area(points []point) float64 {
	low, high := points[0], points[0]
	for _, p := range points {
		low, high = point{min(low.x, p.x), min(low.y, p.y)}, point{max(high.x, p.x), max(high.y, p.y)}
	}
	return math.Pow(max(high.x-low.x, high.y-low.y, 1), 2)
}

// highest returns the first of the numbers below n with the highest score.
func highest(n int, score func(i int) float64) (best int) {
	for i := range n {
		if score(i) > score(best) {
			best = i
		}
	}
	return best
}

// guessAxes places vertices along two axes, each between two that lie far apart. It keeps a grid from folding.
func guessAxes(distance [][]float64) []point {
	n := len(distance)
	west := highest(n, func(i int) float64 { return distance[0][i] })
	east := highest(n, func(i int) float64 { return distance[west][i] })
	aside := func(i int) float64 { return min(distance[west][i], distance[east][i]) }
	north := highest(n, func(i int) float64 { return aside(i) + slices.Max(distance[i]) })
	south := highest(n, func(i int) float64 { return aside(i) + distance[north][i] })
	points := make([]point, n)
	for i := range points {
		sin, cos := math.Sincos(float64(i)) // parts those that are alike
		points[i] = point{(distance[west][i]-distance[east][i])/2 + cos/4, (distance[north][i]-distance[south][i])/2 + sin/4}
	}
	return points
}

// placeTree puts a tree's centre in the middle, and gives each branch a wedge by its number of leaves.
func placeTree(tree []*vertex, size, unit float64) {
	distance := distances(tree)
	centre := highest(len(tree), func(i int) float64 { return -slices.Max(distance[i]) })
	leaves := float64(len(keep(tree, func(v *vertex) bool { return v.degree() == 1 })))
	// The leaves get two thirds of the room that they need on one circle, and so stand staggered.
	step := max(unit, leaves*(size+nodeGap)/(3*math.Pi)/slices.Max(distance[centre]))
	var placed float64
	var place func(v, parent *vertex, radius float64)
	place = func(v, parent *vertex, radius float64) {
		first := placed
		for _, n := range v.neighbours {
			if n != parent {
				place(n, v, radius+step)
			}
		}
		if v.degree() == 1 {
			placed++
			radius += math.Mod(placed, 2) * (size + nodeGap)
		}
		sin, cos := math.Sincos(math.Pi * (first + placed) / leaves)
		v.point = point{radius * cos, radius * sin}
	}
	place(tree[centre], nil, 0)
}

// leastStress moves points until their distances are near to those given. It is stress majorization:
// each point in turn moves to the weighted mean of where each other point would have it.
func leastStress(distance [][]float64, points []point) []point {
	const rounds = 40
	for range rounds {
		for i, p := range points {
			var sum point
			var weights float64
			for j, q := range points {
				if d := distance[i][j]; i != j {
					dx, dy, weight := p.x-q.x, p.y-q.y, 1/(d*d)
					stretch := d / math.Sqrt(dx*dx+dy*dy+1e-9)
					sum, weights = point{sum.x + weight*(q.x+stretch*dx), sum.y + weight*(q.y+stretch*dy)}, weights+weight
				}
			}
			points[i] = point{sum.x / weights, sum.y / weights}
		}
	}
	return points
}

// separate moves each vertex that covers another to the nearest free place. Those with most links stay.
func separate(component []*vertex) {
	var taken []Region
	for _, v := range slices.SortedStableFunc(slices.Values(component), func(a, b *vertex) int { return cmp.Compare(b.degree(), a.degree()) }) {
		wanted, width, height := v.point, v.cellWidth()+nodeGap, v.cellHeight()+nodeGap
		for try := 0.0; ; try++ {
			const goldenAngle = 2.39996
			sin, cos := math.Sincos(try * goldenAngle)
			v.point = point{wanted.x + nodeGap*math.Sqrt(try)*cos, wanted.y + nodeGap*math.Sqrt(try)*sin}
			c := Region{v.x - width/2, v.y - v.height/2, v.x + width/2, v.y - v.height/2 + height}
			if !slices.ContainsFunc(taken, c.meets) {
				taken = append(taken, c)
				break
			}
		}
	}
}
