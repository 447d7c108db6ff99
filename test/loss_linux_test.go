package test

import (
	"encoding/json"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/debugger"
	"github.com/med/med/fracker"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/ovstest"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/network"
)

// A grayNet is namespaces in which h1 sends to h2, at 10.2.0.2. An interface is named after its peer.
type grayNet struct {
	t       testing.TB
	ns      map[string]*netnstest.Namespace
	routers []string
}

func newGrayNet(t testing.TB, routers ...string) *grayNet {
	g := &grayNet{t, map[string]*netnstest.Namespace{}, routers}
	for _, name := range append(routers, "h1", "h2") {
		g.add(name)
	}
	return g
}

func (g *grayNet) add(name string) *netnstest.Namespace {
	g.ns[name] = netnstest.New(g.t, name)
	g.ns[name].Run("sh", "-c", "cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 0 >ipv4/conf/all/rp_filter; echo 1 >ipv6/conf/default/disable_ipv6")
	return g.ns[name]
}

// link gives the two ends the addresses 1 and 2 of 10.N.0.0/24.
func (g *grayNet) link(a, b string, n int) {
	g.ns[a].Link(b, g.ns[b], a)
	g.ns[a].IP(fmt.Sprintf("addr add 10.%d.0.1/24 dev %s", n, b))
	g.ns[b].IP(fmt.Sprintf("addr add 10.%d.0.2/24 dev %s", n, a))
}

func (g *grayNet) addHosts(first, last string) {
	g.link(first, "h1", 1)
	g.link(last, "h2", 2)
	g.ns["h1"].IP("route add default via 10.1.0.1")
	g.ns["h2"].IP("route add default via 10.2.0.1")
}

// grayLine is h1, r1, r2, r3 and h2.
func grayLine(t testing.TB) *grayNet {
	g := newGrayNet(t, "r1", "r2", "r3")
	g.addHosts("r1", "r3")
	g.link("r1", "r2", 12)
	g.link("r2", "r3", 23)
	g.ns["r1"].IP("route add 10.2.0.0/24 via 10.12.0.2")
	g.ns["r2"].IP("route add 10.2.0.0/24 via 10.23.0.2", "route add 10.1.0.0/24 via 10.12.0.1")
	g.ns["r3"].IP("route add 10.1.0.0/24 via 10.23.0.1")
	return g
}

// grayFabric is two leaves and two spines.
func grayFabric(t testing.TB) *grayNet {
	g := newGrayNet(t, "l1", "l2", "s1", "s2")
	g.addHosts("l1", "l2")
	for l := 1; l <= 2; l++ {
		leaf := fmt.Sprint("l", l)
		for s := 1; s <= 2; s++ {
			g.link(leaf, fmt.Sprint("s", s), 10*l+s)
			g.ns[fmt.Sprint("s", s)].IP(fmt.Sprintf("route add 10.%d.0.0/24 via 10.%[1]d%d.0.1", l, s))
		}
		g.ns[leaf].Run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/fib_multipath_hash_policy")
		g.ns[leaf].IP(fmt.Sprintf("route add 10.%d.0.0/24 nexthop via 10.%d1.0.2 nexthop via 10.%[2]d2.0.2", 3-l, l))
	}
	return g
}

func (g *grayNet) names(short ...string) (names []string) {
	for _, name := range short {
		names = append(names, g.ns[name].Name)
	}
	return names
}

func (g *grayNet) record(args ...string) *routerRecording {
	eventually(g.t, "h1 reaches h2", func() bool {
		return exec.Command("ip", "netns", "exec", g.ns["h1"].Name, "ping", "-c1", "-W1", "10.2.0.2").Run() == nil
	})
	for _, name := range g.names(g.routers...) {
		args = append(args, "--netns", name)
	}
	r := recordRouters(g.t, g.ns["h1"], nil, args...)
	if slices.Contains(args, "--sample") {
		awaitSampling(g.t, r.trace, len(g.routers))
	}
	return r
}

