package iproute

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/packet/routing"
)

// words hands out the words of a line. It keeps the first error, after which it is empty, so a
// parser checks once, at its end.
type words struct {
	rest []string
	last string // the latest keyword, for messages
	err  error
	// lower is peeked in lower case. A word is looked at once for each keyword that it might be.
	peeked, lower string
}

func split(line string) *words { return &words{rest: strings.Fields(line)} }

func (w *words) failf(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf(format, args...)
	}
	w.rest = nil
}

func (w *words) more() bool { return len(w.rest) > 0 }

// peek returns the next word in lower case, or "" at the end.
func (w *words) peek() string {
	if !w.more() {
		return ""
	}
	if word := w.rest[0]; word != w.peeked {
		w.peeked, w.lower = word, strings.ToLower(word)
	}
	return w.lower
}

// keyword takes the next word, in lower case.
func (w *words) keyword() string {
	w.last = w.peek()
	w.skip()
	return w.last
}

func (w *words) skip() { w.rest = w.rest[min(1, len(w.rest)):] }

// accept takes the next word if it is one of these.
func (w *words) accept(keywords ...string) bool {
	found := slices.Contains(keywords, w.peek())
	if found {
		w.keyword()
	}
	return found
}

// value takes the next word as it is written.
func (w *words) value() string {
	if !w.more() {
		w.failf("a value is missing after %q", w.last)
		return ""
	}
	word := w.rest[0]
	w.skip()
	return word
}

// until takes the words before the first of these.
func (w *words) until(keywords ...string) string {
	var taken []string
	for w.more() && !slices.Contains(keywords, w.peek()) {
		taken = append(taken, w.value())
	}
	return strings.Join(taken, " ")
}

func (w *words) unknown(object string) { w.failf("%.60q is not a word of %s", w.peek(), object) }

func (w *words) number(bits int) uint32 { return w.asNumber(w.value(), bits) }

func (w *words) asNumber(word string, bits int) uint32 {
	n, err := strconv.ParseUint(word, 0, bits)
	if err != nil {
		w.failf("%s %.60q is not a number from 0 to %d", w.last, word, uint64(1)<<bits-1)
	}
	return uint32(n)
}

func (w *words) addr() netip.Addr {
	word := w.value()
	addr, err := netip.ParseAddr(word)
	if err != nil || addr.Zone() != "" {
		w.failf("%.60q is not an IP address", word)
	}
	return addr
}

// prefix takes a prefix, with its host bits. "default", "all" and "any" give the zero prefix.
func (w *words) prefix() netip.Prefix {
	if w.accept("default", "all", "any") {
		return netip.Prefix{}
	}
	word := w.value()
	prefix, err := parsePrefix(word)
	if err != nil {
		w.failf("%.60q is not an IP address or prefix", word)
	}
	return prefix
}

// parsePrefix also reads ip's short forms: an address alone, 10/8 and 10.0.0.0/255.0.0.0.
func parsePrefix(word string) (netip.Prefix, error) {
	host, length, hasLength := strings.Cut(word, "/")
	if hasLength && !strings.Contains(host, ":") {
		host += strings.Repeat(".0", max(0, 3-strings.Count(host, ".")))
	}
	addr, err := netip.ParseAddr(host)
	if err != nil || addr.Zone() != "" {
		return netip.Prefix{}, errors.New("not an address")
	}
	if !hasLength {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	if mask, err := netip.ParseAddr(length); err == nil {
		if ones, size := net.IPMask(mask.AsSlice()).Size(); size == addr.BitLen() {
			return netip.PrefixFrom(addr, ones), nil
		}
	}
	return netip.ParsePrefix(host + "/" + length)
}

func (w *words) mac() string {
	word := w.value()
	mac, err := net.ParseMAC(word)
	if err != nil {
		w.failf("%.60q is not a MAC address", word)
	}
	return mac.String()
}

// ethernet returns a link-layer address in its usual spelling, or "" if it is not Ethernet's.
func ethernet(word string) string {
	if mac, err := net.ParseMAC(word); err == nil && len(mac) == 6 {
		return mac.String()
	}
	return ""
}

// table takes a routing table, and returns its name too unless that is the kernel's own.
func (w *words) table() (number uint32, name string) {
	word := w.value()
	if number, ok := tableNumbers[strings.ToLower(word)]; ok {
		return number, ""
	}
	if isNumber(word) || strings.HasPrefix(word, "0x") {
		return w.asNumber(word, 32), ""
	}
	return routing.NamedTable(word), word
}

// tos takes a DS field. ip reads a number there as hex, with or without 0x.
func (w *words) tos() uint8 {
	word := strings.ToUpper(w.value())
	if tos, ok := tosNumbers[word]; ok {
		return tos
	}
	return uint8(w.asNumber("0x"+strings.TrimPrefix(word, "0X"), 8))
}

func isNumber(word string) bool { return word != "" && strings.Trim(word, "0123456789") == "" }

// join adds words to a text, with spaces between them.
func join(text string, more ...string) string {
	for _, word := range more {
		if text != "" && word != "" {
			text += " "
		}
		text += word
	}
	return text
}
