package classifier

import (
	"slices"
	"sync"

	"github.com/med/med/internal/packet/flow"
)

// Build returns an index of items. It is several times as fast as inserting them one by one, and
// makes a better tree of items that come in order.
func Build[T comparable](items []T, match func(T) flow.Match) Index[T] {
	entries := make([]entry[T], len(items))
	for i, item := range items {
		entries[i] = newEntry(match(item), item)
	}
	x := Index[T]{size: len(items)}
	x.root.build(entries)
	return x
}

// build sorts entries in place, and gives each leaf its part of them.
func (n *node[T]) build(entries []entry[T]) {
	// A few entries from all over nearly always show the bit that all of them would.
	const sample, worthACore = 32, 1 << 15
	if len(entries) <= leafSize || !n.chooseBit(entries, max(1, len(entries)/sample)) && !n.chooseBit(entries, 1) {
		if len(entries) > 0 {
			n.entries = slices.Clip(entries)
		}
		return
	}
	n.branches = new([3]node[T])
	zeros, rest := 0, len(entries)
	for i := 0; i < rest; {
		e := &entries[i]
		switch t := (flow.Match{Terms: e.terms}).Term(n.word); {
		case t.Mask&n.bit == 0:
			rest--
			*e, entries[rest] = entries[rest], *e
		case t.Value&n.bit == 0:
			if zeros != i {
				*e, entries[zeros] = entries[zeros], *e
			}
			zeros, i = zeros+1, i+1
		default:
			i++
		}
	}
	if zeros >= worthACore {
		var group sync.WaitGroup
		defer group.Wait()
		group.Go(func() { n.branches[0].build(entries[:zeros]) })
	} else {
		n.branches[0].build(entries[:zeros])
	}
	n.branches[1].build(entries[zeros:rest])
	n.branches[free].build(entries[rest:])
}
