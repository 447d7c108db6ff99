package test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/med/med/emulator"
	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/ovstest"
	"github.com/med/med/internal/testkit/testbed"
	"github.com/med/med/network"
	"github.com/med/med/replay"
	"github.com/med/med/traces"
)

var labEpoch = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

// labTrace imports dumps as the start of a trace.
func labTrace(t *testing.T, archive string) string {
	t.Helper()
	trace := filepath.Join(t.TempDir(), "lab.med")
	wantMed(t, 0, "import", labFiles(t, archive)+"@"+labEpoch.Format(time.RFC3339), "-o", trace)
	return trace
}

// appendAt adds an event of s1, so long after the start of a labTrace.
func appendAt(t *testing.T, trace string, after time.Duration, kind traces.Kind, value any) {
	t.Helper()
	data, err := json.Marshal(value)
	if err == nil {
		err = traces.Append(trace, traces.Event{Time: labEpoch.Add(after), Node: "s1", Kind: kind, Data: data})
	}
	if err != nil {
		t.Fatal(err)
	}
}

func frameOf(t *testing.T, text string) []byte {
	t.Helper()
	packet, err := ofctl.ParsePacket(text)
	if err != nil {
		t.Fatal(err)
	}
	data, err := frame.Build(&packet.Header, nil)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestReplayMakesEachChangeAtItsMoment(t *testing.T) {
	t.Parallel()
	needsLab(t)
	trace := labTrace(t, twoHosts)
	appendAt(t, trace, 100*time.Second, traces.SwitchDump, payload.SwitchDump{Flows: []string{"cookie=0xa,udp,actions=drop"}})
	for range 3 {
		appendAt(t, trace, 150*time.Second, traces.Sample, payload.Sample{InPort: "1", Length: 500, Frame: frameOf(t, "udp,tp_dst=7")})
	}
	appendAt(t, trace, 200*time.Second, traces.Fault, network.Fault{
		ID: "killed", For: network.Duration(50 * time.Second), Interfaces: []string{"1"}, Direction: network.In, Share: 1, Impairment: network.Impairment{Loss: 1},
	})
	appendAt(t, trace, 300*time.Second, traces.SwitchDump, payload.SwitchDump{Flows: []string{"cookie=0xb,actions=drop"}})
	began := time.Now()
	inLab(t, `
		eventually 'ovs-ofctl dump-flows s1 | grep -q "cookie=0xa.*n_packets=3, n_bytes=1500"'
		eventually 'med frack status | grep -q killed'
		med seek +260s
		eventually '! med frack status | grep -q killed'
		sleep 0.5; ovs-ofctl dump-flows s1 | grep -q cookie=0xa`,
		"replay", trace, "--speed", "100", "--samples", "--until", "+201s")
	if took := time.Since(began); took < 2*time.Second {
		t.Errorf("200 s at 100 times the speed took only %v", took)
	}
}

func TestReplayBeginsOnceEveryNodeIsDumped(t *testing.T) {
	t.Parallel()
	needsLab(t)
	trace := filepath.Join(t.TempDir(), "lab.med")
	wantMed(t, 0, "import", labFiles(t, twoHosts)+"@"+labEpoch.Format(time.RFC3339),
		labFiles(t, "-- s2.flows --\ncookie=0x2,actions=drop\n")+"@"+labEpoch.Add(time.Second/2).Format(time.RFC3339Nano), "-o", trace)
	inLab(t, `ovs-ofctl dump-flows s2 | grep -q cookie=0x2`, "replay", trace, "--speed", "0.001")
}

func TestReplayLaysAScenarioOver(t *testing.T) {
	t.Parallel()
	needsLab(t)
	scenario := filepath.Join(labFiles(t, "-- s.yaml --\ncontrol: 1ms\nflows: 100%\nloss: 100%\nsteps: [{for: 5m}]\n"), "s.yaml")
	inLab(t, `eventually 'med frack status | grep -q "100%"'; ! med exec h1 ping -c1 -W0.3 192.0.2.2`,
		"replay", labFiles(t, twoHosts), "--scenario", scenario, "--on", "s1:2")
}

func TestLabFollowsARecording(t *testing.T) {
	t.Parallel()
	needsLab(t)
	bridge, trace := ovstest.Start(t), filepath.Join(t.TempDir(), "live.med")
	bridge.AddBridge("s1")
	recorder := medCommand(t, "record", "--ovs", "-o", trace)
	recorder.Env = append(recorder.Env, bridge.Env()...)
	if err := recorder.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = recorder.Wait() })
	bridge.Ofctl("add-flow", "s1", "cookie=0x1,ip,actions=drop")
	eventually(t, "the bridge is recorded", func() bool { return strings.Contains(runMed(t, "show", trace, "s1").stdout, "0x1") })
	inLab(t, `add() { ovs-ofctl add-flow unix:`+bridge.Dir+`/s1.mgmt cookie=$1,priority=$1,actions=drop; }
		has() { ovs-ofctl dump-flows s1 | grep -q cookie=0x$1; }
		before=$(med seek end --json | sed -n 's/.*"at": "\(.*\)".*/\1/p')
		add 2; eventually 'has 2'
		med seek $before
		add 3; eventually 'med show `+trace+` s1 | grep -q cookie=0x3'; sleep 0.3
		has 1; if has 2 || has 3; then exit 1; fi
		med seek end; add 4; eventually 'has 2 && has 3 && has 4'`, "emulate", trace, "--follow")
}

