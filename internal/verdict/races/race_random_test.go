package races

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/randomnet"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
	"github.com/med/med/internal/verdict/policy"
	"github.com/med/med/internal/verdict/trace"
)

// A trial is a random network to try changes on.
type trial struct {
	*randomnet.Network
	// blocked holds the packets that the whole change is meant to drop.
	blocked map[patient]bool
}

// The rules of these tests tell only four destinations apart.
const destinations = 4

var addressed = randomnet.Specimens()[:destinations]

func (s trial) route() string {
	match := s.OneOf("priority=5,ip,nw_dst=10.0.0.0/31", "priority=9,ip,nw_dst=10.0.0.1", "priority=9,ip,nw_dst=10.0.0.1",
		"priority=9,ip,nw_dst=10.0.0.2", "priority=12,ip,in_port=2,nw_dst=10.0.0.1", "priority=2,ip,nw_dst=10.0.0.0/30")
	output := func() string { return fmt.Sprint("output:", 1+s.IntN(randomnet.Ports)) }
	actions := []string{output(), output(), output(), output(), "in_port", "group:3"}
	if s.Choices {
		actions = append(actions, "group:1")
	} else {
		actions = append(actions, output()+",output:2", "drop")
	}
	return match + ",actions=" + s.OneOf(actions...)
}

// update returns a random line of a change file.
func (s trial) update() string {
	node, rule := s.Net.Nodes[s.IntN(len(s.Net.Nodes))].Name, s.route()
	match, _, _ := strings.Cut(rule, ",actions")
	switch s.IntN(14) {
	case 0, 1:
		return node + " delete_strict " + match
	case 2:
		return node + " modify_strict " + rule
	case 3:
		return node + " modify ip,nw_dst=10.0.0.0/31,actions=" + s.OneOf("output:1", "output:3")
	case 4:
		return fmt.Sprintf("%s group modify group_id=3,type=ff,bucket=watch_port:%[2]d,output:%[2]d", node, 1+s.IntN(randomnet.Ports))
	}
	return node + " add " + rule
}

// program gives each switch some rules, and returns random lines to change them.
func (s trial) program(lines int) (updates []string) {
	s.Copies = !s.Choices
	for _, node := range s.Net.Nodes {
		for range 4 {
			s.Apply(node, "add "+s.route())
		}
	}
	for range lines {
		updates = append(updates, s.update())
	}
	s.Log = append(s.Log, "the change:\n"+strings.Join(updates, "\n"))
	return updates
}

func (s trial) read(lines []string) *Change {
	state := (&playback.Recording{}).StateOf(s.Net, playback.Moment{})
	c, err := parseChange(state, textfile.FromString("change", strings.Join(lines, "\n")))
	if err != nil {
		s.T.Fatal(err)
	}
	return c
}

// A harm is one kind of finding for one destination.
type harm struct {
	kind        verdict.Kind
	destination int
}

// A health says of each packet and entry in one state what is wrong with it, and what is well.
type health struct{ bad, well, dropped map[patient]bool }

type patient struct {
	harm
	entry string
}

// sandboxPolicy is what diagnose tests by the paths.
const sandboxPolicy = `- isolate: {from: "s0:1", to: "s1:1", packets: "ip,nw_dst=10.0.0.1"}`

func (s trial) diagnose(net *model.Network) health {
	h := health{map[patient]bool{}, map[patient]bool{}, map[patient]bool{}}
	engine := engine.New(facts.New(net))
	for _, entry := range engine.Entries() {
		for i, p := range addressed {
			v, name := s.Judge(engine, entry, &p), entry.String()
			loop, loss, policy := patient{harm{verdict.KindLoop, i}, name}, patient{harm{verdict.KindBlackhole, i}, name}, patient{harm{verdict.KindPolicy, i}, name}
			h.bad[loop], h.well[loop], h.bad[loss], h.well[loss] = v.Loops, !v.Loops, v.Discarded && !s.blocked[loss], v.Arrives
			h.dropped[loss] = v.Discarded && !v.Lost
			h.bad[policy] = i == 1 && name == "s0:1" && v.Fates[graph.Fate{Outcome: step.Delivered, Node: "s1", Port: "1"}]
			h.well[policy] = !h.bad[policy]
		}
	}
	return h
}

