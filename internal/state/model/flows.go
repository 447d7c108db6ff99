package model

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/med/med/internal/packet/flow"
)

// Apply makes an update as Open vSwitch would. An error says why a switch would refuse it, and then
// nothing has changed. The node keeps the update's matches and actions, which must not change.
func (n *Node) Apply(update flow.Update, origin Origin) ([]Change, error) {
	if n.Switch == nil {
		return nil, fmt.Errorf("%s is a router, and takes no OpenFlow update", n.Name)
	}
	e := switchEdit{edit: edit{node: n, origin: origin}, Switch: n.Switch}
	return e.finish(e.apply(update))
}

// Accept makes an update that the switch is known to have taken. Where Apply would refuse it, the
// switch knew better: it holds a group that was never seen, say.
func (n *Node) Accept(update flow.Update, origin Origin) []Change {
	e := switchEdit{edit: edit{node: n, origin: origin}, Switch: n.Switch, accepted: true}
	changes, _ := e.finish(e.apply(update)) // what still fails had nothing to act on
	return changes
}

type switchEdit struct {
	edit
	*Switch
	accepted bool
}

func (e *switchEdit) apply(update flow.Update) error {
	switch u := update.(type) {
	case *flow.FlowMod:
		return e.flowMod(u)
	case *flow.GroupMod:
		return e.groupMod(u)
	case *flow.MeterMod:
		return e.meterMod(u)
	case *flow.PortMod:
		return e.portMod(u)
	case *flow.TableMod:
		e.tableMod(u)
	case *flow.TLVMod:
		return e.tlvMod(u)
	}
	return nil
}

func (e *switchEdit) flowMod(m *flow.FlowMod) error {
	if m.Flags&flow.Emergency != 0 {
		return errors.New("the switch has no table for emergency flows")
	}
	if m.Command == flow.Delete || m.Command == flow.DeleteStrict {
		for _, r := range e.Selected(m) {
			swap(&e.edit, r, nil)
		}
		return nil
	}
	var selected []*Rule
	if m.Command != flow.Add {
		if selected = e.Selected(m); len(selected) == 0 && !m.AddsIfAbsent {
			return nil // and its actions are never looked at
		}
	}
	if err := e.checkActions(m.Actions); err != nil {
		return err
	}
	if len(selected) == 0 {
		return e.add(m.Rule)
	}
	for _, old := range selected {
		e.modify(old, m)
	}
	return nil
}

// checkActions refuses actions that name a group or meter which the switch lacks.
func (e *switchEdit) checkActions(actions []flow.Action) error {
	var err error
	flow.Walk(actions, func(action flow.Action) {
		switch a := action.(type) {
		case flow.ToGroup:
			if e.Groups[a.ID] == nil && !e.Config.GroupsUnknown {
				err = fmt.Errorf("group %d does not exist", a.ID)
				e.configure(func(c *SwitchConfig) { c.GroupsUnknown = true })
			}
		case flow.ToMeter:
			if e.Meters[a.ID] == nil && !e.Config.MetersUnknown {
				err = fmt.Errorf("meter %d does not exist", a.ID)
				e.configure(func(c *SwitchConfig) { c.MetersUnknown = true })
			}
		}
	})
	return e.refuse(err)
}

// refuse returns err, unless the switch is known to have taken the update.
func (e *switchEdit) refuse(err error) error {
	if e.accepted {
		return nil
	}
	return err
}

func (e *switchEdit) add(rule flow.Rule) error {
	if rule.Table == flow.TableAll {
		rule.Table = 0
	}
	old := e.Find(&rule)
	if t := e.Tables[rule.Table]; rule.Flags&flow.CheckOverlap != 0 && old == nil && t != nil && !e.accepted {
		for _, other := range t.Rules.Overlapping(rule.Match) {
			if other.Priority == rule.Priority {
				return fmt.Errorf("it asks for check_overlap, and overlaps another rule of priority %d in table %d", rule.Priority, rule.Table)
			}
		}
	}
	swap(&e.edit, old, e.newRule(rule))
	return nil
}

// newRule returns a rule whose timeouts start now.
func (e *edit) newRule(rule flow.Rule) *Rule {
	r := &Rule{Rule: rule, Origin: e.origin}
	r.Program, r.Actions = e.intern(rule.Actions)
	if rule.IdleTimeout != 0 || rule.HardTimeout != 0 {
		r.Expiry = &Expiry{Hard: after(e.origin.Time, rule.HardTimeout), Origin: e.origin}
		if rule.Flags&flow.SendRemoved == 0 { // otherwise the switch will tell
			r.Expiry.Doubt = after(e.origin.Time, rule.IdleTimeout)
		}
	}
	return r
}

