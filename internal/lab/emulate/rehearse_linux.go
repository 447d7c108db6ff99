package emulate

import (
	"context"
	"net"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/network"
)

// BuildRouted is Build for a caller that will start routing daemons on some routers.
func BuildRouted(ctx context.Context, state *playback.State, options Options, routers []string) (*Lab, error) {
	return start(ctx, state.Recording(), options, func(l *Lab) error {
		l.planner.Routed = routers
		return l.Set(ctx, state)
	})
}

// Become is Set for a network that the caller goes on changing, and for faults of the caller's choice.
func (l *Lab) Become(ctx context.Context, w *model.Network, faults []network.Fault) error {
	return l.do(ctx, func(context.Context) error {
		l.loaded = nil
		return l.apply(w, faults, nil)
	})
}

// Dir returns the lab's folder, which is the run directory of its Open vSwitch.
func (l *Lab) Dir() string { return l.entry.Dir }

// Switches returns the name of each switch, by that of its bridge.
func (l *Lab) Switches() map[string]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	names := map[string]string{}
	for _, b := range l.plan.Bridges {
		names[b.Name] = b.Node.Name
	}
	return names
}

// Namespace returns the path of a router's network namespace.
func (l *Lab) Namespace(router string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fabric.Space(l.plan.Spaces[router]).Path()
}

// Listens reports whether something beside the switches accepts TCP connections at an address.
func (l *Lab) Listens(address string) bool {
	return l.do(l.life, func(context.Context) error {
		return l.box.Hub.Do(func() error {
			conn, err := net.Dial("tcp", address)
			if err == nil {
				conn.Close()
			}
			return err
		})
	}) == nil
}

// Hand empties some switches, and connects them to the controller at a TCP address beside them. A
// switch that had one hangs up first, so to the controller it has restarted.
func (l *Lab) Hand(ctx context.Context, address string, switches ...string) error {
	return l.do(ctx, func(ctx context.Context) error {
		var names []string
		for _, node := range switches {
			b, err := l.bridge(node)
			if err != nil {
				return err
			}
			names = append(names, b.Name)
		}
		return l.bridges.Hand(ctx, "tcp:"+address, names)
	})
}

// Arrive puts a frame on the wire to an edge port. It is lost if the port is dead, or missing.
func (l *Lab) Arrive(ctx context.Context, at network.Endpoint, frame []byte) error {
	return l.do(ctx, func(context.Context) error {
		l.arrive(at, frame, len(frame))
		return nil
	})
}
