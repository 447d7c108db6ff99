package rehearsal

import (
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

func outsideEvents(t *testing.T, recording *playback.Recording, since time.Time) string {
	script, err := Recorded(t.Context(), recording, Span{Since: playback.Moment{Time: since}})
	if err != nil {
		t.Fatal(err)
	}
	var texts []string
	for _, e := range script.Events {
		text, _, _ := strings.Cut(e.Text, ": to-lport")
		texts = append(texts, text)
	}
	return strings.Join(texts, "; ")
}

func TestOnlyWhatComesFromOutsideIsPlayed(t *testing.T) {
	for path, want := range map[string]string{
		"../../../traces/samples/triangle.med":     "link s1:2 - s2:2 down; link s1:2 - s2:2 up",
		"../../../test/testdata/rehearse/ospf.med": "link r1:r1-r3 - r3:r3-r1 down; link r1:r1-r3 - r3:r3-r1 up",
		"../../../traces/samples/cloud.med":        "ACL on port group pg_web; ACL on port group pg_db",
	} {
		source, err := load.Open(t.Context(), path, load.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if got := outsideEvents(t, source.Recording, source.FirstSnapshot(playback.Moment{})); got != want {
			t.Errorf("%s: %s", path, got)
		}
		source.Close()
	}
}

func TestASwitchRestartsAloneAndAControllerForAll(t *testing.T) {
	var events []store.Event
	for i, step := range strings.Fields("+s1 +s2 -s1 +s1 -s1 -s2 +s2 +s1 -s2") {
		e := live.Event(step[1:], store.Connect, payload.Connect{})
		if step[0] == '-' {
			e.Kind, e.Data = store.Disconnect, nil
		}
		e.Conn, e.Time = 1, time.Unix(int64(1000+i), 0)
		events = append(events, e)
	}
	recording, err := recordingOf(t.Context(), events)
	if err != nil {
		t.Fatal(err)
	}
	if got := outsideEvents(t, recording, recording.Start); got != "switch s1 restarts" {
		t.Error(got)
	}
}
