// Package inventory knows the hosts of a network as they come, move and go.
//
// A recording places the hosts that a topology file, a packet or OVN tells of, as model.Network.Hosts.
// An Inventory adds those that the nodes' own state gives away, and leaves out those whose port is gone.
package inventory

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// An Inventory follows the hosts of one network.
type Inventory struct {
	net *model.Network
	// neighbours holds the hosts that a router has resolved. They outlast the entry, which only ages out.
	neighbours map[netip.Addr]model.Host
	now        *Hosts // nil when out of date
}

// New returns the inventory of a network as it is now.
func New(net *model.Network) *Inventory {
	v := &Inventory{net: net, neighbours: map[netip.Addr]model.Host{}}
	for _, node := range net.Nodes {
		if node.Router != nil {
			for _, entry := range node.Router.Neighbours {
				v.meet(node, entry)
			}
		}
	}
	return v
}

// Learn takes in changes that were made to the network.
func (v *Inventory) Learn(changes []model.Change) {
	for _, change := range changes {
		switch object := cmp.Or(change.New, change.Old).(type) {
		case *routing.Neighbour:
			if change.New != nil {
				v.meet(change.Node, object)
			}
		case *model.Port:
			if change.New == nil {
				at := model.End{Node: change.Node, Port: object.Number}
				maps.DeleteFunc(v.neighbours, func(_ netip.Addr, host model.Host) bool { return host.At == at })
			}
			if change.New == nil || change.Old == nil {
				v.now = nil
			}
		case *model.Host, *model.Wire, *model.Status, *routing.Address:
			v.now = nil
		}
	}
}

// meet notes a router's neighbour. A permanent entry says what someone typed, not who is there.
func (v *Inventory) meet(node *model.Node, entry *routing.Neighbour) {
	mac, err := net.ParseMAC(entry.MAC)
	port, numbered := node.Router.PortNumbers[entry.Link]
	if err != nil || len(mac) != 6 || !numbered || entry.Permanent || !entry.Addr.IsGlobalUnicast() {
		return
	}
	host := model.Host{Name: entry.Addr.String(), At: model.End{Node: node, Port: port}, MAC: [6]byte(mac)}
	host.IP = netip.PrefixFrom(entry.Addr, entry.Addr.BitLen())
	if isEdge(host.At) && v.neighbours[entry.Addr] != host {
		v.neighbours[entry.Addr], v.now = host, nil
	}
}

// isEdge reports whether a router's interface leads straight out of the source.
func isEdge(at model.End) bool {
	name := at.Node.PortID(at.Port)
	for _, link := range at.Node.Router.Links {
		if link.Master == name || link.Name == name && link.Parent != "" {
			return false
		}
	}
	return at.Node.Wires[at.Port] == nil
}

// Settled reports whether Hosts has its answer ready, and so would not look at the network.
func (v *Inventory) Settled() bool { return v.now != nil }

// Hosts returns the hosts that are there now. The result is the same pointer for as long as they are.
func (v *Inventory) Hosts() *Hosts {
	if v.now != nil {
		return v.now
	}
	var all []model.Host
	taken := map[netip.Addr]bool{}
	for _, host := range v.net.Hosts {
		if taken[host.IP.Addr()] = true; Plugged(host.At) {
			all = append(all, *host)
		}
	}
	for _, node := range v.net.Nodes {
		if node.Router == nil || node.Status.Absent {
			continue
		}
		stub := isStub(node)
		for _, own := range OwnAddresses(node) {
			if stub && !taken[own.IP.Addr()] {
				all = append(all, own)
			}
			taken[own.IP.Addr()] = true
		}
	}
	for addr, host := range v.neighbours {
		if !taken[addr] && Plugged(host.At) && host.At.Node.Wires[host.At.Port] == nil {
			all = append(all, host)
		}
	}
	v.now = index(all)
	return v.now
}

// Plugged reports whether a port exists. A host whose port is deleted has left.
func Plugged(at model.End) bool {
	return at.Node.Ports[at.Port] != nil || !at.Node.Status.PortsListed && !at.Node.Status.Absent
}

// isStub reports whether a Linux node has one interface with addresses, and is linked to the network
// by that. It has nothing to forward between, as is so for the namespace of a pod.
func isStub(node *model.Node) bool {
	var links []string
	for _, address := range node.Router.Addresses {
		if address.Link != "lo" && address.Prefix.Addr().IsGlobalUnicast() && !slices.Contains(links, address.Link) {
			links = append(links, address.Link)
		}
	}
	if len(links) != 1 || len(node.Wires) != 1 {
		return false
	}
	wire := node.Wires[node.Router.PortNumbers[links[0]]]
	return wire != nil && wire.Peers[0].Port != flow.PortLocal // that is a switch's own machine
}

// OwnAddresses returns a Linux node as a host, once for each of its addresses. Its port is LOCAL.
func OwnAddresses(node *model.Node) (hosts []model.Host) {
	for _, address := range node.Router.Addresses {
		if address.Prefix.Addr().IsGlobalUnicast() {
			hosts = append(hosts, model.Host{Name: node.Name, At: model.End{Node: node, Port: flow.PortLocal}, IP: address.Prefix})
		}
	}
	return hosts
}

// Hosts are the hosts of one moment. One with several addresses is there once for each.
type Hosts struct {
	// All is in order of address; those without one come first.
	All []model.Host
	at  map[model.End][]model.Host
}

func index(all []model.Host) *Hosts {
	slices.SortFunc(all, func(a, b model.Host) int {
		return cmp.Or(a.IP.Addr().Compare(b.IP.Addr()), strings.Compare(a.Name, b.Name))
	})
	h := &Hosts{All: all, at: make(map[model.End][]model.Host, len(all))}
	for _, host := range all {
		h.at[host.At] = append(h.at[host.At], host)
	}
	return h
}

// At returns the hosts at a port.
func (h *Hosts) At(port model.End) []model.Host { return h.at[port] }

// Addressed returns the hosts whose IP address is known.
func (h *Hosts) Addressed() []model.Host { return h.All[h.from(netip.IPv4Unspecified()):] }

func (h *Hosts) from(addr netip.Addr) int {
	i, _ := slices.BinarySearchFunc(h.All, addr, func(host model.Host, addr netip.Addr) int { return host.IP.Addr().Compare(addr) })
	return i
}

// Within returns the hosts whose address lies in a prefix.
func (h *Hosts) Within(prefix netip.Prefix) []model.Host {
	first := h.from(prefix.Masked().Addr())
	end := first
	for end < len(h.All) && prefix.Contains(h.All[end].IP.Addr()) {
		end++
	}
	return h.All[first:end]
}

// AnyWithin reports whether some host's address lies in a prefix.
func (h *Hosts) AnyWithin(prefix netip.Prefix) bool {
	first := h.from(prefix.Masked().Addr())
	return first < len(h.All) && prefix.Contains(h.All[first].IP.Addr())
}

// Owning returns the hosts that have an address. Tenants may share one.
func (h *Hosts) Owning(addr netip.Addr) []model.Host {
	return h.Within(netip.PrefixFrom(addr, addr.BitLen()))
}

// Named returns the hosts of a name or, if there is none, of that name in another letter case.
func (h *Hosts) Named(name string) []model.Host {
	exact := slices.DeleteFunc(slices.Clone(h.All), func(host model.Host) bool { return host.Name != name })
	if len(exact) > 0 {
		return exact
	}
	return slices.DeleteFunc(slices.Clone(h.All), func(host model.Host) bool { return !strings.EqualFold(host.Name, name) })
}
