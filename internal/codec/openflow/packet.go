package openflow

import "github.com/med/med/internal/packet/flow"

// The properties of NXT_PACKET_IN2.
const (
	packetData = iota
	packetLength
	packetBuffer
	packetTable
	packetCookie
	packetReason
	packetMetadata
	packetUserdata
	packetContinuation
)

// splitInPort returns a packet's input port, or flow.PortAny, and the rest of its metadata.
func (m *draft) splitInPort() (uint32, flow.Match) {
	port := uint32(flow.PortAny)
	if uint32(m.ignored(flow.InPort)) == 0 {
		port = uint32(m.get(flow.InPort))
	}
	m.clear(flow.InPort)
	return port, m.match()
}

func withInPort(port uint32, metadata flow.Match) flow.Match {
	m := metadata.Clone()
	m.SetExact(flow.InPort, flow.Uint(uint64(port)))
	return m
}

func isEmpty(m flow.Match) bool { return m.Equal(flow.Match{}) }

func (d *decoder) packetIn(subtype uint32) *PacketIn {
	p := &PacketIn{Cookie: NoCookie}
	if subtype == nxtPacketIn2 {
		d.packetIn2(p)
		return p
	}
	p.BufferID = d.u32()
	switch extended := subtype == nxtPacketIn; {
	case !extended && d.version == V10:
		p.TotalLen, p.InPort, p.Reason = d.u16(), d.port16(), PacketInReason(d.take(2)[0])
	case !extended && d.version == V11:
		p.InPort = uint32(d.u64() >> 32) // The physical port follows.
		p.TotalLen, p.Reason, p.Table = d.u16(), PacketInReason(d.u8()), d.u8()
	default:
		p.TotalLen, p.Reason, p.Table = d.u16(), PacketInReason(d.u8()), d.u8()
		if extended || d.version >= V13 {
			p.Cookie = d.u64()
		}
		var m draft
		if extended {
			d.bareMatch(int(d.u64()>>48), &m)
		} else {
			d.draft(&m)
		}
		p.InPort, p.Metadata = m.splitInPort()
		d.skip(2)
	}
	p.Data = d.rest()
	return p
}

func (d *decoder) packetIn2(p *PacketIn) {
	var m draft
	length := -1
	p.BufferID = flow.NoBuffer
	d.properties(func(kind uint16) {
		switch kind {
		case packetData:
			p.Data = d.rest()
		case packetLength:
			length = int(uint16(d.u32()))
		case packetBuffer:
			p.BufferID = d.u32()
		case packetTable:
			p.Table = d.u8()
		case packetCookie:
			d.skip(4)
			p.Cookie = d.u64()
		case packetReason:
			p.Reason = PacketInReason(d.u8())
		case packetMetadata:
			d.entries(&m)
		case packetUserdata:
			p.Userdata = d.rest()
		case packetContinuation:
			d.skip(4)
			p.Continuation = d.rest()
		}
	})
	if length < 0 {
		length = len(p.Data)
	}
	p.TotalLen = uint16(length)
	p.InPort, p.Metadata = m.splitInPort()
}

// needsPacketIn2 reports whether the standard message lacks a place for some of p.
func (e *encoder) needsPacketIn2(p *PacketIn) bool {
	return len(p.Userdata)+len(p.Continuation) > 0 ||
		e.version < V13 && p.Cookie != NoCookie && p.Cookie != 0 ||
		e.version < V12 && !isEmpty(p.Metadata) ||
		e.version == V10 && (p.Table != 0 || !fits16(p.InPort))
}

func (e *encoder) packetIn(p *PacketIn) {
	if e.needsPacketIn2(p) {
		e.packetIn2(p)
		return
	}
	e.begin(TypePacketIn)
	e.u32(p.BufferID)
	if e.version == V11 {
		e.u32(p.InPort, p.InPort)
	}
	e.u16(p.TotalLen)
	if e.version == V10 {
		e.port16(p.InPort)
	}
	e.u8(uint8(p.Reason), p.Table)
	if e.version >= V13 {
		e.u64(p.Cookie)
	}
	if e.version >= V12 {
		e.standardMatch(withInPort(p.InPort, p.Metadata))
		e.zero(2)
	}
	e.bytes(p.Data)
}

func (e *encoder) packetIn2(p *PacketIn) {
	e.beginSubtype(TypePacketIn, nxtPacketIn2)
	e.property(packetData, p.Data)
	e.numberProperty(packetLength, uint64(p.TotalLen), 4)
	e.numberProperty(packetBuffer, uint64(p.BufferID), 4)
	e.numberProperty(packetTable, uint64(p.Table), 1)
	e.numberProperty(packetCookie, p.Cookie, 4+8)
	e.numberProperty(packetReason, uint64(p.Reason), 1)
	start := e.open(packetMetadata)
	e.entries(withInPort(p.InPort, p.Metadata), false)
	e.closeProperty(start)
	if len(p.Userdata) > 0 {
		e.property(packetUserdata, p.Userdata)
	}
	if len(p.Continuation) > 0 {
		e.property(packetContinuation, append(make([]byte, 4), p.Continuation...))
	}
}

func (d *decoder) packetOut() *PacketOut {
	p := &PacketOut{BufferID: d.u32()}
	if d.version < V15 {
		p.InPort = d.port()
	}
	length := d.length()
	if d.version == V15 {
		var m draft
		d.skip(2)
		d.draft(&m)
		p.InPort, p.Metadata = m.splitInPort()
	} else if d.version > V10 {
		d.skip(6)
	}
	p.Actions, p.Data = d.actionList(length), d.rest()
	return p
}

func (e *encoder) packetOut(p *PacketOut) {
	e.begin(TypePacketOut)
	e.u32(p.BufferID)
	if e.version < V15 {
		if e.port(p.InPort); !isEmpty(p.Metadata) {
			e.cannot("the metadata of a %v", TypePacketOut)
		}
	}
	lengthAt := e.reserve()
	if e.version == V15 {
		e.zero(2)
		e.standardMatch(withInPort(p.InPort, p.Metadata))
	} else if e.version > V10 {
		e.zero(6)
	}
	start := len(e.b)
	e.actions(p.Actions)
	e.setLength(lengthAt, start)
	e.bytes(p.Data)
}
