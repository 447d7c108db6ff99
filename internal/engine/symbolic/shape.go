// Package symbolic describes many packets at once.
//
// A symbolic packet has two parts: a set of values for some variables, and a shape, which gives each
// bit of the current header as a constant or as one of those variables. A match narrows the set and a
// rewrite changes the shape. A concrete packet is a shape of constants.
package symbolic

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// A Shape gives a packet's current header in terms of variables. A bit that is not free has its value.
// A free bit is the variable at the same place, unless Moves names another. The variables hold the
// header that the packet entered with, until [Shape.Generalise] assigns to some.
type Shape struct {
	Value, Free flow.Header // value is zero where free is set
	Moves       []Move      // in order of to; replaced, never changed
	// Aged says that a free TTL was lowered. It stays free, so that a loop comes back the same.
	Aged bool
	// Guessed says that a router did not know the destination MAC address.
	Guessed bool
	// Shallow says that a switch has read the frame only up to a second VLAN tag.
	Shallow bool
	// Sessions is nil unless the packets are those of a connection; package conntrack says what it holds.
	// It comes from a Keeper, and compares as a pointer.
	Sessions *Shape
}

// A Move says that the bit To holds the variable of the bit From.
type Move struct{ To, From uint16 }

// A BitString is what was read from a shape, right-aligned.
type BitString struct {
	Value, Free flow.Value
	From        []uint16 // the original bit behind each free one, least significant first
}

// Bit returns the original headers for which a bit of b is set.
func (b BitString) Bit(sets *bdd.Space, i int) bdd.Set {
	if b.Free.Shr(i).Lo&1 == 0 {
		return Truth(b.Value.Shr(i).Lo&1 != 0)
	}
	return sets.Literal(bdd.Var(b.From[i]), true, bdd.Full)
}

// AllBits masks every bit of any field.
var AllBits = flow.Ones(128)

// FindMove returns where the move to a bit is, or would be, in Moves.
func (s *Shape) FindMove(bit int) (int, bool) {
	return slices.BinarySearchFunc(s.Moves, bit, func(m Move, bit int) int { return int(m.To) - bit })
}

// Origin returns the original bit behind a free one.
func (s *Shape) Origin(bit int) uint16 {
	if i, ok := s.FindMove(bit); ok {
		return s.Moves[i].From
	}
	return uint16(bit)
}

// Constant returns the bits of span, if none is free.
func (s *Shape) Constant(span flow.Span) (flow.Value, bool) {
	return s.Value.Read(span), s.Free.Read(span).IsZero()
}

// Zero reports whether every bit of span is the constant 0.
func (s *Shape) Zero(span flow.Span) bool { return s.Value.Read(span).Or(s.Free.Read(span)).IsZero() }

func (s *Shape) Read(span flow.Span) BitString {
	b := BitString{Value: s.Value.Read(span), Free: s.Free.Read(span)}
	if !b.Free.IsZero() {
		b.From = make([]uint16, span.Bits)
		last := span.Start + span.Bits - 1
		for i := range b.From {
			b.From[i] = uint16(last - i)
		}
		for i, _ := s.FindMove(span.Start); i < len(s.Moves) && int(s.Moves[i].To) <= last; i++ {
			b.From[last-int(s.Moves[i].To)] = s.Moves[i].From
		}
	}
	return b
}

// Write replaces the bits of span that are set in mask.
func (s *Shape) Write(span flow.Span, b BitString, mask flow.Value) {
	s.Value.Write(span, b.Value, mask)
	s.Free.Write(span, b.Free, mask)
	if len(s.Moves) > 0 || b.From != nil {
		s.writeMoves(span, b, mask)
	}
}

func (s *Shape) writeMoves(span flow.Span, b BitString, mask flow.Value) {
	first, _ := s.FindMove(span.Start)
	last, _ := s.FindMove(span.Start + span.Bits)
	if first == last && b.From == nil {
		return
	}
	moves := slices.Clone(s.Moves[:first])
	free := s.Free.Read(span)
	for i := span.Bits - 1; i >= 0; i-- {
		if free.Shr(i).Lo&1 == 0 {
			continue
		}
		bit := span.Start + span.Bits - 1 - i
		var from uint16
		if mask.Shr(i).Lo&1 != 0 {
			from = b.From[i]
		} else {
			from = s.Origin(bit)
		}
		if int(from) != bit {
			moves = append(moves, Move{uint16(bit), from})
		}
	}
	s.Moves = append(moves, s.Moves[last:]...)
}

