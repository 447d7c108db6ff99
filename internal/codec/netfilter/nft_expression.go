package netfilter

import (
	"slices"
	"strings"

	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
)

// An nftRule is a rule being lowered.
type nftRule struct {
	builder
	family firewall.Family
	rest   []string
}

func (p *nftRule) more() bool { return len(p.rest) > 0 && p.err == nil }

func (p *nftRule) peek() string {
	if !p.more() {
		return ""
	}
	return p.rest[0]
}

func (p *nftRule) next() string {
	word := p.peek()
	if word == "" {
		p.failf("the rule ends where a value should follow")
		return ""
	}
	p.rest = p.rest[1:]
	return word
}

func (p *nftRule) accept(words ...string) bool {
	found := p.more() && slices.Contains(words, p.rest[0])
	if found {
		p.rest = p.rest[1:]
	}
	return found
}

func (p *nftRule) expect(word string) {
	if !p.accept(word) {
		p.failf("expected %q, found %.60q", word, p.peek())
	}
}

// skipValue passes over a word, a list with commas, or all that is between braces.
func (p *nftRule) skipValue() {
	for depth := 0; p.more(); {
		word := p.next()
		if depth += either(word == "{", 1, either(word == "}", -1, 0)); depth <= 0 && !p.accept(",", ".") {
			return
		}
	}
}

// A selector is an expression that reads the packet.
type selector struct {
	name string
	key  firewall.Key
	// of is nil if the expression is known, and cannot be followed.
	of valueType
	// needs is the Ethernet type, and protocol the IP protocol, that a packet must have.
	needs, protocol uint64
	// flags says that a value without an operator means any of its bits.
	flags bool
}

func headerField(f flow.Field, of valueType, needs, protocol uint64) selector {
	return selector{key: firewall.Key{Field: f}, of: of, needs: needs, protocol: protocol}
}

func input(from firewall.Operand, of valueType) selector {
	return selector{key: firewall.Key{Input: from}, of: of}
}

func original(f flow.Field, of valueType, needs uint64) selector {
	return selector{key: firewall.Key{Input: firewall.Original, Field: f}, of: of, needs: needs}
}

