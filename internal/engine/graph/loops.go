package graph

import (
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
)

// Looping returns the packets of which, for some choice, some copy loops, or nil if none does.
func (g *Graph) Looping() Answer {
	answer := g.loopingAnywhere()
	if answer == nil || !slices.ContainsFunc(g.Starts, func(v *Vertex) bool { return g.Sets.Meets(answer[v.Index], v.Reach) }) {
		return nil
	}
	return answer
}

// loopingAnywhere is Looping, even if none of those packets comes from a start.
func (g *Graph) loopingAnywhere() Answer {
	if !g.cyclic {
		return nil
	} else if !g.nests {
		return g.solve(bdd.Full, g.onward)
	}
	circling := g.circling()
	if circling == nil {
		return nil
	}
	return g.solve(bdd.Empty, func(v *Vertex, answer Answer) bdd.Set {
		return g.Sets.Or(circling[v.Index], g.onward(v, answer))
	})
}

// circling returns the looping packets among those that have come far, or nil if there are none.
func (g *Graph) circling() Answer {
	answer := slices.Clone(g.farCome())
	for changed := answer != nil; changed; {
		changed = false
		for _, v := range g.order {
			if was := answer[v.Index]; was != bdd.Empty {
				answer[v.Index] = g.Sets.And(was, g.onward(v, answer))
				changed = changed || answer[v.Index] != was
			}
		}
	}
	return answer.orNil()
}

// Outliving returns the packets that can get through at least ttl nodes that lower their TTL, without
// looping. It is nil if none can. looping is what Looping gave.
func (g *Graph) Outliving(ttl int, looping Answer) Answer {
	ages := func(v *Vertex) bool {
		return !v.Resume.Active && !v.gathers && (v.Node.Router != nil && v.Port != facts.OwnPackets || v.Packet.Aged)
	}
	longest := make([]int, len(g.Vertices))
	for _, v := range g.order {
		for _, edge := range v.Edges {
			if edge.To != nil {
				longest[v.Index] = max(longest[v.Index], longest[edge.To.Index])
			}
		}
		longest[v.Index] += int(symbolic.Truth(ages(v)))
	}
	if len(longest) == 0 || slices.Max(longest) < ttl {
		return nil
	}
	// answer holds those that get through as many such nodes as there have been rounds.
	answer := g.solve(bdd.Full, func(v *Vertex, _ Answer) bdd.Set {
		if looping == nil {
			return bdd.Full
		}
		return g.Sets.Not(looping[v.Index])
	})
	finite := answer
	for round := range ttl {
		fewer := answer
		answer = g.solve(bdd.Empty, func(v *Vertex, answer Answer) bdd.Set {
			switch {
			case !ages(v):
				return g.Sets.And(finite[v.Index], g.onward(v, answer))
			case round == 0:
				return finite[v.Index]
			}
			return g.Sets.And(finite[v.Index], g.onward(v, fewer))
		})
		if !slices.ContainsFunc(g.Starts, func(v *Vertex) bool { return answer[v.Index] != bdd.Empty }) {
			return nil
		}
	}
	return answer
}

// Cycle returns the vertices of a cycle that the least packet of set can go round from v, and all
// the packets that can go round it from its first vertex. set must be a part of looping at v, and not empty.
func (g *Graph) Cycle(v *Vertex, set bdd.Set, looping Answer) ([]*Vertex, bdd.Set) {
	packet := g.Sets.Least(set)
	var path []*Vertex
	var packets [][]bdd.Var
	var taken []Edge
	for {
		for first, earlier := range path {
			if earlier == v && slices.Equal(packets[first], packet) {
				round := bdd.Full
				for _, edge := range slices.Backward(taken[first:]) {
					round = g.Sets.And(edge.May, g.before(edge, round))
				}
				return path[first:], round
			}
		}
		edge := v.Edges[slices.IndexFunc(v.Edges, func(edge Edge) bool {
			return edge.To != nil && g.Sets.Holds(edge.May, packet) && g.Sets.Holds(g.beyond(edge, looping), packet)
		})]
		path, packets, taken = append(path, v), append(packets, packet), append(taken, edge)
		v, packet = edge.To, edge.Assigns.After(g.Sets, packet)
	}
}
