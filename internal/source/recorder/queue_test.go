package recorder

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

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

func (q *queue) putOne(node string, kind store.Kind, data string) {
	q.put("test", []store.Event{{Node: node, Kind: kind, Data: []byte(data)}})
}

func TestSlowWriterMakesGapsWhereEventsWereDropped(t *testing.T) {
	q := queue{limit: 2 * eventOverhead}
	q.putOne("a", store.ToSwitch, "1")
	q.putOne("b", store.ToSwitch, "2")
	q.putOne("a", store.ToSwitch, "lost")
	q.putOne("c", store.Connect, "spared")
	q.putOne("b", store.Sample, "packet")
	events, losing := q.take(nil)
	if got := outline(t, events); got != "a:1 b:2" || !losing {
		t.Errorf("took %s, losing: %t", got, losing)
	}
	q.putOne("a", store.ToSwitch, "too") // there is room, but the gap must come first
	q.resume()
	q.putOne("a", store.ToSwitch, "3")
	events, losing = q.take(nil)
	if got := outline(t, events); got != "a:gap(7,false) c:spared b:gap(6,true) a:3" || losing || q.droppedCount() != 3 {
		t.Errorf("took %s, losing: %t, dropped: %d", got, losing, q.droppedCount())
	}
}

func TestFailedWritesMakeOneGapHoweverOftenTheyAreTried(t *testing.T) {
	q := queue{limit: queueBytes}
	q.putOne("a", store.ToSwitch, "first")
	events, _ := q.take(nil)
	began := events[0].Time
	for range 3 {
		q.fail(events, "full")
		q.putOne("a", store.ToSwitch, "x")
		q.resume()
		events, _ = q.take(nil)
	}
	if got := outline(t, events); got != "a:gap(8,false)" || !events[0].Time.Equal(began) || q.droppedCount() != 4 {
		t.Errorf("took %s, dropped: %d", got, q.droppedCount())
	}
}
