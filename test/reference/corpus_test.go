package reference

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/testkit/dumptest"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

func readCorpus(t *testing.T, elements ...string) string {
	text, err := os.ReadFile(testenv.Corpus(t, elements...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// fates returns, in order, how each path of a packet in br-int ends.
func fates(t *testing.T, state *replay.State, packet string) (ends []string) {
	paths, err := debugger.Trace(state, "br-int", network.Packet(packet))
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range paths.Paths {
		ends = append(ends, path.Reason+": "+string(path.Packet))
	}
	slices.Sort(ends)
	return ends
}

func TestRecordedOVNGivesItsFiveAnswers(t *testing.T) {
	state := dumptest.Load(t, testenv.Corpus(t, "ovn", "snapshot"))
	for answer, want := range map[string][]string{
		"arp-responder":         {"edge port 1: .*dl_src=00:00:5e:00:53:01.*arp_op=2"},
		"delivered-l2":          {"edge port 2: .*nw_dst=192.0.2.12"},
		"dropped-acl":           {"dropped by a rule"},
		"routed-allowed":        {"edge port 3: .*dl_dst=00:00:5e:00:53:21.*nw_ttl=63"},
		"load-balancer-dp-hash": {"edge port 3: .*nw_dst=198.51.100.21", "edge port 4: .*nw_dst=198.51.100.22"},
	} {
		packet := strings.Fields(readCorpus(t, "ovn", "answers", answer+".txt"))[4]
		got := fates(t, state, packet)
		if !slices.EqualFunc(got, want, func(end, pattern string) bool { return regexp.MustCompile(pattern).MatchString(end) }) {
			t.Errorf("%s: got %q, want %q", answer, got, want)
		}
	}
}

func TestFiveSpellingsOfOneBridgeForwardAlike(t *testing.T) {
	dump := func(version int, what string) string {
		return readCorpus(t, "sosreport", "sos_commands", "openvswitch", fmt.Sprintf("ovs-ofctl_-O_OpenFlow%d_%s_br-int", version, what))
	}
	// Packets to and from each address that the rules name, at each port.
	var packets []string
	for _, mac := range slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`fa:16:3e(:\w\w){3}`).FindAllString(dump(13, "dump-flows"), -1)))) {
		for _, port := range regexp.MustCompile(`(?m)^ (\d+)\(`).FindAllStringSubmatch(dump(13, "show"), -1) {
			for _, rest := range []string{"arp", "tcp,tp_dst=22", "udp,udp_src=68,udp_dst=67", "icmp,ct_next=trk|est", "dl_vlan=1,icmp", "dl_vlan=2,tcp6"} {
				packets = append(packets, fmt.Sprintf("in_port=%s,dl_dst=%s,%s", port[1], mac, rest), fmt.Sprintf("in_port=%s,dl_src=%s,%s", port[1], mac, rest))
			}
		}
	}
	load := func(version int) *replay.State {
		return dumptest.LoadFiles(t, files{"br-int.flows": dump(version, "dump-flows"), "br-int.ports": dump(13, "show")})
	}
	latest, delivered := load(14), 0
	for version := 10; version < 14; version++ {
		state := load(version)
		for _, packet := range packets {
			got, want := fates(t, state, packet), fates(t, latest, packet)
			if !slices.Equal(got, want) {
				t.Errorf("%s\nOpenFlow 1.%d: %q\nOpenFlow 1.4: %q", packet, version-10, got[0], want[0])
				break
			}
			delivered += strings.Count(strings.Join(got, ""), "edge port")
		}
	}
	if delivered == 0 {
		t.Error("no packet was delivered")
	}
}
