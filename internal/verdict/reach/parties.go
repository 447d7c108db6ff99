package reach

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
)

// errNoParty marks a name that stands for nobody at some time.
var errNoParty = errors.New("there is no host or router")

// findParty returns the addresses that a name stands for, each as a host. Those of the outside are at no port.
func findParty(net *model.Network, hosts *inventory.Hosts, name string) ([]model.Host, error) {
	found := hosts.Named(name)
	addr, err := netip.ParseAddr(name)
	switch node, _ := net.Node(name); {
	case err == nil:
		return owners(net, hosts, addr.Unmap().WithZone("")), nil
	case len(found) > 0:
	case strings.EqualFold(name, Outside):
		for _, addr := range outsideAddresses {
			found = append(found, model.Host{Name: Outside, IP: symbolic.Single(addr)})
		}
	case node != nil && node.Router != nil && !node.Status.Absent:
		found = inventory.OwnAddresses(node)
	case node != nil && node.Switch != nil:
		return nil, fmt.Errorf(`%s is a switch, which has no address; name a host at it, or follow a packet from there with "med trace"`, node.Name)
	default:
		return nil, fmt.Errorf("%w %q%s", errNoParty, name, nearNames(net, hosts, name))
	}
	if found = slices.DeleteFunc(found, func(host model.Host) bool { return !host.IP.IsValid() }); len(found) == 0 {
		return nil, fmt.Errorf("no IP address of %s is known; give one in a --topology file", name)
	}
	return found, nil
}

// owners returns the hosts or routers that have an address, or else the outside.
func owners(net *model.Network, hosts *inventory.Hosts, addr netip.Addr) []model.Host {
	if found := hosts.Owning(addr); len(found) > 0 {
		return found
	}
	for _, node := range verdict.Present(net) {
		if node.Router == nil {
			continue
		}
		for _, own := range inventory.OwnAddresses(node) {
			if own.IP.Addr() == addr {
				return []model.Host{own}
			}
		}
	}
	return []model.Host{{Name: Outside, IP: symbolic.Single(addr)}}
}

// nearNames ends the error for a name that is nobody's.
func nearNames(net *model.Network, hosts *inventory.Hosts, name string) string {
	var known []string
	for _, host := range hosts.All {
		known = append(known, host.Name)
	}
	if known = SortNames(known); len(known) == 0 {
		return "; the source shows no host, so give them in a --topology file"
	}
	if hint := textfile.Suggest(name, slices.Concat(known, verdict.NamesOf(net.Nodes))); hint != "" {
		return hint
	}
	if like := slices.DeleteFunc(slices.Clone(known), func(other string) bool { return !strings.Contains(strings.ToLower(other), strings.ToLower(name)) }); len(like) > 0 {
		return "; the nearest are " + verdict.Brief(like)
	}
	return "; the hosts are " + verdict.Brief(known)
}

// pairUp picks the address of each end that a connection would use: IPv4 if both have it, and among
// several those on one subnet.
func pairUp(sources, destinations []model.Host) (from, to model.Host, ok bool) {
	best := 0
	for _, a := range sources {
		for _, b := range destinations {
			points := 0
			for _, met := range [...]bool{a.IP.Addr().Is4(), a.IP.Contains(b.IP.Addr()) || b.IP.Contains(a.IP.Addr()), isLoopback(a), isLoopback(b), true} {
				points = 2*points + int(symbolic.Truth(met))
			}
			if a.IP.Addr().Is4() == b.IP.Addr().Is4() && points > best {
				from, to, best = a, b, points
			}
		}
	}
	return from, to, best > 0
}

// isLoopback reports whether an address is a router's own, on no subnet. Routing carries those everywhere.
func isLoopback(host model.Host) bool {
	return host.At.Node != nil && host.At.Node.Router != nil && host.At.Port == facts.OwnPackets && host.IP.IsSingleIP()
}
