package logs

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
)

var (
	commands = map[string]flow.Command{
		"ADD": flow.Add, "MOD": flow.Modify, "MOD_STRICT": flow.ModifyStrict, "DEL": flow.Delete, "DEL_STRICT": flow.DeleteStrict,
		"ADD_OR_MOD": flow.AddOrModify, "INSERT_BUCKET": flow.InsertBucket, "REMOVE_BUCKET": flow.RemoveBucket, "CLEAR": flow.Clear,
	}
	// ruleFlags are in the order of their bits.
	ruleFlags = []string{"send_flow_rem", "check_overlap", "reset_counts", "no_packet_counts", "no_byte_counts"}
)

// parseActions spares parsing a list again, as a log has far fewer lists than flows.
func (p *Parser) parseActions(text string) ([]flow.Action, error) {
	const most = 1 << 12
	if actions, ok := p.actions[text]; ok {
		return actions, nil
	}
	text = strings.Clone(text)
	actions, err := ofctl.ParseActions(text, nil)
	if err == nil {
		if p.actions == nil || len(p.actions) == most {
			p.actions = map[string][]flow.Action{}
		}
		p.actions[text] = actions
	}
	return actions, err
}

// parseMatch reads a match that may start with its priority.
func parseMatch(rule *flow.Rule, text string) (err error) {
	var n numbers
	if rest, ok := strings.CutPrefix(text, "priority="); ok {
		var priority string
		priority, text, _ = strings.Cut(rest, ",")
		rule.Priority = uint16(n.parse(priority, 16))
	}
	if rule.Match, err = ofctl.ParseMatch(text, nil); err != nil {
		return err
	}
	return n.err
}

func newFlowMod(command flow.Command) *flow.FlowMod {
	return &flow.FlowMod{
		Command: command, Rule: flow.Rule{Priority: flow.DefaultPriority}, OutPort: flow.PortAny, OutGroup: flow.GroupAny, BufferID: flow.NoBuffer,
	}
}

// flowMod reads "ADD table:1 priority=9,ip cookie:0x5 idle:9 send_flow_rem actions=output:2".
func (p *Parser) flowMod(h *Header, text string) (*flow.FlowMod, error) {
	text, actions, whole := strings.Cut(text, "actions=")
	verb, text := ofctl.CutWord(text)
	command, known := commands[verb]
	if !whole || actions == "" || !known || command > flow.DeleteStrict {
		return nil, errors.New("it is cut short, or no flow-mod")
	}
	mod, hasCookie := newFlowMod(command), false
	var n numbers
	for word := range strings.FieldsSeq(text) {
		key, v, _ := strings.Cut(word, ":")
		if strings.Contains(key, "=") {
			key = ""
		}
		switch key {
		case "table":
			mod.Table = uint8(n.parse(v, 8))
		case "cookie":
			if cookie, mask, filters := strings.Cut(v, "/"); filters {
				mod.FilterCookie, mod.FilterCookieMask = n.parse(cookie, 64), n.parse(mask, 64)
			} else {
				mod.Cookie, hasCookie = n.parse(v, 64), true
			}
		case "idle":
			mod.IdleTimeout = uint16(n.parse(v, 16))
		case "hard":
			mod.HardTimeout = uint16(n.parse(v, 16))
		case "importance":
			mod.Importance = uint16(n.parse(v, 16))
		case "pri":
			mod.Priority = uint16(n.parse(v, 16))
		case "buf":
			mod.BufferID = uint32(n.parse(v, 32))
		case "out_port":
			mod.OutPort = n.port(v)
		case "out_group":
			mod.OutGroup = uint32(n.parse(v, 32))
		default:
			if i := slices.Index(ruleFlags, word); i >= 0 {
				mod.Flags |= 1 << i
			} else if err := parseMatch(&mod.Rule, word); err != nil {
				return nil, err
			}
		}
	}
	p.settle(mod, h, hasCookie)
	var err error
	if command < flow.Delete {
		mod.Actions, err = p.parseActions(actions)
	}
	return mod, errors.Join(n.err, err)
}

// settle spells out what a flow-mod means in its version.
func (p *Parser) settle(mod *flow.FlowMod, h *Header, hasCookie bool) {
	old := h.Version == openflow.V10
	switch {
	case mod.Command == flow.Add && mod.Table == flow.TableAll:
		mod.Table = 0
	case mod.Command != flow.Add && old && mod.Table == 0 && !p.TableIDs:
		mod.Table = flow.TableAll
	}
	if mod.Command != flow.Modify && mod.Command != flow.ModifyStrict {
		return
	}
	// A cookie of 0, and the one that says to keep cookies, are both printed as nothing. ovs-ofctl
	// sends the second only in Nicira's form of the message.
	mod.SetsCookie = (old || h.Nicira) && (hasCookie || (!p.Ofctl || !h.Nicira) && mod.FilterCookieMask == 0)
	mod.AddsIfAbsent = (mod.SetsCookie || h.Version == openflow.V11) && mod.FilterCookieMask == 0
}

var removedReasons = []string{"idle", "hard", "delete", "group_delete", "meter_delete", "eviction"}

// flowRemoved reads "priority=3,tcp reason=hard table_id=0 cookie:0x7 duration1.203s idle0 hard1 pkts0 bytes0".
func flowRemoved(h *Header) (any, error) {
	match, rest, _ := strings.Cut(h.Rest, "reason=")
	removed := &openflow.FlowRemoved{Reason: openflow.RemovedReason(max(0, slices.Index(removedReasons, value(rest, ""))))}
	removed.Priority, removed.Table = flow.DefaultPriority, flow.TableAll
	var n numbers
	if table := value(rest, "table_id="); table != "" {
		removed.Table = uint8(n.parse(table, 8))
	}
	if cookie := value(rest, "cookie:"); cookie != "" {
		removed.Cookie = n.parse(cookie, 64)
	}
	var err error
	removed.Duration, err = time.ParseDuration(value(rest, " duration"))
	return removed, errors.Join(err, n.err, parseMatch(&removed.Rule, strings.TrimSpace(match)))
}

