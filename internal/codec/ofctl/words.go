package ofctl

import (
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
)

// Words name the values of an enumeration, or the bits of a set of flags, by their index.
type words []string

var (
	reasonWords    = words{"no_match", "action", "invalid_ttl", "action_set", "group", "packet_out"}
	hashWords      = words{"eth_src", "symmetric_l4", "symmetric_l3l4", "symmetric_l3l4+udp", "nw_src", "nw_dst", "symmetric_l3"}
	multipathWords = words{"modulo_n", "hash_threshold", "hrw", "iter_hash"}
	bundleWords    = words{"active_backup", "hrw"}
	algWords       = words{21: "ftp", 69: "tftp"}
	directionWords = words{1: "ingress", 2: "egress"}
	groupTypeWords = words{"all", "select", "indirect", "ff"}
	bandWords      = words{1: "drop", 2: "dscp_remark"}
	commandWords   = words{"add", "modify", "modify_strict", "delete", "delete_strict", "add_or_mod", "insert_bucket", "remove_bucket", "clear"}
	missWords      = words{"default", "controller", "continue", "drop"}

	ruleFlagWords   = words{"send_flow_rem", "check_overlap", "reset_counts", "no_packet_counts", "no_byte_counts", "emergency"}
	meterFlagWords  = words{"kbps", "pktps", "burst", "stats"}
	ctStateWords    = words{"new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"}
	tcpFlagWords    = words{"fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr", "ns", "[200]", "[400]", "[800]"}
	tunFlagWords    = words{"oam"}
	portConfigWords = words{"PORT_DOWN", "NO_STP", "NO_RECV", "NO_RECV_STP", "NO_FLOOD", "NO_FWD", "NO_PACKET_IN"}
	portStateWords  = words{"LINK_DOWN", "BLOCKED", "LIVE", "STP_FORWARD"}
)

func flagWords(f flow.Field) words {
	switch f {
	case flow.TCPFlags:
		return tcpFlagWords
	case flow.TunFlags:
		return tunFlagWords
	default:
		return ctStateWords
	}
}

// index finds a word in any letter case, or returns -1.
func (w words) index(word string) int {
	if i := slices.Index(w, word); i >= 0 && word != "" {
		return i
	}
	return slices.IndexFunc(w, func(known string) bool { return known != "" && strings.EqualFold(known, word) })
}

// name returns the word for a value, or else its number.
func (w words) name(value int) string {
	if value < len(w) && w[value] != "" {
		return w[value]
	}
	return strconv.Itoa(value)
}

// set returns the words for the bits that are set.
func (w words) set(bits uint64) []string {
	var set []string
	for i, word := range w {
		if bits>>i&1 != 0 {
			set = append(set, word)
		}
	}
	return set
}

func (w words) String() string {
	return strings.Join(slices.DeleteFunc(slices.Clone(w), func(word string) bool { return word == "" }), ", ")
}

// word reads one of w, or a number of at most width bits.
func (p *parser) word(w words, s string, width int) uint64 {
	if i := w.index(s); i >= 0 {
		return uint64(i)
	}
	if _, ok := integer(s); !ok {
		p.unknown(s, w)
	}
	return p.number(s, width).Lo
}

// unknown fails for a word that is none of w.
func (p *parser) unknown(word string, w words) {
	p.fail("%s is not one of %v%s", quote(word), w, textfile.Suggest(word, w))
}

var reservedPorts = func() map[string]uint32 {
	ports := map[string]uint32{"none": flow.PortAny}
	for port := uint32(flow.PortUnset); port != 0; port++ {
		ports[strings.ToLower(flow.PortID(port))] = port
	}
	return ports
}()

// ParsePort reads a port's number, reserved name or name.
func ParsePort(text string, names *Names) (uint32, error) {
	p := parser{names: names}
	return result(&p, p.port(text))
}

func (p *parser) port(s string) uint32 {
	port, ok := p.knownPort(s)
	switch {
	case ok:
	case s == "":
		p.fail("a port is missing")
	case s[0] != '"' && strings.ContainsAny(s, "()[]=/") || s[0] == '-':
		p.fail("%s is not a port", quote(s))
	case p.err == nil:
		var err error
		port, err = p.names.port(p.unquote(s))
		p.check(err)
	}
	return port
}

// knownPort reads a port without making one up. Decimal numbers from 65280 to 65535 are OpenFlow
// 1.0's reserved ports; real ports with those numbers are written in hex.
func (p *parser) knownPort(s string) (uint32, bool) {
	if v, ok := digits(s, 10); ok {
		if !v.Shr(32).IsZero() {
			p.fail("%s is too large for a port number", s)
		}
		if v.Lo <= 0xffff {
			return flow.WidenPort(uint16(v.Lo)), true
		}
		return uint32(v.Lo), true
	}
	if port, ok := reservedPorts[strings.ToLower(s)]; ok {
		return port, true
	}
	if port, ok := p.names.knownPort(p.unquote(s)); ok {
		return port, true
	}
	v, ok := integer(s)
	return uint32(v.Lo), ok && v.Shr(32).IsZero()
}

// table reads a table's number or name.
func (p *parser) table(s string) uint8 {
	if _, ok := integer(s); ok || s == "" || s[0] == '-' {
		table := p.uint8(s)
		if p.names != nil && p.names.MakeUp {
			p.names.tableUsed[table] = true
		}
		return table
	}
	if strings.EqualFold(s, "all") {
		return flow.TableAll
	}
	table, err := p.names.table(p.unquote(s), -1)
	p.check(err)
	return table
}

// reservedIDs names the special values of one kind of 32-bit id.
type reservedIDs map[uint32]string

var (
	groupIDs  = reservedIDs{flow.GroupAll: "all", flow.GroupAny: "any"}
	bucketIDs = reservedIDs{flow.BucketFirst: "first", flow.BucketLast: "last", flow.BucketAll: "all"}
	meterIDs  = reservedIDs{0xfffffffd: "slowpath", 0xfffffffe: "controller", flow.MeterAll: "all"}
)

func (r reservedIDs) name(id uint32) string {
	if name, ok := r[id]; ok {
		return name
	}
	return strconv.FormatUint(uint64(id), 10)
}

func (p *parser) id(r reservedIDs, s string) uint32 {
	if s != "" && s[0] > '9' {
		for id, name := range r {
			if strings.EqualFold(name, s) {
				return id
			}
		}
	}
	return p.uint32(s)
}
