package model

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/med/med/internal/packet/routing"
)

// LoadRouting makes a router hold what a dump says, by the fewest changes: a route that is the same
// already keeps its Origin. A dump of routes makes the router present and known.
func (n *Node) LoadRouting(d *routing.Dump, origin Origin) []Change {
	e := routerEdit{edit: edit{node: n, origin: origin}, Router: n.Router}
	e.loadLinks(d)
	e.loadFirewall(d.Firewall)
	e.loadStack(d)
	switch {
	case d.Addresses != nil:
		e.loadAddresses(d.Addresses)
		e.setStatus(func(s *Status) { s.AddressesListed = true })
	case d.Routes != nil && !n.Status.AddressesListed:
		e.loadAddresses(addressesIn(d.Routes))
	}
	if d.Neighbours != nil {
		gone := maps.Clone(e.Neighbours)
		for i, neighbour := range d.Neighbours {
			e.apply(routing.Update{Op: routing.Replace, Neighbour: &d.Neighbours[i]})
			delete(gone, NeighbourKey{neighbour.Link, neighbour.Addr})
		}
		for _, neighbour := range gone {
			swap(&e.edit, neighbour, nil)
		}
	}
	if d.Nexthops != nil {
		loadByKey(&e.edit, e.Nexthops, d.Nexthops, func(n *routing.Nexthop) (uint32, *routing.Nexthop) {
			if n.Hop.Link != "" {
				e.PortNumber(n.Hop.Link)
			}
			return n.ID, new(*n)
		}, deepEqual)
	}
	if d.Rules != nil {
		rules := slices.Clone(d.Rules)
		for _, ipv6 := range []bool{false, true} {
			if !slices.ContainsFunc(d.Rules, func(r routing.Rule) bool { return r.IPv6 == ipv6 }) {
				rules = append(rules, routing.DefaultRules(ipv6)...)
			}
		}
		e.setPolicy(rules)
	}
	if d.Routes != nil {
		e.loadRoutes(d.Routes)
		e.setStatus(func(s *Status) { s.Absent, s.Unknown = false, "" })
	} else if d.Addresses != nil {
		e.loadRoutes(n.dumpRouting(false).Routes)
	}
	return e.changes
}

func (e *routerEdit) loadLinks(d *routing.Dump) {
	gone := maps.Clone(e.Links)
	for _, link := range d.Links {
		e.holdLink(link)
		delete(gone, link.Name)
	}
	if d.Links != nil && !d.SomeLinks {
		for _, name := range slices.Sorted(maps.Keys(gone)) {
			e.dropLink(name)
		}
		e.setStatus(func(s *Status) { s.PortsListed = true })
	}
}

func (e *routerEdit) loadAddresses(addresses []routing.Address) {
	missing := map[routing.Address]bool{}
	for _, a := range addresses {
		missing[a] = true
	}
	for _, old := range e.Addresses {
		if !missing[*old] {
			swap(&e.edit, old, nil)
		}
		delete(missing, *old)
	}
	for _, a := range addresses {
		if missing[a] {
			e.PortNumber(a.Link)
			swap(&e.edit, nil, &a)
		}
		delete(missing, a)
	}
}

// addressesIn works out a router's addresses from the routes that the kernel made for them.
func addressesIn(routes []routing.Route) []routing.Address {
	var addresses []routing.Address
	type place struct {
		link string
		addr netip.Addr
	}
	found := map[place]bool{}
	for _, kind := range []routing.RouteType{routing.Unicast, routing.Local} {
		for i := range routes {
			r := &routes[i]
			own := r.Src
			if kind == routing.Local && r.Dst.IsSingleIP() {
				own = r.Dst.Addr()
			}
			if r.Type != kind || r.Protocol != "kernel" || len(r.Hops) != 1 || !own.IsValid() || found[place{r.Hops[0].Link, own}] {
				continue
			}
			a := routing.Address{Link: r.Hops[0].Link, Prefix: netip.PrefixFrom(own, r.Dst.Bits())}
			if !r.Dst.Contains(own) {
				a.Prefix, a.Peer = netip.PrefixFrom(own, own.BitLen()), r.Dst
			}
			found[place{a.Link, own}], addresses = true, append(addresses, a)
		}
	}
	return addresses
}

