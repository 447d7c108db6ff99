// Package testenv finds what tests need from the machine. A test that lacks something skips with
// the reason, except under CI, where it fails.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Lacking skips the test for want of something, or fails it under CI.
func Lacking(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("needs %s", what)
	}
	t.Skipf("needs %s", what)
}

// Root requires the test to run as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Lacking(t, "root")
	}
}

// Programs requires each program to be on the PATH.
func Programs(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			Lacking(t, "the program "+name)
		}
	}
}

// Corpus returns a path within the folder of real recordings that MED_CORPUS names.
func Corpus(t testing.TB, elements ...string) string {
	t.Helper()
	folder := os.Getenv("MED_CORPUS")
	if !filepath.IsAbs(folder) {
		Lacking(t, "MED_CORPUS, the absolute path of the corpus")
	}
	return filepath.Join(append([]string{folder}, elements...)...)
}
