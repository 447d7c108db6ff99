package openflow

import (
	"bytes"
	"fmt"

	"github.com/med/med/internal/packet/flow"
)

// MaxNesting bounds how deep actions may lie within actions, and messages within messages. It is
// Open vSwitch's limit for actions.
const MaxNesting = 100

// A decoder reads a message front to back. Its first error sticks: later reads give zeros and loops
// end, so callers need not check each step.
type decoder struct {
	Dialect
	version Version
	msg     []byte
	pos     int
	part
	depth int
	// foreign names what the current action holds that package flow has no place for.
	foreign string
	cut     bool // a read has passed the end of the part
	err     error
}

// A part is the structure being read, which no read may pass.
type part struct {
	name string
	end  int
}

var zeros [256]byte

func (d *decoder) fail(format string, args ...any) {
	if d.cut { // That came first, and may be the cause of the rest.
		format, args = "the %s is cut short", []any{d.name}
	}
	if d.err == nil {
		d.err = fmt.Errorf("%s, at byte %d", fmt.Sprintf(format, args...), d.pos)
	}
	d.cut, d.pos = false, d.end
}

func (d *decoder) left() int  { return d.end - d.pos }
func (d *decoder) more() bool { return d.pos < d.end && d.err == nil }

// take reads n bytes. If they are not there, it returns as many zeros as any fixed field needs.
func (d *decoder) take(n int) []byte {
	if uint(n) > uint(d.end-d.pos) {
		d.cut, d.pos = true, d.end // leave reports it, so that this function is inlined
		return zeros[:]
	}
	d.pos += n
	return d.msg[d.pos-n : d.pos : d.pos]
}

func (d *decoder) skip(n int)     { d.take(n) }
func (d *decoder) u8() uint8      { return d.take(1)[0] }
func (d *decoder) u16() uint16    { return be.Uint16(d.take(2)) }
func (d *decoder) u32() uint32    { return be.Uint32(d.take(4)) }
func (d *decoder) u64() uint64    { return be.Uint64(d.take(8)) }
func (d *decoder) length() int    { return int(d.u16()) }
func (d *decoder) port16() uint32 { return flow.WidenPort(d.u16()) }
func (d *decoder) mac() [6]byte   { return [6]byte(d.take(6)) }

// port reads a port number of the version's width.
func (d *decoder) port() uint32 {
	if d.version == V10 {
		return d.port16()
	}
	return d.u32()
}

// rest reads to the end of the part. It is nil if nothing is left.
func (d *decoder) rest() []byte {
	if !d.more() {
		return nil
	}
	return d.take(d.left())
}

func (d *decoder) text(width int) string {
	text, _, _ := bytes.Cut(d.take(width), []byte{0})
	return string(text)
}

// pad skips the padding after a structure of n bytes. Some senders omit the last of a message.
func (d *decoder) pad(n int) { d.skip(min(-n&7, d.left())) }

// enter makes the next n bytes the current part, and returns the outer one for leave.
func (d *decoder) enter(name string, n int) part {
	outer := d.part
	if d.cut || n < 0 || n > d.left() {
		d.fail("the length of the %s does not fit the %s", name, d.name)
		n = 0
	}
	d.part = part{name, d.pos + n}
	return outer
}

// leave skips what is left of the current part.
func (d *decoder) leave(outer part) {
	if d.cut {
		d.fail("")
	}
	d.pos, d.part = d.end, outer
}

// enterSized enters a structure that starts with its own length.
func (d *decoder) enterSized(name string) part { return d.enter(name, d.length()-2) }

// enterTyped enters a structure that starts with its type and length.
func (d *decoder) enterTyped(name string) (kind uint16, outer part) {
	kind = d.u16()
	return kind, d.enter(name, d.length()-4)
}

// properties calls read within each property that is left. Properties are padded to 8 bytes.
func (d *decoder) properties(read func(kind uint16)) {
	for d.more() {
		start := d.pos
		kind, outer := d.enterTyped("property")
		read(kind)
		d.leave(outer)
		d.pad(d.pos - start)
	}
}

