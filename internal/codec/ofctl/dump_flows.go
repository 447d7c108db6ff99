package ofctl

import (
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
)

// ReadFlows reads the output of dump-flows, or a file for add-flows. Like the other Read functions
// it takes the file as it was read, and undoes pasting itself.
//
// If names makes up numbers, named tables are numbered in the order of their flows, the first as the
// entry table. So read a switch's flows before its groups.
func ReadFlows(file textfile.File, names *Names) (Dump[Flow], error) {
	file = file.Unpaste()
	if names == nil || !names.MakeUp {
		return readFlows(file, names)
	}
	// A trial reading shows the order of the named tables, and the numbers that the dump itself uses.
	trial := names.clone()
	dump, err := readFlows(file, trial)
	if len(trial.MadeUpTables) == len(names.MadeUpTables) {
		*names = *trial
		return dump, err
	}
	names.tableUsed = trial.tableUsed
	names.tableUsed[0] = names.tableUsed[0] || slices.ContainsFunc(dump.Items, func(f Flow) bool { return f.Table == 0 })
	next := 0
	for _, f := range dump.Items {
		table := f.Table
		if name, named := trial.MadeUpTables[table]; named {
			table, _ = names.table(name, next) // the reading below reports any failure
		}
		next = int(table) + 1
	}
	return readFlows(file, names)
}

func readFlows(file textfile.File, names *Names) (Dump[Flow], error) {
	var firstInTable [256]int // the index of each table's first flow, plus one
	whole := parseLines(file.Lines, names)
	read := func(d *dumpReader[Flow], lines []textfile.Line) (taken int, err error) {
		if taken = 1; !whole.take(d, lines) {
			if taken, err = readItem(d, lines, names, continuesFlow, (*parser).addedFlow); err != nil {
				return taken, err
			}
		}
		switch first := &firstInTable[d.Items[len(d.Items)-1].Table]; {
		case *first == 0:
			*first = len(d.Items)
		case *first <= d.laterDump:
			err = file.Errorf(lines[0].Number, "this flow is from a second dump of the same table; give each dump its own file")
		}
		return taken, err
	}
	return readDump(file, dumpKind[Flow]{"dump-flows", startsFlow, read})
}

// mayContinue reports whether next may be the rest of a flow that reads as a whole one without it.
// Outside parentheses actions have no equals sign, and the first line of a flow has one.
func mayContinue(item *wrapped, next string) bool {
	return (item.broken || strings.HasPrefix(next, ",")) && !hasKey(next)
}

// addedFlow reads a flow, after the "add" that a file for add-flows may have.
func (p *parser) addedFlow(text string) Flow { return p.flow(strings.TrimPrefix(text, "add ")) }

// startsFlow tells a flow, even a mistyped one, from a title.
func startsFlow(text string) bool {
	text = strings.ToLower(text)
	var p parser
	var first token
	rest := text
	p.next(&rest, &first)
	return hasActions(text) || strings.HasPrefix(text, first.key+"=") && (ruleKeys.index(first.key) >= 0 || isField(first.key)) ||
		strings.HasPrefix(rest, ",") && new(matchBuilder).shorthand(first.text)
}

func hasActions(text string) bool {
	if strings.Contains(text, "actions=") {
		return true
	}
	text = strings.ToLower(text)
	return strings.Contains(text, "actions=") || strings.Contains(text, "action=") || strings.Contains(text, "actions:")
}

// continuesFlow reports whether next is the rest of a wrapped flow.
func continuesFlow(item *wrapped, next string) bool {
	switch {
	case !item.hasActions:
		key, _, _ := strings.Cut(next, "=")
		repeats := ruleKeys.index(key) >= 0 && strings.Contains(item.text, key+"=")
		// Mail breaks lines at spaces, which stand after commas and flags, and before the actions.
		return !repeats && (item.broken || item.endsWithFlag() || strings.HasPrefix(next, "action") || strings.HasSuffix(key, "_timeout"))
	case item.depth > 0:
		return item.broken
	}
	return mayContinue(item, next)
}

// ReadGroups reads the output of dump-groups.
func ReadGroups(file textfile.File, names *Names) (Dump[flow.Group], error) {
	return readKeyed(file, "dump-groups", "group_id=", names, (*parser).group)
}

// ReadMeters reads the output of dump-meters.
func ReadMeters(file textfile.File) (Dump[flow.Meter], error) {
	return readKeyed(file, "dump-meters", "meter=", nil, (*parser).meter)
}

// readKeyed reads a dump in which each item starts on the line that has its key.
func readKeyed[T any](file textfile.File, command, key string, names *Names, parse func(*parser, string) T) (Dump[T], error) {
	starts := func(text string) bool { return strings.Contains(strings.ToLower(text), key) }
	continues := func(_ *wrapped, next string) bool { return !starts(next) }
	read := func(d *dumpReader[T], lines []textfile.Line) (int, error) {
		return readItem(d, lines, names, continues, parse)
	}
	return readDump(file.Unpaste(), dumpKind[T]{command, starts, read})
}
