package ofctl

import (
	"strings"

	"github.com/med/med/internal/packet/flow"
)

// FormatMatch prints a match; it is "" for the match that holds every packet.
func FormatMatch(m flow.Match) string {
	return strings.TrimPrefix(string(appendMatch(nil, m)), ",")
}

// A printedField is an entry of printOrder.
type printedField struct {
	field flow.Field
	name  string // with its comma and equals sign
	words uint64 // a bit for each Header word that holds part of it
}

// printOrder lists the fields of a match in the order, and by the names, that ovs-ofctl uses.
// NoField marks the place of the protocol's shorthand.
var printOrder = func() []printedField {
	const order = `pkt_mark recirc_id dp_hash conj_id skb_priority actset_output ct_state ct_zone ct_mark ct_label
		ct_nw_src ct_nw_dst ct_ipv6_src ct_ipv6_dst ct_nw_proto ct_tp_src ct_tp_dst packet_type PROTOCOL
		reg0 reg1 reg2 reg3 reg4 reg5 reg6 reg7 reg8 reg9 reg10 reg11 reg12 reg13 reg14 reg15
		reg16 reg17 reg18 reg19 reg20 reg21 reg22 reg23 reg24 reg25 reg26 reg27 reg28 reg29 reg30 reg31
		tun_id tun_src tun_dst tun_ipv6_src tun_ipv6_dst tun_gbp_id tun_gbp_flags tun_flags
		tun_metadata0 tun_metadata1 tun_metadata2 tun_metadata3 metadata in_port in_phy_port vlan_tci vlan_tci1
		dl_src dl_dst dl_type ipv6_src ipv6_dst ipv6_label ipv6_exthdr nw_src nw_dst arp_spa arp_tpa nw_proto arp_op
		arp_sha arp_tha ip_dscp nw_ecn nw_ttl mpls_label mpls_tc mpls_ttl mpls_bos mpls_lse1 mpls_lse2 pbb_isid pbb_uca
		nw_frag icmp_type icmp_code nd_target nd_sll nd_tll tp_src tp_dst tcp_flags ct_next ct_next_mark ct_next_label`
	var printed []printedField
	for name := range strings.FieldsSeq(order) {
		f := fieldsByName[name]
		if f == flow.InPort16 {
			f = flow.InPort
		}
		span := f.Span()
		printed = append(printed, printedField{f, "," + name + "=", 1<<(span.Start/64) | 1<<((span.Start+span.Bits-1)/64)})
	}
	return printed
}()

// exists reports whether f may be printed for a match or packet of the given type. ovs-ofctl has one
// name for the ports of all transports, and one for the types of both ICMPs.
func exists(f flow.Field, typed flow.Match) bool {
	switch f {
	case flow.TCPSrc, flow.TCPDst:
		return flow.IsTCP.MetBy(typed) || flow.IsUDP.MetBy(typed) || flow.IsSCTP.MetBy(typed)
	case flow.ICMPType, flow.ICMPCode:
		return flow.IsICMP.MetBy(typed) || flow.IsICMPv6.MetBy(typed)
	default:
		return f.Info().Needs.MetBy(typed)
	}
}

// appendMatch prints each field after a comma.
func appendMatch(b []byte, m flow.Match) []byte {
	b = appendFields(b, m, m.Typed())
	for _, f := range m.Opaque {
		switch {
		case f.Wire != nil:
			b = appendOpaque(b, ",opaque_field", flow.Opaque{Name: f.Name, Text: f.Text, Wire: f.Wire})
		case f.Text == "":
			b = append(append(b, ','), f.Name...)
		default:
			b = append(b, ","+f.Name+"="+f.Text...)
		}
	}
	return b
}

// appendFields prints the fields of m that exist in packets like typed. What is left of a match that
// was not normalised follows, under the first name that fits.
func appendFields(b []byte, m, typed flow.Match) []byte {
	var values, left flow.Header
	var words uint64
	for _, t := range m.Terms {
		values[t.Word], left[t.Word] = t.Value, t.Mask
		words |= 1 << t.Word
	}
	for _, strict := range [...]bool{true, false} {
		for i := range printOrder {
			entry := &printOrder[i]
			if entry.field == flow.NoField {
				b = appendShorthand(b, &values, &left)
			} else if entry.words&words != 0 {
				if mask := left.Get(entry.field); !mask.IsZero() && (!strict || exists(entry.field, typed)) {
					b = appendField(b, entry, values.Get(entry.field).And(mask), mask)
					left.Set(entry.field, flow.Value{})
				}
			}
		}
		if left == (flow.Header{}) {
			break
		}
	}
	return b
}

func appendShorthand(b []byte, values, left *flow.Header) []byte {
	if left.Get(flow.EthType) != whole(flow.EthType) {
		return b
	}
	ethType, proto := values.Get(flow.EthType).Lo, values.Get(flow.IPProto).Lo
	for _, s := range shorthands[:printedShorthands] {
		if s.ethType == ethType && (s.proto == 0 || s.proto == proto && left.Get(flow.IPProto) == whole(flow.IPProto)) {
			left.Set(flow.EthType, flow.Value{})
			if s.proto != 0 {
				left.Set(flow.IPProto, flow.Value{})
			}
			return append(append(b, ','), s.name...)
		}
	}
	return b
}

func appendField(b []byte, entry *printedField, value, mask flow.Value) []byte {
	switch f := entry.field; {
	case f == flow.VLANTCI && value.Lo&flow.VLANPresent != 0 && (mask.Lo == 0x1fff || mask.Lo == 0xf000 || mask.Lo == 0xffff):
		if mask.Lo&0xfff != 0 {
			b = appendDecimal(b, ",dl_vlan=", value.Lo&0xfff)
		}
		if mask.Lo>>13 != 0 {
			b = appendDecimal(b, ",dl_vlan_pcp=", value.Lo>>13)
		}
		return b
	case f == flow.VLANTCI || f == flow.InnerTCI || f == flow.EthType:
		if b = appendDigits(append(append(b, entry.name...), "0x"...), value.Lo, 4); mask != whole(f) {
			b = appendDigits(append(b, "/0x"...), mask.Lo, 4)
		}
		return b
	case f == flow.IPDSCP && mask == whole(f):
		return appendDecimal(b, ",nw_tos=", value.Lo<<2)
	default:
		return appendValue(append(b, entry.name...), f, value, mask)
	}
}
