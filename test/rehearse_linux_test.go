package test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/med/med/internal/testkit/ovntest"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/internal/verdict"
)

const (
	triangle = "../traces/samples/triangle.med" // the link s1:2 - s2:2 is down for 3 s, and the controller makes a loop
	ospf     = "testdata/rehearse/ospf.med"     // four routers in a square; r1-r3 flaps, and r1's ECMP stays lost
	cloud    = "../traces/samples/cloud.med"

	proactive = "../traces/samples/triangle.py"
	reactive  = "testdata/rehearse/reactive.py"
)

// A rehearsed is the JSON of med rehearse.
type rehearsed struct {
	verdict.Report
	Trigger      []struct{ Text string }
	Showed, Runs int
}

// unhurried keeps what a loaded machine makes last from counting. What stays wrong is reported all the same.
var unhurried = []string{"--skip-idle", "--longer-than", "1m"}

// rehearse runs med rehearse, with an os-ken application unless that is "".
func rehearse(t testing.TB, status int, app string, bug int, args ...string) (report rehearsed) {
	t.Helper()
	needsLab(t)
	args = append([]string{"rehearse", "--json"}, args...)
	if app != "" {
		testenv.Programs(t, "osken-manager")
		args = append(args, "--controller", "127.0.0.1:6653", "--", "env", fmt.Sprint("BUG=", bug), "PYTHONDONTWRITEBYTECODE=1", "osken-manager", app)
	}
	if err := json.Unmarshal([]byte(wantMed(t, status, args...)), &report); err != nil {
		t.Fatal(err)
	}
	return report
}

// hurt returns who could not reach whom, as "from>to".
func hurt(report verdict.Report) (pairs []string) {
	for _, f := range report.Findings {
		for _, impact := range f.Impact {
			for _, from := range impact.From {
				for _, to := range impact.To {
					pairs = append(pairs, from+">"+to)
				}
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(pairs)))
}

func wantHurt(t testing.TB, report rehearsed, want string) {
	t.Helper()
	if got := strings.Join(hurt(report.Report), " "); got != want {
		t.Errorf("hurt: %q, want %q\n%+v", got, want, report)
	}
}

func writeFile(t testing.TB, name, text string) string {
	t.Helper()
	return filepath.Join(labFiles(t, "-- "+name+" --\n"+text+"\n"), name)
}

func TestARehearsalFailsBeforeTheFixAndPassesAfterIt(t *testing.T) {
	t.Parallel()
	kept := filepath.Join(t.TempDir(), "kept.med")
	report := rehearse(t, 1, proactive, 1, triangle, "--skip-idle", "-o", kept)
	if !slices.Contains(hurt(report.Report), "a1>a2") || report.Findings[0].Cause.Origin != "after link s1:2 - s2:2 down" {
		t.Errorf("%+v", report)
	}
	// The new recording has the outside events too, and none of the old controller's messages is played.
	wantPrinted(t, strings.Join(rehearse(t, 0, proactive, 0, append(unhurried, kept)...).Notes, "\n"), "played 6 outside events")
}

func TestAReactiveControllerIsGivenPackets(t *testing.T) {
	t.Parallel()
	source := labFiles(t, `
-- topology.yaml --
hosts: {h1: {at: "s1:1", ip: 192.0.2.1/24, mac: "02:00:00:00:00:01"}, h2: {at: "s1:2", ip: 192.0.2.2/24, mac: "02:00:00:00:00:02"}}
-- s1.flows --
priority=1,dl_dst=02:00:00:00:00:01,actions=output:1
priority=1,dl_dst=02:00:00:00:00:02,actions=output:2
priority=0,actions=controller
`)
	rehearse(t, 0, reactive, 0, append(unhurried, source)...)
	// The first drop rule may keep the other host's packet from the controller, and then there is no second.
	report := rehearse(t, 1, reactive, 1, append(unhurried, source)...)
	if got := strings.Join(hurt(report.Report), " "); !slices.Contains([]string{"h1>h2 h2>h1", "h1>h2", "h2>h1"}, got) {
		t.Errorf("hurt: %q\n%+v", got, report)
	}
}

func TestAControlPlaneThatFailsIsAnError(t *testing.T) {
	t.Parallel()
	needsLab(t)
	for script, want := range map[string]string{
		"echo first; echo 'no such table' >&2; exit 3": "the controller has ended (exit status 3)\nthe log of the controller ends:\n  first\n  no such table",
		"echo warming up; exec sleep 600":              "has not started in 3s",
	} {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			timeout := map[bool]string{true: "3s", false: "2m"}[strings.Contains(script, "sleep")]
			if result := runMed(t, "rehearse", triangle, "--timeout", timeout, "--controller", "6653", "--", "sh", "-c", script); result.status != 2 || !strings.Contains(result.stderr, want) {
				t.Errorf("%+v", result)
			}
		})
	}
}

