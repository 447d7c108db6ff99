package lane

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// headerSize is that of the virtio header before each frame on a socket. It carries what offload has
// left undone, so that a frame of many segments crosses the lane whole.
const headerSize = 10

// A socket reads or writes the frames of one interface.
type socket struct {
	file    *os.File
	raw     syscall.RawConn
	buffer  []byte
	control []byte
}

// openSocket opens a socket in the calling thread's namespace. With etherType 0 it only writes.
func openSocket(ifindex int, etherType uint16) (*socket, error) {
	const kernelBuffer, largestFrame = 32 << 20, 1 << 19
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("packet socket", err)
	}
	for forced, capped := range map[int]int{unix.SO_RCVBUFFORCE: unix.SO_RCVBUF, unix.SO_SNDBUFFORCE: unix.SO_SNDBUF} {
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, kernelBuffer) != nil { // as in a user namespace
			err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_SOCKET, capped, kernelBuffer))
		}
	}
	protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, etherType))
	err = errors.Join(err,
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
		unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: ifindex, Protocol: protocol}))
	s := &socket{file: os.NewFile(uintptr(fd), "lane"), buffer: make([]byte, largestFrame), control: make([]byte, 64)}
	if err == nil {
		s.raw, err = s.file.SyscallConn()
	}
	if err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	return s, nil
}

// read returns the next frame with its header, in new memory. Its error is unix.EINVAL for a frame
// whose offload the header cannot describe.
func (s *socket) read() ([]byte, error) {
	var n, controlSize int
	var failure error
	err := s.raw.Read(func(fd uintptr) bool {
		n, controlSize, _, _, failure = unix.Recvmsg(int(fd), s.buffer, s.control, 0)
		return !errors.Is(failure, unix.EAGAIN)
	})
	if err = errors.Join(err, failure); err != nil {
		return nil, err
	}
	return restoreTag(slices.Clone(s.buffer[:n]), s.control[:controlSize]), nil
}

// restoreTag puts back the VLAN tag that the kernel took off a frame.
func restoreTag(packet, control []byte) []byte {
	const afterAddresses, checksumStart, tagSize = headerSize + 12, 6, 4
	data := control[min(len(control), unix.CmsgLen(0)):]
	if len(data) < 4 || binary.NativeEndian.Uint32(data)&unix.TP_STATUS_VLAN_VALID == 0 {
		return packet
	}
	aux := decode[unix.TpacketAuxdata](data)
	binary.NativeEndian.PutUint16(packet[checksumStart:], binary.NativeEndian.Uint16(packet[checksumStart:])+tagSize)
	return slices.Insert(packet, afterAddresses, binary.BigEndian.AppendUint32(nil, uint32(aux.Vlan_tpid)<<16|uint32(aux.Vlan_tci))...)
}

// overruns returns how many frames the kernel had no room for, since the last call.
func (s *socket) overruns() (count uint64) {
	_ = s.raw.Control(func(fd uintptr) {
		if stats, err := unix.GetsockoptTpacketStats(int(fd), unix.SOL_PACKET, unix.PACKET_STATISTICS); err == nil {
			count = uint64(stats.Drops)
		}
	})
	return count
}
