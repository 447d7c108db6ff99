// Package linux does with packets what the Linux kernel does. A Router is the IP layer. Beneath it,
// devices pass frames up and down through bridges, bonds and tunnels, and beside it netfilter runs
// the chains of each hook.
package linux

import (
	"fmt"
	"net/netip"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// A Router runs packets through a Linux node.
type Router struct {
	*step.Run
	// Outer says that the packets are those that a tunnel sends. LookedUp then gathers the destinations that it looks up.
	Outer    bool
	LookedUp []netip.Addr

	filter  netfilter
	devices devices
}

// NewRouter returns a Router that takes its steps in a Run, and follows the packets that a node sends
// on behalf of others with trace.
func NewRouter(run *step.Run, trace Tracer) *Router {
	r := &Router{Run: run}
	r.filter, r.devices = netfilter{Run: run, ip: r}, devices{Run: run, ip: r, filter: &r.filter, trace: trace}
	return r
}

// Remember gives the Router a place for what it works out, which must last no longer than the sets.
func (r *Router) Remember(memory *Memory) { r.filter.Memory = memory }

// maxVRFs bounds how often a packet may be routed from one VRF into another.
const maxVRFs = 8

// Route runs t through a router.
func (r *Router) Route(t *step.Thread) {
	node := r.At.Node
	if node.Router.Firewall == nil {
		r.Assume(node, step.NoFirewall, "")
	}
	if node.Router.Sysctls() == nil {
		r.Assume(node, step.NoSysctls, "")
	}
	if _, given := t.Packet.Constant(flow.PktMark.Span()); !given && r.filter.hasChains() {
		r.SetField(t, flow.PktMark, flow.Value{}) // the marks that count are those that its rules set
	}
	t.By, r.filter.excused = facts.ByIP, r.filter.excused[:0]
	switch name := node.PortID(r.At.Port); {
	case r.At.Port == facts.OwnPackets:
		if t = r.devices.solicit(t); t == nil {
			break
		}
		r.eachFamily(t, transit{}, func(t *step.Thread, way transit) { r.route(t, lookup{in: "lo", ipv6: way.ipv6, way: &way}) })
	case name == "lo":
		r.ReadInPort = true
		r.feedBack(t)
	default:
		addressed := facts.Switched(node, r.At.Port)
		r.ReadInPort = r.ReadInPort || r.Of(node).Layered || addressed || node.Router.Stack != nil && r.settingsDiffer()
		r.devices.receive(t, name, transit{}, addressed, 0)
	}
	r.filter.finishExcused()
}

// settingsDiffer reports whether the node's sysctls or diversions may treat two links differently.
func (r *Router) settingsDiffer() bool {
	settings := r.At.Node.Router.Settings()
	return settings.ByLink || len(settings.Diversions) > 0
}

// discard ends the packets of t that are in set, and returns the others.
func discard(r *step.Run, t *step.Thread, set bdd.Set, what string) *step.Thread {
	return finish(r, t, set, step.End{Why: step.NotForwarded, Name: what})
}

// finish ends the packets of t that are in set, and returns the others. t may be nil.
func finish(r *step.Run, t *step.Thread, set bdd.Set, end step.End) *step.Thread {
	ended, rest := r.Split(t, set)
	if ended != nil {
		r.Finish(ended, end)
	}
	return rest
}

// splitFamilies calls do for the packets of IPv4 and of IPv6, and returns the others.
func (r *Router) splitFamilies(t *step.Thread, way transit, do func(*step.Thread, transit)) *step.Thread {
	for _, family := range [...]flow.Field{flow.IPDst, flow.IPv6Dst} {
		var packets *step.Thread
		if packets, t = r.Split(t, r.Holding(t, family)); packets != nil {
			way.ipv6 = family == flow.IPv6Dst
			do(packets, way)
		}
		if t == nil {
			break
		}
	}
	return t
}

func (r *Router) eachFamily(t *step.Thread, way transit, do func(*step.Thread, transit)) {
	if f := r.At.Node.Router.Firewall; f != nil && len(f.Lacks) > 0 {
		r.Finish(t, step.End{Why: step.NotModelled, Name: fmt.Sprintf("the rules of %s, which are there and were not listed", f.Lacks[0])})
		return
	}
	discard(r.Run, r.splitFamilies(t, way, do), bdd.Full, "it is not an IP packet")
}

// input takes the packets that a device has passed up.
func (r *Router) input(t *step.Thread, way transit) {
	r.eachFamily(t, way, func(t *step.Thread, way transit) {
		if way.prerouted {
			r.routeInput(t, way)
		} else {
			r.filter.hook(t, way, firewall.Prerouting, r.routeInput)
		}
	})
}

func (r *Router) routeInput(t *step.Thread, way transit) {
	l := lookup{in: way.in, vrf: vrfOf(r.At.Node, way.in), ipv6: way.ipv6, way: &way}
	martians := symbolic.Martians
	if !way.ipv6 && r.At.Node.Router.Sysctls().Greatest(false, way.in, "route_localnet") != 0 {
		martians = martians[:1]
	}
	if t = discard(r.Run, t, t.Packet.MeetingAny(r.Sets, martians), "a loopback or unspecified destination"); t != nil {
		t = r.checkSource(t, l)
	}
	if t != nil {
		r.route(t, l)
	}
}

// vrfOf returns the VRF that a link belongs to, or nil.
func vrfOf(node *model.Node, name string) *routing.Link {
	if link := node.Router.Links[name]; link != nil {
		if master := node.Router.Links[link.Master]; master != nil && master.Kind == "vrf" {
			return master
		}
	}
	return nil
}

func (r *Router) route(t *step.Thread, l lookup) {
	if !l.ipv6 && l.found == nil && r.hasDefaultRules(1) {
		t = finish(r.Run, t, r.devices.ownedBy(t, routing.Hop{}, r.At.Node), step.End{
			Why:  step.NotModelled,
			Name: `packets for the router itself, as no ip rule says "lookup local": it takes them only if no rule was ever added, which a dump cannot tell`,
		})
	}
	if t != nil {
		r.applyPolicy(t, l, r.policy(l))
	}
}

// follow does what a route says.
func (r *Router) follow(t *step.Thread, l lookup, effect routed) {
	own := r.At.Port == facts.OwnPackets
	switch {
	case l.found != nil:
		l.found(t, effect)
	case (effect.kind == routing.Local || effect.kind == routing.Anycast) && own:
		r.send(t, l, effect, routing.Hop{Link: "lo"})
	case effect.kind == routing.Local || effect.kind == routing.Anycast:
		r.deliver(t, *l.way)
	case refuses(effect.kind):
		r.Finish(t, step.End{Why: step.DropRoute, Name: "a route of type " + string(effect.kind)})
	case effect.kind != routing.Unicast:
		r.Finish(t, step.End{Why: step.NotForwarded, Name: "a " + string(effect.kind) + " destination"})
	default:
		if t = discard(r.Run, t, t.Packet.MeetingAny(r.Sets, symbolic.LinkScoped), "a multicast or link-local destination"); t == nil {
			return
		}
		if !own && !r.At.Node.Router.Sysctls().Forwards(l.ipv6, l.way.in) {
			r.Finish(t, step.End{Why: step.NotForwarding, Name: r.forwardingSetting(l)})
		} else if !own && l.vrfs == 0 && !r.Lower(t, flow.IPTTL) {
			r.Finish(t, step.End{Why: step.Expired})
		} else {
			r.chooseHop(t, l, effect)
		}
	}
}

// forwardingSetting names the sysctl that keeps packets from being forwarded.
func (r *Router) forwardingSetting(l lookup) string {
	all := routing.SysctlName(l.ipv6, "all", "forwarding")
	if value, known := r.At.Node.Router.Sysctls()[all]; known && value == 0 {
		return all
	}
	return routing.SysctlName(l.ipv6, l.way.in, "forwarding")
}

func (r *Router) chooseHop(t *step.Thread, l lookup, effect routed) {
	hops := effect.hops
	if len(hops) > 1 {
		r.Assume(r.At.Node, step.HashUnknown, "")
	}
	r.Choose(t, len(hops), func(i int) string { return describeHop(hops[i]) }, func(t *step.Thread, i int) {
		switch hop, link := hops[i], r.At.Node.Router.Links[hops[i].Link]; {
		case hop.Encap != "":
			r.Finish(t, step.End{Why: step.NotModelled, Name: "the next hop with " + hop.Encap})
		case link != nil && link.Kind == "vrf" && l.vrfs >= maxVRFs:
			r.Finish(t, step.End{Why: step.NoRoute})
		case link != nil && link.Kind == "vrf" && (l.vrf == nil || l.vrf.Name != link.Name):
			inner := l
			inner.in, inner.vrf, inner.vrfs = link.Name, link, l.vrfs+1
			r.applyPolicy(t, inner, r.policy(inner))
		case r.At.Port == facts.OwnPackets:
			r.send(t, l, effect, hop)
		default:
			way := *l.way
			way.out = hop.Link
			r.filter.hook(t, way, firewall.Forward, func(t *step.Thread, way transit) { r.output(t, way, hop) })
		}
	})
}

// send takes the router's own packets through the hook Output, which may have them routed again.
func (r *Router) send(t *step.Thread, l lookup, effect routed, hop routing.Hop) {
	way := *l.way
	if way.out = hop.Link; l.rerouted {
		r.output(t, way, hop)
		return
	}
	r.selectSource(t, l.ipv6, effect, hop, func(t *step.Thread) {
		r.filter.hook(t, way, firewall.Output, func(t *step.Thread, way transit) {
			if way.reroute == nil {
				r.output(t, way, hop)
				return
			}
			key := r.Fork(t, t.Set)
			key.Packet = way.reroute
			again := lookup{in: "lo", ipv6: l.ipv6, way: &way, rerouted: true}
			asked := again
			asked.found = func(found *step.Thread, effect routed) {
				u := r.Fork(t, found.Set)
				if u.Trail, u.ByDefault = found.Trail, found.ByDefault; effect.route == nil {
					r.Finish(u, step.End{Why: step.NoRoute})
				} else {
					r.follow(u, again, effect)
				}
			}
			r.route(key, asked)
		})
	})
}

// output takes routed packets through the hook Postrouting, and hands them to their device.
func (r *Router) output(t *step.Thread, way transit, hop routing.Hop) {
	if t = r.divert(t, routing.IPsec); t != nil && r.At.Port == facts.OwnPackets {
		t = r.divert(t, routing.IPVS)
	}
	if t == nil {
		return
	}
	way.via = hop.Via
	r.filter.hook(t, way, firewall.Postrouting, func(t *step.Thread, way transit) {
		link := r.At.Node.Router.Links[hop.Link]
		switch {
		case hop.Link == "lo" && r.At.Port == facts.OwnPackets:
			way.in, way.out = "lo", ""
			r.filter.hook(t, way, firewall.Prerouting, r.deliver)
		case hop.Link == "lo" && !way.ipv6:
			r.feedBack(t)
		case hop.Link == "lo":
			r.Finish(t, step.End{Why: step.DropRoute, Name: "a route by lo, which IPv6 takes for unreachable"})
		case link != nil && link.Kind == "vrf":
			r.Finish(t, step.End{Why: step.OwnAddress})
		default:
			r.filter.confirm(t, way)
			t.ToGateway = hop.Via.IsValid() || t.ByDefault
			r.devices.emit(t, way, hop, hop.Link)
		}
	})
}

// feedBack sends forwarded packets through lo. They come in again with the route that they left by.
func (r *Router) feedBack(t *step.Thread) {
	lo := r.At.Node.Router.PortNumbers["lo"]
	r.Cross(t, lo, model.End{Node: r.At.Node, Port: lo})
}

// deliver takes packets for the router itself through the hook Input.
func (r *Router) deliver(t *step.Thread, way transit) {
	r.filter.hook(t, way, firewall.Input, func(t *step.Thread, way transit) {
		if t = r.divert(t, routing.IPVS); t != nil {
			r.filter.confirm(t, way)
			r.Finish(t, step.End{Why: step.OwnAddress})
		}
	})
}

// divert ends the packets that IPsec or IPVS takes, and returns the others.
func (r *Router) divert(t *step.Thread, by string) *step.Thread {
	for _, d := range r.At.Node.Router.Settings().Diversions {
		if d.By != by || t == nil {
			continue
		}
		var m flow.Match
		if d.Src.IsValid() {
			symbolic.Narrow(&m, d.Src, false)
		}
		if d.Dst.IsValid() {
			symbolic.Narrow(&m, d.Dst, true)
		}
		set := r.Sets.And(t.Packet.Meeting(r.Sets, m.Terms), r.portWithin(t, flow.TCPDst, [2]uint16{d.Port, d.Port}))
		if !d.Dst.IsValid() {
			set = r.Sets.Minus(set, t.Packet.Having(r.Sets, flow.PktMark.Span(), flow.Value{}))
		}
		t = finish(r.Run, t, set, step.End{Why: step.NotModelled, Name: iproute.FormatDiversion(d)})
	}
	return t
}

func describeHop(hop routing.Hop) string {
	if hop.Via.IsValid() {
		return "via " + hop.Via.String() + " dev " + hop.Link
	}
	return "dev " + hop.Link
}
