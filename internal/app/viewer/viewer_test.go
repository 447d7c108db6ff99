package viewer

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/reach"
)

func viewerOf(t *testing.T, sample string) *Viewer {
	t.Helper()
	return viewerAt(t, "../../../traces/samples/"+sample)
}

func viewerAt(t *testing.T, path string) *Viewer {
	t.Helper()
	source, err := load.Open(t.Context(), path, load.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { source.Close() })
	v, err := New(t.Context(), source)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func contentsOf(net *model.Network) string {
	var text strings.Builder
	for _, n := range net.Nodes {
		fmt.Fprintln(&text, n.Name, n.Status.Absent, len(n.Wires))
		for _, object := range objectsOf(n) {
			fmt.Fprintln(&text, rowOf(n, object))
		}
	}
	return text.String()
}

func TestViewerAgreesWithSeeking(t *testing.T) {
	for _, reach := range []uint64{8, 50, defaultReach} {
		v, random := viewerOf(t, "reroute.pcap"), rand.New(rand.NewPCG(reach, 1))
		v.cursor.reach = reach
		for i := range 200 {
			at := fmt.Sprint("@", 1+random.Uint64N(v.Last))
			if i%2 == 0 {
				at = fmt.Sprint("+", time.Duration(random.Int64N(int64(v.End.Sub(v.Start)))))
			}
			err := v.MoveTo(t.Context(), at)
			if steps := random.IntN(7) - 3; err == nil && i%3 == 0 {
				err = v.StepChanges(t.Context(), steps)
			} else if err == nil && i%5 == 0 {
				err = v.StepEvents(t.Context(), steps)
			}
			if err != nil {
				t.Fatal(err)
			}
			want, err := v.Seek(t.Context(), v.at)
			if err != nil {
				t.Fatal(err)
			}
			if got := contentsOf(v.network()); got != contentsOf(want.Network) || v.event != want.Event {
				t.Fatalf("reach %d, move %d, at %s, event %d:\n%s\nwant event %d:\n%s", reach, i, timeText(v.at), v.event, got, want.Event, contentsOf(want.Network))
			}
			if tables, _ := v.Tables("A", "", 0); tables.Total != len(objectsOf(v.listings["A"].node)) {
				t.Fatalf("reach %d, move %d: the listing is stale", reach, i)
			}
		}
	}
}

func TestViewerStepsOverAnExpiry(t *testing.T) {
	v := viewerOf(t, "outage.med")
	if err := v.MoveTo(t.Context(), "@32172"); err != nil { // a rule with a hard timeout of 2 s
		t.Fatal(err)
	}
	set := v.at.Time
	for _, c := range []struct {
		steps int
		after time.Duration
		rows  int
	}{{1, 2 * time.Second, 0}, {-1, 0, 1}, {1, 2 * time.Second, 0}} {
		if err := v.StepChanges(t.Context(), c.steps); err != nil {
			t.Fatal(err)
		}
		tables, err := v.Tables("c3", "HARD_timeout 192.0.2.9", 0)
		if err != nil || v.at.Time.Sub(set) != c.after || tables.Found != c.rows || (tables.Recent[0].New == "") != (c.rows == 0) {
			t.Errorf("after %s: %+v, %v; want %d rows after %s", v.at.Time.Sub(set), tables, err, c.rows, c.after)
		}
	}
}

func TestSearchByMeaning(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s1.flows")
	flows := []string{
		"priority=300,tcp,nw_dst=10.0.0.0/24,tp_dst=22 actions=drop",
		"priority=200,ip,nw_dst=10.0.0.16/28 actions=output:1",
		"priority=150,ip,nw_src=10.0.0.1 actions=output:4",
		"priority=100,ip,nw_dst=10.0.0.0/8 actions=goto_table:1",
		"priority=0 actions=drop",
		"table=1, priority=7,udp,tp_dst=53 actions=output:2",
		"table=1, priority=6,in_port=3 actions=output:2",
		"table=1, priority=5,ipv6,ipv6_dst=2001:db8::/32 actions=output:3",
	}
	if err := os.WriteFile(path, []byte(strings.Join(flows, "\n")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	v := viewerAt(t, path)
	if err := v.MoveTo(t.Context(), ""); err != nil {
		t.Fatal(err)
	}
	// Each row by its priority: with ! if it wins, and with ? if it wins unless a narrower one matches.
	for search, want := range map[string]string{
		"10.0.0.1":                          "100? 300 150",
		"10.0.0.1/32":                       "100? 300 150",
		"nw_dst=10.0.0.17":                  "200? 300 100",
		"udp,nw_dst=10.0.0.17":              "200! 100",
		"tcp 10.0.0.17 tp_dst=22":           "300! 200 100",
		"10.0.0.0/27":                       "100? 300 200",
		"11.0.0.1":                          "0?",
		"2001:db8::1":                       "0! 5?",
		"table=1":                           "7 6 5",
		"table=0":                           "300 200 150 100 0",
		"table=1 in_port=3":                 "6?",
		"udp,tp_dst=53,table=1":             "7!",
		"actions=output:2":                  "7 6",
		"priority=200":                      "200",
		"DROP":                              "300 0",
		"nw_dst=10.0.0.999 no such a thing": "",
	} {
		tables, err := v.Tables("", search, 0)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, row := range tables.Rows {
			got = append(got, regexp.MustCompile(`priority=(\d+)`).FindStringSubmatch(row.Text)[1]+map[string]string{wins: "!", winsOtherwise: "?"}[row.Wins])
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q finds %v, want %s", search, got, want)
		}
	}
}

func TestSearchFindsOnlyWhatCoversAnAddress(t *testing.T) {
	v := viewerOf(t, "outage.med")
	if err := v.MoveTo(t.Context(), ""); err != nil {
		t.Fatal(err)
	}
	for _, address := range []string{"198.18.1.1", "198.18.1.200", "192.0.2.1"} {
		tables, err := v.Tables("a8", address, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, row := range tables.Rows {
			if found := regexp.MustCompile(`nw_dst=(\S+)`).FindStringSubmatch(row.Text); found != nil {
				if prefix, _ := parsePrefix(found[1]); !prefix.Contains(netip.MustParseAddr(address)) {
					t.Errorf("%s finds %s", address, row.Text)
				}
			}
		}
		if address != "198.18.1.1" && (tables.Found == 0 || tables.Rows[0].Wins == "") {
			t.Errorf("%s has no winner: %v", address, tables.Rows)
		}
	}
}

// Each cell must say what a question about any of its pairs does.
func TestGridAgreesWithConnections(t *testing.T) {
	v := viewerOf(t, "outage.med")
	if err := v.MoveTo(t.Context(), "15:20:30"); err != nil {
		t.Fatal(err)
	}
	m, err := v.Survey(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	g, results := GridOf(m, nil), map[string]bool{}
	for i, row := range g.Rows {
		for j, column := range g.Columns {
			q := reach.Question{From: row.Names[len(row.Names)-1], To: column.Names[0]}
			answer, err := v.Connection(t.Context(), q)
			if results[g.Cells[i][j].Result] = true; err != nil || string(answer.Result) != g.Cells[i][j].Result {
				t.Errorf("%v: %s, %v; the cell says %s", q, answer.Result, err, g.Cells[i][j].Result)
			}
		}
	}
	if len(results) != 2 {
		t.Errorf("the cells have the results %v", results)
	}
}

func TestFirewallChangesAreByRule(t *testing.T) {
	router := func(rules string) *model.Node {
		path := filepath.Join(t.TempDir(), "gw.iptables")
		if err := os.WriteFile(path, []byte("*filter\n:FORWARD DROP [0:0]\n"+rules+"COMMIT\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		v := viewerAt(t, path)
		if err := v.MoveTo(t.Context(), ""); err != nil {
			t.Fatal(err)
		}
		return v.network().Nodes[0]
	}
	const kept, gone, added = "-A FORWARD -i a -j ACCEPT\n", "-A FORWARD -i b -j ACCEPT\n", "-A FORWARD -i c -j DROP\n"
	before, after := router(kept+gone), router(added+kept)
	var tables Tables
	tables.addRecent([]datedChange{{Change: model.Change{Node: after, Old: before.Router.Firewall, New: after.Router.Firewall}}})
	if r := tables.Recent; len(r) != 2 || !strings.Contains(r[0].New, "-i c") || !strings.Contains(r[1].Old, "-i b") {
		t.Errorf("the changes are %+v", r)
	}
}

func TestLinkWithNeitherPortIsNotDown(t *testing.T) {
	v := viewerOf(t, "reroute.pcap")
	if err := v.MoveTo(t.Context(), ""); err != nil {
		t.Fatal(err)
	}
	for i, end := range v.Wiring.Links[0] {
		node, _ := v.network().Node(end.Node)
		port, _ := node.NamedPort(end.Port)
		delete(node.Ports, port)
		if c := v.Condition(); slices.Contains(c.Dead, end) != (i == 0) || slices.Contains(c.Unwired, v.Wiring.Links[0]) != (i == 1) {
			t.Errorf("without %d of its ports: %+v", i+1, c)
		}
	}
}

func TestDensityCountsEachEventOnce(t *testing.T) {
	v := viewerOf(t, "reroute.pcap")
	want, span := make([]uint64, 7), v.End.Sub(v.Start)
	for e := range v.Recording.Source.Events(0) {
		want[min(6, int(7*e.Time.Sub(v.Start)/span))]++
	}
	if got := v.Timeline.Density(v.Start, v.End, 7); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if id, _ := v.Timeline.lastEvent(v.Source, playback.Moment{Time: v.End}); id != v.Last {
		t.Errorf("the last event is %d, want %d", id, v.Last)
	}
}
