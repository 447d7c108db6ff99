package model

import "github.com/med/med/internal/state/ovn"

// OVN returns what OVN's databases hold at the moment of the node's network.
func (n *Node) OVN() ovn.View {
	if n.network == nil {
		return ovn.View{}
	}
	return n.network.OVN
}

// Chassis returns the chassis that a switch runs on, if the databases know its machine.
func (n *Node) Chassis() ovn.Row {
	if n.Switch == nil {
		return ovn.Row{}
	}
	return n.OVN().Chassis(n.Machine, n.Switch.Config.Addresses)
}

// FollowsOVN reports whether nothing shows a switch's flows to come from other databases than the network's.
func (n *Node) FollowsOVN() bool {
	return n.Switch != nil && n.OVN().Recognizes(func(yield func(uint64) bool) {
		for r := range n.Switch.All() {
			if !yield(r.Cookie) {
				return
			}
		}
	})
}
