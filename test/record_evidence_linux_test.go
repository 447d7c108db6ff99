package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/verdict"
)

// A routerPair is two routers on a link. The first sends 10.9.0.0/24 to the second, which discards it.
type routerPair struct {
	r1, r2 *netnstest.Namespace
	folder string
	t      testing.TB
}

func newRouterPair(t testing.TB) *routerPair {
	p := &routerPair{netnstest.New(t, "r1"), netnstest.New(t, "r2"), t.TempDir(), t}
	p.r1.Link("eth0", p.r2, "eth0")
	for i, r := range []*netnstest.Namespace{p.r1, p.r2} {
		r.Run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6")
		r.IP(fmt.Sprintf("link set eth0 address 02:00:00:00:00:0%d", i+1), fmt.Sprintf("addr add 10.0.0.%d/24 dev eth0", i+1),
			fmt.Sprintf("neigh add 10.0.0.%d lladdr 02:00:00:00:00:0%[1]d dev eth0", 2-i))
	}
	p.r1.IP("route add 10.9.0.0/24 via 10.0.0.2")
	p.r2.IP("route add blackhole 10.9.0.0/24 metric 9")
	return p
}

// loop makes a loop with "add", and ends it with "del".
func (p *routerPair) loop(op string) { p.r2.IP("route " + op + " 10.9.0.0/24 via 10.0.0.1") }

func (p *routerPair) path(name string) string { return filepath.Join(p.folder, name) }

// record runs in the first router's namespace, whose loopback is the test's own.
func (p *routerPair) record(name string, args ...string) *recorderProcess {
	p.t.Helper()
	return startRecorderProcess(p.t, p.r1, medCommand(p.t, append([]string{"record", "-o", p.path(name)}, args...)...))
}

func TestRecordStallIsAGapAndAStopKeepsTheBacklog(t *testing.T) {
	t.Parallel()
	p := newRouterPair(t)
	// As in the systemd unit, on a machine with no Open vSwitch.
	cmd := medCommand(t, "record", "-o", p.path("t.med"), "--ovs", "--netns", p.r1.Name, "--netns", p.r2.Name)
	cmd.Env = append(cmd.Env, "OVS_RUNDIR="+t.TempDir())
	recorder := startRecorderProcess(t, p.r1, cmd)
	recorder.await("it will be recorded once it starts")

	recorder.signal(syscall.SIGSTOP)
	reader := medCommand(t, "info", p.path("t.med"))
	waiting := startProcess(t, p.r1, reader)
	waiting.await("waiting for the recorder")
	waiting.signal(syscall.SIGTERM)
	if _ = reader.Wait(); reader.ProcessState.ExitCode() != 2 {
		t.Errorf("a reader of a frozen recorder: %v", reader.ProcessState)
	}
	p.loop("add")
	p.loop("del")
	const count = 20_000
	var routes []string
	for i := range count {
		routes = append(routes, fmt.Sprintf("route add blackhole 20.%d.%d.0/24", i>>8, i&255))
	}
	p.r1.IP(routes...)
	recorder.signal(syscall.SIGINT)
	recorder.signal(syscall.SIGCONT)
	if err := recorder.Wait(); err != nil {
		t.Fatal(err)
	}
	if info := medJSON[recordInfo](t, 0, "info", p.path("t.med")); info.Counts["router_update"] < count+2 ||
		len(info.Gaps) == 0 || !strings.Contains(info.Gaps[len(info.Gaps)-1].Reason, "stood still") {
		t.Errorf("%+v", info)
	}
}

func TestRecordGoesOnInANewFile(t *testing.T) {
	r := newRecordRig(t)
	r.AddBridge("br0")
	r.Ofctl("add-flow", "br0", "arp,actions=flood")
	recorder := r.record("--ovs")
	if result := r.med("import", "../traces/samples/reroute.pcap", "-o", r.trace, "--force"); !strings.Contains(result.stderr, "is being recorded") {
		t.Errorf("import onto a recording: %+v", result)
	}
	if err := os.Truncate(r.trace, 0); err != nil {
		t.Fatal(err)
	}
	recorder.await("it was truncated; recording goes on in a new file")
	r.Ofctl("add-flow", "br0", "ip,actions=drop")
	r.caughtUp("br0")
	recorder.stop()
	if info := r.med("info", r.trace).stdout; !strings.Contains(info, "was stopped in good order") {
		t.Error(info)
	}
}

