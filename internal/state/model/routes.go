package model

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/med/med/internal/codec/netfilter"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

type routerEdit struct {
	edit
	*Router
	announced bool // the update is the kernel's own report
}

// ApplyRouting makes an update as the kernel would, with what the kernel then does unasked. An error
// says why the kernel would refuse it, and then nothing has changed.
func (n *Node) ApplyRouting(update routing.Update, origin Origin) ([]Change, error) {
	if n.Router == nil {
		return nil, fmt.Errorf("%s is a switch, and takes no ip command", n.Name)
	}
	updates := []routing.Update{update}
	switch {
	case update.Firewall != nil && update.Typed:
		edits, err := netfilter.Resolve(n.Router.Firewall.Text(), update.Firewall.Command)
		if err != nil {
			return nil, err
		}
		updates[0].Firewall = &firewall.Change{Edits: edits}
	case update.Typed && update.Sysctl == nil:
		var err error
		if updates, err = n.dumpRouting(true).Resolve(update); err != nil {
			return nil, err
		}
	}
	e := routerEdit{edit: edit{node: n, origin: origin}, Router: n.Router}
	for _, u := range updates {
		e.apply(u)
	}
	return e.changes, nil
}

// AcceptRouting makes an update that the kernel announced, with what it does silently.
func (n *Node) AcceptRouting(update routing.Update, origin Origin) []Change {
	if update.Typed {
		changes, _ := n.ApplyRouting(update, origin) // a command that the kernel refused changed nothing
		return changes
	}
	e := routerEdit{edit: edit{node: n, origin: origin}, Router: n.Router, announced: true}
	e.apply(update)
	return e.changes
}

func (e *routerEdit) apply(u routing.Update) {
	deleted := u.Op == routing.Delete
	switch {
	case u.Route != nil && deleted:
		e.deleteRoute(u.Route)
	case u.Route != nil:
		e.putRoute(u.Op, *u.Route)
	case u.Link != nil && deleted:
		e.deleteLink(u.Link.Name)
	case u.Link != nil && u.Op == routing.Set && e.Links[u.Link.Name] != nil: // ip monitor prints no details
		link := *e.Links[u.Link.Name]
		link.Down, link.NoCarrier, link.MTU, link.Master = u.Link.Down, u.Link.NoCarrier, u.Link.MTU, u.Link.Master
		e.putLink(link)
	case u.Link != nil:
		e.putLink(*u.Link)
	case u.Address != nil && deleted:
		e.deleteAddress(*u.Address)
	case u.Address != nil:
		e.putAddress(*u.Address)
	case u.Nexthop != nil && deleted:
		e.deleteNexthop(u.Nexthop.ID)
	case u.Nexthop != nil:
		e.putNexthop(*u.Nexthop)
	case u.Neighbour != nil:
		if old := e.Neighbours[NeighbourKey{u.Neighbour.Link, u.Neighbour.Addr}]; deleted {
			swap(&e.edit, old, nil)
		} else if old == nil || *old != *u.Neighbour {
			swap(&e.edit, old, new(*u.Neighbour))
		}
	case u.Firewall != nil:
		e.editFirewall(u.Firewall.Edits, nil)
	case u.Sysctl != nil:
		e.setSysctls(e.Sysctls().With(*u.Sysctl))
	case u.Forwarding != nil:
		e.putForwarding(*u.Forwarding, deleted)
	case u.VLANs != nil:
		e.loadStack(&routing.Dump{VLANs: *u.VLANs})
	case u.Diversions != nil:
		e.loadStack(&routing.Dump{Diversions: *u.Diversions})
	case u.Rule != nil:
		rules := slices.Clone(e.Policy.Rules)
		if i := slices.Index(rules, *u.Rule); i >= 0 && deleted {
			rules = slices.Delete(rules, i, i+1)
		} else if !deleted && (i < 0 || u.Op != routing.Replace) {
			rules = append(rules, *u.Rule)
		}
		e.setPolicy(rules)
	}
}

