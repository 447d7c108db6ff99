package inject_test

import (
	"math"
	"testing"
	"time"

	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/internal/testkit/testbed"
	"github.com/med/med/network"
)

// The tests named TestLane run on userspace lanes, and again on netem in TestNetemUnderQEMU.

const (
	datagrams = 1000
	quiet     = 300 * time.Millisecond
)

// impaired sends datagrams through a lane, and checks what is read back from it.
func impaired(t *testing.T, impairment network.Impairment, gap time.Duration, least int) ([]testbed.Arrival, inject.Reading) {
	t.Helper()
	bed := testbed.New(t)
	injection := start(t, bed.Router, faultOf(impairment))
	stream := bed.Stream(testbed.IPv4)
	for range datagrams / 10 {
		stream.Send(10, 0)
		time.Sleep(10 * gap)
	}
	arrivals := stream.Receive(least, quiet)
	reading := statusOf(t, injection).Readings[0]
	reading.Settings.Distribution = impairment.Distribution // netem does not tell it
	if reading.Lane != *laneKind || reading.Settings.String() != impairment.String() || reading.Chosen != datagrams || reading.Seed != 42 {
		t.Errorf("read back %+v, want %d packets in a %s lane with %s", reading, datagrams, *laneKind, impairment)
	}
	return arrivals, reading
}

// gaps returns the number of runs of datagrams that are missing.
func gaps(arrivals []testbed.Arrival) (runs int) {
	next := 0
	for _, a := range arrivals {
		if a.Number > next {
			runs++
		}
		next = a.Number + 1
	}
	return runs
}

func TestLaneLoss(t *testing.T) {
	t.Parallel()
	arrivals, reading := impaired(t, network.Impairment{Loss: 0.3}, 0, datagrams/2)
	wantShare(t, "arrived", len(arrivals), datagrams, 0.7)
	wantShare(t, "runs of losses", gaps(arrivals), datagrams, 0.3*0.7)
	if int(reading.Dropped) != datagrams-len(arrivals) {
		t.Errorf("%d counted as dropped, and %d are missing", reading.Dropped, datagrams-len(arrivals))
	}
}

func TestLaneLossInBursts(t *testing.T) {
	t.Parallel()
	arrivals, _ := impaired(t, network.Impairment{Loss: 0.3, Burst: 5}, 0, datagrams/3)
	lost := datagrams - len(arrivals)
	if burst := float64(lost) / float64(gaps(arrivals)); lost < 130 || lost > 490 || burst < 2.7 || burst > 9 {
		t.Errorf("lost %d in bursts of %.1f, want about 300 in bursts of 5", lost, burst)
	}
}

func TestLaneDelay(t *testing.T) {
	t.Parallel()
	arrivals, _ := impaired(t, network.Impairment{Delay: 100 * ms}, time.Millisecond/2, datagrams)
	delays := testbed.Delays(arrivals)
	if len(arrivals) != datagrams || gaps(arrivals) > datagrams/20 || delays[0] < 100*time.Millisecond || delays[datagrams/10] > 180*time.Millisecond {
		t.Errorf("%d arrived with %d gaps, after %s to %s", len(arrivals), gaps(arrivals), delays[0], delays[len(delays)-1])
	}
}

func TestLaneJitter(t *testing.T) {
	t.Parallel()
	// The 2nd, 50th and 95th percentiles, in units of the jitter, tell the distributions apart.
	for distribution, want := range map[string][3]float64{
		"uniform": {-0.96, 0, 0.9}, "normal": {-2.05, 0, 1.64}, "pareto": {-0.57, -0.28, 1.4}, "paretonormal": {-0.94, -0.21, 1.46},
	} {
		t.Run(distribution, func(t *testing.T) {
			t.Parallel()
			const delay, jitter = 750 * ms, 300 * ms
			arrivals, _ := impaired(t, network.Impairment{Delay: delay, Jitter: jitter, Distribution: distribution}, 0, datagrams)
			delays := testbed.Delays(arrivals)
			for i, percentile := range []int{2, 50, 95} {
				got := float64(delays[datagrams*percentile/100]-time.Duration(delay)) / float64(jitter)
				if tolerance := []float64{0.5, 0.5, 1}[i]; math.Abs(got-want[i]) > tolerance {
					t.Errorf("percentile %d is %.2f jitters from the delay, want %.2f", percentile, got, want[i])
				}
			}
		})
	}
}

