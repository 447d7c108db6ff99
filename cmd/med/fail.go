package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/phrase"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/failure"
	"github.com/med/med/internal/verdict/races"
)

// registerFail adds --fail to a command that has the flags of check.
func (f *checkFlags) registerFail(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.fail, "fail", "", "say who would be cut off by each single failure of \"links\" or \"nodes\" (`WHAT`)")
	for _, other := range []string{"follow", "confirm", "html", "since", "until", "policy", "only"} {
		cmd.MarkFlagsMutuallyExclusive("fail", other)
	}
}

// checkFailures tries each failure in the state --at a time, or after --apply.
func (f *checkFlags) checkFailures(cmd *cobra.Command, source *load.Source, p *printer) error {
	f.ordering.Settle = races.DefaultSettle
	state, err := f.state(cmd, source)
	if err != nil {
		return err
	}
	bar := newProgress(cmd)
	report, err := failure.Check(cmd.Context(), state, failure.Kind(strings.ToLower(f.fail)), func(done, total int64) { bar.report("failing", done, total) })
	if bar.clear(); err != nil {
		return err
	}
	if *f.json {
		err = printJSON(cmd, report)
	} else {
		err = p.failures(report)
	}
	if err != nil {
		return err
	}
	return statusOf(report)
}

func (p *printer) failures(report verdict.Report) error {
	const mostImpacts = 6
	for _, f := range report.Findings {
		switch {
		case f.If == "":
			p.line(0, yellow, "Even with no failure, it is unknown whether:")
		case f.Kind == verdict.KindUnknown:
			p.line(0, yellow, "If %s fails, it is unknown whether:", f.If)
		default:
			p.line(0, red, "If %s fails:", f.If)
		}
		for i, impact := range f.Impact {
			if i == mostImpacts {
				p.line(1, dim, "and %d more groups; --json lists them", len(f.Impact)-i)
				break
			}
			if impact.Result == verdict.Undecided {
				impact.Result = verdict.Works
			}
			p.line(1, unpainted, "%s", phrase.Impact(impact))
		}
		p.line(1, dim, "%s", f.Reason)
		p.blank()
	}
	p.line(0, bold, "%s would cut someone off, and %d more may.", plural(len(report.Findings)-countUnknown(report), "failure", "failures"), countUnknown(report))
	p.notes(report.Notes)
	return p.Flush()
}

// lostSpares prints the connections that have fewer paths than they had.
func (p *printer) lostSpares(spares []failure.LostSpare) {
	for _, s := range spares {
		p.line(0, yellow, "%s to %s has %s left of %d.", phrase.Hosts(s.From), phrase.Hosts(s.To), plural(s.After, "path", "paths"), s.Before)
	}
}
