package ofctl

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
)

// defaultTTL is that of a packet that gives none, for IP and MPLS alike.
const defaultTTL = 64

// A Packet is what the PACKET syntax describes.
type Packet struct {
	// Header has TTL 64 unless another was given. Its input port is not set.
	Header flow.Header
	// InPort is the input port as it was written, without quotes, or "" if there is none.
	InPort string
	// Given holds the fields that were written, with their masks, apart from the input port.
	Given flow.Match
}

// ParsePacket reads one packet: fields without masks, or a frame in hex after an optional in_port.
func ParsePacket(text string) (Packet, error) { return parsePacket(text, false) }

// ParsePackets is ParsePacket for a set of packets, so it allows masks and prefixes.
func ParsePackets(text string) (Packet, error) { return parsePacket(text, true) }

func parsePacket(text string, set bool) (Packet, error) {
	var p parser
	var packet Packet
	m := matchBuilder{track: true}
	fields, hexFrame := cutFrame(text)
	if hexFrame != "" {
		p.frame(&m, hexFrame)
	}
	for t := (token{}); p.next(&fields, &t) && p.err == nil; {
		p.packetField(&packet, &m, &t)
	}
	for _, g := range m.given {
		p.checkGiven(g, &m, set)
	}
	for _, f := range m.Opaque {
		// ofproto/trace prints these for any packet from a tunnel, so they turn up in pasted packets.
		if f.Text != "0" && f.Name != "tun_ttl" && f.Name != "tun_tos" {
			p.fail("MED cannot follow the field %s", f.Name)
		}
	}
	if p.err != nil {
		return Packet{}, fmt.Errorf("packet %s: %w", quote(text), p.err)
	}
	packet.Given.Terms = m.Terms
	packet.Header = defaults(packet.Given)
	for _, t := range m.Terms {
		packet.Header[t.Word] = packet.Header[t.Word]&^t.Mask | t.Value
	}
	return packet, nil
}

// defaults returns the values of the fields that a packet like m leaves out.
func defaults(m flow.Match) (h flow.Header) {
	for _, ttl := range []flow.Field{flow.IPTTL, flow.MPLSTTL} {
		if ttl.Info().Needs.MetBy(m.Typed()) {
			h.Set(ttl, flow.Uint(defaultTTL))
		}
	}
	return h
}

func (p *parser) packetField(packet *Packet, m *matchBuilder, t *token) {
	key := strings.ToLower(t.key)
	if t.text[len(t.key):] != "" && t.text[len(t.key)] == '(' && slices.Contains(datapathKeys, key) {
		p.fail("this is a datapath flow; write fields such as in_port=1,tcp,nw_dst=192.0.2.9")
	}
	switch f, _ := lookUpField(key); {
	case f == flow.InPort || f == flow.InPort16:
		if packet.InPort = p.unquote(t.value); packet.InPort == "" {
			p.fail("in_port: a port is missing")
		}
	case ruleKeys.index(key) >= 0:
		p.fail("%s belongs to a rule, not to a packet", key)
	default:
		before := m.Clone()
		p.matchField(m, t)
		if !before.Overlaps(m.Match) {
			p.fail("%s contradicts what stands before it", quote(t.text))
		}
	}
}

var datapathKeys = []string{"eth", "eth_type", "ipv4", "ipv6", "recirc_id"}

// checkGiven refuses a field that the packet cannot have, or a mask where one packet is meant.
func (p *parser) checkGiven(g givenField, m *matchBuilder, set bool) {
	info := g.field.Info()
	typed := m.Typed()
	// ovs-ofctl takes nw_src, nw_dst and nw_proto for their ARP counterparts.
	arp := flow.IsARP.MetBy(typed) && slices.Contains([]flow.Field{flow.IPSrc, flow.IPDst, flow.IPProto}, g.field)
	switch partial := g.mask != whole(g.field); {
	case info.Needs == flow.IsIPv4 && flow.IsIPv6.MetBy(typed):
		p.fail("%s is for IPv4, and this packet is IPv6; use ipv6_src or ipv6_dst", g.name)
	case !arp && !exists(g.field, typed):
		p.fail("%s needs a protocol: add %s", g.name, g.remedy())
	case partial && !set && info.Format != flow.Flags && info.Format != flow.Fragment:
		p.fail("%s has a mask, but one packet has one value: try %s=%s", g.name, g.name, FormatValue(g.field, g.value, whole(g.field)))
	}
}

// cutFrame splits off the hex digits that end text, if it ends in a frame. Spaces may stand between them.
func cutFrame(text string) (fields, hexFrame string) {
	const shortest = 8 // digits; fewer are more likely a mistyped field
	parts := strings.FieldsFunc(text, func(r rune) bool { return r < 0x80 && classes[r]&separator != 0 })
	first := len(parts)
	for first > 0 && strings.Trim(strings.TrimPrefix(parts[first-1], "0x"), "0123456789abcdefABCDEF:") == "" {
		first--
	}
	hexFrame = strings.NewReplacer("0x", "", ":", "").Replace(strings.Join(parts[first:], ""))
	if len(hexFrame) < shortest {
		return text, ""
	}
	return strings.Join(parts[:first], " "), hexFrame
}

// frame gives m every field of a frame.
func (p *parser) frame(m *matchBuilder, hexFrame string) {
	raw, err := hex.DecodeString(hexFrame)
	if err != nil {
		p.check(errors.New("the frame has an odd number of hex digits"))
		return
	}
	h, err := frame.Parse(raw)
	p.check(err)
	for word := range flow.TunnelWord {
		m.Terms = append(m.Terms, flow.Term{Word: word, Value: h[word], Mask: ^uint64(0)})
	}
	m.Normalize()
}

// FormatPacket prints h as ParsePacket reads it, without the fields that h has no place for or that
// hold their default. The input port is inPort, if that is not "", whatever h holds.
func FormatPacket(h *flow.Header, inPort string) string {
	var all, shown flow.Match
	for word, value := range h {
		all.Terms = append(all.Terms, flow.Term{Word: word, Value: value, Mask: ^uint64(0)})
	}
	usual, typed := defaults(all), all.Typed()
	for _, entry := range printOrder {
		if f := entry.field; f != flow.NoField && f != flow.InPort && h.Get(f) != usual.Get(f) && exists(f, typed) {
			shown.Set(f, h.Get(f), whole(f))
		}
	}
	var b []byte
	if inPort != "" {
		b = append(b, ",in_port="+quoteName(inPort)...)
	}
	b = appendFields(b, shown, typed)
	if len(b) == 0 {
		return "eth"
	}
	return strings.Replace(string(b[1:]), ",dl_vlan_pcp=0", "", 1)
}

// quoteName quotes a name that would not be one token's value.
func quoteName(name string) string {
	if strings.ContainsAny(name, ", \t\r\n()\"\\") {
		return strconv.Quote(name)
	}
	return name
}
