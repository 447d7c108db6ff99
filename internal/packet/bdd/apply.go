package bdd

import "math/bits"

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
	return s.apply(opAnd, side{set: a}, side{set: b}, true)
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
	return s.apply(opOr, side{set: a}, side{set: b}, true)
}

// OrAll returns the union of many sets. It joins them in pairs, which makes far less garbage than
// adding each to one that grows.
func (s *Space) OrAll(sets []Set) Set {
	switch len(sets) {
	case 0:
		return Empty
	case 1:
		return sets[0]
	}
	return s.Or(s.OrAll(sets[:len(sets)/2]), s.OrAll(sets[len(sets)/2:]))
}

// Minus returns the strings of a that are not in b.
func (s *Space) Minus(a, b Set) Set { return s.combine(opMinus, side{set: a}, side{set: b}, true) }

// Not returns the complement.
func (s *Space) Not(a Set) Set { return s.Minus(Full, a) }

// Differ returns the strings that are in just one of a and b.
func (s *Space) Differ(a, b Set) Set { return s.Or(s.Minus(a, b), s.Minus(b, a)) }

// Meets reports whether a and b share a string. It costs less than And.
func (s *Space) Meets(a, b Set) bool {
	return s.combine(opMeets, side{set: a}, side{set: b}, true) == Full
}

// Covers reports whether a has every string of b. It costs less than Minus.
func (s *Space) Covers(a, b Set) bool {
	return s.combine(opExceeds, side{set: b}, side{set: a}, true) == Empty
}

// A side is an operand: a node, less its first bits. It is made a Set only if it is the result.
type side struct {
	set  Set
	past Var // how many bits are gone
}

// open returns what is left of a side's node.
func (s *Space) open(x side) node {
	n := s.nodes[x.set]
	if x.past != 0 {
		n.v, n.bits = n.v+x.past, n.bits-x.past
		n.value &= 1<<n.bits - 1
	}
	return n
}

// equal returns what a side, whose open node is n, is once some more bits have compared equal.
func (x side) equal(n node, bits Var) side {
	if bits == n.bits {
		return side{set: n.same}
	}
	return side{x.set, x.past + bits}
}

// combine is apply for any operands.
func (s *Space) combine(op uint32, a, b side, remember bool) Set {
	if a.set > Full && b.set > Full && a != b {
		return s.apply(op, a, b, remember)
	}
	result := a
	switch op {
	case opAnd:
		if a.set == Full || b.set == Empty {
			result = b
		}
	case opOr:
		if a.set == Empty || b.set == Full {
			result = b
		}
	case opMeets:
		return min(a.set, b.set, Full)
	default:
		switch {
		case a.set == Empty || b.set == Full || a == b:
			return Empty
		case op == opExceeds:
			return Full
		case b.set != Empty:
			return s.apply(op, a, b, true)
		}
	}
	if result.past == 0 {
		return result.set
	}
	return s.after(s.nodes[result.set], result.past)
}

// apply splits its operands at the longest run that both treat as one test, and combines the parts.
// Where one of the two parts needs no work, the other is a step along a chain. Remembering such steps
// costs more than taking them again, so only the first of a chain is remembered.
func (s *Space) apply(op uint32, a, b side, remember bool) Set {
	x, y := s.open(a), s.open(b)
	var n node
	sameA, sameB, otherA, otherB := a, b, a, b
	switch {
	case x.v < y.v:
		n = x.head(min(x.bits, y.v-x.v), 0, 0)
		sameA, otherA = a.equal(x, n.bits), side{set: x.other}
	case y.v < x.v:
		n = y.head(min(y.bits, x.v-y.v), 0, 0)
		sameB, otherB = b.equal(y, n.bits), side{set: y.other}
	default:
		length := min(x.bits, y.bits)
		length -= Var(bits.Len64(x.value>>(x.bits-length) ^ y.value>>(y.bits-length)))
		n = x.head(max(length, 1), 0, 0)
		sameA, otherA = a.equal(x, n.bits), side{set: x.other}
		if sameB, otherB = b.equal(y, n.bits), (side{set: y.other}); length == 0 {
			sameB, otherB = otherB, sameB
		}
	}
	branches := min(sameA.set, sameB.set, otherA.set, otherB.set) > Full || a.set == Full
	key := op | uint32(a.past<<opBits|b.past<<(opBits+6))
	if remember = remember || branches; remember {
		if known := s.recall(key, a.set, b.set); known.op == key && known.a == a.set && known.b == b.set {
			return known.set
		}
		s.Spend()
	}
	var set Set
	if n.other = s.combine(op, otherA, otherB, branches); op == opMeets || op == opExceeds {
		if set = n.other; set == Empty {
			set = s.combine(op, sameA, sameB, branches)
		}
	} else if n.same = s.combine(op, sameA, sameB, branches); n == x && a.past == 0 {
		set = a.set
	} else if n == y && b.past == 0 {
		set = b.set
	} else {
		set = s.reduce(n)
	}
	if remember {
		*s.recall(key, a.set, b.set) = result{key, a.set, b.set, set}
	}
	return set
}
