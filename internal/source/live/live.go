// Package live is what the recorder and its live sources know of each other.
package live

import (
	"context"
	"time"

	"github.com/med/med/internal/store"
)

// A Source watches part of a running network.
type Source interface {
	// Name says what is watched, such as "netns r1". It becomes the Source of its events.
	Name() string
	// Run emits a dump of each node and then every change, until ctx ends; then it emits
	// what it has yet to read, or a gap, releases everything and returns nil.
	// An error ends the whole recording, so it is for a source that
	// cannot start. Later trouble is a Gap event, a warning and another try.
	Run(ctx context.Context, sink Sink) error
}

// A Sink takes one source's events. Its methods never block, and any goroutine may call them.
type Sink interface {
	// Emit queues events, which stay together in the trace. It sets ID and Source, and Time where
	// that is zero. The sink keeps each Data, so the caller must not change it afterwards. If the
	// writer is too far behind, the events are dropped; the sink then records the gap itself and,
	// once it has room again, asks for dumps.
	Emit(events ...store.Event)
	// Ready says that the source is listening and has emitted its first dumps. The recorder
	// announces that it is recording once every source has called it.
	Ready()
	// Dumps receives when the source should emit a whole dump of each node, and its wiring, anew:
	// periodically, and after the sink has dropped events. It is the same channel each time.
	Dumps() <-chan struct{}
	// Warn tells the operator of trouble.
	Warn(format string, args ...any)

	// SetPorts replaces a node's ports in the directory that all sources share; nil removes the
	// node. Sources of nodes call it, so that sources of samples can name what they see.
	SetPorts(node string, ports []Port)
	// Ports returns the whole directory, which the caller must not change, and a channel that is
	// closed when it is out of date.
	Ports() (ports []Port, stale <-chan struct{})
}

// SetDown tells those who follow the recording why a source sees nothing, or with "" that it does again.
func SetDown(sink Sink, why string) {
	if s, ok := sink.(interface{ SetDown(why string) }); ok {
		s.SetDown(why)
	}
}

// DrainTime bounds how long a source that is stopped goes on reading what waits for it.
const DrainTime = 20 * time.Second

// A Port ties a node's port to a network interface of this machine.
type Port struct {
	Node string
	// ID is an OpenFlow number, "LOCAL", or a router's interface name.
	ID string
	// Interface and Index are the kernel's name and ifindex, within Namespace.
	Interface string
	Index     int
	// Namespace is a name as for ip netns. It is empty for the recorder's own namespace.
	Namespace string
	// PeerIndex is the ifindex of a veth's other end, in that end's namespace, or zero.
	PeerIndex int
	// Internal says that it is a switch's own port: what the machine sends there comes into the switch.
	Internal bool
}
