package facts

import (
	"slices"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// An Entry is a port where packets enter the network, or a router's OwnPackets.
type Entry = model.End

// AnyEntry is the port of an Entry that stands for all those of its node. The variables of the input
// port then tell them apart. It is a reserved number that has no meaning in OpenFlow.
const AnyEntry = 0xfffffff0

// EnteredAt returns the packets that came in by one of the ports that AnyEntry stands for.
func EnteredAt(sets *bdd.Space, port uint32) bdd.Set {
	return sets.Word(64*flow.PipelineWord, uint64(port)<<32, 0xffffffff<<32, bdd.Full)
}

// EachNode returns, for each node, the Entry that stands for all of its own.
func (f *Facts) EachNode() []Entry {
	entries := make([]Entry, len(f.Network.Nodes))
	for i, node := range f.Network.Nodes {
		entries[i] = Entry{Node: node, Port: AnyEntry}
	}
	return entries
}

// AppendEntries appends a node's entries: its live ports that lead to no other node.
func (f *Facts) AppendEntries(entries []Entry, node *model.Node) []Entry {
	if node.Status.Absent {
		return entries
	}
	if router := node.Router; router != nil {
		for i, name := range router.PortNames {
			if takesPackets(f.Network, node, name, f.Of(node).Layered) {
				entries = append(entries, Entry{Node: node, Port: uint32(i + 1)})
			}
		}
		return append(entries, Entry{Node: node, Port: OwnPackets})
	}
	// A chassis outside the source could send anything by a tunnel. Where the source has several, their
	// VMs stand for the others.
	ofSeveral := f.Virtual(node) && slices.ContainsFunc(f.Network.Nodes, func(other *model.Node) bool { return other != node && f.Virtual(other) })
	for _, number := range f.Of(node).Ports {
		port := node.Ports[number]
		if PortLive(node, number) && node.Wires[number] == nil && (!ofSeveral || !IsTunnel(port)) && !f.endsInSource(node, port) {
			entries = append(entries, Entry{Node: node, Port: number})
		}
	}
	return entries
}

// endsInSource reports whether a port is a tunnel to one machine that the network includes.
func (f *Facts) endsInSource(node *model.Node, port *model.Port) bool {
	if !IsTunnel(port) {
		return false
	}
	remote, fixed := RemoteOf(port)
	return fixed && len(Owners(f.Network, node, remote)) > 0
}

// Entries returns every entry of the network.
func (f *Facts) Entries() (entries []Entry) {
	for _, node := range f.Network.Nodes {
		entries = f.AppendEntries(entries, node)
	}
	return entries
}

// HostsAt returns the hosts at a port.
func (f *Facts) HostsAt(at model.End) []*model.Host { return f.HostIndex.At[at] }

// TunnelsWithin reports whether a node has a tunnel that can end at another node of its network.
func TunnelsWithin(net *model.Network, node *model.Node) bool {
	if node.Router != nil {
		return LinksWhere(node, func(link *routing.Link) bool {
			return link.Tunnel.Known && OwnerOf(net, node, link.Tunnel.Remote) != nil
		}) != nil
	}
	for _, port := range node.Ports {
		if !IsTunnel(port) {
			continue
		}
		if remote, fixed := RemoteOf(port); !fixed || len(Owners(net, node, remote)) > 0 {
			return true
		}
	}
	return false
}

// ResolvesMACs reports whether the neighbour entries of a router's interface can steer packets.
func ResolvesMACs(node *model.Node, name string) bool {
	link := node.Router.Links[name]
	return Switched(node, node.Router.PortNumbers[name]) || link != nil && IsTunnelLink(link) || link != nil && (link.Kind == "bridge" || link.Kind == "bond" || link.Kind == "vlan")
}

// Resubmits reports whether a packet may be looked up in one of a switch's tables twice.
func (f *Facts) Resubmits(node *model.Node) bool { return f.Of(node).resubmits }
