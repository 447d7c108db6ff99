package playback

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// checkEncapsulation finds the addresses at which a machine's switches expect tunnels, and which the
// machine does not have: a mistyped ovn-encap-ip, say. It looks only if a node's changes in this
// step, from some index on, are to its addresses.
func (p *Player) checkEncapsulation(changed *model.Node, from int) {
	if changed == nil || !slices.ContainsFunc(p.step.Changes[from:], changesAddresses) {
		return
	}
	machine := changed.Machine
	i := p.survey.index(machine)
	if i < 0 || i >= len(p.Network.Nodes) || p.Network.Nodes[i].Router == nil || !p.Network.Nodes[i].Status.AddressesListed {
		return
	}
	own := p.Network.Nodes[i].Router.Addresses
	held := func(addr netip.Addr) bool {
		return slices.ContainsFunc(own, func(a *routing.Address) bool { return a.Prefix.Addr() == addr })
	}
	// An address off the machine's subnets may be one that NAT takes to it.
	fine := func(addr netip.Addr) bool {
		return held(addr) || !slices.ContainsFunc(own, func(a *routing.Address) bool { return a.Prefix.Contains(addr) })
	}
	for _, n := range p.Network.Nodes {
		if n.Switch == nil || n.Machine != machine {
			continue
		}
		var unheld []netip.Addr
		// With no address in common, Open vSwitch may run in another namespace than this router.
		if addresses := n.Switch.Config.Addresses; slices.ContainsFunc(addresses, held) {
			unheld = slices.DeleteFunc(slices.Clone(addresses), fine)
		}
		if !slices.Equal(unheld, n.Switch.Config.Unheld) {
			p.changed(n.Configure(func(c *model.SwitchConfig) { c.Unheld = unheld }))
		}
	}
}

func changesAddresses(c model.Change) bool {
	switch cmp.Or(c.New, c.Old).(type) {
	case *model.SwitchConfig, *routing.Address:
		return true
	}
	return false
}
