package model

import (
	"maps"
	"slices"

	"github.com/med/med/internal/packet/classifier"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

// NewNetwork returns a network with no nodes.
func NewNetwork() *Network { return &Network{programs: newPrograms()} }

// AddSwitch adds a switch that is present, holds nothing, and has listed no ports.
func (w *Network) AddSwitch(name string, datapathID uint64) *Node {
	n := w.addNode(name)
	n.Switch = &Switch{
		DatapathID: datapathID,
		Groups:     map[uint32]*Group{},
		Meters:     map[uint32]*flow.Meter{},
		Config:     &SwitchConfig{},
	}
	return n
}

// AddRouter adds a router that is present and holds nothing but the kernel's default rules.
func (w *Network) AddRouter(name string) *Node {
	n := w.addNode(name)
	n.Router = &Router{
		PortNumbers: map[string]uint32{},
		Links:       map[string]*routing.Link{},
		Neighbours:  map[NeighbourKey]*routing.Neighbour{},
		Nexthops:    map[uint32]*routing.Nexthop{},
		Tables:      map[uint32]*classifier.Index[*Route]{},
		Policy:      &Policy{Rules: append(routing.DefaultRules(false), routing.DefaultRules(true)...)},
	}
	return n
}

func (w *Network) addNode(name string) *Node {
	n := &Node{
		Index: len(w.Nodes), Name: name, Status: &Status{},
		Ports: map[uint32]*Port{}, Wires: map[uint32]*Wire{}, network: w,
	}
	w.Nodes = append(w.Nodes, n)
	return n
}

// Link joins two ports, beside any links that they have already.
func Link(a, b End) []Change {
	var changes []Change
	for _, ends := range [][2]End{{a, b}, {b, a}} {
		from, to := ends[0], ends[1]
		var peers []End
		if old := from.Node.Wires[from.Port]; old != nil {
			peers = old.Peers
		}
		if !slices.Contains(peers, to) {
			changes = append(changes, from.Node.SetWire(from.Port, append(slices.Clip(peers), to))...)
		}
	}
	return changes
}

// SetWire says what lies beyond one port: with no peers, nothing. It leaves the peers' wires alone.
func (n *Node) SetWire(port uint32, peers []End) []Change {
	e := edit{node: n}
	switch old := n.Wires[port]; {
	case len(peers) == 0:
		swap(&e, old, nil)
	case old == nil || !slices.Equal(old.Peers, peers):
		swap(&e, old, &Wire{port, peers})
	}
	return e.changes
}

// SetHosts makes hosts the network's hosts.
func (w *Network) SetHosts(hosts []Host) []Change {
	wanted := make(map[Host]bool, len(hosts))
	for _, h := range hosts {
		wanted[h] = true
	}
	var changes []Change
	for _, old := range w.Hosts {
		if !wanted[*old] {
			changes = append(changes, Change{Node: old.At.Node, Old: old})
		}
		delete(wanted, *old)
	}
	for _, h := range hosts {
		if wanted[h] {
			changes = append(changes, Change{Node: h.At.Node, New: &h})
		}
		delete(wanted, h)
	}
	Redo(changes)
	return changes
}

// Clone returns a network that can be changed, also at the same time, without changing w. The two
// share their unchanging objects, and give equal actions the same Program.
func (w *Network) Clone() *Network {
	c := &Network{OVN: w.OVN, programs: w.programs}
	for _, n := range w.Nodes {
		twin := *n
		twin.network, twin.Ports = c, maps.Clone(n.Ports)
		if n.Switch != nil {
			twin.Switch = n.Switch.clone()
		} else {
			twin.Router = n.Router.clone()
		}
		c.Nodes = append(c.Nodes, &twin)
	}
	for _, n := range c.Nodes {
		wires := make(map[uint32]*Wire, len(n.Wires))
		for port, wire := range n.Wires {
			wires[port] = &Wire{Port: port}
			for _, peer := range wire.Peers {
				wires[port].Peers = append(wires[port].Peers, End{c.Nodes[peer.Node.Index], peer.Port})
			}
		}
		n.Wires = wires
	}
	for _, h := range w.Hosts {
		twin := *h
		twin.At.Node = c.Nodes[h.At.Node.Index]
		c.Hosts = append(c.Hosts, &twin)
	}
	return c
}

func (s *Switch) clone() *Switch {
	c := *s
	c.Groups, c.Meters = maps.Clone(s.Groups), maps.Clone(s.Meters)
	for i, t := range s.Tables {
		if t != nil {
			twin := *t
			twin.Rules = t.Rules.Clone()
			c.Tables[i] = &twin
		}
	}
	return &c
}

func (r *Router) clone() *Router {
	c := *r
	c.PortNumbers, c.PortNames = maps.Clone(r.PortNumbers), slices.Clone(r.PortNames)
	c.Links, c.Addresses = maps.Clone(r.Links), slices.Clone(r.Addresses)
	c.Neighbours, c.Nexthops, c.Tables = maps.Clone(r.Neighbours), maps.Clone(r.Nexthops), maps.Clone(r.Tables)
	for id, t := range r.Tables {
		c.Tables[id] = new(t.Clone())
	}
	return &c
}
