package linux

import (
	"net/netip"
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// This file checks and chooses source addresses. A packet whose source is zero stands for one from any
// good source, as people leave the source out when they type a packet.

func addressOf(value flow.Value, ipv6 bool) netip.Addr {
	addr, _ := netip.AddrFromSlice(value.AppendBytes(nil, firewall.Address(firewall.Src, ipv6).Span().Bits/8))
	return addr
}

func valueOf(addr netip.Addr) flow.Value { return flow.FromBytes(addr.AsSlice()) }

// sourceless returns the packets that stand for those of any good source.
func (r *Router) sourceless(t *step.Thread, ipv6 bool) bdd.Set {
	if zeroGiven, _ := t.Packet.Constant(symbolic.ZeroSource); !zeroGiven.IsZero() && r.Concrete {
		return bdd.Empty
	}
	return t.Packet.Having(r.Sets, firewall.Address(firewall.Src, ipv6).Span(), flow.Value{})
}

// checkSource ends the packets whose source the kernel does not accept, and returns the others.
func (r *Router) checkSource(t *step.Thread, l lookup) *step.Thread {
	settings := r.At.Node.Router.Sysctls()
	martians := bdd.Empty
	r.byReverseVRF(t, l, func(t *step.Thread, l lookup) { martians = r.Sets.Or(martians, r.Sets.And(t.Set, r.martians(t, l))) })
	if t = discard(r.Run, t, martians, "a martian source: one that is zero, loopback, multicast, broadcast or the router's own"); t == nil {
		return nil
	}
	mode := settings.Greatest(false, l.in, "rp_filter")
	if l.ipv6 || mode == 0 || l.in == "lo" {
		return t
	}
	r.ReadInPort = true
	good, lenient := r.sourceless(t, false), mode == 2 && r.addressOn(l.in, netip.Addr{}, false).IsValid()
	r.byReverseVRF(t, l, func(t *step.Thread, l lookup) {
		r.reversePath(t, l, firewall.Src, settings.Greatest(false, l.in, "src_valid_mark") != 0, func(set bdd.Set, effect routed) {
			if (effect.kind == routing.Unicast || effect.kind == routing.Local) && (lenient || leavesBy(effect, l.in)) {
				good = r.Sets.Or(good, set)
			}
		})
	})
	name := "rp_filter: the way back to the source is not by " + l.in
	if lenient {
		name = "rp_filter: there is no route back to the source"
	}
	return finish(r.Run, t, r.Sets.Not(good), step.End{Why: step.Filtered, Name: name})
}

// byReverseVRF divides packets by the VRF in which the way back is looked up. For those that come in
// outside any, that is the VRF of the link that they leave by.
func (r *Router) byReverseVRF(t *step.Thread, l lookup, do func(*step.Thread, lookup)) {
	rest := t.Set
	if l.vrf == nil && !l.ipv6 && len(facts.LinksWhere(r.At.Node, func(link *routing.Link) bool { return link.Kind == "vrf" })) > 0 {
		r.route(r.Fork(t, t.Set), lookup{in: l.in, found: func(leaked *step.Thread, effect routed) {
			if back := l; effect.kind == routing.Unicast && len(effect.hops) > 0 {
				if back.vrf = vrfOf(r.At.Node, effect.hops[0].Link); back.vrf != nil {
					rest = r.Sets.Minus(rest, leaked.Set)
					do(r.Fork(t, leaked.Set), back)
				}
			}
		}})
	}
	if rest == t.Set {
		do(t, l)
	} else if rest != bdd.Empty {
		do(r.Fork(t, rest), l)
	}
}

func leavesBy(effect routed, link string) bool {
	return slices.ContainsFunc(effect.hops, func(hop routing.Hop) bool { return hop.Link == link })
}

// martians returns the packets whose source no host can have. Of packets from anywhere, only those of
// known hosts are judged: else no policy about all sources could hold.
func (r *Router) martians(t *step.Thread, l lookup) bdd.Set {
	node, span := r.At.Node, firewall.Address(firewall.Src, l.ipv6).Span()
	checksOwn := !l.ipv6 && l.in != "lo" && node.Router.Sysctls().Greatest(false, l.in, "accept_local") == 0
	if value, given := t.Packet.Constant(span); given {
		switch src := addressOf(value, l.ipv6); {
		case src.IsUnspecified():
			return r.Sets.Not(r.sourceless(t, l.ipv6))
		case src.IsLoopback():
			return symbolic.Truth(l.in != "lo" && (l.ipv6 || node.Router.Sysctls().Greatest(false, l.in, "route_localnet") == 0))
		default:
			return symbolic.Truth(src.IsMulticast() || src == everyone || checksOwn && r.isOwn(src, l))
		}
	}
	set := bdd.Empty
	for i := 0; i < len(node.Router.Addresses) && checksOwn && len(r.Network.Hosts) > 0; i++ {
		if own := node.Router.Addresses[i].Prefix.Addr(); own.Is4() && r.isHost(own) && r.isOwn(own, l) {
			set = r.Sets.Or(set, t.Packet.Having(r.Sets, span, valueOf(own)))
		}
	}
	return set
}

var everyone = netip.AddrFrom4([4]byte{255, 255, 255, 255})

func (r *Router) isHost(addr netip.Addr) bool {
	return len(r.HostIndex.By[facts.ByIP].Overlapping(symbolic.Destined(symbolic.Single(addr)))) > 0
}

// isOwn reports whether a lookup finds a local route for just this address. In a VRF it still tries the
// table local first, unless that rule was moved.
func (r *Router) isOwn(addr netip.Addr, l lookup) bool {
	if l.vrf == nil {
		return r.isLocalIn(routing.TableLocal, addr)
	}
	rules := r.policy(l)
	first := slices.IndexFunc(rules, func(rule routing.Rule) bool { return !rule.IPv6 && (rule.L3mdev || rule.Table == routing.TableLocal) })
	return r.isLocalIn(l.vrf.Table, addr) || first >= 0 && !rules[first].L3mdev && r.isLocalIn(routing.TableLocal, addr)
}

func (r *Router) isLocalIn(id uint32, addr netip.Addr) bool {
	if table := r.At.Node.Router.Tables[id]; table != nil {
		for route := range table.Exactly(symbolic.Destined(symbolic.Single(addr))) {
			if route.Type == routing.Local {
				return true
			}
		}
	}
	return false
}

// reversePath looks up the route to one of the packets' addresses, as if from the other.
func (r *Router) reversePath(t *step.Thread, l lookup, to firewall.Side, marked bool, found func(bdd.Set, routed)) {
	key := r.Fork(t, t.Set)
	if src, dst := firewall.Address(firewall.Src, l.ipv6).Span(), firewall.Address(firewall.Dst, l.ipv6).Span(); to == firewall.Src {
		r.Write(key, dst, t.Packet.Read(src), symbolic.AllBits)
		r.Write(key, src, t.Packet.Read(dst), symbolic.AllBits)
	}
	if !marked {
		r.SetField(key, flow.PktMark, flow.Value{})
	}
	r.route(key, lookup{in: "lo", vrf: l.vrf, ipv6: l.ipv6, found: func(t *step.Thread, effect routed) { found(t.Set, effect) }})
}

// addressOn returns the address of a link that the kernel would pick as the source toward another:
// one in that address's subnet, or else the first. It is not valid if the link has none.
func (r *Router) addressOn(link string, toward netip.Addr, ipv6 bool) (picked netip.Addr) {
	for _, a := range r.At.Node.Router.Addresses {
		own := a.Prefix.Addr()
		if a.Link != link && link != "" || own.Is6() != ipv6 || own.IsLoopback() || ipv6 && own.IsLinkLocalUnicast() {
			continue
		}
		if a.Prefix.Contains(toward) {
			return own
		} else if !picked.IsValid() {
			picked = own
		}
	}
	return picked
}

// sourceFor returns the address that packets get which leave by a hop. A link with none borrows one.
func (r *Router) sourceFor(t *step.Thread, hop routing.Hop, ipv6 bool) netip.Addr {
	toward := hop.Via
	if dst, given := t.Packet.Constant(firewall.Address(firewall.Dst, ipv6).Span()); given && (!toward.IsValid() || ipv6) {
		if toward = addressOf(dst, ipv6); ipv6 && r.isLocalIn(routing.TableLocal, toward) {
			return toward // the first rule of RFC 6724
		}
	}
	if own := r.addressOn(hop.Link, toward, ipv6); own.IsValid() {
		return own
	}
	return r.addressOn("", netip.Addr{}, ipv6)
}

// selectSource gives the router's own packets a source if they have none, where that can matter.
func (r *Router) selectSource(t *step.Thread, ipv6 bool, effect routed, hop routing.Hop, next func(*step.Thread)) {
	var unbound *step.Thread
	if r.Outer || r.filter.hasChains() {
		unbound, t = r.Split(t, r.sourceless(t, ipv6))
	}
	if field := firewall.Address(firewall.Src, ipv6); unbound != nil {
		if effect.kind != routing.Unicast {
			r.Write(unbound, field.Span(), unbound.Packet.Read(firewall.Address(firewall.Dst, ipv6).Span()), symbolic.AllBits)
		} else if src := effect.route.Src; src.IsValid() {
			r.SetField(unbound, field, valueOf(src))
		} else if src = r.sourceFor(unbound, hop, ipv6); src.IsValid() {
			r.SetField(unbound, field, valueOf(src))
		}
		next(unbound)
	}
	if t != nil {
		next(t)
	}
}

// addressTypes divides packets by the type of one of their addresses. With a link, only the router's
// addresses on that one count as local.
func (r *Router) addressTypes(packet *symbolic.Shape, side firewall.Side, ipv6 bool, link string, vrf *routing.Link) []alternative {
	key := &firewall.Key{Field: firewall.Address(side, ipv6)}
	rest, sets := bdd.Full, [firewall.TypeMulticast + 1]bdd.Set{}
	add := func(kind int, prefix netip.Prefix) {
		set := r.Sets.And(rest, fieldWithin(r.Sets, packet, key, new(firewall.Within(prefix))))
		sets[kind], rest = r.Sets.Or(sets[kind], set), r.Sets.Minus(rest, set)
	}
	if ipv6 {
		add(firewall.TypeMulticast, netip.MustParsePrefix("ff00::/8"))
	} else {
		add(firewall.TypeMulticast, netip.MustParsePrefix("224.0.0.0/4"))
		add(firewall.TypeBroadcast, symbolic.Single(everyone))
	}
	kinds := map[routing.RouteType]int{routing.Local: firewall.TypeLocal, routing.Broadcast: firewall.TypeBroadcast, routing.Anycast: firewall.TypeAnycast}
	for _, route := range r.localRoutes(packet, key.Field, vrf) {
		if kind := kinds[route.Type]; kind != 0 && route.Dst.Addr().Is6() == ipv6 && (link == "" || linkOf(r.At.Node, route) == link) {
			add(kind, route.Dst)
		}
	}
	var types []alternative
	sets[firewall.TypeUnicast] = rest
	for kind, set := range sets {
		if set != bdd.Empty {
			types = append(types, alternative{set: set, value: flow.Uint(uint64(kind))})
		}
	}
	return types
}

// localRoutes returns, longest first, the routes of the table local that an address may meet.
func (r *Router) localRoutes(packet *symbolic.Shape, field flow.Field, vrf *routing.Link) []*model.Route {
	id := uint32(routing.TableLocal)
	if vrf != nil {
		id = vrf.Table
	}
	table := r.At.Node.Router.Tables[id]
	if table == nil {
		return nil
	}
	var m flow.Match
	if value, given := packet.Constant(field.Span()); given {
		m = symbolic.Destined(symbolic.Single(addressOf(value, field.Span().Bits > 32)))
	}
	routes := table.Overlapping(m)
	slices.SortFunc(routes, func(a, b *model.Route) int { return b.Dst.Bits() - a.Dst.Bits() })
	return routes
}

// linkOf returns the link of a local route. Old kernels print that of every IPv6 address as lo.
func linkOf(node *model.Node, route *model.Route) string {
	if len(route.Hops) == 0 {
		return ""
	}
	for i := 0; i < len(node.Router.Addresses) && route.Hops[0].Link == "lo"; i++ {
		if a := node.Router.Addresses[i]; a.Prefix.Addr() == route.Dst.Addr() {
			return a.Link
		}
	}
	return route.Hops[0].Link
}
