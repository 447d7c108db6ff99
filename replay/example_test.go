package replay_test

import (
	"context"
	"fmt"
	"iter"
	"log"
	"time"

	"github.com/med/med/network"
	"github.com/med/med/replay"
	"github.com/med/med/traces"
)

// dumps is a source with one dump of s1 each minute. A real one comes from traces.Open or monitor.Open.
type dumps []string

func (d dumps) Events(after uint64) iter.Seq2[traces.Event, error] {
	return func(yield func(traces.Event, error) bool) {
		for id := after + 1; id <= uint64(len(d)); id++ {
			at := time.Date(2026, 1, 2, 15, int(id), 0, 0, time.UTC)
			if !yield(traces.Event{ID: id, Time: at, Node: "s1", Kind: traces.SwitchDump, Data: []byte(d[id-1])}, nil) {
				return
			}
		}
	}
}

// This lists a switch's rules each time that the network changed.
func Example() {
	ctx := context.Background()
	source := dumps{`{"flows": ["ip actions=output:1"]}`, `{"flows": ["ip actions=output:1"]}`, `{"flows": ["ip actions=drop"]}`}
	recording, err := replay.Open(ctx, source, network.Topology{})
	if err != nil {
		log.Fatal(err)
	}
	for state, err := range recording.States(ctx, replay.Moment{Time: recording.Start()}, replay.Moment{}) {
		if err != nil {
			log.Fatal(err)
		}
		rules, _, err := state.Rules("s1")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(state.Moment().Time.Format(time.TimeOnly), rules[0].Text)
	}
	// Output:
	// 15:01:00 priority=32768,ip actions=output:1
	// 15:03:00 priority=32768,ip actions=drop
}
