package dumps

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

// files maps a path within a folder to its content.
type files map[string]string

func (f files) write(t testing.TB) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range f {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

// A result is the events of Read, decoded.
type result struct {
	time     time.Time
	names    string
	switches map[string]payload.SwitchDump
	routers  map[string]routing.Dump
	wiring   network.Topology
	warnings string
}

func decode[T any](t *testing.T, e store.Event) (value T) {
	t.Helper()
	e, err := store.Encoded(e)
	if err = errors.Join(err, json.Unmarshal(e.Data, &value)); err != nil {
		t.Fatal(err)
	}
	return value
}

func read(t *testing.T, path ...string) result {
	t.Helper()
	events, warnings, err := Read(filepath.Join(path...), Options{})
	if err != nil {
		t.Fatal(err)
	}
	r := result{events[0].Time, "", map[string]payload.SwitchDump{}, map[string]routing.Dump{}, network.Topology{}, strings.Join(warnings, "\n")}
	for i, e := range events {
		if e.ID != uint64(i+1) || !e.Time.Equal(r.time) {
			t.Errorf("event %d has id %d and time %v", i+1, e.ID, e.Time)
		}
		r.names = strings.TrimSpace(r.names + " " + e.Node)
		switch e.Kind {
		case store.SwitchDump:
			r.switches[e.Node] = decode[payload.SwitchDump](t, e)
		case store.RouterDump:
			r.routers[e.Node] = decode[routing.Dump](t, e)
		default:
			r.wiring = decode[network.Topology](t, e)
		}
	}
	return r
}

// links writes each link as A=B, in order.
func (r result) links() string {
	var links []string
	for _, link := range r.wiring.Links {
		a, b := link[0].String(), link[1].String()
		links = append(links, min(a, b)+"="+max(a, b))
	}
	slices.Sort(links)
	return strings.Join(links, " ")
}

func (r result) described(bridge, name string) payload.Interface {
	for _, i := range r.switches[bridge].Interfaces {
		if i.Name == name {
			return i
		}
	}
	return payload.Interface{}
}

func expect(t *testing.T, what string, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("%s:\n got %s\nwant %s", what, text, want)
	}
}

func expectWithin(t *testing.T, got any, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if text := fmt.Sprint(got); !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
}

// show writes the output of ovs-ofctl show for ports such as "1(eth0)".
func show(ports ...string) string {
	text := "OFPT_FEATURES_REPLY (xid=0x2): dpid:0000000000000001\n"
	for _, port := range ports {
		text += " " + port + ": addr:00:00:00:00:00:00\n     config:     0\n     state:      0\n"
	}
	return text
}

const (
	drop    = "priority=0 actions=drop\n"
	failure = "ovs-ofctl: br0 is not a bridge or a socket\n"
)

func TestOneFileIsKnownByItsContent(t *testing.T) {
	root := files{
		"a.txt":    "$ ovs-ofctl dump-flows br0\r\nNXST_FLOW reply (xid=0x4):\r\n cookie=0x0, duration=1s, table=0, n_packets=0, n_bytes=0, priority=5,in_port=eth0 actions=drop\r\n",
		"b":        "default via 192.0.2.1 dev eth0\n",
		"c.flows":  `[{"dst":"default","gateway":"192.0.2.1","dev":"eth0","flags":[]}]`,
		"d.routes": "",
	}.write(t)
	a := read(t, root, "a.txt").switches["a"]
	expect(t, "flows", a.Flows, "[priority=5,in_port=60001 actions=drop]")
	expect(t, "made-up ports", a.PortNames, "map[60001:eth0]")
	expect(t, "b", read(t, root, "b").routers["b"].Routes[0].Dst, "0.0.0.0/0")
	expect(t, "c", read(t, root, "c.flows").routers["c"].Routes[0].Dst, "0.0.0.0/0")
	if routes := read(t, root, "d.routes").routers["d"].Routes; routes == nil || len(routes) > 0 {
		t.Errorf("an empty file gives %#v", routes)
	}
}

