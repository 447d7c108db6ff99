package ordering

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/dialogue"
)

func rulesTouched(changes []model.Change) (matches []flow.Match) {
	for _, c := range changes {
		match, _ := matchOf(objectOf(c))
		matches = append(matches, match)
	}
	return matches
}

func twoSwitches() *model.Network {
	net := model.NewNetwork()
	net.AddSwitch("a", 1)
	net.AddSwitch("b", 2)
	return net
}

// randomMessage returns a flow-mod among few enough rules that many concern the same.
func randomMessage(t *testing.T, random *rand.Rand, node *model.Node, seq int) *Message {
	verb := []string{"add", "add", "add", "modify", "modify_strict", "delete", "delete_strict"}[random.IntN(7)]
	text := fmt.Sprintf("%s priority=%d,ip,nw_dst=%s", verb, random.IntN(2), []string{"10.0.0.0/8", "10.1.0.0/16", "10.2.0.0/16"}[random.IntN(3)])
	if !strings.HasPrefix(verb, "delete") {
		text += fmt.Sprint(",actions=output:", 1+random.IntN(2))
	}
	update, err := ofctl.ParseUpdate(text, nil)
	if err != nil {
		t.Fatal(err)
	}
	return &Message{Node: node, Seq: seq, Updates: []flow.Update{update}, Written: node.Name + " " + text}
}

func contents(net *model.Network) string {
	var lines []string
	for _, n := range net.Nodes {
		for _, r := range n.Switch.Rules() {
			lines = append(lines, n.Name+" "+ofctl.FormatRule(&r.Rule))
		}
	}
	return strings.Join(lines, "\n")
}

// everyState tries each order of each subset that keeps to a precedence.
func everyState(net *model.Network, left []*Message, before Precedence, found map[string]bool) {
	found[contents(net)] = true
	for i, m := range left {
		if !slices.ContainsFunc(left[:i], func(earlier *Message) bool { return earlier.Node == m.Node && before(earlier, m) }) {
			changes, _ := m.Apply(net)
			everyState(net, slices.Concat(left[:i], left[i+1:]), before, found)
			model.Undo(changes)
		}
	}
}

func TestDistinctStatesAreThoseOfEveryOrder(t *testing.T) {
	for seed := range uint64(150) {
		random, net := rand.New(rand.NewPCG(seed, 0)), twoSwitches()
		for range 3 {
			_, _ = randomMessage(t, random, net.Nodes[random.IntN(2)], 0).Apply(net)
		}
		q, start, epoch := NewQueue(facts.New(net), seed%3 != 0, rulesTouched), net.Clone(), 0
		for seq := range 5 {
			m := randomMessage(t, random, net.Nodes[random.IntN(2)], seq)
			epoch += random.IntN(5) / 4
			m.Epoch = epoch
			m.Changes, _ = m.Apply(net)
			q.Add(m)
		}
		end, want, got := contents(net), map[string]bool{}, map[string]bool{}
		everyState(start, q.Pending(), q.Before, want)
		states := q.Distinct()
		for messages := range states.All() {
			replayed := start.Clone()
			for _, m := range messages {
				_, _ = m.Apply(replayed)
			}
			got[contents(replayed)] = true
		}
		if !maps.Equal(got, want) || states.Count().Int64() != int64(len(want)) || states.Partial {
			t.Fatalf("seed %d: %v have %d states; it counts %v and lists %d", seed, q.Pending(), len(want), states.Count(), len(got))
		}
		if contents(net) != end {
			t.Fatalf("seed %d: the network was not put back", seed)
		}
	}
}

func TestMessagesThatDoNotDependCommute(t *testing.T) {
	independent := 0
	for seed := range uint64(1000) {
		random, net := rand.New(rand.NewPCG(seed, 1)), twoSwitches()
		for range 4 {
			_, _ = randomMessage(t, random, net.Nodes[0], 0).Apply(net)
		}
		a, b := randomMessage(t, random, net.Nodes[0], 0), randomMessage(t, random, net.Nodes[0], 1)
		after := func(first, second *Message) string {
			net := net.Clone()
			_, _ = first.Apply(net)
			_, _ = second.Apply(net)
			return contents(net)
		}
		if listed := len(Dependencies([]*Message{a, b})[1]) > 0; listed != Depends(a, b) {
			t.Fatalf("seed %d: Dependencies and Depends differ on %q and %q", seed, a, b)
		} else if !listed {
			if independent++; after(a, b) != after(b, a) {
				t.Fatalf("seed %d: %q and %q do not commute", seed, a, b)
			}
		}
	}
	if independent < 300 {
		t.Errorf("only %d pairs were found independent", independent)
	}
}

