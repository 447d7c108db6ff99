package main

import (
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/frack"
	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/network"
)

func newFrackStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "List the faults that are on",
		Example: "  med frack status --json",
		Args:    wantArgs(0, 0),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		list, err := inject.List()
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, map[string]any{"faults": append([]inject.Status{}, list...)})
		}
		printFaultStatuses(cmd.OutOrStdout(), list)
		return nil
	}
	return cmd
}

func printFaultStatuses(out io.Writer, list []inject.Status) {
	if !slices.ContainsFunc(list, func(s inject.Status) bool { return !s.Inert }) {
		sayf(out, "no fault is on")
	}
	for _, s := range list {
		if s.Inert {
			sayf(out, `%s on %s is inert, since process %d died or froze; "med halt" clears it`, s.Fault.ID, s.Fault.Node, s.PID)
			continue
		}
		sayf(out, "%s on %s, %s left, process %d: %s", s.Fault.ID, s.Fault.Node, time.Until(s.Until).Round(time.Second), s.PID, &s.Fault)
		printReadings(out, s.Readings)
	}
}

func newFrackWhichCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "which PACKET",
		Short: "Say whether a flow is hit",
		Long: `Which says whether PACKET's flow is hit by the faults that are on. Given the flags of a fault,
it answers for that one instead, and needs no privileges. PACKET is written as for
ovs-appctl ofproto/trace, or is a frame in hex; in_port is an interface name.`,
		Example: `  med frack which tcp,nw_src=192.0.2.1,nw_dst=198.51.100.9,tp_src=40001,tp_dst=443
  med frack which --flows 33% --seed 42 udp6,ipv6_src=2001:db8::1,ipv6_dst=2001:db8::2,tp_src=5000,tp_dst=5001`,
		Args: wantArgs(1, 1),
	}
	values, asJSON := settingFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		lab, err := frack.LabNames(cmd.Context())
		if err != nil {
			return err
		}
		answer, err := frack.Which(network.Packet(args[0]), values(), lab)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, answer)
		}
		printWhich(cmd.OutOrStdout(), answer)
		return nil
	}
	return cmd
}

func printWhich(out io.Writer, answer *frack.WhichAnswer) {
	verdict := map[bool]string{true: "hit", false: "spared"}
	sayf(out, "%s: %s", verdict[answer.Hit], answer.Flow)
	if len(answer.Faults) == 0 {
		sayf(out, "  no fault is on")
	}
	for _, v := range answer.Faults {
		label := ""
		if v.ID != "" {
			label = "fault " + v.ID + ": "
		}
		sayf(out, "  %s%s", label, v.Reason)
		if v.Reply != nil {
			sayf(out, "  %sits reply: %s", label, v.Reply.Reason)
		}
	}
}
