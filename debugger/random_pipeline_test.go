package debugger

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/bdd"
	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/model"
)

const lastStage = 5

// addPipeline gives a switch rules in OVN's manner: table 0 loads registers for each port, and the
// stages after it go by those.
func (s *sandbox) addPipeline(node *model.Node) (changes []model.Change) {
	add := func(format string, args ...any) {
		changes = append(changes, s.apply(node, "flow add "+fmt.Sprintf(format, args...))...)
	}
	for port := 1; port <= sandboxPorts; port++ {
		add("in_port=%d,actions=load:%d->reg1[],load:%d->reg2[],load:1->reg4[],resubmit(,1)", port, port, s.IntN(3))
	}
	for table := 1; table <= lastStage; table++ {
		add("table=%d,priority=1,actions=%s", table, s.stageEnd(table))
		for range 4 {
			changes = append(changes, s.addStageRule(node, table)...)
		}
	}
	return changes
}

func (s *sandbox) addStageRule(node *model.Node, table int) []model.Change {
	port := func() string { return fmt.Sprint(1 + s.IntN(sandboxPorts)) }
	match := []string{"ip", s.oneOf("reg1="+port(), "reg3="+port(), "reg2=1", "ct_mark=1", "ct_mark=0", "ct_state=+trk", "nw_src=10.0.0.1"),
		s.oneOf("nw_dst=10.0.0.0/31", "nw_dst=10.0.0.2", "", "", "")}
	action := s.oneOf("move:reg1[]->reg3[]", "load:"+port()+"->reg3[]", "load:1->reg2[]", "load:"+port()+"->reg1[]", "move:reg1[0..1]->nw_dst[0..1]",
		"load:"+port()+"->in_port", "move:reg1[0..15]->in_port", "push:reg1[0..1],pop:nw_dst[0..1]", "note:00", "note:00")
	end, priority := s.stageEnd(table), 2+s.IntN(60000)
	if table < lastStage && s.IntN(2) == 0 {
		end = fmt.Sprintf("ct(commit,table=%d,zone=%s%s)", table+1, s.oneOf("0", "1", "reg2[0..15]", "reg1[0..15]"),
			s.oneOf("", ",exec(set_field:1->ct_mark)", ",exec(set_field:0->ct_mark)", ",exec(move:nw_dst[0]->ct_mark[0])"))
	}
	if s.IntN(6) == 0 {
		match, action, end = []string{"arp", s.oneOf("reg1="+port(), "reg2=1")}, s.oneOf("move:reg1[]->reg3[]", "move:reg2[]->reg1[]"), s.stageEnd(table)
	}
	if s.choices {
		priority = 2 + s.IntN(6)
	}
	return s.apply(node, fmt.Sprintf("flow add table=%d,priority=%d,%s,actions=%s,%s", table, priority, strings.Join(match, ","), action, end))
}

func (s *sandbox) stageEnd(table int) string {
	if table < lastStage {
		return fmt.Sprintf("resubmit(,%d)", table+1)
	}
	output := fmt.Sprint("output:", 1+s.IntN(sandboxPorts))
	return s.oneOf(output, output, "output:reg3[0..2]", "output:reg1[0..2]")
}

func (s *sandbox) addPipelines() {
	for _, node := range s.net.Nodes {
		s.addPipeline(node)
	}
}

func TestPipelinesThatEntriesShareAgreeWithTracingEach(t *testing.T) {
	agreeWithTracingEach(t, (*sandbox).addPipelines)
}

func TestIncrementalFindingsOfPipelinesEqualThoseFromScratch(t *testing.T) {
	equalThoseFromScratch(t, 9, func(s *sandbox, step int) []model.Change {
		node := s.net.Nodes[step%len(s.net.Nodes)]
		if step < len(s.net.Nodes) {
			return s.addPipeline(node)
		}
		return s.addStageRule(node, 1+s.IntN(lastStage))
	})
}

func TestSecondCTFindsTheMarksOfItsOwnZone(t *testing.T) {
	for first, want := range map[string]string{
		// Only port 1 has zone 1, so only its packets are sure to be marked.
		"zone=reg2[0..15],exec(set_field:1->ct_mark)": "1>3 2>3 2>4",
		"zone=0": "1>3 1>4 2>3 2>4",
	} {
		s := newSandbox(t, 0)
		node := s.net.AddSwitch("alone", 9)
		zone := strings.Count(first, "exec")
		for _, rule := range []string{
			"in_port=1,actions=load:1->reg2[],resubmit(,1)", "in_port=2,actions=load:2->reg2[],resubmit(,1)",
			"table=1,ip,actions=ct(commit,table=2," + first + ")", fmt.Sprintf("table=2,ip,ct_state=+trk,actions=ct(table=3,zone=%d)", zone),
			"table=3,ct_mark=1,actions=output:3", "table=3,priority=1,actions=output:4",
		} {
			s.apply(node, "flow add "+rule)
		}
		var a assessor
		a.explore(forward.NewEngine(forward.NewFacts(s.net)), flow.Match{}, []forward.Entry{{Node: node, Port: 1}, {Node: node, Port: 2}})
		var ways []string
		for _, start := range a.Starts {
			for fate := range a.FatesFrom(start, bdd.Full, nil) {
				if fate.Outcome == forward.Delivered {
					ways = append(ways, fmt.Sprint(start.At().Port, ">", fate.Port))
				}
			}
		}
		if slices.Sort(ways); strings.Join(ways, " ") != want {
			t.Errorf("after ct(%s) packets go %v, want %s", first, ways, want)
		}
	}
}
