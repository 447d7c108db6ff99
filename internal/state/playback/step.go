package playback

import (
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
)

// A Cause is the kind of thing that a Step stands for.
type Cause uint8

// The causes. The last three have no event of their own.
const (
	Other     Cause = iota // an event that says nothing of the state
	Told                   // a switch was sent updates
	Reported               // a node told of a change or a packet: a port, a removed flow, a route
	Dumped                 // a dump ended; its changes correct the state
	Connected              // a connection began or ended
	Missed                 // a gap
	Faulted                // a fault began, changed or ended
	Expired                // hard timeouts fired
	Doubted                // rules may be gone from now on, by an idle timeout or a lost controller
	Revised                // later events changed what holds: a link, a host, a refusal that came late
)

// A Step is one move from a state to the next. The player reuses it, so copy it to keep it; the
// slices in it stay as they are.
type Step struct {
	// Moment is where the player stands after the step.
	Moment Moment
	Cause  Cause
	// Event is zero for a step that has none. For a snapshot or a dump in parts, it is the last.
	Event store.Event
	// Node is nil for a step of the whole network, such as a snapshot of several nodes.
	Node *model.Node
	// Origin is what to blame: the event, or the one that set the timeout or ended the connection.
	Origin model.Origin
	// Message has no Body unless the event is an OpenFlow message that decodes.
	Message openflow.Message
	// Updates are those that the switch was sent, or for the commit of a bundle all that it held.
	Updates []Update
	// Routing holds a router's updates.
	Routing []routing.Update
	// Changes have been made already. To see the state before them, use model.Undo, and
	// model.Redo before the next step.
	Changes []model.Change
	// Compared lists, for a dump, the nodes whose rules were known before it: for those, the changes
	// to rules are where the node differed from what the trace said of it.
	Compared []*model.Node
	// Snapshot says that the step is a dump from outside the OpenFlow channel.
	Snapshot bool
}

// An Update is one that a switch was sent.
type Update struct {
	flow.Update
	// Origin is the message that held it, but in a bundle has the time of the commit.
	Origin model.Origin
	// Refused is the error that the switch answered with. Such an update changed nothing.
	Refused string
}

// A Moment is a place in a recording. The zero Moment is its end, wherever that is by now.
type Moment struct {
	// Time says which timeouts have fired and, without an Event, which events have happened: all
	// up to and including it.
	Time time.Time
	// Event, if not zero, is the last event that has happened.
	Event uint64
}

// IsZero reports whether m stands for the end.
func (m Moment) IsZero() bool { return m.Event == 0 && m.Time.IsZero() }

// Includes reports whether an event has happened by m.
func (m Moment) Includes(e *store.Event) bool {
	if m.Event != 0 {
		return e.ID <= m.Event
	}
	return m.Time.IsZero() || !e.Time.After(m.Time)
}

// Before reports whether m comes before other. Neither may be zero.
func (m Moment) Before(other Moment) bool {
	if !m.Time.Equal(other.Time) {
		return m.Time.Before(other.Time)
	}
	return m.Event != 0 && (other.Event == 0 || m.Event < other.Event)
}
