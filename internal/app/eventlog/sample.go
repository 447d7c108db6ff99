package eventlog

import (
	"cmp"
	"io"
	"iter"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// A Sample is a sampled packet, with its fields under Open vSwitch's names. Those that it lacks are left out.
type Sample struct {
	payload.Sample
	EthSrc  string     `json:"dl_src,omitempty"`
	EthDst  string     `json:"dl_dst,omitempty"`
	EthType uint16     `json:"dl_type,omitempty"`
	VLAN    *uint16    `json:"dl_vlan,omitempty"`
	IPSrc   netip.Addr `json:"nw_src,omitzero"`
	IPDst   netip.Addr `json:"nw_dst,omitzero"`
	Proto   *uint8     `json:"nw_proto,omitempty"`
	TOS     *uint8     `json:"nw_tos,omitempty"`
	TTL     *uint8     `json:"nw_ttl,omitempty"`
	SrcPort *uint16    `json:"tp_src,omitempty"`
	DstPort *uint16    `json:"tp_dst,omitempty"`
	Flags   *uint16    `json:"tcp_flags,omitempty"`
	Type    *uint8     `json:"icmp_type,omitempty"`
	Code    *uint8     `json:"icmp_code,omitempty"`
}

func sampleOf(e *store.Event) *Sample {
	s := new(Sample)
	s.Sample, _ = playback.Payload[payload.Sample](e) // the survey has read it
	h, err := frame.Parse(s.Frame)
	if err != nil {
		return s
	}
	s.EthDst, s.EthSrc, s.EthType = net.HardwareAddr(s.Frame[:6]).String(), net.HardwareAddr(s.Frame[6:12]).String(), uint16(h.Get(flow.EthType).Lo)
	if tag := h.Get(flow.VLANTCI).Lo; tag != 0 {
		s.VLAN = new(uint16(tag & 0xfff))
	}
	tuple, isIP := h.FiveTuple()
	if !isIP {
		return s
	}
	small := func(f flow.Field) *uint8 { return new(uint8(h.Get(f).Lo)) }
	s.IPSrc, s.IPDst, s.Proto, s.TOS, s.TTL = tuple.Source.Addr(), tuple.Destination.Addr(), small(flow.IPProto), small(flow.IPTOS), small(flow.IPTTL)
	if tuple.Protocol.HasPorts() {
		s.SrcPort, s.DstPort = new(tuple.Source.Port()), new(tuple.Destination.Port())
	}
	switch *s.Proto {
	case flow.ProtoTCP:
		s.Flags = new(uint16(h.Get(flow.TCPFlags).Lo))
	case flow.ProtoICMP, flow.ProtoICMPv6:
		s.Type, s.Code = small(flow.ICMPType), small(flow.ICMPCode)
	}
	return s
}

// WritePcap writes the samples among some entries as pcapng, and returns how many there were. Each
// direction of each port is an interface, named as in "r1:eth0 in".
func WritePcap(out io.Writer, entries iter.Seq2[Entry, error]) (count int, err error) {
	ethernet := func(name string) pcapgo.NgInterface {
		return pcapgo.NgInterface{Name: name, LinkType: layers.LinkTypeEthernet, TimestampResolution: 9}
	}
	w, err := pcapgo.NewNgWriterInterface(out, ethernet("no node"), pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "med"}})
	if err != nil {
		return 0, err
	}
	interfaces := map[string]int{}
	for e, err := range entries {
		if err != nil {
			return count, err
		} else if e.Sample == nil {
			continue
		}
		s, name := e.Sample, e.Node+":"+e.Sample.InPort+" in"
		if s.Leaving {
			name = e.Node + ":" + strings.Join(s.OutPorts, ",") + " out"
		}
		if interfaces[name] == 0 && e.Node != "" {
			interfaces[name], err = w.AddInterface(ethernet(name))
		}
		info := gopacket.CaptureInfo{
			Timestamp: e.Time.Add(-time.Duration(e.Late)), CaptureLength: len(s.Frame), Length: max(s.Length, len(s.Frame)), InterfaceIndex: interfaces[name],
		}
		if err = cmp.Or(err, w.WritePacket(info, s.Frame)); err != nil {
			return count, err
		}
		count++
	}
	return count, w.Flush()
}
