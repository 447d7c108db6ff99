package debugger

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/openflow"
	"github.com/med/med/internal/payload"
	"github.com/med/med/network"
	"github.com/med/med/replay"
	"github.com/med/med/traces"
)

// ring returns switches s1, s2 and s3 with listed ports. Packets for 192.0.2.2 leave at s2.
func ring(t *testing.T) *dialogue {
	d := newDialogue(t)
	for i, name := range []string{"s1", "s2", "s3"} {
		d.link(name, 3, fmt.Sprint("s", (i+1)%3+1), 2)
		d.play(name + " hello")
		d.emit(name, traces.FromSwitch, 0, &openflow.PortDescReply{Ports: []flow.Port{{Number: 1}, {Number: 2}, {Number: 3}}})
	}
	d.play("s2 add ip,nw_dst=192.0.2.2,actions=1")
	return d
}

func (d *dialogue) port(node string, reason openflow.PortReason, port flow.Port) uint64 {
	return uint64(d.emit(node, traces.FromSwitch, 0, &openflow.PortStatus{Reason: reason, Port: port}))
}

// passAMinute lets time go by, up to an event that changes nothing.
func (d *dialogue) passAMinute() {
	d.now = d.now.Add(time.Minute)
	d.play("s1 echo")
}

func (d *dialogue) report() Report {
	report, err := Check(d.t.Context(), d.open(), Options{})
	d.check(err)
	return report
}

func (d *dialogue) only(kind Kind) Finding {
	d.t.Helper()
	findings := d.report().Findings
	if len(findings) != 1 || findings[0].Kind != kind {
		d.t.Fatalf("want one %s, got %+v", kind, findings)
	}
	return findings[0]
}

func (d *dialogue) outcomes(w Witness) (outcomes []Outcome, paths Paths) {
	recording := d.open()
	at, err := recording.ParseTime(w.At)
	d.check(err)
	state, err := recording.At(d.t.Context(), at)
	d.check(err)
	paths, err = Trace(state, w.Node, w.Packet)
	d.check(err)
	for _, path := range paths.Paths {
		outcomes = append(outcomes, path.Outcome)
	}
	return outcomes, paths
}

func TestDeadPortIsBlamedAlthoughItsRuleLaterExpires(t *testing.T) {
	d := ring(t)
	d.play("s1 add hard_timeout=5,ip,nw_dst=192.0.2.2,actions=3")
	event := d.port("s1", openflow.PortModified, flow.Port{Number: 3, State: flow.LinkDown})
	d.passAMinute()
	f := d.only(KindBlackhole)
	if f.Cause.Event != event || f.Until != nil || !slices.Equal(f.Nodes, []string{"s1"}) ||
		!strings.Contains(f.Reason, "port 3") || !strings.Contains(f.Rules[0].Text, "nw_dst=192.0.2.2") {
		t.Errorf("got %+v", f)
	}
}

func TestDeletingAGroupLosesItsFlowsPackets(t *testing.T) {
	d := ring(t)
	d.play("s1 group add group_id=1,type=all,bucket=output:3\ns1 add ip,nw_dst=192.0.2.2,actions=group:1\nwait\ns1 group delete group_id=1")
	if f := d.only(KindBlackhole); !strings.Contains(f.Cause.Text, "group_id=1") || f.Cause.Event != uint64(len(d.events)) {
		t.Errorf("got %+v", f)
	}
}

func TestRuleThatMayHaveExpiredIsFollowedBothWays(t *testing.T) {
	const learnt = "s1 add idle_timeout=30,dl_dst=02:00:00:00:00:02,actions=3\ns2 add priority=1,actions=1"
	d := ring(t)
	d.play(learnt + "\ns1 add priority=1,actions=flood\ns3 add priority=1,actions=drop")
	d.passAMinute()
	outcomes, paths := d.outcomes(Witness{Node: "s1", Packet: "in_port=1,dl_dst=02:00:00:00:00:02", At: "end"})
	if !slices.Equal(outcomes, []Outcome{Delivered, Dropped, Delivered}) || !strings.Contains(paths.Notes[0], "idle timeout") {
		t.Errorf("got %v, %q", outcomes, paths.Notes)
	}
	if findings := d.report().Findings; len(findings) > 0 {
		t.Errorf("both sides deliver, but got %+v", findings)
	}

	d = ring(t)
	d.play(learnt)
	d.passAMinute()
	if f := d.only(KindUnknown); !strings.Contains(f.Reason, "idle timeout") {
		t.Errorf("one side loses the packet, but got %+v", f)
	}
}

