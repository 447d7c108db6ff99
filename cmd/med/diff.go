package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/diff"
)

// maxRuleChanges is how many changed rules are printed without --all.
const maxRuleChanges = 40

type diffFlags struct {
	sourceFlags
	timeFlags
	json *bool
	all  bool
}

func newDiffCommand() *cobra.Command {
	var f diffFlags
	cmd := &cobra.Command{
		Use:     "diff SOURCE (TIME TIME | SOURCE | --apply CHANGE)",
		Short:   "Show which connections opened and closed, and which rules changed",
		GroupID: groupAsk,
		Long: `Diff compares two times of one source, or the ends of two sources, whose nodes it pairs by name,
or a source before and after a change. It says which connections between hosts open and close.
Mere spelling, cookies and timeouts do not count. A packet's fate is its outcome, the port where
it comes out and its header there; another way to the same place is no change.

Exit status: 0 the same, 1 differences, 2 an error, 3 none found but something unknown.

` + sourceHelp + "\n" + timeHelp,
		Example: `  med diff capture.pcap 15:20:10 15:20:20
  med diff dumps-monday/ dumps-tuesday/
  med diff dumps/ --apply change.txt`,
		Args: func(cmd *cobra.Command, args []string) error {
			if f.apply != "" {
				return wantArgs(1, 1)(cmd, args)
			} else if len(args) < 2 || f.at != "" {
				return usageError(cmd, "give a source and two times, or two sources, or a source and --apply")
			}
			return wantArgs(2, 3)(cmd, args)
		},
		RunE: f.run,
	}
	f.register(cmd)
	f.registerApply(cmd, "compare the network before and after")
	f.registerAt(cmd)
	cmd.Flags().Lookup("at").Usage = "with --apply, the `TIME` that the change applies at (default: the end)"
	f.json = jsonFlag(cmd)
	cmd.Flags().BoolVar(&f.all, "all", false, fmt.Sprintf("list every changed rule, not just the first %d", maxRuleChanges))
	return cmd
}

// states returns the state of one source at each time, or with none at its end.
func (f *diffFlags) states(cmd *cobra.Command, path string, times ...string) (states []*playback.State, err error) {
	source, err := f.open(cmd, path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	for i := range max(1, len(times)) {
		var at playback.Moment
		if len(times) > 0 {
			if at, err = parseMoment(cmd, source, times[i]); err != nil {
				return nil, err
			}
		}
		state, err := source.At(cmd.Context(), at)
		if err != nil {
			return nil, err
		}
		states = append(states, state)
	}
	return states, nil
}

// aroundChange returns the states before and after --apply.
func (f *diffFlags) aroundChange(cmd *cobra.Command, path string) (states []*playback.State, err error) {
	source, err := f.open(cmd, path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	change, err := f.change(cmd, source)
	if err != nil {
		return nil, err
	}
	before, errBefore := change.State("none", f.ordering)
	after, errAfter := change.State("", f.ordering)
	return []*playback.State{before, after}, errors.Join(errBefore, errAfter)
}

func (f *diffFlags) run(cmd *cobra.Command, args []string) error {
	var states, later []*playback.State
	var err error
	if f.apply != "" {
		states, err = f.aroundChange(cmd, args[0])
	} else if len(args) == 3 {
		states, err = f.states(cmd, args[0], args[1:]...)
	} else if states, err = f.states(cmd, args[0]); err == nil {
		f.like = states[0].Network()
		later, err = f.states(cmd, args[1])
		if err == nil && f.like.MakesUpPorts() && !later[0].Network().MakesUpPorts() {
			f.like, f.quiet = later[0].Network(), true
			states, err = f.states(cmd, args[0])
		}
	}
	if err != nil {
		return err
	}
	states = append(states, later...)
	difference, err := diff.States(cmd.Context(), states[0], states[1])
	if err != nil {
		return err
	}
	if *f.json {
		err = printJSON(cmd, difference)
	} else {
		err = f.print(newPrinter(cmd), difference)
	}
	switch {
	case err != nil:
		return err
	case len(difference.Logical)+len(difference.Rules)+len(difference.Packets)+len(difference.Opened)+len(difference.Closed) > 0:
		return exitFindings
	case len(difference.Unknown) > 0:
		return exitUnknown
	}
	return nil
}

func (f *diffFlags) print(p *printer, d diff.Difference) error {
	p.connections("Closed:", red, d.Closed)
	p.connections("Opened:", green, d.Opened)
	p.logicalChanges(d.Logical, f.all)
	p.line(0, bold, "%s changed.", plural(len(d.Rules), "rule", "rules"))
	for i, rule := range d.Rules {
		if d.Logical != nil && !f.all {
			p.line(1, dim, "--all lists them")
			break
		}
		if i == maxRuleChanges && !f.all {
			p.line(1, dim, "and %d more; --all lists them", len(d.Rules)-i)
			break
		}
		if rule.Before != "" {
			p.line(1, red, "%s - %s", rule.Node, rule.Before)
		}
		if rule.After != "" {
			p.line(1, green, "%s + %s", rule.Node, rule.After)
		}
	}
	p.blank()
	p.fateChanges(d.Packets)
	p.lostSpares(d.LostSpares)
	for _, unknown := range d.Unknown {
		p.line(0, yellow, "unknown: %s", unknown)
	}
	p.notes(d.Notes)
	return p.Flush()
}

// maxFateChanges is how many groups of packets are printed.
const maxFateChanges = 20

func (p *printer) fateChanges(changes []diff.FateChange) {
	if len(changes) == 0 {
		p.line(0, bold, "No packet is known to have changed fate.")
		return
	}
	p.line(0, bold, "Packets that changed fate:")
	for i, change := range changes {
		if i == maxFateChanges {
			p.line(1, dim, "and %d more groups; --json lists them", len(changes)-i)
			return
		}
		packets := describePackets(change.Destinations, change.Match)
		p.line(1, unpainted, "%s from %s: was %s, now %s", packets, some(change.From), change.Before, change.After)
		if change.Rule != nil {
			p.line(2, dim, "by %s: %s", change.Rule.Node, change.Rule.Text)
		}
		p.line(2, dim, "such as %s %s", change.Witness.Node, change.Witness.Packet)
	}
}
