package test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/ovntest"
	"github.com/med/med/internal/testkit/ovstest"
)

func TestPacketsAreFollowedBetweenOVNChassis(t *testing.T) {
	machines := []*netnstest.Namespace{netnstest.New(t, "med-hv1"), netnstest.New(t, "med-hv2")}
	machines[0].Link("eth0", machines[1], "eth0")
	central := ovntest.Start(t)
	central.Nbctl("lr-add", "router")
	var switches []*ovstest.Switch
	for i, machine := range machines {
		address := fmt.Sprint("192.0.2.", i+1)
		machine.IP("address add " + address + "/24 dev eth0")
		s := ovstest.StartIn(t, machine.Namespace, ovs.Dummy)
		central.Join(s, ovntest.Chassis{Name: fmt.Sprint("hv", i+1), EncapIP: address, Namespace: machine.Namespace})
		vms := addSubnet(central, i+1, 2)
		s.Vsctl(append(vms[0].plug(), vms[1].plug()...)...)
		awaitFlows(central, vms)
		switches = append(switches, s)
	}
	site := t.TempDir()
	for i, s := range switches {
		eventually(t, "the chassis has flows for its tunnel", func() bool {
			return strings.Contains(s.Ofctl("dump-flows", "br-int"), "move:NXM_NX_TUN_ID")
		})
		central.Nbctl("--wait=hv", "sync")
		name := fmt.Sprint("hv", i+1)
		machines[i].Run("env", "OVS_RUNDIR="+s.Dir, medPath, "snapshot", "--no-netns", "--machine", name, filepath.Join(site, name))
	}

	trace := func(source, node string, port int) (debugger.Path, debugger.Hop) {
		paths := medJSON[debugger.Paths](t, 0, "trace", source, node, vm{1, 1}.connect(vm{2, 2}, port)).Paths
		if len(paths) != 1 {
			t.Fatalf("want one path, got %+v", paths)
		}
		return paths[0], paths[0].Hops[len(paths[0].Hops)-1]
	}
	farPort := strings.TrimSpace(switches[1].Vsctl("get", "interface", vm{2, 2}.name(), "ofport"))
	if path, last := trace(site, "hv1/br-int", 80); path.Outcome != debugger.Delivered || last.Node != "hv2/br-int" || *last.OutPort != farPort {
		t.Errorf("the web should reach port %s of hv2, got %+v", farPort, path)
	}
	const aclPriority = 1000 + 1001 // OVN adds the thousand
	if path, last := trace(site, "hv1/br-int", 22); path.Outcome != debugger.Dropped || last.Node != "hv2/br-int" || last.Rules[len(last.Rules)-1].Priority != aclPriority {
		t.Errorf("the ACL on hv2 should drop ssh, got %+v", path)
	}
	if path, _ := trace(filepath.Join(site, "hv1"), "br-int", 22); !strings.Contains(path.Reason, "192.0.2.2 is not a machine of this source") {
		t.Errorf("without hv2 the path should stop at the tunnel, got %+v", path)
	}
	wantMed(t, 0, "check", site)
}
