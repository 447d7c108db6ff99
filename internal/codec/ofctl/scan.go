package ofctl

import (
	"encoding/json"
	"fmt"
	"math/bits"
	"strings"

	"github.com/med/med/internal/packet/flow"
)

// A parser reads one item. Its first error sticks: later calls return values that do not matter,
// so that callers need not check each step.
type parser struct {
	names *Names
	err   error
	// strict also refuses what a dump of another make of switch may hold, but Open vSwitch refuses.
	strict bool
	// foreign is a field that package flow lacks, if the current action names one.
	foreign string
	depth   int
	// With chunk above zero, the parser serves many items and allocates for that many at once.
	chunk        int
	freeTerms    []flow.Term
	freeActions  []flow.Action
	knownActions map[string][]flow.Action // by their text
}

// carve returns an empty slice with room for n elements, out of *free where it can.
func carve[T any](free *[]T, n, chunk int) []T {
	if len(*free) < n {
		*free = make([]T, n+chunk)
	}
	carved := (*free)[:0:n]
	*free = (*free)[n:]
	return carved
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
}

func (p *parser) check(err error) {
	if p.err == nil {
		p.err = err
	}
}

// blame puts the name of what was being read before an error, if that is new since before.
func (p *parser) blame(before error, what string) {
	if before == nil && p.err != nil {
		p.wrap(what)
	}
}

func (p *parser) wrap(what string) { p.err = fmt.Errorf("%s: %w", what, p.err) }

// result returns v, or the zero value with the parser's error.
func result[T any](p *parser, v T) (T, error) {
	if p.err != nil {
		var zero T
		return zero, p.err
	}
	return v, nil
}

// A token is KEY, KEY=VALUE, KEY:VALUE or KEY(VALUE), between commas or spaces.
type token struct {
	key, value string
	text       string // all of it
	fromValue  string // the input from the value on, for keys such as "actions" that take the rest
}

// The classes of bytes that matter to tokens.
const (
	separator = 1 << iota
	endsKey
	nests
)

var classes = [256]uint8{
	',': separator, ' ': separator, '\t': separator, '\r': separator, '\n': separator,
	'=': endsKey, ':': endsKey, '(': endsKey | nests, ')': nests, '"': nests,
}

// next cuts the first token off *rest. It returns false at the end.
func (p *parser) next(rest *string, t *token) bool {
	s := *rest
	start := 0
	for start < len(s) && classes[s[start]]&separator != 0 {
		start++
	}
	if s = s[start:]; s == "" {
		return false
	}
	key := 0
	if s[0] == '"' {
		key = p.endOfQuote(s, 0)
	}
	for key < len(s) && classes[s[key]]&(separator|endsKey) == 0 {
		key++
	}
	end := key
	t.value, t.fromValue = "", s[key:]
	if key < len(s) && classes[s[key]]&endsKey != 0 {
		end = p.endOfValue(s, key)
		t.value, t.fromValue = s[key+1:end], s[key+1:]
		if s[key] == '(' {
			t.value = strings.TrimSuffix(t.value, ")")
		}
	}
	t.key, t.text, *rest = s[:key], s[:end], s[end:]
	return true
}

// endOfValue returns the place of the first separator from i on that is outside parentheses and quotes.
func (p *parser) endOfValue(s string, i int) int {
	depth := 0
	for ; i < len(s); i++ {
		if classes[s[i]]&(separator|nests) == 0 {
			continue
		}
		switch {
		case s[i] == '(':
			depth++
		case s[i] == ')':
			depth--
		case s[i] == '"':
			i = p.endOfQuote(s, i) - 1
		case depth <= 0:
			return i
		}
	}
	if depth > 0 {
		p.fail("a closing parenthesis is missing in %s", quote(s))
	}
	return i
}

// endOfQuote returns the place after the string whose opening quote is at i.
func (p *parser) endOfQuote(s string, i int) int {
	for i++; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	p.fail("a closing quote is missing in %s", quote(s))
	return len(s)
}

// unquote undoes the JSON quoting of a port's or table's name.
func (p *parser) unquote(s string) string {
	if !strings.HasPrefix(s, `"`) {
		return s
	}
	var name string
	if json.Unmarshal([]byte(s), &name) != nil {
		p.fail("%s is not a well quoted name", quote(s))
	}
	return name
}

// arguments splits a list at its commas, and requires between least and most items.
func (p *parser) arguments(s string, least, most int, usage string) []string {
	args := strings.Split(s, ",")
	if len(args) < least || len(args) > most {
		p.fail("expected %s", usage)
		return make([]string, least)
	}
	for i, arg := range args {
		args[i] = strings.TrimSpace(arg)
	}
	return args
}

// digit returns the value of a hex digit, or a number above 15.
func digit(c byte) uint64 {
	switch {
	case c-'0' <= 9:
		return uint64(c - '0')
	case (c|0x20)-'a' <= 5:
		return uint64((c|0x20)-'a') + 10
	}
	return 0xff
}

// digits reads up to 128 bits in a base.
func digits(s string, base uint64) (v flow.Value, ok bool) {
	for i := range len(s) {
		d := digit(s[i])
		if d >= base {
			return v, false
		}
		if i < 15 { // cannot overflow yet
			v.Lo = v.Lo*base + d
			continue
		}
		over, hi := bits.Mul64(v.Hi, base)
		carry, lo := bits.Mul64(v.Lo, base)
		v.Lo, d = bits.Add64(lo, d, 0)
		if v.Hi, d = bits.Add64(hi, carry, d); over|d != 0 {
			return v, false
		}
	}
	return v, s != ""
}

// integer reads a number as C does: hex after 0x, octal after 0, else decimal.
func integer(s string) (flow.Value, bool) {
	switch {
	case len(s) < 2 || s[0] != '0':
		return digits(s, 10)
	case s[1]|0x20 == 'x':
		return digits(s[2:], 16)
	}
	return digits(s, 8)
}

// number reads an integer of at most width bits.
func (p *parser) number(s string, width int) flow.Value {
	v, ok := integer(s)
	switch {
	case s == "":
		p.fail("a number is missing")
	case !ok:
		p.fail("%s is not a number", quote(s))
	case !v.Shr(width).IsZero():
		p.fail("%s does not fit in %d bits", s, width)
	}
	return v
}

func (p *parser) uint8(s string) uint8   { return uint8(p.number(s, 8).Lo) }
func (p *parser) uint16(s string) uint16 { return uint16(p.number(s, 16).Lo) }
func (p *parser) uint32(s string) uint32 { return uint32(p.number(s, 32).Lo) }
func (p *parser) uint64(s string) uint64 { return p.number(s, 64).Lo }

// maskedUint64 reads VALUE or VALUE/MASK.
func (p *parser) maskedUint64(s string) (value, mask uint64) {
	valueText, maskText, masked := strings.Cut(s, "/")
	if masked {
		return p.uint64(valueText), p.uint64(maskText)
	}
	return p.uint64(s), ^uint64(0)
}

// bytes reads pairs of hex digits, with optional dots between them.
func (p *parser) bytes(s string) (b []byte) {
	if s != "" {
		b = make([]byte, 0, len(s)/3+1)
	}
	for i := 0; i < len(s); i += 2 {
		if i > 0 && s[i] == '.' {
			i++
		}
		if i+1 >= len(s) || digit(s[i])|digit(s[i+1]) > 15 {
			p.fail("%s is not pairs of hex digits", quote(s))
			break
		}
		b = append(b, byte(digit(s[i])<<4|digit(s[i+1])))
	}
	return b
}
