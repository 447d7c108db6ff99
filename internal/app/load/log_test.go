package load_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/dumptest"
)

const vswitchdLog = `2026-12-26T09:14:04.100Z|00170|bridge|INFO|bridge br0: added interface p1 on port 1
2026-12-26T09:14:04.200Z|00171|vconn|DBG|tcp:127.0.0.1:6653: received: OFPT_FLOW_MOD (xid=0x3): ADD priority=10,in_port=2 actions=output:1
2026-12-26T09:14:04.200Z|00172|vconn|DBG|unix#59: sent (Success): OFPT_FLOW_MOD (xid=0x3): ADD priority=10,in_port=2 actions=output:1
2026-12-26T09:14:05.300Z|00173|vconn|DBG|tcp:127.0.0.1:6653: received: OFPT_GROUP_MOD (OF1.3) (xid=0x4):
 ADD group_id=1,type=all,bucket=actions=output:1
2026-12-26T09:14:06.400Z|00174|vconn|DBG|Dropped 7 log messages in last 1 seconds (most recently, 0 seconds ago) due to excessive rate
2026-12-26T09:14:07.500Z|00001|bfd(handler2)|INFO|p1: BFD state change: up->down "No Diagnostic"->"Control Detection Time Expired".
  Forwarding: true
2026-12-26T09:14:08.600Z|00175|rconn|INFO|br0<->tcp:127.0.0.1:6653: connection closed by peer
2026-12-26T09:14:09.700Z|00001|vlog|INFO|opened log file /var/log/openvswitch/ovs-vswitchd.log
`

const vswitchdEvents = "04.100 br0 log, 04.200 br0 flow_mod, 05.300 br0 group_mod, 06.400 br0 gap, 07.500 br0 log, 08.600 br0 log, 08.600 br0 disconnect, 09.700 br0 gap, 09.700 br0 log"

var sampleLogs = map[string]string{
	vswitchdEvents: vswitchdLog,
	"04.792 p flow_mod, 07.020 p packet_in, 08.000 p flow_mod, 08.000 p bundle_control, 09.000 p log, 10.000 p gap": `2026-12-26 09:14:04.792: OFPT_FLOW_MOD (xid=0x3): DEL actions=drop
2026-12-26 09:14:07.020: OFPT_PACKET_IN (xid=0x0): total_len=106 in_port=1 (via no_match) data_len=106 (unbuffered)
icmp,vlan_tci=0x0000,dl_src=02:00:00:00:00:01,dl_dst=02:00:00:00:00:02,nw_src=192.0.2.1,nw_dst=192.0.2.2,nw_ttl=64,nw_frag=no,icmp_type=8,icmp_code=0 icmp_csum:13fc
2026-12-26 09:14:08.000: OFPT_BUNDLE_ADD_MESSAGE (OF1.4) (xid=0x2):
 bundle_id=0 flags=atomic ordered
OFPT_FLOW_MOD (OF1.4) (xid=0x2): ADD priority=77,ip importance:3 actions=output:1
2026-12-26 09:14:08.000: OFPT_BUNDLE_CONTROL (OF1.4) (xid=0x5):
 bundle_id=0 type=COMMIT_REQUEST flags=atomic ordered
2026-12-26 09:14:09.000: NXST_FLOW_MONITOR reply (xid=0x0):
 event=ADDED table=3 cookie=0 reg0=0x1 actions=resubmit(,4)
2026-12-26 09:14:10.000: OFPT_FLOW_MOD (xid=0x6): ADD colour=red actions=drop
ovs-ofctl: vconn_recv (End of file)
`,
	"00.000 br-int flow_mod": "2026-01-01T00:00:00.000Z|00001|ofctrl|DBG|ofctrl_add_flow flow: cookie=1a2b3c4d, table_id=8, priority=50, reg14=0x1,metadata=0x1, actions=resubmit(,9)\n",
	"01.000 br-int flow_mod, 02.000 br-int flow_mod, 02.000 br-int bundle_control": `2026-01-01T00:00:00.000Z|00001|ofctrl|DBG|ofctrl_add_flow flow: cookie=0, table_id=0, priority=0, actions=drop
2026-01-01T00:00:01.000Z|00002|ofctrl|DBG|adding installed flow: cookie=0, table_id=0, priority=0, actions=drop
2026-01-01T00:00:02.000Z|00003|ofctrl|DBG|removing installed (tracked) flow: cookie=5, table_id=0, priority=9, in_port=1, actions=drop
`,
	"07.017 p router_update, 07.326 p router_update": "Timestamp: Sat Dec 26 09:18:07 2026 17847 usec\n198.18.0.0/24 \n\tnexthop via 203.0.113.2 dev a weight 1 \n" +
		"Timestamp: Sat Dec 26 09:18:07 2026 326885 usec\nDeleted 198.18.0.0/24 via 203.0.113.2 dev a \n",
	"22.530 p router_update, 22.594 p router_update": "[2026-12-30T07:59:22.530465] [LINK]2: vb@NONE: <BROADCAST,MULTICAST> mtu 1500 qdisc noop state DOWN \n    link/ether 2e:c0:e5:9d:77:56\n" +
		"[2026-12-30T07:59:22.594689] [ADDR]3: va    inet 10.0.0.1/24 scope global va\n       valid_lft forever preferred_lft forever\n",
}

