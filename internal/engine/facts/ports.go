package facts

import (
	"net/netip"
	"slices"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// KeyBits is the width of each type of tunnel's key.
var KeyBits = map[string]int{
	"geneve": 24, "vxlan": 24, "lisp": 24, "gre": 32, "ip6gre": 32, "ipsec_gre": 32, "gre64": 64, "stt": 64,
	"erspan": 10, "ip6erspan": 10, "gtpu": 32, "bareudp": 0, "srv6": 0,
}

// IsTunnel reports whether a port, which may be nil, is a tunnel.
func IsTunnel(port *model.Port) bool {
	if port == nil || port.Interface.Type == "" {
		return false
	}
	_, is := KeyBits[port.Interface.Type]
	return is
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

// IsPatch reports whether a port, which may be nil, is a patch port.
func IsPatch(port *model.Port) bool { return port != nil && port.Interface.Type == "patch" }

// PortLive reports whether a port can carry packets. One that no list could have named is taken to.
func PortLive(node *model.Node, number uint32) bool {
	if port := node.Ports[number]; port != nil {
		return !port.Dead
	}
	return !node.Status.PortsListed
}

// PortEnabled reports whether groups, bundles and bonds may choose a port. BFD, CFM and LACP can rule
// out one that is up.
func PortEnabled(node *model.Node, number uint32) bool {
	port := node.Ports[number]
	if port == nil || port.Dead {
		return PortLive(node, number)
	}
	// OpenFlow tells of a change sooner than the database does.
	return port.State&flow.Live != 0 || !port.NotLive && port.Interface.Fault == ""
}

// Blocked reports whether the spanning tree keeps packets off a port. It passes over LOCAL, internal
// ports and bonds, which therefore show no state of it.
func Blocked(port *model.Port) bool {
	if i := &port.Interface; i.STP != "" || !port.Listening {
		return i.STP == "blocking" || port.State&flow.Blocked != 0
	}
	return port.Number != flow.PortLocal && port.Config&flow.NoSTP == 0 && port.Interface.Type != "internal" && port.Interface.Bond == ""
}

// WhyNoPeer says why a patch port leads nowhere. It is empty for any other port.
func WhyNoPeer(node *model.Node, port *model.Port) string {
	if !IsPatch(port) {
		return ""
	}
	if wire := node.Wires[port.Number]; wire != nil && len(wire.Peers) == 1 && port.Interface.NoPeer == "" {
		far, named := wire.Peers[0].Node.Ports[wire.Peers[0].Port], port.Interface.Options["peer"]
		if IsPatch(far) && named != "" && far.Interface.Name != named {
			return "it names " + named + " as its peer, and not " + far.Interface.Name
		}
	}
	return port.Interface.NoPeer
}
