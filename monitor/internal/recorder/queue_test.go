package recorder

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/med/med/internal/payload"
	"github.com/med/med/traces"
)

// outline writes events as "NODE:DATA", and gaps as "NODE:gap(BYTES,HARMLESS)".
func outline(t *testing.T, events []traces.Event) string {
	t.Helper()
	var words []string
	for _, e := range events {
		text := string(e.Data)
		if e.Kind == traces.Gap {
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

func (q *queue) putOne(node string, kind traces.Kind, data string) {
	q.put("test", []traces.Event{{Node: node, Kind: kind, Data: []byte(data)}})
}

func TestSlowWriterMakesGapsWhereEventsWereDropped(t *testing.T) {
	q := queue{limit: 2 * eventOverhead}
	q.putOne("a", traces.ToSwitch, "1")
	q.putOne("b", traces.ToSwitch, "2")
	q.putOne("a", traces.ToSwitch, "lost")
	q.putOne("c", traces.Connect, "spared")
	q.putOne("b", traces.Sample, "packet")
	events, losing := q.take(nil)
	if got := outline(t, events); got != "a:1 b:2" || !losing {
		t.Errorf("took %s, losing: %t", got, losing)
	}
	q.putOne("a", traces.ToSwitch, "too") // there is room, but the gap must come first
	q.resume()
	q.putOne("a", traces.ToSwitch, "3")
	events, losing = q.take(nil)
	if got := outline(t, events); got != "a:gap(7,false) c:spared b:gap(6,true) a:3" || losing || q.droppedCount() != 3 {
		t.Errorf("took %s, losing: %t, dropped: %d", got, losing, q.droppedCount())
	}
}

func TestFailedWritesMakeOneGapHoweverOftenTheyAreTried(t *testing.T) {
	q := queue{limit: queueBytes}
	q.putOne("a", traces.ToSwitch, "first")
	events, _ := q.take(nil)
	began := events[0].Time
	for range 3 {
		q.fail(events, "full")
		q.putOne("a", traces.ToSwitch, "x")
		q.resume()
		events, _ = q.take(nil)
	}
	if got := outline(t, events); got != "a:gap(8,false)" || !events[0].Time.Equal(began) || q.droppedCount() != 4 {
		t.Errorf("took %s, dropped: %d", got, q.droppedCount())
	}
}
