package iproute

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/testkit/testenv"
)

func read(t *testing.T, text string, kind Kind, family Family) routing.Dump {
	t.Helper()
	dump, _, err := Read(textfile.FromString("dump", text), kind, family)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return dump
}

// tidy leaves one space between words.
func tidy(text string) string { return strings.Join(strings.Fields(text), " ") }

func formatAll[T any](items []T, format func(T) string) string {
	var text string
	for _, item := range items {
		text += format(item) + "\n"
	}
	return text
}

func TestFamilyOfDefaultRoutes(t *testing.T) {
	for text, want := range map[string]string{
		"default dev eth0":                                                              "4",
		"default via 2001:db8::1 dev eth0":                                              "6",
		"default via inet6 fe80::1 dev eth0":                                            "4",
		"default\n nexthop via fe80::1 dev a\n nexthop via fe80::2 dev b":               "6",
		"unreachable default metric 9\nunreachable default pref medium":                 "46",
		"::1 dev lo metric 256 pref medium\ndefault dev eth0 metric 5":                  "64",
		"default dev a metric 5\n::1 dev lo metric 256\ndefault dev a":                  "664",
		"default dev a metric 5\n10.0.0.1 dev a\n::1 dev lo\ndefault dev a metric 1024": "4466",
	} {
		got := ""
		for _, r := range read(t, text, Routes, AnyFamily).Routes {
			got += map[bool]string{true: "4", false: "6"}[r.Dst.Addr().Is4()]
		}
		if got != want {
			t.Errorf("families of %q are %s, want %s", text, got, want)
		}
	}
	if r := read(t, "default dev eth0", Routes, IPv6).Routes[0]; r.Dst.String() != "::/0" {
		t.Errorf("in a dump of IPv6, default is %s", r.Dst)
	}
}

func TestFamilyOfRules(t *testing.T) {
	const (
		v4 = "0: from all lookup local\n32766: from all lookup main\n32767: from all lookup default\n"
		v6 = "0: from all lookup local\n32766: from all lookup main\n"
	)
	for text, want := range map[string]string{
		v4:                                   "444",
		v4 + v6:                              "44466",
		v6 + v4:                              "66444",
		v6 + v6:                              "4466",
		v4 + "5: from all fwmark 1 lookup 5": "4444",
		"5: from 2001:db8::/32 lookup 5\n32766: from all lookup main":      "66",
		"5: from ::1 lookup 5\n6: from 10.0.0.1 lookup 5\n7: from all nop": "6446",
	} {
		got := ""
		for _, r := range read(t, text, Rules, AnyFamily).Rules {
			got += map[bool]string{true: "6", false: "4"}[r.IPv6]
		}
		if got != want {
			t.Errorf("families of %q are %s, want %s", text, got, want)
		}
	}
}

// Not every kernel can make these kinds of link, so their dumps are written out here.
const (
	stackedLinks = `1: eth0: <BROADCAST,SLAVE,UP,LOWER_UP> mtu 1500 qdisc mq master bond0 state UP
    link/ether 02:00:00:00:00:01 brd ff:ff:ff:ff:ff:ff promiscuity 0
    bond_slave state BACKUP mii_status UP link_failure_count 0
    altname enp0s3
2: bond0: <BROADCAST,MASTER,UP,LOWER_UP> mtu 1500 qdisc noqueue state UP
    link/ether 02:00:00:00:00:01 brd ff:ff:ff:ff:ff:ff
    bond mode active-backup miimon 100
3: blue@bond0: <NO-CARRIER,BROADCAST,UP> mtu 1500 qdisc noqueue master red state LOWERLAYERDOWN
    link/ether 02:00:00:00:00:01 brd ff:ff:ff:ff:ff:ff
    vlan protocol 802.1Q id 100 <REORDER_HDR>
      ingress-qos-map { 1:2 }
    vrf_slave table 10
4: red: <NOARP,MASTER> mtu 65575 qdisc noqueue state DOWN
    link/ether 02:00:00:00:00:02 brd ff:ff:ff:ff:ff:ff
    vrf table 10 addrgenmode eui64
`
	stackedLinksJSON = `[{"ifindex":1,"ifname":"eth0","flags":["SLAVE","UP"],"mtu":1500,"master":"bond0","address":"02:00:00:00:00:01",
  "linkinfo":{"info_slave_kind":"bond","info_slave_data":{"state":"BACKUP"}}},
{"ifindex":2,"ifname":"bond0","flags":["UP"],"mtu":1500,"address":"02:00:00:00:00:01",
  "linkinfo":{"info_kind":"bond","info_data":{"mode":"active-backup"}}},
{"ifindex":3,"link":"bond0","ifname":"blue","flags":["NO-CARRIER","UP"],"mtu":1500,"master":"red","address":"02:00:00:00:00:01",
  "linkinfo":{"info_kind":"vlan","info_data":{"protocol":"802.1Q","id":100},"info_slave_kind":"vrf","info_slave_data":{"table":10}}},
{"ifindex":4,"ifname":"red","flags":["NOARP"],"mtu":65575,"address":"02:00:00:00:00:02","linkinfo":{"info_kind":"vrf","info_data":{"table":10}}}]`
)

