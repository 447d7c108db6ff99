package capture

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	ct "github.com/med/med/internal/testkit/capturetest"
)

const controller = "192.0.2.100:7777"

// A result is all that a capture gave.
type result struct {
	events   []store.Event
	warnings string
}

func tryRead(t testing.TB, paths ...string) (r result, err error) {
	var files []File
	for _, path := range paths {
		files = append(files, File{Path: path})
	}
	captures, warnings, err := Open(t.Context(), files, func(int64, int64) {})
	if err != nil {
		return r, err
	}
	if len(captures) != 1 {
		t.Fatalf("the files make %d captures, want 1", len(captures))
	}
	var last store.Event
	for e, err := range captures[0].Events(0) {
		if err != nil || e.ID != last.ID+1 || e.Time.Before(last.Time) {
			t.Fatalf("after event %d at %s came %d at %s: %v", last.ID, last.Time, e.ID, e.Time, err)
		}
		last, r.events = e, append(r.events, e)
	}
	r.warnings = strings.Join(warnings, "\n")
	return r, nil
}

func mustRead(t testing.TB, paths ...string) result {
	t.Helper()
	r, err := tryRead(t, paths...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func readSegments(t testing.TB, segments []ct.Segment) result {
	t.Helper()
	return mustRead(t, ct.Ethernet.Save(t, segments))
}

// messages returns each node's messages of one kind.
func (r result) messages(kind store.Kind) map[string][]string {
	byNode := map[string][]string{}
	for _, e := range r.events {
		if e.Kind == kind {
			byNode[e.Node] = append(byNode[e.Node], string(e.Data))
		}
	}
	return byNode
}

// outline spells the events. A gap is in capitals unless it is harmless.
func (r result) outline() string {
	var words []string
	for _, e := range r.events {
		word := map[store.Kind]string{store.Connect: "connect", store.Disconnect: "disconnect", store.Gap: "GAP"}[e.Kind]
		switch {
		case e.Kind == store.Gap && gapOf(e).Harmless:
			word = "gap"
		case e.Kind == store.ToSwitch:
			word = ">" + openflow.TypeOf(e.Data).String()
		case e.Kind == store.FromSwitch:
			word = "<" + openflow.TypeOf(e.Data).String()
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// nodes returns the node of each connection.
func (r result) nodes() (names []string) {
	for _, e := range r.events {
		if e.Kind == store.Connect {
			names = append(names, e.Node)
		}
	}
	return names
}

func gapOf(e store.Event) (gap payload.Gap) {
	if err := json.Unmarshal(e.Data, &gap); err != nil {
		panic(err)
	}
	return gap
}

func wantEqual(t testing.TB, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %.2000s\nwant %.2000s", fmt.Sprintf("%q", got), fmt.Sprintf("%q", want))
	}
}

func wantText(t testing.TB, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%q does not say %q", text, part)
	}
}

const greeting = "connect <hello >hello >features_request <features_reply >port_desc_request <port_desc_reply"

func TestEveryFormat(t *testing.T) {
	formats := []ct.Format{{Link: layers.LinkTypeEthernet, VLANs: 1}, {Link: layers.LinkTypeEthernet, VLANs: 2}}
	for _, link := range []layers.LinkType{
		layers.LinkTypeEthernet, layers.LinkTypeNull, layers.LinkTypeLoop, layers.LinkTypeLinuxSLL, layers.LinkTypeLinuxSLL2, layers.LinkTypeRaw,
	} {
		formats = append(formats, ct.Format{Link: link}, ct.Format{Link: link, Ng: true}, ct.Format{Link: link, Gzip: true}, ct.Format{Link: link, Ng: true, Gzip: true})
	}
	for _, format := range formats {
		for _, ends := range [][2]string{{"192.0.2.1:40000", controller}, {"[2001:db8::9]:40000", "[2001:db8::1]:80"}} {
			var w ct.Wire
			w.Conn(ends[0], ends[1]).Greet(t, 1, "s1").Send(ct.Controller, ct.FlowMod(t, 1)).Close()
			r := mustRead(t, format.Save(t, w.Segments))
			if got := r.outline(); got != greeting+" >flow_mod disconnect" || r.warnings != "" || r.events[0].Node != "s1" {
				t.Errorf("%+v between %s: %s: %s %s", format, ends, r.events[0].Node, got, r.warnings)
			}
			wantEqual(t, r.events[7].Time, ct.Start.Add(7*time.Millisecond))
		}
	}
}

func packetOut(t testing.TB, inPort uint32, datapathID uint64) []byte {
	lldp := frame.BuildLLDP(frame.Origin{DatapathID: datapathID, Port: 1}, [6]byte{2})
	return ct.Message(t, 9, &openflow.PacketOut{BufferID: flow.NoBuffer, InPort: inPort, Data: lldp})
}

func TestSwitchesAreNamed(t *testing.T) {
	work := func(c *ct.Conn) *ct.Conn {
		return c.Send(ct.Controller, ct.FlowMod(t, 1), ct.FlowMod(t, 2), ct.FlowMod(t, 3))
	}
	for name, test := range map[string]struct {
		send func(w *ct.Wire)
		want []string
	}{
		"a shared name gives way to datapath ids": {func(w *ct.Wire) {
			w.Conn("192.0.2.1:1000", controller).Greet(t, 1, "br-int")
			w.Conn("192.0.2.2:1000", controller).Greet(t, 0xab, "br-int")
			w.Conn("192.0.2.2:1001", controller).Greet(t, 3, "br-ex")
		}, []string{"0000000000000001", "00000000000000ab", "br-ex"}},
		"reconnects, several controllers and auxiliary connections": {func(w *ct.Wire) {
			w.Conn("192.0.2.1:1000", controller).Greet(t, 1, "s1").Close()
			again := w.Conn("192.0.2.1:1000", controller)
			again.Next[ct.Switch] += 5000
			again.Greet(t, 1, "s1")
			w.Conn("198.51.100.1:1000", "198.51.100.100:6653").Greet(t, 1, "s1")
			w.Conn("192.0.2.1:1002", controller).Open().Send(ct.Switch, ct.Message(t, 1, &openflow.Hello{}),
				ct.Message(t, 2, &openflow.FeaturesReply{DatapathID: 1, Auxiliary: 1}))
		}, []string{"s1", "s1", "s1", "s1"}},
		"by the LLDP that is sent to it, but not by what is flooded": {func(w *ct.Wire) {
			work(w.Conn("127.0.0.1:1000", controller)).Send(ct.Controller, packetOut(t, 2, 9), packetOut(t, flow.PortController, 7))
		}, []string{"0000000000000007"}},
		"by a port that it describes again": {func(w *ct.Wire) {
			status := ct.Message(t, 0, &openflow.PortStatus{Reason: openflow.PortModified, Port: ct.Ports(2, "s2")[0]})
			work(w.Conn("127.0.0.1:999", controller)).Send(ct.Switch, status).Close()
			w.Conn("127.0.0.1:1000", controller).Greet(t, 1, "s1")
			w.Conn("127.0.0.1:1001", controller).Greet(t, 2, "s2")
		}, []string{"s2", "s1", "s2"}},
		"by an address that is its alone": {func(w *ct.Wire) {
			work(w.Conn("192.0.2.1:999", controller)).Close()
			w.Conn("192.0.2.1:1000", controller).Greet(t, 1, "s1")
			work(w.Conn("192.0.2.2:1000", controller))
			work(w.Conn("192.0.2.2:1001", "192.0.2.101:6653"))
		}, []string{"s1", "s1", "192.0.2.2", "192.0.2.2"}},
		"not by an address that others speak from at the same time": {func(w *ct.Wire) {
			first := work(w.Conn("192.0.2.1:998", controller))
			work(w.Conn("192.0.2.1:999", controller))
			w.Conn("192.0.2.1:1000", controller).Greet(t, 1, "s1")
			work(first)
		}, []string{"192.0.2.1:998", "192.0.2.1:999", "s1"}},
		"a failed handshake makes no node": {func(w *ct.Wire) {
			hello := ct.Message(t, 1, &openflow.Hello{})
			w.Conn("192.0.2.1:1000", controller).Greet(t, 1, "s1")
			w.Conn("192.0.2.2:1000", "192.0.2.100:6653").Open().Send(ct.Switch, hello).Send(ct.Controller, hello).Close()
		}, []string{"s1", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			var w ct.Wire
			test.send(&w)
			wantEqual(t, readSegments(t, w.Segments).nodes(), test.want)
		})
	}
}

func TestSwitchThatListens(t *testing.T) {
	var w ct.Wire
	hello := ct.Message(t, 1, &openflow.Hello{})
	w.Conn("192.0.2.100:40000", "192.0.2.1:6653").Open().Send(0, hello).Send(1, hello).Send(0, ct.FlowMod(t, 1))
	r := readSegments(t, w.Segments)
	wantEqual(t, r.outline(), "connect >hello <hello >flow_mod")
	wantEqual(t, r.nodes(), []string{"192.0.2.1"})
}

func TestVisitIsAClientThatDialsAndHangsUp(t *testing.T) {
	hello := ct.Message(t, 1, &openflow.Hello{})
	for controller := range 2 {
		var w ct.Wire
		w.Conn("192.0.2.100:40000", "192.0.2.1:6653").Open().Send(0, hello).Send(1, hello).Send(controller, ct.FlowMod(t, 1)).Close()
		connect := string(readSegments(t, w.Segments).events[0].Data)
		wantEqual(t, strings.Contains(connect, `"visit":true`), controller == 0)
	}
}

func TestLosses(t *testing.T) {
	barrier, mod := ct.Message(t, 5, &openflow.BarrierRequest{}), ct.FlowMod(t, 1)
	out := packetOut(t, flow.PortController, 1)
	for name, test := range map[string]struct {
		before, lost, after []byte
		want                string
	}{
		"a whole update":         {mod, mod, mod, ">flow_mod GAP >flow_mod"},
		"too little for one":     {mod, barrier, mod, ">flow_mod gap >flow_mod"},
		"only an update's start": {mod, mod[:8], slices.Concat(mod[8:], mod, mod), ">flow_mod gap GAP >flow_mod >flow_mod"},
		"an update's middle":     {mod[:20], mod[20:30], slices.Concat(mod[30:], barrier), "GAP >barrier_request"},
		"a packet's middle":      {out[:20], out[20:60], slices.Concat(out[60:], mod), "gap >flow_mod"},
		"a packet's end and on":  {out[:20], slices.Concat(out[20:], mod), mod, "gap GAP >flow_mod"},
		"the last segment":       {mod, mod, nil, ">flow_mod GAP"},
	} {
		t.Run(name, func(t *testing.T) {
			var w ct.Wire
			c := w.Conn("192.0.2.1:1000", controller).Greet(t, 1, "s1").Send(ct.Controller, test.before).Send(ct.Controller, test.lost)
			w.Segments = w.Segments[:len(w.Segments)-1]
			acknowledged := c.Send(ct.Switch).Send(ct.Controller, test.after)
			acknowledged.Send(ct.Switch, ct.Message(t, 0, &openflow.EchoRequest{}))
			r := readSegments(t, w.Segments)
			wantEqual(t, r.outline(), greeting+" "+test.want+" <echo_request")
			wantText(t, r.warnings, fmt.Sprint(len(test.lost), " bytes of OpenFlow are missing"))
			gap := r.events[slices.IndexFunc(r.events, func(e store.Event) bool { return e.Kind == store.Gap })]
			wantEqual(t, gap.Time, w.Segments[len(w.Segments)-3].Time) // when the switch acknowledged it
		})
	}
}

func TestMidStream(t *testing.T) {
	var w ct.Wire
	mod := ct.FlowMod(t, 1)
	w.Conn("192.0.2.1:1000", controller).Send(ct.Controller, mod[30:], mod, mod[:10]).Send(ct.Controller, mod[10:], mod).
		Send(ct.Switch, ct.Message(t, 1, &openflow.BarrierReply{}))
	r := readSegments(t, w.Segments)
	wantEqual(t, r.outline(), "connect GAP >flow_mod >flow_mod >flow_mod <barrier_reply")
	wantText(t, string(r.events[0].Data), `"mid_stream":true`)
}

func TestSnapshotLength(t *testing.T) {
	var w ct.Wire
	long := ct.Message(t, 0, &openflow.PacketIn{BufferID: flow.NoBuffer, InPort: 1, Data: make([]byte, 1000)})
	w.Conn("192.0.2.1:1000", controller).Greet(t, 1, "s1").Send(ct.Switch, long).Send(ct.Controller, ct.FlowMod(t, 1)).
		Send(ct.Switch, ct.Message(t, 1, &openflow.BarrierReply{})).Send(ct.Controller, bytes.Repeat(ct.FlowMod(t, 1), 10))
	r := mustRead(t, ct.Format{Link: layers.LinkTypeEthernet, CutLength: 300}.Save(t, w.Segments))
	wantEqual(t, r.outline(), greeting+" gap >flow_mod <barrier_reply >flow_mod >flow_mod GAP")
	wantText(t, r.warnings, "tcpdump -s 0")
}

func TestOneDirection(t *testing.T) {
	var w ct.Wire
	w.Conn("192.0.2.1:1000", controller).Greet(t, 1, "s1").Send(ct.Controller, ct.FlowMod(t, 1))
	r := readSegments(t, slices.DeleteFunc(w.Segments, func(s ct.Segment) bool { return s.From.Port() == 1000 }))
	wantEqual(t, r.outline(), "connect GAP >hello >features_request >port_desc_request >flow_mod")
	wantText(t, r.warnings, "only one direction")
}

func TestTranslatedCopyCountsOnce(t *testing.T) {
	var w ct.Wire
	w.Conn("192.0.2.1:1000", controller).Greet(t, 1, "s1").Send(ct.Controller, ct.FlowMod(t, 1))
	var both []ct.Segment
	inside := netip.MustParseAddrPort("172.17.0.2:6653")
	for _, s := range w.Segments {
		s.Stamp = 12345
		translated := s
		if translated.To = inside; s.To.Port() == 1000 {
			translated.From, translated.To = inside, s.To
		}
		both = append(both, s, translated)
	}
	wantEqual(t, readSegments(t, both).outline(), greeting+" >flow_mod")
}

// noise sends bytes that are not OpenFlow.
func noise(w *ct.Wire, port int, whole bool, prefix []byte) {
	random := rand.NewChaCha8([32]byte{byte(port)})
	c := w.Conn("192.0.2.7:50000", fmt.Sprint("192.0.2.8:", port))
	if whole {
		c.Open()
	}
	for i := range 60 {
		data := make([]byte, 1400)
		_, _ = random.Read(data)
		c.Send(i%2, prefix, data)
	}
}

func TestOtherTrafficIsIgnored(t *testing.T) {
	var w ct.Wire
	c := w.Conn("192.0.2.1:1000", controller).Greet(t, 1, "s1")
	for port := range 100 {
		noise(&w, 8000+port, port%2 == 0, nil)
	}
	tpkt := append([]byte{3, 0, 0, 19}, make([]byte, 15)...) // It looks like a hello.
	w.Conn("192.0.2.7:50000", "192.0.2.8:3389").Open().Send(0, tpkt).Send(1, tpkt).Send(0, tpkt, tpkt, tpkt, tpkt)
	for i := range 2 * maxTracked {
		w.Conn(fmt.Sprint("192.0.2.66:", i+1), "192.0.2.8:22").Open()
	}
	c.Send(ct.Controller, ct.FlowMod(t, 1))
	wantEqual(t, readSegments(t, w.Segments).outline(), greeting+" >flow_mod")
}

func TestNoOpenFlow(t *testing.T) {
	record := []byte{23, 3, 3, 1400 >> 8, 1400 & 0xff}
	for want, send := range map[string]func(w *ct.Wire) ct.Format{
		"it has no packets": func(*ct.Wire) ct.Format { return ct.Ethernet },
		"tcpdump -i any":    func(w *ct.Wire) ct.Format { noise(w, 80, true, []byte("GET /")); return ct.Ethernet },
		"encrypted by TLS":  func(w *ct.Wire) ct.Format { noise(w, 6653, false, record); return ct.Ethernet },
		"it holds TLS":      func(w *ct.Wire) ct.Format { noise(w, 7777, true, record); return ct.Ethernet },
		"link type 9":       func(w *ct.Wire) ct.Format { noise(w, 80, true, nil); return ct.Format{Link: layers.LinkTypePPP} },
	} {
		var w ct.Wire
		format := send(&w)
		_, err := tryRead(t, format.Save(t, w.Segments))
		if !errors.Is(err, ErrNoOpenFlow) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
}

func TestCutFileGivesWhatWasWhole(t *testing.T) {
	var w ct.Wire
	c := w.Conn("192.0.2.1:1000", controller).Greet(t, 1, "s1")
	for n := range 2000 {
		c.Send(ct.Controller, ct.FlowMod(t, n))
	}
	for _, format := range []ct.Format{ct.Ethernet, {Link: layers.LinkTypeEthernet, Ng: true}, {Link: layers.LinkTypeEthernet, Gzip: true}} {
		path := format.Save(t, w.Segments)
		whole := mustRead(t, path).events
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		// The first leaves a pcap's last record with its header alone.
		for _, lost := range []int{54 + len(ct.FlowMod(t, 0)), 1, len(data)/2 | 1} {
			if err := os.WriteFile(path, data[:len(data)-lost], 0o600); err != nil {
				t.Fatal(err)
			}
			r := mustRead(t, path)
			wantText(t, r.warnings, "is cut short")
			if len(r.events) < len(whole)/4 || !reflect.DeepEqual(r.events, whole[:len(r.events)]) {
				t.Errorf("%+v without %d bytes gives %d of %d events, or other ones", format, lost, len(r.events), len(whole))
			}
		}
	}
}

func TestRotatedFilesAreOneCapture(t *testing.T) {
	segments, want := busyWire(t, rand.New(rand.NewPCG(1, 2)), true)
	third := len(segments) / 3
	// They are out of order, and two of them overlap.
	r := mustRead(t, ct.Ethernet.Save(t, segments[2*third:]), ct.Ethernet.Save(t, segments[:third]), ct.Ethernet.Save(t, segments[third:2*third+9]))
	want.compare(t, r)
	wantEqual(t, slices.Sorted(maps.Keys(r.messages(store.Gap))), []string(nil))
}

func TestLaterReadingsAgree(t *testing.T) {
	segments, _ := busyWire(t, rand.New(rand.NewPCG(3, 4)), true)
	path := ct.Ethernet.Save(t, segments[:len(segments)/2])
	want := mustRead(t, path).events
	captures, _, err := Open(t.Context(), []File{{Path: path}}, func(int64, int64) {})
	if err != nil {
		t.Fatal(err)
	}
	c := captures[0]
	c.once.Do(func() {}) // as for a large file
	if err := os.Rename(ct.Ethernet.Save(t, segments), path); err != nil {
		t.Fatal(err)
	}
	var got []store.Event
	for e, err := range c.Events(10) {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, e)
	}
	wantEqual(t, got, want[10:])

	if err := os.Truncate(path, 1000); err != nil {
		t.Fatal(err)
	}
	for _, err = range c.Events(0) { //nolint:revive // Only the last matters.
	}
	wantText(t, fmt.Sprint(err), "changed while it was being read")
}

func FuzzCapture(f *testing.F) {
	var w ct.Wire
	w.Conn("192.0.2.1:1000", "192.0.2.2:6653").Greet(f, 1, "s1").Send(ct.Controller, ct.FlowMod(f, 1)).Close()
	for i, format := range []ct.Format{ct.Ethernet, {Link: layers.LinkTypeLinuxSLL2, Ng: true}, {Link: layers.LinkTypeRaw}} {
		data, err := os.ReadFile(format.Save(f, w.Segments[2*i:]))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	path := filepath.Join(f.TempDir(), "capture")
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		r, _ := tryRead(t, path)
		for _, e := range r.events {
			if (e.Kind == store.ToSwitch || e.Kind == store.FromSwitch) && openflow.Length(e.Data) != len(e.Data) {
				t.Errorf("event %d is not one message: %x", e.ID, e.Data)
			}
		}
	})
}
