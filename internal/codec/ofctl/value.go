package ofctl

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"strconv"
	"strings"

	"github.com/med/med/internal/packet/flow"
)

// ParseValue reads a field's value with its optional mask, such as "+trk+est" or "trk,est" for flow.CTState.
func ParseValue(f flow.Field, text string) (value, mask flow.Value, err error) {
	var p parser
	value, mask = p.value(f, strings.TrimSpace(text))
	return value, mask, p.err
}

// whole returns the mask of an exact match on f.
func whole(f flow.Field) flow.Value {
	if f == flow.CTState || f == flow.CTNextState {
		return flow.Ones(len(ctStateWords))
	}
	return flow.Ones(f.Span().Bits)
}

// value reads VALUE or VALUE/MASK in the format of f. The value has no bit outside the mask.
func (p *parser) value(f flow.Field, s string) (value, mask flow.Value) {
	format := f.Info().Format
	switch {
	case s == "":
		p.fail("a value is missing")
		return value, mask
	case s == "*":
		return value, mask
	case format == flow.PortNumber && (s[0] == '"' || !strings.Contains(s, "/")):
		return p.portValue(f, s), whole(f)
	case format == flow.Flags && s[0]-'0' > 9:
		return p.flags(f, s)
	case format == flow.Fragment && s[0]-'0' > 9:
		return p.fragment(s)
	case f == flow.PacketType && strings.Contains(s, ","):
		parts := p.arguments(strings.Trim(s, "()"), 2, 2, "(NAMESPACE,TYPE)")
		return flow.Uint(uint64(p.uint16(parts[0]))<<16 | uint64(p.uint16(parts[1]))), whole(f)
	}
	valueText, maskText, masked := strings.Cut(s, "/")
	value, mask = p.plainValue(f, valueText), whole(f)
	if masked {
		mask = p.mask(f, maskText).And(mask)
	}
	return value.And(mask), mask
}

func (p *parser) portValue(f flow.Field, s string) flow.Value {
	port := p.port(s)
	if f == flow.InPort16 && port > 0xffff && port < flow.PortMax {
		p.fail("port %d does not fit in 16 bits", port)
	}
	return flow.Uint(uint64(port)).And(whole(f))
}

func (p *parser) plainValue(f flow.Field, s string) flow.Value {
	switch f.Info().Format {
	case flow.MAC:
		return p.mac(s)
	case flow.IPv4:
		return p.ipv4(s)
	case flow.IPv6:
		address, err := netip.ParseAddr(s)
		if err != nil || !address.Is6() || address.Zone() != "" {
			p.fail("%s is not an IPv6 address", quote(s))
		}
		b := address.As16()
		return flow.Value{Hi: binary.BigEndian.Uint64(b[:8]), Lo: binary.BigEndian.Uint64(b[8:])}
	default:
		if v, ok := integer(s); isTunnelOption(f) && (v.Hi != 0 || !ok && longHex(s)) {
			p.meetForeign(f.String())
		}
		return p.number(s, f.Span().Bits)
	}
}

func longHex(s string) bool {
	return len(s) > 34 && strings.HasPrefix(s, "0x") && strings.Trim(s[2:], "0123456789abcdefABCDEF") == ""
}

func (p *parser) mask(f flow.Field, s string) flow.Value {
	width := f.Span().Bits
	switch f.Info().Format {
	case flow.IPv4, flow.IPv6:
		if length, ok := digits(s, 10); ok {
			if length.Hi != 0 || length.Lo > uint64(width) {
				p.fail("a prefix is at most /%d, not /%s", width, s)
				return length
			}
			return flow.Ones(width).AndNot(flow.Ones(width - int(length.Lo)))
		}
	case flow.Decimal, flow.Hex, flow.Flags:
		if !isTunnelOption(f) { // a mask may fill the field's bytes, as in tcp_flags=2/0xffff
			return p.number(s, 8*f.Info().Bytes)
		}
	default:
	}
	return p.plainValue(f, s)
}

