package reach

import (
	"net/netip"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
)

// Senders tells which first packets the hosts of one moment send.
//
// A host's routes are not known, so neither is the MAC address that it sends a packet to. For a host
// on its subnet that is the host's own. Otherwise it may be a gateway's too, which is any that no host
// has, and a connection works if it does with one of those.
type Senders struct {
	sets     *bdd.Space
	hosts    *inventory.Hosts
	families map[*family]*addressees
	subnets  map[netip.Prefix]bdd.Set
	rows     map[bdd.Set][]likeSources
}

// addressees holds the packets of one family by whom they are for.
type addressees struct {
	// hosts holds the packets for a host's IP address, and direct those with its MAC address too.
	hosts, direct bdd.Set
	// gateways holds the frames for no host.
	gateways bdd.Set
	services bdd.Set
}

// NewSenders returns the Senders of some hosts, whose sets lie in a Space.
func NewSenders(sets *bdd.Space, hosts *inventory.Hosts) *Senders {
	return &Senders{sets, hosts, map[*family]*addressees{}, map[netip.Prefix]bdd.Set{}, map[bdd.Set][]likeSources{}}
}

func (s *Senders) of(f *family) *addressees {
	if a := s.families[f]; a != nil {
		return a
	}
	sets := s.sets
	var hosts, direct, macs []bdd.Set
	for _, host := range s.hosts.All {
		mac := symbolic.SetOf(sets, facts.HostMatch(&host, facts.ByMAC, true))
		if mac != bdd.Full {
			macs = append(macs, mac)
		}
		if addr := host.IP.Addr(); addr.IsValid() && familyOf(addr) == f {
			to := To(sets, addr)
			hosts, direct = append(hosts, to), append(direct, sets.And(to, mac))
		}
	}
	const groupBit = 1 << 40
	a := &addressees{hosts: sets.OrAll(hosts), direct: sets.OrAll(direct), services: f.services(sets)}
	a.gateways = sets.Minus(symbolic.WithField(sets, flow.EthDst, 0, groupBit), sets.OrAll(macs))
	s.families[f] = a
	return a
}

// ToHosts returns the packets for the IP address of any host.
func (s *Senders) ToHosts() bdd.Set { return s.sets.Or(s.of(ipv4).hosts, s.of(ipv6).hosts) }

// sent returns the first packets that a host sends, with any source address.
func (s *Senders) sent(host *model.Host) bdd.Set {
	f := familyOf(host.IP.Addr())
	return s.sets.And(s.framed(host), s.of(f).services)
}

// framed returns the packets of a host's family that have a destination MAC address which it may use.
func (s *Senders) framed(host *model.Host) bdd.Set {
	sets, f, subnet := s.sets, familyOf(host.IP.Addr()), host.IP.Masked()
	if subnet.IsSingleIP() {
		subnet = netip.PrefixFrom(f.unspecified(), f.dst.Span().Bits)
	}
	set, known := s.subnets[subnet]
	if a := s.of(f); !known {
		onLink := sets.And(a.hosts, symbolic.SetOf(sets, symbolic.Destined(subnet)))
		set = sets.And(sets.Or(a.direct, sets.Minus(a.gateways, onLink)), having(sets, flow.EthType, f.ethType))
		s.subnets[subnet] = set
	}
	return set
}

func (f *family) unspecified() netip.Addr { return addressIn(&flow.Header{}, f.dst) }

// Among returns the connections between hosts whose first packets are among those that at gives for
// the sender's port.
func (s *Senders) Among(at func(model.End) bdd.Set) Connections {
	var plain flow.Match
	plain.SetExact(flow.VLANTCI, flow.Value{})
	plain.SetExact(flow.IPFrag, flow.Value{})
	plain.Set(flow.CTNextState, flow.Value{}, flow.Uint(flow.CTEstablished|flow.CTRelated|flow.CTReply|flow.CTInvalid))
	sets, found := s.sets, Connections{}
	first := sets.And(symbolic.SetOf(sets, plain), s.ToHosts())
	for _, host := range s.hosts.Addressed() {
		if packets := sets.And(at(host.At), first); packets != bdd.Empty {
			row := s.rowOf(&host, sets.Sometimes(sets.And(packets, s.sent(&host)), bdd.Var(64*flow.TunnelWord)), true)
			found.Put(SourceOf(host), sets.Or(found[SourceOf(host)], sets.Minus(row, To(sets, host.IP.Addr()))))
		}
	}
	return found
}

type likeSources struct{ sources, connections bdd.Set }

// rowOf takes one host's connections out of a set of packets. That costs as much as the set is large,
// so for a set that is shared, it is done once for all the sources that have the same.
func (s *Senders) rowOf(host *model.Host, packets bdd.Set, shared bool) bdd.Set {
	const mostKinds = 8
	sets, own := s.sets, sentBy(s.sets, host)
	for _, like := range s.rows[packets] {
		if sets.Covers(like.sources, own) {
			return like.connections
		}
	}
	row := ConnectionsIn(sets, sets.And(packets, own))
	if shared && len(s.rows[packets]) < mostKinds {
		bySource := forget(sets, forget(sets, packets, flow.TCPSrc), flow.EthDst)
		others := sets.Forget(sets.Differ(bySource, row), 0, firstOfSource)
		s.rows[packets] = append(s.rows[packets], likeSources{sets.Not(others), row})
	}
	return row
}
