// Package trajectory lets every node sample the same packets, and know a packet again at the next
// node. The idea is Duffield and Grossglauser's trajectory sampling.
//
// [Filter] chooses packets in the kernel, and [Labels] names those that it chose. Both go only by what
// routers, NAT, tunnels and offload leave alone, and so by no address, port, TTL or checksum:
//
//   - TCP data goes by its place in the stream. One byte in each stride of sequence numbers is marked, and
//     however segments are split or merged on the way, exactly one holds that byte.
//   - A TCP segment with no data goes by its sequence and acknowledgement numbers.
//   - Any other IP packet goes by its identification or flow label, and the first bytes past its ports.
//   - A packet in VXLAN, Geneve, GRE or IP in IP goes by the packet within.
package trajectory

import (
	"encoding/binary"
	"math"
	"net/netip"
	"slices"

	"github.com/med/med/network"
)

var be = binary.BigEndian

const (
	ethIPv4, ethIPv6, ethVLAN, ethServiceTag, ethBridging = 0x0800, 0x86dd, 0x8100, 0x88a8, 0x6558

	protoICMP, protoIPIP, protoTCP, protoUDP, protoIPv6, protoGRE, protoICMPv6, protoSCTP = 1, 4, 6, 17, 41, 47, 58, 132

	portVXLAN, portLinuxVXLAN, portGeneve = 4789, 8472, 6081

	// fullSegment is the data of a usual full TCP segment, and smallSegment the most that is never split.
	fullSegment, smallSegment = 1448, 536
	// hashedWords is how many 32-bit words past the ports count.
	hashedWords = 8

	multiplier, secondMultiplier = 0x9e3779b1, 0x85ebca6b
)

// extensionHeaders are those of IPv6 that routers may change.
var extensionHeaders = []uint32{0, 43, 44, 60}

// echoTypes are ICMP's and ICMPv6's. NAT rewrites the packet that an error quotes.
var echoTypes = []uint32{0, 8, 128, 129}

// stride is the distance between marked bytes.
func stride(rate uint32) uint32 { return uint32(min(uint64(rate)*fullSegment, math.MaxUint32)) }

// A packet is one IP packet of a frame, which may be cut short.
type packet struct {
	id        uint32
	proto     uint8
	addresses []byte
	// body is what follows the IP header, and size how long that is in the whole packet.
	body []byte
	size int
}

// parseEthernet reads the IP packet of a frame that has lost cut bytes at its end.
func parseEthernet(frame []byte, cut int) (packet, bool) {
	at := 12
	for range 2 {
		if len(frame) >= at+2 && (be.Uint16(frame[at:]) == ethVLAN || be.Uint16(frame[at:]) == ethServiceTag) {
			at += 4
		}
	}
	if len(frame) < at+2 {
		return packet{}, false
	}
	return parseIP(be.Uint16(frame[at:]), frame[at+2:], cut)
}

func parseIP(ethType uint16, b []byte, cut int) (p packet, ok bool) {
	var start, end int
	switch {
	case ethType == ethIPv4 && len(b) >= 20 && be.Uint16(b[6:])&0x1fff == 0:
		p = packet{id: uint32(be.Uint16(b[4:])), proto: b[9], addresses: b[12:20]}
		if start, end = int(b[0]&0xf)*4, int(be.Uint16(b[2:])); end == 0 { // BIG TCP
			end = len(b) + cut
		}
	case ethType == ethIPv6 && len(b) >= 40:
		p = packet{id: be.Uint32(b) & 0xfffff, proto: b[6], addresses: b[8:40]}
		if start, end = 40, 40+int(be.Uint16(b[4:])); end == start {
			end = len(b) + cut
		}
	default:
		return p, false
	}
	if start > min(end, len(b)) {
		return p, false
	}
	p.body, p.size = b[start:min(end, len(b))], end-start
	return p, true
}

// isTunnel needs no more than the headers that a sample keeps.
func (p *packet) isTunnel() bool {
	if p.proto == protoUDP && len(p.body) >= 4 {
		port := be.Uint16(p.body[2:])
		return port == portVXLAN || port == portLinuxVXLAN || port == portGeneve
	}
	return p.proto == protoGRE || p.proto == protoIPIP || p.proto == protoIPv6
}

