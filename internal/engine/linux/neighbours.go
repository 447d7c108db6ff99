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
func (d *devices) toNextHop(t *step.Thread, way transit, hop routing.Hop, port uint32) {
	node := d.At.Node
	wire := node.Wires[port]
	if facts.Switched(node, port) {
		d.addressFrames(t, hop, true, func(t *step.Thread) { d.CrossAll(t, port, wire.Peers) })
		return
	}
	if d.Concrete {
		d.addressFrames(t, hop, false, func(addressed *step.Thread) { t = addressed })
	}
	if t = d.followEntries(t, way, hop, port); t == nil {
		return
	}
	if wire == nil {
		d.Deliver(t, port)
		return
	}
	for _, peer := range wire.Peers {
		var owned *step.Thread
		if owned, t = d.Split(t, d.ownedBy(t, hop, peer.Node)); owned != nil {
			d.cross(owned, way, port, peer)
		}
		if t == nil {
			return
		}
	}
	for _, peer := range wire.Peers {
		var proxied *step.Thread
		if proxied, t = d.Split(t, d.proxiedBy(t, hop, peer)); proxied != nil {
			d.cross(proxied, way, port, peer)
		}
		if t == nil {
			return
		}
	}
	if !hop.Via.IsValid() || d.behind(t, hop, port) != bdd.Empty {
		d.Deliver(t, port)
		return
	}
	// An unnumbered next hop is whoever is on the link, and so may be any whose addresses are not known.
	candidates := slices.DeleteFunc(slices.Clone(wire.Peers), func(peer model.End) bool {
		return !hop.Onlink && !hop.Via.IsLinkLocalUnicast() && !peer.Node.Status.Absent && peer.Node.Status.AddressesListed
	})
	switch {
	case len(candidates) > 0:
		if !hop.Onlink && !hop.Via.IsLinkLocalUnicast() {
			d.Assume(node, step.NextHopIsPeer, hop.Via.String())
		}
		d.Choose(t, len(candidates), func(i int) string { return "the next hop is " + candidates[i].Node.Name }, func(t *step.Thread, i int) {
			d.cross(t, way, port, candidates[i])
		})
	case pointToPoint(node, hop.Link):
		d.Finish(t, step.End{Why: step.NoNeighbour, Number: port, Name: hop.Via.String()})
	default:
		d.Deliver(t, port)
	}
}

// followEntries takes the packets whose next hop has a neighbour entry that decides their fate, and
// returns the others. One that names a peer leads there, whoever owns the address. A permanent one
// that names nobody loses the packets, where the kernel would replace any other.
func (d *devices) followEntries(t *step.Thread, way transit, hop routing.Hop, port uint32) *step.Thread {
	node := d.At.Node
	var peers []model.End
	if wire := node.Wires[port]; wire != nil {
		peers = wire.Peers
	}
	for _, entry := range d.neighbours(node, hop, peers == nil) {
		named := slices.IndexFunc(peers, func(peer model.End) bool {
			link := peer.Node.Router.Links[peer.Node.PortID(peer.Port)]
			return link != nil && link.MAC == entry.MAC
		})
		if t == nil || named < 0 && (!entry.Permanent || !d.contradicts(entry, port, peers)) {
			continue
		}
		var sent *step.Thread
		if sent, t = d.Split(t, d.nextHopIs(t, hop, entry.Addr)); sent != nil && named >= 0 {
			d.cross(sent, way, port, peers[named])
		} else if sent != nil {
			d.Finish(sent, step.End{Why: step.WrongMAC, Number: port, Name: entry.Addr.String() + " is " + entry.MAC})
		}
	}
	return t
}

// contradicts reports whether the owner of an entry's address is known to have another MAC address.
func (d *devices) contradicts(entry *routing.Neighbour, port uint32, peers []model.End) bool {
	mac, err := net.ParseMAC(entry.MAC)
	if err != nil || len(mac) != 6 || mac[0]&1 != 0 {
		return false
	}
	for _, host := range d.HostIndex.At[model.End{Node: d.At.Node, Port: port}] {
		if host.IP.Addr() == entry.Addr && host.MAC != [6]byte{} {
			return host.MAC != [6]byte(mac)
		}
	}
	return slices.ContainsFunc(peers, func(peer model.End) bool {
		_, known := macOf(peer.Node, peer.Node.PortID(peer.Port))
		return known && (len(peers) == 1 && pointToPoint(d.At.Node, entry.Link) || len(d.ownAddresses(nil, routing.Hop{Via: entry.Addr}, peer.Node)) > 0)
	})
}

