package flow

import (
	"net/netip"

	"github.com/med/med/network"
)

// FiveTuple returns the flow that an IP packet belongs to, and false for any other packet.
func (h *Header) FiveTuple() (network.Flow, bool) {
	source, destination := IPSrc, IPDst
	switch h.Get(EthType).Lo {
	case EthIPv4:
	case EthIPv6:
		source, destination = IPv6Src, IPv6Dst
	default:
		return network.Flow{}, false
	}
	protocol := network.Protocol(h.Get(IPProto).Lo)
	end := func(addressField, portField Field) netip.AddrPort {
		address, _ := netip.AddrFromSlice(h.Get(addressField).AppendBytes(nil, addressField.Info().Bytes))
		if !protocol.HasPorts() {
			return netip.AddrPortFrom(address, 0)
		}
		return netip.AddrPortFrom(address, uint16(h.Get(portField).Lo)) // UDP and SCTP keep their ports where TCP does
	}
	return network.Flow{Protocol: protocol, Source: end(source, TCPSrc), Destination: end(destination, TCPDst)}, true
}
