package openflow

import (
	"bytes"
	"math/bits"
	"slices"

	"github.com/med/med/internal/packet/flow"
)

// The types of ofp_match.
const (
	matchStandard = 0
	matchOXM      = 1
)

// A draft is a match spread out over whole headers, so that it is built without allocating.
type draft struct {
	value, mask flow.Header
	words       uint64 // bit n is set if word n may have a mask
	opaque      []flow.OpaqueField
	cookie      cookieFilter
	// typed says that EthType is only implied by the packet type, for the sake of prerequisites.
	typed bool
}

// A cookieFilter is a pseudo-field of Nicira's matches.
type cookieFilter struct{ value, mask uint64 }

var whole = flow.Ones(128)

// A place is a field's span, worked out ahead for the hot path.
type place struct {
	words       uint64 // bit n is set if the field lies in word n
	ones        uint64 // its lowest 64 bits, before the shift
	word, shift uint8  // where its lowest bit is
	narrow      bool   // it lies within one word
	plain       bool   // it is narrow, and an entry for it needs no translation
}

var places = func() (table [256]place) {
	translated := []flow.Field{flow.InPort16, flow.IPTOS, flow.CTState, flow.PacketType}
	for f := range flow.Fields() {
		span := f.Span()
		end := span.Start + span.Bits - 1
		narrow := span.Start/64 == end/64
		table[f] = place{1<<(span.Start/64) | 1<<(end/64), flow.Ones(span.Bits).Lo, uint8(end / 64), uint8(63 - end%64),
			narrow, narrow && !slices.Contains(translated, f)}
	}
	return table
}()

func (m *draft) set(f flow.Field, value, mask flow.Value) {
	if places[f].narrow {
		m.setNarrow(f, value.Lo, mask.Lo)
		return
	}
	m.value.Write(f.Span(), value, mask)
	m.mask.Write(f.Span(), mask, mask)
	m.words |= places[f].words
}

func (m *draft) setNarrow(f flow.Field, value, mask uint64) {
	p := &places[f]
	mask = mask & p.ones << (p.shift & 63)
	m.value[p.word] = m.value[p.word]&^mask | value<<(p.shift&63)&mask
	m.mask[p.word] |= mask
	m.words |= p.words
}

// setExact is for narrow fields.
func (m *draft) setExact(f flow.Field, value uint64) { m.setNarrow(f, value, ^uint64(0)) }

func (m *draft) clear(f flow.Field) {
	m.value.Set(f, flow.Value{})
	m.mask.Set(f, flow.Value{})
}

func (m *draft) load(match flow.Match) {
	for _, t := range match.Terms {
		m.value[t.Word], m.mask[t.Word] = t.Value, t.Mask
		m.words |= 1 << t.Word
	}
}

func (m *draft) meets(p flow.Prerequisite) bool {
ways:
	for _, way := range p.Ways() {
		for _, t := range way.Terms {
			if m.mask[t.Word]&t.Mask != t.Mask || m.value[t.Word]&t.Mask != t.Value {
				continue ways
			}
		}
		return true
	}
	return false
}

// add takes in an entry, and reports whether its field is known and its prerequisites are met.
func (m *draft) add(e *entry) bool {
	switch {
	case e.Field == flow.NoField:
		isCookie := e.class == flow.ClassNXM1 && e.number == cookieNumber && e.width == 8
		if isCookie {
			m.cookie = cookieFilter{e.value.Lo, e.mask.Lo}
		}
		return isCookie
	case e.Info().Needs != flow.Always && !m.meets(e.Info().Needs):
		return false
	case e.Field == flow.InPort16 && !e.masked:
		m.setExact(flow.InPort, uint64(flow.WidenPort(uint16(e.value.Lo))))
	case e.Field == flow.CTState: // Its other bits have no meaning, and no dump shows them.
		m.set(flow.CTState, e.value, e.mask.And(flow.Uint(flow.CTDstNAT<<1-1)))
	case e.Field == flow.PacketType && e.value.IsZero(): // Ethernet goes without saying.
	case e.Field == flow.IPTOS:
		m.set(flow.IPDSCP, e.value.Shr(2), e.mask.Shr(2))
	case e.Field == flow.CTState:
		m.set(flow.CTState, e.value, e.mask.And(flow.Uint(flow.CTDstNAT<<1-1)))
	case e.Field == flow.PacketType:
		m.setPacketType(e.value.Lo)
	default:
		m.set(e.Field, e.value, e.mask)
	}
	return true
}

