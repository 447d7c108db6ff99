package main

import (
	"github.com/spf13/cobra"

	"github.com/med/med/internal/lab/labctl"
)

func newExecCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "exec NODE COMMAND...",
		GroupID: groupRebuild,
		Short:   "Inside a lab: run a command on a host or a router",
		Long: `Exec runs COMMAND, flags and all, in the network of a host or a router, and exits with its status.
It works inside "med emulate" and "med replay". A host is known by its name or its address.`,
		Example: `  med exec h1 ping -c1 192.0.2.9
  med exec 192.0.2.9 iperf3 --server --daemon
  med exec r1 ip route`,
		Args: wantArgs(2, -1),
		RunE: func(cmd *cobra.Command, args []string) error {
			command := args[1:]
			if command[0] == "--" && len(command) > 1 {
				command = command[1:]
			}
			return labctl.Exec(cmd.Context(), args[0], command)
		},
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}
