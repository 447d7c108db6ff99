package iproute

import (
	"strings"
	"testing"
)

// commands maps what people type to the way FormatUpdate writes it.
var commands = map[string]string{
	"route replace 198.51.100.0/24 via 192.0.2.9 dev eth1":      "",
	"ip r a 10/8 dev eth1 tos 10 preference 5":                  "route add 10.0.0.0/8 tos 0x10 dev eth1 metric 5",
	"ROUTE ADD table 7 to Blackhole 10.0.0.0/255.0.0.0":         "route add blackhole 10.0.0.0/8 table 7",
	"route append default via 2001:db8::1":                      "-6 route append default via 2001:db8::1",
	"ip -4 route add default via inet6 fe80::1 dev a":           "route add default via inet6 fe80::1 dev a",
	"route add ::/0 dev a":                                      "-6 route add default dev a",
	"route add local 192.0.2.1 dev lo":                          "route add local 192.0.2.1 dev lo table local",
	"route chg default vrf red nexthop dev a nexthop dev b":     "route change default table red nexthop dev a weight 1 nexthop dev b weight 1",
	"route delete 192.0.2.0/24":                                 "route del 192.0.2.0/24",
	"rule add fwmark 1 ipproto 200 table 5":                     "rule add from all fwmark 0x1 ipproto 200 lookup 5",
	"-6 rule del pref 10":                                       "-6 rule del pref 10 from all",
	"rule add prio 9 not to 192.0.2.0/24 type prohibit":         "rule add pref 9 not from all to 192.0.2.0/24 prohibit",
	"addr add dev eth0 192.0.2.1/24 brd +":                      "address add 192.0.2.1/24 dev eth0",
	"nexthop replace id 3 group 1,5/2":                          "",
	"nexthop del id 3":                                          "",
	"neigh replace 192.0.2.9 lladdr 02:00:00:00:00:09 dev eth0": "",
	"link set eth1 down":                                        "link set dev eth1 down",
	"ip l set up dev eth1":                                      "link set dev eth1 up",
}

func TestCommands(t *testing.T) {
	for typed, want := range commands {
		if want == "" {
			want = typed
		}
		u, err := ParseUpdate(typed)
		if got := FormatUpdate(u); err != nil || got != want || !IsCommand(typed) {
			t.Errorf("%q is read as %q, %v; want %q", typed, got, err, want)
		}
	}
	for _, text := range []string{"add priority=1,actions=drop", "delete ip", "port 2 down", "group add group_id=1", ""} {
		if IsCommand(text) {
			t.Errorf("%q is taken for a command of ip", text)
		}
	}
}

func TestBadCommands(t *testing.T) {
	for typed, want := range map[string]string{
		"tunnel add x":                   "begins with route",
		"route flush all":                `not by "flush"`,
		"route add 10.0.0.0/8":           `needs "via"`,
		"route add dev a":                "no destination",
		"-6 route add 10.0.0.0/8 dev a":  "family",
		"rule del":                       "missing",
		"address add 10.0.0.1/8":         `"dev"`,
		"neigh add 10.0.0.1 lladdr 1":    "MAC address",
		"nexthop add via 10.0.0.1 dev a": `"id"`,
		"link set a master b":            "only set a link up or down",
	} {
		if _, err := ParseUpdate(typed); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", typed, err, want)
		}
	}
}

func FuzzParseUpdate(f *testing.F) {
	for typed := range commands {
		f.Add(typed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		u, err := ParseUpdate(typed)
		if err != nil {
			return
		}
		printed := FormatUpdate(u)
		again, err := ParseUpdate(printed)
		if err != nil || FormatUpdate(again) != printed {
			t.Fatalf("%q prints as %q, which is read as %q, %v", typed, printed, FormatUpdate(again), err)
		}
	})
}
