package forward

import (
	"cmp"
	"maps"
	"slices"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A claim is the packets that meet a rule. For a set of packets, one rule stands for all that have
// its actions, so that a table of routes costs one thread for each port, not for each route.
type claim struct {
	rule  *model.Rule
	set   bdd.Set
	by    address
	rival *model.Rule
}

// runTable looks t's packets up as if they had the header key, and performs what each meets.
func (r *run) runTable(t *thread, key *shape, at frame, honourMiss bool) {
	base := len(r.claims)
	missed := t.set
	if table := r.at.node.Switch.Tables[at.table]; table != nil && table.Rules.Len() > 0 {
		r.readInPort = r.readInPort || table.InPortRules > 0
		if frag, ok := key.constant(flow.IPFrag.Span()); ok && frag.Lo&flow.FragAny != 0 {
			// Open vSwitch looks every fragment up without its ports, so that all go one way.
			key = r.shapeArena.copyOf(key)
			key.set(flow.TCPSrc, flow.Value{})
			key.set(flow.TCPDst, flow.Value{})
		}
		if r.steady && at.table > 0 {
			missed = r.divide(table, at.table, key, t.set)
		} else {
			missed = r.lookup(table, key, t.set, true)
			r.joinClaims(base)
		}
	}
	for i, end := base, len(r.claims); i < end; i++ {
		c, u := r.claims[i], t
		if c.set != t.set {
			u = r.fork(t, c.set)
		}
		r.runRule(u, c, at)
	}
	r.claims = r.claims[:base]
	if missed != bdd.Empty {
		t.set = missed
		r.miss(t, at, honourMiss)
	}
}

func (r *run) runRule(t *thread, c claim, at frame) {
	if r.concrete {
		t.trail = t.trail.with(Use{Rule: c.rule, Rival: c.rival})
	}
	if opaque := c.rule.Match.Opaque; len(opaque) > 0 {
		r.giveUp(t, End{Why: NotModelled, Name: "the match field " + opaque[0].Name})
		return
	}
	t.by |= c.by
	t.end = End{Why: DropRule, Number: uint32(at.table)}
	if c.rule.Priority == 0 {
		t.end.Why = DefaultDrop
	}
	r.apply(t, c.rule.Actions, at)
}

// miss handles packets that meet no rule. A resubmit ignores the table's configuration.
func (r *run) miss(t *thread, at frame, honour bool) {
	node := r.at.node
	t.end = End{Why: TableMiss, Number: uint32(at.table)}
	switch config := node.Switch.Config.Miss[at.table]; {
	case !honour:
	case config == flow.MissContinue && at.table < flow.TableAll-2:
		at.table++
		r.runTable(t, t.packet, at, true)
		return
	case config == flow.MissController, config == flow.MissDefault && node.Status.MissToController:
		r.toController(t, End{Why: MissToController, Number: uint32(at.table)})
	}
	r.keep(t)
}

// lookup appends to r.claims who gets which of the packets of rest, and returns those left over.
func (r *run) lookup(table *model.Table, key *shape, rest bdd.Set, conjunctions bool) bdd.Set {
	base := len(r.rules)
	r.rules = table.Rules.AppendMeeting(r.rules, &key.value, &key.free)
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
		n := 1
		for n < len(rules) && rules[n].Priority == rules[0].Priority {
			n++
		}
		first := len(r.claims)
		clauses := r.claim(rules[:n], key, rest)
		rest = r.award(first, rest)
		if clauses != nil {
			first = len(r.claims)
			r.claimConjunctions(table, clauses, key, rest)
			r.joinClaims(first)
			rest = r.award(first, rest)
		}
		rules = rules[n:]
	}
	r.rules = r.rules[:base]
	return rest
}

// claim appends the claims of rules of one priority, and returns those that are clauses instead.
func (r *run) claim(rules []*model.Rule, key *shape, rest bdd.Set) (clauses []*model.Rule) {
	for len(rules) > 0 {
		n, by := 1, addressIn(rules[0].Match)
		for ; n < len(rules) && r.alike(rules[0], rules[n]); n++ {
			by |= addressIn(rules[n].Match)
		}
		if IsClause(rules[0]) {
			clauses = append(clauses, rules[:n]...)
		} else if set := r.Sets.And(r.meetingRules(rules[:n], key), rest); set != bdd.Empty {
			r.claims = append(r.claims, claim{rule: rules[0], set: set, by: by})
		}
		rules = rules[n:]
	}
	return clauses
}

