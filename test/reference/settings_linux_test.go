package reference

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/source/snapshot"
	"github.com/med/med/internal/testkit/dumptest"
	"github.com/med/med/internal/testkit/ovstest"
	"github.com/med/med/monitor"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

// A configured is a bridge br0 with the ports 1 to 3, and what was done to it.
type configured struct {
	// commands are lines for ovs-vsctl, ovs-ofctl or ovs-appctl, each named without "ovs-".
	commands string
	// settled is what the database shows once the switch has taken them in.
	settled string
	packets []string
	// unknown, if not empty, is part of the reason that some path must end with.
	unknown string
}

const (
	unicast   = ",ip,dl_dst=02:00:00:00:00:02"
	broadcast = ",ip,dl_dst=ff:ff:ff:ff:ff:ff"
	normal    = "ofctl add-flow br0 actions=NORMAL\n"
	failover  = `ofctl -OOpenFlow15 add-group br0 group_id=1,type=ff,bucket=watch_port:CONTROLLER,output:1,bucket=watch_port:2,output:2,bucket=watch_port:3,output:3
		ofctl -OOpenFlow15 add-flow br0 ip,actions=group:1
		ofctl add-flow br0 arp,actions=bundle(eth_src,0,active_backup,ofport,members:2,3)
`
	bond = normal + `vsctl del-port br0p2 -- del-port br0p3
		vsctl add-bond br0 bond br0p2 br0p3 -- set interface br0p2 type=dummy ofport_request=2 -- set interface br0p3 type=dummy ofport_request=3
`
	mirror = "vsctl --id=@1 get port br0p1 -- --id=@3 get port br0p3 -- set bridge br0 mirrors=@m -- --id=@m create mirror name=m output_port=@3 "
)

var configurations = map[string]configured{
	"BFD":            {failover + "vsctl set interface br0p2 bfd:enable=true", `forwarding="false"`, []string{"1,ip", "1,arp", "2,udp,udp_dst=3784"}, ""},
	"CFM":            {failover + "vsctl set interface br0p2 cfm_mpid=1 other_config:cfm_interval=10", "cfm_fault           : true", []string{"1,ip", "1,arp"}, ""},
	"LACP is down":   {bond + "vsctl set port bond lacp=active", "", []string{"1" + unicast, "2" + unicast}, ""},
	"no LACP":        {bond + "vsctl set port bond bond_mode=balance-tcp", "", []string{"1" + unicast, "2" + unicast}, ""},
	"active-backup":  {bond + "appctl bond/set-active-member bond br0p3", "", []string{"1" + unicast, "2" + unicast, "3" + unicast}, ""},
	"balance-slb":    {bond + "vsctl set port bond bond_mode=balance-slb\nappctl bond/set-active-member bond br0p3", "", []string{"2" + unicast, "2" + broadcast, "3" + broadcast}, ""},
	"RSTP":           {normal + "vsctl set port br0p1 other_config:rstp-enable=false -- set port br0p2 other_config:rstp-port-auto-edge=false -- set port br0p3 other_config:rstp-port-admin-edge=true -- set bridge br0 rstp_enable=true", "rstp_port_state=Forwarding", []string{"2" + unicast, "3" + unicast}, ""},
	"STP":            {"ofctl add-flow br0 actions=2,3\nvsctl set port br0p1 other_config:stp-enable=false -- set port br0p3 other_config:stp-enable=false -- set bridge br0 stp_enable=true", "stp_state=listening", []string{"1,ip", "2,ip"}, ""},
	"in-band":        {"vsctl remove bridge br0 other_config disable-in-band -- set-controller br0 tcp:127.0.0.1:1", "", []string{"1,tcp,nw_src=127.0.0.1,tcp_src=1", "1,tcp"}, ""},
	"lost peer":      {"vsctl set interface br0p2 type=patch options:peer=none\nofctl add-flow br0 actions=2,3", "", []string{"1,ip"}, ""},
	"protected":      {"ofctl add-flow br0 actions=FLOOD\nvsctl set port br0p1 protected=true -- set port br0p2 protected=true", "", []string{"1,ip", "3,ip"}, ""},
	"forward-bpdu":   {normal + "vsctl set bridge br0 other_config:forward-bpdu=true", "", []string{"1,dl_dst=01:80:c2:00:00:0e"}, ""},
	"no-flood":       {normal + "ofctl mod-port br0 2 no-flood", "", []string{"1,ip"}, ""},
	"fragments":      {normal + "ofctl set-frags br0 drop", "", []string{"1,ip,nw_frag=first", "1,ip"}, ""},
	"miss continues": {"ofctl add-flow br0 table=3,actions=2\nofctl -OOpenFlow11 mod-table br0 all continue", "", []string{"1,ip"}, ""},
	"mod_vlan_vid":   {"ofctl add-flow br0 actions=mod_vlan_vid:20,2", "", []string{"1,ip,dl_vlan=10"}, ""},
	"push_vlan":      {"ofctl -OOpenFlow13 add-flow br0 actions=push_vlan:0x8100,set_field:4116->vlan_vid,2", "", []string{"1,ip,dl_vlan=10"}, ""},
	"mirror's port":  {normal + mirror + "select_src_port=@1", "", []string{"2,ip", "3,ip"}, ""},
	"mirror, in":     {normal + mirror + "select_src_port=@1", "", []string{"1,ip"}, "mirror"},
	"mirror, out":    {normal + mirror + "select_dst_port=@1", "", []string{"2,ip"}, "mirror"},
	"snooping":       {normal + "vsctl set bridge br0 mcast_snooping_enable=true", "", []string{"1,ip,dl_dst=01:00:5e:01:01:01"}, "mcast_snooping_enable"},
	"priority-tags":  {normal + "vsctl set port br0p2 other_config:priority-tags=always", "", []string{"1,ip"}, "priority-tags"},
}

