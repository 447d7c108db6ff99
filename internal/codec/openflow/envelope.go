package openflow

// Experimenter ids.
const (
	nicira = 0x00002320
	onf    = 0x4f4e4600
)

const (
	multipartExperimenter = 0xffff
	flagMore              = 1
)

// An envelope is all that precedes a message's body: one way to spell a Type on the wire.
type envelope struct {
	Type
	base        Type   // the type in the header
	vendor      uint32 // zero for a standard message
	subtype     uint32 // the multipart type, or the vendor's own
	first, last Version
}

// Nicira's subtypes for the messages that have several layouts.
const (
	nxtPacketIn  = 17
	nxtSetAsync  = 19
	nxtPaused    = 22
	nxtResumed   = 23
	nxtSetAsync2 = 27
	nxtPacketIn2 = 30
	onfPaused    = 1871
	onfResumed   = 1872
)

// envelopes lists the multipart and experimenter messages, each type's preferred spelling first.
var envelopes = []envelope{
	{TypeBundleAdd, TypeExperimenter, onf, 2301, V13, V13},
	{TypeBundleControl, TypeExperimenter, onf, 2300, V13, V13},
	{TypeFlowMod, TypeExperimenter, nicira, 13, V10, V15},
	{TypeDescRequest, TypeMultipartRequest, 0, 0, V10, V15},
	{TypeDescReply, TypeMultipartReply, 0, 0, V10, V15},
	{TypeFlowStatsRequest, TypeMultipartRequest, 0, 1, V10, V15},
	{TypeFlowStatsReply, TypeMultipartReply, 0, 1, V10, V15},
	{TypeFlowStatsRequest, TypeMultipartRequest, nicira, 0, V10, V15},
	{TypeFlowStatsReply, TypeMultipartReply, nicira, 0, V10, V15},
	{TypeGroupDescRequest, TypeMultipartRequest, 0, 7, V11, V15},
	{TypeGroupDescReply, TypeMultipartReply, 0, 7, V11, V15},
	{TypeGroupDescRequest, TypeMultipartRequest, nicira, 8, V10, V10},
	{TypeGroupDescReply, TypeMultipartReply, nicira, 8, V10, V10},
	{TypeMeterConfigRequest, TypeMultipartRequest, 0, 10, V13, V15},
	{TypeMeterConfigReply, TypeMultipartReply, 0, 10, V13, V15},
	{TypeTableFeaturesRequest, TypeMultipartRequest, 0, 12, V13, V15},
	{TypeTableFeaturesReply, TypeMultipartReply, 0, 12, V13, V15},
	{TypePortDescRequest, TypeMultipartRequest, 0, 13, V10, V15}, // before 1.3, Open vSwitch's own
	{TypePortDescReply, TypeMultipartReply, 0, 13, V10, V15},
	{TypeFlowMonitorRequest, TypeMultipartRequest, 0, 16, V14, V15},
	{TypeFlowMonitorReply, TypeMultipartReply, 0, 16, V14, V15},
	{TypeFlowMonitorRequest, TypeMultipartRequest, onf, 1870, V13, V13},
	{TypeFlowMonitorReply, TypeMultipartReply, onf, 1870, V13, V13},
	{TypeFlowMonitorRequest, TypeMultipartRequest, nicira, 2, V10, V15},
	{TypeFlowMonitorReply, TypeMultipartReply, nicira, 2, V10, V15},
	{TypeFlowMonitorCancel, TypeExperimenter, onf, 1870, V13, V13},
	{TypeFlowMonitorReply, TypeExperimenter, onf, onfPaused, V13, V13},
	{TypeFlowMonitorReply, TypeExperimenter, onf, onfResumed, V13, V13},
	{TypeFlowMonitorCancel, TypeExperimenter, nicira, 21, V10, V12},
	{TypeFlowMonitorReply, TypeExperimenter, nicira, nxtPaused, V10, V15},
	{TypeFlowMonitorReply, TypeExperimenter, nicira, nxtResumed, V10, V15},
	{TypeRoleStatus, TypeExperimenter, onf, 1911, V13, V13},
	{TypeRequestForward, TypeExperimenter, onf, 2350, V13, V13},
	{TypeRequestForward, TypeExperimenter, nicira, 132, V10, V12},
	{TypeRoleRequest, TypeExperimenter, nicira, 10, V10, V15},
	{TypeRoleReply, TypeExperimenter, nicira, 11, V10, V15},
	{TypeSetFlowFormat, TypeExperimenter, nicira, 12, V10, V15},
	{TypeFlowRemoved, TypeExperimenter, nicira, 14, V10, V15},
	{TypeFlowModTableID, TypeExperimenter, nicira, 15, V10, V15},
	{TypeSetPacketInFormat, TypeExperimenter, nicira, 16, V10, V15},
	{TypePacketIn, TypeExperimenter, nicira, nxtPacketIn2, V10, V15},
	{TypePacketIn, TypeExperimenter, nicira, nxtPacketIn, V10, V15},
	{TypeSetAsync, TypeExperimenter, nicira, nxtSetAsync2, V10, V15},
	{TypeSetAsync, TypeExperimenter, nicira, nxtSetAsync, V10, V15},
	{TypeSetControllerID, TypeExperimenter, nicira, 20, V10, V15},
	{TypeTLVMod, TypeExperimenter, nicira, 24, V10, V15},
	{TypeTLVRequest, TypeExperimenter, nicira, 25, V10, V15},
	{TypeTLVReply, TypeExperimenter, nicira, 26, V10, V15},
	{TypeResume, TypeExperimenter, nicira, 28, V10, V15},
	{TypeGroupMod, TypeExperimenter, nicira, 31, V10, V15},
}

