package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
)

var epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// sample returns n events, the same each time, with ids from first and size bytes that do not compress.
func sample(first uint64, n, size int) []store.Event {
	events := make([]store.Event, n)
	for i := range events {
		id := first + uint64(i)
		data := make([]byte, size)
		random := rand.NewPCG(id, 0)
		for j := range data {
			data[j] = byte(random.Uint64())
		}
		events[i] = store.Event{
			ID: id, Time: epoch.Add(time.Duration(id/2) * time.Millisecond), Node: fmt.Sprint("s", id%3),
			Source: "test", Conn: uint32(id % 2), Kind: store.Kind(1 + id%11), Data: data,
		}
	}
	return events
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func collect(events iter.Seq2[store.Event, error]) (all []store.Event, err error) {
	for e, err := range events {
		if err != nil {
			return all, err
		}
		all = append(all, e)
	}
	return all, nil
}

func sameEvent(a, b store.Event) bool {
	return a.ID == b.ID && a.Time.Equal(b.Time) && a.Node == b.Node && a.Source == b.Source &&
		a.Machine == b.Machine && a.Offset == b.Offset && a.Late == b.Late && a.Conn == b.Conn && a.Kind == b.Kind && bytes.Equal(a.Data, b.Data)
}

func expect(t failer, events iter.Seq2[store.Event, error], want []store.Event) {
	t.Helper()
	got, err := collect(events)
	must(t, err)
	if !slices.EqualFunc(got, want, sameEvent) {
		t.Fatalf("got %d events that differ from the %d wanted", len(got), len(want))
	}
}

func open(t failer, path string) *store.Reader {
	t.Helper()
	r, err := store.Open(path)
	must(t, err)
	return r
}

func record(t *testing.T, path string, events []store.Event) *store.Writer {
	t.Helper()
	w, err := store.Record(path)
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	must(t, w.Write(events...))
	must(t, w.Flush())
	return w
}

func TestAgreesWithASlice(t *testing.T) {
	folder := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		path := filepath.Join(folder, "t.med")
		w, err := store.Record(path)
		must(t, err)
		defer func() { must(t, errors.Join(w.Close(), os.Remove(path))) }()
		var model []store.Event
		last, base := uint64(0), uint64(0)
		for range rapid.IntRange(1, 4).Draw(t, "steps") {
			added := sample(last+1, rapid.IntRange(1, 40).Draw(t, "count"), rapid.SampledFrom([]int{0, 9, 40000}).Draw(t, "size"))
			model, last = append(model, added...), last+uint64(len(added))
			must(t, errors.Join(w.Write(added...), w.Flush()))
			if rapid.Bool().Draw(t, "drop") {
				base = rapid.Uint64Range(base+1, last).Draw(t, "through")
				n := rapid.IntRange(1, int(min(base, 3))).Draw(t, "state")
				state := sample(base-uint64(n)+1, n, 5)
				must(t, w.Drop(base, state))
				model = append(state, model[len(model)-int(last-base):]...)
			}
			if rapid.Bool().Draw(t, "reopen") {
				must(t, w.Close())
				expect(t, open(t, path).Events(0), model)
				w, err = store.Record(path)
				must(t, err)
			}
		}
		r := open(t, path)
		if want := (store.Span{First: model[0].ID, Last: last, Start: model[0].Time, End: model[len(model)-1].Time}); r.Span() != want {
			t.Fatalf("span %v, want %v", r.Span(), want)
		}
		after := rapid.Uint64Range(0, last+1).Draw(t, "after")
		rest := slices.DeleteFunc(slices.Clone(model), func(e store.Event) bool { return e.ID <= after })
		expect(t, r.Events(after), rest)
		expect(t, w.Events(after), rest)

		at, want := epoch.Add(time.Duration(after)*time.Millisecond/2), uint64(0)
		for _, e := range model {
			if e.Time.Before(at) {
				want = e.ID
			}
		}
		if got, err := r.Before(at); err != nil || got != want {
			t.Fatalf("Before = %d, %v; want %d", got, err, want)
		}
	})
}

func TestCreateIsPrivateAndNeverOverwrites(t *testing.T) {
	path := filepath.Join(t.TempDir(), "t.med")
	w := record(t, path, sample(1, 3, 1))
	entries, err := os.ReadDir(filepath.Dir(path))
	must(t, err)
	for _, entry := range entries {
		if info, _ := entry.Info(); len(entries) != 2 || info.Mode().Perm() != 0o600 {
			t.Errorf("%s has mode %v, among %d files", entry.Name(), info.Mode(), len(entries))
		}
	}
	if _, err := store.Record(path); !errors.Is(err, tracefile.ErrRecording) {
		t.Errorf("a second recorder: %v", err)
	}
	must(t, w.Close())
	if _, err := store.Create(path); !errors.Is(err, fs.ErrExist) {
		t.Errorf("Create over a trace: %v", err)
	}
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("left behind: %v", entries)
	}
	expect(t, open(t, path).Events(0), sample(1, 3, 1))
}

