package openflow

import (
	"math/bits"

	"github.com/med/med/internal/packet/flow"
)

// A setter is an action that sets one particular field.
type setter struct {
	op
	field       flow.Field
	first, last Version // where the encoder uses it
}

var setters = [...]setter{
	{opSetEthSrc, flow.EthSrc, V10, V11},
	{opSetEthDst, flow.EthDst, V10, V11},
	{opSetIPSrc, flow.IPSrc, V10, V11},
	{opSetIPDst, flow.IPDst, V10, V11},
	{opSetTOS, flow.IPTOS, V10, V11},
	{opSetECN, flow.IPECN, V11, V11},
	{opSetMPLSLabel, flow.MPLSLabel, V10, V11},
	{opSetMPLSTC, flow.MPLSTC, V10, V11},
	{opSetMPLSTTL, flow.MPLSTTL, V10, V15},
	{opSetTTL, flow.IPTTL, V11, V15},
}

func setWhole(f flow.Field, value uint64, spelling flow.Spelling) flow.SetField {
	all := flow.Ones(f.Span().Bits)
	return flow.SetField{Field: f, Value: flow.Uint(value).And(all), Mask: all, Spelling: spelling}
}

// rewrite reads an action that sets or copies bits, and returns nil if o is not one.
func (d *decoder) rewrite(o op) flow.Action {
	switch o {
	case opSetField, opLoad2:
		e := d.entry()
		if e.Field == flow.NoField {
			d.foreign = e.name()
		}
		return flow.SetField{Field: e.Field, Value: e.value, Mask: e.mask}
	case opLoad:
		return d.load()
	case opSetTunnel:
		d.skip(2)
		return setWhole(flow.TunID, uint64(d.u32()), flow.AsLegacy)
	case opSetTunnel64:
		d.skip(6)
		return setWhole(flow.TunID, d.u64(), flow.AsTunnel64)
	case opMove, opCopyField, opONFCopyField:
		return d.move(o)
	}
	for _, s := range setters {
		if s.op == o {
			return setWhole(s.field, flow.FromBytes(d.take(s.field.Info().Bytes)).Lo, flow.AsLegacy)
		}
	}
	return nil
}

func (d *decoder) load() flow.Action {
	dst, value := d.packedSlice(), flow.Uint(d.u64())
	all := flow.Ones(dst.Field.Span().Bits)
	mask := flow.Ones(dst.Bits).Shl(dst.Offset)
	value = value.Shl(dst.Offset).And(mask)
	if d.foreign == "" && (mask.And(all).IsZero() || !value.AndNot(all).IsZero()) {
		d.foreign = dst.Field.String()
	}
	return flow.SetField{Field: dst.Field, Value: value, Mask: mask.And(all), Spelling: flow.AsLoad}
}

func (d *decoder) move(o op) flow.Action {
	if o == opONFCopyField {
		d.skip(2)
	}
	n, from, to := d.length(), d.length(), d.length()
	if o != opMove {
		d.skip(2)
	}
	return flow.Move{Src: d.slice(from, n), Dst: d.slice(to, n)}
}

// slice reads the header of the field that an action takes some bits of.
func (d *decoder) slice(offset, n int) flow.Slice {
	h, _ := d.fieldHeader()
	return d.sliceOf(h, offset, n)
}

func (d *decoder) sliceOf(h fieldHeader, offset, n int) flow.Slice {
	f := h.field()
	if f == flow.NoField || n == 0 || offset+n > 8*f.Info().Bytes {
		d.foreign = h.name()
	}
	return flow.Slice{Field: f, Offset: offset, Bits: n}
}

// unpackRange splits Nicira's ofs_nbits.
func unpackRange(packed uint16) (offset, n int) { return int(packed >> 6), int(packed&63) + 1 }

// packedSlice reads an ofs_nbits, and the short header that follows it.
func (d *decoder) packedSlice() flow.Slice {
	offset, n := unpackRange(d.u16())
	return d.sliceOf(unpackHeader(d.u32()), offset, n)
}

// fieldName writes the header by which an action names a field.
func (e *encoder) fieldName(f flow.Field, preferNXM bool) {
	width := f.Info().Bytes
	if isTunnelOption(f) {
		width = tunnelOptionBytes
	}
	e.fieldHeader(f, preferNXM, false, width)
}

func (e *encoder) packedRange(s flow.Slice) {
	if s.Bits < 1 || s.Bits > 64 {
		e.cannot("%d bits of %v here", s.Bits, s.Field)
	}
	e.u16(uint16(s.Offset<<6 | (s.Bits - 1)))
}

func (e *encoder) packedSlice(s flow.Slice) {
	e.packedRange(s)
	e.fieldName(s.Field, true)
}

// rewrite reports whether a is an action that sets or copies bits.
func (e *encoder) rewrite(a flow.Action) bool {
	switch a := a.(type) {
	case flow.SetField:
		e.setField(a)
	case flow.SetTransportPort:
		e.setTransportPort(a)
	case flow.SetVLANVID:
		e.setTag(opSetVID, flow.VLANVID, uint64(a.VID), a.Push)
	case flow.SetVLANPCP:
		e.setTag(opSetPCP, flow.VLANPCP, uint64(a.PCP), a.Push)
	case flow.Move:
		e.move(a)
	default:
		return false
	}
	return true
}

