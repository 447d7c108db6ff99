package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/med/med/traces/samples"
)

// The tour runs each command for real.
var tour = []struct{ story, command string }{
	{
		"This is a minute of a real network's OpenFlow channel. MED has found its links and hosts in it.",
		"info outage.med",
	},
	{
		"Users complained. Who lost what, when, and by which change?\nMED follows every packet through each of the 30,000 states.",
		"check outage.med",
	},
	{
		"Since when can one host not reach another, and why?",
		"reach outage.med 192.0.2.1 192.0.2.9 --since 15:20:08",
	},
	{
		"Here is one packet of the loop, with the rule that it met at each switch and the event that put it there.",
		"trace outage.med e7 in_port=1,ip,nw_dst=198.18.14.209 --at 15:20:20",
	},
	{
		"And here is each time that another packet's path changed.",
		"trace outage.med e7 in_port=1,ip,nw_dst=192.0.2.9 --since 15:20:08",
	},
	{
		"What did the bad update do?",
		"diff outage.med 15:20:17 15:20:18",
	},
}

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo [FOLDER]",
		Short: "Walk through a real outage, recorded on Open vSwitch",
		Long: `Demo runs MED's commands on recordings that come with it. Given a new FOLDER, it leaves there
all the samples that the manual's guides use.`,
		Example: `  med demo
  med demo samples`,
		Args: wantArgs(0, 1),
		RunE: runDemo,
	}
}

func runDemo(cmd *cobra.Command, args []string) error {
	var folder string
	next := `To go on with these recordings: "med demo samples", then "med ui samples/outage.med".`
	if len(args) == 1 {
		folder, next = args[0], "The recordings are in "+args[0]+`. To see one: `+shellCommand("med", "ui", args[0]+"/outage.med")
	} else {
		temporary, err := os.MkdirTemp("", "med-demo-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(temporary)
		folder = temporary
	}
	if err := os.CopyFS(folder, samples.Files); err != nil {
		return fmt.Errorf("saving the recordings: %w", err)
	}
	if err := os.Chdir(folder); err != nil {
		return err
	}
	defer os.Chdir(os.TempDir()) //nolint:errcheck // only so that Windows lets the folder go

	p := newPrinter(cmd)
	for _, stop := range tour {
		for line := range strings.Lines(stop.story) {
			p.line(0, cyan, "# %s", strings.TrimSpace(line))
		}
		p.line(0, bold, "$ med %s", stop.command)
		if err := p.Flush(); err != nil {
			return err
		}
		root := newRoot()
		root.SetArgs(strings.Fields(stop.command))
		if err := root.ExecuteContext(cmd.Context()); err != nil && !errors.Is(err, exitFindings) {
			return fmt.Errorf("med %s: %w", stop.command, err)
		}
		p.blank()
	}
	p.line(0, cyan, "# %s", next)
	return p.Flush()
}
