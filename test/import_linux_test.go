package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/capturetest"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/ovstest"
	"github.com/med/med/internal/testkit/testenv"
)

// startTcpdump returns once tcpdump captures on every interface of a namespace.
func startTcpdump(t *testing.T, ns *netnstest.Namespace, path string) {
	testenv.Programs(t, "tcpdump")
	out, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	cmd := exec.Command("tcpdump", "-i", "any", "-Z", "root", "-B", "32768", "-U", "-w", "-", "tcp")
	cmd.Stdout = out
	ns.Background(cmd)
	eventually(t, "tcpdump captures", func() bool {
		_ = exec.Command("ip", "netns", "exec", ns.Name, "ovs-ofctl", "show", "tcp:127.0.0.1:9").Run() // It is refused.
		info, err := os.Stat(path)
		return err == nil && info.Size() > 100
	})
}

// Here the switch listens, on an unusual port, and ovs-ofctl makes a new connection for each command.
func TestImportOfRealOpenFlow10(t *testing.T) {
	t.Parallel()
	ns := netnstest.New(t, "import")
	vswitch := ovstest.StartIn(t, ns.Namespace, ovs.Dummy)
	vswitch.AddBridge("edge", "--", "set-controller", "edge", "ptcp:7001:127.0.0.1")
	folder := t.TempDir()
	capture, trace, rules := filepath.Join(folder, "any.pcap"), filepath.Join(folder, "any.med"), filepath.Join(folder, "rules")
	startTcpdump(t, ns, capture)

	var lines []string
	for i := range 200 {
		lines = append(lines, fmt.Sprintf("priority=%d,ip,nw_dst=10.0.%d.0/24,actions=mod_vlan_vid:5,output:%d", i%7, i, 1+i%3))
	}
	if err := os.WriteFile(rules, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{
		{"show"}, {"add-flows", rules}, {"del-flows", "ip,nw_dst=10.0.64.0/18"}, {"mod-flows", "ip,nw_dst=10.0.0.0/21,actions=drop"},
	} {
		ns.Run("ovs-ofctl", slices.Concat([]string{"-O", "OpenFlow10", "--no-names", args[0], "tcp:127.0.0.1:7001"}, args[1:])...)
	}
	type info struct{ Counts map[string]int }
	eventually(t, "the capture holds every flow-mod", func() bool {
		return runMed(t, "import", capture, "-o", trace, "--force").status == 0 && medJSON[info](t, 0, "info", trace).Counts["flow_mod"] == 202
	})
	if err := os.WriteFile(rules, []byte(wantMed(t, 0, "show", trace, "edge")), 0o600); err != nil {
		t.Fatal(err)
	}
	vswitch.Ofctl("diff-flows", "edge", rules)
}

// peakMemory returns the most that a command which has ended held in memory, in MiB.
func peakMemory(cmd *exec.Cmd) float64 {
	return float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

// steadyCapture saves about so many bytes of 20 switches that keep replacing their 1,500 rules.
func steadyCapture(b *testing.B, size, perSegment int) string {
	var (
		wire  capturetest.Wire
		conns []*capturetest.Conn
		mods  [][]byte
	)
	for i := range 20 {
		conns = append(conns, wire.Conn(fmt.Sprint("127.0.0.1:", 40000+i), "127.0.0.1:6653").Greet(b, uint64(i+1), fmt.Sprint("s", i)))
	}
	for n := range 1500 {
		mods = append(mods, capturetest.FlowMod(b, n))
	}
	const overhead = 16 + 54
	return capturetest.Ethernet.SaveAll(b, func(yield func(capturetest.Segment) bool) {
		for i := 0; size > 0; i++ {
			conns[i%len(conns)].Send(capturetest.Controller, mods[i/len(conns)*perSegment%len(mods):][:perSegment]...)
			for _, s := range wire.Take() {
				if size -= overhead + len(s.Data); !yield(s) {
					return
				}
			}
		}
	})
}

// BenchmarkImport runs the whole command. A controller that writes each flow-mod by itself makes
// the most packets for a size, and one that fills its segments the most events.
func BenchmarkImport(b *testing.B) {
	for _, perSegment := range []int{1, 15} {
		for _, megabytes := range []int{50, 500} {
			b.Run(fmt.Sprintf("%d_a_segment/%dMB", perSegment, megabytes), func(b *testing.B) {
				capture := steadyCapture(b, megabytes*1e6, perSegment)
				b.Run("checkpoints", func(b *testing.B) { timeImport(b, capture, megabytes) })
				b.Run("none", func(b *testing.B) { timeImport(b, capture, megabytes, "--no-checkpoints") })
			})
		}
	}
}

func timeImport(b *testing.B, capture string, megabytes int, flags ...string) {
	b.SetBytes(int64(megabytes) * 1e6)
	var (
		peak float64
		cpu  time.Duration
	)
	for b.Loop() {
		cmd := medCommand(b, append([]string{"import", capture, "-o", capture + ".med", "--force"}, flags...)...)
		if result := runCommand(b, cmd); result.status != 0 {
			b.Fatal(result.stderr)
		}
		peak = max(peak, peakMemory(cmd))
		cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}
	b.ReportMetric(peak, "peak-MiB")
	b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/op")
}
