package test

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/monitor"
	"github.com/med/med/traces"
)

// BenchmarkProxyToDisk times flow-mods from the controller until the last is on disk, and fails if
// any is lost. The proxy never holds the controller back, so the rate has to be chosen: twice the
// 200,000 a second that it must take.
func BenchmarkProxyToDisk(b *testing.B) {
	const flowMods = 2_000_000
	for b.Loop() {
		r := newLoadRig(b)
		recorder := r.record()
		channel := r.connect()
		start := time.Now()
		channel.flood(flowMods, 400_000)
		eventually(b, "all is on disk", func() bool {
			reader, err := traces.Open(r.trace)
			return err == nil && reader.Span().Last > flowMods || strings.Contains(recorder.said(), "LOSING")
		})
		b.ReportMetric(flowMods/time.Since(start).Seconds(), "flow-mods/s")
		recorder.stop()
		b.ReportMetric(float64(recorder.ProcessState.UserTime()+recorder.ProcessState.SystemTime())/flowMods, "cpu-ns/flow-mod")
		if count, _, _ := recordedLoad(b, r.trace, 0); count != flowMods {
			b.Fatalf("%d flow-mods are lost", flowMods-count)
		}
	}
}

// BenchmarkProxyBarrier compares a barrier's median round trip through the proxy with that through
// a plain relay. Both run in this process, and take turns.
func BenchmarkProxyBarrier(b *testing.B) {
	controller, relay, spare := listenOnLoopback(b), listenOnLoopback(b), listenOnLoopback(b)
	spare.Close()
	go func() {
		if from, err := relay.Accept(); err == nil {
			to, _ := net.Dial("tcp", controller.Addr().String())
			// The wrappers keep io.Copy to reads and writes, which for small messages beat splice.
			go io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}) //nolint:errcheck // it ends with the benchmark
			_, _ = io.Copy(struct{ io.Writer }{from}, struct{ io.Reader }{to})
		}
	}()
	ctx, stop := context.WithCancel(b.Context())
	ready, begin := context.WithCancel(ctx)
	recording := monitor.Recording{
		Proxies: []monitor.Proxy{{Listen: spare.Addr().String(), Controller: controller.Addr().String()}},
		Report:  func(monitor.Status) { begin() },
	}
	ended := make(chan error, 1)
	go func() {
		ended <- recording.Record(ctx, b.TempDir()+"/t.med")
		begin()
	}()
	<-ready.Done()

	var channels []*loadChannel
	for _, through := range []net.Listener{spare, relay} {
		conn, err := net.Dial("tcp", through.Addr().String())
		if err != nil {
			b.Fatal(err)
		}
		defer conn.Close()
		channels = append(channels, newLoadChannel(b, conn, acceptOne(b, controller)))
	}
	var trips [2][]time.Duration
	barrier := encode13(0, &openflow.BarrierRequest{})
	for b.Loop() {
		for i, channel := range channels {
			start := time.Now()
			channel.roundTrip(barrier, openflow.TypeBarrierReply)
			trips[i] = append(trips[i], time.Since(start))
		}
	}
	if stop(); <-ended != nil {
		b.Fatal("the recording failed")
	}
	median := func(d []time.Duration) float64 { return float64(slices.Sorted(slices.Values(d))[len(d)/2]) / 1e3 }
	b.ReportMetric(median(trips[0]), "proxy-µs")
	b.ReportMetric(median(trips[1]), "relay-µs")
	b.ReportMetric(median(trips[0])/median(trips[1]), "ratio")
}

func listenOnLoopback(b *testing.B) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { listener.Close() })
	return listener
}

// BenchmarkRecordMemory reports the recorder's largest resident size during the second million of
// ten million flow-mods on a steady table, and during the last.
func BenchmarkRecordMemory(b *testing.B) {
	for b.Loop() {
		r := newLoadRig(b)
		recorder := r.record()
		channel := r.connect()
		var peaks [10]float64
		for i := range 10 * len(peaks) {
			channel.flood(100_000, 200_000)
			peaks[i/10] = math.Max(peaks[i/10], residentMiB(b, recorder.Process.Pid))
		}
		recorder.stop()
		count, _, _ := recordedLoad(b, r.trace, 0)
		file, err := os.Stat(r.trace)
		if err != nil || count != channel.sent {
			b.Fatalf("%d of %d flow-mods are recorded: %v", count, channel.sent, err)
		}
		b.ReportMetric(peaks[1], "MiB-at-2M")
		b.ReportMetric(peaks[9], "MiB-at-10M")
		b.ReportMetric(float64(file.Size())/float64(count), "bytes/event")
	}
}

func residentMiB(b *testing.B, pid int) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	match := regexp.MustCompile(`VmRSS:\s*(\d+)`).FindSubmatch(status)
	if match == nil {
		b.Fatalf("no resident size: %v", err)
	}
	kiB, _ := strconv.ParseFloat(string(match[1]), 64)
	return kiB / 1024
}
