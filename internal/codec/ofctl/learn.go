package ofctl

import (
	"strings"

	"github.com/med/med/internal/packet/flow"
)

func (p *parser) learn(s string) flow.Action {
	l := flow.Learn{Table: 1, Priority: flow.DefaultPriority}
	for t := (token{}); p.next(&s, &t); {
		switch strings.ToLower(t.key) {
		case "table":
			l.Table = p.table(t.value)
		case "priority":
			l.Priority = p.uint16(t.value)
		case "idle_timeout":
			l.Idle = p.uint16(t.value)
		case "hard_timeout":
			l.Hard = p.uint16(t.value)
		case "fin_idle_timeout":
			l.FinIdle = p.uint16(t.value)
		case "fin_hard_timeout":
			l.FinHard = p.uint16(t.value)
		case "cookie":
			l.Cookie = p.uint64(t.value)
		case "send_flow_rem":
			l.SendRemoved = true
		case "delete_learned":
			l.DeleteLearned = true
		case "limit":
			l.Limit = p.uint32(t.value)
		case "result_dst":
			l.Result = p.destination(t.value)
		case "output":
			src := p.slice(t.value)
			l.Specs = append(l.Specs, flow.LearnSpec{Kind: flow.LearnOutput, Bits: src.Bits, Src: src})
		case "load":
			from, to := p.arrow(t.value, "load:SOURCE->FIELD[]")
			l.Specs = append(l.Specs, p.learnSpec(flow.LearnLoad, from, p.destination(to)))
		default:
			l.Specs = append(l.Specs, p.learnSpec(flow.LearnMatch, t.value, p.slice(t.key)))
		}
	}
	return l
}

// learnSpec reads the source of a match or load: a value, a field, or nothing for dst itself.
func (p *parser) learnSpec(kind flow.LearnKind, source string, dst flow.Slice) flow.LearnSpec {
	spec := flow.LearnSpec{Kind: kind, Bits: dst.Bits, Dst: dst}
	_, reserved := reservedPorts[strings.ToLower(source)]
	switch {
	case source == "":
		spec.Src = dst
	case isField(source) && (!reserved || source == "in_port"):
		spec.Src = p.slice(source)
		p.requireSameWidth(spec.Src, dst)
	default:
		spec.Value = p.immediate(dst, source)
	}
	return spec
}

func appendLearn(b []byte, l flow.Learn) []byte {
	b = append(appendDecimal(b, "learn(table=", l.Table), ',')
	b = appendNonZero(b, "idle_timeout=", l.Idle)
	b = appendNonZero(b, "hard_timeout=", l.Hard)
	b = appendNonZero(b, "fin_idle_timeout=", l.FinIdle)
	b = appendNonZero(b, "fin_hard_timeout=", l.FinHard)
	if l.Priority != flow.DefaultPriority {
		b = append(appendDecimal(b, "priority=", l.Priority), ',')
	}
	b = appendIf(b, l.SendRemoved, "send_flow_rem,")
	b = appendIf(b, l.DeleteLearned, "delete_learned,")
	if l.Cookie != 0 {
		b = append(appendHex(append(b, "cookie="...), flow.Uint(l.Cookie)), ',')
	}
	b = appendNonZero(b, "limit=", l.Limit)
	if l.Result.Field != flow.NoField {
		b = append(appendSlice(append(b, "result_dst="...), l.Result), ',')
	}
	for _, spec := range l.Specs {
		b = append(appendLearnSpec(b, spec), ',')
	}
	return closeList(b)
}

func appendLearnSpec(b []byte, spec flow.LearnSpec) []byte {
	immediate, f := spec.Src.Field == flow.NoField, spec.Dst.Field
	source := func(b []byte) []byte {
		if immediate {
			return appendHex(b, spec.Value)
		}
		return appendSlice(b, spec.Src)
	}
	switch {
	case spec.Kind == flow.LearnOutput:
		return source(append(b, "output:"...))
	case spec.Kind == flow.LearnLoad:
		return appendSlice(append(source(append(b, "load:"...)), "->"...), spec.Dst)
	case spec.Src == spec.Dst:
		return source(b)
	case immediate && isWhole(spec.Dst) && spec.Value.AndNot(whole(f)).IsZero():
		return appendValue(append(b, f.String()+"="...), f, spec.Value, whole(f))
	}
	return source(append(appendSlice(b, spec.Dst), '='))
}