func awaitSampling(t testing.TB, trace string, nodes int) {
	eventually(t, "every node is sampled", func() bool {
		sampled := map[string]bool{}
		for _, e := range medJSON[[]struct{ Node, Text string }](t, 0, "log", trace, "--kind", "sampling") {
			sampled[e.Node] = true
		}
		return len(sampled) == nodes
	})
	time.Sleep(200 * time.Millisecond) // what is sent sooner counts for nothing
}

// send sends 12,000 datagrams from h1 to h2, in turn over some flows.
func (g *grayNet) send(flows int) { g.sendPaced(flows, func() { time.Sleep(2 * time.Millisecond) }) }

// sendPaced calls pause after each hundred, which is as many as any queue on the way must hold.
func (g *grayNet) sendPaced(flows int, pause func()) {
	listen := func(host string, port int) (conn *net.UDPConn) {
		if err := g.ns[host].Do(func() (err error) {
			conn, err = net.ListenUDP("udp4", &net.UDPAddr{Port: port})
			return err
		}); err != nil {
			g.t.Fatal(err)
		}
		return conn
	}
	defer listen("h2", 5001).Close()
	conns := make([]*net.UDPConn, flows)
	for i := range conns {
		conns[i] = listen("h1", 20000+i)
		defer conns[i].Close()
	}
	for i := range 12_000 {
		if _, err := conns[i%flows].WriteToUDPAddrPort([]byte("the same in each"), netip.MustParseAddrPort("10.2.0.2:5001")); err != nil {
			g.t.Fatal(err)
		}
		if i%100 == 99 {
			pause()
		}
	}
}

// drop turns a fault on that no trace hears of.
func (g *grayNet) drop(node, peer string, way network.Direction, flows, loss float64, seed uint32) (fault network.Fault, stop func()) {
	fault = network.Fault{
		Interfaces: []string{peer}, Direction: way, Share: flows, Seed: seed, For: network.Duration(time.Minute),
		Impairment: network.Impairment{Loss: loss}, Aim: network.Aim{Protocols: []network.Protocol{network.UDP}},
	}
	injection, err := fracker.Start(fault, fracker.Options{Namespace: g.ns[node].Name})
	if err != nil {
		g.t.Fatal(err)
	}
	return fault, func() { _ = injection.Stop() }
}

// trial records one run of traffic.
func (g *grayNet) trial(flows int, args ...string) string {
	r := g.record(args...)
	g.send(flows)
	r.stop()
	return r.trace
}

func findingsOf(t testing.TB, trace string, args ...string) []verdict.Finding {
	var report debugger.Report
	if result := runMed(t, append([]string{"check", trace, "--json"}, args...)...); json.Unmarshal([]byte(result.stdout), &report) != nil {
		t.Fatal(result.stderr)
	}
	return report.Findings
}

// wantLoss requires just one finding.
func wantLoss(t testing.TB, trace string, nodes []string, share float64, pattern verdict.Pattern, args ...string) verdict.Finding {
	t.Helper()
	findings := findingsOf(t, trace, args...)
	if len(findings) != 1 || findings[0].Kind != verdict.KindLoss || !slices.Equal(findings[0].Nodes, nodes) ||
		math.Abs(findings[0].Share-share) > 0.15 || findings[0].Loss.Pattern != pattern {
		t.Fatalf("want a loss of %.2f, of the pattern %s, at %s:\n%s", share, pattern, nodes, runMed(t, "check", trace).stdout)
	}
	return findings[0]
}

