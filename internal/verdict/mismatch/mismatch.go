// Package mismatch finds where the routing of a Linux node contradicts what is on its own links.
package mismatch

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict/trace"
)

// A Contradiction is a connected subnet, or neighbours on it, that a node does not send its packets to.
type Contradiction struct {
	Node *model.Node
	// Key tells it from the node's others, from one state to the next.
	Key          string
	Reason       string
	Destinations []netip.Prefix
	// Probe is a packet of the node's own that shows it, by taking Path.
	Probe  trace.Probe
	Path   engine.Path
	Guilty []trace.Use
}

// Find returns the contradictions of the present state.
func Find(known *facts.Facts) (found []Contradiction) {
	var tracer *engine.Engine
	for _, node := range known.Network.Nodes {
		if node.Router == nil || node.WhyUnknown() != "" {
			continue
		}
		for _, address := range node.Router.Addresses {
			stranded := onBridgePort(node, address)
			if !stranded && !inUse(node, address) {
				continue
			}
			if tracer == nil {
				tracer = engine.New(known)
			}
			s := subnet{tracer, node, address, node.Router.PortNumbers[address.Link]}
			var c *Contradiction
			if stranded {
				c = s.keptByPort()
			} else if c = s.unserved(); c == nil {
				c = s.hiddenNeighbours()
			}
			if c != nil {
				found = append(found, *c)
			}
		}
	}
	return found
}

// inUse reports whether an address puts a subnet on a live link, which the node's own packets can
// leave by. Those are not routed in a VRF, and a bridge's port sends none.
func inUse(node *model.Node, address *routing.Address) bool {
	link, port := node.Router.Links[address.Link], node.Ports[node.Router.PortNumbers[address.Link]]
	return address.Link != "lo" && address.Prefix.Addr().IsGlobalUnicast() && !address.Prefix.IsSingleIP() &&
		(link == nil || link.Master == "" && link.Kind != "vrf") && (port == nil || !port.Dead)
}

// onBridgePort reports whether an address puts a subnet on a live port of a Linux bridge or of Open vSwitch.
func onBridgePort(node *model.Node, address *routing.Address) bool {
	link := node.Router.Links[address.Link]
	if link == nil || link.Master == "" || link.Down || link.NoCarrier || link.Kind == "openvswitch" ||
		!address.Prefix.Addr().IsGlobalUnicast() || address.Prefix.IsSingleIP() {
		return false
	}
	master := node.Router.Links[link.Master]
	return link.Master == "ovs-system" || master != nil && master.Kind == "bridge"
}

// A subnet is one address of a node, with the port that it is on.
type subnet struct {
	tracer *engine.Engine
	node   *model.Node
	*routing.Address
	port uint32
}

// send follows a packet of the node's own to an address. astray says that no copy leaves by a link on the subnet.
func (s *subnet) send(to netip.Addr) (c *Contradiction, paths []engine.Path, astray bool) {
	m := symbolic.Destined(symbolic.Single(to))
	symbolic.Narrow(&m, symbolic.Single(s.Prefix.Addr()), false)
	m.SetExact(flow.IPTTL, flow.Uint(64))
	c = &Contradiction{Node: s.node, Key: s.Link + " " + s.Prefix.String(), Probe: trace.Probe{At: model.End{Node: s.node, Port: facts.OwnPackets}, Header: m.Header()}}
	paths = c.Probe.Follow(s.tracer)
	c.Path = paths[0]
	if route := routeOf(&c.Path); route != nil {
		c.Guilty = []trace.Use{{Node: s.node, Use: step.Use{Route: route}}}
	}
	return c, paths, !slices.ContainsFunc(paths, func(path engine.Path) bool {
		route := routeOf(&path)
		return path.Outcome() == step.Unknown || path.Why == step.Filtered || path.Why == step.OwnAddress || route != nil && s.serves(route)
	})
}

// routeOf returns the route that a path's first node took, or nil.
func routeOf(path *engine.Path) *model.Route {
	for _, use := range path.Hops[0].Uses() {
		if use.Route != nil {
			return use.Route
		}
	}
	return nil
}

// serves reports whether a route leads onto the subnet. Two live links may be on one.
func (s *subnet) serves(route *model.Route) bool {
	return route.NexthopID != 0 || slices.ContainsFunc(route.Hops, func(hop routing.Hop) bool {
		return slices.ContainsFunc(s.node.Router.Addresses, func(other *routing.Address) bool {
			return other.Link == hop.Link && other.Prefix.Overlaps(s.Prefix) && inUse(s.node, other)
		})
	})
}