func TestBurstOfDeletionsIsOneFinding(t *testing.T) {
	d := ring(t)
	d.play("s2 add priority=1,actions=1")
	for _, verb := range []string{"add ip,nw_dst=10.0.0.%d,actions=3", "delete ip,nw_dst=10.0.0.%d"} {
		for i := range 64 {
			d.play("s1 " + fmt.Sprintf(verb, i))
		}
	}
	if f := d.only(KindBlackhole); f.Folded != 63 || fmt.Sprint(f.Destinations) != "[10.0.0.0/26]" {
		t.Errorf("got %+v", f)
	}
}

func TestDeletedEdgePortRetiresItsDestination(t *testing.T) {
	d := ring(t)
	d.play("s1 add ip,nw_dst=192.0.2.2,actions=3")
	d.port("s2", openflow.PortDeleted, flow.Port{Number: 1})
	d.play("s2 delete ip,nw_dst=192.0.2.2")
	if report := d.report(); len(report.Findings) > 0 || !strings.Contains(report.Notes[0], "192.0.2.2/32 has no destination any more (s2: port 1 was deleted)") {
		t.Errorf("got %+v", report)
	}
}

func TestPacketThatReachesOnlyAnotherHostIsLost(t *testing.T) {
	d := ring(t)
	for i := range 3 {
		host := network.Host{Name: fmt.Sprint("h", i+1), At: network.Endpoint{Node: fmt.Sprint("s", i+1), Port: "1"}}
		d.check(host.IP.UnmarshalText(fmt.Appendf(nil, "192.0.2.%d/24", i+1)))
		d.topology.Hosts = append(d.topology.Hosts, host)
	}
	d.play("s1 add ip,nw_dst=192.0.2.2,actions=3\ns3 add ip,nw_dst=192.0.2.0/24,actions=1\nwait\ns1 modify ip,nw_dst=192.0.2.2,actions=2")
	for _, f := range d.report().Findings {
		if f.Cause.Event == uint64(len(d.events)) && f.Kind == KindBlackhole && fmt.Sprint(f.Nodes, f.Destinations) == "[s3] [192.0.2.2/32]" {
			return
		}
	}
	t.Errorf("got %+v", d.report().Findings)
}

func TestWitnessOfAFindingWithinOneInstantReproduces(t *testing.T) {
	d := ring(t)
	d.play("s1 add ip,nw_dst=192.0.2.2,actions=3\nwait\ns1 delete ip\ns1 add ip,nw_dst=192.0.2.2,actions=3")
	last := len(d.events) - 1
	d.events[last].Time = d.events[last-1].Time
	if outcomes, _ := d.outcomes(d.only(KindBlackhole).Witness); !slices.Equal(outcomes, []Outcome{Blackhole}) {
		t.Errorf("the witness gives %v", outcomes)
	}
}

func TestPathThatOutlivesItsTTLIsNotFine(t *testing.T) {
	for hops, findings := range map[int]int{60: 0, 70: 1} {
		d := newDialogue(t)
		for i := range hops {
			if d.play(fmt.Sprintf("s%d add ip,in_port=1,actions=dec_ttl,2", i)); i > 0 {
				d.link(fmt.Sprint("s", i-1), 2, fmt.Sprint("s", i), 1)
			}
		}
		report, err := Check(t.Context(), d.open(), Options{Since: replay.Moment{Time: d.now}})
		if d.check(err); len(report.Findings) != findings {
			t.Errorf("%d hops: got %+v", hops, report.Findings)
		}
	}
}

