package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

type traceFlags struct {
	sourceFlags
	timeFlags
	json    *bool
	ctState string
	live    bool
}

func newTraceCommand() *cobra.Command {
	var f traceFlags
	cmd := &cobra.Command{
		Use:     "trace SOURCE NODE PACKET",
		Short:   "Show every path of one packet, with the rule used in each table",
		GroupID: groupAsk,
		Long: `Trace follows one packet from the node where it comes in. Every copy of a flood is a path, and
so is every choice: a select group, an ECMP route, a tie between rules, a rule that may have
expired. With --since or --until it shows each time that the paths changed.

PACKET is written as for ovs-appctl ofproto/trace, or is a frame in hex. Its TTL defaults to 64.
On a router in_port is an interface name; without it the packet is the router's own.
@123 in place of NODE and PACKET is the packet of that event, at its time.

With OVN's databases a path is shown in their names, and --flows adds the rules.

` + sourceHelp + "\n" + timeHelp,
		Example: `  med trace capture.pcap s1 in_port=1,tcp,nw_dst=192.0.2.9,tp_dst=443 --at 15:20:17
  med trace capture.pcap s1 in_port=1,ip,nw_dst=192.0.2.9 --since +10s
  med trace dumps/ br-int in_port=vm1,tcp,nw_dst=192.0.2.9 --ct-state est,rpl
  med trace net.med @4711`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 2 && strings.HasPrefix(args[1], "@") {
				return nil
			}
			return wantArgs(3, 3)(cmd, args)
		},
		RunE: f.run,
	}
	f.register(cmd)
	f.registerAt(cmd)
	f.registerSpan(cmd)
	f.registerOrder(cmd)
	f.json = jsonFlag(cmd)
	flowsFlag(cmd)
	cmd.Flags().StringVar(&f.ctState, "ct-state", "", "the connection tracker's answer, as `FLAGS` such as est,rpl (default new)")
	cmd.Flags().BoolVar(&f.live, "live", false, "send a real packet through a lab, and show the hops and rules that it took")
	return cmd
}

func (f *traceFlags) run(cmd *cobra.Command, args []string) error {
	if f.imagined() && f.spanGiven() {
		return errors.New("--order and --apply are of one time, so they take neither --since nor --until")
	}
	if f.live && (f.spanGiven() || f.ctState != "") {
		return errors.New("--live sends one new packet at one time, so it takes neither --since, --until nor --ct-state")
	} else if f.live {
		if err := gainLabPrivileges(cmd); err != nil {
			return err
		}
	}
	source, err := f.open(cmd, args[0])
	if err != nil {
		return err
	}
	defer source.Close()
	if len(args) == 3 {
		return f.trace(cmd, source, args[1], network.Packet(args[2]))
	}

	id, err := strconv.ParseUint(args[1][1:], 10, 64)
	if err != nil {
		return fmt.Errorf("%q is not an event, such as @123", args[1])
	}
	packet, paths, err := trace.Event(cmd.Context(), source.Recording, id)
	if err != nil {
		return err
	}
	if (f.live || f.imagined()) && f.at == "" {
		f.at = packet.At
	}
	if f.at != "" || f.spanGiven() || f.ctState != "" {
		return f.trace(cmd, source, packet.Node, packet.Packet)
	}
	return f.show(cmd, packet.Node, packet.Packet, paths)
}

func (f *traceFlags) trace(cmd *cobra.Command, source *load.Source, node string, packet network.Packet) error {
	if f.ctState != "" {
		flags := strings.FieldsFunc("trk,"+f.ctState, func(r rune) bool { return strings.ContainsRune(",|+ ", r) })
		packet += network.Packet(",ct_next=" + strings.ReplaceAll(strings.Join(flags, "|"), "|trk", ""))
	}
	if f.spanGiven() {
		return f.history(cmd, source, node, packet)
	}
	state, err := f.state(cmd, source)
	if err != nil {
		return err
	}
	trace := trace.Packet
	if f.live {
		trace = traceLive(cmd)
	}
	paths, err := trace(state, node, packet)
	if err != nil {
		return err
	}
	return f.show(cmd, node, packet, paths)
}

func (f *traceFlags) show(cmd *cobra.Command, node string, packet network.Packet, paths trace.Paths) error {
	if *f.json {
		return printJSON(cmd, paths)
	}
	p := newPrinter(cmd)
	p.line(0, bold, "%s %s", node, packet)
	p.paths(paths.Paths)
	p.notes(paths.Notes)
	return p.Flush()
}

func (f *traceFlags) history(cmd *cobra.Command, source *load.Source, node string, packet network.Packet) error {
	since, until, err := f.span(source)
	if err != nil {
		return err
	}
	periods, err := trace.History(cmd.Context(), source.Recording, node, packet, since, until)
	if err != nil {
		return err
	}
	last := periods[len(periods)-1].Paths
	if *f.json {
		return printJSON(cmd, struct {
			trace.Paths
			Changes []trace.Period `json:"changes"`
		}{last, periods})
	}
	p := newPrinter(cmd)
	p.periods(periods)
	p.notes(last.Notes)
	return p.Flush()
}