// addPlain is a short cut for add. If b starts with an entry of the common kind, it takes that in and
// returns its length.
func (m *draft) addPlain(b []byte) int {
	if len(b) < 4 || b[0]&0x7f != 0 || b[1] > 1 { // not one of the four classes of the table
		return 0
	}
	f, n := fieldsByCode[classIndex(be.Uint16(b))][b[2]>>1], 4+int(b[3])
	info, masked := f.Info(), int(b[2]&1)
	if !places[f].plain || n != 4+info.Bytes<<masked || n > len(b) || info.Needs != flow.Always && !m.meets(info.Needs) {
		return 0
	}
	value, mask := number(b[4:4+info.Bytes]), ^uint64(0)
	if masked != 0 {
		mask = number(b[4+info.Bytes : n])
	}
	if value&mask&^places[f].ones != 0 {
		return 0
	}
	m.setNarrow(f, value, mask)
	return n
}

func number(b []byte) (n uint64) {
	for _, octet := range b {
		n = n<<8 | uint64(octet)
	}
	return n
}

// setPacketType leaves out the demand for an Ethernet frame, as [flow.Match.Normalize] does.
func (m *draft) setPacketType(packetType uint64) {
	const ethertypeNamespace = 1
	if packetType != 0 {
		m.setExact(flow.PacketType, packetType)
	}
	if packetType>>16 == ethertypeNamespace {
		m.setExact(flow.EthType, packetType)
		m.typed = true
	}
}

func (m *draft) match() flow.Match {
	if m.typed {
		m.clear(flow.EthType)
	}
	match := flow.Match{Opaque: m.opaque}
	for words := m.words; words != 0; words &= words - 1 {
		if w := bits.TrailingZeros64(words); m.mask[w] != 0 {
			if match.Terms == nil {
				match.Terms = make([]flow.Term, 0, bits.OnesCount64(words))
			}
			match.Terms = append(match.Terms, flow.Term{Word: w, Value: m.value[w], Mask: m.mask[w]})
		}
	}
	return match
}

// entries reads OXM or NXM entries to the end of the part.
func (d *decoder) entries(m *draft) {
	var later []int
	for d.more() {
		if n := m.addPlain(d.msg[d.pos:d.end]); n > 0 {
			d.pos += n
			continue
		}
		start := d.pos
		if e := d.entry(); !m.add(&e) {
			later = append(later, start)
		}
	}
	// Some senders put a field before its prerequisites. One that still lacks them stays opaque, for
	// it would be taken for another field that shares its bits.
	for _, d.pos = range later {
		start := d.pos
		if e := d.entry(); !m.add(&e) {
			m.opaque = append(m.opaque, flow.OpaqueField{Name: e.name(), Wire: bytes.Clone(d.msg[start:d.pos])})
		}
	}
	d.pos = d.end
}

// bareMatch reads n bytes of entries and their padding, as Nicira's messages hold them.
func (d *decoder) bareMatch(n int, m *draft) {
	outer := d.enter("match", n)
	d.entries(m)
	d.leave(outer)
	d.pad(n)
}

func (d *decoder) niciraMatch(n int) (flow.Match, cookieFilter) {
	var m draft
	d.bareMatch(n, &m)
	return m.match(), m.cookie
}

