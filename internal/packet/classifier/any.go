package classifier

import (
	"slices"

	"github.com/med/med/internal/packet/flow"
)

// AnyOverlapping reports whether an item whose match overlaps m passes a test, which may be nil. It
// tries the widest matches first, and stops at the first that does.
func (x *Index[T]) AnyOverlapping(m flow.Match, test func(T) bool) bool {
	return x.root.anyOverlapping(m, test)
}

func (n *node[T]) anyOverlapping(m flow.Match, test func(T) bool) bool {
	b := n.branches
	if b == nil {
		return slices.ContainsFunc(n.entries, func(e entry[T]) bool {
			return !slices.ContainsFunc(e.terms, func(t flow.Term) bool {
				own := m.Term(t.Word)
				return (own.Value^t.Value)&own.Mask&t.Mask != 0
			}) && (test == nil || test(e.item))
		})
	}
	if b[free].anyOverlapping(m, test) {
		return true
	}
	if only := n.branch(m); only != &b[free] {
		return only.anyOverlapping(m, test)
	}
	return b[0].anyOverlapping(m, test) || b[1].anyOverlapping(m, test)
}
