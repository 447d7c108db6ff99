package graph

import (
	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// A Relay plays what lies around the nodes of a network, such as the hosts that answer packets.
type Relay interface {
	// Revise returns the exits of the step that the engine has just taken at a place, with what becomes
	// of their packets beyond the node. It may change the exits and add to the list.
	Revise(at step.Place, exits []*step.Exit) []*step.Exit
	// Widens reports whether the vertex beyond an exit is to be taken as reached by all packets. That
	// changes no answer, and lets the ports of a node work with the same sets.
	Widens(*step.Exit) bool
}

// NewRelayed makes g a live graph of the packets of a domain, which ShowFrom puts in. Its variables
// always tell what those packets entered with. With inline, a step hands packets over only where the
// switch recirculates them, which is quicker where few packets share their shape.
func NewRelayed(g *Graph, e *engine.Engine, domain bdd.Set, relay Relay, inline bool) *Live {
	g.Generalising = step.Nothing
	l := newLive(g, e)
	l.domain, g.relay, g.alwaysInline = domain, relay, symbolic.Truth(inline)
	l.meetNodes()
	return l
}

// Within tells a new graph that every packet which it will look up lies in some scopes. Those must test only
// bits that no rule rewrites.
func (l *Live) Within(scopes []flow.Match) { l.memory.Tables.Domain = scopes }

// VertexAt returns the vertex of the packets that come in at a port with one shape.
func (l *Live) VertexAt(at step.Place) *Vertex {
	at.Packet = l.KeepShape(at.Packet)
	key := vertexKey{Place: at}
	v := l.places[key]
	if v == nil {
		v = l.add(key, nil)
		pool.Put(&l.places, key, v)
	}
	return v
}

// ShowFrom makes the view of some packets of the domain, each from the vertex at its index.
func (l *Live) ShowFrom(starts []*Vertex, packets []bdd.Set) {
	l.past, l.seeds = false, l.seeds[:0]
	for i, v := range starts {
		l.seeds = append(l.seeds, seed{v, packets[i]})
	}
	l.follow(l.seeds)
}

// Upstream returns the vertices from which packets have gone to a step that the last update changed.
func (l *Live) Upstream() map[*Vertex]bool {
	found := map[*Vertex]bool{}
	var climb func(v *Vertex)
	climb = func(v *Vertex) {
		if found[v] {
			return
		}
		found[v] = true
		for _, caller := range v.callers {
			for _, earlier := range caller.vertices {
				climb(earlier)
			}
		}
	}
	for _, s := range l.changed {
		for _, v := range s.vertices {
			if s.covered == bdd.Empty || l.Sets.Meets(s.changed, v.seen) {
				climb(v)
			}
		}
	}
	return found
}

// Places returns how many vertices the graph holds.
func (l *Live) Places() int { return len(l.places) }

// relayedTransfer is transferOf for a graph with a Relay.
func (g *Graph) relayedTransfer(x *step.Exit) transfer {
	if g.relay.Widens(x) {
		return transfer{x.May, g.cube(&symbolic.Untouched.Free), g.live.domain}
	}
	return transfer{x.May, bdd.Full, bdd.Full}
}
