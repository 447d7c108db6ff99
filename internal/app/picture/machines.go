package picture

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// The room within a machine's frame, and above it for the tunnels.
const framePad, frameTop, frameFoot, tunnelRoom = 18, 30, 34, 60

// maxTunnels is how many tunnels are drawn. A larger mesh would hide all else, so frames only count it.
const maxTunnels = 120

// A Tunnel joins two nodes by way of the underlay.
type Tunnel struct {
	Ends [2]string
	// Kind is such as "geneve".
	Kind string
}

// A frame surrounds the nodes of one machine. Its point is its upper left corner.
type frame struct {
	point
	name    string
	extent  point
	tunnels int
}

// A block is vertices that have places relative to its corner, and move together.
type block struct {
	vertices []*vertex
	frames   []*frame
	extent   point
}

func (b *block) shift(by point) {
	for _, v := range b.vertices {
		v.point = point{v.x + by.x, v.y + by.y}
	}
	for _, f := range b.frames {
		f.point = point{f.x + by.x, f.y + by.y}
	}
}

// shelve puts blocks side by side in rows, and returns them as one.
func shelve(blocks []block, gap point, leastWidth float64) (all block) {
	var area float64
	for _, b := range blocks {
		area, leastWidth = area+(b.extent.x+gap.x)*(b.extent.y+gap.y), max(leastWidth, b.extent.x)
	}
	var at point
	for _, b := range blocks {
		if at.x+b.extent.x > max(leastWidth, 1.3*math.Sqrt(area)) {
			at = point{0, all.extent.y + gap.y}
		}
		b.shift(at)
		all.vertices, all.frames = append(all.vertices, b.vertices...), append(all.frames, b.frames...)
		all.extent = point{max(all.extent.x, at.x+b.extent.x), max(all.extent.y, at.y+b.extent.y)}
		at.x += b.extent.x + gap.x
	}
	return all
}

// placeAll places vertices by their components, the largest first.
func placeAll(vertices []*vertex, gap float64) block {
	all := components(vertices, func(*vertex) bool { return true })
	slices.SortStableFunc(all, func(a, b []*vertex) int { return cmp.Compare(len(b), len(a)) })
	blocks := make([]block, len(all))
	for i, component := range all {
		blocks[i] = block{vertices: component, extent: placeComponent(component)}
	}
	return shelve(blocks, point{gap, componentGap}, 600)
}

// byMachine reports whether frames help: there are several machines, and one has several nodes.
func byMachine(vertices []*vertex) bool {
	counts, shared := map[string]int{}, false
	for _, v := range vertices {
		counts[v.machine]++
		shared = shared || v.machine != "" && counts[v.machine] > 1
	}
	return shared && len(counts) > 1
}

// placeMachines lays each machine out by itself, in a frame. No vertex has a neighbour on another.
func placeMachines(vertices []*vertex) block {
	groups := map[string][]*vertex{}
	var names []string
	for _, v := range vertices {
		if groups[v.machine] = append(groups[v.machine], v); len(groups[v.machine]) == 1 {
			names = append(names, v.machine)
		}
	}
	var blocks []block
	for _, name := range sortedNaturally(names, func(name string) string { return name }) {
		b := placeAll(groups[name], nodeGap+podGap/2)
		if name != "" {
			b.shift(point{framePad, frameTop})
			title := newBox(name, "", nodeLetter, nodeHeight).width + 12*hostLetter
			b.extent = point{max(b.extent.x, title) + 2*framePad, b.extent.y + frameTop + frameFoot}
			b.frames = []*frame{{name: name, extent: b.extent}}
		}
		blocks = append(blocks, b)
	}
	return shelve(blocks, point{podGap, tunnelRoom}, 900)
}

func (m *Map) addTunnels(tunnels []Tunnel) {
	tunnels = slices.Clone(tunnels)
	for i := range tunnels {
		slices.Sort(tunnels[i].Ends[:])
	}
	frames := map[string]*frame{}
	for _, f := range m.frames {
		frames[f.name] = f
	}
	for _, t := range slices.Compact(sortedNaturally(tunnels, func(t Tunnel) string { return fmt.Sprint(t) })) {
		a, b := m.byName[t.Ends[0]], m.byName[t.Ends[1]]
		if a == nil || b == nil {
			continue
		}
		m.tunnels = append(m.tunnels, t)
		for _, end := range [...]*box{a, b} {
			if f := frames[end.machine]; f != nil {
				f.tunnels++
			}
		}
	}
}

// tunnelBetween returns the flattest arch that passes under the fewest other nodes. It is the same in both directions.
func (m *Map) tunnelBetween(a, b *box) curve {
	if cmp.Or(cmp.Compare(a.x, b.x), cmp.Compare(a.y, b.y)) > 0 {
		back := m.tunnelBetween(b, a)
		return curve{back.to, back.control, back.from}
	}
	const samples, clearance = 40, 8
	var best curve
	fewest := math.MaxInt
	for _, bow := range []float64{90, 140, 190, 240, 30, -30, -90, 300, -140, 360, -190, -240} {
		control := bowed(a.point, b.point, bow).control
		c, hits := curve{a.rim(control), control, b.rim(control)}, 0
		for i := range samples {
			at, _ := c.along(float64(i) / samples)
			if at.x < 0 || at.y < 0 || at.x > m.width || at.y > m.height || slices.ContainsFunc(m.nodes, func(n *box) bool {
				top := n.y - n.height/2 - clearance
				if n == a || n == b { // only its hosts are in the way
					top = n.y + n.height/2 + hostDrop
				}
				return math.Abs(at.x-n.x) < n.width/2+clearance && at.y > top && at.y < n.y-n.height/2+n.cellHeight()+clearance
			}) {
				hits++
			}
		}
		if hits < fewest {
			best, fewest = c, hits
		}
		if hits == 0 {
			break
		}
	}
	return best
}

func (m *Map) drawMachines(c *canvas) {
	for _, f := range m.frames {
		var tunnels string
		if f.tunnels > 0 && len(m.tunnels) > maxTunnels {
			tunnels = fmt.Sprint(" · ", f.tunnels, " tunnels")
		}
		c.add(`<g class="machine"><rect x="%.0f" y="%.0f" width="%.0f" height="%.0f" rx="10"/><text x="%.0f" y="%.0f">%s<tspan>%s</tspan></text></g>`+"\n",
			f.x, f.y, f.extent.x, f.extent.y, f.x+framePad, f.y+f.extent.y-frameFoot/3, newBox(f.name, "", 0, 0).label, tunnels)
	}
	if len(m.tunnels) > maxTunnels {
		return
	}
	for _, t := range m.tunnels {
		c.add(`<path class="link tunnel" d="%s"><title>%s tunnel, %s — %s</title></path>`+"\n", m.tunnelBetween(m.byName[t.Ends[0]], m.byName[t.Ends[1]]), t.Kind, t.Ends[0], t.Ends[1])
	}
}
