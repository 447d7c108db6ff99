// Package reach tells which connections work: whether the first packet reaches the host that owns its
// address, or a backend that NAT gives it, and whether the reply comes back.
//
// A set of connections is a set of first packets, which tests their Ethernet type, IP destination,
// protocol and destination port. Each [Source] has a set of its own, so sources that fare alike have
// equal ones.
package reach

import (
	"cmp"
	"net/netip"

	"github.com/med/med/internal/engine/conntrack"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
)

// Outside is the name of every address that no host or router owns, and that is routed out of the network.
const Outside = "outside"

// outsideAddresses stand for the world behind the default routes. They are public, and no network has
// a reason to treat them specially: one is the retired 6to4 relay, the other lies in no allocation.
var outsideAddresses = []netip.Addr{netip.MustParseAddr("192.88.99.1"), netip.MustParseAddr("2000::1")}

func outsideOf(f *family) netip.Addr {
	if f == ipv4 {
		return outsideAddresses[0]
	}
	return outsideAddresses[1]
}

// A Source is a host with one of its addresses, or the outside. It stays the same when the host moves.
type Source struct {
	Name string
	Addr netip.Addr
}

// SourceOf returns a host as a Source.
func SourceOf(host model.Host) Source { return Source{host.Name, host.IP.Addr()} }

// CompareSources orders sources by name, with the outside last.
func CompareSources(a, b Source) int {
	return cmp.Or(symbolic.TrueFirst(a.Name != Outside, b.Name != Outside), playback.CompareNames(a.Name, b.Name), a.Addr.Compare(b.Addr))
}

// Connections holds a set of connections for each source. It holds no empty set.
type Connections map[Source]bdd.Set

// Put replaces the set of a source.
func (c Connections) Put(source Source, set bdd.Set) {
	if set == bdd.Empty {
		delete(c, source)
	} else {
		c[source] = set
	}
}

// Add adds more to c.
func (c Connections) Add(sets *bdd.Space, more Connections) {
	for source, set := range more {
		c[source] = sets.Or(c[source], set)
	}
}

// Update replaces each set by what change gives.
func (c Connections) Update(change func(Source, bdd.Set) bdd.Set) {
	for source, set := range c {
		c.Put(source, change(source, set))
	}
}

// Minus returns the connections of c that are not in other.
func (c Connections) Minus(sets *bdd.Space, other Connections) Connections {
	rest := Connections{}
	for source, set := range c {
		rest.Put(source, sets.Minus(set, other[source]))
	}
	return rest
}

// FromAnyone returns the connections of all sources together.
func (c Connections) FromAnyone(sets *bdd.Space) bdd.Set {
	all := bdd.Empty
	for _, set := range c {
		all = sets.Or(all, set)
	}
	return all
}

// What a first packet is like.
const (
	// clientPort is an ephemeral port on Linux, Windows and macOS alike.
	clientPort = 50000
	usualTTL   = 64
	replyFlags = conntrack.SYN | conntrack.ACK
)

// A family is IPv4 or IPv6.
type family struct {
	ethType, icmp, echo, echoReply uint64
	src, dst                       flow.Field
}

var (
	ipv4 = &family{flow.EthIPv4, flow.ProtoICMP, 8, 0, flow.IPSrc, flow.IPDst}
	ipv6 = &family{flow.EthIPv6, flow.ProtoICMPv6, 128, 129, flow.IPv6Src, flow.IPv6Dst}
)

func familyOf(addr netip.Addr) *family {
	if addr.Is4() {
		return ipv4
	}
	return ipv6
}

func familyIn(header *flow.Header) *family {
	if header.Get(flow.EthType).Lo == flow.EthIPv6 {
		return ipv6
	}
	return ipv4
}

func valueOf(addr netip.Addr) flow.Value { return flow.FromBytes(addr.AsSlice()) }

func addressIn(header *flow.Header, f flow.Field) netip.Addr {
	addr, _ := netip.AddrFromSlice(header.Get(f).AppendBytes(nil, f.Info().Bytes))
	return addr
}

