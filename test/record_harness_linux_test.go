package test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/ovstest"
	"github.com/med/med/network"
	"github.com/med/med/traces"
)

// A recordRig is a namespace with an Open vSwitch, and a place for a trace.
type recordRig struct {
	*ovstest.Switch
	ns    *netnstest.Namespace
	trace string
	t     *testing.T
	// enter goes before each reading command, to run it where the trace is.
	enter []string
}

func newRecordRig(t *testing.T) *recordRig {
	t.Helper()
	t.Parallel()
	return anotherRecordRig(t)
}

// anotherRecordRig is for a test that is already parallel.
func anotherRecordRig(t *testing.T) *recordRig {
	t.Helper()
	ns := netnstest.New(t, "record")
	return &recordRig{ovstest.StartIn(t, ns.Namespace, ovs.Dummy), ns, filepath.Join(t.TempDir(), "t.med"), t, nil}
}

// record starts med record in the rig, and waits until it says that it is recording.
func (r *recordRig) record(args ...string) *recorderProcess {
	r.t.Helper()
	cmd := medCommand(r.t, append([]string{"record", "-o", r.trace}, args...)...)
	cmd.Env = append(cmd.Env, r.Env()...)
	return startRecorderProcess(r.t, r.ns, cmd)
}

func (r *recordRig) med(args ...string) medResult {
	r.t.Helper()
	line := slices.Concat(r.enter, []string{medPath}, args)
	return runCommand(r.t, exec.CommandContext(r.t.Context(), line[0], line[1:]...))
}

// A recorderProcess is a running med record.
type recorderProcess struct {
	*exec.Cmd
	log string
	t   testing.TB
}

func startRecorderProcess(t testing.TB, ns *netnstest.Namespace, cmd *exec.Cmd) *recorderProcess {
	t.Helper()
	p := startProcess(t, ns, cmd)
	p.await("recording ")
	return p
}

// startProcess starts any command of med, and keeps what it says on standard error.
func startProcess(t testing.TB, ns *netnstest.Namespace, cmd *exec.Cmd) *recorderProcess {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd.Stderr = log
	ns.Background(cmd)
	p := &recorderProcess{cmd, log.Name(), t}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s said:\n%s", cmd.Args[1:], p.said())
		}
	})
	return p
}

func (p *recorderProcess) said() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

// await waits until the recorder has said something.
func (p *recorderProcess) await(text string) {
	p.t.Helper()
	eventually(p.t, "the recorder says "+text, func() bool {
		said := p.said()
		if strings.HasPrefix(said, "med: ") {
			p.t.Fatal(said)
		}
		return strings.Contains(said, text)
	})
}

func (p *recorderProcess) signal(signal syscall.Signal) {
	p.t.Helper()
	if err := p.Process.Signal(signal); err != nil {
		p.t.Fatal(err)
	}
}

func (p *recorderProcess) stop() {
	p.t.Helper()
	p.signal(syscall.SIGINT)
	if err := p.Wait(); err != nil {
		p.t.Fatalf("med record: %v", err)
	}
}

// A bridgeDump is a bridge's own word on what it held, and a time at which the trace must agree.
type bridgeDump struct {
	bridge, flows, groups string
	at                    time.Time
}

func (d bridgeDump) time() string { return d.at.UTC().Format(time.RFC3339Nano) }

func (r *recordRig) dump(bridge string) bridgeDump {
	r.t.Helper()
	return bridgeDump{
		bridge: bridge,
		flows:  r.Ofctl("-O", "OpenFlow15,OpenFlow13,OpenFlow10", "--no-stats", "--no-names", "dump-flows", bridge),
		groups: r.Ofctl("-O", "OpenFlow15,OpenFlow13,OpenFlow10", "--no-names", "dump-groups", bridge),
	}
}

// caughtUp waits until the recording in progress shows what the bridge holds, and returns that.
func (r *recordRig) caughtUp(bridge string) (d bridgeDump) {
	r.t.Helper()
	r.untilSame(func() string {
		d = r.dump(bridge)
		d.at = time.Now()
		return r.difference(d)
	})
	return d
}

// untilSame polls until a difference is empty, and shows the last if it never is.
func (r *recordRig) untilSame(difference func() string) {
	r.t.Helper()
	last := ""
	defer func() {
		if last != "" {
			r.t.Logf("the last difference:\n%.2000s", last)
		}
	}()
	eventually(r.t, "the trace agrees with the switch", func() bool {
		last = difference()
		return last == ""
	})
}

