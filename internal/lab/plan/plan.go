// Package plan works out what a lab must consist of to be a given network: namespaces, veths,
// bridges, addresses and routes. It touches no kernel state.
package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

// The most that a lab may have. Each port costs Open vSwitch a socket that it polls in one thread,
// and each host has a neighbour entry for every other.
const (
	MaxPorts = 8000
	MaxHosts = 1500
)

// Hub stands for the namespace of the switches, where a namespace is named.
const Hub = ""

// A Plan is a lab at one moment. It refers to the network that it was made from.
type Plan struct {
	Ports   map[network.Endpoint]*Port
	Bridges []*Bridge
	Routers []*Router
	Hosts   []*Host
	// Spaces gives the namespace of each host and router.
	Spaces map[string]string

	// Links holds the state of each veth end and tap.
	Links  map[Iface]Link
	Cables []Cable
	// Relays lists, for an interface of the hub, the others that get a copy of what it receives.
	// That is how a port reaches several peers.
	Relays map[string][]string
	// Underlay holds the addresses where tunnels end.
	Underlay []netip.Addr

	// Omissions name what cannot be rebuilt.
	Omissions []string

	ordered []*Port
}

// An Iface is a kernel interface in one of the lab's namespaces.
type Iface struct{ Space, Name string }

// A Link is the state of an Iface.
type Link struct {
	MAC [6]byte // zero leaves it to the kernel
	MTU int
	Up  bool
}

// A Cable is a veth pair.
type Cable [2]Iface

// A PortKind says what stands for a port in the lab.
type PortKind int

// The kinds of port.
const (
	Veth   PortKind = iota
	Local           // a switch's LOCAL port: a tap, seen from the machine's side
	Patch           // inside Open vSwitch, with no kernel interface
	Tunnel          // likewise
)

// A Port is a switch's port or a router's link.
type Port struct {
	model.End
	Kind PortKind
	// Near is the port itself. Far is where a frame must be sent to come in at the port; it is zero
	// if there is no such interface.
	Near, Far Iface
	// Peers are the ports that a frame sent here may reach.
	Peers []*Port
	// Missing says that the port is wired, but does not exist at this moment.
	Missing bool
	Dead    bool
	Config  flow.PortConfig
	// Interface is the port's row in Open vSwitch's database.
	Interface payload.Interface

	link  Link
	hosts []*NIC
}

// Edge reports whether a frame sent here may leave the network.
func (p *Port) Edge() bool { return len(p.Peers) == 0 || len(p.hosts) > 0 }

// A Bridge is a switch.
type Bridge struct {
	Node  *model.Node
	Name  string
	Ports []*Port
}

// Abilities says what the machine can do.
type Abilities struct {
	// Taps says that LOCAL ports are real, which tunnels need too.
	Taps bool
	// LinkKind reports whether the kernel has a kind of link, such as "vlan".
	LinkKind func(kind string) bool
}

// A Planner makes plans for the moments of one network, and keeps names the same from each to the next.
type Planner struct {
	Abilities
	// NoHosts leaves the hosts out, so that nothing answers a packet.
	NoHosts bool
	// Routed names the routers that run a routing daemon. Their addresses bring their subnets' routes,
	// since FRR from 9.1 on takes an address without one for no connected subnet.
	Routed []string
	// Extra are ports to build although nothing names them, on nodes whose ports were never listed.
	Extra []network.Endpoint

	ifaces, spaces namer
	macs           map[Iface][6]byte
}

// Plan makes the plan for a network as it is now.
func (pl *Planner) Plan(w *model.Network) (*Plan, error) {
	p := &Plan{
		Ports: map[network.Endpoint]*Port{}, Spaces: map[string]string{},
		Links: map[Iface]Link{}, Relays: map[string][]string{},
	}
	// Bridges have the first choice of names, and share them with interfaces.
	pl.ifaces.reserve("lo", "ovs-netdev", UnderlayBridge)
	for _, n := range w.Nodes {
		if n.Switch != nil {
			p.Bridges = append(p.Bridges, &Bridge{Node: n, Name: pl.bridgeName(n)})
		}
		if why := n.WhyIncomplete(); why != "" && !n.Status.Absent {
			p.omit("%s may lack rules: %s", n.Name, why)
		}
	}
	for _, b := range p.Bridges {
		pl.addSwitchPorts(p, w, b)
	}
	for _, n := range w.Nodes {
		if n.Router != nil {
			pl.addRouter(p, n)
		}
	}
	if len(p.Ports) > MaxPorts {
		return nil, fmt.Errorf("the network has %d ports, and a lab at most %d", len(p.Ports), MaxPorts)
	}
	pl.addHosts(p, w)
	if len(p.Hosts) > MaxHosts {
		return nil, fmt.Errorf("the network has %d hosts, and a lab at most %d", len(p.Hosts), MaxHosts)
	}
	p.findPeers()
	pl.addTunnels(p)
	pl.cable(p)
	p.configure()
	return p, nil
}

func (p *Plan) omit(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(p.Omissions, text) {
		p.Omissions = append(p.Omissions, text)
	}
}

func (p *Plan) add(port *Port) {
	p.Ports[port.Endpoint()] = port
	p.ordered = append(p.ordered, port)
}

// Bridge returns the bridge of a switch, or nil.
func (p *Plan) Bridge(node *model.Node) *Bridge {
	for _, b := range p.Bridges {
		if b.Node == node {
			return b
		}
	}
	return nil
}
