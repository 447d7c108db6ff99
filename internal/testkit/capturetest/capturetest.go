// Package capturetest makes captures of OpenFlow connections for tests and benchmarks.
package capturetest

import (
	"bufio"
	"compress/gzip"
	"encoding/binary"
	"io"
	"iter"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

// A Segment is a TCP segment as it was captured.
type Segment struct {
	Time     time.Time
	From, To netip.AddrPort
	Seq, Ack uint32
	SYN, FIN bool
	// Stamp, if not zero, is sent as a TCP timestamp.
	Stamp uint32
	Data  []byte
}

// A Format is a way to save segments.
type Format struct {
	Link      layers.LinkType
	VLANs     int // how many tags an Ethernet frame has
	Ng, Gzip  bool
	CutLength int // the snapshot length; zero for none
}

// Ethernet is what tcpdump writes by default.
var Ethernet = Format{Link: layers.LinkTypeEthernet}

// Save writes segments to a new file of the test's, and returns its path.
func (f Format) Save(t testing.TB, segments []Segment) string {
	t.Helper()
	return f.SaveAll(t, slices.Values(segments))
}

// SaveAll is Save for more segments than fit in memory.
func (f Format) SaveAll(t testing.TB, segments iter.Seq[Segment]) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "capture")
	file, err := os.Create(path)
	check(t, err)
	buffered := bufio.NewWriter(file)
	if f.Gzip {
		zipped := gzip.NewWriter(buffered)
		f.write(t, zipped, segments)
		check(t, zipped.Close())
	} else {
		f.write(t, buffered, segments)
	}
	check(t, buffered.Flush())
	check(t, file.Close())
	return path
}

func check(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func (f Format) write(t testing.TB, out io.Writer, segments iter.Seq[Segment]) {
	var write func(gopacket.CaptureInfo, []byte) error
	if f.Ng {
		w, err := pcapgo.NewNgWriter(out, f.Link)
		check(t, err)
		defer func() { check(t, w.Flush()) }()
		write = w.WritePacket
	} else {
		w := pcapgo.NewWriterNanos(out)
		check(t, w.WriteFileHeader(1<<18, f.Link))
		write = w.WritePacket
	}
	buffer := gopacket.NewSerializeBuffer()
	for s := range segments {
		check(t, s.serialize(buffer))
		packet := append(f.linkHeader(s.From.Addr().Is6()), buffer.Bytes()...)
		length := len(packet)
		if f.CutLength > 0 {
			packet = packet[:min(length, f.CutLength)]
		}
		check(t, write(gopacket.CaptureInfo{Timestamp: s.Time, CaptureLength: len(packet), Length: length}, packet))
	}
}

func (s *Segment) serialize(buffer gopacket.SerializeBuffer) error {
	from, to := s.From.Addr().AsSlice(), s.To.Addr().AsSlice()
	var ip gopacket.SerializableLayer = &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: from, DstIP: to}
	if s.From.Addr().Is6() {
		ip = &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: layers.IPProtocolTCP, SrcIP: from, DstIP: to}
	}
	tcp := &layers.TCP{
		SrcPort: layers.TCPPort(s.From.Port()), DstPort: layers.TCPPort(s.To.Port()), Seq: s.Seq, Ack: s.Ack,
		SYN: s.SYN, FIN: s.FIN, ACK: !s.SYN || s.Ack != 0, Window: 0xffff,
	}
	if s.Stamp != 0 {
		tcp.Options = []layers.TCPOption{{OptionType: layers.TCPOptionKindTimestamps, OptionData: binary.BigEndian.AppendUint64(nil, uint64(s.Stamp)<<32)}}
	}
	return gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true}, ip, tcp, gopacket.Payload(s.Data))
}

func (f Format) linkHeader(ipv6 bool) []byte {
	etherType, family := []byte{0x08, 0x00}, byte(2)
	if ipv6 {
		etherType, family = []byte{0x86, 0xdd}, 30
	}
	switch f.Link {
	case layers.LinkTypeEthernet:
		return slices.Concat(make([]byte, 12), slices.Repeat([]byte{0x81, 0, 0, 7}, f.VLANs), etherType)
	case layers.LinkTypeNull:
		return []byte{family, 0, 0, 0}
	case layers.LinkTypeLoop:
		return []byte{0, 0, 0, family}
	case layers.LinkTypeLinuxSLL:
		return slices.Concat([]byte{0, 0, 0, 1, 0, 6}, make([]byte, 8), etherType)
	case layers.LinkTypeLinuxSLL2:
		return slices.Concat(etherType, []byte{0, 0, 0, 0, 0, 2, 0, 1, 0, 6}, make([]byte, 8))
	default:
		return nil
	}
}
