package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/med/med/internal/testkit/ovstest"
	"github.com/med/med/internal/testkit/testenv"
)

// BenchmarkOfprotoTrace is the tracer's peer: Open vSwitch follows a packet over five switches of the
// outage, which hold their recorded rules and are joined by patch ports.
func BenchmarkOfprotoTrace(b *testing.B) {
	const healthy, packet = "15:20:09.25", "in_port=1,tcp,nw_src=192.0.2.13,nw_dst=198.18.14.223,nw_ttl=64,tp_dst=443"
	capture := testenv.Corpus(b, "incidents/outage/capture.pcap")
	hops := []struct {
		node    string
		in, out int
	}{{"e7", 1, 3}, {"a7", 1, 4}, {"c2", 4, 3}, {"a5", 4, 1}, {"e5", 3, 2}}
	instance := ovstest.Start(b)
	for i, hop := range hops {
		in, out := "type=dummy", "type=dummy"
		if i > 0 {
			in = "type=patch options:peer=" + hops[i-1].node + "-out"
		}
		if i < len(hops)-1 {
			out = "type=patch options:peer=" + hops[i+1].node + "-in"
		}
		const port = "-- add-port %[1]s %[1]s-%[2]s -- set interface %[1]s-%[2]s ofport_request=%[3]d %[4]s "
		instance.AddBridge(hop.node, strings.Fields(fmt.Sprintf(port, hop.node, "in", hop.in, in)+fmt.Sprintf(port, hop.node, "out", hop.out, out))...)
		instance.OfctlInput(wantMed(b, 0, "show", capture, hop.node, "--at", healthy), "-OOpenFlow14", "--bundle", "add-flows", hop.node, "-")
	}
	b.Run("kept socket", func(b *testing.B) {
		for b.Loop() {
			if out, err := instance.Instance.Appctl(b.Context(), "ofproto/trace", "e7", packet); !strings.Contains(out, `bridge("e5")`) {
				b.Fatalf("%v\n%s", err, out)
			}
		}
	})
	b.Run("ovs-appctl", func(b *testing.B) {
		for b.Loop() {
			if err := instance.Command(b.Context(), "ovs-appctl", "ofproto/trace", "e7", packet).Run(); err != nil {
				b.Fatal(err)
			}
		}
	})
}
