package check

import (
	"cmp"
	"slices"

	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/engine/table"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/scope"
)

// harmless reports whether changes surely bring about no finding, by following the touched packets
// from the changed nodes alone. Most updates are, and this costs a few steps where a review costs a
// step for every node. Nor do they end one: a change to a watched packet is never harmless.
func (c *Checker) harmless(changes []model.Change, touches []scope.Touch, scopes []flow.Match) bool {
	a, sets, unaffected := &c.assessor, c.Engine.Sets, bdd.Empty
	if c.watched != bdd.Empty {
		if watched := sets.And(c.watched, symbolic.SetOf(sets, scopes...)); watched != bdd.Empty {
			if unaffected = c.shadowed(changes); sets.Minus(watched, unaffected) != bdd.Empty {
				return false
			}
		}
	}
	from := func(t scope.Touch) {
		c.inputs = c.Engine.AppendInputs(c.inputs[:0], t.Node)
		a.ExploreExcept(c.Engine, c.Engine.Scope(t.Match, t.Node), c.inputs, unaffected)
	}
	mayLose := c.Wants(verdict.KindBlackhole) && !c.onlyAdds(changes)
	c.delivered, a.SkipAlike = c.delivered[:0], !mayLose
	defer func() { a.SkipAlike = false }()
	for _, t := range touches {
		from(t)
		if a.Looping() != nil || a.HasEnd(c.unknown) || c.Wants(verdict.KindAmbiguous) && a.HasTie() {
			return false
		}
		if mayLose {
			sure := a.Surely(graph.Arrival)
			for _, v := range a.Starts {
				c.delivered = append(c.delivered, a.Settled(sure[v.Index]))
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
		if a.HasEnd(graph.Arrival) {
			sure := a.Surely(graph.Arrival)
			for i, v := range a.Starts {
				if sets.Minus(sets.And(a.Settled(sure[v.Index]), v.Reach), now[i]) != bdd.Empty {
					return false
				}
			}
		}
		now = now[len(a.Starts):]
	}
	return true
}

// onlyAdds reports whether changes only add a rule for packets that went nowhere before, as when
// a network is first programmed.
func (c *Checker) onlyAdds(changes []model.Change) bool {
	added, ok := changes[0].New.(*model.Rule)
	if !ok || len(changes) > 1 || changes[0].Old != nil || added.Table != 0 {
		return false
	}
	sw := changes[0].Node.Switch
	// Another rule may resubmit to this table, and go on after the miss with what the new rule changes.
	return !c.Engine.Resubmits(changes[0].Node) && sw.Config.Miss[0] != flow.MissContinue &&
		!slices.ContainsFunc(sw.Tables[0].Rules.Overlapping(added.Match), func(rule *model.Rule) bool {
			return rule != added && slices.ContainsFunc(rule.Actions, func(action flow.Action) bool {
				output, ok := action.(flow.Output)
				return !ok || output.Port != flow.PortController
			})
		})
}

// shadowed returns packets that a change to one rule cannot affect, as they meet a rule above it.
// That is most of the packets that matter, for a default route.
func (c *Checker) shadowed(changes []model.Change) bdd.Set {
	rule, ok := cmp.Or(changes[0].New, changes[0].Old).(*model.Rule)
	if !ok || len(changes) > 1 || rule.Table != 0 || c.Engine.Resubmits(changes[0].Node) {
		return bdd.Empty
	}
	var cubes []bdd.Cube
	for _, above := range changes[0].Node.Switch.Tables[0].Rules.Overlapping(rule.Match) {
		terms := above.Match.Terms
		if above.Priority > rule.Priority && above.Uncertain == "" && len(above.Match.Opaque) == 0 && len(terms) == 1 && terms[0].Word == 0 &&
			!table.IsClause(above) && slices.Equal(c.Engine.Scope(above.Match, nil).Terms, terms) {
			cubes = append(cubes, bdd.Cube{Value: terms[0].Value, Mask: terms[0].Mask})
		}
	}
	// Outside the rule's match nothing changes either, and a Graph's sets must not test the bits that it fixes.
	fixed := c.Engine.Scope(rule.Match, changes[0].Node).Term(0).Mask
	for i := range cubes {
		cubes[i].Value &^= fixed
		cubes[i].Mask &^= fixed
	}
	return c.Engine.Sets.Union(0, cubes)
}
