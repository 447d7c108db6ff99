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

// ryuActions gives the actions of Ryu's ofctl_rest for OpenFlow 1.0 to 1.3. %s stands for the value.
var ryuActions = map[string]string{
	"OUTPUT": "output:%s", "GROUP": "group:%s", "METER": "meter:%s", "GOTO_TABLE": "goto_table:%s", "SET_QUEUE": "set_queue:%s",
	"ENQUEUE": "enqueue:%s", "WRITE_METADATA": "write_metadata:%s", "CLEAR_ACTIONS": "clear_actions",
	"PUSH_VLAN": "push_vlan:%s", "POP_VLAN": "pop_vlan", "STRIP_VLAN": "strip_vlan", "PUSH_MPLS": "push_mpls:%s", "POP_MPLS": "pop_mpls:%s",
	"DEC_NW_TTL": "dec_ttl", "SET_NW_TTL": "mod_nw_ttl:%s", "DEC_MPLS_TTL": "dec_mpls_ttl", "SET_MPLS_TTL": "set_mpls_ttl:%s",
	"SET_VLAN_VID": "mod_vlan_vid:%s", "SET_VLAN_PCP": "mod_vlan_pcp:%s", "SET_DL_SRC": "mod_dl_src:%s", "SET_DL_DST": "mod_dl_dst:%s",
	"SET_NW_SRC": "mod_nw_src:%s", "SET_NW_DST": "mod_nw_dst:%s", "SET_NW_TOS": "mod_nw_tos:%s", "SET_TP_SRC": "mod_tp_src:%s",
	"SET_TP_DST": "mod_tp_dst:%s",
}

// ryuFields holds the fields that Open vSwitch knows by another name.
var ryuFields = map[string]string{"ipv4_src": "ip_src", "ipv4_dst": "ip_dst", "icmpv4_type": "icmp_type", "icmpv4_code": "icmp_code", "tunnel_id": "tun_id"}

func ryuField(name string) string {
	if own, ok := ryuFields[name]; ok {
		return own
	}
	return name
}

var ryuSetField = regexp.MustCompile(`^SET_FIELD: ?\{(\w+):(.+)\}$`)

func ryuAction(action json.RawMessage) (string, error) {
	var set struct {
		Actions []json.RawMessage `json:"WRITE_ACTIONS"`
	}
	if json.Unmarshal(action, &set) == nil && set.Actions != nil {
		actions, err := ryuActionList(set.Actions)
		return "write_actions(" + strings.Join(actions, ",") + ")", err
	}
	text := textOf(action)
	if m := ryuSetField.FindStringSubmatch(text); m != nil {
		return "set_field:" + m[2] + "->" + ryuField(m[1]), nil
	}
	if kind, value, _ := strings.Cut(text, ":"); ryuActions[kind] != "" {
		return strings.Replace(ryuActions[kind], "%s", value, 1), nil
	}
	return "", fmt.Errorf("MED cannot follow the action %.60q", text)
}

func ryuActionList(actions []json.RawMessage) (texts []string, err error) {
	for _, action := range actions {
		text, err := ryuAction(action)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}

// readRyu reads GET /stats/flow/DPID.
func readRyu(file textfile.File) (tables []Table, err error) {
	var reply map[string][]struct {
		Table        uint8 `json:"table_id"`
		Priority     *uint16
		Cookie       uint64
		Match        object
		Actions      []json.RawMessage
		Instructions json.RawMessage
	}
	if err := decodeJSON(file, &reply); err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(reply)) {
		id, err := strconv.ParseUint(key, 10, 64)
		if err != nil {
			return nil, file.Errorf(0, "%.40q is no datapath id", key)
		}
		t := Table{fmt.Sprintf("%016x", id), textfile.File{Name: file.Name}}
		for i, f := range reply[key] {
			if f.Instructions != nil {
				return nil, file.Errorf(0, "flow %d is in the form of OpenFlow 1.4 and later, which MED does not read", i+1)
			} else if f.Priority == nil {
				return nil, file.Errorf(0, "flow %d has no priority", i+1)
			}
			match := []string{fmt.Sprintf("cookie=%#x,table=%d,priority=%d", f.Cookie, f.Table, *f.Priority)}
			for _, field := range slices.Sorted(maps.Keys(f.Match)) {
				name, value := ryuField(field), textOf(f.Match[field])
				if name == "dl_vlan" && strings.HasPrefix(value, "0x") { // with the bit that says that there is a tag
					name = "vlan_vid"
				}
				match = append(match, name+"="+value)
			}
			actions, err := ryuActionList(f.Actions)
			if err != nil {
				return nil, file.Errorf(0, "flow %d: %w", i+1, err)
			}
			t.add(0, flowText(match, actions))
		}
		tables = append(tables, t)
	}
	return tables, nil
}