// difference compares a dump with what med show says of its time.
func (r *recordRig) difference(d bridgeDump) string {
	r.t.Helper()
	show := []string{"show", r.trace, d.bridge, "--at", d.time()}
	flows, groups := r.med(show...), r.med(append(show, "--groups")...)
	if flows.status != 0 || groups.status != 0 {
		return flows.stderr + groups.stderr
	}
	if got, want := groupOutlines(groups.stdout), groupOutlines(d.groups); !slices.Equal(got, want) {
		return groups.stdout + "instead of\n" + d.groups
	}
	files := []string{filepath.Join(r.Dir, "shown.flows"), filepath.Join(r.Dir, "dumped.flows")}
	for i, text := range []string{flows.stdout, d.flows} {
		if err := os.WriteFile(files[i], []byte(text), 0o600); err != nil {
			r.t.Fatal(err)
		}
	}
	out, _ := r.Command(r.t.Context(), "ovs-ofctl", "diff-flows", files[0], files[1]).CombinedOutput() // it fails if they differ
	return string(out)
}

// groupOutlines sums up each group as its id, its type and the number of its buckets.
func groupOutlines(text string) (groups []string) {
	for line := range strings.Lines(text) {
		if fields := strings.Split(strings.TrimSpace(line), ","); strings.HasPrefix(fields[0], "group_id=") {
			groups = append(groups, fields[0]+fields[1]+strings.Repeat("+", strings.Count(line, "bucket=")))
		}
	}
	slices.Sort(groups)
	return groups
}

// wantPast requires the trace to agree with dumps that were taken earlier.
func (r *recordRig) wantPast(dumps ...bridgeDump) {
	r.t.Helper()
	for i, d := range dumps {
		if difference := r.difference(d); difference != "" {
			r.t.Errorf("dump %d, of %s:\n%.2000s", i, d.bridge, difference)
		}
	}
}

// A recordInfo is the part of med info that these tests look at.
type recordInfo struct {
	Start, End time.Time
	Nodes      []network.Node
	Links      [][2]string
	Counts     map[string]int
	Gaps       []playback.Gap
}

func (r *recordRig) info() (info recordInfo) {
	r.t.Helper()
	result := r.med("info", r.trace, "--json")
	if err := json.Unmarshal([]byte(result.stdout), &info); err != nil {
		r.t.Fatalf("med info: %v\n%s", err, result.stderr)
	}
	return info
}

func (r *recordRig) awaitLink(a, b string) {
	r.t.Helper()
	eventually(r.t, a+" is linked to "+b, func() bool { return slices.Contains(r.info().Links, [2]string{a, b}) })
}

// eachStep plays the whole trace.
func (r *recordRig) eachStep(visit func(*playback.Player, *playback.Step)) {
	r.t.Helper()
	reader, err := traces.Open(r.trace)
	if err != nil {
		r.t.Fatal(err)
	}
	recording, err := playback.Open(r.t.Context(), reader, playback.Options{})
	if err != nil {
		r.t.Fatal(err)
	}
	player := recording.Begin()
	for step, err := range player.Steps(r.t.Context(), playback.Moment{}) {
		if err != nil {
			r.t.Fatal(err)
		}
		visit(player, step)
	}
}

// wantNoDrift requires that periodic dumps were taken, and found nothing to correct: the messages
// alone gave the right state.
func (r *recordRig) wantNoDrift() {
	r.t.Helper()
	compared := 0
	r.eachStep(func(_ *playback.Player, step *playback.Step) {
		if compared += len(step.Compared); len(step.Compared) > 0 && len(step.Changes) > 0 {
			r.t.Fatalf("the %s at event %d made %d corrections, such as\n%+v to\n%+v",
				playback.KindOf(&step.Event), step.Event.ID, len(step.Changes), step.Changes[0].Old, step.Changes[0].New)
		}
	})
	if compared == 0 {
		r.t.Error("no dump was compared with the state")
	}
}

// awaitDump waits until a dump has begun and ended.
func (r *recordRig) awaitDump() {
	r.t.Helper()
	info := r.info()
	want := info.Counts["flow_stats_request"] + 2*len(info.Nodes)
	eventually(r.t, "a dump is taken", func() bool { return r.info().Counts["flow_stats_request"] >= want })
}
