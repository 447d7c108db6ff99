package netfilter

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/med/med/internal/packet/firewall"
)

// Format returns the lines that a tool would list for its sections, and can load again.
func Format(tool firewall.Tool, sections []firewall.Section) (lines []string) {
	var tables []string
	within := map[string][]*firewall.Section{}
	for i := range sections {
		if s := &sections[i]; s.Tool == tool {
			if within[s.Table] == nil {
				tables = append(tables, s.Table)
			}
			within[s.Table] = append(within[s.Table], s)
		}
	}
	for _, table := range tables {
		switch tool {
		case firewall.NFT:
			lines = appendNFTTable(lines, table, within[table])
		case firewall.IPSet:
			lines = appendIPSets(lines, within[table])
		default:
			lines = append(lines, "*"+table)
			for _, s := range within[table] {
				lines = append(lines, ":"+s.Name+" "+either(s.Header == "", "-", s.Header)+" [0:0]")
			}
			for _, s := range within[table] {
				for _, line := range s.Lines {
					lines = append(lines, join("-A", s.Name, line))
				}
			}
			lines = append(lines, "COMMIT")
		}
	}
	return lines
}

// FormatReload returns the lines with which a tool replaces what it holds of some sections by others.
// Each table is replaced in one transaction. Ipsets that are gone stay, as rules may yet name them.
func FormatReload(tool firewall.Tool, before, after []firewall.Section) (lines []string) {
	wanted := map[firewall.ID]bool{}
	for _, s := range after {
		wanted[s.ID] = true
	}
	for _, s := range before {
		switch {
		case s.Tool != tool:
		case tool == firewall.NFT && s.Kind == firewall.KindTable:
			lines = append(lines, "add table "+s.Table, "delete table "+s.Table)
		case tool == firewall.IPSet:
			lines = append(lines, "flush "+s.Name)
		case tool != firewall.NFT && s.Header != "" && !wanted[s.ID]:
			after = append(slices.Clip(after), firewall.Section{ID: s.ID, Header: "ACCEPT"})
		}
	}
	return append(lines, Format(tool, after)...)
}

// unloadable matches what a tool would refuse, or would take as an order to read a file, run a program
// or change the machine outside the namespace. iptables takes any prefix of --modprobe, and -M among
// other short options.
var unloadable = map[firewall.Tool]*regexp.Regexp{
	firewall.NFT:      regexp.MustCompile(`\b(include|define|redefine)\b|\bxt (match|target)|#|[xX]{2}:[xX]{2}`),
	firewall.IPSet:    regexp.MustCompile(`(^|\s)-`),
	firewall.IPTables: regexp.MustCompile(`(^|\s)(-[^-\s]*M|--m(od?)?([=\s]|$)|--modp|--object-pinned|--listed-as|(LED|IDLETIMER)(\s|$))|[xX]{2}:[xX]{2}`),
}

// Loadable reports whether a rule, an element or a header from a trace may be handed to its tool.
func Loadable(tool firewall.Tool, text string) bool {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return false
	}
	if tool == firewall.NFT {
		var outside strings.Builder
		for i, part := range strings.Split(text, `"`) {
			outside.WriteString(either(i%2 == 0, part, " "))
		}
		return strings.Count(text, `"`)%2 == 0 && !unloadable[tool].MatchString(outside.String())
	}
	return !cmp.Or(unloadable[tool], unloadable[firewall.IPTables]).MatchString(unquote.Replace(text))
}

