package model

import "github.com/med/med/internal/packet/flow"

// Nearly every rule is plain, and is saved as a few words: gob takes a slice of those several times as
// fast as structs, and an import writes many checkpoints a second.

func isPlain(r *Rule) bool {
	return r.Expiry == nil && r.IdleTimeout|r.HardTimeout == 0 && r.Uncertain == "" && len(r.Match.Opaque) == 0
}

// The words of a plain rule, and of each term that follows them.
const plainWords, termWords = 5, 3

func appendPlain(words []uint64, r *Rule, program int) []uint64 {
	small := uint64(r.Importance)<<48 | uint64(r.Flags)<<32 | uint64(r.Priority)<<16 | uint64(r.Table)<<8 | uint64(len(r.Match.Terms))<<1
	if r.Older {
		small |= 1
	}
	words = append(words, small, uint64(program)<<32|uint64(r.Origin.XID), r.Cookie, r.Origin.Event, uint64(r.Origin.Time.UnixNano()))
	for _, t := range r.Match.Terms {
		words = append(words, uint64(t.Word), t.Value, t.Mask)
	}
	return words
}

// cutPlain reads the first rule of words, and returns the rest, or nil if they hold none.
func cutPlain(words []uint64, saved *savedRule) []uint64 {
	small := words[0]
	terms := make([]flow.Term, uint8(small)>>1)
	if len(words) < plainWords+termWords*len(terms) {
		return nil
	}
	*saved = savedRule{
		Rule: flow.Rule{
			Importance: uint16(small >> 48), Flags: flow.RuleFlags(small >> 32), Priority: uint16(small >> 16), Table: uint8(small >> 8),
			Cookie: words[2], Match: flow.Match{Terms: terms},
		},
		Older: small&1 != 0, Program: int(words[1] >> 32), XID: uint32(words[1]), Event: words[3], Time: int64(words[4]),
	}
	words = words[plainWords:]
	for i := range terms {
		terms[i], words = flow.Term{Word: int(words[0]), Value: words[1], Mask: words[2]}, words[termWords:]
	}
	return words
}
