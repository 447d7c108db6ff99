package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/netfilter"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/routing"
)

// A Stack is what steers a router's packets besides its links, routes and firewall. What is nil was
// not dumped.
type Stack struct {
	Sysctls    routing.Sysctls
	Forwarding []routing.Forwarding
	VLANs      []routing.PortVLAN
	Diversions []routing.Diversion
	// ByLink says that the sysctls may treat packets differently by the link that they come in by.
	ByLink bool
	Origin Origin
}

var noStack Stack

// Settings returns the router's Stack, which is empty if nothing of it was dumped.
func (r *Router) Settings() *Stack { return cmp.Or(r.Stack, &noStack) }

// Sysctls returns the settings that are known, which may be none.
func (r *Router) Sysctls() routing.Sysctls { return r.Settings().Sysctls }

// IgnoresLinkDown reports whether the kernel passes over the hops of a link that has no carrier.
func (r *Router) IgnoresLinkDown(ipv6 bool, link string) bool {
	return r.Sysctls().Greatest(ipv6, link, "ignore_routes_with_linkdown") != 0
}

// IsHost reports whether the router is known to forward nothing.
func (r *Router) IsHost() bool {
	for name, value := range r.Sysctls() {
		if value != 0 && strings.HasSuffix(name, "forwarding") {
			return false
		}
	}
	forwards, known := r.Sysctls()[routing.IPForward]
	return known && forwards == 0
}

func (e *routerEdit) changeStack(change func(*Stack)) {
	stack := *e.Settings()
	change(&stack)
	stack.Origin, stack.ByLink = e.origin, stack.Sysctls.ByLink()
	swap(&e.edit, e.Stack, &stack)
}

func (e *routerEdit) setSysctls(settings routing.Sysctls) {
	if old := e.Sysctls(); old == nil || len(old.Changes(settings)) > 0 {
		e.changeStack(func(s *Stack) { s.Sysctls = settings })
	}
}

func (e *routerEdit) putForwarding(f routing.Forwarding, deleted bool) {
	old := e.Settings().Forwarding
	if slices.Contains(old, f) != deleted {
		return
	}
	entries := slices.DeleteFunc(append([]routing.Forwarding{}, old...), f.Replaces)
	if !deleted {
		entries = append(entries, f)
	}
	e.changeStack(func(s *Stack) { s.Forwarding = entries })
}

// differs reports whether a dump lists other things than are held, in whatever order.
func differs[T comparable](held, dumped []T) bool {
	gone, come := difference(held, dumped)
	return dumped != nil && (held == nil || len(gone)+len(come) > 0)
}

func difference[T comparable](before, after []T) (gone, come []T) {
	lacking := func(list, other []T) []T {
		has := make(map[T]bool, len(other))
		for _, item := range other {
			has[item] = true
		}
		return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return has[item] })
	}
	return lacking(before, after), lacking(after, before)
}

func (e *routerEdit) loadStack(d *routing.Dump) {
	if d.Sysctls != nil {
		e.setSysctls(d.Sysctls)
	}
	if differs(e.Settings().Forwarding, d.Forwarding) {
		e.changeStack(func(s *Stack) { s.Forwarding = d.Forwarding })
	}
	if differs(e.Settings().VLANs, d.VLANs) {
		e.changeStack(func(s *Stack) { s.VLANs = d.VLANs })
	}
	if differs(e.Settings().Diversions, d.Diversions) {
		e.changeStack(func(s *Stack) { s.Diversions = d.Diversions })
	}
}

// A savedStack says which lists were dumped, since gob takes an empty one for nil.
type savedStack struct {
	Stack                                  Stack
	Sysctls, Forwarding, VLANs, Diversions bool
}

func (s *Stack) save() *savedStack {
	if s == nil {
		return nil
	}
	return &savedStack{*s, s.Sysctls != nil, s.Forwarding != nil, s.VLANs != nil, s.Diversions != nil}
}

func listed[T any](list []T, dumped bool) []T {
	if list == nil && dumped {
		return []T{}
	}
	return list
}

func (saved *savedStack) restore() *Stack {
	if saved == nil {
		return nil
	}
	s := saved.Stack
	if s.Sysctls == nil && saved.Sysctls {
		s.Sysctls = routing.Sysctls{}
	}
	s.Forwarding, s.VLANs, s.Diversions = listed(s.Forwarding, saved.Forwarding), listed(s.VLANs, saved.VLANs), listed(s.Diversions, saved.Diversions)
	return &s
}

// A Difference is a firewall rule, an element or a setting in its tool's words. Either side may be "".
type Difference struct{ Before, After string }

