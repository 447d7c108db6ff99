package facts

import (
	"net/netip"
	"slices"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// KeyBits is the width of each type of tunnel's key.
var KeyBits = map[string]int{"geneve": 24, "vxlan": 24, "lisp": 24, "gre": 32, "ip6gre": 32, "stt": 64}

func IsTunnel(port *model.Port) bool {
	return port != nil && port.Interface.Type != "" && KeyBits[port.Interface.Type] != 0
}

// RemoteOf returns where a tunnel leads, unless flows choose that.
func RemoteOf(port *model.Port) (netip.Addr, bool) {
	remote, err := netip.ParseAddr(port.Interface.Options["remote_ip"])
	return remote, err == nil
}

// Owners returns the switches of other machines that own an address.
func Owners(net *model.Network, from *model.Node, addr netip.Addr) (nodes []*model.Node) {
	for _, node := range net.Nodes {
		if node.Switch != nil && node != from && (node.Machine == "" || node.Machine != from.Machine) &&
			!node.Status.Absent && slices.Contains(node.Switch.Config.Addresses, addr) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// IsReserved reports whether a number stands for something other than a port.
func IsReserved(port uint32) bool { return port >= flow.PortUnset && port != flow.PortLocal }

func IsPatch(port *model.Port) bool { return port != nil && port.Interface.Type == "patch" }

// PortLive reports whether a port can carry packets. One that no list could have named is taken to.
func PortLive(node *model.Node, number uint32) bool {
	if port := node.Ports[number]; port != nil {
		return !port.Dead
	}
	return !node.Status.PortsListed
}
