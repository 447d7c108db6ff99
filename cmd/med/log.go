package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/eventlog"
	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/plain"
	"github.com/med/med/internal/state/playback"
)

func newLogCommand() *cobra.Command {
	var (
		sources sourceFlags
		times   timeFlags
		filter  eventlog.Filter
		pcap    string
	)
	cmd := &cobra.Command{
		Use:     "log SOURCE",
		GroupID: groupAsk,
		Short:   "List events, one a line",
		Long: `List events, one a line: id, time (UTC), node, direction ("<" to the switch, ">" from it),
kind and content. A message that the switch refused says so.

--packet finds the packet-ins, packet-outs and samples that have the given fields, and the
updates whose match may hold such a packet. "med info" lists the kinds that a source has.

` + sourceHelp + "\n" + timeHelp,
		Example: `  med log capture.pcap --node s1 --kind flow_mod,error
  med log outage.med --since 15:20:17 --until end-5s
  med log outage.med --packet ip,nw_dst=192.0.2.9 --json
  med log fabric.med --kind sample --pcap samples.pcapng`,
		Args: wantArgs(1, 1),
	}
	sources.register(cmd)
	times.registerSpan(cmd)
	cmd.Flags().StringSliceVar(&filter.Nodes, "node", nil, "only the events of this `NODE` (repeatable)")
	cmd.Flags().StringSliceVar(&filter.Kinds, "kind", nil, "only events of this `KIND`, such as flow_mod or port_status (repeatable)")
	cmd.Flags().StringVar((*string)(&filter.Packet), "packet", "", "only the events that concern this `PACKET`")
	cmd.Flags().StringVar(&pcap, "pcap", "", "write the samples among them to this `FILE` for Wireshark, or with - to standard output")
	asJSON := jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("pcap", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		source, err := sources.open(cmd, args[0])
		if err != nil {
			return err
		}
		defer source.Close()
		if filter.Since, filter.Until, err = times.span(source); err != nil {
			return err
		}
		entries, err := eventlog.Entries(cmd.Context(), source.Recording, filter)
		if err != nil {
			return err
		}
		if pcap != "" {
			return writePcap(cmd, pcap, args[0], entries)
		}
		return buffered(cmd, func(out io.Writer) error {
			if *asJSON {
				return printLogJSON(out, entries)
			}
			return printLog(out, paletteOf(cmd.OutOrStdout()), source, entries)
		})
	}
	return cmd
}

// buffered runs a function that prints much, and reports the first error of it or of the output.
func buffered(cmd *cobra.Command, write func(io.Writer) error) error {
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 1<<16)
	err := write(out)
	if flushErr := out.Flush(); err == nil {
		return flushErr
	}
	return err
}

// printLogJSON prints an array entry by entry, since a log may not fit in memory.
func printLogJSON(out io.Writer, entries iter.Seq2[eventlog.Entry, error]) error {
	fmt.Fprint(out, "[")
	separator := "\n"
	for entry, err := range entries {
		if err != nil {
			return err
		}
		line, err := json.Marshal(entry)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s  %s", separator, line)
		separator = ",\n"
	}
	_, err := fmt.Fprintln(out, "\n]")
	return err
}

func printLog(out io.Writer, colours palette, source *load.Source, entries iter.Seq2[eventlog.Entry, error]) error {
	idWidth, nodeWidth := len(strconv.FormatUint(source.Last, 10)), 1
	for _, n := range source.Nodes() {
		nodeWidth = max(nodeWidth, len(n.Name))
	}
	stamp := formatClock
	if source.Start.Format(time.DateOnly) != source.End.Format(time.DateOnly) {
		stamp = func(t time.Time) string { return t.Format(time.DateOnly) + "T" + formatClock(t) + "Z" }
	}
	arrows := map[string]string{"": " ", "to_switch": "<", "from_switch": ">"}
	for e, err := range entries {
		if err != nil {
			return err
		}
		text := plain.Text(e.Text)
		if e.XID != nil {
			text = colours.paint(dim, fmt.Sprintf("xid=%#x", *e.XID)) + " " + text
		}
		if late := time.Duration(e.Late); late > playback.SlightlyLate {
			text += " " + colours.paint(dim, "(came late; it happened at "+stamp(e.Time.Add(-late))+")")
		}
		if e.Refused != "" {
			text += " " + colours.paint(red, "(refused: "+plain.Text(e.Refused)+")")
		}
		line := fmt.Sprintf("@%-*d %s %-*s %s %s %s", idWidth, e.Event, stamp(e.Time), nodeWidth, plain.Text(e.Node),
			arrows[e.Direction], colours.paint(cyan, e.Kind), text)
		if _, err := fmt.Fprintln(out, strings.TrimRight(line, " ")); err != nil {
			return err
		}
	}
	return nil
}