func TestStackedLinks(t *testing.T) {
	const mac = "02:00:00:00:00:01"
	want := []routing.Link{
		{Name: "eth0", Index: 1, MAC: mac, MTU: 1500, Master: "bond0", Backup: true},
		{Name: "bond0", Index: 2, MAC: mac, MTU: 1500, Kind: "bond", BondMode: "active-backup"},
		{Name: "blue", Index: 3, MAC: mac, MTU: 1500, Kind: "vlan", VLAN: 100, Parent: "bond0", Master: "red", NoCarrier: true},
		{Name: "red", Index: 4, MAC: "02:00:00:00:00:02", MTU: 65575, Kind: "vrf", Table: 10, Down: true},
	}
	for _, text := range []string{stackedLinks, stackedLinksJSON} {
		if diff := cmp.Diff(want, read(t, text, Links, AnyFamily).Links, cmpopts.EquateComparable(routing.Link{})); diff != "" {
			t.Error(diff)
		}
	}
}

func TestNamedTableOfVRF(t *testing.T) {
	const routes = "local 192.0.2.1 dev blue table scarlet proto kernel scope host\ndefault dev blue table scarlet"
	alone := read(t, routes, Routes, AnyFamily)
	alone.Settle()
	vrf := alone.Link("scarlet")
	if vrf == nil || vrf.Table != alone.Routes[1].Table || alone.Link("blue").Master != "scarlet" || !alone.SomeLinks || !alone.Rules[1].L3mdev {
		t.Errorf("the routes alone give %+v", alone)
	}
	both := read(t, routes, Routes, AnyFamily)
	both.Merge(read(t, stackedLinks, Links, AnyFamily))
	both.Settle()
	if r := both.Routes[1]; r.Table != 10 || FormatRoute(r) != "default dev blue table scarlet" || len(both.Links) != 4 || both.SomeLinks {
		t.Errorf("the routes and links give %+v", both)
	}
}

var samples = map[Kind]string{
	Routes:     "default via 192.0.2.9 dev eth0\n198.51.100.0/24 proto ospf\n\tnexthop via 192.0.2.7 dev eth0 weight 2\n\tnexthop dev eth1 weight 1\n",
	Rules:      "0:\tfrom all lookup local\n9:\tfrom 192.0.2.1/24 lookup 5\n32766:\tfrom all lookup main\n",
	Addresses:  "1: lo: <LOOPBACK,UP> mtu 65536\n    link/loopback 00:00:00:00:00:00\n    inet 127.0.0.1/8 scope host lo\n",
	Neighbours: "192.0.2.9 dev eth0 lladdr 02:00:00:00:00:09 STALE\n",
	Nexthops:   "id 1 via 192.0.2.7 dev eth0 scope link\nid 3 group 1,5/2\n",
	Links:      stackedLinks,
}

func TestPasted(t *testing.T) {
	eachLine := func(format string) func(string) string {
		return func(text string) (out string) {
			for i, line := range strings.Split(strings.TrimSpace(text), "\n") {
				out += fmt.Sprintf(format, i+1, line)
			}
			return out
		}
	}
	for name, paste := range map[string]func(string) string{
		"clean":    func(text string) string { return text },
		"crlf":     eachLine("%[2]s\r\n"),
		"quoted":   eachLine("> %[2]s\n>\n"),
		"numbered": eachLine("%6d\t%s\n"),
		"prompt":   func(text string) string { return "root@r1:~# ip\n" + text + "root@r1:~# \n" },
		"title":    func(text string) string { return "Dump of r1 at 10:00\n=====\n" + text },
	} {
		for kind, text := range samples {
			if got := Detect(textfile.FromString("", paste(text))); got != kind {
				t.Errorf("%s: kind %d is detected as %d", name, kind, got)
			}
			if got, want := read(t, paste(text), kind, AnyFamily), read(t, text, kind, AnyFamily); !reflect.DeepEqual(got, want) {
				t.Errorf("%s: got %+v, want %+v", name, got, want)
			}
		}
	}
}

