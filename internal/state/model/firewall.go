package model

import (
	"cmp"
	"maps"
	"slices"

	"github.com/med/med/internal/codec/netfilter"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/network"
)

// A Firewall is all of a router's chains and sets. A transaction swaps it for another, which shares
// the sections that stay. Its methods take nil for one that was not dumped.
type Firewall struct {
	// Tools have listed their rules, and Lacks are known to have some that they did not list.
	Tools, Lacks []firewall.Tool
	Sections     []*Section
	// Hooked has the chains of each hook in the order that the kernel runs them.
	Hooked [firewall.Hooks][]*Section
	Uses
	Origin Origin

	byID map[firewall.ID]*Section
}

// Uses says what some rule of a firewall needs.
type Uses struct {
	Connections, ConnectionMarks, BridgePorts bool
	// Written has the fields that rules may rewrite, in no order.
	Written []flow.Field
}

// A Section is a chain or a set, as text and lowered.
type Section struct {
	firewall.Section
	Chain *firewall.Chain
	Set   *firewall.Set
	// Origin is that of the header, and Origins has one for each of a chain's rules.
	Origin  Origin
	Origins []Origin

	uses Uses
}

// A FirewallRule is a rule of a chain or, at the place past the last, its policy.
type FirewallRule struct {
	*Section
	Place int
}

// Origin returns what put the rule there.
func (r *FirewallRule) Origin() Origin {
	if r.Place < len(r.Origins) {
		return r.Origins[r.Place]
	}
	return r.Section.Origin
}

// Describe returns the rule in the public packages' words: as the command that adds it.
func (r *FirewallRule) Describe() network.Rule {
	text := netfilter.FormatHeader(r.ID, r.Header)
	if r.Place < len(r.Lines) {
		text = netfilter.FormatLine(r.ID, r.Lines[r.Place])
	}
	return network.Rule{Priority: r.Place + 1, Text: text, Event: r.Origin().Event, Chain: r.String()}
}

// DescribeRules returns the rules of every chain, each followed by its policy.
func (f *Firewall) DescribeRules() []network.Rule {
	rules := []network.Rule{}
	for _, s := range cmp.Or(f, &Firewall{}).Sections {
		for place := 0; s.Chain != nil && (place < len(s.Lines) || place == len(s.Lines) && s.Chain.Hook != firewall.NoHook); place++ {
			rules = append(rules, (&FirewallRule{s, place}).Describe())
		}
	}
	return rules
}

// Find returns a section, or nil.
func (f *Firewall) Find(id firewall.ID) *Section { return f.byID[id] }

// Size returns the number of rules and elements.
func (f *Firewall) Size() (size int) {
	if f != nil {
		for _, s := range f.Sections {
			size += len(s.Lines)
		}
	}
	return size
}

// Text returns the sections as their tools print them.
func (f *Firewall) Text() []firewall.Section {
	if f == nil {
		return nil
	}
	sections := make([]firewall.Section, len(f.Sections))
	for i, s := range f.Sections {
		sections[i] = s.Section
	}
	return sections
}

// Dump returns what would load this firewall.
func (f *Firewall) Dump() *firewall.Dump {
	if f == nil {
		return nil
	}
	return &firewall.Dump{Tools: f.Tools, Lacks: f.Lacks, Sections: f.Text()}
}

func newSection(text firewall.Section, origin Origin, origins []Origin) *Section {
	s := &Section{Section: text, Origin: origin, Origins: origins}
	s.Chain, s.Set, _ = netfilter.Lower(&s.Section) // what cannot be read is unknown to the packets that reach it
	if s.Chain == nil {
		return s
	}
	for _, rule := range s.Chain.Rules {
		for i := range rule.Ops {
			s.uses.note(&rule.Ops[i])
		}
	}
	return s
}

func (u *Uses) note(op *firewall.Op) {
	read := func(key firewall.Key) {
		marks := key.Input == firewall.Header && key.Field == flow.CTMark
		u.ConnectionMarks = u.ConnectionMarks || marks
		u.Connections = u.Connections || marks || key.Input == firewall.Original || key.Input >= firewall.State && key.Input <= firewall.Direction
		u.BridgePorts = u.BridgePorts || key.Input == firewall.InPort || key.Input == firewall.OutPort
	}
	for _, key := range op.Keys {
		read(key)
	}
	switch {
	case op.Verb == firewall.Assign:
		read(op.Target)
		read(op.Source)
		u.add(Uses{Written: []flow.Field{op.Target.Field}})
	case op.Verb >= firewall.DNAT:
		u.add(translating)
	}
}

var translating = Uses{Connections: true, Written: []flow.Field{flow.IPSrc, flow.IPDst, flow.IPv6Src, flow.IPv6Dst, flow.TCPSrc, flow.TCPDst}}

func (u *Uses) add(other Uses) {
	u.Connections, u.ConnectionMarks = u.Connections || other.Connections, u.ConnectionMarks || other.ConnectionMarks
	u.BridgePorts = u.BridgePorts || other.BridgePorts
	for _, field := range other.Written {
		if !slices.Contains(u.Written, field) {
			u.Written = append(u.Written, field)
		}
	}
}

