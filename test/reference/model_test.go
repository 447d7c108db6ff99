package reference

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/testkit/dumptest"
	"github.com/med/med/network"
)

type files = map[string]string

// An example is a packet that comes in at the node "a" of some dumps.
type example struct {
	files  files
	packet string
	// ends lists each path's end, in order: NODE:PORT if it left, or else its outcome.
	ends string
	// says is part of a path's packet or reason, or of a note.
	says string
}

const web = "in_port=1,tcp,nw_src=10.0.0.1,nw_dst=10.1.0.1,tp_dst=80"

func onSwitch(flows, groups, ends, says string) example {
	dumps := files{"a.flows": strings.ReplaceAll(flows, "; ", "\n")}
	if groups != "" {
		dumps["a.groups"] = groups
	}
	return example{dumps, web, ends, says}
}

func onRouter(routes string, more files, ends, says string) example {
	dumps := files{"a.routes": strings.ReplaceAll(routes, "; ", "\n")}
	maps.Copy(dumps, more)
	dumps["a.routes"] += "\n10.0.0.0/24 dev eth0 scope link\n"
	return example{dumps, strings.Replace(web, "in_port=1", "in_port=eth0", 1), ends, says}
}

// filtered is a router with one rule of iptables, which begins with its chain.
func filtered(table, rule, ends, says string) example {
	saved := fmt.Sprintf("*%s\n:%s ACCEPT [0:0]\n-A %s\nCOMMIT\n", table, strings.Fields(rule)[0], rule)
	return onRouter("default dev eth1", files{"a.iptables": saved}, ends, says)
}

func (e example) with(name, text string) example {
	e.files[name] = text
	return e
}

func (e example) given(fields string) example {
	e.packet += "," + fields
	return e
}

// links writes the output of ip -d link. Each link is "NAME[@PARENT];master;details".
func links(specs ...string) files {
	text := ""
	for i, spec := range specs {
		parts := strings.Split(spec+";;", ";")
		text += fmt.Sprintf("%d: %s: <BROADCAST,UP,LOWER_UP> mtu 1500 %s state UP\n    link/ether 02:00:00:00:00:%02x brd ff:ff:ff:ff:ff:ff\n", i+2, parts[0], parts[1], i)
		if parts[2] != "" {
			text += "    " + parts[2] + "\n"
		}
	}
	return files{"a.links": text}
}

// vsctl writes the output of ovs-vsctl show for a bridge whose port 9 has a type and options.
func vsctl(bridge, kind, options string) string {
	return fmt.Sprintf("    Bridge %s\n        Port %[1]s9\n            Interface %[1]s9\n                type: %s\n                options: {%s}\n", bridge, kind, options)
}

func ports(bridge string) (text string) {
	for _, number := range []int{1, 2, 3, 9} {
		text += fmt.Sprintf(" %d(%s%[1]d): addr:02:00:00:00:00:0%[1]d\n     config:     0\n     state:      0\n", number, bridge)
	}
	return text
}

// tunnelled returns two machines with a tunnel between their ports 9. The far one sends key 7 to port 2.
func tunnelled(kind, key, remote, ends, says string) example {
	return example{files{
		"hv1/hv1.vsctl": vsctl("a", kind, `key=flow, local_ip="192.0.2.1", remote_ip="`+remote+`"`),
		"hv1/a.ports":   ports("a"), "hv1/a.flows": "actions=set_tunnel:7,output:9",
		"hv2/hv2.vsctl": vsctl("b", kind, `key=`+key+`, local_ip="192.0.2.2", remote_ip="192.0.2.1"`),
		"hv2/b.ports":   ports("b"), "hv2/b.flows": "in_port=9,tun_id=7 actions=output:2",
	}, web, ends, says}
}

// configuredBy returns a bridge with the ports 1, 2, 3 and 9, and the output of ovs-vsctl for it.
func configuredBy(flows, show, list, ends, says string) example {
	return onSwitch(flows, "", ends, says).with("a.ports", ports("a")).
		with("hv.vsctl", "Bridge a\n"+strings.ReplaceAll(show, "; ", "\n")).with("hv.ovsdb", strings.ReplaceAll(list, "; ", "\n"))
}

const bondOf2And3 = "Port bond; Interface a2; Interface a3"

