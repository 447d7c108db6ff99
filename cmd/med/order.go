package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/proof"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
	"github.com/med/med/internal/verdict/races"
)

// orderFlags choose states that a source does not hold: after a change, or in another order.
type orderFlags struct {
	apply, order string
	ordering     races.Ordering
}

func (f *orderFlags) registerApply(cmd *cobra.Command, usage string) {
	cmd.Flags().StringVar(&f.apply, "apply", "", usage+" a `CHANGE`: a change file, one node's flows or ip commands, or a folder of the dumps that are wanted")
}

func (f *orderFlags) registerOrdering(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&f.ordering.Settle, "settle", races.DefaultSettle, "the longest `DURATION` that a message is pending")
	cmd.Flags().BoolVar(&f.ordering.Reorder, "reorder", false, "let a switch apply its messages in any order between barriers")
}

// registerOrder adds the flags of a command that looks at one state.
func (f *orderFlags) registerOrder(cmd *cobra.Command) {
	f.registerApply(cmd, "look at the network after")
	f.registerOrdering(cmd)
	cmd.Flags().StringVar(&f.order, "order", "", "apply just this `LIST` of the pending events or the change's lines, as \"med races\" prints it")
}

// imagined reports whether the flags ask for another state than the recorded one.
func (f *orderFlags) imagined() bool { return f.apply != "" || f.order != "" }

// checkedOrdering refuses a zero time to settle, which the debugger would take for the default.
func (f *orderFlags) checkedOrdering() (races.Ordering, error) {
	if f.ordering.Settle <= 0 {
		return f.ordering, errors.New("--settle must be more than zero")
	}
	return f.ordering, nil
}

// change reads --apply, for the state at --at.
func (f *timeFlags) change(cmd *cobra.Command, source *load.Source) (*races.Change, error) {
	if f.spanGiven() {
		return nil, errors.New("--apply changes the state at one time, so it takes --at, and neither --since nor --until")
	}
	at, err := f.moment(cmd, source)
	if err != nil {
		return nil, err
	}
	from, err := source.At(cmd.Context(), at)
	if err != nil {
		return nil, err
	}
	bar := newProgress(cmd)
	defer bar.clear()
	return load.Change(cmd.Context(), from, f.apply, new(sourceFlags).options(cmd, bar))
}

// imaginedState returns the state of --apply and --order, at --at.
func (f *timeFlags) imaginedState(cmd *cobra.Command, source *load.Source) (state *playback.State, err error) {
	ordering, err := f.checkedOrdering()
	if err != nil {
		return nil, err
	}
	var change *races.Change
	var at playback.Moment
	if f.apply != "" {
		change, err = f.change(cmd, source)
	} else {
		at, err = f.moment(cmd, source)
	}
	switch {
	case err != nil:
		return nil, err
	case change != nil:
		state, err = change.State(f.order, ordering)
	default:
		state, err = races.InOrder(cmd.Context(), source.Recording, at, f.order, ordering)
	}
	if err != nil {
		return nil, fmt.Errorf("--order: %w", err)
	}
	return state, nil
}

// orderArguments returns the flags that give a witness's order its meaning.
func (f *orderFlags) orderArguments() (words []string) {
	if f.apply != "" {
		words = append(words, "--apply", f.apply)
	} else if settle := f.ordering.Settle; settle != 0 && settle != races.DefaultSettle {
		words = append(words, "--settle", settle.String())
	}
	if f.ordering.Reorder {
		words = append(words, "--reorder")
	}
	return words
}

// witnesses reads --apply, if it was given. The change then has the time, and the options none.
func (f *verdictFlags) witnesses(cmd *cobra.Command, source *load.Source, options *check.Options) (w proof.Witnesses, err error) {
	w = proof.Witnesses{Recording: source.Recording, Ordering: f.ordering}
	if f.apply != "" {
		options.Since, options.Until = playback.Moment{}, playback.Moment{}
		w.Change, err = f.change(cmd, source)
	}
	return w, err
}

// conclude prints a report, with proofs if confirm says so, and returns the exit status that it calls for.
func (f *verdictFlags) conclude(cmd *cobra.Command, p *printer, w proof.Witnesses, report verdict.Report, confirm bool) (err error) {
	p.source = append(p.source, f.orderArguments()...)
	switch {
	case confirm:
		var proofs []proof.Result
		if proofs, err = w.Confirm(cmd.Context(), report.Findings); err == nil {
			err = printProven(cmd, p, *f.json, report, proofs)
		}
	case *f.json:
		err = printJSON(cmd, report)
	default:
		p.report(report)
		err = p.Flush()
	}
	if err != nil {
		return err
	}
	return statusOf(report)
}
