package facts

import (
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/classifier"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// HostMatch returns the packets to or from a host by one kind of address: all, if it has none.
func HostMatch(host *model.Host, by Address, dst bool) (m flow.Match) {
	switch {
	case by == ByIP && host.IP.IsValid():
		symbolic.Narrow(&m, symbolic.Single(host.IP.Addr()), dst)
	case by == ByMAC && host.MAC != [6]byte{} && dst:
		m.SetExact(flow.EthDst, flow.FromBytes(host.MAC[:]))
	case by == ByMAC && host.MAC != [6]byte{}:
		m.SetExact(flow.EthSrc, flow.FromBytes(host.MAC[:]))
	}
	return m
}

// An Address is the kind of destination that the rules on a packet's way went by. It decides which
// host the packet is for: where rules route by IP, a MAC address means nothing.
type Address uint8

// The kinds of address.
const (
	ByIP Address = 1 << iota
	ByMAC
)

// destinationBits holds the IP destinations, and the MAC destination less its flag bits.
var destinationBits = func() (h flow.Header) {
	h.Set(flow.IPDst, symbolic.AllBits)
	h.Set(flow.IPv6Dst, symbolic.AllBits)
	h.Set(flow.EthDst, flow.Ones(24))
	return h
}()

// AddressIn returns the kinds of destination that a match tests.
func AddressIn(m flow.Match) (by Address) {
	for _, t := range m.Terms {
		switch {
		case t.Mask&destinationBits[t.Word] == 0:
		case t.Word == flow.EthDst.Span().Start/64:
			by |= ByMAC
		default:
			by |= ByIP
		}
	}
	return by
}

// A hostIndex finds hosts by port and by address.
type hostIndex struct {
	At      map[model.End][]*model.Host
	ports   map[*model.Node][]uint32 // those that hosts are at
	Matches map[HostAddress]*flow.Match
	By      [ByMAC + 1]classifier.Index[*flow.Match]
}

// A HostAddress is one kind of address of one host.
type HostAddress struct {
	Host *model.Host
	By   Address
}

func indexHosts(hosts []*model.Host) *hostIndex {
	index := &hostIndex{}
	add := func(host *model.Host, by Address, m flow.Match) {
		pool.Put(&index.Matches, HostAddress{host, by}, &m)
		index.By[by].Insert(m, &m)
	}
	for _, host := range hosts {
		pool.Put(&index.At, host.At, append(index.At[host.At], host))
		pool.Put(&index.ports, host.At.Node, append(index.ports[host.At.Node], host.At.Port))
		if host.IP.IsValid() {
			add(host, ByIP, symbolic.Destined(symbolic.Single(host.IP.Addr())))
		}
		if host.MAC != [6]byte{} {
			add(host, ByMAC, symbolic.Matching(flow.EthDst, flow.FromBytes(host.MAC[:]).Lo, ^uint64(0)))
		}
	}
	return index
}
