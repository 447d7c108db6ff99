package debugger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/med/med/internal/bdd"
	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/model"
)

// traffic is a set of packets for each entry that they come in by. It holds no empty set.
type traffic map[forward.Entry]bdd.Set

func (t traffic) put(entry forward.Entry, set bdd.Set) {
	if set == bdd.Empty {
		delete(t, entry)
	} else {
		t[entry] = set
	}
}

func (t traffic) add(sets *bdd.Space, more traffic) {
	for entry, set := range more {
		t[entry] = sets.Or(t[entry], set)
	}
}

// update replaces each set by what change gives.
func (t traffic) update(change func(forward.Entry, bdd.Set) bdd.Set) {
	for entry, set := range t {
		t.put(entry, change(entry, set))
	}
}

func (t traffic) convert(change func(bdd.Set) bdd.Set) {
	t.update(func(_ forward.Entry, set bdd.Set) bdd.Set { return change(set) })
}

// headers returns the packets of every entry together.
func (t traffic) headers(sets *bdd.Space) bdd.Set {
	all := bdd.Empty
	for _, set := range t {
		all = sets.Or(all, set)
	}
	return all
}

func (t traffic) entries() []forward.Entry { return slices.SortedFunc(maps.Keys(t), compareEnds) }

func compareEnds(a, b model.End) int {
	return cmp.Or(cmp.Compare(a.Node.Index, b.Node.Index), cmp.Compare(a.Port, b.Port))
}

// A site is where and how something goes wrong. Symptoms of one site have, as far as a single state
// can tell, one cause.
type site struct {
	kind Kind
	// doubted is the kind of finding that an unknown one would be, were it sure which rules stand.
	doubted Kind
	node    *model.Node
	why     forward.Why
	number  uint32
	name    string
	// policy has the demand and the ends of a policy's rule.
	policy *obligation
}

// endSite returns the site of paths that end badly at a node. Both ends of a link have the same.
func endSite(kind Kind, node *model.Node, end forward.End) site {
	switch end.Why {
	case forward.DeadPort, forward.DeadIngress:
		first := model.End{Node: node, Port: end.Number}
		if wire := node.Wires[end.Number]; wire != nil && len(wire.Peers) == 1 && compareEnds(wire.Peers[0], first) < 0 {
			first = wire.Peers[0]
		}
		return site{kind: kind, node: first.Node, why: forward.DeadPort, number: first.Port}
	case forward.NotModelled, forward.NotDumped, forward.TooComplex:
		return site{kind: kind, node: node, why: end.Why, name: end.Name}
	}
	return site{kind: kind, node: node, why: end.Why}
}

func cycleSite(nodes []*model.Node) site {
	return site{kind: KindLoop, name: strings.Join(namesOf(nodes), "\x00")}
}

func tieSite(node *model.Node, rule *model.Rule) site {
	return site{kind: KindAmbiguous, node: node, number: uint32(rule.Table)<<16 | uint32(rule.Priority)}
}

// fixed reports whether a finding of this site ends when its packets go wrong elsewhere instead.
func (s site) fixed() bool { return s.kind != KindLoop && s.kind != KindBlackhole }

func (s site) order() string {
	index := -1
	if s.node != nil {
		index = s.node.Index
	}
	return fmt.Sprintf("%d %s %9d %3d %10d %s", slices.Index(kinds, s.kind), s.doubted, index, s.why, s.number, s.name)
}

// A symptom is the packets that go wrong at one site, in one state.
type symptom struct {
	site
	nodes   []*model.Node
	packets traffic
	// senders are the live ports that send the packets to a dead one.
	senders []model.End
}

// An assessment is what one state does with the packets of some scopes.
type assessment struct {
	symptoms map[site]*symptom
	// lapsed holds the packets that were delivered once, and now are not surely.
	lapsed traffic
	// tied holds the packets that meet a tie, harmful or not.
	tied bdd.Set
	// dropped holds those that were delivered until now, and that a rule drops.
	dropped bdd.Set
	// retired holds those whose destination has just been taken away.
	retired bdd.Set
}

func newAssessment() *assessment {
	return &assessment{symptoms: map[site]*symptom{}, lapsed: traffic{}}
}

func (a *assessment) record(sets *bdd.Space, at site, nodes []*model.Node, packets traffic) *symptom {
	if len(packets) == 0 {
		return nil
	}
	s := a.symptoms[at]
	if s == nil {
		s = &symptom{site: at, packets: traffic{}}
		a.symptoms[at] = s
	}
	s.nodes = withNodes(s.nodes, nodes)
	s.packets.add(sets, packets)
	return s
}

// absorb adds other, whose sets carry brings into this Space.
func (a *assessment) absorb(sets *bdd.Space, other *assessment, carry func(bdd.Set) bdd.Set) {
	for _, s := range other.symptoms {
		s.packets.convert(carry)
		if kept := a.record(sets, s.site, s.nodes, s.packets); kept != nil {
			kept.senders = withNodes(kept.senders, s.senders)
		}
	}
	other.lapsed.convert(carry)
	a.lapsed.add(sets, other.lapsed)
	a.tied = sets.Or(a.tied, carry(other.tied))
	a.dropped = sets.Or(a.dropped, carry(other.dropped))
	a.retired = sets.Or(a.retired, carry(other.retired))
}

func (a *assessment) sorted() []*symptom {
	return slices.SortedFunc(maps.Values(a.symptoms), func(a, b *symptom) int { return strings.Compare(a.order(), b.order()) })
}

// withNodes adds the nodes or ports that are not among those yet.
func withNodes[T comparable](nodes, more []T) []T {
	for _, node := range more {
		if !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}
