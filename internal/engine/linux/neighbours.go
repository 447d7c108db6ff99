package linux

import (
	"net"
	"net/netip"
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// toNextHop sends routed packets out of a port, to the peer that owns their next hop.
func (r *Router) toNextHop(t *step.Thread, hop routing.Hop, port uint32) {
	node := r.At.Node
	wire := node.Wires[port]
	if facts.Switched(node, port) {
		r.addressFrames(t, hop, true, func(t *step.Thread) { r.CrossAll(t, port, wire.Peers) })
		return
	}
	if r.Concrete {
		r.addressFrames(t, hop, false, func(addressed *step.Thread) { t = addressed })
	}
	if wire == nil {
		r.Deliver(t, port)
		return
	}
	for _, peer := range wire.Peers {
		var owned *step.Thread
		if owned, t = r.Split(t, r.ownedBy(t, hop, peer.Node)); owned != nil {
			r.Cross(owned, port, peer)
		}
		if t == nil {
			return
		}
	}
	if !hop.Via.IsValid() || r.behind(t, hop, port) != bdd.Empty {
		r.Deliver(t, port)
		return
	}
	// An unnumbered next hop is whoever is on the link, and so may be any whose addresses are not known.
	candidates := slices.DeleteFunc(slices.Clone(wire.Peers), func(peer model.End) bool {
		return !hop.Onlink && !hop.Via.IsLinkLocalUnicast() && !peer.Node.Status.Absent && peer.Node.Status.AddressesListed
	})
	switch {
	case len(candidates) > 0:
		if !hop.Onlink && !hop.Via.IsLinkLocalUnicast() {
			r.Assume(node, step.NextHopIsPeer, hop.Via.String())
		}
		r.Choose(t, len(candidates), func(i int) string { return "the next hop is " + candidates[i].Node.Name }, func(t *step.Thread, i int) {
			r.Cross(t, port, candidates[i])
		})
	case pointToPoint(node, hop.Link):
		r.Finish(t, step.End{Why: step.NoNeighbour, Number: port, Name: hop.Via.String()})
	default:
		r.Deliver(t, port)
	}
}

// pointToPoint reports whether a link has no room for a neighbour besides its peer.
func pointToPoint(node *model.Node, name string) bool {
	link := node.Router.Links[name]
	return link != nil && link.Kind == "veth" || slices.ContainsFunc(node.Router.Addresses, func(a *routing.Address) bool {
		return a.Link == name && a.Prefix.Addr().BitLen()-a.Prefix.Bits() <= 2
	})
}

// nextHopIs returns the packets whose next hop is addr.
func (r *Router) nextHopIs(t *step.Thread, hop routing.Hop, addr netip.Addr) bdd.Set {
	if hop.Via.IsValid() {
		return symbolic.Truth(hop.Via == addr)
	}
	return t.Packet.Meeting(r.Sets, symbolic.Destined(symbolic.Single(addr)).Terms)
}

// ownAddresses returns the local routes of a node that the next hop of t's packets may lie in.
func (r *Router) ownAddresses(t *step.Thread, hop routing.Hop, node *model.Node) (routes []*model.Route) {
	if node.Router == nil {
		return nil
	}
	key := t.Packet
	if hop.Via.IsValid() {
		key = r.ShapeArena.CopyOf(&symbolic.Shape{Value: symbolic.Destined(symbolic.Single(hop.Via)).Header()})
	}
	tables := []uint32{routing.TableLocal}
	if r.Of(node).Layered {
		for _, vrf := range facts.LinksWhere(node, func(link *routing.Link) bool { return link.Kind == "vrf" }) {
			tables = append(tables, vrf.Table)
		}
	}
	for _, id := range tables {
		if table := node.Router.Tables[id]; table != nil {
			routes = table.AppendMeeting(routes, &key.Value, &key.Free)
		}
	}
	return slices.DeleteFunc(routes, func(route *model.Route) bool {
		return route.Type != routing.Local || route.Dst.Addr().IsLoopback()
	})
}

func (r *Router) nextHopIn(t *step.Thread, hop routing.Hop, route *model.Route) bdd.Set {
	if hop.Via.IsValid() {
		return bdd.Full
	}
	return t.Packet.Meeting(r.Sets, route.Match.Terms)
}

// ownedBy returns the packets whose next hop is one of a node's own addresses.
func (r *Router) ownedBy(t *step.Thread, hop routing.Hop, node *model.Node) bdd.Set {
	set := bdd.Empty
	for _, route := range r.ownAddresses(t, hop, node) {
		set = r.Sets.Or(set, r.nextHopIn(t, hop, route))
	}
	return set
}

// macOf returns an interface's MAC address. Where no dump gave it, it makes one up, so that a
// frame can still be addressed to one router on a segment and not to another.
func macOf(node *model.Node, name string) (mac flow.Value, known bool) {
	if link := node.Router.Links[name]; link != nil {
		if parsed, err := net.ParseMAC(link.MAC); err == nil && len(parsed) == 6 {
			return flow.FromBytes(parsed), true
		}
	}
	return flow.Uint(0x024d<<32 | uint64(node.Index)<<16 | uint64(uint16(node.Router.PortNumbers[name]))), false
}

// addressedTo returns the frames that an interface takes. One without a destination, as a user
// types it, is for whoever gets it.
func (r *Router) addressedTo(t *step.Thread, name string) bdd.Set {
	dst := flow.EthDst.Span()
	mac, known := macOf(r.At.Node, name)
	switch mine := t.Packet.Having(r.Sets, dst, mac); {
	case t.Packet.Guessed:
		return mine
	case known:
		return r.Sets.Or(mine, t.Packet.Having(r.Sets, dst, noMAC))
	}
	return r.Sets.Not(r.ForHosts(t.Packet, facts.ByMAC))
}

// addressFrames gives t's packets the MAC addresses of the hop's link and of their next hop, and
// calls send with each group of them. An address that is not known is guessed only if it is needed.
func (r *Router) addressFrames(t *step.Thread, hop routing.Hop, needed bool, send func(*step.Thread)) {
	node := r.At.Node
	if mac, known := macOf(node, hop.Link); known {
		r.SetField(t, flow.EthSrc, mac)
	}
	resolve := func(set bdd.Set, mac flow.Value, known bool) {
		var resolved *step.Thread
		if resolved, t = r.Split(t, set); resolved != nil {
			if known || needed {
				r.SetField(resolved, flow.EthDst, mac)
			}
			r.Mutable(resolved, 0).Guessed = !known && needed
			send(resolved)
		}
	}
	for _, neighbour := range r.neighbours(node, hop) {
		if mac, err := net.ParseMAC(neighbour.MAC); err == nil && t != nil {
			resolve(r.nextHopIs(t, hop, neighbour.Addr), flow.FromBytes(mac), true)
		}
	}
	for _, host := range r.Network.Hosts {
		if host.IP.IsValid() && host.MAC != [6]byte{} && t != nil {
			resolve(r.nextHopIs(t, hop, host.IP.Addr()), flow.FromBytes(host.MAC[:]), true)
		}
	}
	for _, other := range r.likelyNeighbours(hop) {
		if t == nil {
			return
		}
		for _, route := range r.ownAddresses(t, hop, other) {
			if len(route.Hops) > 0 && t != nil {
				mac, known := macOf(other, route.Hops[0].Link)
				resolve(r.nextHopIn(t, hop, route), mac, known)
			}
		}
	}
	if t != nil {
		if needed {
			r.Assume(node, step.NeighbourUnknown, "")
		}
		resolve(bdd.Full, noMAC, false)
	}
}

// neighbours returns the entries that may give the next hop's MAC address.
func (r *Router) neighbours(node *model.Node, hop routing.Hop) (entries []*routing.Neighbour) {
	if hop.Via.IsValid() {
		if entry := node.Router.Neighbours[model.NeighbourKey{Link: hop.Link, Addr: hop.Via}]; entry != nil {
			entries = append(entries, entry)
		}
		return entries
	}
	for key, entry := range node.Router.Neighbours {
		if key.Link == hop.Link {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, func(a, b *routing.Neighbour) int { return a.Addr.Compare(b.Addr) })
	return entries
}

// likelyNeighbours returns the nodes that may own a next hop. Beyond a switch that is any, and those
// of the same machine come first, since a distributed router has its addresses on each.
func (r *Router) likelyNeighbours(hop routing.Hop) (nodes []*model.Node) {
	self := r.At.Node
	port := self.Router.PortNumbers[hop.Link]
	if wire := self.Wires[port]; wire != nil && !facts.Switched(self, port) {
		for _, peer := range wire.Peers {
			nodes = append(nodes, peer.Node)
		}
		return nodes
	}
	nodes = slices.DeleteFunc(slices.Clone(r.Network.Nodes), func(node *model.Node) bool { return node == self || node.Router == nil })
	slices.SortStableFunc(nodes, func(a, b *model.Node) int {
		return symbolic.TrueFirst(a.Machine == self.Machine, b.Machine == self.Machine)
	})
	return nodes
}

var noMAC = flow.Value{}
