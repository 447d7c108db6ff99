package debugger

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/bdd"
	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/model"
	"github.com/med/med/internal/ofctl"
)

// A sandbox is a small random network, whose rules tell apart few enough packets to trace them all.
type sandbox struct {
	*rand.Rand
	t   *testing.T
	net *model.Network
	// copies allows floods and choices allows select groups and ties. With both, a list of paths
	// does not tell which belong together, so there is no simple oracle for loss.
	copies, choices bool
	log             []string
	event           uint64
}

const sandboxPorts = 4

func newSandbox(t *testing.T, seed uint64) *sandbox {
	s := &sandbox{Rand: rand.New(rand.NewPCG(seed, 1)), t: t, net: model.NewNetwork(), copies: seed%3 != 0, choices: seed%3 != 1}
	var free []model.End
	for i := range 2 + s.IntN(3) {
		node := s.net.AddSwitch(fmt.Sprint("s", i), uint64(i+1))
		node.SetStatus(model.Status{PortsListed: true}, model.Origin{})
		for port := range uint32(sandboxPorts) {
			node.SetPort(flow.Port{Number: port + 1, Name: fmt.Sprint("p", port+1)}, model.Origin{})
			if port > 0 {
				free = append(free, model.End{Node: node, Port: port + 1})
			}
		}
		s.apply(node, "group add group_id=1,type=select,bucket=output:2,bucket=set_field:10.0.0.1->nw_dst,output:3")
		s.apply(node, "group add group_id=2,type=all,bucket=output:1,bucket=resubmit(,2)")
		s.apply(node, "group add group_id=3,type=ff,bucket=watch_port:2,output:2,bucket=watch_port:3,output:3")
	}
	s.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
	for ; len(free) >= 3; free = free[2:] {
		if free[0].Node != free[1].Node {
			model.Link(free[0], free[1])
			s.log = append(s.log, fmt.Sprint("link ", free[0], " ", free[1]))
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("\n" + strings.Join(s.log, "\n"))
		}
	})
	return s
}

func (s *sandbox) oneOf(words ...string) string { return words[s.IntN(len(words))] }

func (s *sandbox) apply(node *model.Node, line string) []model.Change {
	update, err := ofctl.ParseUpdate(line, nil)
	if err != nil {
		s.t.Fatalf("%s: %v", line, err)
	}
	s.event++
	changes, err := node.Apply(update, model.Origin{Event: s.event})
	if err != nil {
		s.t.Fatalf("%s: %v", line, err)
	}
	s.log = append(s.log, node.Name+" "+line)
	return changes
}

func (s *sandbox) match(table int) string {
	match := fmt.Sprintf("table=%d,ip", table)
	for _, field := range [][]string{
		{"nw_dst=10.0.0.0/31", "nw_dst=10.0.0.2/31", "nw_dst=10.0.0.1", "nw_dst=10.0.0.2", "nw_dst=10.0.0.3", "nw_dst=10.0.0.0", ""},
		{"nw_src=10.0.0.1", "nw_src=10.0.0.2/31", "", "", "", ""},
		{"in_port=1", "in_port=2", "in_port=3", "", "", "", "", "", ""},
		{"dl_vlan=5", "vlan_tci=0", "", "", "", "", "", ""},
		{"reg0=1/1", "reg0=2/3", "reg0=0/1", "", "", "", "", "", ""},
	} {
		if term := s.oneOf(field...); term != "" {
			match += "," + term
		}
	}
	return match
}

func (s *sandbox) actions(table int) string {
	var actions []string
	if s.IntN(3) == 0 {
		actions = append(actions, s.oneOf("set_field:10.0.0.2->nw_dst", "mod_vlan_vid:5", "strip_vlan", "dec_ttl", "load:1->reg0[0]",
			"move:nw_dst[0..1]->reg0[0..1]", "move:nw_src[0]->nw_dst[1]", "push:nw_src,push:nw_dst,pop:nw_src,pop:nw_dst"))
	}
	output := fmt.Sprint("output:", 1+s.IntN(sandboxPorts))
	ends := []string{output, output, output, output, output, "in_port", "group:3", "note:00", "controller"}
	if table < 2 {
		ends = append(ends, fmt.Sprintf("resubmit(,%d)", table+1), fmt.Sprintf("clone(resubmit(,%d))", table+1), fmt.Sprintf("goto_table:%d", table+1))
	}
	if s.copies {
		ends = append(ends, "flood", output+",output:2")
	}
	if s.copies && table < 2 {
		ends = append(ends, "group:2", fmt.Sprintf("resubmit(,%d),%s", table+1, output))
	}
	if s.choices {
		ends = append(ends, "group:1")
	}
	return strings.Join(append(actions, s.oneOf(ends...)), ",")
}

