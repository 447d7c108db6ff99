package kernel

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/network"
)

// A recording is a live.Sink that keeps its events in memory.
type recording struct {
	t     *testing.T
	dumps chan struct{}
	// stall, while it is locked, holds Emit up, which a real sink never does.
	stall sync.Mutex

	mu     sync.Mutex
	events events
	ports  map[string][]live.Port
	stale  chan struct{}
}

type events []store.Event

func (all events) Events(after uint64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		for i := int(after); i < len(all); i++ {
			e := all[i]
			if e.ID, e.Time = uint64(i+1), time.Unix(int64(i), 0); !yield(e, nil) {
				return
			}
		}
	}
}

func (r *recording) Emit(events ...store.Event) {
	r.stall.Lock()
	defer r.stall.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, events...)
}

func (r *recording) Ready()                          {}
func (r *recording) Dumps() <-chan struct{}          { return r.dumps }
func (r *recording) Warn(format string, args ...any) { r.t.Logf(format, args...) }

func (r *recording) SetPorts(node string, ports []live.Port) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ports[node] = ports
	close(r.stale)
	r.stale = make(chan struct{})
}

func (r *recording) Ports() ([]live.Port, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Concat(slices.Collect(maps.Values(r.ports))...), r.stale
}

// of returns the events so far of some kinds.
func (r *recording) of(kinds ...store.Kind) events {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.events), func(e store.Event) bool { return !slices.Contains(kinds, e.Kind) })
}

// record returns once each router has been dumped.
func record(t *testing.T, routers ...*Router) *recording {
	r := &recording{t: t, dumps: make(chan struct{}), ports: map[string][]live.Port{}, stale: make(chan struct{})}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	t.Cleanup(func() { stop(); running.Wait() })
	for _, router := range routers {
		running.Go(func() {
			if err := router.Run(ctx, r); err != nil {
				t.Error(err)
			}
		})
		eventually(t, func() string {
			return unless(slices.ContainsFunc(r.of(store.RouterDump), func(e store.Event) bool { return e.Node == router.Node }), "no dump")
		})
	}
	return r
}

func routerOf(ns *netnstest.Namespace) *Router { return &Router{Node: ns.Name, Namespace: ns.Name} }

func unless(fine bool, complaint string) string {
	if fine {
		return ""
	}
	return complaint
}

// eventually polls until there is no complaint.
func eventually(t *testing.T, complain func() string) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); complain() != ""; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal(complain())
		}
	}
}

