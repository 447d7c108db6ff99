package model

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/store/payload"
)

// A SwitchDump is what a switch said that it holds. A nil list was not dumped, and changes nothing;
// an empty one was, and held nothing.
type SwitchDump struct {
	Rules []HeldRule
	// Within, if set, says that Rules holds only what this delete would select.
	Within     *flow.FlowMod
	Groups     []flow.Group
	Meters     []flow.Meter
	Ports      []flow.Port
	Interfaces []payload.Interface
}

// A HeldRule is a rule that a switch said it holds.
type HeldRule struct {
	flow.Rule
	Age time.Duration // since it was added; negative if unknown
}

// Load makes a switch hold what a dump says, by the fewest changes: what is the same already keeps
// its Origin. A dump of all rules makes the switch present and known.
func (n *Node) Load(d *SwitchDump, origin Origin) []Change {
	e := switchEdit{edit: edit{node: n, origin: origin}, Switch: n.Switch, accepted: true}
	e.loadPorts(d.Ports, d.Interfaces)
	if d.Groups != nil {
		loadByKey(&e.edit, e.Groups, d.Groups, func(g *flow.Group) (uint32, *Group) { return g.ID, &Group{*g, origin} },
			func(a, b *Group) bool { return ofctl.GroupKey(&a.Group) == ofctl.GroupKey(&b.Group) })
		e.configure(func(c *SwitchConfig) { c.GroupsUnknown = false })
	}
	if d.Meters != nil {
		loadByKey(&e.edit, e.Meters, d.Meters, func(m *flow.Meter) (uint32, *flow.Meter) { return m.ID, new(*m) }, deepEqual)
		e.configure(func(c *SwitchConfig) { c.MetersUnknown = false })
	}
	if d.Rules != nil {
		e.loadRules(d)
	}
	return e.changes
}

func deepEqual[T any](a, b *T) bool { return reflect.DeepEqual(a, b) }

// loadByKey makes held hold the objects of a list and no others.
func loadByKey[K cmp.Ordered, D, T any](e *edit, held map[K]*T, list []D, object func(*D) (K, *T), same func(a, b *T) bool) {
	gone := maps.Clone(held)
	for i := range list {
		key, fresh := object(&list[i])
		if old := held[key]; old == nil || !same(old, fresh) {
			swap(e, old, fresh)
		}
		delete(gone, key)
	}
	for _, key := range slices.Sorted(maps.Keys(gone)) {
		swap(e, gone[key], nil)
	}
}

func (e *switchEdit) loadPorts(reports []flow.Port, interfaces []payload.Interface) {
	ports := maps.Clone(e.node.Ports)
	if reports != nil {
		clear(ports)
		var shown flow.PortState
		for _, report := range reports {
			shown |= report.State
		}
		for _, report := range reports {
			ports[report.Number] = new(e.node.reported(report))
			ports[report.Number].compare(shown, flow.Live|flow.Forwarding)
		}
		for _, number := range slices.Sorted(maps.Keys(e.node.Ports)) {
			if ports[number] == nil {
				swap(&e.edit, e.node.Ports[number], nil)
			}
		}
		e.setStatus(func(s *Status) { s.PortsListed = true })
	}
	described := make(map[string]payload.Interface, len(interfaces))
	for _, i := range interfaces {
		described[i.Name] = i
	}
	for number, name := range e.Config.PortNames { // the database may describe ports that only rules name
		if _, ok := described[name]; ok && ports[number] == nil && !e.node.Status.PortsListed {
			ports[number] = &Port{Port: flow.Port{Number: number, Name: name}}
		}
	}
	for _, number := range slices.Sorted(maps.Keys(ports)) {
		p := *ports[number]
		if i, exact := described[p.Name]; interfaces != nil {
			if !exact && len(p.Name) == flow.MaxPortName {
				i = withCutName(interfaces, p.Port)
			}
			if i.Works != p.Interface.Works {
				p.Dead = saysDown(&p.Port) && !i.Works
			}
			p.Interface = i
		}
		e.putPort(p)
	}
}

