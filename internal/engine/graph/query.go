package graph

import (
	"iter"
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/model"
)

// An Answer gives a set of packets for each vertex of a Graph, by its Index. It says nothing of
// packets outside the vertex's Reach.
type Answer []bdd.Set

// A Goal picks edges, mostly by their End. The packets that take one have reached the goal.
type Goal func(*Vertex, *step.Exit) bool

// Arrival is the Goal of getting where a packet is meant to.
func Arrival(_ *Vertex, x *step.Exit) bool { return x.Arrives() }

// solve finds the least or the greatest Answer in which each vertex has what eval gives it.
func (g *Graph) solve(initial bdd.Set, eval func(*Vertex, Answer) bdd.Set) Answer {
	answer := make(Answer, len(g.Vertices))
	if initial != bdd.Empty {
		for i := range answer {
			answer[i] = initial
		}
	}
	for changed := true; changed; {
		changed = false
		for _, v := range g.order {
			if set := eval(v, answer); set != answer[v.Index] {
				answer[v.Index], changed = set, g.cyclic
			}
		}
	}
	return answer
}

// Possibly returns the packets of which, for some choice, some copy reaches the goal.
// Copies that get to a vertex which avoid picks, if that is not nil, count no further.
func (g *Graph) Possibly(goal Goal, avoid func(*Vertex) bool) Answer {
	return g.solve(bdd.Empty, func(v *Vertex, answer Answer) bdd.Set {
		set := bdd.Empty
		if avoid != nil && avoid(v) {
			return set
		}
		for _, edge := range v.Edges {
			if goal(v, edge.Exit) {
				set = g.Sets.Or(set, edge.May)
			} else if edge.To != nil {
				set = g.Sets.Or(set, g.Sets.And(edge.May, g.beyond(edge, answer)))
			}
		}
		return set
	})
}

// Reaching returns the packets of set that can get to a vertex.
func (g *Graph) Reaching(target *Vertex, set bdd.Set) Answer {
	return g.solve(bdd.Empty, func(v *Vertex, answer Answer) bdd.Set {
		if v == target {
			return set
		}
		return g.onward(v, answer)
	})
}

// onward returns the packets that can go on from v to a vertex that has them in answer.
func (g *Graph) onward(v *Vertex, answer Answer) bdd.Set {
	set := bdd.Empty
	for _, edge := range v.Edges {
		if edge.To != nil {
			set = g.Sets.Or(set, g.Sets.And(edge.May, g.beyond(edge, answer)))
		}
	}
	return set
}

// Surely returns the packets of which, for every choice, some copy reaches the goal.
func (g *Graph) Surely(goal Goal) Answer { return g.forEveryChoice(bdd.Empty, goal) }

// SurelyOrLooping is Surely, where a copy that loops for ever counts too.
func (g *Graph) SurelyOrLooping(goal Goal) Answer { return g.forEveryChoice(bdd.Full, goal) }

func (g *Graph) forEveryChoice(initial bdd.Set, goal Goal) Answer {
	return g.solve(initial, func(v *Vertex, answer Answer) bdd.Set {
		set := bdd.Empty
		for _, edge := range v.Edges {
			if goal(v, edge.Exit) {
				set = g.Sets.Or(set, edge.When)
			} else if edge.To != nil {
				set = g.Sets.Or(set, g.Sets.And(edge.When, g.beyond(edge, answer)))
			}
		}
		return g.Sets.Always(set, symbolic.FirstChoice)
	})
}

// Looping returns the packets of which, for some choice, some copy loops, or nil if none does.
func (g *Graph) Looping() Answer {
	if !g.cyclic {
		return nil
	}
	answer := g.solve(bdd.Full, g.onward)
	if !slices.ContainsFunc(g.Starts, func(v *Vertex) bool { return g.Sets.Meets(answer[v.Index], v.Reach) }) {
		return nil
	}
	return answer
}

