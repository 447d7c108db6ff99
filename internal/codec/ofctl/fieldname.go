package ofctl

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
)

// fieldsByName holds every name of every field in lower case, and the NXM and OXM names as printed.
var fieldsByName = func() map[string]flow.Field {
	byName := map[string]flow.Field{
		"onfoxm_et_tcp_flags": flow.TCPFlags, "onfoxm_et_actset_output": flow.ActsetOutput, "nxoxm_et_dp_hash": flow.DPHash,
	}
	for f := range flow.Fields() {
		info := f.Info()
		for _, name := range []string{info.Name, info.Alias, info.NXM.Name, info.OXM.Name} {
			byName[name], byName[strings.ToLower(name)] = f, f
		}
	}
	delete(byName, "")
	return byName
}()

// foreignFields gives the usual name of each field that Open vSwitch has and package flow lacks.
var foreignFields = func() map[string]string {
	byName := map[string]string{}
	add := func(names ...string) {
		for _, name := range names {
			byName[name] = names[0]
		}
	}
	for _, part := range []string{"ver", "idx", "dir", "hwid"} {
		add("tun_erspan_"+part, "nxoxm_et_erspan_"+part)
	}
	for _, part := range []string{"flags", "msgtype"} {
		add("tun_gtpu_"+part, "gtpu_"+part, "nxoxm_et_gtpu_"+part)
	}
	for _, part := range []string{"flags", "ttl", "mdtype", "np", "spi", "si", "c1", "c2", "c3", "c4"} {
		add("nsh_"+part, "nxoxm_nsh_"+part)
	}
	add("nsh_spi", "nsp")
	add("nsh_si", "nsi")
	add("tun_ttl")
	add("tun_tos")
	add("nd_reserved", "ericoxm_of_icmpv6_nd_reserved")
	add("nd_options_type", "ericoxm_of_icmpv6_nd_options_type")
	for _, run := range []struct {
		name, alias string
		first, last int
	}{
		{"nsh_c", "nshc", 1, 4}, {"tun_metadata", "nxm_nx_tun_metadata", 4, 63},
	} {
		for i := run.first; i <= run.last; i++ {
			add(fmt.Sprint(run.name, i), fmt.Sprint(run.alias, i))
		}
	}
	return byName
}()

func lookUpField(name string) (flow.Field, bool) {
	f, ok := fieldsByName[name]
	if !ok {
		f, ok = fieldsByName[strings.ToLower(name)]
	}
	return f, ok
}

// isField reports whether s starts with the name of a field, foreign ones included.
func isField(s string) bool {
	name, _, _ := strings.Cut(s, "[")
	_, ok := lookUpField(name)
	return ok || foreignFields[strings.ToLower(name)] != ""
}

// isTunnelOption reports whether f is a field of which only the lowest 64 bits are stored.
func isTunnelOption(f flow.Field) bool { return f >= flow.TunMetadata0 && f <= flow.TunMetadata3 }

// field reads a field's name. It is NoField, with an error, for a foreign or unknown one.
func (p *parser) field(name string) flow.Field {
	f, ok := lookUpField(name)
	if ok {
		return f
	}
	if foreign := foreignFields[strings.ToLower(name)]; foreign != "" {
		p.meetForeign(foreign)
	} else if p.err == nil {
		p.fail("unknown field %s%s", quote(name), suggestField(name))
	}
	return flow.NoField
}

// meetForeign fails in a way that makes the action or match field at hand opaque.
func (p *parser) meetForeign(name string) {
	p.foreign = name
	p.fail("the field %s is not supported here", name)
}

func suggestField(name string, others ...string) string {
	return textfile.Suggest(name, slices.AppendSeq(slices.Clone(others), maps.Keys(fieldsByName)))
}

// slice reads FIELD, FIELD[], FIELD[BIT] or FIELD[FIRST..LAST].
func (p *parser) slice(s string) flow.Slice {
	name, bounds, bracketed := strings.Cut(s, "[")
	f := p.field(name)
	if !bracketed || bounds == "]" {
		if isTunnelOption(f) {
			p.meetForeign(f.String())
		}
		return flow.Slice{Field: f, Bits: f.Width()}
	}
	bounds, closed := strings.CutSuffix(bounds, "]")
	firstText, lastText, ranged := strings.Cut(bounds, "..")
	if !ranged {
		lastText = firstText
	}
	first, firstOK := digits(firstText, 10)
	last, lastOK := digits(lastText, 10)
	switch {
	case !closed || !firstOK || !lastOK || !first.Or(last).Shr(16).IsZero() || first.Lo > last.Lo:
		p.fail("%s should be like %s[0..3]", quote(s), name)
	case int(last.Lo) < choose(p.strict, f.Width(), 8*f.Info().Bytes):
		return flow.Slice{Field: f, Offset: int(first.Lo), Bits: int(last.Lo-first.Lo) + 1}
	case isTunnelOption(f):
		p.meetForeign(f.String())
	default:
		p.fail("%s: %s has only %d bits", s, name, f.Width())
	}
	return flow.Slice{}
}

// A shorthand stands for an ethertype and perhaps an IP protocol.
type shorthand struct {
	name           string
	ethType, proto uint64
}

// shorthands lists the most specific first, and the spelling that is printed before its aliases.
var shorthands = []shorthand{
	{"icmp", flow.EthIPv4, flow.ProtoICMP}, {"tcp", flow.EthIPv4, flow.ProtoTCP}, {"udp", flow.EthIPv4, flow.ProtoUDP},
	{"sctp", flow.EthIPv4, flow.ProtoSCTP}, {"icmp6", flow.EthIPv6, flow.ProtoICMPv6}, {"tcp6", flow.EthIPv6, flow.ProtoTCP},
	{"udp6", flow.EthIPv6, flow.ProtoUDP}, {"sctp6", flow.EthIPv6, flow.ProtoSCTP},
	{"ip", flow.EthIPv4, 0}, {"ipv6", flow.EthIPv6, 0}, {"arp", flow.EthARP, 0}, {"rarp", flow.EthRARP, 0},
	{"mpls", flow.EthMPLS, 0}, {"mplsm", flow.EthMPLSMulticast, 0},
	{"ipv4", flow.EthIPv4, 0}, {"ip4", flow.EthIPv4, 0}, {"ip6", flow.EthIPv6, 0}, {"igmp", flow.EthIPv4, 2},
}

// printedShorthands is the number of shorthands that every version of ovs-ofctl reads.
const printedShorthands = 14

// remedies say what to add to a match that lacks a prerequisite.
var remedies = map[flow.Prerequisite]string{
	flow.HasVLAN: "dl_vlan", flow.IsMPLS: "mpls", flow.IsPBB: "dl_type=0x88e7", flow.IsARP: "arp",
	flow.IsIPv4: "ip (or tcp, udp, icmp)", flow.IsIPv6: "ipv6 (or tcp6, udp6, icmp6)", flow.IsIP: "ip or ipv6",
	flow.IsTCP: "tcp or tcp6", flow.IsUDP: "udp or udp6", flow.IsSCTP: "sctp or sctp6",
	flow.IsICMP: "icmp or icmp6", flow.IsICMPv6: "icmp6", flow.IsND: "icmp6,icmp_type=135 or icmp6,icmp_type=136",
	flow.IsSolicit: "icmp6,icmp_type=135", flow.IsAdvert: "icmp6,icmp_type=136",
}
