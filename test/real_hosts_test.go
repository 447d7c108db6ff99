package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/testkit/testenv"
)

// ways traces a packet through a source of the corpus, and returns each path as "OUTCOME: NODE>PORT NODE as PACKET".
func ways(t *testing.T, source, node, packet string) (all []string, paths []debugger.Path) {
	t.Helper()
	paths = medJSON[debugger.Paths](t, 0, "trace", testenv.Corpus(t, source), node, packet).Paths
	for _, path := range paths {
		way := string(path.Outcome) + ":"
		for _, hop := range path.Hops {
			if way += " " + hop.Node; hop.OutPort != nil {
				way += ">" + *hop.OutPort
			}
		}
		all = append(all, way+" as "+string(path.Packet))
	}
	return all, paths
}

// These paths were seen with real packets, but those of evpn, which were read from its routes.
func TestPathsThroughRealHosts(t *testing.T) {
	const qrouter = "qrouter-984c22fd-64b3-4fa1-8ddd-87090f401ce5"
	for _, c := range []struct {
		source, node, packet string
		// Every path meets one of want, and each of want is met. count is the number of paths, if it matters.
		want  []string
		count int
	}{
		{"kubernetes", "host", "udp,nw_dst=10.152.183.6,tp_dst=53", []string{`^delivered: host>flannel.1 as udp,nw_src=10.1.84.0,nw_dst=10.1.7.3,tp_dst=53$`}, 1},
		{"kubernetes", "host", "tcp,nw_dst=10.152.183.38,tp_dst=8443", []string{`^delivered: .*nw_dst=10.1.12.3,`, `^delivered: .*nw_dst=10.1.7.6,`}, 2},
		{"kubernetes", "host", "tcp,nw_dst=10.152.183.1,tp_dst=443", []string{`^delivered: host as .*nw_dst=10.6.3.201,tp_dst=6443$`}, 1},
		{"sosreport", qrouter, "in_port=rfp-984c22fd-6,tcp,nw_src=198.51.100.7,nw_dst=10.100.0.203", []string{`: qrouter\S+>qr-3a70b31c-3f .*nw_dst=192.168.21.18,`}, 0},
		{"sosreport", qrouter, "in_port=qr-3a70b31c-3f,tcp,nw_src=192.168.21.18,nw_dst=198.51.100.7", []string{`: qrouter\S+>rfp-984c22fd-6 .*nw_src=10.100.0.203,`}, 0},
		{"sosreport", qrouter, "in_port=qr-3a70b31c-3f,tcp,nw_src=192.168.21.19,nw_dst=198.51.100.7", []string{
			`: qrouter\S+>qr-3a70b31c-3f .*nw_src=192.168.21.19,`,
			`: qrouter\S+>qr-3a70b31c-3f br-int\S* snat-`, // which translates it in its turn
		}, 0},
		{"evpn", "leaf01", "ip,nw_dst=10.0.0.134", []string{
			`^delivered: leaf01\S+ spine01\S+ leaf03 as`, `^delivered: leaf01\S+ spine01\S+ leaf04 as`,
			`^delivered: leaf01\S+ spine02\S+ leaf03 as`, `^delivered: leaf01\S+ spine02\S+ leaf04 as`,
		}, 4},
		{"evpn", "leaf01", "ip,nw_dst=172.16.253.1", []string{`^delivered: leaf01\S+ spine0\S+ exit0\S+ edge01\S+ exit0\S+ internet as`}, 8},
	} {
		got, _ := ways(t, c.source, c.node, c.packet)
		explained := map[string]bool{}
		for _, want := range c.want {
			meeting := slices.DeleteFunc(slices.Clone(got), func(way string) bool { return !regexp.MustCompile(want).MatchString(way) })
			if len(meeting) == 0 {
				t.Errorf("%s, %s: no path like %q in %q", c.source, c.packet, want, got)
			}
			for _, way := range meeting {
				explained[way] = true
			}
		}
		if slices.ContainsFunc(got, func(way string) bool { return !explained[way] }) || c.count != 0 && len(got) != c.count {
			t.Errorf("%s, %s: got %q, want %d like %q", c.source, c.packet, got, c.count, c.want)
		}
	}
}

