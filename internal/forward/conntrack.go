package forward

import (
	"fmt"

	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/ofctl"
)

// tuple pairs each field of a connection's original tuple with the packet's own.
var tuple = [...]struct{ original, current flow.Field }{
	{flow.CTNWProto, flow.IPProto},
	{flow.CTNWSrc, flow.IPSrc},
	{flow.CTNWDst, flow.IPDst},
	{flow.CTIPv6Src, flow.IPv6Src},
	{flow.CTIPv6Dst, flow.IPv6Dst},
	{flow.CTTPSrc, flow.TCPSrc},
	{flow.CTTPDst, flow.TCPDst},
}

var trackedAndValid = matching(flow.CTState, flow.CTTracked, flow.CTTracked|flow.CTInvalid)

func useOriginalTuple(key *shape) {
	for _, pair := range tuple {
		original, current := key.read(pair.original.Span()), key.read(pair.current.Span())
		key.write(pair.current.Span(), original, allBits)
		key.write(pair.original.Span(), current, allBits)
	}
}

// untrack clears the connection fields, which lie together.
func (r *run) untrack(t *thread) {
	first, last := flow.CTState.Span().Start/64, flow.CTTPDst.Span().Start/64
	if !t.packet.blank(first, last+1) {
		r.mutable(t, first).clearWords(first, last+1)
	}
}

// track performs ct. The tracker's answer is part of the packet, in the CTNext fields, so a set of
// packets covers every answer and a witness carries the one that it needs.
func (r *run) track(t *thread, a flow.CT) {
	r.assume(r.at.node, ConnectionState, "")
	base := len(r.threads)
	r.answer(t, a)
	r.keep(t)
	for _, action := range a.Actions {
		r.each(base, func(t *thread) {
			if nat, ok := action.(flow.NAT); ok {
				r.translate(t, nat)
			} else if t.exited {
				r.keep(t)
			} else {
				r.perform(t, action, frame{})
			}
		})
	}
	for _, t := range r.threads[base:] {
		switch passes := r.at.resume.passes + 1; {
		case a.Table == flow.TableAll || t.exited:
		case passes > maxPasses:
			r.markSent(t)
			r.finish(t, End{Why: Exhausted, Name: fmt.Sprint(maxPasses, " passes through ct")})
		default:
			next := resume{table: a.Table, passes: passes, actionSet: t.actionSet}
			if r.concrete || r.of(r.at.node).entangled {
				next.stack = t.stack
			}
			r.handOver(t, next)
		}
		r.untrack(t)
	}
}

// answer fills the connection fields. For a set, only the bits that the switch reads are worth it.
func (r *run) answer(t *thread, a flow.CT) {
	fill := func(dst flow.Field, src flow.Span) {
		mask := allBits
		if !r.concrete {
			mask = r.of(r.at.node).read.Get(dst)
		}
		if !mask.IsZero() {
			r.write(t, dst.Span(), t.packet.read(src), mask)
		}
	}
	if a.ZoneSrc.Field != flow.NoField {
		fill(flow.CTZone, a.ZoneSrc.Span())
	} else {
		r.set(t, flow.CTZone, flow.Uint(uint64(a.Zone)))
	}
	r.write(t, flow.CTState.Span(), t.packet.read(flow.CTNextState.Span()), allBits)
	if state, known := t.packet.constant(flow.CTState.Span()); known && state.IsZero() {
		r.flag(t, flow.CTNew)
	}
	r.flag(t, flow.CTTracked)
	fill(flow.CTMark, flow.CTNextMark.Span())
	fill(flow.CTLabel, flow.CTNextLabel.Span())
	for _, pair := range tuple {
		fill(pair.original, pair.current.Span())
	}
}

func (r *run) flag(t *thread, state uint64) {
	r.write(t, flow.CTState.Span(), bitString{value: flow.Uint(state)}, flow.Uint(state))
}

// translate performs nat within ct, and keeps t.
func (r *run) translate(t *thread, a flow.NAT) {
	if !a.Src && !a.Dst {
		r.assume(r.at.node, NoTranslation, "")
	}
	if !a.AddrMin.IsValid() {
		r.keep(t)
		return
	}
	if a.AddrMax.IsValid() && a.AddrMax != a.AddrMin || a.PortMax > a.PortMin {
		r.assume(r.at.node, TranslationRange, "")
	}
	field, state := addressField(a.AddrMin, a.Dst), uint64(flow.CTSrcNAT)
	if a.Dst {
		state = flow.CTDstNAT
	}
	valid := t.packet.meeting(r.Sets, trackedAndValid.Terms)
	r.where(t, r.Sets.And(valid, r.holding(t, field)), func(t *thread) {
		r.set(t, field, flow.FromBytes(a.AddrMin.AsSlice()))
		r.flag(t, state)
		if a.PortMin == 0 {
			r.keep(t)
		} else {
			r.rewrite(t, flow.SetTransportPort{Dst: a.Dst, Port: a.PortMin})
		}
	})
}

func stateOf(packet *shape) string {
	return ofctl.FormatValue(flow.CTState, packet.value.Get(flow.CTState), flow.Ones(flow.CTState.Span().Bits))
}
