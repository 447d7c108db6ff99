package playback

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
)

// message plays an OpenFlow message.
func (p *Player) message(n *model.Node, e *store.Event) {
	c := p.connection(n, e.Conn)
	var message openflow.Message
	if p.decoded != nil && c.dialect() == (openflow.Dialect{}) {
		message = *p.decoded
	} else {
		message, _ = c.dialect().Decode(e.Data) // one that does not decode has no Body
	}
	p.step.Message = message
	kind := openflow.TypeOf(e.Data)
	// A hello offers a version; the other messages have the one that was agreed on.
	if old := message.Version < openflow.V13; old != n.Status.MissToController && !c.Info.Observer && message.Body != nil &&
		(kind == openflow.TypeFeaturesReply || kind == openflow.TypeFlowMod || kind == openflow.TypePacketIn) &&
		(!c.Info.Visit || !p.Nodes[n.Index].attended()) {
		p.setStatus(n, func(s *model.Status) { s.MissToController = old })
	}
	if n.Switch.Config.MayAskOnMiss && !c.Info.Observer && !c.Info.Visit && kind != openflow.TypeHello {
		p.changed(n.Configure(func(c *model.SwitchConfig) { c.MayAskOnMiss = false }))
		p.setStatus(n, func(s *model.Status) { s.MissToController = message.Version < openflow.V13 })
	}
	if e.Kind == store.FromSwitch {
		if f := p.survey.Nodes[n.Index]; f.HeldRules == e.ID {
			p.lose(n, f.whyNotEmpty())
		}
		if message.Body == nil {
			delete(c.Listings, message.XID)
		}
		p.fromSwitch(n, c, e)
		return
	}
	refused := p.survey.Refusals[e.ID]
	if refused != "" {
		p.Refusals++
	}
	switch {
	case kind.IsUpdate():
		p.told(n, sentUpdate{e.Data, c.dialect()}, message.Body, p.step.Origin, refused)
	case kind == openflow.TypeBundleAdd:
		p.addToBundle(n, c, e, refused)
	default:
		p.toSwitch(n, c, e, refused)
	}
}

// told plays an update that a switch was sent. Its body is nil if it does not decode.
func (p *Player) told(n *model.Node, sent sentUpdate, body any, origin model.Origin, refused string) {
	p.step.Cause = Told
	update, ok := body.(flow.Update)
	if ok {
		if p.step.Updates == nil {
			p.step.Updates = p.roomForUpdate()
		}
		p.step.Updates = append(p.step.Updates, Update{update, origin, refused})
	}
	switch {
	case refused != "":
		return
	case !ok:
		p.lose(n, fmt.Sprintf("the switch took an update that MED cannot read, at event %d", origin.Event))
		return
	}
	changes := n.Accept(update, origin)
	p.changed(changes)
	p.expectEchoes(n, update, changes)
	p.doubtAdded(n, changes)
	m := p.Nodes[n.Index]
	m.overtake(sent, origin.Time)
	if mod, ok := update.(*flow.FlowMod); !ok || mod.Command == flow.Delete || mod.Command == flow.DeleteStrict {
		m.LastDelete = origin.Time
		if ok && model.SelectsEverything(mod) {
			p.setStatus(n, func(s *model.Status) { s.Unknown = "" })
			p.changed(n.Configure((*model.SwitchConfig).Complete))
		}
	}
}

// roomForUpdate returns an empty slice with room for one. Most steps need just that.
func (p *Player) roomForUpdate() []Update {
	if len(p.updates) == 0 {
		p.updates = make([]Update, 32)
	}
	room := p.updates[:0:1]
	p.updates = p.updates[1:]
	return room
}

func (p *Player) addToBundle(n *model.Node, c *connection, e *store.Event, refused string) {
	if add, ok := p.step.Message.Body.(*openflow.BundleAdd); ok {
		put(&c.Bundles, add.ID, append(c.Bundles[add.ID], *e))
	} else if innerType(e.Data).IsUpdate() {
		p.told(n, sentUpdate{}, nil, p.step.Origin, refused)
	}
}

