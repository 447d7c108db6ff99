package races

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/testkit/dialogue"
	"github.com/med/med/internal/testkit/randomnet"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
	"github.com/med/med/internal/verdict/trace"
)

// triangle returns switches A, B and C. Packets for 192.0.2.2 go from A to B, and leave there.
func triangle(t *testing.T, script string) *playback.Recording {
	script = "A hello\nB hello\nC hello\nA add TO,actions=2\nB add TO,actions=1\nwait\n" + strings.TrimSpace(script)
	d := dialogue.New(t)
	d.Link("A", 2, "B", 2)
	d.Link("A", 3, "C", 3)
	d.Link("C", 2, "B", 3)
	d.Play(strings.NewReplacer("TO", "ip,nw_dst=192.0.2.2", "NEW", "ip,nw_dst=192.0.2.9", "; ", "\n").Replace(script))
	return d.Open()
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
			report, err := Recording(t.Context(), recording, Options{Ordering: test.Ordering})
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
				if paths, err := trace.Packet(state, f.Witness.Node, f.Witness.Packet); err != nil || !strings.HasSuffix(f.Reason, paths.Paths[0].Reason) {
					t.Errorf("the witness goes %+v (%v), and not as in %q", paths, err, f.Reason)
				}
			}
			if strings.Join(got, "; ") != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func witnessState(t *testing.T, recording *playback.Recording, w verdict.Witness, o Ordering) (*playback.State, error) {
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
		d := dialogue.New(t)
		tell := func(node string, kind store.Kind, after time.Duration, value any) {
			data, err := json.Marshal(value)
			d.Check(err)
			d.Now = d.Now.Add(after)
			d.Log = append(d.Log, store.Event{ID: uint64(len(d.Log) + 1), Time: d.Now, Node: node, Kind: kind, Data: data})
		}
		route := func(link string) routing.Route {
			return routing.Route{Table: routing.TableMain, Dst: netip.MustParsePrefix("198.51.100.0/24"), Hops: []routing.Hop{{Link: link, Via: netip.MustParseAddr("fe80::1")}}}
		}
		d.Link("r1", 2, "r2", 1)
		d.Link("r1", 3, "r3", 1)
		d.Link("r2", 3, "r3", 2)
		for i, link := range []string{"3", "1", "lan"} {
			tell(fmt.Sprint("r", i+1), store.RouterDump, 0, routing.Dump{Routes: []routing.Route{route(link)}})
		}
		tell("r2", store.RouterUpdate, time.Second, []routing.Update{{Op: routing.Replace, Route: new(route("3"))}})
		tell("r1", store.RouterUpdate, test.gap, []routing.Update{{Op: routing.Replace, Route: new(route("2"))}})
		report, err := Recording(t.Context(), d.Open(), Options{})
		d.Check(err)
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
		possible, err := PossibleAt(t.Context(), recording, playback.Moment{}, o)
		if err != nil {
			t.Fatal(err)
		}
		seen := map[string]bool{}
		for order := range possible.Orders() {
			state, err := InOrder(t.Context(), recording, playback.Moment{}, order, o)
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
	report, err := Recording(t.Context(), triangle(t, "C add TO,actions=2; A add TO,actions=3"), Options{Budget: 1})
	if err != nil || len(report.Findings) != 1 {
		t.Fatal(report, err)
	}
	if f := report.Findings[0]; f.Kind != verdict.KindUnknown || fmt.Sprint(f.Destinations) != "[192.0.2.2/32]" {
		t.Errorf("got %+v, want an unknown finding for the packets of the updates", f)
	}
}

func TestRacesOfARecordingAreThoseOfTryingEveryOrderAtEveryTime(t *testing.T) {
	t.Run("by sets", func(t *testing.T) { testRacesOfARecording(t, manyNodes) })
	t.Run("by walks", func(t *testing.T) { testRacesOfARecording(t, 1) })
}

func testRacesOfARecording(t *testing.T, manyNodes int) {
	races := 0
	randomnet.Seeds(t, 120, func(n *randomnet.Network) {
		s := trial{Network: n}
		updates, d := s.program(7), dialogue.New(s.T)
		for _, node := range s.Net.Nodes {
			dump := node.Dump()
			d.Play(node.Name + " hello")
			d.Emit(node.Name, store.FromSwitch, d.Emit(node.Name, store.ToSwitch, 0, &openflow.PortDescRequest{Port: flow.PortAny}), &openflow.PortDescReply{Ports: dump.Ports})
			for port, wire := range node.Wires {
				d.Link(node.Name, port, wire.Peers[0].Node.Name, wire.Peers[0].Port)
			}
		}
		for _, node := range s.Net.Nodes {
			for _, group := range node.Dump().Groups {
				d.Emit(node.Name, store.ToSwitch, 0, &flow.GroupMod{Group: group})
			}
			for _, rule := range node.Dump().Rules {
				d.Play(node.Name + " add " + ofctl.FormatRule(&rule.Rule))
			}
		}
		d.Play("wait\ns0 echo")
		options := Options{Options: check.Options{Since: playback.Moment{Time: d.Now}}, manyNodes: manyNodes}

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
			if node := s.Net.Nodes[s.IntN(len(s.Net.Nodes))].Name; line == "" || s.IntN(8) == 0 {
				d.Play("wait")
				settle(func(string) bool { return true }, true)
			} else if s.IntN(3) == 0 {
				d.Emit(node, store.FromSwitch, d.Emit(node, store.ToSwitch, 0, &openflow.BarrierRequest{}), &openflow.BarrierReply{})
				settle(func(line string) bool { return strings.HasPrefix(line, node) }, false)
			}
			d.Play(line)
			s.Log = append(s.Log, fmt.Sprint("pending: ", len(pending), ", then ", line))
			pending = append(pending, line)
		}
		recording := d.Open()
		maps.Copy(want, harmsOf(s.must(check.Recording(s.T.Context(), recording, options.Options))))
		maps.DeleteFunc(want, func(h harm, _ bool) bool { return h.kind == verdict.KindPolicy })
		report := s.must(Recording(s.T.Context(), recording, options))
		if got := harmsOf(report); !maps.Equal(got, want) {
			s.T.Fatalf("got  %v\nwant %v", got, want)
		}
		for _, f := range report.Findings {
			if !f.Happened {
				races++
				if state, err := witnessState(s.T, recording, f.Witness, Ordering{}); !s.witnessed(f, state, err) {
					s.T.Errorf("the witness of %+v does not show it", f)
				}
			}
		}
	})
	if races < 5 {
		t.Errorf("the seeds give only %d races", races)
	}
}
