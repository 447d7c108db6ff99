package playback

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

func TestRefusedMessageNeverApplies(t *testing.T) {
	s := newScript("s1") // every message has xid 0, so only the quote tells them apart
	s.send("flow add priority=1,actions=drop")
	refused := s.send("flow add priority=2,actions=group:1")
	s.send("group add group_id=1,type=all,bucket=output:1")
	s.send("flow add priority=3,actions=group:1")
	s.refuse(refused)
	s.want(t, "3 1")
	s.send("group delete group_id=1")
	s.want(t, "1")
}

func TestBundleAppliesAtItsCommit(t *testing.T) {
	s := newScript("s1")
	add := func(line string) {
		s.send(&openflow.BundleAdd{ID: 1, Message: openflow.Message{Body: must(ofctl.ParseUpdate(line, nil))}})
	}
	add("flow add priority=1,actions=drop")
	add("flow add priority=2,actions=drop")
	s.want(t, "")
	s.send(&openflow.BundleControl{ID: 1, Op: openflow.BundleCommit})
	s.want(t, "2 1")
	s.xid++
	add("flow delete")
	s.refuse(s.send(&openflow.BundleControl{ID: 1, Op: openflow.BundleCommit}))
	s.want(t, "2 1")
	if count := s.open(t).Counts["flow_mod"]; count != 3 {
		t.Errorf("counted %d flow-mods, want 3", count)
	}
}

func TestTimeouts(t *testing.T) {
	s := newScript("s1")
	s.send("flow add priority=1,idle_timeout=30,send_flow_rem,actions=drop")
	idle := s.send("flow add priority=2,idle_timeout=30,actions=drop")
	hard := s.send("flow add priority=3,hard_timeout=5,actions=drop")
	s.now = time.Minute
	s.send(&openflow.EchoRequest{})
	s.want(t, "2? 1")
	var got []string
	for step := range s.open(t).Begin().Steps(t.Context(), Moment{}) {
		if step.Cause >= Expired {
			got = append(got, fmt.Sprint(step.Cause, step.Moment.Time.Sub(epoch), step.Origin.Event))
		}
	}
	if want := []string{fmt.Sprint(Expired, 5*time.Second, hard.ID), fmt.Sprint(Doubted, 30*time.Second, idle.ID)}; !slices.Equal(got, want) {
		t.Errorf("the steps were %q, want %q", got, want)
	}
}

func TestFlowRemovedSparesARuleAddedAgain(t *testing.T) {
	const rule = "priority=1,idle_timeout=5,send_flow_rem,actions=drop"
	removed := &openflow.FlowRemoved{FlowStats: openflow.FlowStats{Rule: must(ofctl.ParseRule(rule, nil)), Duration: 9 * time.Second}}
	s := newScript("s1")
	s.send("flow add " + rule)
	s.now += 9 * time.Second
	s.send("flow add " + rule)
	s.hear(removed)
	s.want(t, "1")
	s.now += 9 * time.Second
	s.hear(removed)
	s.want(t, "")
}

func TestLostControllerLeavesRulesInDoubt(t *testing.T) {
	s := newScript("s1")
	s.send("flow add priority=1,actions=drop")
	s.send("flow add priority=2,actions=drop")
	s.add(store.Disconnect, nil)
	s.now += 20 * time.Second
	s.want(t, "2? 1?")
	s.json(store.Connect, payload.Connect{})
	s.send("flow add priority=2,actions=drop")
	s.want(t, "2 1?")
	s.send(openflow.AllFlows())
	s.hear(flowReply(false, "priority=2,actions=drop"))
	s.want(t, "2")
}

func TestDumpEndsWhatIsUnknown(t *testing.T) {
	s := newScript().on("s1")
	s.send("flow add priority=1,actions=drop")
	s.want(t, "unknown 1")
	s.send(openflow.AllFlows())
	s.send("flow add priority=4,actions=drop") // these two are too late for the reply
	s.send("flow delete_strict priority=3")
	s.hear(flowReply(true, "priority=1,actions=drop", "priority=2,actions=drop"))
	last := s.hear(flowReply(false, "priority=3,actions=drop"))
	s.want(t, "4 2 1")
	if n := s.network(t).Nodes[0]; n.KnownFrom != last.ID || n.DescribeRules()[2].Event != 1 {
		t.Errorf("known from %d, want %d; rules %v", n.KnownFrom, last.ID, n.DescribeRules())
	}
	s.json(store.Gap, payload.Gap{Harmless: true})
	s.want(t, "4 2 1")
	s.json(store.Gap, payload.Gap{})
	s.want(t, "unknown 4 2 1")
	s.send("flow delete")
	s.want(t, "")
}

