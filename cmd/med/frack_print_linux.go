package main

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/med/med/internal/app/plain"
	"github.com/med/med/internal/fault/experiment"
	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/network"
)

// sayf prints a line whose arguments may be foreign text.
func sayf(out io.Writer, format string, args ...any) {
	fmt.Fprintln(out, plain.Text(fmt.Sprintf(format, args...)))
}

func formatShare(share float64) string { return fmt.Sprintf("%.3g%%", 100*share) }

func printPreview(out io.Writer, preview *experiment.Preview) {
	if preview.Control > 0 {
		sayf(out, "control: no fault, for %s", preview.Control)
	}
	for _, step := range preview.Steps {
		sayf(out, "%s on %s: %s, for %s", step.Name, step.Fault.Node, &step.Fault, step.Fault.For)
		sayf(out, "  expected: %s", formatImpact(step.Expected))
	}
	var spared []string
	for _, service := range preview.Steps[0].Fault.Spared {
		where := fmt.Sprint("port ", service.Port)
		if service.Address.IsValid() {
			where = netip.AddrPortFrom(service.Address, service.Port).String()
		}
		spared = append(spared, fmt.Sprintf("%s (%s)", service.Name, where))
	}
	sayf(out, "spared: %s", cmp.Or(strings.Join(spared, ", "), "nothing"))
	for _, check := range preview.Checks {
		sayf(out, "watched by %s", check)
	}
	for _, trace := range preview.Traces {
		sayf(out, "recorded in %s", trace)
	}
}

func formatImpact(impact experiment.Impact) string {
	if impact.Connections == impact.Flows {
		return formatShare(impact.Flows) + " of the connections aimed at are hit"
	}
	return fmt.Sprintf("%s of the connections aimed at are hit (%s of flows each way)", formatShare(impact.Connections), formatShare(impact.Flows))
}

func printKernelChanges(out io.Writer, preview *experiment.Preview) {
	if slices.ContainsFunc(preview.Steps, func(s experiment.Step) bool { return !s.Fault.Impairment.Down }) {
		sayf(out, "would add an nftables table, which acts only while MED renews its lease")
	}
	for _, step := range preview.Steps {
		if step.Lanes != "" {
			sayf(out, "would add %s lanes for %s: veths named %s*, into a namespace of their own", step.Lanes, step.Name, network.LanePrefix)
		}
	}
	sayf(out, "dry run: nothing was changed")
}

func printBegan(out io.Writer, phase *experiment.Phase) {
	if phase.Fault == nil {
		sayf(out, "%s control run", formatClock(phase.Since))
		return
	}
	end := phase.Since.Add(time.Duration(phase.Fault.For))
	sayf(out, "%s %s is on (id %s), until %s at the latest", formatClock(phase.Since), phase.Name, phase.Fault.ID, end.Format(time.TimeOnly))
}

func printReport(out io.Writer, report *experiment.Report) {
	fmt.Fprintln(out)
	for _, phase := range report.Phases {
		printPhase(out, phase)
	}
	for _, failure := range report.After {
		sayf(out, "afterwards, %s", failure)
	}
	outcome := string(report.Outcome)
	if report.Reason != "" {
		outcome += ": " + report.Reason
	} else if len(report.Checks) > 0 {
		outcome += ", and every check passed before, during and after"
	}
	sayf(out, "%s; no fault is left on (seed %d, Linux %s)", outcome, report.Seed, report.Kernel)
}

func printPhase(out io.Writer, phase *experiment.Phase) {
	what := "no fault"
	if len(phase.Faults) > 1 {
		var all []string
		for _, f := range phase.Faults {
			all = append(all, fmt.Sprintf("on %s, %s", f.Node, &f))
		}
		what = strings.Join(all, "; ")
	} else if phase.Fault != nil {
		what = phase.Fault.String()
	}
	sayf(out, "%s, %s: %s", phase.Name, formatDuration(phase.Until.Sub(phase.Since)), what)
	printReadings(out, phase.Readings)
	if m := phase.Measured; m != nil && m.Aimed > 0 && len(phase.Faults) == 1 {
		sayf(out, "  expected %s of flows hit, with %s loss; measured %s of packets hit, with %s loss",
			formatShare(phase.Expected.Flows), formatShare(phase.Expected.Loss), formatShare(float64(m.Chosen)/float64(m.Aimed)), formatShare(m.Loss))
	}
	if len(phase.Probes) > 0 {
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "  probe\ttries\tfailed\texpected\tmedian\tp99\tmean\texpected rise\tanswers")
		for _, p := range phase.Probes {
			failed, added := "-", "-"
			if p.Expected != nil {
				failed, added = fmt.Sprint(p.Expected.Failed), p.Expected.Added.String()
			}
			fmt.Fprintf(table, "  %s\t%d\t%d (%s)\t%s\t%s\t%s\t%s\t%s\t%s\n", plain.Text(p.Probe), p.Attempts, p.Failed,
				formatShare(float64(p.Failed)/float64(max(1, p.Attempts))), failed, p.Median, p.P99, p.Mean, added, cmp.Or(plain.Text(strings.Join(p.Answers, " ")), "-"))
		}
		table.Flush()
	}
	if phase.Status != nil {
		sayf(out, "  the command exited with %d", *phase.Status)
	}
}

func printReadings(out io.Writer, readings []inject.Reading) {
	for _, r := range readings {
		settings := fmt.Sprintf("table %s has %d of %d lanes impaired, seed %d", r.Table, r.ImpairedLanes, r.Lanes, r.Seed)
		counts := fmt.Sprintf("%d aimed at, %d chosen, %d dropped", r.Aimed, r.Chosen, r.Dropped)
		if r.Lane != "" {
			settings += fmt.Sprintf("; %s has %s", r.Lane, r.Settings)
		}
		for i, count := range []uint64{r.Passed, r.Corrupted, r.Duplicated, r.Answered} {
			if count > 0 {
				counts += fmt.Sprintf(", %d %s", count, []string{"passed on", "corrupted", "duplicated", "answered"}[i])
			}
		}
		sayf(out, "  %s %s: %s", r.Interface, r.Way, settings)
		sayf(out, "    packets: %s", counts)
	}
}
