// Package picture lays a network out and draws it as SVG, for the page, the report and
// "med topology". The same nodes and wiring, in any order, give the same picture.
//
// The layout is our own: tiers for a fabric, circles for rings and trees, least stress for a mesh,
// and a frame for each machine.
//
// Two libraries were tried on 500 nodes. Graphviz as WebAssembly (goccy/go-graphviz)
// adds 9 MB to the program and takes over a second. Gonum's Isomap takes as long, and puts 470 nodes of a
// tree on top of others. Neither finds a fabric's tiers, as links have no direction.
package picture

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/med/med/internal/app/plain"
	"github.com/med/med/network"
)

// Sizes, in the picture's units. The widths of letters are those of picture.css, rounded up.
const (
	nodeHeight, nodeLetter, nodeGap = 28, 7.9, 14
	hostHeight, hostLetter, hostGap = 18, 6.1, 5
	hostIndent                      = 10 // from the line that a column of hosts hangs on
	hostDrop                        = 22 // from a node to its first host
	podGap, componentGap            = 22, 50
	linkRoom                        = 30 // for an arrow between neighbours in a row
	minTierGap, framedTierGap       = 130, 64
	margin                          = 44
	maxLabel                        = 28 // letters
)

type point struct{ x, y float64 }

// A box is a node or a host, placed by its centre.
type box struct {
	point
	name, label   string
	machine       string
	free          bool   // it stands in no row
	kind          string // a network.NodeKind, or "host"
	width, height float64
	hosts         []*host
}

type host struct {
	box
	network.Host
	cord string // the path from its node
}

// A Map is a network with a place for everything in it. It is safe for concurrent use.
type Map struct {
	width, height float64
	nodes         []*box
	wires         []*wire
	frames        []*frame
	tunnels       []Tunnel
	byName        map[string]*box
	wiresAt       map[network.Endpoint][]*wire
	hostsAt       map[network.Endpoint][]*host
}

// Lay lays out a network.
func Lay(nodes []network.Node, topology network.Topology, tunnels ...Tunnel) *Map {
	m := &Map{byName: map[string]*box{}, wiresAt: map[network.Endpoint][]*wire{}, hostsAt: map[network.Endpoint][]*host{}}
	vertices := map[string]*vertex{}
	var ranked []*vertex
	for i, n := range sortedNaturally(nodes, func(n network.Node) string { return n.Name }) {
		b := newBox(n.Name, string(n.Kind), nodeLetter, nodeHeight)
		b.width, b.machine = max(b.width, 46), n.Machine
		m.nodes, m.byName[n.Name] = append(m.nodes, &b), &b
		vertices[n.Name] = &vertex{box: &b, rank: i, tier: -1}
		ranked = append(ranked, vertices[n.Name])
	}
	framed := byMachine(ranked)
	for _, n := range m.nodes {
		if short, ok := strings.CutPrefix(n.name, n.machine+"/"); ok && framed && n.machine != "" { // the frame has the rest
			b := newBox(short, n.kind, nodeLetter, nodeHeight)
			n.label, n.width = b.label, max(b.width, 46)
		}
	}
	m.addHosts(topology.Hosts)
	links := slices.DeleteFunc(slices.Clone(topology.Links), func(l network.Link) bool {
		return vertices[l[0].Node] == nil || vertices[l[1].Node] == nil
	})
	for _, l := range links {
		if a, b := vertices[l[0].Node], vertices[l[1].Node]; a != b && (!framed || a.machine == b.machine) {
			a.neighbours, b.neighbours = append(a.neighbours, b), append(b.neighbours, a)
		}
	}
	for _, v := range ranked {
		slices.SortFunc(v.neighbours, func(a, b *vertex) int { return cmp.Compare(a.rank, b.rank) })
		v.neighbours = slices.Compact(v.neighbours)
	}
	var all block
	if framed {
		for _, v := range ranked {
			v.framed = v.machine != ""
		}
		all = placeMachines(ranked)
	} else {
		all = placeAll(ranked, componentGap)
	}
	if len(tunnels) > 0 {
		all.shift(point{0, tunnelRoom})
		all.extent.y += tunnelRoom
	}
	all.shift(point{margin, margin})
	for _, v := range ranked {
		v.point = point{math.Round(v.x), math.Round(v.y)}
	}
	m.frames, m.width, m.height = all.frames, math.Ceil(all.extent.x+2*margin), math.Ceil(all.extent.y+2*margin)
	for _, n := range m.nodes {
		n.placeHosts()
	}
	m.addWires(links)
	m.addTunnels(tunnels)
	return m
}

func newBox(name, kind string, letter, height float64) box {
	label := []rune(plain.Text(name))
	if len(label) > maxLabel {
		label = slices.Concat(label[:maxLabel/2], []rune("…"), label[len(label)-maxLabel/2+1:])
	}
	return box{name: name, label: string(label), kind: kind, width: textWidth(string(label), letter) + height*0.6, height: height}
}

