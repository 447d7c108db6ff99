package linux

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// A devices passes frames up and down through the interfaces of a node.
type devices struct {
	*step.Run
	ip     *Router
	filter *netfilter
	trace  Tracer
}

// isVirtual reports whether a link is a macvlan or an ipvlan.
func isVirtual(link *routing.Link) bool {
	return link.Mode != "" || link.Kind == "macvlan" || link.Kind == "ipvlan"
}

// program names what takes a link's packets before the model can, or returns "".
func (d *devices) program(name string, ingress bool) string {
	router := d.At.Node.Router
	if link := router.Links[name]; ingress && link != nil && link.XDP {
		return "the XDP program of " + name
	}
	if tc := (routing.Diversion{By: routing.TC, Link: name}); slices.Contains(router.Settings().Diversions, tc) {
		return iproute.FormatDiversion(tc)
	}
	return ""
}

// receive passes frames up from an interface. addressed says that their MAC addresses count.
func (d *devices) receive(t *step.Thread, name string, way transit, addressed bool, layer int) {
	node := d.At.Node
	if !facts.LinkLive(node, name) {
		d.Finish(t, step.End{Why: step.DeadIngress, Number: node.Router.PortNumbers[name]})
	} else if program := d.program(name, true); program != "" {
		d.Finish(t, step.End{Why: step.NotModelled, Name: program})
	} else {
		d.filter.frames(t, view{in: name, hook: firewall.Ingress}, func(t *step.Thread) { d.ascend(t, name, way, addressed, layer) })
	}
}

func (d *devices) ascend(t *step.Thread, name string, way transit, addressed bool, layer int) {
	node := d.At.Node
	var master *routing.Link
	if d.Of(node).Layered && layer < facts.MaxLayers {
		for _, upper := range facts.LinksWhere(node, func(link *routing.Link) bool { return link.Parent == name }) {
			var taken *step.Thread
			if taken, t = d.Split(t, d.takenBy(t, upper)); taken != nil {
				if upper.Kind == "vlan" {
					d.Pop(taken, symbolic.VlanStack)
				}
				d.receive(taken, upper.Name, way, addressed && upper.Kind == "vlan", layer+1)
			}
			if t == nil {
				return
			}
		}
		if link := node.Router.Links[name]; link != nil {
			master, addressed = node.Router.Links[link.Master], addressed || routing.TunnelKinds[link.Kind].Ethernet && layer == 0
		}
	}
	switch {
	case master != nil && master.Kind == "bond":
		d.receive(t, master.Name, way, addressed, layer+1)
	case master != nil && master.Kind == "bridge":
		bridge{d, master, layer + 1}.receive(t, node.Router.Links[name])
	default:
		d.accept(t, name, way, addressed)
	}
}

// takenBy returns the frames that an interface takes from the one beneath it.
func (d *devices) takenBy(t *step.Thread, upper *routing.Link) bdd.Set {
	switch {
	case upper.Kind == "vlan":
		return d.Sets.And(d.Tagged(t), d.InVLAN(t, upper.VLAN))
	case !isVirtual(upper) || upper.Down:
		return bdd.Empty
	case upper.Kind == "macvlan" || upper.Kind == "macvtap":
		mac, _ := macOf(d.At.Node, upper.Name)
		return d.Sets.Or(t.Packet.Having(d.Sets, flow.EthDst.Span(), mac), symbolic.Truth(upper.Mode == "passthru"))
	}
	set := bdd.Empty
	for _, a := range d.At.Node.Router.Addresses {
		if a.Link == upper.Name {
			set = d.Sets.Or(set, d.nextHopIs(t, routing.Hop{}, a.Prefix.Addr()))
		}
	}
	return set
}

// accept routes the frames that are for an interface.
func (d *devices) accept(t *step.Thread, name string, way transit, addressed bool) {
	if t = discard(d.Run, t, d.Tagged(t), "no VLAN interface takes its tag"); t != nil && addressed {
		t = discard(d.Run, t, d.Sets.Not(d.addressedTo(t, name)), otherMAC)
	}
	if t == nil {
		return
	}
	if t.Packet.Guessed {
		d.Mutable(t, 0).Guessed = false
	}
	way.in = name
	d.ip.input(t, way)
}

const otherMAC = "the frame is for another MAC address"

