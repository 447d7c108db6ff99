package openflow

import (
	"math/bits"

	"github.com/med/med/internal/packet/flow"
)

// The fixed matches of OpenFlow 1.0 and 1.1. Like Open vSwitch, the decoder ignores a field whose
// protocol is not matched, whatever the wildcards say.

// The wildcards of OpenFlow 1.0.
const (
	any10InPort  = 1 << 0
	any10VLAN    = 1 << 1
	any10EthSrc  = 1 << 2
	any10EthDst  = 1 << 3
	any10EthType = 1 << 4
	any10Proto   = 1 << 5
	any10SrcPort = 1 << 6
	any10DstPort = 1 << 7
	any10SrcBits = 8 // the shift of a count of address bits to ignore
	any10DstBits = 14
	any10PCP     = 1 << 20
	any10TOS     = 1 << 21
	any10All     = 1<<22 - 1
)

// The wildcards of OpenFlow 1.1.
const (
	any11InPort = 1 << iota
	any11VLAN
	any11PCP
	any11EthType
	any11TOS
	any11Proto
	any11SrcPort
	any11DstPort
	any11Label
	any11TC
)

const (
	vlanNone = 0xffff
	vlanAny  = 0xfffe // OpenFlow 1.1

	vidBits  = 0x0fff
	pcpBits  = 0xe000
	pcpShift = 13
)

// setUnless requires a field to have a value, unless a wildcard frees it.
func (m *draft) setUnless(wildcard uint32, f flow.Field, value uint64) {
	if wildcard == 0 {
		m.setExact(f, value)
	}
}

// setMasked takes a mask whose set bits are ignored.
func (m *draft) setMasked(f flow.Field, value, ignored uint64) {
	if mask := places[f].ones &^ ignored; mask != 0 {
		m.setNarrow(f, value, mask)
	}
}

// portFields returns what tp_src and tp_dst stand for, or flow.NoField.
func (m *draft) portFields() (src, dst flow.Field) {
	switch {
	case m.meets(flow.IsTCP) || m.meets(flow.IsUDP) || m.meets(flow.IsSCTP):
		return flow.TCPSrc, flow.TCPDst // all three keep their ports in the same bits
	case m.meets(flow.IsICMP) || m.meets(flow.IsICMPv6):
		return flow.ICMPType, flow.ICMPCode
	}
	return flow.NoField, flow.NoField
}

func (m *draft) setPorts(anySrc, anyDst uint32, src, dst uint16) {
	if anySrc != 0 && anyDst != 0 {
		return
	}
	if srcField, dstField := m.portFields(); srcField != flow.NoField {
		m.setUnless(anySrc, srcField, uint64(src))
		m.setUnless(anyDst, dstField, uint64(dst))
	}
}

func (d *decoder) u48() uint64 { return uint64(d.u16())<<32 | uint64(d.u32()) }

// match10 reports whether the match has no wildcards.
func (d *decoder) match10(m *draft) (exact bool) {
	free := d.u32()
	m.setUnless(free&any10InPort, flow.InPort, uint64(d.port16()))
	m.setUnless(free&any10EthSrc, flow.EthSrc, d.u48())
	m.setUnless(free&any10EthDst, flow.EthDst, d.u48())
	if vid, pcp := d.u16(), d.take(2)[0]; free&any10VLAN == 0 && vid == vlanNone {
		m.setExact(flow.VLANTCI, 0)
	} else {
		m.setTag(free&any10VLAN, free&any10PCP, vid, pcp)
	}
	m.setUnless(free&any10EthType, flow.EthType, uint64(d.u16()))
	tos, proto := d.u8(), d.take(3)[0]
	src, dst := d.u32(), d.u32()
	ip, arp := m.meets(flow.IsIP), m.meets(flow.IsARP)
	if ip {
		m.setUnless(free&any10TOS, flow.IPDSCP, uint64(tos>>2))
	}
	if ip || arp { // ARP's opcode and addresses share the bits of IPv4's protocol and addresses.
		m.setUnless(free&any10Proto, flow.IPProto, uint64(proto))
	}
	if arp || m.meets(flow.IsIPv4) {
		m.setMasked(flow.IPSrc, uint64(src), 1<<(free>>any10SrcBits&63)-1)
		m.setMasked(flow.IPDst, uint64(dst), 1<<(free>>any10DstBits&63)-1)
	}
	m.setPorts(free&any10SrcPort, free&any10DstPort, d.u16(), d.u16())
	return free&any10All == 0
}