// textWidth is generous with letters beyond ASCII, which may be twice as wide.
func textWidth(text string, letter float64) float64 {
	letters := utf8.RuneCountInString(text)
	return math.Ceil(letter * (float64(letters) + float64(len(text)-letters)/3))
}

var digits = regexp.MustCompile(`\d+`)

// sortedNaturally sorts by name, with s2 before s10.
func sortedNaturally[T any](items []T, name func(T) string) []T {
	type keyed struct {
		key  string
		item T
	}
	all := make([]keyed, len(items))
	for i, item := range items {
		padded := digits.ReplaceAllStringFunc(name(item), func(number string) string { return fmt.Sprintf("%020s", number) })
		all[i] = keyed{padded + "\x00" + name(item), item}
	}
	slices.SortFunc(all, func(a, b keyed) int { return strings.Compare(a.key, b.key) })
	sorted := make([]T, len(all))
	for i := range all {
		sorted[i] = all[i].item
	}
	return sorted
}

func (m *Map) addHosts(hosts []network.Host) {
	for _, h := range sortedNaturally(hosts, func(h network.Host) string { return fmt.Sprint(h.At.Port, " ", h.Name, " ", h.IP) }) {
		n, neighbours := m.byName[h.At.Node], m.hostsAt[h.At]
		if n == nil || len(neighbours) > 0 && neighbours[len(neighbours)-1].name == h.Name {
			continue // the second is one more address of a host
		}
		placed := &host{box: newBox(h.Name, "host", hostLetter, hostHeight), Host: h}
		n.hosts, m.hostsAt[h.At] = append(n.hosts, placed), append(neighbours, placed)
	}
}

// hostGrid returns how a node's hosts hang below it: in columns, as a row would be far too wide.
func (b *box) hostGrid() (rows, columns int, columnWidth float64) {
	if len(b.hosts) == 0 {
		return 0, 0, 0
	}
	for _, h := range b.hosts {
		columnWidth = max(columnWidth, h.width+hostIndent+hostGap)
	}
	rows = min(len(b.hosts), max(8, int(math.Sqrt(3*float64(len(b.hosts))))))
	return rows, (len(b.hosts) + rows - 1) / rows, columnWidth
}

// cellWidth and cellHeight are the room that a node takes with its hosts.
func (b *box) cellWidth() float64 {
	_, columns, columnWidth := b.hostGrid()
	return max(b.width, float64(columns)*columnWidth-hostGap)
}

func (b *box) cellHeight() float64 {
	if rows, _, _ := b.hostGrid(); rows > 0 {
		return b.height + hostDrop + float64(rows)*(hostHeight+hostGap) - hostGap
	}
	return b.height
}

func (b *box) placeHosts() {
	rows, columns, columnWidth := b.hostGrid()
	bottom := b.y + b.height/2
	for i, h := range b.hosts {
		left := b.x - (float64(columns)*columnWidth-hostGap)/2 + float64(i/rows)*columnWidth
		h.point = point{left + hostIndent + h.width/2, bottom + hostDrop + float64(i%rows)*(hostHeight+hostGap) + hostHeight/2}
		h.cord = fmt.Sprintf("M%.0f %.0fv%dH%.0fV%.0fh%d", b.x, bottom, hostDrop/2, left, h.y, hostIndent)
		if len(b.hosts) == 1 {
			h.x, h.cord = b.x, fmt.Sprintf("M%.0f %.0fv%d", b.x, bottom, hostDrop)
		}
	}
}

// placeComponent gives joined vertices places from the origin on, and returns their extent.
func placeComponent(component []*vertex) point {
	tiers := tiersOf(component)
	orderEdge(tiers)
	edge, x := tiers[0], 0.0
	if !suitsTiers(component, tiers) {
		return placeFreely(component)
	}
	pitch, leastGap := max(nodeGap, 330/float64(len(edge))-edge[0].cellWidth()), float64(minTierGap) // a small network gets air
	if edge[0].framed {
		pitch, leastGap = nodeGap, framedTierGap
	}
	for i, v := range edge {
		if i > 0 && !samePod(edge[i-1], v) {
			x += podGap
		}
		if i > 0 && slices.Contains(v.neighbours, edge[i-1]) {
			x += linkRoom
		}
		v.x = x + v.cellWidth()/2
		x += v.cellWidth() + pitch
	}
	pitch += edge[0].cellWidth()
	for _, tier := range tiers[1:] {
		orderAbove(tier)
		spread(tier, pitch*min(2, float64(len(edge))/float64(len(tier))))
	}

	left, right := math.Inf(1), math.Inf(-1)
	for _, v := range component {
		left, right = min(left, v.x-v.cellWidth()/2), max(right, v.x+v.cellWidth()/2)
	}
	// In a wide network the tiers part, or its links would all lie flat.
	gap, y := max(leastGap, (right-left)/1.4/float64(len(tiers)+1)), 0.0
	for _, tier := range slices.Backward(tiers) {
		tallest := 0.0
		for _, v := range tier {
			v.x, v.y, tallest = v.x-left, y+nodeHeight/2, max(tallest, v.cellHeight())
		}
		y += tallest + gap
	}
	return point{right - left, y - gap}
}
