package playback

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// rebuiltSource is the Source of the events that Rebuild makes.
const rebuiltSource = "earlier events"

// Rebuild returns events that lead from nothing to the player's state, to open a trace that is cut
// there. They have the player's time, and no ids.
func (p *Player) Rebuild() ([]store.Event, error) {
	var events []store.Event
	var failure error
	emit := func(node string, conn uint32, kind store.Kind, value any) {
		data, err := json.Marshal(value)
		failure = errors.Join(failure, err)
		events = append(events, store.Event{Time: p.at.Time, Node: node, Source: rebuiltSource, Conn: conn, Kind: kind, Data: data})
	}
	for _, t := range p.recording.OVN().At(p.Event).Wholes() {
		emit("", 0, store.Database, t)
	}
	present := slices.DeleteFunc(slices.Clone(p.Network.Nodes), func(n *model.Node) bool { return n.Status.Absent })
	for _, n := range present {
		if n.Switch != nil {
			emit(n.Name, 0, store.SwitchDump, p.dumpOf(n))
		} else {
			emit(n.Name, 0, store.RouterDump, n.DumpRouting())
		}
	}
	emit("", 0, store.Wiring, p.wiring.topology(p.survey, func(t *tenure) bool { return t.holdsAt(p.Event) }))
	for _, n := range present {
		if p.Nodes[n.Index].Delayed != "" {
			emit(n.Name, 0, store.Gap, payload.Gap{Reason: "its machine was not heard from", Delayed: true})
		}
		if n.Router != nil && n.Status.Unknown != "" && !isDelayed(n) {
			emit(n.Name, 0, store.Gap, payload.Gap{Reason: n.Status.Unknown})
		}
		connections := p.Nodes[n.Index].Connections
		for _, id := range slices.Sorted(maps.Keys(connections)) {
			info := connections[id].Info
			info.MidStream = true
			emit(n.Name, id, store.Connect, info)
			events = append(events, p.openBundles(connections[id])...)
		}
	}
	for _, f := range p.Faults() {
		emit(f.Node, 0, store.Fault, f)
	}
	return events, failure
}

// openBundles returns the messages that a commit after the cut will apply.
func (p *Player) openBundles(c *connection) []store.Event {
	var events []store.Event
	for _, id := range slices.Sorted(maps.Keys(c.Bundles)) {
		for _, e := range c.Bundles[id] {
			if p.survey.Refusals[e.ID] == "" {
				e.ID, e.Time = 0, p.at.Time
				events = append(events, e)
			}
		}
	}
	return events
}

func (p *Player) dumpOf(n *model.Node) payload.SwitchDump {
	held, config, m := n.Dump(), n.Switch.Config, p.Nodes[n.Index]
	carried := &payload.Carried{
		Unknown: n.Status.Unknown, MissToController: n.Status.MissToController, SomePorts: !n.Status.PortsListed,
		GroupsUnknown: config.GroupsUnknown, MetersUnknown: config.MetersUnknown, Controlled: m.Controlled, Orphaned: m.Orphaned.Time,
	}
	d := payload.SwitchDump{
		Machine: n.Machine, DatapathID: n.Describe().DatapathID, Addresses: config.Addresses, FailMode: config.FailMode,
		Flows: []string{}, Groups: []string{}, Meters: []string{}, TLVs: config.TLVs, Ports: held.Ports, Interfaces: held.Interfaces,
		TableNames: config.TableNames, PortNames: config.PortNames, Carried: carried,
		Partial: partialOf(config), OpenFlow10: config.OpenFlow10,
	}
	settingsOf(config, &d)
	for i, r := range n.Switch.Rules() {
		d.Flows = append(d.Flows, ofctl.FormatRule(&r.Rule))
		if r.Expiry != nil {
			put(&carried.Rules, i, payload.CarriedRule{Doubt: r.Expiry.Doubt, Hard: r.Expiry.Hard, Uncertain: r.Uncertain})
		} else if r.Uncertain != "" {
			put(&carried.Rules, i, payload.CarriedRule{Uncertain: r.Uncertain})
		}
	}
	for i := range held.Groups {
		d.Groups = append(d.Groups, ofctl.FormatGroup(&held.Groups[i]))
	}
	for i := range held.Meters {
		d.Meters = append(d.Meters, ofctl.FormatMeter(&held.Meters[i]))
	}
	for _, port := range held.Ports {
		if !n.Ports[port.Number].Dead && (port.Config&flow.PortDown != 0 || port.State&flow.LinkDown != 0) {
			carried.WorkingPorts = append(carried.WorkingPorts, port.Number)
		}
	}
	for table, miss := range config.Miss {
		if miss != flow.MissDefault {
			put(&carried.Miss, uint8(table), miss)
		}
	}
	return d
}

// carryOn gives a switch, which has just loaded d, what the events before a cut said of it.
func (p *Player) carryOn(n *model.Node, d *model.SwitchDump, carried *payload.Carried) {
	origin := p.step.Origin
	p.setStatus(n, func(s *model.Status) {
		s.Unknown, s.MissToController, s.PortsListed = carried.Unknown, carried.MissToController, !carried.SomePorts
	})
	p.changed(n.Configure(func(c *model.SwitchConfig) {
		c.GroupsUnknown, c.MetersUnknown = carried.GroupsUnknown, carried.MetersUnknown
		for table, miss := range carried.Miss {
			c.Miss[table] = miss
		}
	}))
	for _, number := range carried.WorkingPorts {
		p.changed(n.PortWorks(number, origin))
	}
	for i := range d.Rules {
		state, ok := carried.Rules[i]
		if !ok {
			continue
		}
		old := n.Switch.Find(&d.Rules[i].Rule)
		r := *old
		if r.Uncertain = state.Uncertain; r.Expiry != nil {
			r.Expiry = &model.Expiry{Doubt: state.Doubt, Hard: state.Hard, Origin: origin}
		}
		change := []model.Change{{Node: n, Old: old, New: &r}}
		model.Redo(change)
		p.changed(change)
	}
	m := p.Nodes[n.Index]
	if m.Controlled = m.Controlled || carried.Controlled; !carried.Orphaned.IsZero() {
		m.Orphaned = model.Origin{Event: origin.Event, Time: carried.Orphaned}
		p.startOrphanTimer(n)
	}
}
