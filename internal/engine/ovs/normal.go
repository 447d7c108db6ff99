package ovs

import (
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store/payload"
)

// linkProtocols holds the frames that NORMAL never forwards.
var linkProtocols = []flow.Match{
	symbolic.Matching(flow.EthDst, 0x0180c2000000, symbolic.Whole&^0xf), // STP, LACP, LLDP and their kin
	symbolic.Matching(flow.EthDst, 0x00e02b000000, symbolic.Whole&^0x4), // Extreme's
	symbolic.Matching(flow.EthDst, 0x00e02b000006, symbolic.Whole),
	symbolic.Matching(flow.EthDst, 0x01000c000000, symbolic.Whole), // Cisco's
	symbolic.Matching(flow.EthDst, 0x01000cccccc0, symbolic.Whole&^0x7),
	symbolic.Matching(flow.EthDst, 0x01000ccccccc, symbolic.Whole&^0x1),
	symbolic.Matching(flow.EthDst, 0x01000ccdcdcd, symbolic.Whole),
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
	if c.Native {
		c.VLANMode = "native"
	} else if c.VLANMode == "" && c.Tag != nil {
		c.VLANMode = "access"
	}
	if c.Tag != nil && c.VLANMode != "trunk" {
		c.native = *c.Tag
	}
	return c
}

// carrying returns those of t's packets whose VLAN, held in their tag, the port carries.
func (r *ports) carrying(t *step.Thread, c vlanConfig) bdd.Set {
	vlans := c.Trunks
	switch {
	case c.VLANMode == "access":
		innerID := flow.Slice{Field: flow.InnerTCI, Bits: 12}.Span()
		return r.Sets.And(r.InVLAN(t, c.native), t.Packet.Having(r.Sets, innerID, flow.Value{}))
	case c.native != 0 && len(vlans) == 0:
		return r.Sets.Not(r.InVLAN(t, 0))
	case len(vlans) == 0:
		return bdd.Full
	case c.native != 0: // it takes the place of VLAN 0
		vlans = append(slices.DeleteFunc(slices.Clone(vlans), func(vlan uint16) bool { return vlan == 0 }), c.native)
	}
	set := bdd.Empty
	for _, vlan := range vlans {
		set = r.Sets.Or(set, r.InVLAN(t, vlan))
	}
	return set
}

// normal floods a copy of t's packets within their VLAN, and keeps t.
func (r *ports) normal(t *step.Thread) {
	r.Assume(r.At.Node, step.NothingLearnt, "")
	r.Reads.AllPorts = true
	port, alike := r.typicalPort(t)
	if !alike {
		r.eachInPort(t, func(t *step.Thread) { r.switchFrom(t, inPort(t), inPort(t)) })
		return
	}
	// The step then serves every input port, and leaves it to its caller to spare that one.
	r.switchFrom(t, port, flow.PortUnset)
}

// typicalPort returns a port that NORMAL treats as it does each that t's packets may have come in by.
// That takes a switch whose ports are all alike, in no bond, and of which two are flooded to.
func (r *ports) typicalPort(t *step.Thread) (typical uint32, ok bool) {
	node, in := r.At.Node, inPort(t)
	if r.Concrete || r.fromAnyPort(t) || in != r.At.Port || in != facts.AnyEntry && (facts.IsReserved(in) || node.Ports[in] == nil && node.Status.PortsListed) {
		return 0, false
	}
	var first vlanConfig
	flooded := 0
	for _, port := range r.Of(node).Ports {
		if node.Ports[port] == nil && node.Status.PortsListed {
			continue
		}
		c := vlansOf(node.Ports[port])
		if typical == 0 {
			typical, first = port, c
		}
		if c.Bond != "" || c.MirrorOnly || c.VLANMode != first.VLANMode || c.native != first.native || !slices.Equal(c.Trunks, first.Trunks) {
			return 0, false
		}
		if floodsNormally(node, port) {
			flooded++
		}
	}
	return typical, flooded >= 2
}

// switchFrom is normal for packets that came in by a port, or by one like it. It floods to all but
// spared, which is PortUnset if the caller of the step is to leave the input port out.
func (r *ports) switchFrom(t *step.Thread, in, spared uint32) {
	node := r.At.Node
	ingress, first := vlansOf(node.Ports[in]), len(r.Exits)
	t.End = step.End{Why: step.NotForwarded, Name: "NORMAL has no other port for it in its VLAN"}
	admitted := t.Set
	switch {
	case ingress.VLANMode == "dot1q-tunnel":
		r.GiveUp(t, step.End{Why: step.NotModelled, Name: "NORMAL on a dot1q-tunnel port"})
		return
	case in == flow.PortAny || in == flow.PortController:
	case node.Ports[in] == nil && node.Status.PortsListed:
		admitted, t.End.Name = bdd.Empty, "NORMAL takes nothing from port "+flow.PortID(in)+", which does not exist"
	case ingress.MirrorOnly:
		admitted, t.End.Name = bdd.Empty, "NORMAL takes nothing from a port that is reserved for a mirror"
	default:
		if !node.Switch.Config.Bridge.ForwardBPDU {
			admitted = r.Sets.Minus(admitted, t.Packet.MeetingAny(r.Sets, linkProtocols))
		}
		if ingress.Bond != "" {
			if refused, why := r.refusedByBond(t, node.Ports[in]); r.Sets.Meets(refused, t.Set) {
				admitted, t.End.Name = r.Sets.Minus(admitted, refused), why
			}
		}
	}
	if ingress.Native {
		r.Assume(node, step.NativeVLAN, "")
	}
	if node.Switch.Config.Bridge.Snooping {
		if snooped := r.Sets.And(admitted, r.snooped(t)); snooped != bdd.Empty {
			admitted = r.Sets.Minus(admitted, snooped)
			r.Finish(r.Fork(t, snooped), step.End{Why: step.NotModelled, Name: "IP multicast under mcast_snooping_enable"})
		}
	}
	if admitted != bdd.Empty {
		r.rewriter.withCleanTags(r.Fork(t, admitted), 0, func(t *step.Thread) { r.enterVLAN(t, spared, ingress) })
	}

	sent := bdd.Empty
	for _, x := range r.Exits[first:] {
		sent = r.Sets.Or(sent, x.When)
	}
	r.Where(t, sent, func(t *step.Thread) { r.MarkSent(t); r.Keep(t) })
}