// recirculating returns flows that pass through ct so many times.
func recirculating(passes int) (flows string) {
	for table := range passes {
		flows += fmt.Sprintf("table=%d,ip actions=ct(table=%d); ", table, table+1)
	}
	return flows + fmt.Sprintf("table=%d actions=2", passes)
}

var examples = map[string]example{
	"Registers":            onSwitch("actions=load:2->NXM_NX_REG3[],push:NXM_NX_XXREG0[0..7],pop:OXM_OF_METADATA[0..7],resubmit(,1); table=1,metadata=2 actions=2", "", "a:2", ""),
	"Rewrites":             onSwitch("actions=mod_tp_dst:8080,2", "", "a:2", "tp_dst=8080"),
	"`resubmit`":           onSwitch("in_port=1 actions=resubmit:5,3; in_port=5 actions=2", "", "a:2 a:3", ""),
	"Limits on resubmits":  onSwitch("actions=2,resubmit(,0)", "", "blackhole", "limit of 64"),
	"`conjunction`":        onSwitch("priority=5,ip actions=conjunction(1,1/2); priority=5,tcp actions=conjunction(1,2/2); priority=4,ip actions=3; priority=3,conj_id=1 actions=2", "", "a:2", ""),
	"Action sets":          onSwitch("ip actions=write_actions(output:3,dec_ttl),goto_table:1; table=1,actset_output=3 actions=write_actions(output:2)", "", "a:2", "nw_ttl=63"),
	"`clone`":              onSwitch("actions=write_actions(output:2),goto_table:1; table=1 actions=clone(output:3)", "", "a:3 a:2 a:2", ""),
	"`exit`":               onSwitch("actions=write_actions(output:2),goto_table:1; table=1 actions=3,exit,4", "", "a:3", ""),
	"Groups":               onSwitch("actions=group:1", "group_id=1,type=all,bucket=output:2,bucket=output:3", "a:2 a:3", ""),
	"Output to a register": onSwitch("actions=load:0xfff8->NXM_NX_REG0[],output:NXM_NX_REG0[]", "", "a:1", ""),
	"`dec_ttl`":            onSwitch("ip actions=resubmit(,1),3; table=1,ip actions=dec_ttl,2", "", "a:3", "").given("nw_ttl=1"),
	"VLAN tags":            onSwitch("actions=push_vlan:0x8100,set_field:4101->vlan_vid,2", "", "a:2", "dl_vlan=5").given("dl_vlan=3"),
	"MPLS labels":          onSwitch("ip actions=push_mpls:0x8847,set_mpls_label(7),2", "", "a:2", "mpls_label=7"),
	"Fragments":            onSwitch("priority=9,tcp,tp_dst=80 actions=3; priority=1 actions=2", "", "a:2", "").given("nw_frag=first"),
	"Patch ports": {files{
		"hv.vsctl": vsctl("a", "patch", "peer=b9") + vsctl("b", "patch", "peer=a9"), "a.ports": ports("a"), "b.ports": ports("b"),
		"a.flows": "actions=set_field:1->reg0,set_field:1->pkt_mark,9", "b.flows": "reg0=0,pkt_mark=1 actions=2",
	}, web, "b:2", ""},
	"Tunnels":  tunnelled("vxlan", "flow", "192.0.2.2", "b:2", ""),
	"Liveness": configuredBy("actions=bundle(eth_src,0,active_backup,ofport,members:2,3)", `Port a2; Interface a2; bfd_status: {forwarding="false"}`, "", "a:3", ""),
	"Bonds of a switch": configuredBy("actions=NORMAL", bondOf2And3,
		`name: bond; bond_mode: []; bond_active_slave: "02:00:00:00:00:03"; _uuid: 1; name: a3; ofport: 3; mac_in_use: "02:00:00:00:00:03"`, "a:3 a:9", ""),
	"Spanning trees": configuredBy("actions=FLOOD", "Port a2; Interface a2", "name: a; stp_enable: true; _uuid: 1; name: a2; vlan_mode: []; status: {stp_state=blocking}; rstp_status: {}", "a:3 a:9", ""),
	"Failing open":   configuredBy("actions=drop", `Controller "unix:c"`, "", "a:2 a:3 a:9", "failed open"),
	"In-band control": configuredBy("actions=drop", `Controller "tcp:10.1.0.1:80"; fail_mode: secure`, "", "a:2 a:3 a:9", "").
		with("a.hidden", "duration=2s, n_packets=0, n_bytes=0, priority=180007,tcp,nw_dst=10.1.0.1,tp_dst=80,actions=NORMAL"),
	"Protected ports": configuredBy("actions=2", "Port a1; Interface a1; Port a2; Interface a2", "name: a1; protected: true; name: a2; protected: true", "dropped", "protected"),
	"`vlan-limit`": {files{
		"a.flows": "actions=push_vlan:0x88a8,2", "b.flows": "priority=2,ip actions=2\npriority=1,dl_type=0x8100 actions=3", "topology.yaml": `links: [["a:2", "b:1"]]`,
	}, web + ",dl_vlan=5", "b:3", "tp_dst=80"},
	"Table misses":    onSwitch("table=2 actions=2", "", "a:2", "").with("a.tables", "OFPST_TABLE reply (OF1.2) (xid=0x2):\n table 0:\n config=continue\n tables 1...253: ditto"),
	"Routes":          onRouter("10.0.0.0/8 dev eth1; 10.1.0.0/16 dev eth2 metric 5; blackhole 10.1.0.0/16 metric 9", nil, "a:eth2", "nw_ttl=63"),
	"`ip rule`":       onRouter("default dev eth1; default dev eth2 table 7", files{"a.rules": "5: from all dport 80 lookup 7\n32766: from all lookup main"}, "a:eth2", ""),
	"Dead links":      onRouter("default nexthop via 10.2.0.1 dev eth1 weight 1 dead linkdown nexthop via 10.3.0.1 dev eth2 weight 1", nil, "a:eth2", ""),
	"VRFs":            onRouter("default dev eth1; default dev eth2 table 7", links("eth0;master red", "eth1", "eth2;master red", "red;;vrf table 7"), "a:eth2", ""),
	"VLAN interfaces": onRouter("default dev v5", links("eth0", "eth1", "v5@eth1;;vlan protocol 802.1Q id 5", "v4@eth0;;vlan protocol 802.1Q id 4"), "a:eth1", "dl_vlan=5").given("dl_vlan=4"),
	"Routers among switches": onRouter("default via 10.2.0.1 dev eth1", files{
		"a.neigh": "10.2.0.1 dev eth1 lladdr 02:00:00:00:00:77 REACHABLE", "b.flows": "dl_dst=02:00:00:00:00:77 actions=2", "topology.yaml": `links: [["a:eth1", "b:1"]]`,
	}, "b:2", ""),

	"Select groups":      onSwitch("actions=group:1", "group_id=1,type=select,bucket=output:2,bucket=weight:0,output:4,bucket=output:3", "a:2 a:3", ""),
	"`multipath`":        onSwitch("actions=multipath(eth_src,0,modulo_n,2,0,NXM_NX_REG0[0]),resubmit(,1); table=1,reg0=0 actions=2; table=1,reg0=1 actions=3", "", "a:2 a:3", ""),
	"`bundle`":           onSwitch("actions=bundle(eth_src,0,hrw,ofport,members:2,3)", "", "a:2 a:3", ""),
	"`check_pkt_larger`": onSwitch("actions=check_pkt_larger(1500)->NXM_NX_REG0[0],resubmit(,1); table=1,reg0=0 actions=2; table=1,reg0=1 actions=drop", "", "a:2 dropped", ""),
	"Equal priorities":   onSwitch("priority=190,ip,nw_dst=10.1.0.0/24 actions=2; priority=190,ip,in_port=1 actions=3", "", "a:2 a:3", ""),
	"ECMP":               onRouter("default nexthop via 10.2.0.1 dev eth1 weight 1 nexthop via 10.3.0.1 dev eth2 weight 9", nil, "a:eth1 a:eth2", "hash"),
	"Bonds":              onRouter("default dev bond0", links("eth0", "eth1;master bond0", "eth2;master bond0", "bond0;;bond mode 802.3ad"), "a:eth1 a:eth2", ""),

	"`ct`":                              onSwitch("ip actions=ct(zone=3,table=1); table=1,ct_zone=3,ct_state=+trk+est actions=2", "", "a:2", "connection state").given("ct_next=trk|est"),
	"NAT":                               onSwitch("ip actions=ct(commit,nat(dst=10.9.0.1-10.9.0.5)),resubmit(,1); table=1,ip,nw_dst=10.1.0.1 actions=2", "", "a:2", "nw_dst=10.9.0.1"),
	"`nat` with no address":             onSwitch("ip actions=ct(nat),2", "", "a:2", "translate nothing"),
	"`NORMAL`":                          onSwitch("actions=NORMAL", "", "a:2 a:3 a:9", "learnt nothing").with("a.ports", ports("a")),
	"`learn`":                           onSwitch("actions=learn(table=1,output:NXM_OF_IN_PORT[]),resubmit(,1),2", "", "a:2", "learn actions"),
	"Meters":                            onSwitch("actions=meter:1,2", "", "a:2", "meters"),
	"A tunnel to an unknown machine":    tunnelled("gre", "flow", "192.0.2.99", "a:9", "192.0.2.99 is not a machine of this source"),
	"A controller of unknown version":   configuredBy("arp actions=2", `Controller "tcp:127.0.0.1"; is_connected: true`, "", "controller", "OpenFlow version"),
	"A dump in OpenFlow 1.0":            onSwitch("NXST_FLOW reply (xid=0x4):; actions=drop", "", "dropped", "-O OpenFlow15"),
	"A dumped `push_vlan`":              onSwitch("actions=push_vlan:0x8100,set_field:4101->vlan_vid,2", "", "a:2", "mod_vlan_vid").given("dl_vlan=3"),
	"A tag and trunks":                  configuredBy("actions=NORMAL", "Port a1; tag: 10; trunks: [20]; Interface a1", "", "a:2 a:3 a:9", "list Port").given("dl_vlan=20"),
	"A patch port to an unknown bridge": onSwitch("actions=9", "", "a:9", "patch port").with("a.ports", ports("a")).with("hv.vsctl", vsctl("a", "patch", "peer=b9")),
	"QoS and policing":                  configuredBy("actions=2", "Port a1; Interface a1", "name: a1; ofport: 1; ingress_policing_rate: 10", "a:2", "policing"),
	"Firewalls":                         onRouter("default dev eth1", nil, "a:eth1", "firewall"),
	"Linux bridges":                     onRouter("default dev br0", links("eth0", "eth1;master br0", "eth2;master br0", "br0;;bridge forward_delay 1500"), "a:eth1 a:eth2", "Linux bridge"),
	"Sysctls":                           onRouter("default dev eth1", nil, "a:eth1", "sysctl"),
	"A gateway with no known owner": onRouter("default via 10.2.0.1 dev eth1", files{
		"b.routes": "default dev eth1", "topology.yaml": `links: [["a:eth1", "b:eth0"]]`,
	}, "b:eth1", "the link's peer (10.2.0.1)"),

	"iptables and nftables": filtered("filter", "FORWARD -p tcp --dport 80 -j REJECT", "dropped", "rejects"),
	"Sets":                  filtered("filter", "FORWARD -m set --match-set bad src -j DROP", "dropped", "FORWARD").with("a.ipsets", "create bad hash:net\nadd bad 10.0.0.0/8\n"),
	"Marks":                 filtered("mangle", "PREROUTING -j MARK --set-mark 7", "dropped", "fwmark").with("a.rules", "5: from all fwmark 7 prohibit\n32766: from all lookup main\n"),
	"NAT on Linux":          filtered("nat", "PREROUTING -j DNAT --to-destination 10.9.0.1", "a:eth1", "nw_dst=10.9.0.1"),
	"Forwarding":            onRouter("default dev eth1", files{"a.sysctl": "net.ipv4.ip_forward = 0"}, "blackhole", "ip_forward"),
	"Source checks":         onRouter("default dev eth1; 10.0.0.1 dev eth2", files{"a.sysctl": "net.ipv4.conf.all.rp_filter = 1"}, "dropped", "rp_filter"),
	"Neighbours": onRouter("default via 10.2.0.1 dev eth1", files{
		"a.neigh": "10.2.0.1 dev eth1 lladdr 02:00:00:00:00:99 PERMANENT", "topology.yaml": `links: [["a:eth1", "b:eth0"]]`,
		"b.routes": "default dev eth1", "b.addrs": links("eth0")["a.links"] + "    inet 10.2.0.1/24 scope global eth0\n",
	}, "blackhole", "02:00:00:00:00:99"),
	"Ports of Linux bridges": onRouter("default dev br0", links("eth0", "eth1;master br0", "eth2;master br0;bridge_slave state blocking", "br0;;bridge forward_delay 1500"), "a:eth1", ""),
	"macvlan and ipvlan":     onRouter("default dev mv0", links("eth0", "eth1", "mv0@eth1;;macvlan mode bridge"), "a:eth1", ""),
	"Linux tunnels":          onRouter("default dev vx0; blackhole 192.0.2.9", links("eth0", "vx0;;vxlan id 5 remote 192.0.2.9 dstport 4789"), "dropped", "underlay"),

	"Random rules":            filtered("filter", "FORWARD -m statistic --mode random --probability 0.5 -j DROP", "dropped a:eth1", ""),
	"Matches on unseen state": filtered("filter", "FORWARD -m recent --rcheck -j DROP", "a:eth1 dropped", ""),
	"Packet size": onRouter("default via 10.2.0.1 dev eth1", files{
		"a.links": links("eth0", "eth1")["a.links"], "topology.yaml": `links: [["a:eth1", "b:eth0"]]`,
		"b.routes": "default dev eth1", "b.links": strings.Replace(links("eth0", "eth1")["a.links"], "1500", "1400", 1),
	}, "blackhole b:eth1", "MTU"),

	"Other matches and targets":           filtered("filter", "FORWARD -j NFQUEUE --queue-num 1", "unknown", "NFQUEUE"),
	"A set that was not listed":           filtered("filter", "FORWARD -m set --match-set bad src -j DROP", "unknown", "ipset save"),
	"Other ways through Linux":            onRouter("default dev wg0", links("eth0", "wg0;;wireguard"), "unknown", "wireguard"),
	"Other actions":                       onSwitch("actions=encap(nsh),2", "", "unknown", "encap"),
	"Other fields":                        onSwitch("tun_metadata9=1 actions=2", "", "unknown", "tun_metadata9"),
	"A group that was not dumped":         onSwitch("actions=group:1", "", "unknown", "group 1"),
	"Other `ip rule` selectors":           onRouter("default dev eth1", files{"a.rules": "5: from all uidrange 0-5 lookup main"}, "unknown", "uidrange"),
	"Encapsulating routes":                onRouter("default encap mpls 100 via 10.2.0.1 dev eth1", nil, "unknown", "mpls"),
	"Mirrors":                             configuredBy("actions=2", "", "name: a; fail_mode: secure; mirrors: [1]", "unknown", "list Mirror"),
	"Other settings of `NORMAL`":          configuredBy("actions=NORMAL", "Port a1; vlan_mode: dot1q-tunnel; Interface a1", "", "unknown", "dot1q-tunnel"),
	"In-band control that may be off":     configuredBy("actions=2", `Controller "tcp:10.1.0.1:80"; fail_mode: secure`, "", "unknown", "in-band"),
	"A spanning tree that was not dumped": configuredBy("actions=2", "", "name: a; rstp_enable: true", "unknown", "list Port"),
	"`flow-restore-wait`":                 configuredBy("actions=2", "", `other_config: {flow-restore-wait="true"}`, "unknown", "flow-restore-wait"),
	"Tunnels without Ethernet":            tunnelled("gtpu", "flow", "192.0.2.2", "unknown", "gtpu"),
	"Deep recirculation":                  onSwitch(recirculating(7), "", "unknown", "more than 6 passes"),
	"Too many paths":                      onSwitch("actions=multipath(eth_src,0,modulo_n,5000,0,NXM_NX_REG0[]),2", "", "unknown", "4096"),
}

