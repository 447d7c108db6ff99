package netfilter

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
)

// An unreadable is a value that is well formed, but whose meaning is not known. It makes its test
// unknown, where any other error refuses the file.
type unreadable string

func (u unreadable) Error() string { return string(u) }

const blankedOut = "the blanked-out address "

var blanked = regexp.MustCompile(`(?i)(^|[.:])(x+|\*+)([.:/]|$)|^<.*>$`)

// A valueType reads one value or range.
type valueType func(word string) (firewall.Range, error)

// named returns the type of numbers up to most, some of which have names.
func named(what string, most uint64, names map[string]uint64) valueType {
	one := func(word string) (uint64, error) {
		if n, ok := names[strings.ToLower(word)]; ok {
			return n, nil
		}
		if word != "" && (word[0] < '0' || word[0] > '9') && names != nil {
			return 0, unreadable("the " + what + " " + word)
		}
		base := 10
		if strings.HasPrefix(word, "0x") || strings.HasPrefix(word, "0X") {
			base = 0
		}
		n, err := strconv.ParseUint(word, base, 64)
		if err != nil || n > most {
			return 0, fmt.Errorf("%.60q is not a valid %s, from 0 to %d", word, what, most)
		}
		return n, nil
	}
	return func(word string) (firewall.Range, error) {
		n, err := one(word)
		first, last, isRange := strings.Cut(word, "-")
		if err == nil || !isRange {
			return firewall.Exactly(n), err
		}
		a, err := one(first)
		if err != nil {
			return firewall.Range{}, err
		}
		b, err := one(last)
		if err == nil && b < a {
			err = fmt.Errorf("the range %.60q ends before it begins", word)
		}
		return firewall.Between(a, b), err
	}
}

func parseAddr(word string, ipv6 bool) (netip.Addr, error) {
	addr, err := netip.ParseAddr(strings.Trim(word, "[]"))
	switch {
	case err != nil && blanked.MatchString(word):
		return addr, unreadable(blankedOut + word)
	case err != nil || addr.Is6() != ipv6 || addr.Zone() != "":
		return addr, fmt.Errorf("%.60q is not an %s address", word, either(ipv6, "IPv6", "IPv4"))
	}
	return addr, nil
}

// addresses returns the type of an address, a prefix or a range.
func addresses(ipv6 bool) valueType {
	return func(word string) (firewall.Range, error) {
		if host, length, ok := strings.Cut(word, "/"); ok {
			addr, err := parseAddr(host, ipv6)
			bits, bad := strconv.Atoi(length)
			if err == nil && (bad != nil || bits < 0 || bits > addr.BitLen()) {
				err = fmt.Errorf("%.60q has no valid prefix length", word)
			}
			if err != nil {
				return firewall.Range{}, err
			}
			return firewall.Within(netip.PrefixFrom(addr, bits)), nil
		}
		from, to, isRange := strings.Cut(word, "-")
		first, err := parseAddr(from, ipv6)
		last := first
		if isRange && err == nil {
			if last, err = parseAddr(to, ipv6); err == nil && last.Less(first) {
				err = fmt.Errorf("the range %.60q ends before it begins", word)
			}
		}
		return firewall.Range{First: flow.FromBytes(first.AsSlice()), Last: flow.FromBytes(last.AsSlice())}, err
	}
}

func macs(word string) (firewall.Range, error) {
	mac, err := net.ParseMAC(word)
	switch {
	case err != nil && blanked.MatchString(word):
		return firewall.Range{}, unreadable(blankedOut + word)
	case err != nil || len(mac) != 6:
		return firewall.Range{}, fmt.Errorf("%.60q is not a MAC address", word)
	}
	return firewall.Exactly(flow.FromBytes(mac).Lo), nil
}

func interfaces(word string) (firewall.Range, error) {
	return firewall.Range{Name: strings.Trim(word, `"`)}, nil
}

// outInterfaces reads what the result of a route lookup is compared with.
func outInterfaces(word string) (firewall.Range, error) {
	switch word {
	case "missing", "0":
		return firewall.Range{}, nil
	case "exists", "1":
		return firewall.Range{}, unreadable("fib ... exists within a set")
	}
	return interfaces(word)
}

