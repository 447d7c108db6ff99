// Package iproute reads and writes the syntax of ip(8): its dumps, as text or JSON, and its commands.
// It also reads what bridge, tc, sysctl and ipvsadm print of the rest of a host's stack.
package iproute

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/routing"
)

// A Kind is the object of ip that a dump lists.
type Kind uint8

// The kinds of dump. A dump of addresses describes links too.
const (
	Unknown Kind = iota
	Routes
	Rules
	Addresses
	Neighbours
	Nexthops
	Links
	Sysctls    // sysctl -a
	Forwarding // bridge fdb
	VLANs      // bridge vlan
	Qdiscs     // tc qdisc
	Policies   // ip xfrm policy
	Services   // /proc/net/ip_vs, or ipvsadm -Ln
)

// A CommandError says that a file holds an error message of ip in place of a dump. Read returns it
// within a *textfile.Error.
type CommandError struct{ Message string }

func (e *CommandError) Error() string { return "this is an error from ip, not a dump: " + e.Message }

var (
	ipError = regexp.MustCompile(`^(Error: |Cannot |RTNETLINK answers|Object ".*" is unknown|Device ".*" does not|` +
		`setting the network namespace|mount of /sys failed|Dump terminated|(\S+: )*ip: .*not found)`)
	// An empty table does not exist, to the kernel.
	noTable = regexp.MustCompile(`^Error: ipv[46]: FIB table does not exist`)
	// A title is prose or a command: it has none of the words or signs that every item has.
	itemSign      = regexp.MustCompile(`(?i)(^|\s)(via|dev|lookup|nexthop\s+\S+\s+\S|nhid|blackhole|unreachable|prohibit|throw|from all|id \d+|inet6?|mtu)(\s|$)|^\s*(\d+:\s|\d+\.\d+\.\d+\.\d|[0-9a-f:]*::|default(\s|$)|\[)`)
	ruleLine      = regexp.MustCompile(`(?i)^\s*\d+:\s+(from|not)\s`)
	nexthopLine   = regexp.MustCompile(`(?i)^\s*id \d+\s`)
	neighbourLine = regexp.MustCompile(`(?i)\slladdr\s|\s(FAILED|INCOMPLETE)$|^\S+\s+\S+\s+([0-9a-f]{2}:){5}[0-9a-f]{2}$`)
	mplsLine      = regexp.MustCompile(`^\d+(\s+(as|via|dev|proto|nexthop)\s|$)`)
)

// Detect tells which command printed a file, from its first item.
func Detect(file textfile.File) Kind {
	lines := file.Unpaste().Lines
	if slices.ContainsFunc(lines[:min(len(lines), 3)], func(l textfile.Line) bool { return sysctlLine.MatchString(l.Text) }) {
		return Sysctls
	}
	if lines, _ = cutTitle(lines); len(lines) == 0 {
		return Unknown
	}
	first := lines[0].Text
	switch {
	case isJSON(lines):
		kind := Unknown
		_, _ = jsonItems(textfile.File{Lines: lines}.Text(), func(o object, _ int) { // Read reports any error
			if kind == Unknown {
				kind = o.kind()
			}
		})
		return kind
	case ruleLine.MatchString(first):
		return Rules
	case linkHeader.MatchString(first) || addressLine.MatchString(first) || briefLine.MatchString(first):
		if slices.ContainsFunc(lines, func(l textfile.Line) bool { return hasAddress(l.Text) }) {
			return Addresses
		}
		return Links
	case nexthopLine.MatchString(first):
		return Nexthops
	case neighbourLine.MatchString(first):
		return Neighbours
	}
	w := split(first)
	if w.destination(new(route)); w.err == nil {
		return Routes
	}
	return Unknown
}

func hasAddress(text string) bool {
	return slices.ContainsFunc(strings.Fields(text), func(word string) bool {
		_, err := parsePrefix(word)
		return err == nil && strings.Contains(word, "/")
	})
}

func isJSON(lines []textfile.Line) bool {
	return len(lines) > 0 && strings.HasPrefix(strings.TrimSpace(lines[0].Text), "[")
}

// cutTitle splits off the lines above a dump. Without an item below them they are no title.
func cutTitle(lines []textfile.Line) (rest, title []textfile.Line) {
	start := slices.IndexFunc(lines, func(l textfile.Line) bool {
		return itemSign.MatchString(l.Text) || briefLine.MatchString(l.Text) || ipError.MatchString(l.Text) ||
			neighbourLine.MatchString(l.Text) || mplsLine.MatchString(l.Text)
	})
	start = max(start, 0)
	return lines[start:], lines[:start]
}

