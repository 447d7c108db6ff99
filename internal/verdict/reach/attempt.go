package reach

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/conntrack"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// An Attempt is one connection, followed as single packets: every path of the first, and of each reply.
type Attempt struct {
	Forward, Reply []Leg
}

// A Leg is one path of a first packet or of a reply.
type Leg struct {
	engine.Path
	IsReply bool
	// Receiver names who takes the packet. It is empty if nobody does.
	Receiver string
	// Refusal says why nobody takes a packet that leaves the network.
	Refusal string
	// Fault, if not nil, may lose the packet as it crosses FaultAt.
	Fault   *network.Fault
	FaultAt model.End
}

// Entry returns where the leg's packet comes in.
func (l *Leg) Entry() model.End { return model.End{Node: l.Hops[0].Node, Port: l.Hops[0].In} }

// Explain says where and why a leg ends.
func (l *Leg) Explain() string {
	node := l.Last().Node
	switch {
	case l.Fault != nil:
		return fmt.Sprintf("%s: fault %s, %s", l.FaultAt, l.Fault.ID, l.Fault.Impairment)
	case l.Refusal != "":
		return node.Name + ": " + l.Refusal
	case l.Name == step.ForAgent && l.Packet.Get(flow.EthDst).IsZero():
		return fmt.Sprintf("%s: no MAC address is known for %s or its gateway, and the controller is asked to find one", node.Name, addressIn(l.Packet, familyIn(l.Packet).dst))
	case l.Name == step.ForAgent:
		return node.Name + ": handed to the controller, to be rejected or answered there"
	case l.Outcome() == step.Controller && !cannotFollow(node, l.End):
		return node.Name + ": " + l.Reason(node) + ", which is never seen to answer"
	}
	return node.Name + ": " + l.Reason(node)
}

// Culprit returns the leg that best shows why a connection does not always work, or nil if none does.
func (a *Attempt) Culprit() *Leg {
	arrives := func(l Leg) bool { return l.Receiver != "" }
	legs := slices.Concat(a.Forward, a.Reply)
	if !slices.ContainsFunc(a.Reply, arrives) && len(a.Reply) > 0 {
		legs = slices.Concat(slices.DeleteFunc(slices.Clone(a.Forward), func(l Leg) bool { return l.Fault == nil }), a.Reply)
	}
	if legs = slices.DeleteFunc(legs, func(l Leg) bool { return arrives(l) && l.Fault == nil }); len(legs) == 0 {
		return nil
	}
	return new(slices.MaxFunc(legs, func(a, b Leg) int { return cmp.Or(a.weight()-b.weight(), a.length()-b.length()) }))
}

// weight ranks the ways to fail by how much they tell. The copies of a flood tell least.
func (l *Leg) weight() int {
	switch {
	case l.Fault != nil:
		return 4
	case l.Outcome() == step.Loop:
		return 3
	case l.Steering == step.ByFlood || l.Excused:
		return 0
	case l.Why == step.NotForwarded:
		return 1
	}
	return 2
}

// length counts the nodes and rules that a packet met.
func (l *Leg) length() (n int) {
	for _, hop := range l.Hops {
		n += 1 + len(hop.Uses())
	}
	return n
}

// Try follows one of a source's connections, which the last Explore has covered. It returns nil if
// the source is gone.
func (x *Explorer) Try(source Source, connections bdd.Set) (best *Attempt) {
	connection := x.sample(connections)
	var starts []*start
	for host, s := range x.starts {
		if SourceOf(host) == source {
			starts = append(starts, s)
		}
	}
	slices.SortFunc(starts, func(a, b *start) int {
		return cmp.Or(a.At.Node.Index-b.At.Node.Index, cmp.Compare(a.At.Port, b.At.Port))
	})
	for _, s := range starts {
		for _, first := range x.firstPackets(s, connection) {
			if a := x.attempt(s.At, &first); best == nil || a.progress() > best.progress() {
				best = a
			}
		}
	}
	return best
}

