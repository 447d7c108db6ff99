package tables

import (
	"maps"
	"slices"
	"time"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/trajectory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// transit is the longest that a packet is taken to spend between two samples on one machine.
const transit = 100 * time.Millisecond

// arrivals holds the packets that were lately seen to come in, until they are seen to leave.
type arrivals struct {
	latest map[packetID]store.Event
	swept  time.Time
}

// A packetID leaves out the source, so that it holds through a source NAT.
type packetID struct {
	machine     string
	label       uint32
	destination network.Flow
}

// pair notes an arrival. For a sample that is leaving, it returns that packet's last arrival, or nil.
func (a *arrivals) pair(e *store.Event, sample *payload.Sample) *store.Event {
	tuple, tunnel, ok := trajectory.FlowOf(sample.Frame)
	if !ok || tunnel || len(sample.Labels) == 0 {
		return nil
	}
	if e.Time.Sub(a.swept) > transit {
		maps.DeleteFunc(a.latest, func(_ packetID, old store.Event) bool { return e.Time.Sub(old.Time) > transit })
		if a.swept = e.Time; a.latest == nil {
			a.latest = map[packetID]store.Event{}
		}
	}
	key := packetID{e.Machine, sample.Labels[0], network.Flow{Protocol: tuple.Protocol, Destination: tuple.Destination}}
	if !sample.Leaving {
		a.latest[key] = *e
	} else if arrival, ok := a.latest[key]; ok {
		delete(a.latest, key)
		return &arrival
	}
	return nil
}

// expectLeaving returns the ports that the model lets a packet leave a node by, given where it came in.
// That is the same node, or a switch that a patch port leads from.
func (s *sampleChecker) expectLeaving(x *suspect) (e expectation, known bool) {
	from, engine := x.At.Node, s.freshEngine()
	node, err := s.facts.Network.Node(x.left)
	if err != nil || len(x.sample.OutPorts) != 1 || node != from && !patched(from, node) || stacked(node, x.sample.OutPorts[0]) {
		return e, false
	}
	e = expectation{ports: []string{}, rules: []network.Rule{}}
	for _, path := range x.Follow(engine) {
		for _, hop := range path.Hops {
			if hop.Node != from && hop.Node != node {
				continue
			} else if path.Outcome() == step.Unknown && hop == path.Last() {
				return e, false
			}
			if id := node.PortID(hop.Out); hop.Node == node && hop.Out != flow.PortAny && !slices.Contains(e.ports, id) {
				e.ports = append(e.ports, id)
			}
			if path.Outcome() == step.Controller && hop == path.Last() { // it may send the packet anywhere
				return e, false
			}
		}
	}
	if slices.Sort(e.ports); slices.Contains(e.ports, x.sample.OutPorts[0]) {
		return e, true
	}
	for a := range engine.Assumed {
		if (a.Node == from || a.Node == node) && a.What == step.ConnectionState {
			return e, false
		}
	}
	for _, path := range x.Follow(engine) {
		for _, rule := range trace.DescribeHop(path.Hops[0]).Rules {
			if !slices.Contains(e.rules, rule) {
				e.rules = append(e.rules, rule)
			}
		}
	}
	return e, true
}

func patched(from, to *model.Node) bool {
	for number, wire := range from.Wires {
		if facts.IsPatch(from.Ports[number]) && slices.ContainsFunc(wire.Peers, func(peer model.End) bool { return peer.Node == to }) {
			return true
		}
	}
	return false
}

// stacked reports whether a router's interface lies on others. The model names the one beneath.
func stacked(node *model.Node, name string) bool {
	if node.Router == nil {
		return false
	}
	link := node.Router.Links[name]
	return link == nil || link.Kind != "" && link.Kind != "veth"
}