// withCutName returns the one interface that a port can be whose name OpenFlow has cut short.
func withCutName(interfaces []payload.Interface, port flow.Port) (found payload.Interface) {
	for _, i := range interfaces {
		if strings.HasPrefix(i.Name, port.Name) && cmp.Or(i.Number, port.Number) == port.Number {
			if found.Name != "" {
				return payload.Interface{}
			}
			found = i
		}
	}
	return found
}

func (e *switchEdit) loadRules(d *SwitchDump) {
	within := cmp.Or(d.Within, Everything())
	before := e.Selected(within)
	listed := make(map[*Rule]bool, len(before))
	e.interned, e.changes = map[actionList]program{}, slices.Grow(e.changes, max(0, len(d.Rules)-len(before))+1)
	for i := range d.Rules {
		held := &d.Rules[i]
		old := e.Find(&held.Rule)
		if old != nil {
			listed[old] = true
		}
		e.confirm(old, held)
		if d.Groups == nil || d.Meters == nil {
			e.noteUndumped(held.Actions, d)
		}
	}
	for _, r := range before {
		if !listed[r] {
			swap(&e.edit, r, nil)
		}
	}
	if SelectsEverything(within) {
		e.setStatus(func(s *Status) { s.Absent, s.Unknown = false, "" })
		e.configure((*SwitchConfig).Complete)
	}
}

// noteUndumped learns from a rule's actions that the switch has groups or meters that were not seen.
func (e *switchEdit) noteUndumped(actions []flow.Action, d *SwitchDump) {
	before := e.Config
	_ = e.checkActions(actions) // never refuses what the switch holds
	if e.Config != before {
		e.configure(func(c *SwitchConfig) {
			c.GroupsUnknown = c.GroupsUnknown && d.Groups == nil
			c.MetersUnknown = c.MetersUnknown && d.Meters == nil
		})
	}
}

// Hold takes a switch's word that it holds one rule. If that is no news, nothing changes.
func (n *Node) Hold(held *HeldRule, origin Origin) []Change {
	e := switchEdit{edit: edit{node: n, origin: origin}, Switch: n.Switch, accepted: true}
	e.noteUndumped(held.Actions, &SwitchDump{})
	e.confirm(e.Find(&held.Rule), held)
	return e.changes
}

// expiryLag is how long past its timeout a switch may still hold a rule.
const expiryLag = time.Second

func (e *switchEdit) confirm(old *Rule, held *HeldRule) {
	now := e.origin.Time
	if old != nil && SameRule(&old.Rule, &held.Rule) {
		if old.Uncertain == "" {
			return
		}
		r := *old
		r.Uncertain = ""
		if old.Expiry != nil && !old.Expiry.Doubt.IsZero() {
			r.Expiry = &Expiry{Doubt: after(now, r.IdleTimeout), Hard: old.Expiry.Hard, Origin: old.Expiry.Origin}
		}
		swap(&e.edit, old, &r)
		return
	}
	r := e.newRule(held.Rule)
	r.Older = true
	if r.HardTimeout != 0 {
		// The timeout ends no sooner than its length after the add, which a modify may have put off.
		earliest := r.Expiry.Hard.Add(-held.Age)
		if held.Age < 0 || !earliest.After(now) {
			earliest = now.Add(expiryLag)
		}
		if doubt := r.Expiry.Doubt; r.Flags&flow.SendRemoved == 0 && (doubt.IsZero() || earliest.Before(doubt)) {
			r.Expiry.Doubt = earliest
		}
	}
	swap(&e.edit, old, r)
}

// Everything returns the delete that selects every rule.
func Everything() *flow.FlowMod {
	return &flow.FlowMod{Command: flow.Delete, Rule: flow.Rule{Table: flow.TableAll}, OutPort: flow.PortAny, OutGroup: flow.GroupAny}
}

// SelectsEverything reports whether m is a delete that selects every rule.
func SelectsEverything(m *flow.FlowMod) bool {
	return m.Command == flow.Delete && m.Table == flow.TableAll && m.Match.Equal(flow.Match{}) &&
		m.FilterCookieMask == 0 && m.OutPort == flow.PortAny && m.OutGroup == flow.GroupAny && m.Flags&flow.Emergency == 0
}

