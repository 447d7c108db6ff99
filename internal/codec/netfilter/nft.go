package netfilter

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/firewall"
)

var nftFamilies = map[string]firewall.Family{
	"ip": firewall.IPv4, "ip6": firewall.IPv6, "inet": firewall.Inet, "bridge": firewall.Bridge, "netdev": firewall.Netdev, "arp": firewall.ARP,
}

var nftHooks = map[string]firewall.Hook{
	"ingress": firewall.Ingress, "prerouting": firewall.Prerouting, "input": firewall.Input, "forward": firewall.Forward,
	"output": firewall.Output, "postrouting": firewall.Postrouting, "egress": firewall.Egress,
}

var (
	nftPriorities    = map[string]int{"raw": -300, "mangle": -150, "dstnat": -100, "filter": 0, "security": 50, "srcnat": 100}
	bridgePriorities = map[string]int{"dstnat": -300, "filter": -200, "out": 100, "srcnat": 300}

	// nftNoise is what changes in a listing while the rules stay the same.
	nftNoise = regexp.MustCompile(`(counter) packets \d+ bytes \d+| expires \d\w*| used \d+ \w*bytes`)
	// nft prints a match of iptables-nft that it cannot translate as a comment, within the rule.
	hiddenMatch = regexp.MustCompile(`^# ?(xt_|.*counter packets \d)`)
)

func familyOf(table string) firewall.Family {
	family, _ := cutWord(table)
	return nftFamilies[family]
}

// An nftReader reads the blocks of nft list ruleset.
type nftReader struct {
	*reader
	table, block int // places in sections, or -1
	statement    strings.Builder
	start        textfile.Line
	braces       int // open within the statement
}

func (r *nftReader) read(lines []textfile.Line) {
	r.table, r.block = -1, -1
	for _, line := range lines {
		if r.scan(line); r.err != nil {
			return
		}
	}
	if r.table >= 0 {
		r.failf(lines[len(lines)-1], "the dump is cut short: table %s is not closed", r.sections[r.table].Table)
	}
}

func (r *nftReader) scan(line textfile.Line) {
	text, quoted := strings.TrimSpace(line.Text), false
	for i := 0; i < len(text) && r.err == nil; i++ {
		if r.statement.Len() == 0 {
			r.start = line
		}
		switch c := text[i]; {
		case c == '"' || quoted:
			quoted = quoted != (c == '"')
			r.statement.WriteByte(c)
		case c == '#':
			if hiddenMatch.MatchString(text[i:]) {
				r.statement.WriteString("xt match")
			}
			i = len(text)
		case c == '{' && r.block < 0:
			r.open()
		case c == '}' && r.braces == 0:
			r.end()
			r.close(line)
		case c == ';' && r.braces == 0:
			r.end()
		default:
			r.braces += either(c == '{', 1, either(c == '}', -1, 0))
			r.statement.WriteByte(c)
		}
	}
	if quoted {
		r.failf(line, "a quote is not closed")
	} else if r.braces > 0 {
		r.statement.WriteByte(' ')
	} else {
		r.end()
	}
}

func (r *nftReader) take() string {
	text := strings.TrimSpace(r.statement.String())
	r.statement.Reset()
	return text
}

func (r *nftReader) open() {
	words := strings.Fields(r.take())
	switch {
	case r.table >= 0 && len(words) >= 2:
		last := len(words) - 1
		id := firewall.ID{Table: r.sections[r.table].Table, Kind: strings.Join(words[:last], " "), Name: strings.Trim(words[last], `"`)}
		r.block = r.addSection(r.start, firewall.Section{ID: id})
	case r.table < 0 && len(words) == 2 && words[0] == "table":
		r.table = r.addSection(r.start, firewall.Section{ID: firewall.ID{Table: "ip " + words[1], Kind: firewall.KindTable}})
	case r.table < 0 && len(words) == 3 && words[0] == "table" && nftFamilies[words[1]] != 0:
		r.table = r.addSection(r.start, firewall.Section{ID: firewall.ID{Table: words[1] + " " + words[2], Kind: firewall.KindTable}})
	default:
		r.failf(r.start, `%.60q does not begin a block, as "table inet filter {" or "chain input {" does`, strings.Join(words, " "))
	}
}

func (r *nftReader) close(line textfile.Line) {
	switch {
	case r.block >= 0:
		r.block = -1
	case r.table >= 0:
		r.table = -1
	default:
		r.failf(line, `a "}" closes nothing`)
	}
}

// end files a statement.
func (r *nftReader) end() {
	text := denoise(r.take())
	word, rest := cutWord(text)
	at := either(r.block >= 0, r.block, r.table)
	switch {
	case text == "" || text == "flush ruleset":
	case at < 0 || strings.Contains(text, "$") && !strings.Contains(text, `"`):
		r.failf(r.start, `%.60q is not part of a listing: load the file, and run "nft list ruleset"`, text)
	case word == "elements":
		for _, element := range splitElements(strings.TrimPrefix(rest, "=")) {
			r.addLine(at, r.start, element)
		}
	case r.sections[at].Kind == firewall.KindChain && !slices.Contains([]string{"type", "policy", "comment", "devices", "flags"}, word):
		r.addLine(at, r.start, text)
	case word != "packets":
		r.sections[at].Header = strings.TrimSpace(r.sections[at].Header + " " + text + ";")
	}
}

