package fabric

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/med/med/internal/lab/plan"
)

// defaultMetric is high, so that a default route which the user adds comes first.
const defaultMetric = 10_000

func (f *Fabric) setHost(h *plan.Host) error {
	s := f.spaces[h.Space]
	for i, nic := range h.NICs {
		old := s.nics[nic.Name]
		if old != nil && !f.fresh[nic.Iface] && sameSettings(old, nic) {
			continue
		}
		s.nics[nic.Name] = nic
		if err := s.setNIC(f.links[nic.Iface], old, nic, defaultMetric+i, f.links[nic.Iface].Up); err != nil {
			return fmt.Errorf("setting up the host %s: %w", h.Space, err)
		}
	}
	return nil
}

func sameSettings(a, b *plan.NIC) bool {
	return slices.Equal(a.Addrs, b.Addrs) && slices.Equal(a.Gateways, b.Gateways) && slices.Equal(a.Neighbours, b.Neighbours)
}

func (s *Space) setNIC(l link, old, nic *plan.NIC, metric int, up bool) (err error) {
	if old != nil {
		for _, addr := range old.Addrs {
			if !slices.Contains(nic.Addrs, addr) {
				_ = s.Netlink.AddrDel(l.device(), address(addr)) // it may have gone with its link
			}
		}
	}
	defaults := map[netip.Addr]netip.Addr{} // the gateway by the unspecified address of its family
	for _, addr := range nic.Addrs {
		if addr.Addr().Is6() {
			err = errors.Join(err, s.setSysctls([2]string{"ipv6/conf/" + nic.Name + "/disable_ipv6", "0"}))
		}
		if addr.Addr().IsUnspecified() || addr.Addr().IsMulticast() {
			continue
		}
		err = errors.Join(err, s.Netlink.AddrReplace(l.device(), address(addr)))
		defaults[unspecified(addr.Addr())] = netip.Addr{}
	}
	if !up {
		return err
	}
	for _, gateway := range nic.Gateways {
		defaults[unspecified(gateway)] = gateway
	}
	for all, gateway := range defaults {
		route := &netlink.Route{LinkIndex: l.index, Dst: ipNet(netip.PrefixFrom(all, 0)), Priority: metric}
		if gateway.IsValid() {
			route.Gw, route.Flags = gateway.AsSlice(), int(netlink.FLAG_ONLINK)
		}
		err = errors.Join(err, s.Netlink.RouteReplace(route))
	}
	for _, n := range nic.Neighbours {
		err = errors.Join(err, s.Netlink.NeighSet(permanent(l.index, n)))
	}
	return err
}

func permanent(index int, n plan.Neighbour) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: index, IP: n.Addr.AsSlice(), HardwareAddr: n.MAC[:], State: netlink.NUD_PERMANENT}
}

func unspecified(like netip.Addr) netip.Addr { return netip.PrefixFrom(like, 0).Masked().Addr() }

func address(p netip.Prefix) *netlink.Addr { return &netlink.Addr{IPNet: ipNet(p)} }

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
