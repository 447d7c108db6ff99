package ovs

import (
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// What a switch does with a packet that comes in, before it asks table 0.

// admit calls do with those of t's packets that go on to the tables, as the switch has read them.
func (r *Pipeline) admit(t *step.Thread, do func(*step.Thread)) {
	config := r.At.Node.Switch.Config
	if config.Bridge.Shaped {
		r.Assume(r.At.Node, step.ShaperPasses, "")
	}
	if why := config.Bridge.Unfollowed; why != "" {
		r.GiveUp(t, step.End{Why: step.NotModelled, Name: why})
		return
	}
	if protocol := r.controlProtocol(t); protocol != "" {
		t.End = step.End{Why: step.NotForwarded, Name: "the switch itself takes " + protocol + " at this port"}
		r.Keep(t)
		return
	}
	if r.Concrete || r.Of(r.At.Node).Mirrors { // for one packet the facts would cost most
		mirrored := r.ports.comingFrom(t, func(port *model.Port) bool { return port.Interface.MirrorIn != "" })
		if copied, _ := r.Split(r.Fork(t, t.Set), mirrored); copied != nil {
			r.ports.mirror(copied)
		}
	}
	if config.Bridge.VLANLimit != 2 && !t.Packet.Zero(symbolic.VlanStack[1]) && !r.behindPatch() {
		var shallow *step.Thread
		if shallow, t = r.Split(t, t.Packet.Meeting(r.Sets, secondTag.Terms)); shallow != nil {
			if config.Bridge.VLANLimit == 0 {
				r.Assume(r.At.Node, step.OneTag, "")
			}
			r.Mutable(shallow, 0).Shallow = true
			do(shallow)
		}
	}
	if t != nil {
		do(t)
	}
}

var secondTag = symbolic.Matching(flow.InnerTCI, flow.VLANPresent, flow.VLANPresent)

// controlProtocol names the protocol of a single packet that the switch takes for itself. Sets of
// packets leave such frames out of account, since no host depends on them.
func (r *Pipeline) controlProtocol(t *step.Thread) string {
	port := r.At.Node.Ports[r.At.Port]
	if !r.Concrete || port == nil {
		return ""
	}
	const ethCFM, ethLACP, ethLLDP, bridgeGroup, bfdPort = 0x8902, 0x8809, 0x88cc, 0x0180c2000000, 3784
	value := func(f flow.Field) uint64 { return t.Packet.Value.Get(f).Lo }
	speaks := func(protocol string) bool { return slices.Contains(port.Interface.Speaks, protocol) }
	switch ethType := value(flow.EthType); {
	case ethType == ethCFM && speaks("cfm"):
		return "CFM"
	case ethType == flow.EthIPv4 && value(flow.IPProto) == flow.ProtoUDP && value(flow.UDPDst) == bfdPort && speaks("bfd"):
		return "BFD"
	case ethType == ethLACP && speaks("lacp"):
		return "LACP"
	case value(flow.EthDst) == bridgeGroup && r.At.Node.Switch.Config.Bridge.SpanningTree:
		return "the spanning tree's frames"
	case ethType == ethLLDP && speaks("lldp"):
		return "LLDP"
	}
	return ""
}

// runHidden performs the hidden flows of table 0, and returns the rest of t, which may be nil.
func (r *Pipeline) runHidden(t *step.Thread, key *symbolic.Shape, at frame) (rest *step.Thread) {
	node := r.At.Node
	config := node.Switch.Config
	if config.InBand != nil && !config.FailedOpen {
		r.ReadInPort = true
		if !config.Inspected && !config.Bridge.InBandUnsure {
			r.Assume(node, step.InBandNextHop, "")
		}
		var inBand *step.Thread
		inBand, t = r.Split(t, r.lookupKey(key, true).MeetingAny(r.Sets, config.InBand))
		if inBand != nil && config.Bridge.InBandUnsure {
			r.GiveUp(inBand, step.End{Why: step.NotDumped, Name: "in-band control, unless it is off, sends this packet to NORMAL by a hidden flow; " +
				"add the output of ovs-appctl bridge/dump-flows"})
		} else if inBand != nil {
			r.Remark(inBand, "by a hidden flow of in-band control: NORMAL")
			r.apply(inBand, facts.Normal, at)
		}
	}
	if t == nil || !config.FailedOpen {
		return t
	}
	if !config.Inspected {
		r.Assume(node, step.FailsOpen, "")
	}
	r.Remark(t, "by the hidden flow of a bridge that has failed open: NORMAL")
	r.apply(t, facts.Normal, at)
	return nil
}

// dropFragments ends the fragments among t's packets, and returns the rest, which may be nil.
func (r *Pipeline) dropFragments(t *step.Thread) (rest *step.Thread) {
	fragments, rest := r.Split(t, r.Sets.And(r.Holding(t, flow.IPFrag), t.Packet.Meeting(r.Sets, anyFragment.Terms)))
	if fragments != nil {
		fragments.End = step.End{Why: step.NotForwarded, Name: "the switch is set to drop IP fragments"}
		r.Keep(fragments)
	}
	return rest
}

var anyFragment = symbolic.Matching(flow.IPFrag, flow.FragAny, flow.FragAny)

// comingFrom returns those of t's packets whose input port passes a test.
func (r *ports) comingFrom(t *step.Thread, test func(*model.Port) bool) (set bdd.Set) {
	r.ReadInPort, r.Reads.AllPorts = true, true
	if in := inPort(t); in != facts.AnyEntry {
		port := r.At.Node.Ports[in]
		return symbolic.Truth(port != nil && test(port))
	}
	for number, port := range r.At.Node.Ports {
		if test(port) {
			set = r.Sets.Or(set, facts.EnteredAt(r.Sets, number))
		}
	}
	return set
}

// mirror ends the copy that a mirror makes of t's packets. They themselves go on.
func (r *ports) mirror(t *step.Thread) {
	r.Finish(t, step.End{Why: step.NotModelled, Name: "the copy that a mirror makes"})
}
