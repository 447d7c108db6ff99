package linux

import (
	"math/bits"
	"net/netip"

	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

const (
	// maxMixedBits bounds the unknown bits that an assignment may combine: each doubles the headers.
	maxMixedBits = 6
	// maxPool is the most addresses of a range for NAT that are each a choice.
	maxPool = 16
)

// assign sets a mark or a field.
func (f *netfilter) assign(op *firewall.Op, p parcel, next func(parcel), leave func(outcome)) {
	if (op.Target.Field == flow.CTMark || op.Source.Field == flow.CTMark) && f.connected(&p) == bdd.Empty {
		next(p)
		return
	}
	target, constant := op.Target.Field.Span(), op.Data[0].First
	all := flow.Ones(min(target.Bits, 64)).Lo
	keep, take := op.Keep&all, op.Take&all
	if keep|take == 0 {
		f.SetField(p.Thread, op.Target.Field, constant)
		next(p)
		return
	}
	// A bit that is only kept or only copied may stay unknown. One that is combined must be known.
	mixed := keep&take | (keep|take)&constant.Lo
	var source flow.Span
	if take != 0 {
		source = op.Source.Field.Span()
	}
	unknown := [...]uint64{p.Packet.Free.Read(target).Lo & keep & mixed, 0}
	if take != 0 {
		unknown[1] = p.Packet.Free.Read(source).Lo & take & mixed
	}
	if bits.OnesCount64(unknown[0])+bits.OnesCount64(unknown[1]) > maxMixedBits {
		leave(ended(p, step.NotModelled, "arithmetic on a mark that may have any value"))
		return
	}
	f.eachValue(p.Thread, target, unknown[0], 0, func(t *step.Thread, kept uint64) {
		f.eachValue(t, source, unknown[1], 0, func(t *step.Thread, taken uint64) {
			kept := kept | t.Packet.Value.Read(target).Lo
			if take != 0 {
				taken |= t.Packet.Value.Read(source).Lo
				f.Write(t, target, t.Packet.Read(source), flow.Uint(take&^mixed))
			}
			f.Write(t, target, symbolic.BitString{Value: flow.Uint(kept&keep ^ taken&take ^ constant.Lo)}, flow.Uint(mixed|all&^(keep|take)))
			next(parcel{t, p.transit})
		})
	})
}

// eachValue divides packets by some bits of a span, and calls do with each part and its bits.
func (f *netfilter) eachValue(t *step.Thread, span flow.Span, unknown, value uint64, do func(*step.Thread, uint64)) {
	if unknown == 0 {
		do(t, value)
		return
	}
	bit := bits.TrailingZeros64(unknown)
	set, cleared := f.Split(t, t.Packet.Having(f.Sets, flow.Span{Start: span.Start + span.Bits - 1 - bit, Bits: 1}, flow.Uint(1)))
	if set != nil {
		f.eachValue(set, span, unknown&(unknown-1), value|1<<bit, do)
	}
	if cleared != nil {
		f.eachValue(cleared, span, unknown&(unknown-1), value, do)
	}
}

// translate performs NAT, which accepts the packets. The hook says which side it rewrites.
func (f *netfilter) translate(op *firewall.Op, p parcel, leave func(outcome)) {
	side, verdict := firewall.Side(p.hook == firewall.Prerouting || p.hook == firewall.Output), firewall.SNAT
	if side == firewall.Dst {
		verdict = firewall.DNAT
	}
	addresses := op.Data[0]
	if op.Verb == firewall.Masquerade || op.Verb == firewall.Redirect {
		own := f.ownAddress(op, &p)
		if !own.IsValid() {
			leave(ended(p, step.Filtered, "NAT to an interface that has no address"))
			return
		}
		addresses = firewall.Range{First: valueOf(own), Last: valueOf(own)}
	} else if op.IPv6 != p.ipv6 && addresses != firewall.Any {
		leave(outcome{parcel: p, verdict: firewall.Continue})
		return
	}
	// The kernel does not count a translation that changes nothing.
	if !isWithin(p.Packet, firewall.Address(side, p.ipv6), &addresses) || !isWithin(p.Packet, firewall.Port(side), &op.Data[1]) {
		p.snat, p.dnat = p.snat || side == firewall.Src, p.dnat || side == firewall.Dst
	}
	f.setAddress(op, p.Thread, firewall.Address(side, p.ipv6), addresses, func(t *step.Thread) {
		var moved *step.Thread
		if ports := &op.Data[1]; *ports != firewall.Any {
			moving := f.translatable(t)
			if ports.First != ports.Last { // a port that is in the range stays
				f.assume(step.TranslationRange, "")
				moving = f.Sets.Minus(moving, fieldWithin(f.Sets, t.Packet, &firewall.Key{Field: firewall.Port(side)}, ports))
			}
			if moved, t = f.Split(t, moving); moved != nil {
				f.SetField(moved, firewall.Port(side), ports.First)
			}
		}
		for _, t := range [...]*step.Thread{moved, t} {
			if t != nil {
				leave(outcome{parcel: parcel{t, p.transit}, verdict: verdict})
			}
		}
	})
}

// isWithin reports whether a range is any value, or just the constant that a field has.
func isWithin(packet *symbolic.Shape, field flow.Field, r *firewall.Range) bool {
	value, known := packet.Constant(field.Span())
	return *r == firewall.Any || known && value == r.First && value == r.Last
}

// translatable returns the packets whose ports NAT can change. A later fragment has none, so no real
// packet is one and has a port as well. Those headers are counted in: a rule for a port takes them
// too, and to set them apart would double what comes of each backend.
func (f *netfilter) translatable(t *step.Thread) bdd.Set {
	numbered := bdd.Empty
	for _, port := range [...]flow.Field{flow.TCPDst, flow.UDPDst, flow.SCTPDst} {
		numbered = f.Sets.Or(numbered, t.Packet.MeetingAny(f.Sets, port.Info().Needs.Ways()))
	}
	return f.Sets.Or(f.WithPorts(t), f.Sets.Minus(numbered, t.Packet.Having(f.Sets, flow.TCPDst.Span(), flow.Value{})))
}

// ownAddress returns the address that masquerading or redirection uses.
func (f *netfilter) ownAddress(op *firewall.Op, p *parcel) netip.Addr {
	f.seen.addresses = true
	switch {
	case op.Verb == firewall.Masquerade:
		f.seen.out = true
		return f.ip.sourceFor(p.Thread, routing.Hop{Link: p.out, Via: p.via}, p.ipv6)
	case p.hook == firewall.Output && p.ipv6:
		return netip.IPv6Loopback()
	case p.hook == firewall.Output:
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	f.seen.in, f.ReadInPort = true, true
	return f.ip.addressOn(p.in, netip.Addr{}, p.ipv6)
}

func (f *netfilter) setAddress(op *firewall.Op, t *step.Thread, field flow.Field, to firewall.Range, next func(*step.Thread)) {
	count := to.Last.Lo - to.First.Lo + 1
	switch {
	case to == firewall.Any:
	case op.Prefix:
		host := flow.Value{Hi: to.First.Hi ^ to.Last.Hi, Lo: to.First.Lo ^ to.Last.Lo}
		f.Write(t, field.Span(), symbolic.BitString{Value: to.First}, symbolic.AllBits.AndNot(host))
	case to.First.Hi != to.Last.Hi || count == 0 || count > maxPool:
		f.assume(step.TranslationRange, "")
		f.SetField(t, field, to.First)
	case count > 1:
		f.assume(step.HashUnknown, "")
		key := &firewall.Key{Modulus: count}
		first := f.choice(to, bits.Len64(count-1))
		for n := range count {
			var chosen *step.Thread
			if chosen, t = f.Split(t, f.drawn(key, first, new(firewall.Exactly(n)))); chosen != nil {
				f.SetField(chosen, field, flow.Value{Hi: to.First.Hi, Lo: to.First.Lo + n})
				next(chosen)
			}
		}
		return
	default:
		f.SetField(t, field, to.First)
	}
	next(t)
}
