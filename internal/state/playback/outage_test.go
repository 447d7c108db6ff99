package playback_test

import (
	"testing"

	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/testenv"
)

// BenchmarkOutage surveys and plays a capture of 30,000 flow-mods.
func BenchmarkOutage(b *testing.B) {
	source, err := input.Open(b.Context(), nil, input.Input{Path: testenv.Corpus(b, "incidents", "outage", "capture.pcap")})
	if err != nil {
		b.Fatal(err)
	}
	defer source.Close()
	for b.Loop() {
		r, err := playback.Open(b.Context(), source.Source, playback.Options{})
		if err == nil {
			_, err = r.Seek(b.Context(), playback.Moment{})
		}
		if err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/replay")
}
