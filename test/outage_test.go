package test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/testkit/testenv"
)

// An incidentTruth is what really happened in a recorded incident.
type incidentTruth struct {
	Settled     string
	Checkpoints []struct {
		Name, At string
		Probes   []struct {
			Node, Packet, Outcome string
			Hops                  []struct {
				Node    string
				InPort  int  `json:"in_port"`
				OutPort *int `json:"out_port"`
			}
		}
	}
	Incidents []struct {
		Kind   debugger.Kind
		From   time.Time
		Until  *time.Time
		Nodes  []string
		Prefix netip.Prefix `json:"nw_dst"`
		Cause  json.RawMessage
	}
}

func readIncident(t *testing.T, name string) (capture string, truth incidentTruth) {
	data, err := os.ReadFile(testenv.Corpus(t, "incidents", name, "truth.json"))
	if err == nil {
		err = json.Unmarshal(data, &truth)
	}
	if err != nil {
		t.Fatal(err)
	}
	return testenv.Corpus(t, "incidents", name, "capture.pcap"), truth
}

func TestTraceEqualsEveryProbe(t *testing.T) {
	for _, name := range []string{"outage", "reroute"} {
		capture, truth := readIncident(t, name)
		for _, checkpoint := range truth.Checkpoints {
			for _, probe := range checkpoint.Probes {
				want := probe.Outcome
				for _, hop := range probe.Hops {
					if want += fmt.Sprint(" ", hop.InPort, ">", hop.Node); hop.OutPort != nil {
						want += fmt.Sprint(">", *hop.OutPort)
					}
				}
				var got []string
				for _, path := range medJSON[debugger.Paths](t, 0, "trace", capture, probe.Node, probe.Packet, "--at", checkpoint.At).Paths {
					way := string(path.Outcome)
					for _, hop := range path.Hops {
						if way += " " + hop.InPort + ">" + hop.Node; hop.OutPort != nil {
							way += ">" + *hop.OutPort
						}
					}
					got = append(got, way)
				}
				if !slices.Equal(got, []string{want}) {
					t.Errorf("%s, %s: got %q, want %q", name, checkpoint.Name, got, want)
				}
			}
		}
	}
}

func TestCheckFindsTheOutagesIncidentsAndNothingElse(t *testing.T) {
	capture, truth := readIncident(t, "outage")
	// The controller noted each time just before it acted.
	soonAfter := func(got, want *time.Time) bool {
		return got == nil && want == nil || got != nil && want != nil && !got.Before(*want) && got.Sub(*want) < 100*time.Millisecond
	}
	for _, flags := range [][]string{{"--since", truth.Settled}, nil} {
		findings := medJSON[debugger.Report](t, 1, append([]string{"check", capture}, flags...)...).Findings
		if len(findings) != len(truth.Incidents) {
			t.Fatalf("with %q: %+v", flags, findings)
		}
		var hurt []string
		for _, impact := range findings[2].Impact {
			if slices.Equal(impact.To, []string{"192.0.2.9"}) {
				hurt = append(hurt, impact.From...)
			}
		}
		if got := strings.ReplaceAll(strings.Join(hurt, " "), "192.0.2", ""); got != ".1 .2 .3 .4 .13 .14 .15 .16" {
			t.Errorf("the hosts that lose 192.0.2.9 are %s", got)
		}
		for i, want := range truth.Incidents {
			got := findings[i]
			var cause debugger.Cause
			if json.Unmarshal(want.Cause, &cause) != nil {
				cause = debugger.Cause{Node: got.Cause.Node, XID: got.Cause.XID}
				if !strings.Contains(got.Cause.Text, "down") {
					t.Errorf("the link's death is blamed on %+v", got.Cause)
				}
			}
			if got.Kind != want.Kind || !soonAfter(&got.From, &want.From) || !soonAfter(got.Until, want.Until) || !slices.Equal(got.Nodes, want.Nodes) ||
				got.Cause.Node != cause.Node || got.Cause.XID != cause.XID || want.Prefix.IsValid() && !slices.Equal(got.Destinations, []netip.Prefix{want.Prefix}) {
				t.Errorf("got %+v\nwant %+v", got, want)
			}
			w := got.Witness
			if paths := medJSON[debugger.Paths](t, 0, "trace", capture, w.Node, string(w.Packet), "--at", w.At).Paths; string(paths[0].Outcome) != string(got.Kind) {
				t.Errorf("the witness of the %s gives %+v", got.Kind, paths)
			}
		}
	}
	if findings := medJSON[debugger.Report](t, 1, "check", capture, "--at", "15:20:30").Findings; len(findings) != 1 || findings[0].Until != nil {
		t.Errorf("while the link is down: %+v", findings)
	}
	wantMed(t, 0, "check", capture, "--since", "15:20:44", "--until", "15:20:47")
}

func TestWorkingNetworksRaiseNoAlarm(t *testing.T) {
	for _, source := range []string{"incidents/reroute/capture.pcap", "ovn", "sosreport", "cumulus", "faucet/switching.flows", "openshift-sdn",
		"kubernetes", "evpn"} {
		wantMed(t, 0, "check", testenv.Corpus(t, source))
	}
}

func TestStanfordLoopsExactly(t *testing.T) {
	listed, err := os.ReadFile(testenv.Corpus(t, "stanford/looping-destinations.txt"))
	if err != nil {
		t.Fatal(err)
	}
	addresses := func(prefixes []netip.Prefix) (all []netip.Addr) {
		for _, prefix := range prefixes {
			for addr := prefix.Addr(); prefix.Contains(addr); addr = addr.Next() {
				all = append(all, addr)
			}
		}
		slices.SortFunc(all, netip.Addr.Compare)
		return slices.Compact(all)
	}
	var got, want []netip.Prefix
	for line := range strings.Lines(string(listed)) {
		if line = strings.TrimSpace(line); !strings.Contains(line, "/") {
			line += "/32"
		}
		if prefix, err := netip.ParsePrefix(line); err == nil {
			want = append(want, prefix)
		}
	}
	findings := medJSON[debugger.Report](t, 1, "check", testenv.Corpus(t, "stanford/snapshot"), "--only", "loop").Findings
	for _, f := range findings {
		got = append(got, f.Destinations...)
	}
	if len(findings) > 10 || len(addresses(want)) != 1134 || !slices.Equal(addresses(got), addresses(want)) {
		t.Errorf("%d findings for %d addresses, want a few for %d", len(findings), len(addresses(got)), len(addresses(want)))
	}
}
