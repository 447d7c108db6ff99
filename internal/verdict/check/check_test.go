package check

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/testkit/dialogue"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// ring returns switches s1, s2 and s3 with listed ports. Packets for 192.0.2.2 leave at s2.
func ring(t *testing.T) *dialogue.Dialogue {
	d := dialogue.New(t)
	for i, name := range []string{"s1", "s2", "s3"} {
		d.Link(name, 3, fmt.Sprint("s", (i+1)%3+1), 2)
		d.Play(name + " hello")
		d.Emit(name, store.FromSwitch, 0, &openflow.PortDescReply{Ports: []flow.Port{{Number: 1}, {Number: 2}, {Number: 3}}})
	}
	d.Play("s2 add ip,nw_dst=192.0.2.2,actions=1")
	return d
}

func reportOf(d *dialogue.Dialogue) verdict.Report {
	report, err := Recording(d.T.Context(), d.Open(), Options{})
	d.Check(err)
	return report
}

func onlyFinding(d *dialogue.Dialogue, kind verdict.Kind) verdict.Finding {
	d.T.Helper()
	findings := reportOf(d).Findings
	if len(findings) != 1 || findings[0].Kind != kind {
		d.T.Fatalf("want one %s, got %+v", kind, findings)
	}
	return findings[0]
}

func outcomesOf(d *dialogue.Dialogue, w verdict.Witness) (outcomes []trace.Outcome, paths trace.Paths) {
	recording := d.Open()
	at, err := recording.ParseTime(w.At)
	d.Check(err)
	state, err := recording.At(d.T.Context(), at)
	d.Check(err)
	paths, err = trace.Packet(state, w.Node, w.Packet)
	d.Check(err)
	for _, path := range paths.Paths {
		outcomes = append(outcomes, path.Outcome)
	}
	return outcomes, paths
}

func TestDeadPortIsBlamedAlthoughItsRuleLaterExpires(t *testing.T) {
	d := ring(t)
	d.Play("s1 add hard_timeout=5,ip,nw_dst=192.0.2.2,actions=3")
	event := d.Port("s1", openflow.PortModified, flow.Port{Number: 3, State: flow.LinkDown})
	d.PassAMinute()
	f := onlyFinding(d, verdict.KindBlackhole)
	if f.Cause.Event != event || f.Until != nil || !slices.Equal(f.Nodes, []string{"s1"}) ||
		!strings.Contains(f.Reason, "port 3") || !strings.Contains(f.Rules[0].Text, "nw_dst=192.0.2.2") {
		t.Errorf("got %+v", f)
	}
}

func TestDeletingAGroupLosesItsFlowsPackets(t *testing.T) {
	d := ring(t)
	d.Play("s1 group add group_id=1,type=all,bucket=output:3\ns1 add ip,nw_dst=192.0.2.2,actions=group:1\nwait\ns1 group delete group_id=1")
	if f := onlyFinding(d, verdict.KindBlackhole); !strings.Contains(f.Cause.Text, "group_id=1") || f.Cause.Event != uint64(len(d.Log)) {
		t.Errorf("got %+v", f)
	}
}

func TestRuleThatMayHaveExpiredIsFollowedBothWays(t *testing.T) {
	const learnt = "s1 add idle_timeout=30,dl_dst=02:00:00:00:00:02,actions=3\ns2 add priority=1,actions=1"
	d := ring(t)
	d.Play(learnt + "\ns1 add priority=1,actions=flood\ns3 add priority=1,actions=drop")
	d.PassAMinute()
	outcomes, paths := outcomesOf(d, verdict.Witness{Node: "s1", Packet: "in_port=1,dl_dst=02:00:00:00:00:02", At: "end"})
	if !slices.Equal(outcomes, []trace.Outcome{trace.Delivered, trace.Dropped, trace.Delivered}) || !strings.Contains(paths.Notes[0], "idle timeout") {
		t.Errorf("got %v, %q", outcomes, paths.Notes)
	}
	if findings := reportOf(d).Findings; len(findings) > 0 {
		t.Errorf("both sides deliver, but got %+v", findings)
	}

	d = ring(t)
	d.Play(learnt)
	d.PassAMinute()
	if f := onlyFinding(d, verdict.KindUnknown); !strings.Contains(f.Reason, "idle timeout") {
		t.Errorf("one side loses the packet, but got %+v", f)
	}
}

