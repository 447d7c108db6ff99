package flow

import "net/netip"

// An Action is one of the struct types in this file, held by value. Instructions are actions too:
// a rule's list is its meter, its applied actions, then clear, write, metadata and goto.
type Action interface{ action() }

// is marks a struct as an Action.
type is struct{}

func (is) action() {}

// Actions that send the packet.
type (
	// Output sends to a port, reserved ports included. MaxLen matters to PortController alone.
	Output struct {
		is
		Port   uint32
		MaxLen uint16
	}
	// OutputField sends to the port that a field names.
	OutputField struct {
		is
		Src    Slice
		MaxLen uint16
	}
	// OutputTruncated sends the first MaxLen bytes.
	OutputTruncated struct {
		is
		Port, MaxLen uint32
	}
	// Enqueue sends through one of a port's queues.
	Enqueue struct {
		is
		Port, Queue uint32
	}
	// Controller is Open vSwitch's output to the controller, with its options.
	Controller struct {
		is
		MaxLen, ID uint16
		Reason     uint8
		Userdata   []byte
		Pause      bool
		Meter      uint32
	}
	// ToGroup hands the packet to a group.
	ToGroup struct {
		is
		ID uint32
	}
	// Bundle picks a live member port. It stores it in Dst, or sends there if Dst is zero.
	Bundle struct {
		is
		Fields, Basis uint16
		Algorithm     uint16 // BundleActiveBackup or BundleHRW
		Members       []uint32
		Dst           Slice
	}
)

// The algorithms of a Bundle.
const (
	BundleActiveBackup = 0
	BundleHRW          = 1
)

// A Spelling is the way that a SetField was written. It never changes what the action does.
type Spelling uint8

// The spellings.
const (
	AsSetField Spelling = iota // set_field:VALUE->FIELD
	AsLoad                     // load:VALUE->FIELD[]
	AsLegacy                   // mod_dl_src:VALUE, set_tunnel:VALUE, set_mpls_ttl(VALUE) and their kin
	AsTunnel64                 // set_tunnel64:VALUE
)

// Actions that rewrite the packet. A write to a field that the packet lacks does nothing.
type (
	// SetField writes the bits of Field that are set in Mask.
	SetField struct {
		is
		Field       Field
		Value, Mask Value
		Spelling    Spelling
	}
	// SetTransportPort is mod_tp_src or mod_tp_dst, which serve TCP, UDP and SCTP alike.
	SetTransportPort struct {
		is
		Dst  bool
		Port uint16
	}
	// SetVLANVID is mod_vlan_vid. With Push, as in OpenFlow 1.0, it adds a tag where there is none.
	SetVLANVID struct {
		is
		VID  uint16
		Push bool
	}
	// SetVLANPCP is mod_vlan_pcp, with Push as for SetVLANVID.
	SetVLANPCP struct {
		is
		PCP  uint8
		Push bool
	}
	// Move copies bits between fields.
	Move struct {
		is
		Src, Dst Slice
	}
	// StackPush saves bits on the pipeline's stack.
	StackPush struct {
		is
		Src Slice
	}
	// StackPop restores bits from the pipeline's stack.
	StackPop struct {
		is
		Dst Slice
	}
	// PushVLAN adds an outer tag.
	PushVLAN struct {
		is
		EthType uint16
	}
	// PopVLAN removes the outer tag, if there is one. Strip is OpenFlow 1.0's spelling, strip_vlan.
	PopVLAN struct {
		is
		Strip bool
	}
	// PushMPLS adds an outer label.
	PushMPLS struct {
		is
		EthType uint16
	}
	// PopMPLS removes the outer label and leaves a packet of type EthType.
	PopMPLS struct {
		is
		EthType uint16
	}
	// DecTTL lowers the IP TTL. Controllers lists who hears of an expiry, where that was given.
	DecTTL struct {
		is
		Controllers []uint16
	}
	// DecMPLSTTL lowers the outer label's TTL.
	DecMPLSTTL struct{ is }
	// CopyTTL copies the TTL between the outer label and the header beneath it.
	CopyTTL struct {
		is
		Inward bool
	}
	// Multipath stores a hash of the packet, from 0 to MaxLink, in Dst.
	Multipath struct {
		is
		Fields, Basis, Algorithm, MaxLink uint16
		Arg                               uint32
		Dst                               Slice
	}
	// CheckPacketLarger stores in Dst whether the packet is longer than Length.
	CheckPacketLarger struct {
		is
		Length uint16
		Dst    Slice
	}
)

