package facts

import (
	"slices"

	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// MaxLayers bounds a stack of interfaces, such as a bridge on a VLAN on a bond, in case a dump
// has a cycle. The kernel allows as many.
const MaxLayers = 8

// LinksWhere returns a router's links that pass a test, in the order of their numbers.
func LinksWhere(node *model.Node, test func(*routing.Link) bool) (links []*routing.Link) {
	for _, name := range node.Router.PortNames {
		if link := node.Router.Links[name]; link != nil && test(link) {
			links = append(links, link)
		}
	}
	return links
}

func MembersOf(node *model.Node, master string) []*routing.Link {
	return LinksWhere(node, func(link *routing.Link) bool { return link.Master == master })
}

func LinkLive(node *model.Node, name string) bool {
	port := node.Ports[node.Router.PortNumbers[name]]
	return port == nil || !port.Dead
}

func Wired(node *model.Node, name string) bool {
	return node.Wires[node.Router.PortNumbers[name]] != nil
}

// bridges reports whether a port hands frames on by their MAC addresses.
func bridges(end model.End) bool {
	router := end.Node.Router
	if router == nil {
		return true
	}
	link := router.Links[end.Node.PortID(end.Port)]
	for range MaxLayers {
		if link == nil {
			return false
		}
		if link = router.Links[link.Master]; link != nil && link.Kind == "bridge" {
			return true
		}
	}
	return false
}

// Switched reports whether a router's port is on a segment where MAC addresses steer frames.
// Elsewhere the sender picks the router that owns the next hop, and they are left alone.
func Switched(node *model.Node, port uint32) bool {
	wire := node.Wires[port]
	return wire != nil && (slices.ContainsFunc(wire.Peers, bridges) || bridges(model.End{Node: node, Port: port}))
}

// takesPackets reports whether packets can enter the network at a router's interface: it is live,
// lies on no other, and neither it nor one above it is linked to a node.
func takesPackets(node *model.Node, name string, layered bool) bool {
	link := node.Router.Links[name]
	switch {
	case name == "lo" || !LinkLive(node, name) || Wired(node, name):
		return false
	case link == nil:
		return !node.Status.PortsListed
	case link.Kind == "loopback" || link.Kind == "vrf" || link.Kind == "dummy" || link.Master == "ovs-system":
		return false
	case !layered:
		return true
	}
	lower := link.Kind == "vlan" && node.Router.Links[link.Parent] != nil || MembersOf(node, name) != nil
	return !lower && (link.Master == "" || !Wired(node, link.Master))
}
