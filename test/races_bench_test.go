package test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/replay"
)

func corpusState(b *testing.B, path, at string) *replay.State {
	source, err := load.Open(b.Context(), testenv.Corpus(b, path), load.Options{})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = source.Close() })
	moment, err := source.ParseTime(at)
	if err != nil {
		b.Fatal(err)
	}
	state, err := source.At(b.Context(), moment)
	if err != nil {
		b.Fatal(err)
	}
	return (*replay.State)(state)
}

// detours writes flow-mods that each give a switch another next hop for a prefix. They are safe in the
// order that they are written, and many other orders loop.
func detours(b *testing.B, net *model.Network, updates, prefixes int) string {
	random := rand.New(rand.NewPCG(1, 2))
	rules := slices.DeleteFunc(net.Nodes[0].Switch.Rules(), func(r *model.Rule) bool { return r.Priority != 100 })[:prefixes]
	var text strings.Builder
	for _, rule := range rules {
		next := map[*model.Node]*model.Node{}
		for _, node := range net.Nodes {
			if wire := node.Wires[node.Switch.Find(&rule.Rule).Actions[0].(flow.Output).Port]; wire != nil {
				next[node] = wire.Peers[0].Node
			}
		}
		for made := 0; made < updates/prefixes; {
			node := net.Nodes[random.IntN(len(net.Nodes))]
			port := slices.Sorted(maps.Keys(node.Wires))[random.IntN(len(node.Wires))]
			peer := node.Wires[port].Peers[0].Node
			end := peer
			for end != node && next[end] != nil {
				end = next[end]
			}
			if end != node && next[node] != peer {
				next[node], made = peer, made+1
				fmt.Fprintf(&text, "%s modify_strict priority=100,%s,actions=output:%d\n", node.Name, ofctl.FormatMatch(rule.Match), port)
			}
		}
	}
	path := filepath.Join(b.TempDir(), "change.txt")
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		b.Fatal(err)
	}
	return path
}

// benchmarkDetours runs work on concurrent flow-mods to the fat tree of 30,000 rules.
func benchmarkDetours(b *testing.B, work func(*testing.B, *debugger.Change)) {
	state := corpusState(b, "incidents/outage/capture.pcap", "15:20:17")
	for _, size := range [][2]int{{1000, 100}, {3000, 300}, {10000, 1000}, {3000, 100}, {10000, 100}} {
		b.Run(fmt.Sprintf("%d over %d", size[0], size[1]), func(b *testing.B) {
			path := detours(b, (*playback.State)(state).Network(), size[0], size[1])
			for b.Loop() {
				change, err := debugger.ReadChange(state, path)
				if err != nil {
					b.Fatal(err)
				}
				work(b, change)
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys)/(1<<20), "MiB")
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s")
		})
	}
}

func BenchmarkRaces(b *testing.B) {
	benchmarkDetours(b, func(b *testing.B, change *debugger.Change) {
		report, err := change.Races(b.Context(), debugger.RaceOptions{})
		if err != nil || len(report.Findings) == 0 || slices.ContainsFunc(report.Findings, func(f debugger.Finding) bool { return f.Kind == debugger.KindUnknown }) {
			b.Fatalf("want races and nothing unknown, got %d findings: %v", len(report.Findings), err)
		}
	})
}

func BenchmarkPlan(b *testing.B) {
	benchmarkDetours(b, func(b *testing.B, change *debugger.Change) {
		plan, err := change.Plan(b.Context(), debugger.RaceOptions{})
		if err != nil || plan.Rounds == nil {
			b.Fatal(plan.Refusal, err)
		}
		b.ReportMetric(float64(len(plan.Rounds)), "rounds")
	})
}

func BenchmarkRacesOutage(b *testing.B) {
	recording := corpusState(b, "incidents/outage/capture.pcap", "start").Recording()
	for b.Loop() {
		if report, err := debugger.Races(b.Context(), recording, debugger.RaceOptions{}); err != nil || len(report.Findings) != 3 {
			b.Fatalf("want 3 findings, got %d: %v", len(report.Findings), err)
		}
	}
}

func BenchmarkApplyStanford(b *testing.B) {
	const updates = 7680
	change, err := debugger.ReadChange(corpusState(b, "stanford/empty", "end"), testenv.Corpus(b, "stanford/updates.txt"))
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		report, err := change.Check(b.Context(), debugger.Options{Only: []debugger.Kind{debugger.KindLoop}})
		if err != nil || len(report.Findings) == 0 {
			b.Fatalf("want loops, got %d findings: %v", len(report.Findings), err)
		}
	}
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N)/updates, "µs/update")
}
