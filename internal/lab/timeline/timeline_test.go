package timeline

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/testenv"
)

func describe(n *model.Node) string {
	text := fmt.Sprint(n.Status.Absent, n.DescribeRules())
	for _, port := range n.Dump().Ports {
		text += fmt.Sprint(port)
	}
	return text
}

func TestMovesAgreeWithSeekingFromScratch(t *testing.T) {
	saved, err := input.Open(t.Context(), nil, input.Input{Path: filepath.Join(testenv.Corpus(t, "incidents", "reroute"), "capture.pcap")})
	if err != nil {
		t.Fatal(err)
	}
	defer saved.Close()
	recording, err := playback.Open(t.Context(), saved.Source, playback.Options{})
	if err != nil {
		t.Fatal(err)
	}
	line, random := New(recording), rand.New(rand.NewPCG(1, 2))
	var marked []string
	for range 200 {
		to := playback.Moment{Event: recording.First + random.Uint64N(recording.Last-recording.First)}
		if random.IntN(2) == 0 {
			to = playback.Moment{Time: recording.Start.Add(time.Duration(random.Int64N(int64(recording.End.Sub(recording.Start)))))}
		}
		if err := line.Move(t.Context(), to); err != nil {
			t.Fatal(err)
		}
		if _, err := line.Next(t.Context(), playback.Moment{Time: line.Now().Time.Add(time.Second)}); err != nil {
			t.Fatal(err)
		}
		fresh, err := recording.Seek(t.Context(), to)
		if err != nil {
			t.Fatal(err)
		}
		var now []string
		for i, n := range line.Network().Nodes {
			if now = append(now, describe(n)); now[i] != describe(fresh.Network.Nodes[i]) {
				t.Fatalf("at %v, %s is\n%s\nwant\n%s", to, n.Name, now[i], describe(fresh.Network.Nodes[i]))
			}
			if marked != nil && line.Untouched(n) && now[i] != marked[i] {
				t.Fatalf("at %v, %s has changed, and is said to be untouched", to, n.Name)
			}
		}
		line.Mark()
		marked = slices.Clone(now)
	}
}
