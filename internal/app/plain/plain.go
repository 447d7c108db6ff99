// Package plain makes text from a trace or a user safe to show on a terminal.
package plain

import (
	"strconv"
	"strings"
)

// Text spells out the characters of s that would steer a terminal or start a new line. A tab becomes a space.
func Text(s string) string {
	var out strings.Builder
	for _, r := range s {
		if r == '\t' { // as in ip's rules
			out.WriteByte(' ')
		} else if strconv.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// Lines is Text for a message that has line breaks and indentation of its own.
func Lines(s string) string {
	lines := strings.Split(strings.ReplaceAll(s, "\t", "    "), "\n")
	for i, line := range lines {
		lines[i] = Text(line)
	}
	return strings.Join(lines, "\n")
}
