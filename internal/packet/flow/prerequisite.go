package flow

import "slices"

// A Prerequisite is what a packet must be for a field to exist in it.
type Prerequisite uint8

// The prerequisites.
const (
	Always Prerequisite = iota
	HasVLAN
	IsMPLS
	IsPBB
	IsARP
	IsIPv4
	IsIPv6
	IsIP
	IsTCP
	IsUDP
	IsSCTP
	IsICMP
	IsICMPv6
	IsND
	IsSolicit
	IsAdvert
)

var prerequisites = func() [IsAdvert + 1][]Match {
	types := func(ethTypes ...uint64) []Match { return refine([]Match{{}}, EthType, ethTypes...) }
	ip := types(EthIPv4, EthIPv6)
	icmp6 := refine(types(EthIPv6), IPProto, ProtoICMPv6)
	var tagged Match
	tagged.Set(VLANTCI, Uint(VLANPresent), Uint(VLANPresent))
	return [...][]Match{
		Always:    {{}},
		HasVLAN:   {tagged},
		IsMPLS:    types(EthMPLS, EthMPLSMulticast),
		IsPBB:     types(EthPBB),
		IsARP:     types(EthARP, EthRARP),
		IsIPv4:    types(EthIPv4),
		IsIPv6:    types(EthIPv6),
		IsIP:      ip,
		IsTCP:     refine(ip, IPProto, ProtoTCP),
		IsUDP:     refine(ip, IPProto, ProtoUDP),
		IsSCTP:    refine(ip, IPProto, ProtoSCTP),
		IsICMP:    refine(types(EthIPv4), IPProto, ProtoICMP),
		IsICMPv6:  icmp6,
		IsND:      refine(icmp6, ICMPv6Type, 135, 136),
		IsSolicit: refine(icmp6, ICMPv6Type, 135),
		IsAdvert:  refine(icmp6, ICMPv6Type, 136),
	}
}()

func refine(matches []Match, f Field, values ...uint64) []Match {
	var refined []Match
	for _, m := range matches {
		for _, v := range values {
			narrower := m.Clone()
			narrower.SetExact(f, Uint(v))
			refined = append(refined, narrower)
		}
	}
	return refined
}

// Ways returns the disjoint matches that meet p. The caller must not change them.
func (p Prerequisite) Ways() []Match { return prerequisites[p] }

// MetBy reports whether every packet of m meets p.
func (p Prerequisite) MetBy(m Match) bool {
	return slices.ContainsFunc(p.Ways(), func(way Match) bool { return way.Covers(m) })
}

// Holds reports whether h meets p.
func (p Prerequisite) Holds(h *Header) bool {
	return slices.ContainsFunc(p.Ways(), func(way Match) bool { return way.Holds(h) })
}
