package ofctl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
)

// The commands that each kind of update has.
var (
	flowCommands  = []flow.Command{flow.Add, flow.Modify, flow.ModifyStrict, flow.Delete, flow.DeleteStrict}
	groupCommands = []flow.Command{flow.Add, flow.Modify, flow.Delete, flow.AddOrModify, flow.InsertBucket, flow.RemoveBucket}
	meterCommands = []flow.Command{flow.Add, flow.Modify, flow.Delete}
)

// ParseUpdate reads a line of ovs-ofctl bundle: "[flow] VERB ...", "group VERB ..." or "meter VERB ...".
// Without a verb it adds. The update means what it does in a bundle, which is OpenFlow 1.4: a modify
// without a table applies to table 0, adds no rule and keeps cookies.
func ParseUpdate(text string, names *Names) (flow.Update, error) {
	update, _, err := ParseUpdateWarning(text, names)
	return update, err
}

// ParseUpdateWarning is ParseUpdate for what a person typed. It also returns a warning, or "", if the
// match has a field that Open vSwitch ignores for want of a prerequisite.
func ParseUpdateWarning(text string, names *Names) (update flow.Update, warning string, err error) {
	p := parser{names: names, strict: true}
	switch kind, rest := CutWord(text); strings.ToLower(kind) {
	case "group":
		update = p.groupMod(p.verb(rest, groupCommands))
	case "meter":
		update = p.meterMod(p.verb(rest, meterCommands))
	case "flow":
		update, warning = p.flowMod(p.verb(rest, flowCommands))
	default:
		update, warning = p.flowMod(p.verb(text, flowCommands))
	}
	if p.err != nil {
		return nil, "", p.err
	}
	return update, warning, nil
}

// CutWord splits text after its first word, and trims the space around that.
func CutWord(text string) (word, rest string) {
	text = textfile.TrimIndent(text)
	for i := range len(text) {
		if text[i] == ' ' || text[i] == '\t' {
			return text[:i], textfile.TrimIndent(text[i:])
		}
	}
	return text, ""
}

func (p *parser) verb(text string, commands []flow.Command) (flow.Command, string) {
	word, rest := CutWord(text)
	i := commandWords.index(strings.ReplaceAll(word, "-", "_"))
	if i >= 0 && slices.Contains(commands, flow.Command(i)) {
		return flow.Command(i), rest
	}
	if !strings.ContainsAny(word, "=,") && !new(matchBuilder).shorthand(strings.ToLower(word)) {
		var verbs words
		for _, command := range commands {
			verbs = append(verbs, commandWords[command])
		}
		p.unknown(word, verbs)
	}
	return flow.Add, text
}

func (p *parser) flowMod(command flow.Command, text string) (mod *flow.FlowMod, warning string) {
	var line flowLine
	p.flowLine(&line, text)
	deletes := command == flow.Delete || command == flow.DeleteStrict
	switch {
	case command == flow.Add:
		p.requireAddable(&line)
	case !deletes && !line.hasActions:
		p.fail(`%s needs "actions="`, commandWords[command])
	case deletes && line.hasActions:
		p.fail(`%s takes no "actions="`, commandWords[command])
	case deletes && line.hasCookie:
		p.fail("to delete by cookie, give a mask: cookie=%#x/-1", line.Cookie)
	}
	if deletes && !line.hasTable {
		line.Table = flow.TableAll
	}
	p.requireConsistent(&line.Rule)
	if line.match.normalized && p.err == nil {
		again := flowLine{match: matchBuilder{track: true}}
		p.flowLine(&again, text)
		if ignored := again.match.ignored(); ignored != "" {
			warning = ignored + "; without that, Open vSwitch ignores the field"
		}
	}
	return &flow.FlowMod{
		Command: command, Rule: line.Rule, FilterCookie: line.filterCookie, FilterCookieMask: line.filterMask,
		OutPort: line.outPort, OutGroup: line.outGroup, BufferID: flow.NoBuffer,
	}, warning
}

