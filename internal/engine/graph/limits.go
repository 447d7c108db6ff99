package graph

import (
	"slices"

	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// Open vSwitch drops every copy of a packet that nests too deep. Steps that are shared know neither
// how deep their packets are nor what copies those have left. So the few packets that may meet such a
// limit are found afterwards, and followed again without sharing.

// Fails is the Goal of a translation that fails after it was handed over from an earlier step.
func Fails(v *Vertex, x *step.Exit) bool { return x.Why == step.Exhausted && v.Resume.SameTranslation }

// inlineFailures finds the packets whose translation fails after it was handed over, and has the step
// where it begins follow those to their end. It reports whether there were any.
func (g *Graph) inlineFailures() (found bool) {
	if !g.HasEnd(Fails) {
		return false
	}
	anywhere := g.Possibly(Fails, nil)
	if !slices.ContainsFunc(g.Starts, func(v *Vertex) bool { return g.Sets.Meets(anywhere[v.Index], v.Reach) }) {
		return false
	}
	failing := g.solve(bdd.Empty, func(v *Vertex, answer Answer) (set bdd.Set) {
		for _, edge := range v.Edges {
			if Fails(v, edge.Exit) {
				set = g.Sets.Or(set, edge.May)
			} else if edge.To != nil && edge.To.Resume.SameTranslation {
				set = g.Sets.Or(set, g.Sets.And(edge.May, g.beyond(edge, answer)))
			}
		}
		return set
	})
	return g.inline(failing, func(v *Vertex) bool { return !v.Resume.SameTranslation })
}

// inline has the steps of some vertices follow their packets of an Answer to the end of the
// translation. It reports whether that is news to any.
func (g *Graph) inline(packets Answer, at func(*Vertex) bool) (found bool) {
	for _, v := range g.Vertices {
		if !at(v) || !g.Sets.Meets(packets[v.Index], v.Reach) {
			continue
		}
		s := v.step
		if set := g.Sets.Minus(g.Sets.And(g.Sets.Sometimes(packets[v.Index], symbolic.FirstWorld), s.covered), s.inline); set != bdd.Empty {
			s.inline, found = g.Sets.Or(s.inline, set), true
			if g.live != nil {
				g.live.remember(s)
				g.live.inlined = append(g.live.inlined, s)
			}
			g.revise(s, set)
		}
	}
	return found
}

// inlineNesting finds the packets that may nest too often to go uncounted, and has the step where they
// come into their node follow them. It reports whether there were any.
func (g *Graph) inlineNesting() bool {
	deep := g.nestingOn()
	if deep == nil {
		return false
	}
	reaching := g.solve(bdd.Empty, func(v *Vertex, answer Answer) bdd.Set {
		set := deep[v.Index]
		for _, edge := range v.Edges {
			if edge.To != nil && edge.To.Resume.Active {
				set = g.Sets.Or(set, g.Sets.And(edge.May, g.beyond(edge, answer)))
			}
		}
		return set
	})
	// A cycle between logical routers is told as a loop, and not as the limit that ends it.
	if slices.ContainsFunc(g.Network.Nodes, g.Virtual) {
		for i, set := range g.loopingAnywhere() {
			if g.Virtual(g.Vertices[i].Node) {
				reaching[i] = g.Sets.Minus(reaching[i], set)
			}
		}
	}
	return g.inline(reaching, func(v *Vertex) bool { return !v.Resume.Active && !v.gathers })
}

// NestsDeep reports whether some packet may nest too often to go uncounted.
func (g *Graph) NestsDeep() bool { return g.nestingOn() != nil }

// farHops is half of the hops that may go uncounted. A hop is an edge that nests or crosses a link, so
// each cycle has one.
const farHops = (step.MaxUncounted + 1) / 2

func (e Edge) isHop(from *Vertex) bool { return e.Nests || !e.To.Resume.Active && !from.gathers }

// stage orders vertices so that each edge that is no hop leads to a later one.
func (v *Vertex) stage() int {
	switch {
	case v.gathers:
		return 0
	case !v.Resume.Active:
		return 1
	case v.Resume.Inline: // only ct leads there
		return 1<<9 + int(v.Resume.Passes)
	}
	return 2 + int(v.Resume.Table)
}

func (g *Graph) byTable() []*Vertex {
	return slices.SortedFunc(slices.Values(g.Vertices), func(a, b *Vertex) int { return a.stage() - b.stage() })
}

// farCome returns the packets that may get to each vertex after farHops and go as far again, or nil. It goes
// forward with rough sets, which is cheap, and leaves the exact work few packets and vertices.
func (g *Graph) farCome() Answer {
	if g.farKnown {
		return g.far
	}
	if g.farKnown, g.far = true, nil; !g.cyclic && len(g.Vertices) <= farHops {
		return nil
	}
	far, order := make(Answer, len(g.Vertices)), g.byTable()
	if g.live != nil && g.live.counting && len(g.live.inlined) == 0 {
		for i, v := range g.Vertices {
			far[i] = g.Sets.And(v.Reach, deepAt(v))
		}
		g.far = g.goingOn(far.orNil(), order)
		return g.far
	}
	returning := g.mayGoBack(order)
	for i, v := range g.Vertices {
		far[i] = g.Sets.And(g.Sets.And(v.Reach, returning[i]), g.Possible())
	}
	for range farHops {
		further := make(Answer, len(far))
		for _, hops := range [...]bool{true, false} {
			from := further
			if hops {
				from = far
			}
			for _, v := range order {
				for i := 0; i < len(v.Edges) && from[v.Index] != bdd.Empty; i++ {
					if edge := v.Edges[i]; edge.To != nil && edge.isHop(v) == hops && g.Sets.Meets(edge.assigns, returning[edge.To.Index]) {
						set := g.Sets.And(g.across(edge, from[v.Index]), returning[edge.To.Index])
						further[edge.To.Index] = g.Sets.Or(further[edge.To.Index], set)
					}
				}
			}
		}
		if further = further.orNil(); further == nil || slices.Equal(further, far) {
			far = further
			break
		}
		far = further
	}
	if far != nil {
		g.far = g.goingOn(g.Flow(far), order)
	}
	return g.far
}

// mayGoBack returns, by their registers alone, the packets that may yet go to an earlier table or another
// node, or else far. The others are near the end of their way, as most of those in a virtual switch are.
func (g *Graph) mayGoBack(order []*Vertex) Answer {
	answer, ahead := make(Answer, len(order)), make([]int, len(order))
	for _, v := range slices.Backward(order) {
		parts := g.parts[:0]
		for _, edge := range v.Edges {
			if edge.To == nil {
				continue
			}
			set := bdd.Full
			if edge.To.stage() > v.stage() {
				ahead[v.Index] = max(ahead[v.Index], ahead[edge.To.Index]+int(symbolic.Truth(edge.isHop(v))))
				set = g.Sets.Exists(g.Sets.And(answer[edge.To.Index], edge.assigns), edge.forgets)
			}
			if set != bdd.Empty {
				parts = append(parts, g.Sets.And(g.Sets.Forget(edge.passes, 0, 64*flow.PipelineWord), set))
			}
		}
		if g.parts, answer[v.Index] = parts, g.Sets.Forget(g.Sets.OrAll(parts), 0, 64*flow.PipelineWord); ahead[v.Index] >= farHops/2 {
			answer[v.Index] = bdd.Full
		}
	}
	return answer
}

// goingOn empties the vertices from which no way of farHops leads, and returns nil if that is all.
func (g *Graph) goingOn(far Answer, order []*Vertex) Answer {
	type arc struct{ from, to, hops int }
	var arcs []arc
	for i := len(order) - 1; i >= 0 && far != nil; i-- {
		v := order[i]
		for _, edge := range v.Edges {
			if edge.To != nil && far[edge.To.Index] != bdd.Empty && g.Sets.Meets(far[v.Index], edge.passes) {
				arcs = append(arcs, arc{v.Index, edge.To.Index, int(symbolic.Truth(edge.isHop(v)))})
			}
		}
	}
	longest := make([]int, len(far))
	for range farHops + 1 {
		for _, a := range arcs {
			longest[a.from] = max(longest[a.from], longest[a.to]+a.hops)
		}
	}
	for i := range far {
		if longest[i] < farHops {
			far[i] = bdd.Empty
		}
	}
	return far.orNil()
}

// nestingOn returns the packets that have come far, and can nest farHops more times within their node.
// It is nil if there are none.
func (g *Graph) nestingOn() Answer {
	if !g.nests || g.farCome() == nil {
		return nil
	}
	deep, order := g.far, g.byTable()
	for range farHops {
		deeper := make(Answer, len(deep))
		for _, v := range slices.Backward(order) {
			if deep[v.Index] == bdd.Empty {
				continue
			}
			set := bdd.Empty
			for _, edge := range v.Edges {
				if edge.Nests && edge.To != nil {
					set = g.Sets.Or(set, g.Sets.And(edge.May, g.beyond(edge, deep)))
				} else if edge.To != nil && edge.To.Resume.Active {
					set = g.Sets.Or(set, g.Sets.And(edge.May, g.beyond(edge, deeper)))
				}
			}
			deeper[v.Index] = g.Sets.And(set, deep[v.Index])
		}
		if deeper = deeper.orNil(); deeper == nil || slices.Equal(deeper, deep) {
			return deeper
		}
		deep = deeper
	}
	return deep
}
