package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/internal/lab/labctl"
)

func newHaltCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "halt",
		GroupID: groupRebuild,
		Short:   "End every fault and lab",
		Long: `Halt ends every fault, and then every lab, and clears what crashed ones left. It kills a med that
does not respond, and is safe to repeat. It covers what was started under the same MED_RUNDIR,
which by default is one for the machine or, without root, for the user.`,
		Example: "  sudo med halt",
		Args:    wantArgs(0, 0),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		faults, faultErr := inject.Halt()
		labs, labErr := labctl.Halt(cmd.Context())
		if err := errors.Join(faultErr, labErr); err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, map[string]any{"faults": append([]inject.Status{}, faults...), "labs": labs})
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Ended %s and %s.\n", plural(len(faults), "fault", "faults"), plural(labs, "lab", "labs"))
		return nil
	}
	return cmd
}
