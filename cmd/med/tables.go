package main

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/audit"
	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/verdict/tables"
)

type tablesFlags struct {
	sourceFlags
	timeFlags
	tables.Options
	against string
	cookies []string
	all     bool
	json    *bool
}

func newTablesCommand() *cobra.Command {
	var f tablesFlags
	cmd := &cobra.Command{
		Use:     "tables SOURCE",
		GroupID: groupAsk,
		Short:   "Show where switches hold or do something other than they were told",
		Long: `Tables lists the missing, extra and altered rules, and the packets that this affects. Mere spelling
does not count. It compares with the dumps inside SOURCE, and also checks the ports that sampled
packets really left by. Or it compares with --against, which is one of:

  a file or folder   dumps, or any other source at its end
  a bridge's name    that live bridge under OVS_RUNDIR; "ovs" is all of them
  lab                a private Open vSwitch that is sent the same messages

With OVN's databases in SOURCE, and without --against, it also says where a chassis lacks the
flows of a logical flow or holds those of a deleted one, which ports are plugged into a chassis
that they are not bound to, and how long each change took to reach each chassis.

Exit status: 0 no difference, 1 differences, 2 an error, 3 none found but something unknown.

` + sourceHelp + "\n" + timeHelp,
		Example: `  med tables net.med
  med tables capture.pcap --at 15:20:18 --against dumps/
  med tables net.med --against br-int --ignore-table 10 --ignore-cookies
  med tables capture.pcap --against lab`,
		Args: wantArgs(1, 1),
		RunE: f.run,
	}
	f.register(cmd)
	f.registerAt(cmd)
	f.json = jsonFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.against, "against", "", "compare with a `SOURCE`, a live bridge, ovs or lab")
	flags.BoolVar(&f.IgnoreCookies, "ignore-cookies", false, "do not compare cookies")
	flags.BoolVar(&f.IgnoreTimeouts, "ignore-timeouts", false, "do not compare timeouts")
	flags.IntSliceVar(&f.SkipTables, "ignore-table", nil, "pass over the rules in table `N` (repeatable)")
	flags.StringSliceVar(&f.cookies, "ignore-cookie", nil, "pass over the rules with this `COOKIE` (repeatable)")
	flags.BoolVar(&f.all, "all", false, fmt.Sprintf("list every difference, not just the first %d", maxRuleChanges))
	return cmd
}

func (f *tablesFlags) run(cmd *cobra.Command, args []string) error {
	for _, text := range f.cookies {
		cookie, err := strconv.ParseUint(text, 0, 64)
		if err != nil {
			return fmt.Errorf("--ignore-cookie: %q is not a number, such as 0xbad", text)
		}
		f.SkipCookies = append(f.SkipCookies, cookie)
	}
	source, err := f.open(cmd, args[0])
	if err != nil {
		return err
	}
	defer source.Close()
	report, err := f.compare(cmd, source)
	if err != nil {
		return err
	}
	if *f.json {
		err = printJSON(cmd, report)
	} else {
		err = f.print(newPrinter(cmd), report)
	}
	switch {
	case err != nil:
		return err
	case countDifferences(report) > 0:
		return exitFindings
	case len(report.Unknown) > 0:
		return exitUnknown
	}
	return nil
}

func (f *tablesFlags) compare(cmd *cobra.Command, source *load.Source) (tables.TableReport, error) {
	at, err := f.moment(cmd, source)
	if err != nil {
		return tables.TableReport{}, err
	} else if f.against == "" {
		return tables.Recording(cmd.Context(), source.Recording, at, f.Options)
	}
	state, err := source.At(cmd.Context(), at)
	if err != nil {
		return tables.TableReport{}, err
	}
	bar := newProgress(cmd)
	defer bar.clear()
	return audit.Tables(cmd.Context(), state, f.against, f.options(cmd, bar), f.Options)
}

func (f *tablesFlags) print(p *printer, report tables.TableReport) error {
	for i, d := range report.Differences {
		if i == maxRuleChanges && !f.all {
			p.line(0, dim, "and %d more; --all lists them", len(report.Differences)-i)
			break
		}
		p.line(0, red, "%s at %s, seen at %s", d.Kind, d.Node, formatClock(d.At))
		if d.Told != "" && d.Event != 0 {
			p.field("told", "%s  (@%d)", d.Told, d.Event)
		} else if d.Told != "" {
			p.field("told", "%s", d.Told)
		}
		if d.Held != "" {
			p.field("holds", "%s", d.Held)
		}
	}
	if len(report.Differences) > 0 {
		p.blank()
		p.fateChanges(report.Packets)
		p.blank()
	}
	for _, wrong := range report.Forwarding {
		p.misforwarding(wrong)
	}
	if report.OVN != nil {
		p.audit(report.OVN, f.all)
	}
	for _, unknown := range report.Unknown {
		p.line(0, yellow, "unknown: %s", unknown)
	}
	compared := plural(report.Tables, "dump", "dumps") + " and " + plural(report.Samples, "sample", "samples")
	if report.OVN != nil {
		compared += ", and between OVN's databases and " + plural(report.OVN.Bridges, "chassis", "chassis")
	}
	p.line(0, bold, "%s in %s.", plural(countDifferences(report), "difference", "differences"), compared)
	p.notes(report.Notes)
	return p.Flush()
}

func countDifferences(report tables.TableReport) int {
	count := len(report.Differences) + len(report.Forwarding)
	if report.OVN != nil {
		count += len(report.OVN.Drifts)
	}
	return count
}

func (p *printer) misforwarding(wrong tables.Misforwarding) {
	ports := func(list []string) string {
		if len(list) == 0 {
			return "no port"
		}
		return some(list)
	}
	p.line(0, red, "wrong forwarding at %s, in %s from %s", wrong.Node, plural(wrong.Samples, "sample", "samples"), formatClock(wrong.At))
	p.field("packet", "%s  (@%d)", wrong.Packet, wrong.Event)
	p.field("told", "out of %s", ports(wrong.Expected))
	if wrong.Actual != nil {
		p.field("went", "out of %s", ports(wrong.Actual))
	} else {
		p.field("went", "out of %s", plural(wrong.Copies, "port", "ports"))
	}
	for i, rule := range wrong.Rules {
		p.field([]string{"rules", ""}[min(i, 1)], "%s", describeRule(rule))
	}
	p.blank()
}
