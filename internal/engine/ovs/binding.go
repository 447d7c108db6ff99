package ovs

import (
	"slices"

	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// bind frees what tells a packet's entry from others, and returns the values that this had.
func (r *Pipeline) bind(packet *symbolic.Shape, live *flow.Header) bdd.Set {
	values, loaded := bdd.Full, &r.Of(r.At.Node).LoadedByPort
	for word := symbolic.PastRegisters - 1; word >= symbolic.FirstRegister; word-- {
		mask := loaded[word] & live[word] &^ packet.Free[word]
		values = r.Sets.Word(bdd.Var(64*word), packet.Value[word], mask, values)
		packet.Value[word] &^= mask
		packet.Free[word] |= mask
	}
	packet.Set(flow.InPort, flow.Uint(step.TheEntry))
	return r.Sets.And(step.EnteredAt(r.Sets, r.At.Port), values)
}

// eachValue calls do for each value that b's bound bits have, with those as constants. It keeps them
// out of the frame, which outlives the pipeline.
func (r *rewriter) eachValue(t *step.Thread, b symbolic.BitString, do func(*step.Thread, symbolic.BitString)) {
	for t != nil {
		ones, spelt, alike := r.Sets.Least(t.Set), b, bdd.Full
		for i, from := range b.From {
			if !b.IsBound(i) {
				continue
			}
			bit, set := flow.Uint(1).Shl(i), slices.Contains(ones, bdd.Var(from))
			if spelt.Free = spelt.Free.AndNot(bit); set {
				spelt.Value = spelt.Value.Or(bit)
			}
			alike = r.Sets.And(alike, r.Sets.Literal(bdd.Var(from), set, bdd.Full))
		}
		var some *step.Thread
		some, t = r.Split(t, alike)
		do(some, spelt)
	}
}