// proxiedBy returns the packets for whose next hop a peer answers by proxy ARP: any that is not on
// its own subnets of that link.
func (d *devices) proxiedBy(t *step.Thread, hop routing.Hop, peer model.End) bdd.Set {
	router, link := peer.Node.Router, peer.Node.PortID(peer.Port)
	if router.Sysctls().Greatest(false, link, "proxy_arp") == 0 || !router.Sysctls().Forwards(false, link) || hop.Via.Is6() {
		return bdd.Empty
	}
	set := d.Holding(t, flow.IPDst)
	for _, a := range router.Addresses {
		if a.Link == link && hop.Via.IsValid() {
			set = d.Sets.Minus(set, symbolic.Truth(a.Prefix.Contains(hop.Via)))
		} else if a.Link == link {
			set = d.Sets.Minus(set, t.Packet.Meeting(d.Sets, symbolic.Destined(a.Prefix.Masked()).Terms))
		}
	}
	return set
}

// behind returns the packets whose next hop is a router or a host on a port's link.
func (d *devices) behind(t *step.Thread, hop routing.Hop, port uint32) bdd.Set {
	set := bdd.Empty
	if wire := d.At.Node.Wires[port]; wire != nil {
		for _, peer := range wire.Peers {
			set = d.Sets.Or(set, d.ownedBy(t, hop, peer.Node))
		}
	}
	for _, host := range d.HostIndex.At[model.End{Node: d.At.Node, Port: port}] {
		if host.IP.IsValid() {
			set = d.Sets.Or(set, d.nextHopIs(t, hop, host.IP.Addr()))
		}
	}
	return set
}

// solicit sends the ARP requests among a node's own packets to each switch that it has an IPv4 address
// on, and returns the other packets. A switch need not deliver them, but it must not loop them.
func (d *devices) solicit(t *step.Thread) *step.Thread {
	node := d.At.Node
	var links []string
	for _, address := range node.Router.Addresses {
		if port := node.Router.PortNumbers[address.Link]; address.Prefix.Addr().Is4() && facts.Switched(node, port) && facts.PortLive(node, port) && !slices.Contains(links, address.Link) {
			links = append(links, address.Link)
		}
	}
	if links == nil {
		return t
	}
	requests, rest := d.Split(t, d.Holding(t, flow.ARPSPA))
	for i := 0; i < len(links) && requests != nil; i++ {
		request, port := d.Fork(requests, requests.Set), node.Router.PortNumbers[links[i]]
		mac, _ := macOf(node, links[i])
		d.SetField(request, flow.EthSrc, mac)
		d.SetField(request, flow.EthDst, flow.Ones(48))
		d.SetField(request, flow.VLANTCI, flow.Value{})
		d.Mutable(request, 0).Guessed = true
		d.CrossAll(request, port, node.Wires[port].Peers)
	}
	return rest
}

// pointToPoint reports whether a link has no room for a neighbour besides its peer.
func pointToPoint(node *model.Node, name string) bool {
	link := node.Router.Links[name]
	return link != nil && link.Kind == "veth" || slices.ContainsFunc(node.Router.Addresses, func(a *routing.Address) bool {
		return a.Link == name && a.Prefix.Addr().BitLen()-a.Prefix.Bits() <= 2
	})
}

// nextHopIs returns the packets whose next hop is addr.
func (d *devices) nextHopIs(t *step.Thread, hop routing.Hop, addr netip.Addr) bdd.Set {
	if hop.Via.IsValid() {
		return symbolic.Truth(hop.Via == addr)
	}
	return t.Packet.Meeting(d.Sets, symbolic.Destined(symbolic.Single(addr)).Terms)
}