// Actions that steer the pipeline.
type (
	// GotoTable goes on in a later table.
	GotoTable struct {
		is
		Table uint8
	}
	// Resubmit looks the packet up in Table (TableAll: this one) as if it had come in on Port
	// (PortInPort: its own), and then goes on with the next action.
	Resubmit struct {
		is
		Port  uint32
		Table uint8
		CT    bool // look up with the connection's original addresses and ports
	}
	// Clone runs actions on a copy of the packet.
	Clone struct {
		is
		Actions []Action
	}
	// Exit ends the pipeline, action set and all.
	Exit struct{ is }
	// Conjunction makes its rule clause number Clause, from 1, of a conjunctive match.
	Conjunction struct {
		is
		ID              uint32
		Clause, Clauses uint8
	}
	// ClearActions empties the action set.
	ClearActions struct{ is }
	// WriteActions adds to the action set.
	WriteActions struct {
		is
		Actions []Action
	}
	// WriteMetadata is the instruction that writes the masked bits of Metadata.
	WriteMetadata struct {
		is
		Value, Mask uint64
	}
)

// Connection tracking.
type (
	// CT sends the packet through the connection tracker. A copy goes on in Table, unless that
	// is TableAll.
	CT struct {
		is
		Commit, Force bool
		Zone          uint16
		ZoneSrc       Slice // used in place of Zone, if not zero
		Table         uint8
		Alg           uint16
		Actions       []Action // NAT, and what exec(...) holds
	}
	// NAT stands within a CT. With neither Src nor Dst it applies the connection's translation.
	NAT struct {
		is
		Src, Dst                 bool
		Persistent, Hash, Random bool
		AddrMin, AddrMax         netip.Addr // zero where not given
		PortMin, PortMax         uint16     // zero where not given
	}
	// CTClear forgets the packet's connection state.
	CTClear struct{ is }
)

// Actions that leave the packet's path alone.
type (
	// ToMeter passes the packet through a meter.
	ToMeter struct {
		is
		ID uint32
	}
	// SetQueue chooses the queue for later outputs.
	SetQueue struct {
		is
		Queue uint32
	}
	// PopQueue undoes SetQueue.
	PopQueue struct{ is }
	// Note carries bytes for the controller's own use.
	Note struct {
		is
		Data []byte
	}
	// FinTimeout shortens the rule's timeouts when a TCP connection ends.
	FinTimeout struct {
		is
		Idle, Hard uint16
	}
	// Sample reports a share of packets to an IPFIX collector.
	Sample struct {
		is
		Probability                 uint16
		CollectorSet, Domain, Point uint32
		Port                        uint32 // PortAny if not given
		Direction                   uint8  // 0 default, 1 ingress, 2 egress
		DomainSrc, PointSrc         Slice  // used in place of Domain and Point, if not zero
	}
	// Learn adds a rule made from the packet.
	Learn struct {
		is
		Idle, Hard, FinIdle, FinHard uint16
		Priority                     uint16
		Cookie                       uint64
		Table                        uint8
		SendRemoved, DeleteLearned   bool
		Limit                        uint32
		Result                       Slice // zero if not asked for
		Specs                        []LearnSpec
	}
)

// A LearnSpec is one match, load or output of a learnt rule.
type LearnSpec struct {
	Kind  LearnKind
	Bits  int
	Src   Slice // zero where Value is the source
	Value Value
	Dst   Slice // zero for an output
}

// A LearnKind is what a LearnSpec gives the learnt rule.
type LearnKind uint8

// The kinds of LearnSpec, numbered as on the wire.
const (
	LearnMatch LearnKind = iota
	LearnLoad
	LearnOutput
)

// Opaque is an action or instruction that the model cannot follow, kept as it came. A known
// action on a field that the table lacks is opaque too.
type Opaque struct {
	is
	Name        string
	Text        string // the whole action, if it came as text
	Wire        []byte // the whole action, if it came as bytes
	Instruction bool
}

// Walk calls visit for each action, nested ones included.
func Walk(actions []Action, visit func(Action)) {
	for _, a := range actions {
		visit(a)
		switch a := a.(type) {
		case Clone:
			Walk(a.Actions, visit)
		case WriteActions:
			Walk(a.Actions, visit)
		case CT:
			Walk(a.Actions, visit)
		}
	}
}