// enterVLAN puts its VLAN into the tag of each frame that a port takes, and floods it there.
func (r *ports) enterVLAN(t *step.Thread, spared uint32, ingress vlanConfig) {
	var untagged *step.Thread
	if ingress.VLANMode != "" && ingress.VLANMode != "trunk" {
		untagged, t = r.Split(t, r.InVLAN(t, 0))
	}
	if untagged != nil {
		if ingress.VLANMode == "access" {
			r.rewriter.clearTags(untagged, 1)
		}
		r.Write(untagged, symbolic.VlanStack[0], symbolic.BitString{Value: flow.Uint(flow.VLANPresent | uint64(ingress.native))}, flow.Uint(0x1fff))
		r.floodVLAN(untagged, spared, ingress)
	}
	if t != nil && ingress.VLANMode != "access" {
		if t, _ = r.Split(t, r.carrying(t, ingress)); t != nil {
			r.floodVLAN(t, spared, ingress)
		}
	}
}

// floodVLAN sends t's packets, whose tag holds their VLAN, to each other port or bond of that VLAN.
func (r *ports) floodVLAN(t *step.Thread, spared uint32, ingress vlanConfig) {
	node := r.At.Node
	bonds := []string{ingress.Bond}
	for _, port := range r.Of(node).Ports {
		bond := vlansOf(node.Ports[port]).Bond
		if r.noteListening(node.Ports[port]); port == spared || !floodsNormally(node, port) || bond != "" && slices.Contains(bonds, bond) {
			continue
		} else if bond != "" {
			bonds = append(bonds, bond)
		}
		members := r.senders(port)
		if members == nil {
			continue
		}
		egress := vlansOf(node.Ports[members[0]])
		carried, _ := r.Split(r.Fork(t, t.Set), r.carrying(t, egress))
		if carried == nil {
			continue
		}
		first := len(r.Exits)
		r.Choose(carried, len(members), func(i int) string { return "bond member " + flow.PortID(members[i]) }, func(t *step.Thread, i int) {
			r.leaveVLAN(t, members[i], egress)
		})
		for i := first; i < len(r.Exits) && spared == flow.PortUnset; i++ {
			r.Exits[i].NotFrom = members[0]
		}
	}
}

// floodsNormally reports whether NORMAL floods to a port.
func floodsNormally(node *model.Node, number uint32) bool {
	port := node.Ports[number]
	return floods(node, number, false) && (port == nil || !port.Interface.MirrorOnly && !carriesNoFrames(port))
}

// snooped returns the packets whose way multicast snooping decides.
func (r *ports) snooped(t *step.Thread) bdd.Set {
	broadcast := t.Packet.Having(r.Sets, flow.EthDst.Span(), flow.Ones(48))
	return r.Sets.And(r.Holding(t, flow.IPTTL), r.Sets.Minus(t.Packet.Meeting(r.Sets, multicast.Terms), broadcast))
}

func (r *ports) leaveVLAN(t *step.Thread, port uint32, egress vlanConfig) {
	if egress.PriorityTags {
		r.Finish(t, step.End{Why: step.NotModelled, Name: "NORMAL to a port with priority-tags"})
		return
	}
	switch egress.VLANMode {
	case "dot1q-tunnel":
		r.Finish(t, step.End{Why: step.NotModelled, Name: "NORMAL on a dot1q-tunnel port"})
		return
	case "access":
		r.rewriter.clearTags(t, 0)
	case "native":
		r.Assume(r.At.Node, step.NativeVLAN, "")
		modes := [...]string{"native-untagged", "native-tagged"}
		native, other := r.Split(t, r.InVLAN(t, egress.native))
		if t = other; native != nil {
			r.Choose(native, len(modes), func(i int) string { return "port " + flow.PortID(port) + " is " + modes[i] }, func(t *step.Thread, i int) {
				egress.VLANMode = modes[i]
				r.leaveVLAN(t, port, egress)
			})
		}
	case "native-untagged":
		var native *step.Thread
		if native, t = r.Split(t, r.InVLAN(t, egress.native)); native != nil {
			r.Pop(native, symbolic.VlanStack)
			r.transmitBridged(native, port)
		}
	}
	r.transmitBridged(t, port)
}

// transmitBridged sends frames without a tag that gives neither a VLAN nor a priority, and without
// those beneath it. Others are left alone, so that a flood among trunks keeps one shape.
func (r *ports) transmitBridged(t *step.Thread, port uint32) {
	for depth, span := range symbolic.VlanStack {
		if t == nil {
			return
		}
		var blank *step.Thread
		if blank, t = r.Split(t, t.Packet.Having(r.Sets, span, flow.Uint(flow.VLANPresent))); blank != nil {
			r.rewriter.clearTags(blank, depth)
			r.transmit(blank, port)
		}
	}
	if t != nil {
		r.transmit(t, port)
	}
}
