package step

import (
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// hostSets remembers what ForHosts has answered, as the many exits of a graph ask about few shapes.
type hostSets struct {
	index any // the hosts that the sets are of
	sets  map[string]bdd.Set
}

// addressBits has the bits that tell which host a packet is for.
var addressBits = func() (h flow.Header) {
	for _, f := range [...]flow.Field{flow.EthType, flow.IPDst, flow.IPv6Dst, flow.EthDst} {
		h.Set(f, symbolic.AllBits)
	}
	return h
}()

// ForHosts returns the packets that are for some known host by one kind of address.
func (r *Run) ForHosts(packet *symbolic.Shape, by facts.Address) bdd.Set {
	index, memo := &r.HostIndex.By[by], &r.hostSets
	if index.Len() == 0 {
		return bdd.Empty
	}
	if memo.index != any(r.HostIndex) {
		*memo = hostSets{index: r.HostIndex}
	}
	var buffer [128]byte
	name := packet.AppendName(append(buffer[:0], byte(by)), &addressBits)
	set, known := memo.sets[string(name)]
	if known {
		return set
	}
	r.matches = index.AppendMeeting(r.matches[:0], &packet.Value, &packet.Free)
	for _, m := range r.matches {
		set = r.Sets.Or(set, packet.Meeting(r.Sets, m.Terms))
	}
	if len(r.matches) > 1 {
		pool.Put(&memo.sets, string(name), set)
	}
	return set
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
