package dumps

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store/payload"
)

// tailed ends the name of a file of which sos kept only the end.
const tailed = ".tailed"

// whyPartial says why a dump may lack any of its lines, or returns "".
func (d *dumpFile) whyPartial() string {
	switch {
	case d.tailed:
		return "sos kept only the tail of the dump"
	case d.selector != "" || d.command.Pipes != nil && !d.command.Selection(len(d.text.Lines)-1).All():
		return fmt.Sprintf("%.100q shows only a part", d.command.Text)
	}
	return ""
}

// steers reports whether a dump is of routes or rules, of which any packet may need any.
func (d *dumpFile) steers() bool { return d.object == iproute.Routes || d.object == iproute.Rules }

// dropParts leaves out the dumps of which a part is of no use, and those that a whole one repeats.
func (n *node) dropParts() {
	whole := func(object iproute.Kind) bool {
		return slices.ContainsFunc(n.files, func(d dumpFile) bool {
			return d.object == object && d.whyPartial() == "" && (d.table == "" || d.table == "main" || d.table == "254")
		})
	}
	hasMain, hasRules := whole(iproute.Routes), whole(iproute.Rules)
	n.files = slices.DeleteFunc(n.files, func(d dumpFile) bool {
		why := d.whyPartial()
		switch repeated := d.object == iproute.Routes && hasMain && d.table == "" || d.object == iproute.Rules && hasRules; {
		case d.object == iproute.Routes && why == "" && !hasMain:
			n.router.Partial = fmt.Sprintf("only its table %s was dumped; give \"ip route show table all\"", d.table)
			return false
		case why == "" || d.kind == flows || d.kind == groups || d.selector != "" && d.listsLinks() || d.steers() && !repeated:
			return false
		}
		n.warnf("%s: ignored: %s", d.place(), why)
		return true
	})
}

// withoutHoles takes out the lines that only stand for routes or rules. It also says why some are missing.
func (d *dumpFile) withoutHoles(text textfile.File) (_ textfile.File, why string) {
	if !d.steers() {
		return text, ""
	}
	if why = d.whyPartial(); d.tailed && len(text.Lines) > 0 {
		text.Lines = text.Lines[1:]
		for len(text.Lines) > 0 && strings.HasPrefix(text.Lines[0].Text, "\t") {
			text.Lines = text.Lines[1:]
		}
	}
	text.Lines = slices.DeleteFunc(text.Lines, func(line textfile.Line) bool {
		hole := len(line.Text) < 70 && !strings.Contains(line.Text, "/") && !strings.Contains(line.Text, " dev ") && elision.MatchString(textfile.Bare(line.Text))
		if hole {
			why = cmp.Or(why, fmt.Sprintf("lines are left out at line %d", line.Number))
		}
		return hole
	})
	return text, why
}

// A flowDump is the flows that one command printed.
type flowDump struct {
	ofctl.Dump[ofctl.Flow]
	from dumpFile
	// reason, if not empty, says why flows may be missing from the tables that incomplete marks.
	reason     string
	incomplete [256]bool
}

// lack notes that flows may be missing from the tables that pass a test.
func (f *flowDump) lack(reason string, from func(table int) bool) {
	for table := range f.incomplete {
		if from(table) {
			f.incomplete[table], f.reason = true, cmp.Or(f.reason, reason)
		}
	}
}

func everyTable(int) bool { return true }

// lackAt notes that lines are missing at a line's place. A switch lists its tables in order, so the
// tables before and after that place are whole.
func (f *flowDump) lackAt(line int, reason string) {
	first, last := 0, len(f.incomplete)
	sorted := !strings.Contains(f.from.command.Text, "sort") && slices.IsSortedFunc(f.Items, func(a, b ofctl.Flow) int { return cmp.Compare(a.Table, b.Table) })
	if i, _ := slices.BinarySearch(f.Lines, line); sorted && !slices.Contains(f.Lines, 0) {
		if i > 0 {
			first = int(f.Items[i-1].Table)
		}
		if i < len(f.Items) {
			last = int(f.Items[i].Table)
		}
	}
	f.lack(reason, func(table int) bool { return first <= table && table <= last })
}

func (f *flowDump) wholeTables() (whole []int) {
	for table, incomplete := range f.incomplete {
		if !incomplete {
			whole = append(whole, table)
		}
	}
	return whole
}

// A hole is a place where lines of a dump are missing.
type hole struct {
	line   int
	reason string
}

const atEnd = 1 << 30

