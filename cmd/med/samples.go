package main

import (
	"bytes"
	"fmt"
	"iter"
	"os"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/eventlog"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/network"
)

var patternWords = map[verdict.Pattern]string{
	verdict.WholeFlows: "whole flows are lost, as behind one bad member of ECMP or a bond",
	verdict.Spread:     "the loss is spread over the flows, as on a full or noisy link",
	verdict.Total:      "all flows are lost",
	verdict.Unclear:    "each flow has too few samples to tell whether whole flows are lost",
}

// evidence prints what samples or counters show of a finding.
func (p *printer) evidence(f verdict.Finding) {
	switch l, s := f.Loss, f.Sampled; {
	case l != nil && l.Evidence == "counters":
		p.field("counters", "%d of %d packets are missing; --sample would tell which flows", l.Lost, l.Of)
	case l != nil:
		p.field("samples", "%d of %d were lost, which stand for about %d packets", l.Lost, l.Of, s.Packets)
		p.field("pattern", "%s", patternWords[l.Pattern])
		p.flowExamples("hit", l.Hit)
		p.flowExamples("spared", l.Spared)
	case s != nil && s.Samples > 0:
		p.field("samples", "%d met it, which stand for about %d packets", s.Samples, s.Packets)
	case s != nil && f.Kind != verdict.KindUnknown:
		p.field("samples", "none met it")
	}
}

func (p *printer) flowExamples(label string, flows []network.Packet) {
	for _, flow := range flows[:min(len(flows), 2)] {
		p.field(label, "%s", flow)
		label = ""
	}
}

// writePcap writes the file of --pcap. It never replaces the source.
func writePcap(cmd *cobra.Command, path, source string, entries iter.Seq2[eventlog.Entry, error]) error {
	if path == "-" {
		_, err := eventlog.WritePcap(cmd.OutOrStdout(), entries)
		return err
	}
	if sameFile(path, source) {
		return fmt.Errorf("--pcap: %s is the source; name another file", path)
	}
	var capture bytes.Buffer
	count, err := eventlog.WritePcap(&capture, entries)
	if err == nil {
		err = writePrivately(path, capture.Bytes())
	}
	if err != nil {
		return fmt.Errorf("--pcap: %w", err)
	}
	p := newPrinter(cmd)
	p.line(0, unpainted, "%s: %s", path, plural(count, "sample", "samples"))
	return p.Flush()
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
