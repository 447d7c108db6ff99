package graph

import (
	"iter"
	"slices"

	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/bdd"
)

// In a virtual network nearly every step leads to every other, so a view from a changed step costs as
// much as one of everything. There the live graph keeps, for each vertex, the packets that may get to it
// after each number of hops. An update adds only what is new to those, which is mostly little, and a loop
// shows as packets that have taken more hops than any way has.

// deepest is the number of hops at which counting stops.
const deepest = farHops

// depths is what a Live graph keeps to count hops.
type depths struct {
	counting bool
	// due holds, by their hops, the packets that are yet to be added to their vertices.
	due [deepest + 1][]seed
	// inlined holds the steps whose edges have changed although their packets fare as before.
	inlined []*keptStep
	// deep holds the packets that the last update sent on although they had taken the most hops.
	deep []seed
	// hazard picks the ends that Extend reports, and suspect says that it has met one.
	hazard  Goal
	suspect bool
	cycles
}

// Counts reports whether the network has virtual switches, so that each Update must be followed by Extend.
func (l *Live) Counts() bool { return l.counting || slices.ContainsFunc(l.Network.Nodes, l.Virtual) }

// Extend follows the packets that the last update sends where they have not been. It reports whether the
// update may have to do with a loop, or has made packets join those that are watched, or meet an end that
// hazard picks. It changes the view.
func (l *Live) Extend(hazard Goal) bool {
	l.takeEngine()
	l.hazard, l.suspect, l.deep = hazard, false, l.deep[:0]
	possible := l.Sets.And(l.domain, l.Possible())
	if !l.counting {
		l.counting = true
		for _, v := range l.entries {
			l.due[0] = append(l.due[0], seed{v, possible})
		}
	}
	for _, s := range l.changed {
		if len(l.doomed) > 0 {
			l.climbing = append(l.climbing, s)
		}
		if s.at.gathers {
			l.due[0] = append(l.due[0], seed{s.at, possible})
		}
		l.redirect(s, s.changed)
	}
	for _, s := range l.inlined {
		l.redirect(s, s.inline)
	}
	l.inlined = l.inlined[:0]
	for hops := range l.due {
		if hops == deepest {
			l.deep = append(l.deep, l.due[hops]...)
		}
		for len(l.due[hops]) > 0 || len(l.queue) > 0 {
			for _, s := range l.due[hops] {
				if s.at.due = l.Sets.Or(s.at.due, s.packets); !s.at.queued {
					s.at.queued = true
					l.queue.push(uint64(s.at.stage()), s.at)
				}
			}
			l.due[hops] = l.due[hops][:0]
			l.arrive(l.queue.pop(), hops)
		}
	}
	return l.mayLoop() || l.suspect
}

// ChangedTies yields the ties in virtual switches whose packets the last update has changed the way of.
func (l *Live) ChangedTies() iter.Seq[Tie] {
	return func(yield func(Tie) bool) {
		for _, s := range l.changed {
			for i := 0; i < len(s.ties) && l.Virtual(s.at.Node); i++ {
				t := s.ties[i]
				set := l.Sets.And(l.Sets.And(l.Sets.And(t.Set, s.changed), s.at.seen), l.Possible())
				if set != bdd.Empty && !yield(Tie{s.at, t.Rule, t.V, set}) {
					return
				}
			}
		}
	}
}

// deepAt returns the packets that may get to a vertex after the most hops.
func deepAt(v *Vertex) bdd.Set {
	if len(v.after) > deepest {
		return v.after[deepest]
	}
	return bdd.Empty
}

// redirect passes on again those of some packets that have come to a step.
func (l *Live) redirect(s *keptStep, packets bdd.Set) {
	var edges []*Edge
	for i := range s.edges {
		if l.Sets.Meets(s.edges[i].May, packets) {
			edges = append(edges, &s.edges[i])
		}
	}
	for _, v := range s.vertices {
		for hops, set := range v.after {
			for i := 0; i < len(edges) && set != bdd.Empty; i++ {
				if edge := edges[i]; l.Sets.Meets(l.Sets.And(edge.May, packets), set) {
					l.pass(v, edge, set, hops)
				}
			}
		}
	}
}

// arrive adds the packets that are due at a vertex, and passes on those that are new.
func (l *Live) arrive(v *Vertex, hops int) {
	set := v.due
	v.due, v.queued = bdd.Empty, false
	for len(v.after) <= hops {
		v.after = append(v.after, bdd.Empty)
	}
	// Those with the most hops stand for any with fewer.
	if set = l.Sets.Minus(l.Sets.Minus(set, deepAt(v)), v.after[hops]); set == bdd.Empty {
		return
	}
	v.after[hops] = l.Sets.Or(v.after[hops], set)
	if v.step == nil || !l.Sets.Covers(v.seen, set) {
		l.cover(v, set)
		v.seen = l.Sets.Or(v.seen, set)
	}
	if l.doomed[v.step] != bdd.Empty {
		l.climbing = append(l.climbing, v.callers...)
	}
	for i := range v.step.edges {
		l.pass(v, &v.step.edges[i], set, hops)
	}
}

// pass sends those of some packets that take an edge to its end.
func (l *Live) pass(v *Vertex, edge *Edge, set bdd.Set, hops int) {
	if edge.Why != step.GoesOn {
		l.suspect = l.suspect || (Fails(v, edge.Exit) || l.hazard != nil && l.hazard(v, edge.Exit)) && l.Sets.Meets(set, edge.May)
		return
	}
	if !l.linked(v, edge, set) {
		return
	}
	if set = l.across(*edge, set); set == bdd.Empty {
		return
	}
	l.suspect = l.suspect || l.Sets.Meets(set, edge.To.watched)
	if l.doomed[edge.To.step] != bdd.Empty {
		l.climbing = append(l.climbing, v.step)
	}
	if edge.isHop(v) {
		hops = min(hops+1, deepest)
	}
	l.due[hops] = append(l.due[hops], seed{edge.To, set})
}
