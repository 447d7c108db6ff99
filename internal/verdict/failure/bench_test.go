package failure_test

import (
	"testing"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/verdict/failure"
)

func BenchmarkFailEveryLink(b *testing.B) {
	source, err := load.Open(b.Context(), "../../../traces/samples/outage.med", load.Options{})
	if err != nil {
		b.Fatal(err)
	}
	defer source.Close()
	at, err := source.ParseTime("15:20:10")
	if err != nil {
		b.Fatal(err)
	}
	state, err := source.At(b.Context(), at)
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if report, err := failure.Check(b.Context(), state, failure.Links, func(int64, int64) {}); err != nil || len(report.Findings) != 31 {
			b.Fatal(len(report.Findings), err)
		}
	}
}
