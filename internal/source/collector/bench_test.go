package collector

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/source/recorder"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
)

// simulate publishes flow-mods as a recorder would, at a rate, and then heartbeats until ctx ends.
func simulate(ctx context.Context, link Link, name string, mods [][]byte, total uint64, rate float64) {
	conn := must(link.connect(name))
	defer conn.Close()
	js := must(jetstream.New(conn))
	e := envelope{identity: identity{name, 1}, Machine: name, Clock: &reading{}}
	var events []store.Event
	for start, ticks := time.Now(), time.Tick(heartbeatEvery); ctx.Err() == nil; <-ticks {
		now := time.Now()
		e.Count, e.Through, events = min(uint64(now.Sub(start).Seconds()*rate), total)-e.After, now.UnixNano(), events[:0]
		for id := e.After; id < e.After+e.Count; id++ {
			at := start.Add(time.Duration(float64(id+1) / rate * float64(time.Second)))
			events = append(events, store.Event{Time: at, Node: name, Machine: name, Conn: 1, Kind: store.ToSwitch, Data: mods[id%uint64(len(mods))]})
		}
		message := seal(&e, tracefile.Pack(must(store.Encode(events))))
		for ctx.Err() == nil {
			if _, err := js.Publish(ctx, link.batches(name), message); err == nil {
				break
			}
		}
		e.After += e.Count
	}
}

func liveHeap() float64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64()) / (1 << 20)
}

// BenchmarkFleet runs the broker, the collector and the simulated recorders in one process. The rate is
// what the recorders offer, so a collector that keeps up ends less than a second behind.
func BenchmarkFleet(b *testing.B) {
	var mods [][]byte
	for i := range 1000 {
		update := must(ofctl.ParseUpdate(fmt.Sprintf("add ip,nw_dst=%s,actions=output:1", netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})), nil))
		mods = append(mods, must(openflow.Encode(openflow.Message{Version: openflow.V13, Body: update})))
	}
	for _, c := range []struct{ recorders, rate, total uint64 }{{100, 200_000, 10_000_000}, {1000, 10_000, 200_000}} {
		b.Run(fmt.Sprint(c.recorders, "Recorders"), func(b *testing.B) {
			for b.Loop() {
				benchmarkFleet(b, mods, c.recorders, c.rate, c.total)
			}
		})
	}
}

func benchmarkFleet(b *testing.B, mods [][]byte, recorders, rate, total uint64) {
	path, own := filepath.Join(b.TempDir(), "fleet.med"), startBroker(b, 0, b.TempDir())
	var status atomic.Pointer[recorder.Status]
	stop := collectInto(b, path, Link{Stream: DefaultStream, Options: own.Own()}, 3*time.Second, func(s recorder.Status) { status.Store(&s) })
	eventually(b, "it collects", func() bool { return status.Load() != nil })
	start := time.Now()
	stopRecorders := background(b, func(ctx context.Context) {
		var running sync.WaitGroup
		for i := range recorders {
			running.Go(func() {
				simulate(ctx, Link{URL: own.Address().String(), Stream: DefaultStream}, fmt.Sprint("h", i), mods, total/recorders, float64(rate/recorders))
			})
		}
		running.Wait()
	})
	var peaks [2]float64
	eventually(b, "all arrives", func() bool {
		half := min(2*status.Load().Events/total, 1)
		peaks[half] = max(peaks[half], liveHeap())
		return status.Load().Events >= total
	})
	took := time.Since(start).Seconds()
	stopRecorders()
	stop()
	var arrived uint64
	for e, err := range must(store.Open(path)).Events(0) {
		if err != nil {
			b.Fatal(err)
		} else if e.Kind == store.ToSwitch {
			arrived++
		}
	}
	if arrived != total {
		b.Errorf("%d of %d events arrived", arrived, total)
	}
	b.ReportMetric(float64(total)/took, "events/s")
	b.ReportMetric(took-float64(total)/float64(rate), "s-behind")
	b.ReportMetric(float64(status.Load().Gaps), "gaps")
	b.ReportMetric(peaks[0], "first-half-heap-MiB")
	b.ReportMetric(peaks[1], "second-half-heap-MiB")
	b.ReportMetric(float64(status.Load().Size)/float64(total), "bytes/event")
}
