package facts

import (
	"net/netip"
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

// MembersOf returns the links of a bridge, bond or VRF.
func MembersOf(node *model.Node, master string) []*routing.Link {
	return LinksWhere(node, func(link *routing.Link) bool { return link.Master == master })
}

// LinkLive reports whether a Linux node's link can carry packets.
func LinkLive(node *model.Node, name string) bool {
	port := node.Ports[node.Router.PortNumbers[name]]
	return port == nil || !port.Dead
}

// Wired reports whether a Linux node's link leads to another node of the source.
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
	for _, upper := range router.Links {
		if link != nil && upper.Mode != "" && upper.Parent == link.Name {
			return true // a macvlan takes frames by their address
		}
	}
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

// IsTunnelLink reports whether a link's packets leave within others.
func IsTunnelLink(link *routing.Link) bool {
	_, is := routing.TunnelKinds[link.Kind]
	return is
}

// Enslaved reports whether a link is a port of a bridge, which takes all that it receives.
func Enslaved(node *model.Node, link *routing.Link) bool {
	master := node.Router.Links[link.Master]
	return link.Master == "ovs-system" || master != nil && master.Kind == "bridge"
}

// OwnerOf returns a router besides one that has an address, or nil.
func OwnerOf(net *model.Network, besides *model.Node, addr netip.Addr) *model.Node {
	for _, node := range net.Nodes {
		if node != besides && node.Router != nil && !node.Status.Absent &&
			slices.ContainsFunc(node.Router.Addresses, func(a *routing.Address) bool { return a.Prefix.Addr() == addr }) {
			return node
		}
	}
	return nil
}

func (n *Node) learnLink(link *routing.Link) {
	n.Layered = n.Layered || link.Master != "" || link.Kind == "vlan" || link.Kind == "vrf" || link.Mode != "" || link.XDP || IsTunnelLink(link)
	if link.MTU != 0 && link.Kind != "loopback" {
		n.MixedMTUs, n.mtu = n.MixedMTUs || n.mtu != 0 && n.mtu != link.MTU, link.MTU
	}
}

func (f *Facts) learnFirewall(n *Node, firewall *model.Firewall) {
	if size := firewall.Size(); size > n.firewallSize {
		f.Size, n.firewallSize = f.Size+size-n.firewallSize, size
	}
	if firewall != nil {
		f.Filters = f.Filters || len(firewall.Sections) > 0
		f.rewrites(n, firewall.Written...)
	}
}

// takesPackets reports whether packets can enter the network at a router's interface: it is live,
// lies on no other, and neither it nor one above it is linked to a node.
func takesPackets(net *model.Network, node *model.Node, name string, layered bool) bool {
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
	case link.Tunnel.Remote.IsValid() && OwnerOf(net, node, link.Tunnel.Remote) != nil:
		return false
	}
	lower := (link.Kind == "vlan" || link.Mode != "") && node.Router.Links[link.Parent] != nil || MembersOf(node, name) != nil
	return !lower && (link.Master == "" || !Wired(node, link.Master))
}
