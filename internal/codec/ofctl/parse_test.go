package ofctl

import (
	"strings"
	"testing"

	"github.com/med/med/internal/packet/flow"
)

const arpFrame = "ffffffffffff02000000000108060001080006040001020000000001c0000201000000000000c0000202"

func requireError(t *testing.T, text string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%.100s\ngives %v\nwant  %s", text, err, want)
	}
}

func TestMistakesAreExplained(t *testing.T) {
	names := NewNames([]flow.Port{{Number: 1, Name: "eth1"}})
	for text, want := range map[string]string{
		"add ip,nw_dts=192.0.2.1,actions=1":              `unknown field "nw_dts"; did you mean "nw_dst"?`,
		"add ip,nw_dst=192.0.2.256,actions=1":            `nw_dst: "192.0.2.256" is not an IPv4 address`,
		"add ip,nw_dst=192.0.2.0/33,actions=1":           "at most /32",
		"add priority=65536,actions=1":                   "priority: 65536 does not fit in 16 bits",
		"add dl_type=0x800/0xff00,actions=1":             "dl_type: this field takes no mask",
		"add ct_state=+trk+nwe,actions=1":                `did you mean "new"?`,
		"add actions=ouptut:1":                           `unknown action "ouptut"; did you mean "output"?`,
		"add actions=output:eht1":                        `unknown port "eht1"; did you mean "eth1"?`,
		"add actions=1,drop":                             `"drop" cannot stand with other actions`,
		"add actions=ct(commit,exec(load:1->ct_mrak[]))": `ct: load: unknown field "ct_mrak"`,
		"add actions=ct(commit":                          "a closing parenthesis is missing",
		"add actions=load:16->reg0[0..3]":                "16 does not fit in 4 bits",
		"add actions=move:reg0[]->reg1[0..3]":            "the source has 32 bits and the destination 4",
		"add actions=load:1->reg0[32]":                   "reg0 has only 32 bits",
		"add actions=set_field:1->eth_type":              "eth_type is read-only",
		"add ip,actions=set_field:1->udp_dst":            "the match needs udp",
		"add table=3,actions=goto_table:3":               "does not lead past table 3",
		"add actions=goto_table:Next":                    `unknown table "Next"`,
		"add cookie=1/1,actions=1":                       "cannot have a mask",
		"add ip":                                         `no "actions="`,
		"add ip,actions = 1":                             "no space before",
		"delete cookie=5":                                "cookie=0x5/-1",
		"delete ip,actions=1":                            `takes no "actions="`,
		"delete_strcit ip":                               `did you mean "delete_strict"?`,
		"group add group_id=1,bucket=1":                  `no "type="`,
		"group add group_id=1,type=selcet":               `did you mean "select"?`,
		"group remove_bucket group_id=1":                 "command_bucket_id",
		"meter add meter=1,kbps,rate=5":                  `before the band's "type="`,
		"add actions=" + strings.Repeat("clone(", 200) + strings.Repeat(")", 200): "nest more than 100 deep",
	} {
		_, err := ParseUpdate(text, names)
		requireError(t, text, err, want)
	}
}

func TestUpdates(t *testing.T) {
	for text, want := range map[string]string{
		"ip,actions=eth1": "add priority=32768,ip actions=output:1",
		"FLOW Modify_Strict table=2 priority=1 arp actions=drop":  "modify_strict table=2, priority=1,arp actions=drop",
		"modify cookie=5/0xf,actions=2":                           "modify cookie=0x5/0xf actions=output:2",
		"delete":                                                  "delete",
		"delete table=0,cookie=5/-1,out_port=eth1,out_group=3":    "delete cookie=0x5/0xffffffffffffffff, table=0, out_port=1, out_group=3",
		"delete_strict tcp":                                       "delete_strict priority=32768,tcp",
		"group delete":                                            "group delete group_id=all",
		"group add_or_mod group_id=1,type=select,bucket=output:2": "group add_or_mod group_id=1,type=select,bucket=actions=output:2",
		"group insert_bucket group_id=1,command_bucket_id=last,bucket=bucket_id:5,weight:2,3": "group insert_bucket group_id=1,command_bucket_id=last,bucket=bucket_id:5,weight:2,actions=output:3",
		"group remove_bucket group_id=1,command_bucket_id=5":                                  "group remove_bucket group_id=1,command_bucket_id=5",
		"meter add meter=1,kbps,band=type=drop,rate=5":                                        "meter add meter=1 kbps bands=type=drop rate=5",
		"meter delete meter=all":                                                              "meter delete meter=all",
	} {
		update, err := ParseUpdate(text, NewNames([]flow.Port{{Number: 1, Name: "eth1"}}))
		requireEqual(t, text, FormatUpdate(update), want, err)
		again, err := ParseUpdate(want, nil)
		requireEqual(t, want, again, update, err)
	}
}

