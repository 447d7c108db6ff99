// Package promised holds tests to a committed list of what users may rely on.
package promised

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the lists of what is promised")

// Keep fails the test if a line of a list in testdata is no longer among those given. New lines pass.
// With -update it rewrites the list.
func Keep(t *testing.T, list string, lines []string) {
	t.Helper()
	path := filepath.Join("testdata", list)
	slices.Sort(lines)
	if *update {
		if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	listed, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.SplitSeq(strings.TrimSpace(string(listed)), "\n") {
		if _, kept := slices.BinarySearch(lines, line); !kept {
			t.Errorf("%s promises what is now gone or changed: %s", path, line)
		}
	}
}
