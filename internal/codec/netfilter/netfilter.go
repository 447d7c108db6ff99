// Package netfilter reads and writes the syntax of iptables, nft and ipset: their dumps and their
// commands. It lowers all of them to the rules and sets of package firewall.
//
// A malformed line is an error. A match or an action that is well formed and not known becomes an op
// that says so, and affects only the packets that reach it.
package netfilter

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/firewall"
)

// A CommandError says that a file holds a tool's error message in place of a dump. Read returns it
// within a *textfile.Error.
type CommandError struct{ Message string }

func (e *CommandError) Error() string { return "this is an error message, not a dump: " + e.Message }

var (
	toolError = regexp.MustCompile(`(?i)^(\S*(ip6?tables|ipset)\S* v[\d.]+.*: |Error: |Operation not permitted|modprobe: |netlink: |(\S+: )+.*not found$)`)
	signs     = []struct {
		tool firewall.Tool
		sign *regexp.Regexp
	}{
		{firewall.IPTables, regexp.MustCompile(`(?i)^\s*(\*(raw|mangle|nat|filter|security)$|-P [A-Z]+ (ACCEPT|DROP)|-[AN] \S+( -|$)|Chain \S+ \((policy|\d+ ref))`)},
		{firewall.NFT, regexp.MustCompile(`^\s*(table (\w+ )?\S+ \{|flush ruleset|\{\s*"nftables"|"nftables":)`)},
		{firewall.IPSet, regexp.MustCompile(`(?i)^\s*(create \S+ (hash|bitmap|list):|Name: \S+$)`)},
	}
	ipv6Sign = regexp.MustCompile(`ip6tables|-[sd] [\da-f]*:[\da-f:]*/\d|icmp6|ipv6-icmp`)
)

// titleLines is how far down a dump may begin.
const titleLines = 20

// start finds the first line of a dump, and the tool that printed it.
func start(lines []textfile.Line) (int, firewall.Tool) {
	for i, line := range lines[:min(len(lines), titleLines)] {
		for _, s := range signs {
			if s.sign.MatchString(line.Text) {
				return i - either(i > 0 && strings.TrimSpace(lines[max(i-1, 0)].Text) == "{", 1, 0), s.tool
			}
		}
	}
	return 0, ""
}

// Detect tells which tool printed a file, or returns "". It does not tell ip6tables from iptables.
func Detect(file textfile.File) firewall.Tool {
	_, tool := start(textfile.File{Lines: file.Lines[:min(len(file.Lines), 10*titleLines)]}.Unpaste().Lines)
	return tool
}

// A reader gathers a file's sections, with the numbers of their lines, and keeps the first error.
type reader struct {
	file     textfile.File
	sections []firewall.Section
	places   [][]int // for each section, its own line and then those of its Lines
	ipv6     bool
	err      error
}

func (r *reader) failf(line textfile.Line, format string, args ...any) {
	if r.err == nil {
		r.err = r.file.Errorf(line.Number, format, args...)
	}
}

func (r *reader) addSection(line textfile.Line, s firewall.Section) int {
	r.sections, r.places = append(r.sections, s), append(r.places, []int{line.Number})
	return len(r.sections) - 1
}

func (r *reader) addLine(section int, line textfile.Line, text string) {
	r.sections[section].Lines, r.places[section] = append(r.sections[section].Lines, text), append(r.places[section], line.Number)
}

// Read reads what a tool listed, saved or pasted. An empty file is an empty firewall. The rules of
// ip6tables are known as such even if the tool is given as iptables.
func Read(file textfile.File, tool firewall.Tool) (dump *firewall.Dump, warnings []string, err error) {
	r := &reader{file: file}
	lines := file.Unpaste().Lines
	first, _ := start(lines)
	for i, line := range lines[:min(len(lines), first+1)] {
		if toolError.MatchString(line.Text) {
			return nil, nil, file.Errorf(line.Number, "%w", &CommandError{line.Text})
		} else if i == 0 && first > 0 {
			warnings = append(warnings, fmt.Sprintf("%s:%d: ignored %.60q: taken for a title", file.Name, line.Number, line.Text))
		}
	}
	if r.read(lines[first:], tool); r.err != nil {
		return nil, nil, r.err
	}
	if tool == firewall.IPTables && (r.ipv6 || looksLikeIPv6(file.Lines)) {
		tool = firewall.IP6Tables
	}
	blanks, err := r.check(tool)
	return &firewall.Dump{Tools: []firewall.Tool{tool}, Sections: r.finish(tool), Lacks: lacks(file, tool)}, append(warnings, blanks...), err
}

// ReadOutput reads what a tool has just printed. The kernel holds those rules, so one that cannot be
// lowered is no error: it is unknown to the packets that reach it.
func ReadOutput(file textfile.File, tool firewall.Tool) ([]firewall.Section, error) {
	r := &reader{file: file}
	r.read(slices.DeleteFunc(file.Lines, func(line textfile.Line) bool {
		return strings.HasPrefix(line.Text, "#") || strings.TrimSpace(line.Text) == ""
	}), tool)
	return r.finish(tool), r.err
}

// finish returns the sections. The elements of a hash are listed in an order that changes with its size.
func (r *reader) finish(tool firewall.Tool) []firewall.Section {
	for i := range r.sections {
		s := &r.sections[i]
		if s.Tool = tool; tool == firewall.IPSet && strings.HasPrefix(s.Header, "hash:") {
			slices.Sort(s.Lines)
		}
	}
	return r.sections
}

