package emulate

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/med/med/internal/lab/fabric"
)

// A Party is one end of a connection in a lab.
type Party struct {
	// Name is a host's or a router's.
	Name string
	// Peer is the other end, as this one sees it. If Via is not zero, a host sends the packets for it
	// to that MAC address, as to a gateway.
	Peer netip.Addr
	Via  [6]byte
}

// A Call is some real TCP connections, to be opened at once.
type Call struct {
	Client Party
	// Port is the one that the client dials.
	Port uint16
	// Servers each listen on Port and on Ports, which NAT may lead to.
	Servers []Party
	Ports   []uint16
	Count   int
	// Patience is how long a connection may take.
	Patience time.Duration
}

// Connect makes a call, and returns how many of its connections were established.
func (l *Lab) Connect(ctx context.Context, call Call) (established int, err error) {
	err = l.do(ctx, func(ctx context.Context) error {
		for _, server := range call.Servers {
			space, err := l.seat(server)
			if err != nil {
				return err
			}
			for _, port := range append([]uint16{call.Port}, call.Ports...) {
				// The kernel completes a handshake by itself. A port that is taken has a listener already.
				var listener net.Listener
				if space.Do(func() (err error) {
					listener, err = new(net.ListenConfig).Listen(ctx, "tcp", netip.AddrPortFrom(netip.IPv6Unspecified(), port).String())
					return err
				}) == nil {
					defer listener.Close()
				}
			}
		}
		client, err := l.seat(call.Client)
		if err == nil {
			established = dial(ctx, client, call)
		}
		return errors.Join(err, ctx.Err())
	})
	return established, err
}

// seat returns a party's namespace, once that knows where to send the packets for its peer.
func (l *Lab) seat(p Party) (*fabric.Space, error) {
	name, err := l.space(p.Name)
	if err != nil {
		return nil, err
	}
	space := l.fabric.Space(name)
	routes, err := space.Netlink.RouteGet(p.Peer.AsSlice())
	if err != nil || p.Via == [6]byte{} || routes[0].Gw != nil {
		return space, nil // without a route the connection fails, as it should
	}
	return space, space.Netlink.NeighSet(&netlink.Neigh{LinkIndex: routes[0].LinkIndex, IP: p.Peer.AsSlice(), HardwareAddr: p.Via[:], State: netlink.NUD_PERMANENT})
}

func dial(ctx context.Context, client *fabric.Space, call Call) int {
	var established atomic.Int32
	var dialling sync.WaitGroup
	for range call.Count {
		dialling.Go(func() {
			_ = client.Do(func() error { // a connection that fails is not counted
				conn, err := (&net.Dialer{Timeout: call.Patience}).DialContext(ctx, "tcp", netip.AddrPortFrom(call.Client.Peer, call.Port).String())
				if err == nil {
					established.Add(1)
					err = conn.Close()
				}
				return err
			})
		})
	}
	dialling.Wait()
	return int(established.Load())
}
