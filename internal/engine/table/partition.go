package table

import (
	"slices"

	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A Memory is what lookups have worked out for one trace or graph. The zero Memory is empty.
type Memory struct {
	// Domain, if not nil, holds all packets that will be looked up. It tests only bits that no rule rewrites.
	Domain []flow.Match

	// doubts and tied number the variables of uncertain and tied rules.
	doubts, tied map[*model.Rule]bdd.Var
	tables       map[tableID]*partitions
}

// Reset empties the memory.
func (m *Memory) Reset() {
	pool.Recycle(&m.doubts)
	pool.Recycle(&m.tied)
	pool.Recycle(&m.tables)
}

type tableID struct {
	node *model.Node
	id   uint8
}

// partitions holds those of one table.
type partitions struct {
	// matched has the bits that the table's rules matched on when the partitions were made.
	matched flow.Header
	named   map[string]*Partition
	all     []*Partition
}

// A Partition is how a table divides all the packets of a shape. It serves every shape that agrees in
// the bits which the table matches on, and in a long pipeline most do.
type Partition struct {
	key    symbolic.Shape
	claims []Claim
	ties   []step.Tie
	missed bdd.Set
}

// Divide is Match for a set of packets, through the table's partition.
func (r *Lookup) Divide(id uint8, key *symbolic.Shape, set bdd.Set) (missed bdd.Set) {
	p := r.partitionOf(tableID{r.At.Node, id}, key)
	r.Used = append(r.Used, p)
	for _, t := range p.ties {
		if t.Set = r.Sets.And(t.Set, r.Sets.Sometimes(set, symbolic.FirstTie)); t.Set != bdd.Empty {
			r.Ties = append(r.Ties, t)
		}
	}
	missed = r.Sets.And(set, p.missed)
	for i := 0; i < len(p.claims) && missed != set; i++ {
		c := p.claims[i]
		if c.Set = r.Sets.And(c.Set, set); c.Set != bdd.Empty {
			r.Claims = append(r.Claims, c)
		}
		if c.Set == set {
			break
		}
	}
	return missed
}

// matchedBy returns the bits of a packet that a table's lookups depend on.
func (r *Lookup) matchedBy(id tableID) (matched flow.Header) {
	if known := r.Of(id.node).Matched[id.id]; known != nil {
		matched = *known
	}
	for index := range TunnelOptions {
		if matched.Get(flow.TunMetadata0 + flow.Field(index)).IsZero() {
			continue
		}
		matched.Set(flow.TunMetadata0+flow.Field(index), symbolic.AllBits)
		matched.Write(OptionSet(index), symbolic.AllBits, symbolic.AllBits)
	}
	return matched
}

func (r *Lookup) partitionOf(id tableID, key *symbolic.Shape) *Partition {
	table := r.tables[id]
	if table == nil {
		table = &partitions{matched: r.matchedBy(id)}
		pool.Put(&r.tables, id, table)
	}
	r.name = key.AppendName(r.name[:0], &table.matched)
	p := table.named[string(r.name)]
	if p == nil {
		p = &Partition{key: *key}
		p.key.KeepOnly(&table.matched, 0, flow.Words)
		r.fill(id, p)
		pool.Put(&table.named, string(r.name), p)
		table.all = append(table.all, p)
	}
	return p
}

// fill looks up all packets of a partition afresh, and returns those that fare differently.
func (r *Lookup) fill(id tableID, p *Partition) (changed bdd.Set) {
	if r.Domain == nil {
		return r.refill(id, p, bdd.Full)
	}
	for _, scope := range r.Domain {
		changed = r.Sets.Or(changed, r.refill(id, p, symbolic.SetOf(r.Sets, scope)))
	}
	return changed
}

// Revise brings the partitions of a table up to date, once rules with these matches have changed. It
// tells changed of each partition that now treats some packets differently. If gone is set, the
// partition is no longer kept, and all that have read it must look again.
func (r *Lookup) Revise(node *model.Node, table uint8, matches []flow.Match, changed func(p *Partition, packets bdd.Set, gone bool)) {
	id := tableID{node, table}
	kept := r.tables[id]
	if kept == nil {
		return
	}
	if slices.ContainsFunc(matches, func(m flow.Match) bool {
		return slices.ContainsFunc(m.Terms, func(t flow.Term) bool { return t.Mask&^kept.matched[t.Word] != 0 })
	}) {
		delete(r.tables, id)
		for _, p := range kept.all {
			changed(p, bdd.Full, true)
		}
		return
	}
	for i, m := range matches {
		if _, mask := m.Get(flow.ConjID); !mask.IsZero() {
			matches[i] = withoutConjunction(m)
		}
	}
	for _, p := range kept.all {
		if packets := r.revise(id, p, matches); packets != bdd.Empty {
			changed(p, packets, false)
		}
	}
}

// withoutConjunction returns the packets that may meet a match once they have met a conjunction.
func withoutConjunction(m flow.Match) (wider flow.Match) {
	var id flow.Header
	id.Set(flow.ConjID, symbolic.AllBits)
	for _, t := range m.Terms {
		if mask := t.Mask &^ id[t.Word]; mask != 0 {
			wider.Terms = append(wider.Terms, flow.Term{Word: t.Word, Value: t.Value & mask, Mask: mask})
		}
	}
	return wider
}

func (r *Lookup) revise(id tableID, p *Partition, matches []flow.Match) (changed bdd.Set) {
	// A lookup of all packets costs about as much as one for each of this share of the rules.
	const share = 16
	if table := id.node.Switch.Tables[id.id]; len(matches) > share && (table == nil || len(matches) > table.Rules.Len()/share) {
		if slices.ContainsFunc(matches, func(m flow.Match) bool { return p.key.Meeting(r.Sets, m.Terms) != bdd.Empty }) {
			return r.fill(id, p)
		}
		return bdd.Empty
	}
	for _, m := range matches {
		if set := p.key.Meeting(r.Sets, m.Terms); set != bdd.Empty {
			changed = r.Sets.Or(changed, r.refill(id, p, set))
		}
	}
	return changed
}

// refill looks some packets of a partition up afresh, and returns those that fare differently.
func (r *Lookup) refill(id tableID, p *Partition, set bdd.Set) (changed bdd.Set) {
	sets, firstClaim, firstTie, missed := r.Sets, len(r.Claims), len(r.Ties), set
	if table := id.node.Switch.Tables[id.id]; table != nil {
		missed = r.Match(table, &p.key, set, true)
		r.JoinClaims(firstClaim)
	}
	fresh, ties := r.Claims[firstClaim:], r.Ties[firstTie:]
	r.Claims, r.Ties = r.Claims[:firstClaim], r.Ties[:firstTie]
	replace := func(whole *bdd.Set, part bdd.Set) {
		if part == bdd.Empty && !sets.Meets(*whole, set) {
			return
		}
		if old := sets.And(*whole, set); old != part {
			changed, *whole = sets.Or(changed, sets.Differ(old, part)), sets.Or(sets.Minus(*whole, old), part)
		}
	}
	replace(&p.missed, missed)
	for i := range p.claims {
		c, part := &p.claims[i], bdd.Empty
		first, _ := slices.BinarySearchFunc(fresh, *c, compareClaims)
		for j := first; j < len(fresh) && compareClaims(fresh[j], *c) == 0; j++ {
			if r.alike(fresh[j].Rule, c.Rule) || fresh[j].Rule == c.Rule {
				part, fresh[j].Set = sets.Or(part, fresh[j].Set), bdd.Empty
			}
		}
		replace(&c.Set, part)
	}
	for _, c := range fresh {
		if c.Set != bdd.Empty {
			p.claims, changed = append(p.claims, c), sets.Or(changed, c.Set)
		}
	}
	p.claims = slices.DeleteFunc(p.claims, func(c Claim) bool { return c.Set == bdd.Empty })
	p.ties = step.ReplaceTies(sets, p.ties, ties, set)
	return sets.Sometimes(changed, symbolic.FirstWorld)
}