func (p *Player) toSwitch(n *model.Node, c *connection, e *store.Event, refused string) {
	switch m := p.step.Message.Body.(type) {
	case *openflow.FlowModTableID:
		c.Info.TableIDs = m.Enable
	case *openflow.BundleControl:
		if m.Op == openflow.BundleCommit {
			p.commit(n, c, c.Bundles[m.ID], refused)
		}
		if m.Op == openflow.BundleCommit || refused == "" && (m.Op == openflow.BundleOpen || m.Op == openflow.BundleDiscard) {
			delete(c.Bundles, m.ID)
		}
	case *openflow.FlowStatsRequest, *openflow.FlowMonitorRequest, *openflow.GroupDescRequest,
		*openflow.MeterConfigRequest, *openflow.PortDescRequest:
		c.ask(e)
		p.Nodes[n.Index].noListings = false
	case *openflow.SetConfig:
		if !c.Info.Observer {
			p.setFragments(n, openflow.Config(*m))
		}
	case *openflow.SetAsync:
		const idleTimeout = 1 << openflow.RemovedIdle
		c.DeafAsPrimary, c.HearsAsSecondary = m.FlowRemoved.Primary&idleTimeout == 0, m.FlowRemoved.Secondary&idleTimeout != 0
		p.doubtIfUnheard(n)
	case *openflow.FlowMonitorCancel:
		c.Monitors = false
	}
}

// discardBundle forgets the bundle that a message, or the start of one, belongs to.
func (c *connection) discardBundle(msg []byte) {
	at := openflow.HeaderLength
	if openflow.VersionOf(msg) == openflow.V13 {
		at += 8 // the header of an extension
	}
	if len(msg) >= at+4 {
		delete(c.Bundles, binary.BigEndian.Uint32(msg[at:]))
	}
}

// commit plays a bundle. If its commit was refused, so is all that it holds.
func (p *Player) commit(n *model.Node, c *connection, added []store.Event, refused string) {
	p.step.Cause = Told
	for i := range added {
		inner := openflow.Bundled(added[i].Data)
		if !openflow.TypeOf(inner).IsUpdate() {
			continue
		}
		message, _ := c.dialect().Decode(inner) // it decoded when it was added
		origin := originOf(&added[i])
		origin.Time = p.at.Time
		why := p.survey.Refusals[origin.Event]
		if why == "" {
			why = refused
		}
		p.told(n, sentUpdate{inner, c.dialect()}, message.Body, origin, why)
	}
}

func (p *Player) fromSwitch(n *model.Node, c *connection, e *store.Event) {
	origin := p.step.Origin
	switch m := p.step.Message.Body.(type) {
	case *openflow.Error:
		if !refusable(openflow.TypeOf(m.Request())) {
			delete(c.Listings, origin.XID)
		} else if m.Name == "OFPBFC_TIMEOUT" {
			c.discardBundle(m.Request())
		}
		return
	case *openflow.RoleReply:
		p.setRole(n, c, m.Role)
	case *openflow.RoleStatus:
		p.setRole(n, c, m.Role)
	case *openflow.GetConfigReply:
		p.setFragments(n, openflow.Config(*m))
	case *openflow.FeaturesReply:
		if p.step.Message.Version < openflow.V13 {
			p.load(n, &model.SwitchDump{Ports: append([]flow.Port{}, m.Ports...)})
		}
		return
	case *openflow.FlowStatsReply, *openflow.GroupDescReply, *openflow.MeterConfigReply, *openflow.PortDescReply:
		p.listed(n, c, e)
		return
	case *openflow.FlowMonitorReply:
		if l := c.Listings[origin.XID]; l != nil && openflow.TypeOf(l.Request) == openflow.TypeFlowMonitorRequest {
			p.listed(n, c, e)
			return
		}
		p.monitored(n, m.Updates)
	case *openflow.TLVReply:
		p.changed(n.Configure(func(c *model.SwitchConfig) { c.TLVs = m.Mappings }))
	case *openflow.PortStatus:
		if m.Reason == openflow.PortDeleted {
			p.changed(n.RemovePort(m.Port.Number))
		} else if p.step.Message.Version == openflow.V10 {
			p.changed(n.SetPortStatus(m.Port, flow.Forwarding, origin))
		} else {
			p.changed(n.SetPortStatus(m.Port, flow.Live, origin))
		}
	case *openflow.FlowRemoved:
		p.removed(n, m)
	case *openflow.RequestForward:
		if update, ok := m.Message.Body.(flow.Update); ok && !p.isEcho(n, update) {
			p.changed(n.Accept(update, origin))
		}
	case *openflow.PacketIn:
		p.cameIn(n, m.InPort)
	default:
		return
	}
	p.step.Cause = Reported
}

