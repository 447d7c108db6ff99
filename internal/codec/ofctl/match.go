package ofctl

import (
	"cmp"
	"slices"
	"strings"

	"github.com/med/med/internal/packet/flow"
)

// ParseMatch reads fields such as "tcp,nw_dst=192.0.2.0/24". Like ovs-ofctl, it ignores a field whose
// prerequisites are missing.
func ParseMatch(text string, names *Names) (flow.Match, error) {
	p := parser{names: names}
	var m matchBuilder
	for t := (token{}); p.next(&text, &t); {
		p.matchField(&m, &t)
	}
	return result(&p, m.finish())
}

// A matchBuilder collects the fields of a match in any order.
type matchBuilder struct {
	flow.Match
	seen  [4]uint64 // a bit for each flow.Field so far
	needs uint32    // a bit for each flow.Prerequisite of the fields so far
	// normalized says that finish met a field without its prerequisite.
	normalized bool
	// With track set, given lists each field that was written.
	track bool
	given []givenField
}

type givenField struct {
	name        string
	field       flow.Field
	value, mask flow.Value
}

// set adds to what the match demands of f.
func (m *matchBuilder) set(f flow.Field, value, mask flow.Value) {
	m.needs |= 1 << f.Info().Needs
	m.Set(f, value, mask)
}

// replace is set for a field that may have been given before: the last one counts.
func (m *matchBuilder) replace(f flow.Field, value, mask flow.Value) {
	if m.seen[f/64]>>(f%64)&1 != 0 {
		m.Match = without(m.Match, f)
	}
	m.seen[f/64] |= 1 << (f % 64)
	m.set(f, value, mask)
}

// without returns m with no demand on f.
func without(m flow.Match, f flow.Field) flow.Match {
	var bits flow.Header
	bits.Set(f, flow.Ones(128))
	var terms []flow.Term
	for _, t := range m.Terms {
		if t.Mask &^= bits[t.Word]; t.Mask != 0 {
			t.Value &= t.Mask
			terms = append(terms, t)
		}
	}
	return flow.Match{Terms: terms, Opaque: m.Opaque}
}

func (m *matchBuilder) finish() flow.Match {
	for p := flow.Always + 1; m.needs>>p != 0; p++ {
		if m.needs>>p&1 != 0 && !p.MetBy(m.Match) {
			m.Normalize()
			m.normalized = true
			break
		}
	}
	if len(m.Terms) == 0 {
		m.Terms = nil
	}
	if len(m.Opaque) < 2 {
		return m.Match
	}
	slices.SortStableFunc(m.Opaque, func(a, b flow.OpaqueField) int {
		if a.Wire != nil || b.Wire != nil { // these keep the order that they came in
			return 0
		}
		return cmp.Compare(a.Name, b.Name)
	})
	return m.Match
}

// ignored explains the first field that finish dropped, or returns "".
func (m *matchBuilder) ignored() string {
	for _, g := range m.given {
		if _, kept := m.Get(g.field); kept.IsZero() && !g.mask.IsZero() && g.field.Info().Needs != flow.Always {
			return g.name + " needs " + g.remedy()
		}
	}
	return ""
}

func (g givenField) remedy() string {
	if strings.HasPrefix(g.name, "tp_") {
		return "tcp, udp or sctp"
	}
	return remedies[g.field.Info().Needs]
}

// matchField reads one token of a match.
func (p *parser) matchField(m *matchBuilder, t *token) {
	if len(t.key) == len(t.text) && m.shorthand(t.key) {
		return
	}
	if f, ok := fieldsByName[t.key]; ok {
		p.plainField(m, f, t)
		return
	}
	key := strings.ToLower(t.key)
	before := p.err
	switch {
	case key != t.key:
		lower := token{key: key, value: t.value, text: key + t.text[len(t.key):]}
		p.matchField(m, &lower)
	case key == "eth":
	case key == "dl_vlan" || key == "dl_vlan_pcp":
		p.vlanField(m, flow.VLANTCI, t)
	case key == "dl_vlan1" || key == "dl_vlan_pcp1":
		p.vlanField(m, flow.InnerTCI, t)
	case key == "opaque_field":
		raw := p.opaque(t.value)
		m.Opaque = append(m.Opaque, flow.OpaqueField{Name: raw.Name, Text: raw.Text, Wire: raw.Wire})
	case foreignFields[key] != "":
		m.addOpaque(foreignFields[key], t.value)
	case strings.Contains(key, "[") && isField(key):
		p.sliceField(m, t)
		p.keepForeign(before, m, key, t.value)
	case p.err == nil:
		p.fail("unknown field %s%s", quote(t.key), suggestField(key, matchWords...))
	}
}

