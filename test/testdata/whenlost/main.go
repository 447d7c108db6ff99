// Whenlost is a small debugger app, built on MED's public packages alone. It prints each way that
// a packet went during a recording, and each moment at which a race could have lost some packet.
//
//	whenlost SOURCE NODE PACKET
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/med/med/debugger"
	"github.com/med/med/monitor"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: whenlost SOURCE NODE PACKET")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2], network.Packet(os.Args[3])); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path, node string, packet network.Packet) error {
	saved, err := monitor.Open(ctx, nil, monitor.Input{Path: path})
	if err != nil {
		return err
	}
	defer saved.Close()
	recording, err := replay.Open(ctx, saved.Source, network.Topology{})
	if err != nil {
		return err
	}

	periods, err := debugger.History(ctx, recording, node, packet, replay.Moment{}, replay.Moment{})
	if err != nil {
		return err
	}
	for _, period := range periods {
		for _, path := range period.Paths.Paths {
			var nodes []string
			for _, hop := range path.Hops {
				nodes = append(nodes, hop.Node)
			}
			fmt.Println(period.From.UTC().Format("15:04:05.000"), path.Outcome, strings.Join(nodes, " "))
		}
	}

	report, err := debugger.Races(ctx, recording, debugger.RaceOptions{})
	for _, finding := range report.Findings {
		fmt.Println(finding.From.UTC().Format("15:04:05.000"), "possible", finding.Kind, "at", strings.Join(finding.Nodes, " "))
	}
	return err
}
