package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/proof"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/network"
)

// A labTruth is what real switches and pings showed during the outage.
type labTruth struct {
	folder, capture string
	Settled         string
	Checkpoints     []struct {
		Name, At string
		Pings    []struct {
			From, To string
			Answered bool
		}
		Probes []struct {
			Node, Outcome string
			Packet        network.Packet
			Hops          []struct {
				Node string
				In   int  `json:"in_port"`
				Out  *int `json:"out_port"`
			}
		}
	}
}

func readLabTruth(t testing.TB) labTruth {
	t.Helper()
	needsLab(t)
	truth := labTruth{folder: testenv.Corpus(t, "incidents", "outage")}
	truth.capture = filepath.Join(truth.folder, "capture.pcap")
	text, err := os.ReadFile(filepath.Join(truth.folder, "truth.json"))
	if err != nil || json.Unmarshal(text, &truth) != nil || len(truth.Checkpoints) != 4 {
		t.Fatal("truth.json does not hold four checkpoints:", err)
	}
	return truth
}

func TestLabEqualsTheOutageAtEachCheckpoint(t *testing.T) {
	t.Parallel()
	truth := readLabTruth(t)
	testenv.Programs(t, "iperf3")
	script := "cd " + t.TempDir() + "\n"
	for _, i := range []int{3, 1, 2, 0} {
		c := truth.Checkpoints[i]
		script += fmt.Sprintf(`med seek %s
			for dump in '%s'/flows/%s/*.gz; do zcat "$dump" >dump; ovs-ofctl -O OpenFlow13 diff-flows $(basename "$dump" .flows.gz) ./dump; done
			`, c.At, truth.folder, c.Name)
		for _, ping := range c.Pings {
			test := map[bool]string{true: "med exec %s ping -qc1 -w30 %s", false: "! med exec %s ping -qc1 -W0.5 %s"}[ping.Answered]
			script += fmt.Sprintf("{ "+test+" >/dev/null || echo wrong ping at %s: %[1]s %[2]s; } &\n", ping.From, ping.To, c.Name)
		}
		script += "wait\n"
	}
	script += `med exec h9 iperf3 --server --one-off --daemon
		eventually 'med exec h13 iperf3 --client 192.0.2.9 --bytes 1M >/dev/null 2>&1'`
	result := inLab(t, script, "emulate", truth.capture, "--topology", filepath.Join(truth.folder, "topology.json"), "--at", "+0s")
	if result.stdout+result.stderr != "" {
		t.Errorf("the lab said:\n%s%s", result.stdout, result.stderr)
	}
}

func TestRealPacketsConfirmTheOutage(t *testing.T) {
	t.Parallel()
	truth := readLabTruth(t)
	type report struct {
		Findings []struct {
			Kind      string
			Confirmed bool
		}
	}
	got := medJSON[report](t, 1, "check", truth.capture, "--since", truth.Settled, "--confirm")
	if text := fmt.Sprint(got.Findings); text != "[{loop true} {blackhole true} {blackhole true}]" {
		t.Errorf("findings: %s", text)
	}
}

func TestRealPacketsTakeTheOutagesPaths(t *testing.T) {
	t.Parallel()
	truth := readLabTruth(t)
	source, err := load.Open(t.Context(), truth.capture, load.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	var prover proof.Prover
	defer prover.Close()
	for _, c := range truth.Checkpoints {
		at, _ := source.ParseTime(c.At)
		state, err := source.At(t.Context(), at)
		if err != nil {
			t.Fatal(err)
		}
		for _, probe := range c.Probes[:2] { // those that meet the incidents
			want := probe.Outcome
			for _, hop := range probe.Hops {
				if want += fmt.Sprintf(" %s:%d>", hop.Node, hop.In); hop.Out != nil {
					want += fmt.Sprint(*hop.Out)
				}
			}
			got, err := prover.Trace(t.Context(), state, probe.Node, probe.Packet)
			if err != nil || len(got.Paths) != 1 || spellPath(got.Paths[0]) != want || len(got.Notes) > 0 {
				t.Errorf("at %s, %s went %+v, want %s: %v", c.Name, probe.Packet, got, want, err)
			}
		}
	}
}

func spellPath(path debugger.Path) string {
	words := []string{string(path.Outcome)}
	for _, hop := range path.Hops {
		if words = append(words, hop.Node+":"+hop.InPort+">"); hop.OutPort != nil {
			words[len(words)-1] += *hop.OutPort
		}
	}
	return strings.Join(words, " ")
}
