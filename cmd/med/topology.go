package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/picture"
	"github.com/med/med/internal/app/plain"
	"github.com/med/med/internal/app/viewer"
	"github.com/med/med/internal/codec/topofile"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/logical"
	"github.com/med/med/network"
)

// topologyFormats holds the ways to print a topology, by the names that --format takes.
var topologyFormats = map[string]func(io.Writer, []network.Node, network.Topology) error{
	"yaml": func(w io.Writer, _ []network.Node, t network.Topology) error { return topofile.Write(w, t) },
	"json": func(w io.Writer, _ []network.Node, t network.Topology) error { return topofile.WriteJSON(w, t) },
	"dot":  writeDot,
	"svg":  func(w io.Writer, n []network.Node, t network.Topology) error { return picture.Lay(n, t).WriteSVG(w) },
}

func newTopologyCommand() *cobra.Command {
	var sources sourceFlags
	cmd := &cobra.Command{
		Use:     "topology SOURCE",
		GroupID: groupAsk,
		Short:   "Print the links and hosts, as a topology file or a picture",
		Long: `Print every link and host that holds at some time, as a file that --topology reads, or as
a picture. Links come from LLDP, patch ports and veth peers; hosts from packets, neighbour
entries, rules and OVN.

` + sourceHelp,
		Example: `  med topology capture.pcap > topology.yaml
  med topology outage.med --format svg > network.svg
  med topology outage.med --format dot | dot -Tpng > network.png
  med topology cloud.med --logical --format svg > tenants.svg`,
		Args: wantArgs(1, 1),
	}
	sources.register(cmd)
	formats := strings.Join(slices.Sorted(maps.Keys(topologyFormats)), ", ")
	format := cmd.Flags().String("format", "yaml", "the `FORMAT`: "+formats)
	asLogical := cmd.Flags().Bool("logical", false, "print OVN's logical switches, routers and ports, as they are at the end")
	asJSON := jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *asJSON {
			*format = "json"
		}
		write := topologyFormats[strings.ToLower(*format)]
		if write == nil {
			return fmt.Errorf("no format %q; the formats are %s", *format, formats)
		}
		source, err := sources.open(cmd, args[0])
		if err != nil {
			return err
		}
		defer source.Close()
		for _, note := range source.Notes() {
			warn(cmd, "%s", note)
		}
		nodes, topology := source.Nodes(), source.Topology()
		if view := source.OVN().Latest(); *asLogical && !view.HasSouthbound() {
			return fmt.Errorf("--logical needs OVN's southbound database, and %s has none", args[0])
		} else if *asLogical {
			nodes, topology = logical.Topology(view)
		}
		if !*asLogical && strings.EqualFold(*format, "svg") { // the picture has tunnels too
			state, err := source.At(cmd.Context(), playback.Moment{})
			if err != nil {
				return err
			}
			return buffered(cmd, picture.Lay(nodes, topology, viewer.Tunnels(state.Network())...).WriteSVG)
		}
		return buffered(cmd, func(out io.Writer) error { return write(out, nodes, topology) })
	}
	return cmd
}

// writeDot writes a graph for Graphviz.
func writeDot(w io.Writer, nodes []network.Node, t network.Topology) error {
	escaper := strings.NewReplacer(`\`, `\\`, `"`, `\"`, `&`, `&amp;`)
	quote := func(text string) string { return `"` + escaper.Replace(plain.Text(text)) + `"` }
	shapes := map[network.NodeKind]string{network.Switch: "box", network.Router: "ellipse"}
	fmt.Fprintln(w, "graph network {\n  edge [fontsize=9]")
	for _, n := range nodes {
		fmt.Fprintf(w, "  %s [shape=%s]\n", quote(n.Name), shapes[n.Kind])
	}
	for _, l := range t.Links {
		fmt.Fprintf(w, "  %s -- %s [taillabel=%s headlabel=%s]\n", quote(l[0].Node), quote(l[1].Node), quote(l[0].Port), quote(l[1].Port))
	}
	for _, h := range slices.CompactFunc(t.Hosts, func(a, b network.Host) bool { return a.Name == b.Name && a.At == b.At }) {
		id := quote("host " + h.Name)
		fmt.Fprintf(w, "  %s [shape=plaintext label=%s]\n  %s -- %s [taillabel=%s]\n", id, quote(h.Name), quote(h.At.Node), id, quote(h.At.Port))
	}
	_, err := fmt.Fprintln(w, "}")
	return err
}
