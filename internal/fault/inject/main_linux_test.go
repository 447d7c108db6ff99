package inject_test

import (
	"flag"
	"fmt"
	"math"
	"os"
	"testing"
	"time"

	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/internal/sys/rundir"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/network"
)

var laneKind = flag.String("lanes", "userspace", "the kind of lane to test")

func TestMain(m *testing.M) {
	folder, err := os.MkdirTemp("", "fracker-")
	if err == nil {
		defer os.RemoveAll(folder)
		err = os.Setenv(rundir.Variable, folder)
	}
	if err == nil {
		err = flag.Set("test.parallel", "4") // these tests mostly wait
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

const ms = network.Duration(time.Millisecond)

// faultOf hits every flow that comes in on the router's left.
func faultOf(impairment network.Impairment) network.Fault {
	return network.Fault{
		For: network.Duration(5 * time.Minute), Interfaces: []string{"left"}, Direction: network.In,
		Share: 1, Seed: 42, Impairment: impairment,
	}
}

func start(t testing.TB, ns *netnstest.Namespace, fault network.Fault) *inject.Injection {
	t.Helper()
	options := inject.Options{Namespace: ns.Path(), Lanes: *laneKind}
	if !fault.Impairment.DNS.IsZero() {
		options.Lanes = ""
	}
	injection, err := inject.Start(fault, options)
	must(t, err)
	t.Cleanup(func() {
		must(t, injection.Stop())
		if reason := statusOf(t, injection).Fault.Reason; reason == inject.ReasonLapsed {
			t.Errorf("the fault ended early: %s", reason)
		}
	})
	return injection
}

func statusOf(t testing.TB, injection *inject.Injection) inject.Status {
	t.Helper()
	status, err := injection.Status()
	must(t, err)
	return status
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantShare requires a count to be within five standard errors of a share of the trials.
func wantShare(t *testing.T, what string, count, trials int, share float64) {
	t.Helper()
	mean := share * float64(trials)
	if math.Abs(float64(count)-mean) > 5*math.Sqrt(mean*(1-share)) {
		t.Errorf("%s: %d of %d, want about %.0f", what, count, trials, mean)
	}
}