var selectors = map[string]selector{
	"ip saddr": headerField(flow.IPSrc, addresses(false), flow.EthIPv4, 0), "ip daddr": headerField(flow.IPDst, addresses(false), flow.EthIPv4, 0),
	"ip protocol": headerField(flow.IPProto, protocols, flow.EthIPv4, 0), "ip ttl": headerField(flow.IPTTL, octets, flow.EthIPv4, 0),
	"ip dscp": headerField(flow.IPDSCP, dscps, flow.EthIPv4, 0), "ip ecn": headerField(flow.IPECN, ecns, flow.EthIPv4, 0),
	"ip6 saddr": headerField(flow.IPv6Src, addresses(true), flow.EthIPv6, 0), "ip6 daddr": headerField(flow.IPv6Dst, addresses(true), flow.EthIPv6, 0),
	"ip6 nexthdr": headerField(flow.IPProto, protocols, flow.EthIPv6, 0), "ip6 hoplimit": headerField(flow.IPTTL, octets, flow.EthIPv6, 0),
	"ip6 dscp": headerField(flow.IPDSCP, dscps, flow.EthIPv6, 0), "ip6 ecn": headerField(flow.IPECN, ecns, flow.EthIPv6, 0),
	"ip6 flowlabel": headerField(flow.IPv6Label, numbers, flow.EthIPv6, 0),

	"tcp sport": headerField(flow.TCPSrc, ports, 0, flow.ProtoTCP), "tcp dport": headerField(flow.TCPDst, ports, 0, flow.ProtoTCP),
	"udp sport": headerField(flow.TCPSrc, ports, 0, flow.ProtoUDP), "udp dport": headerField(flow.TCPDst, ports, 0, flow.ProtoUDP),
	"sctp sport": headerField(flow.TCPSrc, ports, 0, flow.ProtoSCTP), "sctp dport": headerField(flow.TCPDst, ports, 0, flow.ProtoSCTP),
	"th sport": headerField(flow.TCPSrc, ports, 0, 0), "th dport": headerField(flow.TCPDst, ports, 0, 0),
	"tcp flags": {key: firewall.Key{Field: flow.TCPFlags}, of: tcpFlags, protocol: flow.ProtoTCP, flags: true},
	"icmp type": headerField(flow.ICMPType, icmpTypes, flow.EthIPv4, flow.ProtoICMP), "icmp code": headerField(flow.ICMPCode, icmpCodes, flow.EthIPv4, flow.ProtoICMP),
	"icmpv6 type": headerField(flow.ICMPType, icmpv6Types, flow.EthIPv6, flow.ProtoICMPv6),
	"icmpv6 code": headerField(flow.ICMPCode, icmpv6Codes, flow.EthIPv6, flow.ProtoICMPv6),

	"ether saddr": headerField(flow.EthSrc, macs, 0, 0), "ether daddr": headerField(flow.EthDst, macs, 0, 0), "ether type": headerField(flow.EthType, etherTypes, 0, 0),
	"vlan id":       {key: masked(firewall.Key{Field: flow.VLANTCI}, 0xfff), of: numbers},
	"arp operation": headerField(flow.ARPOp, arpOperations, flow.EthARP, 0),
	"arp saddr ip":  headerField(flow.ARPSPA, addresses(false), flow.EthARP, 0), "arp daddr ip": headerField(flow.ARPTPA, addresses(false), flow.EthARP, 0),
	"arp saddr ether": headerField(flow.ARPSHA, macs, flow.EthARP, 0), "arp daddr ether": headerField(flow.ARPTHA, macs, flow.EthARP, 0),

	"meta l4proto": headerField(flow.IPProto, protocols, 0, 0), "meta mark": headerField(flow.PktMark, numbers, 0, 0),
	"meta nfproto": headerField(flow.EthType, etherTypes, 0, 0), "meta protocol": headerField(flow.EthType, etherTypes, 0, 0),
	"meta iif": input(firewall.InName, interfaces), "meta iifname": input(firewall.InName, interfaces),
	"meta oif": input(firewall.OutName, interfaces), "meta oifname": input(firewall.OutName, interfaces),
	"meta ibrname": input(firewall.BridgeName, interfaces), "meta obrname": input(firewall.BridgeName, interfaces),
	"meta pkttype": input(firewall.PacketType, packetTypes),

	"ct state":     {key: firewall.Key{Input: firewall.State}, of: states, flags: true},
	"ct status":    {key: firewall.Key{Input: firewall.Status}, of: statuses, flags: true},
	"ct direction": input(firewall.Direction, directions), "ct mark": headerField(flow.CTMark, numbers, 0, 0), "ct zone": headerField(flow.CTZone, numbers, 0, 0),
	"ct original ip saddr": original(flow.IPSrc, addresses(false), flow.EthIPv4), "ct original ip daddr": original(flow.IPDst, addresses(false), flow.EthIPv4),
	"ct original ip6 saddr": original(flow.IPv6Src, addresses(true), flow.EthIPv6), "ct original ip6 daddr": original(flow.IPv6Dst, addresses(true), flow.EthIPv6),
	"ct original proto-src": original(flow.TCPSrc, ports, 0), "ct original proto-dst": original(flow.TCPDst, ports, 0),
	"ct protocol": original(flow.IPProto, protocols, 0), "ct original protocol": original(flow.IPProto, protocols, 0),

	"meta skuid": {}, "meta skgid": {}, "meta length": {}, "meta iiftype": {}, "meta oiftype": {}, "meta iifgroup": {}, "meta oifgroup": {},
	"meta iifkind": {}, "meta oifkind": {}, "meta cgroup": {}, "meta cpu": {}, "meta priority": {}, "meta nftrace": {}, "meta secmark": {},
	"meta ipsec": {}, "meta hour": {}, "meta day": {}, "meta time": {}, "ct helper": {}, "ct label": {}, "ct event": {}, "ct secmark": {},
	"ct timeout": {}, "ct expectation": {}, "ip length": {needs: flow.EthIPv4}, "ip frag-off": {needs: flow.EthIPv4}, "ip6 length": {needs: flow.EthIPv6},
	"udp length": {protocol: flow.ProtoUDP}, "udp checksum": {protocol: flow.ProtoUDP}, "tcp option maxseg size": {protocol: flow.ProtoTCP},
}

