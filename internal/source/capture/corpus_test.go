package capture

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/testkit/testenv"
)

// counts counts the messages by a key.
func (r result) counts(key func(msg []byte) string) map[string]int {
	counts := map[string]int{}
	for _, e := range r.events {
		if e.Kind == store.ToSwitch || e.Kind == store.FromSwitch {
			counts[key(e.Data)]++
		}
	}
	return counts
}

func TestVendorsCapturesAgreeWithTcpdump(t *testing.T) {
	// tcpdump decodes each segment alone, and so misses all of one that starts within a message.
	spanning := map[string]int{"of10_p3295": 12, "of10_s4810": 3}
	header := regexp.MustCompile(`(?m)^\s+version [^,]+, type [^,]+, length (\d+), xid (0x[0-9a-f]{8})`)
	captures, _ := filepath.Glob(testenv.Corpus(t, "tcpdump", "*.pcap*"))
	if len(captures) != 6 {
		t.Fatalf("the corpus has %d captures, want 6", len(captures))
	}
	for _, path := range captures {
		stem := strings.TrimSuffix(path, filepath.Ext(path))
		listings, _ := filepath.Glob(stem + "-v*.out")
		listing, err := os.ReadFile(listings[0])
		if err != nil {
			t.Fatal(err)
		}
		got := mustRead(t, path).counts(func(msg []byte) string { return fmt.Sprintf("%d %#08x", len(msg), openflow.XID(msg)) })
		for _, m := range header.FindAllStringSubmatch(string(listing), -1) {
			got[m[1]+" "+m[2]]--
		}
		maps.DeleteFunc(got, func(_ string, n int) bool { return n == 0 })
		if len(got) != spanning[filepath.Base(stem)] || slices.ContainsFunc(slices.Collect(maps.Values(got)), func(n int) bool { return n != 1 }) {
			t.Errorf("%s: by length and xid, the counts differ by %v", path, got)
		}
	}
}

func TestIncidentsAgreeWithTshark(t *testing.T) {
	testenv.Programs(t, "tshark")
	for incident, switches := range map[string]int{"outage": 20, "reroute": 3} {
		path := testenv.Corpus(t, "incidents", incident, "capture.pcap")
		out, err := exec.Command("tshark", "-r", path, "-T", "fields", "-e", "openflow_v4.type").Output()
		if err != nil {
			t.Fatal(err)
		}
		want := map[string]int{}
		for _, kind := range strings.Fields(strings.ReplaceAll(string(out), ",", " ")) {
			want[kind]++
		}
		r := mustRead(t, path)
		wantEqual(t, fmt.Sprint(r.counts(func(msg []byte) string { return fmt.Sprint(msg[1]) })), fmt.Sprint(want))
		names := slices.Compact(slices.Sorted(slices.Values(r.nodes())))
		if len(names) != switches || len(slices.Max(names)) > 2 || r.warnings != "" {
			t.Errorf("%s has the switches %q, and the warnings %q", incident, names, r.warnings)
		}
	}
}

func BenchmarkReadOutage(b *testing.B) {
	files := []File{{Path: testenv.Corpus(b, "incidents", "outage", "capture.pcap")}}
	for b.Loop() {
		captures, _, err := Open(b.Context(), files, func(int64, int64) {})
		if err != nil {
			b.Fatal(err)
		}
		for _, err := range captures[0].Events(0) {
			if err != nil {
				b.Fatal(err)
			}
		}
	}
	b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms/capture")
}