func TestBadDumps(t *testing.T) {
	for _, c := range []struct {
		kind       Kind
		text, want string
	}{
		{Routes, "default dev a\n10.0.0.0/33 dev a", `dump:2: "10.0.0.0/33" is not an IP`},
		{Routes, "dxfault via 10.0.0.1\ndefault dev a", `dump:1: "dxfault" is not an IP`},
		{Routes, "10.0.0.0/8 via", `dump:1: a value is missing after "via"`},
		{Routes, "10.0.0.1/8 dev a", "its network is 10.0.0.0/8"},
		{Routes, "10.0.0.0/8 dev a colour red", `"colour" is not a word of a route`},
		{Routes, "::/0 via 10.0.0.1", "wrong family"},
		{Routes, "default\n nexthop dev a\n nexthop dev b weight x", `dump:3: weight "x"`},
		{Routes, " nexthop dev a", "no route above it"},
		{Routes, "default dev a\nDump terminated", "dump:2: ip failed here"},
		{Routes, "[{\"dst\":\"default\"},\n{\"dst\":\"nowhere\"}]", `dump:2: "nowhere"`},
		{Routes, `[{"dst":"default"}`, "cut short"},
		{Routes, `[{"dst":` + strings.Repeat("[", 99), "nested"},
		{Rules, "5: from all", "no action"},
		{Rules, "5: from all dport 9-3 lookup 1", "range of ports"},
		{Neighbours, "10.0.0.1 lladdr 02:00:00:00:00:01 STALE", "no interface"},
		{Addresses, "1: a: <UP>\n    inet 10.0.0.300/8", `dump:2: "10.0.0.300/8"`},
		{Links, "1: a: <UP>\nnonsense here", "dump:2"},
	} {
		if _, _, err := Read(textfile.FromString("dump", c.text), c.kind, AnyFamily); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %s", c.text, err, c.want)
		}
	}
	_, _, err := Read(textfile.FromString("dump", `Cannot open network namespace "r1": No such file`), Routes, AnyFamily)
	if _, ok := errors.AsType[*CommandError](err); !ok {
		t.Errorf("an error of ip gives %v", err)
	}
}

func TestRoutesThatAreLeftOut(t *testing.T) {
	const text = "100 as to 200 via inet 10.0.0.1 dev a\n2001:db8::1 dev a metric 0\n    cache mtu 1400\ndefault dev a"
	dump, warnings, err := Read(textfile.FromString("dump", text), Routes, AnyFamily)
	if err != nil || len(dump.Routes) != 1 || len(warnings) != 1 || !strings.Contains(warnings[0], "MPLS") {
		t.Errorf("got %v, %v, %v", dump.Routes, warnings, err)
	}
}

func TestCorpusPrintsBack(t *testing.T) {
	for pattern, kind := range map[string]Kind{
		"cumulus/*.routes": Routes, "sosreport/*/networking/*route_show*": Routes, "sosreport/*/networking/*_rule*": Rules,
	} {
		paths, _ := filepath.Glob(testenv.Corpus(t, pattern))
		if len(paths) == 0 {
			t.Errorf("no file matches %s", pattern)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			dump := read(t, string(text), kind, AnyFamily)
			if got := formatAll(dump.Routes, FormatRoute) + formatAll(dump.Rules, FormatRule); tidy(got) != tidy(string(text)) {
				t.Errorf("%s prints back as\n%s", path, got)
			}
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range samples {
		f.Add(text)
	}
	f.Add(stackedLinksJSON)
	f.Add(`[{"dst":"default","flags":[],"nexthops":[{"gateway":"10.0.0.8","dev":"a","weight":3}]}]`)
	f.Fuzz(func(t *testing.T, text string) {
		file := textfile.FromString("dump", text)
		Detect(file)
		for kind := Routes; kind <= Links; kind++ {
			dump, _, err := Read(file, kind, AnyFamily)
			if _, located := errors.AsType[*textfile.Error](err); err != nil && !located {
				t.Fatalf("the error %q has no place", err)
			}
			dump.Settle()
			for _, r := range dump.Routes {
				if !r.Dst.IsValid() || r.Table == 0 {
					t.Fatalf("the route %+v is not whole", r)
				}
			}
		}
	})
}

func BenchmarkReadRoutes(b *testing.B) {
	const count = 100_000
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "10.%d.%d.%d via 192.0.2.9 dev eth0 proto bgp metric 20\n", i>>16, i>>8&255, i&255)
	}
	file := textfile.FromString("dump", text.String())
	for b.Loop() {
		if _, _, err := Read(file, Routes, AnyFamily); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(count*float64(b.N)/b.Elapsed().Seconds(), "routes/s")
}
