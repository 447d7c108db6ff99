package emulate

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"

	"github.com/med/med/internal/codec/faultspec"
	"github.com/med/med/internal/lab/plan"
)

// Names returns the lab's hosts, routers and switches, for faults to be aimed at.
func (l *Lab) Names() faultspec.Lab {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.names()
}

func (l *Lab) names() faultspec.Lab {
	lab := faultspec.Lab{}
	for name, addresses := range l.addresses() {
		lab[name] = faultspec.Member{Addresses: addresses}
	}
	add := func(name string, port faultspec.Port) {
		lab[name] = faultspec.Member{Addresses: lab[name].Addresses, Ports: append(lab[name].Ports, port)}
	}
	hostsAt := map[*plan.Port][]string{}
	nics := map[string][]*plan.NIC{}
	for _, host := range l.plan.Hosts {
		nics[host.Space] = host.NICs
	}
	for name, space := range l.plan.Spaces {
		for _, nic := range nics[space] {
			add(name, faultspec.Port{ID: nic.Name, Peers: []string{nic.Port().Node.Name}})
			hostsAt[nic.Port()] = append(hostsAt[nic.Port()], name)
		}
	}
	for _, port := range slices.SortedFunc(maps.Values(l.plan.Ports), func(a, b *plan.Port) int { return cmp.Compare(a.Port, b.Port) }) {
		if port.Kind != plan.Veth || port.Missing {
			continue
		}
		named := faultspec.Port{ID: port.Node.PortID(port.Port), Name: port.Near.Name, Peers: hostsAt[port]}
		for _, peer := range port.Peers {
			named.Peers = append(named.Peers, peer.Node.Name)
		}
		add(port.Node.Name, named)
	}
	return lab
}

// addresses returns those of each host and router.
func (l *Lab) addresses() map[string][]netip.Addr {
	all := map[string][]netip.Addr{}
	add := func(name string, a netip.Addr) {
		if a.IsGlobalUnicast() && !slices.Contains(all[name], a) {
			all[name] = append(all[name], a)
		}
	}
	for _, h := range l.network.Hosts {
		add(h.Name, h.IP.Addr())
	}
	for _, n := range l.network.Nodes {
		if n.Router != nil {
			for _, a := range n.Router.Addresses {
				add(n.Name, a.Prefix.Addr())
			}
		}
	}
	return all
}

// hostName leaves out the names that are addresses, or that could mean something else in a hosts file.
var hostName = regexp.MustCompile(`^[\w.-]*[A-Za-z][\w.-]*$`)

// hostsFile returns the lines of /etc/hosts by which hosts and routers know each other.
func (l *Lab) hostsFile() (text []byte) {
	addresses := l.addresses()
	for _, name := range slices.Sorted(maps.Keys(addresses)) {
		for _, a := range addresses[name] {
			if hostName.MatchString(name) && name != "localhost" {
				text = fmt.Appendf(text, "%s %s\n", a, name)
			}
		}
	}
	return text
}
