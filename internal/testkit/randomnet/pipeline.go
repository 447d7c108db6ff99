package randomnet

import (
	"fmt"
	"strings"

	"github.com/med/med/internal/state/model"
)

// AddPipeline gives a switch rules in OVN's manner: table 0 loads registers for each port, and the
// stages after it go by those.
func (s *Network) AddPipeline(node *model.Node) (changes []model.Change) {
	add := func(format string, args ...any) {
		changes = append(changes, s.Apply(node, "flow add "+fmt.Sprintf(format, args...))...)
	}
	for port := 1; port <= Ports; port++ {
		add("in_port=%d,actions=load:%d->reg1[],load:%d->reg2[],load:1->reg4[],resubmit(,1)", port, port, s.IntN(3))
	}
	for table := 1; table <= LastStage; table++ {
		add("table=%d,priority=1,actions=%s", table, s.stageEnd(table))
		for range 4 {
			changes = append(changes, s.AddStageRule(node, table)...)
		}
	}
	return changes
}

// AddStageRule adds a random rule to one table of a pipeline.
func (s *Network) AddStageRule(node *model.Node, table int) []model.Change {
	port := func() string { return fmt.Sprint(1 + s.IntN(Ports)) }
	match := []string{"ip", s.OneOf("reg1="+port(), "reg3="+port(), "reg2=1", "ct_mark=1", "ct_mark=0", "ct_state=+trk", "nw_src=10.0.0.1"),
		s.OneOf("nw_dst=10.0.0.0/31", "nw_dst=10.0.0.2", "", "", "")}
	action := s.OneOf("move:reg1[]->reg3[]", "load:"+port()+"->reg3[]", "load:1->reg2[]", "load:"+port()+"->reg1[]", "move:reg1[0..1]->nw_dst[0..1]",
		"load:"+port()+"->in_port", "move:reg1[0..15]->in_port", "push:reg1[0..1],pop:nw_dst[0..1]", "note:00", "note:00")
	end, priority := s.stageEnd(table), 2+s.IntN(60000)
	if table < LastStage && s.IntN(2) == 0 {
		end = fmt.Sprintf("ct(commit,table=%d,zone=%s%s)", table+1, s.OneOf("0", "1", "reg2[0..15]", "reg1[0..15]"),
			s.OneOf("", ",exec(set_field:1->ct_mark)", ",exec(set_field:0->ct_mark)", ",exec(move:nw_dst[0]->ct_mark[0])"))
	}
	if s.IntN(6) == 0 {
		match, action, end = []string{"arp", s.OneOf("reg1="+port(), "reg2=1")}, s.OneOf("move:reg1[]->reg3[]", "move:reg2[]->reg1[]"), s.stageEnd(table)
	}
	if s.Choices {
		priority = 2 + s.IntN(6)
	}
	return s.Apply(node, fmt.Sprintf("flow add table=%d,priority=%d,%s,actions=%s,%s", table, priority, strings.Join(match, ","), action, end))
}

func (s *Network) stageEnd(table int) string {
	if table < LastStage {
		return fmt.Sprintf("resubmit(,%d)", table+1)
	}
	output := fmt.Sprint("output:", 1+s.IntN(Ports))
	return s.OneOf(output, output, "output:reg3[0..2]", "output:reg1[0..2]")
}

// AddPipelines gives each switch a pipeline like OVN's, with registers and backward resubmits.
func (s *Network) AddPipelines() {
	for _, node := range s.Net.Nodes {
		s.AddPipeline(node)
	}
}
