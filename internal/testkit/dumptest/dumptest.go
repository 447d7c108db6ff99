// Package dumptest writes folders of dumps for tests, and loads them.
package dumptest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/replay"
)

// Save writes files, named by their paths within a folder.
func Save(t testing.TB, folder string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(folder, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// Load returns the network at the end of a source.
func Load(t testing.TB, path string) *replay.State {
	t.Helper()
	source, err := load.Open(t.Context(), path, load.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { source.Close() })
	state, err := source.At(t.Context(), playback.Moment{})
	if err != nil {
		t.Fatal(err)
	}
	return (*replay.State)(state)
}

// LoadFiles returns the network that a folder with these files holds.
func LoadFiles(t testing.TB, files map[string]string) *replay.State {
	t.Helper()
	folder := t.TempDir()
	Save(t, folder, files)
	return Load(t, folder)
}
