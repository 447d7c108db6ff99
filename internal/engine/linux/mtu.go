package linux

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// A header has no length. Where large packets are lost and small ones are not, the size is a choice.

// tagRoom is how far a frame may exceed the MTU of the link that receives it, for a VLAN tag.
const tagRoom = 4

// mtuOf returns a link's MTU, which is unlimited if it is not known.
func mtuOf(node *model.Node, name string) int {
	if node.Router != nil {
		if link := node.Router.Links[name]; link != nil && link.MTU > 0 {
			return link.MTU
		}
	}
	return math.MaxInt32
}

// mayExceed reports whether packets of more than some bytes can have come in. A router is taken to send
// only small ones itself, where a host sends any.
func (d *devices) mayExceed(way transit, size int) bool {
	node := d.At.Node
	if d.ReadInPort = true; d.At.Port == facts.OwnPackets {
		return node.Router.IsHost()
	}
	return mtuOf(node, way.in) > size && arrives(model.End{Node: node, Port: d.At.Port}, size, map[*model.Node]bool{node: true})
}

// arrives reports whether links that are all wide enough for more than size bytes lead to a port, from
// a host, a switch or an edge port. It passes over the nodes that it has seen.
func arrives(at model.End, size int, seen map[*model.Node]bool) bool {
	wire := at.Node.Wires[at.Port]
	return wire == nil || slices.ContainsFunc(wire.Peers, func(peer model.End) bool {
		router := peer.Node.Router
		if mtuOf(peer.Node, peer.Node.PortID(peer.Port)) <= size || seen[peer.Node] {
			return false
		}
		if seen[peer.Node] = true; router == nil || router.IsHost() {
			return true
		}
		return slices.ContainsFunc(router.PortNames, func(name string) bool {
			link, port := router.Links[name], router.PortNumbers[name]
			entry := link == nil || peer.Node.Wires[port] != nil || link.Parent == "" && slices.Contains([]string{"", "veth", "tun"}, link.Kind)
			return entry && port != peer.Port && name != "lo" && mtuOf(peer.Node, name) > size && arrives(model.End{Node: peer.Node, Port: port}, size, seen)
		})
	})
}

// loseLarge ends, as one choice, those of t's packets that are in set, and returns all the others.
func (d *devices) loseLarge(t *step.Thread, set bdd.Set, mtu int, end step.End) *step.Thread {
	large, small := d.Split(t, d.Sets.And(set, d.Sets.Literal(d.NextVar, true, bdd.Full)))
	if d.NextVar++; large != nil {
		d.Remark(large, "choice: the packet has more than %d bytes", mtu)
		d.Finish(large, end)
	}
	return small
}

// cross sends routed packets over a link. One that is too large for the far end is lost without a word.
func (d *devices) cross(t *step.Thread, way transit, port uint32, peer model.End) {
	node := d.At.Node
	sent, taken := min(mtuOf(node, way.out), mtuOf(node, node.PortID(port))), mtuOf(peer.Node, peer.Node.PortID(peer.Port))
	if sent < math.MaxInt32 && sent-tagRoom > taken {
		if d.mayExceed(way, taken+tagRoom) {
			t = d.loseLarge(t, bdd.Full, taken, step.End{Why: step.TooBig, Number: port, Name: fmt.Sprintf("%s has an MTU of %d, and this end %d", peer, taken, sent)})
		}
	}
	d.Cross(t, port, peer)
}

// checkPathMTU takes forwarded packets that may be too large for their way out. The router tells their
// source so, which then sends smaller ones; they are lost if a firewall drops that message.
func (d *devices) checkPathMTU(t *step.Thread, way transit, hop routing.Hop) *step.Thread {
	node := d.At.Node
	mtu := mtuOf(node, hop.Link)
	if d.At.Port == facts.OwnPackets || !d.Filters || mtu == math.MaxInt32 || !d.Of(node).MixedMTUs {
		return t
	}
	if !d.mayExceed(way, mtu) || node.Router.Links[way.in] == nil {
		return t
	}
	span := firewall.Address(firewall.Src, way.ipv6).Span()
	var sources []netip.Addr
	if value, given := d.At.Packet.Constant(span); given {
		sources = append(sources, addressOf(value, way.ipv6))
	} else {
		for _, host := range d.Network.Hosts {
			sources = append(sources, host.IP.Addr())
		}
	}
	unwarned := bdd.Empty
	for _, src := range sources {
		if src.IsValid() && src.Is6() == way.ipv6 && !src.IsUnspecified() && !d.warns(src) {
			unwarned = d.Sets.Or(unwarned, d.At.Packet.Having(d.Sets, span, valueOf(src)))
		}
	}
	if unwarned == bdd.Empty {
		return t
	}
	if clampsMSS(node) {
		unwarned = d.Sets.Minus(unwarned, d.Holding(t, flow.TCPDst))
	}
	name := fmt.Sprintf("its MTU is %d, and a firewall drops the ICMP message that would tell the source", mtu)
	return d.loseLarge(t, unwarned, mtu, step.End{Why: step.TooBig, Number: node.Router.PortNumbers[hop.Link], Name: name})
}

// warns reports whether no firewall keeps the node's "packet too big" from a source.
func (d *devices) warns(src netip.Addr) bool {
	message := newPacket(netip.Addr{}, src, flow.ProtoICMP)
	message.Set(flow.ICMPType, flow.Uint(3))
	if message.Set(flow.ICMPCode, flow.Uint(4)); src.Is6() {
		message = newPacket(netip.Addr{}, src, flow.ProtoICMPv6)
		message.Set(flow.ICMPType, flow.Uint(2))
	}
	message.Set(flow.CTNextState, flow.Uint(flow.CTTracked|flow.CTRelated|flow.CTReply))
	return !slices.ContainsFunc(d.trace(d.At.Node, message), func(j Journey) bool { return j.Why == step.Filtered && !j.Excused })
}

// clampsMSS reports whether a node has a rule that makes TCP send packets which fit.
func clampsMSS(node *model.Node) bool {
	return slices.ContainsFunc(node.Router.Firewall.Text(), func(s firewall.Section) bool {
		return slices.ContainsFunc(s.Lines, func(line string) bool {
			return strings.Contains(line, "-j TCPMSS") || strings.Contains(line, "maxseg size set")
		})
	})
}
