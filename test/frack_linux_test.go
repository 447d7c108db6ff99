package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/med/med/fracker"
	"github.com/med/med/internal/app/frack"
	"github.com/med/med/internal/codec/faultspec"
	"github.com/med/med/internal/fault/experiment"
	"github.com/med/med/internal/testkit/testbed"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/network"
)

// A frackBed is a routed network with a run folder of its own, so that a halt reaches no other test.
type frackBed struct {
	*testbed.Bed
	t      testing.TB
	rundir string
}

func newFrackBed(t testing.TB) *frackBed { return &frackBed{testbed.New(t), t, t.TempDir()} }

func (b *frackBed) command(args ...string) *exec.Cmd {
	cmd := medCommand(b.t, args...)
	cmd.Env = append(cmd.Env, "MED_RUNDIR="+b.rundir)
	return cmd
}

// med runs med, requires a status, and returns what it printed. Given somewhere to decode to, it adds --json.
func (b *frackBed) med(status int, into any, args ...string) medResult {
	b.t.Helper()
	if into != nil {
		args = slices.Insert(args, slices.Index(append(args, "--"), "--"), "--json")
	}
	result := runCommand(b.t, b.command(args...))
	if result.status != status || into != nil && json.Unmarshal([]byte(result.stdout), into) != nil {
		b.t.Fatalf("med %q exited with %d, want %d\n%s%s", args, result.status, status, result.stdout, result.stderr)
	}
	return result
}

// frack returns the arguments of a fault on the router's left.
func (b *frackBed) frack(flags string, more ...string) []string {
	return slices.Concat([]string{"frack"}, strings.Fields(flags), []string{"--netns", b.Router.Name, "--iface", "left"}, more)
}

func (b *frackBed) faults() []fracker.Status {
	var status struct{ Faults []fracker.Status }
	b.med(0, &status, "frack", "status")
	return status.Faults
}

// A runningFault is a med frack in the background.
type runningFault struct {
	*exec.Cmd
	output bytes.Buffer
}

// start returns once the fault is on.
func (b *frackBed) start(args []string) *runningFault {
	b.t.Helper()
	f := &runningFault{Cmd: b.command(args...)}
	f.Stdout, f.Stderr = &f.output, &f.output
	if err := f.Start(); err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(func() { _ = f.Wait() })
	eventually(b.t, "the fault is on", func() bool {
		return slices.ContainsFunc(b.faults(), func(s fracker.Status) bool { return s.PID == f.Process.Pid })
	})
	return f
}

func (f *runningFault) wantEnd(t *testing.T, status int, text string) {
	t.Helper()
	_ = f.Wait()
	if f.ProcessState.ExitCode() != status || !strings.Contains(f.output.String(), text) {
		t.Errorf("exited with %d, want %d and %q:\n%s", f.ProcessState.ExitCode(), status, text, &f.output)
	}
}

