package forward

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// keyBits is the width of each type of tunnel's key.
var keyBits = map[string]int{"geneve": 24, "vxlan": 24, "lisp": 24, "gre": 32, "ip6gre": 32, "stt": 64}

const tunnelOptions = 4 // tun_metadata0 and those after it that a Header holds

// optionSet returns the bit, which no field uses, that says that a tunnel option was written.
func optionSet(index int) flow.Span {
	return flow.Span{Start: flow.TunFlags.Span().Start + 48 - index, Bits: 1}
}

// optionIn returns which tunnel option a word of a header holds, if any.
func optionIn(word int) (int, bool) {
	index := word - flow.TunMetadata0.Span().Start/64
	return index, index >= 0 && index < tunnelOptions
}

// withOptions returns the packets that have each tunnel option that a rule matches on: a packet
// without one meets no match on it, not even one for zeros.
func (r *run) withOptions(rule *model.Rule, key *shape) bdd.Set {
	set := bdd.Full
	for _, term := range rule.Match.Terms {
		if index, ok := optionIn(term.Word); ok {
			blank := key.having(r.Sets, flow.Span{Start: 64 * term.Word, Bits: 64}, flow.Value{})
			set = r.Sets.Minus(set, r.Sets.And(blank, key.having(r.Sets, optionSet(index), flow.Value{})))
		}
	}
	return set
}

func isTunnel(port *model.Port) bool {
	return port != nil && port.Interface.Type != "" && keyBits[port.Interface.Type] != 0
}

// tunnelKey returns a tunnel's fixed key for a direction, in_key or out_key, unless flows choose it.
func tunnelKey(port *model.Port, direction string) (key uint64, fixed bool) {
	text := cmp.Or(port.Interface.Options[direction], port.Interface.Options["key"], "0")
	key, err := strconv.ParseUint(text, 0, 64)
	return key, err == nil
}

// remoteOf returns where a tunnel leads, unless flows choose that.
func remoteOf(port *model.Port) (netip.Addr, bool) {
	remote, err := netip.ParseAddr(port.Interface.Options["remote_ip"])
	return remote, err == nil
}

// tunnelFields returns the fields for a tunnel's two ends in an address's family.
func tunnelFields(addr netip.Addr) (src, dst flow.Field) {
	if addr.Is4() {
		return flow.TunSrc, flow.TunDst
	}
	return flow.TunIPv6Src, flow.TunIPv6Dst
}