func denoise(text string) string {
	if strings.Contains(text, " packets ") || strings.Contains(text, " expires ") || strings.Contains(text, " used ") {
		return nftNoise.ReplaceAllString(text, "$1")
	}
	return text
}

// splitElements divides "{ a, b }" at the commas outside quotes.
func splitElements(text string) (elements []string) {
	text = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(text), "{"), "}") + ","
	start, quoted := 0, false
	for i := range len(text) {
		if quoted = quoted != (text[i] == '"'); text[i] == ',' && !quoted {
			if element := strings.TrimSpace(text[start:i]); element != "" {
				elements = append(elements, element)
			}
			start = i + 1
		}
	}
	return elements
}

// nftWords splits a statement into words, quoted strings and signs.
func nftWords(text string) (words []string) {
	const signs = "{},()|&^;"
	for i := 0; i < len(text); {
		end := i + 1
		switch c := text[i]; {
		case c == ' ' || c == '\t':
			i++
			continue
		case c == '"':
			end = min(len(text), i+2+strings.IndexByte(text[i+1:]+`"`, '"'))
		case strings.IndexByte(signs, c) < 0:
			for end < len(text) && strings.IndexByte(signs+" \t\"", text[end]) < 0 {
				end++
			}
		}
		words, i = append(words, text[i:end]), end
	}
	return words
}

// declaration returns the words after one of a header's keywords, or nil.
func declaration(header, keyword string) []string {
	for statement := range strings.SplitSeq(header, ";") {
		if word, rest := cutWord(strings.TrimSpace(statement)); word == keyword {
			return nftWords(rest)
		}
	}
	return nil
}

// Dormant reports whether a section is a table of nft whose chains are switched off.
func Dormant(s *firewall.Section) bool {
	return s.Kind == firewall.KindTable && slices.Contains(declaration(s.Header, "flags"), "dormant")
}

func nftChain(s *firewall.Section) (*firewall.Chain, error) {
	c := &firewall.Chain{Family: familyOf(s.Table), Drops: slices.Contains(declaration(s.Header, "policy"), "drop")}
	words := declaration(s.Header, "type")
	if len(words) == 0 {
		return c, nil
	}
	c.Hook, c.NAT, c.Reroutes = nftHooks[wordAfter(words, "hook")], words[0] == "nat", words[0] == "route"
	at := slices.Index(words, "priority")
	if c.Hook == firewall.NoHook || at < 3 || at == len(words)-1 {
		return c, errors.New(`expected "type TYPE hook HOOK priority PRIORITY"`)
	}
	for _, word := range slices.Concat(words[3:at], declaration(s.Header, "devices")) {
		if !slices.Contains([]string{"device", "devices", "=", "{", ",", "}"}, word) {
			c.Devices = append(c.Devices, strings.Trim(word, `"`))
		}
	}
	priority := words[at+1:]
	base, isNamed := either(c.Family == firewall.Bridge, bridgePriorities, nftPriorities)[priority[0]]
	if isNamed {
		priority = priority[1:]
	}
	offset, err := strconv.Atoi(cmp.Or(strings.Join(priority, ""), "0"))
	if c.Priority = base + offset; err != nil {
		return c, fmt.Errorf("%.60q is not a priority", strings.Join(words[at+1:], " "))
	}
	return c, nil
}

// nftTypes gives the value type of each name that may follow "type" in a set.
var nftTypes = map[string]valueType{
	"ipv4_addr": addresses(false), "ipv6_addr": addresses(true), "ether_addr": macs, "inet_proto": protocols, "inet_service": ports,
	"mark": numbers, "integer": numbers, "ifname": interfaces, "iface_index": interfaces, "ct_state": states, "ct_dir": directions,
	"icmp_type": icmpTypes, "icmpv6_type": icmpv6Types, "icmp_code": icmpCodes, "icmpv6_code": icmpv6Codes, "dscp": dscps,
	"ether_type": etherTypes, "nf_proto": etherTypes, "fib_addrtype": addressTypes, "pkt_type": packetTypes, "tcp_flag": tcpFlags,
}

func lowerNFTSet(s *firewall.Section) (*firewall.Set, error) {
	set := &firewall.Set{Dynamic: slices.Contains(declaration(s.Header, "flags"), "dynamic")}
	var types [2][]valueType // of the keys and of the data
	p := nftRule{family: familyOf(s.Table), rest: declaration(s.Header, "type")}
	byName := p.rest != nil
	if !byName {
		if p.rest = declaration(s.Header, "typeof"); p.rest == nil {
			return nil, errors.New("the set has no type")
		}
	}
	for half := 0; p.more(); {
		switch name := p.peek(); {
		case p.accept(".", "interval"), p.accept("verdict"):
		case p.accept(":"):
			half = 1
		case byName && nftTypes[name] != nil:
			types[half] = append(types[half], nftTypes[p.next()])
		default:
			selected, ok := p.selector()
			if !ok || selected.of == nil {
				set.Unreadable = "a set of " + name
				return set, nil
			}
			types[half] = append(types[half], selected.of)
		}
	}
	for i, line := range s.Lines {
		p := nftRule{rest: nftWords(line)}
		set.Elements = p.appendElement(set.Elements, types[0], types[1])
		if p.more() {
			p.failf("expected the element's end, found %.60q", p.peek())
		}
		if p.err != nil {
			return nil, &lineError{i, p.err}
		} else if len(p.ops) > 0 {
			set.Unreadable = p.ops[0].Name
		}
	}
	return set, nil
}
