package forward

import (
	"fmt"
	"strconv"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// rewrite performs an action that changes the header. A packet that lacks the field stays as it is.
func (r *run) rewrite(t *thread, action flow.Action) {
	switch a := action.(type) {
	case flow.SetField:
		r.store(t, a.Field.Whole(), bitString{value: a.Value}, a.Mask)
	case flow.SetTransportPort:
		r.setPort(t, a)
	case flow.Move:
		r.where(t, r.holding(t, a.Src.Field), func(t *thread) { r.store(t, a.Dst, r.load(t, a.Src), allBits) })
	case flow.StackPush:
		t.stack = t.stack.with(r.load(t, a.Src))
		r.keep(t)
	case flow.StackPop:
		if top := t.stack; top != nil {
			t.stack = top.rest
			r.store(t, a.Dst, top.item, allBits)
		} else {
			r.keep(t)
		}
	case flow.DecTTL:
		r.where(t, r.holding(t, flow.IPTTL), func(t *thread) { r.age(t, flow.IPTTL) })
	case flow.DecMPLSTTL:
		labelled, bare := r.split(t, r.holding(t, flow.MPLSTTL))
		if labelled != nil {
			r.age(labelled, flow.MPLSTTL)
		}
		if bare != nil {
			bare.end, bare.skips = End{Why: NotForwarded, Name: "dec_mpls_ttl found no label"}, skipList
			r.keep(bare)
		}
	case flow.Multipath:
		r.storeAny(t, a.Dst, int(a.MaxLink)+1, func(i int) string { return "multipath link " + strconv.Itoa(i) })
	default:
		r.retag(t, action)
	}
}

// setPort performs mod_tp_src or mod_tp_dst. Open vSwitch keeps ICMP's type and code where it keeps
// ports, so they are rewritten too.
func (r *run) setPort(t *thread, a flow.SetTransportPort) {
	port, icmp := transportPort(a.Dst).Whole(), flow.Slice{Field: transportPort(a.Dst), Bits: 8}
	base := len(r.threads)
	set := func(dst flow.Slice) func(*thread) {
		return func(t *thread) { r.overwrite(t, dst, bitString{value: flow.Uint(uint64(a.Port))}, allBits); r.keep(t) }
	}
	r.where(t, r.withPorts(t), set(port))
	r.each(base, func(t *thread) {
		r.where(t, r.Sets.Or(r.holding(t, flow.ICMPType), r.holding(t, flow.ICMPv6Type)), set(icmp))
	})
}

func transportPort(dst bool) flow.Field {
	if dst {
		return flow.TCPDst
	}
	return flow.TCPSrc
}

// holding returns the packets that have a field.
func (r *run) holding(t *thread, f flow.Field) bdd.Set {
	needs := f.Info().Needs
	if needs == flow.Always {
		return bdd.Full
	}
	set := t.packet.meetingAny(r.Sets, needs.Ways())
	if needs >= flow.IsTCP {
		set = r.Sets.Minus(set, t.packet.meeting(r.Sets, laterFragment.Terms))
	}
	return set
}

// withPorts returns the packets that have transport ports.
func (r *run) withPorts(t *thread) bdd.Set {
	return r.Sets.Or(r.holding(t, flow.TCPDst), r.Sets.Or(r.holding(t, flow.UDPDst), r.holding(t, flow.SCTPDst)))
}

// ecnBits lie within nw_tos, which neither reads nor writes them.
var ecnBits = flow.Uint(3)

func (r *run) load(t *thread, src flow.Slice) bitString {
	b := t.packet.read(src.Span())
	switch src.Field {
	case flow.InPort, flow.InPort16, flow.InPhyPort:
		r.readInPort = true
	case flow.IPTOS:
		hidden := ecnBits.Shr(src.Offset)
		b.value, b.free = b.value.AndNot(hidden), b.free.AndNot(hidden)
	}
	return b
}

// store writes the masked bits of b to those of t's packets that have the field, and keeps all.
func (r *run) store(t *thread, dst flow.Slice, b bitString, mask flow.Value) {
	if b.holdsBound() && !inRegisters(dst.Field.Span().Start) {
		r.spell(t, b, func(t *thread, b bitString) { r.store(t, dst, b, mask) })
		return
	}
	if dst.Field == flow.IPTOS {
		mask = mask.AndNot(ecnBits.Shr(dst.Offset))
	}
	r.where(t, r.holding(t, dst.Field), func(t *thread) {
		r.overwrite(t, dst, b, mask)
		if index, ok := optionIn(dst.Field.Span().Start / 64); ok {
			r.write(t, optionSet(index), bitString{value: allBits}, allBits)
		}
		if dst.Field != flow.InPort && dst.Field != flow.InPort16 {
			r.keep(t)
			return
		}
		r.readInPort, t.inPortWritten = true, true
		port, known := t.packet.constant(dst.Field.Span())
		if !known {
			r.giveUp(t, End{Why: NotModelled, Name: "an input port that is taken from the packet"})
			return
		}
		if dst.Field == flow.InPort16 {
			r.set(t, flow.InPort, flow.Uint(uint64(flow.WidenPort(uint16(port.Lo)))))
		}
		r.keep(t)
	})
}

// storeAny stores each number below n as a choice.
func (r *run) storeAny(t *thread, dst flow.Slice, n int, what func(int) string) {
	if n > maxChoices {
		r.giveUp(t, End{Why: TooComplex, Name: fmt.Sprint(maxChoices, " choices in one action")})
		return
	}
	r.choose(t, n, what, func(t *thread, i int) { r.store(t, dst, bitString{value: flow.Uint(uint64(i))}, allBits) })
}

// age lowers a TTL and keeps t. An expiry ends the current action list.
func (r *run) age(t *thread, ttl flow.Field) {
	if !r.lower(t, ttl) {
		t.end, t.skips = End{Why: Expired}, skipList
	} else if _, known := t.packet.constant(ttl.Span()); !known && !t.packet.aged {
		r.mutable(t, 0).aged = true
	}
	r.keep(t)
}

// lower lowers a TTL, unless it expires. A free one is taken to be high enough, and stays as it is.
func (r *run) lower(t *thread, ttl flow.Field) bool {
	value, known := t.packet.constant(ttl.Span())
	if known && value.Lo > 1 {
		r.set(t, ttl, flow.Uint(value.Lo-1))
	}
	return !known || value.Lo > 1
}

// matching returns the match that wants the masked bits of a field to have a value.
func matching(f flow.Field, value, mask uint64) flow.Match {
	var m flow.Match
	m.Set(f, flow.Uint(value), flow.Uint(mask))
	return m
}

var laterFragment = matching(flow.IPFrag, flow.FragLater, flow.FragLater)
