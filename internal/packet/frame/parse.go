// Package frame converts between Ethernet frames and the headers that rules match, and reads and
// writes the LLDP frames by which controllers find links.
package frame

import (
	"encoding/binary"
	"fmt"

	"github.com/med/med/internal/packet/flow"
)

var be = binary.BigEndian

const (
	ethernetBytes = 14
	ethVLAN       = 0x8100
	ethServiceTag = 0x88a8
	ethTypeMin    = 0x0600 // smaller values are lengths
	ethTypeNone   = 0x05ff // what OpenFlow matches for a frame that has a length and no type

	bottomOfStack = 1 << 8

	protoHopByHop = 0
	protoRouting  = 43
	protoFragment = 44
	protoAH       = 51
	protoOptions  = 60
)

var (
	tagFields   = [...]flow.Field{flow.VLANTCI, flow.InnerTCI}
	labelFields = [...]flow.Field{flow.MPLSEntry0, flow.MPLSEntry1, flow.MPLSEntry2}
	// linkAddressFields is indexed by the type of a neighbour discovery option.
	linkAddressFields = [...]flow.Field{1: flow.NDSLL, 2: flow.NDTLL}
)

// fields is a Header with setters for what frames hold.
type fields struct{ flow.Header }

func (h *fields) set(f flow.Field, b []byte)       { h.Set(f, flow.FromBytes(b)) }
func (h *fields) setNumber(f flow.Field, n uint64) { h.Set(f, flow.Uint(n)) }

// Parse extracts a frame's fields as Open vSwitch does when it is set to read two VLAN tags. The
// frame may be cut short, as in a packet-in or a sample: the headers that are whole count. It fails
// only if there is no whole Ethernet header.
func Parse(frame []byte) (flow.Header, error) {
	var h fields
	if len(frame) < ethernetBytes {
		return h.Header, fmt.Errorf("%d bytes are too few for an Ethernet frame, whose header has %d", len(frame), ethernetBytes)
	}
	h.set(flow.EthDst, frame[:6])
	h.set(flow.EthSrc, frame[6:12])
	tags, ethType, rest := link(frame)
	for i, f := range tagFields[:len(tags)/4] {
		h.setNumber(f, uint64(be.Uint16(tags[4*i+2:])|flow.VLANPresent))
	}
	h.setNumber(flow.EthType, uint64(ethType))
	switch ethType {
	case flow.EthIPv4:
		h.ipv4(rest)
	case flow.EthIPv6:
		h.ipv6(rest)
	case flow.EthARP, flow.EthRARP:
		h.arp(rest)
	case flow.EthMPLS, flow.EthMPLSMulticast:
		h.mpls(rest)
	}
	return h.Header, nil
}

// link splits what follows the addresses of a frame that has a whole Ethernet header.
func link(frame []byte) (tags []byte, ethType uint16, rest []byte) {
	rest = frame[12:]
	for range tagFields {
		if t := be.Uint16(rest); (t == ethVLAN || t == ethServiceTag) && len(rest) >= 6 {
			rest = rest[4:]
		}
	}
	tags, ethType, rest = frame[12:len(frame)-len(rest)], be.Uint16(rest), rest[2:]
	const snap = "\xaa\xaa\x03\x00\x00\x00"
	if ethType < ethTypeMin && len(rest) >= 8 && string(rest[:6]) == snap {
		ethType, rest = be.Uint16(rest[6:]), rest[8:]
	}
	return tags, max(ethType, ethTypeNone), rest
}

func (h *fields) mpls(b []byte) {
	for _, f := range labelFields {
		if len(b) < 4 {
			return
		}
		if h.set(f, b[:4]); be.Uint32(b)&bottomOfStack != 0 {
			return
		}
		b = b[4:]
	}
}

func (h *fields) arp(b []byte) {
	const ethernetToIPv4 = "\x00\x01\x08\x00\x06\x04"
	if len(b) < 28 || string(b[:6]) != ethernetToIPv4 {
		return
	}
	if b[6] == 0 { // Only opcodes below 256 can be matched.
		h.set(flow.ARPOp, b[7:8])
	}
	h.set(flow.ARPSHA, b[8:14])
	h.set(flow.ARPSPA, b[14:18])
	h.set(flow.ARPTHA, b[18:24])
	h.set(flow.ARPTPA, b[24:28])
}

