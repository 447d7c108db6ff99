package openflow

// A Type is a kind of message, whatever its version and encoding. Its number is not stable, so
// store its name.
type Type uint8

// The types. TypeMultipartRequest, TypeMultipartReply and TypeExperimenter stand for those of their
// kind that have no type of their own.
const (
	TypeUnknown Type = iota
	TypeHello
	TypeError
	TypeEchoRequest
	TypeEchoReply
	TypeExperimenter
	TypeFeaturesRequest
	TypeFeaturesReply
	TypeGetConfigRequest
	TypeGetConfigReply
	TypeSetConfig
	TypePacketIn
	TypeFlowRemoved
	TypePortStatus
	TypePacketOut
	TypeFlowMod
	TypeGroupMod
	TypePortMod
	TypeTableMod
	TypeMultipartRequest
	TypeMultipartReply
	TypeBarrierRequest
	TypeBarrierReply
	TypeQueueConfigRequest
	TypeQueueConfigReply
	TypeRoleRequest
	TypeRoleReply
	TypeGetAsyncRequest
	TypeGetAsyncReply
	TypeSetAsync
	TypeMeterMod
	TypeRoleStatus
	TypeTableStatus
	TypeRequestForward
	TypeBundleControl
	TypeBundleAdd
	TypeControllerStatus

	TypeDescRequest
	TypeDescReply
	TypeFlowStatsRequest
	TypeFlowStatsReply
	TypePortDescRequest
	TypePortDescReply
	TypeGroupDescRequest
	TypeGroupDescReply
	TypeMeterConfigRequest
	TypeMeterConfigReply
	TypeTableFeaturesRequest
	TypeTableFeaturesReply
	TypeFlowMonitorRequest
	TypeFlowMonitorReply

	TypeFlowMonitorCancel
	TypeFlowModTableID
	TypeSetFlowFormat
	TypeSetPacketInFormat
	TypeSetControllerID
	TypeTLVMod
	TypeTLVRequest
	TypeTLVReply
	TypeResume

	// TypeCount is the length of an array that is indexed by Type.
	TypeCount
)

// A Direction is the way that a type of message travels.
type Direction uint8

// The directions.
const (
	EitherWay Direction = iota
	ToSwitch
	FromSwitch
)

type exchange uint8

const (
	asks exchange = 1 << iota
	answers
)

