package check

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/testkit/randomnet"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/symptom"
)

func TestSetsOfPacketsAgreeWithTracingEach(t *testing.T) {
	agreeWithTracingEach(t, func(s *randomnet.Network) {
		for range 50 {
			s.Change()
		}
	})
}

func agreeWithTracingEach(t *testing.T, fill func(*randomnet.Network)) {
	packets, loops := randomnet.Specimens(), 0
	randomnet.Seeds(t, 300, func(s *randomnet.Network) {
		fill(s)
		engine, tracer := engine.New(facts.New(s.Net)), engine.New(facts.New(s.Net))
		var a symptom.Assessor
		a.ExploreFrom(engine, flow.Match{}, engine.Entries())
		looping, losing := a.Looping(), a.Losing(symptom.LostOrDefaulted)
		for _, start := range a.Starts {
			fates := a.FatesFrom(start, bdd.Full, looping)
			for _, p := range packets {
				holds := func(set bdd.Set) bool { return a.Sets.Holds(a.Sets.Sometimes(set, symbolic.FirstWorld), p.Bits) }
				want := s.Judge(tracer, start.At(), &p)
				if want.Unsure {
					continue
				}
				where := fmt.Sprint(start.At(), " ", ofctl.FormatPacket(&p.Header, ""))
				for fate := range want.Fates {
					if !holds(fates.Packets(a.Sets, fate)) {
						s.T.Fatalf("%s: only tracing gives %v", where, fate)
					}
				}
				for fate := range fates {
					if holds(fates.Packets(a.Sets, fate)) && !want.Fates[fate] {
						s.T.Fatalf("%s: only the sets give %v; tracing gives %v", where, fate, want.Fates)
					}
				}
				if (!s.Copies || !s.Choices) && !want.Loops && holds(losing[start.Index]) != want.Lost {
					s.T.Fatalf("%s: tracing says lost=%v", where, want.Lost)
				}
				if want.Loops {
					loops++
				}
			}
		}
	})
	if loops < 100 {
		t.Errorf("only %d packets looped, which tests too little", loops)
	}
}

func (c *Checker) affects(kind verdict.Kind, entry facts.Entry, p *randomnet.Specimen) bool {
	for _, f := range c.Open {
		if f.Kind == kind && c.Engine.Sets.Holds(f.packets.At(c.Engine.Sets, entry), p.Bits) {
			return true
		}
	}
	return false
}

func TestIncrementalFindingsEqualThoseFromScratch(t *testing.T) {
	equalThoseFromScratch(t, 90, func(s *randomnet.Network, _ int) []model.Change { return s.Change() })
}

func equalThoseFromScratch(t *testing.T, networks uint64, change func(s *randomnet.Network, step int) []model.Change) {
	packets, seen := randomnet.Specimens(), map[verdict.Kind]int{}
	type packetAt struct {
		entry facts.Entry
		index int
	}
	randomnet.Seeds(t, networks, func(s *randomnet.Network) {
		c := NewChecker(s.Net, nil, nil)
		c.collectAt = 2000
		delivered := map[packetAt]bool{}
		for step := range 60 {
			if err := c.Observe(s.T.Context(), cause.Trigger{Changes: change(s, step)}); err != nil {
				s.T.Fatal(err)
			}
			fresh := NewChecker(s.Net, nil, nil)
			if err := fresh.survey(s.T.Context(), cause.Trigger{Dump: true}, false); err != nil {
				s.T.Fatal(err)
			}
			for _, entry := range fresh.Engine.Entries() {
				for i, p := range packets {
					where := func() string { return fmt.Sprint(entry, " ", ofctl.FormatPacket(&p.Header, "")) }
					for _, kind := range []verdict.Kind{verdict.KindLoop, verdict.KindAmbiguous} {
						if got, want := c.affects(kind, entry, &p), fresh.affects(kind, entry, &p); got != want {
							s.T.Fatalf("%s: %s is %v, and from scratch %v", where(), kind, got, want)
						} else if got {
							seen[kind]++
						}
					}
					if s.Copies && s.Choices {
						continue
					}
					now, key := s.Judge(fresh.Engine, entry, &p), packetAt{entry, i}
					if got, want := c.affects(verdict.KindBlackhole, entry, &p), now.Lost && delivered[key]; got != want && !now.Loops && !now.Unsure {
						s.T.Fatalf("%s: blackhole is %v, and by tracing every state %v", where(), got, want)
					} else if got {
						seen[verdict.KindBlackhole]++
					}
					delivered[key] = delivered[key] || now.Arrives
				}
			}
		}
	})
	if min(seen[verdict.KindLoop], seen[verdict.KindAmbiguous], seen[verdict.KindBlackhole]) < 100 {
		t.Errorf("too few findings to test much: %v", seen)
	}
}

func TestLoopsBetweenDatapathsEqualThoseFromScratch(t *testing.T) {
	packets, loops := randomnet.Specimens(), 0
	randomnet.Seeds(t, 40, func(s *randomnet.Network) {
		c := NewChecker(s.Net, []verdict.Kind{verdict.KindLoop}, nil)
		c.collectAt = 5000
		for step, changes := 0, s.AddDatapaths(); step < 40; step, changes = step+1, s.ChangeDatapath() {
			fresh := NewChecker(s.Net, c.only, nil)
			if err := cmp.Or(c.Observe(s.T.Context(), cause.Trigger{Changes: changes}), fresh.survey(s.T.Context(), cause.Trigger{Dump: true}, false)); err != nil {
				s.T.Fatal(err)
			}
			for _, entry := range fresh.Engine.Entries() {
				for _, p := range packets {
					if got, want := c.affects(verdict.KindLoop, entry, &p), fresh.affects(verdict.KindLoop, entry, &p); got != want {
						s.T.Fatalf("%v %s: loops is %v, and from scratch %v", entry, ofctl.FormatPacket(&p.Header, ""), got, want)
					} else if got {
						loops++
					}
				}
			}
		}
	})
	if loops < 100 {
		t.Errorf("only %d packets looped, which tests too little", loops)
	}
}