// owners returns the switches of other machines that own an address.
func owners(net *model.Network, from *model.Node, addr netip.Addr) (nodes []*model.Node) {
	for _, node := range net.Nodes {
		if node.Switch != nil && node != from && (node.Machine == "" || node.Machine != from.Machine) &&
			!node.Status.Absent && slices.Contains(node.Switch.Config.Addresses, addr) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// tunnel sends t's packets to the machine that owns the tunnel's remote address.
func (r *run) tunnel(t *thread, port *model.Port) {
	if key, fixed := tunnelKey(port, "out_key"); fixed {
		r.set(t, flow.TunID, flow.Uint(key))
	}
	if remote, fixed := remoteOf(port); fixed {
		_, dst := tunnelFields(remote)
		r.set(t, dst, flow.FromBytes(remote.AsSlice()))
		r.tunnelTo(t, port, remote)
		return
	}
	aimless, t := r.split(t, r.aimless(t))
	if aimless != nil {
		r.finish(aimless, End{Why: NoRemote, Number: port.Number})
	}
	if t == nil {
		return
	}
	for _, node := range r.Network.Nodes {
		if node.Switch == nil {
			continue
		}
		for _, remote := range node.Switch.Config.Addresses {
			_, dst := tunnelFields(remote)
			var heading *thread
			if heading, t = r.split(t, t.packet.having(r.Sets, dst.Span(), flow.FromBytes(remote.AsSlice()))); heading != nil {
				r.tunnelTo(heading, port, remote)
			}
			if t == nil {
				return
			}
		}
	}
	remote := "its tun_dst"
	if dst, known := t.packet.constant(flow.TunDst.Span()); known && !dst.IsZero() {
		remote = netip.AddrFrom4([4]byte(dst.AppendBytes(nil, 4))).String()
	} else if dst, known := t.packet.constant(flow.TunIPv6Dst.Span()); known && !dst.IsZero() {
		remote = netip.AddrFrom16([16]byte(dst.AppendBytes(nil, 16))).String()
	}
	r.stopAtTunnel(t, port, remote)
}

// aimless returns the packets whose tunnel destination is none, or the one that they came to.
func (r *run) aimless(t *thread) bdd.Set {
	unset, same := bdd.Full, truth(!r.at.resume.active)
	for _, f := range [...]flow.Field{flow.TunDst, flow.TunIPv6Dst} {
		came, known := r.at.packet.constant(f.Span())
		unset = r.Sets.And(unset, t.packet.having(r.Sets, f.Span(), flow.Value{}))
		same = r.Sets.And(same, r.Sets.And(truth(known), t.packet.having(r.Sets, f.Span(), came)))
	}
	for _, own := range r.at.node.Switch.Config.Addresses {
		_, dst := tunnelFields(own)
		same = r.Sets.Or(same, t.packet.having(r.Sets, dst.Span(), flow.FromBytes(own.AsSlice())))
	}
	return r.Sets.Or(unset, same)
}

func (r *run) stopAtTunnel(t *thread, port *model.Port, remote string) {
	r.assume(r.at.node, TunnelLeaves, remote)
	end := End{Why: TunnelEdge, Number: port.Number, Name: remote}
	r.exit(t, Exit{End: end, Out: port.Number, next: place{packet: r.leaving(t, keepTunnel)}})
}

func (r *run) tunnelTo(t *thread, port *model.Port, remote netip.Addr) {
	far := owners(r.Network, r.at.node, remote)
	if !slices.ContainsFunc(far, func(node *model.Node) bool { return node.Status.PortsListed }) {
		r.stopAtTunnel(t, port, remote.String())
		return
	}
	width := keyBits[port.Interface.Type]
	r.write(t, flow.TunID.Span(), bitString{}, allBits.Shl(width))
	for _, receiver := range r.receivers(far, port, remote) {
		taken := t
		if key, fixed := tunnelKey(receiver.port, "in_key"); fixed {
			taken, t = r.split(t, t.packet.having(r.Sets, flow.TunID.Span(), flow.Uint(key)))
		} else {
			t = nil
		}
		if taken != nil {
			r.decapsulate(taken, port, receiver, remote)
		}
		if t == nil {
			return
		}
	}
	r.finish(t, End{Why: NoTunnel, Number: port.Number, Name: remote.String()}).Out = port.Number
}

// A receiver is a tunnel port that takes packets from the source address.
type receiver struct {
	node   *model.Node
	port   *model.Port
	source netip.Addr // zero if the sender's address is not known
}

// receivers returns the ports that may take what port sends, in Open vSwitch's order: those with a
// fixed key first, and then those with a fixed remote address.
func (r *run) receivers(far []*model.Node, port *model.Port, remote netip.Addr) (found []receiver) {
	sources := r.at.node.Switch.Config.Addresses
	if local, err := netip.ParseAddr(port.Interface.Options["local_ip"]); err == nil {
		sources = []netip.Addr{local}
	}
	for _, node := range far {
		for _, number := range r.of(node).ports {
			other := node.Ports[number]
			if !isTunnel(other) || other.Interface.Type != port.Interface.Type ||
				!sameUDPPort(other, port) {
				continue
			}
			source, fixed := remoteOf(other)
			if !fixed {
				source = nearest(sources, remote)
			}
			if !fixed || len(sources) == 0 || slices.Contains(sources, source) {
				found = append(found, receiver{node, other, source})
			}
		}
	}
	slices.SortStableFunc(found, func(a, b receiver) int {
		_, aKeyed := tunnelKey(a.port, "in_key")
		_, bKeyed := tunnelKey(b.port, "in_key")
		_, aFixed := remoteOf(a.port)
		_, bFixed := remoteOf(b.port)
		return cmp.Or(rank(aKeyed, bKeyed), rank(aFixed, bFixed))
	})
	return found
}

func sameUDPPort(a, b *model.Port) bool {
	standard := map[string]string{"geneve": "6081", "vxlan": "4789"}[a.Interface.Type]
	return cmp.Or(a.Interface.Options["dst_port"], standard) == cmp.Or(b.Interface.Options["dst_port"], standard)
}

// nearest returns the address that shares the longest prefix with remote, as the likeliest source.
func nearest(addresses []netip.Addr, remote netip.Addr) netip.Addr {
	for bits := remote.BitLen(); bits >= 0; bits-- {
		if i := slices.IndexFunc(addresses, netip.PrefixFrom(remote, bits).Contains); i >= 0 {
			return addresses[i]
		}
	}
	return netip.Addr{}
}

// decapsulate hands t's packets to the far end, with the metadata that the tunnel carries.
func (r *run) decapsulate(t *thread, port *model.Port, to receiver, remote netip.Addr) {
	sent := *t.packet
	packet := r.mutable(t, 0)
	packet.clearWords(flow.TunnelWord, flow.PipelineWord)
	carry := func(from, to flow.Field) { packet.write(to.Span(), sent.read(from.Span()), allBits) }
	carry(flow.TunID, flow.TunID)
	src, dst := tunnelFields(remote)
	packet.set(src, flow.FromBytes(to.source.AsSlice()))
	packet.set(dst, flow.FromBytes(remote.AsSlice()))

	switch port.Interface.Type {
	case "vxlan":
		if port.Interface.Options["exts"] == "gbp" {
			carry(flow.TunGBPID, flow.TunGBPID)
			carry(flow.TunGBPFlags, flow.TunGBPFlags)
		}
	case "geneve":
		carry(flow.TunFlags, flow.TunFlags)
		for index := range uint16(tunnelOptions) {
			if far, ok := farOption(r.at.node, to.node, index); ok && far < tunnelOptions {
				carry(flow.TunMetadata0+flow.Field(index), flow.TunMetadata0+flow.Field(far))
				packet.write(optionSet(int(far)), sent.read(optionSet(int(index))), allBits)
			}
		}
	}
	r.exit(t, Exit{Out: port.Number, next: place{node: to.node, port: to.port.Number, packet: r.leaving(t, keepTunnel)}})
}

// farOption returns the index under which one switch receives the Geneve option that another sends
// under index. Where either map was not dumped, they are taken to agree.
func farOption(from, to *model.Node, index uint16) (uint16, bool) {
	sent, received := from.Switch.Config.TLVs, to.Switch.Config.TLVs
	for _, a := range sent {
		for _, b := range received {
			if a.Index == index && a.Class == b.Class && a.Type == b.Type {
				return b.Index, true
			}
		}
	}
	return index, len(sent) == 0 || len(received) == 0
}
