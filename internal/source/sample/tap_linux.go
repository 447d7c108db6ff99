package sample

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/packet/trajectory"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/sys/netns"
)

const (
	// headerRoom is how much the kernel copies of a packet whose headers are wanted, a tunnel's included.
	headerRoom = 512
	// bothMACs is the length of a frame's two addresses.
	bothMACs = 12
	// backlog is how much may wait at a socket. The kernel takes the memory only then.
	backlog = 16 << 20
)

// A tap samples one interface. It never makes that promiscuous.
type tap struct {
	// The first socket sees packets as the wire has them. A router's tap has two more, which see IPv4 and
	// IPv6 packets once they are past tc's and nftables' ingress filters.
	sockets []int
	port    live.Port
	rate    uint32
	keep    int
	// bare says that the interface has no Ethernet header, as a tunnel has not.
	bare   bool
	opened time.Time
}

// A reading is a sample that waits for its turn.
type reading struct {
	payload.Sample
	tap *tap
	at  time.Time
	// forStack says that a second reading, which is admitted, follows unless a filter drops the packet.
	forStack, admitted bool
}

// inNamespace runs a function in a port's namespace.
func inNamespace(name string, work func() error) (err error) {
	var ns *netns.Namespace
	if name != "" {
		if ns, err = netns.Open(name); err != nil {
			return err
		}
		defer ns.Close()
	}
	return ns.Do(work)
}

// openTap adds the tap's sockets to an epoll instance.
func openTap(port live.Port, rate uint32, keep, poll int) (*tap, error) {
	t := &tap{port: port, rate: rate, keep: max(keep, headerRoom)}
	if err := inNamespace(port.Namespace, func() error { return t.open(poll) }); err != nil {
		closeSockets(t.sockets)
		return nil, err
	}
	t.opened = time.Now()
	return t, nil
}

func (t *tap) open(poll int) error {
	link, err := netlink.LinkByIndex(t.port.Index)
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone {
		return unix.ENODEV
	} else if err != nil {
		return err
	}
	kind, protocols := unix.SOCK_RAW, []uint16{unix.ETH_P_ALL}
	if t.bare = link.Attrs().EncapType != "ether"; t.bare {
		kind = unix.SOCK_DGRAM
	}
	if !t.port.OfSwitch() && link.Attrs().MasterIndex == 0 {
		protocols = append(protocols, unix.ETH_P_IP, unix.ETH_P_IPV6)
	}
	program, err := bpf.Assemble(trajectory.Filter(t.rate, uint32(t.keep), t.bare))
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(program))
	for i, raw := range program {
		filter[i] = unix.SockFilter{Code: raw.Op, Jt: raw.Jt, Jf: raw.Jf, K: raw.K}
	}
	for _, protocol := range protocols {
		// With no protocol, the socket gets nothing until it is bound, by when it has its filter.
		socket, err := unix.Socket(unix.AF_PACKET, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return err
		}
		t.sockets = append(t.sockets, socket)
		if unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, backlog) != nil {
			_ = unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUF, backlog) // a smaller one makes more gaps
		}
		if err := errors.Join(
			unix.SetsockoptSockFprog(socket, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}),
			unix.SetsockoptInt(socket, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1), unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1),
			unix.EpollCtl(poll, unix.EPOLL_CTL_ADD, socket, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(socket)}),
		); err != nil {
			return err
		}
		address := &unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, protocol)), Ifindex: t.port.Index}
		if err := unix.Bind(socket, address); err != nil {
			return err
		}
	}
	return nil
}

// closeSockets closes many at once, as the kernel takes some milliseconds over each.
func closeSockets(sockets []int) {
	const atOnce = 64
	for some := range slices.Chunk(sockets, atOnce) {
		var closing sync.WaitGroup
		for _, socket := range some {
			closing.Go(func() { _ = unix.Close(socket) })
		}
		closing.Wait()
	}
}

// read appends what waits at a socket, and reports whether that is all since the last time.
func (t *tap) read(socket int, readings []reading) (_ []reading, whole bool) {
	data, control := make([]byte, t.keep), make([]byte, 128)
	for range maxPerSecond {
		n, controlLength, _, from, err := unix.Recvmsg(socket, data, control, 0)
		if sender, ok := from.(*unix.SockaddrLinklayer); ok && err == nil {
			r := t.reading(data[:n], control[:controlLength], sender)
			r.admitted = socket != t.sockets[0]
			readings = append(readings, r)
		} else if !errors.Is(err, unix.ENETDOWN) && !errors.Is(err, unix.EINTR) { // The socket works again once the link is up.
			counts, failure := unix.GetsockoptTpacketStats(socket, unix.SOL_PACKET, unix.PACKET_STATISTICS)
			return readings, errors.Is(err, unix.EAGAIN) && failure == nil && counts.Drops == 0
		}
	}
	return readings, false
}

// reading puts back what the kernel keeps apart from a packet: its VLAN tag, or its type.
func (t *tap) reading(data, control []byte, sender *unix.SockaddrLinklayer) reading {
	r := reading{tap: t, at: time.Now()}
	var aux unix.TpacketAuxdata
	messages, _ := unix.ParseSocketControlMessage(control) // Without them, the packet counts as whole and new.
	for _, m := range messages {
		var stamp unix.Timespec
		if m.Header.Level == unix.SOL_PACKET {
			_, _ = binary.Decode(m.Data, binary.NativeEndian, &aux)
		} else if _, err := binary.Decode(m.Data, binary.NativeEndian, &stamp); err == nil {
			r.at = r.at.Add(-max(r.at.Sub(time.Unix(stamp.Unix())), 0))
		}
	}
	frame, tagged := slices.Clone(data), aux.Status&unix.TP_STATUS_VLAN_VALID != 0
	if t.bare {
		frame = append(binary.NativeEndian.AppendUint16(make([]byte, bothMACs), sender.Protocol), data...)
	}
	if tagged && len(frame) >= bothMACs {
		tag := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, aux.Vlan_tpid), aux.Vlan_tci)
		frame = slices.Concat(frame[:bothMACs], tag, frame[bothMACs:])
	}
	r.Sample = payload.Sample{Rate: t.rate, Length: len(frame) + max(int(aux.Len)-len(data), 0), Frame: frame}
	r.Labels = trajectory.Labels(frame, r.Length, t.rate)
	// What the machine sends on a switch's internal port comes into the switch.
	if r.Leaving = (sender.Pkttype == unix.PACKET_OUTGOING) != t.port.Internal; r.Leaving {
		r.OutPorts = []string{t.port.ID}
	} else {
		r.InPort, r.forStack = t.port.ID, len(t.sockets) > 1 && !tagged
	}
	return r
}
