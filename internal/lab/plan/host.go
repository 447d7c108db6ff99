package plan

import (
	"net/netip"
	"slices"
	"strconv"

	"github.com/med/med/internal/state/model"
)

// A Host is an end system, in a namespace of its own.
type Host struct {
	Space string
	NICs  []*NIC
}

// A NIC is an interface of a host.
type NIC struct {
	Iface
	MAC   [6]byte
	Addrs []netip.Prefix
	// Gateways holds at most one router for each family. Without one, every address is on the link.
	Gateways   []netip.Addr
	Neighbours []Neighbour

	port *Port
}

// A Neighbour is an address and the MAC address that holds it in the lab.
type Neighbour struct {
	Addr netip.Addr
	MAC  [6]byte
}

// addHosts makes one namespace of the entries that share a name, or a MAC address at one port.
func (pl *Planner) addHosts(p *Plan, w *model.Network) {
	type place struct {
		at  model.End
		mac [6]byte
	}
	byName, byPlace := map[string]*Host{}, map[place]*Host{}
	for _, h := range w.Hosts {
		port := p.Ports[h.At.Endpoint()]
		if port == nil {
			p.omit("the host %s: its port, %s, is not in the lab", h.Name, h.At)
			continue
		}
		host := byName[h.Name]
		if host == nil && h.MAC != [6]byte{} {
			host = byPlace[place{h.At, h.MAC}]
		}
		if host == nil {
			host = &Host{Space: pl.spaceName("host "+h.Name, h.Name)}
			p.Hosts = append(p.Hosts, host)
		}
		byName[h.Name], byPlace[place{h.At, h.MAC}] = host, host
		if nic := pl.nic(host, port, h.MAC); h.IP.IsValid() {
			nic.Addrs = append(nic.Addrs, h.IP)
		}
		if _, isRouter := p.Spaces[h.Name]; !isRouter && !pl.NoHosts {
			p.Spaces[h.Name] = host.Space
		}
	}
}

func (pl *Planner) nic(host *Host, port *Port, mac [6]byte) *NIC {
	for _, nic := range host.NICs {
		if nic.port == port {
			return nic
		}
	}
	nic := &NIC{Iface: Iface{host.Space, "eth" + strconv.Itoa(len(host.NICs))}, port: port}
	nic.MAC = pl.mac(nic.Iface, mac)
	host.NICs = append(host.NICs, nic)
	if !pl.NoHosts {
		port.hosts = append(port.hosts, nic)
	}
	return nic
}

// An owner is a host's or a router's hold on an address.
type owner struct {
	Neighbour
	space  string
	router bool
}

// configure tells hosts and routers of each other, so that no packet waits for ARP, which in many
// networks only the controller answers.
func (p *Plan) configure() {
	var owners []owner
	for _, r := range p.Routers {
		for _, a := range r.addresses {
			if link, ok := r.links[a.Link]; ok {
				owners = append(owners, owner{Neighbour{a.Prefix.Addr(), link.MAC}, r.Space, true})
			}
		}
	}
	for _, host := range p.Hosts {
		for _, nic := range host.NICs {
			for _, addr := range nic.Addrs {
				owners = append(owners, owner{Neighbour{addr.Addr(), nic.MAC}, host.Space, false})
			}
		}
	}
	for _, r := range p.Routers {
		r.configure(p, owners)
	}
	// A host that has no cable is left out, although its neighbours know of it.
	p.Hosts = slices.DeleteFunc(p.Hosts, func(host *Host) bool {
		host.NICs = slices.DeleteFunc(host.NICs, func(nic *NIC) bool {
			_, cabled := p.Links[nic.Iface]
			return !cabled
		})
		return len(host.NICs) == 0
	})
	for _, host := range p.Hosts {
		for _, nic := range host.NICs {
			nic.configure(p, owners)
		}
	}
}

func (nic *NIC) configure(p *Plan, owners []owner) {
	for _, o := range owners {
		sameFamily := func(a netip.Addr) bool { return a.Is4() == o.Addr.Is4() }
		if o.space == nic.Space || !slices.ContainsFunc(nic.Addrs, func(a netip.Prefix) bool { return sameFamily(a.Addr()) }) {
			continue
		}
		if !o.router {
			nic.Neighbours = append(nic.Neighbours, o.Neighbour)
		} else if nic.isNear(p, o) {
			nic.Neighbours = append(nic.Neighbours, o.Neighbour)
			if !slices.ContainsFunc(nic.Gateways, sameFamily) {
				nic.Gateways = append(nic.Gateways, o.Addr)
			}
		}
	}
}

// isNear reports whether a router's address is on the host's link.
func (nic *NIC) isNear(p *Plan, o owner) bool {
	if nic.port.Node.Router != nil && nic.port.Near.Space != o.space || o.Addr.IsLinkLocalUnicast() {
		return false
	}
	if nic.port.Node.Router != nil && p.Links[nic.port.Near].MAC == o.MAC {
		return true
	}
	// A host that was seen in traffic has no subnet of its own, so the router's counts too.
	router := p.Routers[slices.IndexFunc(p.Routers, func(r *Router) bool { return r.Space == o.space })]
	for _, mine := range nic.Addrs {
		for _, a := range router.addresses {
			if a.Prefix.Addr() == o.Addr && (mine.Contains(o.Addr) || a.Prefix.Contains(mine.Addr())) {
				return true
			}
		}
	}
	return false
}

// Port returns the port that the interface is plugged into.
func (nic *NIC) Port() *Port { return nic.port }