func TestFrackRecovers(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "tc", "nft")
	type trial struct {
		*frackBed
		fault            *runningFault
		healthy, inTouch atomic.Bool
	}
	signal := func(s syscall.Signal) func(*trial) { return func(c *trial) { _ = c.fault.Process.Signal(s) } }
	for name, c := range map[string]struct {
		end    func(*trial)
		within time.Duration
		status int
		says   string
	}{
		"SIGKILL":      {signal(syscall.SIGKILL), time.Second, -1, "is on"},
		"SIGSTOP":      {signal(syscall.SIGSTOP), time.Second, 1, "lease lapsed"},
		"SIGINT":       {signal(syscall.SIGINT), 5 * time.Second, 1, "interrupted"},
		"health check": {func(c *trial) { c.healthy.Store(false) }, 5 * time.Second, 1, "HTTP status 503"},
		"heartbeat":    {func(c *trial) { c.inTouch.Store(false) }, 8 * time.Second, 1, "no success in 2s"},
		"halt":         {func(c *trial) { c.med(0, nil, "halt") }, 10 * time.Second, 1, "halted"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			trial := &trial{frackBed: newFrackBed(t)}
			trial.healthy.Store(true)
			trial.inTouch.Store(true)
			operator := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/beat" && !trial.inTouch.Load() {
					<-r.Context().Done()
				} else if r.URL.Path == "/health" && !trial.healthy.Load() {
					w.WriteHeader(http.StatusServiceUnavailable)
				}
			}))
			t.Cleanup(operator.Close)
			before := trial.Settings()
			trial.fault = trial.start(trial.frack("--delay 50s --for 5m --health " + operator.URL + "/health --heartbeat " + operator.URL + "/beat"))
			stream := trial.Stream(testbed.IPv4)
			if stream.Send(5, 0); len(stream.Receive(0, 50*time.Millisecond)) > 0 {
				t.Fatal("the fault does nothing")
			}
			ended := time.Now()
			c.end(trial)
			if failing := trial.Stream(testbed.IPv4).Outage().Sub(ended); failing > c.within {
				t.Errorf("traffic still failed after %s, want at most %s", failing, c.within)
			}
			_ = trial.fault.Process.Signal(syscall.SIGCONT)
			trial.fault.wantEnd(t, c.status, c.says)
			if left := trial.faults(); name == "SIGKILL" && (len(left) != 1 || !left[0].Inert) {
				t.Errorf("after a crash, status lists %+v", left)
			}
			trial.med(0, nil, "halt")
			if left, _ := os.ReadDir(trial.rundir); len(left) > 0 {
				t.Errorf("the halt left %v", left)
			}
			eventually(t, "the router is as it was", func() bool { return trial.Settings() == before })
		})
	}
}

func TestHaltEndsAFrozenFaultAndAScenarioYetToBegin(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "tc", "nft")
	bed := newFrackBed(t)
	before := bed.Settings()
	waiting := &runningFault{Cmd: bed.command(bed.frack("run device-failure --control 5m")...)}
	waiting.Stdout = &waiting.output
	if err := waiting.Start(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the scenario has registered", func() bool { found, _ := filepath.Glob(bed.rundir + "/plan-*"); return len(found) > 0 })
	frozen := bed.start(bed.frack("--loss 100% --for 5m"))
	_ = frozen.Process.Signal(syscall.SIGSTOP)
	bed.med(0, nil, "halt")
	waiting.wantEnd(t, 1, "halted")
	frozen.wantEnd(t, -1, "")
	if after := bed.Settings(); after != before || len(bed.faults()) > 0 {
		t.Errorf("the halt left %+v, and the router as\n%s", bed.faults(), after)
	}
}

func TestFrackWhichNamesTheFlowsThatFail(t *testing.T) {
	t.Parallel()
	bed := newFrackBed(t)
	bed.Listen(testbed.IPv6, 443)
	bed.start(bed.frack("--iface right --flows 1/3 --loss 100% --seed 42 --for 5m"))
	packet := func(flow network.Flow) string {
		return fmt.Sprintf("in_port=left,tcp6,ipv6_src=%s,ipv6_dst=%s,tp_src=%d,tp_dst=443", flow.Source.Addr(), flow.Destination.Addr(), flow.Source.Port())
	}
	flags := faultspec.Values{"flows": {Texts: []string{"1 of 3"}}, "seed": {Texts: []string{"42"}}, "direction": {Texts: []string{"both"}}}
	attempts := bed.Connect(testbed.IPv6, 443, 2000)
	failed := bed.Await(attempts, func(flow network.Flow) bool {
		answer, err := frack.Which(network.Packet(packet(flow)), flags, nil)
		if err != nil {
			t.Fatal(err)
		}
		return !answer.Hit && !answer.ReplyHit
	})
	if math.Abs(float64(failed)/2000-5.0/9) > 0.05 {
		t.Errorf("%d of 2000 failed, want about five in nine", failed)
	}
	asked := 0
	for flow := range attempts { // the command, which finds the fault by itself, for a sample
		var answer frack.WhichAnswer
		if bed.med(0, &answer, "frack", "which", packet(flow)); (answer.Hit || answer.ReplyHit) == attempts.Open(flow) {
			t.Errorf("%s opened: %t, but which says %+v", flow, attempts.Open(flow), answer)
		}
		if asked++; asked == 20 {
			break
		}
	}
}

