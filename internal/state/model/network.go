// Package model holds the state of a network at one moment, and the exact meaning of each update
// to it. Replay drives it; the forwarding model and the emulator read it.
//
// The objects in a node (rules, groups, ports, routes) are never changed once they are in it. An
// update swaps one for another and returns that as a Change, which can be undone.
package model

import (
	"net/netip"
	"time"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/store/payload"
)

// A Network is every node of a source, whether or not it has been seen yet.
type Network struct {
	Nodes []*Node // each at its Index
	Hosts []*Host
	// OVN is what OVN's databases hold at this moment, if the source has them.
	OVN ovn.View

	programs *programs
}

// A Node is a switch or a router: exactly one of Switch and Router is set.
type Node struct {
	Index   int
	Name    string
	Machine string
	Status  *Status // never nil
	// Ports holds the ports that were listed. A router's are its links, which it numbers by name.
	Ports map[uint32]*Port
	// Wires holds the ports that are linked to other nodes, listed or not.
	Wires  map[uint32]*Wire
	Switch *Switch
	Router *Router
	// KnownFrom is the event that first tells the rules of a node that was first seen mid-stream:
	// checks of it begin there. It is zero for other nodes, and where no event does.
	KnownFrom uint64
	// ControllerAnswers says that the source shows a controller answering a packet, of this switch or another.
	ControllerAnswers bool

	network *Network
}

// Status is how much is known of a node.
type Status struct {
	// Absent says that the node has not been seen yet, or is gone. Nothing enters there.
	Absent bool
	// Unknown says why the node's rules are not known. It is empty when they are.
	Unknown string
	// PortsListed says that Ports is complete, so that any other port is missing.
	PortsListed bool
	// AddressesListed says that a router's addresses were dumped, and not worked out from its routes.
	AddressesListed bool
	// MissToController says where a table miss goes by default: OpenFlow before 1.3 asks the controller.
	MissToController bool
	Origin           Origin
}

// A Port is a switch's port or a router's link.
type Port struct {
	flow.Port
	Interface payload.Interface // zero where Open vSwitch's database was not read
	// Dead is the verdict on the port's reports and on the evidence against them.
	Dead bool
	// NotLive says that the port is up, and lacks the LIVE state that other ports of its switch have.
	NotLive bool
	// Listening says that the port shows no state of the spanning tree, where other ports of its switch do.
	Listening bool
	Origin    Origin
}

// A Wire is what lies beyond a linked port. Patch ports have one; tunnels do not.
type Wire struct {
	Port  uint32
	Peers []End
}

// An End is a port of a node.
type End struct {
	Node *Node
	Port uint32
}

// A Host is an end system at an edge port. One with several addresses is several Hosts.
type Host struct {
	Name string
	At   End
	IP   netip.Prefix // zero if unknown
	MAC  [6]byte      // zero if unknown
}

// An Origin is the event, or the line of a change file, that made something as it is.
type Origin struct {
	Event uint64
	Time  time.Time
	XID   uint32
	Line  int
}

// A Change swaps one object of a node for another. Old and New have one type: *Rule, *Group,
// *flow.Meter, *Port, *Wire, *Status, *SwitchConfig, *Route, *routing.Link, *routing.Address,
// *routing.Neighbour, *routing.Nexthop, *Policy or *Host. Old is untyped nil for an addition, and
// New for a removal.
type Change struct {
	Node     *Node
	Old, New any
}
