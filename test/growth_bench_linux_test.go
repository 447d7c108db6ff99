package test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/testkit/dialogue"
	"github.com/med/med/traces"
)

// A shape makes a source of one kind at any size, and returns the arguments that name it.
type shape struct {
	name   string
	size   int
	status int
	make   func(b *testing.B, r *rand.Rand, n int) []string
}

var shapes = []shape{
	{"removed prefixes", 5000, 1, removedPrefixes},
	{"link flaps", 1000, 1, linkFlaps},
	{"microflows", 50_000, 0, microflows},
	{"MAC addresses", 10_000, 0, macAddresses},
	{"NORMAL leaves", 100, 0, func(b *testing.B, _ *rand.Rand, n int) []string { return normalLeaves(b, n, 1) }},
	{"NORMAL storm", 100, 1, func(b *testing.B, _ *rand.Rand, n int) []string { return normalLeaves(b, n, 4) }},
	{"BGP routes", 1_000_000, 0, bgpRoutes},
	{"IPv6 ACLs", 10_000, 0, ipv6ACLs},
	{"port ranges", 1000, 0, portRanges},
}

// BenchmarkGrowth checks each shape at its size, and at a tenth of that.
func BenchmarkGrowth(b *testing.B) {
	for _, s := range shapes {
		for _, n := range []int{s.size / 10, s.size} {
			b.Run(fmt.Sprint(s.name, "/", n), func(b *testing.B) {
				benchmarkCheck(b, s.status, s.make(b, rand.New(rand.NewPCG(1, 1)), n)...)
			})
		}
	}
}

// BenchmarkGrowthOfMatrix asks who reaches whom among the hosts of a leaf-spine network that routes by address.
func BenchmarkGrowthOfMatrix(b *testing.B) {
	for _, leaves := range []int{10, 100} {
		b.Run(fmt.Sprint(leaves*hostsOnLeaf, " hosts"), func(b *testing.B) {
			files := leafSpine(leaves, 1)
			for host := range leaves * hostsOnLeaf {
				leaf, port := host/hostsOnLeaf, 1+host%hostsOnLeaf
				files["sp0.flows"] += fmt.Sprintf("priority=10,ip,nw_dst=%s,actions=output:%d\n", nthAddress(host+1), leaf+1)
				files[fmt.Sprintf("l%d.flows", leaf)] += fmt.Sprintf("priority=10,ip,nw_dst=%s,actions=output:%d\npriority=1,ip,in_port=%[2]d,actions=output:41\n", nthAddress(host+1), port)
			}
			folder := writeFolder(b, files)
			for b.Loop() {
				wantMed(b, 0, "reach", folder)
			}
		})
	}
}

const hostsOnLeaf = 40

