package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict/races"
)

// expect writes the checks that a node holds what the model says, in the form that the prelude compares.
func (s *script) expect(n *model.Node, r *races.Rollout) {
	s.at(n)
	s.expectLinks(n, r)
	if n.Router != nil {
		s.expectRouting(n, r)
		return
	}
	var flows, groups []string
	for _, rule := range n.Switch.Rules() {
		flows = append(flows, ofctl.FormatRule(&rule.Rule))
	}
	s.check(flows, "flows")
	for _, id := range slices.Sorted(maps.Keys(n.Switch.Groups)) {
		groups = append(groups, ofctl.FormatGroup(&n.Switch.Groups[id].Group))
	}
	if len(r.Before.Nodes[n.Index].Switch.Groups)+len(r.After.Nodes[n.Index].Switch.Groups) > 0 {
		s.check(groups, "groups")
	}
}

// check calls a function with lines as its input. None of them can be the bare word that ends those.
func (s *script) check(lines []string, function string, args ...string) {
	fmt.Fprintf(s, "\t%s <<'END'\n", s.command(function, args...))
	for _, line := range lines {
		s.vet(line)
		s.WriteString(line + "\n")
	}
	s.WriteString("END\n")
}

// expectLinks checks the ports that lead to other nodes, but for the links that the change itself sets.
func (s *script) expectLinks(n *model.Node, r *races.Rollout) {
	isSet := func(at model.End) bool {
		before, after := r.Before.Nodes[at.Node.Index].Ports[at.Port], r.After.Nodes[at.Node.Index].Ports[at.Port]
		return before != nil && after != nil && before.Dead != after.Dead
	}
	var names, states []string
	for _, number := range slices.Sorted(maps.Keys(n.Wires)) {
		port := n.Ports[number]
		if port == nil || number == flow.PortLocal || isSet(model.End{Node: n, Port: number}) || slices.ContainsFunc(n.Wires[number].Peers, isSet) || port.Interface.Works {
			continue
		}
		names = append(names, n.PortID(number))
		states = append(states, n.PortID(number)+map[bool]string{false: " up", true: " down"}[port.Dead])
	}
	if names != nil {
		s.check(states, map[bool]string{true: "ports", false: "links"}[n.Switch != nil], names...)
	}
}

// A table is the routes of one family in one routing table, as ip takes those.
type table struct{ family, name string }

func familyFlag(ipv6 bool) string { return map[bool]string{false: "-4", true: "-6"}[ipv6] }

func tableOf(route *model.Route) table {
	return table{familyFlag(route.Dst.Addr().Is6()), cmp.Or(route.TableName, fmt.Sprint(route.Table))}
}

// expectRouting checks the tables that have routes before or after, since a source may lack the others.
func (s *script) expectRouting(n *model.Node, r *races.Rollout) {
	tables := map[table][]string{}
	for _, w := range []*model.Network{r.Before, r.After} {
		for route := range w.Nodes[n.Index].Router.All() {
			if route.Table != routing.TableLocal {
				tables[tableOf(route)] = nil
			}
		}
	}
	for _, route := range n.Router.Routes() {
		if route.Table != routing.TableLocal && !route.Implied && route.Protocol != "kernel" {
			tables[tableOf(route)] = append(tables[tableOf(route)], describeRoute(route))
		}
	}
	for _, t := range slices.SortedFunc(maps.Keys(tables), func(a, b table) int { return strings.Compare(a.family+a.name, b.family+b.name) }) {
		s.check(tables[t], "routes", t.family, t.name)
	}
	if r.Before.Nodes[n.Index].Router.Policy.Origin == (model.Origin{}) { // its rules were not dumped
		return
	}
	rules := map[string][]string{}
	for _, rule := range n.Router.Policy.Rules {
		rules[familyFlag(rule.IPv6)] = append(rules[familyFlag(rule.IPv6)], describeRule(rule))
	}
	for _, family := range slices.Sorted(maps.Keys(rules)) {
		s.check(rules[family], "rules", family)
	}
}

// routeTypes are in the kernel's order, from 1.
var routeTypes = []routing.RouteType{
	routing.Unicast, routing.Local, routing.Broadcast, routing.Anycast, routing.Multicast,
	routing.Blackhole, routing.Unreachable, routing.Prohibit, routing.Throw,
}

func describeRoute(route *model.Route) string {
	text := describePrefix(route.Dst)
	if route.Dst.Bits() == 0 {
		text = "default"
	}
	if route.Type != routing.Unicast {
		return fmt.Sprintf("%s type %d metric %d", text, 1+slices.Index(routeTypes, route.Type), route.Metric)
	}
	for _, hop := range route.Hops {
		if hop.Via.IsValid() {
			text += " via " + hop.Via.WithZone("").String()
		}
		text += " dev " + hop.Link
	}
	return fmt.Sprint(text, " metric ", route.Metric)
}

func describeRule(rule routing.Rule) string {
	text := fmt.Sprint(rule.Priority, ":")
	if rule.From.Bits() > 0 {
		text += " from " + describePrefix(rule.From)
	}
	if rule.To.Bits() > 0 {
		text += " to " + describePrefix(rule.To)
	}
	if rule.In != "" {
		text += " iif " + rule.In
	}
	return text
}

func describePrefix(p netip.Prefix) string {
	if p.IsSingleIP() {
		return p.Addr().String()
	}
	return p.String()
}
