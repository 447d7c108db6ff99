package openflow

import (
	"time"

	"github.com/med/med/internal/packet/flow"
)

// Requests for a switch's state, and their replies. A reply with More set is continued by another
// of the same XID.
type (
	// DescRequest asks what the switch is.
	DescRequest struct{}
	// DescReply answers a DescRequest.
	DescReply struct{ Manufacturer, Hardware, Software, Serial, Datapath string }

	// FlowStatsRequest asks for the rules that a non-strict delete with these fields would select.
	FlowStatsRequest struct {
		Table              uint8 // or flow.TableAll
		OutPort, OutGroup  uint32
		Cookie, CookieMask uint64
		Match              flow.Match
	}
	// FlowStatsReply lists rules. In OpenFlow 1.5 it is the flow description.
	FlowStatsReply struct {
		More  bool
		Flows []FlowStats
	}

	// PortDescRequest asks for the ports.
	PortDescRequest struct {
		Port uint32 // flow.PortAny for all; only OpenFlow 1.5 can ask for one
	}
	// PortDescReply lists ports.
	PortDescReply struct {
		More  bool
		Ports []flow.Port
	}

	// GroupDescRequest asks for the groups.
	GroupDescRequest struct {
		Group uint32 // flow.GroupAll for all; OpenFlow 1.1 to 1.4 cannot ask for one
	}
	// GroupDescReply lists groups.
	GroupDescReply struct {
		More   bool
		Groups []flow.Group
	}

	// MeterConfigRequest asks for a meter, or flow.MeterAll.
	MeterConfigRequest struct{ Meter uint32 }
	// MeterConfigReply lists meters.
	MeterConfigReply struct {
		More   bool
		Meters []flow.Meter
	}

	// TableFeaturesRequest asks for the tables' features. One that sets them decodes as a *Raw.
	TableFeaturesRequest struct{}
	// TableFeaturesReply lists tables. Their other features are left out.
	TableFeaturesReply struct {
		More   bool
		Tables []TableName
	}

	// TLVRequest asks for the mappings of Geneve options.
	TLVRequest struct{}
	// TLVReply answers a TLVRequest.
	TLVReply struct {
		MaxSpace  uint32
		MaxFields uint16
		Mappings  []flow.TLVMapping
	}
)

// AllFlows returns the request for every rule.
func AllFlows() *FlowStatsRequest {
	return &FlowStatsRequest{Table: flow.TableAll, OutPort: flow.PortAny, OutGroup: flow.GroupAny}
}

// FlowStats is a rule with its age and counters. A counter that the switch lacks is all ones.
type FlowStats struct {
	flow.Rule
	Duration       time.Duration // since the rule was added
	Packets, Bytes uint64
}

// A TableName is the name of a flow table, which may be empty.
type TableName struct {
	Table uint8
	Name  string
}

// Flow monitoring: Nicira's before OpenFlow 1.3, the ONF's in 1.3, and the standard's from 1.4 on.
type (
	// FlowMonitorRequest asks to hear of changes to rules.
	FlowMonitorRequest struct{ Monitors []FlowMonitor }
	// FlowMonitorReply reports changes. The parts that have the request's XID list the initial
	// rules. The messages that pause and resume a monitor decode as replies with one update.
	FlowMonitorReply struct {
		More    bool
		Updates []FlowUpdate
	}
	// FlowMonitorCancel ends a monitor. From OpenFlow 1.4 on it is a request whose Command is flow.Delete.
	FlowMonitorCancel struct{ ID uint32 }
)

// A FlowMonitor selects the rules to hear of.
type FlowMonitor struct {
	ID                uint32
	Command           flow.Command // flow.Add; from OpenFlow 1.4 on also flow.Modify or flow.Delete
	Flags             MonitorFlags
	Table             uint8 // or flow.TableAll
	OutPort, OutGroup uint32
	Match             flow.Match
}

// MonitorFlags choose what a FlowMonitor reports.
type MonitorFlags uint16

// The flags of a monitor.
const (
	MonitorInitial MonitorFlags = 1 << iota
	MonitorAdd
	MonitorRemove
	MonitorModify
	MonitorActions
	// MonitorOwn reports this connection's own changes in full, not as FlowAbbreviated. Open vSwitch
	// refuses it from OpenFlow 1.4 on.
	MonitorOwn

	// MonitorEverything reports the initial rules and all that other connections do.
	MonitorEverything = MonitorOwn - 1
)

// WatchAllFlows returns the request for every rule, and every later change, with the actions.
func WatchAllFlows(id uint32) *FlowMonitorRequest {
	return &FlowMonitorRequest{[]FlowMonitor{{
		ID: id, Flags: MonitorEverything, Table: flow.TableAll, OutPort: flow.PortAny, OutGroup: flow.GroupAny,
	}}}
}

// A FlowUpdate is one report of a monitor.
type FlowUpdate struct {
	Event     FlowEvent
	flow.Rule               // for FlowInitial to FlowModified; it has no Flags or Importance
	Reason    RemovedReason // for FlowDeleted
	XID       uint32        // for FlowAbbreviated: the flow-mod that made the change
}

// A FlowEvent is the kind of a FlowUpdate.
type FlowEvent uint16

// The events, numbered as in OpenFlow 1.4. Earlier versions say FlowAdded for FlowInitial.
const (
	FlowInitial FlowEvent = iota
	FlowAdded
	FlowDeleted
	FlowModified
	FlowAbbreviated
	FlowPaused // the reader fell behind; until FlowResumed, changes are merged or late
	FlowResumed
)
