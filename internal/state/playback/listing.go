package playback

import (
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
)

// A listing is a dump that was asked for on an OpenFlow connection, and has not ended.
type listing struct {
	Request []byte // nil if it was not seen
	Heard   time.Time
	Parts   [][]byte
	// Later holds the updates sent since the request, which the reply does not show.
	Later []sentUpdate
}

type sentUpdate struct {
	Message []byte
	Dialect openflow.Dialect
}

func (c *connection) ask(e *store.Event) {
	c.forgetListings(e.Time)
	put(&c.Listings, openflow.XID(e.Data), &listing{Request: e.Data, Heard: e.Time})
}

func (c *connection) forgetListings(now time.Time) {
	for xid, l := range c.Listings {
		if now.Sub(l.Heard) > answerTime {
			delete(c.Listings, xid)
		}
	}
}

// overtake notes an update in each dump that is under way.
func (m *nodeMemory) overtake(update sentUpdate, now time.Time) {
	if m.noListings {
		return
	}
	m.noListings = true
	for _, c := range m.Connections {
		if len(c.Listings) == 0 {
			continue
		}
		m.noListings = false
		c.forgetListings(now)
		for _, l := range c.Listings {
			l.Later = append(l.Later, update)
		}
	}
}

// listed takes one part of a dump, and plays the whole at the last.
func (p *Player) listed(n *model.Node, c *connection, e *store.Event) {
	xid := openflow.XID(e.Data)
	l := c.Listings[xid]
	if p.Nodes[n.Index].noListings = false; l == nil {
		l = &listing{}
		put(&c.Listings, xid, l)
	}
	l.Parts, l.Heard = append(l.Parts, e.Data), e.Time
	if openflow.More(e.Data) {
		return
	}
	delete(c.Listings, xid)
	d := l.gather()
	l.replayLater(n, d)
	request, _ := openflow.Decode(l.Request) // one that was not seen has no Body
	whole := false
	switch r := request.Body.(type) {
	case *openflow.GroupDescRequest:
		whole = r.Group == flow.GroupAll
	case *openflow.MeterConfigRequest:
		whole = r.Meter == flow.MeterAll
	case *openflow.PortDescRequest:
		whole = r.Port == flow.PortAny
	case *openflow.FlowMonitorRequest, *openflow.FlowStatsRequest:
		d.Within = scopeOf(r)
		whole = d.Within != nil
		if _, ok := r.(*openflow.FlowMonitorRequest); ok {
			if !whole { // its rules may lack their actions
				return
			}
			c.Monitors = model.SelectsEverything(d.Within)
		}
	default:
		whole = d.Ports != nil && !c.Lossy
	}
	if whole {
		p.load(n, d)
	} else {
		p.loadPart(n, d)
	}
}

func (l *listing) gather() *model.SwitchDump {
	d := &model.SwitchDump{}
	for _, part := range l.Parts {
		message, _ := openflow.Decode(part) // a part that does not decode ends its listing
		switch m := message.Body.(type) {
		case *openflow.FlowStatsReply:
			d.Rules = dumped(d.Rules)
			for _, f := range m.Flows {
				d.Rules = append(d.Rules, model.HeldRule{Rule: f.Rule, Age: f.Duration})
			}
		case *openflow.FlowMonitorReply:
			d.Rules = dumped(d.Rules)
			for _, u := range m.Updates {
				if u.Table != internalTable {
					d.Rules = append(d.Rules, model.HeldRule{Rule: u.Rule, Age: -1})
				}
			}
		case *openflow.GroupDescReply:
			d.Groups = append(dumped(d.Groups), m.Groups...)
		case *openflow.MeterConfigReply:
			d.Meters = append(dumped(d.Meters), m.Meters...)
		case *openflow.PortDescReply:
			d.Ports = append(dumped(d.Ports), m.Ports...)
		}
	}
	return d
}

// dumped returns list, which is not nil even if it is empty.
func dumped[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// replayLater brings a dump up to date with the updates that were sent after it was asked for.
func (l *listing) replayLater(n *model.Node, d *model.SwitchDump) {
	if len(l.Later) == 0 || d.Ports != nil {
		return
	}
	scratch := model.NewNetwork().AddSwitch(n.Name, 0)
	scratch.Configure(func(c *model.SwitchConfig) { c.GroupsUnknown, c.MetersUnknown = true, true })
	scratch.Load(d, model.Origin{})
	for _, sent := range l.Later {
		message, _ := sent.Dialect.Decode(sent.Message) // it decoded when it was sent
		if update, ok := message.Body.(flow.Update); ok {
			scratch.Accept(update, model.Origin{Event: 1})
		}
	}
	now := scratch.Dump()
	if d.Rules != nil {
		ages := map[*model.Rule]time.Duration{}
		for i := range d.Rules {
			if r := scratch.Switch.Find(&d.Rules[i].Rule); r != nil && r.Origin.Event == 0 {
				ages[r] = d.Rules[i].Age
			}
		}
		for i := range now.Rules {
			now.Rules[i].Age = ages[scratch.Switch.Find(&now.Rules[i].Rule)]
		}
		d.Rules = now.Rules
	}
	if d.Groups != nil {
		d.Groups = now.Groups
	}
	if d.Meters != nil {
		d.Meters = now.Meters
	}
}

// load corrects a switch by a dump.
func (p *Player) load(n *model.Node, d *model.SwitchDump) {
	p.comparing(n, d.Rules != nil || d.Groups != nil || d.Meters != nil)
	changes := n.Load(d, p.step.Origin)
	p.changed(changes)
	if len(p.Nodes[n.Index].Connections) > 0 {
		p.doubtAdded(n, changes)
	}
}

func (p *Player) comparing(n *model.Node, rules bool) {
	p.step.Cause = Dumped
	if rules && n.WhyIncomplete() == "" {
		p.step.Compared = append(p.step.Compared, n)
	}
}

// loadPart takes a reply that may list only some of what the switch holds.
func (p *Player) loadPart(n *model.Node, d *model.SwitchDump) {
	p.step.Cause = Dumped
	origin := p.step.Origin
	for i := range d.Rules {
		p.changed(n.Hold(&d.Rules[i], origin))
	}
	for _, g := range d.Groups {
		if n.Switch.Groups[g.ID] == nil {
			p.changed(n.Accept(&flow.GroupMod{Command: flow.Add, Group: g}, origin))
		}
	}
	for _, m := range d.Meters {
		if n.Switch.Meters[m.ID] == nil {
			p.changed(n.Accept(&flow.MeterMod{Command: flow.Add, Meter: m}, origin))
		}
	}
	for _, port := range d.Ports {
		p.changed(n.SetPort(port, origin))
	}
}
