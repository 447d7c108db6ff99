package playback

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

func (s *script) last() *store.Event { return &s.events[len(s.events)-1] }

// report has a flow monitor, on a connection of its own, tell of a change.
func (s *script) report(conn uint32, event openflow.FlowEvent) {
	const rule = "priority=5,ip,actions=drop"
	s.hear(&openflow.FlowMonitorReply{Updates: []openflow.FlowUpdate{{Event: event, Rule: must(ofctl.ParseRule(rule, nil))}}})
	s.last().Conn, s.now = conn, s.now+time.Millisecond
}

func TestSwitchThatIsSeenTwiceIsPlayedOnce(t *testing.T) {
	const rule = "priority=5,ip,actions=drop"
	s := newScript("s1")
	for _, conn := range []uint32{2, 3} {
		s.json(store.Connect, payload.Connect{Observer: true})
		s.last().Conn = conn
	}
	s.send("add " + rule)
	s.send("delete ip")
	s.report(2, openflow.FlowAdded)
	s.want(t, "")
	s.report(2, openflow.FlowDeleted)
	s.report(2, openflow.FlowAdded) // by somebody else
	s.want(t, "5")
	s.report(3, openflow.FlowAdded)
	s.report(3, openflow.FlowDeleted)
	s.want(t, "5")
}

func TestDelayedNodeIsUnknownUntilItResumes(t *testing.T) {
	s := newScript("s1", "s2")
	s.on("").json(store.Gap, payload.Gap{Delayed: true, Nodes: []string{"s1"}})
	s.on("s2").want(t, "")
	s.on("s1").json(store.SwitchDump, payload.SwitchDump{Flows: []string{"priority=5,actions=drop"}})
	s.send("add priority=4,actions=drop")
	s.last().Late = time.Minute
	s.want(t, "unknown 5 4")
	resume := func() { s.on("").json(store.Notice, payload.Notice{What: payload.Resumed, Nodes: []string{"s1"}}) }
	resume()
	s.on("s1").want(t, "5 4")
	if notes := strings.Join(s.open(t).Notes(), "\n"); !strings.Contains(notes, "in doubt from @5") {
		t.Errorf("the notes are %q", notes)
	}
	s.json(store.Gap, payload.Gap{Delayed: true})
	s.json(store.Gap, payload.Gap{Reason: "lost for good"})
	resume()
	s.on("s1").want(t, "unknown 5 4")
}

func TestOpeningKeepsTheBeginningsOfFindings(t *testing.T) {
	s := newScript("s1", "s2")
	s.on("s1")
	for _, update := range []string{"add priority=1,actions=drop", "add priority=2,actions=drop", "add priority=3,actions=drop", "add priority=4,actions=drop"} {
		s.now += time.Minute
		s.send(update)
	}
	s.on("s2").json(store.SwitchDump, payload.SwitchDump{Gone: true})
	s.now += time.Minute
	events, through, err := s.open(t).Opening(t.Context(), Moment{Time: epoch.Add(s.now)}, []time.Time{epoch.Add(2 * time.Minute)})
	if err != nil || through != s.last().ID {
		t.Fatalf("through %d: %v", through, err)
	}
	for i := range events {
		events[i].ID = uint64(i + 1)
	}
	cut := &script{events: events, node: "s1"}
	for at, want := range map[time.Duration]string{2*time.Minute - 1: "1", 2 * time.Minute: "2 1", s.now: "4 3 2 1"} {
		cut.now = at
		cut.want(t, want)
	}
	if r := cut.open(t); !r.Start.Equal(epoch.Add(s.now)) || r.Counts["flow_mod"] != 1 || len(must(r.At(t.Context(), Moment{})).Nodes()) != 1 {
		t.Errorf("%+v", r.Summary)
	}
}

func TestNeighboursOfEachOtherAreLinked(t *testing.T) {
	s := &script{}
	router := func(name, mac string, neighbours ...string) {
		d := routing.Dump{Links: []routing.Link{{Name: "eth0", MAC: "02:00:00:00:00:" + mac}}}
		for _, n := range neighbours {
			d.Neighbours = append(d.Neighbours, routing.Neighbour{Link: "eth0", MAC: "02:00:00:00:00:" + n})
		}
		s.on(name).json(store.RouterDump, d)
	}
	router("r1", "01", "02", "03")
	router("r2", "02", "01")
	router("r3", "03")
	router("r4", "04")
	lldp := []byte{1, 0x80, 0xc2, 0, 0, 0x0e, 2, 0, 0, 0, 0, 3, 0x88, 0xcc, 0, 0}
	s.json(store.Sample, payload.Sample{InPort: "eth0", Frame: lldp})
	if got := string(must(json.Marshal(s.open(t).Topology().Links))); got != `[["r1:eth0","r2:eth0"],["r3:eth0","r4:eth0"]]` {
		t.Errorf("the links are %s", got)
	}
}

func TestPatchPortsWithLongNamesAreLinked(t *testing.T) {
	s := &script{}
	for _, ends := range [][2]string{{"int", "ex"}, {"ex", "int"}} {
		name := "patch-" + ends[0] + "-to-the-other-bridge"
		s.on(ends[0]).json(store.SwitchDump, payload.SwitchDump{
			Ports:      []flow.Port{{Number: 7, Name: name[:15]}},
			Interfaces: []payload.Interface{{Name: name, Type: "patch", Options: map[string]string{"peer": "patch-" + ends[1] + "-to-the-other-bridge"}}},
		})
	}
	if got := string(must(json.Marshal(s.open(t).Topology().Links))); got != `[["ex:7","int:7"]]` {
		t.Errorf("the links are %s", got)
	}
}

func TestIPv6ReplacesTheFirstRouteOfItsKind(t *testing.T) {
	s := (&script{}).on("r1")
	s.json(store.RouterDump, routing.Dump{Routes: []routing.Route{}})
	for _, u := range []struct {
		op  routing.Op
		hop routing.Hop
	}{
		{routing.Append, routing.Hop{Link: "d0"}},
		{routing.Append, routing.Hop{Link: "d1", Via: netip.MustParseAddr("2001:db8:1::2")}},
		{routing.Replace, routing.Hop{Link: "d2", Via: netip.MustParseAddr("2001:db8:2::2")}},
	} {
		s.json(store.RouterUpdate, []routing.Update{{Op: u.op, Route: &routing.Route{Table: 254, Dst: netip.MustParsePrefix("2001:db8:a::/64"), Hops: []routing.Hop{u.hop}}}})
	}
	if routes := s.network(t).Nodes[0].Router.Routes(); len(routes) != 2 || routes[0].Hops[0].Link != "d0" || routes[1].Hops[0].Link != "d2" {
		t.Errorf("the routes are %+v", routes)
	}
}

func TestSwitchThatShowsOlderRulesWasNotEmpty(t *testing.T) {
	old := openflow.FlowStats{Rule: must(ofctl.ParseRule("priority=7,actions=drop", nil)), Duration: time.Hour}
	for want, evidence := range map[string]any{
		"unknown": &openflow.FlowRemoved{FlowStats: old}, "unknown ": &openflow.PacketIn{Reason: openflow.PacketInAction},
		"": &openflow.PacketIn{Reason: openflow.PacketInMiss}, " ": &openflow.FlowRemoved{FlowStats: openflow.FlowStats{Rule: old.Rule}},
	} {
		s := newScript("s1")
		s.want(t, "")
		s.now += time.Second
		s.hear(evidence)
		s.want(t, want)
		s.now = 0
		s.want(t, want)
		s.now += 2 * time.Second
		s.send("delete")
		s.want(t, "")
	}
}
