package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/med/med/internal/testkit/promised"
)

// withDescendants returns a command and all beneath it.
func withDescendants(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, sub := range cmd.Commands() {
		all = append(all, withDescendants(sub)...)
	}
	return all
}

func TestCommandsAndFlagsAreKept(t *testing.T) {
	var lines []string
	for _, cmd := range withDescendants(newRoot()) {
		lines = append(lines, cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			words := []string{cmd.CommandPath(), "--" + flag.Name, flag.Value.Type()}
			if flag.Shorthand != "" {
				lines = append(lines, cmd.CommandPath()+" -"+flag.Shorthand+" is --"+flag.Name)
			}
			lines = append(lines, strings.Join(words, " "))
		})
	}
	promised.Keep(t, "flags.txt", lines)
}
