// Package routing describes what a Linux router forwards by: links, addresses, neighbours, routes,
// rules and nexthop objects. The JSON form of these types is part of the trace format.
package routing

import (
	"net/netip"

	"github.com/med/med/internal/packet/firewall"
)

// The kernel's own tables.
const (
	TableDefault = 253
	TableMain    = 254
	TableLocal   = 255
)

// A Link is a network interface.
type Link struct {
	Name  string `json:"name"`
	Index int    `json:"index,omitempty"`
	// Kind is as ip -d link prints it: veth, vlan, bridge, bond, vrf and so on, or loopback.
	// It is empty for a physical interface and where the dump does not say.
	Kind      string `json:"kind,omitempty"`
	MAC       string `json:"mac,omitempty"`
	MTU       int    `json:"mtu,omitempty"`
	Down      bool   `json:"down,omitempty"`       // set down
	NoCarrier bool   `json:"no_carrier,omitempty"` // up, with nothing at the other end
	Master    string `json:"master,omitempty"`     // its bridge, bond or VRF
	Parent    string `json:"parent,omitempty"`     // the link beneath a VLAN interface
	VLAN      uint16 `json:"vlan,omitempty"`
	Table     uint32 `json:"table,omitempty"`      // a VRF's table
	PeerIndex int    `json:"peer_index,omitempty"` // a veth's other end, in that end's namespace
	BondMode  string `json:"bond_mode,omitempty"`
	Backup    bool   `json:"backup,omitempty"` // a bond's member that carries no traffic

	PeerName      string `json:"peer_name,omitempty"`      // a veth's other end, if it is in this namespace
	PeerNamespace string `json:"peer_namespace,omitempty"` // where the other end is, if ip gave a name

	Mode          string     `json:"mode,omitempty"`         // of a macvlan or ipvlan
	ParentIndex   int        `json:"parent_index,omitempty"` // the link beneath one of those, if that is in another namespace
	VLANFiltering bool       `json:"vlan_filtering,omitempty"`
	BridgePort    BridgePort `json:"bridge_port,omitzero"`
	Tunnel        Tunnel     `json:"tunnel,omitzero"`
	XDP           bool       `json:"xdp,omitempty"` // a program sees its packets first
}

// An Address is one of the router's own.
type Address struct {
	Link   string       `json:"link"`
	Prefix netip.Prefix `json:"prefix"` // the address, with its subnet's length
	Peer   netip.Prefix `json:"peer,omitzero"`
}

// A Neighbour gives the MAC address of an IP address on a link.
type Neighbour struct {
	Link      string     `json:"link"`
	Addr      netip.Addr `json:"addr"`
	MAC       string     `json:"mac"`
	Permanent bool       `json:"permanent,omitempty"`
}

// A RouteType is as ip route prints it. A unicast route has none.
type RouteType string

// The types of route.
const (
	Unicast     RouteType = ""
	Local       RouteType = "local"
	Broadcast   RouteType = "broadcast"
	Anycast     RouteType = "anycast"
	Multicast   RouteType = "multicast"
	Blackhole   RouteType = "blackhole"
	Unreachable RouteType = "unreachable"
	Prohibit    RouteType = "prohibit"
	Throw       RouteType = "throw"
)

// A Route is an entry of a routing table.
type Route struct {
	Table    uint32       `json:"table"`
	Type     RouteType    `json:"type,omitempty"`
	Dst      netip.Prefix `json:"dst"`           // a default route is 0.0.0.0/0 or ::/0
	From     netip.Prefix `json:"from,omitzero"` // IPv6 routing by source
	TOS      uint8        `json:"tos,omitempty"`
	Metric   uint32       `json:"metric,omitempty"`
	Src      netip.Addr   `json:"src,omitzero"`
	Protocol string       `json:"protocol,omitempty"`
	Scope    string       `json:"scope,omitempty"`
	// NexthopID names a Nexthop. Where the router holds that object, it counts in place of Hops.
	NexthopID uint32 `json:"nhid,omitempty"`
	Hops      []Hop  `json:"hops,omitempty"`
	Extra     string `json:"extra,omitempty"` // words that do not steer packets: "mtu 1400 pref medium"
	// TableName is what the dump called the table, unless that was a number or the kernel's name.
	TableName string `json:"table_name,omitempty"`
}

// A Hop is one way out of a route.
type Hop struct {
	Link     string     `json:"link,omitempty"`
	Via      netip.Addr `json:"via,omitzero"`     // zero where the destination is on the link
	Weight   int        `json:"weight,omitempty"` // zero outside a multipath route
	Onlink   bool       `json:"onlink,omitempty"`
	Dead     bool       `json:"dead,omitempty"`     // the kernel does not use it
	LinkDown bool       `json:"linkdown,omitempty"` // no carrier; the kernel still uses it unless Dead
	Encap    string     `json:"encap,omitempty"`    // as ip prints it; the model cannot follow it
}

// A Nexthop is a nexthop object: a hop, a group of other objects, or a blackhole.
type Nexthop struct {
	ID        uint32   `json:"id"`
	Hop       Hop      `json:"hop,omitzero"`
	Group     []Member `json:"group,omitempty"`
	Blackhole bool     `json:"blackhole,omitempty"`
	IPv6      bool     `json:"ipv6,omitempty"`
}

// A Member is one object of a nexthop group.
type Member struct {
	ID     uint32 `json:"id"`
	Weight int    `json:"weight"`
}

