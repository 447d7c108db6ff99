package ofctl

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
)

const cleanDump = `OFPST_FLOW reply (OF1.3) (xid=0x2):
 cookie=0x1, duration=12.5s, table=0, n_packets=3, n_bytes=180, send_flow_rem priority=100,tcp,in_port=1,nw_dst=192.0.2.0/24,tp_dst=80 actions=set_field:192.0.2.9->ip_dst,move:NXM_OF_ETH_SRC[]->NXM_OF_ETH_DST[],output:10,goto_table:12
 cookie=0x0, duration=1.001s, table=12, n_packets=0, n_bytes=0, priority=1 actions=learn(table=20,hard_timeout=300,priority=1,cookie=0x5f3e,NXM_OF_VLAN_TCI[0..11],output:OXM_OF_IN_PORT[]),IN_PORT
 cookie=0x0, duration=1.001s, table=12, n_packets=0, n_bytes=0, priority=0 actions=drop
`

const showOutput = `OFPT_FEATURES_REPLY (xid=0x2): dpid:00008272c483d847
n_tables:254, n_buffers:0
capabilities: FLOW_STATS TABLE_STATS PORT_STATS QUEUE_STATS ARP_MATCH_IP
actions: output enqueue set_vlan_vid set_vlan_pcp strip_vlan mod_dl_src
mod_dl_dst mod_nw_src
 1(a (b)): addr:02:00:00:00:00:01
     config:     NO_FLOOD NO_FWD
     state:      STP_BLOCK
     current:    10GB-FD COPPER
     speed: 10000 Mbps now, 0 Mbps max
 LOCAL(br0): addr:02:00:00:00:00:02
     config:     PORT_DOWN
     state:      LINK_DOWN
OFPT_GET_CONFIG_REPLY (xid=0x4): frags=normal miss_send_len=0
`

const tlvOutput = `NXT_TLV_TABLE_REPLY (OF1.5) (xid=0x2):
 max option space=256 max fields=64
 allocated option space=4

 mapping table:
  class  type  length  match field
 ------  ----  ------  --------------
  0x102  0x80       4  tun_metadata7
`

func file(text string) textfile.File { return textfile.FromString("f", text) }

func eachLine(text string, change func(i int, line string) string) string {
	var out strings.Builder
	for i, line := range strings.Split(strings.TrimSuffix(text, "\n"), "\n") {
		out.WriteString(change(i+1, line) + "\n")
	}
	return out.String()
}

// wrap breaks lines as a terminal does or, with atSpaces, as mail does.
func wrap(text string, width int, atSpaces bool) string {
	return eachLine(text, func(_ int, line string) (out string) {
		for len(line) > width {
			end := width
			if space := strings.LastIndexByte(line[:width], ' '); atSpaces && space > 0 {
				end = space + 1
			}
			out, line = out+line[:end]+"\n", line[end:]
		}
		return out + line
	})
}

