// Package bdd holds sets of bit strings as reduced ordered binary decision diagrams.
//
// Variables are numbered, and lower numbers are tested first. Nodes are never freed one by one:
// to drop the garbage, [Space.Copier] moves the sets that matter into a new Space.
package bdd

import (
	"errors"
	"math"
)

// A Set belongs to the Space that made it, except for Empty and Full, which belong to all.
// Two Sets of a Space are equal exactly when they hold the same strings.
type Set uint32

// The sets that test no variable.
const (
	Empty Set = iota
	Full
)

// A Var is the position of a bit.
type Var uint32

// End lies past every variable.
const End Var = math.MaxUint32

// MaxNodes is the size at which a Space gives up. It then takes about 600 MiB.
const MaxNodes = 1 << 24

// ErrTooLarge is what an operation panics with when its Space is full. See [Guard].
var ErrTooLarge = errors.New("the sets of packets are too complex")

// A Space makes and combines Sets. It is not safe for concurrent use.
type Space struct {
	nodes  []node
	unique []Set // an open-addressed index of nodes, at most half full
	memo   []result
	limit  int
}

type node struct {
	v         Var
	low, high Set
}

// A result remembers one operation until another takes its slot.
type result struct {
	op   uint32
	a, b Set
	set  Set
}

// NewSpace returns a Space of at most limit nodes.
func NewSpace(limit int) *Space {
	return &Space{
		nodes:  []node{{End, Empty, Empty}, {End, Full, Full}},
		unique: make([]Set, 64),
		memo:   make([]result, 32),
		limit:  limit,
	}
}

// Guard runs work, and returns ErrTooLarge if that is what it panicked with.
// The Space and its Sets stay valid.
func Guard(work func()) (err error) {
	defer func() {
		if cause := recover(); cause == any(ErrTooLarge) {
			err = ErrTooLarge
		} else if cause != nil {
			panic(cause)
		}
	}()
	work()
	return nil
}

// Len returns the number of nodes, garbage included.
func (s *Space) Len() int { return len(s.nodes) }

// Reset forgets every Set and keeps the memory.
func (s *Space) Reset() {
	s.nodes = s.nodes[:2]
	clear(s.unique)
	clear(s.memo)
}

// Branch returns the set that is low where v is clear and high where it is set.
// Both must test only variables after v.
func (s *Space) Branch(v Var, low, high Set) Set {
	if low == high {
		return low
	}
	n := node{v, low, high}
	slot := s.slot(n)
	if *slot != Empty {
		return *slot
	}
	if len(s.nodes) >= s.limit {
		panic(ErrTooLarge)
	}
	set := Set(len(s.nodes))
	*slot = set
	s.nodes = append(s.nodes, n)
	if 2*len(s.nodes) > len(s.unique) {
		s.grow()
	}
	return set
}

// slot returns where n is filed, or where it would be.
func (s *Space) slot(n node) *Set {
	mask := uint32(len(s.unique) - 1)
	for i := hash(uint32(n.v), n.low, n.high); ; i++ {
		if slot := &s.unique[i&mask]; *slot == Empty || s.nodes[*slot] == n {
			return slot
		}
	}
}

func (s *Space) grow() {
	s.unique = make([]Set, 2*len(s.unique))
	for i, n := range s.nodes[2:] {
		*s.slot(n) = Set(i + 2)
	}
	s.memo = make([]result, min(len(s.unique)/2, 1<<21))
}

func hash(op uint32, a, b Set) uint32 {
	return uint32(((uint64(a)<<32 | uint64(b)) + uint64(op)*0xc2b2ae3d27d4eb4f) * 0x9e3779b97f4a7c15 >> 32)
}

func (s *Space) recall(op uint32, a, b Set) *result {
	return &s.memo[hash(op, a, b)&uint32(len(s.memo)-1)]
}

// Split returns the first variable that set tests, and what set is when that is clear and set.
func (s *Space) Split(set Set) (v Var, low, high Set) {
	n := s.nodes[set]
	return n.v, n.low, n.high
}

// Copier returns a function that gives the Set of s for a Set of from.
func (s *Space) Copier(from *Space) func(Set) Set {
	copies := map[Set]Set{Empty: Empty, Full: Full}
	var carry func(Set) Set
	carry = func(set Set) Set {
		copied, ok := copies[set]
		if !ok {
			n := from.nodes[set]
			copied = s.Branch(n.v, carry(n.low), carry(n.high))
			copies[set] = copied
		}
		return copied
	}
	return carry
}
