package ovstest

import (
	"testing"

	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/testenv"
)

// A Switch is an instance whose methods fail the test on an error. Those of Instance return it.
type Switch struct {
	*ovs.Instance
	t testing.TB
}

// Start runs an instance with the dummy datapath, which needs no root, until the test ends.
func Start(t testing.TB) *Switch {
	t.Helper()
	return StartIn(t, nil, ovs.Dummy)
}

// StartIn runs an instance in a namespace until the test ends.
func StartIn(t testing.TB, ns *netns.Namespace, datapath ovs.Datapath) *Switch {
	t.Helper()
	if _, err := ovs.Find("ovs-vswitchd"); err != nil {
		testenv.Lacking(t, "Open vSwitch")
	}
	instance, err := ovs.Start(t.Context(), ovs.Options{Dir: t.TempDir(), Datapath: datapath, Namespace: ns})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { instance.Close() })
	return &Switch{instance, t}
}

// AddBridge is [ovs.Instance.AddBridge].
func (s *Switch) AddBridge(name string, more ...string) {
	s.t.Helper()
	s.must("", s.Instance.AddBridge(s.t.Context(), name, more...))
}

// Vsctl runs ovs-vsctl, which without a timeout would wait for ever for a switch that has crashed.
func (s *Switch) Vsctl(args ...string) string {
	s.t.Helper()
	return s.must(s.Instance.Vsctl(s.t.Context(), append([]string{"--timeout=60"}, args...)...))
}

// Ofctl runs ovs-ofctl.
func (s *Switch) Ofctl(args ...string) string {
	s.t.Helper()
	return s.OfctlInput("", args...)
}

// OfctlInput runs ovs-ofctl with standard input, as for "add-flows br0 -".
func (s *Switch) OfctlInput(input string, args ...string) string {
	s.t.Helper()
	return s.must(s.Instance.Ofctl(s.t.Context(), input, args...))
}

// Appctl does what ovs-appctl does.
func (s *Switch) Appctl(command string, args ...string) string {
	s.t.Helper()
	return s.must(s.Instance.Appctl(s.t.Context(), command, args...))
}

func (s *Switch) must(out string, err error) string {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
	return out
}

// Attach returns a running instance as a Switch whose methods fail another test, such as a subtest.
func Attach(t testing.TB, instance *ovs.Instance) *Switch { return &Switch{instance, t} }
