package ovs

import (
	"fmt"

	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

var mplsStack = []flow.Span{flow.MPLSEntry0.Span(), flow.MPLSEntry1.Span(), flow.MPLSEntry2.Span()}

var (
	// fullMPLSStack holds the packets whose third label is their last.
	fullMPLSStack = func() flow.Match {
		m := symbolic.Matching(flow.MPLSBOS, 0, 1)
		m.Set(flow.MPLSEntry1, flow.Uint(0), flow.Uint(bottomOfStack))
		m.Set(flow.MPLSEntry2, flow.Uint(bottomOfStack), flow.Uint(bottomOfStack))
		return m
	}()
)

const (
	bottomOfStack = 0x100
	ethVLAN       = 0x8100
)

// retag performs an action on VLAN tags or MPLS labels.
func (r *rewriter) retag(t *step.Thread, action flow.Action) {
	switch a := action.(type) {
	case flow.SetVLANVID:
		r.setTag(t, uint64(a.VID), 0x0fff, a.Push)
	case flow.SetVLANPCP:
		r.setTag(t, uint64(a.PCP)<<13, 0xe000, a.Push)
	case flow.PushVLAN:
		r.PushTag(t, 0)
		r.Keep(t)
	case flow.PopVLAN:
		r.Where(t, r.Sets.Or(r.Tagged(t), symbolic.Truth(asEntered(t.Packet, 0))), func(t *step.Thread) {
			r.withCleanTags(t, 1, func(t *step.Thread) { r.Pop(t, symbolic.VlanStack); r.Keep(t) })
		})
	case flow.PushMPLS:
		r.pushLabel(t, a.EthType)
	case flow.PopMPLS:
		r.Where(t, r.Holding(t, flow.MPLSLabel), func(t *step.Thread) {
			r.Pop(t, mplsStack)
			r.SetField(t, flow.EthType, flow.Uint(uint64(a.EthType)))
			r.Keep(t)
		})
	case flow.CopyTTL:
		r.GiveUp(t, step.End{Why: step.NotModelled, Name: "the actions copy_ttl_in and copy_ttl_out"})
	default:
		r.GiveUp(t, step.End{Why: step.NotModelled, Name: fmt.Sprintf("the action %T here", action)})
	}
}

// asEntered reports whether the tags from a depth down are some that the packet entered with, whole.
func asEntered(packet *symbolic.Shape, depth int) bool {
	span := symbolic.VlanStack[depth]
	if packet.Free.Read(span) != flow.Ones(span.Bits) {
		return false
	}
	first, last := int(packet.Origin(span.Start)), int(packet.Origin(span.Start+span.Bits-1))
	return last-first == span.Bits-1 && (first == symbolic.VlanStack[0].Start || first == symbolic.VlanStack[1].Start)
}

// withCleanTags calls do with t's packets, less the first tag from a depth down that is not
// present, and all beneath it. Actions can leave bits in such a tag, and rules see them.
func (r *rewriter) withCleanTags(t *step.Thread, depth int, do func(*step.Thread)) {
	if depth == len(symbolic.VlanStack) || t.Packet.Zero(symbolic.VlanStack[0]) && t.Packet.Zero(symbolic.VlanStack[1]) || asEntered(t.Packet, depth) {
		do(t)
		return
	}
	present := flow.Span{Start: symbolic.VlanStack[depth].Start + 3, Bits: 1}
	tagged, bare := r.Split(t, t.Packet.Having(r.Sets, present, flow.Uint(1)))
	if tagged != nil {
		r.withCleanTags(tagged, depth+1, do)
	}
	if bare != nil {
		r.clearTags(bare, depth)
		do(bare)
	}
}

// clearTags removes the tags from a depth down.
func (r *rewriter) clearTags(t *step.Thread, depth int) {
	for _, span := range symbolic.VlanStack[depth:] {
		if !t.Packet.Zero(span) {
			r.Write(t, span, symbolic.BitString{}, symbolic.AllBits)
		}
	}
}

func (r *rewriter) setTag(t *step.Thread, value, mask uint64, push bool) {
	affected := bdd.Full
	if !push {
		affected = r.Tagged(t)
	}
	r.Where(t, affected, func(t *step.Thread) {
		r.Write(t, symbolic.VlanStack[0], symbolic.BitString{Value: flow.Uint(value | flow.VLANPresent)}, flow.Uint(mask|flow.VLANPresent))
		r.Keep(t)
	})
}

// pushLabel copies the top label. A first label takes its class and TTL from the IP header.
func (r *rewriter) pushLabel(t *step.Thread, ethType uint16) {
	pushed := func(t *step.Thread) {
		r.SetField(t, flow.EthType, flow.Uint(uint64(ethType)))
		r.Keep(t)
	}
	labelled, t := r.Split(t, r.Holding(t, flow.MPLSLabel))
	if labelled != nil {
		var full *step.Thread
		if full, labelled = r.Split(labelled, labelled.Packet.Meeting(r.Sets, fullMPLSStack.Terms)); full != nil {
			r.Abort(full, fmt.Sprint(len(mplsStack), " MPLS labels"))
		}
	}
	if labelled != nil {
		r.Push(labelled, mplsStack)
		r.SetField(labelled, flow.MPLSBOS, flow.Value{})
		pushed(labelled)
	}
	const ipv4Null, ipv6Null, defaultTTL = 0, 2, 64
	for _, ip := range [...]struct {
		address flow.Field
		label   uint64
	}{{flow.IPDst, ipv4Null}, {flow.IPv6Dst, ipv6Null}, {flow.EthDst, 0}} {
		if t == nil {
			return
		}
		var first *step.Thread
		if first, t = r.Split(t, r.Holding(t, ip.address)); first == nil {
			continue
		}
		r.SetField(first, flow.MPLSEntry0, flow.Uint(ip.label<<12|bottomOfStack|defaultTTL))
		r.SetField(first, flow.MPLSEntry1, flow.Value{})
		r.SetField(first, flow.MPLSEntry2, flow.Value{})
		if ip.address != flow.EthDst {
			r.Write(first, flow.MPLSTC.Span(), first.Packet.Read(flow.IPDSCP.Span()), symbolic.AllBits)
			if ttl := first.Packet.Read(flow.IPTTL.Span()); !ttl.Value.Or(ttl.Free).IsZero() {
				r.Write(first, flow.MPLSTTL.Span(), ttl, symbolic.AllBits)
			}
		}
		pushed(first)
	}
}

// noteDumpedTags notes where a dump may have misreported what a flow does to a packet that has a tag.
// OpenFlow 1.0 cannot say push_vlan, and later versions cannot say mod_vlan_vid.
func (r *rewriter) noteDumpedTags(t *step.Thread, actions []flow.Action) {
	pushed := false
	for _, action := range actions {
		switch a := action.(type) {
		case flow.SetVLANVID:
			if r.At.Node.Switch.Config.OpenFlow10 && r.Tagged(t) != bdd.Empty {
				r.Assume(r.At.Node, step.RetagIsRetag, "")
			}
		case flow.SetField:
			if pushed && (a.Field == flow.VLANVID || a.Field == flow.VLANPCP) && r.Tagged(t) != bdd.Empty {
				r.Assume(r.At.Node, step.PushIsPush, "")
			}
		}
		push, ok := action.(flow.PushVLAN)
		pushed = ok && push.EthType == ethVLAN
	}
}
