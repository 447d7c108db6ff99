package races

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/check"
	"github.com/med/med/internal/verdict/ordering"
	"github.com/med/med/internal/verdict/policy"
	"github.com/med/med/internal/verdict/scope"
)

// Check applies the lines in order, and returns what they bring about. Of what stood before, only
// what is unknown about their packets is reported. Of a change that [ChangeTo] has worked out, only
// the end counts. The options must give no span.
func (c *Change) Check(ctx context.Context, options check.Options) (verdict.Report, error) {
	if c.derived {
		return c.checkEnd(ctx, options)
	}
	run, err := c.begin(ctx, options)
	if err != nil {
		return verdict.Report{}, err
	}
	defer run.end()
	for range c.lines {
		if err := run.observeLine(ctx, run.applyLine()); err != nil {
			return verdict.Report{}, err
		}
	}
	return run.finish(ctx)
}

// checkEnd returns what the lines bring about if they all apply at once.
func (c *Change) checkEnd(ctx context.Context, options check.Options) (verdict.Report, error) {
	run, err := c.begin(ctx, options)
	if err != nil {
		return verdict.Report{}, err
	}
	defer run.end()
	var changes []model.Change
	for range c.lines {
		changes = append(changes, run.applyLine().Changes...)
	}
	if err := run.settle(ctx, changes); err != nil {
		return verdict.Report{}, err
	}
	return run.summary(), ctx.Err()
}

// Races returns what the change brings about in any order that its barriers allow.
func (c *Change) Races(ctx context.Context, options Options) (verdict.Report, error) {
	if err := options.validate(); err != nil {
		return verdict.Report{}, err
	}
	run, err := c.begin(ctx, options.Options)
	if err != nil {
		return verdict.Report{}, err
	}
	defer run.end()
	r := newRacer(ctx, run.Checker, options)
	run.heard = r.hear
	for i, m := range c.lines {
		r.queue.Add(run.applyLine())
		if err := run.observeLine(ctx, m); err != nil {
			return verdict.Report{}, err
		}
		if r.noteFindings(m); i+1 == len(c.lines) || c.lines[i+1].Epoch != m.Epoch {
			r.search(run.at)
			r.queue.Complete(r.queue.Pending(), m.Time)
		}
	}
	report, err := run.finish(ctx)
	if err != nil {
		return verdict.Report{}, err
	}
	if options.Reorder {
		report.Notes = append(report.Notes, c.swapNotes()...)
	}
	report = r.complete(report)
	for _, f := range report.Findings {
		f.Happened = f.Happened && (!c.derived || f.Until == nil)
		if len(f.Order) == 0 && f.Cause.Line != 0 && f.Happened {
			f.Order = []verdict.Message{{Node: f.Cause.Node, Line: f.Cause.Line, Text: f.Cause.Text}}
		}
	}
	return report, nil
}

// swapNotes names lines of one round whose outcome depends on their order.
func (c *Change) swapNotes() []string {
	var pairs []string
	needs := ordering.Dependencies(c.lines)
	for _, m := range c.lines {
		if i := slices.IndexFunc(needs[m.Seq], func(other *ordering.Message) bool { return !ordering.Reorders(other, m) }); i >= 0 {
			pairs = append(pairs, fmt.Sprintf("%d and %d", needs[m.Seq][i].Line, m.Line))
		}
	}
	if pairs == nil {
		return nil
	}
	return []string{fmt.Sprintf("a switch that swaps lines %s may end in another state; later rounds were checked from the written one", verdict.Brief(pairs))}
}

// A changeRun is a checker that is fed the lines of a change.
type changeRun struct {
	*check.Checker
	*Change
	options check.Options
	applied int
	// touched holds every packet that a line can affect.
	touched []flow.Match
	// at names the change's moment for a witness.
	at string
	// heard, if not nil, is told of each finding that opens or closes.
	heard func(*check.Finding)
}

// prepare returns a run whose checker knows of every line, and has checked nothing.
func (c *Change) prepare(options check.Options) (*changeRun, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	if options.Since != (playback.Moment{}) || options.Until != (playback.Moment{}) {
		return nil, errors.New("a change applies to one state, so it takes no span")
	}
	var obligations []policy.Obligation
	if options.Policy != nil {
		var err error
		if obligations, err = policy.Resolve(options.Policy, c.net); err != nil {
			return nil, err
		}
	}
	at := c.from.Moment()
	run := &changeRun{Checker: check.NewChecker(c.net, options.Only, obligations), Change: c, options: options}
	run.SetFaults(c.from.Faults())
	run.at = formatMoment(at, at.Event != c.from.Recording().Last)
	run.Engine.Complete()
	var matches []flow.Match
	for _, m := range c.lines {
		run.Engine.Learn(run.applyLine().Changes)
		if len(matches) <= manyTouches {
			matches = append(matches, scope.TouchedMatches(m.Changes)...)
		}
	}
	run.end()
	for i, match := range matches {
		matches[i] = run.Engine.Scope(match, nil)
	}
	if run.touched = scope.Everything; len(matches) <= manyTouches {
		if scopes := ordering.Widest(matches); len(scopes) <= scope.MaxTouches {
			run.touched, run.Domain = scopes, scopes
		}
	}
	return run, nil
}