func TestLossBetweenTwoOfThreeRouters(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "tshark", "ping", "nft")
	g := grayLine(t)
	healthy := g.trial(300, "--sample", "10")
	if out := wantMed(t, 0, "check", healthy); !strings.Contains(out, "may not show a loss of under") {
		t.Error(out)
	}
	if report := medJSON[debugger.TableReport](t, 0, "tables", healthy); report.Samples < 2500 {
		t.Errorf("%+v", report)
	}
	type entry struct{ Sample map[string]any }
	samples := medJSON[[]entry](t, 0, "log", healthy, "--kind", "sample", "--node", g.ns["r2"].Name, "--packet", "udp")
	if s := samples[0].Sample; len(samples) < 2000 || len(samples) > 2800 || s["nw_dst"] != "10.2.0.2" || s["tp_dst"] != 5001.0 || s["in_port"] != "r1" {
		t.Errorf("%d samples, such as %v", len(samples), s)
	}
	pcap := filepath.Join(t.TempDir(), "samples.pcapng")
	wantMed(t, 0, "log", healthy, "--kind", "sample", "--pcap", pcap)
	shown := runCommand(t, exec.Command("tshark", "-r", pcap, "-Y", "udp.dstport == 5001", "-Tfields", "-e", "frame.interface_name")).stdout
	if 2*strings.Count(shown, g.ns["r2"].Name+":r3 out\n") != len(samples) {
		t.Errorf("tshark shows, of %d samples:\n%.200s", len(samples), shown)
	}

	fault, stop := g.drop("r2", "r1", network.In, 1.0/3, 1, 42)
	f := wantLoss(t, g.trial(300, "--sample", "10"), g.names("r1", "r2"), 1.0/3, verdict.WholeFlows)
	stop()
	for hit, flows := range map[bool][]network.Packet{true: f.Loss.Hit, false: f.Loss.Spared} {
		which := medJSON[struct{ Hit bool }](t, 0, "frack", "which", string(flows[0]), "--flows", "1/3", "--seed", fmt.Sprint(fault.Seed))
		if which.Hit != hit {
			t.Errorf("%s is given as hit: %v", flows[0], hit)
		}
	}
	if i := f.Impact; len(i) != 1 || i[0].Result != verdict.Partly || !slices.Equal(i[0].Services, []string{"udp/5001"}) {
		t.Errorf("the impact is %+v", i)
	}

	// The packets are translated on the way, and the loss is spread.
	g.ns["r2"].Run("nft", "add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }; add rule ip nat out udp dport 5001 masquerade random")
	_, stop = g.drop("r2", "r3", network.Out, 1, 0.2, 42)
	defer stop()
	wantLoss(t, g.trial(300, "--sample", "10"), g.names("r2", "r3"), 0.2, verdict.Spread)
}

func TestLossOnOneLinkOfAFabric(t *testing.T) {
	t.Parallel()
	g := grayFabric(t)
	wantMed(t, 0, "check", g.trial(300, "--sample", "10"))
	_, stop := g.drop("s2", "l1", network.In, 1.0/3, 1, 7)
	defer stop()
	wantLoss(t, g.trial(300, "--sample", "10"), g.names("l1", "s2"), 1.0/3, verdict.WholeFlows)
}

func TestLossAcrossADeviceThatIsNotRecorded(t *testing.T) {
	t.Parallel()
	g := grayLine(t)
	g.routers = []string{"r1", "r3"}
	topology := filepath.Join(t.TempDir(), "links.yaml")
	if err := os.WriteFile(topology, fmt.Appendf(nil, "links:\n  - [\"%s:r2\", \"%s:r2\"]\n", g.ns["r1"].Name, g.ns["r3"].Name), 0o600); err != nil {
		t.Fatal(err)
	}
	_, stop := g.drop("r2", "r1", network.In, 1.0/3, 1, 3)
	defer stop()
	for evidence, args := range map[string][]string{"samples": {"--sample", "10"}, "counters": nil} {
		trace := g.trial(300, append(args, "--topology", topology)...)
		losses := medJSON[debugger.Report](t, 1, "check", trace, "--only", "loss").Findings
		if f := losses[0]; len(losses) != 1 || !slices.Equal(f.Nodes, g.names("r1", "r3")) || f.Loss.Evidence != evidence || math.Abs(f.Share-1.0/3) > 0.15 {
			t.Errorf("by %s: %s", evidence, runMed(t, "check", trace).stdout)
		}
	}
}

