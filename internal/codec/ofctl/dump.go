package ofctl

import (
	"regexp"
	"strings"

	"github.com/med/med/internal/codec/textfile"
)

// A Dump is the output of one of ovs-ofctl's dump commands.
type Dump[T any] struct {
	// Version is the OpenFlow version of the reply header as on the wire (1 for 1.0, 4 for 1.3),
	// or 0 if there is no header.
	Version uint8
	// DatapathID is 16 hex digits, in the output of ovs-ofctl show.
	DatapathID string
	// Partial says that the last reply header announces more, so the dump was cut short or filtered.
	Partial bool
	Items   []T   // not nil
	Lines   []int // where each item starts
}

// A CommandError says that a file holds an error message of ovs-ofctl in place of a dump. The Read
// functions return it within a *textfile.Error.
type CommandError struct{ Message string }

func (e *CommandError) Error() string {
	return "holds no dump, only an error of ovs-ofctl: " + e.Message
}

// A dumpKind says how one command's output is laid out.
type dumpKind[T any] struct {
	command string
	// starts reports whether a line starts an item, as opposed to a title above the dump.
	starts func(text string) bool
	// read takes one or more lines from the start of lines, and returns how many.
	read func(d *dumpReader[T], lines []textfile.Line) (int, error)
}

// commands names the command that prints each reply.
var commands = map[string]string{
	"FLOW": "dump-flows", "GROUP_DESC": "dump-groups", "METER_CONFIG": "dump-meters", "TLV_TABLE_REPLY": "dump-tlv-map",
	"GENEVE_TABLE_REPLY": "dump-tlv-map", "FEATURES_REPLY": "show", "PORT_DESC": "show", "GET_CONFIG_REPLY": "show",
}

var (
	replyHeader = regexp.MustCompile(`(?i)^(?:OFPST|NXST|OFPT|NXT)_(\w+)(?: reply)?(?: \(OF1\.(\d)\))?(?: \(xid=\w+\))?:(.*)`)
	datapathID  = regexp.MustCompile(`(?i)dpid: ?([0-9a-f]{16})`)
	failure     = regexp.MustCompile(`^(\S*/)?ovs-ofctl: |^OFPT_ERROR|ovs-ofctl.?: (command not found|not found|No such file)|\|(ERR|EMER|WARN)\|`)
)

// A dumpReader walks the lines of a dump.
type dumpReader[T any] struct {
	Dump[T]
	file textfile.File
	// width is the length of the longest line, at which a terminal may have wrapped others.
	width int
	// laterDump is the index of the first item of the last dump, where a file holds several.
	laterDump int
}

func (d *dumpReader[T]) add(item T, line int) {
	d.Items, d.Lines = append(d.Items, item), append(d.Lines, line)
}

// readDump reads a file whose pasting has been undone.
func readDump[T any](file textfile.File, kind dumpKind[T]) (Dump[T], error) {
	d := &dumpReader[T]{file: file}
	d.Items, d.Lines = make([]T, 0, len(file.Lines)), make([]int, 0, len(file.Lines))
	for _, line := range file.Lines {
		d.width = max(d.width, len(line.Text))
	}
	lines, err := skipTitles(file, kind.command, kind.starts)
	for len(lines) > 0 && err == nil {
		taken := 1
		if header := findHeader(lines[0].Text); header != nil {
			err = d.header(header, kind.command, lines[0].Number)
		} else if taken, err = kind.read(d, lines); err != nil && failure.MatchString(content(lines[0].Text)) {
			err = file.Errorf(lines[0].Number, "ovs-ofctl failed before the dump was whole: %s", content(lines[0].Text))
		}
		lines = lines[taken:]
	}
	if err != nil {
		return Dump[T]{}, err
	}
	return d.Dump, nil
}

// content returns a line without its indentation and line number.
func content(text string) string {
	_, text = textfile.CutLineNumber(text)
	return textfile.TrimIndent(text)
}

func findHeader(text string) []string {
	if text = content(text); len(text) < 4 || text[0]|0x20 != 'o' && text[0]|0x20 != 'n' || text[1]|0x20 != 'f' && text[1]|0x20 != 'x' {
		return nil
	}
	return replyHeader.FindStringSubmatch(text)
}

// skipTitles returns the lines from the first header or item on. Text with neither is an error.
func skipTitles(file textfile.File, command string, starts func(string) bool) ([]textfile.Line, error) {
	var failed *textfile.Line
	for i, line := range file.Lines {
		switch text := content(line.Text); {
		case failure.MatchString(text):
			failed = &file.Lines[i]
			if strings.HasPrefix(text, "OFPT_ERROR") { // the refused request follows, and looks like a header
				return nil, file.Errorf(0, "%w", &CommandError{text})
			}
		case findHeader(text) != nil || starts(text):
			return file.Lines[i:], nil
		}
	}
	switch {
	case failed != nil:
		return nil, file.Errorf(0, "%w", &CommandError{content(failed.Text)})
	case len(file.Lines) > 0:
		return nil, file.Errorf(file.Lines[0].Number, "not the output of ovs-ofctl %s: %s", command, quote(file.Lines[0].Text))
	}
	return nil, nil
}

func (d *dumpReader[T]) header(found []string, command string, line int) error {
	reply, minor, rest := strings.ToUpper(found[1]), found[2], strings.ToLower(found[3])
	switch printer := commands[reply]; {
	case printer == "":
		return d.file.Errorf(line, "not the output of ovs-ofctl %s: %s", command, quote(found[0]))
	case printer != command:
		return d.file.Errorf(line, "this is the output of ovs-ofctl %s, not of %s", printer, command)
	case strings.Contains(rest, "actions="):
		return d.file.Errorf(line, "flows follow the header on its line; the line breaks were lost")
	}
	if d.Version != 0 && !d.Partial {
		d.laterDump = len(d.Items)
	}
	if d.Version, d.Partial = 1, strings.Contains(rest, "[more]"); minor != "" {
		d.Version += minor[0] - '0'
	}
	if id := datapathID.FindStringSubmatch(rest); id != nil {
		if d.DatapathID != "" && d.DatapathID != id[1] {
			return d.file.Errorf(line, "a second switch starts here; give each its own file")
		}
		d.DatapathID = id[1]
	}
	return nil
}
