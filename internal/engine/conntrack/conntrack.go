// Package conntrack is the connection tracker that Open vSwitch and netfilter share.
//
// It answers in one of two ways. The packets of a connection, which are its first packet and the reply,
// meet the sessions that the first has made on each machine and in each zone: see [Tracker.Lookup]. Any
// other packet brings its answer along in its ct_next fields: see [Tracker.Answer].
package conntrack

import (
	"slices"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// A Tracker answers for the connections of packets, and translates them.
type Tracker struct{ *step.Run }

// TrackedAndValid holds the packets that can have a session.
var TrackedAndValid = symbolic.Matching(flow.CTState, flow.CTTracked, flow.CTTracked|flow.CTInvalid)

// UseOriginalTuple swaps a packet's own tuple with its connection's original one.
func UseOriginalTuple(key *symbolic.Shape) {
	for _, pair := range symbolic.Tuple {
		original, current := key.Read(pair.Original.Span()), key.Read(pair.Current.Span())
		key.Write(pair.Current.Span(), original, symbolic.AllBits)
		key.Write(pair.Original.Span(), current, symbolic.AllBits)
	}
}

// Untrack clears the connection fields, which lie together.
func (r *Tracker) Untrack(t *step.Thread) {
	first, last := flow.CTState.Span().Start/64, flow.CTTPDst.Span().Start/64
	if !t.Packet.Blank(first, last+1) {
		r.Mutable(t, first).ClearWords(first, last+1)
	}
}

// Marked reports whether t's packets are tracked, and have other marks than the tracker's answer.
func (r *Tracker) Marked(t *step.Thread) bool {
	set := func(f flow.Field) bool {
		span, read := f.Span(), r.Of(r.At.Node).Read.Get(f)
		first, _ := t.Packet.FindMove(span.Start)
		last, _ := t.Packet.FindMove(span.Start + span.Bits)
		return t.Packet.Free.Get(f).And(read) != read ||
			slices.ContainsFunc(t.Packet.Moves[first:last], func(m symbolic.Move) bool { return m.From/64 < flow.AnswerWord })
	}
	return t.Packet.Value.Get(flow.CTState).Lo&flow.CTTracked != 0 && (r.Concrete || set(flow.CTMark) || set(flow.CTLabel))
}

// MarkedIn returns those of t's packets that have got their marks in a zone.
func (r *Tracker) MarkedIn(t *step.Thread, zone symbolic.BitString) bdd.Set {
	if !r.Marked(t) {
		return bdd.Empty
	}
	before, same := t.Packet.Read(flow.CTZone.Span()), t.Set
	for i := 0; i < flow.CTZone.Span().Bits && same != bdd.Empty; i++ {
		a, b := before.Bit(r.Sets, i), zone.Bit(r.Sets, i)
		same = r.Sets.Minus(same, r.Sets.Or(r.Sets.Minus(a, b), r.Sets.Minus(b, a)))
	}
	return same
}

// Answer fills the connection fields, and keeps t. For a set, only the bits that the switch reads
// are worth it.
func (r *Tracker) Answer(t *step.Thread, zone symbolic.BitString, marksToo bool) {
	fill := func(dst flow.Field, src flow.Span) {
		mask := symbolic.AllBits
		if !r.Concrete {
			mask = r.Of(r.At.Node).Read.Get(dst)
		}
		if !mask.IsZero() {
			r.Write(t, dst.Span(), t.Packet.Read(src), mask)
		}
	}
	if marksToo {
		fill(flow.CTMark, flow.CTNextMark.Span())
		fill(flow.CTLabel, flow.CTNextLabel.Span())
	}
	r.Write(t, flow.CTZone.Span(), zone, symbolic.AllBits)
	r.Write(t, flow.CTState.Span(), t.Packet.Read(flow.CTNextState.Span()), symbolic.AllBits)
	if state, known := t.Packet.Constant(flow.CTState.Span()); known && state.IsZero() {
		r.flag(t, flow.CTNew)
	}
	r.flag(t, flow.CTTracked)
	for _, pair := range symbolic.Tuple {
		fill(pair.Original, pair.Current.Span())
	}
	r.Keep(t)
}

func (r *Tracker) flag(t *step.Thread, state uint64) {
	r.Write(t, flow.CTState.Span(), symbolic.BitString{Value: flow.Uint(state)}, flow.Uint(state))
}

// Translate performs nat within ct, and keeps t. The datapath rewrites the packet, but the rules
// that it meets before it is recirculated still see the old addresses.
func (r *Tracker) Translate(t *step.Thread, a flow.NAT) {
	if !a.Src && !a.Dst && !InConnection(t) {
		r.Assume(r.At.Node, step.NoTranslation, "")
	}
	if !a.AddrMin.IsValid() {
		r.Keep(t)
		return
	}
	if a.AddrMax.IsValid() && a.AddrMax != a.AddrMin || a.PortMax > a.PortMin {
		r.Assume(r.At.Node, step.TranslationRange, "")
	}
	field, state := symbolic.AddressField(a.AddrMin, a.Dst), uint64(flow.CTSrcNAT)
	if a.Dst {
		state = flow.CTDstNAT
	}
	valid := t.Packet.Meeting(r.Sets, TrackedAndValid.Terms)
	r.Where(t, r.Sets.And(valid, r.Holding(t, field)), func(t *step.Thread) {
		t.Unseen = t.Unseen.With(flow.SetField{Field: field, Value: flow.FromBytes(a.AddrMin.AsSlice())})
		r.flag(t, state)
		r.Where(t, r.Sets.And(symbolic.Truth(a.PortMin != 0), r.WithPorts(t)), func(t *step.Thread) {
			t.Unseen = t.Unseen.With(flow.SetField{Field: symbolic.TransportPort(a.Dst), Value: flow.Uint(uint64(a.PortMin))})
			r.Keep(t)
		})
	})
}

// Translated returns t's packets as the datapath holds them.
func (r *Tracker) Translated(t *step.Thread) *step.Thread {
	if t.Unseen == nil {
		return t
	}
	held := r.Fork(t, t.Set)
	for _, rewrite := range t.Unseen.OldestFirst(nil) {
		r.SetField(held, rewrite.Field, rewrite.Value)
	}
	held.Unseen = nil
	return held
}

// Overwrite is write for an action, which replaces what NAT has put into the same field.
func (r *Tracker) Overwrite(t *step.Thread, dst flow.Slice, b symbolic.BitString, mask flow.Value) {
	r.Write(t, dst.Span(), b, mask)
	if t.Unseen == nil {
		return
	}
	replaced := func(rewrite flow.SetField) bool { return rewrite.Field.Span() == dst.Field.Span() }
	if rewrites := t.Unseen.OldestFirst(nil); slices.ContainsFunc(rewrites, replaced) {
		t.Unseen = nil
		for _, rewrite := range slices.DeleteFunc(rewrites, replaced) {
			t.Unseen = t.Unseen.With(rewrite)
		}
	}
}

// StateOf returns a packet's ct_state as text.
func StateOf(packet *symbolic.Shape) string {
	return ofctl.FormatValue(flow.CTState, packet.Value.Get(flow.CTState), flow.Ones(flow.CTState.Span().Bits))
}
