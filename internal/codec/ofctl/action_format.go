package ofctl

import (
	"encoding/hex"
	"fmt"
	"math/bits"
	"net/url"

	"github.com/med/med/internal/packet/flow"
)

// FormatActions prints a list of actions; an empty one is "drop".
func FormatActions(actions []flow.Action) string { return string(appendActions(nil, actions)) }

func appendActions(b []byte, actions []flow.Action) []byte {
	for i, a := range actions {
		b = appendAction(appendIf(b, i > 0, ","), a)
	}
	return appendIf(b, len(actions) == 0, "drop")
}

func appendIf(b []byte, condition bool, text string) []byte {
	if condition {
		return append(b, text...)
	}
	return b
}

// appendNonZero prints an option and a comma, unless the option is zero.
func appendNonZero[T integral](b []byte, prefix string, n T) []byte {
	if n == 0 {
		return b
	}
	return append(appendDecimal(b, prefix, n), ',')
}

func trimComma(b []byte) []byte {
	if len(b) > 0 && b[len(b)-1] == ',' {
		return b[:len(b)-1]
	}
	return b
}

// closeList ends a list of options in parentheses.
func closeList(b []byte) []byte { return append(trimComma(b), ')') }

func appendAction(b []byte, action flow.Action) []byte {
	switch a := action.(type) {
	case flow.Output:
		if b = appendPort(appendIf(b, a.Port < flow.PortUnset, "output:"), a.Port); a.Port == flow.PortController {
			return appendDecimal(b, ":", a.MaxLen)
		}
		return b
	case flow.OutputField: // the syntax has no place for its MaxLen
		return appendSlice(append(b, "output:"...), a.Src)
	case flow.OutputTruncated:
		return closeList(appendDecimal(appendPort(append(b, "output(port="...), a.Port), ",max_len=", a.MaxLen))
	case flow.Enqueue:
		return appendDecimal(appendPort(append(b, "enqueue:"...), a.Port), ":", a.Queue)
	case flow.Controller:
		return appendController(b, a)
	case flow.ToGroup:
		return appendDecimal(b, "group:", a.ID)
	case flow.Bundle:
		return appendBundle(b, a)
	case flow.GotoTable:
		return appendDecimal(b, "goto_table:", a.Table)
	case flow.Resubmit:
		return appendResubmit(b, a)
	case flow.Clone:
		return closeList(appendActions(append(b, "clone("...), a.Actions))
	case flow.WriteActions:
		return closeList(appendActions(append(b, "write_actions("...), a.Actions))
	case flow.Conjunction:
		return fmt.Appendf(b, "conjunction(%d,%d/%d)", a.ID, a.Clause, a.Clauses)
	case flow.CT:
		return appendCT(b, a)
	case flow.NAT:
		return appendNAT(b, a)
	case flow.ToMeter:
		return appendDecimal(b, "meter:", a.ID)
	case flow.SetQueue:
		return appendDecimal(b, "set_queue:", a.Queue)
	case flow.Note:
		return appendOctets(append(b, "note:"...), a.Data, '.')
	case flow.FinTimeout:
		return closeList(appendNonZero(appendNonZero(append(b, "fin_timeout("...), "idle_timeout=", a.Idle), "hard_timeout=", a.Hard))
	case flow.Sample:
		return appendSample(b, a)
	case flow.Learn:
		return appendLearn(b, a)
	case flow.Opaque:
		if a.Wire == nil {
			return append(b, a.Text...)
		}
		return appendOpaque(b, "opaque", a)
	default:
		return appendRewrite(b, action)
	}
}

func appendRewrite(b []byte, action flow.Action) []byte {
	switch a := action.(type) {
	case flow.SetField:
		return appendSetField(b, a)
	case flow.SetTransportPort:
		return appendDecimal(b, choose(a.Dst, "mod_tp_dst:", "mod_tp_src:"), a.Port)
	case flow.SetVLANVID:
		return appendDecimal(b, choose(a.Push, "mod_vlan_vid:", "set_vlan_vid:"), a.VID)
	case flow.SetVLANPCP:
		return appendDecimal(b, choose(a.Push, "mod_vlan_pcp:", "set_vlan_pcp:"), a.PCP)
	case flow.Move:
		return appendSlice(append(appendSlice(append(b, "move:"...), a.Src), "->"...), a.Dst)
	case flow.StackPush:
		return appendSlice(append(b, "push:"...), a.Src)
	case flow.StackPop:
		return appendSlice(append(b, "pop:"...), a.Dst)
	case flow.PushVLAN:
		return appendDigits(append(b, "push_vlan:0x"...), uint64(a.EthType), 4)
	case flow.PushMPLS:
		return appendDigits(append(b, "push_mpls:0x"...), uint64(a.EthType), 4)
	case flow.PopMPLS:
		return appendDigits(append(b, "pop_mpls:0x"...), uint64(a.EthType), 4)
	case flow.DecTTL:
		b = append(b, "dec_ttl"...)
		for i, id := range a.Controllers {
			b = appendDecimal(b, choose(i == 0, "(", ","), id)
		}
		return appendIf(b, len(a.Controllers) > 0, ")")
	case flow.Multipath:
		b = fmt.Appendf(b, "multipath(%s,%d,%s,%d,%d,", hashWords.name(int(a.Fields)), a.Basis, multipathWords.name(int(a.Algorithm)), int(a.MaxLink)+1, a.Arg)
		return closeList(appendSlice(b, a.Dst))
	case flow.CheckPacketLarger:
		return appendSlice(append(appendDecimal(b, "check_pkt_larger(", a.Length), ")->"...), a.Dst)
	case flow.WriteMetadata:
		return appendValue(append(b, "write_metadata:"...), flow.Metadata, flow.Uint(a.Value), flow.Uint(a.Mask))
	default:
		return append(b, plainNames[action]...)
	}
}

