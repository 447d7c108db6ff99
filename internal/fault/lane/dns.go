package lane

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/miekg/dns"

	"github.com/med/med/network"
)

// A query is a frame that holds a whole DNS question.
type query struct {
	packet  gopacket.Packet
	message dns.Msg
}

// affectedQuery returns the frame's query if the fault covers its name, and nil otherwise.
func affectedQuery(frame []byte, fault network.DNSFault) *query {
	q := &query{packet: gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.DecodeOptions{Lazy: true})}
	transport := q.packet.TransportLayer()
	if transport == nil {
		return nil
	}
	payload := transport.LayerPayload()
	// Over TCP a length comes first, unless the client sent it in a segment of its own.
	framed := transport.LayerType() == layers.LayerTypeTCP && len(payload) > 2 && q.read(payload[2:])
	if (framed || q.read(payload)) && fault.Covers(q.message.Question[0].Name) {
		return q
	}
	return nil
}

func (q *query) read(payload []byte) bool {
	return q.message.Unpack(payload) == nil && !q.message.Response && len(q.message.Question) == 1
}

// reply answers with those of the addresses that were asked for. Its TTL is 0, so that no cache
// keeps it once the fault is over.
func (q *query) reply(addresses []netip.Addr) ([]byte, error) {
	question := q.message.Question[0]
	reply := new(dns.Msg).SetReply(&q.message)
	reply.RecursionAvailable = true
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}
	for _, address := range addresses {
		switch {
		case question.Qtype == dns.TypeA && address.Is4():
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: address.AsSlice()})
		case question.Qtype == dns.TypeAAAA && address.Is6():
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: address.AsSlice()})
		}
	}
	return reply.Pack()
}

// answer returns the frame that the server would send if the name had these addresses.
func (q *query) answer(addresses []netip.Addr) ([]byte, error) {
	const hopLimit = 64
	payload, err := q.reply(addresses)
	if err != nil {
		return nil, err
	}
	var stack []gopacket.SerializableLayer
	for _, layer := range q.packet.Layers() {
		switch l := layer.(type) {
		case *layers.Ethernet:
			stack = append(stack, &layers.Ethernet{SrcMAC: l.DstMAC, DstMAC: l.SrcMAC, EthernetType: l.EthernetType})
		case *layers.Dot1Q:
			stack = append(stack, l)
		case *layers.IPv4:
			stack = append(stack, &layers.IPv4{Version: 4, TTL: hopLimit, Protocol: l.Protocol, SrcIP: l.DstIP, DstIP: l.SrcIP})
		case *layers.IPv6:
			next := layers.IPProtocolUDP
			if q.packet.TransportLayer().LayerType() == layers.LayerTypeTCP {
				next = layers.IPProtocolTCP
			}
			stack = append(stack, &layers.IPv6{Version: 6, HopLimit: hopLimit, NextHeader: next, SrcIP: l.DstIP, DstIP: l.SrcIP})
		case *layers.UDP:
			udp := &layers.UDP{SrcPort: l.DstPort, DstPort: l.SrcPort}
			err, stack = udp.SetNetworkLayerForChecksum(q.packet.NetworkLayer()), append(stack, udp)
		case *layers.TCP:
			// The server never saw the query, so the connection cannot go on: FIN makes the client open another.
			tcp := &layers.TCP{SrcPort: l.DstPort, DstPort: l.SrcPort, Seq: l.Ack, Ack: l.Seq + uint32(len(l.Payload)), ACK: true, PSH: true, FIN: true, Window: l.Window}
			err, stack = tcp.SetNetworkLayerForChecksum(q.packet.NetworkLayer()), append(stack, tcp)
			payload = append(binary.BigEndian.AppendUint16(nil, uint16(len(payload))), payload...)
		}
	}
	if err != nil {
		return nil, err
	}
	buffer := gopacket.NewSerializeBuffer()
	err = gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, append(stack, gopacket.Payload(payload))...)
	return buffer.Bytes(), err
}
