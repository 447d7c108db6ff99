package bdd

import "math/bits"

// The operations that are remembered. Those from opForget on carry a variable in their high bits.
const (
	opAnd = iota + 1
	opOr
	opMinus
	opMeets
	opForget
	opAlways
	opGiven
	opBits = 3
)

// Literal returns the strings of rest in which v has the given value.
// rest must test only variables after v.
func (s *Space) Literal(v Var, value bool, rest Set) Set {
	if value {
		return s.Branch(v, Empty, rest)
	}
	return s.Branch(v, rest, Empty)
}

// Word is Literal for the masked bits of the 64 variables from first, most significant bit first.
func (s *Space) Word(first Var, value, mask uint64, rest Set) Set {
	for ; mask != 0; mask &= mask - 1 {
		bit := bits.TrailingZeros64(mask)
		rest = s.Literal(first+Var(63-bit), value>>bit&1 != 0, rest)
	}
	return rest
}

// And returns the intersection.
func (s *Space) And(a, b Set) Set {
	if a > b {
		a, b = b, a
	}
	switch a {
	case Empty, b:
		return a
	case Full:
		return b
	}
	return s.apply(opAnd, a, b)
}

// Or returns the union.
func (s *Space) Or(a, b Set) Set {
	if a > b {
		a, b = b, a
	}
	switch a {
	case Empty, b:
		return b
	case Full:
		return a
	}
	return s.apply(opOr, a, b)
}

// Minus returns the strings of a that are not in b.
func (s *Space) Minus(a, b Set) Set {
	switch {
	case a == Empty || b == Full || a == b:
		return Empty
	case b == Empty:
		return a
	}
	return s.apply(opMinus, a, b)
}

// Not returns the complement.
func (s *Space) Not(a Set) Set { return s.Minus(Full, a) }

// align splits two sets at the first variable that either tests.
func (s *Space) align(a, b Set) (x, y node) {
	x, y = s.nodes[a], s.nodes[b]
	if x.v < y.v {
		y = node{x.v, b, b}
	} else if y.v < x.v {
		x = node{y.v, a, a}
	}
	return x, y
}

func (s *Space) apply(op uint32, a, b Set) Set {
	if known := s.recall(op, a, b); known.op == op && known.a == a && known.b == b {
		return known.set
	}
	x, y := s.align(a, b)
	n := node{v: x.v}
	switch op {
	case opAnd:
		n.low, n.high = s.And(x.low, y.low), s.And(x.high, y.high)
	case opOr:
		n.low, n.high = s.Or(x.low, y.low), s.Or(x.high, y.high)
	default:
		n.low, n.high = s.Minus(x.low, y.low), s.Minus(x.high, y.high)
	}
	var set Set
	switch n {
	case x:
		set = a
	case y:
		set = b
	default:
		set = s.Branch(n.v, n.low, n.high)
	}
	*s.recall(op, a, b) = result{op, a, b, set}
	return set
}

// Meets reports whether a and b share a string. It makes no nodes.
func (s *Space) Meets(a, b Set) bool {
	if a == Empty || b == Empty {
		return false
	}
	if a == Full || b == Full || a == b {
		return true
	}
	if known := s.recall(opMeets, a, b); known.op == opMeets && known.a == a && known.b == b {
		return known.set == Full
	}
	x, y := s.align(a, b)
	answer := Empty
	if s.Meets(x.low, y.low) || s.Meets(x.high, y.high) {
		answer = Full
	}
	*s.recall(opMeets, a, b) = result{opMeets, a, b, answer}
	return answer == Full
}

// Forget returns the strings that are in set for some value of the variables in [from, to).
func (s *Space) Forget(set Set, from, to Var) Set {
	n := s.nodes[set]
	if n.v >= to {
		return set
	}
	if n.v >= from && to == End {
		return Full
	}
	op := uint32(from)<<opBits | opForget
	if known := s.recall(op, set, Set(to)); known.op == op && known.a == set && known.b == Set(to) {
		return known.set
	}
	low, high := s.Forget(n.low, from, to), s.Forget(n.high, from, to)
	var forgotten Set
	if n.v >= from {
		forgotten = s.Or(low, high)
	} else {
		forgotten = s.Branch(n.v, low, high)
	}
	*s.recall(op, set, Set(to)) = result{op, set, Set(to), forgotten}
	return forgotten
}

// Sometimes returns the strings that are in set for some value of the variables from v on.
func (s *Space) Sometimes(set Set, v Var) Set { return s.Forget(set, v, End) }

// Always returns the strings that are in set for every value of the variables from v on.
func (s *Space) Always(set Set, v Var) Set {
	if set <= Full {
		return set
	}
	n := s.nodes[set]
	if n.v >= v {
		return Empty
	}
	op := uint32(v)<<opBits | opAlways
	if known := s.recall(op, set, 0); known.op == op && known.a == set {
		return known.set
	}
	always := s.Branch(n.v, s.Always(n.low, v), s.Always(n.high, v))
	*s.recall(op, set, 0) = result{op, set, 0, always}
	return always
}

// Given returns what set is when v has the given value.
func (s *Space) Given(set Set, v Var, value bool) Set {
	n := s.nodes[set]
	side, branch := Empty, n.low
	if value {
		side, branch = Full, n.high
	}
	if n.v > v {
		return set
	}
	if n.v == v {
		return branch
	}
	op := uint32(v)<<opBits | opGiven
	if known := s.recall(op, set, side); known.op == op && known.a == set && known.b == side {
		return known.set
	}
	given := s.Branch(n.v, s.Given(n.low, v, value), s.Given(n.high, v, value))
	*s.recall(op, set, side) = result{op, set, side, given}
	return given
}

// Least returns the variables that are set in the least string of set, which must not be Empty.
func (s *Space) Least(set Set) []Var {
	var ones []Var
	for set > Full {
		n := s.nodes[set]
		if set = n.low; set == Empty {
			ones, set = append(ones, n.v), n.high
		}
	}
	return ones
}

// Holds reports whether set has the string in which just the variables of ones are set.
// They must be in rising order.
func (s *Space) Holds(set Set, ones []Var) bool {
	for set > Full {
		n := s.nodes[set]
		for len(ones) > 0 && ones[0] < n.v {
			ones = ones[1:]
		}
		if set = n.low; len(ones) > 0 && ones[0] == n.v {
			set = n.high
		}
	}
	return set == Full
}
