package test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/ovntest"
)

// manyFlows returns n different flows, each after a prefix such as "add ".
func manyFlows(prefix string, n int, actions string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "%sip,nw_dst=10.%d.%d.%d,actions=%s\n", prefix, i>>16, i>>8&255, i&255, actions)
	}
	return text.String()
}

func TestRecordRealOVN(t *testing.T) {
	r := newRecordRig(t)
	ovn := ovntest.Start(t)
	recorder := r.record("--ovs", "--dump-every", "1s")
	ovn.Join(r.Switch, ovntest.Chassis{Name: "one", EncapIP: "192.0.2.1", Namespace: r.ns.Namespace})
	for _, vm := range []string{"a", "b"} {
		r.Vsctl("add-port", "br-int", vm, "--", "set", "interface", vm, "type=dummy", "external_ids:iface-id="+vm)
	}
	var dumps []bridgeDump
	for _, change := range []string{
		"ls-add net -- lsp-add net a -- lsp-set-addresses a 02:00:00:00:00:0a_10.0.0.10 -- lsp-add net b -- lsp-set-addresses b 02:00:00:00:00:0b_10.0.0.11",
		"lr-add r -- lrp-add r r-net 02:00:00:00:00:01 10.0.0.1/24 -- lsp-add net net-r -- lsp-set-type net-r router -- lsp-set-options net-r router-port=r-net",
		"meter-add slow drop 100 pktps -- --log --meter=slow acl-add net to-lport 100 tcp.dst==22 allow-related",
		"lb-add web 10.0.0.99:80 10.0.0.10:80,10.0.0.11:80 -- ls-lb-add net web",
		"--may-exist lb-add web 10.0.0.99:80 10.0.0.10:80",
		"lb-del web -- lsp-del b",
	} {
		args := []string{"--wait=hv"}
		for word := range strings.FieldsSeq(change) {
			args = append(args, strings.ReplaceAll(word, "_", " "))
		}
		ovn.Nbctl(args...)
		dumps = append(dumps, r.caughtUp("br-int"))
	}
	r.awaitDump()
	recorder.stop()

	if loaded := dumps[3]; strings.Count(loaded.flows, "\n") < 300 || !strings.Contains(loaded.groups, "type=select") {
		t.Fatalf("OVN installed too little:\n%s", loaded.groups)
	}
	r.wantPast(dumps...)
	r.wantNoDrift()
	if info := r.info(); info.Nodes[0].Machine != "one" || info.Counts["request_forward"] == 0 {
		t.Errorf("%+v", info)
	}
	var tlvs, meters int
	r.eachStep(func(p *playback.Player, _ *playback.Step) {
		tlvs, meters = len(p.Network.Nodes[0].Switch.Config.TLVs), len(p.Network.Nodes[0].Switch.Meters)
	})
	if tlvs != 1 || meters == 0 {
		t.Errorf("%d TLV mappings and %d meters", tlvs, meters)
	}
}

func TestRecordChangesNothingInOpenVSwitch(t *testing.T) {
	r := newRecordRig(t)
	r.AddBridge("br0", "fail_mode=standalone")
	r.Ofctl("set-frags", "br0", "drop")
	r.Ofctl("add-flow", "br0", "priority=7,ip,actions=drop")
	state := func() string {
		database, err := os.ReadFile(filepath.Join(r.Dir, "conf.db"))
		if err != nil {
			t.Fatal(err)
		}
		return string(database) + r.dump("br0").flows + r.Ofctl("get-frags", "br0") + r.Ofctl("show", "br0")
	}
	r.Vsctl("set", "bridge", "br0", "external_ids:settled=yes")
	before := state()
	recorder := r.record("--ovs", "--dump-every", "100ms")
	r.awaitDump()
	during := state()
	recorder.signal(syscall.SIGKILL)
	if after := state(); during != before || after != before {
		t.Errorf("before:\n%s\nduring:\n%s\nafter:\n%s", before, during, after)
	}
}

