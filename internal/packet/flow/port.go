package flow

import "strconv"

// Reserved ports. Port numbers are 32 bits wide in every version, as from OpenFlow 1.1 on.
const (
	PortMax        = 0xffffff00 // real ports lie below it
	PortUnset      = 0xfffffff7
	PortInPort     = 0xfffffff8
	PortTable      = 0xfffffff9
	PortNormal     = 0xfffffffa
	PortFlood      = 0xfffffffb
	PortAll        = 0xfffffffc
	PortController = 0xfffffffd
	PortLocal      = 0xfffffffe
	PortAny        = 0xffffffff
)

var reservedPorts = [...]string{"UNSET", "IN_PORT", "TABLE", "NORMAL", "FLOOD", "ALL", "CONTROLLER", "LOCAL", "ANY"}

// PortID returns a port's number, or its name if it is reserved.
func PortID(port uint32) string {
	if port >= PortUnset {
		return reservedPorts[port-PortUnset]
	}
	return strconv.FormatUint(uint64(port), 10)
}

// WidenPort converts one of OpenFlow 1.0's 16-bit port numbers.
func WidenPort(port uint16) uint32 {
	if port >= PortMax&0xffff {
		return 0xffff0000 | uint32(port)
	}
	return uint32(port)
}

// A Port is a switch's own description of a port.
type Port struct {
	Number uint32     `json:"number"`
	Name   string     `json:"name"`
	MAC    [6]byte    `json:"mac"`
	Config PortConfig `json:"config,omitempty"`
	State  PortState  `json:"state,omitempty"`
}

// PortConfig is what a controller has asked of a port.
type PortConfig uint32

// The bits of PortConfig, as on the wire.
const (
	PortDown PortConfig = 1 << iota
	NoSTP
	NoReceive
	NoReceiveSTP
	NoFlood
	NoForward
	NoPacketIn
)

// PortState is what a switch reports of a port.
type PortState uint32

// The bits of PortState, as on the wire from OpenFlow 1.1 on.
const (
	LinkDown PortState = 1 << iota
	Blocked
	Live
	// Forwarding is OpenFlow 1.0's STP_FORWARD, for which later versions have no bit.
	Forwarding
)

// MaxPortName is the length at which OpenFlow cuts a port's name.
const MaxPortName = 15
