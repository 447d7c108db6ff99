package emulator_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/med/med/emulator"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/monitor"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

// A debugger app: it rebuilds a network that has a loop, shows the loop with a real packet, and tries
// a fix. It needs root and Open vSwitch.
func Example() {
	ctx := context.Background()
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	source, err := monitor.Open(ctx, nil, monitor.Input{Path: "testdata/loop"})
	check(err)
	defer source.Close()
	recording, err := replay.Open(ctx, source, network.Topology{})
	check(err)

	// Set a time.
	at, err := recording.ParseTime("end")
	check(err)
	lab, err := emulator.Start(ctx, recording, at, emulator.Options{})
	check(err)
	defer lab.Close()

	// Inject a packet, and read what happened.
	send := func() {
		paths, err := lab.Send(ctx, "s1", "in_port=1,udp,nw_dst=192.0.2.2")
		check(err)
		for _, path := range paths {
			for _, hop := range path.Hops {
				fmt.Printf("%s:%s → ", hop.Node, hop.OutPort)
			}
			fmt.Println(path.Outcome)
		}
	}
	send()

	// Inject a message, and look again.
	check(lab.Inject(ctx, "s2", "flow modify ip,nw_dst=192.0.2.2,actions=output:1"))
	send()
}

// An example cannot skip, so this test runs it where it can be run.
func TestExample(t *testing.T) {
	testenv.Root(t)
	testenv.Programs(t, "ovs-ofctl")
	const want = "s1:2 → s2:3 → s1:2 → loop\ns1:2 → s2:1 → delivered\n"
	if got := printed(t, Example); got != want {
		t.Errorf("the example printed:\n%swant:\n%s", got, want)
	}
}

// printed returns what f writes to standard output. Its test cannot be parallel.
func printed(t *testing.T, f func()) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = file
	f()
	text, err := os.ReadFile(file.Name())
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