// meetingRules returns the packets that meet any of the rules, which the classifier has found for
// key. Most tables are many prefixes of one field, and those are joined at once.
func (r *run) meetingRules(rules []*model.Rule, key *shape) bdd.Set {
	set, word := bdd.Empty, -1
	r.cubes = r.cubes[:0]
	for _, rule := range rules {
		terms := rule.Match.Terms
		if len(terms) == 1 && r.withOptions(rule, key) == bdd.Full && rule.Uncertain == "" && len(key.moves) == 0 && (word < 0 || word == terms[0].Word) {
			word = terms[0].Word
			r.cubes = append(r.cubes, bdd.Cube{Value: terms[0].Value & key.free[word], Mask: terms[0].Mask & key.free[word]})
		} else {
			set = r.Sets.Or(set, r.meetingRule(rule, key))
		}
	}
	return r.Sets.Or(set, r.Sets.Union(bdd.Var(64*word), r.cubes))
}

// alike reports whether one rule can stand for the other. A trace tells uncertain rules apart.
func (r *run) alike(a, b *model.Rule) bool {
	return a.Program == b.Program && len(a.Match.Opaque)+len(b.Match.Opaque) == 0 &&
		(a.Priority == 0) == (b.Priority == 0) && (!r.concrete || a.Priority == b.Priority && a.Uncertain == "")
}

func (r *run) meetingRule(rule *model.Rule, key *shape) bdd.Set {
	set := r.Sets.And(key.meeting(r.Sets, rule.Match.Terms), r.withOptions(rule, key))
	if rule.Uncertain != "" && set != bdd.Empty {
		if r.concrete {
			r.assume(r.at.node, RuleInDoubt, rule.Uncertain)
		}
		set = r.Sets.And(set, r.Sets.Literal(variable(&r.doubts, FirstDoubt, rule), false, bdd.Full))
	}
	return set
}

// award settles the claims from first up, which have one priority, and returns what they leave of
// rest. Where claims overlap, a variable says whether the earlier yields.
func (r *run) award(first int, rest bdd.Set) bdd.Set {
	claims := r.claims[first:]
	later, tied := bdd.Empty, false
	for i := len(claims) - 1; i >= 0; i-- {
		c := &claims[i]
		whole := c.set
		if r.Sets.Meets(whole, later) {
			tied = true
			r.breakTie(c, claims[i+1:], r.Sets.And(whole, later))
		}
		later = r.Sets.Or(later, whole)
	}
	if tied {
		open := rest
		for i := range claims {
			claims[i].set = r.Sets.And(claims[i].set, open)
			open = r.Sets.Minus(open, claims[i].set)
		}
	}
	return r.Sets.Minus(rest, later)
}

func (r *run) breakTie(c *claim, later []claim, overlap bdd.Set) {
	v := variable(&r.Engine.ties, FirstTie, c.rule)
	r.ties = append(r.ties, tie{c.rule, v, r.Sets.Sometimes(overlap, FirstTie)})
	c.set = r.Sets.Minus(c.set, r.Sets.And(overlap, r.Sets.Literal(v, true, bdd.Full)))
	if r.concrete {
		for i := range later {
			if rival := &later[i]; rival.rule.Program != c.rule.Program {
				c.rival, rival.rival = rival.rule, c.rule
			}
		}
	}
}

// joinClaims merges the settled claims from base up that lead to the same actions.
func (r *run) joinClaims(base int) {
	claims := r.claims[base:]
	if len(claims) < 2 {
		return
	}
	if !r.concrete {
		slices.SortStableFunc(claims, func(a, b claim) int {
			return cmp.Or(cmp.Compare(a.rule.Program, b.rule.Program), cmp.Compare(a.by, b.by))
		})
	}
	kept := r.claims[:base]
	for _, c := range claims {
		switch last := len(kept) - 1; {
		case c.set == bdd.Empty:
		case last >= base && !r.concrete && kept[last].by == c.by && r.alike(kept[last].rule, c.rule):
			kept[last].set = r.Sets.Or(kept[last].set, c.set)
		default:
			kept = append(kept, c)
		}
	}
	r.claims = kept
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
func (r *run) claimConjunctions(table *model.Table, rules []*model.Rule, key *shape, rest bdd.Set) {
	conjunctions := map[uint32][]bdd.Set{}
	for _, rule := range rules {
		set := r.meetingRule(rule, key)
		if len(rule.Match.Opaque) > 0 {
			if set = r.Sets.And(set, rest); set != bdd.Empty {
				r.claims = append(r.claims, claim{rule: rule, set: set})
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
			again := r.shapeArena.copyOf(key)
			again.set(flow.ConjID, flow.Uint(uint64(id)))
			r.lookup(table, again, met, false)
		}
	}
}
