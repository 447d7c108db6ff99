package openflow

import (
	"errors"
	"fmt"
	"slices"

	"github.com/med/med/internal/packet/flow"
)

// ErrInexpressible is within every error of encoding: the version has no way to say the body.
var ErrInexpressible = errors.New("cannot express")

// A Dialect is what a connection has agreed on that changes the meaning of later messages.
type Dialect struct {
	// TableIDs is set by a FlowModTableID. OpenFlow 1.0 flow-mods then name a table. Without it,
	// a modify or delete that seems to name table 0 means every table.
	TableIDs bool
}

// Decode decodes the message that msg starts with, in the zero Dialect. The body's packets and other
// plain bytes point into msg; matches, actions and updates do not. With an error, Version and XID
// are still set.
func Decode(msg []byte) (Message, error) { return Dialect{}.Decode(msg) }

// Encode returns m as on the wire, in the zero Dialect. It uses an extension where the version has
// no standard way to say the same, and fails if there is neither. It drops only what has no bearing
// on forwarding and no place in the version, such as a rule's importance or a bucket's id.
func Encode(m Message) ([]byte, error) { return Dialect{}.Append(nil, m) }

// Append is Encode that appends to b. With an error it returns b as it was.
func Append(b []byte, m Message) ([]byte, error) { return Dialect{}.Append(b, m) }

// Decode is the function Decode in dialect d.
func (d Dialect) Decode(msg []byte) (Message, error) {
	whole := decoder{Dialect: d, msg: msg, part: part{"message", len(msg)}}
	if len(msg) < HeaderLength {
		return Message{}, fmt.Errorf("%d bytes are too few for an OpenFlow message", len(msg))
	}
	m := Message{Version: VersionOf(msg), XID: XID(msg)}
	if Length(msg) < HeaderLength || Length(msg) > len(msg) {
		return m, fmt.Errorf("OpenFlow %v %v: it has %d bytes, and its header says %d", m.Version, TypeOf(msg), len(msg), Length(msg))
	}
	body := whole.message().Body
	if whole.err != nil {
		return m, fmt.Errorf("OpenFlow %v %v: %w", m.Version, TypeOf(msg), whole.err)
	}
	m.Body = body
	return m, nil
}

// Append is the function Append in dialect d.
func (d Dialect) Append(b []byte, m Message) ([]byte, error) {
	e := encoder{Dialect: d, version: m.Version, xid: m.XID, b: b}
	if e.message(m.Body); e.err != nil {
		return b, e.err
	}
	return e.b, nil
}

// message reads the message that starts at the decoder's place.
func (d *decoder) message() Message {
	start := d.pos
	if d.left() < HeaderLength {
		d.fail("the %s is cut short", d.name)
		return Message{}
	}
	outer := d.enter("message", Length(d.msg[start:]))
	msg := d.msg[start:d.end:d.end]
	d.version = VersionOf(msg)
	m, kind := Message{Version: d.version, XID: XID(msg)}, classify(msg)
	d.skip(kind.bodyOffset(d.version))
	if kind.base.multipart() {
		m.Body = d.multipart(kind, More(msg))
	} else {
		m.Body = d.body(kind)
	}
	if m.Body == nil {
		m.Body = &Raw{kind.Type, msg}
	}
	d.leave(outer)
	return m
}

// inner reads a message that another carries.
func (d *decoder) inner() Message {
	d.descend()
	m := d.message()
	d.depth--
	return m
}

// body returns nil for a message that is not taken apart.
func (d *decoder) body(kind envelope) any {
	extended := kind.vendor == nicira
	switch kind.Type {
	case TypeFlowMod:
		return d.flowMod(extended)
	case TypeGroupMod:
		return d.groupMod(extended)
	case TypeMeterMod:
		return d.meterMod()
	case TypePortMod:
		return d.portMod()
	case TypeTableMod:
		return d.tableMod()
	case TypeTLVMod:
		return d.tlvMod()
	case TypeTLVRequest:
		return &TLVRequest{}
	case TypeTLVReply:
		return d.tlvReply()
	case TypePacketIn:
		return d.packetIn(kind.subtype)
	case TypePacketOut:
		return d.packetOut()
	case TypeFlowRemoved:
		return d.flowRemoved(extended)
	case TypePortStatus:
		return d.portStatus()
	case TypeBundleControl:
		return &BundleControl{d.u32(), BundleOp(d.u16()), BundleFlags(d.u16())}
	case TypeBundleAdd:
		return &BundleAdd{d.u32(), BundleFlags(d.u32()), d.inner()} // padding precedes the flags
	case TypeRequestForward:
		return &RequestForward{d.inner()}
	case TypeFlowMonitorCancel:
		return &FlowMonitorCancel{d.u32()}
	case TypeFlowMonitorReply:
		return monitorPause(kind.subtype)
	}
	return d.sessionBody(kind)
}

