package dumps

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/med/med/internal/source/snapshot"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/ovstest"
)

// TestSnapshotsOfTwoMachines takes a snapshot of a real Open vSwitch in each of two namespaces.
func TestSnapshotsOfTwoMachines(t *testing.T) {
	hv1, hv2, vm, gateway := netnstest.New(t, "hv1"), netnstest.New(t, "hv2"), netnstest.New(t, "vm"), netnstest.New(t, "gw")
	hv1.Link("eth0", hv2, "eth0")
	hv2.Link("vif", vm, "eth0")
	hv1.IP("address add 192.0.2.1/24 dev eth0")
	hv2.IP("address add 192.0.2.2/24 dev eth0")
	first, second := ovstest.StartIn(t, hv1.Namespace, ovs.Netdev), ovstest.StartIn(t, hv2.Namespace, ovs.Netdev)

	first.AddBridge("br-int", "--", "add-port", "br-int", "qr", "tag=3", "vlan_mode=native-tagged",
		"--", "set", "interface", "qr", "type=internal", "ofport_request=1")
	first.AddBridge("br-old")
	for i, name := range []string{"patch-with-a-long-name-a", "patch-with-a-long-name-b"} {
		peer, number := "peer"+name[len(name)-1:], "ofport_request="+string(rune('5'+i))
		first.Vsctl("add-port", "br-int", name, "--", "set", "interface", name, "type=patch", "options:peer="+peer, number,
			"--", "add-port", "br-old", peer, "--", "set", "interface", peer, "type=patch", "options:peer="+name, number)
	}
	first.Vsctl("set", "bridge", "br-old", "protocols=OpenFlow10")
	first.Ofctl("-O", "OpenFlow15", "add-group", "br-int", "group_id=1,type=select,bucket=output:5")
	first.Ofctl("-O", "OpenFlow15", "add-meter", "br-int", "meter=1,kbps,band=type=drop,rate=9")
	first.Ofctl("-O", "OpenFlow15", "add-flow", "br-int", "priority=1,actions=group:1,goto_table:1")
	first.Ofctl("add-tlv-map", "br-int", "{class=0x102,type=0x80,len=4}->tun_metadata0")
	hv1.IP("link set qr netns " + gateway.Name)
	gateway.IP("link set qr up")
	second.AddBridge("br-int", "--", "add-port", "br-int", "vif", "--", "set", "interface", "vif", "ofport_request=2")
	second.Vsctl("set", "Open_vSwitch", ".", "external_ids:ovn-encap-ip=\"198.51.100.2,2001:db8::2\"", "external_ids:note=\"a, b=c\"")

	root, start := t.TempDir(), time.Now()
	take := func(name string, ns *netnstest.Namespace, s *ovstest.Switch) {
		t.Setenv("OVS_RUNDIR", s.Dir)
		options := snapshot.Options{Namespaces: []string{hv1.Name, hv2.Name, vm.Name, gateway.Name}, Timeout: time.Minute, Own: ns.Namespace}
		if _, err := snapshot.Take(t.Context(), filepath.Join(root, name), options); err != nil {
			t.Fatal(err)
		}
	}
	take("a", hv1, first)
	take("b", hv2, second)
	if err := os.Chtimes(filepath.Join(root, "b", "br-int.flows"), time.Time{}, start.Add(time.Hour)); err != nil {
		t.Fatal(err)
	}

	r := read(t, root)
	expect(t, "warnings", r.warnings, "")
	expect(t, "nodes", r.names, "a a/br-int b b/br-int br-old "+gateway.Name+" "+vm.Name)
	expect(t, "links", r.links(), "a/br-int:1="+gateway.Name+":qr a/br-int:5=br-old:5 a/br-int:6=br-old:6 a/br-int:LOCAL=a:br-int "+
		"a:br-old=br-old:LOCAL a:eth0=b:eth0 b/br-int:2="+vm.Name+":eth0 b/br-int:LOCAL=b:br-int")
	s := r.switches["a/br-int"]
	expect(t, "flows", s.Flows, "[priority=1 actions=group:1,goto_table:1]")
	expect(t, "groups, meters and TLV maps", []int{len(s.Groups), len(s.Meters), len(s.TLVs)}, "[1 1 1]")
	expect(t, "addresses", []any{s.Addresses, r.switches["b/br-int"].Addresses}, "[[192.0.2.1] [192.0.2.2 198.51.100.2 2001:db8::2]]")
	qr := r.described("a/br-int", "qr")
	expect(t, "qr", []any{qr.Works, *qr.Tag, qr.VLANMode}, "[true 3 native-tagged]")
	if r.time.Before(start) || r.time.After(time.Now()) {
		t.Errorf("the time is %v, not that of the snapshot", r.time)
	}
}
