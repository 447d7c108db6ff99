package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/med/med/internal/fault/experiment"
	"github.com/med/med/internal/testkit/testenv"
)

// h1 is at the switch s1, which leads to r1, r2 and h2.
const namedNetwork = `
-- topology.yaml --
links: [["s1:2", "r1:r1-s1"], ["r1:r1-r2", "r2:r2-r1"]]
hosts: {h1: {at: "s1:1", ip: 10.1.0.2/24}, h2: {at: "r2:lan", ip: 10.2.0.2/24}}
-- s1.flows --
in_port=1,actions=output:2
in_port=2,actions=output:1
-- r1.routes --
10.1.0.0/24 dev r1-s1 proto kernel scope link src 10.1.0.1
10.0.0.0/24 dev r1-r2 proto kernel scope link src 10.0.0.1
10.2.0.0/24 via 10.0.0.2 dev r1-r2
-- r2.routes --
10.2.0.0/24 dev lan proto kernel scope link src 10.2.0.1
10.0.0.0/24 dev r2-r1 proto kernel scope link src 10.0.0.2
10.1.0.0/24 via 10.0.0.1 dev r2-r1
`

const labPings = `
works() { eventually 'med exec h1 ping -c1 -W1 h2 >/dev/null'; }
fails='! med exec h1 ping -c1 -W0.2 h2'
down='med exec r1 ip link show r1-r2 | grep -q "state DOWN"'
works
`

func TestFaultsByName(t *testing.T) {
	t.Parallel()
	needsLab(t)
	inLab(t, labPings+`
		for fault in '--partition h2' '--to h2 --loss 100%' '--from h1 --loss 100% --iface r1:r1-s1' '--iface s1:h1 --link-down' '--node-down r2' '--node-down h2'; do
			med frack $fault -- sh -c "$fails"
			works
		done
		med frack --iface r2:r1 --link-down -- sh -c "$down"
		med frack --iface r1:r1-r2 --flap 400ms --for 5m &
		eventually "$down"; works; eventually "$down"
		kill $!; if wait $!; then exit 1; fi
		for signal in KILL STOP; do
			med frack --iface r1:r1-r2 --link-down --for 5m &
			eventually "$down"; kill -$signal $!; works; kill -KILL $! || true
		done
		med frack --node-down r3 2>&1 | grep -q 'no host or node "r3"'
		med frack --iface r1:nowhere --link-down 2>&1 | grep -q 'no link "nowhere"'`, "emulate", labFiles(t, namedNetwork))
}

func TestStepsHavePlacesOfTheirOwn(t *testing.T) {
	t.Parallel()
	needsLab(t)
	scenario := filepath.Join(labFiles(t, `
-- s.yaml --
probe: ping://h2
probe-from: h1
control: 0s
for: 1200ms
steps:
  - {iface: "r1:r1-r2", link-down: true}
  - faults:
      - {iface: "r1:s1", delay: 20ms}
      - {from: h2, delay: 30ms}
`), "s.yaml")
	var report experiment.Report
	out := inLab(t, labPings+"med frack run "+scenario+" --json", "emulate", labFiles(t, namedNetwork)).stdout
	if err := json.Unmarshal([]byte(out), &report); err != nil || len(report.Phases) != 2 {
		t.Fatal(err, out)
	}
	down, slow := report.Phases[0].Probes[0], report.Phases[1].Probes[0]
	if down.Failed != down.Attempts || slow.Attempts > slow.Failed && slow.Median < 50e6 || len(report.Phases[1].Faults) != 2 || report.Phases[1].Readings[1].Chosen == 0 {
		t.Error(out)
	}
	inLab(t, `eventually 'med exec r1 ip link show r1-r2 | grep -q "state DOWN"'`, "replay", labFiles(t, namedNetwork), "--scenario", scenario, "--speed", "0.1")
}

func TestLabFailsWhenItsSwitchDies(t *testing.T) {
	t.Parallel()
	needsLab(t)
	result := runMed(t, "emulate", labFiles(t, twoHosts), "--", "sh", "-c", `kill -KILL $(cat "$OVS_RUNDIR/ovs-vswitchd.pid"); sleep 60`)
	if result.status != 2 || !strings.Contains(result.stderr, "ovs-vswitchd has died") || strings.Contains(result.stderr, "med halt") {
		t.Errorf("%+v", result)
	}
}

func TestAllThatACommandStartsEndsWithFrack(t *testing.T) {
	t.Parallel()
	for signal, status := range map[syscall.Signal]int{syscall.SIGTERM: 1, syscall.SIGKILL: -1} {
		bed, file := newFrackBed(t), filepath.Join(t.TempDir(), "pid")
		fault := bed.start(bed.frack("--loss 100%", "--", "sh", "-c", `setsid sh -c 'echo $$ >`+file+`; exec sleep 600' >&- 2>&- & sleep 600`))
		var pid int
		eventually(t, "the daemon runs", func() bool {
			text, _ := os.ReadFile(file)
			pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
			return pid != 0
		})
		_ = fault.Process.Signal(signal)
		fault.wantEnd(t, status, "is on")
		eventually(t, "the daemon has ended", func() bool { return syscall.Kill(pid, 0) != nil })
	}
}

// Each packet of one flow has a mark and a priority of its own, and all are in the lane together.
func TestLaneKeepsMarkAndPriority(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "nft", "ping")
	g := newGrayNet(t, "r")
	g.addHosts("r", "r")
	r := g.ns["r"]
	r.Run("nft", `add table netdev t
		add chain netdev t first { type filter hook ingress device h1 priority -1000; }
		add rule netdev t first meta mark 0 icmp sequence 1-3 meta mark set icmp sequence map { 1 : 11, 2 : 12, 3 : 0 } meta priority set icmp sequence map { 1 : 1:1, 2 : 0:0, 3 : 1:3 }
		add chain netdev t last { type filter hook egress device h2 priority 1000; }`)
	mac := strings.Fields(r.Run("cat", "/sys/class/net/h2/address"))[0]
	for i, had := range []string{"mark 11 meta priority 1:1", "mark 12", "mark 0"} {
		r.Run("nft", fmt.Sprintf("add rule netdev t last icmp sequence %d meta %s ether saddr %s counter", i+1, had, mac))
	}
	bed := &frackBed{t: t, rundir: t.TempDir()}
	bed.start(strings.Fields("frack --delay 50ms --direction in --iface " + r.Name + ":h1"))
	r.Run("nft", "add table ip t; add chain ip t in { type filter hook prerouting priority 0; }; add rule ip t in icmp sequence 3 meta mark 0 meta priority 1:3 counter; "+
		"add chain ip t out { type filter hook postrouting priority 0; }; add rule ip t out icmp sequence 1 meta priority set 1:1")
	bed.start(strings.Fields("frack --delay 50ms --direction out --iface " + r.Name + ":h2"))
	g.ns["h1"].Run("ping", "-c3", "-i0.005", "-W30", "10.2.0.2")
	if rules := r.Run("nft", "list", "ruleset"); strings.Count(r.Run("nft", "list table netdev t")+r.Run("nft", "list table ip t"), "counter packets 1 ") != 4 {
		t.Error(rules)
	}
}
