package capture

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

var be = binary.BigEndian

// An end is an IPv6 or mapped IPv4 address, then a port. Plain bytes are quick to hash and compare.
type end [18]byte

func (e *end) setIPv4(addr []byte) {
	*(*[12]byte)(e[:]) = [12]byte{10: 0xff, 11: 0xff}
	*(*[4]byte)(e[12:]) = [4]byte(addr)
}

func (e end) port() uint16 { return be.Uint16(e[16:]) }

func (e end) addrPort() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(e[:])).Unmap(), e.port())
}

// A tuple names a TCP connection by its ends, the lower first.
type tuple [2]end

func (t tuple) String() string { return t[0].addrPort().String() + " and " + t[1].addrPort().String() }

// A side is an index into a tuple.
type side = int

// A segment is a TCP segment. It is valid until the next is decoded.
type segment struct {
	ends                tuple
	from                side
	seq, ack            uint32
	syn, fin, rst, acks bool
	options, data       []byte
	// length counts the bytes that were sent, of which data may be only the first.
	length int
}

// readTCP fills in the rest of a segment whose ends have their addresses, the sender's first.
// Missing is how many bytes the snapshot length cut off.
func (s *segment) readTCP(tcp []byte, missing int) *segment {
	const fixedHeader = 20
	if len(tcp) < fixedHeader {
		return nil
	}
	header, flags := int(tcp[12]>>4)*4, tcp[13]
	if s.length = len(tcp) + max(missing, 0) - header; header < fixedHeader || s.length < 0 {
		return nil
	}
	header = min(header, len(tcp))
	s.seq, s.ack, s.options, s.data = be.Uint32(tcp[4:]), be.Uint32(tcp[8:]), tcp[fixedHeader:header], tcp[header:]
	s.fin, s.syn, s.rst, s.acks = flags&0x01 != 0, flags&0x02 != 0, flags&0x04 != 0, flags&0x10 != 0
	copy(s.ends[0][16:], tcp[0:2])
	copy(s.ends[1][16:], tcp[2:4])
	if s.from = 0; bytes.Compare(s.ends[0][:], s.ends[1][:]) > 0 {
		s.from, s.ends[0], s.ends[1] = 1, s.ends[1], s.ends[0]
	}
	return s
}

// timestamps returns the value of the timestamp option, or nil.
func (s *segment) timestamps() []byte {
	if _, value, found := bytes.Cut(s.options, []byte{byte(layers.TCPOptionKindTimestamps), 10}); found && len(value) >= 8 {
		return value[:8]
	}
	return nil
}

// A decoder finds the TCP segment in a packet, also beneath VLAN tags and the tunnels that carry
// mirrored traffic.
type decoder struct {
	layers  gopacket.DecodingLayerContainer
	ipv4    layers.IPv4
	ipv6    layers.IPv6
	segment segment
	mended  []byte // scratch
}

func newDecoder() *decoder {
	d := &decoder{layers: gopacket.DecodingLayerSparse(nil)}
	for _, layer := range []gopacket.DecodingLayer{
		&layers.Ethernet{}, &layers.Loopback{}, &layers.LinuxSLL{}, &layers.LinuxSLL2{}, &layers.Dot1Q{},
		&d.ipv4, &d.ipv6, &layers.IPv6ExtensionSkipper{},
		&layers.GRE{}, &layers.ERSPANII{}, &layers.UDP{}, &layers.VXLAN{},
	} {
		d.layers = d.layers.Put(layer)
	}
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
	s, missing := &d.segment, 0
	if ip := plainTCP(p); ip != nil {
		s.ends[0].setIPv4(ip[12:16])
		s.ends[1].setIPv4(ip[16:20])
		return s.readTCP(ip[20:], 0)
	}
	for next, data := firstLayer(p), p.data; ; {
		if next == layers.LayerTypeTCP {
			return s.readTCP(data, missing)
		}
		if next == layers.LayerTypeIPv6 {
			data = d.withLength(data)
		}
		layer, ok := d.layers.Decoder(next)
		if !ok || next == layers.LayerTypeIPv6Fragment || layer.DecodeFromBytes(data, gopacket.NilDecodeFeedback) != nil {
			return nil
		}
		switch next {
		case layers.LayerTypeIPv4:
			s.ends[0].setIPv4(d.ipv4.SrcIP)
			s.ends[1].setIPv4(d.ipv4.DstIP)
			missing = int(d.ipv4.Length) - len(data)
		case layers.LayerTypeIPv6:
			copy(s.ends[0][:], d.ipv6.SrcIP)
			copy(s.ends[1][:], d.ipv6.DstIP)
			missing = len(d.ipv6.Contents) + int(d.ipv6.Length) - len(data)
		}
		next, data = d.inside(layer)
	}
}

// inside returns what a layer carries, also where the library does not know its number.
func (d *decoder) inside(layer gopacket.DecodingLayer) (gopacket.LayerType, []byte) {
	const linuxVXLAN, erspan3 = 8472, 0x22eb
	data := layer.LayerPayload()
	switch l := layer.(type) {
	case *layers.UDP:
		if l.DstPort == linuxVXLAN {
			return layers.LayerTypeVXLAN, data
		}
	case *layers.GRE:
		if l.Protocol == erspan3 && len(data) >= 12 {
			header := 12 + 8*int(data[11]&1) // the last bit announces the platform's own header
			return layers.LayerTypeEthernet, data[min(header, len(data)):]
		}
	}
	return layer.NextLayerType(), data
}

// withLength gives an IPv6 packet of TCP its length, where segmentation offload has left that 0.
func (d *decoder) withLength(ip []byte) []byte {
	const header = 40
	if len(ip) <= header || be.Uint16(ip[4:]) != 0 || ip[6] != byte(layers.IPProtocolTCP) {
		return ip
	}
	d.mended = append(d.mended[:0], ip...)
	be.PutUint16(d.mended[4:], uint16(min(len(ip)-header, 0xffff)))
	return d.mended
}

// plainTCP returns the IP packet of the usual frame, which needs no general decoder: Ethernet, then
// IPv4 that is whole and has no options, then TCP. Of any other it returns nil.
func plainTCP(p *packet) []byte {
	const ethernet, ipv4 = 14, 20
	if p.link != layers.LinkTypeEthernet || len(p.data) < ethernet+ipv4 || be.Uint16(p.data[12:]) != uint16(layers.EthernetTypeIPv4) {
		return nil
	}
	ip := p.data[ethernet:]
	length, fragment := int(be.Uint16(ip[2:])), be.Uint16(ip[6:])&0x3fff != 0
	if ip[0] != 0x45 || fragment || ip[9] != byte(layers.IPProtocolTCP) || length < ipv4 || length > len(ip) {
		return nil
	}
	return ip[:length]
}
