// Package tables compares what switches were told with what they hold and do.
package tables

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/diff"
	"github.com/med/med/internal/verdict/logical"
)

// Options say what the table checker leaves out. Each may be left zero.
type Options struct {
	// IgnoreCookies and IgnoreTimeouts take rules for the same that differ only in those.
	IgnoreCookies, IgnoreTimeouts bool
	// SkipTables and SkipCookies pass over the rules in those tables, or with those cookies.
	SkipTables  []int
	SkipCookies []uint64
}

// A TableReport says where switches do not hold, or do not do, what they were told.
type TableReport struct {
	Differences []TableDifference `json:"differences"`
	// Packets are those whose fate the differences change, from Before as told to After as held.
	Packets    []diff.FateChange `json:"packets"`
	Forwarding []Misforwarding   `json:"forwarding"`
	// OVN compares the chassis with OVN's databases, where the recording has those.
	OVN *logical.Audit `json:"ovn,omitempty"`
	// Tables and Samples count the dumps of switches, and the sampled packets, that were compared.
	Tables  int      `json:"tables"`
	Samples int      `json:"samples"`
	Notes   []string `json:"notes"`
	// Unknown names what could not be compared.
	Unknown []string `json:"unknown"`
}

// A TableDifference is a flow, a group or a meter that a switch does not hold as it was told.
type TableDifference struct {
	Node string `json:"node"`
	// Kind is "missing", "extra" or "altered".
	Kind string `json:"kind"`
	Told string `json:"told,omitempty"`
	Held string `json:"held,omitempty"`
	// Event is the one that told the switch, where that is known. At is when the difference was seen.
	Event uint64    `json:"event,omitempty"`
	At    time.Time `json:"at"`
}

// maxFateDiffs is how many differing dumps have their packets worked out.
const maxFateDiffs = 50

type tableChecker struct {
	Options
	report    TableReport
	fateDiffs int
	notes     map[string]bool
	unknown   map[string]bool
}

func newTableChecker(options Options) *tableChecker {
	return &tableChecker{
		Options: options, notes: map[string]bool{}, unknown: map[string]bool{},
		report: TableReport{Differences: []TableDifference{}, Packets: []diff.FateChange{}, Forwarding: []Misforwarding{}},
	}
}

func (c *tableChecker) finish() TableReport {
	c.report.Notes = append([]string{}, slices.Sorted(maps.Keys(c.notes))...)
	c.report.Unknown = append([]string{}, slices.Sorted(maps.Keys(c.unknown))...)
	return c.report
}

// Recording compares what each switch was told with the dumps within a recording, and the ports
// that sampled packets left by with those of the model. It reads up to a moment; zero is the end.
func Recording(ctx context.Context, recording *playback.Recording, until playback.Moment, options Options) (TableReport, error) {
	source := recording
	end, err := source.Resolve(until)
	if err != nil {
		return TableReport{}, err
	}
	c, player := newTableChecker(options), source.Begin()
	samples := newSampleChecker(player.Network)
	checked := map[*model.Node]bool{}
	for step, err := range player.Steps(ctx, end) {
		if err != nil {
			return TableReport{}, err
		}
		samples.changed(step)
		if step.Event.Kind == store.Sample && samples.check(&step.Event) {
			checked[step.Node] = true
			c.report.Samples++
		}
		switches := slices.DeleteFunc(slices.Clone(step.Compared), func(n *model.Node) bool { return n.Switch == nil })
		for _, node := range switches {
			checked[node] = true
		}
		if len(switches) == 0 {
			continue
		}
		c.report.Tables += len(switches)
		changes := slices.DeleteFunc(slices.Clone(step.Changes), func(ch model.Change) bool { return !slices.Contains(switches, ch.Node) })
		if err := c.corrected(ctx, player.Network, changes, step.Moment.Time); err != nil {
			return TableReport{}, err
		}
	}
	c.report.Forwarding = append(c.report.Forwarding, samples.finish()...)
	if err := c.compareWithOVN(ctx, recording, end); err != nil {
		return TableReport{}, err
	}
	if len(checked) == 0 && c.report.OVN == nil {
		c.unknown["the source has no later dump of a switch, and no sample that tells its output port, so there is nothing to compare with"] = true
	} else if len(checked) > 0 {
		c.noteUnchecked(player.Network, checked, "the source has no later dump or sample of")
	}
	return c.finish(), nil
}