func TestPathsThroughACampusFirewall(t *testing.T) {
	for _, day := range []string{"2016-03-16", "2016-06-27"} {
		for _, c := range []struct{ packet, way, rule string }{
			{"nw_src=198.51.100.7,tp_dst=443", `^delivered: fw>eth1 as .*dl_vlan=1010,`, "dev eth1.1010"},
			{"nw_src=198.51.100.7,tp_dst=23", `^dropped: fw as`, "-A filter_DEFAULT"},
			{"nw_src=131.159.20.5,tp_dst=443", `^dropped: fw as`, "-A NOTFROMHERE"},
		} {
			// The first path is that of the usual state, in which the lists of "-m recent" are empty.
			got, paths := ways(t, "campus-firewall/"+day, "fw", "in_port=eth1.110,tcp,tcp_flags=syn,nw_dst=131.159.15.229,"+c.packet)
			if !regexp.MustCompile(c.way).MatchString(got[0]) || !strings.Contains(fmt.Sprint(paths[0].Hops[0].Rules), c.rule) {
				t.Errorf("%s, %s: got %q by %v, want %q by %q", day, c.packet, got[0], paths[0].Hops[0].Rules, c.way, c.rule)
			}
		}
	}
	findings := medJSON[debugger.Report](t, 3, "check", testenv.Corpus(t, "campus-firewall/2016-06-27")).Findings
	if len(findings) != 1 || !strings.Contains(findings[0].Reason, "blanked-out") {
		t.Errorf("want one unknown for the blanked-out addresses, got %+v", findings)
	}
}

// Each machine numbers its own interfaces, so a VM's tap on one and the uplink of another may seem to be a pair.
func TestVethsOfSeparateMachinesAreNotLinked(t *testing.T) {
	topology := wantMed(t, 0, "topology", testenv.Corpus(t, "incidents/ovn-cloud/snapshot"))
	links := regexp.MustCompile(`\["(hv\d)[^"]*", "(hv\d)[^"]*"\]`).FindAllStringSubmatch(topology, -1)
	if len(links) == 0 || slices.ContainsFunc(links, func(link []string) bool { return link[1] != link[2] }) {
		t.Errorf("want only links within each machine, got\n%s", topology)
	}
}

func TestAHundredLostHostsAreOneShortFinding(t *testing.T) {
	const leaves, each = 10, 40
	describePort := func(number int) string {
		return fmt.Sprintf(" %d(p%[1]d): addr:02:00:00:00:ff:%02x\n     config:     0\n     state:      0\n", number, number)
	}
	files := map[string]string{}
	links, hosts, want := "links:\n", "hosts:\n", []string(nil)
	for leaf := range leaves {
		name := fmt.Sprint("l", leaf, ".flows")
		links += fmt.Sprintf("  - ['l%d:50', 'spine:%d']\n", leaf, leaf+1)
		files["spine.flows"] += fmt.Sprintf("ip,nw_dst=10.0.%d.0/24,actions=%d\n", leaf, leaf+1)
		files[name] = fmt.Sprintf("priority=1,ip,actions=50\npriority=2,ip,nw_dst=10.0.%d.0/24,actions=drop\n", leaf)
		ports := fmt.Sprintf("OFPT_FEATURES_REPLY (xid=0x2): dpid:%016x\n", leaf+1) + describePort(50)
		for port := 1; port <= each; port++ {
			ports += describePort(port)
			host, out := fmt.Sprint("h", leaf*each+port), port
			if port%4 == 0 {
				out, want = 99, append(want, host) // the switch has no such port
			}
			hosts += fmt.Sprintf("  %s: {at: 'l%d:%d', ip: 10.0.%[2]d.%[3]d/16}\n", host, leaf, port)
			files[name] += fmt.Sprintf("priority=10,ip,nw_dst=10.0.%d.%d,actions=%d\n", leaf, port, out)
		}
		files[fmt.Sprint("l", leaf, ".ports")] = ports
	}
	files["topology.yaml"] = links + hosts
	folder := writeFolder(t, files)
	findings := medJSON[debugger.Report](t, 1, "check", folder).Findings
	var got []string
	for _, impact := range findings[0].Impact {
		got = append(got, impact.To...)
	}
	slices.Sort(got)
	slices.Sort(want)
	if text := wantMed(t, 1, "check", folder); len(findings) != 1 || !slices.Equal(slices.Compact(got), want) || strings.Count(text, "\n") > 25 {
		t.Errorf("%d findings, of which the first is for %d hosts:\n%s", len(findings), len(slices.Compact(got)), text)
	}
}

// writeFolder returns a new folder with some files.
func writeFolder(t testing.TB, files map[string]string) string {
	folder := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}