func TestFlowMonitorReplacesTimeouts(t *testing.T) {
	report := func(event openflow.FlowEvent, rule string) *openflow.FlowMonitorReply {
		return &openflow.FlowMonitorReply{Updates: []openflow.FlowUpdate{{Event: event, Rule: must(ofctl.ParseRule(rule, nil))}}}
	}
	s := newScript().on("s1")
	s.json(store.Connect, payload.Connect{Observer: true})
	s.xid = 1
	s.send(openflow.WatchAllFlows(1))
	s.hear(report(openflow.FlowInitial, "priority=1,hard_timeout=1,actions=drop"))
	s.xid, s.now = 0, time.Minute
	s.hear(&openflow.RequestForward{Message: openflow.Message{Version: openflow.V14, Body: must(ofctl.ParseUpdate("group add group_id=1,type=all", nil))}})
	s.hear(report(openflow.FlowAdded, "priority=2,actions=group:1"))
	s.want(t, "2 1")
	s.hear(report(openflow.FlowDeleted, "priority=1,actions=drop"))
	if s.want(t, "2"); s.network(t).Nodes[0].Switch.Groups[1] == nil {
		t.Error("the forwarded group is missing")
	}
}

func TestPacketShowsThatAPortWorks(t *testing.T) {
	s := newScript("s1")
	s.hear(&openflow.PortStatus{Port: flow.Port{Number: 1, State: flow.LinkDown}})
	for _, dead := range []bool{true, false} { // the first packet may have been queued
		if s.packetIn(1, "arp"); s.network(t).Nodes[0].Ports[1].Dead != dead {
			t.Errorf("at %v the port's death is not %t", s.now, dead)
		}
		s.now += time.Minute
	}
}

func TestLinkDownTakesItsRoutes(t *testing.T) {
	s := newScript().on("r1")
	s.json(store.RouterDump, routing.Dump{Links: []routing.Link{{Name: "eth1"}}, Routes: []routing.Route{
		{Table: routing.TableMain, Dst: netip.MustParsePrefix("198.51.100.0/24"), Hops: []routing.Hop{{Link: "eth1", Via: netip.MustParseAddr("192.0.2.2")}}},
	}})
	s.want(t, "24")
	for _, down := range []bool{true, false} {
		s.json(store.RouterUpdate, []routing.Update{{Op: routing.Replace, Link: &routing.Link{Name: "eth1", Down: down}}})
		s.want(t, "")
	}
}

func TestSnapshotIsOneStep(t *testing.T) {
	s := newScript()
	for _, rule := range []string{"actions=drop", "actions=output:1"} {
		s.on("s1").json(store.SwitchDump, payload.SwitchDump{Flows: []string{rule}})
		s.on("s2").json(store.SwitchDump, payload.SwitchDump{Flows: []string{"hard_timeout=1,actions=drop"}})
		s.now += time.Minute
	}
	var steps []Step
	for step := range s.open(t).Begin().Steps(t.Context(), Moment{}) {
		steps = append(steps, *step)
	}
	if len(steps) != 2 || len(steps[0].Compared) != 0 || len(steps[1].Compared) != 2 || len(steps[1].Changes) != 1 {
		t.Errorf("the steps were %+v", steps)
	}
}