func TestTrackerKeepsWhatIsNotKnownToHaveApplied(t *testing.T) {
	const sent = "a add ip,actions=1\nb add ip,actions=1\n" // events 3 and 4
	for _, c := range []struct {
		script  string
		reorder bool
		want    string
	}{
		{sent, false, "[3 4]"},
		{sent + "a barrier", false, "[3 4]"},
		{sent + "a barrier\na reply", false, "[4]"},
		{sent + "a barrier\na add arp,actions=1\na reply", false, "[4 6]"},
		{sent + "b echo\nb reply", false, "[3]"},
		{sent + "b echo\nb reply", true, "[3 4]"},
		{sent + "wait\na add arp,actions=1", false, "[5]"},
		{"a bundle add ip,actions=1", false, "[]"},
		{"a bundle add ip,actions=1\na commit", false, "[4]"},
	} {
		d := dialogue.New(t)
		d.Play("a hello\nb hello\n" + c.script)
		player := d.Open().Begin()
		tracker := Tracker{Queue: NewQueue(facts.New(player.Network), c.reorder, rulesTouched), Settle: time.Second / 2}
		for step, err := range player.Steps(t.Context(), playback.Moment{}) {
			d.Check(err)
			tracker.Take(step)
		}
		var events []uint64
		for _, m := range tracker.Pending() {
			events = append(events, m.Event)
		}
		if got := fmt.Sprint(events); got != c.want {
			t.Errorf("after %q (reorder: %v) %s are pending, want %s", c.script, c.reorder, got, c.want)
		}
	}
}

func TestEveryPacketOfAScopeIsInASliceWithItsMessages(t *testing.T) {
	random, net := rand.New(rand.NewPCG(1, 2)), twoSwitches()
	for _, n := range net.Nodes {
		update, _ := ofctl.ParseUpdate("add priority=0,ip,actions=output:1", nil)
		n.Accept(update, model.Origin{})
	}
	known := facts.New(net)
	q := NewQueue(known, false, rulesTouched)
	for seq := range 60 {
		length := 26 + random.IntN(7)
		text := fmt.Sprintf("add priority=%d,ip,nw_dst=10.0.0.%d/%d,actions=output:2", length, random.IntN(256)>>(32-length)<<(32-length), length)
		update, _ := ofctl.ParseUpdate(text, nil)
		m := &Message{Node: net.Nodes[seq%2], Seq: seq, Updates: []flow.Update{update}}
		m.Changes, _ = m.Apply(net)
		known.Learn(m.Changes)
		q.Add(m)
	}
	cuts := Cutter{Queue: q}.Cut(q.TakeUnchecked())
	for host := range 256 {
		packet, _ := ofctl.ParsePacket(fmt.Sprint("ip,nw_dst=10.0.0.", host))
		concerning := slices.DeleteFunc(q.Pending(), func(m *Message) bool {
			return m.quiet || !m.Updates[0].(*flow.FlowMod).Match.Holds(&packet.Header)
		})
		if !ordered(concerning, q.Before) && !slices.ContainsFunc(cuts, func(s *Slice) bool {
			return s.Scope.Holds(&packet.Header) && !slices.ContainsFunc(concerning, func(m *Message) bool { return !slices.Contains(s.Messages, m) })
		}) {
			t.Errorf("no slice has 10.0.0.%d with its %d messages", host, len(concerning))
		}
	}
	if len(cuts) < 4 {
		t.Errorf("there are only %d slices", len(cuts))
	}
}

func TestGroupsKeepTheirOrder(t *testing.T) {
	p := NewPartition(6)
	p.Join(4, 1)
	p.Join(5, 0)
	p.Join(2, 4)
	if got := fmt.Sprint(Groups(p, strings.Split("abcdef", ""))); got != "[[a f] [b c e] [d]]" {
		t.Errorf("got %s", got)
	}
}
