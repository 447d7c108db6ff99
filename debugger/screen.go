package debugger

import (
	"github.com/med/med/internal/bdd"
	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/model"
)

// harmless reports whether changes surely bring about no finding, by following the touched packets
// from the changed nodes alone. Most updates are, and this costs a few steps where a review costs a
// step for every node. It does not tell whether they end one.
func (c *checker) harmless(changes []model.Change, touches []touch) bool {
	a := &c.assessor
	from := func(t touch) {
		c.inputs = c.engine.AppendInputs(c.inputs[:0], t.node)
		a.explore(c.engine, c.engine.Scope(t.match, t.node), c.inputs)
	}
	c.delivered = c.delivered[:0]
	for _, t := range touches {
		from(t)
		if a.Looping() != nil || a.HasEnd(c.unknown) || c.wants(KindAmbiguous) && a.HasTie() {
			return false
		}
		if c.wants(KindBlackhole) {
			sure := a.Surely(forward.Arrival)
			for _, v := range a.Starts {
				c.delivered = append(c.delivered, a.settled(sure[v.Index]))
			}
		}
	}
	if !c.wants(KindBlackhole) {
		return true
	}

	model.Undo(changes)
	defer model.Redo(changes)
	now := c.delivered
	for _, t := range touches {
		from(t)
		if a.HasEnd(forward.Arrival) {
			sure := a.Surely(forward.Arrival)
			for i, v := range a.Starts {
				if a.Sets.Minus(a.settled(sure[v.Index]), now[i]) != bdd.Empty {
					return false
				}
			}
		}
		now = now[len(a.Starts):]
	}
	return true
}
