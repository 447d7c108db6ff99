package changefile

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
)

// A Nbctl is a line that runs ovn-nbctl. Only a rehearsal can tell what that does.
type Nbctl struct {
	Line int
	Text string
	// Commands are its arguments, without the options that choose a database or say how to wait for it.
	Commands []string
}

var (
	nbctlLine = regexp.MustCompile(`^\s*(?:\S*[$#] +)??(?:sudo +)?(?:/\S*/)?ovn-nbctl(?:\s+|$)`)
	// shellWord matches one word of a shell's command, and quoted each quoted part of one.
	shellWord = regexp.MustCompile(`^(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+`)
	quoted    = regexp.MustCompile(`\\.|'[^']*'|"(?:[^"\\]|\\.)*"`)
	escaped   = regexp.MustCompile("\\\\([\"\\\\$`])")

	valuedOptions = []string{"--db", "-t", "--timeout", "--wait", "-p", "--private-key", "-c", "--certificate", "-C", "--ca-cert"}
	plainOptions  = []string{"--no-wait", "--leader-only", "--no-leader-only", "--print-wait-time"}
)

// CutNbctl takes the lines of ovn-nbctl out of a change file. Quotes and backslashes work as in a
// shell, and nothing is expanded. Errors are *textfile.Error.
func CutNbctl(file textfile.File) (rest textfile.File, commands []Nbctl, err error) {
	rest.Name = file.Name
	for lines := file.Lines; len(lines) > 0; lines = lines[1:] {
		line := lines[0]
		start := nbctlLine.FindString(line.Text)
		if start == "" || strings.HasPrefix(strings.TrimSpace(start), "#") {
			rest.Lines = append(rest.Lines, line)
			continue
		}
		text := strings.TrimSpace(line.Text[len(start):])
		for ; strings.HasSuffix(text, `\`) && len(lines) > 1; lines = lines[1:] {
			text = strings.TrimSuffix(text, `\`) + strings.TrimSpace(lines[1].Text)
		}
		words, err := splitWords(text)
		if words = withoutServerOptions(words); err == nil && len(words) == 0 {
			err = errors.New("ovn-nbctl needs a command")
		}
		if err != nil {
			return rest, nil, file.Errorf(line.Number, "%w", err)
		}
		commands = append(commands, Nbctl{line.Number, "ovn-nbctl " + text, words})
	}
	return rest, commands, nil
}

func splitWords(text string) (words []string, err error) {
	for ; text != "" && text[0] != '#'; text = strings.TrimSpace(text) {
		word := shellWord.FindString(text)
		if text = text[len(word):]; word == "" || text != "" && strings.ContainsAny(text[:1], `'"\`) {
			return nil, errors.New("a quote is not closed")
		}
		if strings.ContainsAny(quoted.ReplaceAllString(word, ""), ";&|<>`") {
			return nil, errors.New("no shell runs the line, so it holds one ovn-nbctl; put a match in quotes")
		}
		words = append(words, quoted.ReplaceAllStringFunc(word, func(part string) string {
			switch part[0] {
			case '\\':
				return part[1:]
			case '"':
				part = escaped.ReplaceAllString(part, "$1")
			}
			return part[1 : len(part)-1]
		}))
	}
	return words, nil
}

func withoutServerOptions(words []string) (kept []string) {
	for len(words) > 0 && words[0] != "--" && strings.HasPrefix(words[0], "-") {
		name, _, joined := strings.Cut(words[0], "=")
		switch valued := slices.Contains(valuedOptions, name); {
		case valued && !joined:
			words = words[min(1, len(words)-1):]
		case !valued && !slices.Contains(plainOptions, name):
			kept = append(kept, words[0])
		}
		words = words[1:]
	}
	return append(kept, words...)
}
