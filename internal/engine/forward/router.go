package forward

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// OwnPackets is the input port of the packets that a router itself sends.
const OwnPackets = flow.PortLocal

// vrfRule is the rule that the kernel adds with its first VRF.
var vrfRule = routing.Rule{Priority: 1000, L3mdev: true}

// maxVRFs bounds how often a packet may be routed from one VRF into another.
const maxVRFs = 8

// The destinations that a router takes in but never forwards, and those that it discards at once.
var (
	linkScoped = prefixMatches("224.0.0.0/4", "255.255.255.255/32", "ff00::/8", "fe80::/10")
	martians   = prefixMatches("0.0.0.0/32", "127.0.0.0/8", "::/127")
)

func addressField(addr netip.Addr, dst bool) flow.Field {
	switch {
	case addr.Is4() && dst:
		return flow.IPDst
	case addr.Is4():
		return flow.IPSrc
	case dst:
		return flow.IPv6Dst
	}
	return flow.IPv6Src
}

// Narrow restricts m to the IP packets whose destination, or else source, lies in a prefix.
func Narrow(m *flow.Match, prefix netip.Prefix, dst bool) {
	addr := prefix.Addr()
	field := addressField(addr, dst)
	ethType, _ := field.Info().Needs.Ways()[0].Get(flow.EthType)
	m.SetExact(flow.EthType, ethType)
	m.Set(field, flow.FromBytes(addr.AsSlice()), flow.Ones(prefix.Bits()).Shl(addr.BitLen()-prefix.Bits()))
}

func bound(prefix netip.Prefix) flow.Match {
	var m flow.Match
	Narrow(&m, prefix, true)
	return m
}

