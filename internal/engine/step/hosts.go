package step

import (
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/model"
)

// ForHosts returns the packets that are for some known host by one kind of address.
func (r *Run) ForHosts(packet *symbolic.Shape, by facts.Address) bdd.Set {
	// The many exits of a step ask about one shape.
	memo := &r.hostMemo[by]
	if memo.known && memo.packet.Equal(packet) {
		return memo.set
	}
	set := bdd.Empty
	r.matches = r.HostIndex.By[by].AppendMeeting(r.matches[:0], &packet.Value, &packet.Free)
	for _, m := range r.matches {
		set = r.Sets.Or(set, packet.Meeting(r.Sets, m.Terms))
	}
	if len(r.matches) > 1 {
		*memo = hostMemo{true, *packet, set}
	}
	return set
}

type hostMemo struct {
	known  bool
	packet symbolic.Shape
	set    bdd.Set
}

// forHostsElsewhere returns the packets that are for a known host, and for none at a port.
func (r *Run) forHostsElsewhere(packet *symbolic.Shape, at model.End, by facts.Address) bdd.Set {
	if packet.Sessions != nil {
		return bdd.Empty // whoever follows a connection tells who takes its packets
	}
	elsewhere := func(by facts.Address) bdd.Set {
		set := r.ForHosts(packet, by)
		if set == bdd.Empty {
			return set
		}
		for _, host := range r.HostIndex.At[at] {
			m := r.HostIndex.Matches[facts.HostAddress{Host: host, By: by}]
			if m == nil && len(r.HostIndex.At[at]) == 1 {
				return bdd.Empty // this host may have any such address
			}
			if m != nil {
				set = r.Sets.Minus(set, packet.Meeting(r.Sets, m.Terms))
			}
		}
		return set
	}
	switch by {
	case facts.ByIP, facts.ByMAC:
		return elsewhere(by)
	case facts.ByIP | facts.ByMAC:
		return r.Sets.And(elsewhere(facts.ByIP), elsewhere(facts.ByMAC))
	}
	return r.Sets.Or(elsewhere(facts.ByMAC), r.Sets.Minus(elsewhere(facts.ByIP), r.ForHosts(packet, facts.ByMAC)))
}
