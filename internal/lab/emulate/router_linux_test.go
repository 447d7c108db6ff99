package emulate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/lab/emulate"
	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// mixed is h1 - s1 - r1 = r2 - h2, with two links between the routers.
const mixed = `
-- topology.yaml --
links: [["s1:2", "r1:lan"], ["r1:a", "r2:a"], ["r1:b", "r2:b"]]
hosts:
  h1: {at: "s1:1", ip: 192.0.2.10/24}
  h2: {at: "r2:lan", ip: 198.51.100.10/24}
-- s1.flows --
in_port=1,actions=output:2
in_port=2,actions=output:1
-- r1.addrs --
2: lan: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 state UP
    link/ether 02:00:00:00:01:01 brd ff:ff:ff:ff:ff:ff
    inet 192.0.2.1/24 scope global lan
3: a: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 state UP
    inet 10.0.1.1/30 scope global a
    inet6 2001:db8:1::1/64 scope global
4: b: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 state UP
    inet 10.0.2.1/30 scope global b
-- r1.nexthops --
id 1 via 10.0.1.2 dev a scope link
id 2 via 10.0.2.2 dev b scope link
id 3 group 1/2
-- r1.routes --
10.0.1.0/30 dev a proto kernel scope link src 10.0.1.1
10.0.2.0/30 dev b proto kernel scope link src 10.0.2.1
192.0.2.0/24 dev lan proto kernel scope link src 192.0.2.1
198.51.100.0/24 nhid 3 proto bgp metric 20
	nexthop via 10.0.1.2 dev a weight 1
	nexthop via 10.0.2.2 dev b weight 1
203.0.113.0/25 via 10.0.1.2 dev a
blackhole 203.0.113.128/25
default via 10.0.2.2 dev b table 7
2001:db8:1::/64 dev a proto kernel metric 256 pref medium
2001:db8:2::/64 via 2001:db8:1::2 dev a metric 1024 pref medium
-- r1.rules --
0:	from all lookup local
100:	from 192.0.2.77 lookup 7
32766:	from all lookup main
-- r2.addrs --
2: lan: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 state UP
    inet 198.51.100.1/24 scope global lan
    inet6 2001:db8:2::1/64 scope global
3: a: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 state UP
    inet 10.0.1.2/30 scope global a
    inet6 2001:db8:1::2/64 scope global
4: b: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 state UP
    inet 10.0.2.2/30 scope global b
-- r2.routes --
10.0.1.0/30 dev a proto kernel scope link src 10.0.1.2
10.0.2.0/30 dev b proto kernel scope link src 10.0.2.2
192.0.2.0/24 via 10.0.2.1 dev b
198.51.100.0/24 dev lan proto kernel scope link src 198.51.100.1
203.0.113.0/25 via 10.0.1.1 dev a
2001:db8:1::/64 dev a proto kernel metric 256 pref medium
2001:db8:2::/64 dev lan proto kernel metric 256 pref medium
`

// In mixedLater, r1 has set its link a down.
const mixedLater = `
-- r1.addrs --
2: lan: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 state UP
    link/ether 02:00:00:00:01:01 brd ff:ff:ff:ff:ff:ff
    inet 192.0.2.1/24 scope global lan
3: a: <BROADCAST,MULTICAST> mtu 1500 state DOWN
    inet 10.0.1.1/30 scope global a
4: b: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 state UP
    inet 10.0.2.1/30 scope global b
-- r1.nexthops --
id 2 via 10.0.2.2 dev b scope link
-- r1.routes --
10.0.2.0/30 dev b proto kernel scope link src 10.0.2.1
192.0.2.0/24 dev lan proto kernel scope link src 192.0.2.1
198.51.100.0/24 via 10.0.2.2 dev b proto bgp metric 20
-- r1.rules --
0:	from all lookup local
32766:	from all lookup main
`

// agrees requires the real packet to take one of the model's paths, by the same rules, and returns it.
func (l testLab) agrees(state *playback.State, node string, packet network.Packet) string {
	l.t.Helper()
	sent, err := l.Send(l.t.Context(), node, packet)
	must(l.t, err)
	modelled, err := trace.Packet(state, node, packet)
	must(l.t, err)
	for _, path := range modelled.Paths {
		if len(sent) == 1 && sent[0].Outcome == string(path.Outcome) && slices.EqualFunc(sent[0].Hops, path.Hops, func(got emulate.Hop, want trace.Hop) bool {
			sameOut := want.OutPort == nil && got.OutPort == "" || want.OutPort != nil && got.OutPort == *want.OutPort
			return got.Node == want.Node && got.InPort == want.InPort && sameOut && (len(got.Rules) == 0 && got.OutPort == "" || slices.Equal(got.Rules, want.Rules))
		}) {
			return spell(sent)[0]
		}
	}
	l.t.Errorf("%s %s really went\n%+v\nand in the model\n%+v", node, packet, sent, modelled.Paths)
	return ""
}

