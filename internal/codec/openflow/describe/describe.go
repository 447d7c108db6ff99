// Package describe puts OpenFlow messages into words.
package describe

import (
	"fmt"
	"net"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
)

// Message returns what a message says, on one line, without its type's name, version or XID. It
// is empty for a message that says nothing more, such as a barrier, and gives the cause for one
// that does not decode. Names in it come from the wire: pass it through package plain for a terminal.
func Message(msg []byte) string {
	m, err := openflow.Decode(msg)
	if err != nil {
		return err.Error()
	}
	return Body(m.Body)
}

// Body is Message for the body of a decoded message.
func Body(body any) string {
	switch b := body.(type) {
	case flow.Update:
		return ofctl.FormatUpdate(b)
	case *openflow.PacketIn:
		return words("in_port="+flow.PortID(b.InPort), fmt.Sprint("table=", b.Table),
			"reason="+name(b.Reason, "no_match action invalid_ttl action_set group packet_out"),
			ofctl.FormatMatch(b.Metadata), packet(b.Data, b.BufferID))
	case *openflow.PacketOut:
		return words("in_port="+flow.PortID(b.InPort), ofctl.FormatMatch(b.Metadata),
			"actions="+ofctl.FormatActions(b.Actions), packet(b.Data, b.BufferID))
	case *openflow.FlowRemoved:
		return words(removed(&b.Rule, b.Reason), fmt.Sprint("duration=", b.Duration), counter("n_packets", b.Packets))
	case *openflow.PortStatus:
		return words(name(b.Reason, "added deleted modified"), port(b.Port))
	case *openflow.Error:
		return refusal(b)
	case *openflow.BundleControl:
		return words(fmt.Sprint("bundle ", b.ID), name(b.Op, "open opened close closed commit committed discard discarded"),
			flags(b.Flags, "atomic ordered"))
	case *openflow.BundleAdd:
		return words(fmt.Sprintf("bundle %d:", b.ID), Body(b.Message.Body))
	case *openflow.RequestForward:
		return Body(b.Message.Body)
	case *openflow.Raw:
		return count(len(b.Wire), "byte", false)
	}
	return words(session(body), state(body))
}

func session(body any) string {
	switch b := body.(type) {
	case *openflow.Hello:
		return when(len(b.Versions) > 0, "versions "+strings.Trim(fmt.Sprintf("%v", b.Versions), "[]"))
	case *openflow.FeaturesReply:
		return words(fmt.Sprintf("dpid=%016x n_tables=%d n_buffers=%d", b.DatapathID, b.Tables, b.Buffers),
			when(b.Auxiliary != 0, fmt.Sprint("auxiliary=", b.Auxiliary)), when(len(b.Ports) > 0, list(b.Ports, "port", false, port)))
	case *openflow.SetConfig:
		return config(openflow.Config(*b))
	case *openflow.GetConfigReply:
		return config(openflow.Config(*b))
	case *openflow.RoleRequest:
		return role(openflow.RoleState(*b))
	case *openflow.RoleReply:
		return role(openflow.RoleState(*b))
	case *openflow.RoleStatus:
		return role(openflow.RoleState(*b))
	case *openflow.SetAsync:
		return async(openflow.Async(*b))
	case *openflow.GetAsyncReply:
		return async(openflow.Async(*b))
	case *openflow.FlowModTableID:
		return fmt.Sprint("enable=", b.Enable)
	case *openflow.SetFlowFormat:
		return "format=" + name(b.Format, "openflow10 1 nxm")
	case *openflow.SetPacketInFormat:
		return "format=" + name(b.Format, "standard nxt_packet_in nxt_packet_in2")
	case *openflow.SetControllerID:
		return fmt.Sprint("id=", b.ID)
	}
	return ""
}

