package reach

import (
	"math/bits"
	"net/netip"
	"slices"

	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/network"
)

// LossShare returns the share of the first packets that a fault loses, of those that it aims at.
// Delay and the like lose none.
func LossShare(f *network.Fault) float64 {
	i := f.Impairment
	if i.RefuseNew || i.DNS.Block {
		return f.Share
	}
	return f.Share * (1 - (1-i.Loss)*(1-i.Corrupt))
}

// hitBy returns the packets that a fault may lose as they cross a port.
func hitBy(sets *bdd.Space, f *network.Fault, at model.End, way network.Direction, packet *symbolic.Shape) bdd.Set {
	if f.Node != at.Node.Name || !f.Direction.Includes(way) || LossShare(f) == 0 || !slices.ContainsFunc(f.Interfaces, func(name string) bool {
		number, ok := at.Node.NamedPort(name)
		return ok && number == at.Port
	}) {
		return bdd.Empty
	}
	a := aim{sets, packet}
	set := sets.And(anyOf(sets, f.Aim.From, a.from), anyOf(sets, f.Aim.To, a.to))
	set = sets.And(set, anyOf(sets, f.Aim.Addresses, func(p netip.Prefix) bdd.Set { return sets.Or(a.from(p), a.to(p)) }))
	set = sets.And(set, sets.And(anyOf(sets, f.Aim.Protocols, a.protocol), anyOf(sets, f.Aim.Ports, a.eitherPort)))
	for _, spared := range f.Spared {
		only := network.PortRange{First: spared.Port, Last: spared.Port}
		from, to := a.port(flow.TCPSrc, only), a.port(flow.TCPDst, only)
		if spared.Address.IsValid() {
			from, to = sets.And(from, a.from(symbolic.Single(spared.Address))), sets.And(to, a.to(symbolic.Single(spared.Address)))
		}
		set = sets.Minus(set, sets.Or(from, to))
	}
	const dnsPort = 53
	switch i := f.Impairment; {
	case i.DNS.Block:
		return sets.And(set, a.port(flow.TCPDst, network.PortRange{First: dnsPort, Last: dnsPort}))
	case i.RefuseNew && i.Loss+i.Corrupt == 0:
		return sets.And(set, sets.And(a.protocol(network.TCP), packet.Having(sets, flow.TCPFlags.Span(), ipv4.firstPacket().Value.Get(flow.TCPFlags))))
	}
	return set
}

// anyOf joins the sets of a list's items. An empty list holds every packet.
func anyOf[T any](sets *bdd.Space, list []T, setOf func(T) bdd.Set) bdd.Set {
	set := symbolic.Truth(len(list) == 0)
	for _, item := range list {
		set = sets.Or(set, setOf(item))
	}
	return set
}

// An aim picks packets of one shape.
type aim struct {
	sets   *bdd.Space
	packet *symbolic.Shape
}

func (a aim) from(prefix netip.Prefix) bdd.Set {
	var m flow.Match
	symbolic.Narrow(&m, prefix, false)
	return a.packet.Meeting(a.sets, m.Terms)
}

func (a aim) to(prefix netip.Prefix) bdd.Set {
	return a.packet.Meeting(a.sets, symbolic.Destined(prefix).Terms)
}

func (a aim) protocol(p network.Protocol) bdd.Set {
	return a.packet.Having(a.sets, flow.IPProto.Span(), flow.Uint(uint64(p)))
}

func (a aim) eitherPort(ports network.PortRange) bdd.Set {
	return a.sets.Or(a.port(flow.TCPSrc, ports), a.port(flow.TCPDst, ports))
}

func (a aim) port(f flow.Field, ports network.PortRange) bdd.Set {
	set := bdd.Empty
	for first, last := uint64(ports.First), uint64(ports.Last); first <= last; {
		size := uint64(1) << min(bits.TrailingZeros64(first), bits.Len64(last-first+1)-1)
		set, first = a.sets.Or(set, a.packet.Meeting(a.sets, symbolic.Matching(f, first, ^(size-1)).Terms)), first+size
	}
	return a.sets.Minus(set, a.sets.Or(a.protocol(network.ICMP), a.protocol(network.ICMPv6)))
}
