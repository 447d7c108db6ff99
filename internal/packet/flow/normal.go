package flow

import "slices"

// ctStateBits are the bits of CTState that have a meaning; Open vSwitch stores no others.
const ctStateBits = 0xff

// exists holds, for each prerequisite, the bits of the fields that need it.
var exists = func() (bits [IsAdvert + 1]Header) {
	for f := range Fields() {
		bits[f.Info().Needs].Set(f, Ones(128))
	}
	bits[Always].Set(CTState, Uint(ctStateBits))
	return bits
}()

// Normalize drops what Open vSwitch drops from a match: demands on fields whose prerequisites it does
// not meet, on the undefined bits of CTState, and that the packet be an Ethernet frame.
func (m *Match) Normalize() {
	var allowed [Words]uint64
	typed := m.Typed()
	for p := range exists {
		if Prerequisite(p).MetBy(typed) {
			for _, t := range m.Terms {
				allowed[t.Word] |= exists[p][t.Word]
			}
		}
	}
	if value, _ := m.Get(PacketType); value.IsZero() {
		(*Header)(&allowed).Set(PacketType, Value{})
	}
	for i, t := range m.Terms {
		m.Terms[i].Value, m.Terms[i].Mask = t.Value&allowed[t.Word], t.Mask&allowed[t.Word]
	}
	if m.Terms = slices.DeleteFunc(m.Terms, func(t Term) bool { return t.Mask == 0 }); len(m.Terms) == 0 {
		m.Terms = nil
	}
}

// Typed returns the match to test prerequisites on. It is m, with EthType set where PacketType names
// an ethertype in place of an Ethernet header.
func (m Match) Typed() Match {
	const ethertypeNamespace = 1
	if value, _ := m.Get(PacketType); value.Lo>>16 == ethertypeNamespace {
		m = m.Clone()
		m.SetExact(EthType, value)
	}
	return m
}

// Width returns the number of bits that f has in actions, as in f[]. It differs from what is stored
// of a few fields.
func (f Field) Width() int {
	switch f {
	case CTState:
		return 32
	case ARPOp:
		return 16
	case VLANVID:
		return 12
	default:
		return f.Span().Bits
	}
}
