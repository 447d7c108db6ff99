package network

import (
	"encoding/json"
	"math"
	"net/netip"
	"testing"
)

// The values are those that the hash's author published with it.
func TestLookup3(t *testing.T) {
	for seed, want := range []uint32{0x17770551, 0xcd628161} {
		if got := lookup3([]byte("Four score and seven years ago"), uint32(seed)); got != want {
			t.Errorf("seed %d: %#x, want %#x", seed, got, want)
		}
	}
}

func TestSharesNestAndSymmetryHolds(t *testing.T) {
	const flows = 50_000
	for _, symmetric := range []bool{false, true} {
		small, large := Fault{Share: 0.03, Seed: 1, Symmetric: symmetric}, Fault{Share: 0.33, Seed: 1, Symmetric: symmetric}
		hit, both := 0.0, 0.0
		for port := range uint16(flows) {
			flow := Flow{TCP, netip.AddrPortFrom(netip.MustParseAddr("192.0.2.1"), 1024+port), netip.MustParseAddrPort("192.0.2.2:443")}
			if small.Chooses(flow) && !large.Chooses(flow) {
				t.Fatalf("%s is hit by the smaller share only", flow)
			}
			if large.Chooses(flow) {
				hit++
				if large.Chooses(flow.Reverse()) {
					both++
				}
			}
		}
		if math.Abs(hit/flows-0.33) > 0.01 || symmetric && both != hit || !symmetric && math.Abs(both/hit-0.33) > 0.02 {
			t.Errorf("symmetric %t: %.0f of %d hit, %.0f of them both ways", symmetric, hit, flows, both)
		}
	}
}

// This is part of the trace format, so what was written once must be read for good.
func TestFaultJSON(t *testing.T) {
	const text = `{"id":"a1","state":"begun","for":"1m30s","node":"r1","interfaces":["eth0"],"direction":"in","share":0.33,"seed":42,` +
		`"aim":{"to":["192.0.2.0/24"],"ports":[{"first":80,"last":80}],"protocols":[6]},"spared":[{"name":"SSH","port":22}],` +
		`"impairment":{"loss":0.5,"delay":"10ms"}}`
	var fault Fault
	if err := json.Unmarshal([]byte(text), &fault); err != nil {
		t.Fatal(err)
	}
	if again, err := json.Marshal(fault); err != nil || string(again) != text {
		t.Errorf("written again: %s, %v", again, err)
	}
	const want = "fault a1 begun, for up to 1m30s: 50% loss, 10ms delay on 33% of flows of tcp to 192.0.2.0/24 with port 80 coming in on eth0, seed 42"
	if fault.News() != want {
		t.Errorf("got %q", fault.News())
	}
}
