package graph

import (
	"slices"

	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
)

// Counted hops are of rough sets, so most packets that seem to go far do not loop. Some would, but cannot
// get to their cycle: OVN has one for each address of a source NAT. Only the exact sets tell.

// cycles is what a Live graph that counts hops knows of packets that can loop.
type cycles struct {
	// doomed holds, for each step, the packets that can loop from there, and maybe some that once could.
	doomed map[*keptStep]bdd.Set
	// climbing holds the steps that may lead to more of those than doomed says.
	climbing []*keptStep
	// entered says that doomed has packets at some entry.
	entered bool
}

// mayLoop reports whether some packet from an entry can loop since the last Extend, or could before. It changes the view.
func (l *Live) mayLoop() bool {
	entered := l.entered
	if entered { // it may have ended
		l.doomed, l.climbing, l.deep = nil, l.climbing[:0], l.deep[:0]
		for _, node := range l.nodes {
			for _, s := range node.steps {
				for _, v := range s.vertices {
					if deepAt(v) != bdd.Empty {
						l.deep = append(l.deep, seed{v, deepAt(v)})
					}
				}
			}
		}
	}
	if len(l.deep) > 0 {
		l.past = false
		l.show(l.deep)
		for i, set := range l.loopingAnywhere() {
			l.doom(l.Vertices[i].step, l.Sets.And(set, l.Vertices[i].Reach))
		}
	}
	for i := 0; i < len(l.climbing); i++ {
		s, set := l.climbing[i], bdd.Empty
		for _, edge := range s.edges {
			if edge.To != nil && l.doomed[edge.To.step] != bdd.Empty {
				set = l.Sets.Or(set, l.Sets.And(edge.May, l.before(edge, l.doomed[edge.To.step])))
			}
		}
		l.doom(s, set)
	}
	l.climbing = l.climbing[:0]
	l.entered = slices.ContainsFunc(l.entries, func(v *Vertex) bool { return l.Sets.Meets(l.doomed[v.step], l.Possible()) })
	return entered || l.entered
}

// doom notes that some packets can loop from a step.
func (l *Live) doom(s *keptStep, packets bdd.Set) {
	if packets = l.Sets.Or(l.doomed[s], l.Sets.Sometimes(packets, symbolic.FirstWorld)); packets == l.doomed[s] {
		return
	}
	pool.Put(&l.doomed, s, packets)
	for _, v := range s.vertices {
		if l.Sets.Meets(packets, v.seen) {
			l.climbing = append(l.climbing, v.callers...)
		}
	}
}