func TestErrors(t *testing.T) {
	for _, c := range []struct {
		files      files
		path, want string
	}{
		{files{"s1.flows": drop, "s2.flows": drop + "priority=1,colour=red actions=drop"}, "", "s2.flows:2: "},
		{files{"s1.flows": drop, "s2.flows": failure}, "", "not a bridge or a socket"},
		{files{"out.txt": failure}, "out.txt", "not a bridge or a socket"},
		{files{"out.txt": "Cannot open network namespace \"x\""}, "out.txt", "an error from ip"},
		{files{"out.txt": "\nDear all,"}, "out.txt", "out.txt:2: not a trace"},
		{files{"out.txt": "\n"}, "out.txt", "the file is empty"},
		{files{"r1.routes": "default dev a\n10.0.0.0/8 via"}, "", "r1.routes:2: "},
		{files{"s1.flows": drop, "topology.yaml": "links:\n- [a]"}, "", "topology.yaml:2: "},
		{files{"m.vsctl": "Bridge a\nPort p\ntag: 5000"}, "", "m.vsctl:3: a VLAN"},
		{files{"m.vsctl": "Bridge a\nInterface p"}, "", "m.vsctl:2: "},
		{files{"notes.txt": "x", "a/b.txt": "x"}, "", "holds no dumps"},
	} {
		_, _, err := Read(filepath.Join(c.files.write(t), c.path), Options{})
		expectWithin(t, err, c.want)
	}
}

func TestWhatIsIgnoredIsNamed(t *testing.T) {
	r := read(t, files{
		"s1.flows": drop, "s1.groups": failure, "s1.flowz": drop, "old/s1.flows": drop, "README": "", "._s1.flows": "\x00",
		"m.vsctl": "Bridge s1\nBridge s2\n",
	}.write(t))
	expect(t, "nodes", r.names, "s1 s2")
	expectWithin(t, r.warnings, "s1.groups: holds no dump", "s1.flowz: ignored", "old: ignored", "no dump of the flows of s2")
	if strings.Count(r.warnings, "\n") != 3 || r.switches["s1"].Groups != nil || r.switches["s2"].Flows != nil {
		t.Errorf("got %+v", r)
	}
}

func TestFlowsNeedNoNames(t *testing.T) {
	r := read(t, files{
		"s1.flows": "priority=9,ip actions=output:1\n",
		"s2.flows": "priority=9,ip actions=output:1 # up\n> priority=8,ip actions=drop\n",
		"s3.flows": "table=Classifier,in_port=eth0 actions=output:s3", "s3.ports": show("7(eth0)", "LOCAL(s3)"),
	}.write(t))
	for name, s := range r.switches {
		for _, line := range s.Flows {
			if _, err := ofctl.ParseRule(line, nil); err != nil || strings.ContainsAny(line, "#>") {
				t.Errorf("%s: %q: %v", name, line, err)
			}
		}
	}
	expectWithin(t, r.switches["s3"].Flows, "in_port=7", "LOCAL")
	expect(t, "tables", r.switches["s3"].TableNames, "map[0:Classifier]")
}

const vsctl = `0a1b2c3d-0000-4000-8000-000000000001
    Bridge br-int
        Controller "tcp:127.0.0.1:6633"
            is_connected: true
        fail_mode: secure
        Port patch-br-int-to-provnet
            Interface patch-br-int-to-provnet
                type: patch
                options: {peer=to-int}
        Port "tun0"
            Interface "tun0"
                type: geneve
                options: {key=flow, local_ip="192.0.2.%d", psk=secret, remote_ip="192.0.2.9"}
    Bridge br-ex
        Port bond0
            tag: 5
            trunks: [7, 8]
            Interface eth1
            Interface eth2
                error: "could not open network device eth2 (No such device)"
        Port to-int
            Interface to-int
                type: patch
                options: {peer=patch-br-int-to-provnet}
    ovs_version: "3.1.0"
`

