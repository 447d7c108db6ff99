package routing

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Resolve works out what the kernel would make of an update on the router that d describes. The
// updates that it returns are exact: their operations are Replace, Append, Prepend and Delete, and
// what they delete is as d holds it. The error says why the kernel would refuse the update. An
// update that is not Typed is returned as it is. What the kernel goes on to do unasked, such as
// dropping the routes of a link that went down, is not among the updates.
func (d *Dump) Resolve(u Update) ([]Update, error) {
	var err error
	switch {
	case !u.Typed:
	case u.Route != nil && u.Op == Delete:
		u, err = d.deleteRoute(*u.Route)
	case u.Route != nil:
		u, err = d.putRoute(u.Op, *u.Route)
	case u.Rule != nil:
		u, err = d.resolveRule(u)
	case u.Nexthop != nil:
		u, err = d.resolveNexthop(u.Op, *u.Nexthop)
	case u.Address != nil:
		a := *u.Address
		u.Op, err = settleOp(u.Op, &a, d.Addresses, "address", func(held Address) bool {
			return held.Link == a.Link && (held.Prefix == a.Prefix || u.Op == Delete && a.Prefix.IsSingleIP() && held.Prefix.Addr() == a.Prefix.Addr())
		})
		u, err = Update{Op: u.Op, Address: &a}, cmp.Or(d.requireLink(a.Link), err)
	case u.Neighbour != nil:
		n := *u.Neighbour
		u.Op, err = settleOp(u.Op, &n, d.Neighbours, "neighbour", func(held Neighbour) bool { return held.Link == n.Link && held.Addr == n.Addr })
		u, err = Update{Op: u.Op, Neighbour: &n}, cmp.Or(d.requireLink(n.Link), err)
	case u.Link != nil:
		link := *cmp.Or(d.Link(u.Link.Name), u.Link)
		if u.Link.MTU != 0 {
			link.MTU = u.Link.MTU
		} else {
			link.Down = u.Link.Down
		}
		u, err = Update{Op: Replace, Link: &link}, d.requireLink(link.Name)
	}
	if err != nil {
		return nil, err
	}
	return []Update{u}, nil
}

// settleOp checks an operation against a list, which is nil if it is not known. For a deletion it
// sets item to the one that is held.
func settleOp[T any](op Op, item *T, list []T, noun string, same func(T) bool) (Op, error) {
	i := slices.IndexFunc(list, same)
	switch {
	case op == Add && i >= 0:
		return op, fmt.Errorf("the %s exists already", noun)
	case (op == Change || op == Delete) && i < 0 && list != nil:
		return op, fmt.Errorf("there is no such %s", noun)
	case op == Delete && i >= 0:
		*item = list[i]
	case op == Add || op == Change:
		return Replace, nil
	}
	return op, nil
}

func (d *Dump) requireLink(name string) error {
	if d.Links != nil && !d.SomeLinks && d.Link(name) == nil {
		return fmt.Errorf("there is no interface %q", name)
	}
	return nil
}

// tableNamed returns the number of the table or VRF with this name, if there is one.
func (d *Dump) tableNamed(name string, otherwise uint32) uint32 {
	if name == "" {
		return otherwise
	}
	if i := slices.IndexFunc(d.Routes, func(r Route) bool { return r.TableName == name }); i >= 0 {
		return d.Routes[i].Table
	}
	if link := d.Link(name); link != nil && link.Kind == "vrf" {
		return link.Table
	}
	return otherwise
}

func (d *Dump) putRoute(op Op, r Route) (Update, error) {
	r.Table, r.Hops = d.tableNamed(r.TableName, r.Table), slices.Clone(r.Hops)
	if err := d.completeRoute(&r); err != nil {
		return Update{}, err
	}
	key := r.Key()
	op, err := settleOp(op, &r, d.Routes, "route", func(held Route) bool { return held.Key() == key })
	if err != nil || op == Replace {
		return Update{Op: op, Route: &r}, err
	}
	for _, held := range d.Routes {
		switch {
		case held.Key() != key:
		case r.Dst.Addr().Is4() && (held.Src != r.Src || held.Protocol != r.Protocol): // IPv4 tells routes apart by these too
		case held.Type == r.Type && held.NexthopID == r.NexthopID && held.repeats(r.Hops):
			return Update{}, errors.New("the route exists already")
		case held.joinable() && r.joinable():
			held.Hops = reweigh(slices.Concat(held.Hops, r.Hops))
			return Update{Op: Replace, Route: &held}, nil
		}
	}
	if r.Dst.Addr().Is6() { // IPv6 has no prepending
		op = Append
	}
	return Update{Op: op, Route: &r}, nil
}

