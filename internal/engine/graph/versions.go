package graph

import (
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

// eachVersion calls visit in each state of a node: without Versions, just once.
func (g *Graph) eachVersion(node *model.Node, visit func(version bdd.Set)) {
	if g.Versions == nil {
		visit(bdd.Full)
	} else {
		g.Versions.Each(node, visit)
	}
}
