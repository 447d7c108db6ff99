package reach

import (
	"net/netip"
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// senders says what the hosts of one family send.
//
// A host's routes are not known, so neither is the MAC address that it sends a packet to. For a host
// on its subnet that is the host's own. Otherwise it may be a gateway's too, which is any that no host
// has, and a connection works if it does with one of those.
type senders struct {
	// hosts holds the packets for a host's IP address, and direct those with its MAC address too.
	hosts, direct bdd.Set
	// gateways holds the frames for no host.
	gateways bdd.Set
}

func (x *Explorer) sendersOf(f *family) *senders {
	if s := x.universe[f]; s != nil {
		return s
	}
	sets := x.g.Sets
	var hosts, direct, macs []bdd.Set
	for _, host := range x.g.hosts.All {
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
	s := &senders{hosts: unionOf(sets, hosts), direct: unionOf(sets, direct)}
	s.gateways = sets.Minus(symbolic.WithField(sets, flow.EthDst, 0, groupBit), unionOf(sets, macs))
	pool.Put(&x.universe, f, s)
	return s
}

// destinations returns the addresses that connections of a family are for. With NAT any address may
// be a service's.
func (x *Explorer) destinations(f *family) bdd.Set {
	sets := x.g.Sets
	if x.rewrites(f.dst) || x.g.routersAnswer {
		return sets.Minus(having(sets, flow.EthType, f.ethType), symbolic.SetOf(sets, slices.Concat(symbolic.Martians, symbolic.LinkScoped)...))
	}
	set := x.sendersOf(f).hosts
	for _, addr := range x.g.outside {
		if familyOf(addr) == f && x.rewrites(flow.EthDst) { // without a router there is no way out
			set = sets.Or(set, To(sets, addr))
		}
	}
	return set
}

// A start is where the first packets of one source are put in.
type start struct {
	model.Host
	v *vertex
	// sent holds those packets. Unless the source has its steps to itself, it holds any source address.
	sent bdd.Set
}

// putIn appends the starts of some hosts, for the first packets in wanted.
//
// Where sessions are kept, each source has its own zones and so its own steps, and its addresses are
// constants, which makes those steps quick. Elsewhere they are variables, and sources share their steps.
func (x *Explorer) putIn(starts []start, hosts []model.Host, wanted bdd.Set) []start {
	sets, apart, sent := x.g.Sets, x.g.routersAnswer || x.Stateful(), map[netip.Prefix]bdd.Set{}
	x.g.whole = !apart && !x.rewrites(flow.IPDst) && !x.rewrites(flow.IPv6Dst)
	for _, host := range hosts {
		f := familyOf(host.IP.Addr())
		subnet, packet := host.IP.Masked(), f.firstPacket()
		if subnet.IsSingleIP() {
			subnet = netip.PrefixFrom(f.unspecified(), f.dst.Span().Bits)
		}
		set, known := sent[subnet]
		if s := x.sendersOf(f); !known {
			onLink := sets.And(s.hosts, symbolic.SetOf(sets, symbolic.Destined(subnet)))
			set = sets.And(sets.And(wanted, x.destinations(f)), sets.Or(s.direct, sets.Minus(s.gateways, onLink)))
			set = sets.And(set, f.services(sets))
			sent[subnet] = set
		}
		if apart || host.Name == Outside {
			set = sets.And(set, sentBy(sets, &host))
			if packet.Set(f.src, valueOf(host.IP.Addr())); host.MAC != [6]byte{} {
				packet.Set(flow.EthSrc, flow.FromBytes(host.MAC[:]))
			}
		}
		if plainRouterPort(host.At) {
			packet.Set(flow.EthDst, flow.Value{}) // for whoever gets it
		}
		v := x.g.vertexAt(place{Place: step.Place{Node: host.At.Node, Port: host.At.Port, Packet: x.g.KeepShape(packet)}})
		if x.g.whole {
			x.g.put(v, x.destinations(f))
		} else {
			x.g.put(v, set)
		}
		starts = append(starts, start{host, v, set})
	}
	return starts
}

func (f *family) unspecified() netip.Addr { return addressIn(&flow.Header{}, f.dst) }

// tabulate reads the fate of each source's connections off its start.
func (x *Explorer) tabulate(starts []start) Table {
	sets, rows := x.g.Sets, rowMemo{x.g.Sets, map[bdd.Set][]likeSources{}}
	table := Table{Connections{}, Connections{}, Connections{}}
	for _, s := range starts {
		local := bdd.Empty
		for _, other := range x.g.hosts.At(s.At) {
			if other.IP.IsValid() && !x.g.whole { // a whole graph has those
				local = sets.Or(local, To(sets, other.IP.Addr()))
			}
		}
		row := func(into Connections, packets bdd.Set) {
			source := SourceOf(s.Host)
			into.Put(source, sets.Or(into[source], rows.of(&s, sets.And(sets.Or(packets, local), s.sent))))
		}
		row(table.Works, sets.Always(s.v.fate.works, symbolic.FirstWorld))
		row(table.Hoped, sets.Sometimes(s.v.fate.hoped, symbolic.FirstWorld))
		row(table.Some, sets.Sometimes(s.v.fate.some, symbolic.FirstWorld))
	}
	return table
}

// A rowMemo takes one source's connections out of a set of many sources' packets. That costs as much
// as the set is large, so it is done once for all the sources that have the same.
type rowMemo struct {
	sets  *bdd.Space
	known map[bdd.Set][]likeSources
}

type likeSources struct{ sources, connections bdd.Set }

func (m rowMemo) of(s *start, packets bdd.Set) bdd.Set {
	const mostKinds = 8
	sets, own := m.sets, sentBy(m.sets, &s.Host)
	for _, like := range m.known[packets] {
		if sets.Minus(own, like.sources) == bdd.Empty {
			return like.connections
		}
	}
	row := ConnectionsIn(sets, sets.And(packets, own))
	if _, apart := s.v.Packet.Constant(familyOf(s.IP.Addr()).src.Span()); !apart && len(m.known[packets]) < mostKinds {
		bySource := forget(sets, forget(sets, packets, flow.TCPSrc), flow.EthDst)
		others := sets.Forget(differing(sets, bySource, row), 0, firstOfSource)
		m.known[packets] = append(m.known[packets], likeSources{sets.Not(others), row})
	}
	return row
}
