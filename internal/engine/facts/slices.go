package facts

import (
	"math/bits"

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
	var busiest []flow.Match
	for _, node := range f.Network.Nodes {
		if matches := overlapping(node, scope, len(busiest)); len(matches) > len(busiest) {
			busiest = matches
		}
	}
	return f.cut(nil, scope, busiest)
}

// cut halves a scope at the first bit of the Ethernet type or an IP destination that most rules test.
func (f *Facts) cut(cuts []flow.Match, scope flow.Match, matches []flow.Match) []flow.Match {
	if len(matches) <= rulesPerSlice {
		return append(cuts, scope)
	}
	for word := range flow.EthDst.Span().Start / 64 {
		for open := ^f.Rewritten[word] &^ scope.Term(word).Mask; open != 0; open &^= 1 << (bits.Len64(open) - 1) {
			bit := uint64(1) << (bits.Len64(open) - 1)
			var halves [2][]flow.Match
			for _, m := range matches {
				t := m.Term(word)
				if t.Value&bit == 0 {
					halves[0] = append(halves[0], m)
				}
				if t.Mask&bit == 0 || t.Value&bit != 0 {
					halves[1] = append(halves[1], m)
				}
			}
			if shared := len(halves[0]) + len(halves[1]) - len(matches); 4*shared <= len(matches) {
				cuts = f.cut(cuts, scope.Fixing(word, bit, 0), halves[0])
				return f.cut(cuts, scope.Fixing(word, bit, bit), halves[1])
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
func overlapping(node *model.Node, scope flow.Match, atLeast int) (matches []flow.Match) {
	atLeast = max(atLeast+atLeast/4, rulesPerSlice)
	if node.Router != nil {
		for _, table := range node.Router.Tables {
			if table.Len() > atLeast {
				for _, route := range table.Overlapping(scope) {
					matches = append(matches, route.Match)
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
				matches = append(matches, rule.Match)
			}
		}
	}
	return matches
}