// octets reads count numbers of one byte each, between separators.
func octets(s string, count int, separator byte, base uint64) (v uint64, ok bool) {
	octet, length := uint64(0), 0
	for i := range len(s) {
		if s[i] == separator && length > 0 {
			v, octet, length, count = v<<8|octet, 0, 0, count-1
			continue
		}
		d := digit(s[i])
		if octet, length = octet*base+d, length+1; d >= base || octet > 0xff {
			return 0, false
		}
	}
	return v<<8 | octet, count == 1 && length > 0
}

func (p *parser) mac(s string) flow.Value {
	v, ok := octets(s, 6, ':', 16)
	if !ok {
		p.fail("%s is not a MAC address such as 02:00:00:00:00:01", quote(s))
	}
	return flow.Uint(v)
}

func (p *parser) ipv4(s string) flow.Value {
	v, ok := octets(s, 4, '.', 10)
	if !ok {
		p.fail("%s is not an IPv4 address", quote(s))
	}
	return flow.Uint(v)
}

// flags reads "a|b", which fixes every flag, or "+a-b", which fixes those that it names.
func (p *parser) flags(f flow.Field, s string) (value, mask flow.Value) {
	known, sign := flagWords(f), byte('+')
	if s[0] != '+' && s[0] != '-' {
		mask = whole(f)
	}
	for s != "" {
		if strings.IndexByte("+-|, ", s[0]) >= 0 {
			sign, s = s[0], s[1:]
			continue
		}
		end := strings.IndexAny(s, "+-|, ")
		if end < 0 {
			end = len(s)
		}
		if i := known.index(s[:end]); i >= 0 {
			mask.Lo |= 1 << i
			if sign != '-' {
				value.Lo |= 1 << i
			}
		} else if f != flow.TunFlags || (words{"df", "csum", "key"}).index(s[:end]) < 0 { // traces show these; no rule can match them
			p.unknown(s[:end], known)
		}
		s = s[end:]
	}
	if mask.IsZero() {
		p.fail("a flag is missing; there are %v", known)
	}
	return value, mask
}

var (
	fragmentWords = words{"no", "yes", "first", "later", "not_later"}
	fragments     = [...]struct{ value, mask uint64 }{{0, 3}, {1, 1}, {1, 3}, {3, 3}, {0, 2}}
)

func (p *parser) fragment(s string) (value, mask flow.Value) {
	i := fragmentWords.index(s)
	if i < 0 {
		p.unknown(s, fragmentWords)
		return value, mask
	}
	return flow.Uint(fragments[i].value), flow.Uint(fragments[i].mask)
}

// FormatValue prints a field's value, and its mask unless that is whole.
func FormatValue(f flow.Field, value, mask flow.Value) string {
	return string(appendValue(nil, f, value, mask))
}

func appendValue(b []byte, f flow.Field, value, mask flow.Value) []byte {
	mask = mask.And(whole(f))
	exact := mask == whole(f)
	switch format := f.Info().Format; {
	case format == flow.MAC || format == flow.IPv4 || format == flow.IPv6:
		return appendAddress(b, f, value, mask)
	case format == flow.Flags && !mask.IsZero():
		return appendFlags(b, flagWords(f), value.Lo, mask.Lo, exact)
	case format == flow.Fragment:
		for i, fragment := range fragments {
			if fragment.value == value.Lo && fragment.mask == mask.Lo {
				return append(b, fragmentWords[i]...)
			}
		}
	case !exact:
	case f == flow.InPort16:
		return appendPort(b, flow.WidenPort(uint16(value.Lo)))
	case format == flow.PortNumber:
		return appendPort(b, uint32(value.Lo))
	case f == flow.PacketType:
		return append(appendHex(append(appendDecimal(b, "(", value.Lo>>16), ','), flow.Uint(value.Lo&0xffff)), ')')
	case format == flow.Decimal:
		return strconv.AppendUint(b, value.Lo, 10)
	}
	if b = appendHex(b, value); exact {
		return b
	}
	return appendHex(append(b, '/'), mask)
}