func TestBurstOfDeletionsIsOneFinding(t *testing.T) {
	d := ring(t)
	d.Play("s2 add priority=1,actions=1")
	for _, verb := range []string{"add ip,nw_dst=10.0.0.%d,actions=3", "delete ip,nw_dst=10.0.0.%d"} {
		for i := range 64 {
			d.Play("s1 " + fmt.Sprintf(verb, i))
		}
	}
	if f := onlyFinding(d, verdict.KindBlackhole); f.Folded != 63 || fmt.Sprint(f.Destinations) != "[10.0.0.0/26]" {
		t.Errorf("got %+v", f)
	}
}

func TestDeletedEdgePortRetiresItsDestination(t *testing.T) {
	d := ring(t)
	d.Play("s1 add ip,nw_dst=192.0.2.2,actions=3")
	d.Port("s2", openflow.PortDeleted, flow.Port{Number: 1})
	d.Play("s2 delete ip,nw_dst=192.0.2.2")
	if report := reportOf(d); len(report.Findings) > 0 || !strings.Contains(report.Notes[0], "192.0.2.2 has no destination any more (s2: port 1 was deleted)") {
		t.Errorf("got %+v", report)
	}
}

func TestPacketThatReachesOnlyAnotherHostIsLost(t *testing.T) {
	d := ring(t)
	for i := range 3 {
		host := network.Host{Name: fmt.Sprint("h", i+1), At: network.Endpoint{Node: fmt.Sprint("s", i+1), Port: "1"}}
		d.Check(host.IP.UnmarshalText(fmt.Appendf(nil, "192.0.2.%d/24", i+1)))
		d.Topology.Hosts = append(d.Topology.Hosts, host)
	}
	d.Play("s1 add ip,nw_dst=192.0.2.2,actions=3\ns3 add ip,nw_dst=192.0.2.0/24,actions=1\nwait\ns1 modify ip,nw_dst=192.0.2.2,actions=2")
	for _, f := range reportOf(d).Findings {
		if f.Cause.Event == uint64(len(d.Log)) && f.Kind == verdict.KindBlackhole && fmt.Sprint(f.Nodes, f.Destinations) == "[s3] [192.0.2.2/32]" {
			return
		}
	}
	t.Errorf("got %+v", reportOf(d).Findings)
}

func TestWitnessOfAFindingWithinOneInstantReproduces(t *testing.T) {
	d := ring(t)
	d.Play("s1 add ip,nw_dst=192.0.2.2,actions=3\nwait\ns1 delete ip\ns1 add ip,nw_dst=192.0.2.2,actions=3")
	last := len(d.Log) - 1
	d.Log[last].Time = d.Log[last-1].Time
	if outcomes, _ := outcomesOf(d, onlyFinding(d, verdict.KindBlackhole).Witness); !slices.Equal(outcomes, []trace.Outcome{trace.Blackhole}) {
		t.Errorf("the witness gives %v", outcomes)
	}
}

func TestPathThatOutlivesItsTTLIsNotFine(t *testing.T) {
	for hops, findings := range map[int]int{60: 0, 70: 1} {
		d := dialogue.New(t)
		for i := range hops {
			if d.Play(fmt.Sprintf("s%d add ip,in_port=1,actions=dec_ttl,2", i)); i > 0 {
				d.Link(fmt.Sprint("s", i-1), 2, fmt.Sprint("s", i), 1)
			}
		}
		report, err := Recording(t.Context(), d.Open(), Options{Since: playback.Moment{Time: d.Now}})
		if d.Check(err); len(report.Findings) != findings {
			t.Errorf("%d hops: got %+v", hops, report.Findings)
		}
	}
}

