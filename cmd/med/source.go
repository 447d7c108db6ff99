package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
)

// Paragraphs for the help of commands that take a SOURCE or a TIME.
const (
	sourceHelp = `SOURCE is a trace (.med), a capture (pcap or pcapng), a log, a dump file, a folder of dumps
or a sosreport, packed or not.`
	timeHelp = `TIME is RFC 3339, a clock time on the trace's day (15:20:17.3, UTC), +12.5s from the start,
end-30s, or @123 for just after event 123.`
)

// wantArgs requires from least to most arguments; a most below zero is no limit. Its error shows
// the command's usage.
func wantArgs(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		words := strings.Fields(cmd.Use)[1:]
		switch {
		case len(args) < least && least <= len(words):
			return usageError(cmd, "missing "+strings.Join(words[len(args):least], " and "))
		case len(args) < least:
			return usageError(cmd, "too few arguments")
		case most >= 0 && len(args) > most:
			return usageError(cmd, fmt.Sprintf("unexpected argument %q", args[most]))
		}
		return nil
	}
}

func usageError(cmd *cobra.Command, problem string) error {
	return fmt.Errorf("%s\nusage: %s\nsee \"%s --help\"", problem, cmd.UseLine(), cmd.CommandPath())
}

// sourceFlags are the flags of every command that reads a SOURCE.
type sourceFlags struct {
	topology string
	// like is the network that the source is compared with, and quiet says that its warnings were shown before.
	like  *model.Network
	quiet bool
}

func (f *sourceFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.topology, "topology", "", "add the links and hosts of a topology `FILE` to those discovered")
}

// open opens a source, with warnings and progress on standard error. The caller closes it.
func (f *sourceFlags) open(cmd *cobra.Command, path string) (*load.Source, error) {
	if release := abandonOnSignal(cmd); !onlyAnswers(cmd) {
		defer release()
	}
	bar := newProgress(cmd)
	defer bar.clear()
	return load.Open(cmd.Context(), path, f.options(cmd, bar))
}

func (f *sourceFlags) options(cmd *cobra.Command, bar *progress) load.Options {
	return load.Options{
		Topology: f.topology,
		Like:     f.like,
		Progress: bar.report,
		Warn: func(message string) {
			if bar.clear(); !f.quiet {
				warn(cmd, "%s", message)
			}
		},
	}
}

// timeFlags are --at, --since and --until. A flag that was not given is "".
type timeFlags struct {
	at, since, until string
	orderFlags
}

func (f *timeFlags) registerAt(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.at, "at", "", "the `TIME` to look at (default: the end)")
}

func (f *timeFlags) registerSpan(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.since, "since", "", "begin at this `TIME` (default: the start)")
	cmd.Flags().StringVar(&f.until, "until", "", "stop at this `TIME` (default: the end)")
}

// spanGiven reports whether --since or --until was given.
func (f *timeFlags) spanGiven() bool { return f.since != "" || f.until != "" }

var errAtAndSpan = errors.New("give --at, or --since and --until, but not both")

// moment returns the moment of --at. Without the flag that is zero, which stands for the end.
func (f *timeFlags) moment(cmd *cobra.Command, source *load.Source) (playback.Moment, error) {
	if f.at == "" {
		return playback.Moment{}, nil
	}
	if f.spanGiven() {
		return playback.Moment{}, errAtAndSpan
	}
	at, err := parseMoment(cmd, source, f.at)
	if err != nil {
		return at, fmt.Errorf("--at: %w", err)
	}
	return at, nil
}

// state returns the state at --at.
func (f *timeFlags) state(cmd *cobra.Command, source *load.Source) (*playback.State, error) {
	defer abandonOnSignal(cmd)()
	if f.imagined() {
		return f.imaginedState(cmd, source)
	}
	at, err := f.moment(cmd, source)
	if err != nil {
		return nil, err
	}
	return source.At(cmd.Context(), at)
}

// parseMoment reads a TIME that is to be looked at. One before the start is an error, and one after
// the end earns a warning.
func parseMoment(cmd *cobra.Command, source *load.Source, text string) (playback.Moment, error) {
	at, err := source.ParseTime(text)
	switch {
	case err != nil:
		return at, err
	case at.Time.Before(source.Start):
		return at, fmt.Errorf("%s is before the start; %s", formatTime(at.Time), extent(source))
	case at.Time.After(source.End):
		warn(cmd, "%s is after the end, so only timeouts are known of it; %s", formatTime(at.Time), extent(source))
	}
	return at, nil
}

// span returns the moments of --since and --until. One that was not given is zero.
func (f *timeFlags) span(source *load.Source) (since, until playback.Moment, err error) {
	if f.at != "" && f.spanGiven() {
		return since, until, errAtAndSpan
	}
	if f.since != "" {
		if since, err = source.ParseTime(f.since); err != nil {
			return since, until, fmt.Errorf("--since: %w", err)
		}
		if since.Time.After(source.End) {
			return since, until, fmt.Errorf("--since: %s is after the end; %s", formatTime(since.Time), extent(source))
		}
	}
	if f.until != "" {
		if until, err = source.ParseTime(f.until); err != nil {
			return since, until, fmt.Errorf("--until: %w", err)
		}
		if until.Time.Before(source.Start) {
			return since, until, fmt.Errorf("--until: %s is before the start; %s", formatTime(until.Time), extent(source))
		}
		if f.since != "" && until.Before(since) {
			return since, until, fmt.Errorf("--until %s is before --since %s", f.until, f.since)
		}
	}
	return since, until, nil
}

func extent(source *load.Source) string {
	return fmt.Sprintf("%s runs from %s to %s", source.Path, formatTime(source.Start), formatTime(source.End))
}
