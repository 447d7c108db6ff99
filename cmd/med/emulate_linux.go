package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
)

func newEmulateCommand() *cobra.Command {
	var flags labFlags
	var follow bool
	cmd := &cobra.Command{
		Use:     "emulate SOURCE [-- COMMAND]",
		GroupID: groupRebuild,
		Short:   "Rebuild a moment with real packets, and run a command or a shell in it",
		Long: `Emulate builds a working copy of the network as it was: hosts and routers are namespaces, links
are veths, and switches are bridges of a private Open vSwitch. Faults that were on are on again.
Time stands still, so nothing expires.

` + labHelp + "\n\n" + sourceHelp + "\n" + timeHelp,
		Example: `  med emulate outage.med --at 15:20:20
  med emulate outage.med --at 15:20:20 -- med exec h13 ping -c1 192.0.2.9
  med emulate outage.med --at 15:20:20 --controller 127.0.0.1:6653
  med emulate live.med --follow`,
		Args: labArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if follow && flags.at != "" {
				return errors.New("give --at or --follow, but not both")
			}
			if err := gainLabPrivileges(cmd); err != nil {
				return err
			}
			source, err := flags.open(cmd, args[0])
			if err != nil {
				return err
			}
			defer source.Close()
			if err := source.CanGrow(); follow && err != nil {
				return err
			}
			at, err := flags.moment(cmd, source)
			if err != nil {
				return err
			}
			s, err := flags.startSession(cmd, source, at)
			if err != nil {
				return err
			}
			if follow {
				return s.run(args[1:], func(ctx context.Context) error { return s.Follow(ctx, source) })
			}
			return s.run(args[1:])
		},
	}
	flags.register(cmd)
	flags.registerAt(cmd)
	flags.registerOrder(cmd)
	cmd.Flags().BoolVar(&follow, "follow", false, "keep the lab at the end of a recording in progress")
	cmd.MarkFlagsMutuallyExclusive("follow", "order")
	cmd.MarkFlagsMutuallyExclusive("follow", "apply")
	return cmd
}
