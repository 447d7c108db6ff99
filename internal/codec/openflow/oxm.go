package openflow

import (
	"fmt"

	"github.com/med/med/internal/packet/flow"
)

const (
	classExperimenter = 0xffff
	nshVendor         = 0x005ad650
	// tunnelOptionBytes is the greatest width of a tun_metadata field, whose entries may be narrower.
	tunnelOptionBytes = 124
	// cookieNumber is NXM_NX_COOKIE's. It differs from NXM_NX_MPLS_TTL only in width.
	cookieNumber = 30
)

// A fieldHeader starts an OXM or NXM entry, or names a field in an action.
type fieldHeader struct {
	class        uint16
	number       uint8
	masked       bool
	width        int // of the value, in bytes
	experimenter uint32
}

// fieldsByCode is indexed by classIndex and number.
var fieldsByCode = func() (table [5][128]flow.Field) {
	for f := range flow.Fields() {
		for _, code := range []flow.Code{f.Info().NXM, f.Info().OXM} {
			if code.Name != "" {
				table[classIndex(code.Class)][code.Number] = f
			}
		}
	}
	return table
}()

func classIndex(class uint16) uint16 {
	if class == flow.ClassNicira {
		return 4
	}
	return class>>14 | class&1
}

// experimenterFields are the spellings by which older versions reach fields of the table.
var experimenterFields = map[fieldHeader]flow.Field{
	{experimenter: onf, number: 42}:   flow.TCPFlags,
	{experimenter: onf, number: 43}:   flow.ActsetOutput,
	{experimenter: nicira, number: 0}: flow.DPHash,
}

func isTunnelOption(f flow.Field) bool { return flow.TunMetadata0 <= f && f <= flow.TunMetadata3 }

// field returns flow.NoField if the table has no field of this code and width.
func (h fieldHeader) field() flow.Field {
	var f flow.Field
	switch h.class {
	case flow.ClassNXM0, flow.ClassNXM1, flow.ClassBasic, flow.ClassPacketRegs:
		f = fieldsByCode[classIndex(h.class)][h.number]
	case classExperimenter:
		f = experimenterFields[fieldHeader{experimenter: h.experimenter, number: h.number}]
		if f == flow.NoField && h.experimenter == nicira {
			f = fieldsByCode[classIndex(h.class)][h.number]
		}
	}
	if h.width != f.Info().Bytes && !isTunnelOption(f) {
		return flow.NoField
	}
	return f
}

var (
	nshNames    = []string{1: "flags", "mdtype", "np", "spi", "si", "c1", "c2", "c3", "c4", "ttl"}
	tunnelNames = []string{"erspan_idx", "erspan_ver", "erspan_dir", "erspan_hwid", "gtpu_flags", "gtpu_msgtype"}
	ndNames     = []string{1: "reserved", "options_type"}
)

// name also knows the fields of Open vSwitch that the table lacks.
func (h fieldHeader) name() string {
	switch n := int(h.number); {
	case h.field() != flow.NoField:
		return h.field().String()
	case h.class == flow.ClassNXM1 && 40 <= n && n < 104:
		return fmt.Sprint("tun_metadata", n-40)
	case h.experimenter == nshVendor && 1 <= n && n < len(nshNames):
		return "nsh_" + nshNames[n]
	case h.experimenter == nicira && 11 <= n && n < 17:
		return "tun_" + tunnelNames[n-11]
	case h.class == 0x1000 && 1 <= n && n < len(ndNames):
		return "nd_" + ndNames[n]
	case h.class == classExperimenter:
		return fmt.Sprintf("field_%08x_%d", h.experimenter, n)
	}
	return fmt.Sprintf("field_%04x_%d", h.class, h.number)
}

func unpackHeader(word uint32) fieldHeader {
	return fieldHeader{class: uint16(word >> 16), number: uint8(word>>9) & 0x7f, masked: word&0x100 != 0, width: int(word & 0xff)}
}

// fieldHeader reads a header, and returns it with the length of what follows it in an entry.
func (d *decoder) fieldHeader() (h fieldHeader, payload int) {
	h = unpackHeader(d.u32())
	if h.class == classExperimenter {
		h.experimenter = d.u32()
		h.width -= 4
	}
	payload = h.width
	if h.masked {
		h.width /= 2
	}
	return h, payload
}

// An entry is a field with a value and a mask.
type entry struct {
	fieldHeader
	// Field is flow.NoField if the table lacks the field, or stores too few bits for this value.
	flow.Field
	value, mask flow.Value
}

func (d *decoder) entry() (e entry) {
	var n int
	e.fieldHeader, n = d.fieldHeader()
	payload := d.take(n)
	if e.Field = e.field(); d.cut || e.width <= 0 || e.width > 16 && !e.narrow(payload) {
		e.Field = flow.NoField
		return e
	}
	keep := min(e.width, 16)
	all := flow.Ones(e.Span().Bits)
	if e.Field == flow.NoField {
		all = flow.Ones(8 * keep)
	}
	e.value, e.mask = flow.FromBytes(payload[e.width-keep:e.width]), all
	if e.masked {
		mask := flow.FromBytes(payload[2*e.width-keep : 2*e.width])
		e.value, e.mask = e.value.And(mask), mask.And(all)
	}
	if !e.value.AndNot(all).IsZero() {
		e.Field = flow.NoField
	}
	return e
}

// narrow reports whether an entry's value is zero but for its last 16 bytes.
func (h fieldHeader) narrow(payload []byte) bool {
	return string(payload[:h.width-16]) == string(zeros[:h.width-16])
}

// codeOf chooses between a field's codes. It is zero for a field that exists only within MED.
func codeOf(f flow.Field, preferNXM bool) flow.Code {
	info := f.Info()
	if info.OXM.Name == "" || preferNXM && info.NXM.Name != "" {
		return info.NXM
	}
	return info.OXM
}

func (e *encoder) fieldHeader(f flow.Field, preferNXM, masked bool, width int) {
	code := codeOf(f, preferNXM || f == flow.TCPFlags && e.version < V15)
	if code.Name == "" {
		e.cannot("the field %v", f)
	}
	e.u16(code.Class)
	experimenter := code.Class == flow.ClassNicira
	length := uint16(width) + bit(masked, uint16(width)) + bit[uint16](experimenter, 4)
	e.u16(uint16(code.Number)<<9 | bit[uint16](masked, 1<<8) | length)
	if experimenter {
		e.u32(nicira)
	}
}

// entry writes a field's value, and its mask unless that is whole.
func (e *encoder) entry(f flow.Field, value, mask flow.Value, preferNXM bool) {
	all := flow.Ones(f.Span().Bits)
	mask = mask.And(all)
	value = value.And(mask)
	masked, width := mask != all, f.Info().Bytes
	if isTunnelOption(f) {
		// An entry may not be wider than the option that is mapped, which takes at least 4 bytes.
		if used := value.Lo; used>>32 == 0 && (!masked || mask.Lo>>32 == 0) {
			width = 4
		}
	}
	e.fieldHeader(f, preferNXM, masked, width)
	e.b = value.AppendBytes(e.b, width)
	if masked {
		e.b = mask.AppendBytes(e.b, width)
	}
}
