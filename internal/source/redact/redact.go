// Package redact takes the payloads of users' packets out of events.
package redact

import (
	"bytes"
	"encoding/binary"
	"encoding/json"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// Event returns e with no more of any packet than its headers. The caller's Data is not changed.
func Event(e store.Event) store.Event {
	if e.Kind == store.ToSwitch || e.Kind == store.FromSwitch {
		e.Data = Message(e.Data)
	}
	var sample payload.Sample
	if e.Kind == store.Sample && json.Unmarshal(e.Data, &sample) == nil {
		if n := frame.HeadersLength(sample.Frame); n < len(sample.Frame) {
			sample.Frame = sample.Frame[:n]
			e.Data, _ = json.Marshal(sample) // of plain fields
		}
	}
	return e
}

// Message returns an OpenFlow message with zeros for the payload of the packet in it. Every length
// stays right, and a packet-out still equals its packet-in. It is msg itself if that holds no packet.
func Message(msg []byte) []byte {
	switch openflow.TypeOf(msg) {
	case openflow.TypePacketIn, openflow.TypePacketOut, openflow.TypeResume:
		return packet(msg)
	case openflow.TypeBundleAdd:
		if inner := openflow.Bundled(msg); openflow.TypeOf(inner) == openflow.TypePacketOut {
			return replace(msg, inner, packet(inner))
		}
	case openflow.TypeError:
		m, _ := openflow.Decode(msg) // one that does not decode has no Body
		if refusal, ok := m.Body.(*openflow.Error); ok && len(refusal.Request()) >= openflow.HeaderLength {
			quoted := refusal.Request() // it may be cut short
			whole := append(bytes.Clone(quoted), make([]byte, max(openflow.Length(quoted)-len(quoted), 0))...)
			if openflow.TypeOf(whole) != openflow.TypeError {
				return replace(msg, quoted, Message(whole)[:len(quoted)])
			}
		}
	default:
	}
	return msg
}

func replace(msg, old, with []byte) []byte {
	msg = bytes.Clone(msg)
	copy(msg[max(bytes.LastIndex(msg, old), 0):], with)
	return msg
}

func packet(msg []byte) []byte {
	readable := msg
	if openflow.TypeOf(msg) == openflow.TypeResume { // it is laid out as NXT_PACKET_IN2 is
		const subtypeAt, packetIn2 = 12, 30
		readable = bytes.Clone(msg)
		binary.BigEndian.PutUint32(readable[subtypeAt:], packetIn2)
	}
	var data []byte
	m, err := openflow.Decode(readable)
	switch body := m.Body.(type) {
	case *openflow.PacketIn:
		data = body.Data
	case *openflow.PacketOut:
		data = body.Data
	}
	kept := frame.HeadersLength(data)
	if err != nil { // the packet is somewhere past the fixed fields
		const fixed = 24
		data, kept = msg, min(fixed, len(msg))
	}
	if kept == len(data) {
		return msg
	}
	return replace(msg, data, append(data[:kept:kept], make([]byte, len(data)-kept)...))
}
