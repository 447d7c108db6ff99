package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/plain"
	"github.com/med/med/internal/source/snapshot"
)

func newSnapshotCommand() *cobra.Command {
	var options snapshot.Options
	var databases ovnFlags
	cmd := &cobra.Command{
		Use:     "snapshot FOLDER",
		GroupID: groupRecord,
		Short:   "Save this machine's switches and routers as a folder of dumps",
		Long: `Snapshot saves the flows, groups, meters, ports and TLV maps of every bridge under OVS_RUNDIR,
and the routes, links, neighbours, firewall and sysctls of this network namespace and of each
named one. It saves OVN's databases and FRR's configuration too, if it finds them, without
their secrets. It changes nothing on the machine, and only you can read the files.

What cannot be read is named in a warning, now and whenever the snapshot is opened.
The snapshots of several machines, side by side in one folder, are read as one network.`,
		Example: `  sudo med snapshot before
  sudo med snapshot --machine hv1 site/hv1     # and site/hv2 on the other machine
  med check site`,
		Args: wantArgs(1, 1),
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Machine, "machine", "", "the machine's `NAME` (default: its host name)")
	flags.StringArrayVar(&options.Namespaces, "netns", nil, "of the named namespaces, save only `NAME` (repeatable)")
	noNetns := flags.Bool("no-netns", false, "save none of the named namespaces")
	flags.BoolVarP(&options.Replace, "force", "f", false, "replace the snapshot that FOLDER holds")
	flags.DurationVar(&options.Timeout, "timeout", time.Minute, "how long to wait for each dump")
	databases.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("netns", "no-netns")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if options.Timeout <= 0 {
			return errors.New("--timeout must be more than 0")
		}
		if *noNetns {
			options.Namespaces = []string{}
		}
		if options.TLS, err = databases.config(); err != nil {
			return err
		}
		result, err := snapshot.Take(cmd.Context(), args[0], options)
		if err != nil {
			return err
		}
		for _, missing := range result.Missing {
			warn(cmd, "could not read %s", missing)
		}
		if *asJSON {
			return printJSON(cmd, result)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Saved %s and %s of %s in %s\n",
			plural(len(result.Bridges), "bridge", "bridges"), plural(len(result.Routers), "namespace", "namespaces"),
			plain.Text(result.Machine), plain.Text(args[0]))
		return err
	}
	return cmd
}
