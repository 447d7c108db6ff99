package frame

import (
	"fmt"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/med/med/internal/packet/flow"
)

// MaxPayload is the most that Build puts into a frame.
const MaxPayload = 65000

// A stack collects the layers of a frame.
type stack struct {
	*flow.Header
	layers  []gopacket.SerializableLayer
	payload []byte
}

func (s *stack) add(layers ...gopacket.SerializableLayer) { s.layers = append(s.layers, layers...) }
func (s *stack) u8(f flow.Field) uint8                    { return uint8(s.Get(f).Lo) }
func (s *stack) u16(f flow.Field) uint16                  { return uint16(s.Get(f).Lo) }
func (s *stack) bytes(f flow.Field) []byte                { return s.Get(f).AppendBytes(nil, f.Info().Bytes) }

// Build returns a frame with valid lengths and checksums that has h's fields, and payload after its
// last header. Fields that are not part of a frame, such as registers, are ignored. A short frame
// is padded to Ethernet's minimum.
func Build(h *flow.Header, payload []byte) ([]byte, error) {
	if len(payload) > MaxPayload {
		return nil, fmt.Errorf("a payload of %d bytes is more than the limit of %d", len(payload), MaxPayload)
	}
	s := stack{Header: h, payload: payload}
	s.link()
	var err error
	switch s.u16(flow.EthType) {
	case flow.EthIPv4:
		err = s.transport(s.ipv4())
	case flow.EthIPv6:
		err = s.transport(s.ipv6())
	case flow.EthARP, flow.EthRARP:
		s.arp()
	case flow.EthMPLS, flow.EthMPLSMulticast:
		s.mpls()
	}
	buffer := gopacket.NewSerializeBuffer()
	if err == nil {
		s.add(gopacket.Payload(s.payload))
		err = gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, s.layers...)
	}
	if err != nil {
		return nil, fmt.Errorf("building a frame: %w", err)
	}
	return buffer.Bytes(), nil
}

func (s *stack) link() {
	ethernet := &layers.Ethernet{SrcMAC: s.bytes(flow.EthSrc), DstMAC: s.bytes(flow.EthDst)}
	s.add(ethernet)
	next := &ethernet.EthernetType
	for _, f := range tagFields {
		tci := s.u16(f)
		if tci&flow.VLANPresent == 0 {
			break
		}
		tag := &layers.Dot1Q{Priority: uint8(tci >> 13), VLANIdentifier: tci & 0xfff}
		s.add(tag)
		*next, next = ethVLAN, &tag.Type
	}
	if *next = layers.EthernetType(s.u16(flow.EthType)); *next < ethTypeMin {
		// A frame without a type has a length in its place, and then an LLC header.
		s.payload = append([]byte{0, 0, 3}, s.payload...)
		if *next = layers.EthernetTypeLLC; next != &ethernet.EthernetType {
			*next = layers.EthernetType(min(len(s.payload), 1500))
		}
	}
}

// mpls ends the stack with a label of its own if none of h's is the bottom.
func (s *stack) mpls() {
	for _, f := range labelFields {
		if s.add(gopacket.Payload(s.bytes(f))); s.u16(f)&bottomOfStack != 0 {
			return
		}
	}
	s.add(&layers.MPLS{StackBottom: true})
}

func (s *stack) arp() {
	s.add(&layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: s.u16(flow.ARPOp),
		SourceHwAddress: s.bytes(flow.ARPSHA), SourceProtAddress: s.bytes(flow.ARPSPA),
		DstHwAddress: s.bytes(flow.ARPTHA), DstProtAddress: s.bytes(flow.ARPTPA),
	})
}

// fragment returns the offset of the packet, and whether more fragments follow.
func (s *stack) fragment() (offset uint16, more bool) {
	if s.u8(flow.IPFrag)&flow.FragLater != 0 {
		return 100, false
	}
	return 0, s.u8(flow.IPFrag) != 0
}

func (s *stack) ipv4() gopacket.NetworkLayer {
	ip := &layers.IPv4{
		Version: 4, TOS: s.u8(flow.IPTOS), TTL: s.u8(flow.IPTTL), Protocol: layers.IPProtocol(s.u8(flow.IPProto)),
		SrcIP: s.bytes(flow.IPSrc), DstIP: s.bytes(flow.IPDst),
	}
	offset, more := s.fragment()
	if ip.FragOffset = offset; more {
		ip.Flags = layers.IPv4MoreFragments
	}
	s.add(ip)
	return ip
}