func appendAddress(b []byte, f flow.Field, value, mask flow.Value) []byte {
	format, width := f.Info().Format, f.Span().Bits
	b = appendPlainAddress(b, format, value)
	length := bits.OnesCount64(mask.Hi) + bits.OnesCount64(mask.Lo)
	switch {
	case length == width:
		return b
	case format != flow.MAC && mask.And(flow.Ones(width-length)).IsZero():
		return appendDecimal(b, "/", length)
	}
	return appendPlainAddress(append(b, '/'), format, mask)
}

const hexDigits = "0123456789abcdef"

func appendPlainAddress(b []byte, format flow.Format, v flow.Value) []byte {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:8], v.Hi)
	binary.BigEndian.PutUint64(raw[8:], v.Lo)
	switch format {
	case flow.IPv4:
		return netip.AddrFrom4([4]byte(raw[12:])).AppendTo(b)
	case flow.IPv6:
		return netip.AddrFrom16(raw).AppendTo(b)
	default:
		return appendOctets(b, raw[10:], ':')
	}
}

func appendOctets(b, octets []byte, separator byte) []byte {
	for i, octet := range octets {
		if i > 0 {
			b = append(b, separator)
		}
		b = append(b, hexDigits[octet>>4], hexDigits[octet&15])
	}
	return b
}

func appendFlags(b []byte, names words, value, mask uint64, exact bool) []byte {
	if exact && value&mask == 0 {
		return append(b, '0')
	}
	if exact {
		return append(b, strings.Join(names.set(value), "|")...)
	}
	for i, name := range names {
		if mask>>i&1 != 0 {
			b = append(append(b, "-+"[value>>i&1]), name...)
		}
	}
	return b
}

// appendHex prints as C's %#x does.
func appendHex(b []byte, v flow.Value) []byte {
	switch {
	case v.IsZero():
		return append(b, '0')
	case v.Hi == 0:
		return strconv.AppendUint(append(b, "0x"...), v.Lo, 16)
	}
	return appendDigits(strconv.AppendUint(append(b, "0x"...), v.Hi, 16), v.Lo, 16)
}

// appendDigits prints the lowest count hex digits of v.
func appendDigits(b []byte, v uint64, count int) []byte {
	for i := count - 1; i >= 0; i-- {
		b = append(b, hexDigits[v>>(4*i)&15])
	}
	return b
}

type integral interface {
	~int | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

func appendDecimal[T integral](b []byte, prefix string, n T) []byte {
	return strconv.AppendUint(append(b, prefix...), uint64(n), 10)
}

func appendPort(b []byte, port uint32) []byte {
	switch {
	case port >= flow.PortUnset:
		return append(b, flow.PortID(port)...)
	case port <= 0xffff && flow.WidenPort(uint16(port)) != port:
		return appendHex(b, flow.Uint(uint64(port)))
	}
	return appendDecimal(b, "", port)
}

func appendSlice(b []byte, s flow.Slice) []byte {
	switch info := s.Field.Info(); {
	case info.NXM.Name != "":
		b = append(b, info.NXM.Name...)
	case info.OXM.Name != "":
		b = append(b, info.OXM.Name...)
	default:
		b = append(b, info.Name...)
	}
	if isWhole(s) {
		return append(b, "[]"...)
	}
	if b = appendDecimal(b, "[", s.Offset); s.Bits > 1 {
		b = appendDecimal(b, "..", s.Offset+s.Bits-1)
	}
	return append(b, ']')
}

func isWhole(s flow.Slice) bool {
	return s.Offset == 0 && s.Bits == s.Field.Width() && !isTunnelOption(s.Field)
}
