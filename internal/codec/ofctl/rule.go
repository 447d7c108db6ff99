package ofctl

import (
	"strconv"
	"strings"
	"time"

	"github.com/med/med/internal/packet/flow"
)

// A Flow is a rule with the counters that a dump gave it.
type Flow struct {
	flow.Rule
	Duration       time.Duration
	Packets, Bytes uint64
}

// ruleKeys are the keys of a flow that are not match fields or flags.
var ruleKeys = words{
	"actions", "priority", "table", "cookie", "idle_timeout", "hard_timeout", "importance", "out_port", "out_group",
	"duration", "n_packets", "n_bytes", "idle_age", "hard_age", "table_id",
}

// A flowLine is all that a rule or a flow-mod may say.
type flowLine struct {
	Flow
	match                    matchBuilder
	filterCookie, filterMask uint64
	outPort, outGroup        uint32

	hasTable, hasCookie, hasFilter, hasActions bool
}

// ParseRule reads a line of dump-flows or add-flows.
func ParseRule(text string, names *Names) (flow.Rule, error) {
	p := parser{names: names}
	return result(&p, p.flow(text).Rule)
}

func (p *parser) flow(text string) Flow {
	var line flowLine
	p.flowLine(&line, text)
	p.requireAddable(&line)
	return line.Flow
}

func (p *parser) requireAddable(line *flowLine) {
	if !line.hasActions {
		p.fail(`the flow has no "actions="`)
	}
	if line.hasFilter {
		p.fail("a new flow's cookie cannot have a mask")
	}
}

func (p *parser) flowLine(line *flowLine, s string) {
	const shortFlow = 64 // bytes; such a flow seldom has more than two terms
	line.Priority, line.outPort, line.outGroup = flow.DefaultPriority, flow.PortAny, flow.GroupAny
	line.match.Terms = carve(&p.freeTerms, choose(len(s) < shortFlow, 2, 4), p.chunk)
	for t := (token{}); !line.hasActions && p.next(&s, &t) && p.err == nil; {
		key := t.key
		if key != "" && key[0] < 'a' {
			key = strings.ToLower(key)
		}
		if key == "actions" || key == "action" {
			if len(t.text) == len(key) {
				p.fail(`expected "actions=", with no space before the equals sign`)
			}
			line.Actions, line.hasActions = p.ruleActions(t.fromValue), true
		} else if p.ruleOption(line, key, t.value) {
			p.blame(nil, key)
		} else if t.value != "" || !line.setFlag(key) {
			p.matchField(&line.match, &t)
		}
	}
	line.Match = line.match.finish()
}

func (line *flowLine) setFlag(key string) bool {
	if !strings.Contains(key, "_") && key != "emergency" {
		return false
	}
	i := ruleFlagWords.index(key)
	if i >= 0 {
		line.Flags |= 1 << i
	}
	return i >= 0 || key == "allow_hidden_fields" || key == "no_readonly_table"
}

// ruleOption reads a token if it is one of a rule's own.
func (p *parser) ruleOption(line *flowLine, key, s string) bool {
	switch key {
	case "priority":
		line.Priority = p.uint16(s)
	case "table", "table_id":
		line.Table, line.hasTable = p.table(s), true
	case "cookie":
		if !strings.Contains(s, "/") {
			line.Cookie, line.hasCookie = p.uint64(s), true
			break
		}
		if value, all := strings.CutSuffix(s, "/-1"); all {
			s = value
		}
		line.filterCookie, line.filterMask = p.maskedUint64(s)
		line.hasFilter = true
	case "idle_timeout":
		line.IdleTimeout = p.uint16(s)
	case "hard_timeout":
		line.HardTimeout = p.uint16(s)
	case "importance":
		line.Importance = p.uint16(s)
	case "out_port":
		line.outPort = p.port(s)
	case "out_group":
		line.outGroup = p.id(groupIDs, s)
	case "duration":
		line.Duration = p.duration(s)
	case "n_packets":
		line.Packets = p.counter(s)
	case "n_bytes":
		line.Bytes = p.counter(s)
	case "idle_age", "hard_age", "n_offload_packets", "n_offload_bytes":
		p.counter(s)
	default:
		return false
	}
	return true
}

// counter reads a count, which is "?" where the switch keeps none.
func (p *parser) counter(s string) uint64 {
	if s == "?" {
		return 0
	}
	return p.uint64(s)
}

func (p *parser) duration(s string) time.Duration {
	secondsText, fractionText, _ := strings.Cut(strings.TrimSuffix(strings.TrimSuffix(s, "s"), "S"), ".")
	seconds, ok := digits(secondsText, 10)
	fraction, fractionOK := digits(fractionText, 10)
	if !ok || !seconds.Shr(32).IsZero() || fractionText != "" && !fractionOK || len(fractionText) > 9 {
		p.fail("%s is not a number of seconds", quote(s))
	}
	for range 9 - len(fractionText) {
		fraction.Lo *= 10
	}
	return time.Duration(seconds.Lo)*time.Second + time.Duration(fraction.Lo)
}

// FormatRule prints a rule as add-flows reads it.
func FormatRule(r *flow.Rule) string {
	b := appendRuleHead(make([]byte, 0, 256), r, r.Table != 0)
	b = appendMatch(appendDecimal(b, "priority=", r.Priority), r.Match)
	return string(appendActions(append(b, " actions="...), r.Actions))
}

// appendRuleHead prints what stands before the priority, each item with a separator after it.
func appendRuleHead(b []byte, r *flow.Rule, table bool) []byte {
	if r.Cookie != 0 {
		b = append(strconv.AppendUint(append(b, "cookie=0x"...), r.Cookie, 16), ", "...)
	}
	if table {
		b = append(appendDecimal(b, "table=", r.Table), ", "...)
	}
	b = appendIf(appendNonZero(b, "idle_timeout=", r.IdleTimeout), r.IdleTimeout != 0, " ")
	b = appendIf(appendNonZero(b, "hard_timeout=", r.HardTimeout), r.HardTimeout != 0, " ")
	for _, flag := range ruleFlagWords.set(uint64(r.Flags)) {
		b = append(append(b, flag...), ' ')
	}
	return appendIf(appendNonZero(b, "importance=", r.Importance), r.Importance != 0, " ")
}