func TestSetsThatExplodeAreUnknown(t *testing.T) {
	d := dialogue.New(t)
	for bit := range 32 {
		mask := netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, 1<<bit)))
		d.Play(fmt.Sprintf("s1 bundle add ip,nw_src=%[1]s/%[1]s,nw_dst=%[1]s/%[1]s,actions=1", mask))
	}
	d.Play("s1 commit\ns1 reply")
	if f := onlyFinding(d, verdict.KindUnknown); !strings.Contains(f.Reason, "too complex") {
		t.Errorf("got %+v", f)
	}
}

func TestOnlyTheLossOfAControllerPutsRulesInDoubt(t *testing.T) {
	play := func(conn uint32, visit bool) *dialogue.Dialogue {
		d := ring(t)
		d.Connection("s1", conn, store.Connect, payload.Connect{Visit: visit})
		d.Play("s1 add ip,nw_dst=192.0.2.2,actions=3")
		d.Connection("s1", 1, store.Disconnect, payload.Connect{})
		d.Now = d.Now.Add(time.Minute)
		d.Play("s2 echo")
		return d
	}
	if findings := reportOf(play(1, true)).Findings; len(findings) > 0 {
		t.Errorf("a visit ended, and got %+v", findings)
	}
	onlyFinding(play(1, false), verdict.KindUnknown)
	onlyFinding(play(2, true), verdict.KindUnknown) // a visit is no stand-in for the controller
}

func TestControllerThatStopsIsOneUnknown(t *testing.T) {
	d := ring(t)
	d.Play("s1 add ip,nw_dst=192.0.2.2,actions=3\ns3 add ip,nw_dst=192.0.2.2,actions=2")
	for _, node := range []string{"s1", "s3"} {
		d.Connection(node, 1, store.Disconnect, payload.Connect{})
	}
	d.Now = d.Now.Add(time.Minute)
	d.Play("s2 echo")
	if f := onlyFinding(d, verdict.KindUnknown); !slices.Equal(f.Nodes, []string{"s1", "s3"}) {
		t.Errorf("got %+v", f)
	}
}

func TestLoopEndsAlthoughItsPacketsMayBeLost(t *testing.T) {
	d := ring(t)
	d.Play("s1 add idle_timeout=1,ip,nw_dst=192.0.2.2,actions=3\ns3 add ip,nw_dst=192.0.2.2,actions=3")
	d.Play("s2 add priority=40000,hard_timeout=9,udp,nw_src=198.51.100.0/24,tp_dst=53,nw_dst=192.0.2.2,actions=3")
	d.PassAMinute()
	f := reportOf(d).Findings[0]
	if f.Kind != verdict.KindLoop || f.Until == nil || f.Until.Sub(f.From) != 9*time.Second || f.Match != "udp,nw_src=198.51.100.0/24,tp_dst=53" {
		t.Errorf("got %+v", f)
	}
}

func TestTimeBeforeAFirstDumpIsNotedAsUnchecked(t *testing.T) {
	d := dialogue.New(t)
	d.Connection("s1", 1, store.Connect, payload.Connect{MidStream: true})
	d.Play("s1 add ip,actions=2\nwait\ns1 delete")
	if notes := reportOf(d).Notes; !slices.ContainsFunc(notes, func(n string) bool { return strings.Contains(n, "at s1: the source starts in mid-stream") }) {
		t.Errorf("got %q", notes)
	}
}

func TestRerouteOverUnknownLinksIsOnlyUnknown(t *testing.T) {
	d := ring(t)
	d.Topology = network.Topology{Hosts: []network.Host{{Name: "h2", At: network.Endpoint{Node: "s2", Port: "1"}, IP: netip.MustParsePrefix("192.0.2.2/24")}}}
	d.Play("s1 add ip,nw_dst=192.0.2.2,actions=3\nwait\ns1 add ip,nw_dst=192.0.2.2,actions=2")
	if f := onlyFinding(d, verdict.KindUnknown); !strings.Contains(f.Reason, "--topology") {
		t.Errorf("got %+v", f)
	}
}
