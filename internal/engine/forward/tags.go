package forward

import (
	"fmt"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// vlanStack holds a packet's tags, outermost first. Open vSwitch has room for two, and a third
// pushes the innermost out.
var vlanStack = []flow.Span{flow.VLANTCI.Span(), flow.InnerTCI.Span()}

var mplsStack = []flow.Span{flow.MPLSEntry0.Span(), flow.MPLSEntry1.Span(), flow.MPLSEntry2.Span()}

var (
	vlanID = flow.Slice{Field: flow.VLANTCI, Bits: 12}.Span()
	// fullMPLSStack holds the packets whose third label is their last.
	fullMPLSStack = func() flow.Match {
		m := matching(flow.MPLSBOS, 0, 1)
		m.Set(flow.MPLSEntry1, flow.Uint(0), flow.Uint(bottomOfStack))
		m.Set(flow.MPLSEntry2, flow.Uint(bottomOfStack), flow.Uint(bottomOfStack))
		return m
	}()
)

const bottomOfStack = 0x100

// retag performs an action on VLAN tags or MPLS labels.
func (r *run) retag(t *thread, action flow.Action) {
	switch a := action.(type) {
	case flow.SetVLANVID:
		r.setTag(t, uint64(a.VID), 0x0fff, a.Push)
	case flow.SetVLANPCP:
		r.setTag(t, uint64(a.PCP)<<13, 0xe000, a.Push)
	case flow.PushVLAN:
		r.pushTag(t, 0)
		r.keep(t)
	case flow.PopVLAN:
		r.where(t, r.Sets.Or(r.tagged(t), truth(asEntered(t.packet, 0))), func(t *thread) {
			r.withCleanTags(t, 1, func(t *thread) { r.pop(t, vlanStack); r.keep(t) })
		})
	case flow.PushMPLS:
		r.pushLabel(t, a.EthType)
	case flow.PopMPLS:
		r.where(t, r.holding(t, flow.MPLSLabel), func(t *thread) {
			r.pop(t, mplsStack)
			r.set(t, flow.EthType, flow.Uint(uint64(a.EthType)))
			r.keep(t)
		})
	case flow.CopyTTL:
		r.giveUp(t, End{Why: NotModelled, Name: "the actions copy_ttl_in and copy_ttl_out"})
	default:
		r.giveUp(t, End{Why: NotModelled, Name: fmt.Sprintf("the action %T here", action)})
	}
}

// tagged returns the packets that have a VLAN tag.
func (r *run) tagged(t *thread) bdd.Set { return r.holding(t, flow.VLANPCP) }

// asEntered reports whether the tags from a depth down are some that the packet entered with, whole.
func asEntered(packet *shape, depth int) bool {
	span := vlanStack[depth]
	if packet.free.Read(span) != flow.Ones(span.Bits) {
		return false
	}
	first, last := int(packet.origin(span.Start)), int(packet.origin(span.Start+span.Bits-1))
	return last-first == span.Bits-1 && (first == vlanStack[0].Start || first == vlanStack[1].Start)
}

// withCleanTags calls do with t's packets, less the first tag from a depth down that is not
// present, and all beneath it. Actions can leave bits in such a tag, and rules see them.
func (r *run) withCleanTags(t *thread, depth int, do func(*thread)) {
	if depth == len(vlanStack) || t.packet.zero(vlanStack[0]) && t.packet.zero(vlanStack[1]) || asEntered(t.packet, depth) {
		do(t)
		return
	}
	present := flow.Span{Start: vlanStack[depth].Start + 3, Bits: 1}
	tagged, bare := r.split(t, t.packet.having(r.Sets, present, flow.Uint(1)))
	if tagged != nil {
		r.withCleanTags(tagged, depth+1, do)
	}
	if bare != nil {
		r.clearTags(bare, depth)
		do(bare)
	}
}

// clearTags removes the tags from a depth down.
func (r *run) clearTags(t *thread, depth int) {
	for _, span := range vlanStack[depth:] {
		if !t.packet.zero(span) {
			r.write(t, span, bitString{}, allBits)
		}
	}
}

func (r *run) setTag(t *thread, value, mask uint64, push bool) {
	affected := bdd.Full
	if !push {
		affected = r.tagged(t)
	}
	r.where(t, affected, func(t *thread) {
		r.write(t, vlanStack[0], bitString{value: flow.Uint(value | flow.VLANPresent)}, flow.Uint(mask|flow.VLANPresent))
		r.keep(t)
	})
}

func (r *run) pushTag(t *thread, vid uint16) {
	r.push(t, vlanStack)
	r.set(t, flow.VLANTCI, flow.Uint(flow.VLANPresent|uint64(vid)))
}

// push moves each entry of a stack one down, and leaves the top as it was.
func (r *run) push(t *thread, stack []flow.Span) {
	for i := len(stack) - 1; i > 0; i-- {
		r.write(t, stack[i], t.packet.read(stack[i-1]), allBits)
	}
}

func (r *run) pop(t *thread, stack []flow.Span) {
	for i, below := range stack[1:] {
		r.write(t, stack[i], t.packet.read(below), allBits)
	}
	r.write(t, stack[len(stack)-1], bitString{}, allBits)
}

// pushLabel copies the top label. A first label takes its class and TTL from the IP header.
func (r *run) pushLabel(t *thread, ethType uint16) {
	pushed := func(t *thread) {
		r.set(t, flow.EthType, flow.Uint(uint64(ethType)))
		r.keep(t)
	}
	labelled, t := r.split(t, r.holding(t, flow.MPLSLabel))
	if labelled != nil {
		var full *thread
		if full, labelled = r.split(labelled, labelled.packet.meeting(r.Sets, fullMPLSStack.Terms)); full != nil {
			r.abort(full, fmt.Sprint(len(mplsStack), " MPLS labels"))
		}
	}
	if labelled != nil {
		r.push(labelled, mplsStack)
		r.set(labelled, flow.MPLSBOS, flow.Value{})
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
		var first *thread
		if first, t = r.split(t, r.holding(t, ip.address)); first == nil {
			continue
		}
		r.set(first, flow.MPLSEntry0, flow.Uint(ip.label<<12|bottomOfStack|defaultTTL))
		r.set(first, flow.MPLSEntry1, flow.Value{})
		r.set(first, flow.MPLSEntry2, flow.Value{})
		if ip.address != flow.EthDst {
			r.write(first, flow.MPLSTC.Span(), first.packet.read(flow.IPDSCP.Span()), allBits)
			if ttl := first.packet.read(flow.IPTTL.Span()); !ttl.value.Or(ttl.free).IsZero() {
				r.write(first, flow.MPLSTTL.Span(), ttl, allBits)
			}
		}
		pushed(first)
	}
}
