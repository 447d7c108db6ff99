package loss_test

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
)

// A fabric writes the trace of two leaves and two spines, each on its own machine. Packets go from the
// port lan of l1 to that of l2, and every other port is named after its peer.
type fabric struct {
	*rand.Rand
	events []store.Event
	now    time.Time
	// clocks holds how far ahead each node's is, and deaf the nodes whose samples are left out.
	clocks map[string]time.Duration
	deaf   map[string]bool
	// rewrite changes the labels past l1.
	rewrite bool
}

var (
	start = time.Unix(1_800_000_000, 0)
	peers = map[string][]string{"l1": {"lan", "s1", "s2"}, "l2": {"lan", "s1", "s2"}, "s1": {"l1", "l2"}, "s2": {"l1", "l2"}}
	nodes = []string{"l1", "l2", "s1", "s2"}
)

const toLAN = `{"table":254,"dst":"10.2.0.0/24","hops":[%s]}`

func newFabric(seed uint64) *fabric {
	f := &fabric{Rand: rand.New(rand.NewPCG(seed, 1)), now: start, clocks: map[string]time.Duration{}, deaf: map[string]bool{}}
	hop := func(link string) string { return fmt.Sprintf(`{"link":%q,"via":"169.254.0.1","onlink":true}`, link) }
	hops := map[string]string{"l1": hop("s1") + "," + hop("s2"), "s1": hop("l2"), "s2": hop("l2"), "l2": `{"link":"lan"}`}
	for _, node := range nodes {
		var links []string
		for _, port := range peers[node] {
			links = append(links, fmt.Sprintf(`{"name":%q,"kind":"veth","mac":"02:00:00:00:00:01"}`, port))
		}
		f.add(node, store.RouterDump, json.RawMessage(fmt.Sprintf(`{"links":[%s],"routes":[`+toLAN+`],
			"neighbours":[{"link":"lan","addr":"10.2.0.2","mac":"02:00:00:00:00:02"}]}`, strings.Join(links, ","), hops[node])))
	}
	f.add("", store.Wiring, json.RawMessage(`{"links":[["l1:s1","s1:l1"],["l1:s2","s2:l1"],["l2:s1","s1:l2"],["l2:s2","s2:l2"]]}`))
	f.wait(time.Second)
	f.wait(time.Second)
	return f
}

func (f *fabric) add(node string, kind store.Kind, value any) {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	f.events = append(f.events, store.Event{Time: f.now.Add(f.clocks[node]), Node: node, Machine: node, Kind: kind, Data: data})
}

// wait lets time pass, and has the nodes vouch for it.
func (f *fabric) wait(d time.Duration) {
	f.now = f.now.Add(d)
	for _, node := range nodes {
		if !f.deaf[node] {
			f.add(node, store.Sampling, payload.Sampling{Rate: 10, Ports: peers[node]})
		}
	}
}

// route changes the route of s1.
func (f *fabric) route(op string) {
	f.add("s1", store.RouterUpdate, json.RawMessage(fmt.Sprintf(`[{"op":%q,"route":`+toLAN+`}]`, op, `{"link":"l2","via":"169.254.0.1","onlink":true}`)))
}

// A dropper says whether a flow's packet is lost just before a point, such as "s1:l1 in".
type dropper func(point string, flow int) bool

func healthy(string, int) bool { return false }

func (f *fabric) send(packets, flows int, drops dropper) {
	for range packets {
		flow, label := f.IntN(flows), f.Uint32()
		frame := slices.Concat([]byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 1, 8, 0, 0x45, 0, 0, 99, 0, 0, 0, 0, 60, 17, 0, 0, 10, 1, 0, byte(2 + flow>>15), 10, 2, 0, 2},
			binary.BigEndian.AppendUint16(nil, uint16(1<<15+flow%(1<<15))), []byte{0, 53, 0, 79, 0, 0})
		spine := fmt.Sprint("s", 1+flow%2)
		for i, at := range [][2]string{{"l1", "lan"}, {"l1", spine}, {spine, "l1"}, {spine, "l2"}, {"l2", spine}, {"l2", "lan"}} {
			s, way := payload.Sample{InPort: at[1], Rate: 10, Length: 113, Frame: frame, Labels: []uint32{label}}, " in"
			if i%2 == 1 {
				s.InPort, s.OutPorts, s.Leaving, way = "", []string{at[1]}, true, " out"
			}
			if f.now = f.now.Add(50 * time.Microsecond); drops(at[0]+":"+at[1]+way, flow) {
				break
			}
			if i > 1 && f.rewrite {
				s.Labels[0]++
			}
			if !f.deaf[at[0]] {
				f.add(at[0], store.Sample, s)
			}
		}
	}
}

type events []store.Event