func (e *routerEdit) setPolicy(rules []routing.Rule) {
	family := func(r routing.Rule) uint64 { return map[bool]uint64{true: 1 << 32}[r.IPv6] }
	slices.SortStableFunc(rules, func(a, b routing.Rule) int {
		return cmp.Compare(family(a)|uint64(a.Priority), family(b)|uint64(b.Priority))
	})
	if !slices.Equal(rules, e.Policy.Rules) {
		swap(&e.edit, e.Policy, &Policy{rules, e.origin})
	}
}

// RouteMatch returns the packets that a route is for.
func RouteMatch(r *routing.Route) flow.Match {
	ethType, src, dst := uint64(flow.EthIPv4), flow.IPSrc, flow.IPDst
	if r.Dst.Addr().Is6() {
		ethType, src, dst = flow.EthIPv6, flow.IPv6Src, flow.IPv6Dst
	}
	m := flow.Match{Terms: make([]flow.Term, 0, 2)}
	m.SetExact(flow.EthType, flow.Uint(ethType))
	within := func(f flow.Field, p netip.Prefix) {
		if p.IsValid() {
			m.Set(f, flow.FromBytes(p.Addr().AsSlice()), flow.Ones(p.Bits()).Shl(p.Addr().BitLen()-p.Bits()))
		}
	}
	within(dst, r.Dst)
	within(src, r.From)
	if r.TOS != 0 {
		// The kernel compares only the three bits of the old type of service. With others set, it never matches.
		m.Set(flow.IPTOS, flow.Uint(uint64(r.TOS)), flow.Uint(0x1c|uint64(r.TOS)))
	}
	return m
}

func (e *routerEdit) numberLinks(hops []routing.Hop) {
	for i := range hops {
		if link := hops[i].Link; link != "" {
			e.PortNumber(link)
		}
	}
}

func (e *routerEdit) newRoute(r routing.Route, order int64) *Route {
	e.numberLinks(r.Hops)
	return &Route{Route: r, Match: RouteMatch(&r), Order: order, Origin: e.origin}
}

// toSame returns the routes of r's table for r's packets, in the order that they are tried.
func (r *Router) toSame(like *routing.Route) []*Route {
	if t := r.Tables[like.Table]; t != nil {
		return slices.SortedFunc(t.Exactly(RouteMatch(like)), compareRoutes)
	}
	return nil
}

// withKey returns the routes that have the key of like, in order.
func (r *Router) withKey(like *routing.Route) []*Route {
	return slices.DeleteFunc(r.toSame(like), func(held *Route) bool { return held.Metric != like.Metric || held.TOS != like.TOS })
}

func compareRoutes(a, b *Route) int {
	return cmp.Or(cmp.Compare(a.Table, b.Table), a.Dst.Compare(b.Dst), a.From.Compare(b.From), cmp.Compare(b.TOS, a.TOS),
		cmp.Compare(a.Metric, b.Metric), cmp.Compare(a.Order, b.Order))
}

func sameHop(a, b routing.Hop) bool { return a.Link == b.Link && a.Via == b.Via }

// sameWay reports whether two routes with one key are the same route, whatever their flags.
func sameWay(a, b *routing.Route) bool {
	return a.Type == b.Type && a.NexthopID == b.NexthopID && (a.NexthopID != 0 || slices.EqualFunc(a.Hops, b.Hops, sameHop))
}

// is reports whether the kernel takes like, which has the same key, for this route. IPv4 tells
// routes apart by more than their hops.
func (r *Route) is(like *routing.Route) bool {
	return sameWay(&r.Route, like) && (r.Implied || r.Dst.Addr().Is6() || r.Src == like.Src && r.Protocol == like.Protocol)
}

// joinable reports whether the kernel makes one multipath route of r and others like it.
func joinable(r *routing.Route) bool {
	return r.Dst.Addr().Is6() && r.NexthopID == 0 && len(r.Hops) > 0 && r.Hops[0].Via.IsValid()
}