// matchWords are what else a mistyped field may have been meant as.
var matchWords = func() []string {
	others := slices.Concat([]string{"dl_vlan", "dl_vlan_pcp"}, ruleKeys, ruleFlagWords)
	for _, s := range shorthands {
		others = append(others, s.name)
	}
	return others
}()

func (m *matchBuilder) shorthand(name string) bool {
	for i := range shorthands {
		if s := &shorthands[i]; s.name == name {
			m.set(flow.EthType, flow.Uint(s.ethType), flow.Uint(0xffff))
			if s.proto != 0 {
				m.set(flow.IPProto, flow.Uint(s.proto), flow.Uint(0xff))
			}
			return true
		}
	}
	return false
}

func (m *matchBuilder) addOpaque(name, text string) {
	m.Opaque = append(m.Opaque, flow.OpaqueField{Name: name, Text: strings.ToLower(text)})
}

// keepForeign turns the failure that meetForeign made into an opaque field.
func (p *parser) keepForeign(before error, m *matchBuilder, name, text string) bool {
	if p.foreign == "" {
		return false
	}
	p.err, p.foreign = before, ""
	m.addOpaque(name, text)
	return true
}

func (p *parser) plainField(m *matchBuilder, f flow.Field, t *token) {
	if f == flow.InPort16 {
		f = flow.InPort
	}
	if t.value == "" && isTunnelOption(f) { // the option must be present, with any value
		m.addOpaque(f.String(), "")
		return
	}
	before := p.err
	value, mask := p.value(f, t.value)
	if p.keepForeign(before, m, f.String(), t.value) {
		return
	}
	if p.strict && f.Info().Traits&flow.Maskable == 0 && mask != whole(f) && !mask.IsZero() {
		p.fail("this field takes no mask")
	}
	p.blame(before, t.key)
	if m.track {
		m.given = append(m.given, givenField{t.key, f, value, mask})
	}
	switch {
	case f == flow.IPTOS:
		f, value, mask = flow.IPDSCP, value.Shr(2), mask.Shr(2)
	case f == flow.VLANPCP && !mask.IsZero():
		m.set(flow.VLANTCI, flow.Uint(flow.VLANPresent), flow.Uint(flow.VLANPresent))
	case f == flow.PacketType && value.IsZero():
		return
	}
	m.replace(f, value, mask)
}

// vlanField reads OpenFlow 1.0's dl_vlan or dl_vlan_pcp.
func (p *parser) vlanField(m *matchBuilder, tci flow.Field, t *token) {
	const untagged = 0xffff
	before := p.err
	switch n, _ := integer(t.value); {
	case t.value == "*":
	case strings.Contains(t.key, "pcp"):
		m.set(tci, flow.Uint(p.number(t.value, 3).Lo<<13|flow.VLANPresent), flow.Uint(0xf000))
	case n == flow.Uint(untagged):
		m.set(tci, flow.Value{}, flow.Uint(0xffff))
	default:
		m.set(tci, flow.Uint(p.number(t.value, 12).Lo|flow.VLANPresent), flow.Uint(0x1fff))
	}
	p.blame(before, t.key)
}

// sliceField reads FIELD[FIRST..LAST]=VALUE. A single bit without a value is set.
func (p *parser) sliceField(m *matchBuilder, t *token) {
	s := p.slice(t.key)
	if s.Field != flow.NoField && isWhole(s) && t.value != "" && !strings.HasPrefix(t.value, "0x") {
		p.plainField(m, s.Field, t)
		return
	}
	value := p.number(cmp.Or(t.value, "1"), s.Bits)
	if p.err == nil {
		m.set(s.Field, value.Shl(s.Offset), flow.Ones(s.Bits).Shl(s.Offset).And(whole(s.Field)))
	}
}
