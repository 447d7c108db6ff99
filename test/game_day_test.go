package test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/reach"
)

// A gameDay is a recording of a real network through staged steps, with the real connections that worked in each.
type gameDay struct {
	Sources []string
	Steps   []gameStep
}

type gameStep struct {
	Name      string
	At, Until time.Time
	ProbedAt  time.Time `json:"probed_at"`
	// Blame has the words of which a finding's cause must have one.
	Blame []string
	// Tightens says that the step takes away access that no probe uses.
	Tightens     bool
	MayBeUnknown bool `json:"may_be_unknown"`
	HashedTwice  bool `json:"hashed_twice"`
	Probes       []struct {
		From, To, Packets   string
		Worked, Of, Usually int
		LargeLost           bool `json:"large_lost"`
	}
}

func TestGameDayOfAFabric(t *testing.T) {
	// The recording has no firewalls and no sysctls, so the causes of these steps are not in it.
	scoreGameDay(t, "fabric", 25, "nft-drop", "iptables-drop", "rp-filter", "ip-forward-0")
}

func TestGameDayOfAnOVNCloud(t *testing.T) { scoreGameDay(t, "ovn-cloud", 26) }

// scoreGameDay holds check and reach against the real connections of each step but the unrecorded ones.
func scoreGameDay(t *testing.T, name string, steps int, unrecorded ...string) {
	var day gameDay
	folder := testenv.Corpus(t, "incidents", name)
	data, err := os.ReadFile(filepath.Join(folder, "truth.json"))
	if err == nil {
		err = json.Unmarshal(data, &day)
	}
	if err != nil || len(day.Steps) != steps {
		t.Fatalf("%d steps, want %d: %v", len(day.Steps), steps, err)
	}
	day.Steps = slices.DeleteFunc(day.Steps, func(step gameStep) bool { return slices.Contains(unrecorded, step.Name) })
	trace := filepath.Join(t.TempDir(), "all.med")
	args := []string{"import", "-o", trace}
	for _, source := range day.Sources {
		args = append(args, filepath.Join(folder, source))
	}
	wantMed(t, 0, args...)

	t.Run("check", func(t *testing.T) {
		t.Parallel()
		findings := medJSON[verdict.Report](t, 1, "check", trace).Findings
		for _, step := range day.Steps {
			for _, fault := range step.wrongFindings(findings) {
				t.Errorf("%s: %s", step.Name, fault)
			}
		}
	})
	t.Run("reach", func(t *testing.T) {
		t.Parallel()
		source, err := load.Open(t.Context(), trace, load.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer source.Close()
		for _, step := range day.Steps {
			step.testReach(t, source.Recording)
		}
	})
}

func (s *gameStep) testReach(t *testing.T, recording *playback.Recording) {
	state, err := recording.At(t.Context(), playback.Moment{Time: s.ProbedAt})
	if err != nil {
		t.Fatal(err)
	}
	for _, probe := range s.Probes {
		want := verdict.Partly
		switch probe.Worked {
		case probe.Of:
			want = verdict.Works
		case 0:
			want = verdict.Fails
		}
		got, err := reach.Ask(t.Context(), state, reach.Question{From: probe.From, To: probe.To, Service: probe.Packets})
		allowed := got.Result == verdict.Partly && (probe.LargeLost || s.HashedTwice) || got.Result == verdict.Undecided && s.MayBeUnknown
		if err != nil || got.Result != want && !allowed {
			t.Errorf("%s: %s to %s %s, but reach says %s: %s (%v)", s.Name, probe.From, probe.To, want, got.Result, got.Reason, err)
		}
	}
}

// wrongFindings says where findings fall short. An outage is one finding, which names those hurt and
// blames the right change. A step that hurt no one has none that lasts.
func (s *gameStep) wrongFindings(findings []verdict.Finding) (faults []string) {
	var hurt []string
	for _, probe := range s.Probes {
		if probe.Worked < probe.Usually || probe.LargeLost {
			hurt = append(hurt, probe.From)
		}
	}
	lasting := slices.DeleteFunc(slices.Clone(findings), func(f verdict.Finding) bool {
		return f.From.Before(s.At) || !f.From.Before(s.Until) || f.Until != nil && f.Until.Sub(f.From) < time.Second/2
	})
	switch {
	case s.MayBeUnknown && len(lasting) == 0:
		return []string{"no finding, and no unknown"}
	case s.MayBeUnknown, hurt == nil && s.Tightens:
		return nil
	case hurt == nil:
		for _, f := range lasting {
			faults = append(faults, "false finding: "+f.Reason)
		}
		return faults
	case len(lasting) != 1:
		return []string{fmt.Sprint(len(lasting), " findings for one outage")}
	}
	f := lasting[0]
	for _, host := range hurt {
		if _, err := netip.ParseAddr(host); err == nil {
			host = "outside"
		}
		if !slices.ContainsFunc(f.Impact, func(impact verdict.Impact) bool { return slices.Contains(impact.From, host) }) {
			faults = append(faults, "its impact leaves out "+host)
		}
	}
	if !f.From.Before(s.ProbedAt) || f.Until == nil || !s.ProbedAt.Before(*f.Until) || !f.Until.Before(s.Until) {
		faults = append(faults, fmt.Sprint("it lasts from ", f.From, " to ", f.Until))
	}
	blamed := regexp.MustCompile(`[\w-]+`).FindAllString(f.Cause.Origin+" "+f.Cause.Node, -1)
	if !slices.ContainsFunc(blamed, func(word string) bool { return slices.Contains(s.Blame, word) }) {
		faults = append(faults, fmt.Sprintf("it blames %q, not one of %q", blamed, s.Blame))
	}
	return faults
}
