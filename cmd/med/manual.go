//go:build manual

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Only the build that scripts/dist runs has this command, which writes the manual pages into a folder.
func packagingCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use: "manual FOLDER", Hidden: true, Args: wantArgs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return writeManual(cmd.Root(), args[0]) },
	}}
}

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "\n", "\n\\&")

// roff escapes text, and keeps each of its lines from being read as a request.
func roff(text string) string { return `\&` + roffEscapes.Replace(text) }

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

// writeManual writes a page for a command, and for each one under it.
func writeManual(cmd *cobra.Command, folder string) error {
	var page strings.Builder
	fmt.Fprintf(&page, ".TH %s 1 \"\" \"MED %s\" \"MED Manual\"\n.ad l\n.nh\n", strings.ToUpper(pageName(cmd)), readVersion().Version)
	fmt.Fprintf(&page, ".SH NAME\n%s \\- %s\n.SH SYNOPSIS\n%s\n", pageName(cmd), roff(cmd.Short), roff(cmd.UseLine()))
	if cmd.Long != "" {
		page.WriteString(".SH DESCRIPTION\n")
		for paragraph := range strings.SplitSeq(cmd.Long, "\n\n") {
			if strings.Contains(paragraph, "  ") { // a table or a listing
				fmt.Fprintf(&page, ".PP\n.nf\n%s\n.fi\n", roff(paragraph))
			} else {
				fmt.Fprintf(&page, ".PP\n%s\n", roff(paragraph))
			}
		}
	}
	if cmd.HasAvailableFlags() {
		page.WriteString(".SH OPTIONS\n")
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { page.WriteString(optionEntry(flag)) })
	}
	if cmd.Example != "" {
		fmt.Fprintf(&page, ".SH EXAMPLES\n.nf\n%s\n.fi\n", roff(cmd.Example))
	}
	if cmd.HasAvailableSubCommands() {
		page.WriteString(".SH COMMANDS\n")
	}
	for _, sub := range cmd.Commands() {
		if !sub.IsAvailableCommand() {
			continue
		}
		fmt.Fprintf(&page, ".TP\n.BR %s (1)\n%s\n", pageName(sub), roff(sub.Short))
		if err := writeManual(sub, folder); err != nil {
			return err
		}
	}
	if cmd.HasParent() {
		fmt.Fprintf(&page, ".SH SEE ALSO\n.BR %s (1)\n", pageName(cmd.Parent()))
	}
	return os.WriteFile(filepath.Join(folder, pageName(cmd)+".1"), []byte(page.String()), 0o644)
}

func optionEntry(flag *pflag.Flag) string {
	if flag.Hidden {
		return ""
	}
	names := "--" + flag.Name
	if flag.Shorthand != "" {
		names = "-" + flag.Shorthand + ", " + names
	}
	value, usage := pflag.UnquoteUsage(flag)
	switch flag.DefValue {
	case "", "0", "0s", "false", "[]":
	default:
		usage += " (default " + flag.DefValue + ")"
	}
	return fmt.Sprintf(".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff(names), roff(value), roff(usage))
}