var (
	// elision is what people write in place of the lines that they leave out, and what pagers leave.
	elision = regexp.MustCompile(`(?i)^[\[(<{ -]*(\.{2,}|…|(\. ){2,}\.?|snip+(ed)?|.{0,30}\b(truncated|omitted)\b.{0,30})[\])>}. -]*$`)
	// blanked is a value that somebody hid before posting.
	blanked = regexp.MustCompile(`(?i)[=:](<[a-z _-]+>|\[?redacted\]?|[0-9a-f.:]*(\*+|\bx{1,3}\b)[0-9a-fx*.:/]*)([ ,)-]|$)`)
	// padding is what some terminals make of a wrap. ovs-ofctl never prints two spaces in a row.
	padding      = regexp.MustCompile(` {2,}`)
	betweenWords = regexp.MustCompile(`(_flow_rem|_overlap|_counts|,) {2,}| {2,}(actions=)`)
)

// mendFlows joins padded lines, and takes out those that only stand for flows.
func mendFlows(text textfile.File, tailed bool) (_ textfile.File, holes []hole) {
	kept := text.Lines[:0]
	for i, line := range text.Lines {
		flow := textfile.TrimIndent(line.Text)
		printed, reason := strings.Contains(flow, "n_packets="), ""
		if printed && strings.Contains(flow, "  ") {
			line.Text = padding.ReplaceAllString(betweenWords.ReplaceAllString(flow, "$1 $2"), "")
		}
		switch {
		case i == 0 && tailed:
			continue
		case strings.HasSuffix(flow, " actions=") && printed && i == len(text.Lines)-1:
			reason = "the dump is cut at line %d"
		case i == 0 && startsMidway(text.Lines):
			reason = "the dump starts in the middle of line %d"
		case !strings.Contains(flow, "=") && elision.MatchString(flow):
			reason = "lines are left out at line %d"
		case mayBeBlanked(flow) && blanked.MatchString(flow):
			reason = "a value is blanked out at line %d"
		default:
			kept = append(kept, line)
			continue
		}
		holes = append(holes, hole{line.Number, fmt.Sprintf(reason, line.Number)})
	}
	text.Lines = kept
	return text, holes
}

func mayBeBlanked(flow string) bool {
	return strings.ContainsAny(flow, "<*X") || strings.Contains(flow, ".x") || strings.Contains(flow, "xx:") || strings.Contains(flow, "REDACTED")
}

// startsMidway reports whether the first line is only the end of a flow that a switch printed.
func startsMidway(lines []textfile.Line) bool {
	whole := func(line textfile.Line) bool {
		return strings.Contains(line.Text, "cookie=") && strings.Contains(line.Text, "duration=")
	}
	return len(lines) > 2 && strings.Contains(lines[0].Text, "actions=") && !strings.Contains(lines[0].Text, "cookie=") && whole(lines[1]) && whole(lines[2])
}

// readFlows reads a dump, and works out which tables it shows whole.
func (n *node) readFlows(d dumpFile) (*flowDump, error) {
	f := &flowDump{from: d}
	text, holes := mendFlows(d.text.Unpaste(), d.tailed)
	var err error
	f.Dump, err = n.parseFlows(text)
	if e, ok := errors.AsType[*textfile.Error](err); ok && isCutAt(text, e.Line) {
		text.Lines, holes = text.Lines[:len(text.Lines)-1], append(holes, hole{atEnd, fmt.Sprintf("the dump is cut at line %d (%v)", e.Line, e.Err)})
		f.Dump, err = n.parseFlows(text)
	}
	if err != nil {
		return nil, err
	}
	if d.isBlank() && !d.finished {
		f.lack("the dump is empty, as an ovs-ofctl that failed leaves it", everyTable)
	}
	f.noteCommand(n.names)
	if d.tailed {
		f.lackAt(0, d.whyPartial())
	}
	if f.Partial {
		f.lackAt(atEnd, "the last header of the dump announces more, and no more follows")
	}
	for _, h := range holes {
		f.lackAt(h.line, h.reason)
	}
	return f, nil
}

// isCutAt reports whether a line is the last of a dump that a switch printed, and lacks its end.
func isCutAt(text textfile.File, line int) bool {
	last := len(text.Lines) - 1
	return text.Unended && last > 0 && text.Lines[last].Number == line &&
		(strings.Contains(text.Lines[last-1].Text, "duration=") || strings.Contains(text.Lines[last-1].Text, "ST_FLOW")) &&
		(strings.HasPrefix(textfile.TrimIndent(text.Lines[last].Text), "cookie=") || strings.HasPrefix("cookie=", textfile.TrimIndent(text.Lines[last].Text)))
}

