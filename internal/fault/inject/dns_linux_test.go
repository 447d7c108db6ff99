package inject_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/med/med/internal/testkit/testbed"
	"github.com/med/med/network"
)

func TestDNSFaults(t *testing.T) {
	t.Parallel()
	const forged = "203.0.113.99"
	redirect := []netip.Addr{netip.MustParseAddr(forged), netip.MustParseAddr("2001:db8::99")}
	some := []string{"example.com"}
	for _, c := range []struct {
		fault  network.DNSFault
		answer string
	}{
		{network.DNSFault{Block: true}, ""},
		{network.DNSFault{Block: true, Names: some}, ""},
		{network.DNSFault{Delay: 200 * ms, Names: some}, testbed.TrueAnswer},
		{network.DNSFault{Redirect: redirect}, forged},
		{network.DNSFault{Redirect: redirect, Delay: 200 * ms, Names: some}, forged},
	} {
		fault := faultOf(network.Impairment{DNS: c.fault})
		t.Run(fault.Impairment.String(), func(t *testing.T) {
			t.Parallel()
			bed := testbed.New(t)
			bed.ServeDNS(testbed.IPv4)
			bed.ServeDNS(testbed.IPv6)
			timeout := testbed.Patience
			if c.fault.Block {
				timeout = 300 * time.Millisecond
			}
			ask := func(path testbed.Path, transport string) {
				if got, took := bed.LookUp(path, transport, "WWW.Example.com", timeout); got != c.answer || took < time.Duration(c.fault.Delay) {
					t.Errorf("%s to %s: %q after %s, want %q", transport, path.Server, got, took, c.answer)
				}
				if len(c.fault.Names) > 0 {
					if got, _ := bed.LookUp(path, transport, "notexample.com", testbed.Patience); got != testbed.TrueAnswer {
						t.Errorf("%s to %s: another name gave %q", transport, path.Server, got)
					}
				}
			}
			onRouter := start(t, bed.Router, fault)
			ask(testbed.IPv4, "udp")
			ask(testbed.IPv6, "tcp")
			must(t, onRouter.Stop())
			fault.Interfaces, fault.Direction = []string{"eth0"}, network.Both
			start(t, bed.Client, fault)
			ask(testbed.IPv6, "udp")
			ask(testbed.IPv4, "tcp")
		})
	}
}