func TestRecordEachVersionAndKindOfChange(t *testing.T) {
	for _, version := range []string{"OpenFlow10", "OpenFlow13", "OpenFlow14", "OpenFlow15"} {
		t.Run(version, func(t *testing.T) {
			r := newRecordRig(t)
			r.AddBridge("br0", "protocols="+strings.TrimSuffix("OpenFlow10,"+version, ",OpenFlow10"), "--", "add-port", "br0", "p1", "--", "set", "interface", "p1", "type=dummy")
			ofctl := func(args ...string) { r.Ofctl(append([]string{"-O", version}, args...)...) }
			ofctl("add-flow", "br0", "priority=1,in_port=1,actions=learn(table=1,NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[]),controller")
			recorder := r.record("--ovs", "--dump-every", "200ms")
			var dumps []bridgeDump
			for _, change := range [][]string{
				{"add-group", "br0", "group_id=1,type=all,bucket=output:1"},
				{"add-flow", "br0", "table=2,send_flow_rem,cookie=5,reg3=9,actions=group:1"},
				{"add-flow", "br0", "hard_timeout=1,ip,actions=drop"},
				{"mod-flows", "br0", "table=2,actions=group:1,output:1"},
				{"del-groups", "br0"},
			} {
				if change[0] == "del-groups" {
					r.awaitDump()
				}
				ofctl(change...)
				dumps = append(dumps, r.caughtUp("br0"))
			}
			r.Appctl("netdev-dummy/receive", "p1", "eth(src=02:00:00:00:00:07,dst=02:00:00:00:00:08),eth_type(0x1234)")
			eventually(t, "one rule is learnt and one expires", func() bool {
				flows := r.dump("br0").flows
				return strings.Contains(flows, "dl_dst=02:00:00:00:00:07") && !strings.Contains(flows, "hard_timeout")
			})
			dumps = append(dumps, r.caughtUp("br0"))
			eventually(t, "the packet-in is recorded", func() bool { return r.info().Counts["packet_in"] == 1 })
			recorder.stop()
			r.wantPast(dumps...)
			r.wantNoDrift()
		})
	}
}

func TestRecordBundleIsOneStep(t *testing.T) {
	r := newRecordRig(t)
	r.AddBridge("br0")
	recorder := r.record("--ovs")
	const flows = 1200 // several messages' worth, and too few to pause the monitor
	r.OfctlInput("group add group_id=1,type=all,bucket=output:1\n"+manyFlows("flow add ", flows, "group:1"), "-O", "OpenFlow15", "bundle", "br0", "-")
	r.caughtUp("br0")
	r.OfctlInput("group delete group_id=1\ngroup add group_id=2,type=all,bucket=output:2\n"+manyFlows("flow add ", flows/2, "group:2"), "-O", "OpenFlow15", "bundle", "br0", "-")
	r.caughtUp("br0")
	recorder.stop()
	var states []string
	r.eachStep(func(p *playback.Player, _ *playback.Step) {
		s := p.Network.Nodes[0].Switch
		states = append(states, fmt.Sprint(len(s.Groups), "/", len(s.Rules())))
	})
	if got := strings.Join(slices.Compact(states), " "); got != "0/0 1/1200 1/600" {
		t.Errorf("groups/rules went through %s", got)
	}
}

func TestRecordPausedMonitorIsAGap(t *testing.T) {
	r := newRecordRig(t)
	r.AddBridge("br0")
	recorder := r.record("--ovs")
	recorder.signal(syscall.SIGSTOP)
	r.OfctlInput(manyFlows("", 12000, "drop"), "--bundle", "add-flows", "br0", "-")
	r.Ofctl("add-flow", "br0", "arp,actions=flood")
	recorder.signal(syscall.SIGCONT)
	recorder.await("paused")
	r.caughtUp("br0")
	if gaps := r.info().Gaps; len(gaps) != 1 || gaps[0].Node != "br0" || gaps[0].Harmless {
		t.Errorf("gaps: %+v", gaps)
	}
	eventually(t, "the bridge is known again", func() (known bool) {
		r.eachStep(func(p *playback.Player, _ *playback.Step) { known = p.Network.Nodes[0].WhyUnknown() == "" })
		return known
	})
}

