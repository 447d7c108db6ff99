package linux

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// A Tracer returns every way of one packet that a node sends itself.
type Tracer func(from *model.Node, packet *flow.Header) []Journey

// A Journey is one way of such a packet.
type Journey struct {
	step.End
	Nodes  []*model.Node
	Packet *flow.Header // at its end
}

func (j *Journey) last() *model.Node { return j.Nodes[len(j.Nodes)-1] }

func (j *Journey) String() string {
	names := make([]string, len(j.Nodes))
	for i, node := range j.Nodes {
		names[i] = node.Name
	}
	return strings.Join(names, " → ")
}

// remotes returns where a tunnel floods to.
func (d *devices) remotes(link *routing.Link) (entries []routing.Forwarding) {
	for _, entry := range d.At.Node.Router.Settings().Forwarding {
		if entry.Link == link.Name && entry.Remote.IsValid() && entry.MAC == routing.AnyMAC {
			entries = append(entries, entry)
		}
	}
	if remote := link.Tunnel.Remote; entries == nil && remote.IsValid() {
		entries = append(entries, routing.Forwarding{Remote: remote})
	}
	return entries
}

// routeIntoTunnel sends routed packets into a tunnel.
func (d *devices) routeIntoTunnel(t *step.Thread, hop routing.Hop, link *routing.Link) {
	leadsSomewhere := link.Tunnel.Remote.IsValid() || d.At.Node.Router.Settings().Forwarding != nil
	if routing.TunnelKinds[link.Kind].Ethernet && link.Tunnel.Known && leadsSomewhere {
		d.addressFrames(t, hop, true, func(t *step.Thread) { d.encapsulate(t, link, hop) })
	} else {
		d.encapsulate(t, link, hop)
	}
}

// encapsulate sends packets to the far ends of a tunnel. hop is zero for bridged frames.
func (d *devices) encapsulate(t *step.Thread, link *routing.Link, hop routing.Hop) {
	node, kind := d.At.Node, routing.TunnelKinds[link.Kind]
	port, entries := node.Router.PortNumbers[link.Name], node.Router.Settings().Forwarding
	switch {
	case kind.Protocol == 0 || link.Tunnel.External:
		d.Finish(t, step.End{Why: step.NotModelled, Name: fmt.Sprintf("the %s interface %s", link.Kind, link.Name)})
		return
	case !link.Tunnel.Known:
		d.Finish(t, step.End{Why: step.NotModelled, Name: fmt.Sprintf("the %s tunnel %s, whose settings are not in the source", link.Kind, link.Name)})
		return
	case !kind.Ethernet && !link.Tunnel.Remote.IsValid() && hop.Via.IsValid(): // the gateway is the far end
		d.carry(t, link, routing.Forwarding{Remote: hop.Via})
		return
	}
	for _, entry := range entries {
		if entry.Link == link.Name && entry.Remote.IsValid() && entry.MAC != routing.AnyMAC {
			var known *step.Thread
			if known, t = d.Split(t, d.forMAC(t, entry.MAC)); known != nil {
				d.carry(known, link, entry)
			}
			if t == nil {
				return
			}
		}
	}
	remotes := d.remotes(link)
	for _, remote := range remotes {
		d.carry(d.Fork(t, t.Set), link, remote)
	}
	if len(remotes) == 0 && (entries == nil || !kind.Ethernet) {
		d.Assume(node, step.NoTunnelEnds, link.Name)
		d.Finish(t, step.End{Why: step.TunnelEdge, Number: port}).Out = port
	} else if len(remotes) == 0 {
		d.Finish(t, step.End{Why: step.NoFarEnd, Number: port, Excused: t.Packet.Guessed || hop.Link == ""})
	}
}

// outerPacket returns the header that a tunnel wraps its packets in.
func outerPacket(link *routing.Link, remote netip.Addr) *flow.Header {
	const anySourcePort = 49152
	h := newPacket(link.Tunnel.Local, remote, routing.TunnelKinds[link.Kind].Protocol)
	if link.Tunnel.Port != 0 {
		h.Set(flow.UDPSrc, flow.Uint(anySourcePort))
		h.Set(flow.UDPDst, flow.Uint(uint64(link.Tunnel.Port)))
	}
	return h
}

// newPacket returns a packet that a node sends itself. src may be zero.
func newPacket(src, dst netip.Addr, protocol uint8) *flow.Header {
	var h flow.Header
	if h.Set(flow.EthType, flow.Uint(flow.EthIPv4)); dst.Is6() {
		h.Set(flow.EthType, flow.Uint(flow.EthIPv6))
	}
	h.Set(firewall.Address(firewall.Src, dst.Is6()), valueOf(src))
	h.Set(firewall.Address(firewall.Dst, dst.Is6()), valueOf(dst))
	h.Set(flow.IPProto, flow.Uint(uint64(protocol)))
	h.Set(flow.IPTTL, flow.Uint(64))
	return &h
}

