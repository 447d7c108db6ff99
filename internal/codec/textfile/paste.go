package textfile

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// Unpaste undoes what mail, chat, web pages and terminals do to a command's output. It is Unquote,
// and it also removes line numbers where every line has one. Lines keep their place in the file as
// their Number, and their own indentation.
func (f File) Unpaste() File {
	f = f.Unquote()
	if !numbered(f.Lines) {
		return f
	}
	for i, line := range f.Lines {
		_, f.Lines[i].Text = CutLineNumber(line.Text)
	}
	return f.Unquote()
}

// Unquote removes ">" quoting, colour codes, typographic spaces and quotes, and trailing space. It
// leaves out blank lines, code fences, shell prompts with their commands, and "#" comment lines.
func (f File) Unquote() File {
	kept := make([]Line, 0, len(f.Lines))
	text, levels := "", 0
	for _, line := range f.Lines {
		if undecorated(line.Text) {
			text, levels, kept = line.Text, 0, append(kept, line)
			continue
		}
		// Where a line was wrapped in the middle of "->", that ">" is no quoting.
		if !strings.HasSuffix(text, "-") || strings.HasSuffix(text, "--") {
			levels = math.MaxInt
		}
		text, levels = cutQuoting(Untypeset(line.Text), levels)
		text = strings.TrimRight(text, " \t\f\x1a")
		if !decoration(TrimIndent(text)) {
			kept = append(kept, Line{line.Number, text})
		}
	}
	return File{f.Name, kept, f.Unended}
}

// Bare returns one line without ">" quoting, colour codes, typographic signs and the space around it.
func Bare(text string) string {
	text, _ = cutQuoting(Untypeset(text), math.MaxInt)
	return strings.TrimSpace(text)
}

// CutPrompt splits a bare line into a shell's prompt, which is "" if there is none, and what follows.
func CutPrompt(text string) (before, command string) {
	before = prompt.FindString(text)
	return strings.TrimSpace(before), strings.TrimSpace(text[len(before):])
}

var (
	colour = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`)
	prompt = regexp.MustCompile(`^(\(\S+\) ?)?(\[[^\]]+\] ?|[^\s=]+@[^\s=]+( [^\s=]+)? ?|[^\s=]*)[$#%❯]( |$)|^(mininet(-wifi)?|containernet|onos|PS [^>]*|[^\s=]+@[^\s=]+ ?)>`)
	// The forms of cat -n, grep -n, numbered lists and code viewers.
	lineNumber = regexp.MustCompile(`^\s*(\d{1,9})(\t| ?[|│] ?|[.)] |: ?| |$)`)
)

// TrimIndent removes leading spaces and tabs.
func TrimIndent(text string) string {
	for text != "" && (text[0] == ' ' || text[0] == '\t') {
		text = text[1:]
	}
	return text
}

// suspect marks the bytes without which a line has no typesetting, comment or shell prompt.
var suspect = func() (table [256]uint8) {
	for c := range table {
		if c < ' ' && c != '\t' || c > '~' || c == '$' || c == '#' || c == '%' {
			table[c] = 1
		}
	}
	return table
}()

// undecorated is a quick test for the usual line, which Unquote leaves as it is.
func undecorated(text string) bool {
	text = TrimIndent(text)
	if text == "" || text[len(text)-1] <= ' ' || strings.IndexByte(">`~Pm(", text[0]) >= 0 {
		return false
	}
	var found uint8
	for ; len(text) >= 4; text = text[4:] {
		found |= suspect[text[0]] | suspect[text[1]] | suspect[text[2]] | suspect[text[3]]
	}
	for i := range len(text) {
		found |= suspect[text[i]]
	}
	return found == 0
}

// Untypeset returns a line without colour codes, and with plain spaces and quotes for typographic ones.
func Untypeset(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r > '~' || r == '\x1b' }) {
		return text
	}
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(unicode.Zs, r):
			return ' '
		case unicode.Is(unicode.Cf, r):
			return -1
		case r == '“' || r == '”':
			return '"'
		}
		return r
	}, colour.ReplaceAllString(text, ""))
}

// cutQuoting removes at most limit levels of quoting.
func cutQuoting(text string, limit int) (unquoted string, levels int) {
	for ; ; levels++ {
		rest, quoted := strings.CutPrefix(strings.TrimLeft(text, " "), ">")
		if !quoted || levels == limit {
			return text, levels
		}
		text = strings.TrimPrefix(rest, " ")
	}
}

func decoration(text string) bool {
	if text == "" || text[0] == '#' || strings.HasPrefix(text, "```") || strings.HasPrefix(text, "~~~") {
		return true
	}
	for _, sign := range [...]string{"$", "#", "%", "❯", "> "} {
		if strings.Contains(text, sign) {
			return prompt.MatchString(text)
		}
	}
	return false
}

// CutLineNumber splits off what looks like a line number; number is -1 if there is none. It serves
// formats whose own lines never start with a number.
func CutLineNumber(text string) (number int, rest string) {
	if start := TrimIndent(text); start == "" || start[0] < '0' || start[0] > '9' {
		return -1, text
	}
	found := lineNumber.FindStringSubmatch(text)
	if found == nil {
		return -1, text
	}
	number, _ = strconv.Atoi(found[1]) // nine digits at most
	return number, text[len(found[0]):]
}

// ownNumber matches lines of ip that start with a number of their own: a rule's priority, a link's
// index, or the first group of an IPv6 address.
var ownNumber = regexp.MustCompile(`^\s*\d+:(\s+(from|not) |\s+\S+(: <|\s+inet6? )|[0-9a-fA-F]{0,4}:[^\s])`)

// numbered reports whether all lines start with rising line numbers.
func numbered(lines []Line) bool {
	last := -1
	for _, line := range lines {
		number, _ := CutLineNumber(line.Text)
		if number <= last {
			return false
		}
		last = number
	}
	for _, line := range lines {
		if !ownNumber.MatchString(line.Text) {
			return true
		}
	}
	return false
}