// draft reads the version's ofp_match.
func (d *decoder) draft(m *draft) {
	if d.version == V10 {
		d.match10(m)
		return
	}
	start := d.pos
	kind, outer := d.enterTyped("match")
	switch kind {
	case matchOXM:
		d.entries(m)
	case matchStandard:
		d.match11(m)
	default:
		d.fail("the match has the unknown type %d", kind)
	}
	d.leave(outer)
	d.pad(d.pos - start)
}

func (d *decoder) match() flow.Match {
	var m draft
	d.draft(&m)
	return m.match()
}

// entryOrder lists the fields that a match is written in, each after its prerequisites.
var entryOrder = func() []flow.Field {
	var first, last []flow.Field
	for f := range flow.Fields() {
		switch {
		case f.Info().Traits&flow.View != 0 || codeOf(f, false).Name == "":
		case flow.CTNWProto <= f && f <= flow.CTTPDst:
			last = append(last, f)
		default:
			first = append(first, f)
		}
	}
	return append(first, last...)
}()

// entries writes a match as OXM entries, or NXM entries where there is the choice.
func (e *encoder) entries(match flow.Match, preferNXM bool) {
	var m draft
	m.load(match)
	left := m.mask
	m.load(match.Typed())
	for _, f := range entryOrder {
		if m.words&places[f].words == 0 {
			continue
		}
		span := f.Span()
		if mask := left.Read(span); !mask.IsZero() && m.meets(f.Info().Needs) {
			e.matchEntry(f, m.value.Read(span), mask, preferNXM)
			left.Write(span, flow.Value{}, whole)
		}
	}
	if left != (flow.Header{}) {
		e.cannot("a match on %v here", firstField(&left))
	}
	for _, f := range match.Opaque {
		if f.Wire == nil {
			e.cannot("the field %s, which is known only as text", f.Name)
		}
		e.bytes(f.Wire)
	}
}

func firstField(mask *flow.Header) flow.Field {
	for f := range flow.Fields() {
		if !mask.Get(f).IsZero() {
			return f
		}
	}
	return flow.NoField
}

// matchEntry writes a field by way of the view that the format has for it.
func (e *encoder) matchEntry(f flow.Field, value, mask flow.Value, preferNXM bool) {
	exact := mask == flow.Ones(f.Span().Bits)
	switch {
	case f == flow.InPort && preferNXM && exact && fits16(uint32(value.Lo)):
		e.entry(flow.InPort16, value, mask, true)
	case f == flow.IPDSCP && preferNXM && exact:
		e.entry(flow.IPTOS, value.Shl(2), whole, true)
	case f == flow.VLANTCI && !preferNXM && mask.Lo&pcpBits == 0:
		e.entry(flow.VLANVID, value, mask, false)
	case f == flow.VLANTCI && !preferNXM && mask.Lo&pcpBits == pcpBits && value.Lo&flow.VLANPresent != 0:
		e.entry(flow.VLANVID, value, mask, false)
		e.entry(flow.VLANPCP, value.Shr(pcpShift), whole, false)
	default:
		e.entry(f, value, mask, preferNXM)
	}
}

// niciraMatch writes entries and their padding, and stores their length at a reserved place.
func (e *encoder) niciraMatch(lengthAt int, m flow.Match, cookie cookieFilter) {
	start := len(e.b)
	e.entries(m, true)
	if cookie.mask != 0 {
		e.u16(flow.ClassNXM1)
		e.u8(cookieNumber<<1|1, 16)
		e.u64(cookie.value&cookie.mask, cookie.mask)
	}
	e.setLength(lengthAt, start)
	e.pad(start)
}

// standardMatch writes the version's ofp_match. Open vSwitch takes OXM in OpenFlow 1.1 too.
func (e *encoder) standardMatch(m flow.Match) {
	switch {
	case e.version == V10:
		if !fitsMatch10(m) {
			e.cannot("this match here")
		}
		e.match10(m)
	case e.version == V11 && fitsMatch11(m):
		e.match11(m)
	default:
		start := e.open(matchOXM)
		e.entries(m, false)
		e.closeProperty(start)
	}
}
