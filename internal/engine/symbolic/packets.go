package symbolic

import (
	"net/netip"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// MaxPrefixes is the most that Destinations lists for one family before it rounds them up.
const MaxPrefixes = 1 << 16

// Untouched is the shape of a header that is all as it entered.
var Untouched = func() *Shape {
	s := &Shape{}
	for word := range s.Free {
		s.Free[word] = ^uint64(0)
	}
	return s
}()

// SetOf returns the headers that meet any of the matches.
func SetOf(sets *bdd.Space, matches ...flow.Match) bdd.Set {
	return Untouched.MeetingAny(sets, matches)
}

// WithField returns the headers in which the masked bits of a field have a value.
func WithField(sets *bdd.Space, f flow.Field, value, mask uint64) bdd.Set {
	return SetOf(sets, Matching(f, value, mask))
}

// Whole masks every bit of a word.
const Whole = ^uint64(0)

// Possible returns the headers that a real packet can have, with what a connection tracker can
// answer for it. The others are carried along, as that costs less than leaving them out.
func Possible(sets *bdd.Space) bdd.Set {
	tags := sets.Or(WithField(sets, flow.VLANTCI, 0, Whole), WithField(sets, flow.VLANTCI, flow.VLANPresent, flow.VLANPresent))

	portless := sets.And(WithField(sets, flow.TCPSrc, 0, Whole), WithField(sets, flow.TCPDst, 0, Whole))
	fragments := sets.Or(WithField(sets, flow.IPFrag, 0, Whole), sets.And(WithField(sets, flow.IPFrag, flow.FragAny, flow.FragAny), portless))

	unmarked := sets.And(WithField(sets, flow.CTNextMark, 0, Whole), Untouched.Having(sets, flow.CTNextLabel.Span(), flow.Value{}))
	answers := bdd.Empty
	for _, state := range [...]uint64{flow.CTNew, flow.CTInvalid} {
		answers = sets.Or(answers, sets.And(WithField(sets, flow.CTNextState, flow.CTTracked|state, Whole), unmarked))
	}
	for _, state := range [...]uint64{
		flow.CTEstablished, flow.CTEstablished | flow.CTReply, flow.CTRelated, flow.CTRelated | flow.CTReply,
		flow.CTRelated | flow.CTNew, flow.CTRelated | flow.CTEstablished, flow.CTRelated | flow.CTEstablished | flow.CTReply,
	} {
		answers = sets.Or(answers, WithField(sets, flow.CTNextState, flow.CTTracked|state, Whole&^(flow.CTSrcNAT|flow.CTDstNAT)))
	}
	return sets.And(sets.And(tags, fragments), answers)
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
	span := AddressField(family, true).Span()
	first := bdd.Var(span.Start)
	addresses := sets.Forget(sets.And(set, SetOf(sets, Destined(netip.PrefixFrom(family, 0)))), 0, first)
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