// Differences returns how two firewalls or two stacks differ, and nil for a change of anything else.
// What only one side has dumped counts as nothing, unless the other is nil.
func (c Change) Differences() []Difference {
	switch cmp.Or(c.New, c.Old).(type) {
	case *Firewall:
		before, _ := c.Old.(*Firewall)
		after, _ := c.New.(*Firewall)
		return firewallDifferences(before, after)
	case *Stack:
		before, _ := c.Old.(*Stack)
		after, _ := c.New.(*Stack)
		return cmp.Or(before, &noStack).differences(cmp.Or(after, &noStack))
	}
	return nil
}

// CompareRouters returns how two nodes differ in their firewalls, sysctls and links' settings, as far
// as those were dumped of both.
func CompareRouters(before, after *Node) (list []Difference) {
	a, b := before.Router, after.Router
	if a == nil || b == nil {
		return nil
	}
	if a.Firewall != nil && b.Firewall != nil || a.Firewall == nil && b.Firewall != nil && b.Firewall.Tools == nil {
		list = firewallDifferences(a.Firewall, b.Firewall)
	}
	if b.Stack != nil && (a.Stack != nil || b.Stack.Origin.Line != 0) {
		list = append(list, a.Settings().differences(b.Stack)...)
	}
	for _, name := range slices.Sorted(maps.Keys(b.Links)) {
		if old, now := a.Links[name], b.Links[name]; old != nil && old.Kind == now.Kind && (old.MTU == 0) == (now.MTU == 0) {
			if was, is := iproute.FormatLinkSettings(*old), iproute.FormatLinkSettings(*now); was != is {
				list = append(list, Difference{strings.TrimSpace("link " + name + " " + was), strings.TrimSpace("link " + name + " " + is)})
			}
		}
	}
	return list
}

func firewallDifferences(before, after *Firewall) (list []Difference) {
	for _, edit := range firewall.Compare(before.Text(), after.Text()) {
		var old *Section
		if before != nil {
			old = before.Find(edit.ID)
		}
		header := netfilter.FormatHeader(edit.ID, edit.Header)
		switch {
		case edit.Deletes && edit.Header != "ACCEPT":
			list = append(list, Difference{Before: header})
		case edit.Declares && old != nil:
			list = append(list, Difference{netfilter.FormatHeader(edit.ID, old.Header), header})
		case edit.Declares && edit.Header != "ACCEPT":
			list = append(list, Difference{After: header})
		}
		gone, come := edit.Differences()
		for _, at := range gone {
			list = append(list, Difference{Before: netfilter.FormatLine(edit.ID, edit.Removed[at])})
		}
		for _, at := range come {
			list = append(list, Difference{After: netfilter.FormatLine(edit.ID, edit.Added[at])})
		}
	}
	return list
}

func (s *Stack) differences(after *Stack) (list []Difference) {
	for _, name := range slices.Sorted(maps.Keys(after.Sysctls)) {
		if old, known := s.Sysctls.Value(name); known && old != after.Sysctls[name] || !known && after.Origin.Line != 0 {
			d := Difference{After: "sysctl " + iproute.FormatSysctl(routing.Sysctl{Name: name, Value: after.Sysctls[name]})}
			if known {
				d.Before = "sysctl " + iproute.FormatSysctl(routing.Sysctl{Name: name, Value: old})
			}
			list = append(list, d)
		}
	}
	list = appendDifferences(list, s.Forwarding, after.Forwarding, func(f routing.Forwarding) string { return "bridge fdb " + iproute.FormatForwarding(f) })
	list = appendDifferences(list, s.VLANs, after.VLANs, func(v routing.PortVLAN) string { return "bridge vlan " + iproute.FormatVLAN(v) })
	return appendDifferences(list, s.Diversions, after.Diversions, iproute.FormatDiversion)
}

func appendDifferences[T comparable](list []Difference, before, after []T, describe func(T) string) []Difference {
	if before == nil || after == nil {
		return list
	}
	gone, come := difference(before, after)
	for _, item := range gone {
		list = append(list, Difference{Before: describe(item)})
	}
	for _, item := range come {
		list = append(list, Difference{After: describe(item)})
	}
	return list
}

// Summarise puts differences on one line.
func Summarise(list []Difference) string {
	const most = 3
	var parts []string
	for _, d := range list[:min(len(list), most)] {
		parts = append(parts, cmp.Or(d.After, "removed: "+d.Before))
	}
	if len(list) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(list)-most))
	}
	return cmp.Or(strings.Join(parts, "; "), "nothing that steers packets")
}
