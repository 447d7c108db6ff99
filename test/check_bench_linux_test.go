package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/replay"
)

// benchmarkCheck runs the whole process of a check, which must end with a status.
func benchmarkCheck(b *testing.B, status int, args ...string) {
	benchmarkMed(b, status, append([]string{"check"}, args...)...)
}

// benchmarkMed runs the whole process of any command.
func benchmarkMed(b *testing.B, status int, args ...string) {
	peak := 0.0
	for b.Loop() {
		cmd := medCommand(b, args...)
		if result := runCommand(b, cmd); result.status != status {
			b.Fatalf("exit status %d, want %d\n%s%s", result.status, status, result.stdout, result.stderr)
		}
		peak = max(peak, peakMemory(cmd))
	}
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s")
	b.ReportMetric(peak, "peak-MiB")
}

func BenchmarkCheckOutage(b *testing.B) {
	benchmarkCheck(b, 1, testenv.Corpus(b, "incidents/outage/capture.pcap"))
}

func BenchmarkCheckOVN(b *testing.B) { benchmarkCheck(b, 0, testenv.Corpus(b, "ovn")) }

func BenchmarkCheckStanfordUpdates(b *testing.B) {
	benchmarkCheck(b, 1, testenv.Corpus(b, "stanford/empty"), "--apply", testenv.Corpus(b, "stanford/updates.txt"), "--only", "loop")
}

// routedFatTree writes the dumps of a fat tree of k pods, in which each switch has a rule for each
// of some prefixes. Prefixes go round the hosts, and their ways up are spread over the core.
func routedFatTree(b *testing.B, k, prefixes int) string {
	half, folder := k/2, b.TempDir()
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			b.Fatal(err)
		}
	}
	writeSwitch := func(name string, port func(host, prefix int) int) {
		var flows strings.Builder
		for prefix := range prefixes {
			fmt.Fprintf(&flows, "priority=100,ip,nw_dst=10.%d.%d.0/24 actions=output:%d\n", prefix/256, prefix%256, 1+port(prefix*7919%(k*half*half), prefix))
		}
		write(name+".flows", flows.String())
	}
	links, hosts := "links:\n", "hosts:\n"
	for n := range k * half {
		pod, i := n/half, n%half
		for j := range half {
			links += fmt.Sprintf("  - [\"e%d:%d\", \"a%d:%d\"]\n  - [\"a%d:%d\", \"c%d:%d\"]\n", n, half+j+1, pod*half+j, i+1, n, half+j+1, i*half+j, pod+1)
			hosts += fmt.Sprintf("  h%d: {at: \"e%d:%d\", ip: 172.16.%d.%d}\n", n*half+j, n, j+1, n, j+1)
		}
		writeSwitch(fmt.Sprint("e", n), func(host, prefix int) int {
			if host/half == n {
				return host % half
			}
			return half + (prefix+n)%half
		})
		writeSwitch(fmt.Sprint("a", n), func(host, prefix int) int {
			if host/(half*half) == pod {
				return host / half % half
			}
			return half + (prefix/half+n)%half
		})
	}
	for n := range half * half {
		writeSwitch(fmt.Sprint("c", n), func(host, _ int) int { return host / (half * half) })
	}
	write("topology.yaml", links+hosts)
	return folder
}

func BenchmarkCheckFatTree(b *testing.B) {
	const k, switches = 16, 320
	for _, rules := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(rules, " rules"), func(b *testing.B) { benchmarkCheck(b, 0, routedFatTree(b, k, rules/switches)) })
	}
}

// BenchmarkTraceFiveHops measures the model's answer, and then the public call, which also reads the
// packet from text and puts each rule into words.
func BenchmarkTraceFiveHops(b *testing.B) {
	source, err := load.Open(b.Context(), testenv.Corpus(b, "incidents/outage/capture.pcap"), load.Options{})
	if err != nil {
		b.Fatal(err)
	}
	defer source.Close()
	at, _ := source.ParseTime("15:20:10")
	state, err := source.At(b.Context(), at)
	if err != nil {
		b.Fatal(err)
	}
	const text = "in_port=1,tcp,nw_dst=192.0.2.9,tp_dst=443"
	b.Run("model", func(b *testing.B) {
		net := state.Network()
		node, _ := net.Node("e7")
		packet, _ := ofctl.ParsePacket(text)
		engine := engine.New(facts.New(net))
		for b.Loop() {
			if paths := engine.Trace(model.End{Node: node, Port: 1}, &packet.Header, nil); len(paths[0].Hops) != 5 {
				b.Fatal(paths)
			}
		}
	})
	b.Run("as text", func(b *testing.B) {
		for b.Loop() {
			if result, err := debugger.Trace((*replay.State)(state), "e7", text); err != nil || len(result.Paths[0].Hops) != 5 {
				b.Fatal(result, err)
			}
		}
	})
}
