package debugger

import (
	"slices"

	"github.com/med/med/internal/bdd"
	"github.com/med/med/internal/flow"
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
	mayLose := c.wants(KindBlackhole) && !c.fillsAVoid(changes)
	c.delivered = c.delivered[:0]
	for _, t := range touches {
		from(t)
		if a.Looping() != nil || a.HasEnd(c.unknown) || c.wants(KindAmbiguous) && a.HasTie() {
			return false
		}
		if mayLose {
			sure := a.Surely(forward.Arrival)
			for _, v := range a.Starts {
				c.delivered = append(c.delivered, a.settled(sure[v.Index]))
			}
		}
	}
	if !mayLose {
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

// fillsAVoid reports whether changes only add a rule for packets that went nowhere before, as when
// a network is first programmed.
func (c *checker) fillsAVoid(changes []model.Change) bool {
	added, ok := changes[0].New.(*model.Rule)
	if !ok || len(changes) > 1 || changes[0].Old != nil || added.Table != 0 {
		return false
	}
	sw := changes[0].Node.Switch
	// Another rule may resubmit to this table, and go on after the miss with what the new rule changes.
	return !c.engine.Resubmits(changes[0].Node) && sw.Config.Miss[0] != flow.MissContinue &&
		!slices.ContainsFunc(sw.Tables[0].Rules.Overlapping(added.Match), func(rule *model.Rule) bool {
			return rule != added && slices.ContainsFunc(rule.Actions, func(action flow.Action) bool {
				output, ok := action.(flow.Output)
				return !ok || output.Port != flow.PortController
			})
		})
}
