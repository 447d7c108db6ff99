package viewer

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// What a search says of the rule or route that its packets meet in a table.
const (
	wins          = "wins"
	winsOtherwise = "wins, unless a narrower one matches"
)

// A query is a search, as one node understands it.
type query struct {
	// words must each be somewhere in a row's text.
	words []string
	// table is the only one to search, or -1.
	table int
	// fields are the addresses and match fields, as typed. A row that spells them all out is found.
	fields []string
	// packets are those that the fields describe, and asked has the bits that the fields set themselves.
	packets flow.Match
	asked   flow.Header
	// destination is valid if the fields name one.
	destination netip.Prefix
}

// protocols are tried in turn before the fields of a search, which may leave their prerequisites out.
var protocols = []string{"", "ip", "ipv6", "tcp", "tcp6", "arp", "icmp"}

func parseQuery(search string, node *model.Node) query {
	q := query{table: -1}
	parse := func(fields ...string) (flow.Match, bool) {
		m, err := ofctl.ParseMatch(strings.Join(fields, ","), node.Names())
		return m, err == nil
	}
	// counts reports whether a field takes effect after others.
	counts := func(field string, after ...string) bool {
		without, _ := parse(after...)
		with, ok := parse(append(slices.Clip(after), field)...)
		return ok && !with.Equal(without)
	}
	var bare, valued []string
	for _, word := range strings.FieldsFunc(search, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		field, lower := word, strings.ToLower(word)
		name, value, _ := strings.Cut(lower, "=")
		if prefix, ok := parsePrefix(word); ok {
			q.destination, field = prefix, cmp.Or(when(prefix.Addr().Is4(), "nw_dst="), "ipv6_dst=")+prefix.String()
			lower = strings.TrimSuffix(lower, when(prefix.IsSingleIP(), "/"+strconv.Itoa(prefix.Bits())))
		} else if prefix, ok := parsePrefix(value); ok && slices.Contains([]string{"nw_dst", "ip_dst", "ipv6_dst"}, name) {
			q.destination = prefix
		}
		switch table, err := strconv.ParseUint(value, 10, 31); {
		case name == "table" && err == nil:
			q.table = int(table)
		case !slices.ContainsFunc(protocols, func(protocol string) bool { return counts(field, protocol) }):
			q.words = append(q.words, lower)
		case strings.Contains(field, "="):
			q.fields, valued = append(q.fields, lower), append(valued, field)
		default:
			q.fields, bare = append(q.fields, lower), append(bare, field)
		}
	}
	for _, protocol := range protocols {
		given := append([]string{protocol}, bare...)
		if slices.ContainsFunc(valued, func(field string) bool { return !counts(field, given...) }) {
			continue
		}
		q.packets, _ = parse(append(given, valued...)...)
		implied, _ := parse(given...)
		for _, t := range q.packets.Terms {
			if q.asked[t.Word] = t.Mask; len(valued) > 0 {
				q.asked[t.Word] &^= implied.Term(t.Word).Mask
			}
		}
		break
	}
	return q
}

func parsePrefix(text string) (netip.Prefix, bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix.Masked(), err == nil
}

// concerns reports whether a match tests what the search asks about, and lets some of its packets in.
func (q *query) concerns(m flow.Match) bool {
	return slices.ContainsFunc(m.Terms, func(t flow.Term) bool { return t.Mask&q.asked[t.Word] != 0 }) && m.Overlaps(q.packets)
}

// means reports whether an object is about the packets of the search.
func (q *query) means(object any) bool {
	switch o := object.(type) {
	case *model.Rule:
		return q.concerns(o.Match)
	case *model.Route:
		return o.Dst.Overlaps(q.destination)
	case model.FirewallRule:
		return o.Chain != nil && o.Place < len(o.Chain.Rules) && q.concerns(o.Chain.Rules[o.Place].Match)
	}
	return false
}

// tableOf returns the table of a rule or route, and -1 for anything else.
func tableOf(object any) int {
	switch o := object.(type) {
	case *model.Rule:
		return int(o.Table)
	case *model.Route:
		return int(o.Table)
	}
	return -1
}

// winners returns the rule or route of each table that takes all packets of the search which no
// narrower one does. Rules must come by falling priority.
func (q *query) winners(objects []any) map[any]string {
	best, rivalled := map[int]any{}, map[int]bool{}
	if len(q.packets.Terms) == 0 {
		return nil
	}
	for _, object := range objects {
		table := tableOf(object)
		switch o := object.(type) {
		case *model.Rule:
			if best[table] != nil || !o.Match.Overlaps(q.packets) {
				continue
			}
			if o.Match.Covers(q.packets) && len(o.Match.Opaque) == 0 {
				best[table] = o
			} else {
				rivalled[table] = true
			}
		case *model.Route:
			if !o.Dst.Overlaps(q.destination) {
				continue
			}
			if old, _ := best[table].(*model.Route); o.Dst.Bits() > q.destination.Bits() || o.From.IsValid() || o.TOS != 0 {
				rivalled[table] = true
			} else if old == nil || o.Dst.Bits() > old.Dst.Bits() {
				best[table] = o
			}
		}
	}
	verdicts := map[any]string{}
	for table, object := range best {
		verdicts[object] = cmp.Or(when(rivalled[table], winsOtherwise), wins)
	}
	return verdicts
}

// search returns the objects that a search finds, the winners first.
func (l *listing) search(search string) (found []any, verdicts map[any]string) {
	if strings.TrimSpace(search) == "" {
		return l.objects, nil
	}
	q := parseQuery(search, l.node)
	admits := func(object any) bool {
		return (q.table < 0 || tableOf(object) == q.table) &&
			!slices.ContainsFunc(q.words, func(word string) bool { return !strings.Contains(l.textOf(object), word) })
	}
	// A catch-all is news in the first table, and in one that has other rules for these packets.
	tables := map[int]bool{max(q.table, 0): true}
	verdicts = q.winners(l.objects)
	var winners []any
	for _, object := range l.objects {
		if !admits(object) {
			continue
		}
		relevant := q.means(object) || !slices.ContainsFunc(q.fields, func(field string) bool { return !spellsOut(l.textOf(object), field) })
		if tables[tableOf(object)] = tables[tableOf(object)] || relevant; verdicts[object] != "" {
			winners = append(winners, object)
		} else if relevant {
			found = append(found, object)
		}
	}
	return append(slices.DeleteFunc(winners, func(object any) bool { return !tables[tableOf(object)] }), found...), verdicts
}

// spellsOut reports whether a text has a word whole: 10.0.0.1 is not in 10.0.0.16.
func spellsOut(text, word string) bool {
	joins := func(i int) bool {
		return i >= 0 && i < len(text) && (text[i] == '.' || text[i] == '_' || unicode.IsDigit(rune(text[i])) || unicode.IsLetter(rune(text[i])))
	}
	for from := 0; ; from++ {
		i := strings.Index(text[from:], word)
		if i < 0 {
			return false
		}
		if from += i; !joins(from-1) && !joins(from+len(word)) {
			return true
		}
	}
}
