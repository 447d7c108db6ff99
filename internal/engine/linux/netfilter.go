package linux

import (
	"net/netip"
	"slices"

	"github.com/med/med/internal/engine/conntrack"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A netfilter runs the chains of a node's firewall.
type netfilter struct {
	*step.Run
	*Memory
	ip *Router
	// seen gathers what the chain that is being summarised has read.
	seen    dependence
	excused []outcome
	// inNAT says that the base chain that is being run is one of NAT.
	inNAT bool
}

// A transit is what the kernel knows of packets on their way through a node, besides their header.
type transit struct {
	view
	// bound says that NAT has had its turn at the source, and at the destination.
	bound [2]bool
	// prerouted says that a bridge has taken them through the hook Prerouting.
	prerouted bool
	// session is that of a connection's packets. For others, original is the header before NAT.
	session, original *symbolic.Shape
	// reroute, if not nil, is the header by which the router's own packets are routed again.
	reroute *symbolic.Shape
}

// A view is the part of a transit that rules read directly.
type view struct {
	in, out         string
	via             netip.Addr // the gateway
	inPort, outPort string
	bridge          string
	hook            firewall.Hook
	ipv6            bool
	tracking
}

// A tracking is what the connection tracker has done with packets.
type tracking struct{ tracked, exempt, snat, dnat bool }

// A parcel is packets with their transit.
type parcel struct {
	*step.Thread
	transit
}

func (f *netfilter) hasChains() bool {
	fw := f.At.Node.Router.Firewall
	return fw != nil && slices.ContainsFunc(fw.Hooked[:], func(chains []*model.Section) bool { return len(chains) > 0 })
}

func familyOf(ipv6 bool) firewall.Family {
	if ipv6 {
		return firewall.IPv6
	}
	return firewall.IPv4
}

// hook runs IP packets through a hook, and calls next for each part of those that are accepted.
func (f *netfilter) hook(t *step.Thread, way transit, hook firewall.Hook, next func(*step.Thread, transit)) {
	fw := f.At.Node.Router.Firewall
	if fw != nil && hook == firewall.Forward && !lists(fw, way.ipv6) {
		f.Assume(f.At.Node, step.NoFirewall, map[bool]string{false: "for IPv4", true: "for IPv6"}[way.ipv6])
	}
	if fw == nil || len(fw.Hooked[hook]) == 0 && !fw.Connections {
		next(t, way)
		return
	}
	way.hook = hook
	parcels, early := []parcel{{t, way}}, hook == firewall.Prerouting || hook == firewall.Output
	tracks, translates, natTurn := early && fw.Connections, hook != firewall.Forward, firewall.PrioritySNAT
	if early {
		natTurn = firewall.PriorityDNAT
	}
	reach := func(turn int) {
		if tracks && turn > firewall.PriorityConntrack {
			parcels, tracks = f.track(parcels), false
		}
		if translates && turn >= natTurn {
			f.restore(parcels, early)
			translates = false
		}
	}
	for _, chain := range fw.Hooked[hook] {
		if chain.Chain.Family&familyOf(way.ipv6) != 0 {
			reach(chain.Chain.Turn())
			parcels = f.runBase(chain, parcels)
		}
	}
	reach(firewall.PrioritySNAT)
	for _, p := range parcels {
		if hook != firewall.Forward {
			p.bound[side(early)] = true
		}
		next(p.Thread, p.transit)
	}
}

func side(dst bool) int {
	if dst {
		return 1
	}
	return 0
}

// lists reports whether the rules for a family were dumped.
func lists(fw *model.Firewall, ipv6 bool) bool {
	return len(fw.Tools) == 0 || slices.ContainsFunc(fw.Tools, func(tool firewall.Tool) bool {
		return tool == firewall.NFT || tool != firewall.IPSet && tool.IsIPv6() == ipv6
	})
}

// frames runs frames through a hook of the bridge family, or of a device.
func (f *netfilter) frames(t *step.Thread, seen view, next func(*step.Thread)) {
	fw := f.At.Node.Router.Firewall
	if fw == nil || len(fw.Hooked[seen.hook]) == 0 {
		next(t)
		return
	}
	parcels := []parcel{{t, transit{view: seen}}}
	for _, chain := range fw.Hooked[seen.hook] {
		switch c := chain.Chain; {
		case seen.bridge != "" && c.Family == firewall.Bridge:
			parcels = f.runBase(chain, parcels)
		case seen.bridge == "":
			if f.ReadInPort = true; c.Devices == nil || slices.Contains(c.Devices, seen.in+seen.out) {
				parcels = f.runBase(chain, parcels)
			}
		}
	}
	for _, p := range parcels {
		next(p.Thread)
	}
}

// snapshot returns t's packet, which later changes to t leave alone.
func (f *netfilter) snapshot(t *step.Thread) *symbolic.Shape { return f.Fork(t, t.Set).Packet }

// track looks packets up in the connection tracker. Outside a connection, its answer is in the
// packet's ct_next fields, where rules read it.
func (f *netfilter) track(parcels []parcel) (tracked []parcel) {
	for _, p := range parcels {
		if p.exempt || p.tracked {
			tracked = append(tracked, p)
			continue
		}
		if p.tracked = true; !conntrack.InConnection(p.Thread) {
			if f.At.Node.Router.Firewall.ConnectionMarks {
				f.Write(p.Thread, flow.CTMark.Span(), p.Packet.Read(flow.CTNextMark.Span()), symbolic.AllBits)
			}
			p.original = f.snapshot(p.Thread)
			tracked = append(tracked, p)
			continue
		}
		zone, _ := p.Packet.Constant(flow.CTZone.Span())
		(&conntrack.Tracker{Run: f.Run}).Lookup(p.Thread, uint16(zone.Lo), func(t *step.Thread, session *symbolic.Shape) {
			found := parcel{t, p.transit}
			if found.session = session; session != nil {
				found.snat, found.dnat = f.translates(session, firewall.Src, p.ipv6), f.translates(session, firewall.Dst, p.ipv6)
			}
			tracked = append(tracked, found)
		})
	}
	return tracked
}

// originalField returns where a connection keeps a field of its first packet.
func originalField(current flow.Field) flow.Field {
	for _, pair := range symbolic.Tuple {
		if pair.Current == current {
			return pair.Original
		}
	}
	return current
}

func (f *netfilter) translates(session *symbolic.Shape, side firewall.Side, ipv6 bool) bool {
	return slices.ContainsFunc([]flow.Field{firewall.Address(side, ipv6), firewall.Port(side)}, func(field flow.Field) bool {
		return symbolic.Same(f.Sets, session, field, session, originalField(field)) != bdd.Full
	})
}

// restore gives packets the addresses of their session, where they have one.
func (f *netfilter) restore(parcels []parcel, dst bool) {
	for i := range parcels {
		if p := &parcels[i]; p.session != nil && !p.bound[side(dst)] {
			before := f.snapshot(p.Thread)
			(&conntrack.Tracker{Run: f.Run}).Restore(p.Thread, p.session, dst)
			if p.bound[side(dst)] = true; p.Packet != before {
				f.Remark(p.Thread, "translated as its connection's first packet was")
				f.noteReroute(p, before, true)
			}
		}
	}
}

// confirm stores the session of packets that have passed every hook.
func (f *netfilter) confirm(t *step.Thread, way transit) {
	if way.tracked {
		(&conntrack.Tracker{Run: f.Run}).Commit(t, way.session)
	}
}

// noteReroute has the router's own packets routed again, if what routes go by has changed.
// NAT looks only at the destination.
func (f *netfilter) noteReroute(p *parcel, before *symbolic.Shape, nat bool) {
	if p.hook != firewall.Output || p.Packet == before {
		return
	}
	fields := []flow.Field{firewall.Address(firewall.Dst, p.ipv6), firewall.Address(firewall.Src, p.ipv6), flow.PktMark, flow.IPTOS}
	if nat {
		fields = fields[:1]
	}
	if slices.ContainsFunc(fields, func(field flow.Field) bool { return rewritten(p.Packet, before, field) }) {
		p.reroute = f.snapshot(p.Thread)
	}
}

func rewritten(now, before *symbolic.Shape, field flow.Field) bool {
	span := field.Span()
	return now.Value.Read(span) != before.Value.Read(span) || now.Free.Read(span) != before.Free.Read(span)
}

// seesNAT reports whether a NAT chain is run. The later packets of a connection are translated as its
// first was, so that where there is no session to go by, the rules stand in for it.
func (f *netfilter) seesNAT(p *parcel) bool {
	state, known := p.Packet.Constant(stateField(p.Thread).Span())
	early := p.hook == firewall.Prerouting || p.hook == firewall.Output
	return p.tracked && !p.bound[side(early)] && (!known || state.Lo&(flow.CTReply|flow.CTInvalid) == 0)
}

func stateField(t *step.Thread) flow.Field {
	if conntrack.InConnection(t) {
		return flow.CTState
	}
	return flow.CTNextState
}

// runBase runs parcels through a chain of a hook, and returns those that it accepts.
func (f *netfilter) runBase(chain *model.Section, parcels []parcel) []parcel {
	var accepted outcomes
	for _, p := range parcels {
		if chain.Chain.NAT && !f.seesNAT(&p) {
			accepted.add(f.Run, outcome{parcel: p})
			continue
		}
		before := f.snapshot(p.Thread)
		for _, o := range f.call(chain, p, 0) {
			if o.verdict == firewall.Return {
				if f.use(o.Thread, chain, len(chain.Lines)); chain.Chain.Drops {
					o.verdict, o.end = firewall.Drop, step.End{Why: step.Filtered, Name: "the policy of " + chain.String()}
				}
			}
			if hook := chain.Chain.Hook; (hook == firewall.Ingress || hook == firewall.Egress) && chain.Chain.Devices == nil &&
				(o.verdict == firewall.Drop || !o.Packet.Equal(before)) {
				o.verdict, o.end = firewall.Drop, step.End{Why: step.NotModelled, Name: chain.String() + `, whose devices "nft -j" has left out: list it without -j`}
			}
			if o.verdict == firewall.Drop {
				f.drop(o.Thread, o.end)
				continue
			}
			if o.verdict == firewall.DNAT || o.verdict == firewall.SNAT {
				o.bound[side(o.verdict == firewall.DNAT)] = true
			}
			if chain.Chain.Reroutes || chain.Chain.NAT {
				f.noteReroute(&o.parcel, before, chain.Chain.NAT)
			}
			accepted.add(f.Run, outcome{parcel: o.parcel})
		}
	}
	parcels = make([]parcel, len(accepted.list))
	for i, o := range accepted.list {
		parcels[i] = o.parcel
	}
	return parcels
}

// drop ends packets. Those that get here only while some list or rate is not as usual are excused.
func (f *netfilter) drop(t *step.Thread, end step.End) {
	if f.usual != bdd.Empty && end.Outcome() == step.Dropped {
		usually := f.Sets.Sometimes(f.Sets.And(t.Set, f.usual), symbolic.FirstChoice)
		if t = finish(f.Run, t, usually, end); t == nil {
			return
		}
		end.Excused = true
		f.excused = append(f.excused, outcome{parcel: parcel{Thread: t}, end: end})
		return
	}
	f.Finish(t, end)
}

// finishExcused ends the excused packets last, so that a packet's usual path is its first.
func (f *netfilter) finishExcused() {
	for _, o := range f.excused {
		f.Finish(o.Thread, o.end)
	}
}

// use puts a rule on the trail of a single packet.
func (f *netfilter) use(t *step.Thread, chain *model.Section, place int) {
	if f.Concrete {
		t.Trail = t.Trail.With(step.Use{Filter: &model.FirewallRule{Section: chain, Place: place}})
	}
}
