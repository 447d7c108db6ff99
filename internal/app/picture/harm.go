package picture

import (
	"fmt"
	"math"

	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// A Loss is a share of the packets that vanishes between two nodes, or at one.
type Loss struct {
	Nodes []string
	Share float64
}

// hurt marks the hosts that have lost a connection.
func (p *painter) hurt(names []string) {
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[name] = true
	}
	for _, n := range p.nodes {
		for _, h := range n.hosts {
			if wanted[h.name] {
				p.over.outline(&h.box, "hurt", 0)
			}
		}
	}
}

func (p *painter) loss(loss Loss) {
	text := fmt.Sprintf("loses %.3g%%", 100*loss.Share)
	var wires []*wire
	if len(loss.Nodes) == 2 {
		wires = p.wiresBetween(loss.Nodes[0], loss.Nodes[1])
	}
	for i, w := range wires { // the evidence does not tell parallel links apart
		p.under.add(`<path class="erased" d="%s"/><path class="impaired lossy" d="%[1]s"/>`, w.curve)
		if p.ports(w); i == 0 {
			at, _ := w.along(0.5)
			p.tag(point{at.x, at.y - tagHeight/2}, "bad", text)
		}
	}
	for _, name := range loss.Nodes {
		if n := p.byName[name]; n != nil && wires == nil {
			p.tagNode(n, "bad", text)
		}
	}
}

// unheard marks a machine whose recorder is silent.
func (p *painter) unheard(machine string) {
	for _, f := range p.frames {
		if f.name == machine {
			p.tag(point{f.x + f.extent.x/2, f.y + f.extent.y + tagHeight}, "unsure", "? not heard")
			return
		}
	}
	for _, n := range p.nodes {
		if n.machine == machine {
			p.tagNode(n, "unsure", "? not heard")
		}
	}
}

// replies draws the way back, thinner than the way there, which it often shares.
func (p *painter) replies(paths []trace.Path) {
	for _, path := range paths {
		p.hops(path.Hops, "reply")
		if n := p.byName[path.Hops[len(path.Hops)-1].Node]; n != nil && path.Outcome != trace.Delivered && p.first([2]any{n, "reply"}) {
			p.tagNode(n, endings[path.Outcome].class, "reply: "+endings[path.Outcome].text)
		}
	}
}

// ports writes the ports at both ends of a wire.
func (p *painter) ports(w *wire) {
	if p.first([2]any{w, "ports"}) {
		w.labelPorts(&p.over)
	}
}

func (w *wire) labelPorts(c *canvas) {
	for _, end := range w.Link {
		way, _ := w.leaving(end)
		away := 24.0
		if way.from.y-way.to.y > 2*nodeHeight {
			away = 64 // clear of the tags above a node
		}
		at, _ := way.along(min(0.38, away/max(1, math.Hypot(way.to.x-way.from.x, way.to.y-way.from.y))))
		c.add(`<text class="port" x="%.0f" y="%.0f">%s</text>`, at.x, at.y, end.Port)
	}
}

// Ports returns a layer with the ports of every link, or nothing if they are too many to read.
// Marks name the ports of the links that they mark in any case.
func (m *Map) Ports() Markup {
	const most = 64
	var c canvas
	for _, w := range m.wires {
		if len(m.wires) <= most {
			w.labelPorts(&c)
		}
	}
	return c.markup()
}

// A Region is a rectangle of the picture.
type Region struct {
	Left   float64 `json:"left"`
	Top    float64 `json:"top"`
	Right  float64 `json:"right"`
	Bottom float64 `json:"bottom"`
}

func (r Region) meets(o Region) bool {
	return r.Left < o.Right && o.Left < r.Right && r.Top < o.Bottom && o.Top < r.Bottom
}

// focus returns the region of a scene's suspects or else of its paths, or nil.
func (m *Map) focus(scene Scene) *Region {
	names := scene.Suspects
	if len(names) == 0 {
		for _, path := range scene.Paths {
			for _, hop := range path.Hops {
				names = append(names, hop.Node)
			}
		}
	}
	var r *Region
	for _, name := range names {
		if n := m.byName[name]; n != nil {
			if r == nil {
				r = &Region{n.x, n.y, n.x, n.y}
			}
			*r = Region{min(r.Left, n.x-n.width/2), min(r.Top, n.y-2*n.height), max(r.Right, n.x+n.width/2), max(r.Bottom, n.y+n.height)}
		}
	}
	return r
}

func (m *Map) wiresBetween(a, b string) (wires []*wire) {
	for _, w := range m.wires {
		if w.Link[0].Node == a && w.Link[1].Node == b || w.Link[0].Node == b && w.Link[1].Node == a {
			wires = append(wires, w)
		}
	}
	return wires
}

// Logical returns a path as it runs through OVN's logical switches and routers, to draw on a map of those.
func Logical(paths []trace.Path) (logical []trace.Path) {
	for _, path := range paths {
		var hops []trace.Hop
		var port string
		for _, step := range path.Logical {
			switch {
			case step.Kind == "port" && hops == nil:
				port = step.Name
			case step.Kind == "port":
				hops[len(hops)-1].OutPort = &step.Name
			case step.Kind == string(network.Switch) || step.Kind == string(network.Router):
				hops, port = append(hops, trace.Hop{Node: step.Name, InPort: port}), ""
			}
		}
		if hops != nil {
			logical = append(logical, trace.Path{Outcome: path.Outcome, Hops: hops})
		}
	}
	return logical
}