// completeRoute fills in what ip and the kernel do.
func (d *Dump) completeRoute(r *Route) error {
	if r.NexthopID != 0 {
		i := slices.IndexFunc(d.Nexthops, func(n Nexthop) bool { return n.ID == r.NexthopID })
		if i < 0 && len(d.Nexthops) > 0 {
			return fmt.Errorf("there is no nexthop %d", r.NexthopID)
		}
	}
	for i := range r.Hops {
		if err := d.completeHop(&r.Hops[i], r.Table); err != nil {
			return err
		}
	}
	direct := len(r.Hops) == 1 && r.Hops[0].Weight == 0 && !r.Hops[0].Via.IsValid()
	r.Hops = reweigh(r.Hops)
	switch {
	case r.Dst.Addr().Is6():
		r.Metric, r.Extra = cmp.Or(r.Metric, 1024), cmp.Or(r.Extra, "pref medium")
	case r.Type == Local:
		r.Scope = cmp.Or(r.Scope, "host")
	case direct:
		r.Scope = cmp.Or(r.Scope, "link")
	}
	return nil
}

// completeHop finds the link that a gateway is on. It refuses a gateway that is on none only if the
// link is needed or the addresses are known, since a dump may leave out the connected routes.
func (d *Dump) completeHop(hop *Hop, table uint32) error {
	if hop.Via.IsValid() && !hop.Onlink && !hop.Via.IsLinkLocalUnicast() {
		link := cmp.Or(d.linkTo(hop.Via, hop.Link, table), d.linkTo(hop.Via, hop.Link, TableMain))
		if link == "" && (hop.Link == "" || len(d.Addresses) > 0) {
			return fmt.Errorf("the gateway %s is not on a connected subnet%s", hop.Via, strings.TrimSuffix(" of "+hop.Link, " of "))
		}
		hop.Link = cmp.Or(hop.Link, link)
	}
	if hop.Link == "" {
		if hop.Link = d.linkTo(hop.Via, "", TableMain); hop.Link == "" || hop.Via.Is6() {
			return fmt.Errorf(`the gateway %s needs "dev"`, hop.Via)
		}
	}
	if link := d.Link(hop.Link); link != nil {
		if hop.LinkDown = link.NoCarrier; link.Down {
			return fmt.Errorf("the interface %q is down", hop.Link)
		}
	}
	return d.requireLink(hop.Link)
}

// linkTo returns the link of the longest connected route or subnet that holds addr, or "". If only
// is not empty, no other link counts.
func (d *Dump) linkTo(addr netip.Addr, only string, table uint32) string {
	best, longest := "", -1
	consider := func(subnet netip.Prefix, link string) {
		if subnet.Bits() > longest && subnet.Contains(addr) && given(only, link) {
			best, longest = link, subnet.Bits()
		}
	}
	for _, r := range d.Routes {
		if r.Table == table && r.Type == Unicast && len(r.Hops) == 1 && !r.Hops[0].Via.IsValid() {
			consider(r.Dst, r.Hops[0].Link)
		}
	}
	for _, a := range d.Addresses {
		if table == TableMain {
			consider(cmp.Or(a.Peer, a.Prefix), a.Link)
		}
	}
	return best
}

// joinable says whether the kernel merges the route with another like it into one with several hops.
func (r *Route) joinable() bool {
	return r.Dst.Addr().Is6() && r.NexthopID == 0 && len(r.Hops) > 0 && r.Hops[0].Via.IsValid()
}

// reweigh gives a weight to each of several hops, and none to a single one.
func reweigh(hops []Hop) []Hop {
	for i := range hops {
		hops[i].Weight = max(hops[i].Weight, 1)
	}
	if len(hops) == 1 {
		hops[0].Weight = 0
	}
	return hops
}

// selects says whether h, as typed, means the hop that is held.
func (h Hop) selects(held Hop) bool {
	return given(h.Link, held.Link) && given(h.Via, held.Via)
}

// hasHops says whether the route has the hops that were typed. IPv4 compares them in order, from
// the first; in IPv6 each hop is a route of its own.
func (r *Route) hasHops(typed []Hop) bool {
	for i, hop := range typed {
		if r.Dst.Addr().Is6() && !slices.ContainsFunc(r.Hops, hop.selects) ||
			r.Dst.Addr().Is4() && (i >= len(r.Hops) || !hop.selects(r.Hops[i])) {
			return false
		}
	}
	return true
}

