package races

import (
	"net/netip"
	"slices"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict/ordering"
)

// A gateway is a next hop that the kernel takes only if it is on a connected subnet of its link.
type gateway struct {
	node *model.Node
	link string
	via  netip.Addr
}

// gatewaysOf returns those of the routes that a line has added. Where a router's addresses were
// dumped there are none, as a stray one is refused outright.
func gatewaysOf(m *ordering.Message) (gateways []gateway) {
	for _, change := range m.Changes {
		route, _ := change.New.(*model.Route)
		if route == nil || m.Port != nil || m.Node.Status.AddressesListed {
			continue
		}
		for _, hop := range route.Hops {
			if hop.Via.IsValid() && !hop.Onlink && !hop.Via.IsLinkLocalUnicast() {
				gateways = append(gateways, gateway{m.Node, hop.Link, hop.Via})
			}
		}
	}
	return gateways
}

// stray reports whether the router shows addresses of its own, but no connected route to the gateway.
func (g gateway) stray() bool {
	return len(g.node.Router.Addresses) > 0 && !slices.ContainsFunc(g.node.Router.Routes(), func(r *model.Route) bool {
		return r.Dst.Contains(g.via) && len(r.Hops) == 1 && r.Hops[0].Link == g.link && !r.Hops[0].Via.IsValid()
	})
}
