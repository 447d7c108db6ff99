package capture

import (
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// A segment is a TCP segment. It is valid until the next is decoded.
type segment struct {
	*layers.TCP
	from, to netip.AddrPort
	// length counts the bytes of data that were sent, of which Payload may be only the first.
	length int
}

// A tuple names a TCP connection by its ends, the lower first.
type tuple [2]netip.AddrPort

// A side is an index into a tuple.
type side = int

// tuple returns the segment's connection, and the side that sent it.
func (s *segment) tuple() (tuple, side) {
	if s.from.Compare(s.to) > 0 {
		return tuple{s.to, s.from}, 1
	}
	return tuple{s.from, s.to}, 0
}

// A decoder finds the TCP segment in a packet, also beneath VLAN tags and the tunnels that carry
// mirrored traffic.
type decoder struct {
	layers  gopacket.DecodingLayerContainer
	ipv4    layers.IPv4
	ipv6    layers.IPv6
	tcp     layers.TCP
	segment segment
}

func newDecoder() *decoder {
	d := &decoder{layers: gopacket.DecodingLayerSparse(nil)}
	for _, layer := range []gopacket.DecodingLayer{
		&layers.Ethernet{}, &layers.Loopback{}, &layers.LinuxSLL{}, &layers.LinuxSLL2{}, &layers.Dot1Q{},
		&d.ipv4, &d.ipv6, &layers.IPv6ExtensionSkipper{}, &d.tcp,
		&layers.GRE{}, &layers.ERSPANII{}, &layers.UDP{}, &layers.VXLAN{},
	} {
		d.layers = d.layers.Put(layer)
	}
	d.segment.TCP = &d.tcp
	return d
}

// firstLayer returns what a packet starts with, or zero for a link type that is not supported.
func firstLayer(p *packet) gopacket.LayerType {
	const bsdRaw, openBSDRaw = 12, 14
	switch p.link {
	case layers.LinkTypeEthernet:
		return layers.LayerTypeEthernet
	case layers.LinkTypeNull, layers.LinkTypeLoop:
		return layers.LayerTypeLoopback
	case layers.LinkTypeLinuxSLL:
		return layers.LayerTypeLinuxSLL
	case layers.LinkTypeLinuxSLL2:
		return layers.LayerTypeLinuxSLL2
	case layers.LinkTypeRaw, layers.LinkTypeIPv4, layers.LinkTypeIPv6, bsdRaw, openBSDRaw:
		if len(p.data) > 0 && p.data[0]>>4 == 6 {
			return layers.LayerTypeIPv6
		}
		return layers.LayerTypeIPv4
	}
	return gopacket.LayerTypeZero
}

// decode returns the packet's segment, or nil if it has none.
func (d *decoder) decode(p *packet) *segment {
	var from, to netip.Addr
	missing := 0 // bytes that the snapshot length cut off
	for next, data := firstLayer(p), p.data; ; {
		layer, ok := d.layers.Decoder(next)
		if !ok || next == layers.LayerTypeIPv6Fragment || layer.DecodeFromBytes(data, gopacket.NilDecodeFeedback) != nil {
			return nil
		}
		switch next {
		case layers.LayerTypeIPv4:
			from, to = netip.AddrFrom4([4]byte(d.ipv4.SrcIP)), netip.AddrFrom4([4]byte(d.ipv4.DstIP))
			missing = int(d.ipv4.Length) - len(data)
		case layers.LayerTypeIPv6:
			from, to = netip.AddrFrom16([16]byte(d.ipv6.SrcIP)), netip.AddrFrom16([16]byte(d.ipv6.DstIP))
			missing = len(d.ipv6.Contents) + int(d.ipv6.Length) - len(data)
		case layers.LayerTypeTCP:
			s := &d.segment
			s.from, s.to = netip.AddrPortFrom(from, uint16(s.SrcPort)), netip.AddrPortFrom(to, uint16(s.DstPort))
			s.length = len(s.Payload) + max(missing, 0)
			return s
		}
		next, data = layer.NextLayerType(), layer.LayerPayload()
	}
}
