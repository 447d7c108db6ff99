package netfilter

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
)

// An option is one of a rule's, with the match or target that it belongs to.
type option struct {
	module, name string
	not          bool
	values       []string
}

func (o *option) value() string {
	if len(o.values) == 0 {
		return ""
	}
	return o.values[0]
}

// shellWords splits a line at spaces outside quotes. A word keeps its quotes.
func shellWords(line string) (words []string, err error) {
	words = make([]string, 0, 24)
	for i := 0; i < len(line); i++ {
		if line[i] == ' ' || line[i] == '\t' {
			continue
		}
		start, quote := i, byte(0)
		for ; i < len(line) && (quote != 0 || line[i] != ' ' && line[i] != '\t'); i++ {
			switch c := line[i]; {
			case c == '\\' && i+1 < len(line):
				i++
			case c == quote:
				quote = 0
			case quote == 0 && (c == '"' || c == '\'' && i == start):
				quote = c
			}
		}
		if quote != 0 {
			return nil, errors.New("a quote is not closed")
		}
		words = append(words, line[start:i])
	}
	return words, nil
}

// basicOptions gives the short form of each option of iptables itself.
var basicOptions = map[string]string{
	"-s": "-s", "--source": "-s", "--src": "-s", "-d": "-d", "--destination": "-d", "--dst": "-d", "-p": "-p", "--protocol": "-p",
	"-i": "-i", "--in-interface": "-i", "-o": "-o", "--out-interface": "-o", "-f": "-f", "--fragment": "-f", "-c": "-c",
	"-m": "-m", "--match": "-m", "-j": "-j", "--jump": "-j", "-g": "-g", "--goto": "-g",
}

// protocolOptions need no -m, as -p loads their match.
var protocolOptions = map[string]string{
	"--sport": "--sport", "--source-port": "--sport", "--dport": "--dport", "--destination-port": "--dport",
	"--syn": "--syn", "--tcp-flags": "--tcp-flags", "--icmp-type": "--icmp-type", "--icmpv6-type": "--icmpv6-type",
}

// An iptablesRule is a rule being lowered.
type iptablesRule struct {
	builder
	ipv6    bool
	options []option
}

// split divides a rule into its options.
func (r *iptablesRule) split(words []string) {
	module, not := "", false
	r.options = make([]option, 0, len(words)/2)
	for i := 0; i < len(words); {
		o := option{module: module, name: words[i], not: not}
		if i, not = i+1, o.name == "!"; not {
			continue
		}
		if !strings.HasPrefix(o.name, "-") {
			r.failf("expected an option, found %.60q", o.name)
			return
		}
		start := i
		if (o.name == "--comment" || strings.HasSuffix(o.name, "-prefix") || o.name == "--string") && i < len(words) {
			i++
		} else if i+1 < len(words) && words[i] == "!" && words[i+1][0] != '-' { // the old place of "!"
			o.not, i, start = true, i+1, start+1
		}
		for i < len(words) && words[i][0] != '-' && words[i] != "!" {
			i++
		}
		o.values = words[start:i]
		if short, ok := basicOptions[o.name]; ok {
			if o.module, o.name = "", short; len(o.values) != 1 && short != "-f" && short != "-c" {
				r.failf("%s takes one value, not %d", short, len(o.values))
			}
			if short == "-m" || short == "-j" {
				module = o.value()
			}
		} else if short, ok := protocolOptions[o.name]; ok && module != "multiport" {
			o.module, o.name = "protocol", short
		} else if module == "" {
			r.failf("%.60q is no option of iptables, and follows no -m or -j", o.name)
		}
		r.options = append(r.options, o)
	}
}

// find returns an option of a match or target, or nil.
func (r *iptablesRule) find(module, name string) *option {
	for i := range r.options {
		if o := &r.options[i]; o.name == name && o.module == module {
			return o
		}
	}
	return nil
}

// lowerIPTablesRule reads what follows "-A CHAIN".
func lowerIPTablesRule(text string, ipv6 bool, scratch []firewall.Op) ([]firewall.Op, error) {
	words, err := shellWords(text)
	r := iptablesRule{builder: builder{ops: scratch[:0], err: err}, ipv6: ipv6}
	r.split(words)
	target := r.find("", "-j")
	for i := range r.options {
		if o := &r.options[i]; r.err == nil && (target == nil || o.module != target.value()) {
			r.match(o)
		}
	}
	if to := r.find("", "-g"); to != nil {
		r.add(firewall.Op{Verb: firewall.Goto, Name: to.value()})
	} else if target != nil && r.err == nil {
		r.target(target.value())
	}
	return r.ops, r.err
}

