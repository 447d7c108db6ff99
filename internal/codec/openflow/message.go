// Package openflow decodes and encodes the messages of OpenFlow 1.0 to 1.5, with the extensions of
// Nicira and the ONF that Open vSwitch speaks. Differences between versions end here: a message
// decodes to the same body, in the terms of package flow, however it was spelled. Where the
// specifications leave room, Open vSwitch's reading counts.
//
// An unknown message, match field or action keeps its bytes, and encodes to them again.
package openflow

import "github.com/med/med/internal/packet/flow"

// A Message is a decoded message.
type Message struct {
	Version Version
	XID     uint32
	// Body is a [flow.Update], or a pointer to one of the structs of this package that are named
	// after a Type, or a *Raw.
	Body any
}

// Raw is the body of a message that this package does not take apart. It encodes only in the
// version that it came in.
type Raw struct {
	Type Type
	Wire []byte // the whole message
}

// Messages that set up and keep a connection.
type (
	// Hello opens a connection.
	Hello struct {
		// Versions lists what the sender speaks. If it is empty, that is every version up to the header's.
		Versions []Version
	}
	// EchoRequest asks for its Data back.
	EchoRequest struct{ Data []byte }
	// EchoReply answers an EchoRequest.
	EchoReply struct{ Data []byte }
	// FeaturesRequest asks who the switch is.
	FeaturesRequest struct{}
	// FeaturesReply identifies a switch.
	FeaturesReply struct {
		DatapathID   uint64
		Buffers      uint32
		Tables       uint8
		Auxiliary    uint8 // not zero on an auxiliary connection
		Capabilities uint32
		Ports        []flow.Port // before OpenFlow 1.3
	}
	// GetConfigRequest asks for the switch's Config.
	GetConfigRequest struct{}
	// GetConfigReply answers a GetConfigRequest.
	GetConfigReply Config
	// SetConfig sets the switch's Config.
	SetConfig Config
	// BarrierRequest is answered once all earlier messages have been handled.
	BarrierRequest struct{}
	// BarrierReply answers a BarrierRequest.
	BarrierReply struct{}
	// RoleRequest asks for a role.
	RoleRequest RoleState
	// RoleReply answers a RoleRequest.
	RoleReply RoleState
	// RoleStatus tells a controller that its role has changed.
	RoleStatus RoleState
	// GetAsyncRequest asks for the connection's Async.
	GetAsyncRequest struct{}
	// GetAsyncReply answers a GetAsyncRequest.
	GetAsyncReply Async
	// SetAsync sets the connection's Async.
	SetAsync Async
	// FlowModTableID turns [Dialect.TableIDs] on or off for the connection's later messages.
	FlowModTableID struct{ Enable bool }
	// SetFlowFormat chooses how an OpenFlow 1.0 switch reports matches: 0 standard, 2 Nicira's.
	SetFlowFormat struct{ Format uint32 }
	// SetPacketInFormat chooses among packet-ins: 0 standard, 1 NXT_PACKET_IN, 2 NXT_PACKET_IN2.
	SetPacketInFormat struct{ Format uint32 }
	// SetControllerID gives the connection the id by which controller actions name it.
	SetControllerID struct{ ID uint16 }
)

// Config says how a switch treats fragments and table misses.
type Config struct {
	Flags       uint16 // the lowest two bits: fragments pass (0), are dropped (1) or reassembled (2)
	MissSendLen uint16
}

// Fragments returns the handling of IP fragments, as ovs-ofctl names it.
func (c Config) Fragments() string {
	return [...]string{"normal", "drop", "reassemble", "nx-match"}[c.Flags&3]
}

// A Role is a controller's standing with a switch.
type Role uint32

// The roles, numbered as in OpenFlow 1.2.
const (
	RoleNoChange Role = iota
	RoleEqual
	RolePrimary
	RoleSecondary
)

// RoleState is a role, and the election that gave it.
type RoleState struct {
	Role       Role
	Generation uint64
}