// ospfConfigs returns a folder with a configuration for each router of ospf.med. r2 is in the given area.
func ospfConfigs(t testing.TB, area int) string {
	testenv.Programs(t, "vtysh")
	var archive strings.Builder
	for router, peers := range map[int][]int{1: {2, 3}, 2: {1, 4}, 3: {1, 4}, 4: {2, 3}} {
		fmt.Fprintf(&archive, "-- r%d.conf --\nlog file /var/log/frr/frr.log\n", router)
		for _, peer := range peers {
			fmt.Fprintf(&archive, "interface r%d-r%d\n ip ospf network point-to-point\n ip ospf hello-interval 1\n ip ospf dead-interval 4\n ip ospf retransmit-interval 1\n", router, peer)
		}
		fmt.Fprintf(&archive, "router ospf\n ospf router-id 0.0.0.%d\n timers throttle lsa all 100\n timers lsa min-arrival 0\n timers throttle spf 0 10 100\n network 10.0.0.0/8 area %d\n",
			router, map[bool]int{true: area}[router == 2])
	}
	return labFiles(t, archive.String())
}

func TestDrainingALinkUnderOSPF(t *testing.T) {
	t.Parallel()
	for area, want := range []string{"", "h1>h2 h2>h1"} {
		t.Run(fmt.Sprint("r2 in area ", area), func(t *testing.T) {
			t.Parallel()
			args := append(unhurried, ospf, "--frr", ospfConfigs(t, area), "--at", "+1s", "--apply", writeFile(t, "drain.txt", "r1 port r1-r3 down"))
			wantHurt(t, rehearse(t, area, "", 0, args...), want)
		})
	}
}

func TestAnUnprivilegedRehearsalLeavesNothingWhenKilled(t *testing.T) {
	t.Parallel()
	needsLab(t)
	rundir, configs := labFiles(t, ""), ospfConfigs(t, 0)
	source := filepath.Join(configs, "ospf.med")
	data, err := os.ReadFile(ospf)
	if err = errors.Join(err, os.WriteFile(source, data, 0o644), os.Chown(rundir, 65534, 65534)); err != nil {
		t.Fatal(err)
	}
	lab := &waitingLab{Cmd: medCommand(t, "rehearse", source, "--frr", configs)}
	lab.Env, lab.Dir, lab.Stderr = append(lab.Env, "MED_RUNDIR="+rundir), "/", &lab.stderr
	lab.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if err := lab.Start(); err != nil {
		t.Fatal(err)
	}
	var namespaces []string
	eventually(t, "ospfd runs", func() bool {
		sockets, _ := filepath.Glob(filepath.Join(rundir, "*", "frr*", "ospfd.vty"))
		processes, _ := filepath.Glob("/proc/[0-9]*")
		for _, process := range processes[:len(processes)*min(1, len(sockets))] {
			if here, err := os.Stat(process + "/cwd/ospfd.vty"); err == nil {
				if there, _ := os.Stat(sockets[0]); os.SameFile(here, there) {
					net, _ := os.Readlink(process + "/ns/net")
					namespaces = append(namespaces, net)
				}
			}
		}
		return namespaces != nil
	})
	lab.holders = holdersOf(namespaces)
	_ = lab.Process.Kill()
	lab.wantGone(t, rundir, -1)
}

func TestSnapshotSavesFRRsConfigurationWithoutPasswords(t *testing.T) {
	t.Parallel()
	needsLab(t)
	testenv.Programs(t, "vtysh", "unshare")
	folder := labFiles(t, "-- zebra.conf --\nhostname r1\npassword opensesame\nenable password opensesame\nip prefix-list mine seq 5 permit 10.0.0.0/8\n")
	out, err := exec.CommandContext(t.Context(), "unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", untilHolds+`
		mount -t tmpfs med /run; mount -t tmpfs med /var/tmp; install -d -o frr -g frr /run/frr
		/usr/lib/frr/zebra -P 0 -f "$1/zebra.conf" >/dev/null 2>&1 &
		eventually 'vtysh -c "show running-config" 2>&1 | grep -q opensesame'
		unset OVS_RUNDIR; med snapshot --machine r1 --no-netns "$1/saved"; cat "$1/saved/r1.conf"; med info "$1/saved"`, "sh", folder).CombinedOutput()
	if err != nil || strings.Contains(string(out), "opensesame") || strings.Contains(string(out), "ignored") {
		t.Fatalf("%v\n%s", err, out)
	}
	wantPrinted(t, string(out), "enable password hidden", "ip prefix-list mine")
}

