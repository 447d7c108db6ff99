package forward

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// maxLayers bounds a stack of interfaces, such as a bridge on a VLAN on a bond, in case a dump
// has a cycle. The kernel allows as many.
const maxLayers = 8

// linksWhere returns a router's links that pass a test, in the order of their numbers.
func linksWhere(node *model.Node, test func(*routing.Link) bool) (links []*routing.Link) {
	for _, name := range node.Router.PortNames {
		if link := node.Router.Links[name]; link != nil && test(link) {
			links = append(links, link)
		}
	}
	return links
}

func membersOf(node *model.Node, master string) []*routing.Link {
	return linksWhere(node, func(link *routing.Link) bool { return link.Master == master })
}

func linkLive(node *model.Node, name string) bool {
	port := node.Ports[node.Router.PortNumbers[name]]
	return port == nil || !port.Dead
}

func wired(node *model.Node, name string) bool {
	return node.Wires[node.Router.PortNumbers[name]] != nil
}

// bridges reports whether a port hands frames on by their MAC addresses.
func bridges(end model.End) bool {
	router := end.Node.Router
	if router == nil {
		return true
	}
	link := router.Links[end.Node.PortID(end.Port)]
	for range maxLayers {
		if link == nil {
			return false
		}
		if link = router.Links[link.Master]; link != nil && link.Kind == "bridge" {
			return true
		}
	}
	return false
}

// switched reports whether a router's port is on a segment where MAC addresses steer frames.
// Elsewhere the sender picks the router that owns the next hop, and they are left alone.
func switched(node *model.Node, port uint32) bool {
	wire := node.Wires[port]
	return wire != nil && (slices.ContainsFunc(wire.Peers, bridges) || bridges(model.End{Node: node, Port: port}))
}

// receive passes frames up from an interface to the one that routes them.
func (r *run) receive(t *thread, name string, addressed bool, below ...string) {
	node := r.at.node
	if !linkLive(node, name) {
		r.finish(t, End{Why: DeadIngress, Number: node.Router.PortNumbers[name]})
		return
	}
	var master *routing.Link
	if r.of(node).layered && len(below) < maxLayers {
		for _, vlan := range linksWhere(node, func(link *routing.Link) bool { return link.Parent == name && link.Kind == "vlan" }) {
			var tagged *thread
			if tagged, t = r.split(t, r.Sets.And(r.tagged(t), r.inVLAN(t, vlan.VLAN))); tagged != nil {
				r.pop(tagged, vlanStack)
				r.receive(tagged, vlan.Name, addressed, append(below, name)...)
			}
			if t == nil {
				return
			}
		}
		if link := node.Router.Links[name]; link != nil {
			master = node.Router.Links[link.Master]
		}
	}
	switch {
	case master == nil || master.Kind != "bond" && master.Kind != "bridge":
		r.accept(t, name, master, addressed)
	case master.Kind == "bond":
		r.receive(t, master.Name, addressed, append(below, name)...)
	default:
		up, across := r.split(t, r.addressedTo(t, master.Name))
		if across != nil {
			first := len(r.exits)
			r.bridge(across, master.Name, name)
			r.markFlooded(first)
		}
		if up != nil {
			r.receive(up, master.Name, false, append(below, name)...)
		}
	}
}

// accept routes the frames that are for an interface.
func (r *run) accept(t *thread, name string, master *routing.Link, addressed bool) {
	if t = r.discard(t, r.tagged(t), "no VLAN interface takes its tag"); t != nil && addressed {
		t = r.discard(t, r.Sets.Not(r.addressedTo(t, name)), "the frame is for another MAC address")
	}
	if t == nil {
		return
	}
	if t.packet.guessed {
		r.mutable(t, 0).guessed = false
	}
	l := lookup{in: name}
	if master != nil && master.Kind == "vrf" {
		l.vrf = master
	}
	r.routeIP(t, l)
}

// bridge floods frames to a Linux bridge's other members.
func (r *run) bridge(t *thread, bridge, from string) {
	r.assume(r.at.node, BridgeFloods, "")
	first := len(r.exits)
	for _, member := range membersOf(r.at.node, bridge) {
		if member.Name != from && linkLive(r.at.node, member.Name) {
			r.descend(r.fork(t, t.set), member.Name, 0, func(t *thread, port uint32) {
				if wire := r.at.node.Wires[port]; wire == nil {
					r.deliver(t, port)
				} else {
					r.crossAll(t, port, wire.Peers)
				}
			})
		}
	}
	if len(r.exits) == first {
		r.finish(t, End{Why: NotForwarded, Name: "the frame is for another MAC address"})
	}
}