// Async chooses the messages that a switch sends unasked.
type Async struct {
	PacketIn, PortStatus, FlowRemoved       AsyncMask
	RoleStatus, TableStatus, RequestForward AsyncMask // from OpenFlow 1.4 on, or by Nicira's extension
}

// An AsyncMask has bit n set to ask for the messages whose reason is n. For RequestForward, bit 0
// stands for groups and bit 1 for meters.
type AsyncMask struct {
	Primary   uint32 // applies in the roles primary and equal
	Secondary uint32
}

// An Error refuses the message that has the same XID.
type Error struct {
	// Name is the same in every version, as in "OFPFMFC_OVERLAP", and empty if the numbers are not
	// known. When encoding, a Name overrides the numbers.
	Name         string
	Type, Code   uint16
	Experimenter uint32 // whose Type and Code they are, if not the standard's
	// Data is the start of the refused message, or text if the error is about a hello.
	Data []byte
}

// Messages about packets, rules and ports.
type (
	// PacketIn hands a packet to the controller.
	PacketIn struct {
		BufferID uint32 // flow.NoBuffer for none
		TotalLen uint16
		Reason   PacketInReason
		Table    uint8
		Cookie   uint64 // NoCookie if the message gives none
		InPort   uint32
		Metadata flow.Match // the pipeline's other fields
		Data     []byte     // the frame, or its start
		// Only NXT_PACKET_IN2 has these.
		Userdata, Continuation []byte
	}
	// PacketOut has a switch run actions on a packet.
	PacketOut struct {
		BufferID uint32 // flow.NoBuffer if Data is the frame
		InPort   uint32
		Metadata flow.Match // the pipeline's other fields, in OpenFlow 1.5
		Actions  []flow.Action
		Data     []byte
	}
	// FlowRemoved says that a rule is gone. It has no Actions. Its Table is flow.TableAll where the
	// message does not tell, as before OpenFlow 1.1.
	FlowRemoved struct {
		FlowStats
		Reason RemovedReason
	}
	// PortStatus says that a port came, went or changed.
	PortStatus struct {
		Reason PortReason
		Port   flow.Port
	}
)

// NoCookie is the Cookie of a PacketIn that no rule is named for.
const NoCookie = ^uint64(0)

// A PacketInReason says why a packet went to the controller.
type PacketInReason uint8

// The reasons for a PacketIn.
const (
	PacketInMiss PacketInReason = iota
	PacketInAction
	PacketInInvalidTTL
	PacketInActionSet
	PacketInGroup
	PacketInPacketOut
)

// A RemovedReason says why a rule went.
type RemovedReason uint8

// The reasons for a FlowRemoved.
const (
	RemovedIdle RemovedReason = iota
	RemovedHard
	RemovedDelete
	RemovedGroupDelete
	RemovedMeterDelete
	RemovedEviction
)

// A PortReason says what happened to a port.
type PortReason uint8

// The reasons for a PortStatus.
const (
	PortAdded PortReason = iota
	PortDeleted
	PortModified
)

// Messages that carry other messages.
type (
	// BundleControl opens, closes, commits or discards a bundle, or confirms that.
	BundleControl struct {
		ID    uint32
		Op    BundleOp
		Flags BundleFlags
	}
	// BundleAdd puts a message into a bundle, which it opens if need be. When encoding, the inner
	// message takes the version and XID of the outer.
	BundleAdd struct {
		ID      uint32
		Flags   BundleFlags
		Message Message
	}
	// RequestForward reports a group or meter mod that another connection made.
	RequestForward struct{ Message Message }
)

// A BundleOp is a step in the life of a bundle.
type BundleOp uint16

// The steps. Each reply follows its request.
const (
	BundleOpen BundleOp = iota
	BundleOpened
	BundleClose
	BundleClosed
	BundleCommit
	BundleCommitted
	BundleDiscard
	BundleDiscarded
)

// BundleFlags say how a bundle applies.
type BundleFlags uint16

// The flags of a bundle.
const (
	BundleAtomic BundleFlags = 1 << iota
	BundleOrdered
)