// descend goes one level deeper. The caller lowers depth again.
func (d *decoder) descend() {
	if d.depth++; d.depth > MaxNesting {
		d.fail("nested more than %d deep", MaxNesting)
	}
}

// An encoder appends a message. Its first error sticks.
type encoder struct {
	Dialect
	version Version
	xid     uint32
	b       []byte
	depth   int
	// match is that of the rule whose actions are being written.
	match flow.Match
	// tagged says that the packet surely has a VLAN tag at the action being written.
	tagged bool
	err    error
}

// cannot records that the version has no way to say something.
func (e *encoder) cannot(format string, args ...any) {
	if e.err == nil {
		e.err = fmt.Errorf("OpenFlow %v %w %s", e.version, ErrInexpressible, fmt.Sprintf(format, args...))
	}
}

func (e *encoder) u8(values ...uint8) { e.b = append(e.b, values...) }
func (e *encoder) bytes(b []byte)     { e.b = append(e.b, b...) }
func (e *encoder) zero(n int)         { e.b = append(e.b, make([]byte, n)...) }

func (e *encoder) u16(values ...uint16) {
	for _, v := range values {
		e.b = be.AppendUint16(e.b, v)
	}
}

func (e *encoder) u32(values ...uint32) {
	for _, v := range values {
		e.b = be.AppendUint32(e.b, v)
	}
}

func (e *encoder) u64(values ...uint64) {
	for _, v := range values {
		e.b = be.AppendUint64(e.b, v)
	}
}

func fits16(port uint32) bool { return flow.WidenPort(uint16(port)) == port }

func (e *encoder) port16(port uint32) {
	if !fits16(port) {
		e.cannot("port %d in 16 bits", port)
	}
	e.u16(uint16(port))
}

func (e *encoder) port(port uint32) {
	if e.version == V10 {
		e.port16(port)
	} else {
		e.u32(port)
	}
}

func (e *encoder) text(text string, width int) {
	if len(text) > width {
		e.cannot("%q in %d bytes", text, width)
		return
	}
	e.b = append(e.b, text...)
	e.zero(width - len(text))
}

// pad fills what began at start to a multiple of 8 bytes.
func (e *encoder) pad(start int) { e.zero((start - len(e.b)) & 7) }

// reserve writes a length that setLength fills in later, and returns its place.
func (e *encoder) reserve() int {
	e.u16(0)
	return len(e.b) - 2
}

// setLength stores at a place how much was written since start. No part can overflow unless the
// whole message does, which is checked.
func (e *encoder) setLength(at, start int) { be.PutUint16(e.b[at:], uint16(len(e.b)-start)) }

// open starts a structure that has a type and a length.
func (e *encoder) open(kind uint16) (start int) {
	e.u16(kind, 0)
	return len(e.b) - 4
}

// closePadded ends a structure whose length counts its padding, as an action's does.
func (e *encoder) closePadded(start int) {
	e.pad(start)
	e.setLength(start+2, start)
}

// closeProperty ends a structure whose length leaves out its padding.
func (e *encoder) closeProperty(start int) {
	e.setLength(start+2, start)
	e.pad(start)
}

func (e *encoder) property(kind uint16, value []byte) {
	start := e.open(kind)
	e.bytes(value)
	e.closeProperty(start)
}

func (e *encoder) numberProperty(kind uint16, value uint64, width int) {
	e.property(kind, flow.Uint(value).AppendBytes(nil, width))
}

// descend goes one level deeper, and reports whether that is allowed. The caller lowers depth again.
func (e *encoder) descend() bool {
	if e.depth++; e.depth > MaxNesting {
		e.cannot("nesting more than %d deep", MaxNesting)
	}
	return e.err == nil
}

// bit returns mask if set is true.
func bit[T ~uint16 | ~uint32](set bool, mask T) T {
	if set {
		return mask
	}
	return 0
}
