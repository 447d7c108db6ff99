package test

import (
	"bufio"
	"bytes"
	"io"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/testenv"
)

const twoHosts = `
-- topology.yaml --
hosts: {h1: {at: "s1:1", ip: 192.0.2.1/24}, h2: {at: "s1:2", ip: 192.0.2.2/24}}
-- s1.flows --
in_port=1,actions=output:2
in_port=2,actions=output:1
`

func needsLab(t testing.TB) {
	t.Helper()
	testenv.Root(t)
	testenv.Programs(t, "ovs-ofctl", "ip", "ping")
}

// labFiles writes a txtar archive into a new folder that every user can reach.
func labFiles(t testing.TB, archive string) string {
	t.Helper()
	folder, err := os.MkdirTemp(filepath.Dir(medPath), "files")
	if err == nil {
		err = os.Chmod(folder, 0o755)
	}
	for _, file := range txtar.Parse([]byte(archive)).Files {
		if err == nil {
			err = os.WriteFile(filepath.Join(folder, file.Name), file.Data, 0o644)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return folder
}

// inLab runs med, whose arguments build a lab, with a shell script that must succeed there.
func inLab(t testing.TB, script string, args ...string) medResult {
	t.Helper()
	result := runMed(t, append(args, "--", "sh", "-ec", untilHolds+script)...)
	if result.status != 0 {
		t.Fatalf("med %q exited with %d\n%s%s", args, result.status, result.stdout, result.stderr)
	}
	return result
}

// untilHolds is eventually, for scripts.
const untilHolds = `eventually() { for _ in $(seq 600); do if eval "$1"; then return; fi; sleep 0.1; done; echo "never: $1" >&2; false; }
`

// A waitingLab is a med emulate whose command has started a daemon, and waits for its input to end.
type waitingLab struct {
	*exec.Cmd
	input  io.Closer
	stderr bytes.Buffer
	// holders are the links in /proc that kept the lab's namespaces, and so its veths, alive. The kernel
	// reuses the names of namespaces, so others may come to hold one of the same name.
	holders map[string]string
}

func startWaitingLab(t *testing.T, rundir string, user *syscall.Credential) *waitingLab {
	t.Helper()
	lab := &waitingLab{Cmd: medCommand(t, "emulate", labFiles(t, twoHosts), "--", "sh", "-ec", `
		med exec h1 ping -c1 -w30 192.0.2.2 >/dev/null
		med exec h2 setsid sleep 600 <&- >&- 2>&- &
		echo $(readlink /proc/self/ns/pid /proc/self/ns/mnt /proc/self/ns/net) $(med exec h1 readlink /proc/self/ns/net)
		cat; exit 7`)}
	lab.Env, lab.Dir, lab.Stderr = append(lab.Env, "MED_RUNDIR="+rundir), "/", &lab.stderr
	lab.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: user}
	input, _ := lab.StdinPipe()
	output, _ := lab.StdoutPipe()
	if err := lab.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(output).ReadString('\n')
	if lab.input, lab.holders = input, holdersOf(strings.Fields(line)); len(strings.Fields(line)) != 4 || len(lab.holders) == 0 {
		t.Fatalf("the lab did not start: %v\n%s", lab.Wait(), &lab.stderr)
	}
	return lab
}

func holdersOf(namespaces []string) map[string]string {
	holders := map[string]string{}
	for _, pattern := range []string{"/proc/[0-9]*/task/*/ns/net", "/proc/[0-9]*/ns/mnt", "/proc/[0-9]*/fd/*"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if target, _ := os.Readlink(path); slices.Contains(namespaces, target) {
				holders[path] = target
			}
		}
	}
	return holders
}

func (lab *waitingLab) wantGone(t *testing.T, rundir string, status int) {
	t.Helper()
	_ = lab.Wait()
	if got := lab.ProcessState.ExitCode(); got != status {
		t.Errorf("exited with %d, want %d\n%s", got, status, &lab.stderr)
	}
	eventually(t, "nothing is left", func() bool {
		maps.DeleteFunc(lab.holders, func(path, namespace string) bool {
			now, _ := os.Readlink(path)
			return now != namespace
		})
		files, _ := os.ReadDir(rundir)
		return len(files) == 0 && len(lab.holders) == 0
	})
}