// list reads values with commas between them.
func (r *iptablesRule) list(of valueType, text string) (ranges []firewall.Range) {
	for word := range strings.SplitSeq(text, ",") {
		ranges = append(ranges, r.value(of, word))
	}
	return ranges
}

func (r *iptablesRule) flags(of valueType, text string) (bits uint64) {
	for _, flag := range r.list(of, text) {
		bits |= flag.First.Lo
	}
	return bits
}

// portRanges reads a port or FIRST:LAST, where either may be left out.
func portRanges(word string) (firewall.Range, error) {
	if first, last, ok := strings.Cut(word, ":"); ok {
		word = either(first == "", "0", first) + "-" + either(last == "", "65535", last)
	}
	return ports(word)
}

// valueAndMask reads VALUE[/MASK].
func (r *iptablesRule) valueAndMask(word string) (value, mask uint64) {
	first, second, hasMask := strings.Cut(word, "/")
	if mask = 1<<32 - 1; hasMask {
		mask = r.number(numbers, second)
	}
	return r.number(numbers, first), mask
}

func (r *iptablesRule) address(o *option, input firewall.Operand, side firewall.Side) {
	key := firewall.Key{Input: input, Field: firewall.Address(side, r.ipv6)}
	if host, mask, _ := strings.Cut(o.value(), "/"); strings.ContainsAny(mask, ".:") && !strings.Contains(mask, ",") {
		value, bits := r.value(addresses(r.ipv6), host), r.value(addresses(r.ipv6), mask).First
		if key.Ignored = flow.Ones(128).AndNot(bits); value != firewall.Any {
			r.test(key, o.not, firewall.Range{First: value.First.And(bits), Last: value.First.And(bits)})
		}
		return
	}
	r.test(key, o.not, r.list(addresses(r.ipv6), o.value())...)
}

func (r *iptablesRule) name(o *option, input firewall.Operand) {
	name := o.value()
	if prefix, wild := strings.CutSuffix(name, "+"); wild {
		name = prefix + "*"
	}
	if (input == firewall.InPort || input == firewall.OutPort) && !o.not { // even "+" needs a port
		r.test(firewall.Key{Input: input}, true, firewall.Range{})
	}
	r.test(firewall.Key{Input: input}, o.not, firewall.Range{Name: name})
}

// statefulMatches gives the usual answer of each match on state that no dump holds.
var statefulMatches = map[string]bool{"limit": true, "hashlimit": true, "quota": true, "recent": false, "connlimit": false, "connbytes": false}

// plainMatches are those whose options say all.
var plainMatches = []string{
	"tcp", "udp", "udplite", "sctp", "icmp", "icmp6", "icmpv6", "comment", "multiport", "iprange", "state", "conntrack", "mark", "connmark",
	"mac", "addrtype", "set", "physdev", "ttl", "hl", "dscp", "tos", "pkttype",
}

func (r *iptablesRule) module(name string) {
	has := func(option string) bool { return r.find(name, option) != nil }
	usually, stateful := statefulMatches[name]
	switch {
	case name == "recent" && has("--set") && !r.find(name, "--set").not:
	case stateful:
		reversed := has("--hashlimit-above") || has("--connlimit-upto") || slices.ContainsFunc(r.options, func(o option) bool { return o.module == name && o.not })
		r.add(firewall.Op{Verb: firewall.Stateful, Name: "-m " + name, Usually: usually != reversed})
	case name == "statistic":
		r.statistic()
	case name == "rpfilter":
		key := firewall.Key{Input: firewall.RouteOut, Marked: has("--validmark"), Via: either(has("--loose"), firewall.Header, firewall.InName)}
		r.test(key, !has("--invert"), firewall.Range{})
	case !slices.Contains(plainMatches, name):
		r.add(firewall.Op{Verb: firewall.Unreadable, Name: "the match -m " + name})
	}
}

// statistic is a toss of a coin, unless it always or never matches.
func (r *iptablesRule) statistic() {
	share, o := 0.5, r.find("statistic", "--probability")
	if o != nil {
		var err error
		if share, err = strconv.ParseFloat(o.value(), 64); err != nil {
			r.failf("%.60q is not a probability", o.value())
		}
	} else if o = r.find("statistic", "--every"); o == nil {
		r.failf("-m statistic needs --probability or --every")
		return
	} else if r.number(numbers, o.value()) == 1 {
		share = 1
	}
	key := firewall.Key{Input: firewall.Random, Modulus: either[uint64](share > 0 && share < 1, 2, 1)}
	r.test(key, o.not != (share <= 0), firewall.Exactly(0))
}

