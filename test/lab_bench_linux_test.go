package test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/ovstest"
	"github.com/med/med/internal/testkit/testenv"
)

// besideMininet times a network up, loaded and down: in a lab, and from a folder of dumps in Mininet.
func besideMininet(b *testing.B, folder string, emulate ...string) {
	testenv.Programs(b, "mn", "unshare")
	var lab, mininet time.Duration
	for b.Loop() {
		began := time.Now()
		wantMed(b, 0, append(emulate, "--", "true")...)
		lab += time.Since(began)

		// Mininet's time leaves out starting and stopping Open vSwitch; the lab's does not.
		machine := netnstest.New(b, "mininet")
		instance := ovstest.StartIn(b, machine.Namespace, ovs.Netdev)
		peer := exec.Command("ip", "netns", "exec", machine.Name, "unshare", "--pid", "--mount-proc", "--kill-child",
			"/usr/bin/python3", "testdata/mininet_load.py", folder)
		peer.Env = append(os.Environ(), instance.Env()...)
		began = time.Now()
		if result := runCommand(b, peer); result.status != 0 {
			b.Fatalf("Mininet failed:\n%s%s", result.stdout, result.stderr)
		}
		mininet += time.Since(began)
		instance.Close()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(lab.Seconds()/float64(b.N), "med-s")
	b.ReportMetric(mininet.Seconds()/float64(b.N), "mininet-s")
	b.ReportMetric(lab.Seconds()/mininet.Seconds(), "ratio")
}

func BenchmarkLabOutage(b *testing.B) {
	truth := readLabTruth(b)
	healthy, folder := truth.Checkpoints[0], b.TempDir()
	const unpack = `cp "$1/topology.json" . && for dump in "$1"/flows/"$2"/*.gz; do zcat "$dump" >"$(basename "$dump" .gz)"; done`
	cmd := exec.Command("sh", "-ec", unpack, "-", truth.folder, healthy.Name)
	if cmd.Dir = folder; runCommand(b, cmd).status != 0 {
		b.Fatal("cannot unpack the dumps")
	}
	besideMininet(b, folder, "emulate", truth.capture, "--at", healthy.At)
}

// BenchmarkLabFatTree has k=8: 80 switches, 128 hosts and 120,000 rules.
func BenchmarkLabFatTree(b *testing.B) {
	needsLab(b)
	const k, half, rulesEach = 8, 4, 1500
	var links [][2]string
	hosts, switches := map[string]any{}, map[string]bool{}
	at := func(tier string, n, port int) string {
		switches[fmt.Sprint(tier, n+1)] = true
		return fmt.Sprintf("%s%d:%d", tier, n+1, port+1)
	}
	for n := range k * half * half {
		pod, i, j := n/(half*half), n/half%half, n%half
		links = append(links, [2]string{at("e", pod*half+i, half+j), at("a", pod*half+j, i)}, [2]string{at("a", pod*half+i, half+j), at("c", i*half+j, pod)})
		hosts[fmt.Sprint("h", n+1)] = map[string]string{"at": at("e", pod*half+i, j), "ip": fmt.Sprintf("192.0.2.%d/24", n+1), "mac": fmt.Sprintf("02:00:00:00:00:%02x", n+1)}
	}
	topology, _ := json.Marshal(map[string]any{"links": links, "hosts": hosts})
	var archive strings.Builder
	fmt.Fprintf(&archive, "-- topology.json --\n%s\n", topology)
	for name := range switches {
		fmt.Fprintf(&archive, "-- %s.flows --\n", name)
		for i := range rulesEach {
			fmt.Fprintf(&archive, "priority=100,ip,nw_dst=198.18.%d.%d/28,actions=output:%d\n", i/16, i%16*16, i%k+1)
		}
	}
	folder := labFiles(b, archive.String())
	besideMininet(b, folder, "emulate", folder)
}

// BenchmarkLabSeek runs med seek, whole process, back and forth over the outage's bad update.
func BenchmarkLabSeek(b *testing.B) {
	truth := readLabTruth(b)
	const rounds = 20
	var total time.Duration
	for b.Loop() {
		out := inLab(b, fmt.Sprintf(`began=$(date +%%s%%N); for _ in $(seq %d); do med seek %s; med seek %s; done; echo $(($(date +%%s%%N) - began))ns`,
			rounds, truth.Checkpoints[1].At, truth.Checkpoints[0].At),
			"emulate", filepath.Join(truth.folder, "capture.pcap"), "--at", truth.Checkpoints[0].At).stdout
		took, err := time.ParseDuration(strings.TrimSpace(out))
		if err != nil {
			b.Fatal(err)
		}
		total += took
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total.Seconds()*1000/float64(2*rounds*b.N), "ms/seek")
}