// Set gives a field a constant value.
func (s *Shape) Set(f flow.Field, value flow.Value) {
	s.Write(f.Span(), BitString{Value: value}, AllBits)
}

// ClearWords zeroes the words in [from, to).
func (s *Shape) ClearWords(from, to int) {
	clear(s.Value[from:to])
	clear(s.Free[from:to])
	first, _ := s.FindMove(64 * from)
	if last, _ := s.FindMove(64 * to); first != last {
		s.Moves = slices.Concat(s.Moves[:first], s.Moves[last:])
	}
}

// KeepOnly zeroes the bits outside mask, in the words [from, to).
func (s *Shape) KeepOnly(mask *flow.Header, from, to int) {
	for word := from; word < to; word++ {
		s.Value[word] &= mask[word]
		s.Free[word] &= mask[word]
	}
	if gone := func(m Move) bool { return s.Free[m.To/64]>>(63-m.To%64)&1 == 0 }; slices.ContainsFunc(s.Moves, gone) {
		s.Moves = slices.DeleteFunc(slices.Clone(s.Moves), gone)
	}
}

// Blank reports whether the words in [from, to) are zero.
func (s *Shape) Blank(from, to int) bool {
	var set uint64
	for word := from; word < to; word++ {
		set |= s.Value[word] | s.Free[word]
	}
	return set == 0
}

// Equal reports whether two shapes have the same constants, variables and sessions.
func (s *Shape) Equal(other *Shape) bool {
	return s == other || s.Value == other.Value && s.Free == other.Free && s.Aged == other.Aged &&
		s.Guessed == other.Guessed && s.Shallow == other.Shallow && s.Sessions == other.Sessions && slices.Equal(s.Moves, other.Moves)
}

// EqualButTTL reports whether a packet of one shape that comes back in the other has looped.
func (s *Shape) EqualButTTL(other *Shape) bool {
	if s == other {
		return true
	}
	a, b := *s, *other
	for _, ttl := range [...]flow.Field{flow.IPTTL, flow.MPLSTTL} {
		a.Value.Set(ttl, flow.Value{})
		b.Value.Set(ttl, flow.Value{})
	}
	return a.Equal(&b)
}

// Hash is the same for shapes that are Equal.
func (s *Shape) Hash() uint64 {
	const odd = 0x9e3779b97f4a7c15
	h := uint64(len(s.Moves))
	for session := s.Sessions; session != nil; session = session.Sessions {
		h = h*odd + session.Value.Get(flow.Metadata).Lo + session.Value.Get(flow.CTZone).Lo
	}
	for word, value := range &s.Value {
		h = bits.RotateLeft64(h, 5) ^ (value+3*s.Free[word]+uint64(word))*odd
	}
	return h
}

// Meeting returns the original headers whose current header meets every term.
func (s *Shape) Meeting(sets *bdd.Space, terms []flow.Term) bdd.Set {
	var free uint64
	for _, t := range terms {
		if (s.Value[t.Word]^t.Value)&t.Mask&^s.Free[t.Word] != 0 {
			return bdd.Empty
		}
		free |= t.Mask & s.Free[t.Word]
	}
	if free == 0 {
		return bdd.Full
	}
	if len(s.Moves) > 0 {
		return s.meetingMoved(sets, terms)
	}
	set := bdd.Full
	for _, t := range slices.Backward(terms) {
		set = sets.Word(bdd.Var(64*t.Word), t.Value, t.Mask&s.Free[t.Word], set)
	}
	return set
}

