package diff

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/scope"
)

// counterpart returns the node of net that stands for one of another network, or nil.
func counterpart(net *model.Network, node *model.Node) *model.Node {
	for _, other := range net.Nodes {
		if other.Name == node.Name && !other.Status.Absent && (other.Switch == nil) == (node.Switch == nil) {
			return other
		}
	}
	return nil
}

// A holding is something that a node holds, with what it does in words that ignore mere spelling.
type holding struct {
	object any
	effect func() string
}

// holdings returns what a node holds, by keys under which no two can stand together.
func holdings(node *model.Node) map[string]holding {
	held := map[string]holding{}
	add := func(object any, effect func() string, key ...any) {
		held[fmt.Sprintln(key...)] = holding{object, effect}
	}
	plain := func(object any, key ...any) {
		add(object, func() string { return cause.DescribeObject(node, object) }, key...)
	}
	for number, wire := range node.Wires {
		plain(wire, "wire", node.PortID(number))
	}
	for number, port := range node.Ports {
		add(port, func() string { return fmt.Sprint(port.Dead, port.Config&^flow.PortDown) }, "port", node.PortID(number))
	}
	if router := node.Router; router != nil {
		ranks := map[string]int{}
		for _, route := range router.Routes() {
			if key := fmt.Sprintln(cmp.Or(route.TableName, fmt.Sprint(route.Table)), route.Dst, route.From, route.TOS, route.Metric); !route.Implied {
				plain(route, "route", key, ranks[key])
				ranks[key]++
			}
		}
		for id, nexthop := range router.Nexthops {
			plain(nexthop, "nexthop", id)
		}
		for _, address := range router.Addresses {
			plain(address, "address", address.Link, address.Prefix)
		}
		for _, rule := range router.Policy.Rules {
			add(rule, func() string { return "" }, "rule", rule.IPv6, iproute.FormatRule(rule))
		}
		return held
	}
	for rule := range node.Switch.All() {
		add(rule, func() string { return ofctl.ActionsKey(rule.Match, rule.Actions) }, "flow", rule.Table, rule.Priority, ofctl.MatchKey(rule.Match))
	}
	for id, group := range node.Switch.Groups {
		add(group, func() string { return ofctl.GroupKey(&group.Group) }, "group", id)
	}
	for id, meter := range node.Switch.Meters {
		plain(meter, "meter", id)
	}
	return held
}

// listedIn reports whether the lack of an object in the other node means that it is not there,
// and not just that such objects were never listed.
func listedIn(object any, other *model.Node) bool {
	switch object.(type) {
	case *model.Port:
		return other.Status.PortsListed
	case *routing.Address:
		return other.Status.AddressesListed
	case *model.Group:
		return !other.Switch.Config.GroupsUnknown
	case *flow.Meter:
		return !other.Switch.Config.MetersUnknown
	}
	return true
}

// compareNodes returns what differs between the nodes, and the packets that this can affect.
func (d *differ) compareNodes() (rules []RuleChange, scopes []flow.Match) {
	rules, narrow := []RuleChange{}, true
	before, after := d.engines[0].Network, d.engines[1].Network
	for _, node := range verdict.Present(before) {
		if counterpart(after, node) == nil {
			rules, narrow = append(rules, RuleChange{Node: node.Name, Before: "the node"}), false
		}
	}
	var touches [2][]scope.Touch
	for _, node := range verdict.Present(after) {
		old := counterpart(before, node)
		if old == nil {
			rules, narrow = append(rules, RuleChange{Node: node.Name, After: "the node"}), false
			continue
		}
		if why := cmp.Or(old.WhyIncomplete(), node.WhyIncomplete()); why != "" {
			d.unknown[node.Name+": "+why] = true
			continue
		}
		for _, change := range differences(old, node) {
			described := RuleChange{Node: node.Name}
			for side, object := range [...]any{change.Old, change.New} {
				if holder := [...]*model.Node{old, node}[side]; object != nil {
					*[...]*string{&described.Before, &described.After}[side] = cause.DescribeObject(holder, object)
					var ok bool
					touches[side], ok = scope.AppendTouches(touches[side], []model.Change{{Node: holder, Old: object}})
					narrow = narrow && ok
				}
			}
			rules = append(rules, described)
		}
		for _, difference := range model.CompareRouters(old, node) {
			rules, narrow = append(rules, RuleChange{Node: node.Name, Before: difference.Before, After: difference.After}), false
		}
		narrow = narrow && old.Status.MissToController == node.Status.MissToController && setAlike(old, node)
	}
	if len(rules) == 0 && narrow {
		return rules, nil
	}
	if !narrow {
		return rules, scope.Everything
	}
	// Either network may rewrite a packet on its way to a rule that differs.
	all := slices.Concat(touches[0], touches[1])
	for i := range all {
		all[i].Match = d.engines[0].Scope(all[i].Match, nil)
	}
	return rules, scope.AppendScopes(nil, d.engines[1].Facts, all)
}

func differences(before, after *model.Node) (changes []model.Change) {
	old, now := holdings(before), holdings(after)
	keys := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(now))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		a, b := old[key], now[key]
		switch {
		case a.object == nil && !listedIn(b.object, before), b.object == nil && !listedIn(a.object, after):
		case a.object == nil || b.object == nil || a.effect() != b.effect():
			changes = append(changes, model.Change{Node: after, Old: a.object, New: b.object})
		}
	}
	return changes
}

// setAlike reports whether two states of a node agree in the settings that no rule shows.
func setAlike(old, now *model.Node) bool {
	if old.Switch == nil || now.Switch == nil {
		return true
	}
	for number, port := range now.Ports {
		if before := old.Ports[number]; before != nil && !scope.ConfiguredAlike(before, port) {
			return false
		}
	}
	a, b := old.Switch.Config, now.Switch.Config
	return a.FailedOpen == b.FailedOpen && a.Fragments == b.Fragments && a.Miss == b.Miss && reflect.DeepEqual(a.Bridge, b.Bridge)
}
