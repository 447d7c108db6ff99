package graph_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/testkit/randomnet"
)

var specimens = randomnet.Specimens()

// A probe is one specimen at one entry.
type probe struct {
	at    facts.Entry
	index int
}

func (p probe) String() string {
	return fmt.Sprint(p.at, " ", ofctl.FormatPacket(&specimens[p.index].Header, ""))
}

// A traced is what tracing says of a probe.
type traced struct{ arrives, loops, unsure bool }

func traceAll(s *randomnet.Network) map[probe]traced {
	all, tracer := map[probe]traced{}, engine.New(facts.New(s.Net))
	for _, at := range tracer.Entries() {
		for i := range specimens {
			t := traced{unsure: s.Judge(tracer, at, &specimens[i]).Unsure}
			for _, path := range tracer.Trace(at, &specimens[i].Header, nil) {
				t.arrives = t.arrives || path.Outcome() == step.Delivered
				t.loops = t.loops || path.Outcome() == step.Loop || path.Why == step.Exhausted
			}
			all[probe{at, i}] = t
		}
	}
	return all
}

func holds(l *graph.Live, set bdd.Set, p probe) bool {
	set = l.Sets.And(l.Sets.Sometimes(set, symbolic.FirstWorld), facts.EnteredAt(l.Sets, p.at.Port))
	return l.Sets.Holds(symbolic.OfAnyEntry(l.Sets, set), specimens[p.index].Bits)
}

// answers reports whether an Answer about the view from every entry has a probe.
func answers(l *graph.Live, answer graph.Answer, p probe) bool {
	start := l.Starts[p.at.Node.Index]
	return answer != nil && holds(l, l.Sets.And(answer[start.Index], start.Reach), p)
}

func TestAnUpdateAffectsEveryPacketThatFaresOtherwise(t *testing.T) {
	differences := 0
	randomnet.Seeds(t, 30, func(s *randomnet.Network) {
		e := engine.New(facts.New(s.Net))
		l, was := graph.NewLive(&graph.Graph{}, e, nil), traceAll(s)
		for range 40 {
			changes := s.Change()
			e.Learn(changes)
			l.Update(changes)
			affected, now := l.Affected(), traceAll(s)
			l.ShowBefore(affected)
			arrived := map[probe]bool{}
			before := l.Possibly(graph.Arrival, nil)
			for p := range was {
				arrived[p] = answers(l, before, p)
			}
			l.Show(affected)
			arriving, looping := l.Possibly(graph.Arrival, nil), l.Looping()
			for p, want := range now {
				old, known := was[p]
				switch {
				case want.unsure || old.unsure || !known:
				case !holds(l, affected, p):
					if old != want {
						s.T.Fatalf("%v was %+v and is %+v, but is not affected", p, old, want)
					}
				case answers(l, arriving, p) != want.arrives || answers(l, looping, p) != want.loops:
					s.T.Fatalf("%v: the view differs from tracing, which gives %+v", p, want)
				case arrived[p] != old.arrives:
					s.T.Fatalf("%v: the view of before differs from tracing, which gave %+v", p, old)
				case old != want:
					differences++
				}
			}
			was = now
		}
	})
	if differences < 1000 {
		t.Errorf("only %d packets fared otherwise, which tests too little", differences)
	}
}

func TestCountingHopsFindsEveryLoopBetweenDatapaths(t *testing.T) {
	begun, quiet := 0, 0
	randomnet.Seeds(t, 25, func(s *randomnet.Network) {
		s.AddDatapaths()
		e := engine.New(facts.New(s.Net))
		l, was := graph.NewLive(&graph.Graph{}, e, nil), traceAll(s)
		for range 40 {
			changes := s.ChangeDatapath()
			e.Learn(changes)
			l.Update(changes)
			suspect, now := l.Extend(nil), traceAll(s)
			if !suspect {
				quiet++
			}
			if slices.ContainsFunc(slices.Collect(maps.Keys(now)), func(p probe) bool { return now[p].loops && !was[p].loops }) {
				if begun++; !suspect {
					s.T.Fatal("packets have begun to loop, unnoticed")
				}
			}
			l.Show(bdd.Full)
			looping := l.Looping()
			for p, want := range now {
				if answers(l, looping, p) != want.loops {
					s.T.Fatalf("%v: the view differs from tracing, which gives %+v", p, want)
				}
			}
			was = now
		}
	})
	if begun < 30 || quiet < 300 {
		t.Errorf("%d loops began and %d updates were quiet, which tests too little", begun, quiet)
	}
}
