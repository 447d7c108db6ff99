package races

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/codec/changefile"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict/ordering"
)

// A Rollout is a plan with its way back. Undoing the lines from the last to the first leads through
// the very states that the plan was checked in.
type Rollout struct {
	Before, After *model.Network
	Rounds        [][]Move
}

// A Move is one line of a plan, and what puts its node back as it was just before.
type Move struct {
	Line int
	Node *model.Node // of Before
	Do   changefile.Step
	Undo []changefile.Step
}

// Rollout works out the way back of a plan of the change, and tries it in the model.
func (c *Change) Rollout(plan Plan) (*Rollout, error) {
	lines := map[int]*ordering.Message{}
	for _, m := range c.lines {
		lines[m.Line] = m
	}
	r := &Rollout{Before: c.net.Clone(), After: c.net.Clone()}
	behind := c.net.Clone() // one line behind After
	for _, round := range plan.Rounds {
		var moves []Move
		for _, planned := range round {
			m := lines[planned.Line]
			changes, err := m.Apply(r.After)
			if err != nil {
				return nil, fmt.Errorf("in the plan's order %s would refuse line %d: %w", m.Node.Name, m.Line, err)
			}
			undo, err := wayBack(r.After, behind, m.Node.Index, changes)
			if err != nil {
				return nil, fmt.Errorf("line %d has no way back: %w", m.Line, err)
			}
			_, _ = m.Apply(behind) // After has just taken it
			moves = append(moves, Move{m.Line, r.Before.Nodes[m.Node.Index], stepOf(m), undo})
		}
		r.Rounds = append(r.Rounds, moves)
	}
	return r, nil
}

func stepOf(m *ordering.Message) changefile.Step {
	switch {
	case m.Port != nil:
		return changefile.Step{Port: &changefile.PortState{Port: m.Node.PortID(m.Port.Number), Up: m.Port.Up}}
	case m.Routing != nil:
		return changefile.Step{Router: &m.Routing[0]}
	}
	return changefile.Step{Switch: m.Updates[0]}
}

// wayBack returns the steps that take back some changes to a node of ahead, which behind has not had.
func wayBack(ahead, behind *model.Network, index int, changes []model.Change) ([]changefile.Step, error) {
	if steps, ok := flowsBack(changes); ok {
		return steps, nil
	}
	have, want := ahead.Nodes[index], behind.Nodes[index]
	steps, err := derive(have, want)
	if err != nil {
		return nil, err
	}
	var made []model.Change
	defer func() { model.Undo(made) }()
	for i := range steps {
		m := &ordering.Message{Node: have}
		if err := fill(m, &steps[i]); err != nil {
			return nil, err
		}
		more, err := m.Apply(ahead)
		if made = append(made, more...); err != nil {
			return nil, fmt.Errorf("%s would refuse %q: %w", have.Name, steps[i].String(), err)
		}
	}
	if left, err := derive(have, want); err != nil || len(left) > 0 || len(steps) == 0 {
		return nil, fmt.Errorf("no commands were found that put %s back as it was", have.Name)
	}
	return steps, nil
}

// flowsBack is the quick way back from changes to nothing but flows.
func flowsBack(changes []model.Change) (steps []changefile.Step, ok bool) {
	for _, c := range slices.Backward(changes) {
		mod := &flow.FlowMod{OutPort: flow.PortAny, OutGroup: flow.GroupAny, BufferID: flow.NoBuffer}
		if old, was := c.Old.(*model.Rule); was {
			mod.Rule = old.Rule
			mod.Flags &^= flow.CheckOverlap
		} else if added, is := c.New.(*model.Rule); is {
			mod.Command, mod.Rule = flow.DeleteStrict, flow.Rule{Table: added.Table, Priority: added.Priority, Match: added.Match}
		} else {
			return nil, false
		}
		steps = append(steps, changefile.Step{Switch: mod})
	}
	return steps, true
}

// derive returns the steps that make a node hold all that another does, and no more.
func derive(have, want *model.Node) ([]changefile.Step, error) {
	d := derivation{have: have, want: want, whole: true}
	err := d.node()
	return slices.Concat(d.phases[:]...), err
}
