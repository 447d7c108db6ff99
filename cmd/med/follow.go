package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/alert"
	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
)

// followFlags make alerts of a check.
type followFlags struct {
	follow     bool
	longerThan time.Duration
	metrics    string
}

func (f *followFlags) registerFollow(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.follow, "follow", false, "follow a recording in progress, and print findings as they open and close")
	flags.DurationVar(&f.longerThan, "longer-than", 0, "only count the findings that are over within this time, such as 1s")
	flags.StringVar(&f.metrics, "metrics", "", "with --follow, serve the open findings to Prometheus at http://`ADDRESS`/metrics, until interrupted")
}

func (f *followFlags) followProblem() string {
	switch {
	case f.longerThan < 0:
		return "--longer-than cannot be negative"
	case f.metrics != "" && !f.follow:
		return "--metrics needs --follow"
	}
	return ""
}

// followRecording prints findings until the recording ends or the user interrupts. With --json each
// is one line.
func (f *checkFlags) followRecording(cmd *cobra.Command, source *load.Source, options check.Options, p *printer) error {
	if !options.Until.IsZero() {
		return errors.New("--follow has no end, so it takes neither --at nor --until")
	}
	metrics := alert.NewMetrics()
	if f.metrics != "" {
		stop, err := serveMetrics(f.metrics, metrics)
		if err != nil {
			return err
		}
		defer stop()
	}
	report, err := alert.Watch(cmd.Context(), source, alert.Options{
		Options: options, LongerThan: f.longerThan, Stay: f.metrics != "",
		Reopen: func(ctx context.Context) (*load.Source, error) {
			return load.Open(ctx, source.Path, load.Options{Topology: f.topology})
		},
		Tell: func(finding verdict.Finding) {
			metrics.Count(finding)
			f.tell(p, finding)
		},
		Warn: func(message string) { warn(cmd, "%s", message) },
		CaughtUp: func(state alert.State) error {
			metrics.Set(state)
			return p.Flush()
		},
	})
	if err == nil && !*f.json {
		p.summary(report)
	}
	if err := errors.Join(err, p.Flush()); err != nil {
		return err
	}
	return statusOf(report)
}

func (f *checkFlags) tell(p *printer, finding verdict.Finding) {
	switch {
	case *f.json:
		_ = json.NewEncoder(p).Encode(finding) // Flush reports a failed write
	case finding.Until == nil:
		p.finding(finding)
	default:
		p.line(0, green, "over: %s at %s, %s", finding.Kind, some(finding.Nodes), p.span(finding))
		p.blank()
	}
}
