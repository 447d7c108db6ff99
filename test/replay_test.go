package test

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/topofile"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/network"
)

func TestOutageTopologyIsDiscovered(t *testing.T) {
	folder := testenv.Corpus(t, "incidents", "outage")
	wired, err := topofile.Read(filepath.Join(folder, "topology.json"))
	if err != nil {
		t.Fatal(err)
	}
	found := medJSON[network.Topology](t, 0, "info", filepath.Join(folder, "capture.pcap"))
	if len(found.Links) != 32 || len(found.Hosts) != 16 {
		t.Errorf("found %d links and %d hosts, want 32 and 16", len(found.Links), len(found.Hosts))
	}
	for _, l := range wired.Links {
		if !slices.Contains(found.Links, l) && !slices.Contains(found.Links, network.Link{l[1], l[0]}) {
			t.Errorf("the link %v was not found", l)
		}
	}
	for _, h := range wired.Hosts {
		if !slices.ContainsFunc(found.Hosts, func(f network.Host) bool { return f.At == h.At && f.IP.Addr() == h.IP.Addr() && f.MAC == h.MAC }) {
			t.Errorf("the host %v was not found", h)
		}
	}
}

func TestOutageTablesEqualTheSwitchesDumps(t *testing.T) {
	testenv.Programs(t, "ovs-ofctl")
	folder := testenv.Corpus(t, "incidents", "outage")
	var truth struct{ Checkpoints []struct{ Name, At string } }
	text, err := os.ReadFile(filepath.Join(folder, "truth.json"))
	if err != nil || json.Unmarshal(text, &truth) != nil || len(truth.Checkpoints) != 4 {
		t.Fatal("truth.json does not hold four checkpoints:", err)
	}
	trace := filepath.Join(t.TempDir(), "outage.med")
	wantMed(t, 0, "import", filepath.Join(folder, "capture.pcap"), "-o", trace)
	for _, c := range truth.Checkpoints {
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			dumps, _ := filepath.Glob(filepath.Join(folder, "flows", c.Name, "*.flows.gz"))
			if len(dumps) != 20 {
				t.Fatalf("%d dumps, want 20", len(dumps))
			}
			for _, dump := range dumps {
				node := strings.TrimSuffix(filepath.Base(dump), ".flows.gz")
				diff := exec.Command("ovs-ofctl", "-O", "OpenFlow13", "diff-flows", gunzipped(t, dump), "/dev/stdin")
				diff.Stdin = strings.NewReader(wantMed(t, 0, "show", trace, node, "--at", c.At))
				if result := runCommand(t, diff); result.status != 0 {
					t.Errorf("%s differs:\n%s%s", node, result.stdout, result.stderr)
				}
			}
		})
	}
}

// gunzipped returns the path of an unpacked copy of a file.
func gunzipped(t *testing.T, path string) string {
	t.Helper()
	packed, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer packed.Close()
	reader, err := gzip.NewReader(packed)
	if err != nil {
		t.Fatal(err)
	}
	text, err := io.ReadAll(reader)
	path = filepath.Join(t.TempDir(), "unpacked")
	if err != nil || os.WriteFile(path, text, 0o600) != nil {
		t.Fatal("cannot unpack:", err)
	}
	return path
}
