package viewer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
)

func viewerOf(t *testing.T, sample string) *Viewer {
	t.Helper()
	source, err := load.Open(t.Context(), "../../../traces/samples/"+sample, load.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { source.Close() })
	v, err := New(t.Context(), source)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func contentsOf(net *model.Network) string {
	var text strings.Builder
	for _, n := range net.Nodes {
		fmt.Fprintln(&text, n.Name, n.Status.Absent, len(n.Wires))
		for _, object := range objectsOf(n) {
			fmt.Fprintln(&text, rowOf(n, object))
		}
	}
	return text.String()
}

func TestViewerAgreesWithSeeking(t *testing.T) {
	for _, reach := range []uint64{8, 50, defaultReach} {
		v, random := viewerOf(t, "reroute.pcap"), rand.New(rand.NewPCG(reach, 1))
		v.cursor.reach = reach
		for i := range 200 {
			at := fmt.Sprint("@", 1+random.Uint64N(v.Last))
			if i%2 == 0 {
				at = fmt.Sprint("+", time.Duration(random.Int64N(int64(v.End.Sub(v.Start)))))
			}
			err := v.MoveTo(t.Context(), at)
			if steps := random.IntN(7) - 3; err == nil && i%3 == 0 {
				err = v.StepChanges(t.Context(), steps)
			} else if err == nil && i%5 == 0 {
				err = v.StepEvents(t.Context(), steps)
			}
			if err != nil {
				t.Fatal(err)
			}
			want, err := v.Seek(t.Context(), v.at)
			if err != nil {
				t.Fatal(err)
			}
			if got := contentsOf(v.network()); got != contentsOf(want.Network) || v.event != want.Event {
				t.Fatalf("reach %d, move %d, at %s, event %d:\n%s\nwant event %d:\n%s", reach, i, timeText(v.at), v.event, got, want.Event, contentsOf(want.Network))
			}
			if tables, _ := v.Tables("A", "", 0); tables.Total != len(objectsOf(v.listing.node)) {
				t.Fatalf("reach %d, move %d: the listing is stale", reach, i)
			}
		}
	}
}

func TestViewerStepsOverAnExpiry(t *testing.T) {
	v := viewerOf(t, "outage.med")
	if err := v.MoveTo(t.Context(), "@32172"); err != nil { // a rule with a hard timeout of 2 s
		t.Fatal(err)
	}
	set := v.at.Time
	for _, c := range []struct {
		steps int
		after time.Duration
		rows  int
	}{{1, 2 * time.Second, 0}, {-1, 0, 1}, {1, 2 * time.Second, 0}} {
		if err := v.StepChanges(t.Context(), c.steps); err != nil {
			t.Fatal(err)
		}
		tables, err := v.Tables("c3", "HARD_timeout 192.0.2.9", 0)
		if err != nil || v.at.Time.Sub(set) != c.after || tables.Found != c.rows || (tables.Recent[0].New == "") != (c.rows == 0) {
			t.Errorf("after %s: %+v, %v; want %d rows after %s", v.at.Time.Sub(set), tables, err, c.rows, c.after)
		}
	}
}

func TestDensityCountsEachEventOnce(t *testing.T) {
	v := viewerOf(t, "reroute.pcap")
	want, span := make([]uint64, 7), v.End.Sub(v.Start)
	for e := range v.Recording.Source.Events(0) {
		want[min(6, int(7*e.Time.Sub(v.Start)/span))]++
	}
	if got := v.Timeline.Density(v.Start, v.End, 7); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if id, _ := v.Timeline.lastEvent(v.Source, playback.Moment{Time: v.End}); id != v.Last {
		t.Errorf("the last event is %d, want %d", id, v.Last)
	}
}
