package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/logical"
)

// flowsFlag adds --flows to a command that prints paths. The printer reads it.
func flowsFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("flows", false, "on OVN, show the OpenFlow rules too, each with its logical flow")
}

// logicalWay prints a path in OVN's names: each chassis, its ports, switches and routers, and what acted in those.
func (p *printer) logicalWay(steps []logical.Step) {
	for _, step := range steps {
		switch step.Kind {
		case "chassis":
			p.line(1, bold, "%s", step.Text)
		case "port", "switch", "router":
			p.line(2, unpainted, "%s", step.Text)
		default:
			p.line(3, cyan, "%s", step.Text)
		}
		for _, set := range step.Sets {
			p.line(4, dim, "%s", set)
		}
	}
}

// logicalPlaces returns the ports, switches and routers of a way, for one line.
func logicalPlaces(steps []logical.Step) (names []string) {
	for _, step := range steps {
		if step.Kind == "port" || step.Kind == "switch" || step.Kind == "router" {
			names = append(names, step.Name)
		}
	}
	return names
}

// listed calls show for the first items of a list, or with all for each, and counts the rest.
func listed[T any](p *printer, items []T, most int, all bool, show func(T)) {
	for i, item := range items {
		if i == most && !all {
			p.line(1, dim, "and %d more; --all lists them", len(items)-i)
			return
		}
		show(item)
	}
}

func (p *printer) logicalChanges(changes []ovn.Change, all bool) {
	if len(changes) == 0 {
		return
	}
	p.line(0, bold, "%s in OVN.", plural(len(changes), "change", "changes"))
	colours := map[string]colour{"added": green, "deleted": red}
	listed(p, changes, maxRuleChanges, all, func(c ovn.Change) { p.line(1, colours[c.Op], "%s", c) })
	p.blank()
}

// maxPerChassis is how many drifts of one kind are printed for a chassis without --all.
const maxPerChassis = 10

var driftTitles = map[string][2]string{
	"missing":    {"lacks the flows of %d logical flow", "lacks the flows of %d logical flows"},
	"stale":      {"holds the flows of %d row that is gone", "holds the flows of %d rows that are gone"},
	"misplugged": {"has %d port that is not bound to it", "has %d ports that are not bound to it"},
}

func driftTitle(d logical.Drift, count int) string {
	return cmp.Or(d.Chassis, d.Node) + " " + fmt.Sprintf(driftTitles[d.Kind][min(count, 2)-1], count)
}

func (p *printer) audit(a *logical.Audit, all bool) {
	for rest := a.Drifts; len(rest) > 0; {
		n := slices.IndexFunc(rest, func(d logical.Drift) bool { return d.Node != rest[0].Node || d.Kind != rest[0].Kind })
		if n < 0 {
			n = len(rest)
		}
		p.line(0, red, "%s", driftTitle(rest[0], n))
		listed(p, rest[:n], maxPerChassis, all, func(d logical.Drift) { p.line(1, unpainted, "%s: %s", d.Datapath, d.Text) })
		p.blank()
		rest = rest[n:]
	}
	if len(a.Episodes) > 0 {
		p.line(0, bold, "Earlier, for a second or more (--at shows each):")
		listed(p, a.Episodes, maxPerChassis, all, func(e logical.Episode) {
			text := driftTitle(e.Example, e.Count)
			if e.Example.Kind == "misplugged" && e.Count == 1 {
				text = e.Example.Text
			}
			p.line(1, unpainted, "%s for %s: %s", formatClock(e.From), formatDuration(e.Until.Sub(e.From)), text)
		})
		p.blank()
	}
	if len(a.Delays) > 0 {
		p.delays(slices.Clone(a.Delays), all)
	}
}

func (p *printer) delays(delays []logical.Delay, all bool) {
	slowest := func(d logical.Delay) float64 { return slices.Max(slices.Collect(maps.Values(d.Seconds))) }
	slices.SortStableFunc(delays, func(a, b logical.Delay) int { return cmp.Compare(slowest(b), slowest(a)) })
	p.line(0, bold, "How long %s took to reach each chassis, slowest first:", plural(len(delays), "change", "changes"))
	listed(p, delays, maxPerChassis/2, all, func(d logical.Delay) {
		var times []string
		for _, chassis := range slices.SortedFunc(maps.Keys(d.Seconds), func(a, b string) int {
			return cmp.Or(cmp.Compare(d.Seconds[b], d.Seconds[a]), playback.CompareNames(a, b))
		}) {
			times = append(times, chassis+" "+formatDuration(time.Duration(d.Seconds[chassis]*float64(time.Second)).Round(time.Millisecond)))
		}
		p.line(1, unpainted, "@%d %s %s", d.Event, formatClock(d.At), d.Change)
		p.line(2, dim, "%s", some(times))
	})
	p.blank()
}