// simpleOptions are those that compare one key with a list of values.
var simpleOptions = map[[2]string]struct {
	key firewall.Key
	of  valueType
}{
	{"protocol", "--sport"}:              {firewall.Key{Field: flow.TCPSrc}, portRanges},
	{"protocol", "--dport"}:              {firewall.Key{Field: flow.TCPDst}, portRanges},
	{"multiport", "--sports"}:            {firewall.Key{Field: flow.TCPSrc}, portRanges},
	{"multiport", "--sport"}:             {firewall.Key{Field: flow.TCPSrc}, portRanges},
	{"multiport", "--source-ports"}:      {firewall.Key{Field: flow.TCPSrc}, portRanges},
	{"multiport", "--dports"}:            {firewall.Key{Field: flow.TCPDst}, portRanges},
	{"multiport", "--dport"}:             {firewall.Key{Field: flow.TCPDst}, portRanges},
	{"multiport", "--destination-ports"}: {firewall.Key{Field: flow.TCPDst}, portRanges},
	{"conntrack", "--ctproto"}:           {firewall.Key{Input: firewall.Original, Field: flow.IPProto}, protocols},
	{"conntrack", "--ctorigsrcport"}:     {firewall.Key{Input: firewall.Original, Field: flow.TCPSrc}, portRanges},
	{"conntrack", "--ctorigdstport"}:     {firewall.Key{Input: firewall.Original, Field: flow.TCPDst}, portRanges},
	{"conntrack", "--ctdir"}:             {firewall.Key{Input: firewall.Direction}, directions},
	{"mac", "--mac-source"}:              {firewall.Key{Field: flow.EthSrc}, macs},
	{"ttl", "--ttl-eq"}:                  {firewall.Key{Field: flow.IPTTL}, octets},
	{"hl", "--hl-eq"}:                    {firewall.Key{Field: flow.IPTTL}, octets},
	{"dscp", "--dscp"}:                   {firewall.Key{Field: flow.IPDSCP}, dscps},
	{"dscp", "--dscp-class"}:             {firewall.Key{Field: flow.IPDSCP}, dscps},
	{"pkttype", "--pkt-type"}:            {firewall.Key{Input: firewall.PacketType}, packetTypes},
}

func (r *iptablesRule) match(o *option) {
	if simple, ok := simpleOptions[[2]string{o.module, o.name}]; ok {
		if p := r.find("", "-p"); p == nil && (o.module == "protocol" || o.module == "multiport") {
			r.failf("%s needs -p", o.name)
		}
		r.test(simple.key, o.not, r.list(simple.of, o.value())...)
		return
	}
	if o.module == "" {
		r.basic(o)
	} else if (o.module == "protocol" || slices.Contains(plainMatches, o.module)) && !r.extension(o) {
		r.add(firewall.Op{Verb: firewall.Unreadable, Name: "the match " + o.name})
	}
}

func (r *iptablesRule) basic(o *option) {
	switch o.name {
	case "-s", "-d":
		r.address(o, firewall.Header, o.name == "-d")
	case "-i":
		r.name(o, firewall.InName)
	case "-o":
		r.name(o, firewall.OutName)
	case "-p":
		if protocol := r.value(protocols, o.value()); protocol != firewall.Exactly(0) {
			r.test(firewall.Key{Field: flow.IPProto}, o.not, protocol)
		}
	case "-f":
		r.test(masked(firewall.Key{Field: flow.IPFrag}, flow.FragLater), o.not, firewall.Exactly(flow.FragLater))
	case "-m":
		r.module(o.value())
	}
}

