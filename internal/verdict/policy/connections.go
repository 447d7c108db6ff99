package policy

import (
	"net/netip"
	"slices"

	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// serviceBits has the fields that tell one connection of a host from another.
var serviceBits = func() (h flow.Header) {
	for _, f := range [...]flow.Field{flow.EthType, flow.IPDst, flow.IPv6Dst, flow.IPProto, flow.TCPDst} {
		h.Set(f, symbolic.AllBits)
	}
	return h
}()

// service returns a match as one on connections. ok is false if it picks packets in any other way.
func service(given flow.Match) (_ flow.Match, ok bool) {
	ethType, typed := given.Get(flow.EthType)
	return given, (typed.IsZero() || ethType.Lo == flow.EthIPv4 || ethType.Lo == flow.EthIPv6) &&
		!slices.ContainsFunc(given.Terms, func(t flow.Term) bool { return t.Mask&^serviceBits[t.Word] != 0 })
}

// Connection returns the connections that a reach rule between two hosts demands: those of from that
// meet a match. ok is false for any other obligation.
func (o *Obligation) Connection(hosts []model.Host) (from model.Host, connections flow.Match, ok bool) {
	source, destination := o.ends[0], o.ends[1]
	if connections, ok = service(o.given.Clone()); !ok || o.demand != reach || !destination.IP.IsValid() {
		return from, connections, false
	}
	// A namespace that does not forward is a host by the name of its node.
	i := slices.IndexFunc(hosts, func(host model.Host) bool {
		return host.Name == source.Name && host.IP == source.IP || o.from.hosts == nil && o.from.has(host) && host.Name == o.from.node && host.IP.Addr().Is4() == destination.IP.Addr().Is4()
	})
	if i < 0 || !slices.ContainsFunc(hosts, func(host model.Host) bool { return host.IP.Addr() == destination.IP.Addr() }) {
		return from, connections, false
	}
	if !names(connections, flow.IPDst, flow.IPv6Dst) {
		symbolic.Narrow(&connections, symbolic.Single(destination.IP.Addr()), true)
	}
	return hosts[i], connections, true
}

// Destinations returns the address that the obligation is for, if it has one.
func (o *Obligation) Destinations() []netip.Prefix {
	if to := o.ends[1].IP; to.IsValid() {
		return []netip.Prefix{symbolic.Single(to.Addr())}
	}
	return []netip.Prefix{}
}

// Isolated returns the connections of a source that an isolate rule means to fail: those whose first
// packets it forbids and, if it names no port, those whose replies it forbids.
func (o *Obligation) Isolated(source model.Host, hosts []model.Host) (connections []flow.Match) {
	given, ok := service(o.given)
	if o.demand != isolate || !ok {
		return nil
	}
	forward, backward := o.from.has(source), o.to.has(source) && !names(given, flow.TCPDst, flow.IPDst, flow.IPv6Dst)
	for i := 0; i < len(hosts) && (forward || backward); i++ {
		if host := hosts[i]; forward && o.to.has(host) || backward && o.from.has(host) {
			to := symbolic.Destined(symbolic.Single(host.IP.Addr()))
			if m := given.Clone(); m.Overlaps(to) {
				symbolic.Narrow(&m, symbolic.Single(host.IP.Addr()), true)
				connections = append(connections, m)
			}
		}
	}
	return connections
}

// has reports whether a place stands for a host.
func (p place) has(host model.Host) bool {
	if p.hosts != nil {
		return slices.ContainsFunc(p.hosts, func(own model.Host) bool { return own.Name == host.Name })
	}
	return p.holds(host.At.Node, host.At.Port)
}
