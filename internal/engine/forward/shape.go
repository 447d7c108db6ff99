package forward

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// A shape gives a packet's current header in terms of its original one. A bit that is not free has
// its value. A free bit is the original bit at the same place, unless moves names another.
type shape struct {
	value, free flow.Header // value is zero where free is set
	moves       []move      // in order of to; replaced, never changed
	// aged says that a free TTL was lowered. It stays free, so that a loop comes back the same.
	aged bool
	// guessed says that a router did not know the destination MAC address.
	guessed bool
}

type move struct{ to, from uint16 }

// A bitString is what was read from a shape, right-aligned.
type bitString struct {
	value, free flow.Value
	from        []uint16 // the original bit behind each free one, least significant first
}

// bit returns the original headers for which a bit of b is set.
func (b bitString) bit(sets *bdd.Space, i int) bdd.Set {
	if b.free.Shr(i).Lo&1 == 0 {
		return truth(b.value.Shr(i).Lo&1 != 0)
	}
	return sets.Literal(bdd.Var(b.from[i]), true, bdd.Full)
}

var allBits = flow.Ones(128)

func (s *shape) findMove(bit int) (int, bool) {
	return slices.BinarySearchFunc(s.moves, bit, func(m move, bit int) int { return int(m.to) - bit })
}

// origin returns the original bit behind a free one.
func (s *shape) origin(bit int) uint16 {
	if i, ok := s.findMove(bit); ok {
		return s.moves[i].from
	}
	return uint16(bit)
}

// constant returns the bits of span, if none is free.
func (s *shape) constant(span flow.Span) (flow.Value, bool) {
	return s.value.Read(span), s.free.Read(span).IsZero()
}

// zero reports whether every bit of span is the constant 0.
func (s *shape) zero(span flow.Span) bool { return s.value.Read(span).Or(s.free.Read(span)).IsZero() }

func (s *shape) read(span flow.Span) bitString {
	b := bitString{value: s.value.Read(span), free: s.free.Read(span)}
	if !b.free.IsZero() {
		b.from = make([]uint16, span.Bits)
		for i := range b.from {
			b.from[i] = s.origin(span.Start + span.Bits - 1 - i)
		}
	}
	return b
}

// write replaces the bits of span that are set in mask.
func (s *shape) write(span flow.Span, b bitString, mask flow.Value) {
	s.value.Write(span, b.value, mask)
	s.free.Write(span, b.free, mask)
	if len(s.moves) > 0 || b.from != nil {
		s.writeMoves(span, b, mask)
	}
}

func (s *shape) writeMoves(span flow.Span, b bitString, mask flow.Value) {
	first, _ := s.findMove(span.Start)
	last, _ := s.findMove(span.Start + span.Bits)
	if first == last && b.from == nil {
		return
	}
	moves := slices.Clone(s.moves[:first])
	free := s.free.Read(span)
	for i := span.Bits - 1; i >= 0; i-- {
		if free.Shr(i).Lo&1 == 0 {
			continue
		}
		bit := span.Start + span.Bits - 1 - i
		from := s.origin(bit)
		if mask.Shr(i).Lo&1 != 0 {
			from = b.from[i]
		}
		if int(from) != bit {
			moves = append(moves, move{uint16(bit), from})
		}
	}
	s.moves = append(moves, s.moves[last:]...)
}

func (s *shape) set(f flow.Field, value flow.Value) {
	s.write(f.Span(), bitString{value: value}, allBits)
}

// clearWords zeroes the words in [from, to).
func (s *shape) clearWords(from, to int) {
	clear(s.value[from:to])
	clear(s.free[from:to])
	first, _ := s.findMove(64 * from)
	if last, _ := s.findMove(64 * to); first != last {
		s.moves = slices.Concat(s.moves[:first], s.moves[last:])
	}
}

// keepOnly zeroes the bits outside mask, in the words [from, to).
func (s *shape) keepOnly(mask *flow.Header, from, to int) {
	for word := from; word < to; word++ {
		s.value[word] &= mask[word]
		s.free[word] &= mask[word]
	}
	if gone := func(m move) bool { return s.free[m.to/64]>>(63-m.to%64)&1 == 0 }; slices.ContainsFunc(s.moves, gone) {
		s.moves = slices.DeleteFunc(slices.Clone(s.moves), gone)
	}
}

// blank reports whether the words in [from, to) are zero.
func (s *shape) blank(from, to int) bool {
	var set uint64
	for word := from; word < to; word++ {
		set |= s.value[word] | s.free[word]
	}
	return set == 0
}

func (s *shape) equal(other *shape) bool {
	return s == other || s.value == other.value && s.free == other.free && s.aged == other.aged &&
		s.guessed == other.guessed && slices.Equal(s.moves, other.moves)
}

