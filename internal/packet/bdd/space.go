// Package bdd holds sets of bit strings as reduced ordered binary decision diagrams.
//
// Variables are numbered, and lower numbers are tested first. As in a Patricia trie, one node stands
// for a run of tests that all fail to the same place, so an address costs one node and not one for
// each bit. Nodes are never freed one by one:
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

// MaxNodes is the most that a Space may be allowed. It then takes over 1 GiB.
const MaxNodes = 1 << 25

// ErrTooLarge is what an operation panics with when its Space is full. See [Guard].
var ErrTooLarge = errors.New("the sets of packets are too complex")

// A Space makes and combines Sets. It is not safe for concurrent use.
type Space struct {
	nodes  []node
	unique []Set // an open-addressed index of nodes, at most half full; the bits above MaxNodes are a tag
	memo   []result
	limit  int
	depths []depth // of the last variable that each node leads to
	// moves has those of each Renaming, and renamings finds one by its moves.
	moves     [][]Move
	renamings map[string]Renaming
	// Poll, if not nil, is called every few milliseconds of work. An error ends the operation, as
	// ErrTooLarge does.
	Poll func() error
	work uint32
}

// A node compares the variables from v with the lowest bits of value, and leads to same or other.
// A run stays within 64 aligned variables, and is as long as it can be. A run of one has the value 1.
type node struct {
	value       uint64
	v, bits     Var
	same, other Set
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
		nodes:  []node{{v: End}, {v: End, same: Full, other: Full}},
		unique: make([]Set, 64),
		memo:   make([]result, 32),
		limit:  limit,
		depths: make([]depth, 2),
	}
}

// A stop is what an operation panics with when Poll has returned an error.
type stop struct{ err error }

// Guard runs work, and returns ErrTooLarge or the error of Poll if an operation ended with that.
// The Space and its Sets stay valid.
func Guard(work func()) (err error) {
	defer func() {
		cause := recover()
		if stopped, ok := cause.(stop); ok {
			err = stopped.err
		} else if cause == any(ErrTooLarge) {
			err = ErrTooLarge
		} else if cause != nil {
			panic(cause)
		}
	}()
	work()
	return nil
}

// Spend counts work that the caller has done, as if it were one step of an operation. A loop that
// may run for long without any operation calls it, so that Poll is heard.
func (s *Space) Spend() {
	if s.work++; s.work%(1<<14) == 0 {
		s.poll()
	}
}

func (s *Space) poll() {
	if s.Poll != nil {
		if err := s.Poll(); err != nil {
			panic(stop{err})
		}
	}
}

// Allow sets the size at which the Space gives up.
func (s *Space) Allow(nodes int) { s.limit = min(nodes, MaxNodes) }

// Allowed returns the size at which the Space gives up.
func (s *Space) Allowed() int { return s.limit }

// Len returns the number of nodes, garbage included.
func (s *Space) Len() int { return len(s.nodes) }

// Reset forgets every Set and keeps the memory.
func (s *Space) Reset() {
	s.nodes, s.depths = s.nodes[:2], s.depths[:2]
	s.moves, s.renamings = nil, nil
	clear(s.unique)
	clear(s.memo)
}

// flipped returns a run of one as a comparison with 0.
func (n node) flipped() node { return node{n.value ^ 1, n.v, 1, n.other, n.same} }

// reduce returns the set of any node whose successors test only later variables.
func (s *Space) reduce(n node) Set {
	if n.same == n.other {
		return n.same
	}
	next := n.v + n.bits
	if next%64 == 0 {
		return s.intern(n)
	}
	if rest, ok := s.continuing(n.same, next, n.other); ok {
		return s.intern(node{n.value<<rest.bits | rest.value, n.v, n.bits + rest.bits, rest.same, n.other})
	}
	if rest, ok := s.continuing(n.other, next, n.same); ok {
		// The last bit belongs to the run that its mismatch leads to.
		last := s.intern(node{(^n.value&1)<<rest.bits | rest.value, next - 1, rest.bits + 1, rest.same, n.same})
		if n.bits == 1 {
			return last
		}
		return s.intern(node{n.value >> 1, n.v, n.bits - 1, last, n.other})
	}
	return s.intern(n)
}

