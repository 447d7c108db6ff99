package races

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
	"github.com/med/med/internal/verdict/ordering"
)

// A Plan is a safe order for a change, or the reason that there is none.
type Plan struct {
	// Rounds holds the change's lines. With a barrier after each round, every order is safe.
	// It is nil if there is no plan.
	Rounds [][]verdict.Message `json:"rounds"`
	// Refusal says why there is no plan.
	Refusal string `json:"refusal,omitempty"`
	// Conflict holds the lines that no order makes safe, if that is why.
	Conflict []verdict.Message `json:"conflict,omitempty"`
	// Report has what is wrong with the end state or what the conflicting lines do, and what is unknown.
	verdict.Report
}

// String returns the plan as a change file.
func (p Plan) String() string {
	var text strings.Builder
	for i, round := range p.Rounds {
		if i > 0 {
			text.WriteString("barrier\n")
		}
		for _, m := range round {
			text.WriteString(m.Text + "\n")
		}
	}
	return text.String()
}

// Plan divides the change's lines into as few rounds as it can find, such that no order within a
// round brings about a finding. Lines that concern the same rule keep their order.
func (c *Change) Plan(ctx context.Context, options Options) (Plan, error) {
	if err := options.validate(); err != nil {
		return Plan{}, err
	}
	report, err := c.checkEnd(ctx, options.Options)
	if err != nil {
		return Plan{}, err
	}
	plan := Plan{Report: report}
	if slices.ContainsFunc(plan.Findings, func(f verdict.Finding) bool { return f.Kind != verdict.KindUnknown }) {
		plan.Refusal = "the end state is itself wrong, so no order is safe"
		return plan, nil
	}
	rounds, conflict, unchecked, err := c.schedule(ctx, options)
	switch {
	case err != nil:
		return Plan{}, err
	case unchecked != nil:
		plan.Refusal, plan.Findings = "not every order could be checked", append(plan.Findings, unchecked...)
	case conflict != nil:
		err = c.explainConflict(ctx, &plan, conflict, options.Options)
	default:
		plan.Rounds = make([][]verdict.Message, len(rounds))
		for i, round := range rounds {
			plan.Rounds[i] = publish(round)
		}
	}
	return plan, err
}

// schedule takes all lines for pending at once, finds for each slice the worlds to keep out of, and
// searches for rounds.
func (c *Change) schedule(ctx context.Context, options Options) ([][]*ordering.Message, *ordering.Conflict, []verdict.Finding, error) {
	run, err := c.prepare(options.Options)
	if err != nil {
		return nil, nil, nil, err
	}
	defer run.end()
	reorder := options.Reorder
	options.Reorder = true // a plan may, even where a switch does not
	r := newRacer(ctx, run.Checker, options)
	defer r.spend()()
	for range c.lines {
		m := *run.applyLine()
		m.Epoch = 0
		r.queue.Add(&m)
	}
	jobs := r.jobs(r.queue.TakeUnchecked(), true)
	r.run(jobs, (*ordering.Slice).OpenForPlan, (*examiner).constrain)
	var constraints []*ordering.Constraint
	for _, j := range jobs {
		if j.constraint != nil {
			constraints = append(constraints, j.constraint)
		} else if j.unchecked != "" {
			r.leave(j)
		}
	}
	if len(r.unchecked) > 0 {
		return nil, nil, r.remainders(), ctx.Err()
	}
	rounds, conflict := ordering.Schedule(r.queue.Pending(), constraints, reorder, r.over)
	return rounds, conflict, nil, ctx.Err()
}

// explainConflict shows what each of a few blocked lines would do, once all that can apply safely has.
func (c *Change) explainConflict(ctx context.Context, plan *Plan, conflict *ordering.Conflict, options check.Options) error {
	const mostShown = 4
	plan.Conflict = publish(conflict.Left)
	lines := verdict.Brief(strings.Split(formatOrder(conflict.Left), ","))
	plan.Refusal = fmt.Sprintf("no order is safe: lines %s conflict, and whichever goes next does harm", lines)
	if !conflict.Proven {
		plan.Refusal = fmt.Sprintf("no safe order was found for lines %s, but the search was cut short", lines)
	}
	known := len(plan.Findings)
	for _, m := range conflict.Blocked[:min(mostShown, len(conflict.Blocked))] {
		order := append(slices.Clip(conflict.Applied), m)
		report, err := c.reordered(order).Check(ctx, options)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(report.Findings, func(f verdict.Finding) bool { return f.Cause.Line == m.Line })
		if i >= 0 && conflict.Proven {
			report.Findings[i].Witness.Order = onlyPrefix + formatOrder(order)
			plan.Findings = append(plan.Findings, report.Findings[i])
		}
	}
	if len(plan.Findings) == known {
		var nodes []*model.Node
		for _, m := range conflict.Left {
			nodes = append(nodes, m.Node)
		}
		first := conflict.Left[0]
		plan.Findings = append(plan.Findings, verdict.Finding{
			Kind: verdict.KindUnknown, From: first.Time, Nodes: verdict.NamesOf(nodes), Destinations: destinationsOf(conflict.Left),
			Reason: plan.Refusal, Rules: []verdict.NodeRule{}, Cause: causeOf(first),
		})
	}
	return nil
}

// reordered returns the change that makes some of the lines, in another order.
func (c *Change) reordered(order []*ordering.Message) *Change {
	other := &Change{from: c.from, net: c.net}
	for i, line := range order {
		m := *line
		m.Seq, m.Epoch = i, 0
		m.Changes, _ = m.Apply(c.net) // each comes after what it depends on
		other.lines = append(other.lines, &m)
	}
	other.undo(len(order))
	return other
}