// message appends a whole message.
func (e *encoder) message(body any) {
	if _, hello := body.(*Hello); !hello && !e.version.known() {
		if _, raw := body.(*Raw); !raw {
			e.cannot("any message")
			return
		}
	}
	start := len(e.b)
	if e.body(body); e.err != nil {
		return
	}
	if n := len(e.b) - start; n > MaxLength {
		e.cannot("a message of %d bytes; the limit is %d", n, MaxLength)
	}
	e.setLength(start+2, start)
}

func (e *encoder) inner(m Message) {
	if e.descend() {
		e.message(m.Body)
	}
	e.depth--
}

func (e *encoder) body(body any) {
	switch b := body.(type) {
	case *flow.FlowMod:
		e.flowMod(b)
	case *flow.GroupMod:
		e.groupMod(b)
	case *flow.MeterMod:
		e.meterMod(b)
	case *flow.PortMod:
		e.portMod(b)
	case *flow.TableMod:
		e.tableMod(b)
	case *flow.TLVMod:
		e.tlvMod(b)
	case *TLVRequest:
		e.begin(TypeTLVRequest)
	case *TLVReply:
		e.tlvReply(b)
	case *PacketIn:
		e.packetIn(b)
	case *PacketOut:
		e.packetOut(b)
	case *FlowRemoved:
		e.flowRemoved(b)
	case *PortStatus:
		e.portStatus(b)
	case *BundleControl:
		e.begin(TypeBundleControl)
		e.u32(b.ID)
		e.u16(uint16(b.Op), uint16(b.Flags))
	case *BundleAdd:
		e.begin(TypeBundleAdd)
		e.u32(b.ID, uint32(b.Flags))
		e.inner(b.Message)
	case *RequestForward:
		e.begin(TypeRequestForward)
		e.xid = b.Message.XID
		e.inner(b.Message)
	case *Raw:
		e.raw(b)
	default:
		if !e.multipart(body) && !e.sessionBody(body) {
			e.cannot("a %T as a message", body)
		}
	}
}

func (e *encoder) raw(r *Raw) {
	if len(r.Wire) < HeaderLength || VersionOf(r.Wire) != e.version {
		e.cannot("the bytes of an OpenFlow %v %v", VersionOf(r.Wire), r.Type)
		return
	}
	e.bytes(r.Wire[:4])
	e.u32(e.xid)
	e.bytes(r.Wire[HeaderLength:])
}

// begin writes all that precedes the body, in the version's preferred spelling of t.
func (e *encoder) begin(t Type) { e.beginPart(t, false) }

func (e *encoder) beginPart(t Type, more bool) {
	if slices.Contains(headerTypes[e.version][:], t) {
		e.envelope(envelope{Type: t, base: t}, false)
		return
	}
	e.beginAny(t, more, func(envelope) bool { return true })
}

// beginNicira is beginPart for Nicira's spelling.
func (e *encoder) beginNicira(t Type, more bool) {
	e.beginAny(t, more, func(kind envelope) bool { return kind.vendor == nicira })
}

// beginSubtype is begin for a type that a vendor spells in several ways.
func (e *encoder) beginSubtype(t Type, subtype uint32) {
	e.beginAny(t, false, func(kind envelope) bool { return kind.subtype == subtype })
}

func (e *encoder) beginAny(t Type, more bool, wanted func(envelope) bool) {
	for _, kind := range envelopes {
		if kind.Type == t && kind.serves(e.version) && wanted(kind) {
			e.envelope(kind, more)
			return
		}
	}
	e.cannot("a %v", t)
}

func (e *encoder) envelope(kind envelope, more bool) {
	start := len(e.b)
	e.u8(uint8(e.version), uint8(slices.Index(headerTypes[e.version][:], kind.base)), 0, 0)
	e.u32(e.xid)
	if kind.base.multipart() {
		subtype := uint16(kind.subtype) | bit[uint16](kind.vendor != 0, multipartExperimenter)
		e.u16(subtype, bit[uint16](more, flagMore))
		e.zero(start + multipartOffset(e.version) - len(e.b))
	}
	if kind.vendor != 0 {
		e.u32(kind.vendor, kind.subtype)
	}
	e.zero(start + kind.bodyOffset(e.version) - len(e.b))
}