// Offload has each router see other segments of a TCP stream, and the burst is past the limit on samples.
func TestHealthyTrafficIsNoLoss(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "iperf3", "ethtool")
	g := grayLine(t)
	g.ns["r1"].Run("ethtool", "-K", "r2", "tso", "off", "gso", "off")
	g.ns["r2"].Run("ethtool", "-K", "r1", "gro", "on")
	g.ns["h2"].Background(exec.Command("iperf3", "--server"))
	r := g.record("--sample", "10")
	eventually(t, "the stream is sent", func() bool {
		return exec.Command("ip", "netns", "exec", g.ns["h1"].Name, "iperf3", "-c", "10.2.0.2", "-n", "10M", "-b", "200M", "-w", "100K").Run() == nil
	})
	r.stop()
	if out := wantMed(t, 0, "check", r.trace); !strings.Contains(out, "may not show a loss of under") {
		t.Error(out)
	}
	burst := g.trial(300, "--sample", "1")
	if gaps := medJSON[recordInfo](t, 0, "info", burst).Gaps; len(gaps) > 0 { // a slow machine may stay within the limit
		t.Log(gaps[0].Reason)
	}
	wantMed(t, 0, "check", burst)
}

// Each of two machines has a bridge with a host, and a bridge that holds the address of its tunnel.
func TestLossOnATunnelBetweenTwoMachines(t *testing.T) {
	t.Parallel()
	g := newGrayNet(t, "hv1", "hv2", "core")
	var switches []*ovstest.Switch
	for i := 1; i <= 2; i++ {
		hv, host := g.ns[fmt.Sprint("hv", i)], g.ns[fmt.Sprint("h", i)]
		hv.Link("vm", host, "eth0")
		hv.Link("uplink", g.ns["core"], fmt.Sprint("hv", i))
		host.IP(fmt.Sprintf("addr add 10.2.0.%d/24 dev eth0", i))
		host.Run("ethtool", "-K", "eth0", "tx", "off")
		g.ns["core"].IP(fmt.Sprintf("addr add 192.0.%d.254/24 dev hv%[1]d", i))
		hv.Run("sh", "-c", "cd /proc/sys/net/ipv4; echo 0 >ip_forward; echo 1 >conf/all/arp_ignore")
		s := ovstest.StartIn(t, hv.Namespace, ovs.Netdev)
		s.AddBridge("phy", "--", "add-port", "phy", "uplink", "--", "set", "interface", "uplink", "ofport_request=1")
		s.Ofctl("add-flow", "phy", "actions=normal")
		hv.IP("link set phy up", fmt.Sprintf("addr add 192.0.%d.1/24 dev phy", i), fmt.Sprintf("route add default via 192.0.%d.254", i))
		s.AddBridge("br0", "--", "add-port", "br0", "vm", "--", "set", "interface", "vm", "ofport_request=1", "--", "add-port", "br0", "tun",
			"--", "set", "interface", "tun", "ofport_request=2", "type=geneve", fmt.Sprintf("options:remote_ip=192.0.%d.1", 3-i))
		s.OfctlInput("in_port=1,ip,actions=ct(commit,table=1)\ntable=1,ct_state=+trk-inv,actions=2\nin_port=1,arp,actions=2\nin_port=2,arp,actions=1\nin_port=2,ip,actions=ct(commit),1\n", "add-flows", "br0", "-")
		switches = append(switches, s)
	}
	eventually(t, "h1 reaches h2", func() bool {
		return exec.Command("ip", "netns", "exec", g.ns["h1"].Name, "ping", "-c1", "-W1", "10.2.0.2").Run() == nil
	})
	trial := func() string {
		both := filepath.Join(t.TempDir(), "both.med")
		var recordings []*routerRecording
		for i, s := range switches {
			name := fmt.Sprint("hv", i+1)
			recordings = append(recordings, recordRouters(t, g.ns[name], s.Env(), "--ovs", "--sample", "10", "--machine", name))
		}
		for _, r := range recordings {
			awaitSampling(t, r.trace, 2)
		}
		time.Sleep(1500 * time.Millisecond) // what a switch loses so soon after its last change does not count
		g.sendPaced(300, func() { g.ns["h1"].Run("ping", "-c1", "-W5", "10.2.0.2") })
		for _, r := range recordings {
			r.stop()
		}
		wantMed(t, 0, "import", recordings[0].trace, recordings[1].trace, "-o", both)
		return both
	}
	wantMed(t, 0, "check", trial(), "--only", "loss")
	// The fault goes by the tunnel's own flows, whose source port follows from the flow within.
	g.ns["core"].Run("nft", "add table ip t; add chain ip t f { type filter hook forward priority 0; }; "+
		"add rule ip t f udp dport 6081 udp length 70-100 jhash udp sport mod 3 seed 1 0 drop")
	wantLoss(t, trial(), []string{"hv1/br0", "hv2/br0"}, 1.0/3, verdict.WholeFlows, "--only", "loss")
}