// index works out all that follows from the sections.
func (f *Firewall) index() *Firewall {
	f.byID = make(map[firewall.ID]*Section, len(f.Sections))
	for _, s := range f.Sections {
		f.byID[s.ID] = s
	}
	// Of two chains with one priority, the newer goes first.
	for _, s := range slices.Backward(f.Sections) {
		if f.add(s.uses); s.Chain == nil || s.Chain.Hook == firewall.NoHook || len(s.Lines) == 0 && !s.Chain.Drops {
			continue
		}
		if table := f.byID[firewall.ID{Tool: s.Tool, Table: s.Table, Kind: firewall.KindTable}]; table == nil || !netfilter.Dormant(&table.Section) {
			f.Hooked[s.Chain.Hook] = append(f.Hooked[s.Chain.Hook], s)
		}
	}
	for _, chains := range f.Hooked {
		slices.SortStableFunc(chains, func(a, b *Section) int {
			return cmp.Or(cmp.Compare(a.Chain.Turn(), b.Chain.Turn()), cmp.Compare(a.Chain.Priority, b.Chain.Priority))
		})
	}
	return f
}

func (e *routerEdit) loadFirewall(d *firewall.Dump) {
	if d == nil {
		return
	}
	edits := firewall.Compare(e.Firewall.Text(), d.Sections)
	if old := e.Firewall; old == nil || len(edits) > 0 || !slices.Equal(old.Tools, d.Tools) || !slices.Equal(old.Lacks, d.Lacks) {
		e.editFirewall(edits, d)
	}
}

// editFirewall makes one transaction. listed is the dump that it comes from, if any.
func (e *routerEdit) editFirewall(edits []firewall.Edit, listed *firewall.Dump) {
	if len(edits) == 0 && listed == nil {
		return
	}
	old := cmp.Or(e.Firewall, &Firewall{})
	f := &Firewall{Tools: old.Tools, Lacks: old.Lacks, Sections: slices.Clone(old.Sections), Origin: e.origin}
	if listed != nil {
		f.Tools, f.Lacks = listed.Tools, listed.Lacks
	}
	edited := make(map[firewall.ID]*Section, len(edits))
	for i := range edits {
		edit := &edits[i]
		held, again := edited[edit.ID]
		if !again {
			held = old.byID[edit.ID]
		}
		if edited[edit.ID] = nil; !edit.Deletes {
			edited[edit.ID] = e.editSection(cmp.Or(held, &Section{}), edit)
		}
		if !again && held == nil && !edit.Deletes {
			f.Sections = append(f.Sections, edited[edit.ID])
		}
	}
	for i, s := range f.Sections {
		if now, ok := edited[s.ID]; ok {
			f.Sections[i] = now
		}
	}
	f.Sections = slices.DeleteFunc(f.Sections, func(s *Section) bool { return s == nil })
	swap(&e.edit, e.Firewall, f.index())
}

// editSection returns a section after an edit. A rule that was there before keeps its origin.
func (e *routerEdit) editSection(old *Section, edit *firewall.Edit) *Section {
	text := firewall.Section{ID: edit.ID, Header: edit.Header, Lines: edit.Apply(old.Lines)}
	origin := old.Origin
	if edit.Declares {
		origin = e.origin
	}
	if edit.Kind != firewall.KindChain {
		return newSection(text, e.origin, nil)
	}
	earlier := make(map[string]Origin, len(old.Lines))
	for i, line := range old.Lines {
		earlier[line] = old.Origins[i]
	}
	origins := make([]Origin, len(text.Lines))
	for i, line := range text.Lines {
		var held bool
		if origins[i], held = earlier[line]; !held {
			origins[i] = e.origin
		}
	}
	return newSection(text, origin, origins)
}

// A savedFirewall holds only the text, which is lowered again.
type savedFirewall struct {
	Dump    firewall.Dump
	Origin  Origin
	Origins []Origin // the distinct ones
	Places  []int    // in Origins, of each section's own and then those of its rules
}

func (f *Firewall) save() *savedFirewall {
	if f == nil {
		return nil
	}
	saved, places := &savedFirewall{Dump: *f.Dump(), Origin: f.Origin}, map[Origin]int{}
	for _, s := range f.Sections {
		for _, origin := range append([]Origin{s.Origin}, s.Origins...) {
			if _, ok := places[origin]; !ok {
				places[origin] = len(places)
			}
			saved.Places = append(saved.Places, places[origin])
		}
	}
	saved.Origins = slices.SortedFunc(maps.Keys(places), func(a, b Origin) int { return places[a] - places[b] })
	return saved
}

func (saved *savedFirewall) restore() *Firewall {
	if saved == nil {
		return nil
	}
	f, places := &Firewall{Tools: saved.Dump.Tools, Lacks: saved.Dump.Lacks, Origin: saved.Origin}, saved.Places
	next := func() (origin Origin) {
		if len(places) > 0 && uint(places[0]) < uint(len(saved.Origins)) {
			origin, places = saved.Origins[places[0]], places[1:]
		}
		return origin
	}
	for _, text := range saved.Dump.Sections {
		origin := next()
		var origins []Origin
		for i := 0; i < len(text.Lines) && text.Kind == firewall.KindChain; i++ {
			origins = append(origins, next())
		}
		f.Sections = append(f.Sections, newSection(text, origin, origins))
	}
	return f.index()
}
