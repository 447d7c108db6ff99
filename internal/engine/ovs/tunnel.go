package ovs

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/engine/table"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// carriesNoFrames reports whether a tunnel leaves the Ethernet header off what it sends.
func carriesNoFrames(port *model.Port) bool {
	switch i := &port.Interface; i.Type {
	case "":
		return false
	case "lisp", "gtpu", "bareudp", "srv6":
		return true
	default:
		return i.Options["packet_type"] == "legacy_l3" || i.Options["exts"] == "gpe" && i.Options["packet_type"] == ""
	}
}

// tunnelKey returns a tunnel's fixed key for a direction, in_key or out_key, unless flows choose it.
func tunnelKey(port *model.Port, direction string) (key uint64, fixed bool) {
	text := cmp.Or(port.Interface.Options[direction], port.Interface.Options["key"], "0")
	key, err := strconv.ParseUint(text, 0, 64)
	return key, err == nil
}

// tunnelFields returns the fields for a tunnel's two ends in an address's family.
func tunnelFields(addr netip.Addr) (src, dst flow.Field) {
	if addr.Is4() {
		return flow.TunSrc, flow.TunDst
	}
	return flow.TunIPv6Src, flow.TunIPv6Dst
}

// tunnel sends t's packets to the machine that owns the tunnel's remote address.
func (r *ports) tunnel(t *step.Thread, port *model.Port) {
	r.Reads.OtherNodes = true
	if key, fixed := tunnelKey(port, "out_key"); fixed {
		r.SetField(t, flow.TunID, flow.Uint(key))
	}
	if remote, fixed := facts.RemoteOf(port); fixed {
		_, dst := tunnelFields(remote)
		r.SetField(t, dst, flow.FromBytes(remote.AsSlice()))
		r.tunnelTo(t, port, remote)
		return
	}
	aimless, t := r.Split(t, r.aimless(t))
	if aimless != nil {
		r.Finish(aimless, step.End{Why: step.NoRemote, Number: port.Number})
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
			var heading *step.Thread
			if heading, t = r.Split(t, t.Packet.Having(r.Sets, dst.Span(), flow.FromBytes(remote.AsSlice()))); heading != nil {
				r.tunnelTo(heading, port, remote)
			}
			if t == nil {
				return
			}
		}
	}
	remote := "its tun_dst"
	if dst, known := t.Packet.Constant(flow.TunDst.Span()); known && !dst.IsZero() {
		remote = netip.AddrFrom4([4]byte(dst.AppendBytes(nil, 4))).String()
	} else if dst, known := t.Packet.Constant(flow.TunIPv6Dst.Span()); known && !dst.IsZero() {
		remote = netip.AddrFrom16([16]byte(dst.AppendBytes(nil, 16))).String()
	}
	r.stopAtTunnel(t, port, remote)
}

// aimless returns the packets whose tunnel destination is none, or the one that they came to.
func (r *ports) aimless(t *step.Thread) bdd.Set {
	unset, same := bdd.Full, symbolic.Truth(!r.At.Resume.Active)
	for _, f := range [...]flow.Field{flow.TunDst, flow.TunIPv6Dst} {
		came, known := r.At.Packet.Constant(f.Span())
		unset = r.Sets.And(unset, t.Packet.Having(r.Sets, f.Span(), flow.Value{}))
		same = r.Sets.And(same, r.Sets.And(symbolic.Truth(known), t.Packet.Having(r.Sets, f.Span(), came)))
	}
	for _, own := range r.At.Node.Switch.Config.Addresses {
		_, dst := tunnelFields(own)
		same = r.Sets.Or(same, t.Packet.Having(r.Sets, dst.Span(), flow.FromBytes(own.AsSlice())))
	}
	return r.Sets.Or(unset, same)
}

func (r *ports) stopAtTunnel(t *step.Thread, port *model.Port, remote string) {
	r.Assume(r.At.Node, step.TunnelLeaves, remote)
	end := step.End{Why: step.TunnelEdge, Number: port.Number, Name: remote}
	r.AddExit(t, step.Exit{End: end, Out: port.Number, Next: step.Place{Packet: r.Leaving(t, step.KeepTunnel)}})
}

// showsTunnels reports whether a node's tunnel ports are known, if only by their names.
func showsTunnels(node *model.Node) bool {
	return node.Status.PortsListed || slices.ContainsFunc(slices.Collect(maps.Values(node.Ports)), facts.IsTunnel)
}

