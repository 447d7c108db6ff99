package playback_test

import (
	"testing"

	"github.com/med/med/internal/playback"
	"github.com/med/med/internal/testenv"
	"github.com/med/med/monitor"
)

// BenchmarkOutage surveys and plays a capture of 30,000 flow-mods.
func BenchmarkOutage(b *testing.B) {
	source, err := monitor.Open(b.Context(), nil, monitor.Input{Path: testenv.Corpus(b, "incidents", "outage", "capture.pcap")})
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