func TestLinksAndHosts(t *testing.T) {
	const arp = "arp,dl_src=02:00:00:00:00:01,arp_spa=192.0.2.1"
	s := newScript("s1", "s2", "s3")
	s.on("s2").packetIn(1, arp) // over a link that is not yet known
	s.on("s1").packetIn(3, arp)
	s.packetIn(4, "ip,dl_src=02:00:00:00:00:02,nw_src=198.51.100.1,nw_ttl=60") // from behind a router
	s.on("s2").lldp(2)
	s.now += time.Minute
	s.on("s3").lldp(2) // the cable was moved
	if got := fmt.Sprint(s.open(t).Topology()); got != "{[[s1:2 s2:1] [s1:2 s3:1]] [{192.0.2.1 s1:3 192.0.2.1/32 02:00:00:00:00:01}]}" {
		t.Errorf("the topology is %s", got)
	}
	for now, want := range map[time.Duration]string{0: "[s2:1]", time.Minute: "[s3:1]"} {
		if s.now = now; fmt.Sprint(s.network(t).Nodes[0].Wires[2].Peers) != want {
			t.Errorf("at %v s1:2 does not lead to %s", now, want)
		}
	}
	s.on("s1").hear(&openflow.PortStatus{Port: flow.Port{Number: 3, Name: "eth3"}})
	given := network.Topology{Hosts: []network.Host{{Name: "h1", At: network.Endpoint{Node: "s1", Port: "eth3"}}}}
	if got := fmt.Sprint(must(Open(t.Context(), s, Options{Topology: given})).Topology().Hosts); got != "[{h1 s1:3 192.0.2.1/32 02:00:00:00:00:01}]" {
		t.Errorf("the named host is %s", got)
	}
	given.Hosts[0].At.Node = "s9"
	if _, err := Open(t.Context(), s, Options{Topology: given}); !errors.As(err, new(*TopologyError)) {
		t.Errorf("an unknown node gave %v", err)
	}
}

func TestVethBelongsToTheSwitchThatTakesIt(t *testing.T) {
	s := newScript()
	wire := func(links string) {
		s.on("").add(store.Wiring, []byte(`{"links": `+links+`}`))
		s.now += time.Millisecond
	}
	var interfaces []routing.Link
	for _, name := range []string{"own", "gw", "left", "right", "late", "spare"} {
		interfaces = append(interfaces, routing.Link{Name: name})
	}
	s.on("r").json(store.RouterDump, routing.Dump{Links: interfaces})
	wire(`[["r:own", "r:gw"], ["r:left", "r:right"], ["r:late", "r:spare"]]`)
	s.on("s1").json(store.SwitchDump, payload.SwitchDump{Ports: []flow.Port{{Number: 1, Name: "gw"}, {Number: 2, Name: "left"}, {Number: 3, Name: "late"}}})
	s.on("s2").json(store.SwitchDump, payload.SwitchDump{Ports: []flow.Port{{Number: 1, Name: "right"}}})
	wire(`[["r:own", "s1:1"], ["s1:2", "s2:1"]]`)
	s.now += time.Minute
	wire(`[["r:spare", "s1:3"]]`) // until now, that one was the router's
	if got := fmt.Sprint(s.open(t).Topology().Links); got != "[[r:late r:spare] [r:own s1:1] [r:spare s1:3] [s1:2 s2:1]]" {
		t.Errorf("the links are %s", got)
	}
}

func TestFollowingTakesBackALateRefusal(t *testing.T) {
	s := newScript("s1")
	s.send("flow add priority=1,actions=drop")
	refused := s.send("flow add priority=2,actions=group:1")
	r := s.open(t)
	p := must(r.Seek(t.Context(), Moment{}))
	s.refuse(refused)
	s.on("s2").lldp(2)
	if !must(r.Extend(t.Context())) || p.Advance(t.Context(), Moment{}) != nil {
		t.Fatal("the player did not go on")
	}
	if got, want := contentsOf(p, true), contentsOf(must(s.open(t).Seek(t.Context(), Moment{})), true); got != want || p.Network.Size() != 1 {
		t.Errorf("following gave\n%s\nwant\n%s", got, want)
	}
}

func TestParseTime(t *testing.T) {
	s := newScript("s1")
	s.now = 2 * time.Minute
	s.send(&openflow.EchoRequest{})
	r := s.open(t)
	for text, want := range map[string]time.Duration{
		"+12.5s": 12500 * time.Millisecond, "end-30s": 90 * time.Second, "END": 2 * time.Minute, "@2": 2 * time.Minute,
		"23:59:17.3": 17300 * time.Millisecond, "00:00:30": 90 * time.Second, "2026-01-03T01:00:00+01:00": time.Minute,
	} {
		if m, err := r.ParseTime(text); err != nil || m.Time.Sub(epoch) != want {
			t.Errorf("%s is %v, %v", text, m, err)
		}
	}
	for _, text := range []string{"", "12", "@0", "@3", "end30s", "+5", "25:00:00"} {
		if m, err := r.ParseTime(text); err == nil {
			t.Errorf("%q is %v, want an error", text, m)
		}
	}
}
