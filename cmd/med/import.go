package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/importer"
	"github.com/med/med/internal/app/plain"
	"github.com/med/med/internal/source/input"
)

const payloadsHelp = "keep whole packets, with any secrets in them (default: their headers only)"

type importFlags struct {
	sourceFlags
	timeFlags
	output   string
	offsets  []string
	force    bool
	bare     bool
	payloads bool
	json     *bool
}

func newImportCommand() *cobra.Command {
	var f importFlags
	cmd := &cobra.Command{
		Use:     "import SOURCE... -o FILE",
		Short:   "Write captures, dumps or other traces as one trace",
		GroupID: groupRecord,
		Long: `Import writes a trace, which is smaller than a capture and quick to look into at any time.
Several sources are merged by time. Rotated captures and a series of snapshots share their
nodes; nodes of the same name from different machines stay apart, as MACHINE/NAME.
SOURCE@DATE dates a snapshot: RFC 3339, "2026-03-01 14:05" (UTC), or seconds since 1970.

With --since and --until the trace holds only that span, the state at its start, and the
beginning of each finding that is open then. Of a damaged trace, import saves what is intact.

` + sourceHelp + "\n\n" + timeHelp,
		Example: `  med import channel.pcap -o outage.med
  med import before@2026-03-01T14:00:00Z after@2026-03-01T14:05:00Z -o change.med
  med import a.med b.med --offset b.med=-1.5s -o both.med
  med import week.med --since 15:20 --until 15:25 -o incident.med`,
		Args: wantArgs(1, -1),
		RunE: f.run,
	}
	f.register(cmd)
	f.registerSpan(cmd)
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "the trace `FILE` to write")
	cmd.Flags().StringArrayVar(&f.offsets, "offset", nil, "correct a clock: `SOURCE=DURATION` is added to its times (repeatable)")
	cmd.Flags().BoolVarP(&f.force, "force", "f", false, "replace FILE if it exists")
	cmd.Flags().BoolVar(&f.bare, "no-checkpoints", false, "import several times faster; each later question then replays from the start")
	cmd.Flags().BoolVar(&f.payloads, "payloads", false, payloadsHelp)
	f.json = jsonFlag(cmd)
	return cmd
}

func (f *importFlags) run(cmd *cobra.Command, args []string) error {
	if f.output == "" {
		return usageError(cmd, "missing -o FILE")
	}
	inputs, err := parseInputs(args, f.offsets)
	if err != nil {
		return err
	}
	defer abandonOnSignal(cmd)()
	bar := newProgress(cmd)
	options := importer.Options{Options: f.options(cmd, bar), Replace: f.force, NoCheckpoints: f.bare, Payloads: f.payloads}
	if f.spanGiven() {
		options.Cut = f.span
	}
	span, err := importer.Import(cmd.Context(), f.output, inputs, options)
	bar.clear()
	if errors.Is(err, importer.ErrExists) {
		return fmt.Errorf("%w; give --force to replace it", err)
	} else if err != nil {
		return err
	}
	if *f.json {
		return printJSON(cmd, map[string]any{"file": f.output, "events": span.Last, "start": span.Start.UTC(), "end": span.End.UTC()})
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: %s, from %s to %s\n",
		plain.Text(f.output), plural(int(span.Last), "event", "events"), formatTime(span.Start), formatTime(span.End))
	return err
}

func parseInputs(args, offsets []string) ([]input.Input, error) {
	inputs := make([]input.Input, len(args))
	for i, arg := range args {
		var err error
		if inputs[i], err = parseInput(arg); err != nil {
			return nil, err
		}
	}
	for _, offset := range offsets {
		equals := strings.LastIndexByte(offset, '=')
		duration, err := time.ParseDuration(offset[equals+1:])
		if equals <= 0 || err != nil {
			return nil, fmt.Errorf("--offset %q is not SOURCE=DURATION, such as b.pcap=-1.5s", offset)
		}
		path, found := offset[:equals], false
		for i := range inputs {
			if path == args[i] || filepath.Clean(path) == filepath.Clean(inputs[i].Path) {
				inputs[i].Offset, found = duration, true
			}
		}
		if !found {
			return nil, fmt.Errorf("--offset: %s is not among the sources: %s", path, strings.Join(args, ", "))
		}
	}
	return inputs, nil
}

// parseInput reads SOURCE or SOURCE@DATE. A file may have an @ in its name.
func parseInput(arg string) (input.Input, error) {
	at := strings.LastIndexByte(arg, '@')
	if _, err := os.Stat(arg); err == nil || at <= 0 {
		return input.Input{Path: arg}, nil
	}
	path, date := arg[:at], arg[at+1:]
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, strings.ToUpper(strings.Replace(date, " ", "T", 1))); err == nil {
			return input.Input{Path: path, At: t.UTC()}, nil
		}
	}
	if since1970, err := time.ParseDuration(date + "s"); err == nil && strings.Trim(date, "0123456789.") == "" {
		return input.Input{Path: path, At: time.Unix(0, 0).Add(since1970).UTC()}, nil
	}
	if _, err := os.Stat(path); err != nil {
		return input.Input{Path: arg}, nil //nolint:nilerr // Opening it says that there is no such file.
	}
	return input.Input{}, fmt.Errorf("%s: %q is not a date and time, such as 2026-03-01T14:05:00Z", arg, date)
}
