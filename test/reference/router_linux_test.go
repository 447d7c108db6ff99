package reference

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/testkit/dumptest"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/network"
)

// A router has links eth1 and up. The last loses its carrier, and the one before is set down.
const routerLinks = 5

// A family writes the addresses of one IP version. Link n is the subnet 200+n.
type family struct {
	flag, packet, format string
	prefixes             []int
}

var families = []family{
	{"-4", "%s,nw_src=%s,nw_dst=%s,nw_tos=%d", "10.%d.%d.%d", []int{8, 15, 16, 16, 23, 24, 24, 31, 32}},
	{"-6", "%s6,ipv6_src=%s,ipv6_dst=%s,nw_tos=%d", "fd00:%d:%d::%d", []int{16, 31, 32, 32, 47, 48, 48, 127, 128}},
}

func (f family) onLink(link, host int) string { return fmt.Sprintf(f.format, 200+link, 0, host) }

func (f family) address(d dice) string {
	if d.oneIn(8) {
		return f.onLink(d.between(1, routerLinks), d.between(1, 3))
	}
	return fmt.Sprintf(f.format, d.IntN(3), d.IntN(3), d.between(1, 3))
}

func (f family) prefix(d dice) string {
	address := netip.MustParseAddr(fmt.Sprintf(f.format, d.IntN(3), d.IntN(3), d.between(1, 3)))
	return netip.PrefixFrom(address, pick(d, f.prefixes)).Masked().String()
}

func (f family) hop(d dice) string {
	link := d.between(1, routerLinks)
	if d.oneIn(6) {
		return fmt.Sprintf("via %s dev eth%d onlink", f.onLink(9, 9), link)
	} else if d.oneIn(8) {
		return fmt.Sprintf("via inet6 fe80::9 dev eth%d", link)
	}
	return fmt.Sprintf("via %s dev eth%d", f.onLink(link, d.between(2, 3)), link)
}

// route returns a route that may use the nexthop objects from firstID up.
func (f family) route(d dice, firstID int) string {
	to := f.prefix(d)
	if d.oneIn(12) {
		to = "default"
	}
	to += " table " + d.word("main", "main", "main", "10", "20", "300") + " metric " + d.word("1", "5", "20")
	if f.flag == "-4" && d.oneIn(10) {
		to += " tos " + d.word("0x08", "0x10")
	}
	switch roll := d.IntN(10); roll {
	case 0, 1:
		return d.word("blackhole", "unreachable", "prohibit", "throw", "throw") + " " + to
	case 2:
		return fmt.Sprintf("%s nhid %d", to, firstID+d.IntN(7))
	case 3:
		return fmt.Sprintf("%s nexthop %s weight %d nexthop %s", to, f.hop(d), d.between(1, 3), f.hop(d))
	case 4:
		return d.word(fmt.Sprint(to, " dev eth", d.between(1, routerLinks)), "local "+to+" dev lo")
	}
	return to + " " + f.hop(d)
}

func (f family) rule(d dice) string {
	priority := 10 * d.between(1, 9)
	selectors := []string{
		"from " + f.prefix(d), "to " + f.prefix(d), "iif " + d.word("eth1", "eth2", "lo", "gone"), "fwmark " + d.word("1", "2/2", "0/1"),
		"ipproto " + d.word("tcp", "udp"), "dport " + d.word("80", "50-90"), "sport " + d.word("53", "1-79"), "tos 0x10", "oif eth1",
	}
	text := fmt.Sprint("pref ", priority, d.word(" ", " ", " ", " ", " not "))
	for _, i := range d.Perm(len(selectors))[:d.between(1, 2)] {
		text += selectors[i] + " "
	}
	return text + d.word("lookup 10", "lookup 10", "lookup 20", "lookup 20", "lookup 300", "lookup main suppress_prefixlength "+d.word("0", "16", "32"),
		d.word("blackhole", "unreachable", "prohibit", "nop"), fmt.Sprint("goto ", priority+10*d.between(1, 3)))
}

// tryBatch runs lines of ip, some of which the kernel may refuse, and returns what it printed.
func tryBatch(t *testing.T, ns *netnstest.Namespace, lines []string, flags ...string) (output, errors string) {
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "ip", append(flags, "-netns", ns.Name, "-force", "-batch", "-")...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(strings.Join(lines, "\n")+"\n"), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return stdout.String(), stderr.String()
}

