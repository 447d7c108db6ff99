package debugger

import (
	"context"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

// Trace returns every path of a packet that comes in at a node. The connection tracker takes it for
// new, unless the packet has the field ct_next, as in "ct_next=+trk+est".
func Trace(state *replay.State, node string, packet network.Packet) (Paths, error) {
	return trace.Packet((*playback.State)(state), node, packet)
}

// TraceEvent follows the packet of a sample, a packet-in or a packet-out through the network as it
// was at that event. It also returns where and what that packet was.
func TraceEvent(ctx context.Context, recording *replay.Recording, id uint64) (Witness, Paths, error) {
	return trace.Event(ctx, recordingOf(recording), id)
}

// History returns the paths of a packet at since, and again each time that they changed, up to until.
// A zero since is the start, and a zero until the end. A path has changed when its nodes, ports,
// outcome or final packet have, or the faults on it.
func History(ctx context.Context, recording *replay.Recording, node string, packet network.Packet, since, until replay.Moment) ([]Period, error) {
	return trace.History(ctx, recordingOf(recording), node, packet, playback.Moment(since), playback.Moment(until))
}

// Paths is every way that one packet may go.
type Paths = trace.Paths

// A Path is the way of one copy of a packet, for one choice wherever there are several: a select
// group, an ECMP route, a tie between rules, a rule that may have expired.
type Path = trace.Path

// A Hop is a path's way through one node. Ports are ids, as in [network.Port].
type Hop = trace.Hop

// A Remark is something that happened within a hop.
type Remark = trace.Remark

// A Period is a time during which a packet's paths stayed the same.
type Period = trace.Period

// An Outcome is how a path ends.
type Outcome = trace.Outcome

// The outcomes.
const (
	Delivered  = trace.Delivered  // left by an edge port, or reached a node itself
	Dropped    = trace.Dropped    // met a rule or route that drops it
	Blackhole  = trace.Blackhole  // lost otherwise: a table miss, a dead port, no route
	Loop       = trace.Loop       // came back to a node and port with the same header, TTL aside
	Controller = trace.Controller // sent to the controller
	Unknown    = trace.Unknown    // met something that the model cannot follow
)
