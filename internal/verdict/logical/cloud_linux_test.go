package logical_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/med/med/internal/app/importer"
	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/ovntest"
	"github.com/med/med/internal/verdict/logical"
)

// twoVMs returns a cloud with a VM on each of two chassis.
func twoVMs(t *testing.T, first, second string) *ovntest.Cloud {
	c := ovntest.NewCloud(t, 2, ovs.Dummy)
	c.AddSubnet("net", "router", netip.MustParseAddr("10.0.1.1"))
	c.Boot(&ovntest.VM{Name: first, Switch: "net", IP: netip.MustParseAddr("10.0.1.11"), Machine: c.Machines[0]},
		&ovntest.VM{Name: second, Switch: "net", IP: netip.MustParseAddr("10.0.1.12"), Machine: c.Machines[1]})
	return c
}

func auditOf(t *testing.T, site string) *logical.Audit {
	t.Helper()
	recording := open(t, importer.Options{}, site)
	audit, err := logical.Compare(t.Context(), recording, playback.Moment{Time: recording.End.Add(time.Minute)})
	if err != nil || audit.Unknown != nil {
		t.Fatalf("%+v, %v", audit, err)
	}
	return audit
}

func TestChassisThatStoppedFollowingIsAdrift(t *testing.T) {
	c := twoVMs(t, "web", "db")
	// Each of the last four makes no flow of its own on hv2, for a good reason.
	c.Do("pg-add both web db", "pg-add twin db", "pg-add empty", "pg-add remote web", "acl-add both to-lport 10 'outport == @both && tcp.dst == 22' drop",
		"acl-add both to-lport 20 'outport == @both && tcp.dst == 80' allow-related", "acl-add twin to-lport 20 'outport == @twin && ip4 && tcp.dst == 80' allow-related",
		"acl-add both to-lport 30 'outport == @both && ip4.src == $empty_ip4' drop", "acl-add remote to-lport 40 'outport == @remote && udp' drop",
		"acl-add net to-lport 50 'outport == \"web\" && sctp' drop")
	c.Sync()
	if audit := auditOf(t, c.Snapshot()); len(audit.Drifts) > 0 || audit.Bridges != 2 {
		t.Fatalf("a healthy cloud: %+v", audit)
	}

	if err := c.Machines[1].Controller.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	c.Do("acl-del both to-lport 10 'outport == @both && tcp.dst == 22'", "acl-add both to-lport 10 'outport == @both && tcp.dst == 23' drop")
	c.Machines[1].Vsctl("add-port", "br-int", "stray", "--", "set", "interface", "stray", "type=dummy", "external_ids:iface-id=web")
	c.Nbctl("--wait=sb", "sync")
	c.Sbctl("wait-until", "Chassis_Private", "hv1", "nb_cfg>="+strings.TrimSpace(c.Nbctl("get", "NB_Global", ".", "nb_cfg")))
	site := c.Snapshot()
	for _, name := range []string{"ovnnb_db.db", "ovnsb_db.db"} { // the servers' own files know what was deleted
		path := filepath.Join(site, "hv1", name)
		if err := os.Remove(path); err != nil || os.Link(filepath.Join(c.Dir(), name), path) != nil {
			t.Fatal(path, err)
		}
	}
	var got []string
	for _, d := range auditOf(t, site).Drifts {
		_, source, _ := strings.Cut(d.Text, ", from ")
		got = append(got, fmt.Sprint(d.Chassis, " ", d.Kind, ": ", map[bool]string{true: d.Text, false: source}[source == ""]))
	}
	want := []string{
		"hv2 missing: ACL on port group both: to-lport 10 (outport == @both && tcp.dst == 23) drop",
		"hv2 stale: ACL on port group both: to-lport 10 (outport == @both && tcp.dst == 22) drop",
		"hv2 misplugged: port web is plugged into hv2, but bound to hv1",
	}
	if diff := cmp.Diff(want, slices.Compact(got)); diff != "" {
		t.Error(diff)
	}
}

func TestHostsHaveTheNamesOfNeutronAndKubernetes(t *testing.T) {
	const id = "5f3a1c2e-0000-4000-8000-000000000001"
	c := twoVMs(t, id, "shop_cart-0")
	c.Sync()
	before := open(t, importer.Options{}, c.Snapshot())
	c.Do("set Logical_Switch_Port "+id+" external_ids:\"neutron:port_name\"=frontend", "set Logical_Switch net external_ids:\"neutron:network_name\"=private",
		"set Logical_Switch_Port shop_cart-0 external_ids:namespace=shop external_ids:pod=true", "lr-route-add router 10.9.0.0/16 10.0.1.11")
	c.Sync()
	site := c.Snapshot()
	hosts := func() (got []string) {
		for _, h := range open(t, importer.Options{}, site).Topology().Hosts {
			got = append(got, fmt.Sprint(h.Name, " ", h.At.Node, " ", h.IP.IsValid(), " ", h.MAC))
		}
		return got
	}
	if diff := cmp.Diff([]string{"frontend hv1/br-int true fa:16:3e:00:01:0b", "shop/cart-0 hv2/br-int true fa:16:3e:00:01:0c"}, hosts()); diff != "" {
		t.Error(diff)
	}
	after := open(t, importer.Options{}, site).OVN().Latest()
	nodes, topology := logical.Topology(after)
	if got := fmt.Sprint(len(nodes), topology.Links); got != "2 [[private:net-router router:router-net]]" {
		t.Errorf("the logical network is %s", got)
	}
	if got := fmt.Sprint(ovn.Diff(before.OVN().Latest(), after)); got != "[router router: route 10.9.0.0/16 via 10.0.1.11 was added]" {
		t.Errorf("the two snapshots differ by %s", got)
	}

	for _, name := range []string{"ovnnb_db.db", "ovnsb_db.db"} {
		if err := os.Remove(filepath.Join(site, "hv1", name)); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff([]string{id + " hv1/br-int true fa:16:3e:00:01:0b", "shop_cart-0 hv2/br-int true fa:16:3e:00:01:0c"}, hosts()); diff != "" {
		t.Errorf("without the databases: %s", diff)
	}
}