// timeline writes the second, node and kind of each event.
func timeline(t testing.TB, paths ...string) string {
	t.Helper()
	var inputs []input.Input
	for _, path := range paths {
		inputs = append(inputs, input.Input{Path: path})
	}
	source, err := input.Open(t.Context(), nil, inputs...)
	if err != nil {
		return err.Error()
	}
	defer source.Close()
	var events []string
	for e, err := range source.Events(0) {
		if err != nil {
			t.Fatal(err)
		}
		events = append(events, e.Time.Format("05.000 ")+e.Node+" "+playback.KindOf(&e))
	}
	return strings.Join(events, ", ")
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func TestLogsAsPeopleSaveThem(t *testing.T) {
	for want, text := range sampleLogs {
		for _, form := range []string{
			text, zipped(text), "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\n\n"),
			"$ cat it\n```\n" + text + "```", "> " + strings.ReplaceAll(text, "\n", "\n> "),
			strings.ReplaceAll(text, " ", "\u00a0"), "\x1b[0m" + strings.ReplaceAll(text, "\n", "\x1b[0m\n\x1b[1;39m"),
		} {
			if got := timeline(t, saved(t, "p.txt", form)); got != want {
				t.Errorf("%q\n got %s\nwant %s", form, got, want)
			}
		}
	}
}

func TestLogBehindAPrefix(t *testing.T) {
	const other = "2026-12-26T09:14:05.300+00:00 hv1 sshd[7]: Accepted publickey\n"
	for layout, own := range map[string]bool{
		"Jan _2 15:04:05.000000 hv1 ovs-vswitchd[9]: ": false, "2006-01-02T15:04:05.000000-07:00 hv1 ovs-vswitchd[9]: ": false,
		"2006-01-02T15:04:05.000-0700 hv1 ovs-vswitchd: ": false, "Mon 2006-01-02 15:04:05 MST hv1 ovs-ctl[9]: ": true,
		"2006-01-02T15:04:05.000000000Z ": true, "[pod/ovs-x/ovs] 2006-01-02T15:04:05Z ": true, "2006-01-02T15:04:05.000Z stdout F ": true,
	} {
		var text string
		var at time.Time
		for line := range strings.Lines(vswitchdLog) {
			stamp, rest, _ := strings.Cut(line, "|")
			if parsed, err := time.Parse(time.RFC3339, stamp); err == nil {
				if at = parsed; !own {
					line = "ovs|" + rest
				}
			} else if !own {
				text += other
			}
			text += strings.Replace(at.Format(strings.Replace(layout, "hv1", "HOST", 1)), "HOST", "hv1", 1) + line
		}
		if got := timeline(t, saved(t, "journal.txt", text)); got != vswitchdEvents {
			t.Errorf("%s\n got %s\nwant %s", text, got, vswitchdEvents)
		}
	}
}

func TestRotatedLogsAreOne(t *testing.T) {
	folder, lines := t.TempDir(), strings.SplitAfter(vswitchdLog, "\n")
	dumptest.Save(t, folder, files{
		"ovs-vswitchd.log.2.gz": zipped(lines[0]), "ovs-vswitchd.log.1": strings.Join(lines[1:5], ""), "ovs-vswitchd.log": strings.Join(lines[5:], ""),
	})
	paths, _ := filepath.Glob(filepath.Join(folder, "*"))
	for _, got := range []string{timeline(t, folder), timeline(t, paths...)} {
		if got != vswitchdEvents {
			t.Errorf("\n got %s\nwant %s", got, vswitchdEvents)
		}
	}
}