func TestTimeNeverFalls(t *testing.T) {
	path := filepath.Join(t.TempDir(), "t.med")
	w := record(t, path, []store.Event{{Time: epoch}, {Time: epoch.Add(-time.Hour)}})
	expect(t, w.Events(0), []store.Event{{ID: 1, Time: epoch}, {ID: 2, Time: epoch, Late: time.Hour}})
	if err := w.Write(store.Event{Time: epoch.AddDate(1000, 0, 0)}); err == nil {
		t.Error("a time that cannot be stored was taken")
	}
}

func TestFollowAndAppendDuringARecording(t *testing.T) {
	folder := filepath.Join(t.TempDir(), strings.Repeat("long", 40)) // too long for a socket's address
	must(t, os.Mkdir(folder, 0o700))
	path, link := filepath.Join(folder, "t.med"), filepath.Join(t.TempDir(), "link.med")
	must(t, os.Symlink(path, link))
	events := sample(1, 30, 8)
	w := record(t, path, events[:10])

	r := open(t, link)
	var following sync.WaitGroup
	var followed []store.Event
	var failure error
	following.Go(func() { followed, failure = collect(r.Follow(t.Context(), 5)) })
	must(t, w.Write(events[10:20]...))
	must(t, store.Append(link, events[20:25]...))
	expect(t, open(t, path).Events(0), events[:25])
	must(t, w.Write(events[25:]...))
	must(t, w.Close())
	following.Wait()
	if failure != nil || !slices.EqualFunc(followed, events[5:], sameEvent) {
		t.Errorf("followed %d events, then %v", len(followed), failure)
	}
	expect(t, r.Events(0), events[:10])
}

func TestFollowEndsWithItsContext(t *testing.T) {
	path := filepath.Join(t.TempDir(), "t.med")
	record(t, path, nil)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	expect(t, open(t, path).Follow(ctx, 0), nil)
	if ctx.Err() == nil {
		t.Error("Follow did not wait")
	}
}

func TestManyAppendAtOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "t.med")
	var appending sync.WaitGroup
	for range 8 {
		appending.Go(func() {
			if err := store.Append(path, store.Event{Kind: store.Fault}); err != nil {
				t.Error(err)
			}
		})
	}
	appending.Wait()
	if span := open(t, path).Span(); span.Last != 8 || time.Since(span.Start) > time.Hour {
		t.Errorf("span %v", span)
	}
}

func TestReaderNoticesDroppedHistory(t *testing.T) {
	path := filepath.Join(t.TempDir(), "t.med")
	events := sample(1, 100, 40000)
	w := record(t, path, events)
	r := open(t, path)
	must(t, w.Drop(80, events[:1]))
	if got, err := collect(r.Events(0)); !errors.Is(err, store.ErrDropped) || !slices.EqualFunc(got, events[:len(got)], sameEvent) {
		t.Errorf("read %d events, then %v", len(got), err)
	}
	expect(t, r.Events(80), events[80:])
}

func TestCache(t *testing.T) {
	path := filepath.Join(t.TempDir(), "t.med")
	w := record(t, path, sample(1, 30, 1))
	early := store.CacheOf(open(t, path))
	must(t, errors.Join(w.Write(sample(31, 10, 1)...), w.Flush()))
	cache := store.CacheOf(w)
	for _, id := range []uint64{10, 20, 30, 40} {
		must(t, cache.Put("b", id, fmt.Append(nil, "blob ", id)))
	}
	must(t, errors.Join(cache.Put("a", 1, []byte("a")), cache.Put("bb", 1, []byte("bb")), cache.Delete("b", 20)))
	check := func(cache tracefile.Cache, atMost, want uint64) {
		t.Helper()
		id, blob, err := cache.Get("b", atMost)
		if err != nil || id != want || (blob == nil) != (want == 0) || blob != nil && string(blob) != fmt.Sprint("blob ", id) {
			t.Errorf("Get(%d) = %d, %q, %v; want %d", atMost, id, blob, err, want)
		}
	}
	for atMost, want := range map[uint64]uint64{9: 0, 10: 10, 29: 10, 30: 30, 99: 40} {
		check(cache, atMost, want)
		check(early, atMost, min(want, 30))
	}
	must(t, w.Drop(5, sample(5, 1, 1)))
	check(cache, 99, 0)
	must(t, cache.Put("b", 10, []byte("blob 10")))
	check(early, 99, 0)
}

func BenchmarkWriteAndRead(b *testing.B) {
	events := sample(1, 1000, 80)
	for i := range events {
		clear(events[i].Data[6:]) // like flow-mods, which differ in a few bytes
	}
	path := filepath.Join(b.TempDir(), "t.med")
	w, err := store.Create(path)
	must(b, err)
	for b.Loop() {
		must(b, w.Write(events...))
	}
	must(b, w.Close())
	total := float64(b.N * len(events))
	b.ReportMetric(total/b.Elapsed().Seconds(), "written/s")
	start := time.Now()
	for _, err := range open(b, path).Events(0) {
		must(b, err)
	}
	b.ReportMetric(total/time.Since(start).Seconds(), "read/s")
}
