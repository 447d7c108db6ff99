package emulate_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/med/med/internal/lab/emulate"
	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/testenv"
)

const triangle = `
-- topology.yaml --
links: [["s1:2", "s2:3"], ["s2:2", "s3:3"], ["s3:2", "s1:3"]]
hosts:
  h1: {at: "s1:1", ip: 192.0.2.1/24, mac: "02:00:00:00:00:01"}
  h2: {at: "s2:1", ip: 192.0.2.2/24, mac: "02:00:00:00:00:02"}
-- s1.flows --
ip,nw_dst=192.0.2.1,actions=output:1
hard_timeout=100,ip,nw_dst=192.0.2.2,actions=group:1
dl_vlan=100,priority=40000,actions=flood
tcp,tp_dst=22,priority=50000,actions=drop
arp,actions=controller
-- s1.groups --
group_id=1,type=ff,bucket=watch_port:2,output:2,bucket=watch_port:3,output:3
-- s1.ports --
OFPT_FEATURES_REPLY (OF1.3) (xid=0x2): dpid:00000000000000a1
 1(uplink): addr:02:00:00:00:01:01
     config:     0
     state:      LIVE
 2(s1-eth2): addr:02:00:00:00:01:02
     config:     0
     state:      LIVE
 3(s1-eth3): addr:02:00:00:00:01:03
     config:     0
     state:      LIVE
-- s2.flows --
dl_type=0x894f,actions=dec_nsh_ttl
ip,nw_dst=192.0.2.1,actions=output:2
ip,nw_dst=192.0.2.2,actions=output:1
dl_vlan=100,priority=40000,actions=output:2,output:3
-- s3.flows --
ip,nw_dst=192.0.2.1,actions=output:2
ip,nw_dst=192.0.2.2,actions=output:3
dl_vlan=100,priority=40000,actions=output:2,output:3
`

const triangleLater = `
-- s1.ports --
OFPT_FEATURES_REPLY (OF1.3) (xid=0x2): dpid:00000000000000a1
 1(uplink): addr:02:00:00:00:01:01
     config:     NO_PACKET_IN
     state:      LIVE
 2(s1-eth2): addr:02:00:00:00:01:02
     config:     PORT_DOWN
     state:      LINK_DOWN
 3(s1-eth3): addr:02:00:00:00:01:03
     config:     0
     state:      LIVE
 4(extra): addr:02:00:00:00:01:04
     config:     0
     state:      LINK_DOWN
-- s2.flows --
ip,nw_dst=192.0.2.2,actions=meter:5,output:1
-- s2.meters --
meter=5 pktps bands=type=drop rate=1000
-- s3.flows --
ip,nw_dst=192.0.2.2,actions=output:3
ip,nw_dst=192.0.2.3,actions=group:9
`

const toH2 = "in_port=1,udp,nw_src=192.0.2.1,nw_dst=192.0.2.2"

func TestSeekAppliesTheDifferenceBothWays(t *testing.T) {
	t.Parallel()
	lab := startLab(t, record(t, triangle, triangleLater), second(0), emulate.Options{})
	must(t, lab.Inject(t.Context(), "s3", "flow add priority=7,actions=drop"))
	for range 2 {
		lab.omits()
		lab.shows("", "ovs-ofctl show s1", "dpid:00000000000000a1", "1(uplink): addr:02:00:00:00:01:01", "!DOWN", "!extra", "!NO_PACKET_IN")
		lab.shows("", "ovs-ofctl dump-flows s1", "group:1", "!timeout")
		lab.shows("", "ovs-ofctl -O OpenFlow13 dump-meters s2", "!meter=5")
		lab.shows("", "ovs-ofctl -O OpenFlow13 dump-flows s2", "dec_nsh_ttl") // MED knows it only as text
		lab.shows("h1", "ping -c1 -W30 192.0.2.2")
		lab.sends("s1", toH2, "s1:1>2 s2:3>1 delivered")

		must(t, lab.Seek(t.Context(), second(1)))
		lab.omits("nw_dst=192.0.2.3 actions=group:9: OFPBAC_BAD_OUT_GROUP")
		lab.shows("", "ovs-ofctl show s1", "NO_PACKET_IN", "PORT_DOWN", "4(extra)")
		lab.shows("", "ovs-ofctl -O OpenFlow13 dump-meters s2", "meter=5")
		lab.sends("s1", toH2, "s1:1>3 s3:2>3 s2:2>1 delivered")
		lab.sends("s2", "in_port=1,ip,nw_dst=192.0.2.1", "s2:1> blackhole")

		must(t, lab.Seek(t.Context(), second(0)))
	}
	lab.shows("", "ovs-ofctl dump-flows s3", "priority=7")
}

