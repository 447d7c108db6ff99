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

// A side is a node, less its first bits. It is made a Set only if an operation needs it.
type side struct {
	set  Set
	past Var // how many bits are gone
}

// align splits two sets at the longest run that both treat as one test.
func (s *Space) align(a, b Set) (test node, same, other [2]side) {
	x, y := s.nodes[a], s.nodes[b]
	rest := func(set Set, n node, bits Var) side {
		if bits == n.bits {
			return side{set: n.same}
		}
		return side{set, bits}
	}
	if x.v < y.v {
		length := min(x.bits, y.v-x.v)
		return x.head(length, 0, 0), [2]side{rest(a, x, length), {set: b}}, [2]side{{set: x.other}, {set: b}}
	}
	if y.v < x.v {
		length := min(y.bits, x.v-y.v)
		return y.head(length, 0, 0), [2]side{{set: a}, rest(b, y, length)}, [2]side{{set: a}, {set: y.other}}
	}
	length := min(x.bits, y.bits)
	length -= Var(bits.Len64(x.value>>(x.bits-length) ^ y.value>>(y.bits-length)))
	if length == 0 {
		return x.head(1, 0, 0), [2]side{rest(a, x, 1), {set: y.other}}, [2]side{{set: x.other}, rest(b, y, 1)}
	}
	return x.head(length, 0, 0), [2]side{rest(a, x, length), rest(b, y, length)}, [2]side{{set: x.other}, {set: y.other}}
}

func (s *Space) realise(x side) Set {
	if x.past == 0 {
		return x.set
	}
	return s.after(s.nodes[x.set], x.past)
}

func (s *Space) combine(op uint32, pair [2]side) Set {
	a, b := pair[0], pair[1]
	switch {
	case op == opOr:
		if a.set == Full || b.set == Full {
			return Full
		}
		return s.Or(s.realise(a), s.realise(b))
	case a.set == Empty:
		return Empty
	case op == opMinus:
		if b.set == Full {
			return Empty
		}
		return s.Minus(s.realise(a), s.realise(b))
	case b.set == Empty:
		return Empty
	case op == opAnd:
		return s.And(s.realise(a), s.realise(b))
	case a.set == Full || b.set == Full || s.Meets(s.realise(a), s.realise(b)):
		return Full
	}
	return Empty
}

func (s *Space) apply(op uint32, a, b Set) Set {
	if known := s.recall(op, a, b); known.op == op && known.a == a && known.b == b {
		return known.set
	}
	n, same, other := s.align(a, b)
	n.other = s.combine(op, other)
	var set Set
	if op == opMeets {
		if set = n.other; set == Empty {
			set = s.combine(op, same)
		}
	} else {
		switch n.same = s.combine(op, same); n {
		case s.nodes[a]:
			set = a
		case s.nodes[b]:
			set = b
		default:
			set = s.reduce(n)
		}
	}
	*s.recall(op, a, b) = result{op, a, b, set}
	return set
}

// Meets reports whether a and b share a string. It costs less than And.
func (s *Space) Meets(a, b Set) bool {
	if a == Empty || b == Empty {
		return false
	}
	return a == Full || b == Full || a == b || s.apply(opMeets, a, b) == Full
}

// below rebuilds a set down to the variable v, and has change give each part from there on.
// The operation is remembered under op and with.
func (s *Space) below(set Set, v Var, op uint32, with Set, change func(Set) Set) Set {
	if set <= Full {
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
