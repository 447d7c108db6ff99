package replay

import (
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/network"
)

// A State is a network at one moment. Its methods name a node by its name or its datapath id.
type State playback.State

func (s *State) inner() *playback.State { return (*playback.State)(s) }

// Recording returns the recording that the state is part of.
func (s *State) Recording() *Recording { return (*Recording)(s.inner().Recording().Handle()) }

// Moment returns when the state holds. Its Time is always set.
func (s *State) Moment() Moment { return Moment(s.inner().Moment()) }

// Faults returns the faults that are on, each with the time that it may still last.
func (s *State) Faults() []network.Fault { return s.inner().Faults() }

// Nodes returns the switches and routers that exist at this moment.
func (s *State) Nodes() []network.Node { return s.inner().Nodes() }

// Ports returns the ports that a node has listed, which may be none.
func (s *State) Ports(node string) ([]network.Port, error) { return s.inner().Ports(node) }

// Rules returns a switch's flows, by table and falling priority, or a router's routes. Unknown, if
// not empty, says why the node may hold others instead: it was first seen mid-stream, say.
func (s *State) Rules(node string) (rules []network.Rule, unknown string, err error) {
	return s.inner().Rules(node)
}