func single(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

func prefixMatches(prefixes ...string) (matches []flow.Match) {
	for _, prefix := range prefixes {
		matches = append(matches, bound(netip.MustParsePrefix(prefix)))
	}
	return matches
}

// A lookup is what a router knows of a packet besides its header.
type lookup struct {
	in   string        // the interface, or "lo" for the router's own packets
	vrf  *routing.Link // nil outside a VRF
	ipv6 bool
	vrfs int // how many it has been routed into
}

// route runs t through a router.
func (r *run) route(t *thread) {
	r.assume(r.at.node, NoFirewall, "")
	t.by = byIP
	if r.at.port == OwnPackets {
		r.routeIP(t, lookup{in: "lo"})
		return
	}
	r.readInPort = r.readInPort || r.of(r.at.node).layered || switched(r.at.node, r.at.port)
	r.receive(t, r.at.node.PortID(r.at.port), switched(r.at.node, r.at.port))
}

// discard ends the packets of t that are in set, and returns the others.
func (r *run) discard(t *thread, set bdd.Set, what string) *thread {
	discarded, rest := r.split(t, set)
	if discarded != nil {
		r.finish(discarded, End{Why: NotForwarded, Name: what})
	}
	return rest
}

func (r *run) routeIP(t *thread, l lookup) {
	if r.at.port != OwnPackets {
		if t = r.discard(t, t.packet.meetingAny(r.Sets, martians), "a loopback or unspecified destination"); t == nil {
			return
		}
	}
	for _, family := range [...]flow.Field{flow.IPDst, flow.IPv6Dst} {
		var packets *thread
		if packets, t = r.split(t, r.holding(t, family)); packets != nil {
			l.ipv6 = family == flow.IPv6Dst
			r.applyPolicy(packets, l, r.policy(l))
		}
		if t == nil {
			return
		}
	}
	r.finish(t, End{Why: NotForwarded, Name: "it is not an IP packet"})
}

func (r *run) policy(l lookup) []routing.Rule {
	rules := r.at.node.Router.Policy.Rules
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
func (r *run) applyPolicy(t *thread, l lookup, rules []routing.Rule) {
	for i := range rules {
		rule := &rules[i]
		if rule.IPv6 != l.ipv6 || rule.Action == routing.RuleNop {
			continue
		}
		var selected *thread
		if selected, t = r.split(t, r.selectedBy(t, l, rule)); selected == nil {
			continue
		}
		if undecided := r.applyRule(selected, l, rule, rules[i+1:]); undecided != nil && t != nil {
			t.set = r.Sets.Or(t.set, undecided.set)
		} else if undecided != nil {
			t = undecided
		}
		if t == nil {
			return
		}
	}
	r.finish(t, End{Why: NoRoute, Excused: t.packet.guessed})
}

// applyRule returns the packets that go on to the next rule.
func (r *run) applyRule(t *thread, l lookup, rule *routing.Rule, later []routing.Rule) *thread {
	switch {
	case rule.Opaque != "":
		r.finish(t, End{Why: NotModelled, Name: "the ip rule selector " + rule.Opaque})
	case rule.Action == routing.RuleGoto:
		target := slices.IndexFunc(later, func(other routing.Rule) bool { return other.IPv6 == l.ipv6 && other.Priority == rule.Goto })
		if target < 0 {
			return t
		}
		r.applyPolicy(t, l, later[target:])
	case rule.Action != routing.RuleLookup:
		r.finish(t, End{Why: DropRoute, Name: "the rule " + iproute.FormatRule(*rule)})
	case rule.L3mdev:
		return r.routeBy(t, l, rule, l.vrf.Table)
	default:
		return r.routeBy(t, l, rule, rule.Table)
	}
	return nil
}

// selectedBy returns the packets that a rule selects. With an opaque selector, those that it may.
func (r *run) selectedBy(t *thread, l lookup, rule *routing.Rule) bdd.Set {
	if rule.L3mdev && l.vrf == nil {
		return bdd.Empty
	}
	var m flow.Match
	if rule.From.Bits() > 0 {
		Narrow(&m, rule.From, false)
	}
	if rule.To.Bits() > 0 {
		Narrow(&m, rule.To, true)
	}
	if rule.TOS != 0 {
		// IPv4 compares only the three bits of the old type of service.
		m.Set(flow.IPTOS, flow.Uint(uint64(rule.TOS)), flow.Uint(map[bool]uint64{false: 0x1c, true: 0xfc}[l.ipv6]))
	}
	if rule.Proto != 0 {
		m.SetExact(flow.IPProto, flow.Uint(uint64(rule.Proto)))
	}
	m.Set(flow.PktMark, flow.Uint(uint64(rule.Mark)), flow.Uint(uint64(rule.MarkMask)))
	set := t.packet.meeting(r.Sets, m.Terms)
	set = r.Sets.And(set, r.portWithin(t, flow.TCPSrc, rule.SrcPorts))
	set = r.Sets.And(set, r.portWithin(t, flow.TCPDst, rule.DstPorts))
	if rule.In != "" {
		r.readInPort = true
		set = r.Sets.And(set, truth(rule.In == l.in || l.vrf != nil && rule.In == l.vrf.Name))
	}
	// Only a socket that is bound to an interface gives a packet an oif before it is routed.
	set = r.Sets.And(set, truth(rule.Out == ""))
	switch {
	case rule.Not && rule.Opaque != "":
		return bdd.Full
	case rule.Not:
		return r.Sets.Not(set)
	}
	return set
}

// portWithin returns the packets whose transport port lies in a range, or all for a zero range.
func (r *run) portWithin(t *thread, f flow.Field, ports [2]uint16) bdd.Set {
	if ports == [2]uint16{} {
		return bdd.Full
	}
	set := bdd.Empty
	for first, last := uint64(ports[0]), uint64(ports[1]); first <= last; {
		size := uint64(1)
		for first%(2*size) == 0 && first+2*size-1 <= last {
			size *= 2
		}
		set = r.Sets.Or(set, t.packet.meeting(r.Sets, matching(f, first, ^(size-1)).Terms))
		first += size
	}
	return r.Sets.And(set, r.withPorts(t))
}

// A routed is the packets that meet routes of one effect.
type routed struct {
	route *model.Route
	kind  routing.RouteType
	hops  []routing.Hop
	set   bdd.Set
}

// routeBy routes t's packets by one table, and returns those that it has no route for.
func (r *run) routeBy(t *thread, l lookup, rule *routing.Rule, id uint32) *thread {
	table := r.at.node.Router.Tables[id]
	if table == nil {
		return t
	}
	routes := table.AppendMeeting(nil, &t.packet.value, &t.packet.free)
	slices.SortFunc(routes, func(a, b *model.Route) int {
		return cmp.Or(b.Dst.Bits()-a.Dst.Bits(), a.Dst.Addr().Compare(b.Dst.Addr()), b.From.Bits()-a.From.Bits(), int(b.TOS)-int(a.TOS),
			cmp.Compare(a.Metric, b.Metric), cmp.Compare(a.Order, b.Order))
	})
	var effects []routed
	rest, undecided := t.set, bdd.Empty
	for n, route := range routes {
		set := r.Sets.And(rest, t.packet.meeting(r.Sets, route.Match.Terms))
		if set == bdd.Empty {
			continue
		}
		kind, hops := r.effectOf(route)
		if kind == routing.Unicast && len(hops) == 0 {
			continue
		}
		if r.rivalled(route, routes[n+1:]) {
			r.assume(r.at.node, HashUnknown, "")
			set = r.Sets.And(set, r.Sets.Literal(r.nextVar, false, bdd.Full))
			r.nextVar++
		}
		rest = r.Sets.Minus(rest, set)
		// The kernel never suppresses a route that is an error.
		suppressed := route.Dst.Bits() < rule.MinPrefix && !refuses(kind)
		if kind == routing.Throw || suppressed {
			undecided = r.Sets.Or(undecided, set)
		} else if i := slices.IndexFunc(effects, func(e routed) bool {
			return e.kind == kind && route.Dst.Bits() > 0 && slices.Equal(e.hops, hops)
		}); i >= 0 {
			effects[i].set = r.Sets.Or(effects[i].set, set)
		} else {
			effects = append(effects, routed{route, kind, hops, set})
		}
	}
	for _, effect := range effects {
		u := r.fork(t, effect.set)
		u.byDefault = effect.route.Dst.Bits() == 0
		if r.concrete {
			if usual := rule.Priority == 0 || id == routing.TableMain && rule.Priority == 32766; !usual {
				r.remark(u, "by the rule %s", iproute.FormatRule(*rule))
			}
			u.trail = u.trail.with(Use{Route: effect.route})
		}
		r.follow(u, l, effect)
	}
	if t.set = r.Sets.Or(rest, undecided); t.set == bdd.Empty {
		return nil
	}
	return t
}

// rivalled reports whether the kernel may use one of the later routes in place of a route. Among
// IPv6 routes of one metric it goes by which neighbours answer, and takes turns.
func (r *run) rivalled(route *model.Route, later []*model.Route) bool {
	if to := route.Dst.Addr(); !to.Is6() || to.IsMulticast() || to.IsLinkLocalUnicast() {
		return false
	}
	for _, other := range later {
		if other.Dst != route.Dst || other.From != route.From || other.Metric != route.Metric {
			break
		}
		if kind, hops := r.effectOf(other); (kind != routing.Unicast || len(hops) > 0) && (kind != routing.Local || route.Type != kind) {
			return true
		}
	}
	return false
}

func refuses(kind routing.RouteType) bool {
	return kind == routing.Blackhole || kind == routing.Unreachable || kind == routing.Prohibit
}

// effectOf returns what a route does, and the hops that the kernel would use.
func (r *run) effectOf(route *model.Route) (routing.RouteType, []routing.Hop) {
	router := r.at.node.Router
	hops := route.Hops
	if object := router.Nexthops[route.NexthopID]; object != nil {
		hops = nil
		members := object.Group
		if members == nil {
			members = []routing.Member{{ID: object.ID}}
		}
		for _, member := range members {
			if nexthop := router.Nexthops[member.ID]; nexthop != nil && nexthop.Blackhole {
				return routing.Blackhole, nil
			} else if nexthop != nil {
				hop := nexthop.Hop
				hop.Weight = member.Weight
				hops = append(hops, hop)
			}
		}
	} else if route.NexthopID != 0 && len(hops) == 0 && route.Type == routing.Unicast {
		hops = []routing.Hop{{Encap: "nhid, without the output of ip nexthop"}}
	}
	if dead := func(hop routing.Hop) bool { return hop.Dead }; slices.ContainsFunc(hops, dead) {
		hops = slices.DeleteFunc(slices.Clone(hops), dead)
	}
	return route.Type, hops
}

// follow does what a route says.
func (r *run) follow(t *thread, l lookup, effect routed) {
	switch {
	case effect.kind == routing.Local || effect.kind == routing.Anycast:
		r.finish(t, End{Why: OwnAddress})
		return
	case refuses(effect.kind):
		r.finish(t, End{Why: DropRoute, Name: "a route of type " + string(effect.kind)})
		return
	case effect.kind != routing.Unicast:
		r.finish(t, End{Why: NotForwarded, Name: "a " + string(effect.kind) + " destination"})
		return
	}
	if t = r.discard(t, t.packet.meetingAny(r.Sets, linkScoped), "a multicast or link-local destination"); t == nil {
		return
	}
	if r.at.port != OwnPackets && l.vrfs == 0 && !r.lower(t, flow.IPTTL) {
		r.finish(t, End{Why: Expired})
		return
	}
	hops := effect.hops
	if len(hops) > 1 {
		r.assume(r.at.node, HashUnknown, "")
	}
	r.choose(t, len(hops), func(i int) string { return describeHop(hops[i]) }, func(t *thread, i int) {
		switch link := r.at.node.Router.Links[hops[i].Link]; {
		case hops[i].Encap != "":
			r.finish(t, End{Why: NotModelled, Name: "the next hop with " + hops[i].Encap})
		case link != nil && link.Kind == "vrf" && l.vrfs >= maxVRFs:
			r.finish(t, End{Why: NoRoute})
		case link != nil && link.Kind == "vrf" && (l.vrf == nil || l.vrf.Name != link.Name):
			inner := lookup{in: link.Name, vrf: link, ipv6: l.ipv6, vrfs: l.vrfs + 1}
			r.applyPolicy(t, inner, r.policy(inner))
		default:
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
