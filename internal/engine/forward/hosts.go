package forward

import (
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/classifier"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// An address is the kind of destination that the rules on a packet's way went by. It decides which
// host the packet is for: where rules route by IP, a MAC address means nothing.
type address uint8

const (
	byIP address = 1 << iota
	byMAC
)

// destinationBits holds the IP destinations, and the MAC destination less its flag bits.
var destinationBits = func() (h flow.Header) {
	h.Set(flow.IPDst, allBits)
	h.Set(flow.IPv6Dst, allBits)
	h.Set(flow.EthDst, flow.Ones(24))
	return h
}()

func addressIn(m flow.Match) (by address) {
	for _, t := range m.Terms {
		switch {
		case t.Mask&destinationBits[t.Word] == 0:
		case t.Word == flow.EthDst.Span().Start/64:
			by |= byMAC
		default:
			by |= byIP
		}
	}
	return by
}

// A hostIndex finds hosts by port and by address.
type hostIndex struct {
	at      map[model.End][]*model.Host
	matches map[hostAddress]*flow.Match
	by      [byMAC + 1]classifier.Index[*flow.Match]
}

type hostAddress struct {
	host *model.Host
	by   address
}

func indexHosts(hosts []*model.Host) *hostIndex {
	index := &hostIndex{}
	add := func(host *model.Host, by address, m flow.Match) {
		put(&index.matches, hostAddress{host, by}, &m)
		index.by[by].Insert(m, &m)
	}
	for _, host := range hosts {
		put(&index.at, host.At, append(index.at[host.At], host))
		if host.IP.IsValid() {
			add(host, byIP, bound(single(host.IP.Addr())))
		}
		if host.MAC != [6]byte{} {
			add(host, byMAC, matching(flow.EthDst, flow.FromBytes(host.MAC[:]).Lo, ^uint64(0)))
		}
	}
	return index
}

// forHosts returns the packets that are for some known host by one kind of address.
func (r *run) forHosts(packet *shape, by address) bdd.Set {
	// The many exits of a step ask about one shape.
	memo := &r.hostMemo[by]
	if memo.known && memo.packet.equal(packet) {
		return memo.set
	}
	set := bdd.Empty
	r.matches = r.hosts.by[by].AppendMeeting(r.matches[:0], &packet.value, &packet.free)
	for _, m := range r.matches {
		set = r.Sets.Or(set, packet.meeting(r.Sets, m.Terms))
	}
	if len(r.matches) > 1 {
		*memo = hostMemo{true, *packet, set}
	}
	return set
}

// ForKnownHosts returns the packets of the graph's scope that enter with a known host's IP address,
// or with its MAC address.
func (g *Graph) ForKnownHosts(ip, mac bool) bdd.Set {
	set := bdd.Empty
	for by, wanted := range [...]bool{byIP: ip, byMAC: mac} {
		if wanted && g.entering[0] != nil {
			set = g.Sets.Or(set, g.run.forHosts(g.entering[0], address(by)))
		}
	}
	return set
}

type hostMemo struct {
	known  bool
	packet shape
	set    bdd.Set
}

// forHostsElsewhere returns the packets that are for a known host, and for none at a port.
func (r *run) forHostsElsewhere(packet *shape, at model.End, by address) bdd.Set {
	elsewhere := func(by address) bdd.Set {
		set := r.forHosts(packet, by)
		if set == bdd.Empty {
			return set
		}
		for _, host := range r.hosts.at[at] {
			m := r.hosts.matches[hostAddress{host, by}]
			if m == nil && len(r.hosts.at[at]) == 1 {
				return bdd.Empty // this host may have any such address
			}
			if m != nil {
				set = r.Sets.Minus(set, packet.meeting(r.Sets, m.Terms))
			}
		}
		return set
	}
	switch by {
	case byIP, byMAC:
		return elsewhere(by)
	case byIP | byMAC:
		return r.Sets.And(elsewhere(byIP), elsewhere(byMAC))
	}
	return r.Sets.Or(elsewhere(byMAC), r.Sets.Minus(elsewhere(byIP), r.forHosts(packet, byMAC)))
}