func TestMachines(t *testing.T) {
	f := files{"topology.yaml": "links: [[hv1/br-ex:1, hv2/r1:eth0]]", "hv2/r1.routes": "default dev eth0"}
	for i := 1; i <= 2; i++ {
		hv := fmt.Sprintf("hv%d/", i)
		f[hv+"ovs.vsctl"] = fmt.Sprintf(vsctl, i)
		f[hv+"br-int.flows"], f[hv+"br-int.ports"] = drop, show("1(patch-br-int-to)", "2(tun0)")
		f[hv+"br-ex.flows"], f[hv+"br-ex.ports"] = drop, show("1(eth1)", "3(to-int)")
	}
	f["hv1/hv1.addrs"] = "1: lo inet 127.0.0.1/8\n2: eth0 inet 198.51.100.1/24"
	f["hv1/ovs.ovsdb"] = "external_ids : {hostname=x, ovn-encap-ip=\"203.0.113.1\"}\n\nname : bond0\nvlan_mode : native-tagged\n"
	f["hv1/topology.json"] = `{"hosts": {"h1": {"at": "br-int:5"}}}`
	r := read(t, f.write(t))
	expect(t, "nodes", r.names, "hv1/br-ex hv1/br-int hv2/br-ex hv2/br-int r1")
	expect(t, "links", r.links(), "hv1/br-ex:1=r1:eth0 hv1/br-ex:3=hv1/br-int:1 hv2/br-ex:3=hv2/br-int:1")
	expect(t, "host", r.wiring.Hosts[0].At, "hv1/br-int:5")
	expect(t, "hv1", r.switches["hv1/br-ex"].Addresses, "[192.0.2.1 198.51.100.1 203.0.113.1]")
	expect(t, "hv2", r.switches["hv2/br-int"].Addresses, "[192.0.2.2]")
	expect(t, "fail modes", r.switches["hv1/br-int"].FailMode+" "+r.switches["hv1/br-ex"].FailMode, "secure standalone")
	expect(t, "options", r.described("hv1/br-int", "tun0").Options, "map[key:flow local_ip:192.0.2.1 remote_ip:192.0.2.9]")
	eth2 := r.described("hv1/br-ex", "eth2")
	expect(t, "eth2", []any{eth2.Bond, *eth2.Tag, eth2.Trunks, eth2.VLANMode}, "[bond0 5 [7 8] native-tagged]")
	expect(t, "warnings", r.warnings, "")
}

func TestMachinesInOneFolder(t *testing.T) {
	r := read(t, files{
		"hv1.vsctl": fmt.Sprintf(vsctl, 1), "hv1-br-int.flows": "actions=output:patch-br-int-to-provnet", "hv1-br-ex.flows": "in_port=to-int actions=drop",
		"hv2.vsctl": "Bridge br-int", "hv2-br-int.flows": drop, "hv2.addrs": "2: eth0 inet 192.0.2.9/24",
	}.write(t))
	expect(t, "nodes", r.names, "hv1-br-ex hv1-br-int hv2-br-int")
	expect(t, "links", r.links(), "hv1-br-ex:to-int=hv1-br-int:patch-br-int-to-provnet")
	expect(t, "hv2", r.switches["hv2-br-int"].Addresses, "[192.0.2.9]")
}

func TestVethsAreLinkedOnlyIfSure(t *testing.T) {
	veth := func(namespace string) string {
		return "2: eth0@if2: <UP>\n    link/ether 02:00:00:00:00:01 " + namespace + "\n"
	}
	for want, f := range map[string]files{
		"a:eth0=b:eth0": {"a.links": veth("link-netnsid 0"), "b.links": veth("link-netnsid 0")},
		"a:eth0=c:eth0": {"a.links": veth("link-netns c"), "b.links": veth("link-netns h1"), "c.links": veth("link-netns a")},
		"":              {"a.links": veth(""), "b.links": veth(""), "c.links": veth("")},
	} {
		expect(t, "links", read(t, f.write(t)).links(), want)
	}
}

