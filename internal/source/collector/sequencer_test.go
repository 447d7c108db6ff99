package collector

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/store/tracefile"
)

var epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func second(n int) time.Time { return epoch.Add(time.Duration(n) * time.Second) }

// A bench is a sequencer with a trace in memory.
type bench struct {
	*sequencer
	trace []store.Event
	marks tracefile.Marks
}

func (b *bench) restart() *bench {
	var reached time.Time
	if len(b.trace) > 0 {
		reached = b.trace[len(b.trace)-1].Time
	}
	b.sequencer = must(newSequencer(b.marks, reached, time.Second, func(string, ...any) {}))
	b.ticks = firstTicks
	for _, m := range b.members {
		m.heard = b.ticks
	}
	return b
}

func newBench() *bench { return (&bench{marks: tracefile.Marks{}}).restart() }

func (b *bench) commit() {
	b.release(second(1_000_000))
	events, marks := b.pending()
	b.trace = append(b.trace, events...)
	maps.Copy(b.marks, marks)
	b.committed()
}

// batchOf returns a message of a machine whose clock is behind by so much.
func batchOf(e envelope, machine string, behind time.Duration, through time.Time, events ...store.Event) []byte {
	e.identity, e.Machine, e.Count = identity{machine, max(e.Trace, 1)}, machine, uint64(len(events))
	e.Clock, e.Through = &reading{Offset: behind}, through.Add(-behind).UnixNano()
	events = slices.Clone(events)
	for i := range events {
		events[i].Time = events[i].Time.Add(-behind)
	}
	return seal(&e, tracefile.Pack(must(store.Encode(events))))
}

func update(node string, at int) store.Event {
	return store.Event{Time: second(at), Node: node, Kind: store.RouterUpdate, Data: []byte("[]")}
}

func (b *bench) send(t *testing.T, e envelope, machine string, through int, events ...store.Event) {
	t.Helper()
	if err := b.receive(batchOf(e, machine, 0, second(through), events...), 1, epoch); err != nil {
		t.Fatal(err)
	}
}

// want compares the trace with words such as "a@3", "gap[a]@4" and "resumed[a]@9".
func (b *bench) want(t *testing.T, want string) {
	t.Helper()
	var words []string
	for _, e := range b.trace {
		word, notice := e.Node, payload.Notice{What: "gap"}
		if e.Kind == store.Gap || e.Kind == store.Notice {
			_ = json.Unmarshal(e.Data, &notice)
			word = fmt.Sprint(notice.What, notice.Nodes)
		}
		words = append(words, fmt.Sprint(word, "@", int(e.Time.Sub(epoch).Seconds())))
	}
	if got := strings.Join(words, " "); got != want {
		t.Fatalf("the trace is %q, want %q", got, want)
	}
}

// However batches are cut, repeated and mixed, and whenever the collector restarts, the trace is all
// events sorted by time.
func TestAgreesWithSorting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all []store.Event
		var streams [][][]byte
		for i := range rapid.IntRange(1, 4).Draw(t, "machines") {
			name, behind := fmt.Sprint("m", i), time.Duration(rapid.IntRange(-2, 2).Draw(t, "behind"))*time.Hour
			var own []store.Event
			for at := i; len(own) < 12; {
				at += 4 * rapid.IntRange(1, 3).Draw(t, "pause")
				own = append(own, update(name, at))
			}
			var batches [][]byte
			for sent := 0; sent < len(own); {
				from := rapid.IntRange(max(sent-3, 0), sent).Draw(t, "from")
				sent = rapid.IntRange(sent+1, len(own)).Draw(t, "to")
				batches = append(batches, batchOf(envelope{After: uint64(from)}, name, behind, own[sent-1].Time, own[from:sent]...))
			}
			all, streams = append(all, own...), append(streams, append(batches, batchOf(envelope{After: 12}, name, behind, second(1000))))
		}
		b := newBench()
		var stream [][]byte
		for turn := 0; len(streams) > 0; turn++ {
			i := turn // each machine is heard before any is waited for
			if turn >= len(all)/12 {
				i = rapid.IntRange(0, len(streams)-1).Draw(t, "whose")
			}
			unread := streams[i][:1]
			if stream, streams[i] = append(stream, unread...), streams[i][1:]; len(streams[i]) == 0 {
				streams = slices.Delete(streams, i, i+1)
			}
			if rapid.IntRange(0, 3).Draw(t, "restart") == 0 {
				b.restart()
				unread = stream
			}
			for _, message := range unread {
				if err := b.receive(message, 1, epoch); err != nil {
					t.Fatal(err)
				}
			}
			if turn >= len(all)/12 {
				b.commit()
			}
		}
		slices.SortFunc(all, func(a, b store.Event) int { return a.Time.Compare(b.Time) })
		if !slices.EqualFunc(b.trace, all, func(a, b store.Event) bool { return a.Node == b.Node && a.Time.Equal(b.Time) }) {
			t.Fatalf("%d events came of %d:\n%v", len(b.trace), len(all), b.trace)
		}
	})
}