func TestLogGoesOnFromADump(t *testing.T) {
	const at, flows = "2026-12-26T09:14:04.792Z|00174|", "priority=1 actions=drop\n"
	const add = at + "vconn|DBG|unix#3: received: OFPT_FLOW_MOD (xid=0x3): ADD priority=2 actions=output:1\n"
	for _, c := range [][3]string{
		{flows, add, "s: priority=2 actions=output:1; priority=1 actions=drop;"},
		{flows, add + at + "connmgr|INFO|s<->unix#3: 1 flow_mods in the last 0 s (1 adds)\n", "s: priority=2 actions=output:1; priority=1 actions=drop;"},
		{flows, add + at + "connmgr|INFO|s<->unix#3: 2 flow_mods in the last 0 s (2 adds)\n", "s?: priority=2 actions=output:1; priority=1 actions=drop;"},
		{flows, add + at + "connmgr|INFO|s<->unix#3: 0 flow_mods\n" + at + "connmgr|INFO|t<->unix#3: 0 flow_mods\n", "s?: priority=1 actions=drop; t?:"},
		{flows, at + "bridge|INFO|ovs-vswitchd (Open vSwitch) 3.1.0\n", "s?: priority=1 actions=drop;"},
		{"default dev a\n", "[2026-12-26T09:14:04.792000] Deleted default dev a\n[2026-12-26T09:14:04.792000] 10.0.0.0/8 dev b\n", "s: 10.0.0.0/8 dev b;"},
	} {
		path := saved(t, "it.log", c[1])
		dump := filepath.Join(filepath.Dir(path), "s."+map[bool]string{true: "flows", false: "routes"}[c[0] == flows])
		if err := os.WriteFile(dump, []byte(c[0]), 0o600); err != nil || os.Chtimes(dump, time.Time{}, time.Unix(1e9, 0)) != nil {
			t.Fatal(err)
		}
		if got := holdings(t, filepath.Dir(path)); got != c[2] {
			t.Errorf("%s\n got %s\nwant %s", c[1], got, c[2])
		}
	}
}

func BenchmarkLog(b *testing.B) {
	for name, line := range map[string]string{
		"vconn":   "2026-12-26T09:14:04.792Z|%05d|vconn|DBG|tcp:127.0.0.1:6653: received: OFPT_FLOW_MOD (OF1.3) (xid=0x3): ADD table:8 priority=100,ip,reg14=0x1,metadata=0x2,nw_dst=10.%d.%d.0/24 cookie:0x5a1b actions=load:0x3->NXM_NX_REG15[],resubmit(,9)\n",
		"journal": "Dec 26 09:14:04 hv1 ovs-vswitchd[912]: ovs|%05d|vconn|DBG|tcp:127.0.0.1:6653: received: OFPT_FLOW_MOD (OF1.3) (xid=0x3): ADD table:8 priority=100,ip,reg14=0x1,metadata=0x2,nw_dst=10.%d.%d.0/24 cookie:0x5a1b actions=load:0x3->NXM_NX_REG15[],resubmit(,9)\n",
		"ofctrl":  "2026-12-26T09:14:04.792Z|%05d|ofctrl|DBG|adding installed flow: cookie=5a1b, table_id=8, priority=100, ip,reg14=0x1,metadata=0x2,nw_dst=10.%d.%d.0/24, actions=load:0x3->NXM_NX_REG15[],resubmit(,9)\n",
		"ip":      "[2026-12-26T09:14:04.%06d] 10.%d.%d.0/24 via 192.0.2.1 dev eth0 proto bgp metric 20 \n",
	} {
		b.Run(name, func(b *testing.B) {
			var text strings.Builder
			for i := 0; text.Len() < 32<<20; i++ {
				fmt.Fprintf(&text, line, i+2, i>>8&255, i&255)
			}
			path := saved(b, "it.log", text.String())
			b.SetBytes(int64(text.Len()))
			text.Reset()
			for b.Loop() {
				source, err := load.Options{}.OpenSaved(b.Context(), input.Input{Path: path})
				if err != nil {
					b.Fatal(err)
				}
				for e, err := range source.Events(0) {
					if err != nil || playback.KindOf(&e) == "gap" {
						b.Fatal(err, playback.Describe(&e))
					}
				}
				b.StopTimer()
				var memory runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&memory)
				b.ReportMetric(float64(memory.HeapAlloc)/(1<<20), "held-MiB")
				runtime.KeepAlive(source)
				b.StartTimer()
			}
		})
	}
}

func FuzzLog(f *testing.F) {
	for _, text := range sampleLogs {
		f.Add(text, "")
	}
	for _, prefix := range []string{"Dec 26 09:14:04 hv1 ovs-vswitchd[9]: ", "[pod/a/b] 2026-12-26T09:14:04Z ", "<30>1 2026-12-26T09:14:04Z stdout F "} {
		f.Add(vswitchdLog, prefix)
	}
	f.Fuzz(func(t *testing.T, text, prefix string) {
		path := saved(t, "p.log", prefix+strings.ReplaceAll(text, "\n", "\n"+prefix[:min(len(prefix), 100)]))
		if plain := timeline(t, path); plain != timeline(t, path) {
			t.Errorf("two readings differ: %s", plain)
		}
		if _, err := load.End(t.Context(), path, load.Options{}); err != nil && !strings.Contains(err.Error(), "p.log") && !strings.Contains(err.Error(), "would be named") {
			t.Errorf("the error %q does not name the file", err)
		}
	})
}