func TestSendReportsEachOutcomeAndStopsLoops(t *testing.T) {
	t.Parallel()
	lab := startLab(t, record(t, triangle), playback.Moment{}, emulate.Options{})
	lab.sends("s1", "in_port=1,tcp,nw_dst=192.0.2.2,tp_dst=22", "s1:1> dropped")
	lab.sends("s1", "in_port=1,arp,arp_op=1", "s1:1> controller")
	lab.sends("s3", "in_port=77,ip,nw_dst=192.0.2.2", "s3:77>3 s2:2>1 delivered") // nothing names this port

	// The host's reply crosses the same switches, and is no part of the path.
	paths := lab.sends("s1", "in_port=1,icmp,icmp_type=8,dl_dst=02:00:00:00:00:02,nw_src=192.0.2.1,nw_dst=192.0.2.2", "s1:1>2 s2:3>1 delivered")
	for _, hop := range paths[0].Hops {
		if len(hop.Rules) != 1 || !strings.Contains(hop.Rules[0].Text, "nw_dst=192.0.2.2") || hop.Rules[0].Event == 0 {
			t.Errorf("the rules at %s: %+v", hop.Node, hop.Rules)
		}
	}

	lab.sends("s1", "in_port=1,dl_vlan=100,ip",
		"s1:1>2 s2:3>2 s3:3>2 s1:3>1 delivered", "s1:1>2 s2:3>2 s3:3>2 s1:3>2 loop",
		"s1:1>3 s3:2>3 s2:2>3 s1:2>1 delivered", "s1:1>3 s3:2>3 s2:2>3 s1:2>3 loop")
	const count = "grep s1-eth /proc/net/dev"
	lab.shows("", `a=$(`+count+`); sleep 0.2; test "$a" = "$(`+count+`)"`)
	lab.sends("s1", toH2, "s1:1>2 s2:3>1 delivered")
}

func TestInjectChangesTheSwitchOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	lab := startLab(t, record(t, triangle), playback.Moment{}, emulate.Options{NoHosts: true})
	must(t, lab.Inject(t.Context(), "s2", "flow add priority=60000,udp,actions=drop"))
	lab.sends("s1", toH2, "s1:1>2 s2:3> dropped")
	rules, err := lab.Rules(t.Context(), "s2")
	if err != nil || len(rules) != 5 || rules[0].Priority != 60000 {
		t.Errorf("Rules: %+v, %v", rules, err)
	}
	if err := lab.Inject(t.Context(), "s2", "flow add actions=group:4"); err == nil || !strings.Contains(err.Error(), "BAD_OUT_GROUP") {
		t.Errorf("a rule with a missing group: %v", err)
	}
	must(t, lab.Close())
	if err := lab.Seek(t.Context(), second(0)); !errors.Is(err, emulate.ErrClosed) {
		t.Errorf("Seek after Close: %v", err)
	}
}

func TestAPortReachesEveryPeerAndNoMore(t *testing.T) {
	t.Parallel()
	lab := startLab(t, record(t, `
-- topology.yaml --
links: [["a:2", "b:2"], ["a:2", "c:2"]]
hosts:
  h1: {at: "a:1", ip: "2001:db8::1/64"}
  h2: {at: "a:1", ip: "2001:db8::2/64"}
  h3: {at: "c:1", ip: "2001:db8::3/64"}
-- a.flows --
in_port=1,actions=output:2
in_port=2,actions=output:1
-- b.flows --
in_port=1,actions=output:2
in_port=2,actions=output:1
-- c.flows --
in_port=1,actions=output:2
in_port=2,actions=output:1
`), playback.Moment{}, emulate.Options{})
	lab.sends("a", "in_port=1,dl_vlan=5,ip", "a:1>2 b:2>1 delivered", "a:1>2 c:2>1 delivered")
	lab.sends("b", "in_port=1,ip", "b:1>2 a:2>1 delivered")
	lab.shows("h1", "ping -c1 -W30 2001:db8::2 && ping -c1 -W30 2001:db8::3")
}