func (h *fields) ipv4(b []byte) {
	if len(b) < 20 {
		return
	}
	start, end := int(b[0]&0xf)*4, min(len(b), int(be.Uint16(b[2:])))
	if start < 20 || start > end {
		return
	}
	h.set(flow.IPTOS, b[1:2])
	h.set(flow.IPTTL, b[8:9])
	h.set(flow.IPSrc, b[12:16])
	h.set(flow.IPDst, b[16:20])
	fragment := be.Uint16(b[6:])
	h.transport(b[9], fragmentBits(fragment&0x1fff, fragment&0x2000 != 0), b[start:end])
}

func fragmentBits(offset uint16, more bool) uint64 {
	switch {
	case offset != 0:
		return flow.FragAny | flow.FragLater
	case more:
		return flow.FragAny
	}
	return 0
}

func (h *fields) ipv6(b []byte) {
	if len(b) < 40 {
		return
	}
	h.setNumber(flow.IPTOS, uint64(be.Uint16(b)>>4))
	h.set(flow.IPv6Label, b[1:4])
	h.set(flow.IPTTL, b[7:8])
	h.set(flow.IPv6Src, b[8:24])
	h.set(flow.IPv6Dst, b[24:40])
	proto, fragment := b[6], uint64(0)
	b = b[40:min(len(b), 40+int(be.Uint16(b[4:])))]
	for isExtension(proto) {
		if len(b) < 8 || len(b) < extensionBytes(proto, b[1]) {
			return
		}
		if proto == protoFragment {
			if fragment |= fragmentBits(be.Uint16(b[2:])>>3, b[3]&1 != 0); fragment&flow.FragLater != 0 {
				break // A later fragment has the fragment header's own number as its protocol.
			}
		}
		proto, b = b[0], b[extensionBytes(proto, b[1]):]
	}
	h.transport(proto, fragment, b)
}

func isExtension(proto uint8) bool {
	return proto == protoHopByHop || proto == protoRouting || proto == protoFragment || proto == protoAH || proto == protoOptions
}

func extensionBytes(proto, length uint8) int {
	switch proto {
	case protoFragment:
		return 8
	case protoAH:
		return (int(length) + 2) * 4
	}
	return (int(length) + 1) * 8
}

func (h *fields) transport(proto uint8, fragment uint64, b []byte) {
	h.setNumber(flow.IPProto, uint64(proto))
	h.setNumber(flow.IPFrag, fragment)
	switch {
	case fragment&flow.FragLater != 0 || len(b) < 8:
	case proto == flow.ProtoTCP && len(b) >= 20:
		h.set(flow.TCPFlags, b[12:14])
		fallthrough
	case proto == flow.ProtoUDP, proto == flow.ProtoSCTP && len(b) >= 12:
		h.set(flow.TCPSrc, b[:2]) // All three keep their ports in the same bits.
		h.set(flow.TCPDst, b[2:4])
	case proto == flow.ProtoICMP, proto == flow.ProtoICMPv6:
		h.set(flow.ICMPType, b[:1])
		h.set(flow.ICMPCode, b[1:2])
		if isDiscovery(&h.Header) && len(b) >= 24 {
			h.discovery(b[8:24], b[24:])
		}
	}
}

func isDiscovery(h *flow.Header) bool { return flow.IsND.Holds(h) && h.Get(flow.ICMPv6Code).IsZero() }

// discovery sets no field if an address is given twice.
func (h *fields) discovery(target, options []byte) {
	var addresses [len(linkAddressFields)][]byte
	for len(options) >= 8 && options[1] != 0 && 8*int(options[1]) <= len(options) {
		if kind := int(options[0]); 0 < kind && kind < len(addresses) && options[1] == 1 {
			if addresses[kind] != nil {
				return
			}
			addresses[kind] = options[2:8]
		}
		options = options[8*int(options[1]):]
	}
	h.set(flow.NDTarget, target)
	for kind := 1; kind < len(addresses); kind++ {
		h.set(linkAddressFields[kind], addresses[kind])
	}
}
