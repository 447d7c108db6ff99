package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/med/med/internal/app/phrase"
	"github.com/med/med/internal/verdict"
)

func (p *printer) span(f verdict.Finding) string {
	switch {
	case f.Cause.Line != 0 && f.EndedBy != nil && f.EndedBy.Line != 0:
		return fmt.Sprintf("from line %d, until line %d", f.Cause.Line, f.EndedBy.Line)
	case f.Cause.Line != 0 && f.Until != nil:
		return fmt.Sprintf("from line %d, until a later line", f.Cause.Line)
	case f.Cause.Line != 0:
		return fmt.Sprintf("from line %d on", f.Cause.Line)
	case f.Until == nil:
		return fmt.Sprintf("from %s, not over", p.clock(f.From))
	}
	return fmt.Sprintf("from %s to %s (%s)", p.clock(f.From), p.clock(*f.Until), formatDuration(f.Until.Sub(f.From)))
}

func (p *printer) finding(f verdict.Finding) {
	p.findingFields(f)
	p.blank()
}

func (p *printer) findingFields(f verdict.Finding) {
	c := red
	if f.Kind == verdict.KindUnknown {
		c = yellow
	}
	if len(f.Impact) > 0 {
		p.line(0, c, "%s", phrase.Harm(f))
		for _, impact := range f.Impact[1:min(len(f.Impact), maxImpacts)] {
			p.line(0, c, "and %s", phrase.Impact(impact))
		}
		if more := len(f.Impact) - maxImpacts; more > 0 {
			p.line(0, dim, "and %s; --json lists them", plural(more, "more group", "more groups"))
		}
		c = unpainted
	}
	span := p.span(f)
	if f.Race != nil {
		span = describeRaceSpan(f, span)
	}
	p.line(0, c, "%s at %s, %s", f.Kind, some(f.Nodes), span)
	if p.cause(f.Cause); f.Folded > 0 {
		p.field("", "and %d more like it, within a second of each other", f.Folded)
	}
	if f.Cause.Replaced != "" && !strings.HasSuffix(f.Cause.Text, f.Cause.Replaced) {
		p.field("before", "%s", f.Cause.Replaced)
	}
	if end := f.EndedBy; end != nil {
		p.field("ended by", "%s", cmp.Or(end.Origin, describeCause(verdict.Cause{Event: end.Event, Node: end.Node, Line: end.Line, Text: end.Text})))
	}
	p.field("what", "%s", f.Reason)
	if len(f.Destinations) > 0 {
		p.field("packets", "to %s", describePackets(f.Destinations, f.Match))
	} else if f.Match != "" {
		p.field("packets", "%s", f.Match)
	}
	for i, rule := range f.Rules {
		p.field([]string{"rules", ""}[min(i, 1)], "%s: %s", rule.Node, cmp.Or(rule.Logical, rule.Text))
	}
	if f.Race != nil {
		p.race(f)
	}
	p.evidence(f)
	p.field("id", "%s", f.ID)
	if w := f.Witness; w.Node != "" {
		words := append(append([]string{"med", "trace"}, p.source...), w.Node, string(w.Packet), "--at", w.At)
		if w.Order != "" {
			words = append(words, "--order", w.Order)
		}
		p.field("see", "%s", shellCommand(words...))
	}
}

// maxImpacts is how many groups of connections a finding prints, and maxWorst how many findings a summary does.
const maxImpacts, maxWorst = 4, 10

// worstFirst gives a line to each of the worst findings, if there are several.
func (p *printer) worstFirst(findings []verdict.Finding) {
	if len(findings) < 2 {
		return
	}
	p.line(0, bold, "Worst first:")
	for _, f := range slices.SortedStableFunc(slices.Values(findings), phrase.WorstFirst)[:min(len(findings), maxWorst)] {
		when := p.clock(f.From)
		if f.Cause.Line != 0 {
			when = fmt.Sprint("line ", f.Cause.Line)
		}
		what := fmt.Sprintf("at %s, to %s", some(f.Nodes), describePackets(f.Destinations, ""))
		if len(f.Impact) > 0 {
			what = phrase.Harm(f)
		} else if f.Kind == verdict.KindUnknown || len(f.Destinations) == 0 {
			what = f.Reason
		}
		p.line(1, unpainted, "%s  %s  %-9s  %s", f.ID, when, f.Kind, what)
	}
	if more := len(findings) - maxWorst; more > 0 {
		p.line(1, dim, "and %d more", more)
	}
}

// summary ends a report.
func (p *printer) summary(report verdict.Report) {
	unknown := countUnknown(report)
	p.worstFirst(report.Findings)
	switch found := len(report.Findings) - unknown; {
	case found > 0 && unknown > 0:
		p.line(0, bold, "%s, and %d unknown.", plural(found, "finding", "findings"), unknown)
	case found > 0:
		p.line(0, bold, "%s.", plural(found, "finding", "findings"))
	case unknown > 0:
		p.line(0, yellow, "No finding, but %d unknown.", unknown)
	default:
		p.line(0, green, "No findings.")
	}
	p.notes(report.Notes)
}

func (p *printer) report(report verdict.Report) {
	for _, f := range report.Findings {
		p.finding(f)
	}
	p.summary(report)
}

func countUnknown(report verdict.Report) (n int) {
	for _, f := range report.Findings {
		if f.Kind == verdict.KindUnknown {
			n++
		}
	}
	return n
}

// statusOf returns the exit status that a report calls for.
func statusOf(report verdict.Report) error {
	switch unknown := countUnknown(report); {
	case len(report.Findings) > unknown:
		return exitFindings
	case unknown > 0:
		return exitUnknown
	}
	return nil
}
