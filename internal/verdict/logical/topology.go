package logical

import (
	"cmp"
	"maps"
	"net"
	"slices"

	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/network"
)

// Topology returns the logical switches and routers, the links between them, and their VMs and
// pods. A provider network is the host "outside" at its port.
func Topology(view ovn.View) ([]network.Node, network.Topology) {
	nodes, t := []network.Node{}, network.Topology{Links: []network.Link{}, Hosts: []network.Host{}}
	names, taken := map[string]string{}, map[string]bool{}
	for _, datapath := range view.Datapaths() {
		name := datapath.Name()
		if taken[name] { // names are not unique, least of all Neutron's
			name += "-" + datapath.Text("tunnel_key")
		}
		names[datapath.UUID()], taken[name] = name, true
		nodes = append(nodes, network.Node{Name: name, Kind: network.NodeKind(datapath.Noun())})
	}
	end := func(binding ovn.Row) network.Endpoint {
		return network.Endpoint{Node: names[binding.Text("datapath")], Port: binding.Name()}
	}
	for binding, peer := range view.Bindings() {
		switch {
		case end(binding).Node == "":
		case binding.Text("type") == "localnet":
			t.Hosts = append(t.Hosts, network.Host{Name: "outside", At: end(binding)})
		case peer.Exists() && binding.Text("logical_port") < peer.Text("logical_port") && end(peer).Node != "":
			t.Links = append(t.Links, network.Link{end(binding), end(peer)})
		}
	}
	ports := view.Ports()
	for _, id := range slices.Sorted(maps.Keys(ports)) {
		port := ports[id]
		host := network.Host{Name: port.Name, At: end(port.Binding)}
		if port.MAC != [6]byte{} {
			host.MAC = net.HardwareAddr(port.MAC[:]).String()
		}
		if len(port.Addresses) > 0 {
			host.IP = port.Addresses[0]
		}
		if host.At.Node != "" {
			t.Hosts = append(t.Hosts, host)
		}
	}
	slices.SortFunc(t.Links, func(a, b network.Link) int { return cmp.Compare(a[0].String(), b[0].String()) })
	return nodes, t
}