// A passage is what becomes of a tunnel's packets on one way through the underlay: they end, or come
// out at a port.
type passage struct {
	end step.End
	to  model.End
	way string
}

// carry follows a tunnel's outer packet, and takes t's packets wherever that gets.
func (d *devices) carry(t *step.Thread, link *routing.Link, to routing.Forwarding) {
	node := d.At.Node
	port := node.Router.PortNumbers[link.Name]
	if to.Remote.IsMulticast() {
		d.Finish(t, step.End{Why: step.NotModelled, Name: fmt.Sprintf("the multicast group %s of tunnel %s", to.Remote, link.Name)})
		return
	}
	journeys := d.trace(node, outerPacket(link, to.Remote))
	flooded := func(j Journey) bool { return j.Why == step.NotForwarded || j.Excused }
	if kept := slices.DeleteFunc(slices.Clone(journeys), flooded); len(kept) > 0 {
		journeys = kept
	}
	var passages []passage
	for i := range journeys {
		p := d.passageOf(&journeys[i], link, to)
		if !slices.ContainsFunc(passages, func(other passage) bool { return other.end == p.end && other.to == p.to }) {
			passages = append(passages, p)
		}
	}
	d.Choose(t, len(passages), func(i int) string { return "the underlay's way " + passages[i].way }, func(t *step.Thread, i int) {
		p := passages[i]
		d.Remark(t, "in %s %d to %s, by %s", link.Kind, cmp.Or(to.ID, link.Tunnel.ID), to.Remote, p.way)
		if p.to.Node != nil {
			d.Cross(t, port, p.to)
		} else if x := d.Finish(t, p.end); p.end.Why == step.TunnelEdge {
			x.Out = port
		}
	})
}

func (d *devices) passageOf(j *Journey, link *routing.Link, to routing.Forwarding) passage {
	port, far := d.At.Node.Router.PortNumbers[link.Name], j.last()
	p, there := passage{way: j.String()}, fmt.Sprintf("at %s, %s", far.Name, j.Reason(far))
	switch {
	case j.Outcome() == step.Unknown || j.Outcome() == step.Controller:
		p.end = step.End{Why: step.NotModelled, Name: "the underlay of tunnel " + link.Name + ": " + there}
	case j.Outcome() == step.Dropped:
		p.end = step.End{Why: step.Filtered, Name: "the underlay of tunnel " + link.Name + ": " + there}
	case !j.Arrives():
		p.end = step.End{Why: step.Underlay, Number: port, Name: there}
	case j.Why != step.OwnAddress: // the underlay is not all in the source
		if far = facts.OwnerOf(d.Network, d.At.Node, to.Remote); far == nil {
			d.Assume(d.At.Node, step.TunnelLeaves, "")
			p.end = step.End{Why: step.TunnelEdge, Number: port, Name: to.Remote.String()}
			break
		}
		fallthrough
	default:
		p.to, p.end = d.farEnd(far, link, cmp.Or(to.ID, link.Tunnel.ID), j.Packet)
	}
	return p
}

// farEnd returns the interface of a node that takes an outer packet, or else why none does.
func (d *devices) farEnd(node *model.Node, near *routing.Link, id uint32, outer *flow.Header) (model.End, step.End) {
	ipv6 := outer.Get(flow.EthType).Lo == flow.EthIPv6
	src := addressOf(outer.Get(firewall.Address(firewall.Src, ipv6)), ipv6)
	doubtful := !node.Status.PortsListed
	for _, link := range facts.LinksWhere(node, func(link *routing.Link) bool { return link.Kind == near.Kind || link.Kind == "" && node.Machine == "" }) {
		tunnel := link.Tunnel
		if !tunnel.Known || tunnel.External {
			doubtful = true
		} else if tunnel.ID == id && tunnel.Port == near.Tunnel.Port && facts.LinkLive(node, link.Name) &&
			(link.Kind == "vxlan" || !tunnel.Remote.IsValid() || tunnel.Remote == src) {
			return model.End{Node: node, Port: node.Router.PortNumbers[link.Name]}, step.End{}
		}
	}
	if doubtful || slices.ContainsFunc(d.Network.Nodes, func(n *model.Node) bool { return n.Switch != nil && n.Machine == node.Machine }) {
		return model.End{}, step.End{Why: step.NotModelled, Name: fmt.Sprintf("the far end of tunnel %s, at %s", near.Name, node.Name)}
	}
	return model.End{}, step.End{Why: step.NoTunnel, Number: d.At.Node.Router.PortNumbers[near.Name], Name: node.Name}
}
