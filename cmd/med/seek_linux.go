package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/lab/labctl"
)

func newSeekCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "seek TIME",
		GroupID: groupRebuild,
		Short:   "Inside a lab: move it to another time",
		Long: `Seek moves a lab forward or back by applying only the difference, and returns when packets meet the
new state. A replay plays on from there. A lab that follows a recording holds still, until
"med seek end".

` + timeHelp,
		Example: `  med seek 15:20:17.3
  med seek @30412
  med seek end`,
		Args: wantArgs(1, 1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		reply, err := labctl.Ask(cmd.Context(), labctl.Request{Seek: args[0]})
		if err != nil {
			return err
		}
		warnOfOmissions(cmd, reply.Omissions)
		if *asJSON {
			return printJSON(cmd, map[string]any{"at": reply.At.UTC(), "omissions": append([]string{}, reply.Omissions...)})
		}
		if isTerminal(cmd.ErrOrStderr()) {
			fmt.Fprintf(cmd.ErrOrStderr(), "The lab is at %s.\n", formatTime(reply.At))
		}
		return nil
	}
	return cmd
}
