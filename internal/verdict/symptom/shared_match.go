package symptom

import (
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// telling lists the fields by which people tell traffic apart, each after those that it needs.
var telling = []flow.Field{
	flow.EthType, flow.EthSrc, flow.EthDst, flow.VLANVID, flow.IPSrc, flow.IPv6Src, flow.IPProto,
	flow.TCPSrc, flow.TCPDst, flow.UDPSrc, flow.UDPDst,
}

// SharedMatch returns what all packets of a set have in common besides their IP destinations, as
// ovs-ofctl writes a match. It is empty if that is no more than their IP version.
func SharedMatch(sets *bdd.Space, set bdd.Set) (text string) {
	if set == bdd.Empty {
		return ""
	}
	sample := symbolic.HeaderOf(sets.Least(set))
	_ = bdd.Guard(func() { // if that is too complex, the destinations alone still cover the set
		var shared flow.Match
		narrow := func(f flow.Field, mask flow.Value) bool {
			narrower := shared.Clone()
			narrower.Set(f, sample.Get(f), mask)
			holds := !sets.Meets(set, sets.Not(symbolic.SetOf(sets, narrower)))
			if holds {
				shared = narrower
			}
			return holds
		}
		for _, f := range telling {
			bits := f.Span().Bits
			if f == flow.VLANVID && sample.Get(f).IsZero() {
				continue // to be untagged tells nothing
			}
			if !f.Info().Needs.MetBy(shared) || narrow(f, flow.Ones(bits)) || f != flow.IPSrc && f != flow.IPv6Src {
				continue
			}
			for length := 1; length < bits; length++ {
				if !narrow(f, flow.Ones(length).Shl(bits-length)) {
					break
				}
			}
		}
		text = ofctl.FormatMatch(shared)
	})
	if text == "ip" || text == "ipv6" {
		return ""
	}
	return text
}
