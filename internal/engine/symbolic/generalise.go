package symbolic

import (
	"math/bits"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// Variables returns the variables that the masked bits of the shape come from.
func (s *Shape) Variables(mask *flow.Header) (used flow.Header) {
	for word, bits := range mask {
		used[word] = s.Free[word] & bits
	}
	for _, m := range s.Moves {
		used[m.To/64] &^= 1 << (63 - m.To%64)
	}
	for _, m := range s.Moves {
		used[m.From/64] |= mask[m.To/64] >> (63 - m.To%64) & 1 << (63 - m.From%64)
	}
	return used
}

// Generalise turns the constants within mask into variables, so that packets which differ only in those
// have one shape. It returns what to assign to the variables. A constant stays where its variable is
// in use by a bit that was copied from there.
func (s *Shape) Generalise(sets *bdd.Space, mask *flow.Header) Assignment {
	used := s.Variables(&Untouched.Free)
	var spare flow.Header
	for word, bits := range mask {
		spare[word] = bits &^ s.Free[word] &^ used[word]
	}
	return s.free(sets, &spare)
}

// free makes the masked constants variables.
func (s *Shape) free(sets *bdd.Space, mask *flow.Header) (a Assignment) {
	if *mask == (flow.Header{}) {
		return a
	}
	a.Constants = sets.Cube(s.Value[:], mask[:])
	for word, bits := range mask {
		s.Value[word] &^= bits
		s.Free[word] |= bits
	}
	return a
}

// Normalise is Generalise that also gives copied bits their own variables: those of the frame, and those
// whose source it assigns to. A reply that has swapped its addresses then has the shape of any other packet.
func (s *Shape) Normalise(sets *bdd.Space, mask *flow.Header) Assignment {
	var constants flow.Header
	for word, bits := range mask {
		constants[word] = bits &^ s.Free[word]
	}
	targets := constants
	for grown := len(s.Moves) > 0; grown; {
		grown = false
		for _, m := range s.Moves {
			if !hasBit(&targets, m.To) && (m.To < 64*flow.TunnelWord || hasBit(&targets, m.From)) {
				setBit(&targets, m.To)
				grown = true
			}
		}
	}
	a := s.free(sets, &constants)
	if targets == constants {
		return a
	}
	var kept []Move
	var moves []bdd.Move
	for _, m := range s.Moves {
		to, from, last := bdd.Var(m.To), bdd.Var(m.From), len(moves)-1
		switch {
		case !hasBit(&targets, m.To):
			kept = append(kept, m)
		case last >= 0 && moves[last].To+moves[last].Bits == to && moves[last].From+moves[last].Bits == from:
			moves[last].Bits++
		default:
			moves = append(moves, bdd.Move{To: to, From: from, Bits: 1})
		}
	}
	s.Moves, a.Moves = kept, sets.Renaming(moves)
	return a
}

// Specialise is the reverse: the bits that come from the masked variables become constants.
func (s *Shape) Specialise(value, mask *flow.Header) {
	for word, free := range s.Free {
		for ; free != 0; free &= free - 1 {
			bit := 64*word + 63 - bits.TrailingZeros64(free)
			if from := (flow.Span{Start: int(s.Origin(bit)), Bits: 1}); !mask.Read(from).IsZero() {
				s.Write(flow.Span{Start: bit, Bits: 1}, BitString{Value: value.Read(from)}, AllBits)
			}
		}
	}
}

// Registers has the bits of the input port and of the registers. No packet enters the network with
// those, so their variables are spare.
var Registers = func() (h flow.Header) {
	h.Set(flow.InPort, AllBits)
	for word := flow.Reg0.Span().Start / 64; word < flow.CTState.Span().Start/64; word++ {
		h[word] = Whole
	}
	return h
}()

// OfAnyEntry returns the packets that are in set for some input port and registers.
func OfAnyEntry(sets *bdd.Space, set bdd.Set) bdd.Set {
	return sets.Forget(set, 64*flow.PipelineWord, bdd.Var(flow.CTState.Span().Start))
}

// Within returns what all packets of a set have in common, as far as that is cheap to tell: a header
// and its bits that may differ. It narrows a search of rules.
func (s *Shape) Within(sets *bdd.Space, set bdd.Set) (value, unknown flow.Header) {
	if value, unknown = s.Value, s.Free; set == bdd.Full {
		return value, unknown
	}
	var shared, fixed flow.Header
	sets.Prefix(set, shared[:], fixed[:])
	if len(s.Moves) > 0 {
		values, known := shared, fixed // of the variables, and from here on those of the bits
		for _, m := range s.Moves {
			bit := uint64(1) << (63 - m.To%64)
			shared[m.To/64] &^= bit
			fixed[m.To/64] &^= bit
			if hasBit(&known, m.From) {
				setBit(&fixed, m.To)
			}
			if hasBit(&values, m.From) {
				setBit(&shared, m.To)
			}
		}
	}
	for word, mask := range fixed {
		value[word] |= shared[word] & mask & unknown[word]
		unknown[word] &^= mask
	}
	return value, unknown
}
