package playback

import (
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// contentsOf spells out a player's state, with or without the events that it came from.
func contentsOf(p *Player, origins bool) string {
	var out strings.Builder
	for _, n := range p.Network.Nodes {
		fmt.Fprintln(&out, n.Name, n.WhyUnknown() != "", len(n.Wires), len(n.Ports))
		for _, r := range n.DescribeRules() {
			if !origins {
				r.Event, r.Uncertain = 0, fmt.Sprint(r.Uncertain != "")
			}
			fmt.Fprintln(&out, r)
		}
	}
	return out.String()
}

// randomScript has something of all that a player must remember from one event to the next.
func randomScript(seed uint64) *script {
	r := rand.New(rand.NewPCG(seed, 0))
	s := newScript("s1", "s2")
	s.lldp(1)
	s.on("r1").json(store.RouterDump, routing.Dump{Routes: []routing.Route{}, Addresses: []routing.Address{}})
	for range 400 {
		s.on(fmt.Sprint("s", 1+r.IntN(2))).now += time.Duration(r.IntN(3)) * 300 * time.Millisecond
		add := fmt.Sprintf("flow add priority=%d,idle_timeout=%d,hard_timeout=%d,actions=output:%d", r.IntN(20), r.IntN(9), r.IntN(20), r.IntN(3)+1)
		switch s.xid++; r.IntN(16) {
		case 0:
			s.refuse(s.send(add))
		case 1, 2:
			s.send(&openflow.BundleAdd{ID: 1, Message: openflow.Message{Body: must(ofctl.ParseUpdate(add, nil))}})
		case 3:
			s.send(&openflow.BundleControl{ID: 1, Op: openflow.BundleCommit})
		case 4:
			s.add(store.Disconnect, nil)
			s.now += time.Duration(r.IntN(4)) * time.Second
			s.json(store.Connect, payload.Connect{})
		case 5:
			s.send(fmt.Sprintf("flow modify_strict priority=%d,actions=drop", r.IntN(20)))
		case 6:
			command := fmt.Sprintf("address %s 10.0.%d.1/24 dev eth0", []string{"add", "del"}[r.IntN(2)], r.IntN(3))
			s.on("r1").json(store.RouterUpdate, []routing.Update{must(iproute.ParseUpdate(command))})
		default:
			s.send(add)
		}
	}
	return s
}

func check(t testing.TB, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestSeekByCheckpointEqualsPlaying(t *testing.T) {
	for seed := range uint64(4) {
		s := randomScript(seed)
		s.xid++
		s.on("s1").send(openflow.AllFlows())
		for range 40 { // a checkpoint falls within this dump
			s.send("flow add priority=99,actions=drop")
		}
		s.hear(flowReply(false, "priority=98,actions=drop"))
		w := must(store.Create(filepath.Join(t.TempDir(), "t.med")))
		defer w.Close()
		cache := store.CacheOf(w)
		for _, part := range [][]store.Event{s.events[:200], s.events[200:]} { // the second continues the trace
			x := must(NewIndexer(t.Context(), w, cache))
			x.spacing, x.interval, x.lag = 10, 10, int(seed)*10 // with no lag, refusals come too late
			for _, e := range part {
				check(t, w.Write(e), x.Add(e))
			}
			check(t, x.Close(), w.Flush())
		}
		if seed == 3 {
			id, _, err := cache.Get(checkpointBlob, math.MaxUint64)
			check(t, err, cache.Put(checkpointBlob, id, []byte("damaged")), w.Flush())
		}
		indexed, plain := must(Open(t.Context(), w, Options{})), s.open(t)
		if from := indexed.survey.nearestCheckpoint(cache, Moment{}).Event; seed > 0 && from < 300 || fmt.Sprint(indexed.Summary) != fmt.Sprint(plain.Summary) {
			t.Fatalf("seed %d: the last checkpoint is at %d; the summary is %v, want %v", seed, from, indexed.Summary, plain.Summary)
		}
		for _, e := range s.events {
			for _, at := range []Moment{{Event: e.ID}, {Time: e.Time.Add(time.Second)}} {
				if e.ID%19 != 0 && e.ID != plain.Last {
					continue
				}
				if got, want := contentsOf(must(indexed.Seek(t.Context(), at)), true), contentsOf(must(plain.Seek(t.Context(), at)), true); got != want {
					t.Fatalf("seed %d, at %v: got\n%s\nwant\n%s", seed, at, got, want)
				}
			}
		}
	}
}

func TestCutTraceGoesOnAsTheWholeDoes(t *testing.T) {
	s := randomScript(5)
	whole := s.open(t)
	for id := uint64(10); id < whole.Last-20; id += 13 {
		cut := &script{events: append(must(must(whole.Seek(t.Context(), Moment{Event: id})).Rebuild()), s.events[id:]...)}
		for i := range cut.events {
			cut.events[i].ID = uint64(i + 1)
		}
		if whole.Refused(id) != "" {
			continue // the cut parts an error from its message
		}
		at := Moment{Time: s.events[id+15].Time}
		if got, want := contentsOf(must(cut.open(t).Seek(t.Context(), at)), false), contentsOf(must(whole.Seek(t.Context(), at)), false); got != want {
			t.Fatalf("cut at %d: got\n%s\nwant\n%s", id, got, want)
		}
	}
}

func TestStepsMayBeLeftAndResumed(t *testing.T) {
	r := randomScript(6).open(t)
	p := r.Begin()
	for want := range r.Begin().Steps(t.Context(), Moment{}) {
		for got := range p.Steps(t.Context(), Moment{}) {
			if got.Moment != want.Moment || got.Cause != want.Cause || len(got.Changes) != len(want.Changes) {
				t.Fatalf("got %+v, want %+v", got, want)
			}
			break
		}
	}
	if p.Event != r.Last {
		t.Errorf("stopped at %d of %d", p.Event, r.Last)
	}
}