// askIP returns what ip says of one kind of object.
func askIP(t *testing.T, ns *netnstest.Namespace, kind iproute.Kind, family iproute.Family, args string) routing.Dump {
	d, _, err := iproute.Read(textfile.FromString("ip "+args, ns.Run("ip", strings.Fields(args)...)), kind, family)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func routeLines(routes []routing.Route) (lines []string) {
	for _, r := range routes {
		if r.Dst.Addr().Is6() && r.NexthopID == 0 {
			r.Hops = slices.SortedFunc(slices.Values(r.Hops), func(a, b routing.Hop) int { return a.Via.Compare(b.Via) })
		}
		lines = append(lines, iproute.FormatRouteLine(r))
	}
	slices.Sort(lines)
	return lines
}

// difference compares the routes that events lead to with those that the kernel holds.
func difference(t *testing.T, ns *netnstest.Namespace, recorded events) string {
	source, err := playback.Open(t.Context(), recorded, playback.Options{})
	if err != nil {
		t.Fatal(err)
	}
	player, err := source.Seek(t.Context(), playback.Moment{})
	if err != nil {
		t.Fatal(err)
	}
	node := player.Network.Nodes[0]
	got := routeLines(node.DumpRouting().Routes)
	want := routeLines(askIP(t, ns, iproute.Routes, iproute.AnyFamily, "route show table all").Routes)
	only := func(these, those []string) []string {
		return slices.DeleteFunc(slices.Clone(these), func(line string) bool { _, both := slices.BinarySearch(those, line); return both })
	}
	return unless(slices.Equal(got, want) && node.Status.Unknown == "", fmt.Sprintf("%d routes, want %d; only recorded: %.2000s\nonly in the kernel: %.2000s\n%s",
		len(got), len(want), fmt.Sprintf("%q", only(got, want)), fmt.Sprintf("%q", only(want, got)), node.Status.Unknown))
}

func (r *recording) catchesUp(ns *netnstest.Namespace) {
	r.t.Helper()
	eventually(r.t, func() string { return difference(r.t, ns, r.of(store.RouterDump, store.RouterUpdate, store.Gap)) })
}

// newRouter returns a namespace with the links e1 to e3, whose other ends are p1 to p3 in peer.
func newRouter(t *testing.T) (ns, peer *netnstest.Namespace) {
	ns, peer = netnstest.New(t, "router"), netnstest.New(t, "peer")
	ns.Run("sh", "-c", "echo 1 > /proc/sys/net/ipv6/conf/default/addr_gen_mode")
	for _, n := range []string{"1", "2", "3"} {
		ns.Link("e"+n, peer, "p"+n)
		ns.IP("address add 10.0."+n+".1/24 dev e"+n, "address add 2001:db8:"+n+"::1/64 dev e"+n+" nodad")
	}
	eventually(t, func() string {
		return unless(strings.Count(ns.IP("link show"), "state UP") == 3, "the links are not up")
	})
	return ns, peer
}

var everything = []string{
	"link add br0 up type bridge",
	"link add inner up master br0 type veth peer name outer",
	"address add 192.0.2.1 peer 192.0.2.2/32 dev e3",
	"neigh add 10.0.1.2 lladdr 02:00:00:00:00:02 dev e1",
	"neigh add 2001:db8:1::2 lladdr 02:00:00:00:00:03 dev e1 nud stale",
	"nexthop add id 1 via 10.0.1.2 dev e1",
	"nexthop add id 2 via 10.9.9.9 dev e2 onlink",
	"nexthop add id 3 group 1,200/2",
	"nexthop add id 4 blackhole",
	"nexthop add id 5 via 2001:db8:1::2 dev e1",
	"route add default via 10.0.1.2 proto static metric 5 src 10.0.1.1 mtu lock 1400 advmss 1300",
	"route add 198.51.100.0/24 nexthop via 10.0.1.2 weight 3 nexthop via 10.0.2.2",
	"route add 198.51.100.0/24 tos 0x10 table 1000 nhid 3 proto bgp",
	"route add 203.0.113.0/25 via inet6 2001:db8:1::2 dev e1",
	"route add blackhole 203.0.113.128/26",
	"route add throw 203.0.113.192/26 table 7 proto 77",
	"route add 2001:db8:a::/48 nexthop via 2001:db8:1::2 nexthop via 2001:db8:2::2 weight 2",
	"route add unreachable 2001:db8:b::/48 pref high",
	"route add 2001:db8:c::/48 nhid 5",
	"rule add pref 10 not from 10.1.0.0/16 to 10.2.0.0/16 iif e1 fwmark 5/0xff lookup 1000 suppress_prefixlength 0",
	"rule add pref 11 ipproto tcp sport 1000-2000 dport 80 oif e2 goto 13",
	"rule add pref 13 uidrange 5-9 prohibit proto static",
}

func TestDumpAndUpdatesAgreeWithIP(t *testing.T) {
	t.Parallel()
	ns, _ := newRouter(t)
	r := record(t, routerOf(ns))
	ns.IP(everything...)
	ns.Run("ip", "-6", "rule", "add", "pref", "20", "from", "2001:db8::/32", "lookup", "7")
	r.catchesUp(ns)
	var updates string
	for _, e := range r.of(store.RouterUpdate) {
		updates += string(e.Data)
	}
	for _, part := range []string{`"name":"br0"`, `"peer":"192.0.2.2/32"`, `02:00:00:00:00:03`, `"weight":200`, `"goto":13`} {
		if !strings.Contains(updates, part) {
			t.Errorf("no update holds %s", part)
		}
	}

	eventually(t, func() string {
		r.dumps <- struct{}{}
		var got routing.Dump
		if dumps := r.of(store.RouterDump); json.Unmarshal(dumps[len(dumps)-1].Data, &got) != nil {
			t.Fatal("the dump is not JSON")
		}
		links := askIP(t, ns, iproute.Links, iproute.AnyFamily, "-d link").Links
		for i := range links {
			links[i].PeerNamespace = ""
		}
		for name, lists := range map[string][2]any{
			"links":      {got.Links, links},
			"addresses":  {sorted(got.Addresses), sorted(askIP(t, ns, iproute.Addresses, iproute.AnyFamily, "address").Addresses)},
			"neighbours": {sorted(got.Neighbours), sorted(askIP(t, ns, iproute.Neighbours, iproute.AnyFamily, "neigh").Neighbours)},
			"nexthops":   {got.Nexthops, askIP(t, ns, iproute.Nexthops, iproute.AnyFamily, "nexthop").Nexthops},
			"routes":     {sorted(got.Routes), sorted(askIP(t, ns, iproute.Routes, iproute.AnyFamily, "route show table all").Routes)},
			"rules": {got.Rules, slices.Concat(askIP(t, ns, iproute.Rules, iproute.IPv4, "rule").Rules,
				askIP(t, ns, iproute.Rules, iproute.IPv6, "-6 rule").Rules)},
		} {
			if !reflect.DeepEqual(lists[0], lists[1]) {
				return fmt.Sprintf("the %s are\n%+v\nand by ip\n%+v", name, lists[0], lists[1])
			}
		}
		return ""
	})
}

func sorted[T any](list []T) (lines []string) {
	for _, item := range list {
		lines = append(lines, fmt.Sprintf("%+v\n", item))
	}
	slices.Sort(lines)
	return lines
}

func TestRouteWithManyHops(t *testing.T) {
	t.Parallel()
	ns, _ := newRouter(t)
	args := []string{"route", "add", "198.51.100.0/24"}
	for i := range 240 {
		args = append(args, "nexthop", "via", fmt.Sprint("10.0.", 1+i%3, ".", 2+i/3))
	}
	ns.Run("ip", args...)
	if dump := record(t, routerOf(ns)).of(store.RouterDump)[0].Data; strings.Count(string(dump), `"weight":1`) != 240 {
		t.Errorf("the dump lacks hops: %.500s", dump)
	}
}

func randomChange(random *rand.Rand) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	link, other := pick("1", "2", "3"), pick("1", "2", "3")
	verb := pick("add", "replace", "append", "del")
	return pick(
		"route "+pick(verb, "prepend")+" 198.51."+pick("1", "2")+".0/24 via 10.0."+link+".2",
		"route "+verb+" 198.51.3.0/24 nexthop via 10.0."+link+".2 nexthop via 10.0."+other+".3",
		"route "+verb+" 198.51.4.0/24 nhid "+pick(link, "9"),
		"route "+verb+" 2001:db8:a::/48 via 2001:db8:"+link+"::2",
		"route "+verb+" 2001:db8:a::/48 nexthop via 2001:db8:"+link+"::2 nexthop via 2001:db8:"+other+"::3",
		"nexthop "+pick("replace id "+link+" via 10.0."+link+"."+pick("2", "3")+" dev e"+link, "del id "+link, "replace id 9 group "+link+"/"+other),
		"link set e"+link+" "+pick("down", "up", "up", "up"),
		"address "+pick("add", "add", "del")+" "+pick("10.0."+link+".1/24 dev e"+link, "2001:db8:"+link+"::1/64 nodad dev e"+link),
	)
}

