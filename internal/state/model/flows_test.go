package model

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pick(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

// randomUpdate returns a line for ovs-ofctl bundle.
func randomUpdate(r *rand.Rand) string {
	match := pick(r, "", "in_port=1,") + pick(r, "", "ip,", "tcp,", "ip,nw_dst=10.0.0.0/8,", "ip,nw_dst=10.1.0.0/16,", "tcp,nw_dst=10.1.0.0/16,")
	table, priority := pick(r, "table=0,", "table=1,"), pick(r, "priority=1,", "priority=2,")
	actions := "actions=" + pick(r, "drop", "output:2", "output:3", "group:1", "group:2", "write_actions(output:2)", "write_actions(group:1)",
		"clone(output:3)", "controller", "output:2,output:3")
	cookie := pick(r, "", "", "cookie=1/1,", "cookie=2/-1,")
	filter := cookie + pick(r, "", "", "", "out_port=2,", "out_port=3,", "out_port=CONTROLLER,", "out_group=1,")
	group := "group_id=" + pick(r, "1", "2")
	switch r.IntN(20) {
	case 0, 1:
		return "flow modify " + table + cookie + match + actions
	case 2, 3:
		return "flow modify_strict " + table + priority + cookie + match + actions
	case 4:
		return "flow delete " + pick(r, table, "") + filter + match
	case 5, 6:
		return "flow delete_strict " + pick(r, table, "") + priority + filter + match
	case 7, 8:
		return "group " + pick(r, "add ", "add ", "modify ", "add_or_mod ") + group + ",type=all,bucket=" + pick(r, "output:2", "output:3")
	case 9:
		return "group " + pick(r, "delete "+group, "insert_bucket "+group+",command_bucket_id="+pick(r, "first", "last", "0")+",bucket=bucket_id:"+pick(r, "5", "6")+",output:4",
			"remove_bucket "+group+",command_bucket_id="+pick(r, "first", "last", "5", "all"))
	}
	return "flow add " + table + priority + pick(r, "cookie=1,", "cookie=2,", "cookie=3,") + pick(r, "", "", "", "check_overlap,") + match + actions
}

func ruleKey(r flow.Rule) string {
	return fmt.Sprint(r.Table, r.Priority, r.Cookie, " ", ofctl.FormatMatch(r.Match), " ", ofctl.ActionsKey(r.Match, r.Actions))
}

func ruleKeys(n *Node) []string {
	var keys []string
	for r := range n.Switch.All() {
		keys = append(keys, ruleKey(r.Rule))
	}
	slices.Sort(keys)
	return keys
}

// naiveApply is a flow-mod on a plain list, by the words of the specification.
func naiveApply(rules []flow.Rule, m *flow.FlowMod) []flow.Rule {
	same := func(r flow.Rule) bool { return r.Priority == m.Priority && r.Match.Equal(m.Match) }
	if m.Command == flow.Add {
		return append(slices.DeleteFunc(rules, func(r flow.Rule) bool { return r.Table == m.Table && same(r) }), m.Rule)
	}
	var kept []flow.Rule
	for _, r := range rules {
		text := ofctl.FormatActions(r.Actions)
		chosen := (m.Table == flow.TableAll || m.Table == r.Table) && r.Cookie&m.FilterCookieMask == m.FilterCookie&m.FilterCookieMask &&
			(same(r) || (m.Command == flow.Modify || m.Command == flow.Delete) && m.Match.Covers(r.Match))
		switch {
		case chosen && m.Command <= flow.ModifyStrict:
			r.Actions = m.Actions
		case chosen && (m.OutPort == flow.PortAny || strings.Contains(strings.ToUpper(text), strings.Replace("OUTPUT:"+flow.PortID(m.OutPort), "OUTPUT:C", "C", 1))) &&
			(m.OutGroup == flow.GroupAny || strings.Contains(text, fmt.Sprint("group:", m.OutGroup))):
			continue
		}
		kept = append(kept, r)
	}
	return kept
}

func TestFlowModsAgreeWithAList(t *testing.T) {
	for seed := range uint64(10) {
		r := rand.New(rand.NewPCG(seed, 0))
		n := NewNetwork().AddSwitch("s1", 1)
		var rules []flow.Rule
		for range 150 {
			line := randomUpdate(r)
			m, ok := must(ofctl.ParseUpdate(line, nil)).(*flow.FlowMod)
			if !ok {
				continue
			}
			m.AddsIfAbsent, m.SetsCookie = false, false
			before, clone := ruleKeys(n), n.network.Clone().Nodes[0]
			changes := n.Accept(m, Origin{})
			if Undo(changes); !slices.Equal(ruleKeys(n), before) {
				t.Fatalf("seed %d: undoing %q left %q, want %q", seed, line, ruleKeys(n), before)
			}
			Redo(changes)
			rules = naiveApply(rules, m)
			var want []string
			for _, rule := range rules {
				want = append(want, ruleKey(rule))
			}
			if slices.Sort(want); !slices.Equal(ruleKeys(n), want) || !slices.Equal(ruleKeys(clone), before) {
				t.Fatalf("seed %d: after %q the table is %q, want %q", seed, line, ruleKeys(n), want)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	n := NewNetwork().AddSwitch("s1", 1)
	for _, step := range []struct {
		line, refusal string
		rules         int
	}{
		{"flow add actions=group:1", "group 1 does not exist", 0},
		{"flow add actions=meter:1,output:2", "meter 1 does not exist", 0},
		{"group add group_id=1,type=all,bucket=output:1", "", 0},
		{"meter add meter=1,kbps,band=type=drop,rate=1", "", 0},
		{"meter add meter=1,kbps,band=type=drop,rate=2", "meter 1 exists already", 0},
		{"flow add actions=group:1", "", 1},
		{"flow add ip,actions=meter:1,output:2", "", 2},
		{"group delete group_id=1", "", 1},
		{"meter delete meter=1", "", 0},
	} {
		changes, err := n.Apply(must(ofctl.ParseUpdate(step.line, nil)), Origin{})
		if (err == nil) != (step.refusal == "") || err != nil && (err.Error() != step.refusal || changes != nil) || n.network.Size() != step.rules {
			t.Fatalf("%s: error %v and %d rules, want %q and %d", step.line, err, n.network.Size(), step.refusal, step.rules)
		}
	}
	if c := n.Switch.Config; c.GroupsUnknown || c.MetersUnknown {
		t.Error("a refused update changed the configuration")
	}
}

func TestSaveKeepsEveryAction(t *testing.T) {
	w := NewNetwork()
	n := w.AddSwitch("s1", 1)
	n.Accept(must(ofctl.ParseUpdate("flow add tcp,actions=clone(pop_vlan,exit),ct(commit,nat(src=192.0.2.1),exec(load:1->ct_mark[])),ct_clear,"+
		"learn(table=1,eth_dst=eth_src),move:reg0[]->reg1[],note:01,pop_queue,resubmit(,3),write_actions(output:1)", nil)), Origin{Event: 7})
	n.Accept(must(ofctl.ParseUpdate("group add group_id=1,type=select,bucket=dec_ttl,output:1", nil)), Origin{})
	var buffer bytes.Buffer
	var saved Saved
	RegisterActions()
	if err := gob.NewEncoder(&buffer).Encode(w.Save()); err != nil || gob.NewDecoder(&buffer).Decode(&saved) != nil {
		t.Fatal("does not go through gob:", err)
	}
	restored := NewNetwork()
	twin := restored.AddSwitch("s1", 1)
	if err := restored.Restore(&saved); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(twin.DescribeRules(), n.DescribeRules()) || ofctl.FormatGroup(&twin.Switch.Groups[1].Group) != ofctl.FormatGroup(&n.Switch.Groups[1].Group) {
		t.Errorf("restored %v, want %v", twin.DescribeRules(), n.DescribeRules())
	}
}

func TestLookups(t *testing.T) {
	w := NewNetwork()
	s1 := w.AddSwitch("s1", 0x1a)
	w.AddSwitch("a/br-int", 2)
	w.AddSwitch("b/br-int", 3)
	s1.Load(&SwitchDump{Ports: []flow.Port{{Number: 4, Name: "eth4"}}}, Origin{})
	for _, name := range []string{"s1", "S1", "0x1a", "000000000000001a", "00:00:00:00:00:00:00:1a", "26"} {
		if n, err := w.Node(name); n != s1 {
			t.Errorf("Node(%q): %v", name, err)
		}
	}
	if _, err := w.Node("br-int"); err == nil || !strings.Contains(err.Error(), "a/br-int, b/br-int") {
		t.Errorf("an ambiguous name gave %v", err)
	}
	if _, err := s1.Port("5"); err == nil || !strings.Contains(err.Error(), "4 (eth4)") || must(s1.Port("eth4")) != 4 {
		t.Errorf("a missing port gave %v", err)
	}
}

// BenchmarkRuleAdd fills 320 switches with a million rules.
func BenchmarkRuleAdd(b *testing.B) {
	const rules, switches = 1_000_000, 320
	var before, after runtime.MemStats
	var w *Network
	runtime.GC()
	runtime.ReadMemStats(&before)
	for b.Loop() {
		w = NewNetwork()
		m := flow.FlowMod{Rule: flow.Rule{Actions: []flow.Action{flow.Output{Port: 1}}}}
		for range switches {
			n := w.AddSwitch("s", 1)
			for i := range uint64(rules / switches) {
				m.Match = flow.Match{}
				m.Match.SetExact(flow.EthType, flow.Uint(flow.EthIPv4))
				m.Match.SetExact(flow.IPDst, flow.Uint(10<<24+i))
				must(n.Apply(&m, Origin{}))
			}
		}
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rules), "ns/rule")
	b.ReportMetric(float64(after.HeapAlloc-before.HeapAlloc)/float64(w.Size()), "B/rule")
}