func nthAddress(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

// leafSpine returns the topology file of some leaves, each with hosts and a link to each spine.
func leafSpine(leaves, spines int) map[string]string {
	var links, hosts strings.Builder
	for leaf := range leaves {
		for spine := range spines {
			fmt.Fprintf(&links, "  - [\"l%d:%d\", \"sp%d:%d\"]\n", leaf, hostsOnLeaf+1+spine, spine, leaf+1)
		}
		for port := 1; port <= hostsOnLeaf; port++ {
			n := leaf*hostsOnLeaf + port
			fmt.Fprintf(&hosts, "  h%d: {at: \"l%d:%d\", ip: %s/8, mac: \"02:00:00:00:%02x:%02x\"}\n", n, leaf, port, nthAddress(n), n>>8, n&0xff)
		}
	}
	return map[string]string{"topology.yaml": "links:\n" + links.String() + "hosts:\n" + hosts.String()}
}

func portList(node string, ports int) string {
	var text strings.Builder
	for port := 1; port <= ports; port++ {
		fmt.Fprintf(&text, " %d(%s-%[1]d): addr:0a:00:00:00:00:%02[1]x\n", port, node)
	}
	return text.String()
}

func normalLeaves(b *testing.B, leaves, spines int) []string {
	files := leafSpine(leaves, spines)
	add := func(node string, ports int) {
		files[node+".flows"], files[node+".ports"] = "priority=0,actions=NORMAL\n", portList(node, ports)
	}
	for leaf := range leaves {
		add(fmt.Sprint("l", leaf), hostsOnLeaf+spines)
	}
	for spine := range spines {
		add(fmt.Sprint("sp", spine), leaves)
	}
	return []string{writeFolder(b, files)}
}

// macAddresses is two switches that have learnt sources in one table and destinations in the next.
func macAddresses(b *testing.B, r *rand.Rand, n int) []string {
	var flows [2]strings.Builder
	for i := range n {
		mac := fmt.Sprintf("02:%02x:%02x:%02x:%02x:%02x", r.IntN(256), r.IntN(256), r.IntN(256), r.IntN(256), r.IntN(256))
		for s, port := range map[int]int{i % 2: 1 + i/2%47, 1 - i%2: 48} {
			fmt.Fprintf(&flows[s], "priority=10,in_port=%d,dl_src=%s,actions=goto_table:1\ntable=1,priority=10,dl_dst=%[2]s,actions=output:%[1]d\n", port, mac)
		}
	}
	const misses = "priority=0,actions=controller,goto_table:1\ntable=1,priority=0,actions=flood\n"
	return []string{writeFolder(b, map[string]string{
		"s0.flows": misses + flows[0].String(), "s1.flows": misses + flows[1].String(),
		"s0.ports": portList("s0", 48), "s1.ports": portList("s1", 48), "topology.yaml": `links: [["s0:48", "s1:48"]]`,
	})}
}

func bgpRoutes(b *testing.B, r *rand.Rand, n int) []string {
	var v4, v6 strings.Builder
	for link := range 4 {
		fmt.Fprintf(&v4, "192.0.2.%d/30 dev eth%d proto kernel scope link src 192.0.2.%d\n", 4*link, link, 4*link+1)
		fmt.Fprintf(&v6, "fe80::/64 dev eth%d proto kernel metric 256\n", link)
	}
	hop := func(link int) string { return fmt.Sprintf("via 192.0.2.%d dev eth%d", 4*link+2, link) }
	for seen := map[netip.Prefix]bool{}; len(seen) < n; {
		link, lengths := r.IntN(4), []int{24, 24, 24, 24, 24, 24, 23, 22, 21, 20, 16}
		prefix := netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(11 + r.IntN(115)), byte(r.Uint32()), byte(r.Uint32())}), lengths[r.IntN(len(lengths))]).Masked()
		if len(seen)%5 == 0 {
			prefix = netip.PrefixFrom(netip.AddrFrom16([16]byte{0x2a, byte(r.IntN(4)), byte(r.Uint32()), byte(r.IntN(16)), byte(r.Uint32()), byte(r.Uint32())}), 48)
		}
		switch {
		case seen[prefix]:
		case prefix.Addr().Is6():
			fmt.Fprintf(&v6, "%s via fe80::2 dev eth%d proto bgp metric 20\n", prefix, link)
		case r.IntN(2) == 0:
			fmt.Fprintf(&v4, "%s %s proto bgp metric 20\n", prefix, hop(link))
		default:
			fmt.Fprintf(&v4, "%s proto bgp metric 20\n\tnexthop %s weight 1\n\tnexthop %s weight 1\n", prefix, hop(link), hop((link+1)%4))
		}
		seen[prefix] = true
	}
	return []string{writeFolder(b, map[string]string{"r1.routes": v4.String(), "r1.routes6": v6.String()})}
}

func ipv6ACLs(b *testing.B, r *rand.Rand, n int) []string {
	var flows strings.Builder
	hosts := make([]string, n/5)
	for i := range hosts {
		hosts[i] = fmt.Sprintf("2001:db8:0:%x:%x:%x:%x:%x", r.IntN(16), r.IntN(1<<16), r.IntN(1<<16), r.IntN(1<<16), r.IntN(1<<16))
		fmt.Fprintf(&flows, "table=1,ipv6,ipv6_dst=%s,actions=output:%d\n", hosts[i], 1+i%8)
	}
	for i := range n {
		fmt.Fprintf(&flows, "priority=100,tcp6,ipv6_src=%s,ipv6_dst=%s,tp_dst=%d,actions=goto_table:1\n", hosts[r.IntN(len(hosts))], hosts[r.IntN(len(hosts))], 441+i%3)
	}
	return []string{writeFolder(b, map[string]string{"s1.flows": flows.String() + "priority=0,actions=drop\n"})}
}

