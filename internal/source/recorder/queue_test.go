package recorder

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// outline writes events as "NODE:DATA", and gaps as "NODE:gap(BYTES,HARMLESS)".
func outline(t *testing.T, events []store.Event) string {
	t.Helper()
	var words []string
	for _, e := range events {
		text := string(e.Data)
		if e.Kind == store.Gap {
			var gap payload.Gap
			if err := json.Unmarshal(e.Data, &gap); err != nil {
				t.Fatal(err)
			}
			text = fmt.Sprintf("gap(%d,%t)", gap.Bytes, gap.Harmless)
		}
		words = append(words, e.Node+":"+text)
	}
	return strings.Join(words, " ")
}

func testQueue(limit int) *queue {
	return &queue{limit: limit, clock: clock{base: time.Now()}, warn: func(string, ...any) {}}
}

func (q *queue) takeAll() ([]store.Event, bool) {
	t := q.take(nil, true)
	return t.events, t.losing
}

func (q *queue) putOne(node string, kind store.Kind, data string) {
	q.put("test", []store.Event{{Node: node, Kind: kind, Data: []byte(data)}})
}

func TestSlowWriterMakesGapsWhereEventsWereDropped(t *testing.T) {
	q := testQueue(2 * eventOverhead)
	q.putOne("a", store.ToSwitch, "1")
	q.putOne("b", store.ToSwitch, "2")
	q.putOne("a", store.ToSwitch, "lost")
	q.putOne("c", store.Connect, "spared")
	q.putOne("b", store.Sample, "packet")
	events, losing := q.takeAll()
	if got := outline(t, events); got != "a:1 b:2" || !losing {
		t.Errorf("took %s, losing: %t", got, losing)
	}
	q.putOne("a", store.ToSwitch, "too") // there is room, but the gap must come first
	q.resume()
	q.putOne("a", store.ToSwitch, "3")
	events, losing = q.takeAll()
	if got := outline(t, events); got != "a:gap(7,false) c:spared b:gap(6,true) a:3" || losing || q.droppedCount() != 3 {
		t.Errorf("took %s, losing: %t, dropped: %d", got, losing, q.droppedCount())
	}
}

func TestFailedWritesMakeOneGapHoweverOftenTheyAreTried(t *testing.T) {
	q := testQueue(queueBytes)
	q.putOne("a", store.ToSwitch, "first")
	events, _ := q.takeAll()
	began := events[0].Time
	for range 3 {
		q.fail(events, "full")
		q.putOne("a", store.ToSwitch, "x")
		q.resume()
		events, _ = q.takeAll()
	}
	if got := outline(t, events); got != "a:gap(8,false)" || !events[0].Time.Equal(began) || q.droppedCount() != 4 {
		t.Errorf("took %s, dropped: %d", got, q.droppedCount())
	}
}

func TestStallIsAGapOnlyWhereOrderIsLost(t *testing.T) {
	for _, c := range []struct {
		changed []string
		want    []store.Kind
	}{
		{nil, []store.Kind{store.Sample}},
		{[]string{"a", "a"}, []store.Kind{store.Notice, store.Sample, store.RouterUpdate, store.RouterUpdate}},
		{[]string{"a", "b"}, []store.Kind{store.Gap, store.Sample, store.RouterUpdate, store.RouterUpdate}},
	} {
		q := testQueue(queueBytes)
		began := time.Now().Add(-time.Second)
		q.alive = began
		q.putOne("c", store.Sample, "{}")
		for _, node := range c.changed {
			q.putOne(node, store.RouterUpdate, "[]")
		}
		taken := q.take(nil, true)
		var kinds []store.Kind
		for _, e := range taken.events {
			kinds = append(kinds, e.Kind)
		}
		if !slices.Equal(kinds, c.want) || taken.dumpsWanted != (c.want[0] == store.Gap) {
			t.Fatalf("changes at %v: %v, dumps: %t", c.changed, kinds, taken.dumpsWanted)
		}
		if c.changed != nil && taken.events[0].Time.Sub(began).Abs() > leastStep {
			t.Errorf("the account starts at %v, and the stall at %v", taken.events[0].Time, began)
		}
	}
}

func TestClockKeepsDurationsWhileItIsBehind(t *testing.T) {
	start := time.Now()
	c, doubt := newClock(start, start.Round(0).Add(time.Hour))
	first, later := store.Event{Time: start}, store.Event{Time: start.Add(3 * time.Second)}
	c.stamp(&first)
	c.stamp(&later)
	if doubt == "" || first.Time.Sub(start) < time.Hour || later.Time.Sub(first.Time) != 3*time.Second || !first.OwnTime().Equal(start.Round(0)) {
		t.Errorf("%q: %+v and %+v", doubt, first, later)
	}
	for _, step := range []struct{ by, offset time.Duration }{{0, time.Hour}, {-time.Hour, 2 * time.Hour}, {90 * time.Minute, 30 * time.Minute}, {time.Hour, 0}} {
		if doubt := c.look(start, start.Round(0).Add(step.by)); (doubt == "") != (step.by == 0) || c.offset.Round(time.Second) != step.offset {
			t.Errorf("a step of %v: %q, and an offset of %v", step.by, doubt, c.offset)
		}
	}
}