var unquote = strings.NewReplacer(`"`, "", `\`, "")

func appendIPSets(lines []string, sets []*firewall.Section) []string {
	for _, s := range sets { // a list may name a set that comes later
		lines = append(lines, join("create", s.Name, s.Header))
	}
	for _, s := range sets {
		for _, line := range s.Lines {
			lines = append(lines, join("add", s.Name, line))
		}
	}
	return lines
}

func appendNFTTable(lines []string, table string, sections []*firewall.Section) []string {
	lines = append(lines, "table "+table+" {")
	// A rule can name only the sets above it.
	slices.SortStableFunc(sections, func(a, b *firewall.Section) int {
		return either(a.Kind == firewall.KindChain, 1, 0) - either(b.Kind == firewall.KindChain, 1, 0)
	})
	for _, s := range sections {
		if s.Kind == firewall.KindTable {
			if s.Header != "" {
				lines = append(lines, "\t"+s.Header)
			}
			continue
		}
		lines = append(lines, "\t"+s.Kind+" "+s.Name+" {")
		if s.Header != "" {
			lines = append(lines, "\t\t"+s.Header)
		}
		if s.Kind != firewall.KindChain && len(s.Lines) > 0 {
			lines = append(lines, "\t\telements = { "+strings.Join(s.Lines, ", ")+" }")
		}
		for _, line := range either(s.Kind == firewall.KindChain, s.Lines, nil) {
			lines = append(lines, "\t\t"+line)
		}
		lines = append(lines, "\t}")
	}
	return append(lines, "}")
}

// command begins a command of iptables for a chain's table.
func command(id firewall.ID) string {
	return string(id.Tool) + either(id.Table == "filter", "", " -t "+id.Table)
}

// FormatLine writes a rule or an element with its table and chain or set, in its tool's syntax.
func FormatLine(id firewall.ID, line string) string {
	switch {
	case id.Tool == firewall.IPSet:
		return join("ipset add", id.Name, line)
	case id.Tool != firewall.NFT:
		return join(string(id.Tool), "-t", id.Table, "-A", id.Name, line)
	case id.Kind == firewall.KindChain:
		return join("nft add rule", id.Table, id.Name, line)
	}
	return join("nft add element", id.Table, id.Name, "{", line, "}")
}

// FormatHeader writes the command that declares a section, or sets its policy.
func FormatHeader(id firewall.ID, header string) string {
	switch id.Tool {
	case firewall.IPSet:
		return join("ipset create", id.Name, header)
	case firewall.NFT:
		return join("nft add", id.Kind, id.Table, id.Name, either(header == "", "", "{ "+header+" }"))
	}
	return join(string(id.Tool), "-t", id.Table, either(header == "", "-N", "-P"), id.Name, header)
}

// FormatChange writes a change as commands. nft deletes a rule by a handle, which is not kept, so
// there the rule stands in its place.
func FormatChange(c *firewall.Change) (lines []string) {
	if c.Command != "" {
		return []string{c.Command}
	}
	for i := range c.Edits {
		e := &c.Edits[i]
		if e.Declares && (e.Header != "ACCEPT" || e.At+len(e.Removed) > 0 || len(c.Edits) == 1) {
			lines = append(lines, FormatHeader(e.ID, e.Header))
		}
		gone, come := e.Differences()
		for _, at := range gone {
			lines = append(lines, formatRemoval(e.ID, e.Removed[at]))
		}
		for _, at := range come {
			line := FormatLine(e.ID, e.Added[at])
			if e.Tool != firewall.NFT && e.Tool != firewall.IPSet {
				line = join(command(e.ID), "-I", e.Name, strconv.Itoa(e.At+at+1), e.Added[at])
			}
			lines = append(lines, line)
		}
		if e.Deletes {
			lines = append(lines, formatDeletion(e.ID))
		}
	}
	return lines
}

func formatRemoval(id firewall.ID, line string) string {
	switch id.Tool {
	case firewall.IPSet:
		return join("ipset del", id.Name, line)
	case firewall.NFT:
		return strings.Replace(FormatLine(id, line), "add", "delete", 1)
	}
	return join(command(id), "-D", id.Name, line)
}

func formatDeletion(id firewall.ID) string {
	switch id.Tool {
	case firewall.IPSet:
		return "ipset destroy " + id.Name
	case firewall.NFT:
		return join("nft delete", id.Kind, id.Table, id.Name)
	}
	return join(command(id), "-X", id.Name)
}

// Summarise puts a change on one line. Declarations give way to the rules and elements.
func Summarise(c *firewall.Change) string {
	const most = 3
	lines := FormatChange(c)
	if len(lines) > most {
		content := *c
		content.Edits = slices.Clone(c.Edits)
		for i := range content.Edits {
			content.Edits[i].Declares = content.Edits[i].Declares && strings.Contains(strings.ToLower(content.Edits[i].Header), "drop")
		}
		shown := FormatChange(&content)
		shown = either(len(shown) > 0, shown, lines)
		shown = shown[:min(most, len(shown))]
		lines = append(shown, fmt.Sprintf("and %d more", len(lines)-len(shown)))
	}
	if c.Transactions > 1 {
		lines = append(lines, fmt.Sprintf("(%d transactions, too close together to list apart)", c.Transactions))
	}
	return strings.Join(lines, "; ")
}
