package web

import (
	"net/url"
	"slices"

	"github.com/med/med/internal/app/picture"
	"github.com/med/med/internal/app/viewer"
	"github.com/med/med/internal/verdict/logical"
	"github.com/med/med/network"
)

// A chart is a map with what it was made from. It never changes.
type chart struct {
	*picture.Map
	nodes   []network.Node
	wiring  network.Topology
	tunnels int
	links   picture.Markup
}

// renewed returns the chart of a network, which is the same one if that has not changed.
func (c *chart) renewed(nodes []network.Node, wiring network.Topology, tunnels []picture.Tunnel) *chart {
	if c != nil && slices.Equal(nodes, c.nodes) && slices.Equal(wiring.Links, c.wiring.Links) && slices.Equal(wiring.Hosts, c.wiring.Hosts) && len(tunnels) == c.tunnels {
		return c
	}
	m := picture.Lay(nodes, wiring, tunnels...)
	return &chart{m, nodes, wiring, len(tunnels), m.Links()}
}

// A layout is the pictures of a source.
type layout struct {
	// logical is nil without OVN's southbound database.
	physical, logical *chart
	// version rises each time that a recording in progress shows new nodes, links or hosts.
	version int
}

func (l layout) renewed(v *viewer.Viewer) layout {
	next := layout{physical: l.physical.renewed(v.Nodes(), v.Wiring, v.Tunnels()), version: l.version}
	if view := v.OVN().Latest(); view.HasSouthbound() {
		nodes, wiring := logical.Topology(view)
		next.logical = l.logical.renewed(nodes, wiring, nil)
	}
	if next != l {
		next.version++
	}
	return next
}

// draw draws a scene on the picture that a request has in view.
func (l layout) draw(scene picture.Scene, query url.Values) marks {
	c := l.physical
	if l.logical != nil && query.Get("network") == "logical" {
		c, scene = l.logical, logicalScene(scene)
	}
	m := c.Draw(scene)
	return marks{m, c.Legend(c.links, m.Under, m.Over), c == l.logical}
}

type marks struct {
	picture.Marks
	Legend  []picture.Key `json:"legend"`
	Logical bool          `json:"logical"`
}

// logicalScene keeps what has a place in a logical network.
func logicalScene(scene picture.Scene) picture.Scene {
	return picture.Scene{Paths: picture.Logical(scene.Paths), Replies: picture.Logical(scene.Replies), Hurt: scene.Hurt}
}

type drawing struct {
	Width     float64        `json:"width"`
	Height    float64        `json:"height"`
	Links     picture.Markup `json:"links"`
	Nodes     picture.Markup `json:"nodes"`
	NodeNames []string       `json:"node_names"`
	HostNames []string       `json:"host_names"`
	LinkCount int            `json:"link_count"`
	// Version and Logical are set on the physical drawing.
	Version int      `json:"version"`
	Logical *drawing `json:"logical,omitempty"`
}

func (c *chart) drawing() *drawing {
	if c == nil {
		return nil
	}
	d := &drawing{Links: c.links, Nodes: c.Nodes(), LinkCount: len(c.wiring.Links)}
	d.Width, d.Height = c.Size()
	d.NodeNames, d.HostNames = c.Names()
	return d
}

func (l layout) drawing() *drawing {
	d := l.physical.drawing()
	d.Version, d.Logical = l.version, l.logical.drawing()
	return d
}