func either[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

var (
	numbers   = named("number", 1<<32-1, nil)
	octets    = named("number", 255, nil)
	protocols = named("protocol", 255, map[string]uint64{
		"all": 0, "ip": 0, "icmp": 1, "igmp": 2, "ipencap": 4, "ipip": 4, "tcp": 6, "egp": 8, "udp": 17, "dccp": 33, "ipv6": 41, "rsvp": 46,
		"gre": 47, "esp": 50, "ah": 51, "icmpv6": 58, "ipv6-icmp": 58, "eigrp": 88, "ospf": 89, "ospfigp": 89, "pim": 103,
		"comp": 108, "ipcomp": 108, "vrrp": 112, "l2tp": 115, "sctp": 132, "mh": 135, "mobility-header": 135, "udplite": 136,
	})
	ports = named("port", 65535, map[string]uint64{
		"ftp-data": 20, "ftp": 21, "ssh": 22, "telnet": 23, "smtp": 25, "domain": 53, "bootps": 67, "bootpc": 68, "tftp": 69, "http": 80,
		"www": 80, "pop3": 110, "ntp": 123, "imap2": 143, "snmp": 161, "bgp": 179, "ldap": 389, "https": 443, "isakmp": 500,
		"dhcpv6-client": 546, "dhcpv6-server": 547, "submission": 587, "ldaps": 636, "imaps": 993, "openvpn": 1194, "mysql": 3306,
		"mdns": 5353, "postgresql": 5432, "http-alt": 8080,
	})
	icmpTypes = named("ICMP type", 255, map[string]uint64{
		"echo-reply": 0, "pong": 0, "destination-unreachable": 3, "source-quench": 4, "redirect": 5, "echo-request": 8, "ping": 8,
		"router-advertisement": 9, "router-solicitation": 10, "time-exceeded": 11, "parameter-problem": 12, "timestamp-request": 13,
		"timestamp-reply": 14, "info-request": 15, "info-reply": 16, "address-mask-request": 17, "address-mask-reply": 18,
	})
	icmpCodes = named("ICMP code", 255, map[string]uint64{
		"net-unreachable": 0, "host-unreachable": 1, "prot-unreachable": 2, "port-unreachable": 3, "frag-needed": 4,
		"net-prohibited": 9, "host-prohibited": 10, "admin-prohibited": 13,
	})
	icmpv6Types = named("ICMPv6 type", 255, map[string]uint64{
		"destination-unreachable": 1, "packet-too-big": 2, "time-exceeded": 3, "parameter-problem": 4, "echo-request": 128,
		"echo-reply": 129, "mld-listener-query": 130, "mld-listener-report": 131, "mld-listener-done": 132, "mld-listener-reduction": 132,
		"nd-router-solicit": 133, "router-solicitation": 133, "nd-router-advert": 134, "router-advertisement": 134,
		"nd-neighbor-solicit": 135, "neighbour-solicitation": 135, "neighbor-solicitation": 135, "nd-neighbor-advert": 136,
		"neighbour-advertisement": 136, "neighbor-advertisement": 136, "nd-redirect": 137, "redirect": 137, "router-renumbering": 138,
		"ind-neighbor-solicit": 141, "ind-neighbor-advert": 142, "mld2-listener-report": 143,
	})
	icmpv6Codes = named("ICMPv6 code", 255, map[string]uint64{
		"no-route": 0, "admin-prohibited": 1, "addr-unreachable": 3, "port-unreachable": 4, "policy-fail": 5, "reject-route": 6,
	})
	tcpFlags = named("TCP flag", 255, map[string]uint64{
		"none": 0, "fin": 1, "syn": 2, "rst": 4, "psh": 8, "ack": 16, "urg": 32, "ecn": 64, "cwr": 128, "all": 63,
	})
	states = named("connection state", 255, map[string]uint64{
		"invalid": firewall.StateInvalid, "established": firewall.StateEstablished, "related": firewall.StateRelated,
		"new": firewall.StateNew, "untracked": firewall.StateUntracked,
	})
	statuses = named("connection status", 1<<32-1, map[string]uint64{
		"seen-reply": firewall.StatusSeenReply, "seen_reply": firewall.StatusSeenReply, "assured": firewall.StatusAssured,
		"confirmed": firewall.StatusConfirmed, "snat": firewall.StatusSNAT, "dnat": firewall.StatusDNAT,
	})
	directions   = named("direction", 1, map[string]uint64{"original": 0, "reply": 1})
	addressTypes = named("address type", 255, map[string]uint64{
		"unspec": 0, "unicast": firewall.TypeUnicast, "local": firewall.TypeLocal, "broadcast": firewall.TypeBroadcast,
		"anycast": firewall.TypeAnycast, "multicast": firewall.TypeMulticast,
	})
	packetTypes = named("packet type", 3, map[string]uint64{"host": 0, "unicast": 0, "broadcast": 1, "multicast": 2, "other": 3})
	etherTypes  = named("Ethernet type", 65535, map[string]uint64{
		"ip": flow.EthIPv4, "ipv4": flow.EthIPv4, "ip6": flow.EthIPv6, "ipv6": flow.EthIPv6, "arp": flow.EthARP,
	})
	arpOperations = named("ARP operation", 255, map[string]uint64{"request": 1, "reply": 2})
	dscps         = named("DSCP", 63, map[string]uint64{
		"be": 0, "cs0": 0, "lephb": 1, "cs1": 8, "cs2": 16, "cs3": 24, "cs4": 32, "cs5": 40, "cs6": 48, "cs7": 56, "va": 44, "ef": 46,
		"af11": 10, "af12": 12, "af13": 14, "af21": 18, "af22": 20, "af23": 22, "af31": 26, "af32": 28, "af33": 30, "af41": 34, "af42": 36, "af43": 38,
	})
	ecns = named("ECN", 3, map[string]uint64{"not-ect": 0, "ect1": 1, "ect0": 2, "ce": 3}) //nolint:misspell // ECN-capable transport
)

// A builder gathers the ops of a rule. It keeps the first error, so a parser checks once, at its end.
type builder struct {
	ops []firewall.Op
	err error
}

func (b *builder) add(op firewall.Op) { b.ops = append(b.ops, op) }

func (b *builder) failf(format string, args ...any) {
	if b.err == nil {
		b.err = fmt.Errorf(format, args...)
	}
}

// value reads a word. One that is unreadable adds a test that says so, and stands for any value.
func (b *builder) value(of valueType, word string) firewall.Range {
	r, err := of(word)
	if why, ok := err.(unreadable); ok { //nolint:errorlint // it is never wrapped
		b.add(firewall.Op{Verb: firewall.Unreadable, Name: string(why)})
	} else if err != nil {
		b.failf("%w", err)
	}
	if err != nil {
		return firewall.Any
	}
	return r
}

func (b *builder) number(of valueType, word string) uint64 { return b.value(of, word).First.Lo }

// test adds that a key lies in one of the ranges, or in none. With an unreadable value among them
// it adds nothing, which leaves the answer to the test that value has added.
func (b *builder) test(key firewall.Key, not bool, ranges ...firewall.Range) {
	elements := make([]firewall.Element, len(ranges))
	for i := range ranges {
		if elements[i].Ranges = ranges[i : i+1]; ranges[i] == firewall.Any {
			return
		}
	}
	b.add(firewall.Op{Keys: []firewall.Key{key}, Not: not, Elements: elements})
}

func (b *builder) require(f flow.Field, value uint64) {
	b.test(firewall.Key{Field: f}, false, firewall.Exactly(value))
}

// masked returns a key of which only some bits count.
func masked(key firewall.Key, mask uint64) firewall.Key {
	key.Ignored = key.Ignored.Or(flow.Ones(128).AndNot(flow.Uint(mask)))
	return key
}

// natTarget reads ADDRESS[-ADDRESS][:PORT[-PORT]], where either half may be missing, into an op.
func (b *builder) natTarget(op *firewall.Op, word string) {
	host, port := word, ""
	if at := strings.LastIndex(word, ":"); at >= 0 && (strings.Count(word, ":") == 1 || strings.Contains(word, "]:")) {
		host, port = word[:at], word[at+1:]
	}
	if host != "" {
		op.IPv6 = strings.Contains(host, ":")
		op.Data[0] = b.value(addresses(op.IPv6), host)
	}
	if port != "" {
		op.Data[1] = b.value(ports, port)
	}
}

func newNAT(verb firewall.Verb) firewall.Op {
	return firewall.Op{Verb: verb, Data: []firewall.Range{firewall.Any, firewall.Any}}
}

// assign returns the op that makes a field (field & keep) ^ xor.
func assign(f flow.Field, keep, xor uint64) firewall.Op {
	return firewall.Op{Verb: firewall.Assign, Target: firewall.Key{Field: f}, Keep: keep, Data: []firewall.Range{firewall.Exactly(xor)}}
}