func TestDroppedHistoryKeepsOpenFindings(t *testing.T) {
	r := newRecordRig(t)
	r.AddBridge("br0")
	for _, port := range []string{"1", "2"} {
		r.Vsctl("add-port", "br0", "p"+port, "--", "set", "interface", "p"+port, "type=dummy", "ofport_request="+port)
		r.Ofctl("mod-port", "br0", port, "up")
		r.Ofctl("add-flow", "br0", "ip,nw_dst=192.0.2."+port+",actions="+port)
	}
	recorder := r.record("--ovs", "--keep", "1s", "--dump-every", "300ms")
	r.Ofctl("del-flows", "br0", "ip,nw_dst=192.0.2.2")
	broken := r.caughtUp("br0").at
	eventually(t, "the beginning is dropped, and again", func() bool { return r.info().Start.After(broken.Add(2 * time.Second)) })
	recorder.stop()
	cut := filepath.Join(t.TempDir(), "cut.med")
	wantMed(t, 0, "import", r.trace, "--since", "end", "-o", cut)
	for _, trace := range []string{r.trace, cut} {
		findings := medJSON[debugger.Report](t, 1, "check", trace).Findings
		if f := findings[0]; len(findings) != 1 || f.Kind != verdict.KindBlackhole || f.From.After(broken) || f.Until != nil || !strings.HasPrefix(f.Cause.Text, "removed") {
			t.Errorf("%s: %+v", trace, findings)
		}
	}
}

// The monitor and the capture both see each change of a real controller, and it is played once.
func TestRecordCaptureBesideTheMonitor(t *testing.T) {
	r := newRecordRig(t)
	controller := r.startOSKen()
	captured := *r
	captured.trace += ".captured"
	both, capture := r.record("--capture", "any", "--ovs", "--dump-every", "0"), captured.record("--capture", "lo")
	r.addControlledPair("tcp:127.0.0.1:6653")
	for round := 1; round <= 2; round++ {
		controller.round(round)
		captured.caughtUp("s1")
		r.caughtUp("s2")
	}
	both.stop()
	capture.signal(syscall.SIGKILL)
	_ = capture.Wait()
	controller.round(3) // the channel does not depend on them
	for _, rig := range []*recordRig{r, &captured} {
		if info := rig.info(); info.Counts["flow_mod"] != 2*(1+2*300) || len(info.Nodes) != 2 {
			t.Errorf("%+v", info)
		}
	}
	if info := captured.med("info", captured.trace).stdout; !strings.Contains(info, "was killed") {
		t.Error(info)
	}
}

func TestKilledFrackEndsInTheTrace(t *testing.T) {
	t.Parallel()
	bed, trace := newFrackBed(t), filepath.Join(t.TempDir(), "faults.med")
	fault := bed.start(bed.frack("--loss 100% --for 5m -o " + trace))
	log := func() string { return runMed(t, "log", trace).stdout }
	eventually(t, "the fault is recorded", func() bool { return strings.Contains(log(), "begun") })
	if err := fault.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "its end is recorded", func() bool { return strings.Contains(log(), "ended") })
}

func TestSnapshotLeavesOutIPsecKeys(t *testing.T) {
	r := newRecordRig(t)
	r.AddBridge("br0")
	for i, key := range []string{"hunter2", `"a, \"b\"} hunter2"`} {
		name := fmt.Sprint("t", i)
		r.Vsctl("add-port", "br0", name, "--", "set", "interface", name, "type=gre", fmt.Sprint("options:remote_ip=192.0.2.", i+1), "options:psk="+key)
	}
	folder := filepath.Join(t.TempDir(), "snapshot")
	cmd := medCommand(t, "snapshot", folder, "--no-netns", "--machine", "hv")
	cmd.Env = append(cmd.Env, r.Env()...)
	r.ns.Background(cmd)
	_ = cmd.Wait() // its files tell
	files, _ := filepath.Glob(folder + "/*")
	if !slices.Contains(files, folder+"/hv.vsctl") {
		t.Fatalf("it wrote %v", files)
	}
	for _, file := range files {
		if text, _ := os.ReadFile(file); strings.Contains(string(text), "hunter2") || strings.HasSuffix(file, ".vsctl") && !strings.Contains(string(text), "192.0.2.2") {
			t.Errorf("%s:\n%s", file, text)
		}
	}
	wantMed(t, 0, "info", folder)
}