func newRouter(t *testing.T, d dice) *netnstest.Namespace {
	ns, outside := netnstest.New(t, "med-router"), netnstest.New(t, "med-outside")
	ns.Run("sh", "-c", `cd /proc/sys/net && echo 1 | tee ipv4/ip_forward ipv6/conf/all/forwarding ipv4/conf/all/accept_local &&
		echo 0 | tee ipv4/conf/all/rp_filter ipv4/conf/default/rp_filter ipv6/conf/default/accept_dad`)
	var links, peers []string
	for link := 1; link <= routerLinks; link++ {
		links = append(links, fmt.Sprintf("link add name eth%d up type veth peer name eth%[1]d netns %s", link, outside.Name),
			fmt.Sprintf("address add %s/24 dev eth%d", families[0].onLink(link, 1), link),
			fmt.Sprintf("address add %s/64 dev eth%d nodad", families[1].onLink(link, 1), link))
		peers = append(peers, fmt.Sprintf("link set eth%d up", link))
	}
	ns.IP(links...)
	outside.IP(peers...)
	awaitLinks(t, ns, routerLinks)
	for i, f := range families {
		var lines []string
		firstID := 1 + 10*i
		for id := firstID; id < firstID+4; id++ {
			link := d.between(1, routerLinks)
			lines = append(lines, fmt.Sprintf("nexthop add id %d via %s dev eth%d", id, f.onLink(link, 2), link))
		}
		lines = append(lines, fmt.Sprintf("nexthop add id %d blackhole", firstID+4),
			fmt.Sprintf("nexthop add id %d group %d/%d,3", firstID+5, firstID, firstID+1),
			fmt.Sprintf("nexthop add id %d group %d/%d/%d", firstID+6, firstID+1, firstID+2, firstID+3))
		for range d.between(10, 60) {
			lines = append(lines, "route "+d.word("add", "add", "append", "replace")+" "+f.route(d, firstID))
		}
		for range d.IntN(10) {
			lines = append(lines, "rule add "+f.rule(d))
		}
		if f.flag == "-6" { // together, their effect depends on what the kernel has cached
			omitted := d.word("nhid", "suppress_prefixlength")
			lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, omitted) })
		}
		tryBatch(t, ns, lines, f.flag)
	}
	ns.IP(fmt.Sprintf("link set eth%d down", routerLinks-1))
	outside.IP(fmt.Sprintf("link set eth%d down", routerLinks))
	awaitLinks(t, ns, routerLinks-2)
	return ns
}

// awaitLinks waits until the kernel has acted on the carriers, so that just so many links are up.
func awaitLinks(t *testing.T, ns *netnstest.Namespace, up int) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		// Asking for one link makes the kernel handle its pending event at once.
		shown := ns.IP("link show eth1", "link show eth2", "link show eth3", "link show eth4", "link show eth5", "route show table local")
		if strings.Count(shown, "state UP") == up && strings.Count(ns.Run("ip", "-6", "route", "show", "table", "local"), "local fd00") >= up {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("the links did not settle:\n%s", shown)
		}
	}
}

func dumpRouter(t *testing.T, ns *netnstest.Namespace, format string) map[string]string {
	files := map[string]string{}
	for extension, command := range map[string]string{
		"routes": "-4 route show table all", "routes6": "-6 route show table all", "rules": "-4 rule", "rules6": "-6 rule",
		"nexthops": "nexthop", "addrs": "address", "links": "-d link",
	} {
		// Without its standard error, where ip complains of namespaces that other tests are deleting.
		text, err := exec.CommandContext(t.Context(), "ip", strings.Fields("-netns "+ns.Name+" "+format+command)...).Output()
		if err != nil {
			t.Fatalf("ip %s: %v", command, err)
		}
		files["r."+extension] = string(text)
	}
	return files
}

// A query is one packet, as ip route get and MED are asked about it.
type query struct{ get, packet string }