// equalButTTL reports whether a packet of one shape that comes back in the other has looped.
func (s *shape) equalButTTL(other *shape) bool {
	if s == other {
		return true
	}
	a, b := *s, *other
	for _, ttl := range [...]flow.Field{flow.IPTTL, flow.MPLSTTL} {
		a.value.Set(ttl, flow.Value{})
		b.value.Set(ttl, flow.Value{})
	}
	return a.equal(&b)
}

func (s *shape) hash() uint64 {
	const odd = 0x9e3779b97f4a7c15
	h := uint64(len(s.moves))
	for word, value := range &s.value {
		h = bits.RotateLeft64(h, 5) ^ (value+3*s.free[word]+uint64(word))*odd
	}
	return h
}

// meeting returns the original headers whose current header meets every term.
func (s *shape) meeting(sets *bdd.Space, terms []flow.Term) bdd.Set {
	var free uint64
	for _, t := range terms {
		if (s.value[t.Word]^t.Value)&t.Mask&^s.free[t.Word] != 0 {
			return bdd.Empty
		}
		free |= t.Mask & s.free[t.Word]
	}
	if free == 0 {
		return bdd.Full
	}
	if len(s.moves) > 0 {
		return s.meetingMoved(sets, terms)
	}
	set := bdd.Full
	for _, t := range slices.Backward(terms) {
		set = sets.Word(bdd.Var(64*t.Word), t.Value, t.Mask&s.free[t.Word], set)
	}
	return set
}

// meetingMoved restates the terms as demands on the original header, which may contradict each other.
func (s *shape) meetingMoved(sets *bdd.Space, terms []flow.Term) bdd.Set {
	var ones, zeros flow.Header
	for _, t := range terms {
		mask := t.Mask & s.free[t.Word]
		first, _ := s.findMove(64 * t.Word)
		for _, m := range s.moves[first:] {
			if int(m.to)/64 != t.Word {
				break
			}
			bit := uint64(1) << (63 - m.to%64)
			if mask&bit == 0 {
				continue
			}
			mask &^= bit
			wanted := &zeros
			if t.Value&bit != 0 {
				wanted = &ones
			}
			wanted[m.from/64] |= 1 << (63 - m.from%64)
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

// meetingAny is meeting for a union of matches.
func (s *shape) meetingAny(sets *bdd.Space, matches []flow.Match) bdd.Set {
	set := bdd.Empty
	for _, m := range matches {
		set = sets.Or(set, s.meeting(sets, m.Terms))
	}
	return set
}

// having returns the original headers whose current span has the value.
func (s *shape) having(sets *bdd.Space, span flow.Span, value flow.Value) bdd.Set {
	if have, ok := s.constant(span); ok {
		return truth(have == value)
	}
	var want, mask flow.Header
	want.Write(span, value, allBits)
	mask.Write(span, allBits, allBits)
	first, last := span.Start/64, (span.Start+span.Bits-1)/64
	terms := [...]flow.Term{{Word: first, Value: want[first], Mask: mask[first]}, {Word: last, Value: want[last], Mask: mask[last]}}
	return s.meeting(sets, terms[:1+last-first])
}

// agreeing returns the original headers for which two shapes give the same frame and tunnel.
func (s *shape) agreeing(sets *bdd.Space, other *shape) bdd.Set {
	if s.equal(other) {
		return bdd.Full
	}
	// That two whole fields are equal takes a node for each of their values, so only a few bits
	// are compared. Past that the shapes are taken to differ for every packet.
	const maxCompared = 4
	set, compared := truth(s.aged == other.aged), 0
	for bit := 64*flow.MarkWord - 1; bit >= 0 && set != bdd.Empty; bit-- {
		if a, b := s.bit(sets, bit), other.bit(sets, bit); a != b {
			if min(a, b) > bdd.Full {
				compared++
			}
			set = sets.And(set, truth(compared <= maxCompared))
			set = sets.Minus(set, sets.Or(sets.Minus(a, b), sets.Minus(b, a)))
		}
	}
	return set
}

// bit returns the original headers whose current header has the bit set.
func (s *shape) bit(sets *bdd.Space, bit int) bdd.Set {
	if mask := uint64(1) << (63 - bit%64); s.free[bit/64]&mask == 0 {
		return truth(s.value[bit/64]&mask != 0)
	}
	return sets.Literal(bdd.Var(s.origin(bit)), true, bdd.Full)
}

func truth(b bool) bdd.Set {
	if b {
		return bdd.Full
	}
	return bdd.Empty
}

// rank orders true before false.
func rank(a, b bool) int { return cmp.Compare(truth(b), truth(a)) }
