// Package symptom finds what goes wrong in one state of a network: which packets, and where.
package symptom

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/trace"
)

// Traffic is a set of packets for each entry that they come in by. It holds no empty set. The set of an
// entry whose port is facts.AnyEntry says which of its node's ports each packet comes in by.
type Traffic map[facts.Entry]bdd.Set

// Put sets the packets of an entry.
func (t Traffic) Put(entry facts.Entry, set bdd.Set) {
	if set == bdd.Empty {
		delete(t, entry)
	} else {
		t[entry] = set
	}
}

// Add adds the packets of more.
func (t Traffic) Add(sets *bdd.Space, more Traffic) {
	for entry, set := range more {
		t[entry] = sets.Or(t[entry], set)
	}
}

// Update replaces each set by what change gives.
func (t Traffic) Update(change func(facts.Entry, bdd.Set) bdd.Set) {
	for entry, set := range t {
		t.Put(entry, change(entry, set))
	}
}

// Convert is Update for a change that is the same for every entry.
func (t Traffic) Convert(change func(bdd.Set) bdd.Set) {
	t.Update(func(_ facts.Entry, set bdd.Set) bdd.Set { return change(set) })
}

// Headers returns the packets of every entry together.
func (t Traffic) Headers(sets *bdd.Space) bdd.Set {
	all := bdd.Empty
	for _, set := range t {
		all = sets.Or(all, symbolic.OfAnyEntry(sets, set))
	}
	return all
}

// At returns the packets that come in by one port.
func (t Traffic) At(sets *bdd.Space, entry facts.Entry) bdd.Set {
	return sets.Or(t[entry], sets.Restrict(t[facts.Entry{Node: entry.Node, Port: facts.AnyEntry}], facts.EnteredAt(sets, entry.Port)))
}

// Lookup returns At as a function of the port alone.
func (t Traffic) Lookup(sets *bdd.Space) func(facts.Entry) bdd.Set {
	return func(entry facts.Entry) bdd.Set { return t.At(sets, entry) }
}

// Entries returns the entries that have packets, in order.
func (t Traffic) Entries() []facts.Entry { return slices.SortedFunc(maps.Keys(t), compareEnds) }

func compareEnds(a, b model.End) int {
	return cmp.Or(cmp.Compare(a.Node.Index, b.Node.Index), cmp.Compare(a.Port, b.Port))
}

// A Site is where and how something goes wrong. Symptoms of one site have, as far as a single state
// can tell, one cause.
type Site struct {
	Kind verdict.Kind
	// Doubted is the kind of finding that an unknown one would be, were it sure which rules stand.
	Doubted verdict.Kind
	Node    *model.Node
	Why     step.Why
	number  uint32
	Name    string
	// Policy is the rule of a policy that is broken.
	Policy breach
}

// A breach picks, among the paths of a packet that breaks a policy, those that show it.
type breach interface {
	BrokenBy(*engine.Path) bool
}

// EndSite returns the site of paths that end badly at a node. Both ends of a link have the same.
// EndSite returns the site of packets that end in one way at a node.
func EndSite(kind verdict.Kind, node *model.Node, end step.End) Site {
	switch end.Why {
	case step.DeadPort, step.DeadIngress:
		first := model.End{Node: node, Port: end.Number}
		if wire := node.Wires[end.Number]; wire != nil && len(wire.Peers) == 1 && compareEnds(wire.Peers[0], first) < 0 {
			first = wire.Peers[0]
		}
		return Site{Kind: kind, Node: first.Node, Why: step.DeadPort, number: first.Port}
	case step.LocalPort:
		return Site{Kind: kind, Node: node, Why: step.EdgePort}
	case step.NotModelled, step.NotDumped, step.TooComplex:
		return Site{Kind: kind, Node: node, Why: end.Why, Name: end.Name}
	}
	return Site{Kind: kind, Node: node, Why: end.Why}
}

// CycleSite returns the site of packets that go round some nodes.
func CycleSite(nodes []*model.Node) Site {
	return Site{Kind: verdict.KindLoop, Name: strings.Join(verdict.NamesOf(nodes), "\x00")}
}

func tieSite(node *model.Node, rule *model.Rule) Site {
	return Site{Kind: verdict.KindAmbiguous, Node: node, number: uint32(rule.Table)<<16 | uint32(rule.Priority)}
}

// Pinned reports whether a finding of this site ends when its packets go wrong elsewhere instead.
func (s Site) Pinned() bool { return s.Kind != verdict.KindLoop && s.Kind != verdict.KindBlackhole }

// Order returns a key by which sites sort alike in every run.
func (s Site) Order() string {
	index := -1
	if s.Node != nil {
		index = s.Node.Index
	}
	return fmt.Sprintf("%d %s %9d %3d %10d %s", slices.Index(verdict.Kinds, s.Kind), s.Doubted, index, s.Why, s.number, s.Name)
}

// A Symptom is the packets that go wrong at one site, in one state.
type Symptom struct {
	Site
	Nodes   []*model.Node
	Packets Traffic
}

// An Assessment is what one state does with the packets of some scopes.
type Assessment struct {
	Symptoms map[Site]*Symptom
	// Lapsed holds the packets that were delivered once, and now are not surely.
	Lapsed Traffic
	// Dropped holds those that were delivered until now, and that a rule drops.
	Dropped bdd.Set
	// Retired holds those whose destination has just been taken away.
	Retired bdd.Set
}

// NewAssessment returns one with no symptom.
func NewAssessment() *Assessment {
	return &Assessment{Symptoms: map[Site]*Symptom{}, Lapsed: Traffic{}}
}

func (a *Assessment) record(sets *bdd.Space, at Site, nodes []*model.Node, packets Traffic) {
	if len(packets) == 0 {
		return
	}
	s := a.Symptoms[at]
	if s == nil {
		s = &Symptom{Site: at, Packets: Traffic{}}
		a.Symptoms[at] = s
	}
	s.Nodes = verdict.Union(s.Nodes, nodes)
	s.Packets.Add(sets, packets)
}

// Absorb adds other, whose sets carry brings into this Space.
func (a *Assessment) Absorb(sets *bdd.Space, other *Assessment, carry func(bdd.Set) bdd.Set) {
	for _, s := range other.Symptoms {
		s.Packets.Convert(carry)
		a.record(sets, s.Site, s.Nodes, s.Packets)
	}
	other.Lapsed.Convert(carry)
	a.Lapsed.Add(sets, other.Lapsed)
	a.Dropped = sets.Or(a.Dropped, carry(other.Dropped))
	a.Retired = sets.Or(a.Retired, carry(other.Retired))
}

// Sorted returns the symptoms in the order of their sites.
func (a *Assessment) Sorted() []*Symptom {
	return slices.SortedFunc(maps.Values(a.Symptoms), func(a, b *Symptom) int { return strings.Compare(a.Order(), b.Order()) })
}

// HingesOnLinks reports whether a loss rests on which ports are edges and where hosts are, in a
// network that lacks links. The unknown finding that asks for those stands for it.
func HingesOnLinks(net *model.Network, at Site) bool {
	return (at.Why == step.Hairpin || at.Why == step.WrongHost) && len(at.Node.Wires) == 0 && trace.LacksLinks(net)
}
