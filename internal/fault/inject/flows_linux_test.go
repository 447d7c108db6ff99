package inject_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/med/med/internal/testkit/testbed"
	"github.com/med/med/network"
)

var dead = network.Impairment{Loss: 1}

// opensUnder predicts, from the portable hash alone, whether a connection across the router opens.
func opensUnder(faults ...network.Fault) func(network.Flow) bool {
	return func(flow network.Flow) bool {
		for _, f := range faults {
			if f.Hits("left", network.In, flow) || f.Hits("right", network.Out, flow) ||
				f.Hits("right", network.In, flow.Reverse()) || f.Hits("left", network.Out, flow.Reverse()) {
				return false
			}
		}
		return true
	}
}

func TestSharesOfTwoThousandConnections(t *testing.T) {
	t.Parallel()
	const connections = 2000
	for _, path := range []testbed.Path{testbed.IPv4, testbed.IPv6} {
		t.Run(path.Server.String(), func(t *testing.T) {
			t.Parallel()
			bed, port := testbed.New(t), uint16(8000)
			for _, share := range []float64{0.001, 0.03, 0.10, 0.33} {
				for _, c := range []struct {
					interfaces []string
					direction  network.Direction
					symmetric  bool
					want       float64
				}{
					{[]string{"left"}, network.In, false, share},
					{[]string{"left", "right"}, network.In, false, 1 - (1-share)*(1-share)},
					{[]string{"left"}, network.Both, true, share},
				} {
					fault := faultOf(dead)
					fault.Share, fault.Interfaces, fault.Direction, fault.Symmetric = share, c.interfaces, c.direction, c.symmetric
					port++
					bed.Listen(path, port)
					injection := start(t, bed.Router, fault)
					attempts := bed.Connect(path, port, connections)
					wantShare(t, fault.String(), bed.Await(attempts, opensUnder(fault)), connections, c.want)
					must(t, injection.Stop())
					attempts.Close()
				}
			}
		})
	}
}

func TestFlowsStayInTheirLanesThroughRetransmissions(t *testing.T) {
	t.Parallel()
	bed, fault := testbed.New(t), faultOf(dead)
	fault.Share, fault.Direction = 0.33, network.Both
	bed.Listen(testbed.IPv4, 80)
	injection := start(t, bed.Router, fault)
	attempts := bed.Connect(testbed.IPv4, 80, 2000)
	time.Sleep(5 * time.Second)
	failed := bed.Await(attempts, opensUnder(fault))
	wantShare(t, "still failed", failed, 2000, 1-0.67*0.67)
	if dropped := statusOf(t, injection).Readings[0].Dropped; dropped < uint64(failed) {
		t.Errorf("%d dropped on the way in: too few for %d connections to have tried again", dropped, failed)
	}
}

func TestTheSeedPicksTheFlows(t *testing.T) {
	t.Parallel()
	var failures []string
	for _, seed := range []uint32{0, 0, 1} {
		bed, fault := testbed.New(t), faultOf(dead)
		fault.Share, fault.Seed = 0.33, seed
		bed.Listen(testbed.IPv4, 80)
		start(t, bed.Router, fault)
		attempts := bed.Connect(testbed.IPv4, 80, 300)
		bed.Await(attempts, opensUnder(fault))
		open := map[uint16]bool{}
		for flow := range attempts {
			open[flow.Source.Port()] = attempts.Open(flow)
		}
		failures = append(failures, fmt.Sprint(open))
	}
	if failures[0] != failures[1] || failures[0] == failures[2] {
		t.Error("want the same flows on two routers under one seed, and others under another")
	}
}

func TestAimAndSpared(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	paths, ports := []testbed.Path{testbed.IPv4, testbed.Other, testbed.IPv6}, []uint16{22, 53, 80, 443}
	for _, path := range paths {
		for _, port := range ports {
			bed.Listen(path, port)
		}
	}
	prefixes := func(text string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(text)} }
	for _, c := range []struct {
		aim    network.Aim
		spared []network.Service
		failed int // of the 12 services
	}{
		{failed: 6},
		{aim: network.Aim{To: prefixes("198.51.100.3/32")}, failed: 2},
		{aim: network.Aim{From: prefixes("2001:db8:1::/47")}, failed: 2},
		{aim: network.Aim{From: prefixes("198.51.100.0/24")}},
		{aim: network.Aim{Addresses: prefixes("192.0.2.0/30")}, failed: 4},
		{aim: network.Aim{Ports: []network.PortRange{{First: 1, Last: 100}}}, failed: 3},
		{aim: network.Aim{Ports: []network.PortRange{{First: 22, Last: 22}}, To: prefixes("::/0")}, failed: 1},
		{aim: network.Aim{Protocols: []network.Protocol{network.UDP}}},
		{spared: []network.Service{{Address: testbed.IPv6.Server, Port: 443}, {Address: testbed.Other.Server, Port: 80}}, failed: 4},
	} {
		fault := faultOf(dead)
		fault.Aim, fault.Spared = c.aim, c.spared
		injection := start(t, bed.Router, fault)
		fault, failed := statusOf(t, injection).Fault, 0
		for _, path := range paths {
			for _, port := range ports {
				attempts := bed.Connect(path, port, 1)
				failed += bed.Await(attempts, opensUnder(fault))
				attempts.Close()
			}
		}
		if failed != c.failed {
			t.Errorf("%s: %d services failed, want %d", &fault, failed, c.failed)
		}
		must(t, injection.Stop())
	}
}

func TestSeveralFaultsAtOnce(t *testing.T) {
	t.Parallel()
	bed, first, second := testbed.New(t), faultOf(dead), faultOf(dead)
	first.Share, second.Share, second.Seed = 0.2, 0.3, 7
	start(t, bed.Router, first)
	start(t, bed.Router, faultOf(network.Impairment{Delay: 5 * ms}))
	start(t, bed.Router, second)
	bed.Listen(testbed.IPv4, 80)
	wantShare(t, "failed", bed.Await(bed.Connect(testbed.IPv4, 80, 500), opensUnder(first, second)), 500, 1-0.8*0.7)
}

func TestRefusingNewConnectionsKeepsTheOld(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	received := bed.Listen(testbed.IPv4, 80)
	old, err := bed.Dial(testbed.IPv4, 80, testbed.Patience)
	must(t, err)
	defer old.Close()
	start(t, bed.Router, faultOf(network.Impairment{RefuseNew: true}))
	attempts := bed.Connect(testbed.IPv4, 80, 20)
	_, err = old.Write([]byte("still here"))
	must(t, err)
	eventually(t, "the old connection delivers", func() bool { return received.Load() > 0 })
	stream := bed.Stream(testbed.IPv4)
	stream.Receive(stream.Send(10, 0), 0)
	bed.Await(attempts, func(network.Flow) bool { return false })
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testbed.Patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