func (c *tableChecker) compareWithOVN(ctx context.Context, recording *playback.Recording, at playback.Moment) (err error) {
	if c.report.OVN, err = logical.Compare(ctx, recording, at); c.report.OVN == nil {
		return err
	}
	for _, note := range c.report.OVN.Notes {
		c.notes[note] = true
	}
	for _, why := range c.report.OVN.Unknown {
		c.unknown[why] = true
	}
	if c.report.OVN.Bridges == 0 && c.report.OVN.Unknown == nil {
		c.unknown["the source has OVN's databases, but no flows of a chassis to compare with them"] = true
	}
	return err
}

func (c *tableChecker) noteUnchecked(net *model.Network, checked map[*model.Node]bool, why string) {
	var names []string
	for _, node := range verdict.Present(net) {
		if node.Switch != nil && !checked[node] {
			names = append(names, node.Name)
		}
	}
	if len(names) > 0 {
		c.notes[fmt.Sprintf("not checked: %s %s", why, verdict.Brief(names))] = true
	}
}

// Compare compares what the switches of one state were told with what those of another hold. It
// pairs switches by datapath id, or else by name, and takes links and ports from told.
func Compare(ctx context.Context, told, held *playback.State, options Options) (TableReport, error) {
	c, net, others := newTableChecker(options), told.Network().Clone(), held.Network()
	at := told.Moment().Time
	checked := map[*model.Node]bool{}
	var changes []model.Change
	for _, other := range switchesOf(others) {
		node := partner(net, other, len(switchesOf(others)) == 1)
		if node == nil {
			c.notes["not checked: the source has no switch like "+other.Name] = true
			continue
		}
		checked[node] = true
		if why := whyIncomparable(node, other); why != "" {
			c.unknown[node.Name+": "+why] = true
			continue
		}
		c.report.Tables++
		changes = append(changes, node.Load(c.dumpOf(node, other), model.Origin{Time: at})...)
	}
	if len(checked) == 0 {
		return TableReport{}, errors.New("the two have no switch in common, by datapath id or by name")
	}
	c.noteUnchecked(net, checked, "there is nothing to compare with for")
	err := c.corrected(ctx, net, changes, at)
	return c.finish(), err
}

func switchesOf(net *model.Network) []*model.Node {
	return slices.DeleteFunc(slices.Clone(verdict.Present(net)), func(n *model.Node) bool { return n.Switch == nil })
}

// partner returns the switch of net that other stands for. Two lone switches are partners by any name.
func partner(net *model.Network, other *model.Node, lone bool) *model.Node {
	switches := switchesOf(net)
	for _, node := range switches {
		if id := other.Switch.DatapathID; id != 0 && id == node.Switch.DatapathID {
			return node
		}
	}
	if node, err := net.Node(other.Name); err == nil && slices.Contains(switches, node) {
		return node
	}
	if lone && len(switches) == 1 {
		return switches[0]
	}
	return nil
}

func whyIncomparable(node, other *model.Node) string {
	if why := cmp.Or(node.WhyIncomplete(), other.WhyIncomplete()); why != "" {
		return why
	}
	a, b := node.Switch.Config, other.Switch.Config
	if len(a.PortNames)+len(b.PortNames) > 0 && !maps.Equal(a.PortNames, b.PortNames) {
		return "a dump names ports without their numbers; add the output of ovs-ofctl show"
	}
	return ""
}

// dumpOf returns the rules of other. If it has no groups or no meters, they may not have been dumped.
func (c *tableChecker) dumpOf(node, other *model.Node) *model.SwitchDump {
	d := other.Dump()
	d.Ports, d.Interfaces = nil, nil
	if len(d.Groups) == 0 || node.Switch.Config.GroupsUnknown {
		if len(d.Groups)+len(node.Switch.Groups) > 0 {
			c.notes["not checked: the groups of "+node.Name+", which one side does not list"] = true
		}
		d.Groups = nil
	}
	if len(d.Meters) == 0 || node.Switch.Config.MetersUnknown {
		if len(d.Meters)+len(node.Switch.Meters) > 0 {
			c.notes["not checked: the meters of "+node.Name+", which one side does not list"] = true
		}
		d.Meters = nil
	}
	return d
}