// setTag matches on parts of a VLAN tag, which either part implies.
func (m *draft) setTag(anyVID, anyPCP uint32, vid uint16, pcp uint8) {
	mask := bit[uint16](anyVID == 0, flow.VLANPresent|vidBits) | bit[uint16](anyPCP == 0, flow.VLANPresent|pcpBits)
	if mask != 0 {
		m.set(flow.VLANTCI, flow.Uint(uint64(uint16(pcp)<<pcpShift|flow.VLANPresent|vid&vidBits)), flow.Uint(uint64(mask)))
	}
}

func (d *decoder) match11(m *draft) {
	inPort, free := d.u32(), d.u32()
	m.setUnless(free&any11InPort, flow.InPort, uint64(inPort))
	m.setMasked(flow.EthSrc, d.u48(), d.u48())
	m.setMasked(flow.EthDst, d.u48(), d.u48())
	switch vid, pcp := d.u16(), d.take(2)[0]; {
	case free&any11VLAN != 0:
	case vid == vlanNone:
		m.setExact(flow.VLANTCI, 0)
	default:
		m.set(flow.VLANTCI, flow.Uint(flow.VLANPresent), flow.Uint(flow.VLANPresent))
		m.setTag(bit[uint32](vid == vlanAny, 1), free&any11PCP, vid, pcp)
	}
	m.setUnless(free&any11EthType, flow.EthType, uint64(d.u16()))
	tos, proto, addresses := d.u8(), d.u8(), d.take(16)
	if m.meets(flow.IsIPv4) {
		m.setUnless(free&any11TOS, flow.IPDSCP, uint64(tos>>2))
	}
	if m.meets(flow.IsIPv4) || m.meets(flow.IsARP) {
		m.setUnless(free&any11Proto, flow.IPProto, uint64(proto))
		m.setMasked(flow.IPSrc, uint64(be.Uint32(addresses)), uint64(be.Uint32(addresses[4:])))
		m.setMasked(flow.IPDst, uint64(be.Uint32(addresses[8:])), uint64(be.Uint32(addresses[12:])))
	}
	m.setPorts(free&any11SrcPort, free&any11DstPort, d.u16(), d.u16())
	if label, tc := d.u32(), d.take(4)[0]; m.meets(flow.IsMPLS) {
		m.setUnless(free&any11Label, flow.MPLSLabel, uint64(label))
		m.setUnless(free&any11TC, flow.MPLSTC, uint64(tc))
	}
	m.setMasked(flow.Metadata, d.u64(), d.u64())
}

// fitsMatch10 reports whether m survives the trip through OpenFlow 1.0's match.
func fitsMatch10(m flow.Match) bool {
	e := encoder{version: V10, b: make([]byte, 0, 40)}
	e.match10(m)
	return e.readsBackAs(m)
}

func fitsMatch11(m flow.Match) bool {
	e := encoder{version: V11}
	e.match11(m)
	return e.readsBackAs(m)
}

func (e *encoder) readsBackAs(m flow.Match) bool {
	d := decoder{version: e.version, msg: e.b, part: part{end: len(e.b)}}
	return e.err == nil && d.match().Equal(m)
}

func (m *draft) get(f flow.Field) uint64     { return m.value.Get(f).Lo }
func (m *draft) ignored(f flow.Field) uint64 { return ^m.mask.Get(f).Lo }

// wildcard returns flag if f is free.
func (m *draft) wildcard(f flow.Field, flag uint32) uint32 { return bit(m.mask.Get(f).IsZero(), flag) }

// vlan returns the VLAN id as the fixed matches hold it.
func (m *draft) vlan() uint16 {
	if m.get(flow.VLANTCI) == 0 && !m.mask.Get(flow.VLANTCI).IsZero() {
		return vlanNone
	}
	return uint16(m.get(flow.VLANTCI)) & vidBits
}

