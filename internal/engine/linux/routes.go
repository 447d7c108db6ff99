package linux

import (
	"cmp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// A routed is the packets that meet routes of one effect.
type routed struct {
	route *model.Route
	kind  routing.RouteType
	hops  []routing.Hop
	set   bdd.Set
}

// legacyTOS has the only bits of a packet that the kernel compares with the whole tos of a route.
const legacyTOS = 0x1c

// routeBy routes t's packets by one table, and returns those that it has no route for.
func (r *Router) routeBy(t *step.Thread, l lookup, rule *routing.Rule, id uint32) *step.Thread {
	if r.Steady {
		r.Reads.Routes = append(r.Reads.Routes, r.KeepShape(t.Packet))
	}
	if dst, _ := t.Packet.Constant(firewall.Address(firewall.Dst, l.ipv6).Span()); r.Outer {
		r.LookedUp = append(r.LookedUp, addressOf(dst, l.ipv6))
	}
	table := r.At.Node.Router.Tables[id]
	if table == nil {
		return t
	}
	value, unknown := t.Packet.Within(r.Sets, t.Set)
	if l.ipv6 { // a route for other sources hides the plain one of its prefix
		unknown.Set(flow.IPv6Src, symbolic.AllBits)
	}
	routes := table.AppendMeeting(nil, &value, &unknown)
	slices.SortFunc(routes, func(a, b *model.Route) int {
		return cmp.Or(b.Dst.Bits()-a.Dst.Bits(), a.Dst.Addr().Compare(b.Dst.Addr()), b.From.Bits()-a.From.Bits(), int(b.TOS)-int(a.TOS),
			cmp.Compare(a.Metric, b.Metric), preference(b)-preference(a), cmp.Compare(a.Order, b.Order))
	})
	var effects []routed
	rest, undecided := t.Set, bdd.Empty
	for n, route := range routes {
		set := r.Sets.And(rest, t.Packet.Meeting(r.Sets, route.Match.Terms))
		if l.ipv6 {
			set = r.Sets.And(set, r.unhidden(t, route, routes[:n]))
		}
		if set == bdd.Empty || route.TOS&^legacyTOS != 0 {
			continue
		}
		kind, hops := r.effectOf(route)
		if kind == routing.Unicast && len(hops) == 0 {
			continue
		}
		if r.rivalled(route, routes[n+1:]) {
			r.Assume(r.At.Node, step.HashUnknown, "")
			set = r.Sets.And(set, r.Sets.Literal(r.NextVar, false, bdd.Full))
			r.NextVar++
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
		u := r.Fork(t, effect.set)
		u.ByDefault = effect.route.Dst.Bits() == 0
		if r.Concrete {
			if usual := rule.Priority == 0 || id == routing.TableMain && rule.Priority == 32766; !usual {
				r.Remark(u, "by the rule %s", iproute.FormatRule(*rule))
			}
			u.Trail = u.Trail.With(step.Use{Route: effect.route})
		}
		r.follow(u, l, effect)
	}
	if t.Set = r.Sets.Or(rest, undecided); t.Set == bdd.Empty {
		return nil
	}
	return t
}

// unhidden returns the packets that may get to an IPv6 route. Where a prefix has routes for certain
// sources, the kernel takes any other source on to a shorter prefix, if there is one.
func (r *Router) unhidden(t *step.Thread, route *model.Route, earlier []*model.Route) bdd.Set {
	set, hidden := bdd.Empty, false
	for i := len(earlier) - 1; i >= 0 && earlier[i].Dst == route.Dst; i-- {
		if earlier[i].From.IsValid() {
			set, hidden = r.Sets.Or(set, t.Packet.Meeting(r.Sets, earlier[i].Match.Terms)), true
		}
	}
	return r.Sets.Or(set, symbolic.Truth(!hidden || route.From.IsValid() || route.Dst.Bits() == 0))
}

// preference ranks the IPv6 routes of one metric.
func preference(route *model.Route) int {
	switch {
	case strings.Contains(route.Extra, "pref high"):
		return 1
	case strings.Contains(route.Extra, "pref low"):
		return -1
	}
	return 0
}

// rivalled reports whether the kernel may use one of the later routes in place of a route. Among
// IPv6 routes of one metric it goes by which neighbours answer, and takes turns.
func (r *Router) rivalled(route *model.Route, later []*model.Route) bool {
	if to := route.Dst.Addr(); !to.Is6() || to.IsMulticast() || to.IsLinkLocalUnicast() {
		return false
	}
	for _, other := range later {
		if other.Dst != route.Dst || other.From != route.From || other.Metric != route.Metric || preference(other) != preference(route) {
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
func (r *Router) effectOf(route *model.Route) (routing.RouteType, []routing.Hop) {
	router := r.At.Node.Router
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
	dead := func(hop routing.Hop) bool {
		return hop.Dead || route.Type == routing.Unicast && router.IgnoresLinkDown(route.Dst.Addr().Is6(), hop.Link) && (hop.LinkDown || r.peerIsDown(hop.Link))
	}
	if slices.ContainsFunc(hops, dead) {
		hops = slices.DeleteFunc(slices.Clone(hops), dead)
	}
	return route.Type, hops
}

// peerIsDown reports whether a veth has lost its carrier, although the kernel has yet to say so.
func (r *Router) peerIsDown(name string) bool {
	node := r.At.Node
	wire, link := node.Wires[node.Router.PortNumbers[name]], node.Router.Links[name]
	if wire == nil || link == nil || link.Kind != "veth" || len(wire.Peers) != 1 || wire.Peers[0].Node.Router == nil {
		return false
	}
	far := wire.Peers[0].Node.Router.Links[wire.Peers[0].Node.PortID(wire.Peers[0].Port)]
	return far != nil && far.Down && far.Index == link.PeerIndex
}
