package bridges

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/store/payload"
)

const underlayMAC = "02:4d:45:ff:ff:ff"

// SetUnderlay makes the bridge that tunnels run across. Its LOCAL port gets every machine's address,
// from addAddresses, and its one rule turns each packet back to that port, where tunnels end.
func (s *Set) SetUnderlay(ctx context.Context, addrs []netip.Addr, addAddresses func([]netip.Addr) error) error {
	const name = plan.UnderlayBridge
	addrs = slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool { return slices.Contains(s.underlay, a) })
	if len(addrs) == 0 {
		return nil
	}
	if len(s.underlay) == 0 {
		var t transaction
		local := t.insertPort(flow.PortLocal, payload.Interface{Name: name, Type: "internal"})
		s.addBridge(&t, name, map[string]string{"hwaddr": underlayMAC}, "", local)
		if err := s.commit(ctx, &t); err != nil {
			return err
		}
		if _, err := s.OVS.Ofctl(ctx, "", "add-flow", name, "actions=in_port"); err != nil {
			return err
		}
	}
	if err := addAddresses(addrs); err != nil {
		return err
	}
	for _, addr := range addrs {
		if err := s.addRoute(ctx, addr); err != nil {
			return err
		}
		if _, err := s.OVS.Appctl(ctx, "tnl/neigh/set", name, addr.String(), underlayMAC); err != nil {
			return err
		}
	}
	s.underlay, s.stale = append(s.underlay, addrs...), true
	return nil
}

// addRoute fails until Open vSwitch has heard of the address from the kernel.
func (s *Set) addRoute(ctx context.Context, addr netip.Addr) error {
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(2 * time.Millisecond) {
		_, err := s.OVS.Appctl(ctx, "ovs/route/add", netip.PrefixFrom(addr, addr.BitLen()).String(), plan.UnderlayBridge)
		if err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}