func (e *encoder) setField(a flow.SetField) {
	all := flow.Ones(a.Field.Span().Bits)
	a.Mask = a.Mask.And(all)
	a.Value = a.Value.And(a.Mask)
	if a.Mask == all && a.Spelling != flow.AsLoad && e.legacySet(a) {
		return
	}
	if dst, ok := loadTarget(a); ok && a.Spelling == flow.AsLoad && e.version < V15 {
		start := e.openAction(opLoad)
		e.packedSlice(dst)
		e.u64(a.Value.Shr(dst.Offset).Lo)
		e.closePadded(start)
		return
	}
	// Masks came to set-field in OpenFlow 1.5, and Open vSwitch takes no load from then on.
	o := opLoad2
	if e.version == V15 || e.version >= V12 && a.Mask == all && a.Field != flow.InPort {
		o = opSetField
	}
	start := e.openAction(o)
	e.entry(a.Field, a.Value, a.Mask, o == opLoad2)
	e.closePadded(start)
}

// legacySet reports whether an action of the field's own does the job.
func (e *encoder) legacySet(a flow.SetField) bool {
	if a.Field == flow.TunID && e.version < V12 && (a.Spelling == flow.AsLegacy || a.Spelling == flow.AsTunnel64) {
		if a.Value.Lo>>32 == 0 && a.Spelling == flow.AsLegacy {
			e.simpleAction(opSetTunnel, a.Value.Lo, 2+4)
		} else {
			e.simpleAction(opSetTunnel64, a.Value.Lo, 6+8)
		}
		return true
	}
	for _, s := range setters {
		if s.field == a.Field && s.first <= e.version && e.version <= s.last && (e.version < V12 || a.Spelling == flow.AsLegacy) {
			e.simpleAction(s.op, a.Value.Lo, a.Field.Info().Bytes)
			return true
		}
	}
	return false
}

// loadTarget returns the bits that a writes, if they are one run that a load can hold.
func loadTarget(a flow.SetField) (flow.Slice, bool) {
	offset := bits.TrailingZeros64(a.Mask.Lo)
	if a.Mask.Lo == 0 {
		offset += bits.TrailingZeros64(a.Mask.Hi)
	}
	n := bits.OnesCount64(a.Mask.Hi) + bits.OnesCount64(a.Mask.Lo)
	ok := 0 < n && offset+n <= a.Field.Width() && n <= 64 && a.Mask == flow.Ones(n).Shl(offset)
	if n == a.Field.Span().Bits {
		n = max(n, a.Field.Width())
	}
	return flow.Slice{Field: a.Field, Offset: offset, Bits: n}, ok
}

// setTransportPort falls back on the old action, which Open vSwitch takes in any version, where the
// rule does not tell the protocol.
func (e *encoder) setTransportPort(a flow.SetTransportPort) {
	for _, ports := range [][2]flow.Field{{flow.TCPSrc, flow.TCPDst}, {flow.UDPSrc, flow.UDPDst}, {flow.SCTPSrc, flow.SCTPDst}} {
		if f := ports[bit[uint16](a.Dst, 1)]; e.version >= V12 && f.Info().Needs.MetBy(e.match) {
			e.setField(setWhole(f, uint64(a.Port), flow.AsSetField))
			return
		}
	}
	e.simpleAction(opSetSrcPort+bit[op](a.Dst, 1), uint64(a.Port), 2)
}

// setTag writes the VLAN id or priority. OpenFlow 1.0's actions add a missing tag, and 1.1's do not.
func (e *encoder) setTag(o op, f flow.Field, value uint64, push bool) {
	present := uint64(bit[uint16](f == flow.VLANVID, flow.VLANPresent))
	if e.tagged {
		push = e.version == V10
	}
	switch {
	case push == (e.version == V10) && e.version < V12:
		e.simpleAction(o, value, f.Info().Bytes)
	case !push:
		e.setField(setWhole(f, value|present, flow.AsSetField))
	case f == flow.VLANVID: // Setting the bit that marks a tag adds one only where it is missing.
		e.setField(flow.SetField{Field: flow.VLANTCI, Value: flow.Uint(value | present), Mask: flow.Uint(vidBits | present), Spelling: flow.AsLoad})
	default:
		e.setField(flow.SetField{Field: flow.VLANTCI, Value: flow.Uint(value<<pcpShift | flow.VLANPresent),
			Mask: flow.Uint(pcpBits | flow.VLANPresent), Spelling: flow.AsLoad})
	}
}

// keepsTag reports whether a surely leaves a VLAN tag in place.
func keepsTag(a flow.Action) bool {
	switch a := a.(type) {
	case flow.SetField:
		return a.Field != flow.VLANTCI
	case flow.Output, flow.SetVLANVID, flow.SetVLANPCP, flow.SetTransportPort, flow.DecTTL:
		return true
	}
	return false
}

func (e *encoder) move(a flow.Move) {
	o := opMove
	if e.version == V15 {
		o = opCopyField
	}
	start := e.openAction(o)
	e.u16(uint16(a.Dst.Bits), uint16(a.Src.Offset), uint16(a.Dst.Offset))
	if o == opCopyField {
		e.zero(2)
	}
	e.fieldName(a.Src.Field, o == opMove)
	e.fieldName(a.Dst.Field, o == opMove)
	e.closePadded(start)
}
