package check

import (
	"slices"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/scope"
)

// A port event may concern any packet, so each would cost two reviews of the whole network: of the
// states before and after it. Most need less.

// toggledPort returns the port of a switch that changes only set up or down, if that is all they
// do and the switch steers no packet by which ports are live.
func (c *Checker) toggledPort(changes []model.Change) (*model.Node, *model.Port) {
	if len(changes) != 1 || changes[0].Node == nil || changes[0].Node.Switch == nil || c.Engine.WatchesPorts(changes[0].Node) {
		return nil, nil
	}
	old, _ := changes[0].Old.(*model.Port)
	now, _ := changes[0].New.(*model.Port)
	if old == nil || now == nil || old.Dead == now.Dead || !scope.ConfiguredAlike(old, now) {
		return nil, nil
	}
	return changes[0].Node, now
}

// onlyRevives reports whether changes bring a port back, which takes no delivery away.
func (c *Checker) onlyRevives(changes []model.Change) bool {
	_, port := c.toggledPort(changes)
	return port != nil && !port.Dead
}

// onDeadLink takes in changes that toggle one end of a link whose other end is dead, and reports
// whether they do. The same packets are lost as before, only at the other end.
func (c *Checker) onDeadLink(changes []model.Change) bool {
	node, port := c.toggledPort(changes)
	if port == nil || node.Wires[port.Number] == nil || len(node.Wires[port.Number].Peers) != 1 {
		return false
	}
	peer := node.Wires[port.Number].Peers[0]
	if far := peer.Node.Ports[peer.Port]; far == nil || !far.Dead || len(peer.Node.Wires[peer.Port].Peers) != 1 {
		return false
	}
	for _, f := range c.Open {
		if port.Dead && slices.Contains(f.senders, model.End{Node: node, Port: port.Number}) {
			f.nodes = verdict.Union(f.nodes, []*model.Node{node})
		}
	}
	return true
}