// takes returns the number of different paths that flows take, all of them the model's.
func (l testLab) takes(state *playback.State, node, packet string, enough int) int {
	l.t.Helper()
	seen := map[string]bool{}
	for port := 1; port <= 30 && len(seen) < enough; port++ {
		seen[l.agrees(state, node, network.Packet(fmt.Sprintf("%s,tp_src=%d,tp_dst=9", packet, port)))] = true
	}
	return len(seen)
}

func TestRoutersAndSwitchesForwardAsTheModelSays(t *testing.T) {
	t.Parallel()
	recording := record(t, mixed, mixedLater)
	lab := startLab(t, recording, second(1), emulate.Options{})
	const fromH1 = "in_port=1,dl_dst=02:00:00:00:01:01,udp,nw_src=192.0.2.10,"
	for _, at := range []int{0, 1, 0} {
		must(t, lab.Seek(t.Context(), second(at)))
		state, err := recording.At(t.Context(), second(at))
		must(t, err)
		lab.omits()
		lab.shows("h1", "ping -c1 -W30 198.51.100.10")
		if n := lab.takes(state, "s1", fromH1+"nw_dst=198.51.100.10", 2-at); n != 2-at {
			t.Errorf("flows took %d paths at second %d", n, at)
		}
		for _, to := range []string{"203.0.113.1", "203.0.113.200", "198.18.0.1", "198.51.100.1", "198.51.100.99"} {
			lab.agrees(state, "s1", network.Packet(fromH1+"nw_dst="+to))
		}
		lab.agrees(state, "r1", "in_port=lan,ip,nw_src=192.0.2.77,nw_dst=198.18.0.1")
		lab.agrees(state, "r1", "udp6,ipv6_dst=2001:db8:2::5")
	}
}

func TestAClosFabricForwardsAsTheModelSays(t *testing.T) {
	t.Parallel()
	recording := open(t, input.Input{Path: testenv.Corpus(t, "cumulus")})
	lab := startLab(t, recording, playback.Moment{}, emulate.Options{})
	state, err := recording.At(t.Context(), playback.Moment{})
	must(t, err)
	lab.omits()
	lab.shows("leaf01", "ping -c1 -W30 -I 10.0.0.11 10.0.0.14")
	if n := lab.takes(state, "leaf01", "in_port=vlan10,udp,nw_src=172.16.1.9,nw_dst=10.0.0.14", 2); n != 2 {
		t.Errorf("flows took %d paths, want one through each spine", n)
	}
}

func TestARoutersBridgeJoinsItsMembers(t *testing.T) {
	t.Parallel()
	lab := startLab(t, record(t, `
-- topology.yaml --
hosts:
  h1: {at: "r:p1", ip: 192.0.2.11/24}
  h2: {at: "r:p2", ip: 192.0.2.12/24}
-- r.links --
2: p1: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 master br0 state UP
3: p2: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 master br0 state UP
4: br0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 state UP
    link/ether 02:00:00:00:00:b0 brd ff:ff:ff:ff:ff:ff promiscuity 0
    bridge forward_delay 1500
-- r.routes --
192.0.2.0/24 dev br0 proto kernel scope link src 192.0.2.1
203.0.113.0/24 encap mpls 100 via 192.0.2.11 dev br0
`), playback.Moment{}, emulate.Options{})
	lab.omits("encapsulate")
	lab.shows("h1", "ping -c1 -w30 192.0.2.12 && ping -c1 -w30 192.0.2.1")
}

func TestARouterBehindASwitchTakesFramesThatNameNoAddress(t *testing.T) {
	t.Parallel()
	const packet = "in_port=1,udp,nw_src=192.0.2.10,nw_dst=203.0.113.1"
	withoutMAC := strings.Replace(mixed, "    link/ether 02:00:00:00:01:01 brd ff:ff:ff:ff:ff:ff\n", "", 1)
	for dumps, destination := range map[string]string{mixed: "", withoutMAC: ",dl_dst=02:00:00:00:07:07"} {
		recording := record(t, dumps)
		state, err := recording.At(t.Context(), second(0))
		must(t, err)
		if path := startLab(t, recording, second(0), emulate.Options{}).agrees(state, "s1", network.Packet(packet+destination)); !strings.HasSuffix(path, "loop") {
			t.Errorf("%q went %s", destination, path)
		}
	}
}
