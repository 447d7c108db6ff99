package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/testkit/testbed"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/network"
)

func TestFaultsGoIntoTheRecordingAndTheTracerNamesTheirFlows(t *testing.T) {
	t.Parallel()
	bed, trace := newFrackBed(t), filepath.Join(t.TempDir(), "router.med")
	bed.Listen(testbed.IPv4, 80)
	recorder := bed.command("record", "--netns", bed.Router.Name, "-o", trace)
	if err := recorder.Start(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the router is recorded", func() bool { return runMed(t, "show", trace, bed.Router.Name).status == 0 })
	fault := bed.start(bed.frack("--flows 50% --delay 50s --seed 42 --for 5m"))
	hits := bed.faults()[0].Fault
	attempts := bed.Connect(testbed.IPv4, 80, 10)
	bed.Await(attempts, func(flow network.Flow) bool { return !hits.Chooses(flow) })
	packet := func(flow network.Flow) string {
		return fmt.Sprintf("in_port=left,tcp,nw_src=192.0.2.2,nw_dst=198.51.100.2,tp_src=%d,tp_dst=80", flow.Source.Port())
	}
	impaired := func(flow network.Flow) bool {
		notes := medJSON[debugger.Paths](t, 0, "trace", trace, bed.Router.Name, packet(flow)).Notes
		return strings.Contains(strings.Join(notes, "\n"), "in an impaired lane at "+bed.Router.Name+":left")
	}
	eventually(t, "the fault is recorded", func() bool { return strings.Contains(wantMed(t, 0, "log", trace, "--kind", "fault"), "begun") })
	var failed network.Flow
	for flow := range attempts {
		if impaired(flow) == attempts.Open(flow) {
			t.Errorf("%s opened: %t, and the tracer disagrees", flow, attempts.Open(flow))
		} else if !attempts.Open(flow) {
			failed = flow
		}
	}
	_ = fault.Process.Signal(os.Interrupt)
	fault.wantEnd(t, 1, "recorded in "+trace)
	_ = recorder.Process.Signal(os.Interrupt)
	if err := recorder.Wait(); err != nil {
		t.Fatal(err)
	}

	log := wantMed(t, 0, "log", trace)
	if !strings.Contains(log, "50s delay on 50% of flows coming in on left, seed 42") || !strings.Contains(log, "ended: interrupted") || strings.Contains(log, network.LanePrefix) {
		t.Errorf("want the fault in the log, and not its lanes:\n%s", log)
	}
	if history := wantMed(t, 0, "trace", trace, bed.Router.Name, packet(failed), "--since", "+0s"); impaired(failed) || strings.Count(history, "fault "+hits.ID) != 2 {
		t.Errorf("want the flow impaired from the fault's beginning to its end:\n%s", history)
	}
}

func TestFrackWritesATraceOfItsOwn(t *testing.T) {
	t.Parallel()
	bed, trace := newFrackBed(t), filepath.Join(t.TempDir(), "faults.med")
	bed.med(0, nil, bed.frack("run device-failure --for 50ms --node edge -o "+trace)...)
	log := wantMed(t, 0, "log", trace)
	if strings.Count(log, "edge") != 5 || strings.Count(log, "changed") != 3 || !strings.Contains(log, "33% of flows") {
		t.Errorf("want four steps and an end:\n%s", log)
	}
}

func TestFrackInALab(t *testing.T) {
	t.Parallel()
	testenv.Root(t)
	testenv.Programs(t, "ovs-vswitchd", "ping")
	folder := t.TempDir()
	for name, text := range map[string]string{
		"s1.flows":      "in_port=1,actions=output:2\nin_port=2,actions=output:1\n",
		"topology.yaml": `hosts: {h1: {at: "s1:1", ip: 192.0.2.1/24}, h2: {at: "s1:2", ip: 192.0.2.2/24}}`,
	} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cmd := medCommand(t, "emulate", folder, "--", "sh", "-exc", `
		med exec h1 ping -c1 -w20 192.0.2.2
		med frack --netns s1 --iface 1 --loss 100% -- sh -c '! med exec h1 ping -c1 -W1 192.0.2.2'
		med frack --netns s1 --iface 2 --direction both --delay 150ms -- med exec h1 ping -c1 -w20 192.0.2.2 | grep -E 'time=[3-9].. ms'
		med frack --netns h2 --iface eth0 --delay 200ms -- med exec h1 ping -c1 -w20 192.0.2.2 | grep -E 'time=[2-9].. ms'
		med frack --netns s9 --iface 1 --loss 100% 2>&1 | grep s9`)
	cmd.Env = append(cmd.Env, "MED_RUNDIR="+t.TempDir())
	if result := runCommand(t, cmd); result.status != 0 {
		t.Errorf("exited with %d:\n%s%s", result.status, result.stdout, result.stderr)
	}
}
