package dumps

import (
	"cmp"
	"net"
	"slices"
	"strconv"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/topofile"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/source/archive"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

// A wirer collects links, each once.
type wirer struct {
	network.Topology
	files *archive.Files
	seen  map[network.Link]bool
	hosts map[network.Host]bool
}

func (w *wirer) link(a, b network.Endpoint) {
	if a.Port != "" && b.Port != "" && a != b && !w.seen[network.Link{a, b}] {
		w.seen[network.Link{a, b}], w.seen[network.Link{b, a}] = true, true
		w.Links = append(w.Links, network.Link{a, b})
	}
}

// wire returns the links and hosts of the topology files, and the links that the dumps prove.
func (s *source) wire() (network.Topology, error) {
	w := wirer{files: s.Files, seen: map[network.Link]bool{}, hosts: map[network.Host]bool{}}
	nodes := s.nodes()
	if err := w.readFiles(s.topologies, nodes, nil); err != nil {
		return network.Topology{}, err
	}
	var kernels []*kernel
	byID := map[string]*kernel{}
	for _, f := range s.folders {
		if err := w.readFiles(f.topologies, nodes, f.nodes); err != nil {
			return network.Topology{}, err
		}
		id := cmp.Or(f.manifest.Kernel, f.path)
		if byID[id] == nil {
			byID[id] = &kernel{byName: map[string][]iface{}, byIndex: map[int][]iface{}}
			kernels = append(kernels, byID[id])
		}
		byID[id].add(f.nodes)
	}
	for _, k := range kernels {
		w.patchPorts(k)
		w.internalPorts(k)
		w.veths(k)
	}
	return w.Topology, nil
}

// readFiles adds topology files. They may call any node MACHINE/NAME, and a nearby one by the name
// of its files.
func (w *wirer) readFiles(paths []string, all, nearby []*node) error {
	if len(paths) == 0 {
		return nil
	}
	names := map[string]string{}
	for _, n := range all {
		if n.machine != nil {
			names[n.machine.name+"/"+n.local] = n.name
		}
	}
	for _, n := range nearby {
		if names[n.local] == "" || !n.isRouter() {
			names[n.local] = n.name
		}
	}
	rename := func(e network.Endpoint) network.Endpoint {
		return network.Endpoint{Node: cmp.Or(names[e.Node], e.Node), Port: e.Port}
	}
	for _, path := range paths {
		text, err := readText(w.files, path)
		if err != nil {
			return err
		}
		t, err := topofile.Parse(text)
		if err != nil {
			return err
		}
		for _, link := range t.Links {
			w.link(rename(link[0]), rename(link[1]))
		}
		for _, host := range t.Hosts {
			if host.At = rename(host.At); !w.hosts[host] {
				w.Hosts, w.hosts[host] = append(w.Hosts, host), true
			}
		}
	}
	return nil
}

// A kernel is the nodes that may share interfaces.
type kernel struct {
	switches, routers []*node
	// The interfaces of the routers.
	byName  map[string][]iface
	byIndex map[int][]iface
}

// An iface is an interface of a router.
type iface struct {
	*routing.Link
	node *node
}

func (i iface) endpoint() network.Endpoint { return network.Endpoint{Node: i.node.name, Port: i.Name} }

func (k *kernel) add(nodes []*node) {
	for _, n := range nodes {
		if !n.isRouter() {
			k.switches = append(k.switches, n)
			continue
		}
		k.routers = append(k.routers, n)
		links := slices.Clone(n.router.Links)
		if links == nil || n.router.SomeLinks {
			links = append(links, linksOfRoutes(n.router)...)
		}
		for i := range links {
			link := iface{&links[i], n}
			k.byName[link.Name] = append(k.byName[link.Name], link)
			k.byIndex[link.Index] = append(k.byIndex[link.Index], link)
		}
	}
}

// linksOfRoutes returns the links that only routes name. The kernel keeps no route through a link
// that is down.
func linksOfRoutes(d *routing.Dump) []routing.Link {
	var links []routing.Link
	seen := map[string]bool{}
	for i := range d.Routes {
		r := &d.Routes[i]
		for _, hop := range r.Hops {
			if !seen[hop.Link] && r.Type == routing.Unicast && d.Link(hop.Link) == nil {
				seen[hop.Link] = true
				links = append(links, routing.Link{Name: hop.Link, Down: hop.Dead, NoCarrier: hop.LinkDown})
			}
		}
	}
	return links
}

// portID returns the id of a switch's port, or "" if it has none of this name. If the ports were not
// listed, the id is the name, for which it makes up a number.
func (n *node) portID(name string) string {
	for _, port := range n.bridge.Ports {
		if port.Name == name {
			return flow.PortID(port.Number)
		}
	}
	if n.bridge.Ports != nil {
		return ""
	}
	number, err := ofctl.ParsePort(strconv.Quote(name), n.names)
	if err != nil {
		return ""
	}
	return cmp.Or(n.names.MadeUpPorts[number], flow.PortID(number))
}

func (n *node) endpoint(port string) network.Endpoint {
	return network.Endpoint{Node: n.name, Port: n.portID(port)}
}

// patchPorts links the patch ports that name each other.
func (w *wirer) patchPorts(k *kernel) {
	type patch struct {
		machine    *machine
		name, peer string
	}
	owners := map[patch]*node{}
	for _, n := range k.switches {
		for _, i := range n.bridge.Interfaces {
			if i.Type != "patch" {
				continue
			}
			peer := i.Options["peer"]
			owners[patch{n.machine, i.Name, peer}] = n
			if other := owners[patch{n.machine, peer, i.Name}]; other != nil {
				w.link(other.endpoint(peer), n.endpoint(i.Name))
			}
		}
	}
}

// internalPorts links each internal port to the router that has it as an interface. A port that
// was moved to another namespace reports that it is down, so the router's word counts instead.
func (w *wirer) internalPorts(k *kernel) {
	if len(k.routers) == 0 {
		return
	}
	for _, n := range k.switches {
		for _, port := range n.namedPorts() {
			found, ok := k.internalInterface(n, port)
			if !ok {
				continue
			}
			w.link(n.endpoint(port.Name), found.endpoint())
			if !found.Down && !found.NoCarrier {
				if n.described(port.Name) == nil {
					n.bridge.Interfaces = append(n.bridge.Interfaces, payload.Interface{Name: port.Name, Type: "internal"})
				}
				n.described(port.Name).Works = true
			}
		}
	}
}

// namedPorts returns the switch's ports, or else its interfaces as ports with only a name.
func (n *node) namedPorts() []flow.Port {
	if n.bridge.Ports != nil {
		return n.bridge.Ports
	}
	var named []flow.Port
	for _, i := range n.bridge.Interfaces {
		named = append(named, flow.Port{Name: i.Name})
	}
	return named
}

func (n *node) described(port string) *payload.Interface {
	if i := slices.IndexFunc(n.bridge.Interfaces, func(i payload.Interface) bool { return i.Name == port }); i >= 0 {
		return &n.bridge.Interfaces[i]
	}
	return nil
}

func sameMAC(port flow.Port, link *routing.Link) bool {
	return port.MAC != [6]byte{} && net.HardwareAddr(port.MAC[:]).String() == link.MAC
}

// internalInterface finds the one interface that an internal port can be. Without the database to
// say that a port is internal, the MAC address has to agree, and the port be LOCAL or have left the
// machine's own namespace.
func (k *kernel) internalInterface(n *node, port flow.Port) (iface, bool) {
	described := n.described(port.Name)
	if len(k.byName[port.Name]) == 0 || described != nil && described.Type != "internal" {
		return iface{}, false
	}
	isLocal := port.Number == flow.PortLocal || port.Name == n.local
	var likely []iface
	for _, i := range k.byName[port.Name] {
		onHost := i.node.isHost() && i.node.machine == n.machine
		switch {
		case i.PeerIndex != 0 || i.Master == "ovs-system" || !slices.Contains([]string{"", "openvswitch", "tun"}, i.Kind):
		case onHost && (isLocal || described != nil), sameMAC(port, i.Link) && !onHost:
			return i, true
		case described != nil && !isLocal && !i.node.isHost():
			likely = append(likely, i)
		}
	}
	if len(likely) != 1 {
		return iface{}, false
	}
	return likely[0], true
}

// veths links the two ends of each veth. An end that is a switch's port belongs to the switch.
func (w *wirer) veths(k *kernel) {
	owners := k.portOwners()
	end := func(i iface) network.Endpoint {
		if owner := owners[i.endpoint()]; owner != nil {
			return owner.endpoint(i.Name)
		}
		return i.endpoint()
	}
	for _, n := range k.routers {
		for i := range n.router.Links {
			near := iface{&n.router.Links[i], n}
			if far, ok := k.peer(near); ok {
				if back, ok := k.peer(far); ok && back.node == n {
					w.link(end(near), end(far))
				}
			}
		}
	}
}

// portOwners says which switch has taken each of the routers' interfaces as a port.
func (k *kernel) portOwners() map[network.Endpoint]*node {
	owners := map[network.Endpoint]*node{}
	for _, n := range k.switches {
		for _, port := range n.namedPorts() {
			for _, i := range k.byName[port.Name] {
				if sameMAC(port, i.Link) || i.node.isHost() && i.node.machine == n.machine {
					owners[i.endpoint()] = n
				}
			}
		}
	}
	return owners
}

// peer finds the other end of a veth. Each namespace numbers its own interfaces, so the two ends
// must name each other's index, and there must be only one such.
func (k *kernel) peer(near iface) (iface, bool) {
	candidates := k.byIndex[near.PeerIndex]
	if near.PeerName != "" {
		candidates = k.byName[near.PeerName]
	} else if near.PeerIndex == 0 {
		return iface{}, false
	}
	var found []iface
	for _, far := range candidates {
		if near.PeerName != "" && far.node == near.node {
			return far, true
		}
		if near.PeerName == "" && far.PeerName == "" && far.node != near.node && far.PeerIndex == near.Index &&
			k.mayLeadTo(near, far) && k.mayLeadTo(far, near) {
			found = append(found, far)
		}
	}
	if len(found) != 1 {
		return iface{}, false
	}
	return found[0], true
}

// mayLeadTo says whether far may be in the namespace that ip named for the other end of near, if it
// named one. A machine's own namespace is saved under the machine's name, whatever ip calls it. So that
// may be meant, on the same machine, or where two machines are namespaces that name each other.
func (k *kernel) mayLeadTo(near, far iface) bool {
	namespace := near.PeerNamespace
	return namespace == "" || far.node.local == namespace ||
		far.node.isHost() && (far.node.machine == near.node.machine || far.PeerNamespace != "") &&
			!slices.ContainsFunc(k.routers, func(r *node) bool { return r.local == namespace })
}