func TestLaneCorruption(t *testing.T) {
	t.Parallel()
	arrivals, reading := impaired(t, network.Impairment{Corrupt: 0.2}, 0, datagrams/2)
	wantShare(t, "passed their checksums", len(arrivals), datagrams, 0.8)
	if reading.Passed != datagrams {
		t.Errorf("the lane passed on %d packets, want all: the receiver is the one to drop them", reading.Passed)
	}
}

func TestLaneDuplication(t *testing.T) {
	t.Parallel()
	arrivals, _ := impaired(t, network.Impairment{Duplicate: 0.2}, 0, datagrams)
	wantShare(t, "came twice", len(arrivals)-datagrams, datagrams, 0.2)
}

func TestLaneReordering(t *testing.T) {
	t.Parallel()
	arrivals, _ := impaired(t, network.Impairment{Reorder: 0.25, Delay: 500 * ms}, 0, datagrams)
	early := 0
	for _, a := range arrivals {
		if a.Delay < 500*time.Millisecond {
			early++
		}
	}
	wantShare(t, "skipped the delay", early, datagrams, 0.25)
	if gaps(arrivals) < 50 {
		t.Errorf("only %d overtook others", gaps(arrivals))
	}
}

func TestLaneRate(t *testing.T) {
	t.Parallel()
	const rate, frameBits = 1e6, 8 * (testbed.DatagramSize + 42)
	arrivals, reading := impaired(t, network.Impairment{Rate: rate}, time.Millisecond, 100)
	measured := float64(len(arrivals)-1) * frameBits / arrivals[len(arrivals)-1].At.Sub(arrivals[0].At).Seconds()
	if measured > 1.25*rate || measured < 0.5*rate || reading.Dropped == 0 {
		t.Errorf("%.0f bit/s, with %d dropped; want %.0f", measured, reading.Dropped, rate)
	}
}

func TestLanesDelayOnceAtEachCrossing(t *testing.T) {
	t.Parallel()
	bed, fault := testbed.New(t), faultOf(network.Impairment{Delay: 150 * ms})
	fault.Direction = network.Both
	start(t, bed.Router, fault)
	start(t, bed.Router, faultOf(network.Impairment{Delay: 150 * ms}))
	for _, c := range []struct {
		what   string
		stream *testbed.Stream
		faults time.Duration
	}{
		{"forwarded", bed.Stream(testbed.IPv6), 2},
		{"forwarded back", bed.StreamBetween(bed.Server, bed.Client, testbed.IPv4.Client), 1},
		{"to the router", bed.StreamBetween(bed.Client, bed.Router, testbed.IPv4.Client.Prev()), 2},
		{"from the router", bed.StreamBetween(bed.Router, bed.Client, testbed.IPv6.Client), 1},
	} {
		arrivals := c.stream.Receive(c.stream.Send(20, 10*time.Millisecond), 10*time.Millisecond)
		if least := testbed.Delays(arrivals)[0]; len(arrivals) != 20 || least/(150*time.Millisecond) != c.faults {
			t.Errorf("%s: %d of 20 arrived, after at least %s; want %d delays of 150ms", c.what, len(arrivals), least, c.faults)
		}
	}
}

func TestLaneCarriesBulkTCP(t *testing.T) {
	t.Parallel()
	for _, impairment := range []network.Impairment{{Delay: ms}, {Loss: 0.005}} { // with offload, and without
		bed, fault := testbed.New(t), faultOf(impairment)
		fault.Direction = network.Both
		received := bed.Listen(testbed.IPv4, 80)
		start(t, bed.Router, fault)
		conn, err := bed.Dial(testbed.IPv4, 80, testbed.Patience)
		must(t, err)
		defer conn.Close()
		must(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
		sent, err := conn.Write(make([]byte, 2<<20))
		must(t, err)
		eventually(t, "all has arrived", func() bool { return received.Load() == int64(sent) })
	}
}

func TestLaneLosesNothingAtAChangeOrTheEnd(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	injection := start(t, bed.Router, faultOf(network.Impairment{Delay: 200 * ms}))
	stream := bed.Stream(testbed.IPv4)
	stream.Send(50, 0)
	must(t, injection.Change(faultOf(network.Impairment{Delay: 300 * ms})))
	sent := stream.Send(50, 0)
	must(t, injection.Stop())
	stream.Receive(sent, 0)
}
