package debugger_test

import (
	"context"
	"fmt"
	"log"

	"github.com/med/med/debugger"
	"github.com/med/med/monitor"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

// A path moved three times without harm. Twice that was luck.
func ExampleRaces() {
	ctx := context.Background()
	saved, err := monitor.Open(ctx, nil, monitor.Input{Path: "../traces/samples/reroute.pcap"})
	if err != nil {
		log.Fatal(err)
	}
	defer saved.Close()
	recording, err := replay.Open(ctx, saved.Source, network.Topology{})
	if err != nil {
		log.Panic(err)
	}
	report, err := debugger.Races(ctx, recording, debugger.RaceOptions{})
	if err != nil {
		log.Panic(err)
	}
	for _, finding := range report.Findings {
		fmt.Println(finding.Kind, "at", finding.Nodes, "for", finding.Destinations)
	}
	// Output:
	// blackhole at [C] for [192.0.2.2/32]
	// blackhole at [C] for [192.0.2.2/32]
}