func TestSosreportsByTheirOwnWord(t *testing.T) {
	const report, ovs = "sosreport-web1-2022/", "sosreport-web1-2022/sos_commands/openvswitch/ovs-ofctl_"
	root := files{
		report + "hostname": "web1\n", report + "date": "Thu Feb 10 16:19:17 UTC 2022\n",
		ovs + "dump-flows_br0":               "NXST_FLOW reply (xid=0x4):\n priority=1 actions=resubmit(,1)\n",
		ovs + "-O_OpenFlow13_dump-flows_br0": "OFPST_FLOW reply (OF1.3) (xid=0x2):\n priority=1 actions=goto_table:1\n",
		ovs + "-O_OpenFlow15_dump-flows_br0": "ovs-ofctl: br0: failed to connect to socket (Broken pipe)\n",
		ovs + "dump-ports_br0":               "OFPST_PORT reply (xid=0x2): 1 ports\n",

		report + "sos_commands/networking/ip_route_show_table_all":                                  "default dev eth0",
		report + "sos_commands/networking/ip_route_show_cache":                                      "x",
		report + "sos_commands/networking/namespaces/a_b/ip_netns_exec_a_b_ip_route_show_table_all": "default dev eth0",
		"db1/sosreport-x/sos_commands/openvswitch/ovs-ofctl_dump-flows_br0":                         drop,
	}.write(t)
	r := read(t, root, report)
	expect(t, "nodes", r.names, "a_b br0 web1")
	expect(t, "time", r.time, "2022-02-10 16:19:17 +0000 UTC")
	expect(t, "flows", r.switches["br0"].Flows, "[priority=1 actions=goto_table:1]")
	expectWithin(t, r.warnings, "OpenFlow15_dump-flows_br0: holds no dump")
	expect(t, "both", read(t, root).names, "a_b db1/br0 web1 web1/br0")
}

func TestTime(t *testing.T) {
	root := files{"s1.flows": drop, "s2.flows": drop}.write(t)
	for name, seconds := range map[string]int64{"s1.flows": 200, "s2.flows": 100} {
		if err := os.Chtimes(filepath.Join(root, name), time.Time{}, time.Unix(seconds, 0)); err != nil {
			t.Fatal(err)
		}
	}
	expect(t, "newest file", read(t, root).time.Unix(), "200")
	events, _, err := Read(root, Options{At: time.Unix(5, 0)})
	if err != nil || events[1].Time.Unix() != 5 {
		t.Errorf("got %v, %v", events, err)
	}
}

func FuzzVsctl(f *testing.F) {
	f.Add(vsctl)
	f.Add("name : a\nofport : 5\nexternal_ids : {ovn-encap-ip=\"192.0.2.1\"}")
	f.Fuzz(func(t *testing.T, text string) {
		db, file := newDatabase(), textfile.FromString("m.vsctl", text)
		for _, err := range []error{db.readShow(file, new(notes)), db.readRecords(file)} {
			if err != nil && !strings.HasPrefix(err.Error(), "m.vsctl") {
				t.Fatalf("the error %q has no place", err)
			}
		}
		if slices.ContainsFunc(db.addresses(), func(a netip.Addr) bool { return !a.IsValid() }) {
			t.Fatal("an address is not valid")
		}
	})
}

func benchmarkRead(b *testing.B, path string, rules float64) {
	b.ReportAllocs()
	for b.Loop() {
		if _, _, err := Read(path, Options{}); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(rules*float64(b.N)/b.Elapsed().Seconds(), "rules/s")
}

func BenchmarkReadMillionRules(b *testing.B) {
	const switches, each = 320, 3125
	f := files{}
	for s := range switches {
		var text strings.Builder
		for i := range each {
			fmt.Fprintf(&text, "priority=100,ip,nw_dst=10.%d.%d.0/24 actions=output:%d\n", i>>8, i&255, 1+(s+i)%16)
		}
		f[fmt.Sprintf("s%d.flows", s)] = text.String()
	}
	benchmarkRead(b, f.write(b), switches*each)
}