func (r *ports) tunnelTo(t *step.Thread, port *model.Port, remote netip.Addr) {
	far := facts.Owners(r.Network, r.At.Node, remote)
	if !slices.ContainsFunc(far, showsTunnels) {
		r.stopAtTunnel(t, port, remote.String())
		return
	}
	if !slices.ContainsFunc(far, func(node *model.Node) bool { return !slices.Contains(node.Switch.Config.Unheld, remote) }) {
		r.Finish(t, step.End{Why: step.UnheldRemote, Number: port.Number, Name: remote.String() + ", which " + far[0].Machine}).Out = port.Number
		return
	}
	if carriesNoFrames(port) {
		r.Finish(t, step.End{Why: step.NotModelled, Name: "a packet without an Ethernet header, beyond a " + port.Interface.Type + " tunnel"})
		return
	}
	width := facts.KeyBits[port.Interface.Type]
	r.Write(t, flow.TunID.Span(), symbolic.BitString{}, symbolic.AllBits.Shl(width))
	for _, receiver := range r.receivers(far, port, remote) {
		taken := t
		if key, fixed := tunnelKey(receiver.port, "in_key"); fixed {
			taken, t = r.Split(t, t.Packet.Having(r.Sets, flow.TunID.Span(), flow.Uint(key)))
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
	r.Finish(t, step.End{Why: step.NoTunnel, Number: port.Number, Name: remote.String()}).Out = port.Number
}

// A receiver is a tunnel port that takes packets from the source address.
type receiver struct {
	node   *model.Node
	port   *model.Port
	source netip.Addr // zero if the sender's address is not known
}

// receivers returns the ports that may take what port sends, in Open vSwitch's order: those with a
// fixed key first, then those with a fixed remote address, and then those with a fixed local one.
func (r *ports) receivers(far []*model.Node, port *model.Port, remote netip.Addr) (found []receiver) {
	config := r.At.Node.Switch.Config
	sources := slices.DeleteFunc(slices.Clone(config.Addresses), func(a netip.Addr) bool { return slices.Contains(config.Unheld, a) })
	if local, fixed := localOf(port); fixed {
		sources = []netip.Addr{local}
	}
	for _, node := range far {
		for _, number := range r.Of(node).Ports {
			other := node.Ports[number]
			if !facts.IsTunnel(other) || other.Interface.Type != port.Interface.Type ||
				!sameUDPPort(other, port) {
				continue
			}
			if local, fixed := localOf(other); fixed && local != remote || carriesNoFrames(other) {
				continue
			}
			source, fixed := facts.RemoteOf(other)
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
		_, aFixed := facts.RemoteOf(a.port)
		_, bFixed := facts.RemoteOf(b.port)
		_, aLocal := localOf(a.port)
		_, bLocal := localOf(b.port)
		return cmp.Or(symbolic.TrueFirst(aKeyed, bKeyed), symbolic.TrueFirst(aFixed, bFixed), symbolic.TrueFirst(aLocal, bLocal))
	})
	return found
}

// localOf returns the one address of its own machine that a tunnel uses, if it is given one.
func localOf(port *model.Port) (netip.Addr, bool) {
	text := port.Interface.Options["local_ip"]
	if text == "" {
		return netip.Addr{}, false
	}
	local, err := netip.ParseAddr(text)
	return local, err == nil && !local.IsUnspecified()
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
func (r *ports) decapsulate(t *step.Thread, port *model.Port, to receiver, remote netip.Addr) {
	sent := *t.Packet
	packet := r.Mutable(t, 0)
	packet.ClearWords(flow.TunnelWord, flow.PipelineWord)
	carry := func(from, to flow.Field) { packet.Write(to.Span(), sent.Read(from.Span()), symbolic.AllBits) }
	carry(flow.TunID, flow.TunID)
	src, dst := tunnelFields(remote)
	packet.Set(src, flow.FromBytes(to.source.AsSlice()))
	packet.Set(dst, flow.FromBytes(remote.AsSlice()))

	switch port.Interface.Type {
	case "vxlan":
		if port.Interface.Options["exts"] == "gbp" {
			carry(flow.TunGBPID, flow.TunGBPID)
			carry(flow.TunGBPFlags, flow.TunGBPFlags)
		}
	case "geneve":
		carry(flow.TunFlags, flow.TunFlags)
		for index := range uint16(table.TunnelOptions) {
			if far, ok := farOption(r.At.Node, to.node, index); ok && far < table.TunnelOptions {
				carry(flow.TunMetadata0+flow.Field(index), flow.TunMetadata0+flow.Field(far))
				packet.Write(table.OptionSet(int(far)), sent.Read(table.OptionSet(int(index))), symbolic.AllBits)
			}
		}
	}
	r.AddExit(t, step.Exit{Out: port.Number, Next: step.Place{Node: to.node, Port: to.port.Number, Packet: r.Leaving(t, step.KeepTunnel)}})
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