// corrected reports the changes by which a dump has just brought net from what was told to what is held.
func (c *tableChecker) corrected(ctx context.Context, net *model.Network, changes []model.Change, at time.Time) error {
	learnt := map[*model.Node][]uint8{}
	changes = slices.DeleteFunc(changes, func(change model.Change) bool { return !c.counts(change, at, learnt) })
	if len(changes) == 0 {
		return nil
	}
	for _, change := range changes {
		c.report.Differences = append(c.report.Differences, describeDifference(change, at))
	}
	if c.fateDiffs++; c.fateDiffs > maxFateDiffs {
		c.notes[fmt.Sprintf("the packets affected are given for the first %d dumps that differ", maxFateDiffs)] = true
		return nil
	}
	model.Undo(changes)
	told := net.Clone()
	model.Redo(changes)
	difference, err := diff.Networks(ctx, told, net)
	c.report.Packets = append(c.report.Packets, difference.Packets...)
	for _, why := range difference.Unknown {
		c.notes["more packets may be affected: "+why] = true
	}
	return err
}

func describeDifference(change model.Change, at time.Time) TableDifference {
	d := TableDifference{Node: change.Node.Name, Kind: "altered", At: at.UTC()}
	if change.Old == nil {
		d.Kind = "extra"
	} else {
		d.Told = cause.DescribeObject(change.Node, change.Old)
	}
	if change.New == nil {
		d.Kind = "missing"
	} else {
		d.Held = cause.DescribeObject(change.Node, change.New)
	}
	switch old := change.Old.(type) {
	case *model.Rule:
		d.Event = old.Origin.Event
	case *model.Group:
		d.Event = old.Origin.Event
	}
	return d
}

// expiryMargin is how far from its time a switch may act on a hard timeout.
const expiryMargin = 2 * time.Second

// counts reports whether a correction is the switch's failure. Learnt caches each node's learnt tables.
func (c *tableChecker) counts(change model.Change, at time.Time, learnt map[*model.Node][]uint8) bool {
	switch cmp.Or(change.Old, change.New).(type) {
	case *model.Group, *flow.Meter:
		return true
	case *model.Rule:
	default:
		return false
	}
	old, _ := change.Old.(*model.Rule)
	now, _ := change.New.(*model.Rule)
	if c.skips(old) || c.skips(now) {
		return false
	}
	rule := cmp.Or(old, now)
	if old != nil && now != nil && model.SameRule(c.compared(old), c.compared(now)) {
		return false
	}
	if _, ok := learnt[change.Node]; !ok {
		learnt[change.Node] = learntTables(change.Node)
	}
	if (old == nil || old.Older) && slices.Contains(learnt[change.Node], rule.Table) {
		c.notes[fmt.Sprintf("not checked: what %s learns by itself in table %d", change.Node.Name, rule.Table)] = true
		return false
	}
	expiring := rule.Expiry != nil && !rule.Expiry.Hard.IsZero() && rule.Expiry.Hard.Sub(at) < expiryMargin
	if now == nil && old.Uncertain != "" && old.Expiry != nil || (old == nil || now == nil) && expiring {
		c.notes["not counted: rules that came or went as their timeouts allow"] = true
		return false
	}
	return true
}

func (c *tableChecker) skips(r *model.Rule) bool {
	return r != nil && (slices.Contains(c.SkipTables, int(r.Table)) || slices.Contains(c.SkipCookies, r.Cookie))
}

// compared returns a rule without what is to be ignored.
func (c *tableChecker) compared(r *model.Rule) *flow.Rule {
	rule := r.Rule
	if c.IgnoreCookies {
		rule.Cookie = 0
	}
	if c.IgnoreTimeouts {
		rule.IdleTimeout, rule.HardTimeout = 0, 0
	}
	return &rule
}

func learntTables(node *model.Node) (tables []uint8) {
	for rule := range node.Switch.All() {
		flow.Walk(rule.Actions, func(a flow.Action) {
			if learn, ok := a.(flow.Learn); ok && !slices.Contains(tables, learn.Table) {
				tables = append(tables, learn.Table)
			}
		})
	}
	return tables
}