func state(body any) string {
	switch b := body.(type) {
	case *openflow.DescReply:
		return fmt.Sprintf("manufacturer=%q hardware=%q software=%q datapath=%q", b.Manufacturer, b.Hardware, b.Software, b.Datapath)
	case *openflow.FlowStatsRequest:
		return words(selection(b.Table, b.OutPort, b.OutGroup, b.Match),
			when(b.CookieMask != 0, fmt.Sprintf("cookie=%#x/%#x", b.Cookie, b.CookieMask)))
	case *openflow.FlowStatsReply:
		return list(b.Flows, "flow", b.More, func(s openflow.FlowStats) string { return ofctl.FormatRule(&s.Rule) })
	case *openflow.PortDescReply:
		return list(b.Ports, "port", b.More, port)
	case *openflow.GroupDescReply:
		return list(b.Groups, "group", b.More, func(g flow.Group) string { return ofctl.FormatGroup(&g) })
	case *openflow.MeterConfigReply:
		return list(b.Meters, "meter", b.More, func(m flow.Meter) string { return ofctl.FormatMeter(&m) })
	case *openflow.TableFeaturesReply:
		return count(len(b.Tables), "table", b.More)
	case *openflow.TLVReply:
		return count(len(b.Mappings), "mapping", false)
	case *openflow.FlowMonitorRequest:
		return list(b.Monitors, "monitor", false, func(m openflow.FlowMonitor) string {
			return words(name(m.Command, "add modify 2 delete"), fmt.Sprint("id=", m.ID), selection(m.Table, m.OutPort, m.OutGroup, m.Match))
		})
	case *openflow.FlowMonitorReply:
		return list(b.Updates, "update", b.More, update)
	case *openflow.FlowMonitorCancel:
		return fmt.Sprint("id=", b.ID)
	}
	return ""
}

func packet(data []byte, buffer uint32) string {
	buffered := when(buffer != flow.NoBuffer, fmt.Sprintf("buffer=%#x", buffer))
	if from, ok := frame.ParseLLDP(data); ok {
		return words(buffered, fmt.Sprintf("LLDP from dpid=%016x port=%s", from.DatapathID, flow.PortID(from.Port)))
	}
	h, err := frame.Parse(data)
	if err != nil {
		return words(buffered, when(len(data) > 0, count(len(data), "byte", false)))
	}
	return words(buffered, ofctl.FormatPacket(&h, ""))
}

// refusal spells out the refused message if it is quoted whole, and otherwise names its type.
func refusal(e *openflow.Error) string {
	request := e.Request()
	if request == nil {
		return words(e.Error(), when(len(e.Data) > 0, fmt.Sprintf("%q", e.Data)))
	}
	text := fmt.Sprintf("%v, refusing %v", e, openflow.TypeOf(request))
	if m, err := openflow.Decode(request); err == nil && openflow.TypeOf(request) != openflow.TypeError {
		return words(text, Body(m.Body))
	}
	return text
}

func port(p flow.Port) string {
	return words(fmt.Sprintf("%s(%s)", flow.PortID(p.Number), p.Name), net.HardwareAddr(p.MAC[:]).String(),
		flags(p.Config, "PORT_DOWN NO_STP NO_RECV NO_RECV_STP NO_FLOOD NO_FWD NO_PACKET_IN"), flags(p.State, "LINK_DOWN BLOCKED LIVE"))
}

func selection(table uint8, outPort, outGroup uint32, m flow.Match) string {
	return words(when(table != flow.TableAll, fmt.Sprint("table=", table)), ofctl.FormatMatch(m),
		when(outPort != flow.PortAny, "out_port="+flow.PortID(outPort)), when(outGroup != flow.GroupAny, fmt.Sprint("out_group=", outGroup)))
}

func removed(r *flow.Rule, reason openflow.RemovedReason) string {
	return words(fmt.Sprint("priority=", r.Priority), selection(r.Table, flow.PortAny, flow.GroupAny, r.Match),
		when(r.Cookie != 0, fmt.Sprintf("cookie=%#x", r.Cookie)), "reason="+name(reason, "idle hard delete group_delete meter_delete eviction"))
}

func update(u openflow.FlowUpdate) string {
	event := name(u.Event, "initial added deleted modified abbreviated paused resumed")
	switch u.Event {
	case openflow.FlowDeleted:
		return words(event, removed(&u.Rule, u.Reason))
	case openflow.FlowAbbreviated:
		return fmt.Sprintf("%s xid=%#x", event, u.XID)
	case openflow.FlowPaused, openflow.FlowResumed:
		return event
	}
	return words(event, ofctl.FormatRule(&u.Rule))
}

func config(c openflow.Config) string {
	return fmt.Sprintf("frags=%s miss_send_len=%d", name(c.Flags&3, "normal drop reassemble nx-match"), c.MissSendLen)
}

func role(r openflow.RoleState) string {
	return words("role="+name(r.Role, "nochange equal primary secondary"), when(r.Generation != 0, fmt.Sprint("generation_id=", r.Generation)))
}

func async(a openflow.Async) string {
	mask := func(name string, m openflow.AsyncMask) string {
		return when(m != openflow.AsyncMask{}, fmt.Sprintf("%s=%#x/%#x", name, m.Primary, m.Secondary))
	}
	return words(mask("packet_in", a.PacketIn), mask("port_status", a.PortStatus), mask("flow_removed", a.FlowRemoved),
		mask("role_status", a.RoleStatus), mask("table_status", a.TableStatus), mask("request_forward", a.RequestForward))
}
