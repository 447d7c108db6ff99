package openflow

import "github.com/med/med/internal/packet/flow"

// monitorVendor returns whose flow monitoring a version uses: zero for the standard's.
func monitorVendor(v Version) uint32 {
	switch {
	case v >= V14:
		return 0
	case v == V13:
		return onf
	}
	return nicira
}

func (d *decoder) monitorRequest(vendor uint32) *FlowMonitorRequest {
	var r FlowMonitorRequest
	for d.more() {
		m := FlowMonitor{ID: d.u32(), OutGroup: flow.GroupAny}
		switch vendor {
		case nicira:
			m.Flags, m.OutPort = MonitorFlags(d.u16()), d.port16()
			length := d.length()
			m.Table = d.take(6)[0]
			m.Match, _ = d.niciraMatch(length)
		case onf:
			m.Flags = MonitorFlags(d.u16())
			length := d.length()
			m.OutPort, m.Table, m.Match = d.u32(), d.take(4)[0], d.onfMatch(length)
		default:
			m.OutPort, m.OutGroup, m.Flags, m.Table = d.u32(), d.u32(), MonitorFlags(d.u16()), d.u8()
			m.Command, m.Match = d.command(plainCommands, uint16(d.u8())), d.match()
		}
		r.Monitors = append(r.Monitors, m)
	}
	return &r
}

// onfMatch reads n bytes of bare entries, as the ONF's extension has it, or the whole ofp_match that
// Open vSwitch sends and expects in their place.
func (d *decoder) onfMatch(n int) flow.Match {
	if d.left() >= 4 && be.Uint32(d.msg[d.pos:]) == matchOXM<<16|uint32(n) {
		return d.match()
	}
	m, _ := d.niciraMatch(n)
	return m
}

// monitorMatch writes a vendor's match, and stores its length at a reserved place.
func (e *encoder) monitorMatch(lengthAt int, m flow.Match) {
	if monitorVendor(e.version) == nicira {
		e.niciraMatch(lengthAt, m, cookieFilter{})
		return
	}
	start := len(e.b)
	e.standardMatch(m)
	copy(e.b[lengthAt:], e.b[start+2:start+4])
}

func (e *encoder) monitorRequest(r *FlowMonitorRequest) {
	e.begin(TypeFlowMonitorRequest)
	for _, m := range r.Monitors {
		e.u32(m.ID)
		if e.version >= V14 {
			e.u32(m.OutPort, m.OutGroup)
			e.u16(uint16(m.Flags))
			e.u8(m.Table, uint8(e.command(plainCommands, m.Command)))
			e.standardMatch(m.Match)
			continue
		}
		if m.Command != flow.Add || m.OutGroup != flow.GroupAny {
			e.cannot("a monitor that selects by group or replaces another")
		}
		var lengthAt int
		if e.u16(uint16(m.Flags)); e.version == V13 {
			lengthAt = e.reserve()
			e.u32(m.OutPort, uint32(m.Table)<<24)
		} else {
			e.port16(m.OutPort)
			lengthAt = e.reserve()
			e.u8(m.Table, 0, 0, 0, 0, 0)
		}
		e.monitorMatch(lengthAt, m.Match)
	}
}

func (e *encoder) monitorCancel(c *FlowMonitorCancel) {
	if e.version >= V14 {
		e.monitorRequest(&FlowMonitorRequest{[]FlowMonitor{{ID: c.ID, Command: flow.Delete, OutPort: flow.PortAny, OutGroup: flow.GroupAny}}})
		return
	}
	e.begin(TypeFlowMonitorCancel)
	e.u32(c.ID)
}

// monitorPause is the body of the messages by which vendors pause and resume monitors.
func monitorPause(subtype uint32) *FlowMonitorReply {
	event := FlowResumed
	if subtype == nxtPaused || subtype == onfPaused {
		event = FlowPaused
	}
	return &FlowMonitorReply{Updates: []FlowUpdate{{Event: event}}}
}

func (d *decoder) flowUpdates(vendor uint32) (list []FlowUpdate) {
	for d.more() {
		outer := d.enterSized("update")
		list = append(list, d.flowUpdate(vendor))
		d.leave(outer)
	}
	return list
}

func (d *decoder) flowUpdate(vendor uint32) FlowUpdate {
	u, last := FlowUpdate{Event: FlowEvent(d.u16())}, FlowResumed
	if vendor != 0 { // They count from FlowAdded.
		u.Event, last = min(u.Event, last)+FlowAdded, FlowAbbreviated
	}
	switch {
	case u.Event > last:
		d.fail("the event of the update is unknown")
	case u.Event == FlowAbbreviated:
		u.XID = d.u32()
	case u.Event > FlowAbbreviated:
	case vendor == 0:
		u.Table, u.Reason, u.IdleTimeout, u.HardTimeout, u.Priority = d.u8(), RemovedReason(d.u8()), d.u16(), d.u16(), d.u16()
		d.skip(4)
		u.Cookie, u.Match, u.Actions = d.u64(), d.match(), d.instructions()
	default:
		u.Reason, u.Priority, u.IdleTimeout, u.HardTimeout = RemovedReason(d.u16()), d.u16(), d.u16(), d.u16()
		length := d.length()
		if u.Table, u.Cookie = d.take(2)[0], d.u64(); vendor == onf {
			u.Match, u.Actions = d.onfMatch(length), d.instructions()
		} else {
			u.Match, _ = d.niciraMatch(length)
			u.Actions = d.actions(nil)
		}
	}
	if u.Event != FlowDeleted {
		u.Reason = 0
	}
	return u
}

func (e *encoder) monitorReply(r *FlowMonitorReply) {
	if vendor := monitorVendor(e.version); vendor != 0 && len(r.Updates) == 1 && r.Updates[0].Event >= FlowPaused {
		paused := uint32(nxtPaused)
		if vendor == onf {
			paused = onfPaused
		}
		e.beginSubtype(TypeFlowMonitorReply, paused+uint32(r.Updates[0].Event-FlowPaused))
		return
	}
	e.beginPart(TypeFlowMonitorReply, r.More)
	for i := range r.Updates {
		start := e.reserve()
		e.flowUpdate(&r.Updates[i])
		e.setLength(start, start)
	}
}

func (e *encoder) flowUpdate(u *FlowUpdate) {
	standard := monitorVendor(e.version) == 0
	switch {
	case standard:
		e.u16(uint16(u.Event))
	case u.Event >= FlowPaused:
		e.cannot("a pause among other updates")
	default:
		e.u16(uint16(max(u.Event, FlowAdded) - FlowAdded))
	}
	if u.Event >= FlowAbbreviated {
		e.u32(u.XID)
		return
	}
	if standard {
		e.u8(u.Table, uint8(u.Reason))
		e.u16(u.IdleTimeout, u.HardTimeout, u.Priority, 0, 0)
		e.u64(u.Cookie)
		e.standardMatch(u.Match)
	} else {
		e.u16(uint16(u.Reason), u.Priority, u.IdleTimeout, u.HardTimeout)
		lengthAt := e.reserve()
		e.u8(u.Table, 0)
		e.u64(u.Cookie)
		e.monitorMatch(lengthAt, u.Match)
	}
	if monitorVendor(e.version) == nicira {
		e.asActions(u.Actions)
	} else {
		e.instructions(&u.Rule)
	}
}
