package model

import (
	"net/netip"

	"github.com/med/med/internal/packet/classifier"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

// A Router is the routing state of a node.
type Router struct {
	// PortNumbers gives a number from 1 to each link that a dump, a route or the topology has
	// named; PortNames is the reverse, from 0. A name keeps its number for good.
	PortNumbers map[string]uint32
	PortNames   []string

	Links      map[string]*routing.Link
	Addresses  []*routing.Address
	Neighbours map[NeighbourKey]*routing.Neighbour
	Nexthops   map[uint32]*routing.Nexthop
	// Tables holds the local and connected routes of Addresses too, where no dump gave them.
	Tables map[uint32]*classifier.Index[*Route]
	Policy *Policy // never nil
	// Firewall and Stack are nil if nothing of them was dumped.
	Firewall *Firewall
	Stack    *Stack
}

// A NeighbourKey is an address on a link.
type NeighbourKey struct {
	Link string
	Addr netip.Addr
}

// A Policy is a router's rules of both families in the order that they are tried. A family whose
// rules were not dumped has the kernel's defaults.
type Policy struct {
	Rules  []routing.Rule
	Origin Origin
}

// A Route is a route that a router holds.
type Route struct {
	routing.Route
	Match flow.Match // the packets of Dst, From and TOS
	// Order ranks routes with the same key: the lowest is used first.
	Order int64
	// Implied says that the route was not dumped, but follows from an address.
	Implied bool
	Origin  Origin
}
