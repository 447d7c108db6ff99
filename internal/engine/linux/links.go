package linux

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// receive passes frames up from an interface to the one that routes them.
func (r *Router) receive(t *step.Thread, name string, addressed bool, below ...string) {
	node := r.At.Node
	if !facts.LinkLive(node, name) {
		r.Finish(t, step.End{Why: step.DeadIngress, Number: node.Router.PortNumbers[name]})
		return
	}
	var master *routing.Link
	if r.Of(node).Layered && len(below) < facts.MaxLayers {
		for _, vlan := range facts.LinksWhere(node, func(link *routing.Link) bool { return link.Parent == name && link.Kind == "vlan" }) {
			var tagged *step.Thread
			if tagged, t = r.Split(t, r.Sets.And(r.Tagged(t), r.InVLAN(t, vlan.VLAN))); tagged != nil {
				r.Pop(tagged, symbolic.VlanStack)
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
		up, across := r.Split(t, r.addressedTo(t, master.Name))
		if across != nil {
			first := len(r.Exits)
			r.bridge(across, master.Name, name)
			r.MarkFlooded(first)
		}
		if up != nil {
			r.receive(up, master.Name, false, append(below, name)...)
		}
	}
}

// accept routes the frames that are for an interface.
func (r *Router) accept(t *step.Thread, name string, master *routing.Link, addressed bool) {
	if t = r.discard(t, r.Tagged(t), "no VLAN interface takes its tag"); t != nil && addressed {
		t = r.discard(t, r.Sets.Not(r.addressedTo(t, name)), "the frame is for another MAC address")
	}
	if t == nil {
		return
	}
	if t.Packet.Guessed {
		r.Mutable(t, 0).Guessed = false
	}
	l := lookup{in: name}
	if master != nil && master.Kind == "vrf" {
		l.vrf = master
	}
	r.routeIP(t, l)
}

// bridge floods frames to a Linux bridge's other members.
func (r *Router) bridge(t *step.Thread, bridge, from string) {
	r.Assume(r.At.Node, step.BridgeFloods, "")
	first := len(r.Exits)
	for _, member := range facts.MembersOf(r.At.Node, bridge) {
		if member.Name != from && facts.LinkLive(r.At.Node, member.Name) {
			r.descend(r.Fork(t, t.Set), member.Name, 0, func(t *step.Thread, port uint32) {
				if wire := r.At.Node.Wires[port]; wire == nil {
					r.Deliver(t, port)
				} else {
					r.CrossAll(t, port, wire.Peers)
				}
			})
		}
	}
	if len(r.Exits) == first {
		r.Finish(t, step.End{Why: step.NotForwarded, Name: "the frame is for another MAC address"})
	}
}

// descend passes packets down from an interface, and calls send with the port that they leave by.
func (r *Router) descend(t *step.Thread, name string, layer int, send func(t *step.Thread, port uint32)) {
	node := r.At.Node
	port, link := node.Router.PortNumbers[name], node.Router.Links[name]
	switch {
	case !facts.LinkLive(node, name):
		r.Finish(t, step.End{Why: step.DeadPort, Number: port})
	case link == nil && node.Status.PortsListed:
		r.Finish(t, step.End{Why: step.MissingPort, Number: port})
	case link == nil || facts.Wired(node, name) || layer >= facts.MaxLayers:
		send(t, port)
	case link.Kind == "vlan" && node.Router.Links[link.Parent] != nil:
		r.PushTag(t, link.VLAN)
		r.descend(t, link.Parent, layer+1, send)
	case link.Kind == "bond" && facts.MembersOf(node, name) != nil:
		active := slices.DeleteFunc(facts.MembersOf(node, name), func(member *routing.Link) bool { return !facts.LinkLive(node, member.Name) })
		if slices.ContainsFunc(active, func(member *routing.Link) bool { return !member.Backup }) {
			active = slices.DeleteFunc(active, func(member *routing.Link) bool { return member.Backup })
		}
		if len(active) == 0 {
			r.Finish(t, step.End{Why: step.NoBucket, Name: name})
			return
		}
		r.Choose(t, len(active), func(i int) string { return fmt.Sprint("member ", active[i].Name, " of ", name) }, func(t *step.Thread, i int) {
			r.descend(t, active[i].Name, layer+1, send)
		})
	default:
		send(t, port)
	}
}

// emit sends routed packets to their next hop, through an interface.
func (r *Router) emit(t *step.Thread, hop routing.Hop, name string) {
	node := r.At.Node
	r.descend(t, name, 0, func(t *step.Thread, port uint32) {
		link := node.Router.Links[node.PortID(port)]
		switch {
		case hop.Link == "lo" || link != nil && link.Kind == "vrf":
			r.Finish(t, step.End{Why: step.OwnAddress})
		case link != nil && link.Kind == "bridge" && node.Wires[port] == nil && facts.MembersOf(node, link.Name) != nil:
			r.emitOnBridge(t, hop, link.Name)
		default:
			r.toNextHop(t, hop, port)
		}
	})
}

// emitOnBridge sends each packet to the member behind which its next hop is known to be, and the
// others to all.
func (r *Router) emitOnBridge(t *step.Thread, hop routing.Hop, bridge string) {
	members := facts.MembersOf(r.At.Node, bridge)
	for _, member := range members {
		var known *step.Thread
		if known, t = r.Split(t, r.behind(t, hop, r.At.Node.Router.PortNumbers[member.Name])); known != nil {
			r.emit(known, hop, member.Name)
		}
		if t == nil {
			return
		}
	}
	r.Assume(r.At.Node, step.BridgeFloods, "")
	r.addressFrames(t, hop, true, func(t *step.Thread) { r.bridge(t, bridge, "") })
}

// behind returns the packets whose next hop is a router or a host on a port's link.
func (r *Router) behind(t *step.Thread, hop routing.Hop, port uint32) bdd.Set {
	set := bdd.Empty
	if wire := r.At.Node.Wires[port]; wire != nil {
		for _, peer := range wire.Peers {
			set = r.Sets.Or(set, r.ownedBy(t, hop, peer.Node))
		}
	}
	for _, host := range r.HostIndex.At[model.End{Node: r.At.Node, Port: port}] {
		if host.IP.IsValid() {
			set = r.Sets.Or(set, r.nextHopIs(t, hop, host.IP.Addr()))
		}
	}
	return set
}
