package playback

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// SlightlyLate is how far a recorder's own threads may overtake each other without a note.
const SlightlyLate = 100 * time.Millisecond

// heldUp begins the reason why a node is unknown while its events are delayed.
const heldUp = "its events are held up since event "

// lateness sums up the changes that are not at their own time.
type lateness struct {
	Count int
	First uint64
	Most  time.Duration
}

func (l *lateness) add(e *store.Event) {
	if e.Late <= SlightlyLate || !IsChange(e) {
		return
	}
	if l.Count++; l.First == 0 {
		l.First = e.ID
	}
	l.Most = max(l.Most, e.Late)
}

func (l *lateness) notes() []string {
	if l.Count == 0 {
		return nil
	}
	return []string{fmt.Sprintf("times and order are in doubt from @%d: %d of the changes came late, by up to %v, and are played when they came; \"med log\" has their own times",
		l.First, l.Count, l.Most.Round(time.Millisecond))}
}

// IsChange reports whether an event changes how a node forwards, rather than listing what it holds.
func IsChange(e *store.Event) bool {
	return IsReport(e) || e.Kind == store.Fault || e.Kind == store.ToSwitch && innerType(e.Data).IsUpdate()
}

// IsReport reports whether a node tells, in an event, of a change that it has made already. Such an
// event has the time at which it was read.
func IsReport(e *store.Event) bool {
	return e.Kind == store.RouterUpdate || reportsChange(e) || e.Kind == store.FromSwitch && openflow.TypeOf(e.Data) == openflow.TypePortStatus
}

func (s *survey) notice(_ *nodeFacts, e *store.Event) error {
	notice, err := Payload[payload.Notice](e)
	switch notice.What {
	case payload.Doubt:
		s.note("times are in doubt: %s (@%d)", notice.Text, e.ID)
	case payload.Cut:
		s.Start, s.Cut = e.Time.UTC(), e.ID
	case payload.Stopped, payload.Resumed, payload.Skipped:
	}
	return err
}

func (p *Player) notice(_ *model.Node, e *store.Event) error {
	notice, err := Payload[payload.Notice](e)
	switch notice.What {
	case payload.Resumed:
		p.step.Cause = Missed
		for _, n := range p.Network.Nodes {
			if slices.Contains(notice.Nodes, n.Name) {
				p.resume(n)
			}
		}
	case payload.Skipped: // the state that follows names those that remain
		skipped := func(node string) bool { return notice.Nodes == nil || slices.Contains(notice.Nodes, node) }
		maps.DeleteFunc(p.Running, func(_ string, f runningFault) bool { return skipped(f.Fault.Node) })
		for i, m := range p.Nodes {
			if skipped(p.Network.Nodes[i].Name) {
				m.Connections = nil
			}
		}
	case payload.Stopped, payload.Doubt, payload.Cut, payload.Restarted:
	}
	return err
}

// delay makes a node unknown until it is resumed, whatever dumps are among its late events.
func (p *Player) delay(n *model.Node, e *store.Event, reason string) {
	p.Nodes[n.Index].Delayed = fmt.Sprint(heldUp, e.ID, ": ", reason)
	p.stayDelayed(n)
}

func (p *Player) stayDelayed(n *model.Node) {
	if why := p.Nodes[n.Index].Delayed; why != "" && !n.Status.Absent && n.Status.Unknown == "" {
		p.setStatus(n, func(s *model.Status) { s.Unknown = why })
	}
}

func (p *Player) resume(n *model.Node) {
	if p.Nodes[n.Index].Delayed = ""; isDelayed(n) {
		p.setStatus(n, func(s *model.Status) { s.Unknown = "" })
	}
}

func isDelayed(n *model.Node) bool { return strings.HasPrefix(n.Status.Unknown, heldUp) }

func describeNotice(e *store.Event) string {
	return describePayload(e, func(n payload.Notice) []string { return []string{n.Text} })
}