func TestRouterThatForwardsAgainstItsRoutes(t *testing.T) {
	t.Parallel()
	g := grayFabric(t)
	g.ns["l1"].IP("route replace 10.2.0.0/24 via 10.11.0.2")
	// A recorder leaves out the tables of faults, so the model does not know of this one.
	g.ns["l1"].Run("nft", "table netdev "+firewall.FaultTablePrefix+`test { chain in { type filter hook ingress device "h1" priority 0; meta l4proto { tcp, udp } th dport 5001 fwd to "s2"; }; }`)
	wrong := medJSON[debugger.TableReport](t, 1, "tables", g.trial(100, "--sample", "10")).Forwarding
	if len(wrong) != 1 || wrong[0].Node != g.ns["l1"].Name || !slices.Equal(wrong[0].Expected, []string{"s1"}) || !slices.Equal(wrong[0].Actual, []string{"s2"}) {
		t.Errorf("%+v", wrong)
	}
}

// BenchmarkLossTrials drops 5% of the flows as they come in over one of a fabric's links, a hundred times.
func BenchmarkLossTrials(b *testing.B) {
	const trials = 100
	g := grayFabric(b)
	var right, alarms float64
	for b.Loop() {
		for i := range trials {
			alarms += float64(min(len(findingsOf(b, g.trial(900, "--sample", "10"))), 1))
			link := [][]string{{"s1", "l1"}, {"s2", "l1"}, {"l2", "s1"}, {"l2", "s2"}}[i%4]
			_, stop := g.drop(link[0], link[1], network.In, 0.05, 1, uint32(i))
			findings := findingsOf(b, g.trial(900, "--sample", "10"))
			if stop(); len(findings) == 1 && slices.Equal(findings[0].Nodes, slices.Sorted(slices.Values(g.names(link...)))) {
				right++
			}
		}
	}
	b.ReportMetric(right/float64(b.N), "right-of-100")
	b.ReportMetric(alarms/float64(b.N), "false-of-100")
}

// BenchmarkSamplingCost sends as fast as it can through a router, whose two links are sampled or not.
func BenchmarkSamplingCost(b *testing.B) {
	g := newGrayNet(b, "r")
	g.addHosts("r", "r")
	g.ns["h2"].Background(exec.Command("iperf3", "--server"))
	for name, args := range map[string][]string{"TCP": nil, "TCP of 1500 bytes": {"segmented"}, "UDP of 64 bytes": {"-u", "-b0", "-l18"}} {
		b.Run(name, func(b *testing.B) {
			offload := "on"
			if len(args) == 1 {
				offload, args = "off", nil
			}
			g.ns["h1"].Run("ethtool", "-K", "r", "tso", offload, "gso", offload)
			var ratios []float64
			for b.Loop() {
				for range 9 {
					ratios = append(ratios, g.perProcessorSecond(args, "--sample", "1000")/g.perProcessorSecond(args))
				}
			}
			slices.Sort(ratios)
			b.ReportMetric(100*ratios[len(ratios)/2], "%-of-unsampled")
		})
	}
}

// perProcessorSecond returns the bytes that h1 sends for each second of processor time, in which the kernel also routes them.
func (g *grayNet) perProcessorSecond(iperf []string, record ...string) float64 {
	defer g.record(record...).stop()
	cmd := exec.Command("ip", append([]string{"netns", "exec", g.ns["h1"].Name, "iperf3", "-c", "10.2.0.2", "-t1", "--json"}, iperf...)...)
	var result struct {
		End struct {
			Sent struct{ Bytes float64 } `json:"sum_sent"`
		}
	}
	if err := json.Unmarshal([]byte(runCommand(g.t, cmd).stdout), &result); err != nil || result.End.Sent.Bytes == 0 {
		g.t.Fatalf("iperf3 sent nothing: %v", err)
	}
	return result.End.Sent.Bytes / (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
}
