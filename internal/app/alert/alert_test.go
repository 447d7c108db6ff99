package alert

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
	"github.com/med/med/internal/verdict"
)

func at(ms int) time.Time { return time.UnixMilli(int64(ms)) }

// finding is open if until is zero.
func finding(id, node string, from, until int) verdict.Finding {
	f := verdict.Finding{ID: id, Kind: verdict.KindLoop, Nodes: []string{node}, From: at(from)}
	if until != 0 {
		f.Until = new(at(until))
	}
	return f
}

type listener []string

func (l *listener) tell(f verdict.Finding) {
	*l = append(*l, fmt.Sprint(f.ID, map[bool]string{true: " opens", false: " is over"}[f.Until == nil]))
}

func (l *listener) want(t *testing.T, told ...string) {
	t.Helper()
	if !slices.Equal(*l, told) {
		t.Errorf("told %q, want %q", *l, told)
	}
	*l = nil
}

func TestFindingIsHeldBackUntilItHasLasted(t *testing.T) {
	var heard listener
	l := newLedger(time.Second, heard.tell)
	for _, f := range []verdict.Finding{
		finding("brief", "a", 100, 0), finding("brief", "a", 100, 125),
		finding("past", "a", 200, 0), finding("past", "a", 200, 5000), finding("lasting", "b", 6000, 0),
	} {
		l.changed(f)
	}
	l.advance(at(6900), true)
	heard.want(t, "past opens", "past is over")
	if len(l.open()) != 0 {
		t.Error("a finding is open before its time")
	}
	l.advance(at(7100), true)
	l.changed(finding("lasting", "b", 6000, 0)) // it has grown
	l.changed(finding("young", "c", 7100, 0))
	l.advance(at(7200), true)
	heard.want(t, "lasting opens")
	l.finish()
	heard.want(t, "young opens")
}

func TestCheckThatBeginsAgainRepeatsNothing(t *testing.T) {
	var heard listener
	l := newLedger(0, heard.tell)
	history := []verdict.Finding{finding("old", "a", 100, 0), finding("old", "a", 100, 200), finding("kept", "b", 300, 0)}
	for _, f := range append(history, finding("cut", "c", 400, 0), finding("mended", "d", 500, 0)) {
		l.changed(f)
	}
	l.advance(at(1000), true)
	heard = nil
	l.beginAgain()
	l.advance(at(1000), false)
	for _, f := range append(history, finding("same as cut", "c", 1500, 0), finding("new", "e", 1600, 0)) {
		l.changed(f)
	}
	l.advance(at(2000), true)
	l.changed(finding("same as cut", "c", 1500, 2100))
	heard.want(t, "new opens", "mended is over", "cut is over")
}

func TestEachChangeOfHealthIsToldOnce(t *testing.T) {
	var heard listener
	h := health{warn: func(message string) { heard = append(heard, message) }}
	source := func(down string) store.Status {
		return store.Status{State: store.Recording, Sources: []tracefile.SourceStatus{{Name: "ovs", Down: down}}}
	}
	for _, status := range []store.Status{source(""), source("it died"), {State: store.Killed}, source("it died"), source(""), {State: store.Stopped}} {
		h.take(status, nil)
		if h.take(status, nil); h.ended() {
			t.Errorf("it ends at once after %+v", status)
		}
	}
	heard.want(t, "ovs is down: it died", "the recorder is gone; it was killed, or its machine went down; waiting for it to start again",
		"the recorder is back", "ovs is up again", "the recorder was stopped")
}