// isBlank reports whether the file holds nothing but its command, not even a comment.
func (d *dumpFile) isBlank() bool {
	return !slices.ContainsFunc(d.text.Lines, func(l textfile.Line) bool {
		return !strings.HasPrefix(l.Text, "$ ") && !strings.HasPrefix(l.Text, "```") && textfile.Bare(l.Text) != ""
	})
}

func (n *node) parseFlows(text textfile.File) (ofctl.Dump[ofctl.Flow], error) {
	dump, err := ofctl.ReadFlows(text, nil) // the quicker way, for a dump with numbers throughout
	if err != nil {
		n.borrowPorts()
		return ofctl.ReadFlows(text, n.names)
	}
	return dump, nil
}

// noteCommand notes what the command's own filter and its pipes left out.
func (f *flowDump) noteCommand(names *ofctl.Names) {
	d := &f.from
	reason := d.whyPartial()
	if d.selector != "" {
		only := -1
		if value, ok := strings.CutPrefix(d.selector, "table="); ok {
			if number, err := strconv.Atoi(value); err == nil {
				only = number
			}
			for number, name := range names.MadeUpTables {
				if name == value {
					only = int(number)
				}
			}
		}
		f.lack(reason, func(table int) bool { return table != only })
	}
	s := d.command.Selection(len(d.text.Lines) - 1)
	for _, pattern := range s.Patterns {
		f.lack(reason, func(table int) bool { return !pattern.MatchString(fmt.Sprintf(" table=%d, ", table)) })
	}
	if s.Other {
		f.lack(reason, everyTable)
	}
	if s.Tail {
		f.lackAt(0, reason)
	}
	if s.Head {
		f.lackAt(atEnd, reason)
	}
}

// loadFlows takes each table from the best dump that shows it whole. The best has the most whole
// tables, and then the latest OpenFlow version, since each version can say all that the earlier ones can.
func (n *node) loadFlows() error {
	var dumps []*flowDump
	for _, d := range n.files {
		if d.kind != flows {
			continue
		}
		f, err := n.readFlows(d)
		if _, failed := errors.AsType[*ofctl.CommandError](err); failed && (n.canLack(d) || n.count(flows) > 1) {
			n.warnf("%v", err)
		} else if err != nil {
			return err
		} else {
			dumps = append(dumps, f)
		}
	}
	if dumps == nil {
		return nil
	}
	slices.SortStableFunc(dumps, func(a, b *flowDump) int {
		return cmp.Or(len(b.wholeTables())-len(a.wholeTables()), cmp.Compare(b.Version, a.Version), len(b.Items)-len(a.Items))
	})
	best := dumps[0]
	for _, other := range dumps[1:] {
		if !best.borrow(other) && !n.folder.tolerant {
			n.warnf("%s: ignored in favour of %s", other.from.place(), best.from.place())
		}
	}
	n.holdFlows(best)
	return nil
}

// borrow takes the tables that only the other dump shows whole, and reports whether there were any.
func (f *flowDump) borrow(other *flowDump) bool {
	taken := func(table int) bool { return f.incomplete[table] && !other.incomplete[table] }
	if !slices.ContainsFunc(other.wholeTables(), taken) {
		return false
	}
	f.Items = slices.DeleteFunc(f.Items, func(flow ofctl.Flow) bool { return taken(int(flow.Table)) })
	f.Items = append(f.Items, slices.DeleteFunc(other.Items, func(flow ofctl.Flow) bool { return !taken(int(flow.Table)) })...)
	for _, table := range other.wholeTables() {
		f.incomplete[table] = false
	}
	return true
}

func (n *node) holdFlows(f *flowDump) {
	b := n.bridge
	b.Flows = make([]model.HeldRule, len(f.Items))
	for i := range b.Flows {
		b.Flows[i] = model.HeldRule{Rule: f.Items[i].Rule, Age: -1}
	}
	b.OpenFlow10 = f.Version == 1 || f.Version == 0 && f.from.openFlow10
	if _, err := strconv.ParseUint(f.from.datapathID, 16, 64); err == nil {
		b.DatapathID = f.from.datapathID
	}
	if slices.Contains(f.incomplete[:], true) {
		b.Partial = &payload.Partial{Reason: f.reason, Whole: f.wholeTables()}
		n.warnf("%s: flows of %s are missing: %s", f.from.path, n.local, f.reason)
	}
}

// place names the file, and the line of the command if there is one.
func (d *dumpFile) place() string {
	if d.command.Line == 0 {
		return d.path
	}
	return fmt.Sprint(d.path, ":", d.command.Line)
}
