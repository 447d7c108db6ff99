package emulator_test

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

	"github.com/med/med/emulator"
	"github.com/med/med/internal/testenv"
	"github.com/med/med/monitor"
	"github.com/med/med/network"
	"github.com/med/med/replay"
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

func second(n int) replay.Moment {
	return replay.Moment{Time: epoch.Add(time.Duration(n) * time.Second)}
}

// record makes a recording of snapshots, one a second. Each is a folder of dumps written as a txtar
// archive, and keeps the files of the one before that it does not replace.
func record(t testing.TB, snapshots ...string) *replay.Recording {
	t.Helper()
	var inputs []monitor.Input
	var files []txtar.File
	for i, snapshot := range snapshots {
		folder := t.TempDir()
		files = append(files, txtar.Parse([]byte(snapshot)).Files...)
		for _, file := range files {
			path := filepath.Join(folder, file.Name)
			must(t, os.MkdirAll(filepath.Dir(path), 0o700))
			must(t, os.WriteFile(path, file.Data, 0o600))
		}
		inputs = append(inputs, monitor.Input{Path: folder, At: second(i).Time})
	}
	return open(t, inputs...)
}

func open(t testing.TB, inputs ...monitor.Input) *replay.Recording {
	t.Helper()
	saved, err := monitor.Open(t.Context(), nil, inputs...)
	must(t, err)
	t.Cleanup(func() { saved.Close() })
	recording, err := replay.Open(t.Context(), saved.Source, network.Topology{})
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
	*emulator.Lab
	t testing.TB
}

func startLab(t testing.TB, recording *replay.Recording, at replay.Moment, options emulator.Options) testLab {
	t.Helper()
	testenv.Root(t)
	testenv.Programs(t, "ovs-ofctl", "ip", "ping")
	lab, err := emulator.Start(t.Context(), recording, at, options)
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
func (l testLab) sends(node string, packet network.Packet, want ...string) []emulator.Path {
	l.t.Helper()
	paths, err := l.Send(l.t.Context(), node, packet)
	must(l.t, err)
	if got := spell(paths); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		l.t.Errorf("%s %s went\n%s\nwant\n%s\n%+v", node, packet, strings.Join(got, "\n"), strings.Join(want, "\n"), paths)
	}
	return paths
}

func spell(paths []emulator.Path) (texts []string) {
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

// printed returns what f writes to standard output. Its test cannot be parallel.
func printed(t *testing.T, f func()) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	must(t, err)
	defer file.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = file
	f()
	text, err := os.ReadFile(file.Name())
	must(t, err)
	return string(text)
}
