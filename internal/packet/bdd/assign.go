package bdd

import "math/bits"

// The sets that this file calls cubes are those that fix some variables and leave the others free,
// as Word makes them.

// fixed returns the first run of a cube that is not Full, and the rest of the cube.
func (s *Space) fixed(cube Set) (run node, rest Set) {
	if run = s.nodes[cube]; run.same == Empty {
		run = run.flipped()
	}
	return run, run.same
}

// overlay passes over the runs of a cube that lie before a node. It returns the cube that is left, how
// many of the node's first bits the cube treats alike and, if it fixes those, their value.
func (s *Space) overlay(n node, cube Set) (left Set, length Var, value uint64, isFixed bool) {
	for cube > Full {
		run, rest := s.fixed(cube)
		switch end := run.v + run.bits; {
		case end <= n.v:
			cube = rest
		case run.v > n.v:
			return cube, min(n.bits, run.v-n.v), 0, false
		default:
			length = min(n.bits, end-n.v)
			return cube, length, run.value >> (end - n.v - length) & (1<<length - 1), true
		}
	}
	return Full, 0, 0, false
}

// Exists returns the strings that are in set for some value of the variables that a cube fixes.
func (s *Space) Exists(set, cube Set) Set { return s.eliminate(opExists, set, cube) }

// Restrict returns what set is once the variables that a cube fixes have their values.
func (s *Space) Restrict(set, cube Set) Set { return s.eliminate(opRestrict, set, cube) }

func (s *Space) eliminate(op uint32, set, cube Set) Set {
	if set <= Full {
		return set
	}
	n := s.nodes[set]
	cube, length, value, isFixed := s.overlay(n, cube)
	if cube == Full || !s.mayTest(set, s.nodes[cube].v) {
		return set
	}
	if known := s.recall(op, set, cube); known.op == op && known.a == set && known.b == cube {
		return known.set
	}
	s.Spend()
	var left Set
	switch {
	case !isFixed:
		same, other := s.eliminate(op, s.after(n, length), cube), s.eliminate(op, n.other, cube)
		if left = set; length != n.bits || same != n.same || other != n.other {
			left = s.reduce(n.head(length, same, other))
		}
	case op == opExists:
		left = s.Or(s.eliminate(op, s.after(n, length), cube), s.eliminate(op, n.other, cube))
	case n.value>>(n.bits-length) == value:
		left = s.eliminate(op, s.after(n, length), cube)
	default:
		left = s.eliminate(op, n.other, cube)
	}
	*s.recall(op, set, cube) = result{op, set, cube, left}
	return left
}

// Prefix sets in value and mask the variables that all strings of a set agree on, up to the first on
// which the diagram branches. For a cube that is all that it fixes. Each word holds 64 variables, most
// significant bit first, and variables past the last word are left out.
func (s *Space) Prefix(set Set, value, mask []uint64) {
	for set > Full {
		run := s.nodes[set]
		if run.bits == 1 && run.same == Empty {
			run = run.flipped()
		}
		word := int(run.v / 64)
		if run.other != Empty || word >= len(mask) {
			return
		}
		shift := int(64 - run.v%64 - run.bits)
		value[word] |= run.value << shift
		mask[word] |= (1<<run.bits - 1) << shift
		set = run.same
	}
}

// Cube returns the strings in which the masked variables have the value, with words as for Prefix.
func (s *Space) Cube(value, mask []uint64) Set {
	set := Full
	for word := len(mask) - 1; word >= 0; word-- {
		if mask[word] != 0 {
			set = s.Word(Var(64*word), value[word], mask[word], set)
		}
	}
	return set
}

// A depth says roughly how far down a variable lies: it never falls as the variable rises. Each of
// the first words has one of its own, and so has each later power of two.
type depth = uint8

func depthOf(v Var) depth {
	const words = 128
	if v < 64*words {
		return depth(v / 64)
	}
	return depth(words + bits.Len32(uint32(v)))
}

// mayTest is false only if set tests no variable from v on.
func (s *Space) mayTest(set Set, v Var) bool { return set > Full && s.depths[set] >= depthOf(v) }
