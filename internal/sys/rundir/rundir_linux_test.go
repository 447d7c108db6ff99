package rundir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func register(t *testing.T, kind string) *Registration {
	t.Helper()
	r, err := Register(kind, kind)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	return r
}

func TestHaltReachesTheOwner(t *testing.T) {
	t.Setenv(Variable, filepath.Join(t.TempDir(), strings.Repeat("long", 30)))
	lab := register(t, "lab")
	register(t, "fault")
	entries, err := List("lab")
	if err != nil || len(entries) != 1 || !entries[0].Alive || entries[0].PID != os.Getpid() || string(entries[0].Info) != `"lab"` {
		t.Fatalf("List: %+v, %v", entries, err)
	}
	go func() {
		<-lab.Halted()
		lab.Close()
	}()
	if err := entries[0].Halt(t.Context(), time.Minute); err != nil {
		t.Fatal(err)
	}
	if entries, _ := List("lab"); len(entries) != 0 {
		t.Errorf("left after Halt: %+v", entries)
	}
}

func TestListTellsDeadEntriesFromOthersFolders(t *testing.T) {
	t.Setenv(Variable, t.TempDir())
	register(t, "lab").listener.Close()
	if err := os.Mkdir(filepath.Join(Path(), "lab-notes"), 0o700); err != nil {
		t.Fatal(err)
	}
	if entries, err := List("lab"); err != nil || len(entries) != 1 || entries[0].Alive {
		t.Errorf("List: %+v, %v", entries, err)
	}
}

func TestRegisterRefusesASharedFolder(t *testing.T) {
	t.Setenv(Variable, t.TempDir())
	if err := os.Chmod(Path(), 0o777); err != nil {
		t.Fatal(err)
	}
	if _, err := Register("lab", nil); err == nil {
		t.Error("a folder that all may change was accepted")
	}
}