// cameIn takes a packet as evidence that its port works, unless it may have been queued since
// before the port went down.
func (p *Player) cameIn(n *model.Node, number uint32) {
	if port := n.Ports[number]; port != nil && port.Dead && p.at.Time.Sub(port.Origin.Time) > raceTime {
		p.changed(n.PortWorks(number, p.step.Origin))
	}
}

// exactly returns the rules that a switch's report names.
func exactly(n *model.Node, rule *flow.Rule) []*model.Rule {
	m := model.Everything()
	m.Command, m.Rule = flow.DeleteStrict, *rule
	return n.Switch.Selected(m)
}

func (p *Player) removed(n *model.Node, m *openflow.FlowRemoved) {
	for _, r := range exactly(n, &m.Rule) {
		if !p.isSuccessor(n, r, m) {
			p.changed(n.Remove(r))
		}
	}
}

// isSuccessor reports whether r was added again while the news of its removal was on the way.
func (p *Player) isSuccessor(n *model.Node, r *model.Rule, m *openflow.FlowRemoved) bool {
	const jitter = 50 * time.Millisecond
	age := p.at.Time.Sub(r.Origin.Time)
	if r.Older || age > raceTime {
		return false
	}
	deleted := m.Reason >= openflow.RemovedDelete && m.Reason <= openflow.RemovedMeterDelete
	return r.Cookie != m.Cookie || m.Duration > age+jitter || deleted && p.at.Time.Sub(p.Nodes[n.Index].LastDelete) < raceTime
}

// monitored plays what a flow monitor reports.
func (p *Player) monitored(n *model.Node, updates []openflow.FlowUpdate) {
	for i := range updates {
		u := &updates[i]
		if u.Table == internalTable || u.Event <= openflow.FlowModified && p.isEcho(n, &u.Rule) {
			continue
		}
		switch u.Event {
		case openflow.FlowInitial, openflow.FlowAdded, openflow.FlowModified:
			p.changed(n.Hold(&model.HeldRule{Rule: u.Rule}, p.step.Origin))
			if c := n.Switch.Config; c.FailedOpen && !c.Described { // nothing else will tell that a controller is back
				p.changed(n.Configure(func(c *model.SwitchConfig) { c.FailedOpen = false }))
			}
		case openflow.FlowDeleted:
			for _, r := range exactly(n, &u.Rule) {
				p.changed(n.Remove(r))
			}
			if i == len(updates)-1 && u.Reason == openflow.RemovedDelete {
				p.flushed(n, updates)
			}
		case openflow.FlowPaused:
			if n.Status.Unknown == "" {
				p.setStatus(n, func(s *model.Status) { s.Unknown = monitorPaused })
			}
		case openflow.FlowResumed: // the switch has now sent what changed meanwhile
			if n.Status.Unknown == monitorPaused {
				p.setStatus(n, func(s *model.Status) { s.Unknown = "" })
			}
		}
	}
}

const monitorPaused = "its flow monitor fell behind"

// internalTable is where Open vSwitch keeps flows of its own, such as a bond's. Its flow monitor
// reports them, and its dumps do not.
const internalTable = 254