// A Rule is an entry of ip rule. A zero selector selects every packet. From and To may have bits set
// past their length, which do not count.
type Rule struct {
	IPv6     bool   `json:"ipv6,omitempty"`
	Priority uint32 `json:"priority"`

	Not      bool         `json:"not,omitempty"`
	From     netip.Prefix `json:"from,omitzero"`
	To       netip.Prefix `json:"to,omitzero"`
	In       string       `json:"iif,omitempty"`
	Out      string       `json:"oif,omitempty"`
	TOS      uint8        `json:"tos,omitempty"`
	Mark     uint32       `json:"mark,omitempty"`
	MarkMask uint32       `json:"mark_mask,omitempty"` // all ones for a mark without a mask
	Proto    uint8        `json:"proto,omitempty"`
	SrcPorts [2]uint16    `json:"sport,omitzero"` // first and last
	DstPorts [2]uint16    `json:"dport,omitzero"`
	Opaque   string       `json:"opaque,omitempty"` // selectors that the model cannot follow, as ip prints them

	Action RuleAction `json:"action,omitempty"`
	Table  uint32     `json:"table,omitempty"`
	L3mdev bool       `json:"l3mdev,omitempty"` // look up in the table of the packet's VRF
	Goto   uint32     `json:"goto,omitempty"`
	// MinPrefix rejects routes with a shorter prefix. It is suppress_prefixlength plus one.
	MinPrefix int `json:"min_prefix,omitempty"`

	TableName string `json:"table_name,omitempty"` // as in a Route
	Extra     string `json:"extra,omitempty"`      // words that do not steer packets: "proto static"
}

// A RuleAction is as ip rule prints it. A lookup has none.
type RuleAction string

// The actions of a rule.
const (
	RuleLookup      RuleAction = ""
	RuleGoto        RuleAction = "goto"
	RuleNop         RuleAction = "nop"
	RuleBlackhole   RuleAction = "blackhole"
	RuleUnreachable RuleAction = "unreachable"
	RuleProhibit    RuleAction = "prohibit"
)

// A Dump is a router's state. A nil list was not dumped; an empty one was, and held nothing.
type Dump struct {
	Machine    string      `json:"machine,omitempty"`
	Links      []Link      `json:"links,omitzero"`
	Addresses  []Address   `json:"addresses,omitzero"`
	Neighbours []Neighbour `json:"neighbours,omitzero"`
	Nexthops   []Nexthop   `json:"nexthops,omitzero"`
	Routes     []Route     `json:"routes,omitzero"`
	Rules      []Rule      `json:"rules,omitzero"`

	Firewall   *firewall.Dump `json:"firewall,omitempty"`
	Sysctls    Sysctls        `json:"sysctls,omitzero"`
	Forwarding []Forwarding   `json:"fdb,omitzero"`
	VLANs      []PortVLAN     `json:"vlans,omitzero"`
	Diversions []Diversion    `json:"diversions,omitzero"`

	// SomeLinks says that the links were not listed: Links holds only those that other dumps
	// describe, such as a VRF and its members, and any other may exist too.
	SomeLinks bool `json:"some_links,omitempty"`
	// Partial, if not empty, says why routes or rules that any packet may depend on are missing.
	Partial string `json:"partial,omitempty"`
}

// An Op is what an Update does with its object.
type Op string

// The operations. A route's key is its table, destination, source prefix, TOS and metric.
const (
	Replace Op = "replace" // add it, in place of the first with its key
	Append  Op = "append"  // add it after others with its key
	Prepend Op = "prepend" // add it before others with its key
	Delete  Op = "delete"
)

// The operations that only a typed Update has.
const (
	Add    Op = "add"    // refused if there is one with its key
	Change Op = "change" // refused unless there is one with its key
	Set    Op = "set"    // of a link: only Down counts, or else the MTU if that is given
)

// An Update changes one object of a router. Exactly one of the pointers is set.
type Update struct {
	Op        Op         `json:"op"`
	Link      *Link      `json:"link,omitempty"`
	Address   *Address   `json:"address,omitempty"`
	Neighbour *Neighbour `json:"neighbour,omitempty"`
	Nexthop   *Nexthop   `json:"nexthop,omitempty"`
	Route     *Route     `json:"route,omitempty"`
	Rule      *Rule      `json:"rule,omitempty"`

	Firewall   *firewall.Change `json:"firewall,omitempty"`
	Sysctl     *Sysctl          `json:"sysctl,omitempty"`
	Forwarding *Forwarding      `json:"fdb,omitempty"`
	// These two replace the whole list.
	VLANs      *[]PortVLAN  `json:"vlans,omitempty"`
	Diversions *[]Diversion `json:"diversions,omitempty"`

	// Typed says that the update is a command to ip, not a report from the kernel. It may leave out
	// what the kernel works out, and may be refused. [Dump.Resolve] turns it into exact updates.
	Typed bool `json:"typed,omitempty"`
	// AnyPriority says that a typed rule gave no priority.
	AnyPriority bool `json:"any_priority,omitempty"`
}

// A RouteKey is the table, destination, source prefix, TOS and metric of a route.
type RouteKey struct {
	table     uint32
	dst, from netip.Prefix
	tos       uint8
	metric    uint32
}

// Key returns what the kernel files a route under. Several routes may share one.
func (r *Route) Key() RouteKey { return RouteKey{r.Table, r.Dst, r.From, r.TOS, r.Metric} }

// SameWay says whether two hops lead to the same neighbour by the same link.
func (h Hop) SameWay(other Hop) bool { return h.Link == other.Link && h.Via == other.Via }