// Read reads one command's output, as text or JSON, saved or pasted; or several outputs of one kind
// in a row. It fills only the lists of the dump that the command tells about. The family is that
// which the command was asked for, if that is known. The warnings name the lines that were left out.
func Read(file textfile.File, kind Kind, family Family) (dump routing.Dump, warnings []string, err error) {
	r := reader{file: file.Unpaste()}
	if kind >= Sysctls {
		dump = r.stack(kind)
		return dump, r.warnings, r.err
	}
	lines, title := cutTitle(r.file.Lines)
	if len(title) > 0 {
		r.warn(title[0], "taken for a title")
	}
	if lines, err = r.items(lines, kind); err != nil {
		return routing.Dump{}, nil, err
	}
	switch kind {
	case Routes:
		dump.Routes = r.routes(lines, family)
	case Rules:
		dump.Rules = settleRules(readEach(&r, lines, (*words).listedRule), family)
	case Nexthops:
		lines = slices.DeleteFunc(lines, func(l textfile.Line) bool { return continuesNexthop(l.Text) })
		dump.Nexthops = readEach(&r, lines, func(w *words) routing.Nexthop { return w.nexthop(family) })
	case Neighbours:
		dump.Neighbours = slices.DeleteFunc(readEach(&r, lines, (*words).neighbour), func(n routing.Neighbour) bool {
			return n.MAC == "" || n.Addr.IsMulticast() || n.Addr.IsUnspecified()
		})
	default:
		dump = r.links(lines, kind)
	}
	if r.err != nil {
		return routing.Dump{}, nil, r.err
	}
	return dump, r.warnings, nil
}

// A reader keeps a file's warnings and its first error.
type reader struct {
	file     textfile.File
	warnings []string
	err      error
}

func (r *reader) warn(line textfile.Line, why string) {
	r.warnings = append(r.warnings, fmt.Sprintf("%s:%d: ignored %.60q: %s", r.file.Name, line.Number, line.Text, why))
}

func (r *reader) check(line textfile.Line, err error) {
	if r.err == nil && err != nil {
		r.err = r.file.Errorf(line.Number, "%w", err)
	}
}

// items returns the lines of a dump as text, whether or not it is JSON.
func (r *reader) items(lines []textfile.Line, kind Kind) ([]textfile.Line, error) {
	items := lines[:0]
	for i := 0; i < len(lines); i++ {
		switch line := lines[i]; {
		case line.Text[0] <= '9' && !strings.Contains(line.Text, "ip: "): // far quicker than the patterns
			items = append(items, line)
		case strings.HasSuffix(line.Text, "Peer netns reference is invalid."): // of a stale name in /run/netns, not of the dump
		case noTable.MatchString(line.Text):
			if i+1 < len(lines) && lines[i+1].Text == "Dump terminated" {
				i++
			}
		case !ipError.MatchString(line.Text):
			items = append(items, line)
		case len(items) == 0:
			return nil, r.file.Errorf(line.Number, "%w", &CommandError{line.Text})
		default:
			return nil, r.file.Errorf(line.Number, "ip failed here, so the dump is not whole: %s", line.Text)
		}
	}
	if !isJSON(items) {
		return items, nil
	}
	return r.jsonLines(items, kind)
}

func (r *reader) jsonLines(lines []textfile.Line, kind Kind) ([]textfile.Line, error) {
	var items []textfile.Line
	at, end := 0, len(lines[0].Text)+1
	numberAt := func(offset int) int { // offsets only rise
		for offset > end && at+1 < len(lines) {
			at++
			end += len(lines[at].Text) + 1
		}
		return lines[at].Number
	}
	offset, err := jsonItems(textfile.File{Lines: lines}.Text(), func(o object, offset int) {
		for _, text := range o.lines(kind) {
			items = append(items, textfile.Line{Number: numberAt(offset), Text: text})
		}
	})
	if err != nil {
		return nil, r.file.Errorf(numberAt(offset), "%w", err)
	}
	return items, nil
}

func readEach[T any](r *reader, lines []textfile.Line, read func(*words) T) []T {
	items := make([]T, 0, len(lines))
	for _, line := range lines {
		w := split(line.Text)
		items = append(items, read(w))
		if r.check(line, w.err); r.err != nil {
			break
		}
	}
	return items
}

// listedRule takes a line of "ip rule", which always has a priority and an action.
func (w *words) listedRule() rule {
	r := w.rule()
	if !r.hasPriority {
		w.failf(`the rule has no priority, as in "100: from all lookup main"`)
	}
	if r.Action == routing.RuleLookup && r.Table == 0 && !r.L3mdev {
		w.failf("the rule has no action")
	}
	return r
}

func continuesNexthop(text string) bool { return split(text).accept("stats:", "hw_stats") }

func (r *reader) links(lines []textfile.Line, kind Kind) routing.Dump {
	var l linkReader
	for _, line := range lines {
		for part := range strings.SplitSeq(line.Text, `\`) {
			if r.err == nil {
				r.check(line, l.line(part))
			}
		}
	}
	l.settle()
	dump := routing.Dump{Links: l.links, Addresses: l.addresses}
	if kind == Addresses && dump.Addresses == nil {
		dump.Addresses = []routing.Address{}
	}
	// "ip -4 address" leaves out the links with no address, and the line under each header.
	dump.SomeLinks = len(l.links) > 0 && kind == Addresses && !slices.ContainsFunc(l.links, func(l routing.Link) bool { return l.MAC != "" })
	return dump
}
