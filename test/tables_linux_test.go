package test

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/testkit/ovstest"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/traces"
)

func kindsOf(report debugger.TableReport) string {
	var kinds []string
	for _, d := range report.Differences {
		kinds = append(kinds, d.Node+" "+d.Kind)
	}
	return strings.Join(kinds, ", ")
}

// runBehind starts a program that is killed when the test ends.
func runBehind(t *testing.T, program string, args ...string) {
	t.Helper()
	testenv.Programs(t, program)
	cmd := exec.CommandContext(t.Context(), program, args...)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
}

func unusedAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func TestTablesFindARuleChangedBehindTheControllersBack(t *testing.T) {
	t.Parallel()
	needsLab(t)
	bridge, trace := ovstest.Start(t), filepath.Join(t.TempDir(), "channel.med")
	bridge.AddBridge("s1")
	for _, n := range []string{"1", "2", "3"} {
		bridge.Vsctl("add-port", "s1", "p"+n, "--", "set", "interface", "p"+n, "type=dummy", "ofport_request="+n)
	}
	proxy, controller := unusedAddress(t), unusedAddress(t)
	app := filepath.Join(labFiles(t, fixingController), "fix.py")
	_, port, _ := net.SplitHostPort(controller)
	runBehind(t, "osken-manager", "--ofp-listen-host", "127.0.0.1", "--ofp-tcp-listen-port", port, app)
	runBehind(t, "med", "record", "--proxy", proxy+"="+controller, "--dump-every", "1s", "-o", trace)
	bridge.Vsctl("set-controller", "s1", "tcp:"+proxy, "--", "set", "controller", "s1", "max_backoff=1000")
	eventually(t, "a dump agrees with the controller", func() bool {
		return strings.Contains(runMed(t, "show", trace, "s1").stdout, "in_port=2") && runMed(t, "tables", trace).status == 0
	})
	live := func(against string) medResult {
		cmd := medCommand(t, "tables", trace, "--against", against)
		cmd.Env = append(cmd.Env, bridge.Env()...)
		return runCommand(t, cmd)
	}
	if result := live("s1"); result.status != 0 {
		t.Errorf("against the live bridge: %+v", result)
	}
	before := time.Now().UTC().Format(time.RFC3339Nano)

	bridge.Ofctl("mod-flows", "s1", "in_port=2,actions=output:3")
	eventually(t, "a dump differs", func() bool { return runMed(t, "tables", trace).status == 1 })
	for _, args := range [][]string{{}, {"--against", "lab"}} {
		report := medJSON[debugger.TableReport](t, 1, append([]string{"tables", trace}, args...)...)
		if kindsOf(report) != "s1 altered" || !strings.HasSuffix(report.Differences[0].Told, "output:1") ||
			len(report.Packets) != 1 || report.Packets[0].After != "delivered at s1:3" {
			t.Errorf("tables %q: %+v", args, report)
		}
	}
	wantMed(t, 0, "tables", trace, "--at", before)
	cmd := medCommand(t, "tables", trace, "--at", before, "--against", "ovs")
	if cmd.Env = append(cmd.Env, bridge.Env()...); !strings.Contains(runCommand(t, cmd).stdout, "altered at s1") {
		t.Error("the live bridge does not differ from what it was told")
	}
}

// floodSamples has a real switch, whose one rule has these actions, sample ARP requests by sFlow.
func floodSamples(t *testing.T, actions string) (trace string, samples []payload.Sample) {
	trace = filepath.Join(t.TempDir(), "sflow.med")
	inLab(t, fmt.Sprintf(`
		ovs-vsctl -- --id=@s create sflow agent=lo 'target="127.0.0.1:6343"' sampling=1 polling=0 -- set bridge s1 sflow=@s
		med record --ovs --sflow 127.0.0.1:6343 -o %[1]s & recorder=$!
		eventually 'med show %[1]s s1 2>&1 | grep -q arp'
		eventually 'med exec h1 ping -c1 -W0.1 192.0.2.99; med log %[1]s --kind sample | grep -q arp'
		kill $recorder; wait $recorder`, trace), "emulate", labFiles(t, floodingSwitch(actions)))
	reader, err := traces.Open(trace)
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	for event := range reader.Events(0) {
		if sample, _ := playback.Payload[payload.Sample](&event); event.Kind == traces.Sample {
			samples = append(samples, sample)
		}
	}
	return trace, samples
}

