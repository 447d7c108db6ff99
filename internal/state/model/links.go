package model

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

// This file follows what the kernel does to routes when links, addresses and nexthop objects
// change. For IPv4 it announces none of it.

// link returns a copy of a link, which is up if it was never described.
func (r *Router) link(name string) routing.Link {
	return *cmp.Or(r.Links[name], &routing.Link{Name: name})
}

// holdLink holds a link and its port, and does nothing that follows from them.
func (e *routerEdit) holdLink(link routing.Link) {
	if old := e.Links[link.Name]; old == nil || *old != link {
		swap(&e.edit, old, &link)
	}
	p := Port{Port: flow.Port{Number: e.PortNumber(link.Name), Name: link.Name}, Dead: link.Down || link.NoCarrier}
	if mac, err := net.ParseMAC(link.MAC); err == nil && len(mac) == len(p.MAC) {
		p.MAC = [6]byte(mac)
	}
	if link.Down {
		p.Config = flow.PortDown
	}
	if link.NoCarrier {
		p.State = flow.LinkDown
	}
	e.putPort(p)
}

func (e *routerEdit) dropLink(name string) {
	swap(&e.edit, e.Links[name], nil)
	swap(&e.edit, e.node.Ports[e.PortNumbers[name]], nil)
}

func (e *routerEdit) putLink(link routing.Link) {
	old := e.link(link.Name)
	e.holdLink(link)
	if old.Down == link.Down && old.NoCarrier == link.NoCarrier {
		return
	}
	if link.Down || link.NoCarrier {
		e.flushNexthops(link.Name)
	}
	if link.Down {
		e.flushLink(link.Name)
		return
	}
	hasIPv4 := e.hasIPv4(link.Name) || !e.node.Status.AddressesListed
	e.changeHops(link.Name, func(r *Route, h *routing.Hop) {
		ipv6 := r.Dst.Addr().Is6()
		if (old.Down || old.NoCarrier && e.IgnoresLinkDown(ipv6, link.Name)) && (hasIPv4 || ipv6) {
			h.Dead = false
		}
		h.LinkDown = link.NoCarrier || h.Dead
	})
	for _, a := range e.Addresses {
		if a.Link == link.Name && old.Down {
			e.imply(a)
		}
	}
}

// changeHops changes each hop on a link. An IPv4 local route is not bound to its link's state.
func (e *routerEdit) changeHops(link string, change func(*Route, *routing.Hop)) {
	for _, r := range e.routesOn(link) {
		if r.NexthopID != 0 || r.Type == routing.Local && r.Dst.Addr().Is4() {
			continue
		}
		hops := slices.Clone(r.Hops)
		for i := range hops {
			if hops[i].Link == link {
				change(r, &hops[i])
			}
		}
		e.setHops(r, hops)
	}
}

func (r *Router) routesOn(link string) []*Route {
	return r.routesWhere(func(route *Route) bool {
		return slices.ContainsFunc(route.Hops, func(h routing.Hop) bool { return h.Link == link })
	})
}

// flushLink removes what a link loses by going down.
func (e *routerEdit) flushLink(name string) {
	e.changeHops(name, func(_ *Route, h *routing.Hop) { h.Dead, h.LinkDown = true, true })
	for _, a := range e.Addresses {
		if a.Link == name && a.Prefix.Addr().Is6() {
			e.deleteAddress(*a)
		}
	}
	for key, neighbour := range e.Neighbours {
		if key.Link == name {
			swap(&e.edit, neighbour, nil)
		}
	}
}

func (e *routerEdit) deleteLink(name string) {
	e.flushNexthops(name)
	e.flushLink(name)
	for _, a := range e.Addresses {
		if a.Link == name {
			e.deleteAddress(*a)
		}
	}
	for _, r := range e.routesOn(name) { // IPv4 drops a whole multipath route, and IPv6 just the hop
		var hops []routing.Hop
		if r.Dst.Addr().Is6() {
			hops = reweigh(slices.DeleteFunc(slices.Clone(r.Hops), func(h routing.Hop) bool { return h.Link == name }))
		}
		e.setHops(r, hops)
	}
	e.dropLink(name)
	if rest := e.Sysctls().Without(name); len(rest) < len(e.Sysctls()) {
		e.changeStack(func(s *Stack) { s.Sysctls = rest })
	}
}

