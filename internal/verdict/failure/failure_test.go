package failure_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/failure"
	"github.com/med/med/internal/verdict/reach"
)

// ladder is a row of switches from h0 to h1, in which each is joined to the next by one, two or three
// links. Where there are several, a group of the given type chooses.
func ladder(t *testing.T, widths []int, kind string) *playback.State {
	folder, last := t.TempDir(), len(widths)
	files := map[string]string{"topology.yaml": fmt.Sprintf("hosts: {h0: {at: 's0:1', ip: 192.0.2.10/24}, h1: {at: 's%d:1', ip: 192.0.2.11/24}}\nlinks:\n", last)}
	files["s0.flows"], files[fmt.Sprint("s", last, ".flows")] = "ip,nw_dst=192.0.2.10,actions=1\n", "ip,nw_dst=192.0.2.11,actions=1\n"
	for i, width := range widths {
		for host, node := range []int{i + 1, i} {
			group := fmt.Sprintf("group_id=%d,type=%s", host, kind)
			for link := range width {
				group += fmt.Sprintf(",bucket=watch_port:%d,output:%[1]d", 10*(host+1)+link)
			}
			files[fmt.Sprint("s", node, ".groups")] += group + "\n"
			files[fmt.Sprint("s", node, ".flows")] += fmt.Sprintf("ip,nw_dst=192.0.2.1%d,actions=group:%[1]d\n", host)
		}
		for link := range width {
			files["topology.yaml"] += fmt.Sprintf("  - ['s%d:%d', 's%d:%d']\n", i, 20+link, i+1, 10+link)
		}
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	state, err := load.End(t.Context(), folder, load.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return state
}

func failing(t *testing.T, state *playback.State, kind failure.Kind, found verdict.Kind) (names []string) {
	report, err := failure.Check(t.Context(), state, kind, func(int64, int64) {})
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range report.Findings {
		if f.Kind == found && len(f.Impact) > 0 {
			names = append(names, f.If)
		}
	}
	return names
}

func TestJustTheLinksWithoutASpareCutHostsOff(t *testing.T) {
	for seed := range uint64(12) {
		dice := rand.New(rand.NewPCG(seed, 0))
		widths, kind := make([]int, 1+dice.IntN(4)), []string{"ff", "select"}[seed%2]
		var want []string
		for i := range widths {
			if widths[i] = 1 + dice.IntN(3); widths[i] == 1 {
				want = append(want, fmt.Sprintf("link s%d:20 - s%d:10", i, i+1))
			}
		}
		state := ladder(t, widths, kind)
		if got := failing(t, state, failure.Links, verdict.KindBlackhole); !slices.Equal(got, want) {
			t.Errorf("%s groups over %v: %q", kind, widths, got)
		}
		if got := failing(t, state, failure.Nodes, verdict.KindBlackhole); len(got) != len(widths)+1 {
			t.Errorf("%s groups over %v: %q", kind, widths, got)
		}
	}
}

func TestALostBackupBucketIsALostSpare(t *testing.T) {
	for _, kind := range []string{"ff", "select"} {
		before, after := ladder(t, []int{1, 2}, kind), ladder(t, []int{1, 1}, kind)
		lost, _, err := failure.LostSpares(t.Context(), before, after)
		if got := fmt.Sprint(lost, err); got != "[{[h0] [h1] 2 1} {[h1] [h0] 2 1}] <nil>" {
			t.Errorf("%s: %s", kind, got)
		}
		if lost, _, _ := failure.LostSpares(t.Context(), after, before); lost != nil {
			t.Errorf("%s: a gain is told as %v", kind, lost)
		}
	}
}

func TestADaemonMakesItUnknownUnlessNoLinkIsLeft(t *testing.T) {
	source, err := load.Open(t.Context(), "../../../test/testdata/rehearse/ospf.med", load.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	for when, want := range map[string][2]string{
		"+1s": {"", "r1-r2 r1-r3 r2-r4 r3-r4"},
		"+5s": {"r1-r2 r2-r4", ""}, // r1-r3 is down
	} {
		at, _ := source.ParseTime(when)
		state, err := source.At(t.Context(), at)
		if err != nil {
			t.Fatal(err)
		}
		for i, kind := range []verdict.Kind{verdict.KindBlackhole, verdict.KindUnknown} {
			links := failing(t, state, failure.Links, kind)
			for i := range links {
				links[i] = links[i][len("link r1:"):][:len("r1-r2")]
			}
			if got := strings.Join(links, " "); got != want[i] {
				t.Errorf("at %s, %s: %s", when, kind, got)
			}
		}
	}
}

func TestConnectionsSurviveFewerLinksThanTheNarrowestPlaceHas(t *testing.T) {
	from := reach.Source{Name: "h0", Addr: netip.MustParseAddr("192.0.2.10")}
	to := symbolic.Destined(netip.MustParsePrefix("192.0.2.11/32"))
	for _, widths := range [][]int{{1}, {2, 3}, {3, 1, 2}, {3, 3}, {4}} {
		for _, kind := range []string{"ff", "select"} {
			net, narrowest := ladder(t, widths, kind).Network(), slices.Min(widths)
			for most := 1; most <= 3; most++ {
				want, links := verdict.Works, 0
				if most >= narrowest {
					want, links = verdict.Fails, narrowest
				}
				got, err := failure.Survives(t.Context(), net, from, to, most)
				if err != nil || got == nil {
					t.Fatalf("%v %s: %v, %v", widths, kind, got, err)
				}
				if got.Result != want || len(got.Cut.Ends) != 2*links {
					t.Errorf("%v %s, %d down: %s %q, want %s by %d links", widths, kind, most, got.Result, got.Cut.Name, want, links)
				}
			}
		}
	}
}
