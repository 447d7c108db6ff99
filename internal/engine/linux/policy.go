package linux

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

// vrfRule is the rule that the kernel adds with its first VRF.
var vrfRule = routing.Rule{Priority: 1000, L3mdev: true}

// A lookup is what a router knows of a packet besides its header, as it looks for a route.
type lookup struct {
	in   string        // the interface, or "lo" for the router's own packets
	vrf  *routing.Link // nil outside a VRF
	ipv6 bool
	vrfs int // how many it has been routed into

	way *transit
	// rerouted says that the packet is the router's own, and has been through the hook Output.
	rerouted bool
	// found, if not nil, takes the routes in place of following them. A routed of no route is a failure.
	found func(*step.Thread, routed)
}

// end ends packets that no route takes.
func (r *Router) end(t *step.Thread, l lookup, end step.End) {
	if l.found != nil {
		l.found(t, routed{kind: routing.Unreachable})
	} else {
		r.Finish(t, end)
	}
}

func (r *Router) policy(l lookup) []routing.Rule {
	rules := r.At.Node.Router.Policy.Rules
	if l.vrf == nil || slices.ContainsFunc(rules, func(rule routing.Rule) bool { return rule.L3mdev && rule.IPv6 == l.ipv6 }) {
		return rules
	}
	added := vrfRule
	added.IPv6 = l.ipv6
	rules = append(slices.Clone(rules), added)
	slices.SortStableFunc(rules, func(a, b routing.Rule) int { return cmp.Compare(a.Priority, b.Priority) })
	return rules
}

// applyPolicy tries rules in order until each of t's packets has a route.
func (r *Router) applyPolicy(t *step.Thread, l lookup, rules []routing.Rule) {
	for i := range rules {
		rule := &rules[i]
		if rule.IPv6 != l.ipv6 || rule.Action == routing.RuleNop {
			continue
		}
		var selected *step.Thread
		if selected, t = r.Split(t, r.selectedBy(t, l, rule)); selected == nil {
			continue
		}
		if undecided := r.applyRule(selected, l, rule, rules[i+1:]); undecided != nil && t != nil {
			t.Set = r.Sets.Or(t.Set, undecided.Set)
		} else if undecided != nil {
			t = undecided
		}
		if t == nil {
			return
		}
	}
	r.end(t, l, step.End{Why: step.NoRoute, Excused: t.Packet.Guessed})
}

// applyRule returns the packets that go on to the next rule.
func (r *Router) applyRule(t *step.Thread, l lookup, rule *routing.Rule, later []routing.Rule) *step.Thread {
	switch {
	case rule.Opaque != "":
		r.end(t, l, step.End{Why: step.NotModelled, Name: "the ip rule selector " + rule.Opaque})
	case rule.Action == routing.RuleGoto:
		target := slices.IndexFunc(later, func(other routing.Rule) bool { return other.IPv6 == l.ipv6 && other.Priority == rule.Goto })
		if target < 0 {
			return t
		}
		r.applyPolicy(t, l, later[target:])
	case rule.Action != routing.RuleLookup:
		r.end(t, l, step.End{Why: step.DropRoute, Name: "the rule " + iproute.FormatRule(*rule)})
	case rule.L3mdev:
		return r.routeBy(t, l, rule, l.vrf.Table)
	case r.neverDumped(rule):
		r.Reads.AllRoutes = true
		r.end(t, l, step.End{Why: step.NotModelled, Name: fmt.Sprintf(`ip rule %d, as its table %s was not dumped: give "ip route show table all"`,
			rule.Priority, cmp.Or(rule.TableName, fmt.Sprint(rule.Table)))})
	case rule.Table == routing.TableLocal && !l.ipv6 && r.hasDefaultRules(0):
		return r.routeByMerged(t, l, rule)
	default:
		return r.routeBy(t, l, rule, rule.Table)
	}
	return nil
}

