package debugger

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/frame"
	"github.com/med/med/internal/ofctl"
	"github.com/med/med/internal/openflow"
	"github.com/med/med/internal/routing"
	"github.com/med/med/network"
	"github.com/med/med/replay"
	"github.com/med/med/traces"
)

// A dialogue is a controller's channels, with an event each millisecond. An event's xid is its id.
type dialogue struct {
	t        *testing.T
	events   []traces.Event
	now      time.Time
	requests map[string][]func() // the answers that each switch owes
	topology network.Topology
}

func (d *dialogue) Events(after uint64) iter.Seq2[traces.Event, error] {
	return func(yield func(traces.Event, error) bool) {
		for _, e := range d.events[after:] {
			if !yield(e, nil) {
				return
			}
		}
	}
}

func (d *dialogue) check(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

func (d *dialogue) emit(node string, kind traces.Kind, xid uint32, body any) uint32 {
	id := uint64(len(d.events) + 1)
	if xid == 0 {
		xid = uint32(id)
	}
	data, err := openflow.Encode(openflow.Message{Version: openflow.V14, XID: xid, Body: body})
	d.check(err)
	d.now = d.now.Add(time.Millisecond)
	d.events = append(d.events, traces.Event{ID: id, Time: d.now, Node: node, Conn: 1, Kind: kind, Data: data})
	return xid
}

func (d *dialogue) ask(node string, request, reply any) {
	xid := d.emit(node, traces.ToSwitch, 0, request)
	d.requests[node] = append(d.requests[node], func() { d.emit(node, traces.FromSwitch, xid, reply) })
}

func (d *dialogue) frame(text string) []byte {
	packet, err := ofctl.ParsePacket(text)
	d.check(err)
	data, err := frame.Build(&packet.Header, nil)
	d.check(err)
	return data
}

// play adds the events of a script. A line is "wait", or a switch and an update or one of the words below.
func (d *dialogue) play(script string) {
	for line := range strings.Lines(strings.TrimSpace(script)) {
		node, text := ofctl.CutWord(strings.TrimSpace(line))
		if node == "wait" {
			d.now = d.now.Add(time.Second)
			continue
		}
		if _, known := d.requests[node]; !known {
			d.requests[node] = nil
			d.emit(node, traces.FromSwitch, 0, &openflow.Hello{})
		}
		switch word, rest := ofctl.CutWord(text); word {
		case "hello":
		case "barrier":
			d.ask(node, &openflow.BarrierRequest{}, &openflow.BarrierReply{})
		case "echo":
			d.ask(node, &openflow.EchoRequest{}, &openflow.EchoReply{})
		case "commit":
			d.ask(node, &openflow.BundleControl{Op: openflow.BundleCommit}, &openflow.BundleControl{Op: openflow.BundleCommit + 1})
		case "reply":
			d.requests[node][0]()
			d.requests[node] = d.requests[node][1:]
		case "packet_in":
			d.emit(node, traces.FromSwitch, 0, &openflow.PacketIn{BufferID: 7, InPort: 1, Data: d.frame(rest)})
		case "packet_out":
			out := &openflow.PacketOut{BufferID: 7, InPort: 1, Actions: []flow.Action{flow.Output{Port: 2}}}
			if rest != "" {
				out.BufferID, out.Data = flow.NoBuffer, d.frame(rest)
			}
			d.emit(node, traces.ToSwitch, 0, out)
		case "bundle":
			update, err := ofctl.ParseUpdate(rest, nil)
			d.check(err)
			d.emit(node, traces.ToSwitch, 0, &openflow.BundleAdd{Message: openflow.Message{Body: update}})
		default:
			update, err := ofctl.ParseUpdate(text, nil)
			d.check(err)
			d.emit(node, traces.ToSwitch, 0, update)
		}
	}
}

func newDialogue(t *testing.T) *dialogue {
	return &dialogue{t: t, now: time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC), requests: map[string][]func(){}}
}

func (d *dialogue) link(a string, portA uint32, b string, portB uint32) {
	d.topology.Links = append(d.topology.Links, network.Link{{Node: a, Port: fmt.Sprint(portA)}, {Node: b, Port: fmt.Sprint(portB)}})
}

func (d *dialogue) open() *replay.Recording {
	recording, err := replay.Open(d.t.Context(), d, d.topology)
	d.check(err)
	return recording
}

