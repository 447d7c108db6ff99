package foreign

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/textfile"
)

// onosFields gives Open vSwitch's name of each criterion.
var onosFields = map[string]string{
	"IN_PORT": "in_port", "METADATA": "metadata", "ETH_DST": "eth_dst", "ETH_DST_MASKED": "eth_dst", "ETH_SRC": "eth_src",
	"ETH_SRC_MASKED": "eth_src", "ETH_TYPE": "eth_type", "VLAN_VID": "dl_vlan", "VLAN_PCP": "vlan_pcp", "IP_DSCP": "ip_dscp",
	"IP_ECN": "ip_ecn", "IP_PROTO": "ip_proto", "IPV4_SRC": "ip_src", "IPV4_DST": "ip_dst", "IPV6_SRC": "ipv6_src",
	"IPV6_DST": "ipv6_dst", "TCP_SRC": "tcp_src", "TCP_DST": "tcp_dst", "UDP_SRC": "udp_src", "UDP_DST": "udp_dst",
	"SCTP_SRC": "sctp_src", "SCTP_DST": "sctp_dst", "ICMPV4_TYPE": "icmp_type", "ICMPV4_CODE": "icmp_code",
	"ICMPV6_TYPE": "icmpv6_type", "ICMPV6_CODE": "icmpv6_code", "ARP_OP": "arp_op", "ARP_SPA": "arp_spa", "ARP_TPA": "arp_tpa",
	"ARP_SHA": "arp_sha", "ARP_THA": "arp_tha", "MPLS_LABEL": "mpls_label", "MPLS_BOS": "mpls_bos", "TUNNEL_ID": "tun_id",
}

// onosValues holds the values that ONOS prints as words.
var onosValues = map[string]string{
	"ipv4": "0x0800", "arp": "0x0806", "rarp": "0x8035", "vlan": "0x8100", "ipv6": "0x86dd", "mpls_unicast": "0x8847",
	"mpls_multicast": "0x8848", "eapol": "0x888e", "qinq": "0x88a8", "lldp": "0x88cc", "bddp": "0x8942", "slow": "0x8809",
	"true": "1", "false": "0",
}

// onosActions holds the instructions that set no field. %s stands for the value.
var onosActions = map[string]string{
	"OUTPUT": "output:%s", "GROUP": "group:%s", "METER": "meter:%s", "TABLE": "goto_table:%s", "QUEUE": "set_queue:%s",
	"VLAN_ID": "mod_vlan_vid:%s", "VLAN_PUSH": "push_vlan:%s", "VLAN_POP": "pop_vlan", "MPLS_PUSH": "push_mpls:%s",
	"MPLS_POP": "pop_mpls:%s", "DEC_TTL": "dec_ttl", "DEC_MPLS_TTL": "dec_mpls_ttl", "METADATA": "write_metadata:%s", "NOACTION": "",
}

// An onosFlow has its criteria and instructions as the command line prints them: "TYPE:VALUE".
type onosFlow struct {
	state, table, priority        string
	criteria, immediate, deferred []string
	clears                        bool
	// later holds the instructions that follow the actions: metadata, and the next table.
	later []string
}

// installed reports whether ONOS takes the switch to hold the flow.
func (f *onosFlow) installed() bool {
	return f.state == "" || f.state == "ADDED" || f.state == "PENDING_REMOVE"
}

func cutONOS(item string) (kind, value string) {
	kind, value, _ = strings.Cut(item, ":")
	if number, ok := onosValues[strings.ToLower(value)]; ok {
		value = number
	}
	return kind, value
}