// after returns the health of the network once some lines have applied.
func (s trial) after(lines []string) health {
	net := s.Net.Clone()
	for _, line := range lines {
		name, text, _ := strings.Cut(line, " ")
		node, _ := net.Node(name)
		update, err := ofctl.ParseUpdate(text, nil)
		if err != nil {
			s.T.Fatal(err)
		}
		_, _ = node.Apply(update, model.Origin{})
	}
	return s.diagnose(net)
}

// everyOrder returns each way that some of the lines can have applied, one node after another.
func everyOrder(lines []string, reorder bool) [][]string {
	byNode := map[string][]string{}
	for _, line := range lines {
		node, _, _ := strings.Cut(line, " ")
		byNode[node] = append(byNode[node], line)
	}
	orders := [][]string{nil}
	for _, own := range byNode {
		var longer [][]string
		var extend func(order, left []string)
		extend = func(order, left []string) {
			longer = append(longer, order)
			for i := 0; i < len(left) && (i == 0 || reorder); i++ {
				extend(append(slices.Clip(order), left[i]), slices.Delete(slices.Clone(left), i, i+1))
			}
		}
		for _, order := range orders {
			extend(order, own)
		}
		orders = longer
	}
	return orders
}

// passingHarms adds what goes wrong in some order of the pending lines, and neither before nor after them.
func (s trial) passingHarms(harms map[harm]bool, done, pending []string, reorder bool) {
	first, last := s.after(done), s.after(slices.Concat(done, pending))
	for _, order := range everyOrder(pending, reorder) {
		for p, bad := range s.after(slices.Concat(done, order)).bad {
			if bad && first.well[p] && !last.bad[p] {
				harms[p.harm] = true
			}
		}
	}
}

func harmsOf(report verdict.Report) map[harm]bool {
	harms := map[harm]bool{}
	for _, f := range report.Findings {
		for i := range destinations {
			if slices.ContainsFunc(f.Destinations, func(p netip.Prefix) bool { return p.Contains(netip.AddrFrom4([4]byte{10, 0, 0, byte(i)})) }) {
				harms[harm{f.Kind, i}] = true
			}
		}
	}
	return harms
}

func (s trial) raceOptions() Options {
	policy, err := policy.Parse(textfile.FromString("policy", sandboxPolicy))
	if err != nil {
		s.T.Fatal(err)
	}
	return Options{Options: check.Options{Policy: policy}, Ordering: Ordering{Reorder: s.IntN(2) == 0}}
}

func (s trial) must(report verdict.Report, err error) verdict.Report {
	s.T.Helper()
	if err != nil {
		s.T.Fatal(err)
	}
	return report
}

// witnessed reports whether a finding's witness shows it in a state.
func (s trial) witnessed(f verdict.Finding, state *playback.State, err error) bool {
	if err != nil {
		s.T.Fatal(err)
	}
	net := state.Network()
	if f.Kind == verdict.KindUnknown {
		return trace.LacksLinks(net)
	}
	p, err := trace.ParseProbe(net, f.Witness.Node, f.Witness.Packet)
	if err != nil {
		s.T.Fatal(err)
	}
	destination := int(p.Header.Get(flow.IPDst).Lo & 0xff)
	return s.diagnose(net).bad[patient{harm{f.Kind, destination}, p.At.String()}]
}

