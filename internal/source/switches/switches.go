// Package switches holds what the live sources of OpenFlow switches share: the names of switches,
// the numbers of connections, and the requests for a switch's state.
package switches

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/network"
)

// A Roster names the switches of one recording and numbers their connections. Any goroutine may
// use it.
type Roster struct {
	lastConn atomic.Uint32

	mu      sync.Mutex
	names   map[string]string // by datapath id
	holders map[string]*holder
}

// A holder is the switch that has a name.
type holder struct {
	datapath    string
	host        string // where it last connected from; empty if unknown
	connections int
}

// NewRoster returns a roster that goes on from a trace with the given nodes and last event. Each
// connection in it has an event, so numbers above that event's id are free.
func NewRoster(nodes []network.Node, lastEvent uint64) *Roster {
	r := &Roster{names: map[string]string{}, holders: map[string]*holder{}}
	r.lastConn.Store(uint32(lastEvent % (1 << 31)))
	for _, node := range nodes {
		r.names[node.DatapathID] = node.Name
		r.holders[node.Name] = &holder{datapath: node.DatapathID}
	}
	return r
}

// NewConn returns a number for a connection's events.
func (r *Roster) NewConn() uint32 { return r.lastConn.Add(1) }

// Join names a switch that has connected from a host: as before, else after its LOCAL port, else,
// if that has no name or another switch took it, by its datapath id. Call leave when the
// connection ends.
func (r *Roster) Join(datapath, localPort, host string) (name string, leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name, known := r.names[datapath]
	if !known {
		// A bridge's datapath id changes with its ports, and it then connects again.
		h, taken := r.holders[localPort]
		if name = localPort; name == "" || taken && (h.host != host || h.connections > 0) {
			name = datapath
		}
	}
	h := r.hold(name, datapath)
	h.host = host
	h.connections++
	return name, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		h.connections--
	}
}

// Claim gives a name to a switch that can have no other.
func (r *Roster) Claim(name, datapath string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hold(name, datapath)
}

func (r *Roster) hold(name, datapath string) *holder {
	h := r.holders[name]
	if h == nil {
		h = &holder{}
		r.holders[name] = h
	}
	delete(r.names, h.datapath)
	h.datapath, r.names[datapath] = datapath, name
	return h
}

// DatapathID writes a datapath id as events do.
func DatapathID(id uint64) string { return fmt.Sprintf("%016x", id) }

// PortsRequest returns the body that asks for a switch's ports.
func PortsRequest(version openflow.Version) any {
	if version < openflow.V13 {
		return &openflow.FeaturesRequest{}
	}
	return &openflow.PortDescRequest{Port: flow.PortAny}
}

// GroupAndMeterRequests returns the bodies that ask for groups and meters, where the version has them.
func GroupAndMeterRequests(version openflow.Version) (bodies []any) {
	if version >= openflow.V11 {
		bodies = append(bodies, &openflow.GroupDescRequest{Group: flow.GroupAll})
	}
	if version >= openflow.V13 {
		bodies = append(bodies, &openflow.MeterConfigRequest{Meter: flow.MeterAll})
	}
	return bodies
}

// TableRequests returns the bodies that ask for all that a switch forwards by, but for its ports.
// The rules come last, after what they refer to. Only Open vSwitch is asked in its own extensions.
func TableRequests(version openflow.Version, openVSwitch bool) []any {
	bodies := GroupAndMeterRequests(version)
	if openVSwitch {
		bodies = append(bodies, &openflow.TLVRequest{})
	}
	if openVSwitch && version == openflow.V10 {
		return append(bodies, niciraFlowsRequest())
	}
	return append(bodies, openflow.AllFlows())
}

// niciraFlowsRequest is NXST_FLOW for every rule. OpenFlow 1.0's own reply would silently leave out
// the fields that it has no place for.
func niciraFlowsRequest() *openflow.Raw {
	const statsRequest, vendorStats, nicira, length = 16, 0xffff, 0x2320, 32
	wire := make([]byte, length)
	wire[0], wire[1], wire[3] = byte(openflow.V10), statsRequest, length
	binary.BigEndian.PutUint16(wire[8:], vendorStats)
	binary.BigEndian.PutUint32(wire[12:], nicira)
	binary.BigEndian.PutUint16(wire[24:], flow.PortAny&0xffff)
	wire[28] = flow.TableAll
	return &openflow.Raw{Type: openflow.TypeFlowStatsRequest, Wire: wire}
}
