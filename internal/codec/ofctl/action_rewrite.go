package ofctl

import (
	"strings"

	"github.com/med/med/internal/packet/flow"
)

// legacyWrites are the actions that each write one field, with how they print.
var legacyWrites = map[flow.Field]struct{ name, open, close string }{
	flow.EthSrc: {"mod_dl_src", ":", ""}, flow.EthDst: {"mod_dl_dst", ":", ""},
	flow.IPSrc: {"mod_nw_src", ":", ""}, flow.IPDst: {"mod_nw_dst", ":", ""},
	flow.IPTOS: {"mod_nw_tos", ":", ""}, flow.IPECN: {"mod_nw_ecn", ":", ""}, flow.IPTTL: {"mod_nw_ttl", ":", ""},
	flow.TunID: {"set_tunnel", ":", ""}, flow.MPLSLabel: {"set_mpls_label", "(", ")"},
	flow.MPLSTC: {"set_mpls_tc", "(", ")"}, flow.MPLSTTL: {"set_mpls_ttl", "(", ")"},
}

var legacyFields = func() map[string]flow.Field {
	byName := map[string]flow.Field{"set_nw_ttl": flow.IPTTL}
	for f, write := range legacyWrites {
		byName[write.name] = f
	}
	return byName
}()

// rewrite reads an action that changes the packet or its metadata. It returns nil for other names.
func (p *parser) rewrite(name, s string) flow.Action {
	switch name {
	case "set_field":
		return p.setField(s)
	case "load":
		return p.load(s)
	case "move":
		return p.move(s)
	case "push":
		return flow.StackPush{Src: p.slice(s)}
	case "pop":
		return flow.StackPop{Dst: p.destination(s)}
	case "mod_tp_src", "mod_tp_dst":
		return flow.SetTransportPort{Dst: name == "mod_tp_dst", Port: p.uint16(s)}
	case "mod_vlan_vid", "set_vlan_vid":
		return flow.SetVLANVID{VID: uint16(p.number(s, 12).Lo), Push: name == "mod_vlan_vid"}
	case "mod_vlan_pcp", "set_vlan_pcp":
		return flow.SetVLANPCP{PCP: uint8(p.number(s, 3).Lo), Push: name == "mod_vlan_pcp"}
	case "push_vlan":
		return flow.PushVLAN{EthType: p.uint16(s)}
	case "push_mpls":
		return flow.PushMPLS{EthType: p.uint16(s)}
	case "pop_mpls":
		return flow.PopMPLS{EthType: p.uint16(s)}
	case "dec_ttl":
		return p.decTTL(s)
	case "multipath":
		return p.multipath(s)
	case "check_pkt_larger":
		length, dst := p.arrow(s, "check_pkt_larger(LENGTH)->FIELD[BIT]")
		return flow.CheckPacketLarger{Length: p.uint16(strings.TrimSuffix(length, ")")), Dst: p.destination(dst)}
	case "write_metadata":
		value, mask := p.maskedUint64(s)
		return flow.WriteMetadata{Value: value, Mask: mask}
	case "set_tunnel64":
		return flow.SetField{Field: flow.TunID, Value: p.number(s, 64), Mask: whole(flow.TunID), Spelling: flow.AsTunnel64}
	}
	if f, ok := legacyFields[name]; ok {
		return p.legacyWrite(f, s)
	}
	return nil
}

func (p *parser) legacyWrite(f flow.Field, s string) flow.Action {
	value := p.plainValue(f, s)
	if f == flow.IPTOS && value.Lo&3 != 0 && p.strict {
		p.fail("%s is not a multiple of 4; the lowest two bits are ECN", s)
	}
	return flow.SetField{Field: f, Value: value, Mask: whole(f), Spelling: flow.AsLegacy}
}

// arrow splits FROM->TO.
func (p *parser) arrow(s, usage string) (from, to string) {
	i := strings.LastIndexByte(s, '>')
	if i < 1 || s[i-1] != '-' {
		p.fail("expected %s", usage)
		return "", ""
	}
	return s[:i-1], s[i+1:]
}

func (p *parser) destination(s string) flow.Slice {
	dst := p.slice(s)
	p.requireWritable(dst.Field)
	return dst
}

func (p *parser) requireWritable(f flow.Field) {
	if p.strict && f.Info().Traits&flow.Writable == 0 {
		p.fail("%v is read-only", f)
	}
}

func (p *parser) setField(s string) flow.Action {
	text, name := p.arrow(s, "set_field:VALUE->FIELD")
	if strings.HasPrefix(name, "dl_vlan") {
		switch name {
		case "dl_vlan":
			return p.rewrite("mod_vlan_vid", text)
		case "dl_vlan_pcp":
			return p.rewrite("mod_vlan_pcp", text)
		}
	}
	f := p.field(strings.TrimSuffix(name, "[]"))
	p.requireWritable(f)
	value, mask := p.value(f, text)
	return flow.SetField{Field: f, Value: value, Mask: mask}
}

func (p *parser) load(s string) flow.Action {
	text, to := p.arrow(s, "load:VALUE->FIELD[FIRST..LAST]")
	dst := p.destination(to)
	mask := flow.Ones(dst.Bits).Shl(dst.Offset).And(whole(dst.Field))
	return flow.SetField{Field: dst.Field, Value: p.immediate(dst, text).Shl(dst.Offset).And(mask), Mask: mask, Spelling: flow.AsLoad}
}

// immediate reads a value for dst: a number, or for a whole field also a value in its own format.
func (p *parser) immediate(dst flow.Slice, s string) flow.Value {
	if _, ok := integer(s); ok || !isWhole(dst) {
		return p.number(s, dst.Bits)
	}
	value, mask := p.value(dst.Field, s)
	if mask != whole(dst.Field) {
		p.fail("%s cannot have a mask here", quote(s))
	}
	return value
}

func (p *parser) move(s string) flow.Action {
	from, to := p.arrow(s, "move:FIELD[]->FIELD[]")
	m := flow.Move{Src: p.slice(from), Dst: p.destination(to)}
	p.requireSameWidth(m.Src, m.Dst)
	return m
}

func (p *parser) requireSameWidth(src, dst flow.Slice) {
	if src.Bits != dst.Bits {
		p.fail("the source has %d bits and the destination %d", src.Bits, dst.Bits)
	}
}

func (p *parser) decTTL(s string) flow.Action {
	var d flow.DecTTL
	for t := (token{}); p.next(&s, &t); {
		d.Controllers = append(d.Controllers, p.uint16(t.text))
	}
	return d
}

func (p *parser) multipath(s string) flow.Action {
	args := p.arguments(s, 6, 6, "FIELDS,BASIS,ALGORITHM,N_LINKS,ARG,DST")
	links := p.uint32(args[3])
	if links < 1 || links > 1<<16 {
		p.fail("the number of links must be from 1 to 65536")
	}
	return flow.Multipath{
		Fields: uint16(p.word(hashWords, args[0], 16)), Basis: p.uint16(args[1]), Algorithm: uint16(p.word(multipathWords, args[2], 16)),
		MaxLink: uint16(links - 1), Arg: p.uint32(args[4]), Dst: p.destination(args[5]),
	}
}
