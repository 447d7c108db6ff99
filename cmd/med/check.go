package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
	"github.com/med/med/internal/verdict/policy"
)

// verdictFlags say what to check, for every command that gives findings.
type verdictFlags struct {
	sourceFlags
	timeFlags
	json   *bool
	only   []string
	policy string
}

func (f *verdictFlags) register(cmd *cobra.Command) {
	f.sourceFlags.register(cmd)
	f.registerAt(cmd)
	f.registerSpan(cmd)
	f.json = jsonFlag(cmd)
	cmd.Flags().Lookup("at").Usage = "check one `TIME` (default: the whole trace)"
	cmd.Flags().StringSliceVar(&f.only, "only", nil, "report just this `KIND`, and what is unknown: loop, blackhole, policy or ambiguous")
	cmd.Flags().StringVar(&f.policy, "policy", "", "also check the rules of a policy `FILE`")
}

func (f *verdictFlags) checkOptions(cmd *cobra.Command, source *load.Source) (options check.Options, err error) {
	for _, kind := range f.only {
		options.Only = append(options.Only, verdict.Kind(strings.ToLower(kind)))
	}
	if f.policy != "" {
		if options.Policy, err = policy.Read(f.policy); err != nil {
			return options, err
		}
	}
	if f.at != "" {
		options.Since, err = f.moment(cmd, source)
		options.Until = options.Since
	} else {
		options.Since, options.Until, err = f.span(source)
	}
	return options, err
}

type checkFlags struct {
	verdictFlags
	follow, confirm bool
	html            string
}

func newCheckCommand() *cobra.Command {
	var f checkFlags
	cmd := &cobra.Command{
		Use:     "check SOURCE",
		Short:   "Say what broke, when, for which packets and by which change",
		GroupID: groupAsk,
		Long: `Check follows every packet through every state of the source. It reports loops, blackholes,
rules of equal priority that disagree, and broken policies: one finding for each cause, with its
span, its packets and a witness for "med trace". What it cannot follow is "unknown", by name.

Exit status: 0 nothing found, 1 findings, 2 an error, 3 no finding but something unknown.

` + sourceHelp + "\n" + timeHelp,
		Example: `  med check capture.pcap
  med check net.med --since 15:20:08 --only loop
  med check sosreport-host1/ --policy policy.yaml --json
  med check dumps/ --apply change.txt
  med check net.med --html postmortem.html
  med check net.med --follow`,
		Args: wantArgs(1, 1),
		RunE: f.run,
	}
	f.register(cmd)
	f.registerApply(cmd, "report what is brought about, line by line, by")
	cmd.Flags().BoolVar(&f.follow, "follow", false, "follow a recording in progress, and print findings as they open and close")
	cmd.Flags().BoolVar(&f.confirm, "confirm", false, "send each witness through a lab as a real packet, and mark its finding confirmed or not")
	cmd.Flags().StringVar(&f.html, "html", "", "also write a report with pictures to this `FILE`, for a browser")
	cmd.MarkFlagsMutuallyExclusive("follow", "confirm")
	cmd.MarkFlagsMutuallyExclusive("follow", "apply")
	cmd.MarkFlagsMutuallyExclusive("follow", "html")
	return cmd
}

func (f *checkFlags) run(cmd *cobra.Command, args []string) error {
	if f.confirm {
		if err := gainLabPrivileges(cmd); err != nil {
			return err
		}
	}
	source, err := f.open(cmd, args[0])
	if err != nil {
		return err
	}
	defer source.Close()
	options, err := f.checkOptions(cmd, source)
	if err != nil {
		return err
	}
	p := newPrinter(cmd).about(args[0], f.sourceFlags)
	if f.follow {
		return f.followRecording(cmd, source, options, p)
	}

	w, err := f.witnesses(cmd, source, &options)
	if err != nil {
		return err
	}
	bar := newProgress(cmd)
	options.Progress = func(done, total int64) { bar.report("checking", done, total) }
	var report verdict.Report
	if w.Change != nil {
		report, err = w.Change.Check(cmd.Context(), options)
	} else {
		report, err = check.Recording(cmd.Context(), source.Recording, options)
	}
	if bar.clear(); err != nil {
		return err
	}
	status := f.conclude(cmd, p, w, report, f.confirm)
	return cmp.Or(writeHTMLReport(cmd, f.html, source, w, report), status)
}

// followRecording prints findings until the recording ends or the user interrupts. With --json each
// is one line.
func (f *checkFlags) followRecording(cmd *cobra.Command, source *load.Source, options check.Options, p *printer) error {
	if options.Until != (playback.Moment{}) {
		return errors.New("--follow has no end, so it takes neither --at nor --until")
	}
	if err := source.CanGrow(); err != nil {
		return err
	}
	// An interrupt ends the waiting, and the check then ends in good order.
	ctx := context.WithoutCancel(cmd.Context())
	wait := func() (bool, error) {
		if err := p.Flush(); err != nil {
			return false, err
		}
		more, err := source.Await(cmd.Context())
		if more {
			err = source.Grow(ctx)
		}
		return more, err
	}
	report, err := check.Follow(ctx, source.Recording, options, wait, func(finding verdict.Finding) {
		switch {
		case *f.json:
			_ = json.NewEncoder(p).Encode(finding) // Flush reports a failed write
		case finding.Until == nil:
			p.finding(finding)
		default:
			p.line(0, green, "over: %s at %s, %s", finding.Kind, some(finding.Nodes), describeSpan(finding))
			p.blank()
		}
	})
	if err != nil {
		return err
	}
	if !*f.json {
		p.summary(report)
	}
	if err := p.Flush(); err != nil {
		return err
	}
	return statusOf(report)
}
