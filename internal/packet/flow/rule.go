package flow

// TableAll stands for every table, or for none, where a table is named.
const TableAll = 0xff

// DefaultPriority is the priority of a rule that names none.
const DefaultPriority = 0x8000

// A Rule is an entry of a flow table. Empty Actions drop the packet.
type Rule struct {
	Table                    uint8
	Priority                 uint16
	IdleTimeout, HardTimeout uint16 // seconds; 0 for none
	Importance               uint16
	Flags                    RuleFlags
	Cookie                   uint64
	Match                    Match
	Actions                  []Action
}

// RuleFlags are numbered as in OpenFlow 1.3.
type RuleFlags uint16

// The flags of a rule.
const (
	SendRemoved RuleFlags = 1 << iota
	CheckOverlap
	ResetCounts
	NoPacketCounts
	NoByteCounts
	Emergency // OpenFlow 1.0: the rule goes to a table that forwarding does not use
)

// A Group is an entry of the group table.
type Group struct {
	ID      uint32
	Type    GroupType
	Buckets []Bucket
	// Open vSwitch's way to choose among a select group's buckets, where one was given.
	SelectionMethod string
	SelectionParam  uint64
	SelectionFields []FieldMask
}

// A FieldMask names the masked bits of a field.
type FieldMask struct {
	Field Field
	Mask  Value
}

// A GroupType says which of a group's buckets run.
type GroupType uint8

// The types of group, numbered as on the wire.
const (
	GroupTypeAll GroupType = iota
	GroupTypeSelect
	GroupTypeIndirect
	GroupTypeFailover
)

// Reserved group ids.
const (
	GroupAll = 0xfffffffc
	GroupAny = 0xffffffff
)

// A Bucket is one of a group's action sets.
type Bucket struct {
	ID         uint32 // its place in the group, before OpenFlow 1.5
	Weight     uint16
	WatchPort  uint32 // PortAny for none
	WatchGroup uint32 // GroupAny for none
	Actions    []Action
}

// Reserved bucket ids.
const (
	BucketFirst = 0xfffffffd
	BucketLast  = 0xfffffffe
	BucketAll   = 0xffffffff
)

// MeterAll stands for every meter.
const MeterAll = 0xffffffff

// A Meter limits a rate.
type Meter struct {
	ID    uint32
	Flags uint16 // as on the wire: kbps, pktps, burst, stats
	Bands []Band
}

// A Band is what a meter does past a rate.
type Band struct {
	Type        uint16 // as on the wire: 1 drops, 2 remarks the DSCP
	Rate, Burst uint32
	Precedence  uint8
	Wire        []byte // the whole band, if its type is another
}

// A TLVMapping binds a Geneve option to tun_metadata<Index>.
type TLVMapping struct {
	Class  uint16 `json:"class"`
	Type   uint8  `json:"type"`
	Length uint8  `json:"length"`
	Index  uint16 `json:"index"`
}
