package verdict

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// A Result says whether connections work.
type Result string

// The results.
const (
	// Works says that the first packet arrives and the reply comes back, for every choice.
	Works Result = "works"
	// Partly says that only some choices, flows or packet sizes get through.
	Partly Result = "partly"
	Fails  Result = "fails"
	// Undecided says that the answer rests on something that the model cannot follow.
	Undecided Result = "unknown"
)

// An Impact is the connections from some hosts to others on some services, which all fare alike.
type Impact struct {
	// From and To hold hosts by name, else addresses, or "outside".
	From []string `json:"from"`
	To   []string `json:"to"`
	// Services are such as "tcp/5432", "udp", "tcp except 22", "icmp" or "all".
	Services []string `json:"services"`
	Result   Result   `json:"result"`
}

// An Ending is the event that ended a finding.
type Ending struct {
	Event uint64 `json:"event"`
	Node  string `json:"node"`
	// Line is the line of a change file, where that ended it.
	Line int    `json:"line,omitempty"`
	Text string `json:"text"`
	// Origin, if not empty, is the change in its author's terms.
	Origin string `json:"origin,omitempty"`
}

// IDOf returns the id of a finding as it opens. It rests on no event's number, since a trace that
// drops its oldest events may number the rest anew.
func IDOf(f *Finding) string {
	sum := sha256.Sum256(fmt.Appendln(nil, f.From.UnixNano(), f.Kind, f.Cause.Node, f.Cause.Line, f.Cause.Text))
	return hex.EncodeToString(sum[:4])
}

// IDs holds those that are taken.
type IDs map[string]bool

// Give gives a finding its id, with a number after that if one event has begun several.
func (taken IDs) Give(f *Finding) {
	id := IDOf(f)
	f.ID = id
	for n := 2; taken[f.ID]; n++ {
		f.ID = fmt.Sprint(id, "-", n)
	}
	taken[f.ID] = true
}

// DescribePrefixes writes disjoint prefixes, which are in order, as a person would. Where that is
// shorter it gives a wider one with its holes, as in "10.1.0.0/24 except .255".
func DescribePrefixes(prefixes []netip.Prefix) []string {
	if len(prefixes) == 0 {
		return nil
	}
	first, last := prefixes[0], prefixes[len(prefixes)-1]
	if split := slices.IndexFunc(prefixes, func(p netip.Prefix) bool { return p.Addr().Is4() != first.Addr().Is4() }); split > 0 {
		return append(DescribePrefixes(prefixes[:split]), DescribePrefixes(prefixes[split:])...)
	}
	if len(prefixes) == 1 {
		return []string{shortPrefix(first)}
	}
	cover := first
	for !cover.Contains(last.Addr()) {
		cover = netip.PrefixFrom(cover.Addr(), cover.Bits()-1).Masked()
	}
	// A few holes are all named. Many are worth it only where they stand for far more prefixes, as in a default route.
	const named, mostHoles = 4, 64
	holes := appendHoles(nil, cover, prefixes, min(max(named, len(prefixes)/3), mostHoles)+1)
	if len(holes) <= named && len(holes)+1 < len(prefixes) || len(holes) <= mostHoles && 3*len(holes) < len(prefixes) {
		return []string{withHoles(cover, holes, named)}
	}
	_, _, split := halves(cover, prefixes)
	return append(DescribePrefixes(prefixes[:split]), DescribePrefixes(prefixes[split:])...)
}

// withHoles writes a prefix with its first few holes. Addresses that are never routed go without saying.
func withHoles(cover netip.Prefix, holes []netip.Prefix, named int) string {
	var words []string
	for _, hole := range holes {
		switch word := shortPrefix(hole); {
		case cover.Bits() == 0 && !hole.Addr().IsGlobalUnicast():
		case cover.Addr().Is4() && cover.Bits() >= 24:
			words = append(words, word[strings.LastIndexByte(word, '.'):])
		default:
			words = append(words, word)
		}
	}
	if len(words) > named {
		words = append(words[:named-1], fmt.Sprint(len(words)-named+1, " more"))
	}
	return strings.TrimSuffix(fmt.Sprint(cover, " except ", strings.Join(words, " and ")), " except ")
}

func shortPrefix(p netip.Prefix) string {
	if p.IsSingleIP() {
		return p.Addr().String()
	}
	return p.String()
}

// halves cuts a prefix in two, and returns how many of the prefixes within it lie in the lower half.
func halves(cover netip.Prefix, within []netip.Prefix) (low, high netip.Prefix, split int) {
	octets := cover.Addr().AsSlice()
	octets[cover.Bits()/8] |= 0x80 >> (cover.Bits() % 8)
	middle, _ := netip.AddrFromSlice(octets)
	split, _ = slices.BinarySearchFunc(within, middle, func(p netip.Prefix, addr netip.Addr) int { return p.Addr().Compare(addr) })
	return netip.PrefixFrom(cover.Addr(), cover.Bits()+1), netip.PrefixFrom(middle, cover.Bits()+1), split
}

// appendHoles appends the parts of cover that the prefixes within it leave out, up to some number.
func appendHoles(holes []netip.Prefix, cover netip.Prefix, within []netip.Prefix, most int) []netip.Prefix {
	switch {
	case len(holes) >= most || len(within) > 0 && within[0].Bits() <= cover.Bits():
		return holes
	case len(within) == 0:
		return append(holes, cover)
	}
	low, high, split := halves(cover, within)
	return appendHoles(appendHoles(holes, low, within[:split], most), high, within[split:], most)
}