func TestADeleteWithoutATableCoversAll(t *testing.T) {
	update, err := ParseUpdate("delete", nil)
	requireEqual[flow.Update](t, "delete", update, &flow.FlowMod{
		Command: flow.Delete, Rule: flow.Rule{Table: flow.TableAll, Priority: flow.DefaultPriority},
		OutPort: flow.PortAny, OutGroup: flow.GroupAny, BufferID: flow.NoBuffer,
	}, err)
}

func TestDifferentActionsHaveDifferentKeys(t *testing.T) {
	seen := map[string]string{}
	for _, text := range []string{
		"drop", "1", "1,2", "2,1", "load:1->reg0[]", "load:1->reg0[0]", "load:1->reg1[]", "load:1->reg0[],1", "1,load:1->reg0[]",
		"mod_vlan_vid:5", "set_vlan_vid:5", "mod_vlan_vid:6", "push_vlan:0x88a8,set_field:4101->vlan_vid",
		"set_field:5->tcp_dst", "set_field:5->udp_dst", "mod_tp_dst:5", "move:reg0->reg1", "move:reg1->reg0", "move:reg0->reg5",
		"goto_table:3", "resubmit(1,3)", "resubmit(,3),1", "1,goto_table:3", "clone(1)", "write_actions(1)", "controller:1", "controller:2",
	} {
		key := ActionsKey(flow.Match{}, mustRule(t, "actions="+text).Actions)
		if other, ok := seen[key]; ok {
			t.Errorf("%s and %s share the key %s", text, other, key)
		}
		seen[key] = text
	}
}

func TestPackets(t *testing.T) {
	const arp = "dl_src=02:00:00:00:00:01,dl_dst=ff:ff:ff:ff:ff:ff,arp_spa=192.0.2.1,arp_tpa=192.0.2.2,arp_op=1,arp_sha=02:00:00:00:00:01"
	for text, want := range map[string]string{
		"in_port=1,tcp,nw_dst=192.0.2.9,tp_dst=443":  "in_port=1,tcp,nw_dst=192.0.2.9,tp_dst=443",
		`UDP6, ipv6_dst=2001:DB8::1, in_port="Eth0"`: "in_port=Eth0,udp6,ipv6_dst=2001:db8::1",
		"ip,nw_ttl=0,dl_vlan=5,ct_next=+trk+est":     "ip,dl_vlan=5,nw_ttl=0,ct_next=est|trk",
		"arp,nw_dst=192.0.2.1":                       "arp,arp_tpa=192.0.2.1",
		"":                                           "eth",
		arpFrame:                                     "arp," + arp,
		"in_port=3 " + arpFrame[:8] + " " + arpFrame[8:]: "in_port=3,arp," + arp,
		"icmp,tun_id=0x5,tun_ttl=64,tun_erspan_ver=0,tun_flags=df|key,in_port=LOCAL,vlan_tci=0x0000,nw_tos=0,nw_ttl=64,nw_frag=no,icmp_type=8": "in_port=LOCAL,icmp,tun_id=0x5,icmp_type=8",
	} {
		packet, err := ParsePacket(text)
		requireEqual(t, text, FormatPacket(&packet.Header, packet.InPort), want, err)
	}
	for text, want := range map[string]string{
		"tp_dst=80":                 "add tcp, udp or sctp",
		"nw_dst=192.0.2.1":          "add ip",
		"tcp6,nw_dst=192.0.2.1":     "use ipv6_src or ipv6_dst",
		"ip,nw_dst=192.0.2.0/24":    "try nw_dst=192.0.2.0",
		"tcp,udp":                   `"udp" contradicts`,
		"tpc":                       `did you mean "tcp"?`,
		"ip,priority=1":             "belongs to a rule",
		"in_port(1),eth(src=1)":     "datapath flow",
		"nsh_spi=1":                 "cannot follow the field nsh_spi",
		"in_port=1," + arpFrame[1:]: "odd number",
	} {
		_, err := ParsePacket(text)
		requireError(t, text, err, want)
	}
}

func TestASetOfPacketsKeepsWhatWasGiven(t *testing.T) {
	packet, err := ParsePackets("in_port=2,tcp,nw_dst=192.0.2.0/24")
	requireEqual(t, "given", FormatMatch(packet.Given), "tcp,nw_dst=192.0.2.0/24", err)
	requireEqual(t, "TTL", packet.Header.Get(flow.IPTTL), flow.Uint(64), nil)
}