func (r *Router) hasIPv4(link string) bool {
	return slices.ContainsFunc(r.Addresses, func(a *routing.Address) bool { return a.Link == link && a.Prefix.Addr().Is4() })
}

func (r *Router) address(like routing.Address) *routing.Address {
	if i := slices.IndexFunc(r.Addresses, func(a *routing.Address) bool { return a.Link == like.Link && a.Prefix == like.Prefix }); i >= 0 {
		return r.Addresses[i]
	}
	return nil
}

func (e *routerEdit) putAddress(a routing.Address) {
	if e.address(a) != nil {
		return
	}
	e.PortNumber(a.Link)
	swap(&e.edit, nil, &a)
	e.imply(&a)
	if link := e.link(a.Link); a.Prefix.Addr().Is4() && !link.Down {
		e.changeHops(a.Link, func(r *Route, h *routing.Hop) {
			if r.Dst.Addr().Is4() && h.Dead {
				h.Dead, h.LinkDown = false, link.NoCarrier
			}
		})
	}
}

// impliedBy returns the local route of an address and, if it has one now, its connected route.
func (r *Router) impliedBy(a *routing.Address) []routing.Route {
	link, own := r.link(a.Link), a.Prefix.Addr()
	local := routing.Route{
		Table: routing.TableLocal, Type: routing.Local, Dst: netip.PrefixFrom(own, own.BitLen()),
		Protocol: "kernel", Hops: []routing.Hop{{Link: a.Link}},
	}
	connected := routing.Route{
		Table: routing.TableMain, Dst: cmp.Or(a.Peer, a.Prefix).Masked(),
		Protocol: "kernel", Hops: []routing.Hop{{Link: a.Link, LinkDown: link.NoCarrier}},
	}
	if vrf := cmp.Or(r.link(link.Master).Table, link.Table); vrf != 0 {
		local.Table, connected.Table = vrf, vrf
	}
	if own.Is6() {
		local.Extra, connected.Extra, connected.Metric = "pref medium", "pref medium", 256
	} else {
		local.Scope, local.Src, connected.Scope, connected.Src = "host", own, "link", own
	}
	switch {
	case link.Down || own.Is4() && connected.Dst == local.Dst || own.IsLoopback() && own.Is6():
		return []routing.Route{local}
	case own.Is4() && (link.Kind == "loopback" || a.Link == "lo"): // its whole subnet is the router's own
		connected.Table, connected.Type, connected.Scope = local.Table, routing.Local, "host"
	}
	return []routing.Route{local, connected}
}

// imply adds the routes of an address, unless the kernel will announce them.
func (e *routerEdit) imply(a *routing.Address) {
	if e.announced && e.listsLocalRoutes(a.Prefix.Addr().Is6()) {
		return
	}
	for _, r := range e.impliedBy(a) {
		rivals := e.toSame(&r)
		if !slices.ContainsFunc(rivals, func(held *Route) bool { return sameWay(&held.Route, &r) && held.Protocol == r.Protocol }) {
			route := e.newRoute(r, 0)
			for _, rival := range rivals {
				route.Order = max(route.Order, rival.Order+1)
			}
			route.Implied = true
			swap(&e.edit, nil, route)
		}
	}
}

// listsLocalRoutes reports whether the kernel's own routes of a family are among those seen.
func (r *Router) listsLocalRoutes(ipv6 bool) bool {
	if t := r.Tables[routing.TableLocal]; t != nil {
		for route := range t.All() {
			if !route.Implied && route.Dst.Addr().Is6() == ipv6 {
				return true
			}
		}
	}
	return false
}

// DumpedAllTables reports whether the router's routes come from a dump of every table, which the
// kernel's own local routes are the sign of.
func (r *Router) DumpedAllTables() bool { return r.listsLocalRoutes(false) || r.listsLocalRoutes(true) }

