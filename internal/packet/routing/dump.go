package routing

import (
	"cmp"
	"hash/crc32"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/med/med/internal/packet/firewall"
)

// NamedTable makes up a number for a table that is known only by its name. A name has the same
// number in every dump and command, far above the numbers that people choose.
func NamedTable(name string) uint32 { return 0x7f000000 | crc32.ChecksumIEEE([]byte(name))&0xffffff }

// Merge adds another dump of the same router, which may repeat what d holds.
func (d *Dump) Merge(other Dump) {
	if other.Links != nil {
		d.SomeLinks = other.SomeLinks && (d.SomeLinks || d.Links == nil)
	}
	d.mergeLinks(other.Links)
	d.Addresses = union(d.Addresses, other.Addresses, func(a Address) Address { return a })
	d.Neighbours = union(d.Neighbours, other.Neighbours, func(n Neighbour) Neighbour { return Neighbour{Link: n.Link, Addr: n.Addr} })
	d.Nexthops = union(d.Nexthops, other.Nexthops, func(n Nexthop) uint32 { return n.ID })
	d.Forwarding = union(d.Forwarding, other.Forwarding, func(f Forwarding) Forwarding { return f })
	d.VLANs = union(d.VLANs, other.VLANs, func(v PortVLAN) PortVLAN { return v })
	d.Diversions = union(d.Diversions, other.Diversions, func(v Diversion) Diversion { return v })
	if d.Sysctls == nil {
		d.Sysctls = other.Sysctls
	} else {
		maps.Copy(d.Sysctls, other.Sysctls)
	}
	if other.Firewall != nil {
		d.Firewall = cmp.Or(d.Firewall, &firewall.Dump{})
		d.Firewall.Merge(other.Firewall)
	}
	d.Rules = union(d.Rules, other.Rules, func(r Rule) Rule { return r })
	d.mergeRoutes(other.Routes)
}

func (d *Dump) mergeRoutes(more []Route) {
	hasFamily := func(routes []Route, ipv6 bool) bool {
		return slices.ContainsFunc(routes, func(r Route) bool { return r.Dst.Addr().Is6() == ipv6 })
	}
	if len(d.Routes) > 0 && len(more) > 0 {
		// Each family usually has a file of its own, and then no route need be compared.
		if ipv6 := more[0].Dst.Addr().Is6(); !hasFamily(more, !ipv6) && !hasFamily(d.Routes, ipv6) {
			d.Routes = slices.Concat(d.Routes, more)
			return
		}
	}
	type identity struct {
		key   RouteKey
		kind  RouteType
		first Hop
	}
	d.Routes = union(d.Routes, more, func(r Route) identity {
		id := identity{key: r.Key(), kind: r.Type}
		if len(r.Hops) > 0 {
			id.first = Hop{Link: r.Hops[0].Link, Via: r.Hops[0].Via}
		}
		return id
	})
}

// union adds to a list those of more whose key it lacked.
func union[T any, K comparable](list, more []T, key func(T) K) []T {
	if list == nil {
		return more
	}
	if len(more) == 0 {
		return list
	}
	held := make(map[K]bool, len(list))
	for _, item := range list {
		held[key(item)] = true
	}
	for _, item := range more {
		if !held[key(item)] {
			list = append(list, item)
		}
	}
	return list
}

// mergeLinks keeps, of two descriptions of a link, the one that says what kind it is.
func (d *Dump) mergeLinks(links []Link) {
	places := make(map[string]int, len(d.Links))
	for i, link := range d.Links {
		places[link.Name] = i
	}
	for _, link := range links {
		i, held := places[link.Name]
		if !held {
			places[link.Name] = len(d.Links)
			d.Links = append(d.Links, link)
		} else if old := d.Links[i]; link.Kind != "" && link.Index != 0 || old.Index == 0 && old.Kind == "" {
			link.PeerNamespace = cmp.Or(link.PeerNamespace, old.PeerNamespace)
			d.Links[i] = link
		}
	}
}

// Link returns the link with this name, or nil.
func (d *Dump) Link(name string) *Link {
	if i := slices.IndexFunc(d.Links, func(l Link) bool { return l.Name == name }); i >= 0 {
		return &d.Links[i]
	}
	return nil
}