func (e example) run(t *testing.T) debugger.Paths {
	t.Helper()
	paths, err := debugger.Trace(dumptest.LoadFiles(t, e.files), "a", network.Packet(e.packet))
	if err != nil {
		t.Fatal(err)
	}
	var ends []string
	said := strings.Join(paths.Notes, "\n")
	for _, path := range paths.Paths {
		said += "\n" + path.Reason + ": " + string(path.Packet)
		if last := path.Hops[len(path.Hops)-1]; path.Outcome == debugger.Delivered && last.OutPort != nil {
			ends = append(ends, last.Node+":"+*last.OutPort)
		} else {
			ends = append(ends, string(path.Outcome))
		}
	}
	if got := strings.Join(ends, " "); got != e.ends || !strings.Contains(said, e.says) {
		t.Errorf("got %q, want %q and the words %q in:\n%s", got, e.ends, e.says, said)
	}
	return paths
}

func TestEachRowOfTheManualHolds(t *testing.T) {
	manual, err := os.ReadFile("../../docs/reference/model.md")
	if err != nil {
		t.Fatal(err)
	}
	unused, section := maps.Clone(examples), ""
	for line := range strings.Lines(string(manual)) {
		if heading, ok := strings.CutPrefix(line, "## "); ok {
			section = strings.TrimSpace(heading)
		}
		if !strings.HasPrefix(line, "| ") || strings.HasPrefix(line, "| Feature") {
			continue
		}
		feature := strings.TrimSpace(strings.Split(line, "|")[1])
		delete(unused, feature)
		t.Run(feature, func(t *testing.T) {
			e, ok := examples[feature]
			if !ok {
				t.Fatal("the row has no example")
			}
			found := e.run(t)
			chosen := strings.Contains(strings.Join(found.Notes, "\n"), "a possible choice")
			for _, path := range found.Paths {
				chosen = chosen || slices.ContainsFunc(path.Hops[0].Remarks, func(r debugger.Remark) bool { return choice.MatchString(r.Text) })
			}
			if chosen != (section == "Choices") || (e.ends == "unknown") != (section == "Unknown") {
				t.Errorf("the row does not belong under %q", section)
			}
		})
	}
	for feature := range unused {
		t.Errorf("the manual has no row for %s", feature)
	}
}