// selector takes an expression that reads the packet, if one comes next.
func (p *nftRule) selector() (s selector, ok bool) {
	switch p.peek() {
	case "fib":
		return p.fib(), true
	case "numgen", "jhash", "symhash":
		return p.random(), true
	}
	for n := min(4, len(p.rest)); n > 0; n-- {
		name := strings.Join(p.rest[:n], " ")
		if s, ok = selectors[either(n == 1, "meta ", "")+name]; ok {
			s.name, p.rest = name, p.rest[n:]
			return s, true
		}
	}
	return s, false
}

func (p *nftRule) fib() selector {
	s := selector{name: p.next()}
	for ok := true; ok && p.more(); ok = p.accept(".") {
		switch p.next() {
		case "daddr":
			s.key.Side = firewall.Dst
		case "mark":
			s.key.Marked = true
		case "iif":
			s.key.Via = firewall.InName
		case "oif":
			s.key.Via = firewall.OutName
		}
	}
	if s.key.Input, s.of = firewall.RouteOut, outInterfaces; p.next() == "type" {
		s.key.Input, s.of = firewall.AddressType, addressTypes
	}
	return s
}

func (p *nftRule) random() selector {
	s := selector{name: p.next(), of: numbers, key: firewall.Key{Input: firewall.Random}}
	for p.more() && !p.accept("mod") {
		if slices.Contains([]string{"numgen", "jhash", "symhash"}, p.peek()) {
			p.failf("%s is within %s", p.peek(), s.name)
		} else if hashed, ok := p.selector(); ok {
			p.prerequisites(hashed)
		} else {
			p.next()
		}
	}
	if s.key.Modulus = p.number(numbers, p.next()); s.key.Modulus == 0 {
		p.failf("%s needs a modulus above 0", s.name)
	}
	if p.accept("seed") {
		p.next()
	}
	if p.accept("offset") {
		s.key.Offset = p.number(numbers, p.next())
	}
	return s
}

// prerequisites adds the tests that nft adds before an expression, and does not print.
func (p *nftRule) prerequisites(s selector) {
	if s.needs != 0 {
		p.require(flow.EthType, s.needs)
	} else if ip := s.protocol != 0 || s.key.Field == flow.IPProto || s.key.Field == flow.TCPSrc || s.key.Field == flow.TCPDst; ip && p.family&firewall.Inet == 0 {
		p.test(firewall.Key{Field: flow.EthType}, false, firewall.Exactly(flow.EthIPv4), firewall.Exactly(flow.EthIPv6))
	}
	if s.protocol != 0 {
		p.require(flow.IPProto, s.protocol)
	}
	if s.key.Field == flow.VLANTCI {
		p.test(masked(firewall.Key{Field: flow.VLANTCI}, flow.VLANPresent), false, firewall.Exactly(flow.VLANPresent))
	}
}

// concatenation takes selectors with dots between them, each perhaps with a mask.
func (p *nftRule) concatenation() (parts []selector) {
	for {
		s, ok := p.selector()
		if !ok {
			return nil
		}
		p.prerequisites(s)
		if s.of != nil && p.accept("&", "and") {
			mask := p.operand(s.of)
			s.key.Ignored, s.flags = s.key.Ignored.Or(flow.Ones(128).AndNot(mask.First)), false
		}
		if parts = append(parts, s); !p.accept(".") {
			return parts
		}
	}
}

// operand takes a value, or flags in parentheses.
func (p *nftRule) operand(of valueType) firewall.Range {
	if !p.accept("(") {
		return p.value(of, p.next())
	}
	r := p.union(of, p.value(of, p.next()))
	p.expect(")")
	return r
}

// bits takes a value, or flags that are joined by "|".
func (p *nftRule) bits(of valueType) firewall.Range { return p.union(of, p.operand(of)) }

func (p *nftRule) union(of valueType, r firewall.Range) firewall.Range {
	for p.accept("|") {
		r.First = r.First.Or(p.value(of, p.next()).First)
		r.Last = r.First
	}
	return r
}

// flagList takes flags that are joined by commas.
func (p *nftRule) flagList(of valueType) uint64 {
	bits := p.bits(of).First.Lo
	for p.accept(",") {
		bits |= p.bits(of).First.Lo
	}
	return bits
}

