// Package network holds the words that MED's other packages share: nodes, ports, links, hosts,
// packets, rules, routes and faults. They are plain values, and marshal to the JSON that the med
// command prints.
package network

// A Packet is written as for ovs-appctl ofproto/trace, such as
// "in_port=1,tcp,nw_dst=192.0.2.9,tp_dst=443", or is a frame in hex. Its TTL defaults to 64. On a
// router in_port is an interface name, and a packet without one is the router's own.
type Packet string

// A NodeKind says how a node forwards.
type NodeKind string

// The kinds of node.
const (
	Switch NodeKind = "switch"
	Router NodeKind = "router"
)

// A Node is an OpenFlow switch or a Linux router.
type Node struct {
	Name string   `json:"name"`
	Kind NodeKind `json:"kind"`
	// DatapathID is 16 hex digits. It is empty for a router, and for a switch that never gave one.
	DatapathID string `json:"dpid,omitempty"`
	// Machine is where the node runs, if the source says.
	Machine string `json:"machine,omitempty"`
}

// A Port is a switch's port or a router's interface, at one moment.
type Port struct {
	// ID is an OpenFlow number, "LOCAL", or a router's interface name.
	ID   string `json:"id"`
	Name string `json:"name"`
	Live bool   `json:"live"`
}

// A Rule is a switch's flow, or a router's route or firewall rule, at one moment.
type Rule struct {
	Table int `json:"table"`
	// Priority is a flow's priority, or the length of a route's prefix.
	Priority int `json:"priority"`
	// Text is a flow as ovs-ofctl add-flows reads it, or a route as ip route prints it.
	Text string `json:"text"`
	// Event is the id of the event that installed the rule.
	Event uint64 `json:"event"`
	// Uncertain says why the rule may be gone. It is empty for a rule that surely stands.
	Uncertain string `json:"uncertain,omitempty"`
	// Logical is, in a path, the logical flow or the port that OVN made the rule from.
	Logical string `json:"logical,omitempty"`
	// Chain is set for a firewall's rule, as in "iptables filter FORWARD". Its Text is then the command
	// that adds it, and its Priority is its place in the chain, from 1.
	Chain string `json:"chain,omitempty"`
}
