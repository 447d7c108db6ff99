package main

import (
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/phrase"
	"github.com/med/med/internal/app/plain"
	"github.com/med/med/internal/app/proof"
	"github.com/med/med/internal/app/rollout"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/races"
)

type racesFlags struct {
	verdictFlags
	plan, states, confirm bool
	format                string
	limit                 int
	budget                time.Duration
}

func newRacesCommand() *cobra.Command {
	var f racesFlags
	cmd := &cobra.Command{
		Use:     "races SOURCE",
		Short:   "Check every order that the messages could have applied in, or plan a safe one",
		GroupID: groupAsk,
		Long: `Races asks whether any order that the barriers allowed gives a loop, a blackhole or a broken
policy. A finding has the fewest messages that, applied first, show it, and the wait that would
prevent it. What went wrong in the recorded order too is marked as having happened.

A message is pending until the reply to a later request on its connection, and for --settle at
most. Different nodes apply theirs in any order; one switch keeps its order, unless --reorder.

With --apply it checks every order between the barriers of a change. With --plan too, it prints
the same updates with barriers that make every order safe.

Exit status: 0 nothing found, 1 findings or no safe order, 2 an error, 3 no finding but something
unknown or over the budget.

` + sourceHelp + "\n" + timeHelp,
		Example: `  med races capture.pcap
  med races net.med --since 15:20:08 --policy policy.yaml --confirm
  med races net.med --at @123 --states
  med races dumps/ --apply change.txt
  med races dumps/ --apply wanted/ --plan > change.txt
  med races dumps/ --apply change.txt --plan --format sh > rollout.sh`,
		Args: wantArgs(1, 1),
		RunE: f.run,
	}
	f.register(cmd)
	f.registerApply(cmd, "check every order of")
	f.registerOrdering(cmd)
	cmd.Flags().BoolVar(&f.plan, "plan", false, "print the change in rounds that are safe in every order")
	cmd.Flags().StringVar(&f.format, "format", "change", "the plan's `FORMAT`: change, or sh for a script that checks for drift and has a way back")
	cmd.Flags().BoolVar(&f.states, "states", false, "list the distinct states that are possible --at a time")
	cmd.Flags().IntVar(&f.limit, "limit", 20, "list at most `N` states; 0 is all")
	cmd.Flags().BoolVar(&f.confirm, "confirm", false, "send each witness through a lab as a real packet, in its harmful order")
	cmd.Flags().DurationVar(&f.budget, "budget", races.DefaultBudget, "the `DURATION` to spend on orders; what is left then is unknown")
	cmd.MarkFlagsMutuallyExclusive("plan", "states", "confirm")
	return cmd
}

func (f *racesFlags) validate() error {
	switch {
	case f.plan && f.apply == "":
		return errors.New("--plan needs a change to order; give it with --apply")
	case f.format != "change" && f.format != "sh":
		return fmt.Errorf("--format is change or sh, not %q", f.format)
	case f.format == "sh" && (!f.plan || *f.json):
		return errors.New("--format sh writes a plan as a script, so it takes --plan, and no --json")
	case f.states && (f.apply != "" || f.spanGiven()):
		return errors.New("--states is of one time in a recording, so it takes --at, and none of --apply, --since and --until")
	case f.budget <= 0:
		return errors.New("--budget must be more than zero")
	case f.limit < 0:
		return errors.New("--limit cannot be negative")
	}
	_, err := f.checkedOrdering()
	return err
}

func (f *racesFlags) run(cmd *cobra.Command, args []string) error {
	err := f.validate()
	if err == nil && f.confirm {
		err = gainLabPrivileges(cmd)
	}
	if err != nil {
		return err
	}
	source, err := f.open(cmd, args[0])
	if err != nil {
		return err
	}
	defer source.Close()
	if f.states {
		return f.listStates(cmd, source)
	}
	options := races.Options{Ordering: f.ordering, Budget: f.budget}
	if options.Options, err = f.checkOptions(cmd, source); err != nil {
		return err
	}
	w, err := f.witnesses(cmd, source, &options.Options)
	if err != nil {
		return err
	}
	bar, p := newProgress(cmd), newPrinter(cmd).about(args[0], f.sourceFlags)
	p.dated = phrase.SpansDays(source.Start, source.End)
	options.Progress = func(done, total int64) { bar.report("checking", done, total) }
	var result races.Plan
	switch {
	case f.plan:
		result, err = w.Change.Plan(cmd.Context(), options)
	case w.Change != nil:
		result.Report, err = w.Change.Races(cmd.Context(), options)
	default:
		result.Report, err = races.Recording(cmd.Context(), source.Recording, options)
	}
	if bar.clear(); err != nil {
		return err
	} else if f.plan {
		return f.printPlan(cmd, p, w, result)
	}
	return f.conclude(cmd, p, w, result.Report, f.confirm)
}

