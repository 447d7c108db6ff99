package reach

import (
	"net/netip"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
)

// ends plays the two ends of connections: it tells who takes a packet that leaves the network, and
// what they answer.
type ends struct {
	sets  *bdd.Space
	hosts *inventory.Hosts
	// outside holds the addresses that answer from beyond a gateway.
	outside []netip.Addr
	// routersAnswer says that a router's own addresses answer too.
	routersAnswer bool
}

// A delivery is packets that leave the network, or reach a node itself.
type delivery struct {
	step.End
	at       model.End
	steering step.Steering
	packet   *symbolic.Shape
}

// A receiver is someone who takes some packets of a delivery.
type receiver struct {
	model.Host
	set     bdd.Set
	outside bool
}

// receivers returns who takes the packets of a delivery.
func (e *ends) receivers(d delivery) (found []receiver) {
	f := familyIn(&d.packet.Value)
	add := func(host model.Host, outside bool) {
		if addr := host.IP.Addr(); addr.IsValid() && familyOf(addr) == f {
			if set := e.sets.And(d.packet.Having(e.sets, f.dst.Span(), valueOf(addr)), e.framedFor(d, &host)); set != bdd.Empty {
				found = append(found, receiver{host, set, outside})
			}
		}
	}
	hosts := e.hosts.At(d.at)
	if d.Why == step.OwnAddress && e.routersAnswer {
		hosts = inventory.OwnAddresses(d.at.Node)
	}
	for _, host := range hosts {
		add(host, false)
	}
	for _, addr := range e.outside {
		if e.leadsOutside(d, addr) {
			add(model.Host{Name: Outside, At: d.at, IP: symbolic.Single(addr)}, true)
		}
	}
	return found
}

// toOutside returns the packets that are for an address of the outside.
func (e *ends) toOutside(packet *symbolic.Shape) (set bdd.Set) {
	for _, addr := range e.outside {
		set = e.sets.Or(set, packet.Meeting(e.sets, symbolic.Destined(symbolic.Single(addr)).Terms))
	}
	return set
}

// framedFor returns the packets that a host's interface does not turn away for their MAC address.
// Where a router has sent them, it has looked that up itself.
func (e *ends) framedFor(d delivery, host *model.Host) bdd.Set {
	if d.packet.Guessed || d.at.Node.Router != nil && d.steering != step.ByFlood {
		return bdd.Full
	}
	return d.packet.Meeting(e.sets, facts.HostMatch(host, facts.ByMAC, true).Terms)
}

// leadsOutside reports whether a delivery goes to a gateway or onto a provider network, which can
// take it to an address. A flood shows that only if a router has addressed the frame.
func (e *ends) leadsOutside(d delivery, addr netip.Addr) bool {
	f := familyOf(addr)
	_, routed := d.packet.Constant(flow.EthDst.Span())
	_, fixed := d.packet.Constant(f.src.Span())
	switch src := addressIn(&d.packet.Value, f.src); {
	case d.Why != step.EdgePort:
		return false
	case addr.IsPrivate() && fixed && !src.IsPrivate() && len(e.hosts.Owning(src)) == 0:
		return false // NAT has taken it to the public side, where nobody has a private address
	case d.steering == step.ByFlood:
		return routed && !d.packet.Zero(flow.EthDst.Span()) && len(e.hosts.At(d.at)) == 0
	}
	return d.at.Node.Switch != nil || d.ToGateway
}

// A reply is the answer to some packets.
type reply struct {
	set    bdd.Set
	packet symbolic.Shape
}

// replies returns what a receiver answers to the packets that it takes.
func (e *ends) replies(d delivery, to receiver) []reply {
	got, f := d.packet, familyIn(&d.packet.Value)
	answer := symbolic.Shape{Sessions: got.Sessions}
	take := func(dst, src flow.Field) { answer.Write(dst.Span(), got.Read(src.Span()), symbolic.AllBits) }
	answer.Set(flow.EthType, flow.Uint(f.ethType))
	answer.Set(flow.IPTTL, flow.Uint(usualTTL))
	answer.Set(flow.TCPFlags, flow.Uint(replyFlags))
	take(f.src, f.dst)
	take(f.dst, f.src)
	take(flow.IPProto, flow.IPProto)
	if !plainRouterPort(d.at) {
		take(flow.EthDst, flow.EthSrc)
		take(flow.VLANTCI, flow.VLANTCI)
	}
	take(flow.EthSrc, flow.EthDst)
	// Constants make quicker steps, but the replies of many hosts share theirs only as variables.
	if _, apart := got.Constant(f.src.Span()); apart {
		if answer.Set(f.src, valueOf(to.IP.Addr())); to.MAC != [6]byte{} {
			answer.Set(flow.EthSrc, flow.FromBytes(to.MAC[:]))
		}
	}
	pings := got.Having(e.sets, flow.IPProto.Span(), flow.Uint(f.icmp))
	echo := reply{e.sets.And(to.set, e.sets.And(pings, got.Having(e.sets, flow.TCPSrc.Span(), flow.Uint(f.echo)))), answer}
	echo.packet.Set(flow.IPProto, flow.Uint(f.icmp))
	echo.packet.Set(flow.TCPSrc, flow.Uint(f.echoReply))
	take(flow.TCPSrc, flow.TCPDst)
	take(flow.TCPDst, flow.TCPSrc)
	return []reply{{e.sets.Minus(to.set, pings), answer}, echo}
}

// plainRouterPort reports whether frames that come in at a port are routed whatever their MAC address.
func plainRouterPort(at model.End) bool {
	if at.Node.Router == nil {
		return false
	}
	link := at.Node.Router.Links[at.Node.PortID(at.Port)]
	return link == nil || link.Master == "" || at.Node.Router.Links[link.Master] != nil && at.Node.Router.Links[link.Master].Kind == "vrf"
}

// answering returns the packets that a client takes for the reply to its first packet: those that
// have its tuple the other way round, whatever NAT did in between.
func (e *ends) answering(first, packet *symbolic.Shape) bdd.Set {
	f := familyIn(&packet.Value)
	mirrored := func(a, b flow.Field) bdd.Set {
		return e.sets.And(symbolic.Same(e.sets, packet, a, first, b), symbolic.Same(e.sets, packet, b, first, a))
	}
	echoed := e.sets.And(packet.Having(e.sets, flow.IPProto.Span(), flow.Uint(f.icmp)), packet.Having(e.sets, flow.TCPSrc.Span(), flow.Uint(f.echoReply)))
	return e.sets.And(mirrored(f.src, f.dst), e.sets.Or(echoed, mirrored(flow.TCPSrc, flow.TCPDst)))
}

// untranslated returns the packets that still have their first source address.
func (e *ends) untranslated(first, packet *symbolic.Shape) bdd.Set {
	f := familyIn(&packet.Value)
	return symbolic.Same(e.sets, packet, f.src, first, f.src)
}

// deliveryOf returns how the packets of an end are delivered, if they are.
func deliveryOf(node *model.Node, end step.End, out uint32, steering step.Steering, packet *symbolic.Shape) (delivery, bool) {
	if end.Why == step.OwnAddress {
		out = facts.OwnPackets
	}
	return delivery{end, model.End{Node: node, Port: out}, steering, packet}, end.Outcome() == step.Delivered && end.Why != step.TunnelEdge
}
