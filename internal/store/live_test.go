package store_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
)

// version2 is never written anew. It holds clocked().
const version2 = "testdata/version2.med"

func clocked() []store.Event {
	events := sample(1, 20, 8)
	for i := range events[:15] {
		events[i].Machine, events[i].Offset, events[i].Late = "hv1", -time.Duration(i%3)*time.Hour, time.Duration(i%2)
	}
	return events
}

func TestVersion2OpensForGood(t *testing.T) {
	expect(t, open(t, version2).Events(0), clocked())
}

func TestVersion1CanBeContinued(t *testing.T) {
	path := filepath.Join(t.TempDir(), "t.med")
	must(t, os.WriteFile(path, readVersion1(t), 0o600))
	more := sample(301, 1, 1)
	more[0].Machine = "hv1"
	must(t, store.Append(path, more...))
	expect(t, open(t, path).Events(0), append(sample(1, 300, 24), more...))
}

func TestStatusTellsHowTheRecorderEnded(t *testing.T) {
	path, quiet := filepath.Join(t.TempDir(), "t.med"), epoch.Add(time.Hour)
	want := func(path string, state store.State) {
		t.Helper()
		if status, err := store.StatusOf(open(t, path)); err != nil || status.State != state || !status.Quiet.Equal(quiet) {
			t.Errorf("%+v, %v; want %s", status, err, state)
		}
	}
	w := record(t, path, sample(1, 3, 1))
	store.FileOf(w).Advance(quiet, nil)
	want(path, store.Recording)
	must(t, store.Commit(w, nil, tracefile.Marks{}))
	killed, err := os.ReadFile(path)
	must(t, errors.Join(err, os.WriteFile(path+".killed", killed, 0o600), w.Close()))
	want(path, store.Stopped)
	must(t, store.Append(path+".killed", sample(4, 1, 1)...))
	want(path+".killed", store.Killed)
}

func TestWriterGoesOnInANewFile(t *testing.T) {
	for name, spoil := range map[string]func(path string) error{
		"deleted":   os.Remove,
		"emptied":   func(path string) error { return os.Truncate(path, 0) },
		"shortened": func(path string) error { return os.Truncate(path, 5000) },
		"replaced": func(path string) error {
			return errors.Join(os.Remove(path), os.WriteFile(path, []byte("precious"), 0o600))
		},
	} {
		path := filepath.Join(t.TempDir(), "t.med")
		w := record(t, path, sample(1, 30, 1000))
		old := open(t, path)
		if news, err := store.Renew(w); news != "" || err != nil {
			t.Fatalf("a sound file: %q, %v", news, err)
		}
		must(t, spoil(path))
		_, _ = collect(w.Events(0)) // it must not fault
		if news, err := store.Renew(w); news == "" || err != nil {
			t.Fatalf("%s: %q, %v", name, news, err)
		}
		must(t, store.Commit(w, sample(1, 2, 1), nil))
		expect(t, open(t, path).Events(0), sample(1, 2, 1))
		if _, err := store.StatusOf(old); !errors.Is(err, store.ErrReplaced) {
			t.Errorf("%s: an earlier reader is told %v", name, err)
		}
		if aside, _ := filepath.Glob(path + ".*"); (len(aside) == 1) != (name == "replaced" || name == "shortened") {
			t.Errorf("%s: kept %v", name, aside)
		}
	}
}

// Whichever page is spoilt, the events on the others are saved, and a gap stands for the rest.
func TestSalvage(t *testing.T) {
	whole, want, path := readVersion1(t), sample(1, 300, 24), filepath.Join(t.TempDir(), "t.med")
	spoilt := 0
	for page := 0; page < len(whole); page += 4096 {
		content := slices.Clone(whole)
		clear(content[page : page+4096])
		must(t, os.WriteFile(path, content, 0o600))
		intact, err := store.Salvage(context.Background(), path)
		must(t, err)
		got, err := collect(intact.Events(0))
		must(t, errors.Join(err, intact.Close()))
		next, saved, afterGap := 0, 0, false
		for i, e := range got {
			at := slices.IndexFunc(want, func(w store.Event) bool { return bytes.Equal(w.Data, e.Data) })
			if e.ID != uint64(i+1) || at >= 0 && (at < next || at > next != afterGap) {
				t.Fatalf("page %d: event %d is number %d, where %d is due", page/4096, e.ID, at, next)
			}
			if afterGap = at < 0; !afterGap {
				next, saved = at+1, saved+1
			}
		}
		if saved+int(intact.Lost) != len(want) || saved < len(want)*2/3 {
			t.Errorf("page %d: %d events are saved, and %d lost", page/4096, saved, intact.Lost)
		}
		spoilt += min(int(intact.Lost), 1)
	}
	if spoilt == 0 {
		t.Error("no page held events")
	}
}