func (s *stack) ipv6() gopacket.NetworkLayer {
	ip := &layers.IPv6{
		Version: 6, TrafficClass: s.u8(flow.IPTOS), FlowLabel: uint32(s.Get(flow.IPv6Label).Lo), HopLimit: s.u8(flow.IPTTL),
		NextHeader: layers.IPProtocol(s.u8(flow.IPProto)), SrcIP: s.bytes(flow.IPv6Src), DstIP: s.bytes(flow.IPv6Dst),
	}
	s.add(ip)
	if offset, more := s.fragment(); more || offset != 0 {
		s.add(&layers.IPv6Fragment{NextHeader: ip.NextHeader, FragmentOffset: offset, MoreFragments: more})
		ip.NextHeader = protoFragment
	}
	return ip
}

func (s *stack) transport(ip gopacket.NetworkLayer) error {
	if s.u8(flow.IPFrag)&flow.FragLater != 0 {
		return nil
	}
	src, dst := s.u16(flow.TCPSrc), s.u16(flow.TCPDst)
	switch s.u8(flow.IPProto) {
	case flow.ProtoTCP:
		return s.addChecksummed(s.tcp(), ip)
	case flow.ProtoUDP:
		return s.addChecksummed(&layers.UDP{SrcPort: layers.UDPPort(src), DstPort: layers.UDPPort(dst)}, ip)
	case flow.ProtoSCTP:
		s.add(&layers.SCTP{SrcPort: layers.SCTPPort(src), DstPort: layers.SCTPPort(dst)})
	case flow.ProtoICMP:
		s.add(&layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(s.u8(flow.ICMPType), s.u8(flow.ICMPCode))})
	case flow.ProtoICMPv6:
		if err := s.icmpv6Body(); err != nil {
			return err
		}
		return s.addChecksummed(&layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(s.u8(flow.ICMPv6Type), s.u8(flow.ICMPv6Code))}, ip)
	}
	return nil
}

// A checksummed layer's sum covers the IP addresses too.
type checksummed interface {
	gopacket.SerializableLayer
	SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
}

func (s *stack) addChecksummed(layer checksummed, ip gopacket.NetworkLayer) error {
	s.add(layer)
	return layer.SetNetworkLayerForChecksum(ip)
}

// tcp leaves the three reserved flags clear.
func (s *stack) tcp() *layers.TCP {
	t := &layers.TCP{SrcPort: layers.TCPPort(s.u16(flow.TCPSrc)), DstPort: layers.TCPPort(s.u16(flow.TCPDst)), Window: 0xffff}
	for i, flag := range []*bool{&t.FIN, &t.SYN, &t.RST, &t.PSH, &t.ACK, &t.URG, &t.ECE, &t.CWR, &t.NS} {
		*flag = s.u16(flow.TCPFlags)>>i&1 != 0
	}
	return t
}

// icmpv6Body puts before the payload all that follows the checksum. Neighbour discovery has room
// only for options, so there the payload goes into one of a type that is kept for experiments.
func (s *stack) icmpv6Body() error {
	const experiment = 253
	body := make([]byte, 4)
	if !isDiscovery(s.Header) {
		s.payload = append(body, s.payload...)
		return nil
	}
	body = append(body, s.bytes(flow.NDTarget)...)
	for kind := 1; kind < len(linkAddressFields); kind++ {
		if f := linkAddressFields[kind]; !s.Get(f).IsZero() {
			body = append(append(body, byte(kind), 1), s.bytes(f)...)
		}
	}
	if units := (2 + len(s.payload) + 7) / 8; units > 0xff {
		return fmt.Errorf("a payload of %d bytes does not fit a neighbour discovery option", len(s.payload))
	} else if len(s.payload) > 0 {
		option := make([]byte, 8*units)
		option[0], option[1] = experiment, byte(units)
		copy(option[2:], s.payload)
		body = append(body, option...)
	}
	s.payload = body
	return nil
}