var plainNames = func() map[flow.Action]string {
	names := map[flow.Action]string{}
	for name, a := range plainActions {
		names[a] = name
	}
	return names
}()

func choose[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

// appendSetField keeps the action's spelling where that can express it, since ovs-ofctl diff-flows
// tells spellings apart.
func appendSetField(b []byte, a flow.SetField) []byte {
	mask := a.Mask.And(whole(a.Field))
	exact := mask == whole(a.Field)
	switch {
	case a.Spelling == flow.AsLoad:
		if dst, ok := loadedSlice(a.Field, mask); ok {
			return appendSlice(append(appendHex(append(b, "load:"...), a.Value.Shr(dst.Offset)), "->"...), dst)
		}
	case a.Spelling == flow.AsTunnel64 && exact:
		return appendHex(append(b, "set_tunnel64:"...), a.Value)
	case a.Spelling == flow.AsLegacy && exact:
		if write, ok := legacyWrites[a.Field]; ok {
			b = append(append(b, write.name...), write.open...)
			return append(appendValue(b, a.Field, a.Value, mask), write.close...)
		}
	}
	b = appendValue(append(b, "set_field:"...), a.Field, a.Value, mask)
	return append(append(b, "->"...), a.Field.String()...)
}

// loadedSlice returns the slice of f that has the bits of mask, if they are one run.
func loadedSlice(f flow.Field, mask flow.Value) (flow.Slice, bool) {
	s := flow.Slice{Field: f, Offset: bits.TrailingZeros64(mask.Lo), Bits: bits.OnesCount64(mask.Hi) + bits.OnesCount64(mask.Lo)}
	if mask.Lo == 0 {
		s.Offset += bits.TrailingZeros64(mask.Hi)
	}
	ok := s.Bits > 0 && flow.Ones(s.Bits).Shl(s.Offset) == mask
	if mask == whole(f) {
		s.Bits = max(s.Bits, f.Width())
	}
	return s, ok
}

func appendController(b []byte, c flow.Controller) []byte {
	b = append(b, "controller("...)
	start := len(b)
	if c.Reason != reasonAction {
		b = append(b, "reason="+reasonWords.name(int(c.Reason))+","...)
	}
	if c.MaxLen != wholePacket {
		b = append(appendDecimal(b, "max_len=", c.MaxLen), ',')
	}
	b = appendNonZero(b, "id=", c.ID)
	if len(c.Userdata) > 0 {
		b = append(appendOctets(append(b, "userdata="...), c.Userdata, '.'), ',')
	}
	b = appendNonZero(appendIf(b, c.Pause, "pause,"), "meter_id=", c.Meter)
	return closeList(appendIf(b, len(b) == start, "reason=action"))
}

func appendBundle(b []byte, a flow.Bundle) []byte {
	load := a.Dst.Field != flow.NoField
	b = fmt.Appendf(b, "%s(%s,%d,%s,ofport,", choose(load, "bundle_load", "bundle"), hashWords.name(int(a.Fields)), a.Basis, bundleWords.name(int(a.Algorithm)))
	if load {
		b = append(appendSlice(b, a.Dst), ',')
	}
	b = append(b, "members:"...)
	for _, member := range a.Members {
		b = append(appendPort(b, member), ',')
	}
	return closeList(b)
}

func appendResubmit(b []byte, r flow.Resubmit) []byte {
	if r.Table == flow.TableAll && !r.CT {
		return appendPort(append(b, "resubmit:"...), r.Port)
	}
	if b = append(b, "resubmit("...); r.Port != flow.PortInPort {
		b = appendPort(b, r.Port)
	}
	return closeList(appendIf(appendDecimal(b, ",", r.Table), r.CT, ",ct"))
}

func appendSample(b []byte, s flow.Sample) []byte {
	id := func(b []byte, prefix string, n uint32, src flow.Slice) []byte {
		if src.Field != flow.NoField {
			return appendSlice(append(b, prefix...), src)
		}
		return appendDecimal(b, prefix, n)
	}
	b = appendDecimal(appendDecimal(b, "sample(probability=", s.Probability), ",collector_set_id=", s.CollectorSet)
	b = id(id(b, ",obs_domain_id=", s.Domain, s.DomainSrc), ",obs_point_id=", s.Point, s.PointSrc)
	if s.Port != flow.PortAny {
		b = appendPort(append(b, ",sampling_port="...), s.Port)
	}
	if s.Direction != 0 && int(s.Direction) < len(directionWords) {
		b = append(b, ","+directionWords[s.Direction]...)
	}
	return closeList(b)
}

// appendOpaque prints MED's own spelling of an item that came as bytes.
func appendOpaque(b []byte, key string, o flow.Opaque) []byte {
	b = append(b, key+"(name="+url.QueryEscape(o.Name)...)
	if o.Text != "" {
		b = append(b, ",text="+url.QueryEscape(o.Text)...)
	}
	b = hex.AppendEncode(append(b, ",wire="...), o.Wire)
	return closeList(appendIf(b, o.Instruction, ",instruction"))
}