// unserved returns the contradiction of a subnet whose own route no rule looks up, or that a route
// over a dead link comes before.
func (s *subnet) unserved() *Contradiction {
	whole := s.Prefix.Masked()
	c, _, astray := s.send(s.other())
	own := s.connectedRoutes()
	if c.Destinations = []netip.Prefix{whole}; !astray || own == nil {
		return nil
	}
	if used := routeOf(&c.Path); used != nil && c.Path.Why == step.DeadPort && len(c.Path.Hops) == 1 && used.Dst.Bits() <= whole.Bits() {
		c.Reason = fmt.Sprintf("%s: %s is on %s, but a route by %s, which is down, comes first", s.node.Name, whole, s.Link, s.node.PortID(c.Path.Number))
		return c
	}
	for _, route := range own {
		if slices.ContainsFunc(s.node.Router.Policy.Rules, func(rule routing.Rule) bool { return rule.IPv6 == whole.Addr().Is6() && rule.Table == route.Table }) {
			return nil
		}
	}
	c.Guilty = []trace.Use{{Node: s.node, Use: step.Use{Route: own[0]}}}
	c.Reason = fmt.Sprintf("%s: %s is on %s, but no ip rule looks up the table that has its route", s.node.Name, whole, s.Link)
	return c
}

// keptByPort returns the contradiction of a subnet that is still routed by a bridge's port. The answers
// to ARP go to the bridge, so the port never learns a neighbour.
func (s *subnet) keptByPort() *Contradiction {
	c, _, _ := s.send(s.other())
	used := routeOf(&c.Path)
	if used == nil || !slices.Contains(s.connectedRoutes(), used) {
		return nil
	}
	bridge := s.node.Router.Links[s.Link].Master
	if bridge == "ovs-system" {
		bridge = "an Open vSwitch bridge"
	}
	c.Destinations = []netip.Prefix{s.Prefix.Masked()}
	c.Reason = fmt.Sprintf("%s:%s is a port of %s, which takes all that it receives, but it has kept %s and its route; move them to the bridge",
		s.node.Name, s.Link, bridge, s.Prefix)
	return c
}

// other returns an address of the subnet that is not the node's.
func (s *subnet) other() netip.Addr {
	if next := s.Prefix.Addr().Next(); s.Prefix.Contains(next) && s.Prefix.Contains(next.Next()) {
		return next
	} else if previous := s.Prefix.Addr().Prev(); s.Prefix.Contains(previous) {
		return previous
	}
	return s.Prefix.Addr().Next()
}

func (s *subnet) connectedRoutes() (own []*model.Route) {
	for _, id := range slices.Sorted(maps.Keys(s.node.Router.Tables)) {
		for route := range s.node.Router.Tables[id].Exactly(symbolic.Destined(s.Prefix.Masked())) {
			if route.Dst == s.Prefix.Masked() && route.Type == routing.Unicast && len(route.Hops) == 1 && route.Hops[0].Link == s.Link {
				own = append(own, route)
			}
		}
	}
	return own
}

// A neighbour is someone who is known to be on a subnet.
type neighbour struct {
	name string
	// cached says that only the neighbour table tells so. That outlasts a host that has moved behind a gateway.
	cached bool
}

func (s *subnet) neighbours() map[netip.Addr]neighbour {
	found := map[netip.Addr]neighbour{}
	for key, entry := range s.node.Router.Neighbours {
		if key.Link == s.Link && entry.MAC != "" && !entry.Permanent {
			found[key.Addr] = neighbour{"a neighbour", true}
		}
	}
	for _, host := range s.tracer.HostsAt(model.End{Node: s.node, Port: s.port}) {
		found[host.IP.Addr()] = neighbour{name: "the host " + host.Name}
	}
	if wire := s.node.Wires[s.port]; wire != nil {
		for _, peer := range wire.Peers {
			if peer.Node.Router == nil {
				continue
			}
			for _, address := range peer.Node.Router.Addresses {
				if address.Link == peer.Node.PortID(peer.Port) {
					found[address.Prefix.Addr()] = neighbour{name: "the node " + peer.Node.Name}
				}
			}
		}
	}
	maps.DeleteFunc(found, func(addr netip.Addr, _ neighbour) bool { return !s.Prefix.Contains(addr) })
	return found
}

// hiddenNeighbours returns the contradiction of those neighbours whose packets a route takes elsewhere.
func (s *subnet) hiddenNeighbours() (first *Contradiction) {
	neighbours := s.neighbours()
	for _, addr := range slices.SortedFunc(maps.Keys(neighbours), netip.Addr.Compare) {
		c, paths, astray := s.send(addr)
		route, home := routeOf(&c.Path), model.End{Node: s.node, Port: s.port}
		if !astray || route == nil || slices.ContainsFunc(paths, func(path engine.Path) bool { return model.End{Node: path.Last().Node, Port: path.Last().Out} == home }) {
			continue
		}
		if neighbours[addr].cached && slices.ContainsFunc(route.Hops, func(hop routing.Hop) bool { return hop.Via.IsValid() }) {
			continue
		}
		if first == nil {
			fate := "are " + c.Path.Reason(s.node)
			if len(route.Hops) > 0 {
				fate = "leave by " + route.Hops[0].Link
			}
			first, c.Reason = c, fmt.Sprintf("%s: %s is %s, on %s, but its packets %s", s.node.Name, addr, neighbours[addr].name, s.Link, fate)
		}
		first.Destinations = append(first.Destinations, symbolic.Single(addr))
	}
	return first
}