// triangle returns switches A, B and C. Packets for 192.0.2.2 go from A to B, and leave there.
func triangle(t *testing.T, script string) *replay.Recording {
	script = "A hello\nB hello\nC hello\nA add TO,actions=2\nB add TO,actions=1\nwait\n" + strings.TrimSpace(script)
	d := newDialogue(t)
	d.link("A", 2, "B", 2)
	d.link("A", 3, "C", 3)
	d.link("C", 2, "B", 3)
	d.play(strings.NewReplacer("TO", "ip,nw_dst=192.0.2.2", "NEW", "ip,nw_dst=192.0.2.9", "; ", "\n").Replace(script))
	return d.open()
}

func TestRacesFollowWhatMustHaveHappenedBefore(t *testing.T) {
	const prepare, move = "C add TO,actions=2; ", "A add TO,actions=3"
	const rules, packet = "A add NEW,actions=2; B add NEW,actions=1; ", "A packet_out NEW"
	for _, test := range []struct {
		name, script string
		Ordering
		want, fix string
	}{
		{name: "no barrier", script: prepare + move, want: "blackhole [C] after A", fix: "wait for the reply to a barrier after @6 (C), before sending @7 (A)"},
		{name: "barrier not awaited", script: prepare + "C barrier; " + move + "; C reply", want: "blackhole [C] after A"},
		{name: "barrier awaited", script: prepare + "C barrier; C reply; " + move},
		{name: "barrier to the wrong switch", script: prepare + "A barrier; A reply; " + move, want: "blackhole [C] after A"},
		{name: "reply to an earlier barrier", script: "C barrier; " + prepare + "C reply; " + move, want: "blackhole [C] after A"},
		{name: "reply to another request", script: prepare + "C echo; C reply; " + move},
		{name: "which proves nothing if it reorders", script: prepare + "C echo; C reply; " + move, Ordering: Ordering{Reorder: true}, want: "blackhole [C] after A"},
		{name: "settled", script: prepare + "wait; " + move},
		{name: "slow to settle", script: prepare + "wait; " + move, Ordering: Ordering{Settle: 2 * time.Second}, want: "blackhole [C] after A"},
		{name: "sent in the harmful order", script: move + "; C add TO,actions=2", want: "blackhole [C] after A, happened", fix: "send @7 (C) first"},
		{name: "a bundle is pending from its commit", script: "C bundle add TO,actions=2; wait; C commit; " + move, want: "blackhole [C] after A"},
		{name: "until its reply", script: "C bundle add TO,actions=2; C commit; C reply; " + move, Ordering: Ordering{Reorder: true}},
		{name: "a bundle applies at once", script: "A bundle delete TO; A bundle add TO,actions=2; A commit", Ordering: Ordering{Reorder: true}},
		{name: "break before make", script: "A delete TO; A add TO,actions=2", want: "blackhole [A] after A, happened", fix: "one bundle"},
		{name: "one switch keeps its order", script: "A add priority=1,TO,actions=2; A delete_strict TO"},
		{name: "unless it reorders", script: "A add priority=1,TO,actions=2; A delete_strict TO", Ordering: Ordering{Reorder: true}, want: "blackhole [A] after A"},
		{name: "but not past a barrier", script: "A add priority=1,TO,actions=2; A barrier; A delete_strict TO", Ordering: Ordering{Reorder: true}},
		{name: "a group", script: prepare + "A group add group_id=1,type=indirect,bucket=output:3; A add TO,actions=group:1", want: "blackhole [C] after A A"},
		{name: "a new path harms nothing", script: rules + "C add NEW,actions=2"},
		{name: "but moving it does", script: rules + "A barrier; B barrier; C add NEW,actions=2; A add NEW,actions=3; A reply; B reply", want: "blackhole [C] after A"},
		{name: "packet-out before its rule", script: rules + packet, want: "blackhole [B] after A A", fix: "after @7 (B), before sending @8 (A)"},
		{name: "packet-out after the barrier", script: rules + "B barrier; B reply; " + packet},
		{name: "packet-out sent first", script: packet + "; B add NEW,actions=1", want: "blackhole [B] after A, happened", fix: "send @7 (B) first"},
		{name: "buffered packet-out", script: "A packet_in NEW; " + rules + "A packet_out", want: "blackhole [B] after A A"},
		{name: "packet-out that comes back", script: "B add priority=0,actions=controller; wait; " + rules + packet, want: "blackhole [B] after A A"},
		{name: "hop by hop", script: "B add priority=0,actions=controller; wait; " + packet + "; B packet_in NEW; B add NEW,actions=1"},
	} {
		t.Run(test.name, func(t *testing.T) {
			recording := triangle(t, test.script)
			report, err := Races(t.Context(), recording, RaceOptions{Ordering: test.Ordering})
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, f := range report.Findings {
				text := fmt.Sprint(f.Kind, " ", f.Nodes, " after")
				for _, m := range f.Order {
					text += " " + m.Node
				}
				if got = append(got, text+map[bool]string{true: ", happened"}[f.Happened]); !strings.Contains(f.Fix, test.fix) {
					t.Errorf("the fix is %q, want %q", f.Fix, test.fix)
				}
				state, err := witnessState(t, recording, f.Witness, test.Ordering)
				if err != nil {
					t.Fatal(err)
				}
				if paths, err := Trace(state, f.Witness.Node, f.Witness.Packet); err != nil || !strings.HasSuffix(f.Reason, paths.Paths[0].Reason) {
					t.Errorf("the witness goes %+v (%v), and not as in %q", paths, err, f.Reason)
				}
			}
			if strings.Join(got, "; ") != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func witnessState(t *testing.T, recording *replay.Recording, w Witness, o Ordering) (*replay.State, error) {
	at, err := recording.ParseTime(w.At)
	if err != nil || w.Order == "" {
		return recording.At(t.Context(), at)
	}
	return InOrder(t.Context(), recording, at, w.Order, o)
}

func TestRouteChangesOnDifferentRoutersMakeAMicroLoop(t *testing.T) {
	for _, test := range []struct {
		gap  time.Duration
		want string
	}{{time.Millisecond, "loop [r1 r2] hold @5 (r1) back until @4 (r2) has taken effect"}, {time.Second, ""}} {
		d := newDialogue(t)
		tell := func(node string, kind traces.Kind, after time.Duration, value any) {
			data, err := json.Marshal(value)
			d.check(err)
			d.now = d.now.Add(after)
			d.events = append(d.events, traces.Event{ID: uint64(len(d.events) + 1), Time: d.now, Node: node, Kind: kind, Data: data})
		}
		route := func(link string) routing.Route {
			return routing.Route{Table: routing.TableMain, Dst: netip.MustParsePrefix("198.51.100.0/24"), Hops: []routing.Hop{{Link: link, Via: netip.MustParseAddr("fe80::1")}}}
		}
		d.link("r1", 2, "r2", 1)
		d.link("r1", 3, "r3", 1)
		d.link("r2", 3, "r3", 2)
		for i, link := range []string{"3", "1", "lan"} {
			tell(fmt.Sprint("r", i+1), traces.RouterDump, 0, routing.Dump{Routes: []routing.Route{route(link)}})
		}
		tell("r2", traces.RouterUpdate, time.Second, []routing.Update{{Op: routing.Replace, Route: new(route("3"))}})
		tell("r1", traces.RouterUpdate, test.gap, []routing.Update{{Op: routing.Replace, Route: new(route("2"))}})
		report, err := Races(t.Context(), d.open(), RaceOptions{})
		d.check(err)
		got := ""
		for _, f := range report.Findings {
			got += fmt.Sprint(f.Kind, " ", f.Nodes, " ", f.Fix)
		}
		if got != test.want {
			t.Errorf("%s apart: got %q, want %q", test.gap, got, test.want)
		}
	}
}

func TestPossibleStatesAreDistinct(t *testing.T) {
	for _, test := range []struct {
		script  string
		reorder bool
		want    int
	}{
		{"A echo", false, 1},
		{"C add TO,actions=2; A add TO,actions=3", false, 4},
		{"C add TO,actions=2; C add NEW,actions=2; A add TO,actions=2", false, 3},
		{"C add TO,actions=2; C add NEW,actions=2", true, 4},
		{"C add TO,actions=2; C barrier; C add NEW,actions=2", true, 3},
		{"C add TO,actions=2; C add TO,actions=3; C delete TO", true, 3},
	} {
		recording, o := triangle(t, test.script), Ordering{Reorder: test.reorder}
		possible, err := PossibleAt(t.Context(), recording, replay.Moment{}, o)
		if err != nil {
			t.Fatal(err)
		}
		seen := map[string]bool{}
		for order := range possible.Orders() {
			state, err := InOrder(t.Context(), recording, replay.Moment{}, order, o)
			if err != nil {
				t.Fatal(err)
			}
			a, _, _ := state.Rules("A")
			c, _, _ := state.Rules("C")
			text := ""
			for _, rule := range append(a, c...) {
				text += rule.Text
			}
			seen[text] = true
		}
		if possible.Count.Int64() != int64(test.want) || len(seen) != test.want {
			t.Errorf("%s: %s states of which %d differ, want %d", test.script, possible.Count, len(seen), test.want)
		}
	}
}

func TestWhatIsOverTheBudgetIsUnknown(t *testing.T) {
	report, err := Races(t.Context(), triangle(t, "C add TO,actions=2; A add TO,actions=3"), RaceOptions{Budget: 1})
	if err != nil || len(report.Findings) != 1 {
		t.Fatal(report, err)
	}
	if f := report.Findings[0]; f.Kind != KindUnknown || fmt.Sprint(f.Destinations) != "[192.0.2.2/32]" {
		t.Errorf("got %+v, want an unknown finding for the packets of the updates", f)
	}
}

func TestRacesOfARecordingAreThoseOfTryingEveryOrderAtEveryTime(t *testing.T) {
	races := 0
	seeds(t, 120, func(s *sandbox) {
		updates, d := s.program(7), newDialogue(s.t)
		for _, node := range s.net.Nodes {
			dump := node.Dump()
			d.play(node.Name + " hello")
			d.emit(node.Name, traces.FromSwitch, d.emit(node.Name, traces.ToSwitch, 0, &openflow.PortDescRequest{Port: flow.PortAny}), &openflow.PortDescReply{Ports: dump.Ports})
			for port, wire := range node.Wires {
				d.link(node.Name, port, wire.Peers[0].Node.Name, wire.Peers[0].Port)
			}
		}
		for _, node := range s.net.Nodes {
			for _, group := range node.Dump().Groups {
				d.emit(node.Name, traces.ToSwitch, 0, &flow.GroupMod{Group: group})
			}
			for _, rule := range node.Dump().Rules {
				d.play(node.Name + " add " + ofctl.FormatRule(&rule.Rule))
			}
		}
		d.play("wait\ns0 echo")
		options := RaceOptions{Options: Options{Since: replay.Moment{Time: d.now}}}

		// Every message settles at a time of its own, so each run of the oldest is done at some time.
		want := map[harm]bool{}
		var done, pending []string
		settle := func(which func(line string) bool, singly bool) {
			for s.passingHarms(want, done, pending, false); slices.ContainsFunc(pending, which); {
				i := slices.IndexFunc(pending, which)
				if done, pending = append(done, pending[i]), slices.Delete(pending, i, i+1); singly {
					s.passingHarms(want, done, pending, false)
				}
			}
		}
		for _, line := range append(updates, "") {
			if node := s.net.Nodes[s.IntN(len(s.net.Nodes))].Name; line == "" || s.IntN(8) == 0 {
				d.play("wait")
				settle(func(string) bool { return true }, true)
			} else if s.IntN(3) == 0 {
				d.emit(node, traces.FromSwitch, d.emit(node, traces.ToSwitch, 0, &openflow.BarrierRequest{}), &openflow.BarrierReply{})
				settle(func(line string) bool { return strings.HasPrefix(line, node) }, false)
			}
			d.play(line)
			s.log = append(s.log, fmt.Sprint("pending: ", len(pending), ", then ", line))
			pending = append(pending, line)
		}
		recording := d.open()
		maps.Copy(want, harmsOf(s.must(Check(s.t.Context(), recording, options.Options))))
		maps.DeleteFunc(want, func(h harm, _ bool) bool { return h.kind == KindPolicy })
		report := s.must(Races(s.t.Context(), recording, options))
		if got := harmsOf(report); !maps.Equal(got, want) {
			s.t.Fatalf("got  %v\nwant %v", got, want)
		}
		for _, f := range report.Findings {
			if !f.Happened {
				races++
				if state, err := witnessState(s.t, recording, f.Witness, Ordering{}); !s.witnessed(f, state, err) {
					s.t.Errorf("the witness of %+v does not show it", f)
				}
			}
		}
	})
	if races < 5 {
		t.Errorf("the seeds give only %d races", races)
	}
}