func (c configured) start(t *testing.T) *ovstest.Switch {
	s := ovstest.Start(t)
	var ports []string
	for number := 1; number <= 3; number++ {
		ports = append(ports, strings.Fields(fmt.Sprintf("-- add-port br0 br0p%d -- set interface br0p%[1]d type=dummy ofport_request=%[1]d", number))...)
	}
	s.AddBridge("br0", ports...)
	for line := range strings.Lines(c.commands) {
		switch words := strings.Fields(line); words[0] {
		case "vsctl":
			s.Vsctl(words[1:]...)
		case "ofctl":
			s.Ofctl(words[1:]...)
		default:
			s.Appctl(words[1], words[2:]...)
		}
	}
	// ovs-vswitchd reports the state of ports after it has answered for a change, so it takes two more.
	for tries := 0; tries < 2 || !strings.Contains(s.Vsctl("list", "Port", "--", "--columns=cfm_fault,bfd_status", "list", "Interface"), c.settled); tries++ {
		if s.Vsctl("set", "bridge", "br0", fmt.Sprint("external_ids:try=", tries)); tries > 500 {
			t.Fatalf("the database never showed %s", c.settled)
		}
	}
	return s
}

func snapshotOf(t *testing.T, s *ovstest.Switch) *replay.State {
	t.Setenv("OVS_RUNDIR", s.Dir)
	folder := filepath.Join(t.TempDir(), "snapshot")
	result, err := snapshot.Take(t.Context(), folder, snapshot.Options{Machine: "hv", Namespaces: []string{}, Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range result.Files { // of the machine that runs the test
		if strings.HasPrefix(name, "hv.") && name != "hv.vsctl" && name != "hv.ovsdb" {
			_ = os.Remove(filepath.Join(folder, name))
		}
	}
	return dumptest.Load(t, folder)
}

func TestSettingsAgreeWithOpenVSwitch(t *testing.T) {
	for name, c := range configurations {
		t.Run(name, func(t *testing.T) {
			s := c.start(t)
			for source, state := range map[string]*replay.State{"snapshot": snapshotOf(t, s), "recording": recordingOf(t, s, func() {})} {
				for _, packet := range c.packets {
					c.compare(t, s, source, state, "in_port="+packet)
				}
			}
		})
	}
}

func (c configured) compare(t *testing.T, s *ovstest.Switch, source string, state *replay.State, packet string) {
	t.Helper()
	paths, err := debugger.Trace(state, "br0", network.Packet(packet))
	if err != nil {
		t.Fatal(err)
	}
	said := describe(paths.Paths)
	if c.unknown != "" {
		if !slices.ContainsFunc(paths.Paths, func(p debugger.Path) bool {
			return p.Outcome == debugger.Unknown && strings.Contains(p.Reason, c.unknown)
		}) {
			t.Errorf("%s, %s: no unknown names %s:\n%s", source, packet, c.unknown, said)
		}
		return
	}
	actual := datapath{t: t, ovs: s, bridge: "br0"}
	if strings.Contains(packet, ",ip") || strings.Contains(packet, ",tcp") || strings.Contains(packet, ",udp") {
		packet += ",nw_ttl=64"
	}
	if err := actual.trace(packet, parsePacket(t, packet).Header); err != nil {
		t.Fatal(err)
	}
	model := summarise(t, paths.Paths)
	if complaint := model.differs(&actual); complaint != "" || model.kinds["unknown"] || model.kinds["choices"] {
		t.Errorf("%s, %s: %s\nOpen vSwitch: %s\nMED:\n%s", source, packet, complaint, &actual.log, said)
	}
}

func TestFailingOpenIsRecorded(t *testing.T) {
	c := configured{commands: `vsctl set-fail-mode br0 standalone -- set-controller br0 unix:absent -- set controller br0 inactivity_probe=1000
		ofctl add-flow br0 in_port=3,actions=drop`}
	s := c.start(t)
	recorded := recordingOf(t, s, func() {
		for tries := 0; strings.Contains(s.Ofctl("dump-flows", "br0"), "in_port=3") && tries < 400; tries++ {
			time.Sleep(50 * time.Millisecond)
		}
	})
	c.compare(t, s, "recording", recorded, "in_port=3,ip")
	c.compare(t, s, "snapshot", snapshotOf(t, s), "in_port=3,ip")
}

// recordingOf records a switch while during runs, and returns the state at the end.
func recordingOf(t *testing.T, s *ovstest.Switch, during func()) *replay.State {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	path := filepath.Join(t.TempDir(), "r.med")
	recording := monitor.Recording{OpenVSwitch: s.Dir, Report: func(monitor.Status) {
		if ctx.Err() == nil {
			during()
			stop()
		}
	}}
	if err := recording.Record(ctx, path); err != nil {
		t.Fatal(err)
	}
	return dumptest.Load(t, path)
}

func TestUnannouncedChangesAreRecorded(t *testing.T) {
	c := configured{commands: "ofctl add-flow br0 table=1,actions=3"}
	s := c.start(t)
	recorded := recordingOf(t, s, func() {
		s.Ofctl("-OOpenFlow11", "mod-table", "br0", "0", "continue")
		s.Ofctl("add-flow", "br0", "dl_vlan=5,actions=mod_vlan_pcp:3,2")
		s.Ofctl("add-flow", "br0", "in_port=2,actions=mod_vlan_vid:7,1")
		s.Ofctl("set-frags", "br0", "drop")
		s.Ofctl("add-flow", "br0", "in_port=3,actions=FLOOD")
		s.Ofctl("mod-port", "br0", "1", "no-flood")
	})
	for _, packet := range []string{"1,ip", "1,ip,nw_frag=first", "2,ip,dl_vlan=6", "3,ip"} {
		c.compare(t, s, "recording", recorded, "in_port="+packet)
	}
}

func TestFlowsOfABondAreNotRecorded(t *testing.T) {
	s := configured{commands: normal}.start(t)
	s.AddBridge("br1")
	recorded := recordingOf(t, s, func() {
		for _, names := range [][]any{{"br0", "a", "b"}, {"br1", "b", "a"}} {
			s.Vsctl(strings.Fields(fmt.Sprintf("add-bond %s %s %[2]s1 %[2]s2 lacp=active bond_mode=balance-tcp "+
				"-- set interface %[2]s1 type=patch options:peer=%[3]s1 -- set interface %[2]s2 type=patch options:peer=%[3]s2", names...))...)
		}
		for tries := 0; strings.Count(s.Appctl("bridge/dump-flows", "br0"), "table_id=254") < 256; tries++ {
			if time.Sleep(20 * time.Millisecond); tries > 500 {
				t.Error("the bond added no flows")
				return
			}
			s.Appctl("netdev-dummy/receive", "br0p1", "eth(src=02:00:00:00:00:01,dst=02:00:00:00:00:02),eth_type(0x1234)")
		}
	})
	if rules, _, err := recorded.Rules("br0"); err != nil || len(rules) != 1 {
		t.Errorf("br0 holds %d rules: %v", len(rules), err)
	}
}
