package emulate_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/med/med/internal/lab/emulate"
	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/network"
)

func TestMain(m *testing.M) {
	folder, err := os.MkdirTemp("", "med-emulator-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(folder)
	os.Setenv("MED_RUNDIR", folder)
	m.Run()
}

var epoch = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

func second(n int) playback.Moment {
	return playback.Moment{Time: epoch.Add(time.Duration(n) * time.Second)}
}

// record makes a recording of snapshots, one a second. Each is a folder of dumps written as a txtar
// archive, and keeps the files of the one before that it does not replace.
func record(t testing.TB, snapshots ...string) *playback.Recording {
	t.Helper()
	var inputs []input.Input
	var files []txtar.File
	for i, snapshot := range snapshots {
		folder := t.TempDir()
		files = append(files, txtar.Parse([]byte(snapshot)).Files...)
		for _, file := range files {
			path := filepath.Join(folder, file.Name)
			must(t, os.MkdirAll(filepath.Dir(path), 0o700))
			must(t, os.WriteFile(path, file.Data, 0o600))
		}
		inputs = append(inputs, input.Input{Path: folder, At: second(i).Time})
	}
	return open(t, inputs...)
}

func open(t testing.TB, inputs ...input.Input) *playback.Recording {
	t.Helper()
	saved, err := input.Open(t.Context(), nil, inputs...)
	must(t, err)
	t.Cleanup(func() { saved.Close() })
	recording, err := playback.Open(t.Context(), saved.Source, playback.Options{})
	must(t, err)
	return recording
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A testLab's methods fail its test.
type testLab struct {
	*emulate.Lab
	t testing.TB
}

func startLab(t testing.TB, recording *playback.Recording, at playback.Moment, options emulate.Options) testLab {
	t.Helper()
	testenv.Root(t)
	testenv.Programs(t, "ovs-ofctl", "ip", "ping")
	lab, err := emulate.Start(t.Context(), recording, at, options)
	must(t, err)
	t.Cleanup(func() { must(t, lab.Close()) })
	return testLab{lab, t}
}

// try runs a shell command on a node, or beside the switches.
func (l testLab) try(node, script string) (string, error) {
	var out bytes.Buffer
	cmd := exec.Command("sh", "-c", script)
	cmd.Stdout, cmd.Stderr = &out, &out
	must(l.t, l.Exec(node, cmd))
	err := cmd.Wait()
	return out.String(), err
}

// shows requires a command to succeed, and to print each text but those that begin with "!".
func (l testLab) shows(node, script string, texts ...string) {
	l.t.Helper()
	out, err := l.try(node, script)
	if err != nil {
		l.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	for _, text := range texts {
		if bare, negated := strings.CutPrefix(text, "!"); strings.Contains(out, bare) == negated {
			l.t.Errorf("%s: want %q in:\n%s", script, text, out)
		}
	}
}

// sends requires a real packet to take just these paths, each written as "s1:1>2 s2:2>1 delivered".
func (l testLab) sends(node string, packet network.Packet, want ...string) []emulate.Path {
	l.t.Helper()
	paths, err := l.Send(l.t.Context(), node, packet)
	must(l.t, err)
	if got := spell(paths); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		l.t.Errorf("%s %s went\n%s\nwant\n%s\n%+v", node, packet, strings.Join(got, "\n"), strings.Join(want, "\n"), paths)
	}
	return paths
}

func spell(paths []emulate.Path) (texts []string) {
	for _, path := range paths {
		var text strings.Builder
		for _, hop := range path.Hops {
			fmt.Fprintf(&text, "%s:%s>%s ", hop.Node, hop.InPort, hop.OutPort)
		}
		texts = append(texts, text.String()+path.Outcome)
	}
	slices.Sort(texts)
	return texts
}

func (l testLab) omits(texts ...string) {
	l.t.Helper()
	got := l.Omissions()
	if !slices.EqualFunc(got, texts, strings.Contains) {
		l.t.Errorf("omissions:\n%s\nwant those with %q", strings.Join(got, "\n"), texts)
	}
}