// firstPacket returns the shape of the first packets of every connection of a family.
func (f *family) firstPacket() *symbolic.Shape {
	s := &symbolic.Shape{Sessions: conntrack.NoSessions}
	for _, field := range [...]flow.Field{flow.EthSrc, flow.EthDst, f.src, f.dst, flow.IPProto, flow.TCPSrc, flow.TCPDst} {
		s.Free.Set(field, symbolic.AllBits)
	}
	s.Set(flow.EthType, flow.Uint(f.ethType))
	s.Set(flow.IPTTL, flow.Uint(usualTTL))
	s.Set(flow.TCPFlags, flow.Uint(conntrack.SYN))
	return s
}

// services returns the protocols and ports of first packets: TCP, UDP and SCTP to any port, and a ping.
// The type and code of ICMP lie where the ports do.
func (f *family) services(sets *bdd.Space) bdd.Set {
	ping := sets.And(having(sets, flow.TCPSrc, f.echo), having(sets, flow.TCPDst, 0))
	ported := sets.Or(having(sets, flow.IPProto, flow.ProtoTCP), sets.Or(having(sets, flow.IPProto, flow.ProtoUDP), having(sets, flow.IPProto, flow.ProtoSCTP)))
	return sets.Or(sets.And(having(sets, flow.IPProto, f.icmp), ping), sets.And(ported, having(sets, flow.TCPSrc, clientPort)))
}

func having(sets *bdd.Space, f flow.Field, value uint64) bdd.Set {
	return symbolic.Untouched.Having(sets, f.Span(), flow.Uint(value))
}

// To returns the connections to an address.
func To(sets *bdd.Space, addr netip.Addr) bdd.Set {
	return symbolic.SetOf(sets, symbolic.Destined(symbolic.Single(addr)))
}

// OneDestination returns all connections to the lowest address that some are for.
func OneDestination(sets *bdd.Space, connections bdd.Set) bdd.Set {
	header := symbolic.HeaderOf(sets.Least(connections))
	return To(sets, addressIn(&header, familyIn(&header).dst))
}

// from returns the packets from an address.
func from(sets *bdd.Space, addr netip.Addr) bdd.Set {
	return symbolic.SetOf(sets, facts.HostMatch(&model.Host{IP: symbolic.Single(addr)}, facts.ByIP, false))
}

// Matching returns the connections whose first packets may meet a match.
func Matching(sets *bdd.Space, m flow.Match) (set bdd.Set) {
	for _, f := range [...]*family{ipv4, ipv6} {
		set = sets.Or(set, sets.And(having(sets, flow.EthType, f.ethType), f.services(sets)))
	}
	return ConnectionsIn(sets, sets.And(set, symbolic.SetOf(sets, m)))
}

// Destinations returns the addresses that some connections are for. The outside is a default route.
func Destinations(sets *bdd.Space, set bdd.Set) []netip.Prefix {
	for _, addr := range outsideAddresses {
		if sets.Meets(set, To(sets, addr)) {
			set = sets.Or(set, having(sets, flow.EthType, familyOf(addr).ethType))
		}
	}
	return symbolic.Destinations(sets, set)
}

// sentBy returns the packets that have a host's addresses as their source.
func sentBy(sets *bdd.Space, host *model.Host) bdd.Set {
	m := facts.HostMatch(host, facts.ByMAC, false)
	m.SetExact(familyOf(host.IP.Addr()).src, valueOf(host.IP.Addr()))
	return symbolic.SetOf(sets, m)
}

// The variables of a first packet begin with those of a connection, but for the destination MAC address.
var (
	firstOfService = bdd.Var(flow.IPProto.Span().Start)
	firstOfSource  = bdd.Var(flow.IPSrc.Span().Start)
)

func forget(sets *bdd.Space, set bdd.Set, f flow.Field) bdd.Set {
	return sets.Forget(set, bdd.Var(f.Span().Start), bdd.Var(f.Span().Start+f.Span().Bits))
}

// ConnectionsIn returns the connections of which a set holds some packet.
func ConnectionsIn(sets *bdd.Space, packets bdd.Set) bdd.Set {
	return sets.Forget(sets.Sometimes(packets, bdd.Var(flow.TCPSrc.Span().Start)), bdd.Var(flow.EthDst.Span().Start), firstOfService)
}