// meetingMoved restates the terms as demands on the original header, which may contradict each other.
func (s *Shape) meetingMoved(sets *bdd.Space, terms []flow.Term) bdd.Set {
	var ones, zeros flow.Header
	for _, t := range terms {
		mask := t.Mask & s.Free[t.Word]
		first, _ := s.FindMove(64 * t.Word)
		for _, m := range s.Moves[first:] {
			if int(m.To)/64 != t.Word {
				break
			}
			bit := uint64(1) << (63 - m.To%64)
			if mask&bit == 0 {
				continue
			}
			mask &^= bit
			wanted := &zeros
			if t.Value&bit != 0 {
				wanted = &ones
			}
			wanted[m.From/64] |= 1 << (63 - m.From%64)
		}
		ones[t.Word] |= mask & t.Value
		zeros[t.Word] |= mask &^ t.Value
	}
	set := bdd.Full
	for word := flow.Words - 1; word >= 0; word-- {
		if ones[word]&zeros[word] != 0 {
			return bdd.Empty
		}
		set = sets.Word(bdd.Var(64*word), ones[word], ones[word]|zeros[word], set)
	}
	return set
}

// MeetingAny is meeting for a union of matches.
func (s *Shape) MeetingAny(sets *bdd.Space, matches []flow.Match) bdd.Set {
	set := bdd.Empty
	for _, m := range matches {
		set = sets.Or(set, s.Meeting(sets, m.Terms))
	}
	return set
}

// Having returns the original headers whose current span has the value.
func (s *Shape) Having(sets *bdd.Space, span flow.Span, value flow.Value) bdd.Set {
	if have, ok := s.Constant(span); ok {
		return Truth(have == value)
	}
	var want, mask flow.Header
	want.Write(span, value, AllBits)
	mask.Write(span, AllBits, AllBits)
	first, last := span.Start/64, (span.Start+span.Bits-1)/64
	terms := [...]flow.Term{{Word: first, Value: want[first], Mask: mask[first]}, {Word: last, Value: want[last], Mask: mask[last]}}
	return s.Meeting(sets, terms[:1+last-first])
}

// Agreeing returns the original headers for which two shapes give the same frame and tunnel.
func (s *Shape) Agreeing(sets *bdd.Space, other *Shape) bdd.Set {
	if s.Equal(other) {
		return bdd.Full
	}
	// That two whole fields are equal takes a node for each of their values, so only a few bits
	// are compared. Past that the shapes are taken to differ for every packet.
	const maxCompared = 4
	set, compared := Truth(s.Aged == other.Aged), 0
	for bit := 64*flow.MarkWord - 1; bit >= 0 && set != bdd.Empty; bit-- {
		if a, b := s.bit(sets, bit), other.bit(sets, bit); a != b {
			if min(a, b) > bdd.Full {
				compared++
			}
			set = sets.And(set, Truth(compared <= maxCompared))
			set = sets.Minus(set, sets.Or(sets.Minus(a, b), sets.Minus(b, a)))
		}
	}
	return set
}

// bit returns the original headers whose current header has the bit set.
func (s *Shape) bit(sets *bdd.Space, bit int) bdd.Set {
	if mask := uint64(1) << (63 - bit%64); s.Free[bit/64]&mask == 0 {
		return Truth(s.Value[bit/64]&mask != 0)
	}
	return sets.Literal(bdd.Var(s.Origin(bit)), true, bdd.Full)
}

// Truth returns all packets for true, and none for false.
func Truth(b bool) bdd.Set {
	if b {
		return bdd.Full
	}
	return bdd.Empty
}

// TrueFirst orders true before false.
func TrueFirst(a, b bool) int { return cmp.Compare(Truth(b), Truth(a)) }

// AppendName appends bytes that are the same for two shapes exactly if they agree in the masked bits.
func (s *Shape) AppendName(name []byte, mask *flow.Header) []byte {
	for word, bits := range mask {
		if bits != 0 {
			name = binary.LittleEndian.AppendUint64(name, s.Value[word]&bits)
			name = binary.LittleEndian.AppendUint64(name, s.Free[word]&bits)
		}
	}
	for _, m := range s.Moves {
		if mask[m.To/64]>>(63-m.To%64)&1 != 0 {
			name = binary.LittleEndian.AppendUint32(name, uint32(m.To)<<16|uint32(m.From))
		}
	}
	return name
}
