package linux

import (
	"net"
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

// A bridge is a Linux bridge that frames have come to. Within one that filters VLANs, every frame is tagged.
type bridge struct {
	*devices
	*routing.Link
	layer int
}

// receive takes frames from a port.
func (b bridge) receive(t *step.Thread, port *routing.Link) {
	if state := port.BridgePort.State; state != "" {
		b.Finish(t, step.End{Why: step.NotForwarded, Name: "the bridge's port " + port.Name + " is " + state})
		return
	}
	b.admit(t, port.Name, func(t *step.Thread) {
		b.filter.frames(t, view{in: port.Name, bridge: b.Name, hook: firewall.Prerouting}, func(t *step.Thread) {
			b.preroute(t, transit{view: view{in: b.Name, inPort: port.Name}}, port)
		})
	})
}

// preroute takes IP packets through the hook Prerouting before they are bridged, if the bridge does so.
func (b bridge) preroute(t *step.Thread, way transit, from *routing.Link) {
	if !b.filter.hasChains() || !b.callsIPTables(false) && !b.callsIPTables(true) {
		b.switchFrames(t, way, from)
		return
	}
	var tagged, others *step.Thread
	if !b.filtersVLANs() {
		tagged, t = b.Split(t, b.Tagged(t))
	}
	if t != nil {
		others = b.ip.splitFamilies(t, way, func(t *step.Thread, way transit) {
			if !b.callsIPTables(way.ipv6) {
				b.switchFrames(t, way, from)
				return
			}
			before := b.filter.snapshot(t)
			b.filter.hook(t, way, firewall.Prerouting, func(t *step.Thread, way transit) {
				if way.prerouted = true; rewritten(t.Packet, before, firewall.Address(firewall.Dst, way.ipv6)) {
					b.redirect(t, way, from)
				} else {
					b.switchFrames(t, way, from)
				}
			})
		})
	}
	for _, t := range [...]*step.Thread{tagged, others} {
		if t != nil {
			b.switchFrames(t, way, from)
		}
	}
}

// redirect takes packets that NAT has given another destination. If the route to that leads back to
// the bridge they are still bridged, so that they return by their own port only in hairpin mode.
func (b bridge) redirect(t *step.Thread, way transit, from *routing.Link) {
	l := lookup{in: b.Name, vrf: vrfOf(b.At.Node, b.Name), ipv6: way.ipv6}
	if t = b.ip.checkSource(t, l); t == nil {
		return
	}
	l.found = func(found *step.Thread, effect routed) {
		if effect.kind == routing.Unicast && len(effect.hops) == 1 && effect.hops[0].Link == b.Name {
			b.addressFrames(found, effect.hops[0], true, func(t *step.Thread) { b.forward(t, &way, from) })
		} else {
			b.passUp(b.Fork(t, found.Set), way, from)
		}
	}
	b.ip.route(b.Fork(t, t.Set), l)
}

// passUp hands frames to the bridge's own interface.
func (b bridge) passUp(t *step.Thread, way transit, from *routing.Link) {
	b.filter.frames(t, view{in: from.Name, bridge: b.Name, hook: firewall.Input}, func(t *step.Thread) {
		b.release(t, b.Name, func(t *step.Thread) { b.devices.receive(t, b.Name, way, false, b.layer) })
	})
}

// forUppers returns the frames for the MAC addresses of the interfaces that lie on the bridge, such as
// the macvlan that holds a gateway's shared address.
func (b bridge) forUppers(t *step.Thread) bdd.Set {
	set, lower := bdd.Empty, []string{b.Name}
	for i := 0; i < len(lower) && i < len(b.At.Node.Router.Links); i++ {
		for _, upper := range facts.LinksWhere(b.At.Node, func(link *routing.Link) bool { return link.Parent == lower[i] && link.MAC != "" }) {
			mac, _ := macOf(b.At.Node, upper.Name)
			set, lower = b.Sets.Or(set, t.Packet.Having(b.Sets, flow.EthDst.Span(), mac)), append(lower, upper.Name)
		}
	}
	return set
}

// callsIPTables reports whether bridged IP packets go through the hooks of IP. The module that does
// this is on by default once it is loaded, and a rule for a bridge's port is a sign that it is.
func (b bridge) callsIPTables(ipv6 bool) bool {
	router := b.At.Node.Router
	on, known := router.Sysctls()[routing.NodeSysctls[1+side(ipv6)]]
	return router.Firewall != nil && (on != 0 || !known && router.Firewall.BridgePorts)
}

// switchFrames passes frames up or on, by their MAC addresses.
func (b bridge) switchFrames(t *step.Thread, way transit, from *routing.Link) {
	// The bridge knows its own addresses only in its own VLANs.
	up, across := b.Split(t, b.Sets.And(b.Sets.Or(b.addressedTo(t, b.Name), b.forUppers(t)), b.member(t, b.Name, false)))
	if across != nil && way.prerouted {
		b.forward(across, &way, from)
	} else if across != nil {
		b.forward(across, nil, from)
	}
	if up != nil {
		b.passUp(up, way, from)
	}
}

// forward sends frames to the port of a static entry, and floods the others. from is nil for the
// node's own frames, and way for those that the hooks of IP do not see.
func (b bridge) forward(t *step.Thread, way *transit, from *routing.Link) {
	node := b.At.Node
	open := func(port *routing.Link) bool {
		isolated := from != nil && from.BridgePort.Isolated && port.BridgePort.Isolated
		return port.BridgePort.State == "" && facts.LinkLive(node, port.Name) && !isolated
	}
	for _, entry := range node.Router.Settings().Forwarding {
		port := node.Router.Links[entry.Link]
		if t == nil || entry.Remote.IsValid() || port == nil || port.Master != b.Name {
			continue
		}
		set := b.forMAC(t, entry.MAC)
		if b.filtersVLANs() {
			set = b.Sets.And(set, b.InVLAN(t, entry.VLAN))
		}
		var known *step.Thread
		if known, t = b.Split(t, set); known != nil && open(port) && (port != from || port.BridgePort.Hairpin) {
			b.send(known, way, from, port, func(t *step.Thread) { b.transmit(t, port.Name, b.layer) })
		} else if known != nil {
			b.Finish(known, step.End{Why: step.NotForwarded, Name: "the bridge does not send it to " + port.Name})
		}
	}
	if t == nil {
		return
	}
	b.Assume(node, step.BridgeFloods, "")
	unsent, group := t.Set, t.Packet.Meeting(b.Sets, symbolic.Matching(flow.EthDst, 1<<40, 1<<40).Terms)
	first, why := len(b.Exits), otherMAC
	for _, port := range facts.MembersOf(node, b.Name) {
		set := b.Sets.And(t.Set, b.member(t, port.Name, false))
		if port.BridgePort.NoFlood {
			set = b.Sets.And(set, group)
		}
		if port != from && open(port) && set != bdd.Empty {
			unsent = b.Sets.Minus(unsent, set)
			b.send(b.Fork(t, set), way, from, port, func(t *step.Thread) { b.transmit(t, port.Name, b.layer) })
		} else if port != from && port.BridgePort.Isolated {
			why = "the bridge's ports are isolated"
		}
	}
	discard(b.Run, t, unsent, why)
	if from != nil {
		b.MarkFlooded(first)
	}
}

func (d *devices) forMAC(t *step.Thread, text string) bdd.Set {
	mac, err := net.ParseMAC(text)
	return d.Sets.And(symbolic.Truth(err == nil), t.Packet.Having(d.Sets, flow.EthDst.Span(), flow.FromBytes(mac)))
}

// send takes frames through the hooks on their way out of a port.
func (b bridge) send(t *step.Thread, way *transit, from, to *routing.Link, out func(*step.Thread)) {
	seen := view{out: to.Name, bridge: b.Name, hook: firewall.Output}
	if from != nil {
		seen.in, seen.hook = from.Name, firewall.Forward
	}
	leave := func(t *step.Thread) {
		b.filter.frames(t, view{out: to.Name, bridge: b.Name, hook: firewall.Postrouting}, func(t *step.Thread) { b.release(t, to.Name, out) })
	}
	b.filter.frames(t, seen, func(t *step.Thread) {
		if way == nil {
			leave(t)
			return
		}
		bridged := *way
		bridged.out, bridged.outPort = b.Name, to.Name
		b.filter.hook(t, bridged, firewall.Forward, func(t *step.Thread, way transit) {
			b.filter.hook(t, way, firewall.Postrouting, func(t *step.Thread, way transit) {
				b.filter.confirm(t, way)
				leave(t)
			})
		})
	})
}

// emit sends each routed packet to the port behind which its next hop is known to be, and the others
// as the bridge forwards them.
func (b bridge) emit(t *step.Thread, way transit, hop routing.Hop) {
	b.admit(t, b.Name, func(t *step.Thread) {
		for _, port := range facts.MembersOf(b.At.Node, b.Name) {
			var known *step.Thread
			if port.BridgePort.State != "" && facts.LinkLive(b.At.Node, port.Name) {
				continue
			}
			if known, t = b.Split(t, b.behind(t, hop, b.At.Node.Router.PortNumbers[port.Name])); known != nil {
				b.send(known, nil, nil, port, func(t *step.Thread) { b.devices.emit(t, way, hop, port.Name) })
			}
			if t == nil {
				return
			}
		}
		b.addressFrames(t, hop, true, func(t *step.Thread) { b.forward(t, nil, nil) })
	})
}

func (b bridge) filtersVLANs() bool {
	known := b.At.Node.Router.Settings().VLANs != nil
	if b.VLANFiltering && !known {
		b.Assume(b.At.Node, step.NoBridgeVLANs, "")
	}
	return b.VLANFiltering && known
}

// member returns the tagged frames whose VLAN a port belongs to, or only those that it sends untagged.
func (b bridge) member(t *step.Thread, port string, untagged bool) bdd.Set {
	if !b.filtersVLANs() {
		return symbolic.Truth(!untagged)
	}
	set, key := bdd.Empty, &firewall.Key{Field: flow.VLANTCI, Ignored: flow.Uint(0xf000)}
	for _, v := range b.At.Node.Router.Settings().VLANs {
		if v.Link == port && (v.Untagged || !untagged) {
			set = b.Sets.Or(set, fieldWithin(b.Sets, t.Packet, key, new(firewall.Between(uint64(v.First), uint64(v.Last)))))
		}
	}
	return set
}

// admit gives the frames that come in by a port their VLAN.
func (b bridge) admit(t *step.Thread, port string, next func(*step.Thread)) {
	if !b.filtersVLANs() {
		next(t)
		return
	}
	vlans := b.At.Node.Router.Settings().VLANs
	tagged, untagged := b.Split(t, b.Tagged(t))
	if at := slices.IndexFunc(vlans, func(v routing.PortVLAN) bool { return v.Link == port && v.PVID }); at < 0 {
		discard(b.Run, untagged, bdd.Full, port+" takes no untagged frames")
	} else if untagged != nil {
		b.PushTag(untagged, vlans[at].First)
		next(untagged)
	}
	if tagged != nil {
		if tagged = discard(b.Run, tagged, b.Sets.Not(b.member(tagged, port, false)), port+" is not in the frame's VLAN"); tagged != nil {
			next(tagged)
		}
	}
}

// release is the reverse of admit.
func (b bridge) release(t *step.Thread, port string, next func(*step.Thread)) {
	t = discard(b.Run, t, b.Sets.Not(b.member(t, port, false)), port+" is not in the frame's VLAN")
	if t == nil {
		return
	}
	untagged, tagged := b.Split(t, b.member(t, port, true))
	if untagged != nil {
		b.Pop(untagged, symbolic.VlanStack)
		next(untagged)
	}
	if tagged != nil {
		next(tagged)
	}
}