// manyTouches is the number of touched matches that are not worth telling apart.
const manyTouches = 8 * scope.MaxTouches

// begin returns a run that knows what was wrong before the change. The caller ends it.
func (c *Change) begin(ctx context.Context, options check.Options) (*changeRun, error) {
	run, err := c.prepare(options)
	if err == nil {
		err = run.settle(ctx, nil)
	}
	if err != nil {
		return nil, err
	}
	for _, f := range run.Open {
		f.Prior, f.Witness.At, f.Witness.Order = true, run.at, noOrder
	}
	run.Notes, run.Changed = nil, run.hear
	return run, nil
}

// settle tests the touched packets as those of a state that the network is meant to be in.
// The changes are those that have led to it unobserved.
func (r *changeRun) settle(ctx context.Context, changes []model.Change) error {
	if len(r.touched) == 0 {
		return nil
	}
	return r.Settle(ctx, cause.Trigger{At: r.from.Moment(), Changes: changes, Dump: true})
}

func (r *changeRun) hear(f *check.Finding) {
	if f.Prior {
		return
	}
	if f.Until == nil && r.applied > 0 {
		f.From, f.Witness.At, f.Witness.Order = r.from.Moment().Time, r.at, fmt.Sprint("1-", r.lines[r.applied-1].Line)
		r.blame(f)
	}
	if r.heard != nil {
		r.heard(f)
	}
}

// blame makes the cause of a finding a line, as it was written. If the checker has named none, that
// is the last to touch the witness, at the node that it has named if there is one.
func (r *changeRun) blame(f *check.Finding) {
	touches := func(match flow.Match) bool {
		return r.Engine.Sets.Meets(f.WitnessSet, symbolic.SetOf(r.Engine.Sets, r.Engine.Scope(match, nil)))
	}
	var guilty *ordering.Message
	for _, m := range slices.Backward(r.lines[:r.applied]) {
		if m.Line == f.Cause.Line {
			f.Cause.Node, f.Cause.Text = m.Node.Name, m.Written
			return
		}
		wanted := f.Cause.Line == 0 && (guilty == nil || guilty.Node.Name != f.Cause.Node && m.Node.Name == f.Cause.Node)
		if wanted && slices.ContainsFunc(scope.TouchedMatches(m.Changes), touches) {
			guilty = m
		}
	}
	if guilty != nil {
		f.Cause = causeOf(guilty)
	}
}

func (r *changeRun) applyLine() *ordering.Message {
	m := r.lines[r.applied]
	model.Redo(m.Changes)
	r.applied++
	return m
}

func (r *changeRun) observeLine(ctx context.Context, m *ordering.Message) error {
	const progressEvery = 1 << 8
	if m.Seq%progressEvery == 0 {
		if r.options.Progress != nil {
			r.options.Progress(int64(m.Seq), int64(len(r.lines)))
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return r.Observe(ctx, cause.Trigger{At: playback.Moment{Time: m.Time}, Origin: m.Origin, Node: m.Node, Changes: m.Changes, Text: m.Written})
}

func (r *changeRun) finish(ctx context.Context) (verdict.Report, error) {
	r.heard = nil
	if r.Wants(verdict.KindBlackhole) || len(r.Known) < len(r.net.Nodes) {
		if err := r.settle(ctx, nil); err != nil {
			return verdict.Report{}, err
		}
	}
	return r.summary(), ctx.Err()
}

func (r *changeRun) summary() verdict.Report {
	prior := 0
	findings := slices.DeleteFunc(slices.Concat(r.Closed, r.Open), func(f *check.Finding) bool {
		if f.Prior && f.Kind != verdict.KindUnknown && f.Until == nil {
			prior++
		}
		return f.Prior && (f.Kind != verdict.KindUnknown || f.Until != nil)
	})
	slices.SortStableFunc(findings, func(a, b *check.Finding) int { return cmp.Compare(a.Cause.Line, b.Cause.Line) })
	report := r.Report(findings, r.from.Moment().Time)
	if prior > 0 {
		report.Notes = append(report.Notes, fmt.Sprintf(`not reported: what was wrong for these packets before the change and still is (%d); "med check" shows that`, prior))
	}
	return report
}

// end takes back the lines that have applied.
func (r *changeRun) end() {
	r.undo(r.applied)
	r.applied = 0
}
