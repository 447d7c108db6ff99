package playback

import (
	"fmt"
	"slices"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// orphanTime is how long a switch is trusted without a connection. It covers a quick reconnect, and
// the end of a capture in which the controller was stopped first.
const orphanTime = 2 * time.Second

// A connection is the player's view of one of a switch's connections.
type connection struct {
	Info     payload.Connect
	Bundles  map[uint32][]store.Event // the messages added to each open bundle
	Listings map[uint32]*listing      // by xid
	Monitors bool                     // the switch reports every change to its rules here
	Lossy    bool                     // it has had a gap
	// Its role, if that is not "equal", and whether it has changed which roles are told of removed flows.
	Primary, Secondary              bool
	DeafAsPrimary, HearsAsSecondary bool
}

func (c *connection) dialect() openflow.Dialect { return openflow.Dialect{TableIDs: c.Info.TableIDs} }

func (p *Player) connection(n *model.Node, id uint32) *connection {
	m := p.Nodes[n.Index]
	c := m.Connections[id]
	if c == nil {
		c = &connection{}
		put(&m.Connections, id, c)
		m.Controlled, m.Orphaned = true, model.Origin{}
	}
	return c
}

// timesOut reports whether a switch's timeouts must be played. They need not where it reports each
// expiry, and cannot where snapshots are all that is seen of it.
func (m *nodeMemory) timesOut() bool {
	for _, c := range m.Connections {
		if c.Monitors || c.Info.Observer {
			return false
		}
	}
	return m.Controlled
}

// attended reports whether a switch has a connection that is more than a visit.
func (m *nodeMemory) attended() bool {
	for _, c := range m.Connections {
		if !c.Info.Visit {
			return true
		}
	}
	return false
}

// Connections counts a switch's connections to controllers, and those of recorders that watch it.
func (p *Player) Connections(n *model.Node) (controllers, observers int) {
	for _, c := range p.Nodes[n.Index].Connections {
		if c.Info.Observer {
			observers++
		} else if !c.Info.Visit {
			controllers++
		}
	}
	return controllers, observers
}

// arrive makes a node present. Only a switch that is seen from its handshake is taken to be empty,
// unless it later shows that it was not.
func (p *Player) arrive(n *model.Node, e *store.Event) {
	unknown := ""
	switch {
	case e.Kind == store.SwitchDump:
		unknown = "its flows were not dumped"
	case n.Router != nil:
		unknown = "its routes were not dumped"
	case !atHandshake(e):
		unknown = "it was first seen mid-stream, and no dump has listed its flows"
		p.doubtGroups(n)
	case p.survey.Nodes[n.Index].HeldRules > e.ID:
		unknown = p.survey.Nodes[n.Index].whyNotEmpty()
		p.doubtGroups(n)
	}
	p.setStatus(n, func(s *model.Status) { s.Absent, s.Unknown = false, unknown })
}

func (p *Player) doubtGroups(n *model.Node) {
	p.changed(n.Configure(func(c *model.SwitchConfig) { c.GroupsUnknown, c.MetersUnknown = true, true }))
}

func (p *Player) connect(n *model.Node, e *store.Event) error {
	info, err := Payload[payload.Connect](e)
	p.step.Cause = Connected
	m := p.Nodes[n.Index]
	orphaned := m.Orphaned
	if *p.connection(n, e.Conn) = (connection{Info: info}); info.Visit {
		m.Orphaned = orphaned
	}
	return err
}

func (p *Player) disconnect(n *model.Node, e *store.Event) {
	p.step.Cause = Connected
	m := p.Nodes[n.Index]
	c := m.Connections[e.Conn]
	delete(m.Connections, e.Conn)
	if c != nil && !c.Info.Observer && !c.Info.Visit && !m.attended() {
		m.Orphaned = p.step.Origin
		p.startOrphanTimer(n)
	}
}

// orphan doubts the rules of a switch that has lost its controller: in standalone mode it flushes
// them unannounced, and if it was restarted they are gone in any mode.
func (p *Player) orphan(n *model.Node) {
	if n.Switch.Config.FailMode == "secure" {
		p.doubtIfUnheard(n)
		return
	}
	why := fmt.Sprintf("the switch lost its controller at event %d, and may have flushed its flows", p.step.Origin.Event)
	for _, r := range n.Switch.Rules() {
		if r.Uncertain == "" {
			p.changed(n.Doubt(r, why))
		}
	}
}

// gap takes what the monitor missed of one node or, if it names none, of all.
func (p *Player) gap(only *model.Node, e *store.Event) error {
	gap, err := Payload[payload.Gap](e)
	p.step.Cause = Missed
	for _, n := range p.Network.Nodes {
		if e.Node != "" && n != only || gap.Nodes != nil && !slices.Contains(gap.Nodes, n.Name) {
			continue
		}
		if gap.Delayed {
			p.delay(n, e, gap.Reason)
		}
		if gap.Delayed || n.Status.Absent {
			continue
		}
		for id, c := range p.Nodes[n.Index].Connections {
			if e.Conn == 0 || e.Conn == id {
				c.Listings, c.Lossy = nil, true
			}
		}
		if gap.Restart {
			p.Nodes[n.Index].Connections = nil
		}
		if !gap.Harmless {
			p.lose(n, fmt.Sprintf("updates may have been missed at event %d: %s", e.ID, gap.Reason))
		}
	}
	return err
}

// lose makes a node unknown until its next whole dump.
func (p *Player) lose(n *model.Node, why string) {
	if n.Status.Unknown == "" || isDelayed(n) {
		p.setStatus(n, func(s *model.Status) { s.Unknown = why })
	}
	if n.Switch != nil {
		p.doubtGroups(n)
	}
}
