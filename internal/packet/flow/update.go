package flow

// An Update asks a switch to change its state. It is a *FlowMod, *GroupMod, *MeterMod, *PortMod,
// *TableMod or *TLVMod, whichever version or text it came in.
type Update interface{ update() }

func (*FlowMod) update()  {}
func (*GroupMod) update() {}
func (*MeterMod) update() {}
func (*PortMod) update()  {}
func (*TableMod) update() {}
func (*TLVMod) update()   {}

// A Command is what an Update does.
type Command uint8

// The commands. Those of flow-mods are numbered as on the wire.
const (
	Add Command = iota
	Modify
	ModifyStrict
	Delete
	DeleteStrict
	AddOrModify  // groups
	InsertBucket // groups
	RemoveBucket // groups
	Clear        // TLV mappings
)

// NoBuffer is the BufferID of a message that names no buffered packet.
const NoBuffer = 0xffffffff

// A FlowMod adds, modifies or deletes rules. Its fields spell out what differs between versions.
type FlowMod struct { //nolint:revive // the protocol's name, beside GroupMod and MeterMod
	Command Command
	Rule    // Table may be TableAll. Cookie is what an added or modified rule gets.

	// A modify or delete touches only rules whose cookie has these masked bits.
	FilterCookie, FilterCookieMask uint64
	// A delete touches only rules that send to this port and group; PortAny and GroupAny allow all.
	OutPort, OutGroup uint32

	SetsCookie   bool // a modify replaces cookies, as in OpenFlow 1.0
	AddsIfAbsent bool // a modify that touches no rule adds one, as before OpenFlow 1.2
	BufferID     uint32
}

// A GroupMod adds, modifies or deletes a group. To delete, ID may be GroupAll.
type GroupMod struct {
	Command Command
	Group
	BucketID uint32 // where InsertBucket inserts, or what RemoveBucket removes
}

// A MeterMod adds, modifies or deletes a meter. To delete, ID may be MeterAll.
type MeterMod struct {
	Command Command
	Meter
}

// A PortMod sets the masked bits of a port's configuration.
type PortMod struct {
	Port         uint32
	MAC          [6]byte
	Config, Mask PortConfig
}

// A Miss is what a table does with a packet that meets no rule.
type Miss uint8

// The ways to miss.
const (
	MissDefault Miss = iota // as the switch's OpenFlow version has it
	MissController
	MissContinue
	MissDrop
)

// A TableMod configures a table, or all of them.
type TableMod struct {
	Table  uint8
	Miss   Miss   // OpenFlow 1.1 and 1.2; MissDefault changes nothing
	Config uint32 // as on the wire
}

// A TLVMod adds, deletes or clears mappings of Geneve options.
type TLVMod struct {
	Command  Command
	Mappings []TLVMapping
}
