package capture

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/gopacket/gopacket/layers"
	"github.com/mdlayher/socket"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/switches"
)

const (
	tapBacklog = 64 << 20 // the kernel takes the memory only while packets wait
	maxPacket  = 1 << 18  // with offload, one is many segments
	maxPorts   = 32
	tickEvery  = 100 * time.Millisecond
)

// A Tap is a [live.Source] that listens to the plain OpenFlow channels on an interface. It sends
// nothing, and never makes the interface promiscuous.
type Tap struct {
	// Interface is a name, or "any".
	Interface string
	// Ports are the channels' TCP ports. None means the usual ones.
	Ports  []uint16
	Roster *switches.Roster
}

// Name implements [live.Source].
func (t *Tap) Name() string { return "capture " + t.Interface }

// Run implements [live.Source].
func (t *Tap) Run(ctx context.Context, sink live.Sink) error {
	o := &overhearer{sink: sink, roster: t.Roster, ports: t.Ports, decoder: newDecoder(), open: map[tuple]*overheard{}}
	if len(o.ports) == 0 {
		o.ports = knownPorts
	}
	conn, err := openTap(t.Interface, o.ports)
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w; run as root, or with CAP_NET_RAW", err)
	} else if err != nil {
		return err
	}
	defer conn.Close()
	sink.Ready()
	err = t.listen(ctx, conn, o)
	for _, c := range o.open {
		c.end("")
	}
	return err
}

// listen reads until it has all that came before ctx ended.
func (t *Tap) listen(ctx context.Context, conn *socket.Conn, o *overhearer) error {
	data, control := make([]byte, maxPacket), make([]byte, 64)
	var stopped, ticked time.Time
	for {
		if ctx.Err() != nil && stopped.IsZero() {
			stopped = time.Now()
		}
		_ = conn.SetReadDeadline(time.Now().Add(tickEvery))
		n, controlLength, _, _, err := conn.Recvmsg(context.Background(), data, control, 0)
		at := time.Now()
		switch {
		case err == nil:
			at = arrival(control[:controlLength], at)
			o.take(&packet{time: at, link: layers.LinkTypeRaw, data: data[:n]})
			live.SetDown(o.sink, "")
		case errors.Is(err, unix.ENETDOWN): // the socket works again once the link is up
			o.sink.Warn("%s: the interface is down, or gone", t.Name())
			live.SetDown(o.sink, "the interface is down, or gone")
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		}
		if !stopped.IsZero() && at.After(stopped) {
			return nil
		}
		if at.Sub(ticked).Abs() >= tickEvery {
			ticked = at
			o.tick(at)
		}
	}
}

// arrival returns the kernel's time for a packet, which holds however late it is read.
func arrival(control []byte, now time.Time) time.Time {
	var stamp unix.Timespec
	if messages, _ := unix.ParseSocketControlMessage(control); len(messages) > 0 {
		if _, err := binary.Decode(messages[0].Data, binary.NativeEndian, &stamp); err == nil {
			return now.Add(-max(now.Sub(time.Unix(stamp.Unix())), 0))
		}
	}
	return now
}

func openTap(name string, ports []uint16) (*socket.Conn, error) {
	address := &unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16(be.AppendUint16(nil, unix.ETH_P_ALL))}
	if name != "any" {
		link, err := net.InterfaceByName(name)
		if err != nil {
			return nil, fmt.Errorf("there is no interface %q; see \"ip link\"", name)
		}
		address.Ifindex = link.Index
	}
	if len(ports) > maxPorts {
		return nil, fmt.Errorf("%d ports are above the limit of %d", len(ports), maxPorts)
	}
	program, err := bpf.Assemble(tcpFilter(ports))
	if err != nil {
		return nil, err
	}
	// With no protocol, the socket gets nothing until it is bound, by when it has its filter.
	conn, err := socket.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0, "packet", nil)
	if err != nil {
		return nil, err
	}
	err = errors.Join(conn.SetBPF(program), conn.SetReadBuffer(tapBacklog), conn.SetsockoptInt(unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1), conn.Bind(address))
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// tcpFilter takes the IPv4 and IPv6 packets of TCP that have one of ports at either end.
func tcpFilter(ports []uint16) []bpf.Instruction {
	reject, accept := bpf.RetConstant{Val: 0}, bpf.RetConstant{Val: maxPacket}
	program := []bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtProto},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.ETH_P_IPV6, SkipTrue: 5},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.ETH_P_IP, SkipTrue: 1},
		reject,
		bpf.LoadMemShift{Off: 0},
		bpf.LoadAbsolute{Off: 9, Size: 1},
		bpf.Jump{Skip: 2},
		bpf.LoadConstant{Dst: bpf.RegX, Val: 40},
		bpf.LoadAbsolute{Off: 6, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.IPPROTO_TCP, SkipTrue: 1},
		reject,
	}
	for _, offset := range []uint32{0, 2} {
		program = append(program, bpf.LoadIndirect{Off: offset, Size: 2})
		for _, port := range ports {
			program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(port), SkipFalse: 1}, accept)
		}
	}
	return append(program, reject)
}
