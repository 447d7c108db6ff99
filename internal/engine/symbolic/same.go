package symbolic

import (
	"slices"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// Same returns the original headers for which a field of one shape equals a field of another. Where
// both come from the original header they are taken to be equal only if they come from the same bits,
// since any other equality takes a node for each value.
func Same(sets *bdd.Space, a *Shape, inA flow.Field, b *Shape, inB flow.Field) bdd.Set {
	if value, known := a.Constant(inA.Span()); known {
		return b.Having(sets, inB.Span(), value)
	}
	if value, known := b.Constant(inB.Span()); known {
		return a.Having(sets, inA.Span(), value)
	}
	x, y := a.Read(inA.Span()), b.Read(inB.Span())
	return Truth(x.Value == y.Value && x.Free == y.Free && slices.Equal(x.From, y.From))
}
