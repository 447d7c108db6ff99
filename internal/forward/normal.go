package forward

import (
	"slices"

	"github.com/med/med/internal/bdd"
	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/model"
	"github.com/med/med/internal/payload"
)

// bridgeGroupAddresses are those of STP, LACP and their kin, which a bridge never forwards.
var bridgeGroupAddresses = matching(flow.EthDst, 0x0180c2000000, 0xfffffffffff0)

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
		vlans = []uint16{c.native}
	case len(vlans) == 0:
		return bdd.Full
	case c.native != 0:
		vlans = append(slices.Clip(vlans), c.native)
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
	ingress := vlansOf(node.Ports[in])
	if ingress.VLANMode == "dot1q-tunnel" {
		r.giveUp(t, End{Why: NotModelled, Name: "NORMAL on a dot1q-tunnel port"})
		return
	}

	first := len(r.exits)
	t.end = End{Why: NotForwarded, Name: "NORMAL has no other port for it in its VLAN"}
	frames := r.fork(t, r.Sets.Minus(t.set, t.packet.meeting(r.Sets, bridgeGroupAddresses.Terms)))
	var untagged *thread
	if ingress.native != 0 || ingress.VLANMode == "access" {
		untagged, frames = r.split(frames, r.inVLAN(t, 0))
	}
	if untagged != nil {
		if ingress.native != 0 {
			r.write(untagged, vlanStack[0], bitString{value: flow.Uint(flow.VLANPresent | uint64(ingress.native))}, flow.Uint(0x1fff))
		}
		r.floodVLAN(untagged, in, ingress)
	}
	if frames != nil && ingress.VLANMode != "access" {
		if frames, _ = r.split(frames, r.carrying(frames, ingress)); frames != nil {
			r.floodVLAN(frames, in, ingress)
		}
	}

	sent := bdd.Empty
	for _, x := range r.exits[first:] {
		sent = r.Sets.Or(sent, x.When)
	}
	r.where(t, sent, func(t *thread) { r.markSent(t); r.keep(t) })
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
	if egress.VLANMode == "dot1q-tunnel" {
		r.finish(t, End{Why: NotModelled, Name: "NORMAL on a dot1q-tunnel port"})
		return
	}
	bare := r.inVLAN(t, 0)
	if egress.VLANMode != "native-tagged" {
		bare = r.Sets.Or(bare, r.inVLAN(t, egress.native))
	}
	// Frames that have no tag are left alone, so that a flood among trunks keeps one shape.
	stripped, kept := r.split(t, r.Sets.And(bare, r.tagged(t)))
	if stripped != nil {
		r.pop(stripped, vlanStack)
		r.transmit(stripped, port)
	}
	if kept != nil {
		r.transmit(kept, port)
	}
}