// forController reports whether a leg ends at a MAC address that the controller has for itself, as OVN's health checks do.
func (l *Leg) forController() bool {
	uses := trace.LastUse(l.Last())
	if l.Outcome() != step.Controller || len(uses) == 0 || uses[0].Rule == nil {
		return false
	}
	_, mask := uses[0].Rule.Match.Get(flow.EthDst)
	return !mask.IsZero()
}

// progress tells how far an attempt gets. Of the gateways that a host may have, its own gets furthest.
func (a *Attempt) progress() (most int) {
	const arrival = 1 << 20
	for _, leg := range slices.Concat(a.Forward, a.Reply) {
		n := leg.length()
		if leg.Steering == step.ByFlood {
			n /= 2
		} else if leg.forController() {
			n = 0
		}
		for _, bonus := range [...]bool{leg.IsReply, leg.Receiver != ""} {
			n += arrival * int(symbolic.Truth(bonus))
		}
		most = max(most, n)
	}
	return most
}

// sample picks one of some connections, as ordinary a one as they hold.
func (x *Explorer) sample(set bdd.Set) bdd.Set {
	sets := x.g.Sets
	const https = 443
	for _, wanted := range [...]bdd.Set{
		x.senders.ToHosts(), having(sets, flow.IPProto, flow.ProtoTCP),
		having(sets, flow.TCPDst, https), sets.Not(having(sets, flow.TCPDst, 0)),
	} {
		set = cmp.Or(sets.And(set, wanted), set)
	}
	header := symbolic.HeaderOf(sets.Least(set))
	service := sets.And(having(sets, flow.IPProto, header.Get(flow.IPProto).Lo), having(sets, flow.TCPDst, header.Get(flow.TCPDst).Lo))
	return sets.And(To(sets, addressIn(&header, familyIn(&header).dst)), service)
}

// firstPackets returns the first packet of a connection, once for each MAC address that may be the
// right one to send it to.
func (x *Explorer) firstPackets(s *start, connection bdd.Set) (headers []flow.Header) {
	const most = 24
	sets := x.g.Sets
	packets := sets.And(sets.And(connection, sentBy(sets, &s.Host)), s.sent)
	packets = cmp.Or(sets.And(packets, s.packets[0]), sets.And(packets, s.packets[2]), packets)
	add := func(set bdd.Set) {
		if set = sets.And(set, packets); set == bdd.Empty {
			return
		}
		header := symbolic.HeaderOf(sets.Least(set))
		for word := range header {
			header[word] = s.v.Packet.Value[word] | header[word]&s.v.Packet.Free[word]
		}
		if header.Get(flow.IPProto).Lo != flow.ProtoTCP {
			header.Set(flow.TCPFlags, flow.Value{})
		}
		if !slices.Contains(headers, header) {
			headers = append(headers, header)
		}
	}
	add(x.senders.of(familyOf(s.IP.Addr())).direct)
	add(bdd.Full)
	x.live.ShowFrom([]*graph.Vertex{s.v}, []bdd.Set{packets})
	for _, v := range x.live.Vertices {
		if len(headers) < most && !isReply(v.Packet) {
			for _, e := range v.Edges {
				add(sets.And(e.May, v.Reach))
			}
		}
	}
	return headers[:min(most, len(headers))]
}

