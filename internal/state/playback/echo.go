package playback

import (
	"fmt"
	"maps"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A switch may be seen by two sources: its channel and a flow monitor, or two monitors. Each change
// then comes twice, and the second copy of an add could bring back a rule that has been deleted
// since. So the changes to each rule, group and meter are counted by source, and a monitor's report
// is passed over while another source is ahead of it.

// echoTime is how long the second copy of a change may take.
const echoTime = time.Second

// fromControllers stands for the connections of all controllers, where a monitor has its own number.
const fromControllers = 0

// echoes holds the recent changes of one switch.
type echoes struct {
	Objects map[string]*tally
	Swept   time.Time
}

type tally struct {
	Counts map[uint32]int
	Last   time.Time
}

// seenTwice reports whether a switch has a monitor of MED's own, and another connection.
func (m *nodeMemory) seenTwice() bool {
	if len(m.Connections) > 1 {
		for _, c := range m.Connections {
			if c.Info.Observer {
				return true
			}
		}
	}
	return false
}

// count notes a change, and reports whether another source has told of a later one.
func (x *echoes) count(object string, source uint32, now time.Time) (behind bool) {
	if now.Sub(x.Swept) > echoTime {
		maps.DeleteFunc(x.Objects, func(_ string, t *tally) bool { return now.Sub(t.Last) > echoTime })
		x.Swept = now
	}
	t := x.Objects[object]
	if t == nil || now.Sub(t.Last) > echoTime {
		t = &tally{Counts: map[uint32]int{}}
		put(&x.Objects, object, t)
	}
	t.Counts[source]++
	t.Last = now
	for _, count := range t.Counts {
		behind = behind || count > t.Counts[source]
	}
	return behind
}

// objectOf names a rule, or the group or meter that an update is for.
func objectOf(object any) string {
	switch o := object.(type) {
	case *flow.Rule:
		return fmt.Sprint(o.Table, o.Priority, " ", ofctl.FormatMatch(o.Match))
	case *flow.GroupMod:
		return fmt.Sprint("group ", o.ID)
	case *flow.MeterMod:
		return fmt.Sprint("meter ", o.ID)
	}
	return ""
}

// expectEchoes counts what a controller's update changed.
func (p *Player) expectEchoes(n *model.Node, update flow.Update, changes []model.Change) {
	m := p.Nodes[n.Index]
	if !m.seenTwice() {
		return
	}
	if object := objectOf(update); object != "" {
		m.Echoes.count(object, fromControllers, p.at.Time)
	}
	for _, c := range changes {
		r, _ := c.New.(*model.Rule)
		if r == nil {
			r, _ = c.Old.(*model.Rule)
		}
		if r != nil {
			m.Echoes.count(objectOf(&r.Rule), fromControllers, p.at.Time)
		}
	}
}

// isEcho reports whether the present event's report of a change is out of date.
func (p *Player) isEcho(n *model.Node, object any) bool {
	m := p.Nodes[n.Index]
	return m.seenTwice() && m.Echoes.count(objectOf(object), p.step.Event.Conn, p.at.Time)
}