func (e *routerEdit) putRoute(op routing.Op, r routing.Route) {
	if len(r.Hops) == 0 && e.Nexthops[r.NexthopID] != nil {
		r.Hops = e.hopsOf(r.NexthopID)
	}
	rivals := e.withKey(&r)
	i := slices.IndexFunc(rivals, func(held *Route) bool { return held.is(&r) })
	sibling := slices.IndexFunc(rivals, func(held *Route) bool { return joinable(&held.Route) && joinable(&r) })
	switch {
	case len(rivals) == 0:
		swap(&e.edit, nil, e.newRoute(r, 0))
	case i >= 0:
		e.replaceRoute(rivals[i], r)
	case op == routing.Replace:
		// IPv6 replaces the first route that, like the new one, has a gateway or has none.
		alike := slices.IndexFunc(rivals, func(held *Route) bool { return joinable(&held.Route) == joinable(&r) })
		e.replaceRoute(rivals[max(alike, 0)], r)
	case sibling >= 0:
		r.Hops = reweigh(append(without(rivals[sibling].Hops, r.Hops), r.Hops...))
		e.replaceRoute(rivals[sibling], r)
	case op == routing.Prepend:
		swap(&e.edit, nil, e.newRoute(r, rivals[0].Order-1))
	default:
		swap(&e.edit, nil, e.newRoute(r, rivals[len(rivals)-1].Order+1))
	}
}

func (e *routerEdit) replaceRoute(old *Route, r routing.Route) {
	if old.Implied || !sameRoute(&old.Route, &r) {
		swap(&e.edit, old, e.newRoute(r, old.Order))
	}
}

// sameRoute reports whether two routes with one key are alike in everything.
func sameRoute(a, b *routing.Route) bool {
	return a.Type == b.Type && a.Src == b.Src && a.Protocol == b.Protocol && a.Scope == b.Scope && a.NexthopID == b.NexthopID &&
		a.Extra == b.Extra && slices.Equal(a.Hops, b.Hops)
}

func without(hops, gone []routing.Hop) []routing.Hop {
	return slices.DeleteFunc(slices.Clone(hops), func(h routing.Hop) bool {
		return slices.ContainsFunc(gone, func(g routing.Hop) bool { return sameHop(h, g) })
	})
}

// reweigh gives a weight to each of several hops, and none to a single one.
func reweigh(hops []routing.Hop) []routing.Hop {
	for i := range hops {
		hops[i].Weight = max(hops[i].Weight, 1) * min(len(hops)-1, 1)
	}
	return hops
}

// deleteRoute deletes the route that r describes or, of an IPv6 multipath route, the hops that r has.
func (e *routerEdit) deleteRoute(r *routing.Route) {
	rivals := e.withKey(r)
	if i := slices.IndexFunc(rivals, func(held *Route) bool { return held.is(r) }); i >= 0 {
		rivals = rivals[i:]
	}
	for _, held := range rivals {
		rest := without(held.Hops, r.Hops)
		switch {
		case sameWay(&held.Route, r), len(r.Hops) == 0 && r.NexthopID == 0 && held.Type == r.Type:
			swap(&e.edit, held, nil)
		case joinable(&held.Route) && len(rest) < len(held.Hops):
			e.setHops(held, reweigh(rest))
		default:
			continue
		}
		return
	}
}

// setHops changes a route's hops. A route with none left that the kernel uses is deleted.
func (e *routerEdit) setHops(old *Route, hops []routing.Hop) {
	if slices.Equal(old.Hops, hops) {
		return
	}
	if !slices.ContainsFunc(hops, func(h routing.Hop) bool { return !h.Dead }) {
		swap(&e.edit, old, nil)
		return
	}
	r := *old
	r.Hops, r.Origin = hops, e.origin
	swap(&e.edit, old, &r)
}

// All yields the router's routes in no stated order. The router must not change meanwhile.
func (r *Router) All() iter.Seq[*Route] {
	return func(yield func(*Route) bool) {
		for _, id := range slices.Sorted(maps.Keys(r.Tables)) {
			for route := range r.Tables[id].All() {
				if !yield(route) {
					return
				}
			}
		}
	}
}

// Routes returns the router's routes by table, destination, metric and order.
func (r *Router) Routes() []*Route { return slices.SortedFunc(r.All(), compareRoutes) }

func (r *Router) routesWhere(test func(*Route) bool) []*Route {
	var routes []*Route
	for route := range r.All() {
		if test(route) {
			routes = append(routes, route)
		}
	}
	return routes
}
