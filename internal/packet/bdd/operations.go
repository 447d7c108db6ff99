package bdd

import "math/bits"

// The operations that are remembered. Each may carry a variable, or two offsets, in its high bits.
const (
	opAnd = iota + 1
	opOr
	opMinus
	opMeets
	opExceeds
	opForget
	opAlways
	opGiven
	opExists
	opRestrict
	opRename
	opBits = 4
)

// Literal returns the strings of rest in which v has the given value.
// rest must test only variables after v.
func (s *Space) Literal(v Var, value bool, rest Set) Set {
	if value {
		return s.reduce(node{1, v, 1, rest, Empty})
	}
	return s.reduce(node{0, v, 1, rest, Empty})
}

// Branch returns the set that is low where v is clear and high where it is set.
// Both must test only variables after v.
func (s *Space) Branch(v Var, low, high Set) Set { return s.reduce(node{1, v, 1, high, low}) }

// Word is Literal for the masked bits of the 64 variables from first, most significant bit first.
func (s *Space) Word(first Var, value, mask uint64, rest Set) Set {
	return s.compare(first, value, mask, rest, Empty)
}

// compare returns the set that is same where the masked bits of a word have the value, and otherwise other.
func (s *Space) compare(first Var, value, mask uint64, same, other Set) Set {
	for mask != 0 {
		shift := bits.TrailingZeros64(mask)
		end := first + Var(64-shift)
		length := min(Var(bits.TrailingZeros64(^(mask >> shift))), (end-1)%64+1)
		ones := uint64(1)<<length - 1
		same = s.reduce(node{value >> shift & ones, end - length, length, same, other})
		mask &^= ones << shift
	}
	return same
}

// below rebuilds a set down to the variable v, and has change give each part from there on.
// The operation is remembered under op and with.
func (s *Space) below(set Set, v Var, op uint32, with Set, change func(Set) Set) Set {
	if !s.mayTest(set, v) {
		return set
	}
	op |= uint32(v) << opBits
	if known := s.recall(op, set, with); known.op == op && known.a == set && known.b == with {
		return known.set
	}
	var changed Set
	if n := s.nodes[set]; n.v >= v {
		changed = change(set)
	} else {
		length := min(n.bits, v-n.v)
		changed = s.reduce(n.head(length, s.below(s.after(n, length), v, op, with, change), s.below(n.other, v, op, with, change)))
	}
	*s.recall(op, set, with) = result{op, set, with, changed}
	return changed
}

// Forget returns the strings that are in set for some value of the variables in [from, to).
func (s *Space) Forget(set Set, from, to Var) Set {
	return s.below(set, from, opForget, Set(to), func(set Set) Set {
		switch n := s.nodes[set]; {
		case to == End:
			return Full
		case n.v >= to:
			return set
		default:
			return s.Or(s.Forget(s.after(n, min(n.bits, to-n.v)), from, to), s.Forget(n.other, from, to))
		}
	})
}

// Sometimes returns the strings that are in set for some value of the variables from v on.
func (s *Space) Sometimes(set Set, v Var) Set { return s.Forget(set, v, End) }

// Always returns the strings that are in set for every value of the variables from v on.
func (s *Space) Always(set Set, v Var) Set {
	return s.below(set, v, opAlways, Empty, func(Set) Set { return Empty })
}

// Given returns what set is when v has the given value.
func (s *Space) Given(set Set, v Var, value bool) Set {
	with := Empty
	if value {
		with = Full
	}
	return s.below(set, v, opGiven, with, func(set Set) Set {
		if s.nodes[set].v > v {
			return set
		}
		_, low, high := s.Split(set)
		if value {
			return high
		}
		return low
	})
}

// Least returns the variables that are set in the least string of set, which must not be Empty.
func (s *Space) Least(set Set) []Var {
	var ones []Var
	for set > Full {
		v, low, high := s.Split(set)
		if set = low; set == Empty {
			ones, set = append(ones, v), high
		}
	}
	return ones
}

// Holds reports whether set has the string in which just the variables of ones are set.
// They must be in rising order.
func (s *Space) Holds(set Set, ones []Var) bool {
	for set > Full {
		n, value := s.nodes[set], uint64(0)
		for ; len(ones) > 0 && ones[0] < n.v+n.bits; ones = ones[1:] {
			if ones[0] >= n.v {
				value |= 1 << (n.v + n.bits - 1 - ones[0])
			}
		}
		if set = n.other; value == n.value {
			set = n.same
		}
	}
	return set == Full
}
