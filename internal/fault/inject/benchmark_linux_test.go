package inject_test

import (
	"testing"
	"time"

	"github.com/med/med/internal/testkit/testbed"
	"github.com/med/med/network"
)

func BenchmarkDelayAccuracy(b *testing.B) {
	bed := testbed.New(b)
	start(b, bed.Router, faultOf(network.Impairment{Delay: 10 * ms}))
	stream := bed.Stream(testbed.IPv4)
	var arrivals []testbed.Arrival
	for b.Loop() {
		stream.Send(1, 0)
		arrivals = append(arrivals, stream.Receive(1, 0)...)
	}
	delays := testbed.Delays(arrivals)
	b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(delays[len(delays)*99/100].Seconds()*1000, "p99-ms")
}

// gigabits sends over some TCP connections for a time, and returns the rate at which the data arrived.
func gigabits(b *testing.B, bed *testbed.Bed, port uint16, connections int, length time.Duration) float64 {
	received, deadline := bed.Listen(testbed.IPv4, port), time.Now().Add(length)
	for range connections {
		conn, err := bed.Dial(testbed.IPv4, port, testbed.Patience)
		must(b, err)
		defer conn.Close()
		go func() {
			for data := make([]byte, 1<<18); ; {
				if _, err := conn.Write(data); err != nil {
					return
				}
			}
		}()
	}
	time.Sleep(time.Until(deadline))
	return float64(received.Load()) * 8 / length.Seconds() / 1e9
}

// The flows are aimed at and hashed in both directions, and are all but surely in sound lanes.
func BenchmarkSparedThroughput(b *testing.B) {
	bed, fault, port := testbed.New(b), faultOf(network.Impairment{Delay: 10 * ms}), uint16(8000)
	fault.Share, fault.Direction = 0.001, network.Both
	var plain, spared float64
	for b.Loop() {
		port += 2
		plain += gigabits(b, bed, port, 1, time.Second)
		injection := start(b, bed.Router, fault)
		spared += gigabits(b, bed, port+1, 1, time.Second)
		must(b, injection.Stop())
	}
	b.ReportMetric(plain/float64(b.N), "plain-Gbit/s")
	b.ReportMetric(100*spared/plain, "%-kept")
}

func BenchmarkDelayedThroughput(b *testing.B) {
	bed, port := testbed.New(b), uint16(8000)
	start(b, bed.Router, faultOf(network.Impairment{Delay: 10 * ms}))
	var total float64
	for b.Loop() {
		port++
		total += gigabits(b, bed, port, 4, 2*time.Second)
	}
	b.ReportMetric(total/float64(b.N), "Gbit/s")
}
