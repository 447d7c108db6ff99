package picture

import (
	"fmt"
	"math"
	"slices"

	"github.com/med/med/network"
)

// A curve is a quadratic Bézier curve.
type curve struct{ from, control, to point }

// A wire is a link as it is drawn, from its first end to its second.
type wire struct {
	network.Link
	curve
}

func (m *Map) addWires(links []network.Link) {
	for i, l := range links {
		if l[1].String() < l[0].String() {
			links[i] = network.Link{l[1], l[0]}
		}
	}
	parallel := map[[2]string]int{}
	for _, l := range slices.Compact(sortedNaturally(links, func(l network.Link) string { return fmt.Sprint(l) })) {
		pair := [2]string{l[0].Node, l[1].Node}
		w := &wire{l, m.curveBetween(m.byName[pair[0]], m.byName[pair[1]], parallel[pair])}
		parallel[pair]++
		m.wires = append(m.wires, w)
		for _, end := range l {
			m.wiresAt[end] = append(m.wiresAt[end], w)
		}
	}
}

// curveBetween routes the nth line between two nodes. Later ones bow to either side of the first.
func (m *Map) curveBetween(a, b *box, n int) curve {
	const bowStep, arch = 16, 70
	bow := float64((n+1)/2*bowStep) * math.Copysign(1, float64(n%2)-0.5)
	top := func(b *box) point { return point{b.x, b.y - b.height/2} }
	switch side := math.Copysign(1, b.x-a.x); {
	case a == b:
		return curve{point{a.x - bowStep, top(a).y}, point{a.x, top(a).y - arch - bow}, point{a.x + bowStep, top(a).y}}
	case a.free || b.free:
		return bowed(a.rim(b.point), b.rim(a.point), bow)
	case a.y != b.y:
		down := math.Copysign(nodeHeight/2, b.y-a.y)
		return bowed(point{a.x, a.y + down}, point{b.x, b.y - down}, bow)
	case slices.ContainsFunc(m.nodes, func(c *box) bool { return c.y == a.y && (c.x-a.x)*(c.x-b.x) < 0 }):
		return bowed(top(a), top(b), side*(min(arch, 30+math.Abs(b.x-a.x)/8)+bow/2))
	default:
		return bowed(point{a.x + side*a.width/2, a.y}, point{b.x - side*b.width/2, b.y}, bow)
	}
}

// rim returns where the line from a box's centre to a point leaves the box.
func (b *box) rim(to point) point {
	dx, dy := to.x-b.x, to.y-b.y
	share := 1 / max(1, math.Abs(dx)/(b.width/2), math.Abs(dy)/(b.height/2))
	return point{b.x + dx*share, b.y + dy*share}
}

// bowed returns a curve whose control point lies to the left of the straight way.
func bowed(from, to point, bow float64) curve {
	dx, dy := to.x-from.x, to.y-from.y
	scale := bow / max(math.Hypot(dx, dy), 1)
	return curve{from, point{from.x + dx/2 + dy*scale, from.y + dy/2 - dx*scale}, to}
}

// leaving returns the wire's curve from one of its ends, and the other end.
func (w *wire) leaving(end network.Endpoint) (curve, network.Endpoint) {
	if w.Link[0] == end {
		return w.curve, w.Link[1]
	}
	return curve{w.to, w.control, w.from}, w.Link[0]
}

// along returns the point at a share of the way, and the heading there in degrees.
func (c curve) along(share float64) (point, float64) {
	mix := func(a, b point) point { return point{a.x + (b.x-a.x)*share, a.y + (b.y-a.y)*share} }
	a, b := mix(c.from, c.control), mix(c.control, c.to)
	return mix(a, b), math.Atan2(b.y-a.y, b.x-a.x) * 180 / math.Pi
}

// String returns the curve as an SVG path.
func (c curve) String() string {
	return fmt.Sprintf("M%.0f %.0fQ%.0f %.0f %.0f %.0f", c.from.x, c.from.y, c.control.x, c.control.y, c.to.x, c.to.y)
}