func (f *onosFlow) text() (string, error) {
	words := []string{"table=" + f.table, "priority=" + f.priority}
	for _, criterion := range f.criteria {
		switch kind, value := cutONOS(criterion); {
		case kind == "VLAN_VID" && (value == "None" || value == "-1"):
			words = append(words, "vlan_tci=0/0x1000")
		case kind == "VLAN_VID" && (value == "Any" || value == "4096"):
			words = append(words, "vlan_tci=0x1000/0x1000")
		case onosFields[kind] == "":
			return "", fmt.Errorf("MED cannot follow the criterion %.60q", criterion)
		default:
			words = append(words, onosFields[kind]+"="+value)
		}
	}
	var lists [3][]string
	for i, instructions := range [...][]string{f.immediate, f.deferred, f.later} {
		for _, instruction := range instructions {
			kind, value := cutONOS(instruction)
			if action, ok := onosActions[kind]; ok && action != "" {
				lists[i] = append(lists[i], strings.Replace(action, "%s", value, 1))
			} else if field := onosFields[kind]; field != "" {
				lists[i] = append(lists[i], "set_field:"+value+"->"+field)
			} else if !ok {
				return "", fmt.Errorf("MED cannot follow the instruction %.60q", instruction)
			}
		}
	}
	if f.clears {
		lists[0] = append(lists[0], "clear_actions")
	}
	if lists[1] != nil {
		lists[0] = append(lists[0], "write_actions("+strings.Join(lists[1], ",")+")")
	}
	return flowText(words, append(lists[0], lists[2]...)), nil
}

func flowText(match, actions []string) string {
	if len(actions) == 0 {
		actions = []string{"drop"}
	}
	return strings.Join(match, ",") + " actions=" + strings.Join(actions, ",")
}

var (
	onosDevice = regexp.MustCompile(`^deviceId=(?:of:)?([^\s,]+), flowRuleCount=(\d+)`)
	onosState  = regexp.MustCompile(`^(ADDED|PENDING_ADD|PENDING_REMOVE|REMOVED|FAILED),|\bstate=(\w+)`)
	onosNumber = regexp.MustCompile(`\b(table|tableId|priority)=(?:Index)?(\d+)`)
	onosList   = regexp.MustCompile(`\b(selector|immediate|deferred|meter)=\[([^\]]*)\]|\b(transition|metadata)=([A-Z]+:[^\s,\]}]+)|\b(clear(?:ed)?)=true`)
	// ONOS prints these values in hex, without saying so.
	onosHex = regexp.MustCompile(`\b(METADATA|TUNNEL_ID):([0-9a-f]+)\b(?:/([0-9a-f]+))?`)
)

// readONOS reads the command flows, with or without -s.
func readONOS(file textfile.File) ([]Table, error) {
	var tables []Table
	listed, announced, header := 0, 0, 0
	for _, line := range append(file.Lines, textfile.Line{Text: "deviceId=end, flowRuleCount=0"}) {
		text := strings.TrimSpace(line.Text)
		if m := onosDevice.FindStringSubmatch(text); m != nil {
			if listed < announced {
				tables[len(tables)-1].add(header, "...")
			}
			announced, _ = strconv.Atoi(m[2]) // a count that is too large is none
			tables, listed, header = append(tables, Table{m[1], textfile.File{Name: file.Name}}), 0, line.Number
			continue
		} else if tables == nil {
			continue
		}
		listed++
		f := parseONOS(text)
		flow, err := f.text()
		switch {
		case f.priority == "" || !strings.Contains(text, "treatment="):
			return nil, file.Errorf(line.Number, "%.60q is no flow", text)
		case !f.installed():
		case err != nil:
			return nil, file.Errorf(line.Number, "%w", err)
		default:
			tables[len(tables)-1].add(line.Number, flow)
		}
	}
	return tables[:len(tables)-1], nil
}

func parseONOS(text string) onosFlow {
	f := onosFlow{table: "0"}
	if m := onosState.FindStringSubmatch(text); m != nil {
		f.state = m[1] + m[2]
	}
	for _, m := range onosNumber.FindAllStringSubmatch(text, -1) {
		if m[1] == "priority" {
			f.priority = m[2]
		} else {
			f.table = m[2]
		}
	}
	text = onosHex.ReplaceAllStringFunc(text, strings.NewReplacer(":", ":0x", "/", "/0x").Replace)
	for _, m := range onosList.FindAllStringSubmatch(text, -1) {
		switch items := strings.Fields(strings.ReplaceAll(m[2], ",", " ")); m[1] + m[3] {
		case "selector":
			f.criteria = items
		case "immediate":
			f.immediate = append(f.immediate, items...)
		case "meter":
			f.immediate = append(items, f.immediate...)
		case "deferred":
			f.deferred = items
		case "metadata":
			f.later = append([]string{m[4]}, f.later...)
		case "transition":
			f.later = append(f.later, m[4])
		default:
			f.clears = true
		}
	}
	return f
}

