// Package flow is the version-free form of OpenFlow's matches, actions, rules, groups and ports,
// and the one table of fields behind them. The wire codec and the text syntax translate to and from
// it; the forwarding model runs it.
package flow

// Words is the length of a Header in 64-bit words.
const Words = 60

// The parts of a Header, each named by its first word. They differ in how long they live.
const (
	// Words before TunnelWord are the frame itself.
	TunnelWord = 16 // tunnel metadata, which a tunnel carries to its far end
	MarkWord   = 27 // pkt_mark and skb_priority, which last while the packet stays on a machine
	// PipelineWord starts what one switch's pipeline keeps: in_port, registers, connection state.
	PipelineWord = 28
	// AnswerWord starts what the connection tracker will answer for the packet. Nothing rewrites it.
	AnswerWord = 57
)

// A Header holds every field of a packet as one string of bits. Bit 0 is the most significant bit
// of word 0. Fields that Open vSwitch stores in one place, such as reg0 and xxreg0 or nw_src and
// arp_spa, overlap here too.
type Header [Words]uint64

// A Value is a field's content, right-aligned.
type Value struct{ Hi, Lo uint64 }

// Uint returns n as a Value.
func Uint(n uint64) Value { return Value{Lo: n} }

// Ones returns the Value whose lowest n bits are set.
func Ones(n int) Value { return Value{^uint64(0), ^uint64(0)}.Shr(128 - n) }

// FromBytes reads at most 16 big-endian bytes.
func FromBytes(b []byte) Value {
	var v Value
	for _, octet := range b {
		v = Value{v.Hi<<8 | v.Lo>>56, v.Lo<<8 | uint64(octet)}
	}
	return v
}

// AppendBytes appends v's lowest n bytes, big-endian.
func (v Value) AppendBytes(b []byte, n int) []byte {
	for i := n - 1; i >= 0; i-- {
		b = append(b, byte(v.Shr(8*i).Lo))
	}
	return b
}

// IsZero reports whether no bit is set.
func (v Value) IsZero() bool { return v.Hi|v.Lo == 0 }

// And returns v & w.
func (v Value) And(w Value) Value { return Value{v.Hi & w.Hi, v.Lo & w.Lo} }

// AndNot returns v &^ w.
func (v Value) AndNot(w Value) Value { return Value{v.Hi &^ w.Hi, v.Lo &^ w.Lo} }

// Or returns v | w.
func (v Value) Or(w Value) Value { return Value{v.Hi | w.Hi, v.Lo | w.Lo} }

// Shl returns v << n.
func (v Value) Shl(n int) Value {
	if n >= 64 {
		return Value{Hi: v.Lo << (n - 64)}
	}
	return Value{v.Hi<<n | v.Lo>>(64-n), v.Lo << n}
}

// Shr returns v >> n.
func (v Value) Shr(n int) Value {
	if n >= 64 {
		return Value{Lo: v.Hi >> (n - 64)}
	}
	return Value{v.Hi >> n, v.Lo>>n | v.Hi<<(64-n)}
}

// A Span is a run of a Header's bits that lies within two neighbouring words.
type Span struct{ Start, Bits int }

// last returns the word that holds the span's lowest bit, and that bit's place in the word.
func (s Span) last() (word, shift int) {
	end := s.Start + s.Bits - 1
	return end >> 6, ^end & 63
}

// inWord returns the span's bits in its last word, if it has none in another.
func (s Span) inWord() (mask uint64, whole bool) {
	offset := s.Start & 63
	return ^(^uint64(0) >> uint(s.Bits)) >> offset, offset+s.Bits <= 64
}

// Read returns the bits of s.
func (h *Header) Read(s Span) Value {
	word, shift := s.last()
	if mask, whole := s.inWord(); whole {
		return Value{Lo: h[s.Start>>6] & mask >> shift}
	}
	return Value{h[word-1], h[word]}.Shr(shift).And(Ones(s.Bits))
}

// Write replaces those bits of s that are set in mask.
func (h *Header) Write(s Span, value, mask Value) {
	word, shift := s.last()
	if bits, whole := s.inWord(); whole {
		h[s.Start>>6] ^= (h[s.Start>>6] ^ value.Lo<<shift) & (mask.Lo << shift) & bits
		return
	}
	mask = mask.And(Ones(s.Bits)).Shl(shift)
	value = value.Shl(shift).And(mask)
	h[word-1], h[word] = h[word-1]&^mask.Hi|value.Hi, h[word]&^mask.Lo|value.Lo
}

// Get returns a field's value.
func (h *Header) Get(f Field) Value { return h.Read(f.Span()) }

// Set replaces a field's value.
func (h *Header) Set(f Field, v Value) { h.Write(f.Span(), v, Ones(128)) }