// change makes one random update.
func (s *sandbox) change() []model.Change {
	node, table := s.net.Nodes[s.IntN(len(s.net.Nodes))], max(0, s.IntN(5)-2)
	switch s.IntN(16) {
	case 0:
		port, up := uint32(1+s.IntN(sandboxPorts)), s.IntN(2) == 0
		s.log = append(s.log, fmt.Sprint(node.Name, " port ", port, " up=", up))
		changes, _ := node.SetPortUp(port, up, model.Origin{})
		return changes
	case 1:
		return s.apply(node, "flow delete "+s.match(table))
	case 2:
		return s.apply(node, "flow modify "+s.match(table)+",actions="+s.actions(table))
	case 3:
		return s.apply(node, fmt.Sprintf("group modify group_id=3,type=ff,bucket=watch_port:%[1]d,output:%[1]d,bucket=watch_port:3,output:3", 1+s.IntN(sandboxPorts)))
	}
	priority := 1 + s.IntN(60000)
	if s.choices {
		priority = s.IntN(6)
	}
	return s.apply(node, fmt.Sprintf("flow add priority=%d,%s,actions=%s", priority, s.match(table), s.actions(table)))
}

// A specimen is one of the packets that the rules tell apart.
type specimen struct {
	header flow.Header
	bits   []bdd.Var
}

func specimens() (all []specimen) {
	const ipPackets = 4 * 3 * 2
	for i := range uint64(ipPackets + 1) {
		var p specimen
		p.header.Set(flow.EthType, flow.Uint(flow.EthIPv4))
		p.header.Set(flow.IPTTL, flow.Uint(64))
		p.header.Set(flow.IPDst, flow.Uint(10<<24+i%4))
		p.header.Set(flow.IPSrc, flow.Uint(10<<24+i/4%3))
		p.header.Set(flow.VLANTCI, flow.Uint(i/12*0x1005))
		p.header.Set(flow.CTNextState, flow.Uint(flow.CTTracked|flow.CTNew))
		if i/4%3 == 2 {
			p.header.Set(flow.CTNextState, flow.Uint(flow.CTTracked|flow.CTEstablished))
			p.header.Set(flow.CTNextMark, flow.Uint(1))
		}
		if i == ipPackets {
			p.header = flow.Header{}
			p.header.Set(flow.EthType, flow.Uint(flow.EthARP))
			p.header.Set(flow.CTNextState, flow.Uint(flow.CTTracked|flow.CTNew))
		}
		for v := range forward.FirstWorld {
			if p.header[v/64]>>(63-v%64)&1 != 0 {
				p.bits = append(p.bits, v)
			}
		}
		all = append(all, p)
	}
	return all
}

// A verdict is what tracing says of one packet.
type verdict struct {
	fates                map[forward.Fate]bool
	loops, lost, arrives bool
	unsure               bool
}

func (s *sandbox) judge(engine *forward.Engine, entry forward.Entry, p *specimen) verdict {
	v := verdict{fates: map[forward.Fate]bool{}}
	paths := engine.Trace(entry, &p.header, nil)
	losing, arriving := 0, 0
	for _, path := range paths {
		fate, last := forward.Fate{Outcome: path.Outcome()}, path.Last()
		switch path.Outcome() {
		case forward.Delivered:
			fate.Node, fate.Port = last.Node.Name, last.Node.PortID(last.Out)
			arriving++
		case forward.Controller:
			fate.Node = last.Node.Name
		case forward.Loop:
			v.loops = true
		case forward.Unknown:
			v.unsure = true
		}
		if path.Lost() || path.Why == forward.DefaultDrop {
			losing++
		}
		v.fates[fate] = true
		// A switch settles a tie the same way each time, which the sets know and a trace does not.
		tied := map[*model.Node]bool{}
		for _, hop := range path.Hops {
			if slices.ContainsFunc(hop.Uses(), func(use forward.Use) bool { return use.Rival != nil }) {
				v.unsure, tied[hop.Node] = v.unsure || tied[hop.Node], true
			}
		}
	}
	v.lost, v.arrives = losing == len(paths), arriving > 0
	if s.choices {
		v.lost, v.arrives = losing > 0, arriving == len(paths)
	}
	return v
}