// portRanges is an ACL whose entries each have a range of ports, and a source or a destination.
func portRanges(b *testing.B, r *rand.Rand, n int) []string {
	var flows strings.Builder
	for i := range n {
		match := fmt.Sprintf("priority=%d,tcp,%s=%s/24", 60000-i, []string{"nw_src", "nw_dst"}[r.IntN(2)], nthAddress(r.IntN(1<<16)<<8))
		action, port := []string{"drop", "output:2"}[r.IntN(2)], 1+r.IntN(60000)
		for end := port + 1 + r.IntN(5000); port < end; {
			block := port & -port
			for port+block > end {
				block /= 2
			}
			fmt.Fprintf(&flows, "%s,tp_dst=%#x/%#x,actions=%s\n", match, port, 1<<16-block, action)
			port += block
		}
	}
	return []string{writeFolder(b, map[string]string{"s1.flows": flows.String() + "priority=0,actions=drop\n"})}
}

// A line is the recording of three switches in a row, s1 to s3.
type line struct{ *dialogue.Dialogue }

func newLine(b *testing.B) line {
	l := line{dialogue.New(b)}
	l.Play("s1 hello\ns2 hello\ns3 hello")
	return l
}

// route sends some packets from s1 to a port of s3.
func (l line) route(match string, port int) {
	l.Play(fmt.Sprintf("s3 add %s,actions=output:%d\ns2 add %[1]s,actions=output:2\ns1 add %[1]s,actions=output:1", match, port))
}

func (l line) routePrefixes(r *rand.Rand, n int) (matches []string) {
	for i, prefix := range r.Perm(1 << 16)[:n] {
		matches = append(matches, fmt.Sprintf("ip,nw_dst=%s/24", nthAddress(prefix<<8)))
		l.route(matches[i], 3+i%20)
	}
	return matches
}

func (l line) save(b *testing.B) []string {
	folder := writeFolder(b, map[string]string{"links.yaml": `links: [["s1:1", "s2:1"], ["s2:2", "s3:1"]]`})
	w, err := traces.Create(filepath.Join(folder, "line.med"))
	l.Check(err)
	for _, e := range l.Log {
		err = errors.Join(err, w.Write(e))
	}
	l.Check(errors.Join(err, w.Close()))
	return []string{filepath.Join(folder, "line.med"), "--topology", filepath.Join(folder, "links.yaml")}
}

func removedPrefixes(b *testing.B, r *rand.Rand, n int) []string {
	l := newLine(b)
	for _, match := range l.routePrefixes(r, n) {
		l.Play("wait\nwait\ns2 delete_strict " + match)
	}
	return l.save(b)
}

func linkFlaps(b *testing.B, r *rand.Rand, n int) []string {
	l := newLine(b)
	l.routePrefixes(r, 1000)
	for i := range 2 * n {
		l.Now = l.Now.Add(5 * time.Second)
		state := [...]flow.PortState{flow.LinkDown, 0}[i%2]
		l.Port("s2", openflow.PortModified, flow.Port{Number: 2, State: state})
		l.Port("s3", openflow.PortModified, flow.Port{Number: 1, State: state})
	}
	return l.save(b)
}

// microflows is a reactive controller that adds a rule for each of 100 connections a second, and deletes it after 10 s.
func microflows(b *testing.B, r *rand.Rand, n int) []string {
	l := newLine(b)
	l.Play("s1 add priority=0,actions=controller\ns2 add priority=0,actions=controller\ns3 add priority=0,actions=controller")
	matches := make([]string, n)
	for i := range matches {
		to := r.IntN(20)
		matches[i] = fmt.Sprintf("tcp,nw_src=%s,nw_dst=%s,tp_src=%d,tp_dst=443", nthAddress(0x101+r.IntN(20)), nthAddress(0x301+to), 1024+i%64000)
		l.Now = l.Now.Add(10 * time.Millisecond)
		if l.route(matches[i], 3+to); i >= 1000 {
			l.Play(fmt.Sprintf("s1 delete_strict %s\ns2 delete_strict %[1]s\ns3 delete_strict %[1]s", matches[i-1000]))
		}
	}
	return l.save(b)
}
