package test

import (
	"testing"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/ops"
	"github.com/med/med/internal/testenv"
)

func benchmarkCheck(b *testing.B, path string, findings int) {
	for b.Loop() {
		source, err := ops.Open(b.Context(), path, ops.OpenOptions{})
		if err != nil {
			b.Fatal(err)
		}
		report, err := debugger.Check(b.Context(), source.Recording, debugger.Options{})
		if err != nil || len(report.Findings) != findings {
			b.Fatalf("want %d findings, got %d: %v", findings, len(report.Findings), err)
		}
		_ = source.Close()
	}
}

func BenchmarkCheckOutage(b *testing.B) {
	benchmarkCheck(b, testenv.Corpus(b, "incidents/outage/capture.pcap"), 3)
}

func BenchmarkCheckOVN(b *testing.B) { benchmarkCheck(b, testenv.Corpus(b, "ovn"), 0) }
