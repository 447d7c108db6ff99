package iproute

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/med/med/internal/packet/routing"
)

// A rule is a routing.Rule being read.
type rule struct {
	routing.Rule
	family      Family
	hasPriority bool
}

// rule takes a rule as ip prints it or is given it.
func (w *words) rule() rule {
	var r rule
	if priority, ok := strings.CutSuffix(w.peek(), ":"); ok && isNumber(priority) {
		w.skip()
		w.last = "priority"
		r.Priority, r.hasPriority = w.asNumber(priority, 32), true
	}
	for w.more() {
		switch {
		case w.accept("priority", "preference", "pref", "prio", "order"):
			r.Priority, r.hasPriority = w.number(32), true
		case w.accept("[detached]", "[unresolved]", "type"):
		case w.accept("proto", "protocol"):
			protocol := unless("unspec", unless("kernel", strings.ToLower(w.value())))
			r.Extra = join(r.Extra, attribute("proto", protocol))
		case w.accept("realms", "realm"):
			r.Extra = join(r.Extra, "realms", w.value())
		case !w.selector(&r) && !w.ruleAction(&r.Rule):
			w.unknown("a rule")
		}
	}
	return r
}

// selector takes one of a rule's selectors, if one comes next.
func (w *words) selector(r *rule) bool {
	switch {
	case w.accept("not"):
		r.Not = true
	case w.accept("from"):
		r.From = w.rulePrefix(&r.family)
	case w.accept("to"):
		r.To = w.rulePrefix(&r.family)
	case w.accept("iif", "dev"):
		r.In = w.value()
	case w.accept("oif"):
		r.Out = w.value()
	case w.accept("tos", "dsfield"):
		r.TOS = w.tos()
	case w.accept("fwmark"):
		mark, mask, masked := strings.Cut(w.value(), "/")
		r.Mark = w.asNumber(mark, 32)
		if masked {
			r.MarkMask = w.asNumber(mask, 32)
		} else {
			r.MarkMask = math.MaxUint32
		}
	case w.accept("ipproto"):
		r.Proto = w.ipProtocol()
	case w.accept("sport"):
		r.SrcPorts = w.ports(&r.Opaque)
	case w.accept("dport"):
		r.DstPorts = w.ports(&r.Opaque)
	case w.accept("uidrange", "tun_id", "suppress_ifgroup", "dscp", "flowlabel", "nat", "map-to"):
		r.Opaque = join(r.Opaque, w.last, w.value())
	default:
		return false
	}
	return true
}

func (w *words) ipProtocol() uint8 {
	word := strings.ToLower(w.value())
	if number, ok := protocolNumbers[word]; ok {
		return number
	}
	return uint8(w.asNumber(strings.TrimPrefix(word, "ipproto-"), 8))
}

// ports takes a port or a range. A port with a mask is added to opaque instead.
func (w *words) ports(opaque *string) [2]uint16 {
	word := w.value()
	if strings.Contains(word, "/") {
		*opaque = join(*opaque, w.last, word)
		return [2]uint16{}
	}
	first, last, isRange := strings.Cut(word, "-")
	if !isRange {
		last = first
	}
	ports := [2]uint16{uint16(w.asNumber(first, 16)), uint16(w.asNumber(last, 16))}
	if ports[0] == 0 || ports[0] > ports[1] {
		w.failf("%.60q is not a port or a range of ports", word)
	}
	return ports
}

// ruleAction takes one word of a rule's action, if one comes next.
func (w *words) ruleAction(r *routing.Rule) bool {
	switch {
	case w.accept("l3mdev"):
		r.L3mdev = true
	case w.accept("lookup", "table"):
		if r.L3mdev = w.accept("[l3mdev-table]"); !r.L3mdev {
			r.Table, r.TableName = w.table()
		}
	case w.accept("suppress_prefixlength", "sup_pl"):
		r.MinPrefix = int(w.number(8)) + 1
	case w.accept("goto"):
		r.Action, r.Goto = routing.RuleGoto, w.number(32)
	case w.accept("nop", "blackhole", "unreachable", "prohibit"):
		r.Action = routing.RuleAction(w.last)
	case w.accept("unicast"):
	default:
		return false
	}
	return true
}