func TestTunnelsCarryTheirKeys(t *testing.T) {
	for _, kind := range []string{"geneve", "vxlan", "gre", "erspan", "stt"} {
		tunnelled(kind, "flow", "192.0.2.2", "b:2", "").run(t)
		tunnelled(kind, `"7"`, "192.0.2.2", "b:2", "").run(t)
		tunnelled(kind, `"8"`, "192.0.2.2", "blackhole", "no tunnel port at 192.0.2.2").run(t)
		tunnelled(kind, "flow", "flow", "blackhole", "no other machine in tun_dst").run(t)
	}
}

func TestOtherReleasesOfOpenVSwitch(t *testing.T) {
	onSwitch("NXST_FLOW reply (xid=0x4):; actions=mod_vlan_vid:5,2", "", "a:2", "prints so a push_vlan").given("dl_vlan=3").run(t)
	onSwitch("actions=load:2->NXOXM_ET_REG19[],move:NXOXM_ET_XXREG4[]->NXM_NX_XXREG0[],resubmit(,1); table=1,reg3=2,xreg9=2,reg31=0 actions=2", "", "a:2", "").run(t)
	onSwitch("actions=push_vlan:0x8100,set_field:10->vlan_vid,goto_table:1; table=1,dl_vlan=10 actions=strip_vlan,2", "", "a:2", "").run(t)
}

