package testbed

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/med/med/network"
)

// Patience is how long to wait, on a loaded machine, for what must happen.
const Patience = 30 * time.Second

// Listen accepts connections on the server, and discards what they send. It returns the count of bytes.
func (b *Bed) Listen(path Path, port uint16) *atomic.Int64 {
	var listener net.Listener
	b.must(b.Server.Do(func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(path.Server, port).String())
		return err
	}))
	b.t.Cleanup(func() { listener.Close() })
	received := new(counter)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				if _, err := io.CopyN(received, conn, 1); err == nil { // most send nothing, and need no buffer
					_, _ = io.CopyBuffer(received, struct{ io.Reader }{conn}, make([]byte, 1<<18))
				}
			}()
		}
	}()
	return &received.Int64
}

type counter struct{ atomic.Int64 }

func (c *counter) Write(data []byte) (int, error) {
	c.Add(int64(len(data)))
	return len(data), nil
}

// Dial opens a connection from the client.
func (b *Bed) Dial(path Path, port uint16, timeout time.Duration) (conn net.Conn, err error) {
	err = b.Client.Do(func() error {
		conn, err = net.DialTimeout("tcp", netip.AddrPortFrom(path.Server, port).String(), timeout)
		return err
	})
	return conn, err
}

// Attempts are connections that the client is trying to open, by their flows.
type Attempts map[network.Flow]int

// Connect starts so many connections, from the same source ports every time.
func (b *Bed) Connect(path Path, port uint16, count int) Attempts {
	const firstPort = 20000
	attempts := Attempts{}
	b.t.Cleanup(attempts.Close)
	family := unix.AF_INET
	if path.Client.Is6() {
		family = unix.AF_INET6
	}
	b.must(b.Client.Do(func() error {
		for i := range count {
			flow := network.Flow{Protocol: network.TCP, Source: netip.AddrPortFrom(path.Client, uint16(firstPort+i)), Destination: netip.AddrPortFrom(path.Server, port)}
			fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
			if err != nil {
				return err
			}
			attempts[flow] = fd
			err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
				unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), unix.Bind(fd, sockaddr(flow.Source)))
			if err != nil {
				return err
			}
			if err := unix.Connect(fd, sockaddr(flow.Destination)); !errors.Is(err, unix.EINPROGRESS) {
				return err
			}
		}
		return nil
	}))
	return attempts
}

func sockaddr(end netip.AddrPort) unix.Sockaddr {
	if end.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: end.Addr().As4(), Port: int(end.Port())}
	}
	return &unix.SockaddrInet6{Addr: end.Addr().As16(), Port: int(end.Port())}
}

// Open reports whether a flow's connection has opened.
func (a Attempts) Open(flow network.Flow) bool {
	_, err := unix.Getpeername(a[flow])
	return err == nil
}

// Close resets the connections.
func (a Attempts) Close() {
	for _, fd := range a {
		unix.Close(fd)
	}
	clear(a)
}

// All is for Await, where every connection must open.
func All(network.Flow) bool { return true }

// Await waits for the connections that must open, and then requires that no other has. It returns
// the number that failed.
func (b *Bed) Await(attempts Attempts, opens func(network.Flow) bool) (failed int) {
	b.t.Helper()
	deadline := time.Now().Add(Patience)
	for flow := range attempts {
		for opens(flow) && !attempts.Open(flow) {
			if time.Now().After(deadline) {
				b.t.Fatalf("%s never opened", flow)
			}
			time.Sleep(time.Millisecond)
		}
	}
	for flow := range attempts {
		if !attempts.Open(flow) {
			failed++
		} else if !opens(flow) {
			b.t.Fatalf("%s opened, though it was to fail", flow)
		}
	}
	return failed
}
