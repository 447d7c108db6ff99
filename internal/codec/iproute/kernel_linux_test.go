package iproute

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/testkit/netnstest"
)

// newRouter makes a namespace whose state does not change by itself.
func newRouter(t *testing.T) *netnstest.Namespace {
	t.Helper()
	ns := netnstest.New(t, "iproute")
	ns.IP("link add va type veth peer name vb", "link add vc type veth peer name vd", "link add br0 type bridge",
		"link set va addrgenmode none", "link set vb addrgenmode none", "link set vd master br0",
		"link set va up", "link set vb up",
		"address add 10.0.0.1/24 dev va", "address add 10.0.0.2/24 dev va label va:1", "address add 10.1.0.1/24 dev vb",
		"address add 10.2.0.1 peer 10.2.0.2/32 dev vb", "address add 2001:db8::1/64 dev va nodad",
		"address add 2001:db8:1::1/64 dev vb nodad")
	// The kernel notices a carrier, and adds IPv6's local routes, a little later.
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		routes := ns.IP("route show table all")
		if !strings.Contains(routes, "linkdown") && strings.Count(routes, "local 2001:") == 2 && strings.Count(routes, "ff00::") == 2 {
			break
		}
	}
	return ns
}

var kernelCommands = []string{
	"route add default via 10.0.0.9 mtu 1400 rtt 10ms advmss 1300 initcwnd 10 realm 5 features ecn",
	"route add 10.5.0.0/16 tos 0x28 nexthop via 10.0.0.8 weight 3 nexthop via inet6 fe80::1 dev vb nexthop dev va",
	"route add 10.6.0.0/16 via inet6 fe80::1 dev vb table 7 proto bgp metric 20 src 10.0.0.1",
	"route add 10.7.0.0/16 encap ip id 5 dst 192.0.2.4 dev vb",
	"route add throw default table 8", "route add prohibit 10.11.0.0/16", "route add unreachable 10.12.0.1",
	"route add 10.13.0.0/16 via 192.0.2.1 dev va onlink",
	"-6 route add default from 2001:db8:5::/48 via 2001:db8::9", "-6 route add blackhole default metric 9",
	"-6 route add 2001:db8:9::/64 nexthop via 2001:db8::7 nexthop via 2001:db8::8",
	"nexthop add id 1 via 10.0.0.7 dev va", "nexthop add id 2 via 10.9.0.7 dev vb onlink proto zebra",
	"nexthop add id 3 group 1,5/2", "nexthop add id 4 blackhole", "nexthop add id 6 group 1/2 type resilient buckets 8",
	"route add 10.8.0.0/16 nhid 3", "route add 10.9.0.0/16 nhid 4", "route add 10.10.0.0/16 nhid 1",
	"rule add not from 10.0.0.1/24 to 192.0.2.4 tos 0x10 fwmark 5/0xff iif va oif vb uidrange 1-5 ipproto tcp " +
		"sport 5-10 dport 80 lookup 7 suppress_prefixlength 0 realms 3/4 proto static",
	"rule add pref 5 goto 7", "rule add pref 6 nop", "rule add pref 7 fwmark 0/1 prohibit", "rule add pref 8 l3mdev",
	"-6 rule add pref 9 from 2001:db8::/32 lookup 9",
	"neigh add 10.0.0.9 lladdr 02:00:00:00:00:09 dev va router", "neigh add 10.0.0.10 dev va nud failed",
}

// TestKernelSpellings gives the kernel each command as FormatUpdate respells it, and then reads
// each dump in every form that ip prints.
func TestKernelSpellings(t *testing.T) {
	ns := newRouter(t)
	ip := func(command string) string { return ns.Run("ip", strings.Fields(command)...) }
	for _, command := range kernelCommands {
		u, err := ParseUpdate(command)
		if err != nil {
			t.Fatalf("%s: %v", command, err)
		}
		ip(FormatUpdate(u))
	}
	for _, c := range []struct {
		kind    Kind
		command string
		options []string
	}{
		{Routes, "route show table all", []string{"-o", "-d", "-s", "-j", "-j -d -p"}},
		{Rules, "rule", []string{"-d", "-j", "-j -d"}},
		{Rules, "-6 rule", []string{"-j"}},
		{Nexthops, "nexthop", []string{"-d", "-j"}},
		{Neighbours, "neigh", []string{"-s -s", "-j"}},
		{Links, "-d link", []string{"-o", "-s -s", "-o -s -h", "-j"}},
		{Addresses, "address", []string{"-s", "-j"}},
	} {
		text := ip(c.command)
		want := read(t, text, c.kind, AnyFamily)
		if reflect.DeepEqual(want, routing.Dump{}) {
			t.Errorf("ip %s gives nothing", c.command)
		}
		if got := formatAll(want.Routes, FormatRoute) + formatAll(want.Rules, FormatRule); got != "" && tidy(got) != tidy(text) {
			t.Errorf("ip %s prints\n%s\nand we print\n%s", c.command, text, got)
		}
		for _, option := range c.options {
			text := ip(option + " " + c.command)
			if got := read(t, text, c.kind, AnyFamily); !reflect.DeepEqual(got, want) || Detect(textfile.FromString("", text)) != c.kind {
				t.Errorf("ip %s %s gives\n%+v, want\n%+v", option, c.command, got, want)
			}
		}
	}
	addresses := read(t, ip("address"), Addresses, AnyFamily).Addresses
	for _, option := range []string{"-o", "-br", "-j -br", "-j -o"} {
		if got := read(t, ip(option+" address"), Addresses, AnyFamily).Addresses; !slices.Equal(got, addresses) || len(got) != 8 {
			t.Errorf("ip %s address gives %v, want %v", option, got, addresses)
		}
	}
	for _, command := range []string{"-d link", "link", "-br link", "-j -br link"} {
		dump := read(t, ip(command), Links, AnyFamily)
		if va, vd := dump.Link("va"), dump.Link("vd"); va.Kind != "veth" || va.PeerName != "vb" || va.Down || va.MAC == "" || !vd.Down {
			t.Errorf("ip %s gives %+v and %+v", command, va, vd)
		}
	}
}

