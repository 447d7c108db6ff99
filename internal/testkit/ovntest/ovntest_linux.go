package ovntest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/internal/testkit/ovstest"
	"github.com/med/med/internal/testkit/testenv"
)

// A Central is OVN's databases and ovn-northd. Its methods fail the test on an error.
type Central struct {
	dir string
	t   testing.TB
}

// Start runs the central daemons, with empty databases, until the test ends.
func Start(t testing.TB) *Central {
	t.Helper()
	testenv.Programs(t, "ovsdb-tool", "ovsdb-server", "ovn-northd", "ovn-controller", "ovn-nbctl", "ovn-sbctl")
	c := &Central{t.TempDir(), t}
	for _, name := range []string{"nb", "sb"} {
		file := filepath.Join(c.dir, "ovn"+name+"_db.db")
		c.run("ovsdb-tool", "create", file, "/usr/share/ovn/ovn-"+name+".ovsschema")
		c.daemon(nil, c.command("ovsdb-server", file, "--remote=p"+c.database(name)))
		c.await("the "+name+" database", func() bool {
			return c.command("ovn-"+name+"ctl", "--db="+c.database(name), "init").Run() == nil
		})
	}
	c.daemon(nil, c.command("ovn-northd", "--ovnnb-db="+c.database("nb"), "--ovnsb-db="+c.database("sb")))
	return c
}

// Dir returns the folder of the databases' files and sockets, which have their usual names.
func (c *Central) Dir() string { return c.dir }

// A Chassis says how a switch joins.
type Chassis struct {
	// Name is the chassis's system-id and host name.
	Name string
	// EncapIP is where Geneve tunnels to it end. Giving the machine that address is up to the test.
	EncapIP string
	// Namespace is where its ovn-controller runs; nil is this process's.
	Namespace *netns.Namespace
}

// Join gives a switch a bridge br-int and an ovn-controller, and waits until the chassis is known.
// Bind a logical port by giving an interface of br-int its name as external_ids:iface-id.
// It returns the ovn-controller, for a test to stop.
func (c *Central) Join(s *ovstest.Switch, chassis Chassis) *os.Process {
	c.t.Helper()
	s.AddBridge("br-int", "--", "set", "Open_vSwitch", ".",
		"external_ids:system-id="+chassis.Name, "external_ids:hostname="+chassis.Name,
		"external_ids:ovn-remote="+c.database("sb"), "external_ids:ovn-bridge-datapath-type="+string(s.Datapath),
		"external_ids:ovn-encap-type=geneve", "external_ids:ovn-encap-ip="+chassis.EncapIP)
	controller := c.command("ovn-controller", "unix:"+filepath.Join(s.Dir, "db.sock"))
	controller.Env = append(controller.Env, s.Env()...)
	c.daemon(chassis.Namespace, controller)
	c.Sbctl("wait-until", "Chassis", chassis.Name)
	return controller.Process
}

// Nbctl runs ovn-nbctl. With "--wait=hv" first, it returns once every chassis has the new flows.
func (c *Central) Nbctl(args ...string) string {
	c.t.Helper()
	return c.run("ovn-nbctl", append([]string{"--timeout=60", "--db=" + c.database("nb")}, args...)...)
}

// Sbctl runs ovn-sbctl.
func (c *Central) Sbctl(args ...string) string {
	c.t.Helper()
	return c.run("ovn-sbctl", append([]string{"--timeout=60", "--db=" + c.database("sb")}, args...)...)
}

// Trace runs ovn-trace.
func (c *Central) Trace(args ...string) string {
	c.t.Helper()
	return c.run("ovn-trace", append([]string{"--db=" + c.database("sb")}, args...)...)
}

func (c *Central) database(name string) string {
	return "unix:" + filepath.Join(c.dir, "ovn"+name+"_db.sock")
}

func (c *Central) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.t.Context(), program, append([]string{"-vsyslog:off"}, args...)...)
	cmd.Env = os.Environ()
	for _, name := range []string{"OVN_RUNDIR", "OVN_LOGDIR", "OVN_SYSCONFDIR", "OVS_RUNDIR", "OVS_LOGDIR"} {
		cmd.Env = append(cmd.Env, name+"="+c.dir)
	}
	return cmd
}

func (c *Central) run(program string, args ...string) string {
	c.t.Helper()
	cmd := c.command(program, args...)
	var complaints strings.Builder
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		c.t.Fatalf("%s: %v\n%s", cmd, err, &complaints)
	}
	return string(out)
}

// daemon starts a command that is killed when the test ends, and whose log a failed test shows.
func (c *Central) daemon(ns *netns.Namespace, cmd *exec.Cmd) {
	c.t.Helper()
	var log strings.Builder
	cmd.Args, cmd.Stderr = append(cmd.Args, "-vconsole:warn"), &log
	if err := ns.Start(cmd); err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() {
		_ = cmd.Wait() // the test's context has killed it
		if c.t.Failed() && log.Len() > 0 {
			c.t.Logf("%s:\n%s", cmd.Args[0], &log)
		}
	})
}

func (c *Central) await(what string, ready func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); !ready(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("%s did not start", what)
		}
	}
}
