package test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/traces"
)

// writeChurn writes an indexed trace in which 20 switches have 30,000 rules replaced again and again.
func writeChurn(b *testing.B, path string, events int) {
	const switches, prefixes = 20, 1500
	w, err := traces.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	indexer, err := playback.NewIndexer(b.Context(), nil, store.CacheOf(w))
	r := rand.New(rand.NewPCG(1, 0))
	start := time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)
	for i := 0; i < events && err == nil; i++ {
		e := traces.Event{ID: uint64(i + 1), Time: start.Add(time.Duration(i) * time.Millisecond), Node: fmt.Sprint("s", i%switches), Conn: 1, Kind: traces.Connect}
		if i >= switches {
			m := flow.FlowMod{Rule: flow.Rule{Priority: 100, Actions: []flow.Action{flow.Output{Port: 1 + r.Uint32N(4)}}}}
			m.Match.SetExact(flow.EthType, flow.Uint(flow.EthIPv4))
			m.Match.SetExact(flow.IPDst, flow.Uint(10<<24+r.Uint64N(prefixes)))
			e.Kind = traces.ToSwitch
			e.Data, err = openflow.Encode(openflow.Message{Version: openflow.V13, XID: uint32(i), Body: &m})
		}
		if err = errors.Join(err, w.Write(e), indexer.Add(e)); err == nil && i%100_000 == 0 {
			err = w.Flush()
		}
	}
	if err != nil {
		b.Fatal(err)
	}
	if err := errors.Join(indexer.Close(), w.Close()); err != nil {
		b.Fatal(err)
	}
}

// BenchmarkSeek times the whole process that traces a packet at a random time in a long trace.
func BenchmarkSeek(b *testing.B) {
	for _, events := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(events, "-events"), func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "churn.med")
			writeChurn(b, path, events)
			r := rand.New(rand.NewPCG(2, 0))
			var slowest, cpu time.Duration
			for b.Loop() {
				begun := time.Now()
				cmd := medCommand(b, "trace", path, "s1", "in_port=9,ip,nw_dst=10.0.0.7", "--at", fmt.Sprintf("+%dms", 100+r.IntN(events-100)))
				if result := runCommand(b, cmd); result.status != 0 {
					b.Fatal(result.stderr)
				}
				slowest, cpu = max(slowest, time.Since(begun)), cpu+cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()
			}
			file, err := os.Stat(path)
			if err != nil {
				b.Fatal(err)
			}
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/seek")
			b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/seek")
			b.ReportMetric(slowest.Seconds(), "s/slowest")
			b.ReportMetric(float64(file.Size())/float64(events), "B/event")
		})
	}
}