// implied returns the routes of addresses that a dump does not cover. It covers a table, for one
// family, if it shows any route of that type that the kernel made there.
func (e *routerEdit) implied(routes []routing.Route) (implied []routing.Route) {
	type part struct {
		table uint32
		kind  routing.RouteType
		ipv6  bool
	}
	partOf := func(r *routing.Route) part { return part{r.Table, r.Type, r.Dst.Addr().Is6()} }
	covered, direct := map[part]bool{}, map[netip.Prefix][]routing.Route{}
	for i := range routes {
		r := &routes[i]
		if r.Protocol == "kernel" {
			covered[partOf(r)] = true
		}
		if len(r.Hops) == 1 && !r.Hops[0].Via.IsValid() {
			direct[r.Dst] = append(direct[r.Dst], *r)
		}
	}
	for _, a := range e.Addresses {
		everyTable := covered[part{routing.TableLocal, routing.Local, a.Prefix.Addr().Is6()}]
		for _, r := range e.impliedBy(a) {
			given := slices.ContainsFunc(direct[r.Dst], func(d routing.Route) bool { return d.Table == r.Table && sameWay(&d, &r) })
			if !everyTable && !covered[partOf(&r)] && !given {
				implied, direct[r.Dst] = append(implied, r), append(direct[r.Dst], r)
			}
		}
	}
	return implied
}

func (e *routerEdit) loadRoutes(dumped []routing.Route) {
	before := slices.Collect(e.All())
	if len(before) == 0 {
		e.fillRoutes(dumped, e.implied(dumped))
		return
	}
	listed := make(map[*Route]bool, len(before))
	var fresh []*Route
	last := make(map[routing.RouteKey]int64, len(dumped)) // the Order of the latest route with each key
	for i, r := range append(slices.Clip(dumped), e.implied(dumped)...) {
		implied := i >= len(dumped)
		previous, follows := last[r.Key()]
		rivals := e.withKey(&r)
		if same := slices.IndexFunc(rivals, func(held *Route) bool {
			return !listed[held] && held.Implied == implied && sameRoute(&held.Route, &r) && (!follows || held.Order > previous)
		}); same >= 0 {
			listed[rivals[same]], last[r.Key()] = true, rivals[same].Order
			continue
		}
		route := e.newRoute(r, 0)
		if follows {
			route.Order = previous + 1
		}
		route.Implied, last[r.Key()], fresh = implied, route.Order, append(fresh, route)
	}
	for _, r := range before {
		if !listed[r] {
			swap(&e.edit, r, nil)
		}
	}
	for _, r := range fresh {
		swap(&e.edit, nil, r)
	}
}

// DumpRouting returns all that a router was told or seen to hold.
func (n *Node) DumpRouting() *routing.Dump { return n.dumpRouting(false) }

func (n *Node) dumpRouting(implied bool) *routing.Dump {
	r := n.Router
	d := &routing.Dump{
		Machine: n.Machine, SomeLinks: !n.Status.PortsListed, Rules: slices.Clone(r.Policy.Rules),
		Links: []routing.Link{}, Neighbours: []routing.Neighbour{}, Nexthops: []routing.Nexthop{}, Routes: []routing.Route{},
	}
	if d.Firewall = r.Firewall.Dump(); r.Stack != nil {
		d.Sysctls, d.Forwarding, d.VLANs, d.Diversions = r.Stack.Sysctls, r.Stack.Forwarding, r.Stack.VLANs, r.Stack.Diversions
	}
	for _, name := range slices.Sorted(maps.Keys(r.Links)) {
		d.Links = append(d.Links, *r.Links[name])
	}
	if n.Status.AddressesListed {
		d.Addresses = []routing.Address{}
		for _, a := range r.Addresses {
			d.Addresses = append(d.Addresses, *a)
		}
	}
	for _, neighbour := range r.Neighbours {
		d.Neighbours = append(d.Neighbours, *neighbour)
	}
	slices.SortFunc(d.Neighbours, func(a, b routing.Neighbour) int { return cmp.Or(cmp.Compare(a.Link, b.Link), a.Addr.Compare(b.Addr)) })
	for _, id := range slices.Sorted(maps.Keys(r.Nexthops)) {
		d.Nexthops = append(d.Nexthops, *r.Nexthops[id])
	}
	for _, route := range r.Routes() {
		if implied || !route.Implied {
			d.Routes = append(d.Routes, route.Route)
		}
	}
	return d
}