func TestRecordBridgesLinksAndARestart(t *testing.T) {
	r := newRecordRig(t)
	r.AddBridge("a", "other_config:datapath-id=000000000000000a")
	recorder := r.record("--ovs")
	r.AddBridge("b", "other_config:datapath-id=000000000000000b")
	r.ns.IP("link add name va up type veth peer name vb", "link set dev vb up")
	r.Vsctl(strings.Fields(`add-port a pa -- set interface pa type=patch options:peer=pb ofport_request=1
		-- add-port b pb -- set interface pb type=patch options:peer=pa ofport_request=1
		-- add-port a va -- set interface va ofport_request=2 -- add-port b vb -- set interface vb ofport_request=2
		-- add-port a tun -- set interface tun type=vxlan options:remote_ip=192.0.2.9 options:psk=secret ofport_request=3`)...)
	r.awaitLink("a:1", "b:1")
	r.awaitLink("a:2", "b:2")
	r.Ofctl("add-flow", "b", "actions=flood")
	r.Ofctl("add-flow", "a", "actions=drop")
	dumps := []bridgeDump{r.caughtUp("b"), r.caughtUp("a")}

	r.Vsctl("del-br", "b")
	eventually(t, "b is gone", func() (gone bool) {
		r.eachStep(func(p *playback.Player, _ *playback.Step) {
			gone = len(p.Network.Nodes) > 1 && p.Network.Nodes[1].Status.Absent
		})
		return gone
	})
	if gaps := r.info().Gaps; len(gaps) > 0 {
		t.Errorf("gaps before the restart: %+v", gaps)
	}

	pidFile, _ := os.ReadFile(filepath.Join(r.Dir, "ovs-vswitchd.pid"))
	pid, err := strconv.Atoi(string(bytes.TrimSpace(pidFile)))
	if err != nil || syscall.Kill(pid, syscall.SIGKILL) != nil {
		t.Fatalf("cannot kill ovs-vswitchd %q", pidFile)
	}
	recorder.await("lost the connection to a")
	r.ns.Background(r.Command(t.Context(), "ovs-vswitchd", "--disable-system", "--enable-dummy", "-vsyslog:off"))
	eventually(t, "ovs-vswitchd is back", func() bool {
		_, err := r.Instance.Ofctl(t.Context(), "", "add-flow", "a", "arp,actions=flood")
		return err == nil
	})
	dumps = append(dumps, r.caughtUp("a"))
	recorder.stop()
	r.wantPast(dumps...)
	if gaps := r.info().Gaps; len(gaps) != 1 || gaps[0].Node != "a" {
		t.Errorf("gaps: %+v", gaps)
	}
	var tunnel map[string]string
	r.eachStep(func(p *playback.Player, _ *playback.Step) {
		if port := p.Network.Nodes[0].Ports[3]; port != nil {
			tunnel = port.Interface.Options
		}
	})
	if len(tunnel) != 1 || tunnel["remote_ip"] != "192.0.2.9" {
		t.Errorf("the tunnel's options: %v", tunnel)
	}
}

func TestRecordKeepsTheExtensionsOfATunnel(t *testing.T) {
	t.Parallel()
	both := filepath.Join(t.TempDir(), "both.med")
	merge := []string{"import", "-o", both}
	for i := 1; i <= 2; i++ {
		r := anotherRecordRig(t)
		r.Vsctl("set", "open", ".", fmt.Sprint("external_ids:hostname=hv", i), fmt.Sprint("external_ids:ovn-encap-ip=192.0.2.", i))
		r.AddBridge("br0", strings.Fields(fmt.Sprint(`-- add-port br0 vm -- set interface vm type=dummy ofport_request=1
			-- add-port br0 t -- set interface t type=vxlan ofport_request=2 options:exts=gbp options:remote_ip=192.0.2.`, 3-i))...)
		r.Appctl("netdev-dummy/set-admin-state", "vm", "up")
		r.OfctlInput("in_port=1,actions=set_field:7->tun_gbp_id,output:2\nin_port=2,tun_gbp_id=7,actions=output:1\n", "add-flows", "br0", "-")
		recorder := r.record("--ovs", "--machine", fmt.Sprint("hv", i))
		r.caughtUp("br0")
		recorder.stop()
		merge = append(merge, r.trace)
	}
	wantMed(t, 0, merge...)
	if out := wantMed(t, 0, "trace", both, "hv1/br0", "in_port=1,ip"); !strings.Contains(out, "hv2/br0: left by edge port 1") {
		t.Errorf("the group's id did not cross the tunnel:\n%s", out)
	}
}
