package check

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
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

// Report describes findings, and adds what holds for the check as a whole, which began at start.
func (c *Checker) Report(findings []*Finding, start time.Time) verdict.Report {
	slices.SortStableFunc(findings, func(a, b *Finding) int { return a.From.Compare(b.From) })
	report := verdict.Report{Findings: []verdict.Finding{}}
	var incidents []*incident
	var minor []*Finding
	seen := map[*incident]bool{}
	for _, f := range findings {
		switch {
		case !c.reports(f.incident):
			if f.Kind == verdict.KindBlackhole && f.outage == nil && !f.incident.has(func(f *Finding) bool { return f.counts }) {
				minor = append(minor, f)
			}
		case f.counts && !seen[f.incident] && (f.countedUntil == nil || c.Keeps == nil || c.Keeps(playback.Moment{Time: *f.countedUntil})):
			seen[f.incident], incidents = true, append(incidents, f.incident)
		}
	}
	for _, run := range fold(incidents) {
		var members []*Finding
		for _, i := range run {
			members = append(members, i.members...)
		}
		f := c.describe(members)
		f.Folded = len(run) - 1
		report.Findings = append(report.Findings, f)
	}
	slices.SortStableFunc(report.Findings, func(a, b verdict.Finding) int { return a.From.Compare(b.From) })

	report.Notes = slices.Concat(c.Notes, c.minorNote(minor), c.connections.Notes())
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
			Kind: verdict.KindUnknown, From: start, Impact: []verdict.Impact{}, Nodes: alone, Destinations: []netip.Prefix{}, Rules: []verdict.NodeRule{},
			Reason:  "no link is known at these nodes, so no packet was followed from one to another; give the links with --topology",
			Witness: verdict.Witness{Node: alone[0], Packet: "ip", At: start.UTC().Format(time.RFC3339Nano)},
			Cause:   verdict.Cause{Node: alone[0], Text: "the source shows no links; give --topology"},
		})
		last := &report.Findings[len(report.Findings)-1]
		last.ID = verdict.IDOf(last)
	} else if len(alone) > 0 {
		report.Notes = append(report.Notes, fmt.Sprintf("no link is known at %s; if there is one, give it with --topology", verdict.Brief(alone)))
	}
	if report.Notes == nil {
		report.Notes = []string{}
	}
	return report
}

// minorNote sums up the blackholes that were not worth a finding.
func (c *Checker) minorNote(minor []*Finding) []string {
	packets := bdd.Empty
	for _, f := range minor {
		packets = c.Engine.Sets.Or(packets, f.ever)
	}
	if packets == bdd.Empty {
		return nil
	}
	return []string{fmt.Sprintf("%d times, from %s on, packets were lost that no host's connection needs, such as routers' own or those of a subnet being removed: to %s",
		len(minor), minor[0].From.UTC().Format(time.RFC3339Nano), describeDestinations(c.Engine.Sets, packets))}
}

// fold groups incidents, which are in order of time. A long run of one kind is one group, as when a
// controller deletes a thousand rules with a message for each. So is one way to lose packets that a dump
// shows at many nodes. Any other incident is a group by itself.
func fold(incidents []*incident) (groups [][]*incident) {
	type likeness struct {
		kind verdict.Kind
		// why and dump are zero for what a message began.
		why  step.Why
		dump playback.Moment
	}
	runs, latest := map[*incident][]*incident{}, map[likeness]*incident{}
	for _, i := range incidents {
		f := face(i.members)
		like := likeness{kind: f.Kind}
		if !f.foldable {
			like.why, like.dump = f.Sites[0].Why, f.opened
		}
		first := latest[like]
		if run := runs[first]; !f.foldable && (f.Kind != verdict.KindBlackhole || f.Cause.Line != 0) {
			first = i
		} else if first == nil || f.foldable && f.From.Sub(face(run[len(run)-1].members).From) >= burst {
			first, latest[like] = i, i
		}
		runs[first] = append(runs[first], i)
	}
	for _, i := range incidents {
		if run := runs[i]; len(run) > foldAbove {
			groups = append(groups, run)
		} else {
			groups = slices.AppendSeq(groups, slices.Chunk(run, 1))
		}
	}
	return groups
}
