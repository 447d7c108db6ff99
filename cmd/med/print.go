package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/med/med/internal/app/phrase"
	"github.com/med/med/internal/app/plain"
)

// jsonFlag adds --json to a command.
func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print one JSON value")
}

// printJSON prints a result on standard output.
func printJSON(cmd *cobra.Command, value any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// warn prints a warning on standard error. The arguments may be foreign text.
func warn(cmd *cobra.Command, format string, args ...any) {
	out := cmd.ErrOrStderr()
	fmt.Fprintln(out, paletteOf(out).paint(yellow, "warning:"), plain.Text(fmt.Sprintf(format, args...)))
}

// formatTime writes a time as RFC 3339 in UTC, with all its digits, so that --at reads it back.
func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// formatClock writes a time of day in UTC, to the microsecond.
func formatClock(t time.Time) string { return t.UTC().Format("15:04:05.000000") }

// plural writes "1 link" or "2 links".
func plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

// A colour is a terminal's code for a style of text.
type colour string

const (
	bold   colour = "1"
	dim    colour = "2"
	red    colour = "1;31"
	green  colour = "32"
	yellow colour = "33"
	cyan   colour = "36"
)

// A palette says whether output is coloured.
type palette bool

// paletteOf colours what goes to a terminal, unless NO_COLOR is set.
func paletteOf(w io.Writer) palette { return palette(isTerminal(w) && os.Getenv("NO_COLOR") == "") }

// paint colours text, which has been through package plain if it is foreign.
func (p palette) paint(c colour, text string) string {
	if !p {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

func formatDuration(d time.Duration) string { return phrase.Duration(d) }