func (e *routerEdit) deleteAddress(like routing.Address) {
	a := e.address(like)
	if a == nil {
		return
	}
	swap(&e.edit, a, nil)
	own := a.Prefix.Addr()
	var kept []routing.Route
	for _, other := range e.Addresses {
		kept = append(kept, e.impliedBy(other)...)
	}
	for _, r := range e.impliedBy(a) {
		needed := slices.ContainsFunc(kept, func(k routing.Route) bool { return k.Dst == r.Dst && sameWay(&k, &r) })
		for _, held := range e.toSame(&r) {
			if !needed && held.Protocol == r.Protocol && sameWay(&held.Route, &r) {
				swap(&e.edit, held, nil)
			}
		}
	}
	if !slices.ContainsFunc(e.Addresses, func(other *routing.Address) bool { return other.Prefix.Addr() == own }) {
		e.forgetSource(own, cmp.Or(e.link(e.link(a.Link).Master).Table, routing.TableMain))
	}
	if own.Is4() && !e.hasIPv4(a.Link) {
		e.changeHops(a.Link, func(r *Route, h *routing.Hop) {
			if r.Dst.Addr().Is4() {
				h.Dead, h.LinkDown = true, true
			}
		})
	}
	for _, other := range e.Addresses { // one of them may now be the source of the subnet's route
		if other.Link == a.Link && other.Prefix.Masked() == a.Prefix.Masked() {
			e.imply(other)
		}
	}
}

// forgetSource deletes the IPv4 routes of a table that prefer an address. IPv6 routes just lose it.
func (e *routerEdit) forgetSource(own netip.Addr, table uint32) {
	for _, r := range e.routesWhere(func(r *Route) bool { return r.Src == own }) {
		if own.Is6() {
			route := r.Route
			route.Src = netip.Addr{}
			e.replaceRoute(r, route)
		} else if r.Table == table || r.Protocol == "kernel" {
			swap(&e.edit, r, nil)
		}
	}
}

func (e *routerEdit) putNexthop(n routing.Nexthop) {
	old := e.Nexthops[n.ID]
	if old != nil && deepEqual(old, &n) {
		return
	}
	if n.Hop.Link != "" {
		e.PortNumber(n.Hop.Link)
	}
	if swap(&e.edit, old, &n); old == nil {
		return
	}
	for _, r := range e.routesWhere(func(r *Route) bool {
		object := e.Nexthops[r.NexthopID]
		return object != nil && (object.ID == n.ID || slices.ContainsFunc(object.Group, func(m routing.Member) bool { return m.ID == n.ID }))
	}) {
		route := r.Route
		route.Hops = e.hopsOf(r.NexthopID)
		e.replaceRoute(r, route)
	}
}

// hopsOf returns the hops that ip prints for a route with a nexthop object.
func (r *Router) hopsOf(id uint32) []routing.Hop {
	var hops []routing.Hop
	object := r.Nexthops[id]
	for _, m := range object.Group {
		if member := r.Nexthops[m.ID]; member != nil && !member.Blackhole {
			hops = append(hops, member.Hop)
			hops[len(hops)-1].Weight = m.Weight
		}
	}
	if object.Group == nil && !object.Blackhole {
		hops = append(hops, object.Hop)
	}
	return reweigh(hops)
}

// deleteNexthop deletes an object, its routes, its place in groups, and the groups that this empties.
func (e *routerEdit) deleteNexthop(id uint32) {
	if id == 0 {
		return
	}
	swap(&e.edit, e.Nexthops[id], nil)
	for _, r := range e.routesWhere(func(r *Route) bool { return r.NexthopID == id }) {
		swap(&e.edit, r, nil)
	}
	for _, other := range slices.Sorted(maps.Keys(e.Nexthops)) {
		group := e.Nexthops[other]
		if group == nil || group.Group == nil {
			continue
		}
		rest := *group
		if rest.Group = slices.DeleteFunc(slices.Clone(group.Group), func(m routing.Member) bool { return m.ID == id }); len(rest.Group) == 0 {
			e.deleteNexthop(other)
		} else {
			e.putNexthop(rest)
		}
	}
}

func (e *routerEdit) flushNexthops(link string) {
	for _, id := range slices.Sorted(maps.Keys(e.Nexthops)) {
		if n := e.Nexthops[id]; n != nil && n.Hop.Link == link {
			e.deleteNexthop(id)
		}
	}
}