func TestFrackScenarioReport(t *testing.T) {
	t.Parallel()
	bed := newFrackBed(t)
	bed.Listen(testbed.IPv4, 80)
	bed.ServeDNS(testbed.IPv4)
	scenario := filepath.Join(t.TempDir(), "scenario.yaml")
	err := os.WriteFile(scenario, []byte(`
seed: 42
for: 2s
direction: in
probe: [tcp://198.51.100.2:80, "ping://[2001:db8:2::2]", dns://198.51.100.2/example.com]
health-command: "true"
steps:
  - {flows: 33%, loss: 100%, protocol: tcp}
  - {delay: 30ms}
  - {dns-redirect: 203.0.113.99}
  - {loss: 5%, port: 7777, for: 100ms}
`), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	var report experiment.Report
	result := bed.med(0, &report, bed.frack("run "+scenario, "--probe-from", bed.Client.Name)...)
	if len(report.Phases) != 5 || report.Outcome != experiment.Completed || report.Seed != 42 || report.Kernel == "" || len(report.Checks) != 1 {
		t.Fatalf("the report is\n%s", result.stdout)
	}
	control, failure, delay, redirect, idle := report.Phases[0], report.Phases[1], report.Phases[2], report.Phases[3], report.Phases[4]
	tcp, ms := failure.Probes[0], network.Duration(time.Millisecond)
	for what, holds := range map[string]bool{
		"a clean control":       control.Fault == nil && control.Probes[0].Attempts > 0 && control.Probes[0].Failed+control.Probes[1].Failed+control.Probes[2].Failed == 0,
		"the failures foreseen": tcp.Failed > 0 && tcp.Failed < tcp.Attempts && float64(tcp.Failed) == tcp.Expected.Failed,
		"counters and settings": failure.Measured.Dropped >= uint64(tcp.Failed) && failure.Readings[0].ImpairedLanes == 330000 && len(failure.Warnings) == 0,
		"a slower ping":         delay.Probes[1].Median >= 30*ms && delay.Probes[1].Expected.Added == 30*ms,
		"DNS spared":            delay.Probes[2].Expected.Added == 0 && slices.Equal(delay.Probes[2].Answers, []string{testbed.TrueAnswer}),
		"the forged answer":     slices.Contains(redirect.Probes[2].Answers, "203.0.113.99") && redirect.Readings[0].Answered > 0,
		"a warning":             idle.Measured.Aimed == 0 && strings.Contains(result.stderr, "step 4: the fault did not bite"),
		"the plan first":        strings.Contains(result.stderr, "expected: 33% of the connections"),
	} {
		if !holds {
			t.Errorf("want %s", what)
		}
	}
	if t.Failed() {
		t.Log(result.stdout, result.stderr)
	}
}

func TestFrackRunsACommandUnderTheFault(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "ping")
	bed := newFrackBed(t)
	ping := []string{"--", "ip", "netns", "exec", bed.Client.Name, "ping", "-c1", "-W1"}
	if out := bed.med(1, nil, bed.frack("--partition 198.51.100.2", append(ping, "198.51.100.2")...)...).stdout; !strings.Contains(out, "1 chosen, 1 dropped") {
		t.Errorf("the report is\n%s", out)
	}
	bed.med(0, nil, bed.frack("--partition 198.51.100.2", append(ping, "198.51.100.3")...)...)
	bed.med(1, nil, bed.frack("--partition 198.51.100.2 --direction out", append(ping, "198.51.100.2")...)...)
	var report experiment.Report
	bed.med(7, &report, bed.frack("run congestion-5", "--", "sh", "-c", "echo noise; exit 7")...)
	if len(report.Phases) != 5 || *report.Phases[4].Status != 7 || report.Phases[4].Readings[0].Settings.Loss != 0.5 {
		t.Errorf("want a control and four steps up to 50%% loss, got %+v", report)
	}
	if said := bed.med(0, nil, bed.frack("--loss 100% --for 50ms", "--", "sleep", "0.5")...).stderr; !strings.Contains(said, "outlasted") {
		t.Errorf("no warning that the fault ended first:\n%s", said)
	}
}