func (r *run) crossAll(t *thread, out uint32, peers []model.End) {
	for _, peer := range peers {
		r.cross(t, out, peer)
	}
}

// descend passes packets down from an interface, and calls send with the port that they leave by.
func (r *run) descend(t *thread, name string, layer int, send func(t *thread, port uint32)) {
	node := r.at.node
	port, link := node.Router.PortNumbers[name], node.Router.Links[name]
	switch {
	case !linkLive(node, name):
		r.finish(t, End{Why: DeadPort, Number: port})
	case link == nil && node.Status.PortsListed:
		r.finish(t, End{Why: MissingPort, Number: port})
	case link == nil || wired(node, name) || layer >= maxLayers:
		send(t, port)
	case link.Kind == "vlan" && node.Router.Links[link.Parent] != nil:
		r.pushTag(t, link.VLAN)
		r.descend(t, link.Parent, layer+1, send)
	case link.Kind == "bond" && membersOf(node, name) != nil:
		active := slices.DeleteFunc(membersOf(node, name), func(member *routing.Link) bool { return !linkLive(node, member.Name) })
		if slices.ContainsFunc(active, func(member *routing.Link) bool { return !member.Backup }) {
			active = slices.DeleteFunc(active, func(member *routing.Link) bool { return member.Backup })
		}
		if len(active) == 0 {
			r.finish(t, End{Why: NoBucket, Name: name})
			return
		}
		r.choose(t, len(active), func(i int) string { return fmt.Sprint("member ", active[i].Name, " of ", name) }, func(t *thread, i int) {
			r.descend(t, active[i].Name, layer+1, send)
		})
	default:
		send(t, port)
	}
}

// emit sends routed packets to their next hop, through an interface.
func (r *run) emit(t *thread, hop routing.Hop, name string) {
	node := r.at.node
	r.descend(t, name, 0, func(t *thread, port uint32) {
		link := node.Router.Links[node.PortID(port)]
		switch {
		case hop.Link == "lo" || link != nil && link.Kind == "vrf":
			r.finish(t, End{Why: OwnAddress})
		case link != nil && link.Kind == "bridge" && node.Wires[port] == nil && membersOf(node, link.Name) != nil:
			r.emitOnBridge(t, hop, link.Name)
		default:
			r.toNextHop(t, hop, port)
		}
	})
}

// emitOnBridge sends each packet to the member behind which its next hop is known to be, and the
// others to all.
func (r *run) emitOnBridge(t *thread, hop routing.Hop, bridge string) {
	members := membersOf(r.at.node, bridge)
	for _, member := range members {
		var known *thread
		if known, t = r.split(t, r.behind(t, hop, r.at.node.Router.PortNumbers[member.Name])); known != nil {
			r.emit(known, hop, member.Name)
		}
		if t == nil {
			return
		}
	}
	r.assume(r.at.node, BridgeFloods, "")
	r.addressFrames(t, hop, true, func(t *thread) { r.bridge(t, bridge, "") })
}

// behind returns the packets whose next hop is a router or a host on a port's link.
func (r *run) behind(t *thread, hop routing.Hop, port uint32) bdd.Set {
	set := bdd.Empty
	if wire := r.at.node.Wires[port]; wire != nil {
		for _, peer := range wire.Peers {
			set = r.Sets.Or(set, r.ownedBy(t, hop, peer.Node))
		}
	}
	for _, host := range r.hosts.at[model.End{Node: r.at.node, Port: port}] {
		if host.IP.IsValid() {
			set = r.Sets.Or(set, r.nextHopIs(t, hop, host.IP.Addr()))
		}
	}
	return set
}

// takesPackets reports whether packets can enter the network at a router's interface: it is live,
// lies on no other, and neither it nor one above it is linked to a node.
func takesPackets(node *model.Node, name string, layered bool) bool {
	link := node.Router.Links[name]
	switch {
	case name == "lo" || !linkLive(node, name) || wired(node, name):
		return false
	case link == nil:
		return !node.Status.PortsListed
	case link.Kind == "loopback" || link.Kind == "vrf" || link.Kind == "dummy" || link.Master == "ovs-system":
		return false
	case !layered:
		return true
	}
	lower := link.Kind == "vlan" && node.Router.Links[link.Parent] != nil || membersOf(node, name) != nil
	return !lower && (link.Master == "" || !wired(node, link.Master))
}
