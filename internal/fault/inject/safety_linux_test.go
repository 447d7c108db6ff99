package inject_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/internal/testkit/testbed"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/network"
)

func TestAFaultLeavesTheRouterAndOtherTrafficAsTheyWere(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "ip", "tc", "nft")
	bed := testbed.New(t)
	bed.Router.Run("tc", "qdisc", "add", "dev", "right", "root", "tbf", "rate", "100mbit", "burst", "64k", "limit", "1m")
	// This firewall passes only what it sees come in on the real interface, with no mark.
	bed.Router.Run("nft", `add table inet own; add chain inet own through { type filter hook forward priority 0; policy drop; };`+
		`add rule inet own through iifname { left, right } meta mark 0 accept`)
	before := bed.Settings()
	toA, toB := bed.Stream(testbed.IPv4), bed.Stream(testbed.Other)
	stop, sentToB := make(chan struct{}), make(chan int)
	go func() {
		for sent := 0; ; sent = toB.Send(1, time.Millisecond) {
			select {
			case <-stop:
				sentToB <- sent
				return
			default:
			}
		}
	}()
	for _, iface := range []string{"left", "right"} {
		for _, impairment := range []network.Impairment{{Delay: 50 * ms}, dead} {
			fault := faultOf(impairment)
			fault.Interfaces, fault.Direction = []string{iface}, network.Both
			fault.Aim.To = []netip.Prefix{netip.PrefixFrom(testbed.IPv4.Server, 32)}
			injection := start(t, bed.Router, fault)
			toA.Send(10, 0)
			if impairment.Loss == 0 && toA.Receive(10, 0)[0].Delay < 50*time.Millisecond || len(toA.Receive(0, 50*time.Millisecond)) > 0 {
				t.Errorf("%s missed A", &fault)
			}
			if rules := bed.Router.Run("nft", "list", "ruleset"); !strings.Contains(rules, "jhash") {
				t.Errorf("nft does not show the fault:\n%s", rules)
			}
			must(t, injection.Stop())
		}
	}
	close(stop)
	toB.Receive(<-sentToB, 0)
	if after := bed.Settings(); after != before || !strings.Contains(after, "tbf") {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

func TestTaggedFramesKeepTheirVLAN(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "ip")
	bed := testbed.New(t)
	start(t, bed.Router, faultOf(network.Impairment{Delay: ms}))
	// The router has no such VLAN, so a frame would get through only by losing its tag in the lane.
	stream := bed.Stream(testbed.IPv4)
	stream.SendTagged(7)
	stream.SendTagged(0)
	if arrivals := stream.Receive(1, quiet); len(arrivals) != 1 || arrivals[0].Number != 1 {
		t.Errorf("arrived: %+v, want only the frame whose tag names no VLAN", arrivals)
	}
}

func TestTheFaultEndsOnTimeAndIsRecorded(t *testing.T) {
	t.Parallel()
	bed, fault := testbed.New(t), faultOf(dead)
	var states []network.FaultState
	var times []time.Time
	injection, err := inject.Start(fault, inject.Options{Namespace: bed.Router.Name, Record: func(at time.Time, f network.Fault) error {
		states, times = append(states, f.State), append(times, at)
		return nil
	}})
	must(t, err)
	fault.For = 1500 * ms // longer than one lease
	must(t, injection.Change(fault))
	recovered := bed.Stream(testbed.IPv4).Outage()
	<-injection.Done()
	if !slices.Equal(states, []network.FaultState{network.FaultBegun, network.FaultChanged, network.FaultEnded}) {
		t.Fatalf("recorded %v", states)
	}
	for _, end := range []time.Time{recovered, times[2]} {
		if lasted := end.Sub(times[1]); lasted < 1100*time.Millisecond || lasted > 2500*time.Millisecond {
			t.Errorf("it lasted %s, want 1.5s", lasted)
		}
	}
	if reason := statusOf(t, injection).Fault.Reason; reason != inject.ReasonTime {
		t.Errorf("it ended for %q", reason)
	}
	if injection.Change(fault) == nil {
		t.Error("a fault that had ended was changed")
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "ip", "tc", "nft")
	bed := testbed.New(t)
	before := bed.Settings()
	for want, spoil := range map[string]func(*network.Fault, *inject.Options){
		`no interface "rigth".*"right"`: func(f *network.Fault, _ *inject.Options) { f.Interfaces = []string{"left", "rigth"} },
		"not an Ethernet":               func(f *network.Fault, _ *inject.Options) { f.Interfaces = []string{"lo"} },
		"has an end":                    func(f *network.Fault, _ *inject.Options) { f.For = 0 },
		"share":                         func(f *network.Fault, _ *inject.Options) { f.Share = 1.5 },
		"no network namespace":          func(_ *network.Fault, o *inject.Options) { o.Namespace += "-not" },
		"kind of lane":                  func(_ *network.Fault, o *inject.Options) { o.Lanes = "magic" },
		"record.*disk full": func(_ *network.Fault, o *inject.Options) {
			o.Record = func(time.Time, network.Fault) error { return errors.New("disk full") }
		},
	} {
		fault, options := faultOf(network.Impairment{Delay: ms}), inject.Options{Namespace: bed.Router.Name}
		spoil(&fault, &options)
		if _, err := inject.Start(fault, options); err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if after := bed.Settings(); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

func TestPlayingAScenario(t *testing.T) {
	t.Parallel()
	bed, path := testbed.New(t), filepath.Join(t.TempDir(), "ramp.yaml")
	must(t, os.WriteFile(path, []byte("netns: r1\niface: left\nloss: 100%\nsteps:\n- {flows: 10%..30%, stages: 3, for: 10s}\n"), 0o600))
	scenario, err := inject.LoadScenario(path)
	must(t, err)
	var got []string
	node, interfaces := scenario.Place()
	must(t, scenario.Play(t.Context(), node, interfaces, 100, inject.Options{Namespace: bed.Router.Name, Record: func(_ time.Time, f network.Fault) error {
		got = append(got, f.Node+" "+string(f.State)+" "+strings.Fields(f.String())[3])
		return nil
	}}))
	if want := []string{"r1 begun 10%", "r1 changed 20%", "r1 changed 30%", "r1 ended 30%"}; !slices.Equal(got, want) {
		t.Errorf("played %q, want %q", got, want)
	}
}
