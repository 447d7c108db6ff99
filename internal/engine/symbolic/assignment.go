package symbolic

import (
	"slices"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// An Assignment gives some variables new values, all at once. The zero Assignment changes none.
type Assignment struct {
	// Constants is a cube with those that get a constant, or Empty.
	Constants bdd.Set
	// Moves has those that get the value of another.
	Moves bdd.Renaming
}

// Before returns the packets that are in set after the assignment.
func (a Assignment) Before(sets *bdd.Space, set bdd.Set) bdd.Set {
	if a.Constants != bdd.Empty {
		set = sets.Restrict(set, a.Constants)
	}
	if a.Moves != 0 {
		set = sets.Rename(set, a.Moves)
	}
	return set
}

// Targets returns the variables that get a constant, with their values, and all that are assigned to.
func (a Assignment) Targets(sets *bdd.Space) (value, constant, all flow.Header) {
	sets.Prefix(a.Constants, value[:], constant[:])
	all = constant
	for _, m := range sets.Moves(a.Moves) {
		for v := m.To; v < m.To+m.Bits; v++ {
			setBit(&all, uint16(v))
		}
	}
	return value, constant, all
}

// After returns the variables that are set in a packet after the assignment.
func (a Assignment) After(sets *bdd.Space, packet []bdd.Var) []bdd.Var {
	if a == (Assignment{}) {
		return packet
	}
	_, _, targets := a.Targets(sets)
	after := slices.DeleteFunc(slices.Clone(packet), func(v bdd.Var) bool { return v < FirstWorld && hasBit(&targets, uint16(v)) })
	if a.Constants != bdd.Empty {
		after = append(after, sets.Least(a.Constants)...)
	}
	for _, m := range sets.Moves(a.Moves) {
		for _, v := range packet {
			if m.From <= v && v < m.From+m.Bits {
				after = append(after, m.To+v-m.From)
			}
		}
	}
	slices.Sort(after)
	return after
}

func hasBit(h *flow.Header, bit uint16) bool { return h[bit/64]>>(63-bit%64)&1 != 0 }
func setBit(h *flow.Header, bit uint16)      { h[bit/64] |= 1 << (63 - bit%64) }
