package openflow_test

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/testkit/testenv"
)

// A sample is a message from Ryu's tests, with Ryu's decoding.
type sample struct {
	name string
	wire []byte
	ryu  any
}

func ryuSamples(t testing.TB) (samples []sample) {
	file := must(os.Open(testenv.Corpus(t, "ryu", "json.tar.gz")))
	defer file.Close()
	decodings, archive := map[string]any{}, tar.NewReader(must(gzip.NewReader(file)))
	for entry, err := archive.Next(); err == nil; entry, err = archive.Next() {
		var value any
		decoder := json.NewDecoder(archive)
		if decoder.UseNumber(); decoder.Decode(&value) == nil {
			decodings[strings.TrimSuffix(filepath.Base(entry.Name), ".json")] = value
		}
	}
	for _, path := range must(filepath.Glob(testenv.Corpus(t, "ryu", "packet_data", "*", "*"))) {
		wire := must(os.ReadFile(path))
		samples = append(samples, sample{filepath.Base(path), wire[:openflow.Length(wire)], decodings[filepath.Base(path)]})
	}
	if len(samples) != 314 {
		t.Fatalf("found %d messages", len(samples))
	}
	return samples
}

func TestRyuMessagesSurviveEncodingAndTruncation(t *testing.T) {
	for _, s := range ryuSamples(t) {
		t.Run(s.name, func(t *testing.T) {
			m := must(openflow.Decode(s.wire))
			if again := must(openflow.Decode(must(openflow.Encode(m)))); !reflect.DeepEqual(again, m) {
				t.Errorf("%+v came back as %+v", m.Body, again.Body)
			}
			if !openflow.Plausible(s.wire) {
				t.Error("not plausible")
			}
			checkTruncations(t, s.wire)
		})
	}
}

// unkept matches what ovs-ofctl prints and the bodies have no place for, such as the out_port of an
// add. One sample sets the three bits of mpls_tc to 10.
var unkept = regexp.MustCompile(`(?m)^\s+(current|advertised|supported|peer|speed):.*\n?|^actions: .*\n?|advertise: .*|out_port:\w+ actions=|actions=|set_mpls_tc\(\d+\)|, reason=\w+$|eviction=.*|duration(0|4294967295\.\d+)s`)

// Whatever the decoder misread, or the encoder miswrote, would change what ovs-ofctl prints.
func TestRyuMessagesReadTheSameToOfctl(t *testing.T) {
	var names []string
	var theirs, ours [][]byte
	for _, s := range ryuSamples(t) {
		m := must(openflow.Decode(s.wire))
		switch m.Body.(type) {
		case *openflow.Raw, *openflow.TableFeaturesReply:
		default:
			names, theirs, ours = append(names, s.name), append(theirs, s.wire), append(ours, must(openflow.Encode(m)))
		}
	}
	compared, got := 0, printedByOfctl(t, ours...)
	for i, want := range printedByOfctl(t, theirs...) {
		if strings.Contains(want, "decode error") {
			continue
		}
		compared++
		if !slices.Equal(strings.Fields(unkept.ReplaceAllString(got[i], "")), strings.Fields(unkept.ReplaceAllString(want, ""))) {
			t.Errorf("%s: ovs-ofctl reads ours as\n\t%s\nand the original as\n\t%s", names[i], got[i], want)
		}
	}
	if t.Logf("compared %d of %d", compared, len(names)); compared < 150 {
		t.Errorf("ovs-ofctl could read only %d messages", compared)
	}
}

// ryuKeys gives the names that Ryu has for the members of our structs.
var ryuKeys = map[string]string{
	"Priority": "priority", "IdleTimeout": "idle_timeout", "HardTimeout": "hard_timeout", "BufferID": "buffer_id",
	"TotalLen": "total_len", "DatapathID": "datapath_id", "Buffers": "n_buffers", "Capabilities": "capabilities",
	"MissSendLen": "miss_send_len", "Generation": "generation_id", "Role": "role", "Rate": "rate", "Burst": "burst_size",
	"Packets": "packet_count", "Bytes": "byte_count", "Number": "port_no", "WatchPort": "watch_port", "WatchGroup": "watch_group",
	"Weight": "weight", "Manufacturer": "mfr_desc", "Hardware": "hw_desc", "Software": "sw_desc", "Serial": "serial_num",
	"Datapath": "dp_desc", "Table": "table_id", "Cookie": "cookie", "Name": "name", "Reason": "reason", "Code": "code",
	"Port": "port", "Queue": "queue_id", "EthType": "ethertype", "Probability": "probability", "Clauses": "n_clauses",
	"Hard": "hard_timeout", "Idle": "idle_timeout",
}

