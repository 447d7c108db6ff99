package logical_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/app/importer"
	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/internal/verdict/logical"
)

// open returns sources as one recording, by way of a trace.
func open(t testing.TB, options importer.Options, paths ...string) *playback.Recording {
	t.Helper()
	var inputs []input.Input
	for _, path := range paths {
		inputs = append(inputs, input.Input{Path: path})
	}
	trace := filepath.Join(t.TempDir(), "all.med")
	if _, err := importer.Import(t.Context(), trace, inputs, options); err != nil {
		t.Fatal(err)
	}
	source, err := load.Open(t.Context(), trace, load.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { source.Close() })
	return source.Recording
}

type stagedStep struct {
	Name     string
	At       time.Time
	ProbedAt time.Time `json:"probed_at"`
}

// gameDay returns the recorded cloud, and its steps by name.
func gameDay(t *testing.T, options importer.Options) (*playback.Recording, map[string]stagedStep) {
	folder := testenv.Corpus(t, "incidents", "ovn-cloud")
	var truth struct {
		Sources []string
		Steps   []stagedStep
	}
	text, err := os.ReadFile(filepath.Join(folder, "truth.json"))
	if err == nil {
		err = json.Unmarshal(text, &truth)
	}
	if err != nil {
		t.Fatal(err)
	}
	steps := map[string]stagedStep{}
	for _, step := range truth.Steps {
		steps[step.Name] = step
	}
	for i, source := range truth.Sources {
		truth.Sources[i] = filepath.Join(folder, source)
	}
	return open(t, options, truth.Sources...), steps
}

func TestEveryChangeOfAChassisLeadsToItsOrigin(t *testing.T) {
	recording, steps := gameDay(t, importer.Options{})
	for name, want := range map[string]string{
		"acl-drop":          "ACL on port group pg_db: to-lport 2000 (outport == @pg_db && tcp.dst >= 5000 && tcp.dst <= 6000) drop was added",
		"acl-allow-removed": "ip4.src == $pg_web_ip4 && tcp.dst == 5432) allow-related was deleted",
		"migration-stuck":   "port db on switch a2: options gained requested-chassis=hv3",
		"route-deleted":     "router ra: route 10.3.0.0/16 via 10.255.0.2 was deleted",
		"route-loop":        "router rc: route 10.3.1.0/25 via 10.255.0.1 was added",
		"lb-dead-backend":   "load balancer lb-web: vips now 10.1.100.10:80=10.1.1.11:80,10.1.1.99:80",
		"snat-deleted":      "router ra: snat 203.0.113.10 for 10.1.0.0/16 was deleted",
		"bridge-mapping":    "chassis hv3: other_config now ovn-bridge-mappings=,",
		"encap-ip":          "chassis hv2",
		"flows-flushed":     "chassis hv1",
	} {
		player, err := recording.Seek(t.Context(), playback.Moment{Time: steps[name].At})
		if err != nil {
			t.Fatal(err)
		}
		changes := 0
		for step, err := range player.Steps(t.Context(), playback.Moment{Time: steps[name].ProbedAt}) {
			if err != nil {
				t.Fatal(err)
			}
			if len(step.Changes) == 0 || step.Cause == playback.Dumped {
				continue
			}
			if changes++; !strings.Contains(logical.Origin(step.Changes, step.Moment.Time), want) {
				t.Errorf("%s: event %d has the origin %q", name, step.Event.ID, logical.Origin(step.Changes, step.Moment.Time))
			}
		}
		if changes == 0 {
			t.Errorf("%s changed nothing", name)
		}
	}
}

