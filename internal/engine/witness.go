package engine

import (
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// Witness picks a header from a set that is not Empty: as plain a packet as it holds, and where it
// can one that the host at the entry would send to another.
func (e *Engine) Witness(set bdd.Set, entry facts.Entry) flow.Header {
	sets := e.Sets
	prefer := func(wanted bdd.Set) bool {
		narrower := sets.And(set, wanted)
		if narrower != bdd.Empty {
			set = narrower
		}
		return narrower != bdd.Empty
	}
	prefer(symbolic.WithField(sets, flow.CTNextState, flow.CTTracked|flow.CTNew, symbolic.Whole))
	prefer(symbolic.WithField(sets, flow.VLANTCI, 0, symbolic.Whole))
	prefer(symbolic.WithField(sets, flow.IPFrag, 0, symbolic.Whole))
	prefer(symbolic.WithField(sets, flow.IPTTL, 64, symbolic.Whole))
	_ = prefer(symbolic.WithField(sets, flow.EthType, flow.EthIPv4, symbolic.Whole)) || prefer(symbolic.WithField(sets, flow.EthType, flow.EthIPv6, symbolic.Whole))
	prefer(sets.Not(symbolic.SetOf(sets, symbolic.Martians...)))
	for _, host := range e.Network.Hosts {
		if host.At != entry && host.IP.IsValid() && sets.Meets(set, symbolic.SetOf(sets, facts.HostMatch(host, facts.ByIP, true))) {
			prefer(symbolic.SetOf(sets, facts.HostMatch(host, facts.ByIP, true)))
			prefer(symbolic.SetOf(sets, facts.HostMatch(host, facts.ByMAC, true)))
			break
		}
	}
	for _, host := range e.HostsAt(entry) {
		prefer(symbolic.SetOf(sets, facts.HostMatch(host, facts.ByIP, false)))
		prefer(symbolic.SetOf(sets, facts.HostMatch(host, facts.ByMAC, false)))
	}
	// The first address of a prefix names it well, but no host has it.
	prefer(sets.Not(sets.And(symbolic.WithField(sets, flow.EthType, flow.EthIPv4, symbolic.Whole), symbolic.WithField(sets, flow.IPDst, 0, 0xff))))

	header := symbolic.HeaderOf(sets.Least(set))
	if header.Get(flow.CTNextState).Lo == flow.CTTracked|flow.CTNew {
		header.Set(flow.CTNextState, flow.Value{})
	}
	if !flow.IsIP.Holds(&header) {
		header.Set(flow.IPTTL, flow.Value{})
	}
	return header
}