// Settle draws the conclusions that need all of a router's dumps: which tables belong to VRFs, the
// numbers of the tables that were named, and the family of a nexthop that has no gateway.
func (d *Dump) Settle() {
	d.findVRFs()
	d.numberTables()
	hasVRF := slices.ContainsFunc(d.Links, func(l Link) bool { return l.Kind == "vrf" })
	if hasVRF && d.Rules == nil {
		for _, ipv6 := range []bool{false, true} {
			d.Rules = append(d.Rules, slices.Insert(DefaultRules(ipv6), 1, Rule{IPv6: ipv6, Priority: 1000, L3mdev: true})...)
		}
	}
	for i := range d.Nexthops {
		n := &d.Nexthops[i]
		if !n.Hop.Via.IsValid() && n.Group == nil {
			n.IPv6 = n.IPv6 || slices.ContainsFunc(d.Routes, func(r Route) bool { return r.NexthopID == n.ID && r.Dst.Addr().Is6() })
		}
	}
}

// DefaultRules returns the rules that the kernel starts with.
func DefaultRules(ipv6 bool) []Rule {
	rules := []Rule{{IPv6: ipv6, Table: TableLocal}, {IPv6: ipv6, Priority: 32766, Table: TableMain}}
	if !ipv6 {
		rules = append(rules, Rule{Priority: 32767, Table: TableDefault})
	}
	return rules
}

// findVRFs recognises a VRF by its routes: the kernel puts the local routes of an interface in the
// table "local" unless the interface is in a VRF.
func (d *Dump) findVRFs() {
	for i := range d.Routes {
		r := &d.Routes[i]
		if r.Type != Local || r.Protocol != "kernel" || r.Table == TableLocal || r.Table == TableMain || len(r.Hops) != 1 {
			continue
		}
		name := r.Hops[0].Link
		if name == "lo" { // old kernels print every IPv6 local route so
			continue
		}
		vrf := d.vrfOf(name, r)
		if link := d.ensureLink(vrf); link.Kind == "" {
			link.Kind, link.Table = "vrf", r.Table
		}
		if link := d.ensureLink(name); name != vrf && link.Master == "" {
			link.Master = vrf
		}
	}
}

// vrfOf names the VRF of a link that has a local route in the VRF's table.
func (d *Dump) vrfOf(name string, local *Route) string {
	isMaster := slices.ContainsFunc(d.Links, func(l Link) bool { return l.Master == name })
	switch link := d.Link(name); {
	case link == nil:
	case link.Master != "":
		return link.Master
	case link.Kind == "vrf" || isMaster:
		return name
	}
	if local.TableName != "" {
		return local.TableName
	}
	return "vrf" + strconv.FormatUint(uint64(local.Table), 10)
}

func (d *Dump) ensureLink(name string) *Link {
	if d.Link(name) == nil {
		d.SomeLinks = d.SomeLinks || d.Links == nil
		d.Links = append(d.Links, Link{Name: name})
	}
	return d.Link(name)
}

// numberTables gives named tables their real numbers, which "ip -d link" prints for a VRF.
func (d *Dump) numberTables() {
	numbers := map[string]uint32{}
	for _, link := range d.Links {
		if link.Kind == "vrf" {
			numbers[link.Name] = link.Table
		}
	}
	for i := range d.Routes { // a VRF's table may go by another name than the VRF
		r := &d.Routes[i]
		if r.TableName != "" && r.Type == Local && r.Protocol == "kernel" && len(r.Hops) == 1 && r.Hops[0].Link != "lo" {
			numbers[r.TableName] = numbers[d.vrfOf(r.Hops[0].Link, r)]
		}
	}
	delete(numbers, "")
	for i := range d.Routes {
		d.Routes[i].Table = cmp.Or(numbers[d.Routes[i].TableName], d.Routes[i].Table)
	}
	for i := range d.Rules {
		d.Rules[i].Table = cmp.Or(numbers[d.Rules[i].TableName], d.Rules[i].Table)
	}
}

// OwnAddresses returns the addresses that the router holds, by its addresses and its local routes.
func (d *Dump) OwnAddresses() []netip.Addr {
	var own []netip.Addr
	for _, a := range d.Addresses {
		own = append(own, a.Prefix.Addr())
	}
	for i := range d.Routes {
		r := &d.Routes[i]
		if r.Type == Local && r.Dst.IsSingleIP() {
			own = append(own, r.Dst.Addr())
		}
		if r.Protocol == "kernel" && r.Src.IsValid() {
			own = append(own, r.Src)
		}
	}
	return own
}
