package proof

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// The sources that a packet gets if it has none and may meet a router.
var anySource4, anySource6 = netip.MustParseAddr("203.0.113.254"), netip.MustParseAddr("2001:db8:ffff::fe")

// anyStation is the source MAC address that a packet gets if it has none and meets NORMAL.
const anyStation = 0x02_4d_45_ff_ff_fd

func meetsNormal(path trace.Path) bool {
	return slices.ContainsFunc(path.Hops, func(hop trace.Hop) bool {
		return slices.ContainsFunc(hop.Rules, func(r network.Rule) bool { return strings.Contains(r.Text, "NORMAL") })
	})
}

// variants returns at least one and at most so many packets that are fit to be sent, and that the
// model sends the same ways as packet. Where it has several ways, they are of different flows.
func variants(state *playback.State, node string, packet network.Packet, modelled []trace.Path, most int) (list []network.Packet) {
	parsed, err := ofctl.ParsePacket(string(packet))
	if err != nil {
		return []network.Packet{packet}
	}
	goesAlike := func(text network.Packet) bool {
		paths, err := trace.Packet(state, node, text)
		return err == nil && slices.EqualFunc(paths.Paths, modelled, sameWay)
	}
	if h := parsed.Header; h.Get(flow.EthSrc).IsZero() && slices.ContainsFunc(modelled, meetsNormal) {
		// NORMAL would learn the zero address, and drop a packet for it as one that is there already.
		h.Set(flow.EthSrc, flow.Uint(anyStation))
		if text := network.Packet(ofctl.FormatPacket(&h, parsed.InPort)); goesAlike(text) {
			packet, parsed.Header = text, h
		}
	}
	tuple, isIP := parsed.Header.FiveTuple()
	if !isIP {
		return []network.Packet{packet}
	}
	varied, anySource := flow.IPSrc, anySource4
	if tuple.Source.Addr().Is6() {
		varied, anySource = flow.IPv6Src, anySource6
	}
	routed := slices.ContainsFunc(state.Nodes(), func(n network.Node) bool { return n.Kind == network.Router })
	if routed && tuple.Source.Addr().IsUnspecified() && parsed.InPort != "" { // routers refuse it
		parsed.Header.Set(varied, flow.FromBytes(anySource.AsSlice()))
	}
	if tuple.Protocol.HasPorts() {
		varied = flow.TCPSrc
	}
	const tcp = 6
	for i := 0; i < 4*most && len(list) < most && (len(list) == 0 || len(modelled) > 1); i++ {
		h := parsed.Header
		value := h.Get(varied)
		value.Lo ^= uint64(i)
		h.Set(varied, value)
		text := network.Packet(ofctl.FormatPacket(&h, parsed.InPort))
		if tuple.Protocol == tcp && h.Get(flow.TCPFlags).IsZero() && !goesAlike(text+",tcp_flags=syn") {
			text += ",tcp_flags=0" // else the lab would send a SYN
		}
		if goesAlike(text) {
			list = append(list, text)
		}
	}
	if len(list) == 0 {
		return []network.Packet{packet}
	}
	return list
}

// orderRules puts the rules of real paths, which counters give in no order, into that of the model.
func orderRules(sent, modelled []trace.Path) {
	for _, path := range sent {
		twin := slices.IndexFunc(modelled, func(m trace.Path) bool { return sameWay(path, m) })
		if twin < 0 {
			continue
		}
		for i, hop := range path.Hops {
			place := func(r network.Rule) int { return slices.Index(modelled[twin].Hops[i].Rules, r) }
			if !slices.ContainsFunc(hop.Rules, func(r network.Rule) bool { return place(r) < 0 }) {
				slices.SortFunc(hop.Rules, func(a, b network.Rule) int { return place(a) - place(b) })
			}
		}
	}
}