func (r *reader) read(lines []textfile.Line, tool firewall.Tool) {
	switch {
	case len(lines) == 0:
	case tool == firewall.IPSet:
		r.readIPSets(lines)
	case tool == firewall.NFT && strings.HasPrefix(strings.TrimSpace(lines[0].Text), "{"):
		r.readJSON(lines)
	case tool == firewall.NFT:
		(&nftReader{reader: r}).read(lines)
	default:
		(&iptablesReader{reader: r}).read(lines)
	}
}

// looksLikeIPv6 goes by the comment or command above a dump, or else by its first address.
func looksLikeIPv6(lines []textfile.Line) bool {
	for _, line := range lines {
		text, _, _ := strings.Cut(line.Text, "--comment")
		if ipv6Sign.MatchString(text) {
			return true
		} else if strings.Contains(text, " -s ") || strings.Contains(text, " -d ") || strings.Contains(text, "iptables") {
			return false
		}
	}
	return false
}

// NotListed begins a comment that names a tool whose rules are there, and are missing from the dumps.
const NotListed = "# Not listed: "

// lacks reads the comments by which iptables-save says that it does not show everything.
func lacks(file textfile.File, tool firewall.Tool) (tools []firewall.Tool) {
	for _, line := range file.Lines {
		switch {
		case !strings.HasPrefix(line.Text, "#"):
		case strings.Contains(line.Text, "-legacy tables present"):
			tools = append(tools, either(tool.IsIPv6(), firewall.IP6TablesLegacy, firewall.IPTablesLegacy))
		case strings.HasPrefix(line.Text, NotListed):
			tools = append(tools, firewall.Tool(strings.TrimPrefix(line.Text, NotListed)))
		case strings.Contains(line.Text, "incompatible"):
			tools = append(tools, firewall.NFT)
		}
	}
	return slices.Compact(tools)
}

// check lowers every section, for the errors, and warns of addresses that were blanked out.
func (r *reader) check(tool firewall.Tool) (warnings []string, err error) {
	blanks, firstBlank, seen := 0, 0, map[firewall.ID]bool{}
	for i := range r.sections {
		s := &r.sections[i]
		if s.Tool = tool; seen[s.ID] {
			return nil, r.file.Errorf(r.places[i][0], "%s is listed twice", s.ID)
		}
		seen[s.ID] = true
		chain, set, err := Lower(s)
		if bad, ok := errors.AsType[*lineError](err); ok {
			return nil, r.file.Errorf(r.places[i][1+bad.line], "%w", bad.err)
		} else if err != nil {
			return nil, r.file.Errorf(r.places[i][0], "%w", err)
		}
		note := func(line int, why string) {
			if strings.HasPrefix(why, blankedOut) {
				blanks, firstBlank = blanks+1, either(blanks == 0, line, firstBlank)
			}
		}
		if set != nil {
			note(r.places[i][0], set.Unreadable)
		}
		for at := 0; chain != nil && at < len(chain.Rules); at++ {
			for _, op := range chain.Rules[at].Ops {
				note(r.places[i][1+at], op.Name)
			}
		}
	}
	if blanks > 0 {
		warnings = append(warnings, fmt.Sprintf("%s:%d: an address is blanked out (%d in all), so the fate of the packets that reach its rule is unknown", r.file.Name, firstBlank, blanks))
	}
	return warnings, nil
}

// A lineError is an error in one of a section's Lines.
type lineError struct {
	line int
	err  error
}

func (e *lineError) Error() string { return e.err.Error() }

// Lower returns the chain or the set that a section holds, or neither for any other kind. With an
// error it returns one in which what could not be read is unknown.
func Lower(s *firewall.Section) (chain *firewall.Chain, set *firewall.Set, err error) {
	switch {
	case s.Kind == firewall.KindChain:
		chain, err = lowerChain(s)
	case s.Tool == firewall.IPSet:
		set, err = lowerIPSet(s)
	case s.Kind == firewall.KindSet || s.Kind == firewall.KindMap:
		set, err = lowerNFTSet(s)
	}
	if err != nil && chain == nil {
		set = &firewall.Set{Unreadable: "the set " + s.Name + ": " + err.Error()}
	}
	return chain, set, err
}

func lowerChain(s *firewall.Section) (*firewall.Chain, error) {
	chain, first := either(s.Tool == firewall.NFT, nftChain, iptablesChain)(s)
	chain.Rules = make([]firewall.Rule, len(s.Lines))
	var ops []firewall.Op
	for i, line := range s.Lines {
		var err error
		if ops, err = lowerRule(s.ID, line, ops); err != nil {
			ops = []firewall.Op{{Verb: firewall.Unsupported, Name: "a rule: " + err.Error()}}
			if first == nil {
				first = &lineError{i, err}
			}
		}
		chain.Rules[i] = firewall.NewRule(ops)
	}
	return chain, first
}

func lowerRule(chain firewall.ID, line string, scratch []firewall.Op) ([]firewall.Op, error) {
	if chain.Tool == firewall.NFT {
		return lowerNFTRule(line, familyOf(chain.Table), scratch)
	}
	return lowerIPTablesRule(line, chain.Tool.IsIPv6(), scratch)
}
