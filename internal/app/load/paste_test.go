package load_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/dumptest"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

type files = map[string]string

func saved(t testing.TB, name, text string) string {
	folder := t.TempDir()
	dumptest.Save(t, folder, files{name: text})
	return filepath.Join(folder, name)
}

// holdings writes each node of a source's last state with its rules, and a "?" if some may be missing.
func holdings(t testing.TB, path string) string {
	t.Helper()
	state, err := load.End(t.Context(), path, load.Options{})
	if err != nil {
		return err.Error()
	}
	var lines []string
	for _, n := range state.Network().Nodes {
		line := n.Name + strings.Repeat("?", min(1, len(n.WhyIncomplete()))) + ":"
		for _, r := range n.DescribeRules() {
			line += " " + strings.ReplaceAll(r.Text, "priority=32768", "") + ";"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, " ")
}

// printed is a flow as a switch prints it.
func printed(table int, rest string) string {
	return fmt.Sprintf(" cookie=0x0, duration=1.5s, table=%d, n_packets=0, n_bytes=0, %s\n", table, rest)
}

func TestPastes(t *testing.T) {
	const two, route = "s1: priority=1 actions=output:1; s2: priority=1 actions=drop;", "192.0.2.0/24 dev eth0\n"
	one, drop := printed(0, "priority=1 actions=output:1"), printed(0, "priority=1 actions=drop")
	long := "203.0.113.128/25 via 192.0.2.254 dev eth0 proto static src 192.0.2.1 metric 20100 "
	cases := [][2]string{
		{"$ sudo ovs-ofctl dump-flows s1\n" + one + "$ sudo ovs-ofctl -O OpenFlow13 dump-flows s2\n" + drop, two},
		{"My flows:\n```\novs-ofctl dump-flows s1\n" + one + "\nsudo /usr/bin/ovs-ofctl dump-flows \\\n s2\n" + drop + "```\n", two},
		{"> # ovs-ofctl dump-flows s1\n>" + one + "> [root@a ~]# ping h\n> 64 bytes\n> # ovs-ofctl dump-flows s2\n>" + drop, two},
		{"mininet> dpctl dump-flows\n*** s1 -----\n" + one + "*** s2 -----\n" + drop + "mininet> ", two},
		{"$ ovs-ofctl dump-flows s1\n" + drop + "$ ovs-ofctl dump-flows s2\n" + drop + "$ ovs-ofctl dump-flows s1\n" + one, two},
		{"$ ssh a 'ovs-ofctl dump-flows br0'\n" + one + "$ kubectl exec -n ovs b -c c -- ovs-ofctl dump-flows br0\n" + drop,
			"a/br0: priority=1 actions=output:1; b/br0: priority=1 actions=drop;"},
		{"# route to h2\nip actions=output:eth1\n# ip rule for it\n", "p: ,ip actions=output:eth1;"},
		{"**ip,nw_dst=192.0.2.1 actions=load:1-&gt;NXM_NX_REG0[]**  <=== this one\n", "p: ,ip,nw_dst=192.0.2.1 actions=load:0x1->NXM_NX_REG0[];"},
		{printed(0, "priority=1,ip,nw_dst=198.         51.100.0/24          actions=output:1       2"), "p: priority=1,ip,nw_dst=198.51.100.0/24 actions=output:12;"},
		{"> ip route\n" + route + "\n> ip r s t 100\ndefault dev eth1\n", "p: default dev eth1 table 100; 192.0.2.0/24 dev eth0;"},
		{"# ip netns exec r1 ip route\n" + route + "# ip -n r2 -6 r\ndefault dev a metric 1\nmininet> r3 ip route\n" + route,
			"r1: 192.0.2.0/24 dev eth0; r2: default dev a metric 1; r3: 192.0.2.0/24 dev eth0;"},
		{"me@a:~$ ip r\n" + route + "[me@b ~]$ ip r\n" + route, "a: 192.0.2.0/24 dev eth0; b: 192.0.2.0/24 dev eth0;"},
		{"default via <GATEWAY> dev eth0\n10.0.0.0/8 via 10.x.x.1 dev eth1 src [redacted]\n", "p: default dev eth0; 10.0.0.0/8 dev eth1;"},
		{"$ ip route | grep eth0\n" + route, "p?: 192.0.2.0/24 dev eth0;"},
		{"$ ip route | head\n" + route, "p: 192.0.2.0/24 dev eth0;"},
		{"$ ip route show table 7\n" + route, "p?: 192.0.2.0/24 dev eth0 table 7;"},
		{route + "[...]\n", "p?: 192.0.2.0/24 dev eth0;"},
		{"Kernel IP routing table\nDestination Gateway Genmask Flags Metric Ref Use Iface\n0.0.0.0 192.0.2.2 0.0.0.0 UG 5 0 0 a\n10.8.0.0 0.0.0.0 255.255.0.0 U 0 0 0 *\n",
			"p: default via 192.0.2.2 dev a metric 5; blackhole 10.8.0.0/16;"},
		{"$ route\nDestination Gateway Genmask Flags Metric Ref Use Iface\ndefault _gateway 0.0.0.0 UG 5 0 0 a\n", `"_gateway" is a name, and only -n gives its address; run "ip route show table all" instead`},
		{"r1# show ip route\nCodes: K - kernel route,\n  > - selected route\n\nB>  10.0.0.0/8 [20/0] via 10.9.9.9 (recursive), weight 1, 1d\n  *    via 192.0.2.2, a, weight 1, 1d\n" +
			"  *    via fe80::1, b, weight 2, 1d\nS   11.0.0.0/8 [1/0] via 198.18.0.1 inactive, weight 1, 1d\nS>* 12.0.0.0/8 [1/0] unreachable (blackhole), weight 1, 1d\n",
			"p: 10.0.0.0/8 nexthop via 192.0.2.2 dev a weight 1 nexthop via inet6 fe80::1 dev b weight 2; blackhole 12.0.0.0/8;"},
		{"onos> flows -s\ndeviceId=of:0000000000000001, flowRuleCount=2\n  PENDING_ADD, table=0, priority=9, selector=[], treatment=[immediate=[NOACTION]]\n" +
			"  ADDED, table=0, priority=5, selector=[ETH_TYPE:ipv4, IPV4_DST:192.0.2.0/24], treatment=[immediate=[VLAN_PUSH:vlan, OUTPUT:2], transition=TABLE:1]\n" +
			"deviceId=of:0000000000000002, flowRuleCount=1\n",
			"0000000000000001: priority=5,ip,nw_dst=192.0.2.0/24 actions=push_vlan:0x8100,output:2,goto_table:1; 0000000000000002?:"},
		{`{"flows": [{"deviceId": "of:01", "tableId": "1", "priority": 5, "selector": {"criteria": [{"type": "ETH_TYPE", "ethType": "0x806"}]},` +
			`"treatment": {"instructions": [{"type": "L2MODIFICATION", "subtype": "VLAN_POP"}, {"type": "OUTPUT", "port": "2"}]}}]}`, "p: table=1, priority=5,arp actions=pop_vlan,output:2;"},
		{"{\n \"1\": [\n" + `{"priority": 5, "match": {"nw_dst": "192.0.2.0/255.255.255.0", "dl_type": 2048}, "actions": ["DEC_NW_TTL", "OUTPUT:2"]}]}`,
			"p: priority=5,ip,nw_dst=192.0.2.0/24 actions=dec_ttl,output:2;"},
		{`{"1": [{"priority": 1, "actions": ["WHAT:1"]}]}`, `in Ryu's REST output: flow 1: MED cannot follow the action "WHAT:1"; run "ovs-ofctl dump-flows BRIDGE" instead`},
		{"recirc_id(0),in_port(7),eth_type(0x0800), packets:0, bytes:0, used:never, actions:8\n", `(dpctl/dump-flows), which MED does not read; run "ovs-ofctl dump-flows BRIDGE" instead`},
		{"Routing table: default.inet\nInternet:\n", `such as "ovs-ofctl dump-flows" and "ip route show table all"`},
	}
	for width := 41; width < len(long); width++ {
		cases = append(cases, [2]string{long[:width] + "\n" + long[width:] + "\n" + route, "p: 192.0.2.0/24 dev eth0; " + strings.TrimSpace(long) + ";"})
	}
	for _, c := range cases {
		for _, text := range []string{c[0], "\ufeff" + strings.ReplaceAll(c[0], "\n", "\r\n")} {
			if got := holdings(t, saved(t, "p.txt", text)); got != c[1] && (!strings.Contains(got, "p.txt") || !strings.HasSuffix(got, c[1])) {
				t.Errorf("%s\n got %s\nwant %s", text, got, c[1])
			}
		}
	}
}

func outcomeOf(t *testing.T, state *replay.State, node, packet string) (outcome, all string) {
	t.Helper()
	paths, err := debugger.Trace(state, node, network.Packet(packet))
	if err != nil {
		t.Fatal(err)
	}
	return string(paths.Paths[0].Outcome), fmt.Sprint(paths)
}

func TestPartialDumpIsUnknownJustWhereItLacks(t *testing.T) {
	const command = "$ ovs-ofctl dump-flows br0"
	first := printed(0, "in_port=1 actions=output:9") + printed(0, "in_port=2 actions=resubmit(,2)") + printed(0, "in_port=3 actions=resubmit(,5)")
	second, third := printed(2, "actions=output:9"), printed(5, "actions=output:9")
	// Each letter is the outcome for one input port, whose packets end in table 0, 2 and 5.
	for text, want := range map[string]string{
		first + second + third: "ddd",
		first + second + strings.TrimSuffix(third, "output:9\n"):               "duu",
		first + second + third + third[:40]:                                    "ddu",
		"NXST_FLOW reply (xid=0x4): flags=[more]\n" + first + second + third:   "ddu",
		first + second + "...\n" + third:                                       "duu",
		first + second + third + printed(5, "ip,nw_dst=10.x.x.1 actions=drop"): "ddu",
		"ytes=0, ip actions=drop\n" + first + second + third:                   "uuu",
		command + " table=0\n" + first:                                         "duu",
		command + " table=0\n" + first + command + " table=5\n" + third:        "dud",
		command + " in_port=1\n" + first:                                       "uuu",
		command + " | grep -E 'table=(0|2),'\n" + first + second:               "ddu",
		command + " | grep -v n_packets=7\n" + first + second + third:          "uuu",
		command + " | grep -v NXST | head -5\n" + first + second + third:       "ddu",
		command + " | cut -c1-200\n" + first + second + third:                  "ddd",
		"":                             "uuu",
		"NXST_FLOW reply (xid=0x4):\n": "bbb",
		command + "\n$ \n":             "bbb",
	} {
		state, got := dumptest.LoadFiles(t, files{"s.flows": text}), ""
		for port := range 3 {
			outcome, _ := outcomeOf(t, state, "s", fmt.Sprint("in_port=", port+1))
			got += outcome[:1]
		}
		source, err := load.Open(t.Context(), saved(t, "s.flows", text), load.Options{})
		if err != nil {
			t.Fatal(err)
		}
		report, err := debugger.Check(t.Context(), (*replay.Recording)(source.Handle()), debugger.Options{})
		if unknown := strings.Contains(fmt.Sprint(report.Findings), "may have other flows"); got != want || err != nil || unknown != strings.Contains(want, "u") {
			t.Errorf("%s\ngives %s, want %s; the check gives %v, %v", text, got, want, report.Findings, err)
		}
	}
}

func TestDropInOpenFlow10IsQualified(t *testing.T) {
	for header, want := range map[string]bool{"NXST_FLOW reply (xid=0x4):": true, "$ ovs-ofctl dump-flows s": true, "OFPST_FLOW reply (OF1.3) (xid=0x2):": false} {
		_, all := outcomeOf(t, dumptest.LoadFiles(t, files{"s.flows": header + "\n" + printed(0, "actions=drop")}), "s", "in_port=1")
		if strings.Contains(all, "-O OpenFlow15") != want {
			t.Errorf("under %q the answer is %s", header, all)
		}
	}
}

func TestPortsThatOnlyHaveNames(t *testing.T) {
	site := files{}
	for i, machine := range []string{"a", "b"} {
		site[machine+"/m.addrs"] = fmt.Sprintf("2: eth0: <UP> mtu 1500\n    inet 192.0.2.%d/24\n    bond_slave state ACTIVE\nad_partner_oper_port_state 61\n", 1+i)
		site[machine+"/m.vsctl"] = fmt.Sprintf("Bridge br0\nPort t\nInterface t\ntype: geneve\noptions: {remote_ip=\"192.0.2.%d\"}\n", 2-i) +
			"Port p\nInterface patch-br0-to-provnet\ntype: patch\noptions: {peer=q}\nBridge ex\nPort q\nInterface q\ntype: patch\noptions: {peer=patch-br0-to-provnet}\nPort eth1\nInterface eth1\n"
		site[machine+"/m.addrs"] = strings.Replace(site[machine+"/m.addrs"], "\n", "\n    link/ether 02:00:00:00:00:01\n", 1)
		site[machine+"/br0.flows"], site[machine+"/ex.flows"] = "in_port=vm actions=output:t\nin_port=t actions=output:\"patch-br0-to-pr\"\n", "actions=NORMAL\n"
	}
	if _, all := outcomeOf(t, dumptest.LoadFiles(t, site), "a/br0", "in_port=vm,ip"); !strings.Contains(all, "b/ex") || !strings.Contains(all, "edge port eth1") || strings.Contains(all, "600") {
		t.Errorf("the paths are %s", all)
	}

	const flows = "in_port=eth1,actions=bundle(eth_src,0,active_backup,ofport,members:eth2,eth1)\n"
	have := dumptest.LoadFiles(t, files{"s.flows": flows, "s.ports": " 1(eth1): addr:02:00:00:00:00:01\n 2(eth2): addr:02:00:00:00:00:02\n"})
	want, err := load.End(t.Context(), saved(t, "s.flows", flows), load.Options{Like: (*playback.State)(have).Network()})
	if err != nil {
		t.Fatal(err)
	}
	if difference, err := debugger.Diff(t.Context(), have, (*replay.State)(want)); err != nil || len(difference.Rules) > 0 {
		t.Errorf("the same flows differ: %v, %v", difference, err)
	}
}

func TestChangeIgnoresNoFile(t *testing.T) {
	from := (*playback.State)(dumptest.LoadFiles(t, files{"s1.flows": "actions=1\n", "s2.flows": "actions=1\n"}))
	for text, fails := range map[string]bool{"actions=2\n": false, "Dear all,\n": true} {
		folder := t.TempDir()
		dumptest.Save(t, folder, files{"s1.ofctl": text, "s2.flows": "actions=1\n"})
		if change, err := load.Change(t.Context(), from, folder, load.Options{}); (err != nil) != fails || err == nil && !strings.Contains(change.String(), "output:2") {
			t.Errorf("%q gives %v, %v", text, change, err)
		}
	}
}

func FuzzPaste(f *testing.F) {
	f.Add("root@a:~# ssh b 'ovs-ofctl dump-flows s1 table=1 | grep x' | head -n 3\n" + printed(1, "actions=drop") + "...\n*** s2 ---\n$ ip -n a r s t 1\ndefault via <X> dev a\n")
	f.Add("Kernel IP routing table\nDestination Gateway Genmask Flags Iface\n0.0.0.0 192.0.2.2 0.0.0.0 UG a\nr# show ip route\nC>* 10.0.0.0/8 is directly connected, a\n")
	f.Add("deviceId=of:01, flowRuleCount=1\n ADDED, priority=5, selector=[METADATA:1f], treatment=[immediate=[OUTPUT:2]]\n")
	f.Add(`{"1": [{"match": {"in_port": 1}, "actions": [{"WRITE_ACTIONS": ["SET_FIELD: {vlan_vid:4097}"]}]}]}`)
	f.Add(`{"flows": [{"deviceId": "of:01", "priority": 5, "selector": {"criteria": [{"type": "IN_PORT", "port": 1}]}}]}`)
	for _, text := range sampleLogs {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		path := saved(t, "p.txt", text)
		if _, err := load.End(t.Context(), path, load.Options{}); err != nil && !strings.Contains(err.Error(), "p.txt") && !strings.Contains(err.Error(), "would be named") {
			t.Errorf("the error %q does not name the file", err)
		}
	})
}

func TestControllersJSONIsNotGuessedAt(t *testing.T) {
	for text, want := range map[string]string{
		`{"1": [{"priority": null, "match": {}, "actions": []}]}`:                                                                         "flow 1 has no priority",
		`{"flows": [{"deviceId": "of:01", "priority": 5, "treatment": {"instructions": [{"type": "OUTPUT", "port": "2", "queue": 1}]}}]}`: "several values",
	} {
		if got := holdings(t, saved(t, "p.txt", text)); !strings.Contains(got, want) {
			t.Errorf("%s gives %s", text, got)
		}
	}
}
