package loss

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/verdict"
)

// evidence counts the sampled packets that met each of a check's findings.
type evidence struct {
	byID map[string]*tally
	// coming holds the findings that no sample has reached yet, and current those that no sample has passed.
	coming, current []*tally
	sorted          bool
}

type tally struct {
	verdict.Finding
	match flow.Match
	met   verdict.Sampled
}

func keyOf(f *verdict.Finding) string { return cmp.Or(f.ID, verdict.IDOf(f)) }

// watch takes a finding that is new, or has changed.
func (v *evidence) watch(f verdict.Finding) {
	t := v.byID[keyOf(&f)]
	if t == nil {
		if t = new(tally); v.byID == nil {
			v.byID = map[string]*tally{}
		}
		v.byID[keyOf(&f)], v.coming, v.sorted = t, append(v.coming, t), false
	}
	t.Finding = f
}

func (v *evidence) attach(f *verdict.Finding) {
	if t := v.byID[keyOf(f)]; t != nil {
		f.Sampled = new(t.met)
	}
}

// explains reports whether the check has a finding for a loss that was measured.
func (v *evidence) explains(f *verdict.Finding) bool {
	for _, t := range v.byID {
		if sameLoss(&t.Finding, f) {
			return true
		}
	}
	return false
}

// count takes an arrival, while the model is as it was then. A packet with a journey counts once it is
// bound for a finding or has come to its nodes. Any other counts where it enters the network, if it may be.
func (v *evidence) count(o *oracle, s *sighting, j *journey) {
	if !v.sorted {
		slices.SortFunc(v.coming, func(a, b *tally) int { return a.From.Compare(b.From) })
		v.sorted = true
	}
	for ; len(v.coming) > 0 && v.coming[0].From.UnixNano() <= s.at; v.coming = v.coming[1:] {
		t := v.coming[0]
		t.match, _ = ofctl.ParseMatch(t.Match, nil) // one that is in other words narrows nothing
		v.current = append(v.current, t)
	}
	v.current = slices.DeleteFunc(v.current, func(t *tally) bool { return t.Until != nil && t.Until.UnixNano() < s.at })
	if len(v.current) == 0 || j == nil && s.node.Wires[s.number] != nil || j != nil && j.tunnel && j.older != nil {
		return
	}
	header, err := frame.Parse(s.frame)
	tuple, _ := header.FiveTuple()
	for _, t := range v.current {
		if err != nil || !t.concerns(tuple.Destination.Addr(), &header) || j != nil && slices.Contains(j.met, t) {
			continue
		}
		fates := o.fatesOf(s, &header)
		bound := !slices.ContainsFunc(fates, func(f fate) bool { return !t.meets(f) })
		if slices.ContainsFunc(fates, t.meets) && (bound || j == nil || slices.Contains(t.Nodes, s.node.Name)) {
			if t.met.Samples, t.met.Packets = t.met.Samples+1, t.met.Packets+int64(s.rate); j != nil {
				j.met = append(j.met, t)
			}
		}
	}
}

func (t *tally) concerns(destination netip.Addr, header *flow.Header) bool {
	if destination.IsValid() && len(t.Destinations) > 0 {
		i, _ := slices.BinarySearchFunc(t.Destinations, destination.Next(), func(p netip.Prefix, a netip.Addr) int { return p.Addr().Compare(a) })
		if i == 0 || !t.Destinations[i-1].Contains(destination) {
			return false
		}
	}
	return t.match.Holds(header)
}

// meets reports whether a path ends at the finding or, for a kind that may deliver it, goes by there.
func (t *tally) meets(f fate) bool {
	nodes := f.nodes
	if t.Kind == verdict.KindLoop || t.Kind == verdict.KindBlackhole || t.Kind == verdict.KindBlocked {
		if nodes = nodes[len(nodes)-1:]; f.arrives {
			return false
		}
	}
	return slices.ContainsFunc(nodes, func(name string) bool { return slices.Contains(t.Nodes, name) })
}