// requireConsistent refuses actions that Open vSwitch refuses for the rule's table and match.
func (p *parser) requireConsistent(r *flow.Rule) {
	typeKnown := true
	for i, action := range r.Actions {
		switch a := action.(type) {
		case flow.GotoTable:
			if a.Table <= r.Table && r.Table != flow.TableAll {
				p.fail("goto_table:%d does not lead past table %d; resubmit can", a.Table, r.Table)
			}
			if i != len(r.Actions)-1 {
				p.fail("goto_table must be the last action")
			}
		case flow.PushMPLS, flow.PopMPLS, flow.Opaque:
			typeKnown = false
		case flow.SetField:
			needs := a.Field.Info().Needs
			if typeKnown && a.Spelling != flow.AsLegacy && needs != flow.HasVLAN && !needs.MetBy(r.Match.Typed()) {
				p.fail("to write %v, the match needs %s", a.Field, remedies[needs])
			}
		}
	}
}

// FormatBundled is FormatUpdate for a line of ovs-ofctl bundle, where a flow's begins with "flow".
func FormatBundled(update flow.Update) string {
	if _, isFlow := update.(*flow.FlowMod); isFlow {
		return "flow " + FormatUpdate(update)
	}
	return FormatUpdate(update)
}

// FormatUpdate prints any update on one line; flow, group and meter updates as ParseUpdate reads them.
func FormatUpdate(update flow.Update) string {
	switch u := update.(type) {
	case *flow.FlowMod:
		return formatFlowMod(u)
	case *flow.GroupMod:
		return "group " + commandWords.name(int(u.Command)) + " " + formatGroupMod(u)
	case *flow.MeterMod:
		return "meter " + commandWords.name(int(u.Command)) + " " + FormatMeter(&u.Meter)
	case *flow.PortMod:
		return formatPortMod(u)
	case *flow.TableMod:
		table := choose(u.Table == flow.TableAll, "all", fmt.Sprint(u.Table))
		return fmt.Sprintf("table %s miss=%s config=%#x", table, missWords.name(int(u.Miss)), u.Config)
	case *flow.TLVMod:
		text := "tlv " + commandWords.name(int(u.Command))
		for i, m := range u.Mappings {
			text += fmt.Sprintf("%s{class=%#x,type=%#x,len=%d}->tun_metadata%d", choose(i == 0, " ", ","), m.Class, m.Type, m.Length, m.Index)
		}
		return text
	}
	return ""
}

func formatFlowMod(m *flow.FlowMod) string {
	deletes := m.Command == flow.Delete || m.Command == flow.DeleteStrict
	rule := m.Rule
	if deletes { // a switch ignores the rest
		rule = flow.Rule{Table: m.Table, Priority: m.Priority, Match: m.Match}
	}
	b := append(append(make([]byte, 0, 256), commandWords.name(int(m.Command))...), ' ')
	if m.FilterCookieMask != 0 && m.Command != flow.Add {
		b = fmt.Appendf(b, "cookie=%#x/%#x, ", m.FilterCookie, m.FilterCookieMask)
	}
	b = appendRuleHead(b, &rule, rule.Table != choose[uint8](deletes, flow.TableAll, 0))
	if deletes && m.OutPort != flow.PortAny {
		b = append(appendPort(append(b, "out_port="...), m.OutPort), ", "...)
	}
	if deletes && m.OutGroup != flow.GroupAny {
		b = append(appendDecimal(b, "out_group=", m.OutGroup), ", "...)
	}
	if loose := m.Command == flow.Modify || m.Command == flow.Delete; !loose || m.Priority != flow.DefaultPriority {
		b = append(appendDecimal(b, "priority=", m.Priority), ',')
	}
	text := strings.TrimRight(string(b)+FormatMatch(m.Match), ", ")
	if deletes {
		return text
	}
	return text + " actions=" + FormatActions(m.Actions)
}

func formatGroupMod(m *flow.GroupMod) string {
	switch id := "group_id=" + groupIDs.name(m.ID); m.Command {
	case flow.Delete:
		return id
	case flow.InsertBucket, flow.RemoveBucket:
		untyped := flow.Group{Buckets: m.Buckets}
		return string(appendBuckets([]byte(id+",command_bucket_id="+bucketIDs.name(m.BucketID)), &untyped))
	default:
		return FormatGroup(&m.Group)
	}
}

func formatPortMod(m *flow.PortMod) string {
	b := appendPort([]byte("port "), m.Port)
	if m.Mask&flow.PortDown != 0 {
		b = append(b, choose(m.Config&flow.PortDown != 0, " down", " up")...)
	}
	if others := m.Mask &^ flow.PortDown; others != 0 {
		b = appendFlags(append(b, ' '), portConfigWords, uint64(m.Config), uint64(others), false)
	}
	return string(b)
}