// headerTypes gives the meaning of the header's type byte. From 1.1 on, each version only adds to
// the list, which the constants follow.
var headerTypes = func() (table [V15 + 1][64]Type) {
	last := [...]Type{V10: TypeQueueConfigReply, V11: TypeQueueConfigReply, V12: TypeRoleReply,
		V13: TypeMeterMod, V14: TypeBundleAdd, V15: TypeControllerStatus}
	for v := V10; v <= V15; v++ {
		number := 0
		for t := TypeHello; t <= last[v]; t++ {
			if v > V10 || t != TypeGroupMod && t != TypeTableMod {
				table[v][number] = t
				number++
			}
		}
	}
	return table
}()

func baseType(msg []byte) Type {
	if v := VersionOf(msg); v.known() && int(msg[1]) < len(headerTypes[v]) {
		return headerTypes[v][msg[1]]
	}
	return TypeUnknown
}

func classify(msg []byte) envelope {
	base, v := baseType(msg), VersionOf(msg)
	e := envelope{Type: base, base: base}
	switch {
	case base == TypeExperimenter && len(msg) >= 16:
		e.vendor, e.subtype = be.Uint32(msg[8:]), be.Uint32(msg[12:])
	case base.multipart() && len(msg) >= multipartOffset(v):
		e.subtype = uint32(be.Uint16(msg[8:]))
		if rest := msg[multipartOffset(v):]; e.subtype == multipartExperimenter && len(rest) >= 8 && be.Uint32(rest) != 0 {
			e.vendor, e.subtype = be.Uint32(rest), be.Uint32(rest[4:])
		}
	case v > V15 && msg[1] == 0: // A hello has the same form in every version, also those to come.
		return envelope{Type: TypeHello, base: TypeHello}
	default:
		return e
	}
	for _, known := range envelopes {
		if known.subtype == e.subtype && known.vendor == e.vendor && known.base == base && known.serves(v) {
			return known
		}
	}
	return e
}

func (e envelope) serves(v Version) bool { return e.first <= v && v <= e.last }

func multipartOffset(v Version) int {
	if v == V10 {
		return 12
	}
	return 16
}

func (e envelope) bodyOffset(v Version) int {
	switch {
	case e.base.multipart() && e.vendor == 0:
		return multipartOffset(v)
	case e.base.multipart():
		return 24
	case e.vendor != 0:
		return 16
	}
	return HeaderLength
}
