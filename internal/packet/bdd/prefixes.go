package bdd

import (
	"math"
	"math/bits"
)

// A Bid asks for the strings of a cube. Of the bids for a string, the highest Rank wins.
type Bid struct {
	Cube
	Rank int32
	// Item is the caller's. Bids with one Label win together.
	Item  int32
	Label uint64
}

// A Share is what the bids of one label have won. Item is that of one of them.
type Share struct {
	Label uint64
	Item  int32
	Set   Set
}

// Unclaimed labels the Share of the strings that no bid is for.
const Unclaimed = math.MaxUint64

// Divide appends to shares who wins what, in order of label, for bids on the 64 variables from first.
// It walks their trie once, where set operations would walk it several times for each rank. It
// declines unless the cubes are prefixes, and where two labels draw. It reorders the bids.
func (s *Space) Divide(shares []Share, first Var, bids []Bid) (_ []Share, ok bool) {
	var tested uint64
	for i := range bids {
		tested |= bids[i].Mask
	}
	for i := range bids {
		if mask := bids[i].Mask; bits.Len64(tested&^mask) > bits.TrailingZeros64(mask) {
			return shares, false
		}
	}
	d := division{Space: s, first: first, shares: shares}
	d.divide(bids, tested, Bid{Rank: math.MinInt32, Label: Unclaimed})
	if d.drawn {
		return d.shares[:len(shares)], false
	}
	return d.shares, true
}

type division struct {
	*Space
	first  Var
	shares []Share // a stack of results
	drawn  bool
}

// divide pushes the shares of the bits of open, for bids that agree on the others. best wins the rest.
func (d *division) divide(bids []Bid, open uint64, best Bid) {
	shared, ones, zeros := open, uint64(0), uint64(0)
	for i := 0; i < len(bids); {
		b := &bids[i]
		if b.Mask&open != 0 {
			shared, ones, zeros, i = shared&b.Mask, ones|b.Value, zeros|^b.Value, i+1
			continue
		}
		d.drawn = d.drawn || b.Rank == best.Rank && b.Label != best.Label
		if b.Rank > best.Rank {
			best = *b
		}
		*b, bids = bids[len(bids)-1], bids[:len(bids)-1]
	}
	if len(bids) == 0 || d.drawn {
		d.shares = append(d.shares, Share{best.Label, best.Item, Full})
		return
	}

	low := len(d.shares)
	lower := uint64(1)<<bits.Len64(open&(^shared|ones&zeros)) - 1
	if run := open &^ lower; run != 0 {
		d.shares = append(d.shares, Share{best.Label, best.Item, Full})
		d.divide(bids, open&lower, best)
		d.join(low, low+1, ones, run)
		return
	}
	bit, cleared := lower&^(lower>>1), 0
	for i := range bids {
		if bids[i].Value&bit == 0 {
			bids[i], bids[cleared] = bids[cleared], bids[i]
			cleared++
		}
	}
	d.divide(bids[:cleared], open&^bit, best)
	high := len(d.shares)
	d.divide(bids[cleared:], open&^bit, best)
	d.join(low, high, bit, bit)
}

// join replaces the two results on top of the stack by one. The upper, from same on, is for the
// strings whose masked bits have the value, and the one from other on is for the rest.
func (d *division) join(other, same int, value, mask uint64) {
	end := len(d.shares)
	for i, j := other, same; i < same || j < end; {
		var share Share
		failing, meeting := Empty, Empty
		takeOther := i < same && (j == end || d.shares[i].Label <= d.shares[j].Label)
		if j < end && (i == same || d.shares[j].Label <= d.shares[i].Label) {
			share, meeting, j = d.shares[j], d.shares[j].Set, j+1
		}
		if takeOther {
			share, failing, i = d.shares[i], d.shares[i].Set, i+1
		}
		share.Set = d.compare(d.first, value, mask, meeting, failing)
		d.shares = append(d.shares, share)
	}
	d.shares = append(d.shares[:other], d.shares[end:]...)
}