func randomCommand(random *rand.Rand) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	verb := pick("add", "add", "replace", "change", "append", "prepend", "del", "del")
	switch random.IntN(3) {
	case 0:
		return join("route", verb, pick("10.9.0.0/16", "default"), pick("", "", "metric 5"), pick("", "", "table 7"),
			pick("via 10.0.0.8", "via 10.1.0.8 dev vb", "dev va", "via 10.0.0.8 dev vb", "via 192.0.2.1", "dev vc", "dev none",
				"via 192.0.2.1 dev va onlink", "nexthop via 10.0.0.8 nexthop via 10.1.0.9 weight 2", ""))
	case 1:
		return join("-6 route", verb, pick("2001:db8:9::/64", "default"), pick("", "", "metric 5"),
			pick("via 2001:db8::8", "via 2001:db8::9", "via fe80::1 dev vb", "via fe80::1", "via 2001:db8:7::1", ""))
	}
	return join(pick("", "-6"), "rule", pick("add", "del"), pick("", "pref 10", "pref 20"), pick("fwmark 1", "iif va"), pick("", "lookup 7", "prohibit"))
}

// describe lists a dump's routes and rules in no particular order.
func describe(d routing.Dump) []string {
	var lines []string
	for _, r := range d.Routes {
		r.Hops = slices.Clone(r.Hops)
		slices.SortFunc(r.Hops, func(a, b routing.Hop) int { return netip.Addr.Compare(a.Via, b.Via) })
		lines = append(lines, FormatRouteLine(r))
	}
	for _, r := range d.Rules {
		lines = append(lines, fmt.Sprint(r.IPv6, FormatRule(r)))
	}
	slices.Sort(lines)
	return lines
}

// applyExact applies an update that Resolve returned, apart from the order that it asks for.
func applyExact(d routing.Dump, u routing.Update) routing.Dump {
	d.Routes, d.Rules = slices.Clone(d.Routes), slices.Clone(d.Rules)
	if u.Rule != nil {
		if i := slices.Index(d.Rules, *u.Rule); u.Op == routing.Delete {
			d.Rules = slices.Delete(d.Rules, i, i+1)
		} else {
			d.Rules = append(d.Rules, *u.Rule)
		}
		return d
	}
	i := slices.IndexFunc(d.Routes, func(r routing.Route) bool {
		return u.Op == routing.Delete && reflect.DeepEqual(r, *u.Route) ||
			u.Op == routing.Replace && r.Table == u.Route.Table && r.Dst == u.Route.Dst && r.Metric == u.Route.Metric
	})
	if i >= 0 {
		d.Routes = slices.Delete(d.Routes, i, i+1)
	}
	if u.Op != routing.Delete {
		d.Routes = append(d.Routes, *u.Route)
	}
	return d
}

func TestResolveAgreesWithKernel(t *testing.T) {
	ns := newRouter(t)
	fixed := read(t, ns.IP("address"), Addresses, AnyFamily)
	state := func() routing.Dump {
		d := fixed
		d.Merge(read(t, ns.IP("route show table all"), Routes, AnyFamily))
		d.Merge(read(t, ns.IP("rule")+ns.Run("ip", "-6", "rule"), Rules, AnyFamily))
		return d
	}
	const seed = 1
	random := rand.New(rand.NewPCG(seed, 0))
	before := state()
	for range 250 {
		command := randomCommand(random)
		var updates []routing.Update
		u, err := ParseUpdate(command)
		if err == nil {
			updates, err = before.Resolve(u)
		}
		output, refusal := exec.CommandContext(t.Context(), "ip", append([]string{"-n", ns.Name}, strings.Fields(command)...)...).CombinedOutput()
		if (err != nil) != (refusal != nil) {
			t.Fatalf("seed %d: %s: we say %v, the kernel says %q, with\n%s", seed, command, err, output, strings.Join(describe(before), "\n"))
		}
		if err != nil {
			continue
		}
		after := state()
		if diff := cmp.Diff(describe(after), describe(applyExact(before, updates[0]))); diff != "" {
			t.Fatalf("seed %d: %s (-kernel +ours):\n%s", seed, command, diff)
		}
		before = after
	}
}