func floodingSwitch(actions string) string {
	return `
-- topology.yaml --
hosts: {h1: {at: "s1:1", ip: 192.0.2.1/24}}
-- s1.ports --
 1(p1): addr:02:00:00:00:01:01
 2(p2): addr:02:00:00:00:01:02
 3(p3): addr:02:00:00:00:01:03
 LOCAL(s1): addr:02:00:00:00:01:00
     config:     PORT_DOWN
     state:      LINK_DOWN
-- s1.flows --
arp,actions=` + actions + "\n"
}

func TestTablesFindAFloodBackOutOfTheInputPort(t *testing.T) {
	t.Parallel()
	needsLab(t)
	healthy, _ := floodSamples(t, "flood")
	if report := medJSON[debugger.TableReport](t, 0, "tables", healthy); report.Samples == 0 {
		t.Errorf("no sample of the healthy switch was judged: %+v", report)
	}

	// The samples of a switch that also floods backwards, beside the rule that it should follow.
	_, samples := floodSamples(t, "flood,in_port")
	trace := labTrace(t, floodingSwitch("flood"))
	for _, sample := range samples {
		appendAt(t, trace, time.Millisecond, traces.Sample, sample)
	}
	named := payload.Sample{InPort: "2", OutPorts: []string{"1", "2", "3"}, Frame: samples[0].Frame}
	appendAt(t, trace, time.Millisecond, traces.Sample, named)
	wrong := medJSON[debugger.TableReport](t, 1, "tables", trace).Forwarding
	if len(wrong) != 2 || wrong[0].Samples != len(samples) || !strings.Contains(wrong[0].Rules[0].Text, "FLOOD") || len(wrong[1].Actual) != 3 {
		t.Errorf("want the counted flood and the named one: %+v", wrong)
	}
}

func TestTablesExcuseASampleFromJustBeforeAChange(t *testing.T) {
	t.Parallel()
	trace := labTrace(t, twoHosts)
	late := payload.Sample{InPort: "1", OutPorts: []string{"2"}, Frame: frameOf(t, "udp")}
	appendAt(t, trace, 10*time.Second, traces.SwitchDump, payload.SwitchDump{Flows: []string{"in_port=1,actions=output:3"}})
	appendAt(t, trace, 11*time.Second, traces.Sample, late)
	appendAt(t, trace, 20*time.Second, traces.Sample, late)
	report := medJSON[debugger.TableReport](t, 1, "tables", trace)
	if len(report.Forwarding) != 1 || report.Forwarding[0].Samples != 1 || !report.Forwarding[0].At.Equal(labEpoch.Add(20*time.Second)) {
		t.Errorf("want only the later sample: %+v", report.Forwarding)
	}
}

func TestTheOutagesSwitchesHeldWhatTheyWereTold(t *testing.T) {
	t.Parallel()
	truth := readLabTruth(t)
	loop := truth.Checkpoints[1]
	for _, args := range [][]string{{"--against", "lab"}, {"--at", loop.At, "--against", filepath.Join(truth.folder, "flows", loop.Name)}} {
		if report := medJSON[debugger.TableReport](t, 0, append([]string{"tables", truth.capture}, args...)...); report.Tables != 20 {
			t.Errorf("tables %q: %+v", args, report)
		}
	}
	report := medJSON[debugger.TableReport](t, 1, "tables", truth.capture, "--at", truth.Checkpoints[0].At, "--against", filepath.Join(truth.folder, "flows", loop.Name))
	if len(report.Packets) == 0 || fmt.Sprint(report.Packets[0].Destinations) != "[198.18.14.208/28]" || !strings.Contains(kindsOf(report), "a8 altered") {
		t.Errorf("the healthy state against the loop's dumps: %+v", report)
	}
}
