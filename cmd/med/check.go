package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/phrase"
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
	cmd.Flags().StringSliceVar(&f.only, "only", nil, "report just this `KIND`, and what is unknown: loop, blackhole, blocked, loss, mismatch, policy or ambiguous")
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
	followFlags
	confirm bool
	html    string
	fail    string
}

func newCheckCommand() *cobra.Command {
	var f checkFlags
	cmd := &cobra.Command{
		Use:     "check SOURCE",
		Short:   "Say who lost what, when, and by which change",
		GroupID: groupAsk,
		Long: `Check follows every packet through every state of the source, and gives one finding for each
cause. A finding says who was hurt, for how long, what began and ended it, and gives one packet
to follow with "med trace". Its kind is one of:

  loop        some packet goes round in a circle
  blackhole   traffic that should arrive is lost, as by a dead link or a missing route
  blocked     a rule or route drops connections that worked; a policy's "isolate" allows that
  loss        a fault, samples or counters show packets lost that the tables deliver
  mismatch    a router's routes contradict what is on its own links
  policy      a rule of --policy is broken
  ambiguous   rules of equal priority overlap, and it matters which wins
  unknown     MED cannot tell for some packets, and says why

Exit status: 0 nothing found, 1 findings, 2 an error, 3 no finding but something unknown.

` + sourceHelp + "\n" + timeHelp,
		Example: `  med check capture.pcap
  med check net.med --since 15:20:08 --only loop
  med check sosreport-host1/ --policy policy.yaml --json
  med check dumps/ --apply change.txt
  med check net.med --fail links
  med check net.med --html postmortem.html
  med check net.med --follow --longer-than 1s --metrics 9108`,
		Args: wantArgs(1, 1),
		RunE: f.run,
	}
	f.register(cmd)
	f.registerApply(cmd, "report what is brought about, line by line, by")
	f.registerFollow(cmd)
	cmd.Flags().BoolVar(&f.confirm, "confirm", false, "send each witness through a lab as a real packet, and mark its finding confirmed or not")
	cmd.Flags().StringVar(&f.html, "html", "", "also write a report with pictures to this `FILE`, for a browser")
	f.registerFail(cmd)
	cmd.MarkFlagsMutuallyExclusive("follow", "confirm")
	cmd.MarkFlagsMutuallyExclusive("follow", "apply")
	cmd.MarkFlagsMutuallyExclusive("follow", "html")
	return cmd
}

func (f *checkFlags) run(cmd *cobra.Command, args []string) error {
	if problem := f.followProblem(); problem != "" {
		return usageError(cmd, problem)
	}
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
	p.dated = phrase.SpansDays(source.Start, source.End)
	if f.follow {
		return f.followRecording(cmd, source, options, p)
	} else if f.fail != "" {
		return f.checkFailures(cmd, source, p)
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
	report = verdict.LongerThan(report, f.longerThan)
	status := f.conclude(cmd, p, w, report, f.confirm)
	return cmp.Or(writeHTMLReport(cmd, f.html, source, w, report), status)
}