// repeats says whether a new route with these hops would add nothing to r.
func (r *Route) repeats(hops []Hop) bool {
	if !r.joinable() {
		return slices.Equal(r.Hops, hops)
	}
	return slices.ContainsFunc(hops, func(hop Hop) bool { return hop.Via.IsValid() && slices.ContainsFunc(r.Hops, hop.selects) })
}

// deleteRoute picks the route with the lowest metric that has all that was typed.
func (d *Dump) deleteRoute(r Route) (Update, error) {
	r.Table = d.tableNamed(r.TableName, r.Table)
	var found *Route
	for _, held := range d.Routes {
		key := r.Key()
		key.metric = cmp.Or(key.metric, held.Metric)
		if held.Key() == key && (found == nil || held.Metric < found.Metric) && held.hasHops(r.Hops) &&
			given(r.Type, held.Type) && given(r.NexthopID, held.NexthopID) &&
			given(r.Protocol, held.Protocol) && given(r.Src, held.Src) {
			found = &held
		}
	}
	if found == nil {
		return Update{}, errors.New("there is no such route")
	}
	if found.joinable() && len(r.Hops) > 0 && r.Hops[0].Via.IsValid() && len(r.Hops) < len(found.Hops) {
		found.Hops = reweigh(slices.DeleteFunc(slices.Clone(found.Hops), func(held Hop) bool {
			return slices.ContainsFunc(r.Hops, func(typed Hop) bool { return typed.selects(held) })
		}))
		return Update{Op: Replace, Route: found}, nil
	}
	return Update{Op: Delete, Route: found}, nil
}

func (d *Dump) resolveRule(u Update) (Update, error) {
	r := *u.Rule
	r.Table = d.tableNamed(r.TableName, r.Table)
	rules := slices.DeleteFunc(slices.Clone(d.Rules), func(held Rule) bool { return held.IPv6 != r.IPv6 })
	if len(rules) == 0 {
		rules = DefaultRules(r.IPv6)
	}
	if u.Op == Delete {
		i := slices.IndexFunc(rules, func(held Rule) bool { return r.selects(held) && (u.AnyPriority || r.Priority == held.Priority) })
		if i < 0 {
			return Update{}, errors.New("there is no such rule")
		}
		return Update{Op: Delete, Rule: &rules[i]}, nil
	}
	if u.AnyPriority && len(rules) > 1 { // it goes just before the second rule
		r.Priority = max(rules[1].Priority, 1) - 1
	}
	if !u.AnyPriority && slices.Contains(rules, r) {
		return Update{}, errors.New("the rule exists already")
	}
	return Update{Op: Append, Rule: &r}, nil
}

// selects says whether r, as typed for a deletion, means the rule that is held.
func (r Rule) selects(held Rule) bool {
	return given(r.From, held.From) && given(r.To, held.To) && given(r.In, held.In) && given(r.Out, held.Out) &&
		given(r.TOS, held.TOS) && given(r.Mark, held.Mark) && given(r.MarkMask, held.MarkMask) && given(r.Proto, held.Proto) &&
		given(r.SrcPorts, held.SrcPorts) && given(r.DstPorts, held.DstPorts) && given(r.Opaque, held.Opaque) &&
		given(r.Action, held.Action) && given(r.Table, held.Table) && given(r.L3mdev, held.L3mdev) && given(r.MinPrefix, held.MinPrefix)
}

// given says that a value was either left out or is the one that is held.
func given[T comparable](typed, held T) bool { return cmp.Or(typed, held) == held }

func (d *Dump) resolveNexthop(op Op, n Nexthop) (Update, error) {
	op, err := settleOp(op, &n, d.Nexthops, "nexthop", func(held Nexthop) bool { return held.ID == n.ID })
	if err == nil && op != Delete && n.Group == nil && !n.Blackhole {
		if n.Hop.Link == "" {
			return Update{}, errors.New(`a nexthop needs "dev", "group" or "blackhole"`)
		}
		err = d.completeHop(&n.Hop, TableMain)
	}
	for _, member := range n.Group {
		if op != Delete && d.Nexthops != nil && !slices.ContainsFunc(d.Nexthops, func(held Nexthop) bool { return held.ID == member.ID }) {
			err = fmt.Errorf("there is no nexthop %d", member.ID)
		}
	}
	return Update{Op: op, Nexthop: &n}, err
}
