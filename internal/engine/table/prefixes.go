package table

import (
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/model"
)

// lookupPrefixes is lookup for the commonest kind of table: rules that differ, for key, only in a
// prefix of one word, and do not tie. It declines any other. The classifier has found the rules for key.
func (r *Lookup) lookupPrefixes(rules []*model.Rule, key *symbolic.Shape, rest bdd.Set) (missed bdd.Set, ok bool) {
	if len(rules) < 2 || r.Concrete || len(key.Moves) > 0 {
		return rest, false
	}
	word := -1
	r.bids = r.bids[:0]
	for i, rule := range rules {
		if rule.Uncertain != "" || len(rule.Match.Opaque) > 0 || IsClause(rule) || r.withOptions(rule, key) != bdd.Full {
			return rest, false
		}
		bid := bdd.Bid{Rank: int32(rule.Priority), Item: int32(i), Label: treatment(rule)}
		for _, t := range rule.Match.Terms {
			if mask := t.Mask & key.Free[t.Word]; mask != 0 {
				if word >= 0 && word != t.Word {
					return rest, false
				}
				word, bid.Cube = t.Word, bdd.Cube{Value: t.Value & mask, Mask: mask}
			}
		}
		r.bids = append(r.bids, bid)
	}
	if r.shares, ok = r.Sets.Divide(r.shares[:0], bdd.Var(64*max(word, 0)), r.bids); !ok {
		return rest, false
	}
	for _, share := range r.shares {
		if set := r.Sets.And(share.Set, rest); share.Label == bdd.Unclaimed {
			missed = set
		} else if rule := rules[share.Item]; set != bdd.Empty {
			r.Claims = append(r.Claims, Claim{Rule: rule, Set: set, By: facts.AddressIn(rule.Match)})
		}
	}
	return missed, true
}

// treatment is equal for rules of which one can stand for the others.
func treatment(rule *model.Rule) uint64 {
	return uint64(rule.Program)<<16 | uint64(facts.AddressIn(rule.Match))<<1 | uint64(min(rule.Priority, 1))
}
