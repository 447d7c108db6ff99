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

// orNil returns nil for an Answer that has no packet.
func (a Answer) orNil() Answer {
	if !slices.ContainsFunc(a, func(set bdd.Set) bool { return set != bdd.Empty }) {
		return nil
	}
	return a
}

// A Goal picks edges, mostly by their End. The packets that take one have reached the goal.
type Goal func(*Vertex, *step.Exit) bool

// Arrival is the Goal of getting where a packet is meant to.
func Arrival(_ *Vertex, x *step.Exit) bool { return x.Arrives() }

// OutsideVirtual calls ask, whose questions do not look into virtual switches: a packet that gets to one
// counts as having reached any goal that it surely must, and none that it possibly can.
//
// What a virtual network delivers is judged by the connections of its hosts. To work it out for all packets,
// forged ones too, would cost a hundred times as much, and tell of losses that nobody has.
func (g *Graph) OutsideVirtual(ask func()) {
	defer func(was bool) { g.opaque = was }(g.opaque)
	g.opaque = len(g.Network.Hosts) > 0
	ask()
}

func (g *Graph) isOpaque(v *Vertex) bool { return g.opaque && g.Virtual(v.Node) }

// solve finds the least or the greatest Answer in which each vertex has what eval gives it.
func (g *Graph) solve(initial bdd.Set, eval func(*Vertex, Answer) bdd.Set) Answer {
	answer := make(Answer, len(g.Vertices))
	if initial != bdd.Empty {
		for i, v := range g.Vertices {
			if answer[i] = initial; g.live != nil {
				answer[i] = v.Reach
			}
		}
	}
	for changed := true; changed; {
		changed = false
		for _, v := range g.order {
			set := eval(v, answer)
			if initial != bdd.Empty && g.live != nil && g.cyclic {
				set = g.Sets.And(set, v.Reach) // so that it only shrinks
			}
			if set != answer[v.Index] {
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
		if avoid != nil && avoid(v) || g.isOpaque(v) {
			return bdd.Empty
		}
		return g.taking(v, goal, answer, func(x *step.Exit) bdd.Set { return x.May })
	})
}

// PossiblyAfter is Possibly, for the copies that have taken an edge which first picks on their way.
func (g *Graph) PossiblyAfter(first, goal Goal) Answer {
	rest := g.Possibly(goal, nil)
	return g.solve(bdd.Empty, func(v *Vertex, answer Answer) bdd.Set {
		if g.isOpaque(v) {
			return bdd.Empty
		}
		set := g.onward(v, answer)
		for _, edge := range v.Edges {
			if edge.To != nil && first(v, edge.Exit) {
				set = g.Sets.Or(set, g.Sets.And(edge.May, g.beyond(edge, rest)))
			}
		}
		return set
	})
}

// taking returns the packets that take an edge of v which goal picks, or that leads to where answer has them.
func (g *Graph) taking(v *Vertex, goal Goal, answer Answer, packets func(*step.Exit) bdd.Set) bdd.Set {
	parts := g.parts[:0]
	for _, edge := range v.Edges {
		set := bdd.Empty
		if goal(v, edge.Exit) {
			set = packets(edge.Exit)
		} else if edge.To != nil {
			set = g.Sets.And(packets(edge.Exit), g.beyond(edge, answer))
		}
		if set == bdd.Full {
			return set
		} else if set != bdd.Empty {
			parts = append(parts, set)
		}
	}
	g.parts = parts
	return g.Sets.OrAll(parts)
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
		if g.isOpaque(v) {
			return bdd.Full
		}
		return g.Sets.Always(g.taking(v, goal, answer, func(x *step.Exit) bdd.Set { return x.When }), symbolic.FirstChoice)
	})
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
			if here == bdd.Empty || g.isOpaque(v) {
				continue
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
	return !slices.ContainsFunc(t.Vertex.step.edges, func(edge Edge) bool {
		return g.Sets.Meets(edge.May, t.Set) && g.Sets.Meets(g.Sets.Differ(g.Sets.Given(edge.May, t.Var, false), g.Sets.Given(edge.May, t.Var, true)), t.Set)
	})
}

// Ties yields each tie that a real packet can meet.
func (g *Graph) Ties() iter.Seq[Tie] {
	return func(yield func(Tie) bool) {
		for _, v := range g.Vertices {
			if v.step == nil || g.isOpaque(v) {
				continue
			}
			for _, t := range v.step.ties {
				if set := g.Sets.And(g.Sets.And(t.Set, g.Possible()), v.Reach); set != bdd.Empty && !yield(Tie{v, t.Rule, t.V, set}) {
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
		if wanted && g.arriving != nil {
			set = g.Sets.Or(set, g.ForHosts(g.arriving, facts.Address(by)))
		}
	}
	return set
}

// ForOwnHosts returns the packets that enter at a start with the address of a host at their own entry.
func (g *Graph) ForOwnHosts(start *Vertex) (set bdd.Set) {
	entries := []facts.Entry{start.At()}
	if start.gathers {
		entries = g.AppendEntries(nil, start.Node)
	}
	for _, entry := range entries {
		own := bdd.Empty
		for _, host := range g.HostsAt(entry) {
			for _, by := range [...]facts.Address{facts.ByIP, facts.ByMAC} {
				if m := facts.HostMatch(host, by, true); len(m.Terms) > 0 {
					own = g.Sets.Or(own, g.arrivingAt(entry).Meeting(g.Sets, m.Terms))
				}
			}
		}
		if start.gathers {
			own = g.Sets.And(own, facts.EnteredAt(g.Sets, entry.Port))
		}
		set = g.Sets.Or(set, own)
	}
	return set
}

// Possible returns the headers that real packets can have.
func (g *Graph) Possible() bdd.Set {
	if g.possible == bdd.Empty {
		g.possible = symbolic.Possible(g.Sets)
	}
	return g.possible
}
