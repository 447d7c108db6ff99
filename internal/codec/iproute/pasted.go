package iproute

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/routing"
)

// shortestWrap is the narrowest width at which a terminal is taken to have wrapped lines.
const shortestWrap = 40

var (
	// valueWords are followed by a value, and flagWords stand alone. No route starts with either.
	valueWords = strings.Fields("via dev proto scope src metric table pref weight mtu expires lookup fwmark iif oif lladdr")
	flagWords  = strings.Fields("onlink linkdown dead")

	routeStart = regexp.MustCompile(`(?i)^\s*((nexthop|cache|default|unicast|local|broadcast|anycast|multicast|blackhole|unreachable|prohibit|throw)(\s|$)|` +
		`[0-9a-f:.]+/\d+(\s|$)|[0-9a-f]*[:.][0-9a-f:.]+\s+(via|dev|nhid|encap|from|tos|proto|table)\s)`)
	numberedStart = regexp.MustCompile(`^\s*\d+:\s`)
	padding       = regexp.MustCompile(`(\S+) {5,}(\S+)`)
	// blanked is a value that somebody hid before posting.
	blanked = regexp.MustCompile(`(?i)\s(via|src)\s+(inet6?\s+)?(<[^>]*>|\[[^\]]*\]|\S*(\*|redacted|removed|hidden|\bx+\b|xx)\S*|[a-z](\.[a-z]){3})`)
)

// Mend undoes what terminals, mail and careful posters do to the text of a dump: it joins wrapped
// lines, and leaves out addresses that were blanked out, with a warning. It changes the lines in place.
func Mend(file textfile.File, kind Kind) (mended textfile.File, warnings []string) {
	if kind != Routes && kind != Rules && kind != Links && kind != Addresses {
		return file, nil
	}
	width, indented := 0, false
	for _, line := range file.Lines {
		if !strings.HasPrefix(line.Text, "$ ") {
			width, indented = max(width, len(line.Text)), indented || strings.HasPrefix(line.Text, "    link/")
		}
	}
	mended = file
	mended.Lines = file.Lines[:0]
	lastLength := 0
	for i, line := range file.Lines {
		full := lastLength == width && width >= shortestWrap
		lastLength = len(line.Text)
		if kind == Routes && !isPlainRoute(line.Text) {
			line.Text = padding.ReplaceAllStringFunc(line.Text, func(text string) string { return joinWords(strings.Fields(text)) })
			for _, m := range blanked.FindAllStringSubmatch(line.Text, -1) {
				if line.Text = strings.Replace(line.Text, m[0], "", 1); strings.EqualFold(m[1], "via") {
					warnings = append(warnings, fmt.Sprintf("%s:%d: the gateway is blanked out (%.40q), so the route is taken to lead to its link", file.Name, line.Number, m[3]))
				}
			}
		}
		if i > 0 {
			if last := &mended.Lines[len(mended.Lines)-1]; continues(kind, last.Text, line.Text, full, indented) {
				if !full {
					last.Text += " "
				}
				last.Text += line.Text
				continue
			}
		}
		mended.Lines = append(mended.Lines, line)
	}
	return mended, warnings
}

// isPlainRoute is a quick test for a line with no padding and nothing blanked out.
func isPlainRoute(text string) bool {
	for i := range len(text) {
		if c := text[i]; c == '<' || c == '[' || c == '*' || c|0x20 == 'x' && i > 0 && text[i-1] != 'e' {
			return strings.HasPrefix(text, "[") // JSON
		}
	}
	_, after, _ := strings.Cut(text, " via ")
	return !strings.Contains(text, "     ") && (after == "" || after[0] <= '9' || strings.HasPrefix(after, "fe80"))
}

// joinWords joins the words on both sides of a wrap, unless one of them shows that it fell between words.
func joinWords(words []string) string {
	whole := func(word string) bool { return slices.Contains(valueWords, word) || slices.Contains(flagWords, word) }
	if joined := words[0] + words[1]; whole(joined) || !whole(words[0]) && !whole(words[1]) && !routeStart.MatchString(words[0]+" ") {
		return joined
	}
	return words[0] + " " + words[1]
}

// continues reports whether next is the rest of an item. full says that the line before it fills the terminal.
func continues(kind Kind, item, next string, full, indented bool) bool {
	switch {
	case next == "" || item == "" || strings.IndexByte("$#>`[{\"}]", next[0]) >= 0 || strings.IndexByte("$#>`[{", item[0]) >= 0:
		return false
	case kind == Rules:
		return full && !numberedStart.MatchString(next) && ruleLine.MatchString(item)
	case kind != Routes: // what stands under a link is indented
		return indented && (full && !strings.HasPrefix(next, "  ") || 'a' <= next[0] && next[0] <= 'z') &&
			!numberedStart.MatchString(next) && (item[0] == ' ' || linkHeader.MatchString(item))
	}
	first, _, _ := strings.Cut(next, " ")
	last := strings.TrimRight(item, " ")
	last = last[strings.LastIndexByte(last, ' ')+1:]
	wantsMore := slices.Contains(valueWords, last) || slices.Contains(valueWords, first) || slices.Contains(flagWords, first)
	if !wantsMore && (!full || (strings.Contains(first, "/") || strings.Contains(next, " dev ")) && strings.Contains(item, " dev ")) || !routeStart.MatchString(item) {
		return false
	}
	lacksLink := strings.Contains(item, " via") && !strings.Contains(item, " dev ") && !strings.Contains(next, "via ")
	return wantsMore && !strings.Contains(next, " via ") || lacksLink || !routeStart.MatchString(next)
}

// InTable moves to a table the routes that name none, as ip prints those of a table that it was asked for.
func InTable(routes []routing.Route, table string) error {
	w := split(table)
	number, name := w.table()
	for i := range routes {
		if r := &routes[i]; r.Table == routing.TableMain {
			r.Table, r.TableName = number, name
		}
	}
	return w.err
}
