package test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/ovstest"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/traces"
)

// A routerRecording is med record at work within a namespace.
type routerRecording struct {
	t     testing.TB
	trace string
	cmd   *exec.Cmd
}

// recordRouters returns once every source has started.
func recordRouters(t testing.TB, within *netnstest.Namespace, env []string, args ...string) *routerRecording {
	r := &routerRecording{t: t, trace: filepath.Join(t.TempDir(), "routers.med")}
	log, err := os.Create(r.trace + ".log")
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	r.cmd = medCommand(t, append([]string{"record", "-o", r.trace}, args...)...)
	r.cmd.Env, r.cmd.Stderr = append(r.cmd.Env, env...), log
	within.Background(r.cmd)
	eventually(t, "the recorder has started", func() bool {
		said, _ := os.ReadFile(log.Name())
		if strings.HasPrefix(string(said), "med: ") {
			t.Fatalf("%s", said)
		}
		return strings.Contains(strings.ToLower(string(said)), "recording")
	})
	return r
}

func (r *routerRecording) stop() {
	if err := r.cmd.Process.Signal(os.Interrupt); err != nil {
		r.t.Fatal(err)
	}
	if err := r.cmd.Wait(); err != nil {
		r.t.Fatal(err)
	}
}

// mainIPv4Routes picks the IPv4 routes of the main table out of what ip or med show printed.
func mainIPv4Routes(listing string) string {
	var routes []string
	for line := range strings.Lines(strings.ReplaceAll(listing, "\n\t", " ")) {
		if !strings.ContainsAny(line, ":#") && !strings.Contains(line, " table ") && !strings.Contains(line, " pref ") {
			routes = append(routes, strings.Join(strings.Fields(line), " "))
		}
	}
	slices.Sort(routes)
	return strings.Join(routes, "\n")
}

// A routesThen is what the kernel held at a time.
type routesThen struct {
	ns         *netnstest.Namespace
	at, routes string
}

// note waits until the trace has caught up with the kernel, and returns that moment.
func (r *routerRecording) note(ns *netnstest.Namespace) (then routesThen) {
	eventually(r.t, "the trace has the routes of "+ns.Name, func() bool {
		then = routesThen{ns, time.Now().UTC().Format(time.RFC3339Nano), mainIPv4Routes(ns.IP("route show"))}
		return then.routes == mainIPv4Routes(runMed(r.t, "show", r.trace, ns.Name, "--at", then.at).stdout)
	})
	return then
}

func (r *routerRecording) compare(past ...routesThen) {
	for _, then := range past {
		if got := mainIPv4Routes(wantMed(r.t, 0, "show", r.trace, then.ns.Name, "--at", then.at)); got != then.routes {
			r.t.Errorf("at %s, %s had\n%s\nbut the trace says\n%s", then.at, then.ns.Name, then.routes, got)
		}
	}
}

func TestRouteGoesSilentlyWithItsLink(t *testing.T) {
	t.Parallel()
	router, peer := netnstest.New(t, "r"), netnstest.New(t, "peer")
	router.Link("eth1", peer, "eth0")
	router.IP("address add 192.0.2.1/24 dev eth1", "route add 198.51.100.0/24 via 192.0.2.2")
	r := recordRouters(t, peer, nil, "--netns", router.Name)
	before := r.note(router)
	router.IP("link set eth1 down", "link set eth1 up")
	after := r.note(router)
	r.stop()
	r.compare(before, after)

	log := wantMed(t, 0, "log", r.trace)
	for line := range strings.Lines(log) {
		if strings.Contains(line, "link set") && strings.Contains(line, "down") {
			id := strings.TrimPrefix(strings.Fields(line)[0], "@")
			if routes := wantMed(t, 0, "show", r.trace, router.Name, "--at", "@"+id); strings.Contains(routes, "198.51.100.0") {
				t.Errorf("just after the link went down, the routes are\n%s", routes)
			}
			return
		}
	}
	t.Errorf("no link goes down in\n%s", log)
}