var types = [TypeCount]struct {
	name      string
	direction Direction
	exchange  exchange
}{
	TypeUnknown:              {"unknown", EitherWay, 0},
	TypeHello:                {"hello", EitherWay, 0},
	TypeError:                {"error", EitherWay, 0},
	TypeEchoRequest:          {"echo_request", EitherWay, asks},
	TypeEchoReply:            {"echo_reply", EitherWay, answers},
	TypeExperimenter:         {"experimenter", EitherWay, 0},
	TypeFeaturesRequest:      {"features_request", ToSwitch, asks},
	TypeFeaturesReply:        {"features_reply", FromSwitch, answers},
	TypeGetConfigRequest:     {"get_config_request", ToSwitch, asks},
	TypeGetConfigReply:       {"get_config_reply", FromSwitch, answers},
	TypeSetConfig:            {"set_config", ToSwitch, 0},
	TypePacketIn:             {"packet_in", FromSwitch, 0},
	TypeFlowRemoved:          {"flow_removed", FromSwitch, 0},
	TypePortStatus:           {"port_status", FromSwitch, 0},
	TypePacketOut:            {"packet_out", ToSwitch, 0},
	TypeFlowMod:              {"flow_mod", ToSwitch, 0},
	TypeGroupMod:             {"group_mod", ToSwitch, 0},
	TypePortMod:              {"port_mod", ToSwitch, 0},
	TypeTableMod:             {"table_mod", ToSwitch, 0},
	TypeMultipartRequest:     {"multipart_request", ToSwitch, asks},
	TypeMultipartReply:       {"multipart_reply", FromSwitch, answers},
	TypeBarrierRequest:       {"barrier_request", ToSwitch, asks},
	TypeBarrierReply:         {"barrier_reply", FromSwitch, answers},
	TypeQueueConfigRequest:   {"queue_get_config_request", ToSwitch, asks},
	TypeQueueConfigReply:     {"queue_get_config_reply", FromSwitch, answers},
	TypeRoleRequest:          {"role_request", ToSwitch, asks},
	TypeRoleReply:            {"role_reply", FromSwitch, answers},
	TypeGetAsyncRequest:      {"get_async_request", ToSwitch, asks},
	TypeGetAsyncReply:        {"get_async_reply", FromSwitch, answers},
	TypeSetAsync:             {"set_async", ToSwitch, 0},
	TypeMeterMod:             {"meter_mod", ToSwitch, 0},
	TypeRoleStatus:           {"role_status", FromSwitch, 0},
	TypeTableStatus:          {"table_status", FromSwitch, 0},
	TypeRequestForward:       {"request_forward", FromSwitch, 0},
	TypeBundleControl:        {"bundle_control", EitherWay, asks | answers},
	TypeBundleAdd:            {"bundle_add", ToSwitch, 0},
	TypeControllerStatus:     {"controller_status", FromSwitch, 0},
	TypeDescRequest:          {"desc_request", ToSwitch, asks},
	TypeDescReply:            {"desc_reply", FromSwitch, answers},
	TypeFlowStatsRequest:     {"flow_stats_request", ToSwitch, asks},
	TypeFlowStatsReply:       {"flow_stats_reply", FromSwitch, answers},
	TypePortDescRequest:      {"port_desc_request", ToSwitch, asks},
	TypePortDescReply:        {"port_desc_reply", FromSwitch, answers},
	TypeGroupDescRequest:     {"group_desc_request", ToSwitch, asks},
	TypeGroupDescReply:       {"group_desc_reply", FromSwitch, answers},
	TypeMeterConfigRequest:   {"meter_config_request", ToSwitch, asks},
	TypeMeterConfigReply:     {"meter_config_reply", FromSwitch, answers},
	TypeTableFeaturesRequest: {"table_features_request", ToSwitch, asks},
	TypeTableFeaturesReply:   {"table_features_reply", FromSwitch, answers},
	TypeFlowMonitorRequest:   {"flow_monitor_request", ToSwitch, asks},
	TypeFlowMonitorReply:     {"flow_monitor_reply", FromSwitch, answers},
	TypeFlowMonitorCancel:    {"flow_monitor_cancel", ToSwitch, 0},
	TypeFlowModTableID:       {"flow_mod_table_id", ToSwitch, 0},
	TypeSetFlowFormat:        {"set_flow_format", ToSwitch, 0},
	TypeSetPacketInFormat:    {"set_packet_in_format", ToSwitch, 0},
	TypeSetControllerID:      {"set_controller_id", ToSwitch, 0},
	TypeTLVMod:               {"tlv_table_mod", ToSwitch, 0},
	TypeTLVRequest:           {"tlv_table_request", ToSwitch, asks},
	TypeTLVReply:             {"tlv_table_reply", FromSwitch, answers},
	TypeResume:               {"resume", ToSwitch, 0},
}

// String returns the type's name, such as "flow_mod".
func (t Type) String() string { return types[t].name }

// Direction returns the way that messages of the type travel.
func (t Type) Direction() Direction { return types[t].direction }

// IsRequest reports whether the peer answers such a message with a reply of the same XID.
// TypeBundleControl is both a request and a reply; its direction tells which.
func (t Type) IsRequest() bool { return types[t].exchange&asks != 0 }

// IsReply reports whether such a message answers a request. An error does not count. Flow monitor
// replies also come unasked, with XID 0.
func (t Type) IsReply() bool { return types[t].exchange&answers != 0 }

// IsUpdate reports whether such a message decodes to a [flow.Update].
func (t Type) IsUpdate() bool {
	return t >= TypeFlowMod && t <= TypeTableMod || t == TypeMeterMod || t == TypeTLVMod
}

func (t Type) multipart() bool { return t == TypeMultipartRequest || t == TypeMultipartReply }