// selectedBy returns the packets that a rule selects. With an opaque selector, those that it may.
func (r *Router) selectedBy(t *step.Thread, l lookup, rule *routing.Rule) bdd.Set {
	if rule.L3mdev && l.vrf == nil {
		return bdd.Empty
	}
	var m flow.Match
	if rule.From.Bits() > 0 {
		symbolic.Narrow(&m, rule.From, false)
	}
	if rule.To.Bits() > 0 {
		symbolic.Narrow(&m, rule.To, true)
	}
	if rule.TOS != 0 {
		// IPv4 compares only the three bits of the old type of service.
		m.Set(flow.IPTOS, flow.Uint(uint64(rule.TOS)), flow.Uint(map[bool]uint64{false: 0x1c, true: 0xfc}[l.ipv6]))
	}
	if rule.Proto != 0 {
		m.SetExact(flow.IPProto, flow.Uint(uint64(rule.Proto)))
	}
	m.Set(flow.PktMark, flow.Uint(uint64(rule.Mark)), flow.Uint(uint64(rule.MarkMask)))
	set := t.Packet.Meeting(r.Sets, m.Terms)
	set = r.Sets.And(set, r.portWithin(t, flow.TCPSrc, rule.SrcPorts))
	set = r.Sets.And(set, r.portWithin(t, flow.TCPDst, rule.DstPorts))
	if rule.In != "" {
		r.ReadInPort = true
		set = r.Sets.And(set, symbolic.Truth(rule.In == l.in || l.vrf != nil && rule.In == l.vrf.Name))
	}
	// Only a socket that is bound to an interface gives a packet an oif before it is routed.
	set = r.Sets.And(set, symbolic.Truth(rule.Out == ""))
	switch {
	case rule.Not && rule.Opaque != "":
		return bdd.Full
	case rule.Not:
		return r.Sets.Not(set)
	}
	return set
}

// portWithin returns the packets whose transport port lies in a range, or all for a zero range.
func (r *Router) portWithin(t *step.Thread, f flow.Field, ports [2]uint16) bdd.Set {
	if ports == [2]uint16{} {
		return bdd.Full
	}
	within := firewall.Between(uint64(ports[0]), uint64(ports[1]))
	return r.Sets.And(fieldWithin(r.Sets, t.Packet, &firewall.Key{Field: f}, &within), r.WithPorts(t))
}

// neverDumped reports whether a rule looks up a table of which nothing is known. A dump of all tables
// is told by its local routes.
func (r *Router) neverDumped(rule *routing.Rule) bool {
	router := r.At.Node.Router
	if table := router.Tables[rule.Table]; table != nil || rule.Table >= routing.TableDefault && rule.Table <= routing.TableLocal {
		return false
	}
	return router.Tables[routing.TableMain] != nil && !router.DumpedAllTables() && router.Policy.Origin.Line == 0
}

// hasDefaultRules reports whether the IPv4 rules are those that the kernel starts with, but for the first few.
func (r *Router) hasDefaultRules(missing int) bool {
	wanted := []uint32{routing.TableLocal, routing.TableMain, routing.TableDefault}[missing:]
	for _, rule := range r.At.Node.Router.Policy.Rules {
		if rule.IPv6 {
			break
		}
		rule.Extra, rule.Priority = "", 0
		if len(wanted) == 0 || rule != (routing.Rule{Table: wanted[0]}) {
			return false
		}
		wanted = wanted[1:]
	}
	return len(wanted) == 0
}

// routeByMerged routes by the table local, where no rule was ever added. The kernel then keeps that
// table and main as one, so a longer prefix in main wins over a local route for a whole subnet.
func (r *Router) routeByMerged(t *step.Thread, l lookup, rule *routing.Rule) *step.Thread {
	local, main := r.At.Node.Router.Tables[routing.TableLocal], r.At.Node.Router.Tables[routing.TableMain]
	if local == nil || main == nil {
		return r.routeBy(t, l, rule, rule.Table)
	}
	longer := bdd.Empty
	for _, wide := range local.AppendMeeting(nil, &t.Packet.Value, &t.Packet.Free) {
		if wide.Dst.IsSingleIP() || !wide.Dst.Addr().Is4() || wide.Dst.Addr().IsLoopback() {
			continue
		}
		for _, route := range main.Overlapping(wide.Match) {
			if route.Dst.Bits() <= wide.Dst.Bits() {
				continue
			}
			set := t.Packet.Meeting(r.Sets, route.Match.Terms)
			for _, narrow := range local.Overlapping(route.Match) {
				if narrow.Dst.Bits() >= route.Dst.Bits() {
					set = r.Sets.Minus(set, t.Packet.Meeting(r.Sets, narrow.Match.Terms))
				}
			}
			longer = r.Sets.Or(longer, set)
		}
	}
	passing, t := r.Split(t, longer)
	if t != nil {
		t = r.routeBy(t, l, rule, rule.Table)
	}
	if t != nil && passing != nil {
		t.Set = r.Sets.Or(t.Set, passing.Set)
	}
	return cmp.Or(t, passing)
}
