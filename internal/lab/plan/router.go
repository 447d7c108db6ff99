package plan

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// A Router is a Linux router, in a namespace of its own.
type Router struct {
	Node  *model.Node
	Space string
	IPv6  bool
	// Settings make the router what it is, in their order, once its veths are there.
	Settings []Setting
	// Sysctls and Firewall follow the Settings.
	Sysctls  []routing.Sysctl
	Firewall []firewall.Section
	// Neighbours gives MAC addresses as they are in the lab.
	Neighbours map[model.NeighbourKey][6]byte

	links     map[string]Link // those that the lab has, but for the loopback
	stacked   []*routing.Link // those of them that are no veths
	addresses []routing.Address
	routes    []*model.Route
	// addressFlags follow each address in its command.
	addressFlags string
}

// A Setting is one object of a router, with the commands of ip that make and remove it.
type Setting struct {
	// Key is the same for two settings if adding one takes the place of the other.
	Key         string
	Add, Remove string
	// Base says that changing this may make the kernel drop other objects unasked.
	Base bool
	// Once says that the kernel never drops this, and that adding it again would double it.
	Once bool
}

func (pl *Planner) addRouter(p *Plan, n *model.Node) {
	r := &Router{Node: n, Space: pl.spaceName("router "+n.Name, n.Name), links: map[string]Link{}, routes: n.Router.Routes()}
	if !slices.Contains(pl.Routed, n.Name) {
		r.addressFlags = " noprefixroute"
	}
	p.Routers, p.Spaces[n.Name] = append(p.Routers, r), r.Space
	names := slices.Concat(n.Router.PortNames, slices.Collect(maps.Keys(n.Router.Links)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		link := cmp.Or(n.Router.Links[name], &routing.Link{Name: name})
		if !validIface(name) {
			p.omit("%s: no interface can be named %q", n.Name, name)
		} else if name != "lo" {
			pl.addRouterLink(p, r, link)
		}
	}
	for _, a := range n.Router.Addresses {
		if _, ok := r.links[a.Link]; ok && !a.Prefix.Addr().IsLoopback() {
			r.addresses = append(r.addresses, *a)
		} else if !a.Prefix.Addr().IsLoopback() {
			r.addresses = append(r.addresses, routing.Address{Link: "lo", Prefix: a.Prefix, Peer: a.Peer})
		}
	}
}

func (pl *Planner) addRouterLink(p *Plan, r *Router, link *routing.Link) {
	n := r.Node
	iface, number := Iface{r.Space, link.Name}, n.Router.PortNumbers[link.Name]
	missing := n.Status.PortsListed && n.Router.Links[link.Name] == nil
	wired := n.Wires[number] != nil
	state := Link{MAC: pl.mac(iface, recordedMAC(n, link)), Up: !link.Down && !missing}
	if link.MTU >= 68 {
		state.MTU = min(link.MTU, 0xffff)
	}
	r.links[link.Name] = state
	if isStacked(n.Router, link) && !wired {
		if pl.LinkKind(link.Kind) {
			r.stacked = append(r.stacked, link)
			return
		}
		p.omit("%s: this kernel has no %s links, so %s is a plain one", n.Name, link.Kind, link.Name)
	}
	if number != 0 {
		p.add(&Port{End: model.End{Node: n, Port: number}, Near: iface, Missing: missing, Dead: !state.Up || link.NoCarrier, link: state})
	} else {
		delete(r.links, link.Name)
	}
}

// recordedMAC returns a link's MAC address, or else the one that a peer knows for an address of the link.
func recordedMAC(n *model.Node, link *routing.Link) [6]byte {
	wire := n.Wires[n.Router.PortNumbers[link.Name]]
	if link.MAC != "" || wire == nil {
		return parseMAC(link.MAC)
	}
	for _, peer := range wire.Peers {
		for _, a := range n.Router.Addresses {
			if a.Link != link.Name || peer.Node.Router == nil {
				continue
			}
			if known := peer.Node.Router.Neighbours[model.NeighbourKey{Link: peer.Node.PortID(peer.Port), Addr: a.Prefix.Addr()}]; known != nil {
				return parseMAC(known.MAC)
			}
		}
	}
	return [6]byte{}
}

func formatMAC(mac [6]byte) string { return net.HardwareAddr(mac[:]).String() }

func parseMAC(text string) (mac [6]byte) {
	if parsed, _ := net.ParseMAC(text); len(parsed) == len(mac) {
		mac = [6]byte(parsed)
	}
	return mac
}

func (r *Router) configure(p *Plan, owners []owner) {
	r.addStackedLinks()
	r.addBridging()
	r.addAddresses()
	r.addRoutes(p)
	r.addNeighbours(p, owners)
	r.addRules(p)
	r.addSysctls()
	r.addFirewall(p)
}

func (r *Router) addBase(key, add, remove string) {
	r.Settings = append(r.Settings, Setting{Key: key, Add: add, Remove: remove, Base: true})
}

// addAddresses asks for no routes with the addresses, so that the router holds just those recorded.
func (r *Router) addAddresses() {
	for _, route := range r.routes {
		held := func(a routing.Address) bool { return a.Prefix.Addr() == route.Src }
		if route.Src.IsValid() && !route.Src.IsLoopback() && !slices.ContainsFunc(r.addresses, held) {
			r.addresses = append(r.addresses, routing.Address{Link: "lo", Prefix: netip.PrefixFrom(route.Src, route.Src.BitLen())})
		}
		r.IPv6 = r.IPv6 || route.Dst.Addr().Is6() || slices.ContainsFunc(route.Hops, func(h routing.Hop) bool { return h.Via.Is6() })
	}
	for _, a := range r.addresses {
		r.IPv6 = r.IPv6 || a.Prefix.Addr().Is6()
		s := setting(routing.Update{Op: routing.Replace, Address: &a})
		r.addBase(s.Key, s.Add+r.addressFlags, s.Remove)
	}
}

func (r *Router) addNeighbours(p *Plan, owners []owner) {
	known := map[model.NeighbourKey][6]byte{}
	for key, recorded := range r.Node.Router.Neighbours {
		known[key] = parseMAC(recorded.MAC)
	}
	// Where a router's addresses were not dumped, it stands for whatever gateway lies its way.
	for _, route := range r.routes {
		for _, hop := range route.Hops {
			if peer := r.onlyPeer(p, hop.Link); peer != nil && hop.Via.IsValid() && !peer.Node.Status.AddressesListed {
				known[model.NeighbourKey{Link: hop.Link, Addr: hop.Via}] = p.Links[peer.Near].MAC
			}
		}
	}
	for _, o := range owners {
		for _, a := range r.addresses {
			if o.space != r.Space && !o.Addr.IsLinkLocalUnicast() && (a.Prefix.Contains(o.Addr) || a.Peer.Contains(o.Addr)) && r.mayReach(p, a.Link, o) {
				// A permanent entry stays as it was recorded, right or wrong, unless the lab made its owner's address up.
				key := model.NeighbourKey{Link: a.Link, Addr: o.Addr}
				if entry := r.Node.Router.Neighbours[key]; entry == nil || !entry.Permanent || [3]byte(o.MAC[:]) == madeUp {
					known[key] = o.MAC
				}
			}
		}
	}
	maps.DeleteFunc(known, func(key model.NeighbourKey, mac [6]byte) bool {
		return !r.links[key.Link].Up || mac == [6]byte{} || key.Addr.Is6() && !r.IPv6
	})
	r.Neighbours = known
}

// mayReach is false where a link leads to one router, and to another interface than the owner's.
func (r *Router) mayReach(p *Plan, link string, o owner) bool {
	peer := r.onlyPeer(p, link)
	return peer == nil || p.Links[peer.Near].MAC == o.MAC
}

// onlyPeer returns the port that a link leads to, if that is one router's.
func (r *Router) onlyPeer(p *Plan, link string) *Port {
	port := p.Ports[model.End{Node: r.Node, Port: r.Node.Router.PortNumbers[link]}.Endpoint()]
	if port == nil || len(port.Peers) != 1 || port.Peers[0].Node.Router == nil {
		return nil
	}
	return port.Peers[0]
}
