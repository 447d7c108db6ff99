package facts

import (
	"math/bits"
	"slices"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// rulesPerSlice is about how many rules of a node make a Graph cheapest for each rule: with fewer,
// building the graph counts most, and with more, the sets grow.
const rulesPerSlice = 128

// Slices cuts a scope into disjoint ones that can be explored apart. A network that forwards by
// destination is cut by prefix; any other, at most by Ethernet type.
func (f *Facts) Slices(scope flow.Match) []flow.Match {
	f.Complete()
	var busiest []destination
	for _, node := range f.Network.Nodes {
		if matches := overlapping(node, scope, len(busiest)); len(matches) > len(busiest) {
			busiest = matches
		}
	}
	return f.cut(nil, scope, busiest)
}

// destinationWords is how many words of a header hold its Ethernet type and IP destination.
const destinationWords = 3

// A destination is what a match tests in those words.
type destination struct{ value, mask [destinationWords]uint64 }

func destinationOf(m flow.Match) (d destination) {
	for _, t := range m.Terms {
		if t.Word < destinationWords {
			d.value[t.Word], d.mask[t.Word] = t.Value, t.Mask
		}
	}
	return d
}

// halve reorders some matches by a bit, and returns those that allow it to be clear and to be set. It
// reports false if over a quarter allow both.
func halve(matches []destination, word int, bit uint64) (low, high []destination, ok bool) {
	var both []destination
	for i := range matches {
		if matches[i].mask[word]&bit == 0 {
			if both = append(both, matches[i]); 4*len(both) > len(matches) {
				return nil, nil, false
			}
		}
	}
	zeros := 0
	for i := range matches {
		if matches[i].value[word]&bit == 0 {
			matches[i], matches[zeros] = matches[zeros], matches[i]
			zeros++
		}
	}
	return matches[:zeros], append(slices.Clip(matches[zeros:]), both...), true
}

// cut halves a scope at the first bit of the Ethernet type or an IP destination that most rules test.
func (f *Facts) cut(cuts []flow.Match, scope flow.Match, matches []destination) []flow.Match {
	if len(matches) <= rulesPerSlice {
		return append(cuts, scope)
	}
	for word := range destinationWords {
		tested := uint64(0)
		for i := range matches {
			tested |= matches[i].mask[word]
		}
		for open := tested &^ f.Rewritten[word] &^ scope.Term(word).Mask; open != 0; open &^= 1 << (bits.Len64(open) - 1) {
			bit := uint64(1) << (bits.Len64(open) - 1)
			if low, high, ok := halve(matches, word, bit); ok {
				return f.cut(f.cut(cuts, scope.Fixing(word, bit, 0), low), scope.Fixing(word, bit, bit), high)
			}
		}
	}
	if open := arpBit &^ f.Rewritten[0] &^ scope.Term(0).Mask; open != 0 && len(matches) > 8*rulesPerSlice {
		return append(cuts, scope.Fixing(0, open, open), scope.Fixing(0, open, 0))
	}
	return append(cuts, scope)
}

// arpBit is set in the Ethernet type of ARP and in neither of IP's. In a large pipeline they take
// different ways, each long enough for a processor.
const arpBit = uint64(flow.EthARP&^flow.EthIPv4&^flow.EthIPv6) << 48

// overlapping returns the matches of a node's rules that overlap a scope, unless it cannot have
// more than atLeast, or than one slice takes.
func overlapping(node *model.Node, scope flow.Match, atLeast int) (matches []destination) {
	atLeast = max(atLeast+atLeast/4, rulesPerSlice)
	if node.Router != nil {
		for _, table := range node.Router.Tables {
			if table.Len() > atLeast {
				for _, route := range table.Overlapping(scope) {
					matches = append(matches, destinationOf(route.Match))
				}
			}
		}
		return matches
	}
	size := 0
	for _, table := range &node.Switch.Tables {
		if table != nil {
			size += table.Rules.Len()
		}
	}
	for _, table := range &node.Switch.Tables {
		if table != nil && size > atLeast {
			for _, rule := range table.Rules.Overlapping(scope) {
				matches = append(matches, destinationOf(rule.Match))
			}
		}
	}
	return matches
}
