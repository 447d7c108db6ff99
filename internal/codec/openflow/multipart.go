package openflow

import "github.com/med/med/internal/packet/flow"

// The widths of the texts in a DescReply.
const (
	descBytes   = 256
	serialBytes = 32
)

// multipart returns nil for a message that is not taken apart.
func (d *decoder) multipart(kind envelope, more bool) any {
	switch kind.Type {
	case TypeDescRequest:
		return &DescRequest{}
	case TypeDescReply:
		return &DescReply{d.text(descBytes), d.text(descBytes), d.text(descBytes), d.text(serialBytes), d.text(descBytes)}
	case TypeFlowStatsRequest:
		return d.flowStatsRequest(kind.vendor == nicira)
	case TypeFlowStatsReply:
		return &FlowStatsReply{more, d.flowStatsList(kind.vendor == nicira)}
	case TypePortDescRequest:
		return &PortDescRequest{d.selector(d.version == V15, flow.PortAny)}
	case TypePortDescReply:
		return &PortDescReply{more, d.ports()}
	case TypeGroupDescRequest:
		return &GroupDescRequest{d.selector(groupsHaveProperties(d.version), flow.GroupAll)}
	case TypeGroupDescReply:
		return &GroupDescReply{more, d.groupDescs()}
	case TypeMeterConfigRequest:
		return &MeterConfigRequest{d.selector(true, flow.MeterAll)}
	case TypeMeterConfigReply:
		return &MeterConfigReply{more, d.meterConfigs()}
	case TypeTableFeaturesRequest:
		if !d.more() {
			return &TableFeaturesRequest{}
		}
	case TypeTableFeaturesReply:
		return &TableFeaturesReply{more, d.tableNames()}
	case TypeFlowMonitorRequest:
		return d.monitorRequest(kind.vendor)
	case TypeFlowMonitorReply:
		return &FlowMonitorReply{more, d.flowUpdates(kind.vendor)}
	}
	return nil
}

// selector reads which port, group or meter a request is about, if the version can say.
func (d *decoder) selector(present bool, all uint32) uint32 {
	if !present {
		return all
	}
	return uint32(d.u64() >> 32)
}

func (e *encoder) selector(t Type, present bool, id, all uint32) {
	if e.begin(t); present {
		e.u32(id, 0)
	} else if id != all {
		e.cannot("a %v for %d alone", t, id)
	}
}

// multipart reports whether body is a multipart message, or another that belongs to flow monitoring.
func (e *encoder) multipart(body any) bool {
	switch b := body.(type) {
	case *DescRequest:
		e.begin(TypeDescRequest)
	case *DescReply:
		e.begin(TypeDescReply)
		e.text(b.Manufacturer, descBytes)
		e.text(b.Hardware, descBytes)
		e.text(b.Software, descBytes)
		e.text(b.Serial, serialBytes)
		e.text(b.Datapath, descBytes)
	case *FlowStatsRequest:
		e.flowStatsRequest(b)
	case *FlowStatsReply:
		e.flowStatsReply(b)
	case *PortDescRequest:
		e.selector(TypePortDescRequest, e.version == V15, b.Port, flow.PortAny)
	case *PortDescReply:
		e.beginPart(TypePortDescReply, b.More)
		e.ports(b.Ports)
	case *GroupDescRequest:
		e.selector(TypeGroupDescRequest, groupsHaveProperties(e.version), b.Group, flow.GroupAll)
	case *GroupDescReply:
		e.beginPart(TypeGroupDescReply, b.More)
		e.groupDescs(b.Groups)
	case *MeterConfigRequest:
		e.selector(TypeMeterConfigRequest, true, b.Meter, flow.MeterAll)
	case *MeterConfigReply:
		e.beginPart(TypeMeterConfigReply, b.More)
		e.meterConfigs(b.Meters)
	case *TableFeaturesRequest:
		e.begin(TypeTableFeaturesRequest)
	case *TableFeaturesReply:
		e.beginPart(TypeTableFeaturesReply, b.More)
		e.tableNames(b.Tables)
	case *FlowMonitorRequest:
		e.monitorRequest(b)
	case *FlowMonitorReply:
		e.monitorReply(b)
	case *FlowMonitorCancel:
		e.monitorCancel(b)
	default:
		return false
	}
	return true
}
