package main

import (
	"bufio"
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/phrase"
	"github.com/med/med/internal/app/plain"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// A printer writes verdicts as text. Flush it when done.
type printer struct {
	*bufio.Writer
	palette
	// source is the arguments that name the source in a command to paste.
	source []string
	// dated says that times need their date.
	dated bool
	// flows asks for the rules of a path that also has a logical way.
	flows bool
}

func newPrinter(cmd *cobra.Command) *printer {
	flows, _ := cmd.Flags().GetBool("flows") // false for a command without the flag
	return &printer{Writer: bufio.NewWriter(cmd.OutOrStdout()), palette: paletteOf(cmd.OutOrStdout()), flows: flows}
}

// about makes the printer's commands name a source.
func (p *printer) about(path string, flags sourceFlags) *printer {
	if p.source = []string{path}; flags.topology != "" {
		p.source = append(p.source, "--topology", flags.topology)
	}
	return p
}

const unpainted colour = ""

// line prints one line, whose arguments may be foreign text.
func (p *printer) line(indent int, c colour, format string, args ...any) {
	text := plain.Text(fmt.Sprintf(format, args...))
	if c != unpainted {
		text = p.paint(c, text)
	}
	fmt.Fprintf(p, "%*s%s\n", 2*indent, "", text)
}

// field prints one labelled line of a finding.
func (p *printer) field(label, format string, args ...any) {
	fmt.Fprintf(p, "  %s %s\n", p.paint(dim, fmt.Sprintf("%-8s", label)), plain.Text(fmt.Sprintf(format, args...)))
}

func (p *printer) blank() { fmt.Fprintln(p) }

func (p *printer) notes(notes []string) {
	if len(notes) > 0 {
		p.blank()
	}
	for _, note := range notes {
		p.line(0, dim, "note: %s", note)
	}
}

var outcomeColours = map[trace.Outcome]colour{
	trace.Delivered: green, trace.Dropped: cyan, trace.Controller: cyan,
	trace.Blackhole: red, trace.Loop: red, trace.Unknown: yellow,
}

// maxPathsInFull is how many paths are printed with their rules. The rest take a line each.
const maxPathsInFull = 8

func (p *printer) paths(paths []trace.Path) {
	for i, path := range paths {
		if i > maxPathsInFull {
			p.way(0, path)
			continue
		}
		p.blank()
		if i == maxPathsInFull {
			p.line(0, dim, "%s more, in brief (--json has their rules):", plural(len(paths)-i, "path", "paths"))
			p.way(0, path)
			continue
		}
		p.line(0, outcomeColours[path.Outcome], "path %d of %d: %s", i+1, len(paths), path.Outcome)
		p.logicalWay(path.Logical)
		for _, hop := range path.Hops {
			if path.Logical == nil || p.flows {
				p.hop(hop)
			}
		}
		p.line(1, unpainted, "%s: %s", path.Hops[len(path.Hops)-1].Node, path.Reason)
		p.line(1, dim, "as %s", path.Packet)
	}
}

func (p *printer) hop(hop trace.Hop) {
	if hop.OutPort != nil {
		p.line(1, bold, "%s  in %s, out %s", hop.Node, hop.InPort, *hop.OutPort)
	} else {
		p.line(1, bold, "%s  in %s", hop.Node, hop.InPort)
	}
	for i := range len(hop.Rules) + 1 {
		for _, remark := range hop.Remarks {
			if remark.After == i {
				p.line(2, cyan, "%s", remark.Text)
			}
		}
		if i < len(hop.Rules) {
			p.line(2, unpainted, "%s", describeRule(hop.Rules[i]))
			if text := hop.Rules[i].Logical; text != "" {
				p.line(3, dim, "%s", text)
			}
		}
	}
}

func describeRule(rule network.Rule) string {
	text := rule.Text
	if rule.Event != 0 {
		text += fmt.Sprintf("  (@%d)", rule.Event)
	}
	if rule.Uncertain != "" {
		text += "  may be gone: " + rule.Uncertain
	}
	return text
}

// way prints a path on one line.
func (p *printer) way(indent int, path trace.Path) {
	nodes := make([]string, len(path.Hops))
	for i, hop := range path.Hops {
		nodes[i] = hop.Node
	}
	if path.Logical != nil && !p.flows {
		nodes = logicalPlaces(path.Logical)
	}
	p.line(indent, outcomeColours[path.Outcome], "%s: %s, %s", path.Outcome, strings.Join(nodes, " → "), path.Reason)
}

func (p *printer) periods(periods []trace.Period) {
	for _, period := range periods {
		if period.Cause != nil {
			p.line(0, unpainted, "%s  %s", formatClock(period.From), describeCause(*period.Cause))
		} else {
			p.line(0, unpainted, "%s  at first", formatClock(period.From))
		}
		for _, path := range period.Paths.Paths {
			p.way(1, path)
		}
	}
}

func describeCause(cause verdict.Cause) string {
	where := fmt.Sprintf("@%d %s", cause.Event, cause.Node)
	switch {
	case cause.Line != 0:
		return fmt.Sprintf("line %d: %s", cause.Line, cause.Text)
	case cause.Event == 0 && cause.Node == "":
		return cause.Text
	case cause.XID != 0:
		where += fmt.Sprintf(" xid %d", cause.XID)
	}
	return strings.TrimSpace(where) + ": " + cause.Text
}

// describePackets names packets by their IP destinations, and what else they have in common.
func describePackets(destinations []netip.Prefix, match string) string {
	text := cmp.Or(some(verdict.DescribePrefixes(destinations)), "packets that are not IP")
	if match != "" {
		text += " (only " + match + ")"
	}
	return text
}

var shellSafe = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellCommand writes a command so that a shell reads it back as these words.
func shellCommand(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !shellSafe.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

func some[T any](items []T) string { return phrase.Some(items) }