// requireFewest fails if a shorter order than a finding's loses its witness in the same way.
func (s trial) requireFewest(f verdict.Finding, done, round []string) {
	for _, order := range everyOrder(round, true) {
		if len(order) >= len(f.Order) {
			continue
		}
		state, err := s.read(slices.Concat(done, order)).State("", Ordering{})
		if !s.witnessed(f, state, err) {
			continue
		}
		paths, _ := trace.Packet(state, f.Witness.Node, f.Witness.Packet)
		if slices.ContainsFunc(paths.Paths, func(p trace.Path) bool { return f.Reason == p.Hops[len(p.Hops)-1].Node+": "+p.Reason }) {
			s.T.Errorf("%q is shorter than %v, and shows it too", order, f.Order)
		}
	}
}

func TestRacesOfAChangeAreThoseOfTryingEveryOrder(t *testing.T) {
	t.Run("by sets", func(t *testing.T) { testRacesOfAChange(t, manyNodes) })
	t.Run("by walks", func(t *testing.T) { testRacesOfAChange(t, 1) })
}

func testRacesOfAChange(t *testing.T, manyNodes int) {
	races := map[verdict.Kind]int{}
	randomnet.Seeds(t, 250, func(n *randomnet.Network) {
		s := trial{Network: n}
		lines, options := s.program(5), s.raceOptions()
		options.manyNodes = manyNodes
		cut := max(0, s.IntN(6)-3)
		c := s.read(slices.Insert(slices.Clone(lines), cut, "barrier"))
		want := harmsOf(s.must(c.Check(s.T.Context(), options.Options)))
		s.passingHarms(want, nil, lines[:cut], options.Reorder)
		s.passingHarms(want, lines[:cut], lines[cut:], options.Reorder)
		report := s.must(c.Races(s.T.Context(), options))
		if got := harmsOf(report); !maps.Equal(got, want) {
			s.T.Fatalf("with a barrier after %d lines and %+v:\ngot  %v\nwant %v", cut, options.Ordering, got, want)
		}
		for _, f := range report.Findings {
			state, err := c.State(f.Witness.Order, options.Ordering)
			if !s.witnessed(f, state, err) {
				s.T.Errorf("the witness of %+v does not show it", f)
			}
			if f.Happened {
				continue
			}
			races[f.Kind]++
			// A switch that keeps its order also counts the messages for other packets.
			if round := [][]string{lines[:cut], lines[cut:]}[min(1, f.Order[0].Line/(cut+1))]; options.Reorder && len(f.Nodes) == 1 {
				s.requireFewest(f, lines[:cut*min(1, f.Order[0].Line/(cut+1))], round)
			}
		}
	})
	if races[verdict.KindLoop] < 2 || races[verdict.KindBlackhole] < 8 || races[verdict.KindPolicy] < 2 {
		t.Errorf("the seeds give too few races to tell: %v", races)
	}
}

// safeRound reports whether no order of a round harms a packet that was well before it.
func (s trial) safeRound(done, round []string, reorder bool) bool {
	first := s.after(done)
	return !slices.ContainsFunc(everyOrder(round, reorder), func(order []string) bool {
		for p, bad := range s.after(slices.Concat(done, order)).bad {
			if bad && first.well[p] {
				return true
			}
		}
		return false
	})
}

// divisible tries each way to divide lines into at most some rounds. Those of one node keep their order.
func (s trial) divisible(done, left []string, rounds int, singly bool) bool {
	return len(left) == 0 || rounds > 0 && slices.ContainsFunc(everyOrder(left, false)[1:], func(round []string) bool {
		rest := slices.Clone(left)
		for _, line := range round {
			rest = slices.Delete(rest, slices.Index(rest, line), slices.Index(rest, line)+1)
		}
		return (!singly || len(round) == 1) && s.safeRound(done, round, false) && s.divisible(slices.Concat(done, round), rest, rounds-1, singly)
	})
}

