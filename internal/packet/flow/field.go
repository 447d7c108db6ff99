package flow

import "iter"

// A Field names an entry of the table of fields.
type Field uint8

// FieldInfo describes a field once, for the codec, the text syntax, the model and the manual.
type FieldInfo struct {
	Name, Alias string
	Span        Span // where a Header stores it
	Bytes       int  // its width on the wire, which may exceed what is stored
	Format      Format
	Needs       Prerequisite
	Traits      Traits
	NXM, OXM    Code // zero where the field has none
}

// A Code identifies a field in an NXM or OXM entry.
type Code struct {
	Class  uint16
	Number uint8
	Name   string
}

// The classes of Code.
const (
	ClassNXM0       = 0x0000
	ClassNXM1       = 0x0001
	ClassBasic      = 0x8000
	ClassPacketRegs = 0x8001
	// ClassNicira is the class of experimenters' fields. Those of the table are all Nicira's.
	ClassNicira = 0xffff
)

// A Format is the way that a field's value is written.
type Format uint8

// The formats.
const (
	Decimal Format = iota
	Hex
	MAC
	IPv4
	IPv6
	PortNumber
	Flags
	Fragment
)

// Traits say what may be done with a field.
type Traits uint8

// The traits.
const (
	Maskable Traits = 1 << iota
	Writable
	View // other fields cover the same bits, and a listing of a match uses those
)

func at(word, bit, bits int) Span                       { return Span{64*word + bit, bits} }
func code(class uint16, number uint8, name string) Code { return Code{class, number, name} }

// Fields yields every field, each after the fields that it depends on.
func Fields() iter.Seq[Field] {
	return func(yield func(Field) bool) {
		for f := NoField + 1; f < fieldCount; f++ {
			if !yield(f) {
				return
			}
		}
	}
}

// Info returns the field's entry, which the caller must not change.
func (f Field) Info() *FieldInfo { return &fields[f] }

// Span returns where a Header stores f.
func (f Field) Span() Span { return fields[f].Span }

func (f Field) String() string { return fields[f].Name }

// A Slice is part of a field, as in reg0[8..15]. Offset counts from the least significant bit.
type Slice struct {
	Field        Field
	Offset, Bits int
}

// Whole returns all that is stored of f.
func (f Field) Whole() Slice { return Slice{f, 0, f.Span().Bits} }

// Span returns where a Header stores s. Bits past the field's stored width are left out.
func (s Slice) Span() Span {
	field := s.Field.Span()
	bits := max(0, min(s.Bits, field.Bits-s.Offset))
	return Span{field.Start + max(0, field.Bits-s.Offset-bits), bits}
}

// Values of fields that the model gives a meaning to.
const (
	EthIPv4          = 0x0800
	EthARP           = 0x0806
	EthRARP          = 0x8035
	EthIPv6          = 0x86dd
	EthMPLS          = 0x8847
	EthMPLSMulticast = 0x8848
	EthPBB           = 0x88e7

	ProtoICMP   = 1
	ProtoTCP    = 6
	ProtoUDP    = 17
	ProtoICMPv6 = 58
	ProtoSCTP   = 132

	VLANPresent = 0x1000

	FragAny   = 1
	FragLater = 2
)

// The bits of CTState.
const (
	CTNew = 1 << iota
	CTEstablished
	CTRelated
	CTReply
	CTInvalid
	CTTracked
	CTSrcNAT
	CTDstNAT
)