func startBIRD(t *testing.T, ns *netnstest.Namespace, id int) {
	testenv.Programs(t, "bird")
	folder := t.TempDir()
	config := fmt.Sprintf(`router id 10.255.0.%d;
protocol device {}
protocol kernel { ipv4 { export all; }; }
protocol ospf v2 { tick 1; area 0 {
	interface "to*" { type ptp; hello 1; retransmit 2; };
	interface "lan" { stub; };
}; }
`, id)
	if err := os.WriteFile(filepath.Join(folder, "bird.conf"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("bird", "-f", "-c", "bird.conf", "-s", "bird.ctl")
	cmd.Dir = folder
	ns.Background(cmd)
}

// birdTriangle returns three routers that run OSPF. Router n has a LAN, 10.n.0.0/24, and its link
// to router m is "toM".
func birdTriangle(t *testing.T, outside *netnstest.Namespace) (routers []*netnstest.Namespace) {
	for n := 1; n <= 3; n++ {
		ns := netnstest.New(t, fmt.Sprint("r", n))
		ns.Run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6")
		ns.Link("lan", outside, fmt.Sprint("lan", n))
		ns.IP(fmt.Sprintf("address add 10.%d.0.1/24 dev lan", n))
		for i, other := range routers {
			m := i + 1
			ns.Link(fmt.Sprint("to", m), other, fmt.Sprint("to", n))
			ns.IP(fmt.Sprintf("address add 10.0.%d%d.2/30 dev to%d", m, n, m))
			other.IP(fmt.Sprintf("address add 10.0.%d%d.1/30 dev to%d", m, n, n))
		}
		routers = append(routers, ns)
	}
	for i, ns := range routers {
		startBIRD(t, ns, i+1)
	}
	return routers
}

func TestRoutingDaemonReconverges(t *testing.T) {
	t.Parallel()
	outside := netnstest.New(t, "outside")
	routers := birdTriangle(t, outside)
	routed := func(from, to, by int) bool {
		return strings.Contains(routers[from-1].IP("route show proto bird"), fmt.Sprintf("10.%d.0.0/24 via 10.0.%d%d.", to, min(from, by), max(from, by)))
	}
	eventually(t, "OSPF converges", func() bool {
		return routed(1, 2, 2) && routed(2, 1, 1) && routed(1, 3, 3) && routed(3, 1, 1) && routed(2, 3, 3) && routed(3, 2, 2)
	})
	r := recordRouters(t, outside, nil, "--netns", routers[0].Name, "--netns", routers[1].Name, "--netns", routers[2].Name)
	past := []routesThen{r.note(routers[0]), r.note(routers[1])}
	failed := time.Now()
	routers[0].IP("link set to2 down")
	eventually(t, "OSPF reconverges", func() bool { return routed(1, 2, 3) && routed(2, 1, 3) })
	past = append(past, r.note(routers[0]), r.note(routers[1]))
	healed := time.Now()
	r.stop()
	r.compare(past...)

	if links := medJSON[struct{ Links [][2]string }](t, 0, "info", r.trace).Links; len(links) != 3 {
		t.Errorf("the links are %q", links)
	}
	type finding struct {
		Kind         string
		From         time.Time
		Until        *time.Time
		Destinations []string
	}
	findings := medJSON[struct{ Findings []finding }](t, 1, "check", r.trace).Findings
	if !slices.ContainsFunc(findings, func(f finding) bool {
		return f.Kind == "blackhole" && f.From.After(failed) && slices.ContainsFunc(f.Destinations, func(d string) bool { return strings.HasPrefix(d, "10.2.0.") })
	}) {
		t.Errorf("no blackhole for the second LAN begins with the failure: %+v", findings)
	}
	for _, f := range findings {
		lan := slices.ContainsFunc(f.Destinations, func(d string) bool { return !strings.HasPrefix(d, "10.0.") })
		if f.From.Before(failed) || lan && (f.Until == nil || f.Until.After(healed)) {
			t.Errorf("a finding lies outside the failure, from %s to %s: %+v", failed, healed, f)
		}
	}
}

// sendUDP sends datagrams with a payload that no sample should keep.
func sendUDP(t *testing.T, ns *netnstest.Namespace, to string, count int) {
	err := ns.Do(func() error {
		conn, err := net.ListenUDP("udp4", nil)
		if err != nil {
			return err
		}
		defer conn.Close()
		address, err := net.ResolveUDPAddr("udp4", to)
		for i := 0; i < count && err == nil; i++ {
			_, err = conn.WriteToUDP([]byte(strings.Repeat("secret", 50)), address)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

// sampledHost gives a namespace an address on eth0, and a neighbour at 192.0.2.2.
func sampledHost(t *testing.T, peer *netnstest.Namespace, peerLink string) *netnstest.Namespace {
	host := netnstest.New(t, "h")
	host.Link("eth0", peer, peerLink)
	host.IP("address add 192.0.2.1/24 dev eth0", "neigh add 192.0.2.2 lladdr 02:00:00:00:00:02 dev eth0")
	return host
}

// sample returns a node's sample of a datagram to a port. It sends more of them until there is one.
func (r *routerRecording) sample(node string, port int, send func(to string)) recordedSample {
	eventually(r.t, "a sample is recorded", func() bool {
		send(fmt.Sprint("192.0.2.2:", port))
		return strings.Contains(wantMed(r.t, 0, "log", r.trace, "--node", node, "--packet", fmt.Sprint("udp,tp_dst=", port)), "192.0.2.2")
	})
	samples := samplesIn(r.t, r.trace, port)
	return samples[slices.IndexFunc(samples, func(s recordedSample) bool { return s.node == node })]
}

func TestKernelSamplesOneInN(t *testing.T) {
	t.Parallel()
	router := netnstest.New(t, "r")
	host := sampledHost(t, router, "in0")
	r := recordRouters(t, router, nil, "--netns", router.Name, "--sample", "10")
	send := func(to string) { sendUDP(t, host, to, 20) }
	s := r.sample(router.Name, 5000, send)
	if s.InPort != "in0" || s.Rate != 10 || s.Length != 342 || len(s.Frame) != 42 {
		t.Errorf("the sample is %+v", s)
	}
	if details := router.Run("ip", "-d", "link", "show", "in0"); !strings.Contains(details, "promiscuity 0") {
		t.Errorf("the link was changed: %s", details)
	}
	router.IP("link set in0 down", "link set in0 up")
	r.sample(router.Name, 5001, send)
	sendUDP(t, host, "192.0.2.2:5002", 1000)
	r.sample(router.Name, 5003, send)
	if n := len(samplesIn(t, r.trace, 5002)); n < 45 || n > 165 { // six standard deviations
		t.Errorf("%d of 1000 packets were sampled", n)
	}
}

func TestSamplesOfASwitch(t *testing.T) {
	t.Parallel()
	machine, router := netnstest.New(t, "machine"), netnstest.New(t, "r")
	host := sampledHost(t, machine, "p1")
	router.Link("eth0", machine, "p2")
	vswitch := ovstest.StartIn(t, machine.Namespace, ovs.Netdev)
	vswitch.AddBridge("br0", "--", "add-port", "br0", "p1", "--", "set", "interface", "p1", "ofport_request=7",
		"--", "add-port", "br0", "p2", "--", "set", "interface", "p2", "ofport_request=8")
	vswitch.Ofctl("add-flow", "br0", "in_port=7,actions=output:8")
	send := func(to string) { sendUDP(t, host, to, 3) }

	r := recordRouters(t, machine, vswitch.Env(), "--ovs", "--netns", router.Name, "--sample", "1", "--sample-bytes", "100")
	if s := r.sample("br0", 5000, send); s.InPort != "7" || len(s.Frame) != 100 {
		t.Errorf("the kernel's sample is %+v", s)
	}
	r.stop()
	if links := medJSON[struct{ Links [][2]string }](t, 0, "info", r.trace).Links; len(links) != 1 ||
		!slices.Contains(links[0][:], "br0:8") || !slices.Contains(links[0][:], router.Name+":eth0") {
		t.Errorf("the links are %q", links)
	}

	r = recordRouters(t, machine, vswitch.Env(), "--ovs", "--sflow", "6343")
	vswitch.Vsctl("--", "--id=@s", "create", "sflow", "agent=lo", `target="127.0.0.1:6343"`, "sampling=1", "header=128",
		"--", "set", "bridge", "br0", "sflow=@s")
	s := r.sample("br0", 5001, send)
	if s.InPort != "7" || !slices.Equal(s.OutPorts, []string{"8"}) || s.Length != 342 || len(s.Frame) != 42 {
		t.Errorf("the sFlow sample is %+v", s)
	}
}

// BenchmarkMillionRoutes adds routes as fast as ip can, and requires the trace to end with them all.
func BenchmarkMillionRoutes(b *testing.B) {
	for _, count := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			lines := make([]string, count)
			for i := range lines {
				lines[i] = fmt.Sprintf("route add 10.%d.%d.%d via 192.0.2.2", i>>16, i>>8&0xff, i&0xff)
			}
			for b.Loop() {
				recordBurst(b, lines)
			}
		})
	}
}

func recordBurst(b *testing.B, lines []string) {
	peer := netnstest.New(b, "peer")
	router := netnstest.New(b, "r")
	router.Link("eth0", peer, "eth0")
	router.IP("address add 192.0.2.1/24 dev eth0")
	r := recordRouters(b, peer, nil, "--netns", router.Name)
	began := time.Now()
	for part := range slices.Chunk(lines, 50_000) { // ip keeps memory for each line
		router.IP(part...)
	}
	b.ReportMetric(float64(len(lines))/time.Since(began).Seconds(), "routes/s")
	router.IP("route add blackhole 203.0.113.0/24")
	eventually(b, "the last route is recorded", func() bool { return endsWith(b, r.trace, "203.0.113.0/24") })
	r.stop()
	if got, want := mainIPv4Routes(wantMed(b, 0, "show", r.trace, router.Name)), mainIPv4Routes(router.IP("route show")); got != want {
		b.Fatalf("the trace has %d routes, and the kernel %d", strings.Count(got, "\n")+1, strings.Count(want, "\n")+1)
	}
	b.ReportMetric(float64(len(medJSON[struct{ Gaps []any }](b, 0, "info", r.trace).Gaps)), "gaps")
	b.ReportMetric(peakMemory(r.cmd), "peak-MiB")
}

type recordedSample struct {
	node string
	payload.Sample
}

// latestEvents returns up to so many of a trace's last events.
func latestEvents(t testing.TB, path string, most uint64) (events []traces.Event) {
	trace, err := traces.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer trace.Close()
	for e, err := range trace.Events(trace.Span().Last - min(trace.Span().Last, most)) {
		if err != nil {
			t.Fatal(err)
		}
		events = append(events, e)
	}
	return events
}

func endsWith(t testing.TB, path, text string) bool {
	return slices.ContainsFunc(latestEvents(t, path, 100), func(e traces.Event) bool { return bytes.Contains(e.Data, []byte(text)) })
}

// samplesIn returns the samples of IPv4 datagrams to a port.
func samplesIn(t testing.TB, path string, port int) (samples []recordedSample) {
	for _, e := range latestEvents(t, path, math.MaxUint64) {
		s := recordedSample{node: e.Node}
		if e.Kind == traces.Sample && json.Unmarshal(e.Data, &s.Sample) == nil && len(s.Frame) >= 42 && int(binary.BigEndian.Uint16(s.Frame[36:])) == port {
			samples = append(samples, s)
		}
	}
	return samples
}