func TestEveryPlanIsSafeInEveryOrder(t *testing.T) {
	staged, conflicts := 0, 0
	randomnet.Seeds(t, 400, func(n *randomnet.Network) {
		s := trial{Network: n}
		lines, options := s.program(4), s.raceOptions()
		c := s.read(lines)
		s.blocked = s.after(lines).dropped
		plan, err := c.Plan(s.T.Context(), options)
		if err != nil {
			s.T.Fatal(err)
		}
		if plan.Conflict != nil {
			if conflicts++; s.divisible(nil, lines, len(lines), true) {
				s.T.Errorf("%s; but there is a safe order", plan.Refusal)
			}
			for _, f := range plan.Findings {
				if state, err := c.State(f.Witness.Order, options.Ordering); f.Kind != verdict.KindUnknown && !s.witnessed(f, state, err) {
					s.T.Errorf("the witness of %+v does not show it", f)
				}
			}
		}
		if plan.Rounds == nil {
			return
		}
		var done []string
		for text := range strings.SplitSeq(plan.String(), "barrier\n") {
			round := strings.Split(strings.TrimSpace(text), "\n")
			if !s.safeRound(done, round, options.Reorder) {
				s.T.Errorf("with %+v a round of this plan is not safe:\n%s", options.Ordering, plan)
			}
			done = append(done, round...)
		}
		if len(plan.Rounds) > 2 && !options.Reorder && s.divisible(nil, lines, len(plan.Rounds)-1, false) {
			s.T.Errorf("fewer rounds will do than\n%s", plan)
		}
		planned, err1 := s.read(done).State("", Ordering{})
		written, err2 := c.State("", Ordering{})
		if err1 != nil || err2 != nil || len(done) != len(lines) {
			s.T.Fatalf("the plan has not the same lines: %v %v\n%s", err1, err2, plan)
		}
		if rest, err := ChangeTo(planned, written); err != nil || rest.String() != "" {
			s.T.Errorf("the plan ends in another state (%v):\n%s", err, plan)
		}
		if len(plan.Rounds) > 1 {
			staged++
		}
	})
	if staged < 15 || conflicts < 2 {
		t.Errorf("the seeds give too few cases to tell: %d plans with a barrier, %d conflicts", staged, conflicts)
	}
}

func TestAChangeThatIsWorkedOutLeadsToTheWantedState(t *testing.T) {
	randomnet.Seeds(t, 100, func(n *randomnet.Network) {
		s := trial{Network: n}
		c := s.read(s.program(12))
		wanted, _ := c.State("", Ordering{})
		derived, err := ChangeTo(c.from, wanted)
		if err != nil {
			s.T.Fatal(err)
		}
		reached, _ := s.read(strings.Split(derived.String(), "\n")).State("", Ordering{})
		for i, node := range reached.Network().Nodes {
			got, want := node.Dump(), wanted.Network().Nodes[i].Dump()
			if fmt.Sprint(got.Rules, got.Groups) != fmt.Sprint(want.Rules, want.Groups) {
				s.T.Errorf("%s differs after\n%s", node.Name, derived)
			}
		}
	})
}

func TestTiesOfAChangeAreThoseOfCheckingEveryOrder(t *testing.T) {
	options, hidden := check.Options{Only: []verdict.Kind{verdict.KindAmbiguous}}, 0
	randomnet.Seeds(t, 60, func(n *randomnet.Network) {
		s := trial{Network: n}
		lines := s.program(3)
		for i := range lines {
			lines[i] = "s0 add " + strings.NewReplacer("priority=5", "priority=9", "priority=2", "priority=9").Replace(s.route())
		}
		want := map[harm]bool{}
		for _, order := range everyOrder(lines, true) {
			maps.Copy(want, harmsOf(s.must(s.read(order).Check(s.T.Context(), options))))
		}
		report := s.must(s.read(lines).Races(s.T.Context(), Options{Options: options, Ordering: Ordering{Reorder: true}}))
		if got := harmsOf(report); !maps.Equal(got, want) {
			s.T.Fatalf("%q: got %v, want %v", lines, got, want)
		}
		if slices.ContainsFunc(report.Findings, func(f verdict.Finding) bool { return !f.Happened }) {
			hidden++
		}
	})
	if hidden == 0 {
		t.Error("the written order showed every tie")
	}
}