// after returns when a timeout that starts at t ends, or zero for no timeout.
func after(t time.Time, seconds uint16) time.Time {
	if seconds == 0 {
		return time.Time{}
	}
	return t.Add(time.Duration(seconds) * time.Second)
}

// modify gives a rule new actions. In Open vSwitch that restarts its hard timeout, not its idle one.
func (e *switchEdit) modify(old *Rule, m *flow.FlowMod) {
	rule := old.Rule
	rule.Actions = m.Actions
	if m.SetsCookie {
		rule.Cookie = m.Cookie
	}
	r := e.newRule(rule)
	r.Older = true
	// A rule that might be gone stays in doubt, unless the message would have added it again.
	if !m.AddsIfAbsent || old.Uncertain == "" || old.Priority != m.Priority || !old.Match.Equal(m.Match) {
		r.Uncertain = old.Uncertain
		if old.Expiry != nil {
			r.Expiry.Doubt, r.Expiry.Origin = old.Expiry.Doubt, old.Expiry.Origin
		}
	}
	swap(&e.edit, old, r)
}

// Find returns the rule with the table, priority and match of like, or nil.
func (s *Switch) Find(like *flow.Rule) *Rule {
	if t := s.Tables[like.Table]; t != nil {
		for r := range t.Rules.Exactly(like.Match) {
			if r.Priority == like.Priority && r.Match.Equal(like.Match) {
				return r
			}
		}
	}
	return nil
}

// Selected returns the rules that a modify or a delete acts on.
func (s *Switch) Selected(m *flow.FlowMod) []*Rule {
	tables := s.Tables[:]
	if m.Table != flow.TableAll {
		tables = tables[m.Table : m.Table+1]
	}
	var selected []*Rule
	for id, t := range tables {
		switch {
		case t == nil:
		case m.Command == flow.ModifyStrict || m.Command == flow.DeleteStrict:
			like := flow.Rule{Table: m.Table, Priority: m.Priority, Match: m.Match}
			if m.Table == flow.TableAll {
				like.Table = uint8(id)
			}
			if r := s.Find(&like); r != nil {
				selected = append(selected, r)
			}
		default:
			selected = append(selected, t.Rules.Overlapping(m.Match)...)
		}
	}
	return slices.DeleteFunc(selected, func(r *Rule) bool { return !selects(m, r) })
}

func selects(m *flow.FlowMod, r *Rule) bool {
	if (r.Cookie^m.FilterCookie)&m.FilterCookieMask != 0 || !m.Match.Covers(r.Match) {
		return false
	}
	if m.Command == flow.Modify || m.Command == flow.ModifyStrict {
		return true
	}
	return (m.OutPort == flow.PortAny || r.has(func(a flow.Action) bool { return sendsTo(a, m.OutPort) })) &&
		(m.OutGroup == flow.GroupAny || r.has(func(a flow.Action) bool { return a == flow.ToGroup{ID: m.OutGroup} }))
}

func sendsTo(action flow.Action, port uint32) bool {
	switch a := action.(type) {
	case flow.Output:
		return a.Port == port
	case flow.Enqueue:
		return a.Port == port
	case flow.Controller:
		return port == flow.PortController
	}
	return false
}

// has reports whether some action of the rule, nested or not, passes a test.
func (r *Rule) has(test func(flow.Action) bool) bool {
	found := false
	flow.Walk(r.Actions, func(a flow.Action) { found = found || test(a) })
	return found
}

// All yields the switch's rules in no stated order. The switch must not change meanwhile.
func (s *Switch) All() iter.Seq[*Rule] {
	return func(yield func(*Rule) bool) {
		for _, t := range &s.Tables {
			if t == nil {
				continue
			}
			for r := range t.Rules.All() {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// Rules returns the switch's rules by table, then by falling priority, then by match.
func (s *Switch) Rules() []*Rule {
	return slices.SortedFunc(s.All(), func(a, b *Rule) int {
		if order := cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(b.Priority, a.Priority)); order != 0 {
			return order
		}
		return cmp.Or(slices.CompareFunc(a.Match.Terms, b.Match.Terms, func(x, y flow.Term) int {
			return cmp.Or(cmp.Compare(x.Word, y.Word), cmp.Compare(x.Value, y.Value), cmp.Compare(x.Mask, y.Mask))
		}), cmp.Compare(a.Origin.Event, b.Origin.Event))
	})
}

// Remove takes out a rule that the switch holds.
func (n *Node) Remove(r *Rule) []Change {
	e := edit{node: n}
	swap(&e, r, nil)
	return e.changes
}

// Doubt says why a rule that the switch holds may be gone. The rule keeps its Origin.
func (n *Node) Doubt(r *Rule, why string) []Change {
	e := edit{node: n}
	doubted := *r
	doubted.Uncertain = why
	swap(&e, r, &doubted)
	return e.changes
}
