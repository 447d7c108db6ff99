// Package table divides packets among the rules of a table.
package table

import (
	"cmp"
	"maps"
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A Lookup divides packets among the rules of a table.
type Lookup struct {
	*step.Run
	// Claims is a stack, on which each lookup leaves its result.
	Claims []Claim

	// Used has the partitions that the step has read.
	Used []*Partition
	// Memory is what outlasts a step. Its owner sets it.
	*Memory

	name   []byte
	rules  []*model.Rule
	cubes  []bdd.Cube
	bids   []bdd.Bid
	shares []bdd.Share
}

// A Claim is the packets that meet a rule. For a set of packets, one rule stands for all that have
// its actions, so that a table of routes costs one thread for each port, not for each route.
type Claim struct {
	Rule  *model.Rule
	Set   bdd.Set
	By    facts.Address
	Rival *model.Rule
}

// Match appends to r.claims who gets which of the packets of rest, and returns those left over.
func (r *Lookup) Match(table *model.Table, key *symbolic.Shape, rest bdd.Set, conjunctions bool) bdd.Set {
	base := len(r.rules)
	value, unknown := key.Within(r.Sets, rest)
	r.rules = table.Rules.AppendMeeting(r.rules, &value, &unknown)
	rules := r.rules[base:]
	if missed, ok := r.lookupPrefixes(rules, key, rest); ok {
		r.rules = r.rules[:base]
		return missed
	}
	if !conjunctions {
		rules = slices.DeleteFunc(rules, func(rule *model.Rule) bool { return isOrUnderClause(table, rule) })
	}
	slices.SortFunc(rules, func(a, b *model.Rule) int {
		if a.Priority != b.Priority {
			return int(b.Priority) - int(a.Priority)
		}
		return cmp.Or(cmp.Compare(a.Program, b.Program), len(a.Match.Opaque)-len(b.Match.Opaque))
	})
	for len(rules) > 0 && rest != bdd.Empty {
		r.Sets.Spend()
		n := 1
		for n < len(rules) && rules[n].Priority == rules[0].Priority {
			n++
		}
		first := len(r.Claims)
		clauses := r.claim(rules[:n], key, rest)
		rest = r.award(first, rest)
		if clauses != nil {
			first = len(r.Claims)
			r.claimConjunctions(table, clauses, key, rest)
			r.JoinClaims(first)
			rest = r.award(first, rest)
		}
		rules = rules[n:]
	}
	r.rules = r.rules[:base]
	return rest
}

// claim appends the claims of rules of one priority, and returns those that are clauses instead.
func (r *Lookup) claim(rules []*model.Rule, key *symbolic.Shape, rest bdd.Set) (clauses []*model.Rule) {
	for len(rules) > 0 {
		n, by := 1, facts.AddressIn(rules[0].Match)
		for ; n < len(rules) && r.alike(rules[0], rules[n]); n++ {
			by |= facts.AddressIn(rules[n].Match)
		}
		if IsClause(rules[0]) {
			clauses = append(clauses, rules[:n]...)
		} else if set := r.Sets.And(r.meetingRules(rules[:n], key), rest); set != bdd.Empty {
			r.Claims = append(r.Claims, Claim{Rule: rules[0], Set: set, By: by})
		}
		rules = rules[n:]
	}
	return clauses
}

// meetingRules returns the packets that meet any of the rules, which the classifier has found for
// key. Most tables are many prefixes of one field, and those are joined at once.
func (r *Lookup) meetingRules(rules []*model.Rule, key *symbolic.Shape) bdd.Set {
	var others []bdd.Set
	word := -1
	r.cubes = r.cubes[:0]
	for _, rule := range rules {
		terms := rule.Match.Terms
		if len(terms) == 1 && r.withOptions(rule, key) == bdd.Full && rule.Uncertain == "" && len(key.Moves) == 0 && (word < 0 || word == terms[0].Word) {
			word = terms[0].Word
			r.cubes = append(r.cubes, bdd.Cube{Value: terms[0].Value & key.Free[word], Mask: terms[0].Mask & key.Free[word]})
		} else {
			others = append(others, r.meetingRule(rule, key))
		}
	}
	return r.Sets.Or(r.Sets.OrAll(others), r.Sets.Union(bdd.Var(64*word), r.cubes))
}

// alike reports whether one rule can stand for the other. A trace tells uncertain rules apart.
func (r *Lookup) alike(a, b *model.Rule) bool {
	return a.Program == b.Program && len(a.Match.Opaque)+len(b.Match.Opaque) == 0 &&
		(a.Priority == 0) == (b.Priority == 0) && (!r.Concrete || a.Priority == b.Priority && a.Uncertain == "")
}

func (r *Lookup) meetingRule(rule *model.Rule, key *symbolic.Shape) bdd.Set {
	set := r.Sets.And(key.Meeting(r.Sets, rule.Match.Terms), r.withOptions(rule, key))
	if rule.Uncertain != "" && set != bdd.Empty {
		if r.Concrete {
			r.Assume(r.At.Node, step.RuleInDoubt, rule.Uncertain)
		}
		set = r.Sets.And(set, r.Sets.Literal(variable(&r.doubts, symbolic.FirstDoubt, rule), false, bdd.Full))
	}
	return set
}

// award settles the claims from first up, which have one priority, and returns what they leave of
// rest. Where claims overlap, a variable says whether the earlier yields.
func (r *Lookup) award(first int, rest bdd.Set) bdd.Set {
	claims := r.Claims[first:]
	later, tied := bdd.Empty, false
	for i := len(claims) - 1; i >= 0; i-- {
		c := &claims[i]
		whole := c.Set
		if r.Sets.Meets(whole, later) {
			tied = true
			r.breakTie(c, claims[i+1:], r.Sets.And(whole, later))
		}
		later = r.Sets.Or(later, whole)
	}
	if tied {
		open := rest
		for i := range claims {
			claims[i].Set = r.Sets.And(claims[i].Set, open)
			open = r.Sets.Minus(open, claims[i].Set)
		}
	}
	return r.Sets.Minus(rest, later)
}

func (r *Lookup) breakTie(c *Claim, later []Claim, overlap bdd.Set) {
	v := variable(&r.tied, symbolic.FirstTie, c.Rule)
	r.Ties = append(r.Ties, step.Tie{Rule: c.Rule, V: v, Set: r.Sets.Sometimes(overlap, symbolic.FirstTie)})
	c.Set = r.Sets.Minus(c.Set, r.Sets.And(overlap, r.Sets.Literal(v, true, bdd.Full)))
	if r.Concrete {
		for i := range later {
			if rival := &later[i]; rival.Rule.Program != c.Rule.Program {
				c.Rival, rival.Rival = rival.Rule, c.Rule
			}
		}
	}
}

func compareClaims(a, b Claim) int {
	return cmp.Compare(uint64(a.Rule.Program)<<8|uint64(a.By), uint64(b.Rule.Program)<<8|uint64(b.By))
}

// JoinClaims merges the settled claims from base up that lead to the same actions.
func (r *Lookup) JoinClaims(base int) {
	claims := r.Claims[base:]
	if len(claims) < 2 {
		return
	}
	if !r.Concrete {
		slices.SortStableFunc(claims, compareClaims)
	}
	kept := r.Claims[:base]
	for _, c := range claims {
		switch last := len(kept) - 1; {
		case c.Set == bdd.Empty:
		case last >= base && !r.Concrete && kept[last].By == c.By && r.alike(kept[last].Rule, c.Rule):
			kept[last].Set = r.Sets.Or(kept[last].Set, c.Set)
		default:
			kept = append(kept, c)
		}
	}
	r.Claims = kept
}

// IsClause reports whether a rule is a part of a conjunctive match, and so no rule by itself.
func IsClause(rule *model.Rule) bool {
	for _, action := range rule.Actions {
		if _, note := action.(flow.Note); !note {
			_, clause := action.(flow.Conjunction)
			return clause
		}
	}
	return false
}

// isOrUnderClause reports whether a lookup with a conj_id passes over a rule. Of the rules with one
// match, Open vSwitch then looks at the highest alone.
func isOrUnderClause(table *model.Table, rule *model.Rule) bool {
	if IsClause(rule) {
		return true
	}
	for other := range table.Rules.Exactly(rule.Match) {
		if other.Priority > rule.Priority && IsClause(other) && other.Match.Equal(rule.Match) {
			return true
		}
	}
	return false
}

// claimConjunctions appends the claims of conjunctive matches. Packets that meet every clause of
// one are looked up again with its conj_id, among the ordinary rules of any priority.
func (r *Lookup) claimConjunctions(table *model.Table, rules []*model.Rule, key *symbolic.Shape, rest bdd.Set) {
	conjunctions := map[uint32][]bdd.Set{}
	for _, rule := range rules {
		set := r.meetingRule(rule, key)
		if len(rule.Match.Opaque) > 0 {
			if set = r.Sets.And(set, rest); set != bdd.Empty {
				r.Claims = append(r.Claims, Claim{Rule: rule, Set: set})
			}
			continue
		}
		for _, action := range rule.Actions {
			if a, ok := action.(flow.Conjunction); ok {
				if conjunctions[a.ID] == nil {
					conjunctions[a.ID] = make([]bdd.Set, a.Clauses)
				}
				if clauses := conjunctions[a.ID]; len(clauses) == int(a.Clauses) && a.Clause >= 1 && a.Clause <= a.Clauses {
					clauses[a.Clause-1] = r.Sets.Or(clauses[a.Clause-1], set)
				}
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(conjunctions)) {
		met := bdd.Full
		for _, clause := range conjunctions[id] {
			met = r.Sets.And(met, clause)
		}
		if met = r.Sets.And(met, rest); met != bdd.Empty {
			again := r.ShapeArena.CopyOf(key)
			again.Set(flow.ConjID, flow.Uint(uint64(id)))
			r.Match(table, again, met, false)
		}
	}
}

// variable returns the variable that stands for rule among numbers, which count from first.
func variable(numbers *map[*model.Rule]bdd.Var, first bdd.Var, rule *model.Rule) bdd.Var {
	v, ok := (*numbers)[rule]
	if !ok {
		v = first + bdd.Var(len(*numbers))
		pool.Put(numbers, rule, v)
	}
	return v
}