func (all events) Events(after uint64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		for i := int(after); i < len(all); i++ {
			e := all[i]
			if e.ID = uint64(i + 1); !yield(e, nil) {
				return
			}
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f *fabric) end() events {
	f.wait(3 * time.Second)
	slices.SortStableFunc(f.events, func(a, b store.Event) int { return a.Time.Compare(b.Time) })
	return f.events
}

func (f *fabric) check(t *testing.T) verdict.Report {
	return must(check.Recording(t.Context(), must(playback.Open(t.Context(), f.end(), playback.Options{})), check.Options{}))
}

// measured lists the findings that samples gave.
func measured(findings []verdict.Finding) (text string) {
	for _, f := range findings {
		if f.Loss != nil {
			text += fmt.Sprintf("%s %s %s;", f.Kind, f.Nodes, f.Loss.Pattern)
		}
	}
	return text
}

func third(points ...string) dropper {
	return func(point string, flow int) bool { return flow%3 == 0 && slices.Contains(points, point) }
}

func TestWhereLossIsAndIsNot(t *testing.T) {
	allAt := func(where string) dropper { return func(point string, _ int) bool { return point == where } }
	for name, c := range map[string]struct {
		stage func(*fabric)
		want  string
	}{
		"a link":            {func(f *fabric) { f.send(900, 200, third("s2:l1 in")) }, "loss [l1 s2] flows;"},
		"a port's queue":    {func(f *fabric) { f.send(900, 200, third("s1:l2 out")) }, "loss [l2 s1] flows;"},
		"one ECMP member":   {func(f *fabric) { f.send(5000, 1000, third("l1:s2 out")) }, "loss [l1 s2] flows;"},
		"every ECMP member": {func(f *fabric) { f.send(5000, 1000, third("l1:s1 out", "l1:s2 out")) }, "loss [l1] flows;"},
		"the last node":     {func(f *fabric) { f.send(900, 200, third("l2:lan out")) }, "loss [l2] flows;"},
		"a noisy member": {func(f *fabric) {
			f.send(3000, 200, func(point string, _ int) bool { return point == "l1:s1 out" && f.IntN(10) == 0 })
		}, "loss [l1 s1] spread;"},
		"a dead link, twice": {func(f *fabric) {
			for range 2 {
				f.send(100, 50, allAt("l2:s1 in"))
				f.send(100, 50, healthy)
				f.wait(20 * time.Second)
			}
		}, "loss [l2 s1] all;loss [l2 s1] all;"},
		"one in a thousand": {func(f *fabric) { f.send(10_000, 200, func(string, int) bool { return f.IntN(1000) == 0 }) }, ""},
		"a gap": {func(f *fabric) {
			f.add("s1", store.Gap, payload.Gap{Harmless: true})
			f.deaf["s1"] = true
			f.send(500, 50, healthy)
			f.deaf["s1"] = false
			f.wait(time.Second)
			f.send(500, 50, healthy)
		}, ""},
		"a recorder that is killed": {func(f *fabric) {
			f.deaf["s1"] = true
			f.send(500, 50, healthy)
			f.wait(time.Minute)
		}, ""},
		"a change of route": {func(f *fabric) {
			f.send(50, 50, allAt("s1:l2 out")) // the recorder hears of it late
			f.route("delete")
			f.send(200, 50, allAt("s1:l2 out"))
			f.route("replace")
		}, ""},
		"clocks a second apart": {func(f *fabric) {
			f.clocks["s1"] = time.Second
			f.wait(2 * time.Second)
			f.send(900, 200, third("s1:l1 in"))
		}, "loss [l1 s1] flows;"},
		"a device that rewrites packets": {func(f *fabric) {
			f.rewrite = true
			f.send(900, 200, healthy)
		}, ""},
	} {
		f := newFabric(1)
		f.send(20, 20, healthy)
		c.stage(f)
		if report := f.check(t); measured(report.Findings) != c.want {
			t.Errorf("%s: %s, want %s\n%+v", name, measured(report.Findings), c.want, report)
		}
	}
}

func TestClocksThatAreFarApartAreNoLoss(t *testing.T) {
	for _, node := range nodes {
		for _, offset := range []time.Duration{10 * time.Second, -10 * time.Second} {
			f := newFabric(1)
			f.clocks[node] = offset
			f.wait(20 * time.Second)
			f.send(200, 50, healthy)
			f.wait(20 * time.Second)
			if got := measured(f.check(t).Findings); strings.Contains(got, "loss") || node == "l2" && offset > 0 && !strings.Contains(got, "unknown") {
				t.Errorf("%s is off by %v: %q", node, offset, got)
			}
		}
	}
}

func TestCountsAreThoseOfWhatWasDropped(t *testing.T) {
	for seed := range uint64(10) {
		f := newFabric(seed)
		where, share := []string{"s1:l1 in", "s2:l2 out", "l2:s1 in"}[seed%3], 0.05+f.Float64()/2
		var lost, of, reached int64
		f.send(1000, 100, func(point string, _ int) bool {
			if point != where {
				return false
			}
			drop := f.Float64() < share
			if drop || lost > 0 {
				reached++
			}
			if drop {
				lost, of = lost+1, reached
			}
			return drop
		})
		findings := f.check(t).Findings
		if len(findings) != 1 || findings[0].Loss.Lost != lost || findings[0].Loss.Of != of || findings[0].Sampled.Packets != 10*lost {
			t.Errorf("seed %d: %d of %d were lost at %s: %+v", seed, lost, of, where, findings)
		}
	}
}

func TestFewSamplesSayWhatTheyCannotShow(t *testing.T) {
	f := newFabric(1)
	f.send(100, 100, healthy)
	notes := strings.Join(f.check(t).Notes, "\n")
	if !strings.Contains(notes, "too few packets were sampled to show any loss out of l2:s1") || !strings.Contains(notes, "may not show a loss of under 2") {
		t.Error(notes)
	}
}

func TestFindingsSortByTheTrafficThatMetThem(t *testing.T) {
	f := newFabric(1)
	var met []int64
	for _, packets := range []int{0, 40, 200} {
		lost := int64(0)
		f.wait(5 * time.Second)
		f.route("delete")
		f.send(packets, 50, func(point string, _ int) bool {
			if point == "s1:l2 out" {
				lost++
			}
			return point == "s1:l2 out"
		})
		f.wait(time.Second)
		f.route("replace")
		f.send(30, 50, healthy)
		met = slices.Insert(met, 0, lost)
	}
	var got []int64
	for _, finding := range f.check(t).Findings {
		got = append(got, finding.Sampled.Samples)
	}
	if !slices.Equal(got, met) {
		t.Errorf("the findings were met by %d samples, want %d", got, met)
	}
}

func TestFollowTellsOfALossWhileItLasts(t *testing.T) {
	f := newFabric(1)
	f.send(900, 200, third("s2:l1 in"))
	recording := must(playback.Open(t.Context(), f.end(), playback.Options{}))
	var told []verdict.Finding
	report := must(check.Follow(t.Context(), recording, check.Options{}, func() (bool, error) {
		if last := told[len(told)-1]; last.Until != nil {
			return false, nil
		}
		f.send(200, 200, healthy)
		recording.Source = f.end()
		return recording.Extend(t.Context())
	}, func(f verdict.Finding) { told = append(told, f) }))
	if whole := f.check(t).Findings; len(report.Findings) != 1 || told[0].Until != nil || told[0].ID != whole[0].ID || told[len(told)-1].Share != whole[0].Share {
		t.Errorf("told of %+v, and not %+v", told, whole)
	}
}

func TestCountersShowLossAndNotOffload(t *testing.T) {
	for name, c := range map[string]struct{ packets, bytes float64 }{"healthy": {1, 1}, "merged": {0.1, 0.96}, "lossy": {0.6, 0.6}} {
		f := newFabric(1)
		for second := range 600 {
			f.now = f.now.Add(time.Second)
			sent := 1000 * float64(second)
			switch second % 60 {
			case 0:
				f.add("l1", store.Counters, payload.Counters{Ports: []payload.PortCounters{{Port: "s1", Sent: payload.Counter{Packets: uint64(sent), Bytes: uint64(1500 * sent)}}}})
			case 25:
				f.add("s1", store.Counters, payload.Counters{Ports: []payload.PortCounters{{Port: "l1", Received: payload.Counter{Packets: uint64(sent * c.packets), Bytes: uint64(1500 * sent * c.bytes)}}}})
			}
		}
		findings := f.check(t).Findings
		if lossy := name == "lossy"; !lossy && len(findings) > 0 || lossy && (measured(findings) != "loss [l1 s1] unclear;" || findings[0].Share > 1-c.packets) {
			t.Errorf("%s: %+v", name, findings)
		}
	}
}

// BenchmarkSamples opens and checks a trace, in which one link loses 5% of 50,000 flows.
func BenchmarkSamples(b *testing.B) {
	for _, samples := range []int{1e6, 1e7} {
		b.Run(fmt.Sprint(samples), func(b *testing.B) {
			path, f := filepath.Join(b.TempDir(), "samples.med"), newFabric(1)
			trace := must(store.Create(path))
			indexer := must(playback.NewIndexer(b.Context(), events{}, store.FileOf(trace)))
			for id := uint64(0); id < uint64(samples); f.events = nil {
				f.send(1000, 50_000, func(point string, flow int) bool { return point == "s1:l1 in" && flow%40 == 0 })
				for _, e := range f.events {
					id++
					e.ID = id
					must(0, errors.Join(trace.Write(e), indexer.Add(e)))
				}
			}
			must(0, errors.Join(trace.Flush(), indexer.Close(), trace.Close()))
			for b.Loop() {
				recording := must(playback.Open(b.Context(), must(store.Open(path)), playback.Options{}))
				findings := must(check.Recording(b.Context(), recording, check.Options{})).Findings
				if measured(findings) != "loss [l1 s1] flows;" || math.Abs(findings[0].Share-0.05) > 0.01 {
					b.Fatalf("%+v", findings)
				}
			}
		})
	}
}