// attempt traces a first packet, and the reply of whoever takes it.
func (x *Explorer) attempt(at model.End, header *flow.Header) *Attempt {
	const mostReplies = 64
	g, a := x.g, &Attempt{}
	first := &symbolic.Shape{Value: *header, Sessions: conntrack.NoSessions}
	var replies []step.Place
	for _, path := range x.tracer.TraceShape(at, first, nil) {
		leg, d, to := x.legOf(path, false)
		switch {
		case to == nil:
		case g.answering(first, d.packet) == bdd.Full: // a switch has answered a ping itself
			a.Reply = append(a.Reply, leg)
		case to.outside && g.untranslated(first, d.packet) == bdd.Full && g.Sets.Meets(g.unrouted, from(g.Sets, addressIn(header, familyIn(header).src))):
			leg.Receiver, leg.Refusal = "", fmt.Sprintf("it leaves by port %s with its own source address, which NAT used to replace, so the outside has no way to answer", d.at.Node.PortID(d.at.Port))
		default:
			for _, r := range g.replies(d, *to) {
				next := step.Place{Node: d.at.Node, Port: d.at.Port, Packet: &r.packet}
				same := func(other step.Place) bool {
					return other.Node == next.Node && other.Port == next.Port && other.Packet.Equal(next.Packet)
				}
				if r.set == bdd.Full && len(replies) < mostReplies && !slices.ContainsFunc(replies, same) {
					replies = append(replies, next)
				}
			}
		}
		a.Forward = append(a.Forward, leg)
	}
	for _, r := range replies {
		if r.Packet.Value.Get(flow.IPProto).Lo != flow.ProtoTCP {
			r.Packet.Set(flow.TCPFlags, flow.Value{})
		}
		for _, path := range x.tracer.TraceShape(model.End{Node: r.Node, Port: r.Port}, r.Packet, nil) {
			leg, d, to := x.legOf(path, true)
			if to != nil && g.answering(first, d.packet) != bdd.Full {
				leg.Receiver, leg.Refusal = "", fmt.Sprintf("it reaches %s from %s, which is not what that connected to", to.Name, endpointIn(&d.packet.Value))
			}
			a.Reply = append(a.Reply, leg)
		}
	}
	return a
}

func endpointIn(header *flow.Header) netip.AddrPort {
	tuple, _ := header.FiveTuple()
	return tuple.Source
}

// legOf judges a path. to is who takes its packet, or nil.
func (x *Explorer) legOf(path engine.Path, isReply bool) (leg Leg, d delivery, to *receiver) {
	leg = Leg{Path: path, IsReply: isReply}
	x.findFault(&leg)
	last := path.Last()
	d, delivered := deliveryOf(last.Node, path.End, last.Out, path.Steering, path.Shape)
	if !delivered {
		return leg, d, nil
	}
	if found := x.g.receivers(d); len(found) > 0 {
		leg.Receiver = found[0].Name
		return leg, d, &found[0]
	}
	dst := addressIn(path.Packet, familyIn(path.Packet).dst)
	leg.Refusal = fmt.Sprintf("it leaves by port %s, where nobody is known to have %s", last.Node.PortID(d.at.Port), dst)
	switch owners := x.g.hosts.Owning(dst); {
	case d.at.Port == facts.OwnPackets && last.Node.Router != nil:
		leg.Refusal = "it is taken for the node's own"
	case slices.ContainsFunc(owners, func(host model.Host) bool { return host.At == d.at }):
		leg.Refusal = fmt.Sprintf("it reaches %s with a MAC address that is not its own", owners[0].Name)
	case len(owners) > 0:
		leg.Refusal = fmt.Sprintf("it leaves by port %s, but %s is at %s", last.Node.PortID(d.at.Port), owners[0].Name, owners[0].At)
	}
	return leg, d, nil
}

func (x *Explorer) findFault(leg *Leg) {
	for i := range x.g.faults {
		fault := &x.g.faults[i]
		for n, hop := range leg.Hops {
			leaving := leg.Packet
			if n+1 < len(leg.Hops) {
				leaving = leg.Hops[n+1].Packet
			}
			for _, crossing := range [...]struct {
				port   uint32
				way    network.Direction
				header *flow.Header
			}{{hop.In, network.In, hop.Packet}, {hop.Out, network.Out, leaving}} {
				at := model.End{Node: hop.Node, Port: crossing.port}
				if hitBy(x.g.Sets, fault, at, crossing.way, &symbolic.Shape{Value: *crossing.header}) != bdd.Empty {
					leg.Fault, leg.FaultAt = fault, at
					return
				}
			}
		}
	}
}