func TestOnlyTheUserspaceDatapathStopsAtSixPasses(t *testing.T) {
	onSwitch(recirculating(6), "", "a:2", "").run(t)
	configuredBy(recirculating(9), "datapath_type: system", "", "a:2", "").run(t)
}

func TestTunnelEndsAtThePortOfItsLocalAddress(t *testing.T) {
	e := tunnelled("geneve", "flow", "192.0.2.2", "b:2", "")
	e.files["hv2/hv2.vsctl"] += "Port b3\nInterface b3\ntype: geneve\noptions: {key=flow, local_ip=\"192.0.2.3\", remote_ip=\"192.0.2.1\"}\n"
	e.run(t)
}

func TestPatchPortsJoinOnlyBridgesOfOneDatapath(t *testing.T) {
	configuredBy("actions=9", "datapath_type: netdev; Port a9; Interface a9; type: patch; options: {peer=b9}; "+vsctl("b", "patch", "peer=a9"), "", "blackhole", "datapath type").run(t)
}

func TestOpenFlow10CompletesALaterListOfPorts(t *testing.T) {
	later := "OFPST_PORT_DESC reply (OF1.5) (xid=0x2):\n" + ports("a")
	old := "OFPST_PORT_DESC reply (xid=0x2):\n" + strings.Replace(ports("a"), "03\n     config:     0", "03\n     config:     NO_FLOOD", 1)
	onSwitch("actions=FLOOD", "", "a:2 a:9", "").with("a.ports", later).with("a.ports10", old).run(t)
	onSwitch("actions=FLOOD", "", "a:2", "STP_FORWARD").with("a.ports", later).with("a.ports10", strings.Replace(old, "state:      0", "state:      STP_FORWARD", 2)).run(t)
}

var choice = regexp.MustCompile(`^choice[ :]|^a tie`)
