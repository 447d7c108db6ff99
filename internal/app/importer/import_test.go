package importer

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// packetIns writes a trace with a packet-in each second, each in a block of its own.
func packetIns(t *testing.T, count int) string {
	path := filepath.Join(t.TempDir(), "t.med")
	data := must(frame.Build(new(must(ofctl.ParsePacket("tcp,tp_dst=80")).Header), []byte("Authorization: hunter2")))
	for i := range count {
		msg := must(openflow.Encode(openflow.Message{Version: openflow.V13, Body: &openflow.PacketIn{InPort: 1, Data: data}}))
		if err := store.Append(path, store.Event{Time: epoch.Add(time.Duration(i) * time.Second), Node: "s1", Kind: store.FromSwitch, Data: msg}); err != nil {
			t.Fatal(err)
		}
	}
	return path
}

// imported returns how many packet-ins, secrets and gaps an import of a trace has.
func imported(t *testing.T, path string, options Options) (counts [3]int) {
	output := filepath.Join(t.TempDir(), "new.med")
	must(Import(t.Context(), output, []input.Input{{Path: path}}, options))
	for e, err := range must(store.Open(output)).Events(0) {
		for i, holds := range []bool{must(e, err).Kind == store.FromSwitch, bytes.Contains(e.Data, []byte("hunter2")), e.Kind == store.Gap} {
			if holds {
				counts[i]++
			}
		}
	}
	return counts
}

func TestPayloadsAreKeptOnlyIfAskedFor(t *testing.T) {
	path := packetIns(t, 2)
	if plain, whole := imported(t, path, Options{}), imported(t, path, Options{Payloads: true}); plain != [3]int{2, 0, 0} || whole != [3]int{2, 2, 0} {
		t.Errorf("by default %v, and with payloads %v", plain, whole)
	}
}

func TestCutBetweenEventsLeavesOutTheEarlierOnes(t *testing.T) {
	cut := func(*load.Source) (since, until playback.Moment, err error) {
		return playback.Moment{Time: epoch.Add(2500 * time.Millisecond)}, until, nil
	}
	if got := imported(t, packetIns(t, 5), Options{Cut: cut}); got != [3]int{2, 0, 0} {
		t.Errorf("got %v", got)
	}
}

func TestDamagedTraceIsSaved(t *testing.T) {
	path := packetIns(t, 5)
	content := must(os.ReadFile(path))
	// Each copy of the second block is spoilt, also those on free pages.
	key := []byte{7: 2, 15: 2, 23: 2}
	content = bytes.ReplaceAll(content, key, append(key[:23:23], 9))
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := load.Open(t.Context(), path, load.Options{}); !errors.Is(err, store.ErrDamaged) {
		t.Fatalf("opening it: %v", err)
	}
	if got := imported(t, path, Options{}); got != [3]int{4, 0, 1} {
		t.Errorf("got %v", got)
	}
}
