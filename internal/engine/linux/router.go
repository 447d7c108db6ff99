// Package linux does with packets what the Linux kernel does.
package linux

import (
	"cmp"
	"slices"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

// A Router runs packets through a Linux node.
type Router struct{ *step.Run }

// vrfRule is the rule that the kernel adds with its first VRF.
var vrfRule = routing.Rule{Priority: 1000, L3mdev: true}

// maxVRFs bounds how often a packet may be routed from one VRF into another.
const maxVRFs = 8

// A lookup is what a router knows of a packet besides its header.
type lookup struct {
	in   string        // the interface, or "lo" for the router's own packets
	vrf  *routing.Link // nil outside a VRF
	ipv6 bool
	vrfs int // how many it has been routed into
}

// Route runs t through a router.
func (r *Router) Route(t *step.Thread) {
	r.Assume(r.At.Node, step.NoFirewall, "")
	t.By = facts.ByIP
	if r.At.Port == facts.OwnPackets {
		r.routeIP(t, lookup{in: "lo"})
		return
	}
	r.ReadInPort = r.ReadInPort || r.Of(r.At.Node).Layered || facts.Switched(r.At.Node, r.At.Port)
	r.receive(t, r.At.Node.PortID(r.At.Port), facts.Switched(r.At.Node, r.At.Port))
}

// discard ends the packets of t that are in set, and returns the others.
func (r *Router) discard(t *step.Thread, set bdd.Set, what string) *step.Thread {
	discarded, rest := r.Split(t, set)
	if discarded != nil {
		r.Finish(discarded, step.End{Why: step.NotForwarded, Name: what})
	}
	return rest
}

func (r *Router) routeIP(t *step.Thread, l lookup) {
	if r.At.Port != facts.OwnPackets {
		if t = r.discard(t, t.Packet.MeetingAny(r.Sets, symbolic.Martians), "a loopback or unspecified destination"); t == nil {
			return
		}
	}
	for _, family := range [...]flow.Field{flow.IPDst, flow.IPv6Dst} {
		var packets *step.Thread
		if packets, t = r.Split(t, r.Holding(t, family)); packets != nil {
			l.ipv6 = family == flow.IPv6Dst
			r.applyPolicy(packets, l, r.policy(l))
		}
		if t == nil {
			return
		}
	}
	r.Finish(t, step.End{Why: step.NotForwarded, Name: "it is not an IP packet"})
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
	r.Finish(t, step.End{Why: step.NoRoute, Excused: t.Packet.Guessed})
}

// applyRule returns the packets that go on to the next rule.
func (r *Router) applyRule(t *step.Thread, l lookup, rule *routing.Rule, later []routing.Rule) *step.Thread {
	switch {
	case rule.Opaque != "":
		r.Finish(t, step.End{Why: step.NotModelled, Name: "the ip rule selector " + rule.Opaque})
	case rule.Action == routing.RuleGoto:
		target := slices.IndexFunc(later, func(other routing.Rule) bool { return other.IPv6 == l.ipv6 && other.Priority == rule.Goto })
		if target < 0 {
			return t
		}
		r.applyPolicy(t, l, later[target:])
	case rule.Action != routing.RuleLookup:
		r.Finish(t, step.End{Why: step.DropRoute, Name: "the rule " + iproute.FormatRule(*rule)})
	case rule.L3mdev:
		return r.routeBy(t, l, rule, l.vrf.Table)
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
	set := bdd.Empty
	for first, last := uint64(ports[0]), uint64(ports[1]); first <= last; {
		size := uint64(1)
		for first%(2*size) == 0 && first+2*size-1 <= last {
			size *= 2
		}
		set = r.Sets.Or(set, t.Packet.Meeting(r.Sets, symbolic.Matching(f, first, ^(size-1)).Terms))
		first += size
	}
	return r.Sets.And(set, r.WithPorts(t))
}

// follow does what a route says.
func (r *Router) follow(t *step.Thread, l lookup, effect routed) {
	switch {
	case effect.kind == routing.Local || effect.kind == routing.Anycast:
		r.Finish(t, step.End{Why: step.OwnAddress})
		return
	case refuses(effect.kind):
		r.Finish(t, step.End{Why: step.DropRoute, Name: "a route of type " + string(effect.kind)})
		return
	case effect.kind != routing.Unicast:
		r.Finish(t, step.End{Why: step.NotForwarded, Name: "a " + string(effect.kind) + " destination"})
		return
	}
	if t = r.discard(t, t.Packet.MeetingAny(r.Sets, symbolic.LinkScoped), "a multicast or link-local destination"); t == nil {
		return
	}
	if r.At.Port != facts.OwnPackets && l.vrfs == 0 && !r.Lower(t, flow.IPTTL) {
		r.Finish(t, step.End{Why: step.Expired})
		return
	}
	hops := effect.hops
	if len(hops) > 1 {
		r.Assume(r.At.Node, step.HashUnknown, "")
	}
	r.Choose(t, len(hops), func(i int) string { return describeHop(hops[i]) }, func(t *step.Thread, i int) {
		switch link := r.At.Node.Router.Links[hops[i].Link]; {
		case hops[i].Encap != "":
			r.Finish(t, step.End{Why: step.NotModelled, Name: "the next hop with " + hops[i].Encap})
		case link != nil && link.Kind == "vrf" && l.vrfs >= maxVRFs:
			r.Finish(t, step.End{Why: step.NoRoute})
		case link != nil && link.Kind == "vrf" && (l.vrf == nil || l.vrf.Name != link.Name):
			inner := lookup{in: link.Name, vrf: link, ipv6: l.ipv6, vrfs: l.vrfs + 1}
			r.applyPolicy(t, inner, r.policy(inner))
		default:
			t.ToGateway = hops[i].Via.IsValid() || t.ByDefault
			r.emit(t, hops[i], hops[i].Link)
		}
	})
}

func describeHop(hop routing.Hop) string {
	if hop.Via.IsValid() {
		return "via " + hop.Via.String() + " dev " + hop.Link
	}
	return "dev " + hop.Link
}
