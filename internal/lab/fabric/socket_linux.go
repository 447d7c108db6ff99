package fabric

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/sys/netns"
)

const socketBuffer = 4 << 20

// A Socket sends and receives whole frames. Closing one takes the kernel some milliseconds, so close
// several at the same time.
type Socket struct {
	file         *os.File
	raw          syscall.RawConn
	data, extras []byte
}

// A Frame is what a Socket received.
type Frame struct {
	Data     []byte // valid until the socket's next read
	Index    int    // of the interface
	Outgoing bool
	Time     time.Time
}

// Listen returns a socket that receives every frame which comes or goes in the namespace.
func (s *Space) Listen() (*Socket, error) { return openSocket(s.Namespace, unix.ETH_P_ALL, 0) }

// openSocket receives nothing if protocol is 0, and from all interfaces if index is.
func openSocket(ns *netns.Namespace, protocol uint16, index int) (*Socket, error) {
	var fd int
	err := ns.Do(func() (err error) {
		fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("opening a packet socket: %w", err)
	}
	s := &Socket{file: os.NewFile(uintptr(fd), "packet socket")}
	if protocol != 0 {
		s.data, s.extras = make([]byte, 1<<16), make([]byte, 128)
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, socketBuffer) != nil {
			err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, socketBuffer) // without root, as far as allowed
		}
		onWire := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, protocol))
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS_NEW, 1),
			unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: onWire, Ifindex: index}))
	}
	if err == nil {
		s.raw, err = s.file.SyscallConn()
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("opening a packet socket: %w", err)
	}
	return s, nil
}

// Close ends a read that waits.
func (s *Socket) Close() { s.file.Close() }

func (s *Socket) send(index int, frame []byte) (err error) {
	closed := s.raw.Control(func(fd uintptr) {
		err = unix.Sendto(int(fd), frame, 0, &unix.SockaddrLinklayer{Ifindex: index})
	})
	return errors.Join(closed, err)
}

// Next returns a frame that has been received, or false if none is waiting.
func (s *Socket) Next() (Frame, bool) { return s.read(false) }

// read returns false if it waits in vain, as the socket is closed.
func (s *Socket) read(wait bool) (frame Frame, ok bool) {
	_ = s.raw.Read(func(fd uintptr) bool {
		for {
			n, extras, _, from, err := unix.Recvmsg(int(fd), s.data, s.extras, 0)
			if errors.Is(err, unix.ENETDOWN) { // said once, when the interface goes down
				continue
			}
			link, isLink := from.(*unix.SockaddrLinklayer)
			if err != nil || !isLink {
				return !wait
			}
			frame, ok = Frame{Data: s.data[:n], Index: link.Ifindex, Outgoing: link.Pkttype == unix.PACKET_OUTGOING}, true
			frame.readExtras(s.extras[:extras])
			return true
		}
	})
	return frame, ok
}

// readExtras takes the time, and puts back the VLAN tag that the kernel strips from what it receives.
func (f *Frame) readExtras(extras []byte) {
	messages, _ := unix.ParseSocketControlMessage(extras)
	for _, m := range messages {
		var aux unix.TpacketAuxdata
		var stamp [2]int64
		if m.Header.Level == unix.SOL_SOCKET {
			if _, err := binary.Decode(m.Data, binary.NativeEndian, &stamp); err == nil {
				f.Time = time.Unix(stamp[0], stamp[1])
			}
		} else if _, err := binary.Decode(m.Data, binary.NativeEndian, &aux); err == nil && aux.Status&unix.TP_STATUS_VLAN_VALID != 0 && len(f.Data) >= 12 {
			tag := binary.BigEndian.AppendUint32(nil, uint32(aux.Vlan_tpid)<<16|uint32(aux.Vlan_tci))
			f.Data = slices.Insert(f.Data, 12, tag...)
		}
	}
}