var verbs = map[string]string{
	"ADD": "add", "MOD": "modify", "DEL": "delete", "ADD_OR_MOD": "add_or_mod", "INSERT_BUCKET": "insert_bucket", "REMOVE_BUCKET": "remove_bucket",
}

// otherUpdate reads the updates that are rare enough to be slow.
func otherUpdate(h *Header, more []string) (any, error) {
	lines := dumpOf(append([]string{h.Rest}, more...)...)
	text := strings.Join(strings.Fields(lines.Text()), " ")
	verb, rest := ofctl.CutWord(text)
	switch h.Name {
	case "GROUP_MOD":
		return ofctl.ParseUpdate("group "+verbs[verb]+" "+strings.Replace(rest, "command_bucket_id:", "command_bucket_id=", 1), nil)
	case "METER_MOD":
		return ofctl.ParseUpdate("meter "+verbs[verb]+" "+strings.TrimSuffix(rest, "bands="), nil)
	case "PORT_MOD":
		return portMod(text)
	case "TABLE_MOD":
		mod, n := &flow.TableMod{Table: flow.TableAll}, numbers{}
		if table := value(text, "table_id="); table != "" && table != "ALL" {
			mod.Table = uint8(n.parse(table, 8))
		}
		miss := max(0, slices.Index([]string{"default", "controller", "continue", "drop"}, value(text, "flow_miss_config=")))
		mod.Miss, mod.Config = flow.Miss(miss), uint32(max(miss-1, 0))
		return mod, n.err
	case "TLV_TABLE_MOD", "GENEVE_TABLE_MOD":
		if command, ok := commands[verb]; ok && len(lines.Lines) > 1 {
			lines.Lines = slices.DeleteFunc(lines.Lines[2:], func(l textfile.Line) bool { return !strings.Contains(l.Text, "tun_metadata") })
			dump, err := ofctl.ReadTLVs(lines)
			return &flow.TLVMod{Command: command, Mappings: dump.Items}, err
		}
	}
	return nil, fmt.Errorf("MED does not read such a %s", h.Name)
}

// portMod reads "port: 2: addr:aa:55:aa:55:00:03 config: PORT_DOWN mask: PORT_DOWN advertise: UNCHANGED".
func portMod(text string) (any, error) {
	var n numbers
	mod := &flow.PortMod{Port: n.port(strings.TrimSuffix(value(text, "port: "), ":"))}
	if mac, err := net.ParseMAC(value(text, "addr:")); err == nil && len(mac) == len(mod.MAC) {
		mod.MAC = [6]byte(mac)
	}
	_, text, _ = strings.Cut(text, "config:")
	text, _, _ = strings.Cut(text, "advertise:")
	config, mask, whole := strings.Cut(text, "mask:")
	dump, err := ofctl.ReadPorts(dumpOf("1(a): addr:00:00:00:00:00:00", "config:"+config, "2(b): addr:00:00:00:00:00:00", "config:"+mask))
	if err != nil || !whole || len(dump.Items) != 2 {
		return nil, errors.Join(errors.New("its configuration cannot be read"), err)
	}
	mod.Config, mod.Mask = dump.Items[0].Config, dump.Items[1].Config
	return mod, n.err
}

// An OVNFlow is what ovn-controller's module ofctrl logs of a flow.
type OVNFlow struct {
	Command flow.Command
	// Installed says that the flow was sent to the switch, and not just wanted.
	Installed bool
	text      string
}

// ParseOVNFlow reads "adding installed flow: cookie=1a2b, table_id=8, priority=50, reg14=0x1, actions=drop".
// It reports false for a line that changes no flow.
func ParseOVNFlow(line string) (f OVNFlow, ok bool) {
	action, text, ok := strings.Cut(line, " flow: ")
	f.text, f.Installed = text, strings.Contains(action, " installed")
	switch {
	case strings.HasPrefix(action, "ofctrl_add") || strings.HasPrefix(action, "adding installed") || strings.HasPrefix(action, "updating installed"):
		f.Command = flow.Add
	case strings.HasPrefix(action, "ofctrl_remove_flow") || strings.HasPrefix(action, "removing installed") || strings.HasPrefix(action, "flood remove"):
		f.Command = flow.DeleteStrict
	default:
		ok = false
	}
	return f, ok
}

// FlowMod returns the update that an OVNFlow stands for.
func (p *Parser) FlowMod(f OVNFlow) (*flow.FlowMod, error) {
	text, actions, whole := strings.Cut(f.text, "actions=")
	if !whole || actions == "" {
		return nil, errors.New("it is cut short")
	}
	mod := newFlowMod(f.Command)
	var n numbers
	for word := range strings.SplitSeq(strings.TrimRight(text, ", "), ", ") {
		switch key, v, _ := strings.Cut(word, "="); key {
		case "cookie":
			mod.Cookie = n.parse("0x"+strings.TrimPrefix(v, "0x"), 64)
		case "sb_uuid": // older releases; the cookie is its start
			mod.Cookie = n.parse("0x"+v[:min(len(v), 8)], 64)
		case "table_id":
			mod.Table = uint8(n.parse(v, 8))
		default:
			if err := parseMatch(&mod.Rule, word); err != nil {
				return nil, err
			}
		}
	}
	var err error
	if f.Command == flow.Add {
		mod.Actions, err = p.parseActions(actions)
	}
	return mod, errors.Join(n.err, err)
}