// inner returns the packet within a tunnel's.
func (p *packet) inner() (packet, bool) {
	b, ethType, skip := p.body, uint16(ethBridging), 0
	switch {
	case len(b) < 16:
		return packet{}, false
	case p.proto == protoIPIP:
		ethType = ethIPv4
	case p.proto == protoIPv6:
		ethType = ethIPv6
	case p.proto == protoGRE: // a checksum, a key and a sequence number take four bytes each
		ethType, skip = be.Uint16(b[2:]), 4+4*int(b[0]>>7+b[0]>>5&1+b[0]>>4&1)
	case be.Uint16(b[2:]) == portGeneve:
		skip = 16 + 4*int(b[8]&0x3f)
	default:
		skip = 16
	}
	cut := p.size - len(b)
	if b = b[min(skip, len(b)):]; ethType == ethBridging {
		return parseEthernet(b, cut)
	}
	return parseIP(ethType, b, cut)
}

// FlowOf returns a frame's outermost flow, and whether that is a tunnel's.
func FlowOf(frame []byte) (flow network.Flow, tunnel, ok bool) {
	p, ok := parseEthernet(frame, 0)
	if !ok {
		return flow, false, false
	}
	var ports [2]uint16
	if flow.Protocol = network.Protocol(p.proto); flow.Protocol.HasPorts() && len(p.body) >= 4 {
		ports = [2]uint16{be.Uint16(p.body), be.Uint16(p.body[2:])}
	}
	source, _ := netip.AddrFromSlice(p.addresses[:len(p.addresses)/2])
	destination, _ := netip.AddrFromSlice(p.addresses[len(p.addresses)/2:])
	flow.Source, flow.Destination = netip.AddrPortFrom(source, ports[0]), netip.AddrPortFrom(destination, ports[1])
	return flow, p.isTunnel(), true
}

// Labels returns the names of a frame that the Filter of a rate has chosen, given its first bytes and
// its length. TCP data has one for each marked byte. A packet that the next node may not choose has none.
//
// Different packets may share a label. A label tells at most 16 bits about a payload.
func Labels(frame []byte, length int, rate uint32) []uint32 {
	p, ok := parseEthernet(frame, max(length-len(frame), 0))
	if ok && p.isTunnel() {
		p, ok = p.inner()
	}
	if !ok {
		return nil
	}
	skip := 4
	switch p.proto {
	case protoTCP:
		return p.tcpLabels(rate)
	case protoUDP:
		skip = 8
	case protoSCTP:
		skip = 12
	case protoICMP, protoICMPv6:
		if skip = 6; len(p.body) == 0 || !slices.Contains(echoTypes, uint32(p.body[0])) {
			return nil
		}
	default:
		if slices.Contains(extensionHeaders, uint32(p.proto)) {
			return nil
		}
	}
	var digest uint32
	for at := skip; at < skip+4*hashedWords && at+4 <= p.size; at += 4 {
		if at+4 > len(p.body) {
			return nil
		}
		digest = mix(digest, be.Uint32(p.body[at:]))
	}
	return []uint32{mix(mix(0, p.id<<8|uint32(p.proto)), digest>>16)}
}

func (p *packet) tcpLabels(rate uint32) (labels []uint32) {
	if len(p.body) < 20 {
		return nil
	}
	sequence, acknowledged := be.Uint32(p.body[4:]), be.Uint32(p.body[8:])
	data := p.size - int(p.body[12]>>4)*4
	if data == 0 {
		return []uint32{mix(mix(1, sequence), acknowledged)}
	}
	// A small segment that was chosen for no mark gets none, as the receiver may merge it with the last.
	last, step := sequence+uint32(data)-1, int64(stride(rate))
	for back := int64(last) % step; back < int64(data) && back <= int64(last); back += step {
		labels = append(labels, mix(mix(2, last-uint32(back)), acknowledged))
	}
	return labels
}

func mix(hash, word uint32) uint32 {
	hash = (hash ^ word) * multiplier
	return (hash ^ hash>>15) * secondMultiplier
}