func needsOVN(t testing.TB) { testenv.Programs(t, "ovn-northd", "ovn-controller", "ovn-nbctl") }

// The sample's events are an ACL that allows more, and then one that drops too much.
func TestRecordedChangesOfOVNAreRehearsed(t *testing.T) {
	t.Parallel()
	needsOVN(t)
	report := rehearse(t, 1, "", 0, append(unhurried, cloud)...)
	if wantHurt(t, report, "cli>db web1>db web2>db"); !strings.HasPrefix(report.Findings[0].Cause.Origin, "ACL on port group pg_db") {
		t.Errorf("%+v", report)
	}
}

func TestOVNCommandsActOnCopiesAlone(t *testing.T) {
	t.Parallel()
	needsOVN(t)
	actual := ovntest.Start(t)
	actual.Do("lr-add ra", "lr-route-add ra 10.3.0.0/16 10.255.0.2")
	remote := "unix:" + filepath.Join(actual.Dir(), "ovnnb_db.sock")
	change := writeFile(t, "change.txt", "$ sudo ovn-nbctl --db="+remote+" lr-route-del ra 10.3.0.0/16")
	cmd := medCommand(t, slices.Concat([]string{"rehearse", cloud, "--at", "07:28:05", "--apply", change}, unhurried)...)
	cmd.Env = append(cmd.Env, "OVN_NB_DB="+remote, "OVN_RUNDIR="+actual.Dir())
	result := runCommand(t, cmd)
	if wantPrinted(t, result.stdout, "cannot reach svc", "router ra: route 10.3.0.0/16"); result.status != 1 {
		t.Errorf("%+v", result)
	}
	wantPrinted(t, actual.Nbctl("lr-route-list", "ra"), "10.3.0.0/16")
}

// BenchmarkShrink shrinks 100 events of links to the two that a bug needs.
func BenchmarkShrink(b *testing.B) {
	var change strings.Builder
	for i := range 50 {
		link := map[int]string{11: "s2 port 3", 37: "s1 port 2"}[i]
		fmt.Fprintf(&change, "%s down\nbarrier\n%[1]s up\nbarrier\n", cmp.Or(link, "s1 port 3"))
	}
	incident := filepath.Join(b.TempDir(), "incident.med")
	rehearse(b, 1, proactive, 2, triangle, "--at", "05:38:24", "--skip-idle", "--apply", writeFile(b, "flaps.txt", change.String()), "-o", incident)
	for b.Loop() {
		if report := rehearse(b, 1, proactive, 2, incident, "--shrink"); len(report.Trigger) != 2 || report.Showed != report.Runs {
			b.Fatalf("%+v", report)
		}
	}
}

// BenchmarkRehearseCloud rehearses commands of the recorded game day.
func BenchmarkRehearseCloud(b *testing.B) {
	trace := importGameDay(b)
	for _, step := range []struct{ name, at, command, hurt string }{
		{"add-acl", "09:55:45.19", "acl-add pg_web to-lport 1002 'outport == @pg_web && ip4 && tcp.dst == 443' allow-related", ""},
		{"acl-drop", "09:56:16.70", "acl-add pg_db to-lport 2000 'outport == @pg_db && tcp.dst >= 5000 && tcp.dst <= 6000' drop", "web1>db"},
		{"route-deleted", "09:56:28.67", "lr-route-del ra 10.3.0.0/16", "cli>svc"},
	} {
		b.Run(step.name, func(b *testing.B) {
			for b.Loop() {
				report := rehearse(b, min(1, len(step.hurt)), "", 0, trace, "--at", step.at, "--apply", writeFile(b, "change.txt", "ovn-nbctl "+step.command))
				wantPrinted(b, strings.Join(hurt(report.Report), " "), step.hurt)
			}
		})
	}
}