// An object is one of JSON whose values are taken as text.
type object map[string]json.RawMessage

func textOf(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}

// onosItem writes a criterion or an instruction as the command line does.
func onosItem(o object) string {
	kind, values := textOf(o["type"]), []string{}
	if subtype := o["subtype"]; subtype != nil {
		kind = textOf(subtype)
	}
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if strings.HasSuffix(strings.ToLower(key), "mask") {
			values = append(values, "/"+textOf(o[key]))
		} else if key != "type" && key != "subtype" && (kind != "QUEUE" || key == "queueId") {
			values = slices.Insert(values, 0, textOf(o[key]))
		}
	}
	if len(values) > 1 && !strings.HasPrefix(values[1], "/") { // nothing tells which of them counts
		return kind + " with several values:" + strings.Join(values, " ")
	}
	if kind == "VLAN_PUSH" && len(values) == 0 {
		values = []string{"vlan"}
	}
	return kind + ":" + strings.Join(values, "")
}

// readONOSJSON reads GET /onos/v1/flows.
func readONOSJSON(file textfile.File) (tables []Table, err error) {
	var reply struct {
		Flows []struct {
			DeviceID, State   string
			TableID, Priority json.RawMessage
			Selector          struct{ Criteria []object }
			Treatment         struct {
				Instructions, Deferred []object
				ClearDeferred          bool
			}
		}
	}
	if err := decodeJSON(file, &reply); err != nil {
		return nil, err
	}
	for i, given := range reply.Flows {
		f := onosFlow{state: given.State, table: "0", priority: textOf(given.Priority), clears: given.Treatment.ClearDeferred}
		if given.TableID != nil {
			f.table = textOf(given.TableID)
		}
		for _, o := range given.Selector.Criteria {
			f.criteria = append(f.criteria, onosItem(o))
		}
		for _, o := range given.Treatment.Deferred {
			f.deferred = append(f.deferred, onosItem(o))
		}
		for _, o := range given.Treatment.Instructions {
			switch item := onosItem(o); textOf(o["type"]) {
			case "TABLE":
				f.later = append(f.later, item)
			case "METADATA":
				f.later = append([]string{item}, f.later...)
			case "METER":
				f.immediate = append([]string{item}, f.immediate...)
			default:
				f.immediate = append(f.immediate, item)
			}
		}
		device := strings.TrimPrefix(given.DeviceID, "of:")
		if device == "" {
			return nil, file.Errorf(0, "flow %d has no deviceId", i+1)
		}
		at := slices.IndexFunc(tables, func(t Table) bool { return t.Switch == device })
		if at < 0 {
			at, tables = len(tables), append(tables, Table{device, textfile.File{Name: file.Name}})
		}
		if text, err := f.text(); f.installed() && err != nil {
			return nil, file.Errorf(0, "flow %d: %w", i+1, err)
		} else if f.installed() {
			tables[at].add(0, text)
		}
	}
	return tables, nil
}

// decodeJSON decodes the value that starts on the first line with a brace.
func decodeJSON(file textfile.File, value any) error {
	start := slices.IndexFunc(file.Lines, func(l textfile.Line) bool { return strings.HasPrefix(textfile.TrimIndent(l.Text), "{") })
	text := textfile.File{Lines: file.Lines[max(start, 0):]}.Text()
	if err := json.NewDecoder(strings.NewReader(text)).Decode(value); err != nil {
		return file.Errorf(0, "%w", err)
	}
	return nil
}
