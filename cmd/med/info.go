package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/plain"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

type sourceInfo struct {
	Start time.Time      `json:"start"`
	End   time.Time      `json:"end"`
	Nodes []network.Node `json:"nodes"`
	network.Topology
	Events   int64            `json:"events"`
	Counts   map[string]int64 `json:"counts"`
	Refused  int              `json:"refused"`
	Gaps     []playback.Gap   `json:"gaps"`
	GapCount int              `json:"gap_count"`
	Notes    []string         `json:"notes"`
	// Recorder is left out for a source that had none.
	Recorder store.Status `json:"recorder,omitzero"`
}

func newInfoCommand() *cobra.Command {
	var sources sourceFlags
	cmd := &cobra.Command{
		Use:     "info SOURCE",
		GroupID: groupAsk,
		Short:   "Say what a source holds",
		Long:    "Say what a source holds: its time span, nodes, links, hosts, event counts and gaps.\n\n" + sourceHelp,
		Example: `  med info capture.pcap
  med info dumps/ --json | jq .nodes`,
		Args: wantArgs(1, 1),
	}
	sources.register(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		source, err := sources.open(cmd, args[0])
		if err != nil {
			return err
		}
		defer source.Close()
		info := sourceInfo{
			Start: source.Start, End: source.End, Nodes: source.Nodes(), Topology: source.Topology(), Counts: source.Counts,
			Refused: source.RefusedCount(), Gaps: append([]playback.Gap{}, source.Gaps...), GapCount: source.GapCount,
			Notes: append([]string{}, source.Notes()...),
		}
		if info.Recorder, err = store.StatusOf(source.Source); err != nil {
			return err
		}
		slices.SortFunc(info.Nodes, func(a, b network.Node) int { return playback.CompareNames(a.Name, b.Name) })
		for _, count := range info.Counts {
			info.Events += count
		}
		if *asJSON {
			return printJSON(cmd, info)
		}
		return info.print(cmd.OutOrStdout())
	}
	return cmd
}

func (info *sourceInfo) print(out io.Writer) error {
	const brief = 20
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(title, text string) { fmt.Fprintf(table, "%s\t%s\n", title, plain.Text(text)) }
	if info.Events > 0 {
		row("start", formatTime(info.Start))
		row("end", formatTime(info.End)+" ("+formatDuration(info.End.Sub(info.Start))+" later)")
	}
	if r := info.Recorder; r.State != "" {
		row("recorder", map[store.State]string{
			store.Recording: "is at work", store.Stopped: "was stopped in good order", store.Killed: "was killed, or its machine went down",
		}[r.State]+"; the trace is complete up to "+formatTime(r.Quiet))
	}
	for _, source := range info.Recorder.Sources {
		if source.Down != "" {
			row("", source.Name+" is down: "+source.Down)
		}
	}
	var nodes, hosts []string
	for _, n := range info.Nodes {
		nodes = append(nodes, n.Name)
	}
	for _, h := range info.Hosts {
		hosts = append(hosts, h.Name)
	}
	row("nodes", countAndList(nodes, 2*brief))
	row("links", fmt.Sprint(len(info.Links)))
	row("hosts", countAndList(slices.Compact(hosts), brief/4))
	row("events", fmt.Sprint(info.Events))
	for _, kind := range slices.SortedFunc(maps.Keys(info.Counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(info.Counts[b], info.Counts[a]), cmp.Compare(a, b))
	}) {
		row("", fmt.Sprintf("%*d %s", len(fmt.Sprint(info.Events)), info.Counts[kind], kind))
	}
	row("refused", fmt.Sprint(info.Refused))
	row("gaps", fmt.Sprint(info.GapCount))
	for _, gap := range info.Gaps[:min(len(info.Gaps), brief)] {
		row("", fmt.Sprintf("@%d %s %s: %s", gap.Event, formatClock(gap.Time), cmp.Or(gap.Node, "every node"), gap.Reason))
	}
	if info.GapCount > brief {
		row("", `"med log --kind gap" lists them all`)
	}
	for _, note := range info.Notes {
		row("note", note)
	}
	return table.Flush()
}

// countAndList writes how many names there are, and the first of them.
func countAndList(names []string, most int) string {
	switch {
	case len(names) == 0:
		return "0"
	case len(names) > most:
		return fmt.Sprintf("%d: %s ...", len(names), strings.Join(names[:most], " "))
	}
	return fmt.Sprintf("%d: %s", len(names), strings.Join(names, " "))
}