func TestFrackSparesItsChecksUnlessAimedAtThem(t *testing.T) {
	t.Parallel()
	bed := newFrackBed(t)
	bed.Listen(testbed.IPv4, 80)
	for flags, status := range map[string]int{"--for 3s --to 198.51.100.0/24": 0, "--for 1m --to 198.51.100.2": 1} {
		cmd := bed.command(strings.Fields("frack --iface eth0 --direction out --loss 100% --health tcp://198.51.100.2:80 " + flags)...)
		if err := bed.Client.Start(cmd); err != nil {
			t.Fatal(err)
		}
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != status {
			t.Errorf("%s: exited with %d, want %d", flags, cmd.ProcessState.ExitCode(), status)
		}
	}
}

func TestFrackRefusesBeforeAnythingChanges(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "tc", "nft", "setpriv")
	bed := newFrackBed(t)
	before, notes := bed.Settings(), filepath.Join(t.TempDir(), "notes")
	if err := os.WriteFile(notes, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	for flags, want := range map[string]string{
		"--loss 5% --iface missing":        `no interface "missing"`,
		"--loss 5% --health-command false": "no fault was started",
		"--loss 5% --heartbeat nowhere":    "not a URL",
		"--loss 5% -o " + notes:            "not a MED trace",
		"--loss 500%":                      "--loss",
	} {
		if said := bed.med(2, nil, bed.frack(flags)...).stderr; !strings.Contains(said, want) {
			t.Errorf("%s: %s, want %q", flags, said, want)
		}
	}
	weak := exec.Command("setpriv", append([]string{"--bounding-set=-net_admin", medPath}, bed.frack("--loss 100%")...)...)
	if result := runCommand(t, weak); result.status != 2 || !strings.Contains(result.stderr, "CAP_NET_ADMIN") {
		t.Errorf("without the permission: %+v", result)
	}
	plan := bed.med(0, nil, bed.frack("--flows 33% --direction both --delay 10ms --dry-run")...).stdout
	if !strings.Contains(plan, "55.1% of the connections") || !strings.Contains(plan, "nothing was changed") {
		t.Errorf("the dry run says\n%s", plan)
	}
	if left, _ := os.ReadDir(bed.rundir); bed.Settings() != before || len(left) > 0 {
		t.Errorf("something changed: %v\n%s", left, bed.Settings())
	}
}

// BenchmarkFaultOn measures from the start of med until the first packet is lost.
func BenchmarkFaultOn(b *testing.B) {
	bed := newFrackBed(b)
	var total time.Duration
	for b.Loop() {
		stream, cmd, began := bed.Stream(testbed.IPv4), bed.command(bed.frack("--delay 50s")...), time.Now()
		if err := cmd.Start(); err != nil {
			b.Fatal(err)
		}
		for stream.Send(1, 0); len(stream.Receive(0, 2*time.Millisecond)) > 0; stream.Send(1, time.Millisecond) {
			continue
		}
		total += time.Since(began)
		_ = cmd.Process.Signal(os.Interrupt)
		_ = cmd.Wait()
	}
	b.ReportMetric(total.Seconds()*1000/float64(b.N), "ms-to-on")
}

func BenchmarkFaultRecovery(b *testing.B) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		b.Run(strings.Fields(signal.String())[0], func(b *testing.B) {
			bed := newFrackBed(b)
			var worst time.Duration
			for b.Loop() {
				fault, stream := bed.start(bed.frack("--delay 50s")), bed.Stream(testbed.IPv4)
				ended := time.Now()
				_ = fault.Process.Signal(signal)
				worst = max(worst, stream.Outage().Sub(ended))
				_ = fault.Process.Kill()
				_ = fault.Wait()
			}
			b.ReportMetric(worst.Seconds()*1000, "worst-ms-to-recover")
		})
	}
}
