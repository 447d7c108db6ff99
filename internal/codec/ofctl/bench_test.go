package ofctl

import (
	"fmt"
	"strings"
	"testing"

	"github.com/med/med/internal/testkit/testenv"
)

func ovnFlows(b *testing.B, count int) string {
	var flows []string
	for lines := read(b, testenv.Corpus(b, "ovn/snapshot/br-int.flows")).Lines; len(flows) < count; {
		for _, line := range lines {
			if strings.Contains(line.Text, "actions=") {
				flows = append(flows, line.Text)
			}
		}
	}
	return strings.Join(flows[:count], "\n")
}

func reportMilliseconds(b *testing.B) {
	b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms")
}

func benchmarkRead(b *testing.B, text string) {
	dump := file(text)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := ReadFlows(dump, &Names{MakeUp: true}); err != nil {
			b.Fatal(err)
		}
	}
	reportMilliseconds(b)
}

func BenchmarkRead50000OVNFlows(b *testing.B) { benchmarkRead(b, ovnFlows(b, 50000)) }

func BenchmarkRead30000SimpleFlows(b *testing.B) {
	var text strings.Builder
	for i := range 30000 {
		fmt.Fprintf(&text, " priority=100,ip,nw_dst=10.%d.%d.0/24 actions=output:%d\n", i>>8, i&0xff, 1+i%4)
	}
	benchmarkRead(b, text.String())
}

func BenchmarkFormat50000OVNFlows(b *testing.B) {
	dump, err := ReadFlows(file(ovnFlows(b, 50000)), nil)
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		for i := range dump.Items {
			FormatRule(&dump.Items[i].Rule)
		}
	}
	reportMilliseconds(b)
}