// machine is the dumps of a machine whose VM bridge is patched to a tunnel bridge.
func machine(name, own, other string) string {
	return strings.NewReplacer("NAME", name, "OWN", own, "OTHER", other).Replace(`
-- NAME/NAME.vsctl --
    Bridge br-int
        Port vm
            Interface vm
        Port to-tun
            Interface to-tun
                type: patch
                options: {peer=to-int}
    Bridge br-tun
        Port to-int
            Interface to-int
                type: patch
                options: {peer=to-tun}
        Port vx
            Interface vx
                type: vxlan
                options: {key=flow, local_ip="OWN", remote_ip="OTHER"}
-- NAME/br-int.ports --
 1(vm): addr:02:00:00:00:01:01
 2(to-tun): addr:02:00:00:00:01:02
-- NAME/br-int.flows --
in_port=1,actions=output:2
in_port=2,actions=output:1
-- NAME/br-tun.ports --
 1(to-int): addr:02:00:00:00:02:01
 2(vx): addr:02:00:00:00:02:02
-- NAME/br-tun.flows --
in_port=1,actions=set_tunnel:7,output:2
in_port=2,tun_id=7,actions=output:1
`)
}

func TestTunnelsAndPatchPortsJoinMachines(t *testing.T) {
	t.Parallel()
	lab := startLab(t, record(t, machine("m1", "198.51.100.1", "198.51.100.2")+machine("m2", "198.51.100.2", "198.51.100.1")+`
-- topology.yaml --
hosts:
  h1: {at: "m1/br-int:1", ip: 192.0.2.1/24}
  h2: {at: "m2/br-int:1", ip: 192.0.2.2/24}
`), playback.Moment{}, emulate.Options{})
	lab.omits("m1-br-int", "m1-br-tun", "m2-br-int", "m2-br-tun")
	lab.sends("m1/br-int", "in_port=1,ip", "m1/br-int:1>2 m1/br-tun:1>2 m2/br-tun:2>1 m2/br-int:2>1 delivered")
	lab.sends("m2/br-tun", "in_port=2,tun_id=7,ip", "m2/br-tun:2>1 m2/br-int:2>1 delivered")
	lab.shows("h1", "ping -c1 -W30 192.0.2.2")
	lab.shows("", "ovs-appctl tnl/neigh/flush")
	lab.shows("h1", "ping -c1 -i0.1 -w30 192.0.2.2")
}

func TestOVNLoadsAndForwards(t *testing.T) {
	t.Parallel()
	snapshot := testenv.Corpus(t, "ovn", "snapshot")
	lab := startLab(t, open(t, input.Input{Path: snapshot}), playback.Moment{}, emulate.Options{})
	lab.omits()
	// Beside a file, diff-flows takes nw_frag for different from itself.
	lab.shows("", `set -e; ovs-vsctl add-br twin -- set bridge twin datapath_type=netdev fail_mode=secure
		ovs-ofctl add-tlv-map twin '{class=0x102,type=0x80,len=4}->tun_metadata0'
		for kind in groups flows; do grep -v reply "`+snapshot+`/br-int.$kind" | ovs-ofctl -O OpenFlow15 add-$kind twin -; done
		ovs-ofctl -O OpenFlow15 diff-flows br-int twin`)
	lab.shows("", "ovs-ofctl dump-tlv-map br-int; ovs-ofctl -O OpenFlow15 dump-groups br-int", "tun_metadata0", "selection_method=dp_hash")
	const routed = "in_port=1,dl_src=00:00:5e:00:53:11,dl_dst=00:00:5e:00:53:01,tcp,nw_src=192.0.2.11,nw_dst=198.51.100.21,tp_src=40000,"
	lab.sends("br-int", routed+"tp_dst=80", "br-int:1>3 delivered")
	lab.sends("br-int", routed+"tp_dst=22", "br-int:1> dropped")
}

func TestRulesLoadAsTheyWereDumped(t *testing.T) {
	t.Parallel()
	lab := startLab(t, record(t, `
-- s1.flows --
in_port=1,actions=meter:7,output:2
in_port=2,actions=mod_vlan_vid:5,output:1
in_port=3,actions=enqueue:1:4
`), playback.Moment{}, emulate.Options{})
	lab.omits("meter 7 was not dumped")
	lab.sends("s1", "in_port=1,udp", "s1:1>2 delivered")
	lab.shows("", "ovs-ofctl dump-flows s1", "actions=mod_vlan_vid:5,output:1", "actions=enqueue:1:4")
}
