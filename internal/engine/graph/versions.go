package graph

import (
	"slices"

	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/model"
)

// Versions are the states that nodes may be in while updates to them are pending.
type Versions interface {
	// Each puts the network into each state that matters to a step at node, and calls visit with the
	// set that stands for it. Those sets test only variables from FirstWorld up to FirstDoubt, are
	// disjoint, and are Full together.
	Each(node *model.Node, visit func(version bdd.Set))
}

// gatherVersions appends to g.scratch the exits of every version of a vertex's node, each for the
// states that have it.
func (g *Graph) gatherVersions(v *Vertex) {
	g.Versions.Each(v.Node, func(version bdd.Set) {
		first := len(g.scratch)
		if g.gather(v, version); version == bdd.Full {
			return
		}
		exits := g.scratch[first:]
		g.scratch = g.scratch[:first]
		for _, x := range exits {
			when, may := g.Sets.And(x.When, version), g.Sets.And(x.May, version)
			i := slices.IndexFunc(g.scratch[:first], func(y *step.Exit) bool {
				return y.End == x.End && y.Out == x.Out && y.Steering == x.Steering && y.Next == x.Next && y.Binds == x.Binds
			})
			if i < 0 {
				guarded := g.KeepExit(x)
				guarded.When, guarded.May = when, may
				g.scratch = append(g.scratch, guarded)
			} else {
				twin := g.scratch[i]
				twin.When, twin.May = g.Sets.Or(twin.When, when), g.Sets.Or(twin.May, may)
			}
		}
	})
}