func TestOnlyTheStagedFaultsAreDrifts(t *testing.T) {
	recording, steps := gameDay(t, importer.Options{})
	audit, err := logical.Compare(t.Context(), recording, playback.Moment{Time: recording.End})
	if err != nil || len(audit.Drifts)+len(audit.Unknown) > 0 || audit.Bridges != 3 || len(audit.Episodes) != 2 {
		t.Fatalf("%+v, %v", audit, err)
	}
	for i, want := range []struct{ step, chassis, kind string }{{"migration-stuck", "hv2", "misplugged"}, {"flows-flushed", "hv1", "missing"}} {
		e, at := audit.Episodes[i], steps[want.step].ProbedAt
		if e.Example.Chassis != want.chassis || e.Example.Kind != want.kind || e.From.After(at) || e.Until.Before(at) {
			t.Errorf("want %v, got %+v", want, e)
		}
	}
	i := slices.IndexFunc(audit.Delays, func(d logical.Delay) bool { return strings.HasSuffix(d.Change, "6000) drop was added") })
	if i < 0 || len(audit.Delays[i].Seconds) != 1 || audit.Delays[i].Seconds["hv2"] != 0.017 {
		t.Errorf("the ACL reached hv2 alone, in 17 ms; got %+v", audit.Delays)
	}
	for _, d := range audit.Delays {
		if strings.HasPrefix(d.Change, "load balancer") && d.Seconds["hv1"] > 1 {
			t.Errorf("a restart of ovn-controller counts as a delay: %+v", d)
		}
	}
}

func TestVMsStayHostsWhileTheirFlowsAreGone(t *testing.T) {
	recording, steps := gameDay(t, importer.Options{})
	for _, want := range []struct{ step, host, node string }{
		{"add-vm", "web3", "hv2/br-int"}, {"del-vm", "web3", ""}, {"migrate", "web2", "hv3/br-int"}, {"migrate-back", "web2", "hv2/br-int"},
		{"migration-stuck", "db", "hv2/br-int"}, {"flows-flushed", "cli", "hv1/br-int"},
	} {
		state, err := recording.At(t.Context(), playback.Moment{Time: steps[want.step].ProbedAt})
		if err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, h := range state.Network().Hosts {
			if h.Name == want.host && h.IP.Bits() == 24 {
				got += h.At.Node.Name
			}
		}
		if got != want.node {
			t.Errorf("want %v, got %q", want, got)
		}
	}
}

func TestCutTraceKeepsTheDatabases(t *testing.T) {
	recording, _ := gameDay(t, importer.Options{Cut: func(whole *load.Source) (since, until playback.Moment, err error) {
		return playback.Moment{Time: whole.End.Add(-20 * time.Second)}, until, nil
	}})
	audit, err := logical.Compare(t.Context(), recording, playback.Moment{Time: recording.End})
	if hosts := recording.Topology().Hosts; err != nil || len(audit.Drifts)+len(audit.Unknown) > 0 || audit.Bridges != 3 || len(hosts) != 7 {
		t.Errorf("%+v, hosts %v, %v", audit, hosts, err)
	}
}

func TestDatabasesOfAnotherCloudLendNoNames(t *testing.T) {
	recording := open(t, importer.Options{}, testenv.Corpus(t, "ovn", "snapshot"), testenv.Corpus(t, "incidents", "ovn-cloud", "db"))
	audit, err := logical.Compare(t.Context(), recording, playback.Moment{Time: recording.End})
	if err != nil || len(audit.Drifts) > 0 || !strings.Contains(strings.Join(audit.Unknown, "\n"), "do not belong to the flows of br-int") {
		t.Errorf("%+v, %v", audit, err)
	}
	if hosts := recording.Topology().Hosts; len(hosts) > 0 {
		t.Errorf("hosts: %v", hosts)
	}
}

func TestTheFlowsAloneGiveTheSameHosts(t *testing.T) {
	named, steps := gameDay(t, importer.Options{})
	traces, _ := filepath.Glob(testenv.Corpus(t, "incidents", "ovn-cloud") + "/hv?.med")
	bare := open(t, importer.Options{}, traces...)
	for name, step := range steps {
		var hosts [2][]string
		for i, recording := range []*playback.Recording{named, bare} {
			state, err := recording.At(t.Context(), playback.Moment{Time: step.ProbedAt})
			if err != nil {
				t.Fatal(err)
			}
			for _, h := range state.Network().Hosts {
				hosts[i] = append(hosts[i], fmt.Sprint(h.At, h.IP, h.MAC))
			}
			slices.Sort(hosts[i])
		}
		if len(hosts[0]) < 7 || !slices.Equal(hosts[0], hosts[1]) {
			t.Errorf("%s: with the databases %q, and without %q", name, hosts[0], hosts[1])
		}
	}
}