func TestPastedDumpsReadAsCleanOnes(t *testing.T) {
	want, err := ReadFlows(file(cleanDump), nil)
	if err != nil || want.Version != 4 || want.Items[0].Duration != 12500*time.Millisecond || want.Items[0].Bytes != 180 {
		t.Fatalf("%+v, %v", want, err)
	}
	requireEqual(t, "lines", want.Lines, []int{2, 3, 4}, nil)
	_, headless, _ := strings.Cut(cleanDump, "\n")
	variants := map[string]string{
		"crlf":      strings.ReplaceAll(cleanDump, "\n", "\r\n\r\n"),
		"prompts":   "root@node1:~# ovs-ofctl -O OpenFlow13 dump-flows br0 table=0\n" + cleanDump + "root@node1:~# ",
		"title":     "Flows of br0 (table=0 and more)\n==========\n" + headless,
		"retried":   "ovs-ofctl: br0: failed to connect to socket (Broken pipe)\n" + cleanDump,
		"fenced":    "Here:\n```text\n" + cleanDump + "```\n",
		"quoted":    eachLine(cleanDump, func(_ int, line string) string { return "> > " + line }),
		"cat -n":    eachLine(cleanDump, func(i int, line string) string { return fmt.Sprintf("%6d\t%s", i, line) }),
		"grep -n":   "title\n" + eachLine(headless, func(i int, line string) string { return fmt.Sprint(7*i, ":", line) }),
		"list":      eachLine(headless, func(_ int, line string) string { return "1." + line + " # why" }),
		"nbsp":      strings.ReplaceAll(cleanDump, " ", "\u00a0"),
		"coloured":  strings.ReplaceAll(cleanDump, "actions=", "\x1b[1;31mactions=\x1b[m"),
		"upper":     strings.ToUpper(cleanDump),
		"lower":     strings.ToLower(cleanDump),
		"continued": strings.ReplaceAll(cleanDump, " actions=", " \\\n    actions="),
		"indented":  strings.ReplaceAll(cleanDump, " actions=", "\n    actions="),
	}
	for width := 60; width < 200; width++ {
		variants[fmt.Sprint("terminal ", width)] = wrap(cleanDump, width, false)
		variants[fmt.Sprint("mail ", width)] = wrap(cleanDump, width, true)
		variants[fmt.Sprint("quoted terminal ", width)] = eachLine(wrap(cleanDump, width, false), func(_ int, line string) string { return "> " + line })
	}
	for name, text := range variants {
		got, err := ReadFlows(file(text), nil)
		requireEqual(t, name+":\n"+text, got.Items, want.Items, err)
	}
}

func TestNoLineOfADumpIsSkipped(t *testing.T) {
	cut := cleanDump[:strings.Index(cleanDump, " actions=learn")]
	for _, c := range []struct{ text, want string }{
		{cleanDump + "--More--\n", `f:5: unknown field "--more--"`},
		{cleanDump + "5\n", "f:5: "},
		{cut, `f:3: the flow has no "actions="`},
		{cut + "\n cookie=0x0, duration=1s, priority=0 actions=drop", `f:3: the flow has no "actions="`},
		{"ip,nw_dst=192.0.2.1\narp,actions=1\n", `f:1: the flow has no "actions="`},
		{"priority=10,ip,nw_src=192.0.2.0/24,nw_dst=192.0.2.1\narp,arp_spa=192.0.2.0/24,arp_tpa=192.0.2.1,in_port=1,actions=1\n", `f:1: the flow has no "actions="`},
		{"prority=1,actions=1\nactions=2\n", `f:1: unknown field "prority"; did you mean "priority"?`},
		{"priority=10,ip,nw_src=192.0.2.0/24,actions=output:1\noops\n", `f:2: `},
		{"Dear colleague,\nno flows today.\n", "f:1: not the output of ovs-ofctl dump-flows"},
		{showOutput, "f:1: this is the output of ovs-ofctl show, not of dump-flows"},
		{cleanDump + cleanDump, "f:6: this flow is from a second dump of the same table"},
		{strings.ReplaceAll(cleanDump, "\n", ""), "f:1: flows follow the header on its line"},
		{cleanDump + "ovs-ofctl: OpenFlow packet receive failed (End of file)\n", "f:5: ovs-ofctl failed before the dump was whole"},
	} {
		if _, err := ReadFlows(file(c.text), nil); err == nil || !strings.Contains(strings.ToLower(err.Error()), strings.ToLower(c.want)) {
			t.Errorf("%s\ngives %v, want %s", c.text, err, c.want)
		}
	}
}

func TestAnErrorInPlaceOfADumpIsNamed(t *testing.T) {
	for _, text := range []string{
		"ovs-ofctl: br9 is not a bridge or a socket\n",
		"2024-01-01T00:00:00Z|00001|vconn|WARN|unix:br0.mgmt: version negotiation failed\novs-ofctl: br0: failed to connect to socket (Broken pipe)\n",
		"$ ovs-ofctl dump-flows br0\nbash: ovs-ofctl: command not found\n",
		"OFPT_ERROR (xid=0x2): OFPBRC_BAD_STAT\nNXST_FLOW request (xid=0x2):\n",
	} {
		_, err := ReadFlows(file(text), nil)
		if _, ok := errors.AsType[*CommandError](err); !ok {
			t.Errorf("%s gives %v", text, err)
		}
	}
}

