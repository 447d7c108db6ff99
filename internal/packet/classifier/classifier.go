// Package classifier indexes rules by their matches, so that those which can meet a partly known
// header are found without reading the rest.
package classifier

import (
	"iter"
	"math/bits"
	"slices"

	"github.com/med/med/internal/packet/flow"
)

// leafSize is the number of entries past which a leaf is split.
const leafSize = 4

// An Index is a decision tree over header bits. Each inner node has a branch for the entries that
// want its bit clear, one for those that want it set, and one for those that do not care. The zero
// Index is empty. Queries may run at the same time as each other, but not as a change.
type Index[T comparable] struct {
	root node[T]
	size int
}

type node[T comparable] struct {
	branches *[3]node[T] // nil in a leaf
	word     int
	bit      uint64
	entries  []entry[T]
}

// An entry holds its first term in place, which spares most queries a read from elsewhere.
type entry[T comparable] struct {
	first flow.Term
	terms []flow.Term
	item  T
}

func newEntry[T comparable](m flow.Match, item T) entry[T] {
	e := entry[T]{terms: m.Terms, item: item}
	if len(m.Terms) > 0 {
		e.first = m.Terms[0]
	}
	return e
}

const free = 2

// Len returns the number of items.
func (x *Index[T]) Len() int { return x.size }

// Insert files item under m, which must not change while it is filed.
func (x *Index[T]) Insert(m flow.Match, item T) {
	leaf := x.leaf(m)
	if len(leaf.entries) == leafSize && cap(leaf.entries) == leafSize { // it is about to split, so do not double it
		leaf.entries = append(make([]entry[T], 0, leafSize+1), leaf.entries...)
	}
	leaf.entries = append(leaf.entries, newEntry(m, item))
	x.size++
	// A leaf of equal matches cannot be split, so try again only each time that it has doubled.
	if n := len(leaf.entries) - 1; n >= leafSize && n&(n-1) == 0 {
		leaf.split()
	}
}

// Remove takes out the item that was filed under m.
func (x *Index[T]) Remove(m flow.Match, item T) {
	leaf := x.leaf(m)
	if i := slices.IndexFunc(leaf.entries, func(e entry[T]) bool { return e.item == item }); i >= 0 {
		leaf.entries = slices.Delete(leaf.entries, i, i+1)
		x.size--
		if len(leaf.entries) == 0 {
			x.root.prune(m)
		}
	}
}

// Replace puts item in the place of old, and reports whether that was filed under the terms of m.
func (x *Index[T]) Replace(m flow.Match, old, item T) bool {
	entries := x.leaf(m).entries
	i := slices.IndexFunc(entries, func(e entry[T]) bool { return e.item == old && slices.Equal(e.terms, m.Terms) })
	if i >= 0 {
		entries[i].terms, entries[i].item = m.Terms, item
	}
	return i >= 0
}

// Exactly yields the items filed under the same terms as m.
func (x *Index[T]) Exactly(m flow.Match) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, e := range x.leaf(m).entries {
			if slices.Equal(e.terms, m.Terms) && !yield(e.item) {
				return
			}
		}
	}
}

// All yields every item. The index must not change meanwhile.
func (x *Index[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) { x.root.all(yield) }
}

func (n *node[T]) all(yield func(T) bool) bool {
	if b := n.branches; b != nil {
		return b[0].all(yield) && b[1].all(yield) && b[free].all(yield)
	}
	for i := range n.entries {
		if !yield(n.entries[i].item) {
			return false
		}
	}
	return true
}

// Clone returns an index of the same items that can be changed without changing x.
func (x *Index[T]) Clone() Index[T] { return Index[T]{x.root.clone(), x.size} }

func (n *node[T]) clone() node[T] {
	c := node[T]{word: n.word, bit: n.bit, entries: slices.Clone(n.entries)}
	if b := n.branches; b != nil {
		c.branches = &[3]node[T]{b[0].clone(), b[1].clone(), b[free].clone()}
	}
	return c
}

// AppendMeeting appends the items that some header can meet which agrees with value outside the
// bits of unknown.
func (x *Index[T]) AppendMeeting(items []T, value, unknown *flow.Header) []T {
	return x.root.appendMeeting(items, value, unknown)
}