func TestARecordedFaultFailsTheSameFlowsInTheLab(t *testing.T) {
	t.Parallel()
	needsLab(t)
	bed, trace := newFrackBed(t), filepath.Join(t.TempDir(), "router.med")
	bed.Listen(testbed.IPv4, 80)
	recorder := bed.command("record", "--netns", bed.Router.Name, "-o", trace)
	if err := recorder.Start(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the router is recorded", func() bool { return runMed(t, "show", trace, bed.Router.Name).status == 0 })
	running := bed.start(bed.frack("--flows 33% --loss 100% --for 5m"))
	fault := bed.faults()[0]
	attempts := bed.Connect(testbed.IPv4, 80, 300)
	if failed := bed.Await(attempts, func(flow network.Flow) bool { return !fault.Fault.Chooses(flow) }); failed == 0 {
		t.Fatal("the fault failed no flow")
	}
	opened := map[network.Flow]bool{}
	for flow := range attempts {
		opened[flow] = attempts.Open(flow)
	}
	during := time.Now()
	_ = running.Process.Signal(os.Interrupt)
	running.wantEnd(t, 1, "recorded in")
	_ = recorder.Process.Signal(os.Interrupt)
	if err := recorder.Wait(); err != nil {
		t.Fatal(err)
	}

	hosts := labFiles(t, strings.ReplaceAll(`-- hosts.yaml --
hosts: {client: {at: "R:left", ip: 192.0.2.2/24}, server: {at: "R:right", ip: 198.51.100.2/24}}`, "R:", bed.Router.Name+":"))
	source, err := load.Open(t.Context(), trace, load.Options{Topology: filepath.Join(hosts, "hosts.yaml")})
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	lab, err := emulator.Start(t.Context(), (*replay.Recording)(source.Handle()), replay.Moment{Time: fault.Since.Add(-time.Millisecond)}, emulator.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer lab.Close()
	twin := *bed.Bed
	twin.Client, twin.Server = hostOf(t, lab, "client"), hostOf(t, lab, "server")
	twin.Listen(testbed.IPv4, 80)
	for _, step := range []struct {
		until time.Time
		opens func(network.Flow) bool
	}{{lab.Moment().Time, testbed.All}, {during, func(flow network.Flow) bool { return opened[flow] }}, {source.End, testbed.All}} {
		if err := lab.Play(t.Context(), emulator.Playing{Until: replay.Moment{Time: step.until}, Speed: 20}); err != nil || len(lab.Omissions()) > 0 {
			t.Fatal(err, lab.Omissions())
		}
		again := twin.Connect(testbed.IPv4, 80, 300)
		twin.Await(again, step.opens)
		again.Close()
	}
}

func hostOf(t *testing.T, lab *emulator.Lab, name string) *netnstest.Namespace {
	t.Helper()
	site, err := lab.Locate(name)("eth0", network.In)
	if err != nil {
		t.Fatal(err)
	}
	ns, err := netns.Open(site.Namespace)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ns.Close() })
	return &netnstest.Namespace{Namespace: ns}
}
