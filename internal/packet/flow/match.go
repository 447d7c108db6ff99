package flow

import (
	"bytes"
	"slices"
)

// A Term requires the masked bits of one Header word to have a value. Value has no bit outside Mask.
type Term struct {
	Word        int
	Value, Mask uint64
}

// An OpaqueField is a match on a field that the table does not hold, kept as it came.
type OpaqueField struct {
	Name string
	Text string // the value as it was written, if it came as text
	Wire []byte // the whole OXM or NXM entry, if it came as bytes
}

// A Match is a set of headers that fixes some bits and leaves the rest free. It is canonical: two
// spellings of one match are Equal. The zero Match holds every header.
type Match struct {
	Terms  []Term // in order of Word, each with a non-zero Mask
	Opaque []OpaqueField
}

// Set requires the masked bits of f to equal value, in place of any earlier demand on those bits.
// It does not add the field's prerequisites. Clone a Match that others share before setting it.
func (m *Match) Set(f Field, value, mask Value) {
	span := f.Span()
	word, shift := span.last()
	mask = mask.And(Ones(span.Bits)).Shl(shift)
	value = value.Shl(shift).And(mask)
	m.setWord(word-1, value.Hi, mask.Hi)
	m.setWord(word, value.Lo, mask.Lo)
}

// SetExact requires f to equal value.
func (m *Match) SetExact(f Field, value Value) { m.Set(f, value, Ones(128)) }

func (m *Match) setWord(word int, value, mask uint64) {
	if mask == 0 {
		return
	}
	i := 0
	for i < len(m.Terms) && m.Terms[i].Word < word {
		i++
	}
	if i == len(m.Terms) || m.Terms[i].Word != word {
		m.Terms = slices.Insert(m.Terms, i, Term{word, value, mask})
		return
	}
	t := &m.Terms[i]
	t.Value, t.Mask = t.Value&^mask|value, t.Mask|mask
}

// Term returns the demand on one word; its Mask is zero if there is none.
func (m Match) Term(word int) Term {
	for _, t := range m.Terms {
		if t.Word == word {
			return t
		}
	}
	return Term{Word: word}
}

// Get returns what m demands of f. The mask is zero if f is free.
func (m Match) Get(f Field) (value, mask Value) {
	span := f.Span()
	word, shift := span.last()
	hi, lo := m.Term(word-1), m.Term(word)
	all := Ones(span.Bits)
	return Value{hi.Value, lo.Value}.Shr(shift).And(all), Value{hi.Mask, lo.Mask}.Shr(shift).And(all)
}

// Clone returns a Match that can be changed without changing m.
func (m Match) Clone() Match { return Match{slices.Clone(m.Terms), slices.Clone(m.Opaque)} }

// Header returns the header that has m's fixed bits, and zero elsewhere.
func (m Match) Header() Header {
	var h Header
	for _, t := range m.Terms {
		h[t.Word] = t.Value
	}
	return h
}

// Holds reports whether h meets every term. Opaque fields are not judged.
func (m Match) Holds(h *Header) bool {
	for _, t := range m.Terms {
		if h[t.Word]&t.Mask != t.Value {
			return false
		}
	}
	return true
}

// Equal reports whether m and other are the same match.
func (m Match) Equal(other Match) bool {
	return slices.Equal(m.Terms, other.Terms) && len(m.Opaque) == len(other.Opaque) && m.opaqueWithin(other)
}

// Covers reports whether m holds every header that other holds, which is how a non-strict
// flow-mod selects rules.
func (m Match) Covers(other Match) bool {
	for _, t := range m.Terms {
		if o := other.Term(t.Word); t.Mask&^o.Mask != 0 || o.Value&t.Mask != t.Value {
			return false
		}
	}
	return m.opaqueWithin(other)
}

// Overlaps reports whether some header may meet both matches.
func (m Match) Overlaps(other Match) bool {
	for _, t := range m.Terms {
		if o := other.Term(t.Word); (t.Value^o.Value)&t.Mask&o.Mask != 0 {
			return false
		}
	}
	return true
}

func (m Match) opaqueWithin(other Match) bool {
	for _, f := range m.Opaque {
		same := func(o OpaqueField) bool { return f.Name == o.Name && f.Text == o.Text && bytes.Equal(f.Wire, o.Wire) }
		if !slices.ContainsFunc(other.Opaque, same) {
			return false
		}
	}
	return true
}

// Fixing returns the part of m in which one more bit of a word has a value.
func (m Match) Fixing(word int, bit, value uint64) Match {
	terms := slices.Clone(m.Terms)
	at, found := slices.BinarySearchFunc(terms, word, func(t Term, word int) int { return t.Word - word })
	if !found {
		terms = slices.Insert(terms, at, Term{Word: word})
	}
	terms[at].Mask |= bit
	terms[at].Value |= value
	return Match{Terms: terms}
}
