package ordering

import (
	"slices"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// isQuiet reports whether a message only gives a way to packets that went nowhere at its switch.
// While such messages apply, paths only grow: no order loses a packet that was delivered before
// them, and none has a loop or a path that the state after them all lacks. That is all of a
// network's first programming, and it needs no search.
func (q *Queue) isQuiet(m *Message) bool {
	if m.Packet != nil || q.reorder && len(m.Changes) == 0 && len(m.Updates) > 0 {
		return false
	}
	return !slices.ContainsFunc(m.Changes, func(c model.Change) bool {
		rule, ok := c.New.(*model.Rule)
		if old, replaced := c.Old.(*model.Rule); ok && replaced {
			return q.reorder || old.Program != rule.Program || old.Uncertain != rule.Uncertain
		}
		return !ok || !q.fillsHole(m, rule)
	})
}

func (q *Queue) fillsHole(m *Message, rule *model.Rule) bool {
	sw := m.Node.Switch
	if q.isTangled(m.Node) || sw.Config.Miss[rule.Table] == flow.MissContinue || sw.Tables[rule.Table] == nil {
		return false
	}
	return !sw.Tables[rule.Table].Rules.AnyOverlapping(rule.Match, func(other *model.Rule) bool {
		if other.Priority > rule.Priority {
			return q.mayFollow(other, m)
		}
		return other != rule && (other.Priority == rule.Priority || slices.ContainsFunc(other.Actions, forwards))
	})
}

// mayFollow reports whether a rule was added by a message that may apply after m.
func (q *Queue) mayFollow(rule *model.Rule, m *Message) bool {
	for p := range q.parts.Exactly(rule.Match) {
		if p.Node == m.Node && !q.Before(p.Message, m) {
			return true
		}
	}
	return false
}

func forwards(action flow.Action) bool {
	_, asks := action.(flow.Controller)
	output, sends := action.(flow.Output)
	return !asks && (!sends || output.Port != flow.PortController)
}

// isTangled reports whether packets may go on at a switch after they have missed in a table.
func (q *Queue) isTangled(node *model.Node) bool {
	tangled, known := q.tangled[node]
	if !known {
		for rule := range node.Switch.All() {
			tangled = tangled || tangles(rule)
		}
		for _, group := range node.Switch.Groups {
			tangled = tangled || tangles(group)
		}
		q.tangled[node] = tangled
	}
	return tangled
}

func (q *Queue) noteTangles(changes []model.Change) {
	for _, c := range changes {
		if tangles(c.New) {
			q.tangled[c.Node] = true
		}
	}
}

func tangles(object any) (found bool) {
	look := func(action flow.Action) {
		switch action.(type) {
		case flow.Resubmit, flow.WriteActions, flow.Conjunction:
			found = true
		}
	}
	switch o := object.(type) {
	case *model.Rule:
		flow.Walk(o.Actions, look)
	case *model.Group:
		for _, bucket := range o.Buckets {
			flow.Walk(bucket.Actions, look)
		}
	}
	return found
}