func TestRandomChangesEndInTheKernelsState(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			ns, _ := newRouter(t)
			r, random := record(t, routerOf(ns)), rand.New(rand.NewPCG(seed, 0))
			for range 3 {
				var lines []string
				for range 40 {
					lines = append(lines, randomChange(random))
				}
				cmd := exec.Command("ip", "-netns", ns.Name, "-force", "-batch", "-")
				cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
				_ = cmd.Run() // The kernel refuses many of them.
				r.catchesUp(ns)
			}
		})
	}
}

// No dump corrects this recording, so each state comes from announcements and what replay adds.
func TestAnnouncementsAloneGiveEachState(t *testing.T) {
	t.Parallel()
	ns, _ := newRouter(t)
	r := record(t, routerOf(ns))
	for _, change := range []string{
		"route add 198.51.100.0/24 via 10.0.1.2",
		"route append 198.51.100.0/24 via 10.0.2.2",
		"route replace 198.51.100.0/24 via 10.0.3.2",
		"route add 2001:db8:a::/48 via 2001:db8:2::2",
		"route append 2001:db8:a::/48 via 2001:db8:1::2",
		"route append 2001:db8:a::/48 via 2001:db8:3::2",
		"route del 2001:db8:a::/48 via 2001:db8:2::2",
		"route del 2001:db8:a::/48 via 2001:db8:3::2",
		"route del 2001:db8:a::/48",
		"route add 203.0.113.0/24 nexthop via 10.0.1.2 nexthop via 10.0.2.2",
		"link set e2 down",
		"link set e2 up",
		"address del 10.0.3.1/24 dev e3",
		"nexthop add id 1 via 10.0.1.2 dev e1",
		"route add 192.0.2.0/24 nhid 1",
		"nexthop del id 1",
	} {
		ns.IP(change)
		eventually(t, func() string {
			if complaint := difference(t, ns, slices.Concat(r.of(store.RouterDump)[:1], r.of(store.RouterUpdate))); complaint != "" {
				return "after " + change + ": " + complaint
			}
			return ""
		})
	}
}

func burst(verb string, n int) (lines []string) {
	for i := range n {
		lines = append(lines, fmt.Sprintf("route %s 172.16.%d.%d/32 via 10.0.1.2", verb, i/256, i%256))
	}
	return lines
}

func TestOverrunIsAGapAndThenADump(t *testing.T) {
	t.Parallel()
	ns, _ := newRouter(t)
	r := record(t, &Router{Node: "r", Namespace: ns.Name, backlog: 64 << 10})
	r.stall.Lock()
	ns.IP(burst("add", 2*readAhead)...)
	r.stall.Unlock()
	r.catchesUp(ns)
	if len(r.of(store.Gap)) == 0 {
		t.Error("there is no gap")
	}
}