func TestSetsThatExplodeAreUnknown(t *testing.T) {
	d := newDialogue(t)
	for bit := range 32 {
		mask := netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, 1<<bit)))
		d.play(fmt.Sprintf("s1 bundle add ip,nw_src=%[1]s/%[1]s,nw_dst=%[1]s/%[1]s,actions=1", mask))
	}
	d.play("s1 commit\ns1 reply")
	if f := d.only(KindUnknown); !strings.Contains(f.Reason, "too complex") {
		t.Errorf("got %+v", f)
	}
}

// connection adds a connect or a disconnect event.
func (d *dialogue) connection(node string, conn uint32, kind traces.Kind, info payload.Connect) {
	data, err := json.Marshal(info)
	d.check(err)
	d.now = d.now.Add(time.Millisecond)
	d.events = append(d.events, traces.Event{ID: uint64(len(d.events) + 1), Time: d.now, Node: node, Conn: conn, Kind: kind, Data: data})
}

func TestOnlyTheLossOfAControllerPutsRulesInDoubt(t *testing.T) {
	play := func(conn uint32, visit bool) *dialogue {
		d := ring(t)
		d.connection("s1", conn, traces.Connect, payload.Connect{Visit: visit})
		d.play("s1 add ip,nw_dst=192.0.2.2,actions=3")
		d.connection("s1", 1, traces.Disconnect, payload.Connect{})
		d.now = d.now.Add(time.Minute)
		d.play("s2 echo")
		return d
	}
	if findings := play(1, true).report().Findings; len(findings) > 0 {
		t.Errorf("a visit ended, and got %+v", findings)
	}
	play(1, false).only(KindUnknown)
	play(2, true).only(KindUnknown) // a visit is no stand-in for the controller
}

func TestControllerThatStopsIsOneUnknown(t *testing.T) {
	d := ring(t)
	d.play("s1 add ip,nw_dst=192.0.2.2,actions=3\ns3 add ip,nw_dst=192.0.2.2,actions=2")
	for _, node := range []string{"s1", "s3"} {
		d.connection(node, 1, traces.Disconnect, payload.Connect{})
	}
	d.now = d.now.Add(time.Minute)
	d.play("s2 echo")
	if f := d.only(KindUnknown); !slices.Equal(f.Nodes, []string{"s1", "s3"}) {
		t.Errorf("got %+v", f)
	}
}

func TestLoopEndsAlthoughItsPacketsMayBeLost(t *testing.T) {
	d := ring(t)
	d.play("s1 add idle_timeout=1,ip,nw_dst=192.0.2.2,actions=3\ns3 add ip,nw_dst=192.0.2.2,actions=3")
	d.play("s2 add priority=40000,hard_timeout=9,udp,nw_src=198.51.100.0/24,tp_dst=53,nw_dst=192.0.2.2,actions=3")
	d.passAMinute()
	f := d.report().Findings[0]
	if f.Kind != KindLoop || f.Until == nil || f.Until.Sub(f.From) != 9*time.Second || f.Match != "udp,nw_src=198.51.100.0/24,tp_dst=53" {
		t.Errorf("got %+v", f)
	}
}

func TestTimeBeforeAFirstDumpIsNotedAsUnchecked(t *testing.T) {
	d := newDialogue(t)
	d.connection("s1", 1, traces.Connect, payload.Connect{MidStream: true})
	d.play("s1 add ip,actions=2\nwait\ns1 delete")
	if notes := d.report().Notes; !slices.ContainsFunc(notes, func(n string) bool { return strings.Contains(n, "at s1: the source starts in mid-stream") }) {
		t.Errorf("got %q", notes)
	}
}

func TestRerouteOverUnknownLinksIsOnlyUnknown(t *testing.T) {
	d := ring(t)
	d.topology = network.Topology{Hosts: []network.Host{{Name: "h2", At: network.Endpoint{Node: "s2", Port: "1"}, IP: netip.MustParsePrefix("192.0.2.2/24")}}}
	d.play("s1 add ip,nw_dst=192.0.2.2,actions=3\nwait\ns1 add ip,nw_dst=192.0.2.2,actions=2")
	if f := d.only(KindUnknown); !strings.Contains(f.Reason, "--topology") {
		t.Errorf("got %+v", f)
	}
}