// ownAddresses returns the local routes of a node that the next hop of t's packets may lie in.
func (d *devices) ownAddresses(t *step.Thread, hop routing.Hop, node *model.Node) (routes []*model.Route) {
	if node.Router == nil {
		return nil
	}
	var key *symbolic.Shape
	if hop.Via.IsValid() {
		key = d.ShapeArena.CopyOf(&symbolic.Shape{Value: symbolic.Destined(symbolic.Single(hop.Via)).Header()})
	} else {
		key = t.Packet
	}
	tables := []uint32{routing.TableLocal}
	if d.Of(node).Layered {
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

func (d *devices) nextHopIn(t *step.Thread, hop routing.Hop, route *model.Route) bdd.Set {
	if hop.Via.IsValid() {
		return bdd.Full
	}
	return t.Packet.Meeting(d.Sets, route.Match.Terms)
}

// ownedBy returns the packets whose next hop is one of a node's own addresses.
func (d *devices) ownedBy(t *step.Thread, hop routing.Hop, node *model.Node) bdd.Set {
	set := bdd.Empty
	for _, route := range d.ownAddresses(t, hop, node) {
		set = d.Sets.Or(set, d.nextHopIn(t, hop, route))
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
func (d *devices) addressedTo(t *step.Thread, name string) bdd.Set {
	dst := flow.EthDst.Span()
	mac, known := macOf(d.At.Node, name)
	switch mine := t.Packet.Having(d.Sets, dst, mac); {
	case t.Packet.Guessed:
		return mine
	case known:
		return d.Sets.Or(mine, t.Packet.Having(d.Sets, dst, noMAC))
	}
	return d.Sets.Not(d.ForHosts(t.Packet, facts.ByMAC))
}

// addressFrames gives t's packets the MAC addresses of the hop's link and of their next hop, and
// calls send with each group of them. An address that is not known is guessed only if it is needed.
func (d *devices) addressFrames(t *step.Thread, hop routing.Hop, needed bool, send func(*step.Thread)) {
	node := d.At.Node
	if mac, known := macOf(node, hop.Link); known {
		d.SetField(t, flow.EthSrc, mac)
	}
	resolve := func(set bdd.Set, mac flow.Value, known bool) {
		var resolved *step.Thread
		if resolved, t = d.Split(t, set); resolved != nil {
			if known || needed {
				d.SetField(resolved, flow.EthDst, mac)
			}
			d.Mutable(resolved, 0).Guessed = !known && needed
			send(resolved)
		}
	}
	for _, neighbour := range d.neighbours(node, hop, false) {
		if mac, err := net.ParseMAC(neighbour.MAC); err == nil && t != nil {
			resolve(d.nextHopIs(t, hop, neighbour.Addr), flow.FromBytes(mac), true)
		}
	}
	for _, host := range d.Network.Hosts {
		if host.IP.IsValid() && host.MAC != [6]byte{} && t != nil {
			resolve(d.nextHopIs(t, hop, host.IP.Addr()), flow.FromBytes(host.MAC[:]), true)
		}
	}
	for _, other := range d.likelyNeighbours(hop) {
		if t == nil {
			return
		}
		for _, route := range d.ownAddresses(t, hop, other) {
			if len(route.Hops) > 0 && t != nil {
				mac, known := macOf(other, linkOf(other, route))
				resolve(d.nextHopIn(t, hop, route), mac, known)
			}
		}
	}
	if t != nil {
		if needed {
			d.Assume(node, step.NeighbourUnknown, "")
		}
		resolve(bdd.Full, noMAC, false)
	}
}

// neighbours returns the entries that may give the next hop's MAC address.
func (d *devices) neighbours(node *model.Node, hop routing.Hop, onlyPermanent bool) (entries []*routing.Neighbour) {
	if hop.Via.IsValid() {
		if entry := node.Router.Neighbours[model.NeighbourKey{Link: hop.Link, Addr: hop.Via}]; entry != nil {
			entries = append(entries, entry)
		}
		return entries
	}
	for key, entry := range node.Router.Neighbours {
		if key.Link == hop.Link && (entry.Permanent || !onlyPermanent) {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, func(a, b *routing.Neighbour) int { return a.Addr.Compare(b.Addr) })
	return entries
}

// likelyNeighbours returns the nodes that may own a next hop. Beyond a switch that is any, and those
// of the same machine come first, since a distributed router has its addresses on each.
func (d *devices) likelyNeighbours(hop routing.Hop) (nodes []*model.Node) {
	self := d.At.Node
	port := self.Router.PortNumbers[hop.Link]
	if wire := self.Wires[port]; wire != nil && !facts.Switched(self, port) {
		for _, peer := range wire.Peers {
			nodes = append(nodes, peer.Node)
		}
		return nodes
	}
	nodes = slices.DeleteFunc(slices.Clone(d.Network.Nodes), func(node *model.Node) bool { return node == self || node.Router == nil })
	slices.SortStableFunc(nodes, func(a, b *model.Node) int {
		return symbolic.TrueFirst(a.Machine == self.Machine, b.Machine == self.Machine)
	})
	return nodes
}

var noMAC = flow.Value{}
