package load_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/testkit/dumptest"
	"github.com/med/med/internal/testkit/ovstest"
)

func TestLogOfARealSwitchEndsAsItsDump(t *testing.T) {
	s := ovstest.Start(t)
	s.AddBridge("br0")
	s.Vsctl("add-port", "br0", "p", "--", "set", "interface", "p", "type=dummy", "ofport_request=2")
	s.Appctl("vlog/set", "vconn:console:dbg", "connmgr:console:info")
	s.Appctl("vlog/disable-rate-limit", "vconn")
	for line := range strings.Lines(`10 add-flow priority=1,actions=drop
13 dump-flows
10 add-flow cookie=5,idle_timeout=900,send_flow_rem,priority=9,in_port=1,ip,actions=output:2
10 add-flow table=3,reg0=1,actions=learn(table=4,NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[]),ct(commit,zone=1),ip
10 add-flow table=3,cookie=6,in_port=1,actions=resubmit(,4)
10 mod-flows in_port=1,actions=controller
10 mod-flows cookie=7,arp,actions=flood
10 del-flows table=0,cookie=6/-1
13 add-flow table=1,check_overlap,actions=write_actions(output:2),goto_table:2
13 add-flow table=1,check_overlap,ip,actions=drop
13 add-flow table=2,priority=4,ipv6,ipv6_dst=2001:db8::/32,actions=2
13 add-flow table=2,priority=5,dl_dst=01:00:00:00:00:00/01:00:00:00:00:00,actions=3
13 del-flows out_port=3
13 add-group group_id=1,type=select,bucket=output:1,bucket=weight:5,output:2
15 add-group group_id=2,type=all,bucket=output:1
15 insert-buckets group_id=2,command_bucket_id=last,bucket=bucket_id:7,output:3
15 remove-buckets group_id=2,command_bucket_id=0
13 add-group group_id=3,type=all
13 del-groups group_id=3
13 add-meter meter=1,kbps,band=type=drop,rate=100
13 add-meter meter=2,pktps,band=type=drop,rate=5
13 del-meter meter=2
13 add-tlv-map {class=0x102,type=0x80,len=4}->tun_metadata0
10 mod-port 2 no-flood
11 mod-table 0 drop
14 add-flow --bundle importance=3,priority=77,ip,actions=group:1
13 add-flow --bundle priority=78,ip,actions=meter:1,1`) {
		words := strings.Fields(line)
		// The switch refuses some of them.
		_, _ = s.Instance.Ofctl(t.Context(), "", append([]string{"--no-names", "-OOpenFlow" + words[0], words[1], "br0"}, words[2:]...)...)
	}
	log, err := os.ReadFile(filepath.Join(s.Dir, "ovs-vswitchd.log"))
	if err != nil {
		t.Fatal(err)
	}
	folder := t.TempDir()
	dumptest.Save(t, folder, files{
		"br0.flows": s.Ofctl("-OOpenFlow15", "dump-flows", "br0"), "br0.groups": s.Ofctl("-OOpenFlow15", "dump-groups", "br0"),
		"br0.meters": s.Ofctl("-OOpenFlow15", "dump-meters", "br0"), "br0.tlvs": s.Ofctl("dump-tlv-map", "br0"),
	})
	path := saved(t, "ovs-vswitchd.log", string(log))
	var texts [2]string
	for i, path := range []string{path, folder} {
		state, err := load.End(t.Context(), path, load.Options{})
		if err != nil {
			t.Fatal(err)
		}
		texts[i] = held(state.Network().Nodes[0])
	}
	if events := timeline(t, path); texts[0] != texts[1] || strings.Contains(events, "gap") || !strings.Contains(events, "port_mod") {
		t.Errorf("the log leads to\n%s\nand the switch holds\n%s\n%s", texts[0], texts[1], events)
	}
}

func held(n *model.Node) string {
	d := n.Dump()
	text := fmt.Sprintln(n.Name, n.WhyUnknown(), d.Meters, n.Switch.Config.TLVs)
	for _, r := range d.Rules {
		text += fmt.Sprintln(r.Table, r.Priority, r.Cookie, r.IdleTimeout, ofctl.FormatMatch(r.Match), ofctl.ActionsKey(r.Match, r.Actions))
	}
	for i := range d.Groups {
		text += fmt.Sprintln(ofctl.GroupKey(&d.Groups[i]))
	}
	return text
}

func TestPipesAreReadAsFilesAre(t *testing.T) {
	capture, err := os.ReadFile("../../source/capture/testdata/tso6.pcap")
	if err != nil {
		t.Fatal(err)
	}
	for _, data := range []string{string(capture), zipped(vswitchdLog), tarOf(t, files{"s1.flows": "actions=drop\n"})} {
		pipe := filepath.Join(t.TempDir(), "p")
		if err := syscall.Mkfifo(pipe, 0o600); err != nil {
			t.Fatal(err)
		}
		go func() { _ = os.WriteFile(pipe, []byte(data), 0o600) }()
		if got, want := timeline(t, pipe), timeline(t, saved(t, "p", data)); got != want {
			t.Errorf("\n got %s\nwant %s", got, want)
		}
	}
}

func TestPipeInAFolderIsNotOpened(t *testing.T) {
	folder := filepath.Dir(saved(t, "s1.flows", "actions=drop\n"))
	if err := syscall.Mkfifo(filepath.Join(folder, "s2.flows"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := holdings(t, folder); got != "s1:  actions=drop;" {
		t.Error(got)
	}
}
