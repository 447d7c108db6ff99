package table

import (
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// TunnelOptions is how many Geneve options the model follows.
const TunnelOptions = 4

// OptionSet returns the bit, which no field uses, that says that a tunnel option was written.
func OptionSet(index int) flow.Span {
	return flow.Span{Start: flow.TunFlags.Span().Start + 48 - index, Bits: 1}
}

// OptionIn returns which tunnel option a word of a header holds, if any.
func OptionIn(word int) (int, bool) {
	index := word - flow.TunMetadata0.Span().Start/64
	return index, index >= 0 && index < TunnelOptions
}

// withOptions returns the packets that have each tunnel option that a rule matches on: a packet
// without one meets no match on it, not even one for zeros.
func (r *Lookup) withOptions(rule *model.Rule, key *symbolic.Shape) bdd.Set {
	set := bdd.Full
	for _, term := range rule.Match.Terms {
		if index, ok := OptionIn(term.Word); ok {
			blank := key.Having(r.Sets, flow.Span{Start: 64 * term.Word, Bits: 64}, flow.Value{})
			set = r.Sets.Minus(set, r.Sets.And(blank, key.Having(r.Sets, OptionSet(index), flow.Value{})))
		}
	}
	return set
}