func (m *draft) anyVID() bool { return m.mask.Get(flow.VLANTCI).Lo&vidBits == 0 }
func (m *draft) anyPCP() bool { return m.mask.Get(flow.VLANPCP).IsZero() || m.vlan() == vlanNone }

// wildcards10 ignores 32 bits of a free address, the least that means all of it.
func (m *draft) wildcards10() uint32 {
	ignoredBits := func(f flow.Field) uint32 { return uint32(bits.OnesCount32(uint32(m.ignored(f)))) }
	return m.wildcard(flow.InPort, any10InPort) | m.wildcard(flow.EthSrc, any10EthSrc) | m.wildcard(flow.EthDst, any10EthDst) |
		bit[uint32](m.anyVID(), any10VLAN) | bit[uint32](m.anyPCP(), any10PCP) |
		m.wildcard(flow.EthType, any10EthType) | m.wildcard(flow.IPDSCP, any10TOS) | m.wildcard(flow.IPProto, any10Proto) |
		ignoredBits(flow.IPSrc)<<any10SrcBits | ignoredBits(flow.IPDst)<<any10DstBits |
		m.wildcard(flow.TCPSrc, any10SrcPort) | m.wildcard(flow.TCPDst, any10DstPort)
}

func (e *encoder) u48(values ...uint64) {
	for _, v := range values {
		e.b = flow.Uint(v).AppendBytes(e.b, 6)
	}
}

// match10 writes as much of a match as fits.
func (e *encoder) match10(match flow.Match) {
	var m draft
	m.load(match)
	e.u32(m.wildcards10())
	e.port16(uint32(m.get(flow.InPort)))
	e.u48(m.get(flow.EthSrc), m.get(flow.EthDst))
	e.u16(m.vlan())
	e.u8(uint8(m.get(flow.VLANPCP)), 0)
	e.u16(uint16(m.get(flow.EthType)))
	e.u8(uint8(m.get(flow.IPDSCP)<<2), uint8(m.get(flow.IPProto)), 0, 0)
	e.u32(uint32(m.get(flow.IPSrc)), uint32(m.get(flow.IPDst)))
	e.u16(uint16(m.get(flow.TCPSrc)), uint16(m.get(flow.TCPDst)))
}

// match11 writes as much of a match as fits.
func (e *encoder) match11(match flow.Match) {
	var m draft
	m.load(match)
	start := e.open(matchStandard)
	e.u32(uint32(m.get(flow.InPort)),
		m.wildcard(flow.InPort, any11InPort)|m.wildcard(flow.VLANTCI, any11VLAN)|bit[uint32](m.anyPCP(), any11PCP)|
			m.wildcard(flow.EthType, any11EthType)|m.wildcard(flow.IPDSCP, any11TOS)|m.wildcard(flow.IPProto, any11Proto)|
			m.wildcard(flow.TCPSrc, any11SrcPort)|m.wildcard(flow.TCPDst, any11DstPort)|
			m.wildcard(flow.MPLSLabel, any11Label)|m.wildcard(flow.MPLSTC, any11TC))
	e.u48(m.get(flow.EthSrc), m.ignored(flow.EthSrc), m.get(flow.EthDst), m.ignored(flow.EthDst))
	if m.anyVID() && m.meets(flow.HasVLAN) {
		e.u16(vlanAny)
	} else {
		e.u16(m.vlan())
	}
	e.u8(uint8(m.get(flow.VLANPCP)), 0)
	e.u16(uint16(m.get(flow.EthType)))
	e.u8(uint8(m.get(flow.IPDSCP)<<2), uint8(m.get(flow.IPProto)))
	e.u32(uint32(m.get(flow.IPSrc)), uint32(m.ignored(flow.IPSrc)), uint32(m.get(flow.IPDst)), uint32(m.ignored(flow.IPDst)))
	e.u16(uint16(m.get(flow.TCPSrc)), uint16(m.get(flow.TCPDst)))
	e.u32(uint32(m.get(flow.MPLSLabel)), uint32(m.get(flow.MPLSTC))<<24)
	e.u64(m.get(flow.Metadata), m.ignored(flow.Metadata))
	e.closeProperty(start)
}
