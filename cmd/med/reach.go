package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/phrase"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/reach"
	"github.com/med/med/internal/verdict/trace"
)

type reachFlags struct {
	sourceFlags
	timeFlags
	json *bool
}

func newReachCommand() *cobra.Command {
	var f reachFlags
	cmd := &cobra.Command{
		Use:     "reach SOURCE [FROM [TO [SERVICE]]]",
		Short:   "Say whether a connection works, both ways, and if not, why not",
		GroupID: groupAsk,
		Long: `Reach follows the first packet of a connection to the host that has its address, or to each
backend that NAT gives it, and then the reply, which meets the sessions that the first packet made.
The connection works if both get through for every choice, and works partly if they do for some.
With --since or --until it shows each time that the answer changed. Without TO it shows who reaches
whom, with like hosts grouped.

FROM and TO are a host's name, an address, a router or "outside". An address that no host has stands
outside. SERVICE is tcp/443, udp/53, tcp, icmp or a match; without it, every service is asked about.

Exit status: 0 it works, 1 it fails or works partly, 2 an error, 3 unknown. Over a span it is that
of the worst answer. Without TO it is 3 if something is unknown, and otherwise 0.

` + sourceHelp + "\n" + timeHelp,
		Example: `  med reach net.med web1 db tcp/5432 --at 15:20:17
  med reach net.med web1 db tcp/5432 --since start
  med reach dumps/ outside 203.0.113.101 tcp/443
  med reach dumps/`,
		Args: wantArgs(1, 4),
		RunE: f.run,
	}
	f.register(cmd)
	f.registerAt(cmd)
	f.registerSpan(cmd)
	f.registerOrder(cmd)
	f.json = jsonFlag(cmd)
	flowsFlag(cmd)
	cmd.Flags().Lookup("flows").Usage = "show every flow and route that the packets meet"
	return cmd
}

func (f *reachFlags) run(cmd *cobra.Command, args []string) error {
	args = append(args, "", "", "")
	q := reach.Question{From: args[1], To: args[2], Service: args[3]}
	if f.spanGiven() && (q.To == "" || f.imagined()) {
		return errors.New(`--since and --until need FROM and TO, and take neither --order nor --apply; "med check" tells who lost what over a span`)
	}
	source, err := f.open(cmd, args[0])
	if err != nil {
		return err
	}
	defer source.Close()
	if f.spanGiven() {
		return f.history(cmd, source, q)
	}
	state, err := f.state(cmd, source)
	if err != nil {
		return err
	}
	if q.To == "" {
		matrix, err := reach.Survey(cmd.Context(), state, q.From)
		if err != nil {
			return err
		}
		var status error
		if slices.ContainsFunc(matrix.Connections, func(c verdict.Impact) bool { return c.Result == verdict.Undecided }) {
			status = exitUnknown
		}
		return cmp.Or(f.show(cmd, matrix, func(p *printer) { p.matrix(matrix, q.From) }), status)
	}
	answer, err := reach.Ask(cmd.Context(), state, q)
	if err != nil {
		return err
	}
	return cmp.Or(f.show(cmd, answer, func(p *printer) { p.answer(q, answer) }), statusOfResult(answer.Result))
}

func (f *reachFlags) show(cmd *cobra.Command, value any, text func(*printer)) error {
	if *f.json {
		return printJSON(cmd, value)
	}
	p := newPrinter(cmd)
	text(p)
	return p.Flush()
}

func (f *reachFlags) history(cmd *cobra.Command, source *load.Source, q reach.Question) error {
	since, until, err := f.span(source)
	if err != nil {
		return err
	}
	periods, err := reach.History(cmd.Context(), source.Recording, q, since, until)
	if err != nil {
		return err
	}
	var worst error
	for _, period := range periods {
		if status := statusOfResult(period.Result); worst == nil || errors.Is(status, exitFindings) {
			worst = status
		}
	}
	last := periods[len(periods)-1].Answer
	value := struct {
		reach.Answer
		Changes []reach.Period `json:"changes"`
	}{last, periods}
	return cmp.Or(f.show(cmd, value, func(p *printer) {
		p.dated = phrase.SpansDays(source.Start, source.End)
		p.answers(q, periods)
		p.notes(last.Notes)
	}), worst)
}

