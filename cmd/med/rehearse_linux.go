package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/rehearsal"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/failure"
)

type rehearseFlags struct {
	verdictFlags
	stage             rehearsal.Stage
	frr, fail, output string
	shrink            bool
	labs              int
}

func newRehearseCommand() *cobra.Command {
	var f rehearseFlags
	cmd := &cobra.Command{
		Use:     "rehearse SOURCE [-- COMMAND]",
		GroupID: groupRebuild,
		Short:   "Run the real control plane against an incident, a change or each failure",
		Long: `Rehearse builds the network in a lab, starts its real control plane, and waits for that to settle.
It then plays only what came from outside: links and ports, switch restarts, the hosts' packets,
faults, and changes to OVN's northbound database. It records what happens, and reports as
"med check" does. Connections that worked in the source are expected to work.

The control plane is an OpenFlow controller (--controller and COMMAND), FRR (--frr, or the
configurations in a snapshot), or else OVN, on private copies of the source's databases.

Exit status: 0 nothing found, 1 findings, 2 an error, 3 no finding but something unknown. A control
plane that ends or never settles is an error.

` + sourceHelp + "\n" + timeHelp,
		Example: `  med rehearse incident.med --controller 127.0.0.1:6653 -- osken-manager app.py
  med rehearse incident.med --shrink -o test.med --controller 127.0.0.1:6653 -- osken-manager app.py
  med rehearse fabric.med --frr configs/ --apply drain.txt
  med rehearse snapshot/ --fail links
  med rehearse cloud.med --apply new-acl.txt`,
		Args: labArgs,
		RunE: f.run,
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.Lookup("at").Usage = "the `TIME` to start from, for --apply and --fail (default: the end)"
	flags.StringVar(&f.stage.Controller, "controller", "", "COMMAND is an OpenFlow controller, and listens at this `ADDRESS`")
	flags.StringVar(&f.frr, "frr", "", "run FRR on each router that has a NODE.conf in this `FOLDER`")
	flags.StringVar(&f.apply, "apply", "", "play this `CHANGE` file in place of the recorded events; a line may be an ovn-nbctl command")
	flags.StringVar(&f.fail, "fail", "", "in place of the recorded events, fail each of the \"links\" or \"nodes\" in turn (`WHAT`)")
	flags.DurationVar(&f.stage.LongerThan, "longer-than", time.Second, "only count the findings that are over within this `DURATION`")
	flags.DurationVar(&f.stage.Timeout, "timeout", 2*time.Minute, "the `DURATION` that the control plane may take to start, and to settle")
	flags.BoolVar(&f.stage.SkipIdle, "skip-idle", false, "go on to the next event whenever the control plane is idle")
	flags.BoolVar(&f.shrink, "shrink", false, "find the fewest events that still give the first finding")
	flags.IntVar(&f.labs, "labs", min(8, 2*runtime.GOMAXPROCS(0)), "with --shrink, run `N` labs at once")
	flags.Lookup("labs").DefValue = "two for each processor, up to 8"
	flags.StringVarP(&f.output, "output", "o", "", "keep the new recording in this trace `FILE`")
	cmd.MarkFlagsMutuallyExclusive("apply", "fail")
	return cmd
}

// validate refuses what it can before a lab is built.
func (f *rehearseFlags) validate(command []string) (err error) {
	switch {
	case len(command) > 0 && f.stage.Controller == "":
		return errors.New("say where the controller listens, as in --controller 127.0.0.1:6653")
	case len(command) == 0 && f.stage.Controller != "":
		return errors.New(`--controller needs the command that starts the controller, after "--"`)
	case f.spanGiven() && (f.apply != "" || f.fail != ""):
		return errors.New("--apply and --fail start from one time, so they take --at, and neither --since nor --until")
	case f.at != "" && f.apply == "" && f.fail == "":
		return errors.New("--at goes with --apply or --fail; --since and --until choose recorded events")
	case f.labs < 1 || f.stage.Timeout <= 0 || f.stage.LongerThan < 0:
		return errors.New("--labs and --timeout must be more than zero, and --longer-than cannot be negative")
	}
	if _, err := os.Lstat(f.output); err == nil {
		return fmt.Errorf("%s exists already; name a new file", f.output)
	} else if _, err := os.Stat(filepath.Dir(f.output)); err != nil {
		return err
	}
	if len(command) > 0 {
		f.stage.Command = command
		f.stage.Controller, err = rehearsal.ControllerAddress(f.stage.Controller)
	}
	return err
}

func (f *rehearseFlags) run(cmd *cobra.Command, args []string) error {
	if err := f.validate(args[1:]); err != nil {
		return err
	}
	if err := gainLabPrivileges(cmd); err != nil {
		return err
	}
	source, err := f.open(cmd, args[0])
	if err != nil {
		return err
	}
	defer source.Close()
	script, err := f.script(cmd, source)
	if err == nil {
		err = f.choosePlane(cmd, source, script)
	}
	if err != nil {
		return err
	}
	var outcome rehearsal.Shrunk
	if f.shrink {
		outcome, err = f.stage.Shrink(cmd.Context(), script, f.labs, func(events, trials int) {
			fmt.Fprintf(cmd.ErrOrStderr(), "shrinking: the finding shows with %s, after %s\n", plural(events, "event", "events"), plural(trials, "trial", "trials"))
		})
	} else {
		bar := newProgress(cmd)
		f.stage.Progress = func(done, total int64) { bar.report("rehearsing", done, total) }
		outcome.Result, err = f.stage.Play(cmd.Context(), script)
		bar.clear()
	}
	if err != nil {
		return err
	}
	return f.print(cmd, script, outcome)
}

func (f *rehearseFlags) script(cmd *cobra.Command, source *load.Source) (script *rehearsal.Script, err error) {
	if f.stage.Check, err = f.checkOptions(cmd, source); err != nil {
		return nil, err
	}
	since, until := f.stage.Check.Since, f.stage.Check.Until
	f.stage.Check.Since, f.stage.Check.Until = playback.Moment{}, playback.Moment{}
	if err := f.stage.Check.Validate(); err != nil {
		return nil, err
	}
	switch {
	case f.fail != "":
		return rehearsal.Failing(cmd.Context(), source.Recording, since, failure.Kind(strings.ToLower(f.fail)))
	case f.apply != "":
		file, err := textfile.Read(f.apply)
		if err != nil {
			return nil, err
		}
		return rehearsal.Changing(cmd.Context(), source.Recording, since, file)
	}
	span := rehearsal.Span{Since: since, Until: until, Exact: f.since != "", Packets: f.stage.Command != nil}
	if first := source.FirstSnapshot(until); since.Time.Before(first) {
		span.Since, span.Exact = playback.Moment{Time: first}, false
	}
	return rehearsal.Recorded(cmd.Context(), source.Recording, span)
}

func (f *rehearseFlags) choosePlane(cmd *cobra.Command, source *load.Source, script *rehearsal.Script) (err error) {
	w := script.Start().Network()
	if info, _ := os.Stat(source.Path); f.frr != "" {
		f.stage.FRR, err = rehearsal.ReadConfigs(f.frr, w, true)
	} else if info != nil && info.IsDir() && !w.OVN.Exists() {
		f.stage.FRR, err = rehearsal.ReadConfigs(source.Path, w, false)
	}
	switch {
	case err != nil:
		return err
	case f.stage.Command != nil:
		script.Introduce()
	case len(f.stage.FRR) == 0 && !w.OVN.Exists():
		return usageError(cmd, "there is no control plane to run: give --controller and a command, or --frr, or a source with OVN's databases")
	}
	return nil
}

func (f *rehearseFlags) print(cmd *cobra.Command, script *rehearsal.Script, outcome rehearsal.Shrunk) (err error) {
	warnOfOmissions(cmd, outcome.Omissions)
	report := outcome.Report
	if f.output != "" {
		if err := outcome.Save(f.output); err != nil {
			return err
		}
	}
	if !f.shrink || outcome.Trigger == nil {
		report.Notes = append(report.Notes, "the rehearsal played "+plural(len(script.Events), "outside event", "outside events"))
	}
	if f.output == "" && len(report.Findings) > 0 {
		report.Notes = append(report.Notes, "the events that findings name are of the new recording; -o keeps it")
	}
	if *f.json {
		err = f.printJSON(cmd, report, outcome)
	} else {
		err = f.printText(cmd, report, outcome)
	}
	if err != nil {
		return err
	}
	return statusOf(report)
}

func (f *rehearseFlags) printJSON(cmd *cobra.Command, report verdict.Report, outcome rehearsal.Shrunk) error {
	if !f.shrink {
		return printJSON(cmd, report)
	}
	return printJSON(cmd, struct {
		verdict.Report
		Trigger     []rehearsal.Event `json:"trigger"`
		Showed      int               `json:"showed"`
		Runs        int               `json:"runs"`
		Trials      int               `json:"trials"`
		Interrupted bool              `json:"interrupted"`
	}{report, append([]rehearsal.Event{}, outcome.Trigger...), outcome.Showed, outcome.Runs, outcome.Trials, outcome.Interrupted})
}

func (f *rehearseFlags) printText(cmd *cobra.Command, report verdict.Report, outcome rehearsal.Shrunk) error {
	p := newPrinter(cmd).about(f.output, sourceFlags{})
	if f.output == "" { // there is nothing to trace a witness in
		report.Findings = slices.Clone(report.Findings)
		for i := range report.Findings {
			report.Findings[i].Witness = verdict.Witness{}
		}
	}
	p.report(report)
	if outcome.Trigger == nil {
		return p.Flush()
	}
	p.blank()
	events := plural(len(outcome.Trigger), "outside event", "outside events")
	if outcome.Interrupted {
		p.line(0, yellow, "Interrupted after %d trials. The best so far is %s:", outcome.Trials, events)
	} else {
		p.line(0, bold, "It takes %s, and then showed in %d of %d runs (%d trials in all).", events, outcome.Showed, outcome.Runs, outcome.Trials)
	}
	for _, e := range outcome.Trigger {
		p.line(1, unpainted, "%s", describeCause(verdict.Cause{Event: e.ID, Node: e.Node, Line: e.Line, Text: e.Text}))
	}
	return p.Flush()
}