func TestEmptyAndPartialDumps(t *testing.T) {
	for text, partial := range map[string]bool{"": false, "NXST_FLOW reply (xid=0x4):\n": false, "NXST_FLOW reply (xid=0x4): flags=[more]\n": true} {
		if dump, err := ReadFlows(file(text), nil); err != nil || dump.Items == nil || dump.Partial != partial {
			t.Errorf("%q gives %+v, %v", text, dump, err)
		}
	}
}

func TestNamesAreResolvedOrMadeUp(t *testing.T) {
	names := NewNames([]flow.Port{{Number: 7, Name: "a-long-port-nam"}, {Number: 8, Name: "local"}})
	names.MakeUp = true
	dump, err := ReadFlows(file(`table=Entry, in_port="a-long-port-name" actions=resubmit(,Last),resubmit(,1),resubmit(,Empty),output:"local",local
table=Middle, in_port="x,y" actions=output:p2,ct(table=Entry)
table=Last, actions=output:"x,y"`), names)
	var got []string
	for _, f := range dump.Items {
		got = append(got, FormatRule(&f.Rule))
	}
	requireEqual(t, "flows", got, []string{
		"priority=32768,in_port=7 actions=resubmit(,3),resubmit(,1),resubmit(,253),output:8,LOCAL",
		"table=2, priority=32768,in_port=60001 actions=output:60002,ct(table=0)",
		"table=3, priority=32768 actions=output:60001",
	}, err)
	requireEqual(t, "ports", names.MadeUpPorts, map[uint32]string{60001: "x,y", 60002: "p2"}, nil)
	requireEqual(t, "tables", names.MadeUpTables, map[uint8]string{0: "Entry", 2: "Middle", 3: "Last", 253: "Empty"}, nil)
}

func TestOtherDumps(t *testing.T) {
	ports, err := ReadPorts(file("$ ovs-ofctl show br0\n" + showOutput))
	requireEqual(t, "show", ports, Dump[flow.Port]{Version: 1, DatapathID: "00008272c483d847", Lines: []int{7, 12}, Items: []flow.Port{
		{Number: 1, Name: "a (b)", MAC: [6]byte{2, 5: 1}, Config: flow.NoFlood | flow.NoForward, State: flow.Blocked},
		{Number: flow.PortLocal, Name: "br0", MAC: [6]byte{2, 5: 2}, Config: flow.PortDown, State: flow.LinkDown},
	}}, err)
	if _, err := ReadPorts(file(strings.Replace(showOutput, "state:", "stat:", 1))); err == nil || !strings.HasPrefix(err.Error(), "f:8: ") {
		t.Errorf("a mistyped line gives %v", err)
	}
	tlvs, err := ReadTLVs(file(tlvOutput))
	requireEqual(t, "TLVs", tlvs.Items, []flow.TLVMapping{{Class: 0x102, Type: 0x80, Length: 4, Index: 7}}, err)
	meters, err := ReadMeters(file("OFPST_METER_CONFIG reply (OF1.3) (xid=0x2):\nmeter=1 kbps burst stats bands=\ntype=drop rate=10 burst_size=2\ntype=dscp_remark rate=5 prec_level=1\n\nmeter=controller pktps bands=\n"))
	requireEqual(t, "meters", meters.Items, []flow.Meter{
		{ID: 1, Flags: 13, Bands: []flow.Band{{Type: 1, Rate: 10, Burst: 2}, {Type: 2, Rate: 5, Precedence: 1}}}, {ID: 0xfffffffe, Flags: 2},
	}, err)
}
