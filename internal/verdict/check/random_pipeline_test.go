package check

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/testkit/randomnet"
	"github.com/med/med/internal/verdict/symptom"
)

func TestPipelinesThatEntriesShareAgreeWithTracingEach(t *testing.T) {
	agreeWithTracingEach(t, (*randomnet.Network).AddPipelines)
}

func TestIncrementalFindingsOfPipelinesEqualThoseFromScratch(t *testing.T) {
	equalThoseFromScratch(t, 9, func(s *randomnet.Network, step int) []model.Change {
		node := s.Net.Nodes[step%len(s.Net.Nodes)]
		if step < len(s.Net.Nodes) {
			return s.AddPipeline(node)
		}
		return s.AddStageRule(node, 1+s.IntN(randomnet.LastStage))
	})
}

func TestSecondCTFindsTheMarksOfItsOwnZone(t *testing.T) {
	for first, want := range map[string]string{
		// Only port 1 has zone 1, so only its packets are sure to be marked.
		"zone=reg2[0..15],exec(set_field:1->ct_mark)": "1>3 2>3 2>4",
		"zone=0": "1>3 1>4 2>3 2>4",
	} {
		s := randomnet.New(t, 0)
		node := s.Net.AddSwitch("alone", 9)
		zone := strings.Count(first, "exec")
		for _, rule := range []string{
			"in_port=1,actions=load:1->reg2[],resubmit(,1)", "in_port=2,actions=load:2->reg2[],resubmit(,1)",
			"table=1,ip,actions=ct(commit,table=2," + first + ")", fmt.Sprintf("table=2,ip,ct_state=+trk,actions=ct(table=3,zone=%d)", zone),
			"table=3,ct_mark=1,actions=output:3", "table=3,priority=1,actions=output:4",
		} {
			s.Apply(node, "flow add "+rule)
		}
		var a symptom.Assessor
		a.ExploreFrom(engine.New(facts.New(s.Net)), flow.Match{}, []facts.Entry{{Node: node, Port: 1}, {Node: node, Port: 2}})
		var ways []string
		for _, start := range a.Starts {
			for fate := range a.FatesFrom(start, bdd.Full, nil) {
				if fate.Outcome == step.Delivered {
					ways = append(ways, fmt.Sprint(start.At().Port, ">", fate.Port))
				}
			}
		}
		if slices.Sort(ways); strings.Join(ways, " ") != want {
			t.Errorf("after ct(%s) packets go %v, want %s", first, ways, want)
		}
	}
}
