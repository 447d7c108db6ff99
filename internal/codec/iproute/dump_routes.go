package iproute

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/routing"
)

// A routeReader reads a table of routes. A full BGP table has a million destinations but few
// different ways to them, so it parses what follows a destination only once.
type routeReader struct {
	*reader
	routes []routing.Route
	signs  []routeSigns // of each route
	known  map[string]route

	// The route being gathered: its first line, its destination if that comes first, and its lines.
	start textfile.Line
	dst   netip.Prefix
	parts []textfile.Line
	key   []byte // scratch
}

// maxKnown bounds what a routeReader remembers.
const maxKnown = 1 << 14

// routes leaves out what is no IP route: cached exceptions, MPLS routes, and the copy of a nexthop
// object that ip -d adds.
func (r *reader) routes(lines []textfile.Line, family Family) []routing.Route {
	count := 0
	for _, line := range lines {
		if !strings.HasPrefix(textfile.TrimIndent(line.Text), "nexthop ") {
			count++
		}
	}
	t := routeReader{reader: r, routes: make([]routing.Route, 0, count), signs: make([]routeSigns, 0, count), known: map[string]route{}}
	for _, line := range lines {
		for part := range strings.SplitSeq(line.Text, `\`) {
			t.take(line, strings.TrimSpace(part))
		}
		if r.err != nil {
			return nil
		}
	}
	t.flush()
	t.settle(family)
	return t.routes
}

// take takes a line, or a part of one that ip -oneline wrote.
func (t *routeReader) take(line textfile.Line, part string) {
	switch first, _, _ := strings.Cut(part, " "); strings.ToLower(first) {
	case "", "nh_info":
		return
	case "cache":
		t.parts = t.parts[:0]
		return
	case "nexthop":
		if len(t.parts) == 0 {
			t.check(line, errors.New("a nexthop with no route above it"))
		}
	default:
		t.flush()
		t.start, t.dst = line, plainDestination(first)
	}
	t.parts = append(t.parts, textfile.Line{Number: line.Number, Text: part})
}

// plainDestination returns the prefix that a word spells in the usual way, or the zero prefix.
func plainDestination(word string) netip.Prefix {
	if !strings.Contains(word, "/") {
		if addr, err := netip.ParseAddr(word); err == nil && addr.Zone() == "" {
			return netip.PrefixFrom(addr, addr.BitLen())
		}
	} else if prefix, err := netip.ParsePrefix(word); err == nil && prefix == prefix.Masked() {
		return prefix
	}
	return netip.Prefix{}
}

// flush adds the route that has been gathered.
func (t *routeReader) flush() {
	if len(t.parts) == 0 {
		return
	}
	defer func() { t.parts = t.parts[:0] }()
	text := t.key[:0]
	for _, part := range t.parts {
		text = append(append(text, part.Text...), ' ')
	}
	t.key = text
	way := text[bytes.IndexByte(text, ' '):]
	r, known := t.known[string(way)]
	switch {
	case known && t.dst.IsValid() && t.dst.Addr().Is4() == r.Dst.Addr().Is4():
		r.Dst = t.dst
	case mplsLine.MatchString(t.parts[0].Text):
		t.warn(textfile.Line{Number: t.start.Number, Text: string(text[:len(text)-1])}, "MED does not follow MPLS routes")
		return
	default:
		if r = t.parse(string(text)); t.dst.IsValid() && len(t.known) < maxKnown {
			t.known[string(way)] = r
		}
	}
	if !r.expired {
		t.routes, t.signs = append(t.routes, r.Route), append(t.signs, r.routeSigns)
	}
}

func (t *routeReader) parse(text string) route {
	w := split(text)
	r := w.route()
	if w.err != nil {
		for _, part := range t.parts[1:] { // so that the error names a nexthop's own line
			hops := split(part.Text)
			for hops.accept("nexthop") {
				hops.multipathHop(new(route))
			}
			t.check(part, hops.err)
		}
		t.check(t.start, w.err)
	}
	r.Hops = slices.Clip(r.Hops)
	return r
}

// settle gives each default route its family. ip lists IPv4 before IPv6, and prints a metric with
// every IPv6 route and, since 2015, a preference.
func (t *routeReader) settle(family Family) {
	var printsPref, hasIPv4, hasIPv6 bool
	for i := range t.signs {
		s := &t.signs[i]
		if s.hasPref && s.family == AnyFamily {
			s.family = IPv6
		}
		printsPref = printsPref || s.hasPref
		hasIPv4 = hasIPv4 || s.family == IPv4
		hasIPv6 = hasIPv6 || s.family == IPv6
	}
	amongIPv6 := hasIPv6 && !hasIPv4
	for i, s := range t.signs {
		r, guess := &t.routes[i], family
		if guess == AnyFamily && amongIPv6 && s.hasMetric && !printsPref {
			guess = IPv6
		}
		if s.family != AnyFamily {
			amongIPv6 = s.family == IPv6
		}
		if r.Table == 0 {
			r.Table = routing.TableMain
		}
		if !r.Dst.IsValid() {
			*r = (&route{*r, s}).settle(guess)
		}
	}
}