func TestLabLeavesNothing(t *testing.T) {
	t.Parallel()
	needsLab(t)
	// Under nohup, med would otherwise inherit a deafness to hang-ups.
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	t.Cleanup(func() { signal.Stop(hangUps) })
	const killed = -1
	for name, ending := range map[string]struct {
		signal syscall.Signal
		group  bool
		status int
	}{
		"exit":              {0, false, 7},
		"Ctrl-C":            {syscall.SIGINT, true, 130},
		"SIGTERM":           {syscall.SIGTERM, false, 143},
		"hang-up":           {syscall.SIGHUP, false, 143},
		"SIGKILL":           {syscall.SIGKILL, false, killed},
		"SIGKILL for group": {syscall.SIGKILL, true, killed},
	} {
		for who, user := range map[string]*syscall.Credential{"root": nil, "nobody": {Uid: 65534, Gid: 65534}} {
			t.Run(name+" as "+who, func(t *testing.T) {
				t.Parallel()
				rundir := labFiles(t, "")
				if user != nil && os.Chown(rundir, int(user.Uid), int(user.Gid)) != nil {
					t.Fatal("cannot give the run folder away")
				}
				lab := startWaitingLab(t, rundir, user)
				switch {
				case ending.signal == 0:
					lab.input.Close()
				case ending.group:
					_ = syscall.Kill(-lab.Process.Pid, ending.signal)
				default:
					_ = lab.Process.Signal(ending.signal)
				}
				lab.wantGone(t, rundir, ending.status)
			})
		}
	}
}

func TestHaltEndsLabsThatRunSideBySide(t *testing.T) {
	t.Parallel()
	needsLab(t)
	rundir := t.TempDir()
	running, frozen := startWaitingLab(t, rundir, nil), startWaitingLab(t, rundir, nil)
	_ = frozen.Process.Signal(syscall.SIGSTOP)
	for _, want := range []string{"2 labs", "0 labs"} {
		halt := medCommand(t, "halt")
		halt.Env = append(halt.Env, "MED_RUNDIR="+rundir)
		if result := runCommand(t, halt); result.status != 0 || !strings.Contains(result.stdout, want) {
			t.Errorf("halt: %+v, want %q", result, want)
		}
	}
	frozen.wantGone(t, rundir, -1)
	if running.wantGone(t, rundir, 137); !strings.Contains(running.stderr.String(), "med halt") {
		t.Errorf("the lab did not say why it ended: %s", &running.stderr)
	}
}

const fixingController = `
-- fix.py --
from os_ken.base import app_manager
from os_ken.controller import handler, ofp_event

class Fix(app_manager.OSKenApp):
    OFP_VERSIONS = [4]

    @handler.set_ev_cls(ofp_event.EventOFPSwitchFeatures, handler.CONFIG_DISPATCHER)
    def connected(self, event):
        switch = event.msg.datapath
        of = switch.ofproto_parser
        output = of.OFPInstructionActions(switch.ofproto.OFPIT_APPLY_ACTIONS, [of.OFPActionOutput(1)])
        switch.send_msg(of.OFPFlowMod(switch, match=of.OFPMatch(in_port=2), instructions=[output]))
`

// The recorded switch forwards one way, and the controller adds the other.
func TestAControllerGetsTheSwitchesWithTheirTables(t *testing.T) {
	t.Parallel()
	needsLab(t)
	testenv.Programs(t, "osken-manager")
	source := labFiles(t, strings.Replace(twoHosts, "in_port=2,actions=output:1\n", "", 1))
	controller := "osken-manager --ofp-listen-host 127.0.0.1 " + filepath.Join(labFiles(t, fixingController), "fix.py")
	for where, inside := range map[string]string{"outside": "", "inside": controller + " >&- 2>/dev/null &\n"} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			machine := netnstest.New(t, "machine")
			if inside == "" {
				machine.Background(exec.Command("sh", "-c", "exec "+controller))
			}
			machine.Run("med", "emulate", source, "--controller", "tcp:127.0.0.1:6653", "--", "sh", "-ec", inside+"med exec h1 ping -c1 -i0.1 -w60 192.0.2.2")
			if links := machine.IP("link show"); strings.Contains(links, "2:") {
				t.Errorf("the lab touched its machine:\n%s", links)
			}
		})
	}
}
