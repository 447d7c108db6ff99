package ovs_test

import (
	"strings"
	"testing"

	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/ovstest"
)

func TestDummyInstanceTracesAndStops(t *testing.T) {
	s := ovstest.Start(t)
	s.AddBridge("br0")
	s.OfctlInput("priority=7,ip,actions=drop\n", "add-flows", "br0", "-")
	if trace := s.Appctl("ofproto/trace", "br0", "ip"); !strings.Contains(trace, "priority 7") {
		t.Errorf("the trace lacks the rule:\n%s", trace)
	}
	if _, err := s.Instance.Appctl(t.Context(), "ofproto/trace", "br1", "ip"); err == nil {
		t.Error("tracing on a missing bridge succeeded")
	}
	s.Close()
	if _, err := s.Instance.Appctl(t.Context(), "version"); err == nil {
		t.Error("ovs-vswitchd answers after Close")
	}
}

func TestConfigureWaitsForTheBridge(t *testing.T) {
	ns := netnstest.New(t, "ovs")
	s := ovstest.StartIn(t, ns.Namespace, ovs.Netdev)
	_, err := s.Configure(t.Context(),
		ovs.Insert("Bridge", "b", ovs.Row{"name": "br0", "datapath_type": "netdev"}),
		ovs.Mutate("Open_vSwitch", "bridges", "insert", ovs.Named("b")))
	if err != nil {
		t.Fatal(err)
	}
	conn, err := s.Dial("br0")
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
	if links := ns.IP("link show"); !strings.Contains(links, "ovs-netdev") {
		t.Errorf("the datapath's tap is not in the namespace:\n%s", links)
	}
	if _, err := s.Transact(t.Context(), ovs.Insert("Bridge", "", ovs.Row{"nonsense": 1})); err == nil {
		t.Error("a column that does not exist was accepted")
	}
}
