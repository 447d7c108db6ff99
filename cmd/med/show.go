package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/plain"
	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/netfilter"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
)

// showFlags choose what to show of a node in place of its flows or routes.
type showFlags struct{ groups, meters, ports, firewall, sysctls, json bool }

func newShowCommand() *cobra.Command {
	var (
		sources sourceFlags
		times   timeFlags
		show    showFlags
	)
	cmd := &cobra.Command{
		Use:     "show SOURCE NODE",
		GroupID: groupAsk,
		Short:   "Print a switch's flows or a router's routes at a time",
		Long: `Show prints a switch's flows as "ovs-ofctl add-flows" reads them, or a router's routes as
"ip route show table all" prints them. A flow that may be gone has a comment above it.
The flags choose something else to print, such as a router's firewall.
NODE is a name or a datapath id.

` + sourceHelp + "\n" + timeHelp,
		Example: `  med show capture.pcap s1 --at 15:20:17.3
  med show outage.med s1 --at @123 | ovs-ofctl -O OpenFlow13 diff-flows /dev/stdin s1
  med show outage.med s1 --groups
  med show outage.med r1 --firewall`,
		Args: wantArgs(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			source, err := sources.open(cmd, args[0])
			if err != nil {
				return err
			}
			defer source.Close()
			state, err := times.state(cmd, source)
			if err != nil {
				return err
			}
			return show.print(cmd, state, args[1])
		},
	}
	sources.register(cmd)
	times.registerAt(cmd)
	times.registerOrder(cmd)
	cmd.Flags().BoolVar(&show.groups, "groups", false, "print a switch's groups, or a router's nexthop objects")
	cmd.Flags().BoolVar(&show.meters, "meters", false, "print a switch's meters")
	cmd.Flags().BoolVar(&show.ports, "ports", false, "print the node's ports, and whether they are live")
	cmd.Flags().BoolVar(&show.firewall, "firewall", false, "print a router's firewall, as iptables-save, nft and ipset print it")
	cmd.Flags().BoolVar(&show.sysctls, "sysctls", false, "print those of a router's sysctls that steer packets")
	cmd.Flags().BoolVar(&show.json, "json", false, "print one JSON value")
	cmd.MarkFlagsMutuallyExclusive("groups", "meters", "ports", "firewall", "sysctls")
	return cmd
}

func (f showFlags) print(cmd *cobra.Command, state *playback.State, name string) error {
	n, err := state.Network().Node(name)
	if err != nil {
		return err
	}
	if n.Router != nil && n.Router.Firewall != nil && n.WhyUnknown() != "" && f == (showFlags{json: f.json}) {
		f.firewall = true // it is all that the source has
	}
	result := map[string]any{"node": n.Name, "at": state.Moment().Time}
	if why := f.whyUnknown(n); why != "" {
		result["unknown"] = why
		warn(cmd, "this may not be what %s holds: %s", n.Name, why)
	}
	var lines []string
	switch {
	case f.ports:
		ports, _ := state.Ports(n.Name) // the node was found above
		result["ports"] = ports
		for _, p := range ports {
			lines = append(lines, plain.Text(fmt.Sprintf("%s(%s): %s", p.ID, p.Name, map[bool]string{true: "live", false: "dead"}[p.Live])))
		}
	case (f.firewall || f.sysctls) && n.Router == nil:
		return fmt.Errorf("%s is a switch, and has no firewall or sysctls", n.Name)
	case f.firewall:
		lines, result["rules"] = firewallLines(n), n.Router.Firewall.DescribeRules()
	case f.sysctls:
		result["sysctls"] = n.Router.Sysctls()
		for _, setting := range routing.Sysctls(nil).Changes(n.Router.Sysctls()) {
			lines = append(lines, plain.Text(iproute.FormatSysctl(setting)))
		}
	case f.meters && n.Router != nil:
		return fmt.Errorf("%s is a router, and has no meters", n.Name)
	case f.meters:
		lines = formatEach(n.Switch.Meters, ofctl.FormatMeter)
		result["meters"] = lines
	case f.groups:
		lines = groupLines(n)
		result["groups"] = lines
	case f.json:
		result["rules"] = n.DescribeRules()
	default:
		lines = ruleLines(n)
	}
	if f.json {
		return printJSON(cmd, result)
	}
	return buffered(cmd, func(out io.Writer) error {
		for _, line := range lines {
			fmt.Fprintln(out, line)
		}
		return nil
	})
}

func (f showFlags) whyUnknown(n *model.Node) string {
	switch {
	case n.Router != nil && (f.firewall && n.Router.Firewall == nil || f.sysctls && n.Router.Sysctls() == nil):
		return "no dump has listed them"
	case f.firewall || f.sysctls:
		return ""
	case n.Status.Absent:
	case f.ports && !n.Status.PortsListed:
		return "its ports were not listed"
	case f.ports:
		return ""
	case n.Switch != nil && (f.groups && n.Switch.Config.GroupsUnknown || f.meters && n.Switch.Config.MetersUnknown):
		return "no dump has listed them"
	}
	return n.WhyIncomplete()
}

func formatEach[T any](objects map[uint32]*T, format func(*T) string) []string {
	lines := []string{}
	for _, id := range slices.Sorted(maps.Keys(objects)) {
		lines = append(lines, plain.Text(format(objects[id])))
	}
	return lines
}

func firewallLines(n *model.Node) (lines []string) {
	sections := n.Router.Firewall.Text()
	for _, tool := range firewall.Tools {
		for i, line := range netfilter.Format(tool, sections) {
			if i == 0 {
				lines = append(lines, "# "+string(tool))
			}
			text := strings.TrimLeft(line, "\t")
			lines = append(lines, line[:len(line)-len(text)]+plain.Text(text))
		}
	}
	return lines
}

func groupLines(n *model.Node) []string {
	if n.Router != nil {
		return formatEach(n.Router.Nexthops, func(h *routing.Nexthop) string { return iproute.FormatNexthop(*h) })
	}
	return formatEach(n.Switch.Groups, func(g *model.Group) string { return n.NamePorts(ofctl.FormatGroup(&g.Group)) })
}

func ruleLines(n *model.Node) []string {
	var lines []string
	if n.Router != nil {
		for _, r := range n.Router.Routes() {
			if r.Implied && (r.Table != routing.TableMain || r.Dst.Addr().Is6()) {
				continue // ip route would not have printed it either
			}
			indent := ""
			for part := range strings.SplitSeq(iproute.FormatRoute(r.Route), "\n\t") {
				lines, indent = append(lines, indent+plain.Text(part)), "\t"
			}
		}
		return lines
	}
	for _, r := range n.DescribeRules() {
		if r.Uncertain != "" {
			lines = append(lines, "# uncertain: "+plain.Text(r.Uncertain))
		}
		lines = append(lines, plain.Text(r.Text))
	}
	return lines
}