// settleRules gives each rule of a dump its family, which ip does not print. A dump may be the
// output of "ip rule" and of "ip -6 rule", in either order.
func settleRules(rules []rule, family Family) []routing.Rule {
	lists := splitRules(rules)
	families := make([]Family, len(lists))
	for i, list := range lists {
		families[i] = shownFamily(list)
	}
	if len(lists) == 2 {
		orderFamilies(families, lists)
	}
	settled := []routing.Rule{}
	for i, list := range lists {
		if families[i] == AnyFamily {
			families[i] = family
		}
		for _, r := range list {
			r.IPv6 = r.family == IPv6 || r.family == AnyFamily && families[i] == IPv6
			settled = append(settled, r.Rule)
			if r.family == AnyFamily && families[i] == bothFamilies {
				r.IPv6 = true
				settled = append(settled, r.Rule)
			}
		}
	}
	return settled
}

// splitRules finds where a second list begins: the priority falls, and there are rules of the
// kernel's own on both sides.
func splitRules(rules []rule) [][]rule {
	isKernels := func(r rule) bool { return r.looksUp(routing.TableLocal) || r.looksUp(routing.TableMain) }
	first := slices.IndexFunc(rules, isKernels)
	for i := first + 1; first >= 0 && i < len(rules); i++ {
		if rules[i].Priority < rules[i-1].Priority {
			if slices.ContainsFunc(rules[i:], isKernels) {
				return [][]rule{rules[:i], rules[i:]}
			}
			break
		}
	}
	return [][]rule{rules}
}

// looksUp says whether the rule sends every packet to this table.
func (r rule) looksUp(table uint32) bool {
	return r.Rule == routing.Rule{Priority: r.Priority, Table: table, Extra: r.Extra}
}

func shownFamily(rules []rule) Family {
	var family Family
	for _, r := range rules {
		family |= r.family
	}
	return family
}

// orderFamilies gives two lists a family each. Only IPv4 has a rule for the table "default".
func orderFamilies(families []Family, lists [][]rule) {
	for i, list := range lists {
		if families[i] == AnyFamily && slices.ContainsFunc(list, func(r rule) bool { return r.looksUp(routing.TableDefault) }) {
			families[i] = IPv4
		}
	}
	if families[0] == AnyFamily && families[1] == AnyFamily {
		families[0] = IPv4
	}
	for i := range families {
		if families[i] == AnyFamily {
			families[i] = bothFamilies &^ families[1-i]
		}
	}
}

// FormatRule writes a rule as "ip rule" does.
func FormatRule(r routing.Rule) string {
	table := formatTable(r.Table, r.TableName)
	if r.L3mdev {
		table = "[l3mdev-table]"
	}
	return decimal(r.Priority) + ":\t" + formatRuleWords(r, when(r.L3mdev || r.Table != 0, "lookup "+table))
}

func formatRuleWords(r routing.Rule, lookup string) string {
	mark := fmt.Sprintf("fwmark %#x", r.Mark) + when(r.MarkMask != math.MaxUint32, fmt.Sprintf("/%#x", r.MarkMask))
	return join(when(r.Not, "not"), "from", formatPrefix(r.From, "all"),
		attribute("to", formatPrefix(r.To, "")),
		when(r.TOS != 0, "tos "+formatTOS(r.TOS)),
		when(r.Mark != 0 || r.MarkMask != 0, strings.Replace(mark, " 0x0", " 0", 1)),
		attribute("iif", r.In), attribute("oif", r.Out), r.Opaque,
		when(r.Proto != 0, "ipproto "+nameOf(protocolNumbers, r.Proto, "ipproto-"+decimal(r.Proto))),
		attribute("sport", formatPorts(r.SrcPorts)), attribute("dport", formatPorts(r.DstPorts)),
		lookup,
		when(r.MinPrefix > 0, "suppress_prefixlength "+decimal(r.MinPrefix-1)),
		string(r.Action), when(r.Action == routing.RuleGoto, decimal(r.Goto)), r.Extra)
}

func formatPorts(ports [2]uint16) string {
	return when(ports[0] != 0, decimal(ports[0])+when(ports[1] != ports[0], "-"+decimal(ports[1])))
}
