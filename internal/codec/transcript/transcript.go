// Package transcript splits what was copied from a terminal into commands and what each printed.
package transcript

import (
	"regexp"
	"strings"

	"github.com/med/med/internal/codec/textfile"
)

// A Section is one command with its output. The text above the first command is a Section too, with
// a zero Command.
type Section struct {
	Command
	// Node is the switch that a banner of Mininet's names.
	Node string
	// Output has no markup. It starts with the command behind a prompt, which Unpaste leaves out.
	Output textfile.File
	// Finished says that a later prompt shows the output to be all that the command printed.
	Finished bool
}

// Split returns the sections of a file, at least one. A line is a command if it follows a prompt.
// Without one, or behind a "#" that may as well start a comment, it is a command only if lists says so.
// Split changes the file's lines in place.
func Split(file textfile.File, lists func(*Command) bool) []Section {
	lines := file.Lines
	sections, start := []Section{{}}, 0
	begin := func(i int, next Section) {
		last := &sections[len(sections)-1]
		last.Output, last.Finished = textfile.File{Name: file.Name, Lines: lines[start:i:i]}, true
		sections, start = append(sections, next), i
	}
	for i := 0; i < len(lines); i++ {
		if isData(lines[i].Text) {
			continue
		}
		lines[i].Text = unmark(lines[i].Text)
		text := textfile.Bare(lines[i].Text)
		if m := banner.FindStringSubmatch(text); m != nil {
			begin(i, Section{Command: sections[len(sections)-1].Command, Node: m[1]})
			start++
			continue
		}
		last := i
		for ; strings.HasSuffix(text, `\`) && last+1 < len(lines) && last < i+maxContinued; last++ {
			text = strings.TrimSuffix(text, `\`) + textfile.Bare(lines[last+1].Text)
		}
		if command, ok := parseLine(text, lists); ok {
			command.Line = lines[i].Number
			begin(i, Section{Command: command})
			i, start, lines[last].Text = last, last, "$ "+command.Text
		}
	}
	sections[len(sections)-1].Output = textfile.File{Name: file.Name, Lines: lines[start:], Unended: file.Unended}
	return sections
}

// maxContinued is how many lines that end in a backslash one command may have.
const maxContinued = 4

var banner = regexp.MustCompile(`^\*\*\* (\S+) -{3,}$`)

// isData is a quick test for the usual line of a dump, which can be no command and has no markup.
func isData(text string) bool {
	for i := range len(text) {
		if special[text[i]] && (text[i] != '>' || i == 0 || text[i-1] != '-') {
			return false
		}
	}
	word, _, _ := strings.Cut(textfile.TrimIndent(text), " ")
	return !strings.HasPrefix(word, "{code") && !strings.HasPrefix(word, "{noformat") && (len(word) > maxProgram || !startsCommand(word))
}

// special marks the bytes without which a line has no prompt and no markup.
var special = func() (table [256]bool) {
	for c := range table {
		table[c] = c > '~' || c == '\x1b' || strings.ContainsRune("$#%<>*`&\\", rune(c))
	}
	return table
}()

var (
	// A pointer is what people write beside the line that matters.
	pointer = regexp.MustCompile(`\s+(<[-=]{2,}|<-\s|<<<|←|⬅).*$`)
	tag     = regexp.MustCompile(`(?i)</?(pre|code|b|strong|br ?/?)>|^\s*\{(code|noformat)[^}]*\}\s*$`)
	escapes = strings.NewReplacer("&gt;", ">", "&lt;", "<", "&quot;", `"`, "&amp;", "&", "&nbsp;", " ", `\_`, "_", `\[`, "[", `\]`, "]")
)

// unmark removes Markdown, HTML and pointers.
func unmark(text string) string {
	if len(text) > textfile.MaxLine/4 { // only JSON is that long
		return text
	}
	text = escapes.Replace(text)
	if strings.Count(text, `"`) < 2 || strings.Contains(text, "actions=") { // a firewall's comment may hold anything
		text = pointer.ReplaceAllString(text, "")
	}
	text = tag.ReplaceAllString(text, "")
	if strings.Count(text, "**") == 2 && !strings.Contains(text, "***") {
		text = strings.ReplaceAll(text, "**", "")
	}
	if bare := strings.TrimSpace(text); len(bare) > 2 && bare[0] == '`' && bare[len(bare)-1] == '`' && strings.Trim(bare, "`") != "" {
		return strings.Trim(bare, "`")
	}
	return text
}
