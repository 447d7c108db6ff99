package frame

import "github.com/med/med/internal/packet/flow"

// HeadersLength returns where a frame's payload begins. The headers are those that rules can match;
// the frames that find links and hosts (LLDP, BDDP, ARP and neighbour discovery) have no payload.
func HeadersLength(frame []byte) int {
	if len(frame) < ethernetBytes {
		return len(frame)
	}
	const lldp, bddp, arpBytes = 0x88cc, 0x8942, 28
	_, ethType, rest := link(frame)
	n := 0
	switch ethType {
	case lldp, bddp:
		n = len(rest)
	case flow.EthARP, flow.EthRARP:
		n = arpBytes
	case flow.EthMPLS, flow.EthMPLSMulticast:
		for bottom := false; !bottom && n+4 <= len(rest); n += 4 {
			bottom = be.Uint32(rest[n:])&bottomOfStack != 0
		}
	case flow.EthIPv4:
		n = ipv4Headers(rest)
	case flow.EthIPv6:
		n = ipv6Headers(rest)
	}
	return len(frame) - len(rest) + min(n, len(rest))
}

func ipv4Headers(b []byte) int {
	if len(b) < 20 {
		return len(b)
	}
	n := min(max(int(b[0]&0xf)*4, 20), len(b))
	if be.Uint16(b[6:])&0x1fff != 0 {
		return n
	}
	return n + transportHeader(b[9], b[n:])
}

func ipv6Headers(b []byte) int {
	if len(b) < 40 {
		return len(b)
	}
	proto, n := b[6], 40
	for isExtension(proto) && n+8 <= len(b) {
		later := proto == protoFragment && be.Uint16(b[n+2:])>>3 != 0
		if proto, n = b[n], n+extensionBytes(proto, b[n+1]); later {
			return n
		}
	}
	return n + transportHeader(proto, b[min(n, len(b)):])
}

func transportHeader(proto uint8, b []byte) int {
	const solicitation, advertisement = 135, 136
	switch {
	case proto == flow.ProtoTCP && len(b) >= 20:
		return max(int(b[12]>>4)*4, 20)
	case proto == flow.ProtoTCP:
		return len(b)
	case proto == flow.ProtoICMPv6 && len(b) > 0 && (b[0] == solicitation || b[0] == advertisement):
		return len(b)
	case proto == flow.ProtoSCTP:
		return 12
	case proto == flow.ProtoUDP, proto == flow.ProtoICMP, proto == flow.ProtoICMPv6:
		return 8
	}
	return 0
}
