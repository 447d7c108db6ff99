package capture

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/store"
	ct "github.com/med/med/internal/testkit/capturetest"
)

const seeds = 25

// sent holds the messages that each node was sent, and sent itself.
type sent map[store.Kind]map[string][]string

func (s sent) compare(t *testing.T, r result) {
	t.Helper()
	for kind, want := range s {
		wantEqual(t, r.messages(kind), want)
	}
}

// busyWire has three switches talk at random. With ragged, segments start and end anywhere.
func busyWire(t testing.TB, random *rand.Rand, ragged bool) ([]ct.Segment, sent) {
	var (
		w     ct.Wire
		conns []*ct.Conn
	)
	for i := range 3 {
		conns = append(conns, w.Conn(fmt.Sprint("127.0.0.1:", 40000+i), "127.0.0.1:7777").Greet(t, uint64(i+1), fmt.Sprint("s", i)))
	}
	greetings := readSegments(t, w.Segments)
	all := sent{store.ToSwitch: greetings.messages(store.ToSwitch), store.FromSwitch: greetings.messages(store.FromSwitch)}
	for n := 100; n < 700; {
		i, from := random.IntN(len(conns)), random.IntN(2)
		byNode := all[[]store.Kind{ct.Switch: store.FromSwitch, ct.Controller: store.ToSwitch}[from]]
		var burst []byte
		for range 1 + random.IntN(8) {
			n++
			msg := randomMessage(t, random, from, n)
			burst, byNode[fmt.Sprint("s", i)] = append(burst, msg...), append(byNode[fmt.Sprint("s", i)], string(msg))
		}
		for len(burst) > 0 {
			size := min(len(burst), 1448)
			if ragged {
				size = min(len(burst), 1+random.IntN(300))
			}
			conns[i].Send(from, burst[:size])
			burst = burst[size:]
		}
	}
	for _, c := range conns {
		c.Close()
	}
	return w.Segments, all
}

func randomMessage(t testing.TB, random *rand.Rand, from, n int) []byte {
	switch choice := random.IntN(10); {
	case choice == 0:
		return ct.Message(t, uint32(n), &openflow.EchoRequest{})
	case from == ct.Controller:
		return ct.FlowMod(t, n)
	case choice < 4:
		return ct.Message(t, uint32(n), &openflow.BarrierReply{})
	}
	data := make([]byte, 60+random.IntN(400))
	for i := range data {
		data[i] = byte(random.Uint32())
	}
	return ct.Message(t, uint32(n), &openflow.PacketIn{BufferID: flow.NoBuffer, InPort: 1, Data: data})
}

// disorder repeats segments, whole or in part, and delays some. Times stay in their places.
func disorder(random *rand.Rand, segments []ct.Segment) (out []ct.Segment) {
	for _, s := range segments {
		if out = append(out, s); random.IntN(6) == 0 {
			if skip := random.IntN(len(s.Data) + 1); random.IntN(2) == 0 {
				s.Seq, s.Data = s.Seq+uint32(skip), s.Data[skip:]
			}
			out = append(out, s)
		}
	}
	for i := range out {
		if j := min(i+random.IntN(12), len(out)-1); random.IntN(4) == 0 {
			out[i], out[j] = out[j], out[i]
			out[i].Time, out[j].Time = out[j].Time, out[i].Time
		}
	}
	return out
}

func forEachSeed(t *testing.T, test func(t *testing.T, random *rand.Rand)) {
	for seed := range uint64(seeds) {
		if !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { test(t, rand.New(rand.NewPCG(seed, 0))) }) {
			return
		}
	}
}

func TestDisorderLosesNothing(t *testing.T) {
	forEachSeed(t, func(t *testing.T, random *rand.Rand) {
		segments, want := busyWire(t, random, true)
		r := readSegments(t, disorder(random, segments))
		want.compare(t, r)
		if gaps, ends := len(r.messages(store.Gap)), len(r.messages(store.Disconnect)); gaps != 0 || ends != 3 || len(r.nodes()) != 3 {
			t.Errorf("%d nodes have gaps, %d disconnect, and %q connect", gaps, ends, r.nodes())
		}
	})
}

func TestLossInventsNothingAndIsReported(t *testing.T) {
	forEachSeed(t, func(t *testing.T, random *rand.Rand) {
		segments, want := busyWire(t, random, random.IntN(2) == 0)
		const greetings = 21
		lossy := slices.DeleteFunc(slices.Clone(segments[greetings:]), func(s ct.Segment) bool { return len(s.Data) > 0 && random.IntN(30) == 0 })
		r := readSegments(t, disorder(random, slices.Concat(segments[:greetings], lossy)))
		total, found := 0, 0
		for kind, byNode := range want {
			for node, messages := range byNode {
				total, found = total+len(messages), found+checkLosses(t, r, node, kind, messages)
			}
		}
		if found < total*3/4 {
			t.Errorf("only %d of %d messages were found", found, total)
		}
	})
}

// checkLosses requires a node's messages to be among those sent, in order, and a gap that is not
// harmless wherever a flow-mod is missing. It returns how many there are.
func checkLosses(t *testing.T, r result, node string, kind store.Kind, sent []string) (found int) {
	excused := false
	skipTo := func(n int) {
		if !excused && slices.ContainsFunc(sent[:n], func(msg string) bool { return openflow.TypeOf([]byte(msg)) == openflow.TypeFlowMod }) {
			t.Errorf("%s lost a flow-mod after its message %d with no gap", node, found)
		}
	}
	for _, e := range r.events {
		switch {
		case e.Node != node:
		case e.Kind == store.Gap:
			excused = excused || !gapOf(e).Harmless
		case e.Kind == kind:
			at := slices.Index(sent, string(e.Data))
			if at < 0 {
				t.Fatalf("event %d was never sent, or not then: %x", e.ID, e.Data)
			}
			skipTo(at)
			sent, excused, found = sent[at+1:], false, found+1
		}
	}
	skipTo(len(sent))
	return found
}

func TestAnyStartFindsTheRest(t *testing.T) {
	forEachSeed(t, func(t *testing.T, random *rand.Rand) {
		segments, want := busyWire(t, random, true)
		r := readSegments(t, segments[30+random.IntN(len(segments)/3):])
		for kind, byNode := range want {
			for i := range 3 {
				all, got := byNode[fmt.Sprint("s", i)], r.messages(kind)[fmt.Sprint("127.0.0.1:", 40000+i)]
				if len(got) < len(all)/10 || len(got) > len(all) || !slices.Equal(got, all[len(all)-len(got):]) {
					t.Errorf("s%d has %d of %d messages of kind %d, or they are not the last ones", i, len(got), len(all), kind)
				}
			}
		}
	})
}

func TestCoverageAgreesWithABitmap(t *testing.T) {
	forEachSeed(t, func(t *testing.T, random *rand.Rand) {
		var (
			c    coverage
			seen [120]bool
		)
		for range 25 {
			start := random.Int64N(100)
			s := span{start, start + 1 + random.Int64N(8)}
			if isNew := slices.Contains(seen[s.start:s.end], false); c.add(s) != isNew {
				t.Fatalf("adding %v to %v did not report %v", s, c, isNew)
			}
			for i := s.start; i < s.end; i++ {
				seen[i] = true
			}
		}
		holes := c.holes(span{10, 90})
		for i, captured := range seen {
			inHole := slices.ContainsFunc(holes, func(h span) bool { return h.start <= int64(i) && int64(i) < h.end })
			if inHole != (!captured && 10 <= i && i < 90) {
				t.Fatalf("%v has the holes %v", c, holes)
			}
		}
	})
}
