package check

import (
	"context"
	"slices"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/cause"
)

// When a network is first programmed, thousands of messages each add a rule for packets that went
// nowhere. Such additions only ever add ways. So if the state after a run of them has nothing new that
// is wrong, neither had any state on the way, and the run can be checked as one update.

// maxAdditions bounds a run, and with it the memory that it takes.
const maxAdditions = 1 << 15

// An addition is a message that is yet to be checked.
type addition struct {
	at      playback.Moment
	origin  model.Origin
	updates []playback.Update
}

// additions holds a run of them, with the one change of each.
type additions struct {
	messages []addition
	changes  []model.Change
}

// onlyAdds reports whether a step only adds a rule for packets that no rule sent anywhere before.
func (c *Checker) onlyAdds(step *playback.Step) bool {
	if step.Cause != playback.Told || len(step.Changes) != 1 || step.Changes[0].Old != nil || len(c.Policy)+len(c.connections.Open) > 0 || c.abandoned {
		return false
	}
	node := step.Changes[0].Node
	added, ok := step.Changes[0].New.(*model.Rule)
	if !ok || added.Table != 0 || len(added.Match.Opaque) > 0 || !c.Known[node] || node.Switch.Config.Miss[0] == flow.MissContinue {
		return false
	}
	// A rule may resubmit to this table, and go on after the miss with what the new rule changes.
	if c.Engine.Resubmits(node) || !plain(added.Actions) {
		return false
	}
	return !slices.ContainsFunc(node.Switch.Tables[0].Rules.Overlapping(added.Match), func(rule *model.Rule) bool {
		return rule != added && (rule.Priority == added.Priority || rule.Priority < added.Priority && !goesNowhere(rule))
	})
}

// plain reports whether actions lead to no table twice.
func plain(actions []flow.Action) bool {
	plain := true
	flow.Walk(actions, func(action flow.Action) {
		switch action.(type) {
		case flow.Resubmit, flow.CT, flow.Conjunction:
			plain = false
		}
	})
	return plain
}

// goesNowhere reports whether a rule drops its packets, or only asks the controller.
func goesNowhere(rule *model.Rule) bool {
	return len(rule.Match.Opaque) == 0 && !slices.ContainsFunc(rule.Actions, func(action flow.Action) bool {
		output, ok := action.(flow.Output)
		return !ok || output.Port != flow.PortController
	})
}

func (a *additions) add(step *playback.Step) {
	a.messages, a.changes = append(a.messages, addition{step.Moment, step.Origin, step.Updates}), append(a.changes, step.Changes[0])
}

func (a *additions) trigger(i int) cause.Trigger {
	m := a.messages[i]
	return cause.StepTrigger(&playback.Step{
		Moment: m.at, Cause: playback.Told, Node: a.changes[i].Node, Origin: m.origin, Updates: m.updates, Changes: a.changes[i : i+1],
	})
}

// observeAdditions checks the additions from first up to end, which are the last changes that were made.
// Unless they are harmless together, it takes them back and checks each half.
func (c *Checker) observeAdditions(ctx context.Context, a *additions, first, end int) error {
	if end-first == 1 {
		return c.Observe(ctx, a.trigger(first))
	}
	changes, harmless := a.changes[first:end], true
	err := c.guard(ctx, a.trigger(first), func() error {
		changed, _ := c.update(changes)
		if c.settled = c.settled && !changed; changed && !c.harmless() {
			model.Undo(changes)
			harmless = false
			c.live.Update(changes)
		}
		return nil
	})
	if harmless {
		for i := first; i < end; i++ {
			c.connections.Added(a.messages[i].at.Time, []model.Change{a.changes[i]})
		}
		return err
	}
	middle := (first + end) / 2
	for _, half := range [...][2]int{{first, middle}, {middle, end}} {
		if model.Redo(a.changes[half[0]:half[1]]); err == nil {
			err = c.observeAdditions(ctx, a, half[0], half[1])
		}
	}
	return err
}
