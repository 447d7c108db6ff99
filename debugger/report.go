package debugger

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/med/med/internal/forward"
)

// foldAbove is the most findings of one burst that are listed one by one.
const foldAbove = 5

func (c *checker) describe(f *finding) Finding {
	described := f.Finding
	described.Nodes = namesOf(f.nodes)
	described.Destinations = forward.Destinations(c.engine.Sets, f.ever)
	if f.Kind != KindPolicy { // its reason says which packets
		described.Match = sharedMatch(c.engine.Sets, f.ever)
	}
	return described
}

// report describes findings, and adds what holds for the check as a whole, which began at start.
func (c *checker) report(findings []*finding, start time.Time) Report {
	slices.SortStableFunc(findings, func(a, b *finding) int { return a.From.Compare(b.From) })
	report := Report{Findings: []Finding{}}
	for _, f := range c.fold(findings) {
		report.Findings = append(report.Findings, c.describe(f))
	}

	report.Notes = append([]string{}, c.notes...)
	if c.moreNotes > 0 {
		report.Notes = append(report.Notes, fmt.Sprintf("%d more changes dropped traffic or took its destination away", c.moreNotes))
	}
	assumed := maps.Clone(c.engine.Assumed)
	// A check covers every choice, and says so itself where a doubt matters.
	maps.DeleteFunc(assumed, func(a forward.Assumption, _ bool) bool {
		return a.What == forward.HashUnknown || a.What == forward.RuleInDoubt
	})
	report.Notes = slices.Concat(report.Notes, assumptionNotes(assumed), portNotes(c.net.Nodes), []string{})

	if alone := namesOf(unlinked(c.net)); lacksLinks(c.net) {
		report.Findings = append(report.Findings, Finding{
			Kind: KindUnknown, From: start, Nodes: alone, Destinations: []netip.Prefix{}, Rules: []NodeRule{},
			Reason:  "no link is known at these nodes, so no packet was followed from one to another; give the links with --topology",
			Witness: Witness{Node: alone[0], Packet: "ip", At: start.UTC().Format(time.RFC3339Nano)},
			Cause:   Cause{Node: alone[0], Text: "the source shows no links; give --topology"},
		})
	} else if len(alone) > 0 {
		report.Notes = append(report.Notes, fmt.Sprintf("no link is known at %s; if there is one, give it with --topology", brief(alone)))
	}
	if report.Notes == nil {
		report.Notes = []string{}
	}
	return report
}

// fold makes one finding of each long run of one kind, as when a controller deletes a thousand
// rules with a message for each. The findings are in order of time.
func (c *checker) fold(findings []*finding) []*finding {
	runs, latest := map[*finding][]*finding{}, map[Kind]*finding{}
	for _, f := range findings {
		first := latest[f.Kind]
		if !f.foldable {
			first = f
		} else if run := runs[first]; first == nil || f.From.Sub(run[len(run)-1].From) >= burst {
			first, latest[f.Kind] = f, f
		}
		runs[first] = append(runs[first], f)
	}
	var kept []*finding
	for _, f := range findings {
		if run := runs[f]; len(run) > foldAbove {
			kept = append(kept, c.join(run))
		} else {
			kept = append(kept, run...)
		}
	}
	slices.SortStableFunc(kept, func(a, b *finding) int { return a.From.Compare(b.From) })
	return kept
}

func (c *checker) join(run []*finding) *finding {
	joined := *run[0]
	joined.nodes, joined.Folded = slices.Clone(joined.nodes), len(run)-1
	for _, f := range run[1:] {
		joined.nodes, joined.ever = withNodes(joined.nodes, f.nodes), c.engine.Sets.Or(joined.ever, f.ever)
		if joined.Until != nil && (f.Until == nil || f.Until.After(*joined.Until)) {
			joined.Until = f.Until
		}
	}
	return &joined
}