func TestSilentMachineHasAGapUntilItHasCaughtUp(t *testing.T) {
	b := newBench()
	b.send(t, envelope{}, "A", 2, update("a", 1))
	b.send(t, envelope{}, "B", 9, update("b", 2), update("b", 5))
	b.commit()
	b.want(t, "a@1 b@2")
	b.ticks += b.patience + 1
	b.send(t, envelope{After: 2}, "B", 10)
	b.commit()
	b.want(t, "a@1 b@2 gap[a]@2 b@5")
	if down := b.restart().sources()[0].Down; down != "nothing is heard from A" {
		t.Errorf("after a restart, A is down for %q", down)
	}
	b.send(t, envelope{After: 1}, "A", 3, update("a", 3))
	b.send(t, envelope{After: 2}, "B", 10)
	b.commit()
	b.want(t, "a@1 b@2 gap[a]@2 b@5 a@3")
	b.send(t, envelope{After: 2}, "A", 11, update("a", 4))
	b.commit()
	b.want(t, "a@1 b@2 gap[a]@2 b@5 a@3 a@4 resumed[a]@10")
}

func TestMissingEventsAreAskedForOrAGap(t *testing.T) {
	b := newBench()
	b.send(t, envelope{}, "A", 1, update("a", 1))
	b.send(t, envelope{After: 2}, "A", 3, update("a", 3))
	if w := b.welcome(identity{"A", 1}); !w.Lacking || w.After != 1 {
		t.Errorf("after a batch was lost: %+v", w)
	}
	b.send(t, envelope{After: 7, Oldest: 8, Base: 8}, "A", 9, update("a", 8), update("a", 9))
	b.send(t, envelope{identity: identity{Trace: 2}}, "A", 10, update("a", 10))
	b.send(t, envelope{After: 9, Oldest: 8, Base: 8}, "A", 11, update("a", 11))
	b.commit()
	b.want(t, "a@1 gap[a]@1 a@8 a@9 gap[a]@9 a@10")
	if w := b.welcome(identity{"A", 1}); !w.Replaced {
		t.Errorf("the earlier trace is told %+v", w)
	}
}

func TestNamesKeepMachinesApart(t *testing.T) {
	b := newBench()
	for _, machine := range []string{"A", "B"} {
		bridge := store.Event{Time: epoch, Node: "br-int", Kind: store.Connect, Data: []byte(`{"machine": "hv"}`)}
		b.send(t, envelope{}, machine, 1, bridge, update("r", 0), store.Event{Time: epoch, Kind: store.Gap, Data: []byte("{}")})
	}
	b.commit()
	b.want(t, "hv/br-int@0 r@0 gap[hv/br-int r]@0 hv-2/br-int@0 hv-2/r@0 gap[hv-2/br-int hv-2/r]@0")
}

func TestClockIsMeasuredByTheQuickestRoundTrip(t *testing.T) {
	const ms = time.Millisecond
	var r *reading
	for _, c := range []struct{ offset, out, back, want time.Duration }{
		{0, 9 * ms, ms, 0}, // within the error, the clocks are taken to agree
		{time.Hour, ms, ms, time.Hour},
		{time.Hour, 80 * ms, ms, time.Hour},
		{-time.Minute, 3 * ms, ms, -time.Minute + ms},
	} {
		if r = measure(r, epoch, epoch.Add(c.out+c.offset), epoch.Add(c.out+c.back)); r.Offset != c.want {
			t.Errorf("%+v: measured %+v", c, r)
		}
	}
}

func FuzzMessage(f *testing.F) {
	f.Add(batchOf(envelope{}, "A", time.Hour, epoch, update("a", 1)), batchOf(envelope{After: 3, Oldest: 4, Base: 4}, "A", 0, epoch, update("a", 2)))
	f.Fuzz(func(t *testing.T, first, next []byte) {
		b := newBench()
		_, _ = b.receive(first, 1, epoch), b.receive(next, 2, epoch)
		for _, m := range b.members {
			m.through = second(1000)
		}
		if b.commit(); b.waiting < 0 {
			t.Errorf("%d bytes wait", b.waiting)
		}
	})
}