func (p *nftRule) tuple(types []valueType) []firewall.Range {
	ranges := make([]firewall.Range, len(types))
	for i, of := range types {
		if i > 0 {
			p.expect(".")
		}
		ranges[i] = p.bits(of)
	}
	return ranges
}

// appendElement takes an element of a set or map. "*" has no ranges, and stands for all other keys.
func (p *nftRule) appendElement(elements []firewall.Element, keys, data []valueType) []firewall.Element {
	var e firewall.Element
	if !p.accept("*") {
		e.Ranges = p.tuple(keys)
	}
	attributes := func() {
		for p.more() && !slices.Contains([]string{":", ",", "}"}, p.peek()) && (p.accept("counter") || p.accept("timeout", "comment") && p.next() != "") {
			continue
		}
	}
	if attributes(); p.accept(":") {
		if data != nil {
			e.Data = p.tuple(data)
		} else if verdict, ok := p.verdict(); ok {
			e.Verdict = &verdict
		} else {
			p.failf("expected a verdict, found %.60q", p.peek())
		}
	}
	if attributes(); p.accept("limit", "ct", "quota", "last") { // the state of a meter
		for p.more() && p.peek() != "," && p.peek() != "}" {
			p.next()
		}
	}
	return append(elements, e)
}

// lookup takes "@name" or elements in braces, for an op that looks parts up.
func (p *nftRule) lookup(op *firewall.Op, parts []selector, data []valueType) {
	types := make([]valueType, len(parts))
	for i, part := range parts {
		op.Keys, types[i] = append(op.Keys, part.key), part.of
	}
	if name, ok := strings.CutPrefix(p.peek(), "@"); ok {
		op.Set = name
		p.next()
		return
	}
	if !p.accept("{") {
		op.Elements = []firewall.Element{{Ranges: p.tuple(types)}}
		return
	}
	for p.more() && p.peek() != "}" {
		if op.Elements = p.appendElement(op.Elements, types, data); !p.accept(",") {
			break
		}
	}
	p.expect("}")
}

// opaque returns the name of the first part that cannot be followed, or "".
func opaque(parts []selector) string {
	for _, part := range parts {
		if part.of == nil {
			return part.name
		}
	}
	return ""
}

// comparison takes what follows the selectors of a test.
func (p *nftRule) comparison(parts []selector) {
	operator := ""
	if slices.Contains([]string{"==", "eq", "!=", "ne", "!", "<", "lt", ">", "gt", "<=", "le", ">=", "ge"}, p.peek()) {
		operator = p.next()
	}
	s, not, before := parts[0], operator == "!=" || operator == "ne", len(p.ops)
	single := len(parts) == 1 && p.peek() != "{" && !strings.HasPrefix(p.peek(), "@")
	switch {
	case single && s.key.Input == firewall.RouteOut && p.accept("exists"):
		p.test(s.key, !not, firewall.Range{})
	case single && s.flags:
		bits := p.flagList(s.of)
		switch {
		case p.accept("/"):
			p.test(masked(s.key, p.flagList(s.of)), not, firewall.Exactly(bits))
		case operator == "" || operator == "!":
			p.test(masked(s.key, bits), operator == "", firewall.Exactly(0))
		default:
			p.test(s.key, not, firewall.Exactly(bits))
		}
	case single && slices.Contains([]string{"<", "lt", ">=", "ge"}, operator):
		from := []firewall.Range{{First: p.bits(s.of).First, Last: firewall.Any.Last}}
		p.add(firewall.Op{Keys: []firewall.Key{s.key}, Not: operator == "<" || operator == "lt", Elements: []firewall.Element{{Ranges: from}}})
	case single && slices.Contains([]string{">", "gt", "<=", "le"}, operator):
		p.test(s.key, operator == ">" || operator == "gt", firewall.Range{Last: p.bits(s.of).First})
	default:
		op := firewall.Op{Not: not}
		p.lookup(&op, parts, nil)
		p.add(op)
	}
	if len(p.ops) > before && p.ops[before].Verb == firewall.Unreadable { // it stands for the test
		p.ops = p.ops[:before+1]
	}
}
