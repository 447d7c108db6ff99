// Package randomnet makes small random networks, and judges them by tracing every packet.
package randomnet

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A Network is a small random network, whose rules tell apart few enough packets to trace them all.
type Network struct {
	*rand.Rand
	T   *testing.T
	Net *model.Network
	// Copies allows floods and choices allows select groups and ties. With both, a list of paths
	// does not tell which belong together, so there is no simple oracle for loss.
	Copies, Choices bool
	Log             []string
	event           uint64
}

// Ports is how many ports each switch has.
const Ports = 4

// New returns the network of a seed.
func New(t *testing.T, seed uint64) *Network {
	s := &Network{Rand: rand.New(rand.NewPCG(seed, 1)), T: t, Net: model.NewNetwork(), Copies: seed%3 != 0, Choices: seed%3 != 1}
	var free []model.End
	for i := range 2 + s.IntN(3) {
		node := s.Net.AddSwitch(fmt.Sprint("s", i), uint64(i+1))
		node.SetStatus(model.Status{PortsListed: true}, model.Origin{})
		for port := range uint32(Ports) {
			node.SetPort(flow.Port{Number: port + 1, Name: fmt.Sprint("p", port+1)}, model.Origin{})
			if port > 0 {
				free = append(free, model.End{Node: node, Port: port + 1})
			}
		}
		s.Apply(node, "group add group_id=1,type=select,bucket=output:2,bucket=set_field:10.0.0.1->nw_dst,output:3")
		s.Apply(node, "group add group_id=2,type=all,bucket=output:1,bucket=resubmit(,2)")
		s.Apply(node, "group add group_id=3,type=ff,bucket=watch_port:2,output:2,bucket=watch_port:3,output:3")
	}
	s.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
	for ; len(free) >= 3; free = free[2:] {
		if free[0].Node != free[1].Node {
			model.Link(free[0], free[1])
			s.Log = append(s.Log, fmt.Sprint("link ", free[0], " ", free[1]))
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("\n" + strings.Join(s.Log, "\n"))
		}
	})
	return s
}

// OneOf returns one of some words, at random.
func (s *Network) OneOf(words ...string) string { return words[s.IntN(len(words))] }

// Apply plays a line of a change file at a switch.
func (s *Network) Apply(node *model.Node, line string) []model.Change {
	update, err := ofctl.ParseUpdate(line, nil)
	if err != nil {
		s.T.Fatalf("%s: %v", line, err)
	}
	s.event++
	changes, err := node.Apply(update, model.Origin{Event: s.event})
	if err != nil {
		s.T.Fatalf("%s: %v", line, err)
	}
	s.Log = append(s.Log, node.Name+" "+line)
	return changes
}

func (s *Network) match(table int) string {
	match := fmt.Sprintf("table=%d,ip", table)
	for _, field := range [][]string{
		{"nw_dst=10.0.0.0/31", "nw_dst=10.0.0.2/31", "nw_dst=10.0.0.1", "nw_dst=10.0.0.2", "nw_dst=10.0.0.3", "nw_dst=10.0.0.0", ""},
		{"nw_src=10.0.0.1", "nw_src=10.0.0.2/31", "", "", "", ""},
		{"in_port=1", "in_port=2", "in_port=3", "", "", "", "", "", ""},
		{"dl_vlan=5", "vlan_tci=0", "", "", "", "", "", ""},
		{"reg0=1/1", "reg0=2/3", "reg0=0/1", "", "", "", "", "", ""},
	} {
		if term := s.OneOf(field...); term != "" {
			match += "," + term
		}
	}
	return match
}

func (s *Network) actions(table int) string {
	var actions []string
	if s.IntN(3) == 0 {
		actions = append(actions, s.OneOf("set_field:10.0.0.2->nw_dst", "mod_vlan_vid:5", "strip_vlan", "dec_ttl", "load:1->reg0[0]",
			"move:nw_dst[0..1]->reg0[0..1]", "move:nw_src[0]->nw_dst[1]", "push:nw_src,push:nw_dst,pop:nw_src,pop:nw_dst"))
	}
	output := fmt.Sprint("output:", 1+s.IntN(Ports))
	ends := []string{output, output, output, output, output, "in_port", "group:3", "note:00", "controller"}
	if table < 2 {
		ends = append(ends, fmt.Sprintf("resubmit(,%d)", table+1), fmt.Sprintf("clone(resubmit(,%d))", table+1), fmt.Sprintf("goto_table:%d", table+1))
	}
	if s.Copies {
		ends = append(ends, "flood", output+",output:2")
	}
	if s.Copies && table < 2 {
		ends = append(ends, "group:2", fmt.Sprintf("resubmit(,%d),%s", table+1, output))
	}
	if s.Choices {
		ends = append(ends, "group:1")
	}
	return strings.Join(append(actions, s.OneOf(ends...)), ",")
}

// Change makes one random update.
func (s *Network) Change() []model.Change {
	node, table := s.Net.Nodes[s.IntN(len(s.Net.Nodes))], max(0, s.IntN(5)-2)
	switch s.IntN(16) {
	case 0:
		port, up := uint32(1+s.IntN(Ports)), s.IntN(2) == 0
		s.Log = append(s.Log, fmt.Sprint(node.Name, " port ", port, " up=", up))
		changes, _ := node.SetPortUp(port, up, model.Origin{})
		return changes
	case 1:
		return s.Apply(node, "flow delete "+s.match(table))
	case 2:
		return s.Apply(node, "flow modify "+s.match(table)+",actions="+s.actions(table))
	case 3:
		return s.Apply(node, fmt.Sprintf("group modify group_id=3,type=ff,bucket=watch_port:%[1]d,output:%[1]d,bucket=watch_port:3,output:3", 1+s.IntN(Ports)))
	}
	priority := 1 + s.IntN(60000)
	if s.Choices {
		priority = s.IntN(6)
	}
	return s.Apply(node, fmt.Sprintf("flow add priority=%d,%s,actions=%s", priority, s.match(table), s.actions(table)))
}

// Seeds runs a test on the networks of the first n seeds.
func Seeds(t *testing.T, n uint64, test func(*Network)) {
	for seed := range n {
		if !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { test(New(t, seed)) }) {
			return
		}
	}
}

// LastStage is the last table of a pipeline.
const LastStage = 5
