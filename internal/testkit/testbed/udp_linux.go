package testbed

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/testkit/netnstest"
)

// DatagramSize is the length of the payloads that a Stream sends.
const DatagramSize = 1000

// A Stream is one UDP flow of numbered datagrams.
type Stream struct {
	bed              *Bed
	sender, receiver *net.UDPConn
	sent             []time.Time
}

// An Arrival is a datagram that got there, at the time that the kernel took it in.
type Arrival struct {
	Number int
	At     time.Time
	Delay  time.Duration
}

// Stream opens a flow from the client to the server.
func (b *Bed) Stream(path Path) *Stream { return b.StreamBetween(b.Client, b.Server, path.Server) }

// StreamBetween opens a flow from one namespace to an address in another.
func (b *Bed) StreamBetween(from, to *netnstest.Namespace, address netip.Addr) *Stream {
	s := &Stream{bed: b}
	b.must(to.Do(func() (err error) {
		s.receiver, err = net.ListenUDP("udp", &net.UDPAddr{IP: address.AsSlice()})
		return err
	}))
	b.t.Cleanup(func() { s.receiver.Close() })
	raw, err := s.receiver.SyscallConn()
	b.must(err)
	b.must(raw.Control(func(fd uintptr) { // the buffer holds all that a test sends
		b.must(errors.Join(unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 64<<20),
			unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1)))
	}))
	b.must(from.Do(func() (err error) {
		s.sender, err = net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(s.receiver.LocalAddr().String())))
		return err
	}))
	b.t.Cleanup(func() { s.sender.Close() })
	return s
}

func datagram(number int) []byte {
	return bytes.Repeat(binary.BigEndian.AppendUint32(nil, uint32(number)), DatagramSize/4)
}

// Send sends so many more datagrams, and returns the number sent in all. One that cannot be sent is lost.
func (s *Stream) Send(count int, gap time.Duration) int {
	for range count {
		payload := datagram(len(s.sent))
		s.sent = append(s.sent, time.Now())
		_, _ = s.sender.Write(payload)
		time.Sleep(gap)
	}
	return len(s.sent)
}

// SendTagged sends the next IPv4 datagram from the client with a VLAN tag, which takes a raw frame.
func (s *Stream) SendTagged(vlan uint16) {
	var router netlink.Link
	s.bed.must(s.bed.Router.Do(func() (err error) {
		router, err = netlink.LinkByName("left")
		return err
	}))
	to := netip.MustParseAddrPort(s.receiver.LocalAddr().String())
	frame := gopacket.NewSerializeBuffer()
	s.bed.must(gopacket.SerializeLayers(frame, gopacket.SerializeOptions{FixLengths: true},
		&layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: router.Attrs().HardwareAddr, EthernetType: layers.EthernetTypeDot1Q},
		&layers.Dot1Q{VLANIdentifier: vlan, Type: layers.EthernetTypeIPv4}, s.ipv4Datagram(to)))
	s.sent = append(s.sent, time.Now())
	s.bed.must(s.bed.Client.Do(func() error {
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return unix.Sendto(fd, frame.Bytes(), 0, &unix.SockaddrLinklayer{Ifindex: router.Attrs().ParentIndex})
	}))
}

func (s *Stream) ipv4Datagram(to netip.AddrPort) gopacket.Payload {
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: IPv4.Client.AsSlice(), DstIP: to.Addr().AsSlice()}
	udp := &layers.UDP{SrcPort: 5000, DstPort: layers.UDPPort(to.Port())}
	s.bed.must(udp.SetNetworkLayerForChecksum(ip))
	packet := gopacket.NewSerializeBuffer()
	s.bed.must(gopacket.SerializeLayers(packet, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ip, udp, gopacket.Payload(datagram(len(s.sent)))))
	return packet.Bytes()
}

// Receive waits for at least so many datagrams, and takes more until none has come for a quiet time.
// It fails the test if one is damaged.
func (s *Stream) Receive(least int, quiet time.Duration) (arrivals []Arrival) {
	s.bed.t.Helper()
	payload, control := make([]byte, 2*DatagramSize), make([]byte, 64)
	for {
		wait := quiet
		if len(arrivals) < least {
			wait = Patience
		}
		s.bed.must(s.receiver.SetReadDeadline(time.Now().Add(wait)))
		n, _, _, _, err := s.receiver.ReadMsgUDP(payload, control)
		if err != nil && len(arrivals) < least {
			s.bed.t.Fatalf("%d datagrams arrived, want at least %d", len(arrivals), least)
		} else if err != nil {
			return arrivals
		}
		number := int(binary.BigEndian.Uint32(payload))
		if !bytes.Equal(payload[:n], datagram(number)) {
			s.bed.t.Fatal("a damaged datagram was delivered")
		}
		var stamp unix.Timespec
		_, err = binary.Decode(control[unix.CmsgLen(0):], binary.NativeEndian, &stamp)
		s.bed.must(err)
		at := time.Unix(stamp.Unix())
		arrivals = append(arrivals, Arrival{number, at, at.Sub(s.sent[number])})
	}
}

// Outage sends until a datagram gets through, and returns when the last one before it was
// sent. A busy machine can only make that earlier than the recovery, never later.
func (s *Stream) Outage() (lastFailed time.Time) {
	s.bed.t.Helper()
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); {
		s.Send(1, 0)
		if arrivals := s.Receive(0, 2*time.Millisecond); len(arrivals) > 0 {
			return s.sent[max(0, arrivals[0].Number-1)]
		}
	}
	s.bed.t.Fatal("the traffic never recovered")
	return lastFailed
}

// Delays returns the arrivals' delays, shortest first.
func Delays(arrivals []Arrival) (delays []time.Duration) {
	for _, a := range arrivals {
		delays = append(delays, a.Delay)
	}
	slices.Sort(delays)
	return delays
}
