package netfilter

import (
	"slices"
	"strings"

	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
)

func lowerNFTRule(text string, family firewall.Family, scratch []firewall.Op) ([]firewall.Op, error) {
	p := nftRule{builder: builder{ops: scratch[:0]}, family: family, rest: nftWords(text)}
	for p.more() {
		p.statement()
	}
	return p.ops, p.err
}

// giveUp ends a rule at words that cannot be followed, since where they end is not known either.
func (p *nftRule) giveUp(words []string) {
	p.add(firewall.Op{Verb: firewall.Unsupported, Name: `nft's "` + strings.Join(words[:min(len(words), 3)], " ") + `"`})
	p.rest = nil
}

var nftVerdicts = map[string]firewall.Verb{
	"accept": firewall.Accept, "drop": firewall.Drop, "return": firewall.Return, "continue": firewall.Continue, "jump": firewall.Jump, "goto": firewall.Goto,
}

func (p *nftRule) verdict() (op firewall.Op, ok bool) {
	if op.Verb, ok = nftVerdicts[p.peek()]; !ok || len(p.rest) > 1 && p.rest[1] == "{" {
		return op, false
	}
	if p.next(); op.Verb == firewall.Jump || op.Verb == firewall.Goto {
		op.Name = strings.Trim(p.next(), `"`)
	}
	return op, true
}

func (p *nftRule) statement() {
	start := p.rest
	if verdict, ok := p.verdict(); ok {
		p.add(verdict)
		return
	}
	switch {
	case p.passive(), p.stateful():
	case p.accept("reject"):
		p.reject()
	case p.accept("notrack"):
		p.add(firewall.Op{Verb: firewall.NoTrack})
	case p.accept("dnat", "snat", "masquerade", "redirect"):
		p.translation(start)
	default:
		p.expression(start)
	}
}

// passive takes a statement that steers no packet.
func (p *nftRule) passive() bool {
	switch {
	case p.accept("comment"):
		p.next()
	case p.accept("counter"):
		for p.accept("name", "packets", "bytes") {
			p.next()
		}
	case p.accept("log"):
		for p.accept("prefix", "level", "group", "snaplen", "queue-threshold", "flags") {
			p.accept("tcp", "ip")
			p.skipValue()
		}
	case p.accept("flow"): // offloaded packets go where the first ones went
		p.next()
		p.next()
	default:
		return false
	}
	return true
}

// stateful takes a statement whose answer depends on earlier packets.
func (p *nftRule) stateful() bool {
	name, start := p.peek(), p.rest
	switch {
	case p.accept("limit", "quota"):
		p.accept("rate", "name", "until")
		p.accept("over")
		p.next()
		for p.accept("burst") && p.next() != "" || strings.Contains(p.peek(), "bytes") && p.next() != "" || p.accept("packets") {
			continue
		}
	case name == "ct" && len(p.rest) > 1 && p.rest[1] == "count":
		p.rest, name = p.rest[2:], "ct count"
		p.accept("over")
		p.next()
	case p.accept("add", "update", "delete", "meter"):
		for p.more() && p.peek() != "{" {
			p.next()
		}
		p.skipValue()
		if !slices.ContainsFunc(start[:len(start)-len(p.rest)], func(word string) bool { return word == "limit" || word == "count" || word == "quota" }) {
			return true
		}
		name = "a meter"
	default:
		return false
	}
	p.add(firewall.Op{Verb: firewall.Stateful, Name: name, Usually: !slices.Contains(start[:len(start)-len(p.rest)], "over")})
	return true
}

func (p *nftRule) reject() {
	if p.accept("with") {
		switch p.next() {
		case "tcp":
			p.require(flow.IPProto, flow.ProtoTCP)
		case "icmp":
			p.require(flow.EthType, flow.EthIPv4)
		case "icmpv6":
			p.require(flow.EthType, flow.EthIPv6)
		}
		p.accept("type")
		p.next()
	}
	p.add(firewall.Op{Verb: firewall.Reject})
}

func (p *nftRule) translation(start []string) {
	op := newNAT(map[string]firewall.Verb{
		"dnat": firewall.DNAT, "snat": firewall.SNAT, "masquerade": firewall.Masquerade, "redirect": firewall.Redirect,
	}[start[0]])
	if op.IPv6 = p.family == firewall.IPv6; p.accept("ip", "ip6") {
		op.IPv6 = start[1] == "ip6"
		p.require(flow.EthType, either[uint64](op.IPv6, flow.EthIPv6, flow.EthIPv4))
	}
	for p.accept("addr", ".", "port", "interval", "prefix") {
		op.Prefix = op.Prefix || start[len(start)-len(p.rest)-1] == "prefix"
	}
	if p.accept("to") && !p.destination(&op) {
		p.giveUp(start)
		return
	}
	for p.accept("random", "fully-random", "persistent", ",", "netmap") {
		continue
	}
	p.add(op)
}

