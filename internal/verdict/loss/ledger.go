package loss

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/network"
)

// A ledger keeps the episodes, and makes findings of them.
type ledger struct {
	net  *model.Network
	tell func(verdict.Finding)

	// open holds the episodes that are not over, and shown the significant ones whose finding is not.
	open, shown []*episode
	opened      int
	// told holds the findings that are open, and done those that are over.
	told, done []verdict.Finding
	// coarse holds the findings from counters.
	coarse []verdict.Finding
	// compared holds the pairs of machines that have both seen some packet, so that their clocks agree.
	compared map[[2]string]bool
	lookAt   int64
}

func (l *ledger) passed(p *passage, flow network.Flow) {
	s := p.segment()
	s.samples, s.slowest = s.samples+1, max(s.slowest, p.to.at-p.from.at, p.from.at-p.to.at)
	if a, b := p.from.node.machine, p.to.node.machine; a != b {
		if l.compared == nil {
			l.compared = map[[2]string]bool{}
		}
		l.compared[[2]string{min(a, b), max(a, b)}] = true
	}
	for _, e := range slices.Backward(s.episodes) {
		if !p.from.leaving && !slices.Contains(e.way.next, p.to.point) {
			continue
		}
		if e.pass(flow, p.to.port); !e.significant && e.of+e.passes > passesPerLoss*e.lost {
			l.end(e)
		}
	}
}

func (l *ledger) lost(p *passage, flow, inner network.Flow) {
	s := p.segment()
	s.samples++
	i := slices.IndexFunc(s.episodes, func(e *episode) bool { return slices.Equal(e.way.next, p.way.next) })
	if i < 0 {
		e := &episode{segment: s, first: *p.from, way: p.way, flows: map[network.Flow]*flowCount{}, hurt: map[network.Flow]bool{}}
		i, s.episodes, l.open = len(s.episodes), append(s.episodes, e), append(l.open, e)
	}
	e := s.episodes[i]
	e.lose(p, flow, inner)
	if !e.significant && e.chance() < significance {
		l.opened++
		e.significant, e.order, l.shown = true, l.opened, append(l.shown, e)
		l.report()
	} else if e.significant && bits.OnesCount64(uint64(e.lost)) == 1 {
		l.report()
	}
}

func (l *ledger) end(e *episode) {
	is := func(other *episode) bool { return other == e }
	e.over, e.since, e.segment.episodes, l.open = true, nil, slices.DeleteFunc(e.segment.episodes, is), slices.DeleteFunc(l.open, is)
	if e.significant {
		l.report()
	}
}

// advance says that all packets up to a time are judged.
func (l *ledger) advance(now int64) {
	if now < l.lookAt {
		return
	}
	l.lookAt = now + second
	for _, e := range slices.Backward(l.open) {
		if quiet := now - e.last; quiet > idleEnough || quiet > quietEnough && e.significant && e.mended() {
			l.end(e)
		}
	}
}

func (l *ledger) finish(now int64) {
	for _, e := range slices.Backward(l.open) {
		if now-e.last > second && e.mended() {
			l.end(e)
		}
	}
	l.report()
}

// An incident is the episodes of one place and time, such as both directions of a link.
type incident struct {
	nodes    []string
	episodes []*episode
}

// incidents groups the episodes that are shown. Those that name a link come first, so that one that
// names only its node can join them.
func (l *ledger) incidents() (all []*incident) {
	var alone []*incident
	for _, e := range l.shown {
		nodes, _ := e.nodes()
		alone = append(alone, &incident{nodes, []*episode{e}})
	}
	slices.SortStableFunc(alone, func(a, b *incident) int { return cmp.Compare(len(b.nodes), len(a.nodes)) })
	for _, next := range alone {
		if !slices.ContainsFunc(all, func(in *incident) bool { return in.absorb(next) }) {
			all = append(all, next)
		}
	}
	return all
}

func (in *incident) absorb(next *incident) bool {
	e := next.episodes[0]
	meets := func(other *episode) bool {
		return (!other.over || other.last+patience >= e.first.at) && (!e.over || e.last+patience >= other.first.at)
	}
	sameInside := func(other *episode) bool { return other.insideOne() && other.first.node == e.first.node }
	switch {
	case !slices.ContainsFunc(in.episodes, meets):
		return false
	case slices.Equal(in.nodes, next.nodes), len(next.nodes) == 1 && len(e.way.next) > 1 && slices.Contains(in.nodes, next.nodes[0]):
	case e.insideOne() && slices.ContainsFunc(in.episodes, sameInside): // it loses packets for several ports
		in.nodes = []string{e.first.node.Name}
	default:
		return false
	}
	in.episodes = append(in.episodes, e)
	return true
}

// report brings the findings up to date with the episodes.
func (l *ledger) report() {
	var now []verdict.Finding
	for _, in := range l.incidents() {
		f := l.describe(in)
		eldest := slices.MinFunc(in.episodes, func(a, b *episode) int { return cmp.Compare(a.order, b.order) })
		f.ID = idOf(eldest.first.at, eldest.first.String())
		if now = append(now, f); f.Until != nil {
			l.done = append(l.done, f)
			l.shown = slices.DeleteFunc(l.shown, func(e *episode) bool { return slices.Contains(in.episodes, e) })
		}
	}
	for _, was := range l.told { // one that has become part of another
		if !slices.ContainsFunc(now, func(f verdict.Finding) bool { return f.ID == was.ID }) {
			was.Until = new(time.Unix(0, l.lookAt).UTC())
			l.tell(was)
		}
	}
	for _, f := range now {
		l.tell(f)
	}
	l.told = slices.DeleteFunc(now, func(f verdict.Finding) bool { return f.Until != nil })
}

func idOf(at int64, place string) string {
	return verdict.IDOf(&verdict.Finding{Kind: verdict.KindLoss, From: time.Unix(0, at), Reason: place})
}

// counted takes a finding from counters that has opened, grown or closed.
func (l *ledger) counted(f verdict.Finding) {
	if i := slices.IndexFunc(l.coarse, func(old verdict.Finding) bool { return old.ID == f.ID }); i >= 0 {
		l.coarse[i] = f
	} else if l.sampled(&f) {
		return
	} else {
		l.coarse = append(l.coarse, f)
	}
	l.tell(f)
}

// sampled reports whether samples show the same loss, which they do more exactly.
func (l *ledger) sampled(f *verdict.Finding) bool {
	return slices.ContainsFunc(slices.Concat(l.done, l.told), func(other verdict.Finding) bool { return sameLoss(f, &other) })
}

func (l *ledger) findings() []verdict.Finding {
	return slices.Concat(l.done, l.told, slices.DeleteFunc(slices.Clone(l.coarse), func(f verdict.Finding) bool { return l.sampled(&f) }))
}