// Outliving returns the packets that can get through at least ttl nodes that lower their TTL, without
// looping. It is nil if none can. looping is what Looping gave.
func (g *Graph) Outliving(ttl int, looping Answer) Answer {
	ages := func(v *Vertex) bool {
		return !v.Resume.Active && (v.Node.Router != nil && v.Port != facts.OwnPackets || v.Packet.Aged)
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
	var taken []bdd.Set
	for !slices.Contains(path, v) {
		edge := v.Edges[slices.IndexFunc(v.Edges, func(edge Edge) bool {
			return edge.To != nil && g.Sets.Holds(edge.May, packet) && g.Sets.Holds(g.beyond(edge, looping), packet)
		})]
		if edge.Binds != bdd.Empty {
			packet = append(packet, g.Sets.Least(edge.Binds)...)
			slices.Sort(packet)
		}
		path, taken, v = append(path, v), append(taken, edge.May), edge.To
	}
	first, round := slices.Index(path, v), bdd.Full
	for _, may := range taken[first:] {
		round = g.Sets.And(round, may)
	}
	return path[first:], round
}

// Flow returns the packets that can get to each vertex, when those of from are put in.
func (g *Graph) Flow(from Answer) Answer {
	flow := slices.Clone(from)
	for changed := true; changed; {
		changed = false
		for _, v := range slices.Backward(g.order) {
			if flow[v.Index] == bdd.Empty {
				continue
			}
			for _, edge := range v.Edges {
				if edge.To == nil {
					continue
				}
				if set := g.Sets.Or(flow[edge.To.Index], g.across(edge, flow[v.Index])); set != flow[edge.To.Index] {
					flow[edge.To.Index], changed = set, g.cyclic
				}
			}
		}
	}
	return flow
}

// Ends yields each exit that ends a path of the packets in flow, or with a nil flow of any packet.
func (g *Graph) Ends(flow Answer, which Goal) iter.Seq2[*Vertex, *step.Exit] {
	return func(yield func(*Vertex, *step.Exit) bool) {
		for _, v := range g.Vertices {
			here := v.Reach
			if flow != nil {
				here = flow[v.Index]
			}
			for _, edge := range v.Edges {
				if edge.Why != step.GoesOn && which(v, edge.Exit) && g.Sets.Meets(here, edge.May) && !yield(v, edge.Exit) {
					return
				}
			}
		}
	}
}

// HasEnd reports whether some packet's path ends as a goal picks.
func (g *Graph) HasEnd(which Goal) bool {
	for range g.Ends(nil, which) {
		return true
	}
	return false
}

// HasTie reports whether some packet meets a tie.
func (g *Graph) HasTie() bool {
	for range g.Ties() {
		return true
	}
	return false
}

// A Tie is an overlap of rules of equal priority that some packets reach.
type Tie struct {
	Vertex *Vertex
	Rule   *model.Rule // it yields where Var is set
	Var    bdd.Var
	Set    bdd.Set
}

// Harmless reports whether the tie makes no difference even within its step.
func (g *Graph) Harmless(t Tie) bool {
	return !slices.ContainsFunc(t.Vertex.Edges, func(edge Edge) bool {
		return g.Sets.Given(edge.May, t.Var, false) != g.Sets.Given(edge.May, t.Var, true)
	})
}

// Ties yields each tie.
func (g *Graph) Ties() iter.Seq[Tie] {
	return func(yield func(Tie) bool) {
		for _, v := range g.Vertices {
			for _, t := range v.ties {
				if set := g.Sets.And(t.Set, v.Reach); set != bdd.Empty && !yield(Tie{v, t.Rule, t.V, set}) {
					return
				}
			}
		}
	}
}

// ForKnownHosts returns the packets of the graph's scope that enter with a known host's IP address,
// or with its MAC address.
func (g *Graph) ForKnownHosts(ip, mac bool) bdd.Set {
	set := bdd.Empty
	for by, wanted := range [...]bool{facts.ByIP: ip, facts.ByMAC: mac} {
		if wanted && g.arriving[0] != nil {
			set = g.Sets.Or(set, g.ForHosts(g.arriving[0], facts.Address(by)))
		}
	}
	return set
}
