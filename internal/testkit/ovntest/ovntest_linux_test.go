package ovntest_test

import (
	"strings"
	"testing"

	"github.com/med/med/internal/testkit/ovntest"
	"github.com/med/med/internal/testkit/ovstest"
)

func TestTwoChassisGetFlowsAndATunnel(t *testing.T) {
	central, one, two := ovntest.Start(t), ovstest.Start(t), ovstest.Start(t)
	central.Join(one, ovntest.Chassis{Name: "one", EncapIP: "192.0.2.1"})
	central.Join(two, ovntest.Chassis{Name: "two", EncapIP: "192.0.2.2"})
	central.Nbctl("ls-add", "net", "--", "lsp-add", "net", "vm", "--", "lsp-set-addresses", "vm", "02:00:00:00:00:07")
	one.Vsctl("add-port", "br-int", "vm", "--", "set", "interface", "vm", "type=dummy", "external_ids:iface-id=vm")
	central.Nbctl("wait-until", "Logical_Switch_Port", "vm", "up=true")
	central.Nbctl("--wait=hv", "sync")
	if flows := one.Ofctl("dump-flows", "br-int"); !strings.Contains(flows, "dl_dst=02:00:00:00:00:07") {
		t.Errorf("no flow for the port:\n%s", flows)
	}
	two.Vsctl("--timeout=60", "wait-until", "Interface", "ovn-one-0", "options:remote_ip=192.0.2.1")
}