func (f family) query(d dice) query {
	proto, src, dst := d.word("tcp", "udp"), fmt.Sprintf(f.format, d.IntN(3), d.IntN(3), d.between(1, 3)), f.address(d)
	in, tos, mark := fmt.Sprint("eth", d.between(1, 3)), pick(d, []int{0, 0, 0x08, 0x10, 0x30}), d.IntN(4)
	sport, dport := pick(d, []int{53, 80, 4000}), pick(d, []int{53, 80, 4000})
	iif, inPort := " iif "+in, ",in_port="+in
	if d.oneIn(5) {
		src, iif, inPort = f.onLink(1, 1), "", ""
	}
	return query{
		fmt.Sprintf("route get %s from %s%s tos %#x mark %d ipproto %s sport %d dport %d", dst, src, iif, tos, mark, proto, sport, dport),
		fmt.Sprintf(f.packet+",pkt_mark=%d,%[1]s_src=%[6]d,%[1]s_dst=%[7]d%s", proto, src, dst, tos, mark, sport, dport, inPort),
	}
}

var refusal = regexp.MustCompile(`(?m)^(.*)\nCommand failed -:(\d+)`)

// kernelAnswers returns, for each query, "local", "refused", or the link and the gateway.
func kernelAnswers(t *testing.T, ns *netnstest.Namespace, queries []query) []string {
	lines, answers := make([]string, len(queries)), make([]string, len(queries))
	for i, q := range queries {
		lines[i] = q.get
	}
	output, errors := tryBatch(t, ns, lines, "-json")
	for _, found := range refusal.FindAllStringSubmatch(errors, -1) {
		line, _ := strconv.Atoi(found[2])
		answers[line-1] = "refused"
	}
	decoder := json.NewDecoder(strings.NewReader(output))
	for i := range answers {
		var routes []struct {
			Type, Dev, Gateway string
			Via                struct{ Host string }
		}
		for answers[i] == "" && len(routes) == 0 {
			if err := decoder.Decode(&routes); err != nil {
				t.Fatalf("%s: %v\n%.500s", lines[i], err, errors)
			}
		}
		if len(routes) > 0 && routes[0].Type == "local" {
			answers[i] = "local"
		} else if len(routes) > 0 {
			answers[i] = routes[0].Dev + " " + routes[0].Gateway + routes[0].Via.Host
		}
	}
	return answers
}

var downPortName = regexp.MustCompile(`^output port (\w+) is down`)

// agrees reports whether a path is the kernel's answer.
func agrees(path debugger.Path, kernel string) bool {
	hop := path.Hops[0]
	link, gateway, _ := strings.Cut(kernel, " ")
	uses := len(hop.Rules) > 0 && (strings.Contains(hop.Rules[len(hop.Rules)-1].Text, gateway) || strings.Contains(hop.Rules[len(hop.Rules)-1].Text, "nhid"))
	if down := downPortName.FindStringSubmatch(path.Reason); down != nil {
		return down[1] == link && uses
	} else if hop.OutPort != nil {
		return *hop.OutPort == link && uses
	} else if path.Outcome == debugger.Delivered {
		return kernel == "local"
	}
	return kernel == "refused" && path.Outcome != debugger.Unknown
}

func TestRandomRoutersAgreeWithTheKernel(t *testing.T) {
	const perSeed = 500
	overSeeds(t, 6000, perSeed, []string{"delivered", "dropped", "blackhole", "choices"}, func(t *testing.T, d dice, counts tally) {
		ns := newRouter(t, d)
		files := dumpRouter(t, ns, d.word("", "-json "))
		state, queries := dumptest.LoadFiles(t, files), make([]query, perSeed)
		for i := range queries {
			queries[i] = pick(d, families).query(d)
		}
		for i, kernel := range kernelAnswers(t, ns, queries) {
			paths, err := debugger.Trace(state, "r", network.Packet(queries[i].packet))
			if err != nil {
				t.Fatal(err)
			}
			counts["packets"]++
			counts[string(paths.Paths[0].Outcome)]++
			counts["choices"] += min(1, len(paths.Paths)-1)
			if !slices.ContainsFunc(paths.Paths, func(path debugger.Path) bool { return agrees(path, kernel) }) {
				matched, refused := tryBatch(t, ns, []string{queries[i].get + " fibmatch"})
				flag := map[bool]string{false: "-4", true: "-6"}[strings.Contains(queries[i].get, ":")]
				t.Fatalf("%s\nkernel: %s, by %s%sMED: %+v\n%s", queries[i].get, kernel, matched, refused, paths.Paths, ns.Run("ip", flag, "rule"))
			}
		}
	})
}
