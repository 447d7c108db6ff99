package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/frack"
	"github.com/med/med/internal/codec/faultspec"
	"github.com/med/med/internal/fault/experiment"
)

const frackStatusHelp = `Exit status: that of COMMAND if it failed; else 1 if the run was cut short, by a check,
the heartbeat, a signal or a halt; 2 on an error; else 0.`

func newFrackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "frack [-- COMMAND]",
		GroupID: groupRebuild,
		Short:   "Fail a share of the flows on an interface, safely",
		Long: `Frack impairs some flows entirely and spares the rest, as one bad device in an ECMP fabric
does. A seeded hash of the 5-tuple picks them. The fault ends when its time is up, when COMMAND
ends, when a check fails, at "med halt", or within a second if MED is killed or frozen.

SSH, DNS and the checks' endpoints are spared, unless --port or an exact address names them.
COMMAND and the checks run where med does, not in --netns. All that COMMAND starts ends with it.

In a lab, hosts and links go by name, and links and nodes can be taken down.

` + frackStatusHelp,
		Example: `  med frack --iface eth1 --flows 33% --loss 100% --for 60s
  med frack --netns r1 --iface eth0 --direction both --flows "1 of 3" --delay 100ms -- ./test.sh
  med frack --iface eth0 --dns-redirect 192.0.2.80 --dns-name example.com --for 5m
  med frack --iface eth1 --partition 198.51.100.0/24 --heartbeat http://192.0.2.7:8080/ --dry-run
  med frack --partition h2 --probe ping://h2 --probe-from h1 --for 10s
  med frack --iface r1:r1-r2 --flap 2s --for 20s`,
	}
	flags := newFrackFlags(cmd, 0)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return flags.run(cmd, new(faultspec.Scenario), args) }
	cmd.AddCommand(newFrackRunCommand(), newFrackStatusCommand(), newFrackWhichCommand())
	return cmd
}

func newFrackRunCommand() *cobra.Command {
	var shipped strings.Builder
	for _, name := range faultspec.Shipped() {
		if scenario, err := faultspec.Load(name); err == nil {
			fmt.Fprintf(&shipped, "  %-20s%s\n", name, scenario.Description)
		}
	}
	cmd := &cobra.Command{
		Use:   "run SCENARIO [-- COMMAND]",
		Short: "Run a control with no fault, then a scenario's steps",
		Long: `SCENARIO is a YAML file whose keys are these flags, and "steps", or one of:

` + shipped.String() + `
A flag overrides the scenario in every step. COMMAND runs once in the control and once in each
step, and ends it.

` + frackStatusHelp,
		Example: `  med frack run device-failure --iface eth1 --probe tcp://192.0.2.9:443
  med frack run rollout.yaml --json -- ./test.sh`,
	}
	flags := newFrackFlags(cmd, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		scenario, err := faultspec.Load(args[0])
		if err != nil {
			return err
		}
		return flags.run(cmd, scenario, args[1:])
	}
	return cmd
}

// settingFlags adds a flag for each setting of a fault, and returns a function that collects those given.
func settingFlags(cmd *cobra.Command) func() faultspec.Values {
	flags := cmd.Flags()
	flags.SortFlags = false
	for _, setting := range faultspec.Settings {
		switch setting.Form {
		case faultspec.Switch:
			flags.Bool(setting.Name, false, setting.Help)
		default:
			flags.StringArray(setting.Name, nil, setting.Help)
		}
	}
	return func() faultspec.Values {
		values := faultspec.Values{}
		for _, setting := range faultspec.Settings {
			if flag := flags.Lookup(setting.Name); flag.Changed {
				texts := []string{flag.Value.String()}
				if list, ok := flag.Value.(interface{ GetSlice() []string }); ok {
					texts = list.GetSlice()
				}
				values[setting.Name] = faultspec.Value{Texts: texts}
			}
		}
		return values
	}
}

type frackFlags struct {
	values       func() faultspec.Values
	output, node string
	dryRun       bool
	json         *bool
}

