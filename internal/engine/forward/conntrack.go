package forward

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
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
	zone := bitString{value: flow.Uint(uint64(a.Zone))}
	if a.ZoneSrc.Field != flow.NoField {
		zone = r.load(t, a.ZoneSrc)
	}
	// In the zone that it came back from, the packet finds its connection as it left it.
	back, elsewhere := r.split(t, r.markedIn(t, zone))
	if back != nil {
		r.answer(back, zone, false)
	}
	if elsewhere != nil {
		r.answer(elsewhere, zone, true)
	}
	for _, action := range a.Actions {
		r.each(base, func(t *thread) {
			if nat, ok := action.(flow.NAT); ok {
				r.translate(t, nat)
			} else if t.skips != skipNothing {
				r.keep(t)
			} else {
				r.perform(t, action, frame{})
			}
		})
	}
	for _, t := range r.threads[base:] {
		if a.Table != flow.TableAll && t.skips == skipNothing {
			r.recirculate(t, a.Table)
		}
		r.untrack(t)
	}
}

// recirculate sends a copy of t's packets from the connection tracker to a table.
func (r *run) recirculate(t *thread, table uint8) {
	r.markSent(t)
	passes := r.at.resume.passes + 1
	if passes > maxPasses {
		r.finish(t, End{Why: Exhausted, Name: fmt.Sprint(maxPasses, " passes through ct")})
		return
	}
	next := resume{table: table, passes: passes, actionSet: t.actionSet}
	if r.concrete || r.of(r.at.node).entangled {
		next.stack = t.stack
	}
	r.handOver(r.translated(t), next)
}

// marked reports whether t's packets are tracked, and have other marks than the tracker's answer.
func (r *run) marked(t *thread) bool {
	set := func(f flow.Field) bool {
		span, read := f.Span(), r.of(r.at.node).read.Get(f)
		first, _ := t.packet.findMove(span.Start)
		last, _ := t.packet.findMove(span.Start + span.Bits)
		return t.packet.free.Get(f).And(read) != read ||
			slices.ContainsFunc(t.packet.moves[first:last], func(m move) bool { return m.from/64 < flow.AnswerWord })
	}
	return t.packet.value.Get(flow.CTState).Lo&flow.CTTracked != 0 && (r.concrete || set(flow.CTMark) || set(flow.CTLabel))
}

// markedIn returns those of t's packets that have got their marks in a zone.
func (r *run) markedIn(t *thread, zone bitString) bdd.Set {
	if !r.marked(t) {
		return bdd.Empty
	}
	before, same := t.packet.read(flow.CTZone.Span()), t.set
	for i := 0; i < flow.CTZone.Span().Bits && same != bdd.Empty; i++ {
		a, b := before.bit(r.Sets, i), zone.bit(r.Sets, i)
		same = r.Sets.Minus(same, r.Sets.Or(r.Sets.Minus(a, b), r.Sets.Minus(b, a)))
	}
	return same
}

// answer fills the connection fields, and keeps t. For a set, only the bits that the switch reads
// are worth it.
func (r *run) answer(t *thread, zone bitString, marksToo bool) {
	fill := func(dst flow.Field, src flow.Span) {
		mask := allBits
		if !r.concrete {
			mask = r.of(r.at.node).read.Get(dst)
		}
		if !mask.IsZero() {
			r.write(t, dst.Span(), t.packet.read(src), mask)
		}
	}
	if marksToo {
		fill(flow.CTMark, flow.CTNextMark.Span())
		fill(flow.CTLabel, flow.CTNextLabel.Span())
	}
	r.write(t, flow.CTZone.Span(), zone, allBits)
	r.write(t, flow.CTState.Span(), t.packet.read(flow.CTNextState.Span()), allBits)
	if state, known := t.packet.constant(flow.CTState.Span()); known && state.IsZero() {
		r.flag(t, flow.CTNew)
	}
	r.flag(t, flow.CTTracked)
	for _, pair := range tuple {
		fill(pair.original, pair.current.Span())
	}
	r.keep(t)
}

func (r *run) flag(t *thread, state uint64) {
	r.write(t, flow.CTState.Span(), bitString{value: flow.Uint(state)}, flow.Uint(state))
}

// translate performs nat within ct, and keeps t. The datapath rewrites the packet, but the rules
// that it meets before it is recirculated still see the old addresses.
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
		t.unseen = t.unseen.with(flow.SetField{Field: field, Value: flow.FromBytes(a.AddrMin.AsSlice())})
		r.flag(t, state)
		r.where(t, r.Sets.And(truth(a.PortMin != 0), r.withPorts(t)), func(t *thread) {
			t.unseen = t.unseen.with(flow.SetField{Field: transportPort(a.Dst), Value: flow.Uint(uint64(a.PortMin))})
			r.keep(t)
		})
	})
}

// translated returns t's packets as the datapath holds them.
func (r *run) translated(t *thread) *thread {
	if t.unseen == nil {
		return t
	}
	held := r.fork(t, t.set)
	for _, rewrite := range t.unseen.oldestFirst(nil) {
		r.set(held, rewrite.Field, rewrite.Value)
	}
	held.unseen = nil
	return held
}

// overwrite is write for an action, which replaces what NAT has put into the same field.
func (r *run) overwrite(t *thread, dst flow.Slice, b bitString, mask flow.Value) {
	r.write(t, dst.Span(), b, mask)
	if t.unseen == nil {
		return
	}
	replaced := func(rewrite flow.SetField) bool { return rewrite.Field.Span() == dst.Field.Span() }
	if rewrites := t.unseen.oldestFirst(nil); slices.ContainsFunc(rewrites, replaced) {
		t.unseen = nil
		for _, rewrite := range slices.DeleteFunc(rewrites, replaced) {
			t.unseen = t.unseen.with(rewrite)
		}
	}
}

func stateOf(packet *shape) string {
	return ofctl.FormatValue(flow.CTState, packet.value.Get(flow.CTState), flow.Ones(flow.CTState.Span().Bits))
}
