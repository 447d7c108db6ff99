package textfile

import (
	"fmt"
	"strings"
)

// Suggest returns `; did you mean "NAME"?` for the known name that is closest to a mistyped word,
// to end an error message with. It returns "" if none is close.
func Suggest(word string, known []string) string {
	word = strings.ToLower(word)
	best, least := "", min(len(word)/3+1, 3)+1
	for _, name := range known {
		if max(len(name)-len(word), len(word)-len(name)) > least {
			continue
		}
		d := distance(word, strings.ToLower(name))
		if d < len(word) && (d < least || d == least && name < best) {
			best, least = name, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// distance counts the insertions, deletions, replacements and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range len(b) {
			replace := old[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, old[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
