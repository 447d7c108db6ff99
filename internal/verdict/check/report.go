package check

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/symptom"
	"github.com/med/med/internal/verdict/trace"
)

// foldAbove is the most findings of one burst that are listed one by one.
const foldAbove = 5

// A wording is a set of packets as a finding gives it. A link that flaps loses the same ones each time.
type wording struct {
	sets         *bdd.Space
	packets      bdd.Set
	destinations []netip.Prefix
	match        string
}

func (c *Checker) describe(f *Finding) verdict.Finding {
	described := f.Finding
	described.Nodes = verdict.NamesOf(f.nodes)
	if last := &c.worded; last.sets != c.Engine.Sets || last.packets != f.ever {
		*last = wording{c.Engine.Sets, f.ever, symbolic.Destinations(c.Engine.Sets, f.ever), symptom.SharedMatch(c.Engine.Sets, f.ever)}
	}
	described.Destinations = slices.Clip(c.worded.destinations)
	if f.Kind != verdict.KindPolicy { // its reason says which packets
		described.Match = c.worded.match
	}
	return described
}

// Report describes findings, and adds what holds for the check as a whole, which began at start.
func (c *Checker) Report(findings []*Finding, start time.Time) verdict.Report {
	slices.SortStableFunc(findings, func(a, b *Finding) int { return a.From.Compare(b.From) })
	report := verdict.Report{Findings: []verdict.Finding{}}
	for _, f := range c.fold(findings) {
		report.Findings = append(report.Findings, c.describe(f))
	}

	report.Notes = append([]string{}, c.Notes...)
	if c.moreNotes > 0 {
		report.Notes = append(report.Notes, fmt.Sprintf("%d more changes dropped traffic or took its destination away", c.moreNotes))
	}
	assumed := maps.Clone(c.Engine.Assumed)
	// A check covers every choice, and says so itself where a doubt matters.
	maps.DeleteFunc(assumed, func(a step.Assumption, _ bool) bool {
		return a.What == step.HashUnknown || a.What == step.RuleInDoubt
	})
	report.Notes = slices.Concat(report.Notes, trace.AssumptionNotes(assumed), trace.PortNotes(c.Net.Nodes), []string{})

	if alone := verdict.NamesOf(trace.Unlinked(c.Net)); trace.LacksLinks(c.Net) {
		report.Findings = append(report.Findings, verdict.Finding{
			Kind: verdict.KindUnknown, From: start, Nodes: alone, Destinations: []netip.Prefix{}, Rules: []verdict.NodeRule{},
			Reason:  "no link is known at these nodes, so no packet was followed from one to another; give the links with --topology",
			Witness: verdict.Witness{Node: alone[0], Packet: "ip", At: start.UTC().Format(time.RFC3339Nano)},
			Cause:   verdict.Cause{Node: alone[0], Text: "the source shows no links; give --topology"},
		})
	} else if len(alone) > 0 {
		report.Notes = append(report.Notes, fmt.Sprintf("no link is known at %s; if there is one, give it with --topology", verdict.Brief(alone)))
	}
	if report.Notes == nil {
		report.Notes = []string{}
	}
	return report
}

// fold makes one finding of each long run of one kind, as when a controller deletes a thousand
// rules with a message for each. The findings are in order of time.
func (c *Checker) fold(findings []*Finding) []*Finding {
	runs, latest := map[*Finding][]*Finding{}, map[verdict.Kind]*Finding{}
	for _, f := range findings {
		first := latest[f.Kind]
		if !f.foldable {
			first = f
		} else if run := runs[first]; first == nil || f.From.Sub(run[len(run)-1].From) >= burst {
			first, latest[f.Kind] = f, f
		}
		runs[first] = append(runs[first], f)
	}
	var kept []*Finding
	for _, f := range findings {
		if run := runs[f]; len(run) > foldAbove {
			kept = append(kept, c.join(run))
		} else {
			kept = append(kept, run...)
		}
	}
	slices.SortStableFunc(kept, func(a, b *Finding) int { return a.From.Compare(b.From) })
	return kept
}

func (c *Checker) join(run []*Finding) *Finding {
	joined := *run[0]
	joined.nodes, joined.Folded = slices.Clone(joined.nodes), len(run)-1
	for _, f := range run[1:] {
		joined.nodes, joined.ever = verdict.Union(joined.nodes, f.nodes), c.Engine.Sets.Or(joined.ever, f.ever)
		if joined.Until != nil && (f.Until == nil || f.Until.After(*joined.Until)) {
			joined.Until = f.Until
		}
	}
	return &joined
}
