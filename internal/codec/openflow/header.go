package openflow

import (
	"encoding/binary"
	"fmt"
)

var be = binary.BigEndian

// The bounds on the length of a message.
const (
	HeaderLength = 8
	MaxLength    = 0xffff
)

// A Version is a release of OpenFlow, numbered as on the wire.
type Version uint8

// The versions.
const (
	V10 Version = 1 + iota
	V11
	V12
	V13
	V14
	V15
)

func (v Version) known() bool { return V10 <= v && v <= V15 }

// String returns the release's number, such as "1.3".
func (v Version) String() string {
	if !v.known() {
		return fmt.Sprintf("0x%02x", uint8(v))
	}
	return fmt.Sprintf("1.%d", v-V10)
}

// VersionOf returns a message's version. Like the other functions that peek at a header, it
// allocates nothing, accepts the start of a message, and returns zero if even the header is cut.
func VersionOf(msg []byte) Version {
	if len(msg) < HeaderLength {
		return 0
	}
	return Version(msg[0])
}

// Length returns the length that a message's header declares.
func Length(msg []byte) int {
	if len(msg) < HeaderLength {
		return 0
	}
	return int(be.Uint16(msg[2:]))
}

// XID returns a message's transaction id.
func XID(msg []byte) uint32 {
	if len(msg) < HeaderLength {
		return 0
	}
	return be.Uint32(msg[4:])
}

// TypeOf returns a message's type. An extension that stands for a standard message has that
// message's type: NXT_FLOW_MOD is a TypeFlowMod.
func TypeOf(msg []byte) Type { return classify(msg).Type }

// More reports whether msg is a part of a multipart message, and not the last.
func More(msg []byte) bool {
	return len(msg) >= 12 && baseType(msg).multipart() && msg[11]&flagMore != 0
}

// Bundled returns the message within a TypeBundleAdd, or nil if msg holds none.
func Bundled(msg []byte) []byte {
	kind := classify(msg)
	start := kind.bodyOffset(VersionOf(msg)) + 8
	if kind.Type != TypeBundleAdd || len(msg) < start {
		return nil
	}
	inner := msg[start:]
	if n := Length(inner); n >= HeaderLength && n <= len(inner) {
		return inner[:n]
	}
	return nil
}

// Plausible reports whether b may start a message: its version and type exist, and its length is
// one that the type can have. Other data passes now and then, so a reader that has lost its place
// should ask again at the end of the supposed message.
func Plausible(b []byte) bool {
	t, n := baseType(b), Length(b)
	switch t {
	case TypeUnknown:
		return false
	case TypeHello:
		return n >= HeaderLength && n <= 256
	case TypeEchoRequest, TypeEchoReply:
		return n >= HeaderLength
	case TypeFeaturesRequest, TypeGetConfigRequest, TypeBarrierRequest, TypeBarrierReply, TypeGetAsyncRequest:
		return n == HeaderLength
	case TypeSetConfig, TypeGetConfigReply:
		return n == 12
	case TypeFlowMod:
		return n >= 56 && n%8 == 0
	case TypeFeaturesReply, TypePortStatus, TypePortMod, TypeFlowRemoved:
		return n >= 32 && n%8 == 0
	case TypeGroupMod, TypeMeterMod, TypeTableMod, TypeRoleRequest, TypeRoleReply:
		return n >= 16 && n%8 == 0
	case TypePacketIn, TypePacketOut:
		return n >= 16
	}
	return n >= 12
}