// newFrackFlags serves a command that takes so many arguments before "--".
func newFrackFlags(cmd *cobra.Command, arguments int) *frackFlags {
	f := &frackFlags{values: settingFlags(cmd), json: jsonFlag(cmd)}
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "record the fault in this trace `FILE` (default: in a recording of the node, if one is in progress)")
	cmd.Flags().StringVar(&f.node, "node", "", "record it under this `NAME` (default: that of the namespace or the machine)")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "show what would be done, and change nothing")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash >= 0 {
			args = args[:dash]
		}
		return wantArgs(arguments, arguments)(cmd, args)
	}
	return f
}

func (f *frackFlags) run(cmd *cobra.Command, scenario *faultspec.Scenario, command []string) error {
	values := f.values()
	if _, given := values["for"]; len(command) > 0 && !given && scenario.Name == "" {
		values["for"] = faultspec.Value{Texts: []string{"10m"}}
	}
	lab, err := frack.LabNames(cmd.Context())
	if err != nil {
		return err
	}
	plan, err := scenario.Plan(values, lab)
	if err != nil {
		return err
	}
	e, err := frack.NewExperiment(cmd.Context(), plan, f.node, f.output)
	if err != nil {
		return err
	}
	release, err := frack.Guard(e, exec.Command("/proc/self/exe", guardCommand))
	if err != nil {
		return errors.Join(err, e.Close())
	}
	defer release()
	defer e.Close()
	progress := cmd.OutOrStdout()
	if *f.json {
		progress = cmd.ErrOrStderr()
	}
	if len(command) > 0 {
		if _, err := exec.LookPath(command[0]); err != nil {
			return err
		}
		lifeline, held, err := os.Pipe()
		if err != nil {
			return err
		}
		defer held.Close()
		defer lifeline.Close()
		e.Command = func(ctx context.Context) *exec.Cmd {
			child := exec.CommandContext(ctx, "/proc/self/exe", append([]string{wardenCommand}, command...)...)
			child.ExtraFiles = []*os.File{lifeline}
			child.Stdin, child.Stdout, child.Stderr = os.Stdin, progress, cmd.ErrOrStderr()
			return child
		}
	}
	preview, err := e.Prepare(cmd.Context())
	switch {
	case f.dryRun && preview != nil && errors.Is(err, fs.ErrPermission):
		warn(cmd, "%s", err)
	case err != nil:
		return err
	}
	if f.dryRun && *f.json {
		return printJSON(cmd, preview)
	}
	printPreview(progress, preview)
	if f.dryRun {
		printKernelChanges(progress, preview)
		return nil
	}
	e.Began = func(phase *experiment.Phase) { printBegan(progress, phase) }
	report, err := e.Run(cmd.Context())
	if err != nil {
		return err
	}
	return f.conclude(cmd, report)
}

func (f *frackFlags) conclude(cmd *cobra.Command, report *experiment.Report) error {
	if !*f.json {
		printReport(cmd.OutOrStdout(), report)
	} else if err := printJSON(cmd, report); err != nil {
		return err
	}
	var failure error
	if report.Outcome != experiment.Completed {
		failure = exitFindings
	}
	for _, phase := range report.Phases {
		for _, warning := range phase.Warnings {
			warn(cmd, "%s: %s", phase.Name, warning)
		}
		if phase.Status != nil && *phase.Status != 0 {
			failure = exitStatus(*phase.Status)
		}
	}
	return failure
}

const guardCommand, wardenCommand = "frack-guard", "frack-warden"

// newGuardCommand returns the process that records the end of a fault whose frack was killed.
func newGuardCommand() *cobra.Command {
	return &cobra.Command{Use: guardCommand, Hidden: true, RunE: func(*cobra.Command, []string) error { return frack.RunGuard(os.Stdin) }}
}

// newWardenCommand returns the process that runs COMMAND, and ends all that it starts.
func newWardenCommand() *cobra.Command {
	return &cobra.Command{Use: wardenCommand, Hidden: true, DisableFlagParsing: true, Args: cobra.MinimumNArgs(1), RunE: func(_ *cobra.Command, args []string) error {
		const firstExtraFile = 3
		status, err := frack.RunWarden(os.NewFile(firstExtraFile, "lifeline"), args)
		return cmp.Or(err, error(exitStatus(status)))
	}}
}