// extension lowers an option of a match, and reports whether it is known.
func (r *iptablesRule) extension(o *option) bool {
	switch o.name {
	case "--comment", "--limit-iface-in", "--limit-iface-out":
	case "--syn":
		r.test(masked(firewall.Key{Field: flow.TCPFlags}, 0x17), o.not, firewall.Exactly(2))
	case "--tcp-flags":
		if len(o.values) != 2 {
			r.failf("--tcp-flags takes a mask and the flags that are set")
			break
		}
		r.test(masked(firewall.Key{Field: flow.TCPFlags}, r.flags(tcpFlags, o.values[0])), o.not, firewall.Exactly(r.flags(tcpFlags, o.values[1])))
	case "--icmp-type", "--icmpv6-type":
		r.icmpType(o)
	case "--ports":
		r.test(firewall.Key{Field: flow.TCPSrc}, o.not, r.list(portRanges, o.value())...)
		if last := &r.ops[len(r.ops)-1]; last.Verb == firewall.Test {
			last.Keys, last.Either = append(last.Keys, firewall.Key{Field: flow.TCPDst}), true
		}
	case "--src-range", "--dst-range":
		r.address(o, firewall.Header, o.name == "--dst-range")
	case "--ctorigsrc", "--ctorigdst":
		r.address(o, firewall.Original, o.name == "--ctorigdst")
	case "--state", "--ctstate":
		r.state(o)
	case "--ctstatus":
		r.test(masked(firewall.Key{Input: firewall.Status}, r.flags(statuses, o.value())), !o.not, firewall.Exactly(0))
	case "--mark", "--tos":
		value, mask := r.valueAndMask(o.value())
		field := either(o.module == "tos", flow.IPTOS, either(o.module == "connmark", flow.CTMark, flow.PktMark))
		r.test(masked(firewall.Key{Field: field}, mask), o.not, firewall.Exactly(value))
	case "--src-type", "--dst-type":
		key := firewall.Key{Input: firewall.AddressType, Side: o.name == "--dst-type"}
		if r.find("addrtype", "--limit-iface-in") != nil {
			key.Via = firewall.InName
		} else if r.find("addrtype", "--limit-iface-out") != nil {
			key.Via = firewall.OutName
		}
		r.test(key, o.not, r.list(addressTypes, o.value())...)
	case "--match-set", "--set":
		r.matchSet(o)
	case "--physdev-in":
		r.name(o, firewall.InPort)
	case "--physdev-out":
		r.name(o, firewall.OutPort)
	case "--physdev-is-in":
		r.test(firewall.Key{Input: firewall.InPort}, !o.not, firewall.Range{})
	case "--physdev-is-out", "--physdev-is-bridged":
		r.test(firewall.Key{Input: firewall.OutPort}, !o.not, firewall.Range{})
	case "--ttl-lt", "--hl-lt":
		r.test(firewall.Key{Field: flow.IPTTL}, !o.not, firewall.Between(r.number(octets, o.value()), 255))
	case "--ttl-gt", "--hl-gt":
		r.test(firewall.Key{Field: flow.IPTTL}, !o.not, firewall.Between(0, r.number(octets, o.value())))
	default:
		return false
	}
	return true
}

func (r *iptablesRule) icmpType(o *option) {
	kind, code, hasCode := strings.Cut(o.value(), "/")
	switch kind {
	case "any", "255":
		return
	case "fragmentation-needed":
		kind, code, hasCode = "3", "4", true
	}
	ranges := []firewall.Range{r.value(either(r.ipv6, icmpv6Types, icmpTypes), kind), firewall.Any}
	if hasCode {
		ranges[1] = r.value(octets, code)
	}
	if ranges[0] != firewall.Any {
		r.add(firewall.Op{Keys: []firewall.Key{{Field: flow.ICMPType}, {Field: flow.ICMPCode}}, Not: o.not, Elements: []firewall.Element{{Ranges: ranges}}})
	}
}

// state lowers a list of states, among which conntrack also takes SNAT and DNAT.
func (r *iptablesRule) state(o *option) {
	var state, status uint64
	for word := range strings.SplitSeq(o.value(), ",") {
		if strings.EqualFold(word, "snat") || strings.EqualFold(word, "dnat") {
			status |= r.number(statuses, word)
		} else {
			state |= r.number(states, word)
		}
	}
	op := firewall.Op{Keys: []firewall.Key{masked(firewall.Key{Input: firewall.State}, state)}, Not: o.not, Either: status != 0, Elements: nonZero}
	if status != 0 {
		op.Keys = append(op.Keys, masked(firewall.Key{Input: firewall.Status}, status))
	}
	r.add(op)
}

var nonZero = []firewall.Element{{Ranges: []firewall.Range{firewall.Between(1, 1<<32-1)}}}

func (r *iptablesRule) matchSet(o *option) {
	if len(o.values) != 2 {
		r.failf("%s takes a set and its directions, as in src,dst", o.name)
		return
	}
	op := firewall.Op{Set: o.values[0], Not: o.not}
	for side := range strings.SplitSeq(o.values[1], ",") {
		if op.Sides = append(op.Sides, side == "dst"); side != "src" && side != "dst" {
			r.failf("%.60q is neither src nor dst", side)
		}
	}
	r.add(op)
}
