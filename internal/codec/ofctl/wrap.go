package ofctl

import (
	"strings"

	"github.com/med/med/internal/codec/textfile"
)

// shortestWrap is the narrowest width at which text is taken to have been wrapped.
const shortestWrap = 40

// A wrapped item is being put together from the lines that it was spread over.
type wrapped struct {
	text       string
	depth      int // of open parentheses
	hasActions bool
	// What the last line looked like.
	full   bool // it fills the file's width, so it may end in the middle of a word
	broken bool // it is full, or ends with a comma or a backslash
}

// readItem parses the item that starts at the first line, and returns how many lines it has.
func readItem[T any](d *dumpReader[T], lines []textfile.Line, names *Names,
	continues func(*wrapped, string) bool, parse func(*parser, string) T,
) (int, error) {
	text, taken := unwrap(lines, d.width, continues)
	item, err := parseItem(text, names, parse)
	if err == nil {
		d.add(item, lines[0].Number)
		return taken, nil
	}
	// If the item is whole without its last line, that line is to blame.
	if taken > 1 {
		shorter, _ := unwrap(lines[:taken-1], d.width, continues)
		if _, shorterErr := parseItem(shorter, names, parse); shorterErr == nil {
			last := lines[taken-1]
			return taken, d.file.Errorf(last.Number, "%s is no item of its own, and does not continue the line above: %w", quote(last.Text), err)
		}
	}
	return taken, d.file.Errorf(lines[0].Number, "%w", err)
}

func parseItem[T any](text string, names *Names, parse func(*parser, string) T) (T, error) {
	p := parser{names: names}
	return result(&p, parse(&p, text))
}

// unwrap joins the first line with those that continue it.
func unwrap(lines []textfile.Line, width int, continues func(*wrapped, string) bool) (text string, taken int) {
	item := wrapped{text: CutComment(content(lines[0].Text))}
	var joined strings.Builder
	for piece := item.text; taken+1 < len(lines); taken++ {
		item.note(piece)
		item.noteEnd(piece, len(lines[taken].Text), width)
		next := CutComment(textfile.TrimIndent(lines[taken+1].Text))
		if !continues(&item, next) || findHeader(next) != nil {
			break
		}
		if taken == 0 {
			joined.WriteString(strings.TrimSuffix(piece, `\`))
		}
		if !item.full && !strings.HasSuffix(piece, `\`) || strings.HasPrefix(next, "actions=") || item.endsWithFlag() {
			joined.WriteByte(' ')
		}
		joined.WriteString(strings.TrimSuffix(next, `\`))
		piece, item.text = next, joined.String()
	}
	return item.text, taken + 1
}

// note records the piece that was just added to the text.
func (w *wrapped) note(piece string) {
	w.depth += strings.Count(piece, "(") - strings.Count(piece, ")")
	// The keyword itself may have been split.
	w.hasActions = w.hasActions || hasActions(w.text[max(0, len(w.text)-len(piece)-len("actions=")):])
}

// noteEnd records how the line that held a piece ended.
func (w *wrapped) noteEnd(piece string, length, width int) {
	w.full = length == width && width >= shortestWrap
	w.broken = w.full || strings.HasSuffix(piece, ",") || strings.HasSuffix(piece, `\`)
}

func (w *wrapped) endsWithFlag() bool {
	tail := w.text[max(0, len(w.text)-shortestWrap):]
	return !w.hasActions && ruleFlagWords.index(tail[strings.LastIndexAny(tail, " ,")+1:]) >= 0
}

// CutComment removes a "#" that is outside quotes, with all that follows it.
func CutComment(text string) string {
	for from := 0; ; {
		i := strings.IndexByte(text[from:], '#')
		if i < 0 {
			return text
		}
		if from += i + 1; strings.Count(text[:from], `"`)%2 == 0 {
			return strings.TrimRight(text[:from-1], " \t")
		}
		if end := strings.IndexByte(text[from:], '"'); end >= 0 {
			from += end
		} else {
			return text
		}
	}
}
