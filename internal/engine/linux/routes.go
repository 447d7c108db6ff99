package linux

import (
	"cmp"
	"slices"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/bdd"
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

// routeBy routes t's packets by one table, and returns those that it has no route for.
func (r *Router) routeBy(t *step.Thread, l lookup, rule *routing.Rule, id uint32) *step.Thread {
	table := r.At.Node.Router.Tables[id]
	if table == nil {
		return t
	}
	routes := table.AppendMeeting(nil, &t.Packet.Value, &t.Packet.Free)
	slices.SortFunc(routes, func(a, b *model.Route) int {
		return cmp.Or(b.Dst.Bits()-a.Dst.Bits(), a.Dst.Addr().Compare(b.Dst.Addr()), b.From.Bits()-a.From.Bits(), int(b.TOS)-int(a.TOS),
			cmp.Compare(a.Metric, b.Metric), cmp.Compare(a.Order, b.Order))
	})
	var effects []routed
	rest, undecided := t.Set, bdd.Empty
	for n, route := range routes {
		set := r.Sets.And(rest, t.Packet.Meeting(r.Sets, route.Match.Terms))
		if set == bdd.Empty {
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

// rivalled reports whether the kernel may use one of the later routes in place of a route. Among
// IPv6 routes of one metric it goes by which neighbours answer, and takes turns.
func (r *Router) rivalled(route *model.Route, later []*model.Route) bool {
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
	if dead := func(hop routing.Hop) bool { return hop.Dead }; slices.ContainsFunc(hops, dead) {
		hops = slices.DeleteFunc(slices.Clone(hops), dead)
	}
	return route.Type, hops
}
