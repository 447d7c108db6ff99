package ofctl

import (
	"runtime"
	"strings"
	"sync"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
)

// lineFlows is the quick way to read a dump: it takes each line for a whole flow, as nearly all are.
type lineFlows struct {
	parser parser
	// ahead holds each line's flow, where parsed says that it has been read already.
	ahead  []Flow
	parsed []bool
}

func newDumpParser(lines int, names *Names) parser {
	return parser{names: names, chunk: min(lines, 1024), knownActions: map[string][]flow.Action{}}
}

// parseLines reads a long dump ahead on every core, unless it may have names, whose order matters.
func parseLines(lines []textfile.Line, names *Names) *lineFlows {
	const (
		leastShare = 1024 // lines
		patience   = 16   // lines that are no flow, after which the rest are unlikely to be
	)
	l := &lineFlows{parser: newDumpParser(len(lines), names)}
	workers := min(runtime.GOMAXPROCS(0), len(lines)/leastShare)
	if names != nil || workers < 2 {
		return l
	}
	l.ahead, l.parsed = make([]Flow, len(lines)), make([]bool, len(lines))
	var group sync.WaitGroup
	for w := range workers {
		group.Go(func() {
			p := newDumpParser(len(lines), nil)
			for i, failures := len(lines)*w/workers, 0; i < len(lines)*(w+1)/workers && failures < patience; i++ {
				if findHeader(lines[i].Text) != nil {
					continue
				}
				if l.ahead[i], l.parsed[i] = p.lineFlow(lines[i].Text); !l.parsed[i] {
					failures++
				}
			}
		})
	}
	group.Wait()
	return l
}

func (p *parser) lineFlow(line string) (_ Flow, ok bool) {
	p.err = nil
	f := p.addedFlow(CutComment(content(line)))
	return f, p.err == nil
}

// take adds the first of the lines that remain, and reports whether that was a whole flow.
func (l *lineFlows) take(d *dumpReader[Flow], lines []textfile.Line) bool {
	if len(lines) > 1 {
		if next := textfile.TrimIndent(lines[1].Text); !hasKey(next) {
			var item wrapped
			if item.noteEnd(CutComment(content(lines[0].Text)), len(lines[0].Text), d.width); mayContinue(&item, next) {
				return false
			}
		}
	}
	if i := len(l.parsed) - len(lines); i >= 0 && l.parsed[i] {
		d.add(l.ahead[i], lines[0].Number)
		return true
	}
	f, ok := l.parser.lineFlow(lines[0].Text)
	if ok {
		d.add(f, lines[0].Number)
	}
	return ok
}

// hasKey reports whether text has an equals sign before any parenthesis.
func hasKey(text string) bool {
	before, _, found := strings.Cut(text, "=")
	return found && !strings.Contains(before, "(")
}

// ruleActions is actions for a whole rule. The rules of a dump have far fewer lists than they are.
func (p *parser) ruleActions(text string) []flow.Action {
	const most = 1 << 16
	actions, known := p.knownActions[text]
	if !known {
		if actions = p.actions(text); p.err == nil && p.knownActions != nil && len(p.knownActions) < most {
			p.knownActions[text] = actions
		}
	}
	return actions
}
