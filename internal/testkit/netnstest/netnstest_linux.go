package netnstest

import (
	"crypto/rand"
	"os/exec"
	"strings"
	"testing"

	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/internal/testkit/testenv"
)

// A Namespace is known to ip netns by Name until its test ends. Its methods fail that test.
type Namespace struct {
	*netns.Namespace
	Name string
	t    testing.TB
}

// New makes a namespace with its loopback up, whose name is the prefix and a unique ending.
func New(t testing.TB, prefix string) *Namespace {
	t.Helper()
	testenv.Root(t)
	testenv.Programs(t, "ip")
	name := prefix + "-" + strings.ToLower(rand.Text()[:8])
	output(t, exec.Command("ip", "netns", "add", name))
	t.Cleanup(func() { output(t, exec.Command("ip", "netns", "delete", name)) })
	ns, err := netns.Open(name)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ns.Close() })
	if err := ns.Do(netns.RaiseLoopback); err != nil {
		t.Fatal(err)
	}
	return &Namespace{ns, name, t}
}

// Run runs a command in the namespace, and returns what it printed.
func (ns *Namespace) Run(program string, args ...string) string {
	ns.t.Helper()
	return output(ns.t, exec.Command("ip", append([]string{"netns", "exec", ns.Name, program}, args...)...))
}

// IP runs each line as a command of ip, such as "route add default via 192.0.2.1".
func (ns *Namespace) IP(lines ...string) string {
	ns.t.Helper()
	cmd := exec.Command("ip", "-netns", ns.Name, "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	return output(ns.t, cmd)
}

// Link joins two namespaces by a veth pair, and sets both ends up.
func (ns *Namespace) Link(name string, peer *Namespace, peerName string) {
	ns.t.Helper()
	ns.IP("link add name " + name + " up type veth peer name " + peerName + " netns " + peer.Name)
	peer.IP("link set dev " + peerName + " up")
}

// Background starts a command in the namespace, and kills it when the test ends.
func (ns *Namespace) Background(cmd *exec.Cmd) {
	ns.t.Helper()
	if err := ns.Start(cmd); err != nil {
		ns.t.Fatal(err)
	}
	ns.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

func output(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}