// SameRule reports whether two rules are the same but for spelling, flags and importance, which
// some versions' dumps leave out.
func SameRule(a, b *flow.Rule) bool {
	return a.Table == b.Table && a.Priority == b.Priority && a.Cookie == b.Cookie && a.IdleTimeout == b.IdleTimeout &&
		a.HardTimeout == b.HardTimeout && a.Match.Equal(b.Match) && sameActions(a.Match, a.Actions, b.Actions)
}

// Dump returns all that a switch holds, with its rules in the order of Switch.Rules.
func (n *Node) Dump() *SwitchDump {
	s := n.Switch
	d := &SwitchDump{Rules: []HeldRule{}, Groups: []flow.Group{}, Meters: []flow.Meter{}, Ports: []flow.Port{}}
	for _, r := range s.Rules() {
		d.Rules = append(d.Rules, HeldRule{r.Rule, -1})
	}
	for _, id := range slices.Sorted(maps.Keys(s.Groups)) {
		d.Groups = append(d.Groups, s.Groups[id].Group)
	}
	for _, id := range slices.Sorted(maps.Keys(s.Meters)) {
		d.Meters = append(d.Meters, *s.Meters[id])
	}
	for _, number := range slices.Sorted(maps.Keys(n.Ports)) {
		p := n.Ports[number]
		if d.Ports = append(d.Ports, p.Port); p.Interface.Name != "" {
			d.Interfaces = append(d.Interfaces, p.Interface)
		}
	}
	return d
}

// Imitate makes a switch hold what a switch of another network does, origins and all.
func (n *Node) Imitate(other *Node) []Change {
	e := edit{node: n}
	for _, r := range n.Switch.Rules() {
		if other.Switch.Find(&r.Rule) == nil {
			swap(&e, r, nil)
		}
	}
	for _, r := range other.Switch.Rules() {
		twin := *r
		twin.Program, twin.Actions = n.network.programs.intern(r.Actions)
		if old := n.Switch.Find(&r.Rule); !deepEqual(old, &twin) {
			swap(&e, old, &twin)
		}
	}
	imitateAll(&e, n.Switch.Groups, other.Switch.Groups)
	imitateAll(&e, n.Switch.Meters, other.Switch.Meters)
	imitateAll(&e, n.Ports, other.Ports)
	e.configure(func(c *SwitchConfig) { *c = *other.Switch.Config })
	if *n.Status != *other.Status {
		swap(&e, n.Status, other.Status)
	}
	return e.changes
}

func imitateAll[T any](e *edit, held, wanted map[uint32]*T) {
	loadByKey(e, held, slices.Sorted(maps.Keys(wanted)), func(key *uint32) (uint32, *T) { return *key, wanted[*key] }, deepEqual)
}

// Respell gives a rule the actions that the switch really holds, if they are what it has reported
// in other words.
func (n *Node) Respell(rule *flow.Rule) []Change {
	old := n.Switch.Find(rule)
	if old == nil || !sameActions(old.Match, old.Actions, rule.Actions) {
		return nil
	}
	e, r := edit{node: n}, *old
	if r.Program, r.Actions = e.intern(rule.Actions); r.Program != old.Program {
		swap(&e, old, &r)
	}
	return e.changes
}

// ExpectNoWord says that the switch will not report that a rule has idled out, so that it comes into
// doubt when its timeout could first fire, or else just after now.
func (n *Node) ExpectNoWord(old *Rule, now time.Time) []Change {
	if old.IdleTimeout == 0 || old.Expiry == nil || !old.Expiry.Doubt.IsZero() {
		return nil
	}
	e, r, expiry := edit{node: n}, *old, *old.Expiry
	if expiry.Doubt = after(expiry.Origin.Time, r.IdleTimeout); !expiry.Doubt.After(now) {
		expiry.Doubt = now.Add(time.Microsecond)
	}
	r.Expiry = &expiry
	swap(&e, old, &r)
	return e.changes
}