// Routes are added in a random order, so each true state holds a prefix of that order, and a dump
// that mixes two states does not.
func TestDumpsAreConsistentDuringChanges(t *testing.T) {
	t.Parallel()
	ns, _ := newRouter(t)
	lines := burst("add", 30_000)
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	ns.IP(lines[:5000]...)
	cmd := exec.Command("ip", "-netns", ns.Name, "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(lines[5000:], "\n") + "\n")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	r := record(t, routerOf(ns))
	r.dumps <- struct{}{}
	if err := cmd.Wait(); err != nil {
		t.Fatal(err)
	}
	eventually(t, func() string { return unless(len(r.of(store.RouterDump)) > 1, "no second dump") })
	for _, e := range r.of(store.RouterDump) {
		var d routing.Dump
		if err := json.Unmarshal(e.Data, &d); err != nil {
			t.Fatal(err)
		}
		var held []string
		for _, route := range d.Routes {
			if strings.HasPrefix(route.Dst.String(), "172.") {
				held = append(held, fmt.Sprintf("route add %s via 10.0.1.2", route.Dst))
			}
		}
		if slices.Sort(held); len(held) < 5000 || !slices.Equal(held, slices.Sorted(slices.Values(lines[:len(held)]))) {
			t.Errorf("a dump's %d routes are not the first that were added", len(held))
		}
	}
	r.catchesUp(ns)
}

func TestCarrierCountsBeforeTheOperationalStateFollows(t *testing.T) {
	for _, c := range []struct {
		flags uint32
		state netlink.LinkOperState
		dead  bool
	}{
		{unix.IFF_LOWER_UP, netlink.OperLowerLayerDown, false},
		{unix.IFF_RUNNING, netlink.OperUp, true},
		{unix.IFF_LOWER_UP, netlink.OperDormant, true},
	} {
		veth := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{RawFlags: unix.IFF_UP | c.flags, OperState: c.state}}
		if got := describeLink(veth).NoCarrier; got != c.dead {
			t.Errorf("with flags %#x in state %v, NoCarrier is %v", c.flags, c.state, got)
		}
	}
}

func TestWiringTellsNamespacesApart(t *testing.T) {
	t.Parallel()
	var (
		spaces  []*netnstest.Namespace
		routers []*Router
	)
	for _, name := range []string{"a", "b", "c", "d"} {
		spaces = append(spaces, netnstest.New(t, name))
		routers = append(routers, &Router{Node: name, Namespace: spaces[len(spaces)-1].Name})
	}
	// Both pairs have the same interface indexes.
	spaces[0].Link("eth0", spaces[1], "eth0")
	spaces[2].Link("eth0", spaces[3], "eth0")
	// A switch's port is not the router's.
	spaces[0].Link("taken", spaces[3], "vm")
	spaces[0].IP("link add ovs-system type bridge", "link set taken master ovs-system")
	r := record(t, routers...)
	spaces[1].Link("late", spaces[2], "late")
	eventually(t, func() string {
		var links []string
		for _, e := range r.of(store.Wiring) {
			var wiring network.Topology
			if err := json.Unmarshal(e.Data, &wiring); err != nil {
				t.Fatal(err)
			}
			for _, link := range wiring.Links {
				links = append(links, min(link[0].String(), link[1].String())+" "+max(link[0].String(), link[1].String()))
			}
		}
		got := strings.Join(slices.Compact(slices.Sorted(slices.Values(links))), ", ")
		return unless(got == "a:eth0 b:eth0, b:late c:late, c:eth0 d:eth0", "the links are "+got)
	})
}

func TestDeletedNamespaceIsLetGoAndFoundAgain(t *testing.T) {
	t.Parallel()
	ns, peer := newRouter(t)
	r := record(t, routerOf(ns))
	ns.Close()
	run := func(verb string) {
		if out, err := exec.Command("ip", "netns", verb, ns.Name).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	run("delete")
	eventually(t, func() string {
		return unless(!strings.Contains(peer.IP("link show"), "p1"), "the recorder keeps the links alive")
	})
	run("add")
	ns.IP("link set lo up", "route add blackhole 192.0.2.0/24")
	r.catchesUp(ns)
}

func TestMissingNamespace(t *testing.T) {
	r := &recording{t: t, ports: map[string][]live.Port{}, stale: make(chan struct{})}
	if err := (&Router{Node: "r", Namespace: "no-such-namespace"}).Run(t.Context(), r); err == nil || !strings.Contains(err.Error(), "no-such-namespace") {
		t.Errorf("got %v", err)
	}
}