func statusOfResult(result verdict.Result) error {
	switch result {
	case verdict.Works:
		return nil
	case verdict.Undecided:
		return exitUnknown
	}
	return exitFindings
}

var resultColours = map[verdict.Result]colour{verdict.Works: green, verdict.Partly: red, verdict.Fails: red, verdict.Undecided: yellow}

func (p *printer) answer(q reach.Question, a reach.Answer) {
	p.line(0, resultColours[a.Result], "%s", phrase.Answer(q, a))
	p.field("why", "%s", a.Reason)
	if a.Rule != nil {
		p.field("rule", "%s: %s", a.Rule.Node, cmp.Or(a.Rule.Logical, describeRule(a.Rule.Rule)))
	}
	if a.Instead != nil {
		p.field("not by", "%s: %s", a.Instead.Node, cmp.Or(a.Instead.Logical, describeRule(a.Instead.Rule)))
		p.field("", "as %s", a.Instead.Why)
	}
	if a.Packet != "" {
		p.field("packet", "%s %s", a.Node, a.Packet)
	}
	p.legs("The first packet:", a.Forward)
	p.legs("The reply:", a.Reply)
	p.notes(a.Notes)
}

// legs prints the paths of one packet, those that reach someone first.
func (p *printer) legs(title string, paths []trace.Path) {
	if len(paths) == 0 {
		return
	}
	p.blank()
	p.line(0, bold, "%s", title)
	astray := func(path trace.Path) bool { return !strings.HasPrefix(path.Reason, "reached ") }
	paths = slices.Concat(slices.DeleteFunc(slices.Clone(paths), astray), slices.DeleteFunc(slices.Clone(paths), func(path trace.Path) bool { return !astray(path) }))
	if p.flows {
		p.paths(paths)
		return
	}
	p.logicalWay(paths[0].Logical)
	for _, path := range paths[:min(len(paths), maxPathsInFull)] {
		p.way(1, path)
	}
	if more := len(paths) - maxPathsInFull; more > 0 {
		p.line(1, dim, "and %s; --json lists them", plural(more, "more path", "more paths"))
	}
}

func (p *printer) answers(q reach.Question, periods []reach.Period) {
	for i, period := range periods {
		lasted := ""
		if i+1 < len(periods) {
			lasted = ", for " + formatDuration(periods[i+1].From.Sub(period.From))
		}
		p.line(0, resultColours[period.Result], "%s  %s%s", p.clock(period.From), phrase.Answer(q, period.Answer), lasted)
		if period.Result != verdict.Works {
			p.field("why", "%s", period.Reason)
		}
		if period.Cause != nil {
			p.cause(*period.Cause)
		}
	}
}

// maxGroups is how many groups of connections are printed.
const maxGroups = 40

func (p *printer) matrix(m reach.Matrix, from string) {
	name := func(hosts []string) string {
		if len(m.Hosts) > 2 && !slices.ContainsFunc(m.Hosts, func(host string) bool {
			_, found := slices.BinarySearchFunc(hosts, host, playback.CompareNames)
			return !found
		}) {
			return strings.Join(append([]string{fmt.Sprintf("all %d hosts", len(m.Hosts))}, without(hosts, m.Hosts)...), ", ")
		}
		return phrase.Hosts(hosts)
	}
	for i, c := range m.Connections {
		if i == maxGroups {
			p.line(0, dim, "and %d more groups; --json lists them", len(m.Connections)-i)
			break
		}
		p.line(0, resultColours[c.Result], "%-7s %s → %s%s", c.Result, name(c.From), name(c.To), phrase.OnServices(c.Services))
	}
	if len(m.Unreached) > 0 {
		p.line(0, red, "%-7s %s → %s", verdict.Fails, cmp.Or(from, "anyone"), name(m.Unreached))
	}
	p.blank()
	p.line(0, bold, "%s. A connection that is not listed fails.", plural(len(m.Hosts), "host", "hosts"))
	p.notes(m.Notes)
}

// without returns the names that are not among the hosts, which are in order.
func without(names, hosts []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearchFunc(hosts, name, playback.CompareNames)
		return found
	})
}