// descend passes packets down from an interface, and calls send with the port that they leave by.
func (d *devices) descend(t *step.Thread, name string, layer int, send func(t *step.Thread, port uint32)) {
	node := d.At.Node
	port, link := node.Router.PortNumbers[name], node.Router.Links[name]
	switch program := d.program(name, false); {
	case !facts.LinkLive(node, name):
		d.Finish(t, step.End{Why: step.DeadPort, Number: port})
	case link == nil && node.Status.PortsListed:
		d.Finish(t, step.End{Why: step.MissingPort, Number: port})
	case program != "":
		d.Finish(t, step.End{Why: step.NotModelled, Name: program})
	default:
		d.filter.frames(t, view{out: name, hook: firewall.Egress}, func(t *step.Thread) { d.lower(t, name, layer, send) })
	}
}

func (d *devices) lower(t *step.Thread, name string, layer int, send func(t *step.Thread, port uint32)) {
	node := d.At.Node
	port, link := node.Router.PortNumbers[name], node.Router.Links[name]
	switch {
	case link == nil || facts.Wired(node, name) || layer >= facts.MaxLayers:
		send(t, port)
	case link.Kind == "vlan" && node.Router.Links[link.Parent] != nil:
		d.PushTag(t, link.VLAN)
		d.descend(t, link.Parent, layer+1, send)
	case isVirtual(link) && node.Router.Links[link.Parent] != nil:
		d.descend(t, link.Parent, layer+1, send)
	case link.ParentIndex != 0 && d.parentInSource(link):
		d.Finish(t, step.End{Why: step.NotModelled, Name: fmt.Sprintf("the %s %s, whose parent is in another namespace", link.Kind, name)})
	case link.Kind == "bond" && facts.MembersOf(node, name) != nil:
		active := slices.DeleteFunc(facts.MembersOf(node, name), func(member *routing.Link) bool { return !facts.LinkLive(node, member.Name) })
		if slices.ContainsFunc(active, func(member *routing.Link) bool { return !member.Backup }) {
			active = slices.DeleteFunc(active, func(member *routing.Link) bool { return member.Backup })
		}
		if len(active) == 0 {
			d.Finish(t, step.End{Why: step.NoBucket, Name: name})
			return
		}
		d.Choose(t, len(active), func(i int) string { return fmt.Sprint("member ", active[i].Name, " of ", name) }, func(t *step.Thread, i int) {
			d.descend(t, active[i].Name, layer+1, send)
		})
	default:
		send(t, port)
	}
}

// parentInSource reports whether another node of the machine may hold the link beneath a macvlan.
func (d *devices) parentInSource(link *routing.Link) bool {
	return slices.ContainsFunc(d.Network.Nodes, func(other *model.Node) bool {
		return other != d.At.Node && other.Router != nil && other.Machine == d.At.Node.Machine &&
			facts.LinksWhere(other, func(l *routing.Link) bool { return l.Index == link.ParentIndex && !isVirtual(l) }) != nil
	})
}

// emit sends routed packets to their next hop, through an interface.
func (d *devices) emit(t *step.Thread, way transit, hop routing.Hop, name string) {
	node := d.At.Node
	if link := node.Router.Links[name]; link != nil && name == hop.Link && facts.Enslaved(node, link) && facts.LinkLive(node, name) {
		d.Finish(t, step.End{Why: step.Enslaved, Number: node.Router.PortNumbers[name], Name: link.Master})
		return
	}
	if t = d.checkPathMTU(t, way, hop); t == nil {
		return
	}
	d.descend(t, name, 0, func(t *step.Thread, port uint32) {
		switch link := node.Router.Links[node.PortID(port)]; {
		case link == nil || node.Wires[port] != nil:
			d.toNextHop(t, way, hop, port)
		case link.Kind == "bridge" && facts.MembersOf(node, link.Name) != nil:
			bridge{d, link, 0}.emit(t, way, hop)
		case facts.IsTunnelLink(link):
			d.routeIntoTunnel(t, hop, link)
		default:
			d.toNextHop(t, way, hop, port)
		}
	})
}

// transmit sends frames, as they are addressed, through an interface.
func (d *devices) transmit(t *step.Thread, name string, layer int) {
	node := d.At.Node
	d.descend(t, name, layer, func(t *step.Thread, port uint32) {
		if wire, link := node.Wires[port], node.Router.Links[node.PortID(port)]; wire != nil {
			d.CrossAll(t, port, wire.Peers)
		} else if link != nil && facts.IsTunnelLink(link) {
			d.encapsulate(t, link, routing.Hop{})
		} else {
			d.Deliver(t, port)
		}
	})
}
