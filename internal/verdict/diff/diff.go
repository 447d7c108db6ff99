// Package diff compares two states of a network: their rules, and what becomes of each packet.
package diff

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/failure"
	"github.com/med/med/internal/verdict/symptom"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// A Difference is what sets two states apart.
type Difference struct {
	// Logical holds the changes in OVN's databases, where both states have them.
	Logical []ovn.Change `json:"logical,omitempty"`
	Rules   []RuleChange `json:"rules"`
	// Opened holds the connections that work only afterwards, and Closed those that work only before.
	Opened  []verdict.Impact `json:"opened"`
	Closed  []verdict.Impact `json:"closed"`
	Packets []FateChange     `json:"packets"`
	// LostSpares holds the connections that still work, by fewer paths.
	LostSpares []failure.LostSpare `json:"lost_spares,omitempty"`
	Notes      []string            `json:"notes"`
	// Unknown names what could not be compared. Unless it is empty, the states may differ in more.
	Unknown []string `json:"unknown"`
}

// A RuleChange is a flow, group, route, port or link that differs. Before is empty for an addition,
// and After for a removal.
type RuleChange struct {
	Node   string `json:"node"`
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

// A FateChange is some packets that met one fate and now meet another.
type FateChange struct {
	Destinations []netip.Prefix `json:"destinations"`
	// Match is as in a [Finding].
	Match string `json:"match,omitempty"`
	// From names the hosts, or else the ports, where they enter.
	From []string `json:"from"`
	// Before and After are the witness's fate in words.
	Before string `json:"before"`
	After  string `json:"after"`
	// Rule is where the witness now takes another way, if it meets a rule there.
	Rule    *verdict.NodeRule `json:"rule"`
	Witness struct {
		Node   string         `json:"node"`
		Packet network.Packet `json:"packet"`
	} `json:"witness"`
}

// maxFateChanges is how many changes of fate are told apart. Any others count with the last.
const maxFateChanges = 1000

// States returns the rules that differ between two states, which may be of different recordings, and
// the packets whose outcome, exit port or final header does. Nodes are paired by name.
func States(ctx context.Context, before, after *playback.State) (Difference, error) {
	d := newDiffer()
	difference, err := d.compare(ctx, before.Network(), after.Network())
	if err == nil && (len(difference.Rules) > 0 || len(before.Faults())+len(after.Faults()) > 0) {
		err = d.compareConnections(ctx, before, after, &difference)
	}
	difference.Logical = ovn.Diff(before.Network().OVN, after.Network().OVN)
	if err == nil && len(difference.Rules) > 0 {
		var notes []string
		difference.LostSpares, notes, err = failure.LostSpares(ctx, before, after)
		difference.Notes = append(difference.Notes, notes...)
	}
	return difference, err
}

// A differ compares two networks. Its arrays hold the one before and the one after.
type differ struct {
	engines [2]*engine.Engine
	graphs  [2]symptom.Assessor
	groups  map[string]*fateGroup
	unknown map[string]bool
}

// A fateGroup is the packets that have one pair of fates.
type fateGroup struct {
	packets symptom.Traffic // by the entries after
	order   int
}

func newDiffer() *differ { return &differ{groups: map[string]*fateGroup{}, unknown: map[string]bool{}} }

// Networks is States for bare networks, and leaves connections out.
func Networks(ctx context.Context, before, after *model.Network) (Difference, error) {
	return newDiffer().compare(ctx, before, after)
}

func (d *differ) compare(ctx context.Context, before, after *model.Network) (Difference, error) {
	if len(before.Nodes) == 1 && len(after.Nodes) == 1 {
		// A single dump file names its node after itself, and the two files' names differ.
		before = before.Clone()
		before.Nodes[0].Name = after.Nodes[0].Name
	}
	for i, net := range [...]*model.Network{before, after} {
		d.engines[i] = engine.New(facts.New(net))
		d.engines[i].Sets = d.engines[0].Sets
	}
	result := Difference{Packets: []FateChange{}, Opened: []verdict.Impact{}, Closed: []verdict.Impact{}}
	var scopes []flow.Match
	result.Rules, scopes = d.compareNodes()
	err := bdd.Guard(func() {
		for _, scope := range scopes {
			for _, cut := range d.engines[1].Slices(scope) {
				if ctx.Err() == nil {
					d.compareFates(cut)
				}
			}
		}
		var minor []FateChange
		for _, group := range slices.SortedFunc(maps.Values(d.groups), func(a, b *fateGroup) int { return a.order - b.order }) {
			if change, matters := d.describe(group); matters {
				result.Packets = append(result.Packets, change)
			} else {
				minor = append(minor, change)
			}
		}
		result.Packets = append(result.Packets, minor...)
	})
	if err != nil {
		d.unknown["the packets' fates were not compared: "+err.Error()] = true
	}
	d.engines[1].AssumeAlso(d.engines[0])
	result.Notes = trace.AssumptionNotes(d.engines[1].Assumed)
	result.Unknown = append([]string{}, slices.Sorted(maps.Keys(d.unknown))...)
	return result, ctx.Err()
}

// entries pairs the ports where packets enter in both networks.
func (d *differ) entries() (pairs [2][]facts.Entry) {
	earlier := map[string]facts.Entry{}
	for _, entry := range d.engines[0].Entries() {
		earlier[entry.String()] = entry
	}
	for _, entry := range d.engines[1].Entries() {
		twin, ok := earlier[entry.String()]
		if node := counterpart(d.engines[0].Network, entry.Node); !ok && node != nil && !node.Status.PortsListed && node.Switch != nil {
			// Where ports were never listed, each state has just those that its own rules name.
			twin, ok = facts.Entry{Node: node, Port: entry.Port}, node.Wires[entry.Port] == nil
		}
		if ok {
			pairs[0], pairs[1] = append(pairs[0], twin), append(pairs[1], entry)
		}
		delete(earlier, entry.String())
	}
	for _, name := range slices.Sorted(maps.Keys(earlier)) {
		entry := earlier[name]
		if node := counterpart(d.engines[1].Network, entry.Node); node != nil && !node.Status.PortsListed && node.Switch != nil && node.Wires[entry.Port] == nil {
			pairs[0], pairs[1] = append(pairs[0], entry), append(pairs[1], facts.Entry{Node: node, Port: entry.Port})
		}
	}
	return pairs
}

func (d *differ) compareFates(scope flow.Match) {
	sets, entries := d.engines[0].Sets, d.entries()
	var looping [2]graph.Answer
	for side := range d.graphs {
		g := &d.graphs[side]
		g.ExploreFrom(d.engines[side], scope, entries[side])
		looping[side] = g.Looping()
		for v, exit := range g.Ends(nil, func(_ *graph.Vertex, exit *step.Exit) bool { return exit.Outcome() == step.Unknown }) {
			d.unknown[v.At().Node.Name+": "+exit.Reason(v.At().Node)] = true
		}
	}
	within := sets.And(symbolic.SetOf(sets, scope), d.graphs[0].Possible())
	for i, entry := range entries[1] {
		var fates [2]graph.Fates
		for side := range fates {
			g := &d.graphs[side]
			fates[side] = g.FatesFrom(g.Starts[i], bdd.Full, looping[side]).Map(func(set bdd.Set) bdd.Set { return sets.Sometimes(set, symbolic.FirstWorld) })
		}
		for rest := sets.And(fates[0].Differing(sets, fates[1]), within); rest != bdd.Empty; {
			key, alike := classify(sets, fates, rest)
			if d.groups[key] == nil && len(d.groups) >= maxFateChanges {
				key, alike = "", rest
			}
			if d.groups[key] == nil {
				d.groups[key] = &fateGroup{symptom.Traffic{}, len(d.groups)}
			}
			d.groups[key].packets.Add(sets, symptom.Traffic{entry: alike})
			rest = sets.Minus(rest, alike)
		}
	}
}

// classify names the fates, before and after, of the least packet of a set, and returns those of
// the set that share them.
func classify(sets *bdd.Space, fates [2]graph.Fates, set bdd.Set) (key string, alike bdd.Set) {
	packet := sets.Least(set)
	var names []string
	for side, all := range fates {
		for fate := range all {
			if meeting := all.Packets(sets, fate); sets.Holds(meeting, packet) {
				names, set = append(names, fmt.Sprint(side, fate)), sets.And(set, meeting)
			} else {
				set = sets.Minus(set, meeting)
			}
		}
	}
	slices.Sort(names)
	return strings.Join(names, "\x00"), set
}

// describe also reports whether the packets are delivered or loop on either side. Others merely end
// unseen in another way.
func (d *differ) describe(group *fateGroup) (change FateChange, matters bool) {
	e, entries := d.engines[1], group.packets.Entries()
	headers := group.packets.Headers(e.Sets)
	change = FateChange{Destinations: symbolic.Destinations(e.Sets, headers), Match: symptom.SharedMatch(e.Sets, headers)}
	for _, entry := range entries {
		name := entry.String()
		if hosts := e.HostsAt(entry); len(hosts) > 0 {
			name = hosts[0].Name
		} else if entry.Node.Router != nil && entry.Port == facts.OwnPackets {
			name = entry.Node.Name
		}
		change.From = append(change.From, name)
	}
	now := symptom.PickWitness(e, group.packets, nil)
	then := now
	if then.At.Node = counterpart(d.engines[0].Network, now.At.Node); then.At.Node.Router != nil && now.At.Port != facts.OwnPackets {
		then.At.Port = then.At.Node.Router.PortNumbers[now.At.Node.PortID(now.At.Port)]
	}
	change.Witness.Node, change.Witness.Packet = now.At.Node.Name, now.Text()
	before, after := then.Follow(d.engines[0]), now.Follow(e)
	change.Before, change.After = describeFates(before, false), describeFates(after, false)
	if change.Before == change.After {
		change.Before, change.After = describeFates(before, true), describeFates(after, true)
	}
	change.Rule = turningRule(before, after)
	return change, slices.ContainsFunc(slices.Concat(before, after), func(path engine.Path) bool {
		return path.Outcome() == step.Delivered || path.Outcome() == step.Loop
	})
}

func describeFates(paths []engine.Path, headers bool) string {
	var fates []string
	for i := range paths {
		path := trace.DescribePath(&paths[i])
		last := path.Hops[len(path.Hops)-1]
		fate := map[trace.Outcome]string{
			trace.Delivered: "delivered at ", trace.Dropped: "dropped at ", trace.Blackhole: "lost at ",
			trace.Controller: "sent to the controller by ", trace.Unknown: "unknown from ",
		}[path.Outcome] + last.Node
		if path.Outcome == trace.Loop {
			fate = "looping round " + trace.DescribeWay(trace.CycleOf(&paths[i]))
		} else if path.Outcome == trace.Delivered && last.OutPort != nil {
			fate += ":" + *last.OutPort
		} else if path.Outcome == trace.Blackhole || path.Outcome == trace.Unknown {
			fate += " (" + path.Reason + ")"
		}
		if headers {
			fate += " as " + string(path.Packet)
		}
		fates = append(fates, fate)
	}
	slices.Sort(fates)
	return verdict.Brief(slices.Compact(fates))
}

// turningRule returns the first rule that a packet meets now and did not before, or else its last.
func turningRule(before, after []engine.Path) *verdict.NodeRule {
	met := map[[2]string]bool{}
	var last *verdict.NodeRule
	for side, paths := range [...][]engine.Path{before, after} {
		for _, path := range paths {
			for _, hop := range path.Hops {
				for _, rule := range trace.DescribeHop(hop).Rules {
					if key := [2]string{hop.Node.Name, rule.Text}; side == 0 {
						met[key] = true
					} else if last = (&verdict.NodeRule{Node: hop.Node.Name, Rule: rule}); !met[key] {
						return cmp.Or(dropping(path), last)
					}
				}
			}
		}
	}
	return last
}

// dropping returns the rule that drops a path's packet, if one does.
func dropping(path engine.Path) *verdict.NodeRule {
	if guilty := trace.LastUse(path.Last()); path.Outcome() == step.Dropped && guilty != nil {
		rule, _ := trace.RuleOf(guilty[0].Use)
		return &verdict.NodeRule{Node: guilty[0].Node.Name, Rule: rule}
	}
	return nil
}
