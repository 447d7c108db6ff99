package ovs

import (
	"fmt"
	"strconv"

	"github.com/med/med/internal/engine/conntrack"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/engine/table"
	"github.com/med/med/internal/packet/flow"
)

// A rewriter performs the actions that change a header.
type rewriter struct {
	*step.Run
	ct conntrack.Tracker
}

// rewrite performs an action that changes the header. A packet that lacks the field stays as it is.
func (r *rewriter) rewrite(t *step.Thread, action flow.Action) {
	switch a := action.(type) {
	case flow.SetField:
		if a.Field == flow.VLANVID && a.Spelling != flow.AsLoad && !a.Value.IsZero() {
			a.Value.Lo |= flow.VLANPresent // Open vSwitch 2.0 prints the bare VLAN, and later releases refuse that
		}
		r.store(t, a.Field.Whole(), symbolic.BitString{Value: a.Value}, a.Mask)
	case flow.SetTransportPort:
		r.setPort(t, a)
	case flow.Move:
		r.Where(t, r.Holding(t, a.Src.Field), func(t *step.Thread) { r.store(t, a.Dst, r.load(t, a.Src), symbolic.AllBits) })
	case flow.StackPush:
		t.Stack = t.Stack.With(r.load(t, a.Src))
		r.Keep(t)
	case flow.StackPop:
		if top := t.Stack; top != nil {
			t.Stack = top.Rest
			r.store(t, a.Dst, top.Item, symbolic.AllBits)
		} else {
			r.Keep(t)
		}
	case flow.DecTTL:
		r.Where(t, r.Holding(t, flow.IPTTL), func(t *step.Thread) { r.age(t, flow.IPTTL) })
	case flow.DecMPLSTTL:
		labelled, bare := r.Split(t, r.Holding(t, flow.MPLSTTL))
		if labelled != nil {
			r.age(labelled, flow.MPLSTTL)
		}
		if bare != nil {
			bare.End, bare.Skips = step.End{Why: step.NotForwarded, Name: "dec_mpls_ttl found no label"}, step.SkipList
			r.Keep(bare)
		}
	case flow.Multipath:
		r.storeAny(t, a.Dst, int(a.MaxLink)+1, func(i int) string { return "multipath link " + strconv.Itoa(i) })
	default:
		r.retag(t, action)
	}
}

// setPort performs mod_tp_src or mod_tp_dst. Open vSwitch keeps ICMP's type and code where it keeps
// ports, so they are rewritten too.
func (r *rewriter) setPort(t *step.Thread, a flow.SetTransportPort) {
	port, icmp := symbolic.TransportPort(a.Dst).Whole(), flow.Slice{Field: symbolic.TransportPort(a.Dst), Bits: 8}
	base := len(r.Threads)
	set := func(dst flow.Slice) func(*step.Thread) {
		return func(t *step.Thread) {
			r.ct.Overwrite(t, dst, symbolic.BitString{Value: flow.Uint(uint64(a.Port))}, symbolic.AllBits)
			r.Keep(t)
		}
	}
	r.Where(t, r.WithPorts(t), set(port))
	r.Each(base, func(t *step.Thread) {
		r.Where(t, r.Sets.Or(r.Holding(t, flow.ICMPType), r.Holding(t, flow.ICMPv6Type)), set(icmp))
	})
}

// ecnBits lie within nw_tos, which neither reads nor writes them.
var ecnBits = flow.Uint(3)

func (r *rewriter) load(t *step.Thread, src flow.Slice) symbolic.BitString {
	b := t.Packet.Read(src.Span())
	switch src.Field {
	case flow.InPort, flow.InPort16, flow.InPhyPort:
		r.ReadInPort = true
	case flow.IPTOS:
		hidden := ecnBits.Shr(src.Offset)
		b.Value, b.Free = b.Value.AndNot(hidden), b.Free.AndNot(hidden)
	}
	return b
}

// store writes the masked bits of b to those of t's packets that have the field, and keeps all.
func (r *rewriter) store(t *step.Thread, dst flow.Slice, b symbolic.BitString, mask flow.Value) {
	if dst.Field == flow.IPTOS {
		mask = mask.AndNot(ecnBits.Shr(dst.Offset))
	}
	r.Where(t, r.Holding(t, dst.Field), func(t *step.Thread) {
		r.ct.Overwrite(t, dst, b, mask)
		if index, ok := table.OptionIn(dst.Field.Span().Start / 64); ok {
			r.Write(t, table.OptionSet(index), symbolic.BitString{Value: symbolic.AllBits}, symbolic.AllBits)
		}
		if dst.Field != flow.InPort && dst.Field != flow.InPort16 {
			r.Keep(t)
			return
		}
		r.ReadInPort, t.InPortWritten = true, true
		port, known := t.Packet.Constant(dst.Field.Span())
		if !known {
			r.GiveUp(t, step.End{Why: step.NotModelled, Name: "an input port that is taken from the packet"})
			return
		}
		if dst.Field == flow.InPort16 {
			r.SetField(t, flow.InPort, flow.Uint(uint64(flow.WidenPort(uint16(port.Lo)))))
		}
		r.Keep(t)
	})
}

// storeAny stores each number below n as a choice.
func (r *rewriter) storeAny(t *step.Thread, dst flow.Slice, n int, what func(int) string) {
	if n > step.MaxChoices {
		r.GiveUp(t, step.End{Why: step.TooComplex, Name: fmt.Sprint(step.MaxChoices, " choices in one action")})
		return
	}
	r.Choose(t, n, what, func(t *step.Thread, i int) {
		r.store(t, dst, symbolic.BitString{Value: flow.Uint(uint64(i))}, symbolic.AllBits)
	})
}

// age lowers a TTL and keeps t. An expiry ends the current action list.
func (r *rewriter) age(t *step.Thread, ttl flow.Field) {
	if !r.Lower(t, ttl) {
		t.End, t.Skips = step.End{Why: step.Expired}, step.SkipList
	} else if _, known := t.Packet.Constant(ttl.Span()); !known && !t.Packet.Aged {
		r.Mutable(t, 0).Aged = true
	}
	r.Keep(t)
}
