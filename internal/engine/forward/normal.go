package forward

import (
	"slices"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store/payload"
)

// linkProtocols holds the frames that NORMAL never forwards.
var linkProtocols = []flow.Match{
	matching(flow.EthDst, 0x0180c2000000, whole&^0xf), // STP, LACP, LLDP and their kin
	matching(flow.EthDst, 0x00e02b000000, whole&^0x4), // Extreme's
	matching(flow.EthDst, 0x00e02b000006, whole),
	matching(flow.EthDst, 0x01000c000000, whole), // Cisco's
	matching(flow.EthDst, 0x01000cccccc0, whole&^0x7),
	matching(flow.EthDst, 0x01000ccccccc, whole&^0x1),
	matching(flow.EthDst, 0x01000ccdcdcd, whole),
}

// vlanConfig is how a port takes part in NORMAL switching.
type vlanConfig struct {
	payload.Interface
	native uint16 // the VLAN of untagged frames
}

func vlansOf(port *model.Port) vlanConfig {
	var c vlanConfig
	if port != nil {
		c.Interface = port.Interface
	}
	if c.VLANMode == "" && c.Tag != nil {
		c.VLANMode = "access"
	}
	if c.Tag != nil && c.VLANMode != "trunk" {
		c.native = *c.Tag
	}
	return c
}

// carrying returns those of t's packets whose VLAN, held in their tag, the port carries.
func (r *run) carrying(t *thread, c vlanConfig) bdd.Set {
	vlans := c.Trunks
	switch {
	case c.VLANMode == "access":
		innerID := flow.Slice{Field: flow.InnerTCI, Bits: 12}.Span()
		return r.Sets.And(r.inVLAN(t, c.native), t.packet.having(r.Sets, innerID, flow.Value{}))
	case c.native != 0 && len(vlans) == 0:
		return r.Sets.Not(r.inVLAN(t, 0))
	case len(vlans) == 0:
		return bdd.Full
	case c.native != 0: // it takes the place of VLAN 0
		vlans = append(slices.DeleteFunc(slices.Clone(vlans), func(vlan uint16) bool { return vlan == 0 }), c.native)
	}
	set := bdd.Empty
	for _, vlan := range vlans {
		set = r.Sets.Or(set, r.inVLAN(t, vlan))
	}
	return set
}

func (r *run) inVLAN(t *thread, vlan uint16) bdd.Set {
	return t.packet.having(r.Sets, vlanID, flow.Uint(uint64(vlan)))
}

// normal floods a copy of t's packets within their VLAN, and keeps t.
func (r *run) normal(t *thread) {
	node, in := r.at.node, inPort(t)
	r.assume(node, NothingLearnt, "")
	r.readInPort = true
	ingress, first := vlansOf(node.Ports[in]), len(r.exits)
	t.end = End{Why: NotForwarded, Name: "NORMAL has no other port for it in its VLAN"}
	admitted := t.set
	switch {
	case ingress.VLANMode == "dot1q-tunnel":
		r.giveUp(t, End{Why: NotModelled, Name: "NORMAL on a dot1q-tunnel port"})
		return
	case in == flow.PortAny || in == flow.PortController:
	case node.Ports[in] == nil && node.Status.PortsListed:
		admitted, t.end.Name = bdd.Empty, "NORMAL takes nothing from port "+flow.PortID(in)+", which does not exist"
	default:
		admitted = r.Sets.Minus(admitted, t.packet.meetingAny(r.Sets, linkProtocols))
	}
	if admitted != bdd.Empty {
		r.withCleanTags(r.fork(t, admitted), 0, func(t *thread) { r.enterVLAN(t, in, ingress) })
	}

	sent := bdd.Empty
	for _, x := range r.exits[first:] {
		sent = r.Sets.Or(sent, x.When)
	}
	r.where(t, sent, func(t *thread) { r.markSent(t); r.keep(t) })
}

// enterVLAN puts its VLAN into the tag of each frame that a port takes, and floods it there.
func (r *run) enterVLAN(t *thread, in uint32, ingress vlanConfig) {
	var untagged *thread
	if ingress.VLANMode != "" && ingress.VLANMode != "trunk" {
		untagged, t = r.split(t, r.inVLAN(t, 0))
	}
	if untagged != nil {
		if ingress.VLANMode == "access" {
			r.clearTags(untagged, 1)
		}
		r.write(untagged, vlanStack[0], bitString{value: flow.Uint(flow.VLANPresent | uint64(ingress.native))}, flow.Uint(0x1fff))
		r.floodVLAN(untagged, in, ingress)
	}
	if t != nil && ingress.VLANMode != "access" {
		if t, _ = r.split(t, r.carrying(t, ingress)); t != nil {
			r.floodVLAN(t, in, ingress)
		}
	}
}

// floodVLAN sends t's packets, whose tag holds their VLAN, to each other port or bond of that VLAN.
func (r *run) floodVLAN(t *thread, in uint32, ingress vlanConfig) {
	node := r.at.node
	var targets [][]uint32
	bonds := map[string]int{}
	for _, port := range r.of(node).ports {
		bond := vlansOf(node.Ports[port]).Bond
		if port == in || !floods(node, port, false) || bond != "" && bond == ingress.Bond {
			continue
		}
		if i, ok := bonds[bond]; ok && bond != "" {
			targets[i] = append(targets[i], port)
		} else {
			bonds[bond], targets = len(targets), append(targets, []uint32{port})
		}
	}
	for _, members := range targets {
		egress := vlansOf(node.Ports[members[0]])
		carried, _ := r.split(r.fork(t, t.set), r.carrying(t, egress))
		if carried == nil {
			continue
		}
		r.choose(carried, len(members), func(i int) string { return "bond member " + flow.PortID(members[i]) }, func(t *thread, i int) {
			r.leaveVLAN(t, members[i], egress)
		})
	}
}

func (r *run) leaveVLAN(t *thread, port uint32, egress vlanConfig) {
	switch egress.VLANMode {
	case "dot1q-tunnel":
		r.finish(t, End{Why: NotModelled, Name: "NORMAL on a dot1q-tunnel port"})
		return
	case "access":
		r.clearTags(t, 0)
	case "native-untagged":
		var native *thread
		if native, t = r.split(t, r.inVLAN(t, egress.native)); native != nil {
			r.pop(native, vlanStack)
			r.transmitBridged(native, port)
		}
	}
	r.transmitBridged(t, port)
}

// transmitBridged sends frames without a tag that gives neither a VLAN nor a priority, and without
// those beneath it. Others are left alone, so that a flood among trunks keeps one shape.
func (r *run) transmitBridged(t *thread, port uint32) {
	for depth, span := range vlanStack {
		if t == nil {
			return
		}
		var blank *thread
		if blank, t = r.split(t, t.packet.having(r.Sets, span, flow.Uint(flow.VLANPresent))); blank != nil {
			r.clearTags(blank, depth)
			r.transmit(blank, port)
		}
	}
	if t != nil {
		r.transmit(t, port)
	}
}
