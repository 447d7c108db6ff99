package symbolic

import (
	"net/netip"

	"github.com/med/med/internal/packet/flow"
)

// The destinations that a router takes in but never forwards, and those that it discards at once.
var (
	LinkScoped = prefixMatches("224.0.0.0/4", "255.255.255.255/32", "ff00::/8", "fe80::/10")
	Martians   = prefixMatches("0.0.0.0/32", "127.0.0.0/8", "::/127")
)

// ZeroSource is a spare bit, which says of a typed packet that its source was given as zero and not left out.
var ZeroSource = flow.Span{Start: 64*5 + 63, Bits: 1}

// AddressField returns the source or destination field of an address's family.
func AddressField(addr netip.Addr, dst bool) flow.Field {
	switch {
	case addr.Is4() && dst:
		return flow.IPDst
	case addr.Is4():
		return flow.IPSrc
	case dst:
		return flow.IPv6Dst
	}
	return flow.IPv6Src
}

// Narrow restricts m to the IP packets whose destination, or else source, lies in a prefix.
func Narrow(m *flow.Match, prefix netip.Prefix, dst bool) {
	addr := prefix.Addr()
	field := AddressField(addr, dst)
	ethType, _ := field.Info().Needs.Ways()[0].Get(flow.EthType)
	m.SetExact(flow.EthType, ethType)
	m.Set(field, flow.FromBytes(addr.AsSlice()), flow.Ones(prefix.Bits()).Shl(addr.BitLen()-prefix.Bits()))
}

// Destined returns the match of the packets for a prefix.
func Destined(prefix netip.Prefix) flow.Match {
	var m flow.Match
	Narrow(&m, prefix, true)
	return m
}

// Single returns the prefix that holds one address.
func Single(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

func prefixMatches(prefixes ...string) (matches []flow.Match) {
	for _, prefix := range prefixes {
		matches = append(matches, Destined(netip.MustParsePrefix(prefix)))
	}
	return matches
}

// VlanStack holds a packet's tags, outermost first. Open vSwitch has room for two, and a third
// pushes the innermost out.
var VlanStack = []flow.Span{flow.VLANTCI.Span(), flow.InnerTCI.Span()}

// VlanID is where the id lies in the outer VLAN tag.
var VlanID = flow.Slice{Field: flow.VLANTCI, Bits: 12}.Span()

// Tuple pairs each field of a connection's original tuple with the packet's own.
var Tuple = [...]struct{ Original, Current flow.Field }{
	{flow.CTNWProto, flow.IPProto},
	{flow.CTNWSrc, flow.IPSrc},
	{flow.CTNWDst, flow.IPDst},
	{flow.CTIPv6Src, flow.IPv6Src},
	{flow.CTIPv6Dst, flow.IPv6Dst},
	{flow.CTTPSrc, flow.TCPSrc},
	{flow.CTTPDst, flow.TCPDst},
}

// SteadyBits are those of a frame that may differ among the packets that enter the network.
var SteadyBits = func() (h flow.Header) {
	for word := range flow.TunnelWord {
		h[word] = ^uint64(0)
	}
	for _, span := range append(VlanStack[1:len(VlanStack):len(VlanStack)], flow.PacketType.Span()) {
		h.Write(span, flow.Value{}, AllBits)
	}
	return h
}()

// TransportPort returns the source or destination port, which lies alike in TCP, UDP and SCTP.
func TransportPort(dst bool) flow.Field {
	if dst {
		return flow.TCPDst
	}
	return flow.TCPSrc
}

// Matching returns the match that wants the masked bits of a field to have a value.
func Matching(f flow.Field, value, mask uint64) flow.Match {
	var m flow.Match
	m.Set(f, flow.Uint(value), flow.Uint(mask))
	return m
}
