package picture

import (
	"fmt"
	"maps"
	"slices"

	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// A Condition is how the nodes and links of a network stand at one moment.
type Condition struct {
	// Absent nodes have not been seen yet, or are gone.
	Absent []string `json:"absent"`
	// Unknown says, by node, why its rules are not known.
	Unknown map[string]string  `json:"unknown"`
	Dead    []network.Endpoint `json:"dead"`
	// Unwired links hold only at other times.
	Unwired  []network.Link `json:"-"`
	Impaired []Impairment   `json:"impaired"`
}

// An Impairment is a fault on a share of the flows through a port.
type Impairment struct {
	At     network.Endpoint `json:"at"`
	Share  float64          `json:"share"`
	Effect string           `json:"effect"`
}

// A Scene is what to draw on a Map.
type Scene struct {
	Condition
	Paths, Replies []trace.Path
	// Hurt names the hosts that have lost a connection, and Unheard the machines that are silent.
	Hurt, Unheard []string
	Losses        []Loss
	// Suspects are nodes to point out, and Culprit the one whose change is to blame.
	Suspects []string
	Culprit  string
}

// Marks are a scene in two layers.
type Marks struct {
	// Under goes between the links and the nodes, and Over above the nodes.
	Under Markup `json:"under"`
	Over  Markup `json:"over"`
	// Focus is the part of the picture that the scene is about, or nil.
	Focus *Region `json:"focus"`
}

// A painter draws one scene.
type painter struct {
	*Map
	under, over, tags canvas
	// taken has the room of each tag so far, so that the next goes above those in its way.
	taken []Region
	drawn map[any]bool
}

// Draw draws a scene. What the map lacks is left out.
func (m *Map) Draw(scene Scene) Marks {
	p := &painter{Map: m, drawn: map[any]bool{}}
	p.condition(scene.Condition)
	for _, loss := range scene.Losses {
		p.loss(loss)
	}
	for _, machine := range scene.Unheard {
		p.unheard(machine)
	}
	p.hurt(scene.Hurt)
	p.nameHops(scene.Paths)
	p.paths(scene.Paths)
	p.replies(scene.Replies)
	for _, name := range scene.Suspects {
		if n := m.byName[name]; n != nil {
			p.over.outline(n, "ring bad", 1)
		}
	}
	if n := m.byName[scene.Culprit]; n != nil {
		p.tagNode(n, "cause", "cause")
	}
	return Marks{p.under.markup(), p.over.markup() + p.tags.markup(), m.focus(scene)}
}

// first reports whether the painter meets something for the first time.
func (p *painter) first(key any) bool {
	seen := p.drawn[key]
	p.drawn[key] = true
	return !seen
}

func (p *painter) condition(c Condition) {
	for _, link := range c.Unwired {
		for _, w := range p.wiresAt[link[0]] {
			if _, far := w.leaving(link[0]); far == link[1] {
				p.under.add(`<path class="unwired" d="%s"/>`, w.curve)
			}
		}
	}
	for _, name := range c.Absent {
		if n := p.byName[name]; n != nil {
			p.over.outline(n, "absent", 0.5)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Unknown)) {
		if n := p.byName[name]; n != nil {
			p.over.outline(n, "ring unsure dashed", 1)
			p.symbol(point{n.x + n.width/2, n.y - n.height/2}, "unsure", "?")
		}
	}
	for _, fault := range c.Impaired {
		text := fmt.Sprintf("fault on %.3g%%", 100*fault.Share)
		at, ok := p.trouble(fault.At, "impaired", 0.5)
		if n := p.byName[fault.At.Node]; !ok && n != nil {
			p.tagNode(n, "unsure", text+" at "+fault.At.Port)
		} else if ok {
			p.tag(point{at.x, at.y - tagHeight/2}, "unsure", text)
		}
	}
	for _, end := range c.Dead {
		if at, ok := p.trouble(end, "dead", 0.5); ok && p.first(at) {
			p.symbol(at, "bad", "×")
		}
	}
}

// trouble marks the lines at a port, and returns a place for a sign, a share of the way along them.
func (p *painter) trouble(end network.Endpoint, class string, share float64) (at point, ok bool) {
	for _, h := range p.hostsAt[end] {
		p.under.add(`<path class="%s" d="%s"/>`, class, h.cord)
		at, ok = point{h.x - h.width/2 - 3, h.y}, true
	}
	for _, w := range p.wiresAt[end] {
		way, _ := w.leaving(end)
		if at, _ = way.along(share); p.first([2]any{w, class}) {
			p.under.add(`<path class="erased" d="%s"/><path class="%s" d="%[1]s"/>`, w.curve, class)
			p.ports(w)
		}
		ok = true
	}
	return at, ok
}

// endings has the class and the words for the end of a path.
var endings = map[trace.Outcome]struct{ class, text string }{
	trace.Delivered: {"good", "✓ delivered"}, trace.Dropped: {"plain", "dropped by a rule"},
	trace.Blackhole: {"bad", "× lost here"}, trace.Loop: {"bad", "↻ loop"},
	trace.Controller: {"plain", "to the controller"}, trace.Unknown: {"unsure", "? unknown"},
}

// SignScale returns how much signs must grow to be read when the whole picture is in view.
func (m *Map) SignScale() float64 {
	const usualWidth = 800
	return max(1, m.width/usualWidth)
}

// nameHops repeats the names along a path, on a network too large for its own labels to be read.
func (p *painter) nameHops(paths []trace.Path) {
	if len(paths) != 1 || p.SignScale() < 2.5 {
		return
	}
	for _, hop := range paths[0].Hops {
		if n := p.byName[hop.Node]; n != nil && p.first(n.name) {
			p.tagNode(n, "plain", n.label)
		}
	}
}

func (p *painter) paths(paths []trace.Path) {
	if len(paths) > 0 {
		p.entry(paths[0].Hops[0])
	}
	// A cycle is drawn first, so that it shows where another path shares a link with it.
	for _, path := range paths {
		if start := p.cycleStart(path); start >= 0 {
			p.hops(append(slices.Clone(path.Hops[start:]), path.Hops[start]), "bad")
		}
	}
	for _, path := range paths {
		p.hops(path.Hops, "way")
		last := path.Hops[len(path.Hops)-1]
		n, ending := p.byName[last.Node], endings[path.Outcome]
		if last.OutPort != nil && path.Outcome == trace.Delivered {
			p.cords(network.Endpoint{Node: last.Node, Port: *last.OutPort})
		}
		if n != nil && p.first([2]any{n, ending}) {
			p.over.outline(n, "ring "+ending.class, 1)
			p.tagNode(n, ending.class, ending.text)
		}
	}
}

func (p *painter) entry(hop trace.Hop) {
	p.cords(network.Endpoint{Node: hop.Node, Port: hop.InPort})
	if n := p.byName[hop.Node]; n != nil {
		p.tagNode(n, "way", "start")
	}
}

// cords marks the hosts at a port.
func (p *painter) cords(end network.Endpoint) {
	for _, h := range p.hostsAt[end] {
		if p.first(h) {
			p.under.add(`<path class="path way" d="%s"/>`, h.cord)
			p.over.outline(&h.box, "ring way", 0)
		}
	}
}

// cycleStart returns the hop that a loop comes back to, or -1.
func (p *painter) cycleStart(path trace.Path) int {
	last := path.Hops[len(path.Hops)-1]
	if path.Outcome != trace.Loop || last.OutPort == nil {
		return -1
	}
	return slices.IndexFunc(path.Hops, func(hop trace.Hop) bool {
		return p.linkBetween(last, hop) != nil
	})
}

func (p *painter) linkBetween(from, to trace.Hop) *wire {
	if from.OutPort != nil {
		out := network.Endpoint{Node: from.Node, Port: *from.OutPort}
		for _, w := range p.wiresAt[out] {
			if _, far := w.leaving(out); far == (network.Endpoint{Node: to.Node, Port: to.InPort}) {
				return w
			}
		}
	}
	return nil
}

// wayBetween returns the curve from one hop to the next: a link, or else a tunnel.
func (p *painter) wayBetween(from, to trace.Hop) curve {
	if w := p.linkBetween(from, to); w != nil {
		p.ports(w)
		way, _ := w.leaving(network.Endpoint{Node: from.Node, Port: *from.OutPort})
		return way
	}
	if to.InPort == "" { // a logical way names no ports between its nodes
		for _, w := range p.wiresBetween(from.Node, to.Node) {
			way, _ := w.leaving(w.Link[slices.IndexFunc(w.Link[:], func(end network.Endpoint) bool { return end.Node == from.Node })])
			return way
		}
	}
	if from.Node == to.Node {
		return p.curveBetween(p.byName[from.Node], p.byName[to.Node], 3)
	}
	return p.tunnelBetween(p.byName[from.Node], p.byName[to.Node])
}

func (p *painter) hops(hops []trace.Hop, class string) {
	for i, hop := range hops[1:] {
		from, to := p.byName[hops[i].Node], p.byName[hop.Node]
		if from == nil || to == nil {
			continue
		}
		if way := p.wayBetween(hops[i], hop); p.first(way) {
			share := 0.62 // in the upper half of a link, clear of the tags on the node below
			if to.y > from.y {
				share = 0.3
			}
			if class == "reply" {
				share = 0.2
			}
			at, heading := way.along(share)
			p.under.add(`<path class="path %s" d="%s"/>`, class, way)
			p.over.add(`<g transform="translate(%.0f %.0f) rotate(%.0f)"><path class="sign arrow %s" d="M8 0l-14 7v-14z"/></g>`, at.x, at.y, heading, class)
		}
		if class != "reply" && p.first(from) {
			p.over.outline(from, "ring "+class, 1)
		}
	}
}

// symbol draws a character in a disc. Like every sign, it grows by the variable --sign, so that
// it can be read on a large network too.
func (p *painter) symbol(at point, class, character string) {
	p.tags.add(`<g transform="translate(%.0f %.0f)"><g class="sign"><circle class="tag %s" r="8"/><text class="tag-text">%s</text></g></g>`,
		at.x, at.y, class, character)
}

const tagHeight, tagLetter = 17, 6.7

func (p *painter) tagNode(n *box, class, text string) {
	p.tag(point{n.x, n.y - n.height/2 - 3}, class, text)
}

// tag draws a few words above a place.
func (p *painter) tag(at point, class, text string) {
	width, y := textWidth(text, tagLetter)+10, -(tagHeight + 1.0)
	// The tag stays within the picture even when it has grown.
	room := func(units float64) float64 { return units/p.SignScale() - 2 }
	x := min(max(-width/2, -room(at.x)), room(p.width-at.x)-width)
	for scale := p.SignScale(); ; y -= tagHeight + 1 {
		r := Region{at.x + scale*x, at.y + scale*y, at.x + scale*(x+width), at.y + scale*(y+tagHeight)}
		if !slices.ContainsFunc(p.taken, r.meets) {
			p.taken = append(p.taken, r)
			break
		}
	}
	p.tags.add(`<g transform="translate(%.0f %.0f)"><g class="sign"><rect class="tag %s" x="%.1f" y="%.0f" width="%.0f" height="%d" rx="4"/>`,
		at.x, at.y, class, x, y, width, tagHeight)
	p.tags.add(`<text class="tag-text" x="%.1f" y="%.1f">%s</text></g></g>`, x+width/2, y+tagHeight/2.0, text)
}
