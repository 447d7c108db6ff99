package playback

import (
	"context"
	"maps"
	"slices"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/network"
)

// A State is a network at one moment of a recording, or one that is derived from such.
type State struct {
	recording *Recording
	network   *model.Network
	at        Moment
	faults    []network.Fault
}

// A Handle holds a Recording and shows nothing of it. The public package declares its own type
// for it, which converts to this one.
type Handle struct{ recording *Recording }

// Handle returns the recording's one handle.
func (r *Recording) Handle() *Handle { return &r.handle }

// Recording returns what the handle holds.
func (h *Handle) Recording() *Recording { return h.recording }

// At returns the state at a moment. Past the end, timeouts go on firing and nothing else happens.
func (r *Recording) At(ctx context.Context, at Moment) (*State, error) {
	p, err := r.Seek(ctx, at)
	if err != nil {
		return nil, err
	}
	return r.StateOf(p.Network, p.Moment(), p.Faults()...), nil
}

// StateOf returns the state in which the recording's network is as given, with those faults on.
func (r *Recording) StateOf(w *model.Network, at Moment, faults ...network.Fault) *State {
	return &State{r, w, at, faults}
}

// Recording returns the recording that the state is part of.
func (s *State) Recording() *Recording { return s.recording }

// Network returns what the nodes hold.
func (s *State) Network() *model.Network { return s.network }

// Moment returns when the state holds. Its Time is always set.
func (s *State) Moment() Moment { return s.at }

// Faults returns the faults that are on, each with the time that it may still last.
func (s *State) Faults() []network.Fault { return slices.Clone(s.faults) }

// Nodes returns the switches and routers that exist at this moment.
func (s *State) Nodes() []network.Node {
	var nodes []network.Node
	for _, n := range s.network.Nodes {
		if !n.Status.Absent {
			nodes = append(nodes, n.Describe())
		}
	}
	return nodes
}

// Ports returns the ports that a node has listed, which may be none.
func (s *State) Ports(node string) ([]network.Port, error) {
	n, err := s.network.Node(node)
	if err != nil {
		return nil, err
	}
	ports := make([]network.Port, 0, len(n.Ports))
	for _, number := range slices.Sorted(maps.Keys(n.Ports)) {
		p := n.Ports[number]
		ports = append(ports, network.Port{ID: n.PortID(number), Name: p.Name, Live: !p.Dead})
	}
	return ports, nil
}

// Rules returns a switch's flows, by table and falling priority, or a router's routes. Unknown, if
// not empty, says why the node may hold others instead: it was first seen mid-stream, say.
func (s *State) Rules(node string) (rules []network.Rule, unknown string, err error) {
	n, err := s.network.Node(node)
	if err != nil {
		return nil, "", err
	}
	return n.DescribeRules(), n.WhyIncomplete(), nil
}
