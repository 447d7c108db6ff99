package engine_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/testkit/randomnet"
)

func meets(m flow.Match, h *flow.Header) bool {
	return !slices.ContainsFunc(m.Terms, func(t flow.Term) bool { return h[t.Word]&t.Mask != t.Value })
}

func TestATableGivesEachPacketToItsHighestRule(t *testing.T) {
	randomnet.Seeds(t, 50, func(s *randomnet.Network) {
		node := s.Net.AddSwitch("table", 99)
		for _, priority := range s.Perm(12) {
			s.Apply(node, fmt.Sprintf("flow add priority=%d,ip,%s%s,actions=output:%d", priority+1,
				s.OneOf("nw_dst=10.0.0.0/31", "nw_dst=10.0.0.1", "nw_dst=10.0.0.2/31", "nw_dst=10.0.0.1/255.255.255.1"), s.OneOf("", "", ",nw_src=10.0.0.1", ",dl_vlan=5"), 2+s.IntN(5)))
		}
		at, e := model.End{Node: node, Port: 1}, engine.New(facts.New(s.Net))
		var g graph.Graph
		g.Explore(engine.New(e.Facts), flow.Match{}, []graph.Start{{End: at}})
		fates := g.FatesFrom(g.Starts[0], bdd.Full, nil)
		for _, p := range randomnet.Specimens() {
			var best *model.Rule
			for rule := range node.Switch.All() {
				if meets(rule.Match, &p.Header) && (best == nil || rule.Priority > best.Priority) {
					best = rule
				}
			}
			want := graph.Fate{Outcome: step.Blackhole}
			if best != nil {
				want = graph.Fate{Outcome: step.Delivered, Node: node.Name, Port: fmt.Sprint(best.Actions[0].(flow.Output).Port)}
			}
			if got := s.Judge(e, at, &p).Fates; len(got) != 1 || !got[want] {
				s.T.Fatalf("tracing gives %v, want %v", got, want)
			}
			for fate := range fates {
				if g.Sets.Holds(fates.Packets(g.Sets, fate), p.Bits) != (fate == want) {
					s.T.Fatalf("the sets are wrong about %v, want %v", fate, want)
				}
			}
		}
	})
}