// destination takes what NAT translates to, and reports whether that can be followed.
func (p *nftRule) destination(op *firewall.Op) bool {
	portOnly := p.accept(":") || len(p.rest) > 1 && p.peek()[0] == ':' && selectors[p.peek()[1:]+" "+p.rest[1]].of != nil
	if portOnly && p.more() {
		p.rest = slices.Concat([]string{strings.TrimPrefix(p.rest[0], ":")}, p.rest[1:])
	}
	parts := p.concatenation()
	if parts == nil {
		word := p.next()
		if portOnly = portOnly || op.Verb == firewall.Redirect || op.Verb == firewall.Masquerade; portOnly {
			word = ":" + strings.TrimPrefix(word, ":")
		}
		if strings.HasPrefix(word, "[") && strings.HasSuffix(word, "]") || strings.Count(word, ":") > 1 {
			op.IPv6 = true
		}
		p.natTarget(op, word)
		return true
	}
	if opaque(parts) != "" || !p.accept("map") || portOnly {
		return false
	}
	data := []valueType{addresses(op.IPv6)}
	if at := slices.Index(p.rest, ":"); p.peek() == "{" && at >= 0 && at+2 < len(p.rest) && p.rest[at+2] == "." {
		data = append(data, ports)
	}
	if p.lookup(op, parts, data); strings.HasPrefix(p.peek(), ":") {
		p.natTarget(op, p.next())
	}
	return true
}

// expression takes a test, a verdict map or an assignment.
func (p *nftRule) expression(start []string) {
	parts := p.concatenation()
	switch name := opaque(parts); {
	case parts == nil:
		p.giveUp(start)
	case name != "" && p.accept("set"): // none of these steers a packet
		p.accept("rt")
		p.skipValue()
	case name != "" && p.peek() != "vmap" && p.peek() != "&":
		p.accept("==", "!=", "<", ">", "<=", ">=")
		p.skipValue()
		p.add(firewall.Op{Verb: firewall.Unreadable, Name: `nft's "` + name + `"`})
	case name != "" || slices.Contains([]string{"|", "^", "<<", ">>", "map"}, p.peek()):
		p.giveUp(start)
	case p.accept("vmap"):
		op := firewall.Op{Verb: firewall.VerdictMap}
		p.lookup(&op, parts, nil)
		p.add(op)
	case p.accept("set"):
		if !p.assignment(parts[0]) {
			p.giveUp(start)
		}
	default:
		p.comparison(parts)
	}
}

// assignment takes what follows "set", and reports whether that can be followed.
func (p *nftRule) assignment(target selector) bool {
	if target.key.Input != firewall.Header || target.key.Field == flow.VLANTCI {
		return false
	}
	op := firewall.Op{Verb: firewall.Assign, Target: target.key, Data: []firewall.Range{{}}}
	parts := p.concatenation()
	switch {
	case parts == nil:
		op.Data[0] = p.bits(target.of)
	case opaque(parts) != "":
		return false
	case p.accept("map"):
		p.lookup(&op, parts, []valueType{target.of})
	case parts[0].key.Input == firewall.Random && parts[0].key.Modulus <= maxRandomValues:
		op.Keys = []firewall.Key{parts[0].key}
		for n := range parts[0].key.Modulus {
			value := []firewall.Range{firewall.Exactly(n + parts[0].key.Offset)}
			op.Elements = append(op.Elements, firewall.Element{Ranges: value, Data: value})
		}
	case len(parts) > 1 || parts[0].key.Input != firewall.Header || parts[0].key.Field.Span().Bits != target.key.Field.Span().Bits || target.key.Field.Span().Bits > 64:
		return false
	default:
		p.arithmetic(&op, parts[0].key)
	}
	p.add(op)
	return !slices.Contains([]string{"<<", ">>", "|", "&", "^"}, p.peek())
}

// maxRandomValues is the most values that a random number may have if it is assigned.
const maxRandomValues = 256

// arithmetic takes the constants that are combined with a field.
func (p *nftRule) arithmetic(op *firewall.Op, source firewall.Key) {
	take, xor := ^source.Ignored.Lo, uint64(0)
	for len(p.rest) > 1 && p.rest[1][0] >= '0' && p.rest[1][0] <= '9' && slices.Contains([]string{"&", "and", "|", "or", "^", "xor"}, p.peek()) {
		operator, n := p.next(), p.number(numbers, p.next())
		switch operator {
		case "&", "and":
			take, xor = take&n, xor&n
		case "|", "or":
			take, xor = take&^n, xor|n
		default:
			xor ^= n
		}
	}
	if op.Data[0] = firewall.Exactly(xor); source.Field == op.Target.Field {
		op.Keep = take
	} else {
		op.Source, op.Take = firewall.Key{Field: source.Field}, take
	}
}
