package check

import (
	"slices"

	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/classifier"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/verdict/symptom"
)

// An openIndex finds the open findings that some packets or a site may belong to, without going
// through them all.
type openIndex struct {
	byPackets classifier.Index[*Finding]
	bySite    map[symptom.Site][]*Finding
	filed     int
}

// A filing is where a finding is in the index.
type filing struct {
	number int // from 1, in the order of opening
	under  flow.Match
	sites  int // how many of its sites it is filed under
}

// enclosing returns a match that holds all packets of a set.
func enclosing(sets *bdd.Space, set bdd.Set) (m flow.Match) {
	var value, mask [flow.TunnelWord]uint64
	sets.Prefix(set, value[:], mask[:])
	for word, fixed := range mask {
		if fixed != 0 {
			m.Terms = append(m.Terms, flow.Term{Word: word, Value: value[word], Mask: fixed})
		}
	}
	return m
}

// file adds a finding, or takes in the packets and sites that it has gained.
func (x *openIndex) file(sets *bdd.Space, f *Finding) {
	under := enclosing(sets, f.ever)
	if f.number == 0 {
		x.filed++
		f.number, f.under = x.filed, under
		x.byPackets.Insert(under, f)
	} else if !under.Equal(f.under) {
		x.byPackets.Remove(f.under, f)
		x.byPackets.Insert(under, f)
		f.under = under
	}
	for ; f.sites < len(f.Sites); f.sites++ {
		pool.Put(&x.bySite, f.Sites[f.sites], append(x.bySite[f.Sites[f.sites]], f))
	}
}

func (x *openIndex) remove(f *Finding) {
	x.byPackets.Remove(f.under, f)
	for _, at := range f.Sites[:f.sites] {
		i := slices.Index(x.bySite[at], f)
		if x.bySite[at] = slices.Delete(x.bySite[at], i, i+1); len(x.bySite[at]) == 0 {
			delete(x.bySite, at)
		}
	}
}

// near returns the findings that have ever had some of the packets, and maybe more, oldest first.
func (x *openIndex) near(sets *bdd.Space, packets bdd.Set) []*Finding {
	return oldestFirst(x.byPackets.Overlapping(enclosing(sets, packets)))
}

// withThoseAt adds the findings of a site to others.
func (x *openIndex) withThoseAt(at symptom.Site, others []*Finding) []*Finding {
	return slices.Compact(oldestFirst(append(others, x.bySite[at]...)))
}

func oldestFirst(findings []*Finding) []*Finding {
	slices.SortFunc(findings, func(a, b *Finding) int { return a.number - b.number })
	return findings
}