// printPlan keeps standard output for the change file, if there is one.
func (f *racesFlags) printPlan(cmd *cobra.Command, p *printer, w proof.Witnesses, plan races.Plan) error {
	switch {
	case *f.json:
		if err := printJSON(cmd, plan); err != nil {
			return err
		}
		return statusOf(plan.Report)
	case plan.Rounds == nil:
		if f.format == "sh" { // a shell must not be given the reasons to run
			p.Reset(cmd.ErrOrStderr())
		}
		p.line(0, red, "No plan: %s.", plan.Refusal)
		for _, m := range plan.Conflict[:min(len(plan.Conflict), maxMessagesShown)] {
			p.line(1, unpainted, "%s", describeMessage(m))
		}
		p.blank()
	default:
		text, err := f.formatPlan(w.Change, plan)
		if err != nil {
			return err
		}
		fmt.Fprint(p, text)
		if err := p.Flush(); err != nil || len(plan.Findings)+len(plan.Notes) == 0 {
			return err
		}
		p.Reset(cmd.ErrOrStderr())
		p.palette = paletteOf(cmd.ErrOrStderr())
	}
	return f.conclude(cmd, p, w, plan.Report, false)
}

func (f *racesFlags) formatPlan(change *races.Change, plan races.Plan) (string, error) {
	if f.format != "sh" {
		return plain.Lines(plan.String()), nil
	}
	moves, err := change.Rollout(plan)
	if err != nil {
		return "", err
	}
	return rollout.Script(moves)
}

func (f *racesFlags) listStates(cmd *cobra.Command, source *load.Source) error {
	at, err := f.moment(cmd, source)
	if err != nil {
		return err
	}
	possible, err := races.PossibleAt(cmd.Context(), source.Recording, at, f.ordering)
	if err != nil {
		return err
	}
	if *f.json {
		err = f.printStatesJSON(cmd, possible)
	} else {
		err = f.printStates(cmd, possible)
	}
	if err == nil && possible.AtLeast {
		return exitUnknown
	}
	return err
}

func (f *racesFlags) printStates(cmd *cobra.Command, possible *races.Possible) error {
	p, count := newPrinter(cmd), possible.Count.String()+" states"
	if possible.AtLeast {
		count = "more than " + count
	} else if count == "1 states" {
		count = "1 state"
	}
	p.line(0, bold, "%s, with %s pending", count, plural(len(possible.Pending), "message", "messages"))
	p.messages("pending", possible.Pending)
	listed := 0
	for order := range possible.Orders() {
		if listed++; listed > f.limit && f.limit != 0 {
			p.line(0, dim, "and %s more; raise --limit", new(big.Int).Sub(possible.Count, big.NewInt(int64(f.limit))))
			break
		}
		p.line(0, unpainted, "--order %s", order)
		if err := errors.Join(p.Flush(), cmd.Context().Err()); err != nil {
			return err
		}
	}
	return p.Flush()
}

func (f *racesFlags) printStatesJSON(cmd *cobra.Command, possible *races.Possible) error {
	const most = 1 << 20 // messages, as one JSON value is held in memory
	type state struct {
		Order   string            `json:"order"`
		Applied []verdict.Message `json:"applied"`
	}
	var states []state
	held := 0
	for order, applied := range possible.Orders() {
		if held += len(applied); held > most {
			return fmt.Errorf("the states list over %d messages; lower --limit, or leave out --json", most)
		}
		if states = append(states, state{order, applied}); len(states) == f.limit {
			break
		}
	}
	return printJSON(cmd, map[string]any{"count": possible.Count, "at_least": possible.AtLeast, "pending": possible.Pending, "states": states})
}

const maxMessagesShown = 12

func describeMessage(m verdict.Message) string {
	return describeCause(verdict.Cause{Event: m.Event, Node: m.Node, XID: m.XID, Line: m.Line, Text: m.Text})
}

// messages prints a labelled list.
func (p *printer) messages(label string, messages []verdict.Message) {
	for i, m := range messages {
		if i == maxMessagesShown {
			p.field("", "and %d more", len(messages)-i)
			break
		}
		p.field(label, "%s", describeMessage(m))
		label = ""
	}
}

// race prints what a finding has to do with order.
func (p *printer) race(f verdict.Finding) {
	if len(f.Order) > 1 || len(f.Order) == 1 && describeMessage(f.Order[0]) != describeCause(f.Cause) {
		p.messages("order", f.Order)
	} else if len(f.Order) == 1 && len(f.Concurrent) > 1 {
		p.field("order", "the cause applies before the other pending messages")
	}
	if f.Fix != "" {
		p.field("fix", "%s", f.Fix)
	}
}

// describeRaceSpan adds to the span of a finding of "med races" whether it happened.
func describeRaceSpan(f verdict.Finding, span string) string {
	switch {
	case f.Kind == verdict.KindUnknown && f.Fix == "":
		return span
	case f.Happened && f.Cause.Line != 0:
		return span + "; it happens in the written order"
	case f.Happened:
		return span + "; it happened anyway"
	case f.Cause.Line != 0:
		return fmt.Sprintf("if line %d applies early", f.Cause.Line)
	}
	return "possible " + span
}