// continuing returns set as a run that starts at v and fails to other, if it is one.
func (s *Space) continuing(set Set, v Var, other Set) (node, bool) {
	n := s.nodes[set]
	if n.v != v {
		return n, false
	}
	if n.bits == 1 && n.same == other {
		return n.flipped(), true
	}
	return n, n.other == other
}

// after returns what a node is once its first bits have compared equal.
func (s *Space) after(n node, bits Var) Set {
	if bits == n.bits {
		return n.same
	}
	left := n.bits - bits
	return s.intern(node{n.value & (1<<left - 1), n.v + bits, left, n.same, n.other})
}

// head returns a node's first bits, leading to same and other.
func (n node) head(bits Var, same, other Set) node {
	return node{n.value >> (n.bits - bits), n.v, bits, same, other}
}

// intern returns the one Set of a reduced node.
func (s *Space) intern(n node) Set {
	if n.bits == 1 && n.value == 0 {
		n = n.flipped()
	}
	slot, tag := s.slot(n)
	if *slot != Empty {
		return *slot % MaxNodes
	}
	if len(s.nodes) >= s.limit {
		panic(ErrTooLarge)
	}
	set := Set(len(s.nodes))
	*slot = tag | set
	s.nodes, s.depths = append(s.nodes, n), append(s.depths, max(depthOf(n.v), s.depths[n.same], s.depths[n.other]))
	if 2*len(s.nodes) > len(s.unique) {
		s.grow()
	}
	return set
}

// slot returns where n is filed, or where it would be, and the tag that it is filed with. The tag
// saves most of the looks at other nodes, each of which would miss the processor's cache.
func (s *Space) slot(n node) (*Set, Set) {
	i, mask := n.hash(), uint32(len(s.unique)-1)
	for tag := tagOf(i); ; i++ {
		if slot := &s.unique[i&mask]; *slot == Empty || *slot^tag < MaxNodes && s.nodes[*slot%MaxNodes] == n {
			return slot, tag
		}
	}
}

func (n node) hash() uint32 {
	return hash(n.value*0x9e3779b97f4a7c15>>20+uint64(n.v<<6+n.bits), n.same, n.other)
}

func tagOf(hash uint32) Set { return Set(hash) / MaxNodes * MaxNodes }

func (s *Space) grow() {
	size := 2 * len(s.unique)
	s.unique, s.memo = make([]Set, size), make([]result, min(size/2, 1<<20))
	s.nodes = append(make([]node, 0, size/2+1), s.nodes...)
	for i, n := range s.nodes[2:] {
		at := n.hash()
		tagged := tagOf(at) | Set(i+2)
		for s.unique[at&uint32(size-1)] != Empty {
			at++
		}
		s.unique[at&uint32(size-1)] = tagged
	}
}

func hash(salt uint64, a, b Set) uint32 {
	return uint32(((uint64(a)<<32 | uint64(b)) + salt*0xc2b2ae3d27d4eb4f) * 0x9e3779b97f4a7c15 >> 32)
}

func (s *Space) recall(op uint32, a, b Set) *result {
	return &s.memo[hash(uint64(op), a, b)&uint32(len(s.memo)-1)]
}

// Split returns the first variable that set tests, and what set is when that is clear and set.
func (s *Space) Split(set Set) (v Var, low, high Set) {
	n := s.nodes[set]
	if set <= Full {
		return End, set, set
	}
	low, high = n.other, s.after(n, 1)
	if n.value>>(n.bits-1) == 0 {
		low, high = high, low
	}
	return n.v, low, high
}

// Copier returns a function that gives the Set of s for a Set of from.
func (s *Space) Copier(from *Space) func(Set) Set {
	copies := map[Set]Set{Empty: Empty, Full: Full}
	var carry func(Set) Set
	carry = func(set Set) Set {
		copied, ok := copies[set]
		if !ok {
			n := from.nodes[set]
			n.same, n.other = carry(n.same), carry(n.other)
			copied = s.intern(n)
			copies[set] = copied
		}
		return copied
	}
	return carry
}
