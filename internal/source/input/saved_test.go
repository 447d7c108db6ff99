package input_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	ct "github.com/med/med/internal/testkit/capturetest"
	"github.com/med/med/network"
)

// savedFiles writes the inputs of a test.
type savedFiles struct {
	t      *testing.T
	folder string
}

func (f savedFiles) check(err error) {
	if err != nil {
		f.t.Helper()
		f.t.Fatal(err)
	}
}

func (f savedFiles) write(name, text string) string {
	path := filepath.Join(f.folder, name)
	f.check(os.MkdirAll(filepath.Dir(path), 0o700))
	f.check(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// dump writes a folder that holds one switch, and dates it in seconds from ct.Start.
func (f savedFiles) dump(folder, node string, datapathID, second int) input.Input {
	if datapathID != 0 {
		f.write(folder+"/"+node+".ports", fmt.Sprintf("OFPT_FEATURES_REPLY (xid=0x2): dpid:%016x\nn_tables:254, n_buffers:0\n", datapathID))
	}
	path := f.write(folder+"/"+node+".flows", "priority=1,ip actions=drop\n")
	return input.Input{Path: filepath.Dir(path), At: ct.Start.Add(time.Duration(second) * time.Second)}
}

// trace writes events that are a second apart, from a second after ct.Start on.
func (f savedFiles) trace(name string, second int, events ...store.Event) input.Input {
	for i := range events {
		events[i].Time = ct.Start.Add(time.Duration(second+i) * time.Second)
	}
	path := filepath.Join(f.folder, name)
	f.check(store.Append(path, events...))
	return input.Input{Path: path}
}

func (f savedFiles) capture(send func(*ct.Wire)) input.Input {
	var w ct.Wire
	send(&w)
	return input.Input{Path: ct.Ethernet.Save(f.t, w.Segments)}
}

func (f savedFiles) merged(inputs ...input.Input) (events []store.Event) {
	saved, err := input.Open(f.t.Context(), nil, inputs...)
	f.check(err)
	defer saved.Close()
	for e, err := range saved.Events(0) {
		if f.check(err); e.ID != uint64(len(events)+1) || len(events) > 0 && e.Time.Before(events[len(events)-1].Time) {
			f.t.Fatalf("event %d is out of order", e.ID)
		}
		events = append(events, e)
	}
	return events
}

func connected(node, machine, datapathID, address string) store.Event {
	e := live.Event(node, store.Connect, payload.Connect{Machine: machine, DatapathID: datapathID, Switch: address})
	e.Conn = 1
	return e
}

func routerWith(mac string) store.Event {
	return live.Event("r1", store.RouterDump, routing.Dump{Links: []routing.Link{{Name: "eth0", MAC: mac}}})
}

func TestWhichNodesAreTheSame(t *testing.T) {
	const one, two = "0000000000000001", "0000000000000002"
	type inputs = []input.Input
	for name, test := range map[string]struct {
		inputs func(f savedFiles) inputs
		want   string
	}{
		"a series of snapshots": {func(f savedFiles) inputs {
			return inputs{f.dump("late", "s1", 0, 60), f.dump("early", "s1", 1, 0)}
		}, "s1"},
		"snapshots of two bridges with one name": {func(f savedFiles) inputs {
			return inputs{f.dump("a", "br-int", 1, 0), f.dump("b", "br-int", 2, 5)}
		}, "a/br-int b/br-int"},
		"snapshots of one moment": {func(f savedFiles) inputs {
			return inputs{f.dump("a", "s1", 0, 0), f.dump("b", "s1", 0, 0)}
		}, "a/s1 b/s1"},
		"a dump and its capture, by name": {func(f savedFiles) inputs {
			return inputs{f.dump("a", "s1", 0, 9), f.capture(func(w *ct.Wire) { w.Conn("127.0.0.1:1", "127.0.0.1:6653").Greet(t, 1, "s1") })}
		}, "s1"},
		"a dump and its capture, by datapath id": {func(f savedFiles) inputs {
			return inputs{f.dump("a", "edge", 2, 9), f.capture(func(w *ct.Wire) {
				w.Conn("192.0.2.1:1", "192.0.2.9:6653").Greet(t, 1, "br0")
				w.Conn("192.0.2.2:1", "192.0.2.9:6653").Greet(t, 2, "br0")
			})}
		}, one + " edge"},
		"traces of two machines": {func(f savedFiles) inputs {
			return inputs{
				f.trace("a.med", 0, connected("br-int", "north", one, ""), connected("br-ex", "north", two, "")),
				f.trace("b.med", 100, connected("br-int", "south", one, "")),
			}
		}, "br-ex north/br-int south/br-int"},
		"traces of one time that name no machine": {func(f savedFiles) inputs {
			return inputs{f.trace("a.med", 0, connected("s1", "", one, "127.0.0.1:1")), f.trace("b.med", 0, connected("s1", "", one, "127.0.0.1:2"))}
		}, "a/s1 b/s1"},
		"one switch, from each of its controllers": {func(f savedFiles) inputs {
			return inputs{f.trace("a.med", 0, connected("s1", "x", one, "192.0.2.1:1")), f.trace("b.med", 0, connected("s1", "y", one, "192.0.2.1:2"))}
		}, "s1"},
		"successive traces": {func(f savedFiles) inputs {
			return inputs{f.trace("a.med", 0, routerWith("02:00:00:00:00:01")), f.trace("b.med", 9, routerWith("02:00:00:00:00:01"))}
		}, "r1"},
		"routers with other hardware": {func(f savedFiles) inputs {
			return inputs{f.trace("a.med", 0, routerWith("02:00:00:00:00:01")), f.trace("b.med", 9, routerWith("02:00:00:00:00:02"))}
		}, "a/r1 b/r1"},
		"traces with different clocks": {func(f savedFiles) inputs {
			second := f.trace("b.med", 9, connected("s1", "", one, ""))
			second.Offset = time.Hour
			return inputs{f.trace("a.med", 0, connected("s1", "", one, "")), second}
		}, "a/s1 b/s1"},
	} {
		t.Run(name, func(t *testing.T) {
			f, nodes, conns := savedFiles{t, t.TempDir()}, map[string]bool{}, map[string]bool{}
			for _, e := range f.merged(test.inputs(f)...) {
				if nodes[e.Node] = true; e.Kind == store.Connect {
					if conns[fmt.Sprint(e.Node, e.Conn)] {
						t.Errorf("two connections of %s have the number %d", e.Node, e.Conn)
					}
					conns[fmt.Sprint(e.Node, e.Conn)] = true
				}
			}
			delete(nodes, "")
			if got := strings.Join(slices.Sorted(maps.Keys(nodes)), " "); got != test.want {
				t.Errorf("the nodes are %s, want %s", got, test.want)
			}
		})
	}
}

func TestMergingShiftsClocksAndRenamesWiring(t *testing.T) {
	f := savedFiles{t, t.TempDir()}
	wiring := live.Event("", store.Wiring, network.Topology{Links: []network.Link{{{Node: "s1", Port: "1"}, {Node: "s2", Port: "1"}}}})
	first, second := f.trace("a.med", 0, connected("s1", "", "", "")), f.trace("b.med", 0, connected("s1", "", "", ""), wiring)
	second.Offset = -10 * time.Second
	var got []string
	for _, e := range f.merged(first, second) {
		got = append(got, fmt.Sprint(e.Time.Sub(ct.Start), " ", e.Node, " ", string(e.Data)))
	}
	want := []string{`-10s b/s1 {"machine":"b"}`, `-9s  {"links":[["b/s1:1","s2:1"]],"hosts":null}`, `0s a/s1 {"machine":"a"}`}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestEarlierDumpStandsForAMidStreamStart(t *testing.T) {
	for second, want := range map[int]bool{-5: true, 5: false} {
		f := savedFiles{t, t.TempDir()}
		events := f.merged(f.dump("a", "s1", 1, second), f.capture(func(w *ct.Wire) {
			w.Conn("127.0.0.1:1", "127.0.0.1:6653").Greet(t, 1, "s1")
			w.Segments = w.Segments[4:]
		}))
		var gap payload.Gap
		f.check(json.Unmarshal(events[slices.IndexFunc(events, func(e store.Event) bool { return e.Kind == store.Gap })].Data, &gap))
		if gap.Harmless != want {
			t.Errorf("with a dump at %d s the gap is %+v", second, gap)
		}
	}
}

func TestInputsThatCannotBeOpened(t *testing.T) {
	f := savedFiles{t, t.TempDir()}
	dated := f.trace("dated.med", 0, routerWith(""))
	dated.At = ct.Start
	for want, in := range map[string]input.Input{
		"no such file":             {Path: filepath.Join(f.folder, "absent")},
		"not a MED trace":          {Path: f.write("foreign.med", "text\n")},
		"not a pcap or pcapng":     {Path: f.write("empty.pcap", "")},
		"header is cut":            {Path: f.write("short", "\xd4\xc3\xb2\xa1\x02\x00")},
		"an offset and not a date": dated,
	} {
		if _, err := input.Open(t.Context(), nil, in); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), in.Path) {
			t.Errorf("got %v, want an error that names %s and says %q", err, in.Path, want)
		}
	}
}