// ours collects the members of a body under Ryu's keys, and its matches.
type ours struct {
	values  map[string][]string
	matches []flow.Match
	opaque  bool // some action is, so values within it are missing
}

func (o *ours) collect(key string, v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		o.collect(key, v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			o.collect("", v.Index(i))
		}
	case reflect.Struct:
		o.opaque = o.opaque || v.Type() == reflect.TypeFor[flow.Opaque]()
		for i := range v.NumField() {
			if m, ok := reflect.TypeAssert[flow.Match](v); ok {
				o.matches = append(o.matches, m)
			} else if v.Type().Field(i).IsExported() {
				o.collect(ryuKeys[v.Type().Field(i).Name], v.Field(i))
			}
		}
	case reflect.String:
		o.values[key] = append(o.values[key], v.String())
	case reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		o.values[key] = append(o.values[key], fmt.Sprint(v.Uint()))
		if key == "port" && v.Uint() >= flow.PortMax { // as OpenFlow 1.0 numbers it
			o.values[key] = append(o.values[key], fmt.Sprint(uint16(v.Uint())))
		}
	}
}

// visit calls f for each member of each object in a JSON value, and goes into those for which it is true.
func visit(value any, f func(key string, value any) bool) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			visit(item, f)
		}
	case map[string]any:
		for key, member := range value {
			if f(key, member) {
				visit(member, f)
			}
		}
	}
}

// holds reports whether some match has one of Ryu's OXM entries, or may have it among its opaque fields.
// Before OpenFlow 1.4, Ryu spells pbb_uca in a way of its own.
func (o *ours) holds(f flow.Field, entry map[string]any) bool {
	text := fmt.Sprint(entry["value"])
	if entry["mask"] != nil {
		text += fmt.Sprint("/", entry["mask"])
	}
	value, mask, err := ofctl.ParseValue(f, text)
	return slices.ContainsFunc(o.matches, func(m flow.Match) bool {
		gotValue, gotMask := m.Get(f)
		return err == nil && gotValue == value.And(mask) && gotMask == mask ||
			slices.ContainsFunc(m.Opaque, func(o flow.OpaqueField) bool { return o.Name == f.String() || f == flow.PBBUCA })
	})
}

// excused reports whether a key may differ. In some samples Ryu's decoding gives a cookie that the
// bytes do not have.
func (o *ours) excused(name, key string) bool {
	return o.opaque && (key == "port" || key == "ethertype" || key == "table_id") || key == "cookie" && strings.HasPrefix(name, "ovs-ofctl-of13")
}

func oxmField(name any) flow.Field {
	for f := range flow.Fields() {
		if strings.EqualFold(f.Info().OXM.Name, fmt.Sprint("OXM_OF_", name)) {
			return f
		}
	}
	return flow.NoField
}

func TestRyuMessagesAgreeWithRyu(t *testing.T) {
	checked := 0
	for _, s := range ryuSamples(t) {
		m := must(openflow.Decode(s.wire))
		if _, raw := m.Body.(*openflow.Raw); raw {
			continue
		}
		o := ours{values: map[string][]string{}}
		o.collect("", reflect.ValueOf(m.Body))
		if inPort := reflect.ValueOf(m.Body).Elem().FieldByName("InPort"); inPort.IsValid() {
			o.matches[0].SetExact(flow.InPort, flow.Uint(inPort.Uint()))
		}
		visit(s.ryu, func(key string, value any) bool {
			if entry, ok := value.(map[string]any); ok && key == "OXMTlv" && oxmField(entry["field"]) != flow.NoField {
				if checked++; !o.holds(oxmField(entry["field"]), entry) {
					t.Errorf("%s: no match holds %v", s.name, entry)
				}
			} else if got := o.values[key]; got != nil && value != nil && !o.excused(s.name, key) {
				if checked++; !slices.Contains(got, fmt.Sprint(value)) {
					t.Errorf("%s: Ryu has %s=%v, and we have %v", s.name, key, value, got)
				}
			}
			return key != "OFPActionSetField" && key != "properties"
		})
	}
	if t.Logf("checked %d values", checked); checked < 1000 {
		t.Errorf("checked only %d values", checked)
	}
}
