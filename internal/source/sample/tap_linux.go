package sample

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/mdlayher/socket"
	"github.com/vishvananda/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/sys/netns"
)

const (
	// headerRoom is how much the kernel copies of a packet whose headers are wanted.
	headerRoom = 256
	// bothMACs is the length of a frame's two addresses.
	bothMACs = 12
)

// A tap is a packet socket on one interface. It never makes the interface promiscuous.
type tap struct {
	conn *socket.Conn
	port live.Port
	rate uint32
	keep int
	// bare says that the interface has no Ethernet header, as a tunnel has not.
	bare bool
}

func openTap(port live.Port, rate uint32, keep int) (t *tap, err error) {
	var ns *netns.Namespace
	if port.Namespace != "" {
		if ns, err = netns.Open(port.Namespace); err != nil {
			return nil, err
		}
		defer ns.Close()
	}
	t = &tap{port: port, rate: rate, keep: max(keep, headerRoom)}
	return t, ns.Do(t.open)
}

func (t *tap) open() error {
	link, err := netlink.LinkByIndex(t.port.Index)
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone {
		return unix.ENODEV
	} else if err != nil {
		return err
	}
	kind := unix.SOCK_RAW
	if t.bare = link.Attrs().EncapType != "ether"; t.bare {
		kind = unix.SOCK_DGRAM
	}
	// What the machine sends on a switch's internal port comes into the switch.
	internal := t.port.OfSwitch() && (t.port.ID == "LOCAL" || link.Type() == "openvswitch")
	program, err := bpf.Assemble(t.filter(internal))
	if err != nil {
		return err
	}
	// With no protocol, the socket gets nothing until it is bound, by when it has its filter.
	if t.conn, err = socket.Socket(unix.AF_PACKET, kind, 0, "packet", nil); err != nil {
		return err
	}
	if err = errors.Join(t.conn.SetBPF(program), t.conn.SetsockoptInt(unix.SOL_PACKET, unix.PACKET_AUXDATA, 1)); err == nil {
		everything := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
		err = t.conn.Bind(&unix.SockaddrLinklayer{Protocol: everything, Ifindex: t.port.Index})
	}
	if err != nil {
		return errors.Join(err, t.conn.Close())
	}
	return nil
}

// filter takes, at random, one in t.rate of the packets that go one way.
func (t *tap) filter(outgoing bool) []bpf.Instruction {
	wrongWay := bpf.JumpEqual
	if outgoing {
		wrongWay = bpf.JumpNotEqual
	}
	return []bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtType},
		bpf.JumpIf{Cond: wrongWay, Val: unix.PACKET_OUTGOING, SkipTrue: 3},
		bpf.LoadExtension{Num: bpf.ExtRand},
		bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: math.MaxUint32 / t.rate, SkipTrue: 1},
		bpf.RetConstant{Val: uint32(t.keep)},
		bpf.RetConstant{Val: 0},
	}
}

// run emits samples until ctx ends, and closes the tap.
func (t *tap) run(ctx context.Context, out *emitter) error {
	defer t.conn.Close()
	defer context.AfterFunc(ctx, func() { _ = t.conn.Close() })()
	data, control := make([]byte, t.keep), make([]byte, 128)
	for {
		n, controlLength, _, from, err := t.conn.Recvmsg(context.Background(), data, control, 0)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, unix.ENETDOWN): // The socket works again once the link is up.
		case err != nil:
			return err
		default:
			out.emit(t.port.Node, t.sample(data[:n], control[:controlLength], from))
		}
	}
}

// sample puts back what the kernel keeps apart from a packet: its VLAN tag, or its type.
func (t *tap) sample(data, control []byte, from unix.Sockaddr) payload.Sample {
	var aux unix.TpacketAuxdata
	if messages, _ := unix.ParseSocketControlMessage(control); len(messages) > 0 {
		_, _ = binary.Decode(messages[0].Data, binary.NativeEndian, &aux) // Without it, the packet counts as whole.
	}
	frame := data
	if sender, ok := from.(*unix.SockaddrLinklayer); ok && t.bare {
		frame = append(binary.NativeEndian.AppendUint16(make([]byte, bothMACs), sender.Protocol), data...)
	}
	if aux.Status&unix.TP_STATUS_VLAN_VALID != 0 && len(frame) >= bothMACs {
		tag := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, aux.Vlan_tpid), aux.Vlan_tci)
		frame = slices.Concat(frame[:bothMACs], tag, frame[bothMACs:])
	}
	cut := max(int(aux.Len)-len(data), 0)
	return payload.Sample{InPort: t.port.ID, Rate: t.rate, Length: len(frame) + cut, Frame: frame}
}