// Overlapping returns the items whose match overlaps m. For the zero Match, that is all of them.
func (x *Index[T]) Overlapping(m flow.Match) []T {
	value := m.Header()
	var unknown flow.Header
	for i := range unknown {
		unknown[i] = ^uint64(0)
	}
	for _, t := range m.Terms {
		unknown[t.Word] = ^t.Mask
	}
	return x.AppendMeeting(nil, &value, &unknown)
}

func (n *node[T]) appendMeeting(items []T, value, unknown *flow.Header) []T {
	for n.branches != nil {
		b := n.branches
		if rest := &b[free]; !rest.empty() {
			items = rest.appendMeeting(items, value, unknown)
		}
		switch {
		case unknown[n.word]&n.bit != 0:
			items = b[0].appendMeeting(items, value, unknown)
			n = &b[1]
		case value[n.word]&n.bit != 0:
			n = &b[1]
		default:
			n = &b[0]
		}
	}
	fails := func(t flow.Term) bool { return (value[t.Word]^t.Value)&t.Mask&^unknown[t.Word] != 0 }
	for i := range n.entries {
		if e := &n.entries[i]; !fails(e.first) && (len(e.terms) < 2 || !slices.ContainsFunc(e.terms[1:], fails)) {
			items = append(items, e.item)
		}
	}
	return items
}

func (n *node[T]) empty() bool { return n.branches == nil && len(n.entries) == 0 }

func (x *Index[T]) leaf(m flow.Match) *node[T] {
	n := &x.root
	for n.branches != nil {
		n = n.branch(m)
	}
	return n
}

func (n *node[T]) branch(m flow.Match) *node[T] {
	switch t := m.Term(n.word); {
	case t.Mask&n.bit == 0:
		return &n.branches[free]
	case t.Value&n.bit == 0:
		return &n.branches[0]
	default:
		return &n.branches[1]
	}
}

// prune turns the inner nodes on m's path that hold nothing back into leaves.
func (n *node[T]) prune(m flow.Match) {
	if b := n.branches; b != nil {
		n.branch(m).prune(m)
		if b[0].empty() && b[1].empty() && b[free].empty() {
			*n = node[T]{}
		}
	}
}

// chooseBit finds the bit that a query is likeliest to know, from every stride-th entry: one on which
// entries disagree before one that some ignore, pipeline metadata before the frame, and high bits
// before low ones. It reports whether any bit tells those entries apart.
func (n *node[T]) chooseBit(entries []entry[T], stride int) bool {
	var words [flow.Words]struct {
		zeros, ones, common uint64
		users               int
	}
	var used uint64 // a bit for each word
	count := 0
	for i := 0; i < len(entries); i, count = i+stride, count+1 {
		for _, t := range entries[i].terms {
			w := &words[t.Word]
			if w.users++; w.users == 1 {
				w.common, used = t.Mask, used|1<<t.Word
			}
			w.zeros, w.ones, w.common = w.zeros|t.Mask&^t.Value, w.ones|t.Value, w.common&t.Mask
		}
	}
	best := 0
	for ; used != 0; used &= used - 1 {
		word := bits.TrailingZeros64(used)
		w := &words[word]
		if w.users < count {
			w.common = 0
		}
		disputed := w.zeros & w.ones
		for rank, candidates := range [...]uint64{(w.zeros | w.ones) &^ w.common, disputed, disputed & w.common} {
			score := 2*rank + 1
			if word >= flow.PipelineWord {
				score++
			}
			if candidates != 0 && score > best {
				best, n.word, n.bit = score, word, 1<<(bits.Len64(candidates)-1)
			}
		}
	}
	return best > 0
}

// The words of a header must fit the bits of chooseBit's set.
const _ = uint64(1) << (flow.Words - 1)

// split divides a leaf, unless its entries are all alike.
func (n *node[T]) split() {
	if !n.chooseBit(n.entries, 1) {
		return
	}
	n.branches = new([3]node[T])
	// The first entry's branch takes over the array, which it fills no faster than it is read.
	n.branch(flow.Match{Terms: n.entries[0].terms}).entries = n.entries[:0]
	for _, e := range n.entries {
		b := n.branch(flow.Match{Terms: e.terms})
		b.entries = append(b.entries, e)
	}
	n.entries = nil
	for i := range n.branches {
		if b := &n.branches[i]; len(b.entries) > leafSize {
			b.split()
		}
	}
}