func seeds(t *testing.T, n uint64, test func(*sandbox)) {
	for seed := range n {
		if !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { test(newSandbox(t, seed)) }) {
			return
		}
	}
}

func TestSetsOfPacketsAgreeWithTracingEach(t *testing.T) {
	agreeWithTracingEach(t, func(s *sandbox) {
		for range 50 {
			s.change()
		}
	})
}

func agreeWithTracingEach(t *testing.T, fill func(*sandbox)) {
	packets, loops := specimens(), 0
	seeds(t, 300, func(s *sandbox) {
		fill(s)
		engine, tracer := forward.NewEngine(forward.NewFacts(s.net)), forward.NewEngine(forward.NewFacts(s.net))
		var a assessor
		a.explore(engine, flow.Match{}, engine.Entries())
		looping, losing := a.Looping(), a.losing(lostOrDefaulted)
		for _, start := range a.Starts {
			fates := a.FatesFrom(start, bdd.Full, looping)
			for _, p := range packets {
				holds := func(set bdd.Set) bool { return a.Sets.Holds(a.Sets.Sometimes(set, forward.FirstWorld), p.bits) }
				want := s.judge(tracer, start.At(), &p)
				if want.unsure {
					continue
				}
				where := fmt.Sprint(start.At(), " ", ofctl.FormatPacket(&p.header, ""))
				for fate := range want.fates {
					if !holds(fates.Packets(a.Sets, fate)) {
						s.t.Fatalf("%s: only tracing gives %v", where, fate)
					}
				}
				for fate := range fates {
					if holds(fates.Packets(a.Sets, fate)) && !want.fates[fate] {
						s.t.Fatalf("%s: only the sets give %v; tracing gives %v", where, fate, want.fates)
					}
				}
				if (!s.copies || !s.choices) && !want.loops && holds(losing[start.Index]) != want.lost {
					s.t.Fatalf("%s: tracing says lost=%v", where, want.lost)
				}
				if want.loops {
					loops++
				}
			}
		}
	})
	if loops < 100 {
		t.Errorf("only %d packets looped, which tests too little", loops)
	}
}

func (c *checker) affects(kind Kind, entry forward.Entry, p *specimen) bool {
	for _, f := range c.open {
		if f.Kind == kind && c.engine.Sets.Holds(f.packets[entry], p.bits) {
			return true
		}
	}
	return false
}

func TestIncrementalFindingsEqualThoseFromScratch(t *testing.T) {
	equalThoseFromScratch(t, 90, func(s *sandbox, _ int) []model.Change { return s.change() })
}

func equalThoseFromScratch(t *testing.T, networks uint64, change func(s *sandbox, step int) []model.Change) {
	packets, seen := specimens(), map[Kind]int{}
	type packetAt struct {
		entry forward.Entry
		index int
	}
	seeds(t, networks, func(s *sandbox) {
		c := newChecker(s.net, nil, nil)
		c.collectAt = 2000
		delivered := map[packetAt]bool{}
		for step := range 60 {
			if err := c.observe(s.t.Context(), trigger{changes: change(s, step)}); err != nil {
				s.t.Fatal(err)
			}
			fresh := newChecker(s.net, nil, nil)
			if err := fresh.review(s.t.Context(), trigger{dump: true}, everything, false); err != nil {
				s.t.Fatal(err)
			}
			for _, entry := range fresh.engine.Entries() {
				for i, p := range packets {
					where := func() string { return fmt.Sprint(entry, " ", ofctl.FormatPacket(&p.header, "")) }
					for _, kind := range []Kind{KindLoop, KindAmbiguous} {
						if got, want := c.affects(kind, entry, &p), fresh.affects(kind, entry, &p); got != want {
							s.t.Fatalf("%s: %s is %v, and from scratch %v", where(), kind, got, want)
						} else if got {
							seen[kind]++
						}
					}
					if s.copies && s.choices {
						continue
					}
					now, key := s.judge(fresh.engine, entry, &p), packetAt{entry, i}
					if got, want := c.affects(KindBlackhole, entry, &p), now.lost && delivered[key]; got != want && !now.loops && !now.unsure {
						s.t.Fatalf("%s: blackhole is %v, and by tracing every state %v", where(), got, want)
					} else if got {
						seen[KindBlackhole]++
					}
					delivered[key] = delivered[key] || now.arrives
				}
			}
		}
	})
	if min(seen[KindLoop], seen[KindAmbiguous], seen[KindBlackhole]) < 100 {
		t.Errorf("too few findings to test much: %v", seen)
	}
}
