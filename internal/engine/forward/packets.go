package forward

import (
	"net/netip"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// MaxPrefixes is the most that Destinations lists for one family before it rounds them up.
const MaxPrefixes = 1 << 16

// untouched is the shape of a header that is all as it entered.
var untouched = func() *shape {
	s := &shape{}
	for word := range s.free {
		s.free[word] = ^uint64(0)
	}
	return s
}()

// SetOf returns the headers that meet any of the matches.
func SetOf(sets *bdd.Space, matches ...flow.Match) bdd.Set {
	return untouched.meetingAny(sets, matches)
}

func setOf(sets *bdd.Space, f flow.Field, value, mask uint64) bdd.Set {
	return SetOf(sets, matching(f, value, mask))
}

const whole = ^uint64(0)

// Possible returns the headers that a real packet can have, with what a connection tracker can
// answer for it. The others are carried along, as that costs less than leaving them out.
func Possible(sets *bdd.Space) bdd.Set {
	tags := sets.Or(setOf(sets, flow.VLANTCI, 0, whole), setOf(sets, flow.VLANTCI, flow.VLANPresent, flow.VLANPresent))

	portless := sets.And(setOf(sets, flow.TCPSrc, 0, whole), setOf(sets, flow.TCPDst, 0, whole))
	fragments := sets.Or(setOf(sets, flow.IPFrag, 0, whole), sets.And(setOf(sets, flow.IPFrag, flow.FragAny, flow.FragAny), portless))

	unmarked := sets.And(setOf(sets, flow.CTNextMark, 0, whole), untouched.having(sets, flow.CTNextLabel.Span(), flow.Value{}))
	answers := bdd.Empty
	for _, state := range [...]uint64{flow.CTNew, flow.CTInvalid} {
		answers = sets.Or(answers, sets.And(setOf(sets, flow.CTNextState, flow.CTTracked|state, whole), unmarked))
	}
	for _, state := range [...]uint64{
		flow.CTEstablished, flow.CTEstablished | flow.CTReply, flow.CTRelated, flow.CTRelated | flow.CTReply,
		flow.CTRelated | flow.CTNew, flow.CTRelated | flow.CTEstablished, flow.CTRelated | flow.CTEstablished | flow.CTReply,
	} {
		answers = sets.Or(answers, setOf(sets, flow.CTNextState, flow.CTTracked|state, whole&^(flow.CTSrcNAT|flow.CTDstNAT)))
	}
	return sets.And(sets.And(tags, fragments), answers)
}

// Witness picks a header from a set that is not Empty: as plain a packet as it holds, and where it
// can one that the host at the entry would send to another.
func (e *Engine) Witness(set bdd.Set, entry Entry) flow.Header {
	sets := e.Sets
	prefer := func(wanted bdd.Set) bool {
		narrower := sets.And(set, wanted)
		if narrower != bdd.Empty {
			set = narrower
		}
		return narrower != bdd.Empty
	}
	prefer(setOf(sets, flow.CTNextState, flow.CTTracked|flow.CTNew, whole))
	prefer(setOf(sets, flow.VLANTCI, 0, whole))
	prefer(setOf(sets, flow.IPFrag, 0, whole))
	prefer(setOf(sets, flow.IPTTL, 64, whole))
	_ = prefer(setOf(sets, flow.EthType, flow.EthIPv4, whole)) || prefer(setOf(sets, flow.EthType, flow.EthIPv6, whole))
	prefer(sets.Not(SetOf(sets, martians...)))
	for _, host := range e.Network.Hosts {
		if host.At != entry && host.IP.IsValid() && sets.Meets(set, SetOf(sets, hostMatch(host, byIP, true))) {
			prefer(SetOf(sets, hostMatch(host, byIP, true)))
			prefer(SetOf(sets, hostMatch(host, byMAC, true)))
			break
		}
	}
	for _, host := range e.HostsAt(entry) {
		prefer(SetOf(sets, hostMatch(host, byIP, false)))
		prefer(SetOf(sets, hostMatch(host, byMAC, false)))
	}
	// The first address of a prefix names it well, but no host has it.
	prefer(sets.Not(sets.And(setOf(sets, flow.EthType, flow.EthIPv4, whole), setOf(sets, flow.IPDst, 0, 0xff))))

	header := HeaderOf(sets.Least(set))
	if header.Get(flow.CTNextState).Lo == flow.CTTracked|flow.CTNew {
		header.Set(flow.CTNextState, flow.Value{})
	}
	if !flow.IsIP.Holds(&header) {
		header.Set(flow.IPTTL, flow.Value{})
	}
	return header
}

// HeaderOf returns the header in which just these variables are set.
func HeaderOf(ones []bdd.Var) (header flow.Header) {
	for _, v := range ones {
		if v < FirstWorld {
			header[v/64] |= 1 << (63 - v%64)
		}
	}
	return header
}

// hostMatch returns the packets to or from a host by one kind of address: all, if it has none.
func hostMatch(host *model.Host, by address, dst bool) (m flow.Match) {
	switch {
	case by == byIP && host.IP.IsValid():
		Narrow(&m, single(host.IP.Addr()), dst)
	case by == byMAC && host.MAC != [6]byte{} && dst:
		m.SetExact(flow.EthDst, flow.FromBytes(host.MAC[:]))
	case by == byMAC && host.MAC != [6]byte{}:
		m.SetExact(flow.EthSrc, flow.FromBytes(host.MAC[:]))
	}
	return m
}

// Destinations returns the IP destinations of a set as merged prefixes, IPv4 first. If that would
// take more than MaxPrefixes, as for a mask with holes, it returns shorter ones that cover them.
func Destinations(sets *bdd.Space, set bdd.Set) []netip.Prefix {
	prefixes := []netip.Prefix{}
	for _, family := range [...]netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		listed := []netip.Prefix{netip.PrefixFrom(family, 0)}
		_ = bdd.Guard(func() { listed = destinationsIn(sets, set, family) }) // if that is too complex, all cover them
		prefixes = append(prefixes, listed...)
	}
	return prefixes
}

func destinationsIn(sets *bdd.Space, set bdd.Set, family netip.Addr) []netip.Prefix {
	span := addressField(family, true).Span()
	first := bdd.Var(span.Start)
	addresses := sets.Forget(sets.And(set, SetOf(sets, bound(netip.PrefixFrom(family, 0)))), 0, first)
	for bits := span.Bits; ; bits -= 4 {
		if listed, ok := listPrefixes(sets, sets.Sometimes(addresses, first+bdd.Var(bits)), first, family); ok {
			return listed
		}
	}
}

func listPrefixes(sets *bdd.Space, addresses bdd.Set, first bdd.Var, family netip.Addr) (prefixes []netip.Prefix, ok bool) {
	octets := family.AsSlice()
	var walk func(set bdd.Set, bits int)
	walk = func(set bdd.Set, bits int) {
		if set == bdd.Empty || len(prefixes) > MaxPrefixes {
			return
		}
		if set == bdd.Full {
			addr, _ := netip.AddrFromSlice(octets)
			prefixes = append(prefixes, netip.PrefixFrom(addr, bits))
			return
		}
		v, low, high := sets.Split(set)
		if v != first+bdd.Var(bits) {
			low, high = set, set
		}
		walk(low, bits+1)
		octets[bits/8] |= 0x80 >> (bits % 8)
		walk(high, bits+1)
		octets[bits/8] &^= 0x80 >> (bits % 8)
	}
	walk(addresses, 0)
	return prefixes, len(prefixes) <= MaxPrefixes
}
