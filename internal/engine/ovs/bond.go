package ovs

import (
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// Only NORMAL knows of bonds. To other actions their members are ports like any other.

var multicast = symbolic.Matching(flow.EthDst, 1<<40, 1<<40)

// enabledMembers returns the members of a port's bond that work, and those among them that may be
// the active one: all, if the one that was active has failed.
func (r *ports) enabledMembers(member *model.Port) (enabled, active []uint32) {
	node, bond := r.At.Node, &member.Interface
	if bond.BondMode == "balance-tcp" && !bond.Negotiated {
		return nil, nil
	}
	for _, number := range r.Of(node).Ports {
		if port := node.Ports[number]; port != nil && port.Interface.Bond == bond.Bond && facts.PortEnabled(node, number) {
			if enabled = append(enabled, number); !port.Interface.Backup {
				active = append(active, number)
			}
		}
	}
	if active == nil {
		return enabled, enabled
	}
	return enabled, active
}

// senders returns the ports by which NORMAL may send to a port or its bond.
func (r *ports) senders(number uint32) []uint32 {
	port := r.At.Node.Ports[number]
	if port == nil || port.Interface.Bond == "" {
		return []uint32{number}
	}
	enabled, active := r.enabledMembers(port)
	if port.Interface.BondMode == "active-backup" {
		return active
	}
	return enabled
}

// refusedByBond returns those of t's packets that NORMAL does not take from a member of a bond, and why.
func (r *ports) refusedByBond(t *step.Thread, member *model.Port) (bdd.Set, string) {
	bond := &member.Interface
	enabled, active := r.enabledMembers(member)
	switch {
	case !slices.Contains(enabled, member.Number):
		return bdd.Full, "the bond " + bond.Bond + " takes nothing from a member that LACP, BFD or CFM has not enabled"
	case bond.Negotiated || slices.Contains(active, member.Number):
		return bdd.Empty, ""
	case bond.BondMode == "active-backup":
		return bdd.Full, "the bond " + bond.Bond + " takes nothing from a backup member"
	case bond.AllActive:
		return bdd.Empty, ""
	}
	return t.Packet.Meeting(r.Sets, multicast.Terms), "the bond " + bond.Bond + " takes multicast only from its active member"
}
