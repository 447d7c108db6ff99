package openflow_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
)

func rule(text string) flow.Rule { return must(ofctl.ParseRule(text, nil)) }

func add(text string) *flow.FlowMod {
	return &flow.FlowMod{Rule: rule(text), OutPort: flow.PortAny, OutGroup: flow.GroupAny, BufferID: flow.NoBuffer}
}

func encode(v openflow.Version, body any) []byte {
	return must(openflow.Encode(openflow.Message{Version: v, XID: 7, Body: body}))
}

// message makes a message from hex digits, and fills in its length.
func message(digits string) []byte {
	msg := must(hex.DecodeString(strings.Join(strings.Fields(digits), "")))
	binary.BigEndian.PutUint16(msg[2:], uint16(len(msg)))
	return msg
}

type example struct {
	kind        string
	first, last openflow.Version
	body        any
}

// examples has every kind of body, with the versions that express it exactly.
func examples() []example {
	const v10, v11, v12, v13, v14, v15 = openflow.V10, openflow.V11, openflow.V12, openflow.V13, openflow.V14, openflow.V15
	port := flow.Port{Number: flow.PortLocal, Name: "s1", MAC: [6]byte{2, 0, 0, 0, 0, 1}, Config: flow.PortDown, State: flow.LinkDown | flow.Blocked}
	stats := openflow.FlowStats{Rule: rule("table=2,cookie=9,idle_timeout=4,ip,reg0=1,actions=output:1"), Duration: 1500 * time.Millisecond, Packets: 3, Bytes: 180}
	plain := openflow.FlowStats{Rule: rule("ip,actions=output:1"), Duration: time.Second}
	gone := openflow.FlowRemoved{FlowStats: stats, Reason: openflow.RemovedHard}
	gone.Actions = nil
	group := must(ofctl.ParseGroup("group_id=1,type=select,bucket=weight:2,output:1,bucket=output:2", nil))
	meter := flow.Meter{ID: 1, Flags: 1, Bands: []flow.Band{{Type: 1, Rate: 100}, {Type: 2, Rate: 50, Precedence: 1}}}
	data, metadata := bytes.Repeat([]byte{1, 2}, 30), rule("reg0=5,tun_id=6,actions=").Match
	tlvs := []flow.TLVMapping{{Class: 0x102, Type: 0x80, Length: 4}}
	async := openflow.Async{PacketIn: openflow.AsyncMask{Primary: 3, Secondary: 1}, PortStatus: openflow.AsyncMask{Primary: 7}}
	forwarding := async
	forwarding.RequestForward.Primary = 3
	return []example{
		{"hello", v10, v15, &openflow.Hello{Versions: []openflow.Version{v10, v13}}},
		{"echo_request", v10, v15, &openflow.EchoRequest{Data: data}},
		{"echo_reply", v10, v15, &openflow.EchoReply{}},
		{"error", v11, v15, &openflow.Error{Name: "OFPFMFC_OVERLAP", Type: 5, Code: 3, Data: encode(v13, &openflow.BarrierRequest{})}},
		{"features_request", v10, v15, &openflow.FeaturesRequest{}},
		{"features_reply", v10, v12, &openflow.FeaturesReply{DatapathID: 1 << 60, Tables: 254, Ports: []flow.Port{port}}},
		{"features_reply", v13, v15, &openflow.FeaturesReply{DatapathID: 1, Auxiliary: 2}},
		{"get_config_request", v10, v15, &openflow.GetConfigRequest{}},
		{"get_config_reply", v10, v15, &openflow.GetConfigReply{Flags: 1, MissSendLen: 128}},
		{"set_config", v10, v15, &openflow.SetConfig{MissSendLen: 0xffff}},
		{"barrier_request", v10, v15, &openflow.BarrierRequest{}},
		{"barrier_reply", v10, v15, &openflow.BarrierReply{}},
		{"role_request", v10, v15, &openflow.RoleRequest{Role: openflow.RoleSecondary}},
		{"role_reply", v12, v15, &openflow.RoleReply{Role: openflow.RolePrimary, Generation: 5}},
		{"role_status", v13, v15, &openflow.RoleStatus{Role: openflow.RoleSecondary, Generation: 6}},
		{"get_async_request", v13, v15, &openflow.GetAsyncRequest{}},
		{"get_async_reply", v13, v15, (*openflow.GetAsyncReply)(&async)},
		{"set_async", v10, v15, (*openflow.SetAsync)(&async)},
		{"set_async", v14, v15, (*openflow.SetAsync)(&forwarding)},
		{"flow_mod_table_id", v10, v15, &openflow.FlowModTableID{Enable: true}},
		{"set_flow_format", v10, v10, &openflow.SetFlowFormat{Format: 2}},
		{"set_packet_in_format", v10, v15, &openflow.SetPacketInFormat{Format: 2}},
		{"set_controller_id", v10, v15, &openflow.SetControllerID{ID: 3}},
		{"packet_in", v10, v15, &openflow.PacketIn{BufferID: 1, TotalLen: 99, Cookie: openflow.NoCookie, InPort: 2, Data: data}},
		{"packet_in", v10, v15, &openflow.PacketIn{TotalLen: 60, Reason: 1, Table: 3, Cookie: 4, InPort: 2, Metadata: metadata, Data: data}},
		{"packet_in", v10, v15, &openflow.PacketIn{TotalLen: 60, InPort: 2, Data: data, Userdata: []byte{1}}},
		{"packet_out", v10, v15, &openflow.PacketOut{BufferID: flow.NoBuffer, InPort: flow.PortController, Actions: stats.Actions, Data: data}},
		{"packet_out", v15, v15, &openflow.PacketOut{BufferID: flow.NoBuffer, InPort: 1, Metadata: metadata, Data: data}},
		{"flow_removed", v10, v15, &gone},
		{"port_status", v10, v15, &openflow.PortStatus{Reason: openflow.PortModified, Port: port}},
		{"flow_mod", v10, v15, add("priority=9,tcp,nw_dst=192.0.2.0/24,tp_dst=80,actions=output:2")},
		{"flow_mod", v10, v15, &flow.FlowMod{Command: flow.Delete, Rule: flow.Rule{Table: flow.TableAll}, FilterCookie: 1, FilterCookieMask: 3, OutPort: 2, OutGroup: flow.GroupAny}},
		{"flow_mod", v10, v15, &flow.FlowMod{Command: flow.Modify, Rule: flow.Rule{Table: flow.TableAll, Cookie: 5}, SetsCookie: true, AddsIfAbsent: true, OutPort: flow.PortAny, OutGroup: flow.GroupAny}},
		{"group_mod", v10, v15, &flow.GroupMod{Command: flow.AddOrModify, Group: group, BucketID: flow.BucketAll}},
		{"group_mod", v15, v15, &flow.GroupMod{Command: flow.InsertBucket, Group: group, BucketID: flow.BucketLast}},
		{"meter_mod", v13, v15, &flow.MeterMod{Command: flow.Modify, Meter: meter}},
		{"port_mod", v10, v15, &flow.PortMod{Port: 1, MAC: port.MAC, Config: flow.PortDown, Mask: flow.PortDown | flow.NoForward}},
		{"table_mod", v11, v12, &flow.TableMod{Table: 1, Miss: flow.MissDrop, Config: 2}},
		{"tlv_table_mod", v10, v15, &flow.TLVMod{Command: flow.Delete, Mappings: tlvs}},
		{"tlv_table_request", v10, v15, &openflow.TLVRequest{}},
		{"tlv_table_reply", v10, v15, &openflow.TLVReply{MaxSpace: 256, MaxFields: 64, Mappings: tlvs}},
		{"bundle_control", v13, v15, &openflow.BundleControl{ID: 1, Op: openflow.BundleCommit, Flags: openflow.BundleAtomic}},
		{"desc_request", v10, v15, &openflow.DescRequest{}},
		{"desc_reply", v10, v15, &openflow.DescReply{Manufacturer: "m", Hardware: "h", Software: "s", Serial: "1", Datapath: "d"}},
		{"flow_stats_request", v10, v15, openflow.AllFlows()},
		{"flow_stats_request", v10, v15, &openflow.FlowStatsRequest{Table: 1, OutPort: 2, OutGroup: flow.GroupAny, Cookie: 1, CookieMask: 1, Match: metadata}},
		{"flow_stats_reply", v10, v15, &openflow.FlowStatsReply{More: true, Flows: []openflow.FlowStats{plain, plain}}},
		{"flow_stats_reply", v10, v15, &openflow.FlowStatsReply{Flows: []openflow.FlowStats{stats, plain}}},
		{"port_desc_request", v10, v15, &openflow.PortDescRequest{Port: flow.PortAny}},
		{"port_desc_reply", v10, v15, &openflow.PortDescReply{Ports: []flow.Port{port, port}}},
		{"group_desc_request", v10, v15, &openflow.GroupDescRequest{Group: flow.GroupAll}},
		{"group_desc_reply", v10, v15, &openflow.GroupDescReply{Groups: []flow.Group{group, group}}},
		{"meter_config_request", v13, v15, &openflow.MeterConfigRequest{Meter: flow.MeterAll}},
		{"meter_config_reply", v13, v15, &openflow.MeterConfigReply{Meters: []flow.Meter{meter}}},
		{"table_features_request", v13, v15, &openflow.TableFeaturesRequest{}},
		{"table_features_reply", v13, v15, &openflow.TableFeaturesReply{Tables: []openflow.TableName{{Table: 1, Name: "acl"}}}},
		{"flow_monitor_request", v10, v15, openflow.WatchAllFlows(1)},
		{"flow_monitor_cancel", v10, v13, &openflow.FlowMonitorCancel{ID: 1}},
		{"flow_monitor_reply", v10, v15, &openflow.FlowMonitorReply{Updates: []openflow.FlowUpdate{{Event: openflow.FlowPaused}}}},
		{"flow_monitor_reply", v10, v15, &openflow.FlowMonitorReply{Updates: []openflow.FlowUpdate{{Event: openflow.FlowResumed}}}},
		{"flow_monitor_reply", v10, v15, &openflow.FlowMonitorReply{Updates: []openflow.FlowUpdate{
			{Event: openflow.FlowDeleted, Rule: stats.Rule, Reason: openflow.RemovedDelete}, {Event: openflow.FlowAbbreviated, XID: 4}}}},
	}
}

func exampleMessages() (msgs [][]byte) {
	for _, e := range examples() {
		for v := e.first; v <= e.last; v++ {
			msgs = append(msgs, encode(v, e.body))
		}
	}
	return msgs
}

func TestEveryBodyInEveryVersion(t *testing.T) {
	for _, e := range examples() {
		for v := e.first; v <= e.last; v++ {
			msg := encode(v, e.body)
			got, err := openflow.Decode(msg)
			if want := (openflow.Message{Version: v, XID: 7, Body: e.body}); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%v %s: %+v came back as %+v (%v)", v, e.kind, e.body, got.Body, err)
			}
			_, update := e.body.(flow.Update)
			if kind := openflow.TypeOf(msg); kind.String() != e.kind || kind.IsUpdate() != update || !openflow.Plausible(msg) {
				t.Errorf("%v %s: the header says %v", v, e.kind, kind)
			}
			checkTruncations(t, msg)
		}
	}
}

func TestOfctlReadsEveryBody(t *testing.T) {
	msgs := exampleMessages()
	for i, text := range printedByOfctl(t, msgs...) {
		if strings.Contains(text, "***") {
			t.Errorf("%v %v: %s", openflow.VersionOf(msgs[i]), openflow.TypeOf(msgs[i]), text)
		}
	}
}

// checkTruncations cuts a message at every place. That is an error while the header tells of it, and
// once the header agrees it is an error or a shorter message, never a panic.
func checkTruncations(t *testing.T, msg []byte) {
	t.Helper()
	for n := range min(len(msg), 1200) {
		cut := bytes.Clone(msg[:n])
		if _, err := openflow.Decode(cut); err == nil {
			t.Fatalf("decoded %d of %d bytes", n, len(msg))
		}
		if openflow.Bundled(cut); n >= openflow.HeaderLength {
			binary.BigEndian.PutUint16(cut[2:], uint16(n))
			checkStable(t, cut)
		}
	}
}

// checkStable checks that whatever decodes encodes, or says why not, and then stays the same.
func checkStable(t *testing.T, msg []byte) {
	t.Helper()
	for range 2 { // The first round may change spellings.
		m, err := tableIDs.Decode(msg)
		if err != nil {
			return
		}
		if msg, err = tableIDs.Append(nil, m); errors.Is(err, openflow.ErrInexpressible) {
			return
		}
		if _, err := tableIDs.Decode(msg); err != nil {
			t.Fatalf("%+v was encoded as %x: %v", m.Body, msg, err)
		}
	}
	if again, err := tableIDs.Append(nil, must(tableIDs.Decode(msg))); err != nil || !bytes.Equal(again, msg) {
		t.Fatalf("%x became %x (%v)", msg, again, err)
	}
}

func TestDamagedMessages(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, seed := range seeds() {
		for range 500 {
			msg := bytes.Clone(seed)
			for range 1 + random.IntN(3) {
				msg[random.IntN(len(msg))] ^= byte(random.Uint32() >> random.IntN(32))
			}
			checkStable(t, msg)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, msg := range seeds() {
		f.Add(msg)
	}
	f.Fuzz(checkStable)
}

// seeds has each example and each sample flow in one of its versions.
func seeds() (msgs [][]byte) {
	for i, e := range examples() {
		msgs = append(msgs, encode(e.first+openflow.Version(i)%(e.last-e.first+1), e.body))
	}
	for i, text := range lines("testdata/flows.txt") {
		msgs = append(msgs, must(tableIDs.Append(nil, openflow.Message{Version: versions[i%len(versions)], Body: add(text)})))
	}
	return msgs
}

func TestVersionQuirksOfFlowMods(t *testing.T) {
	// The wildcards, then the match's values, then the cookie, the command and the rest.
	const values = "0001 020000000001 020000000002 0005 03 00 %s 20 06 0000 c0000201 c0000202 0001 0002"
	flowMod := func(wildcards, ethType, command string) []byte {
		return message("010e0000 00000001" + wildcards + strings.Replace(values, "%s", ethType, 1) +
			"0000000000000009" + command + "0000 0000 0064 ffffffff 0000 0000")
	}
	for _, c := range []struct{ name, wildcards, ethType, want string }{
		{"everything free", "003fffff", "0800", "priority=100"},
		{"no protocol, so no addresses or ports", "0010001f", "0800", "priority=100"},
		{"not IP", "0010000f", "88cc", "priority=100,dl_type=0x88cc"},
		{"ARP has no ports or TOS", "0010000f", "0806", "priority=100,arp,arp_op=6,arp_spa=192.0.2.1,arp_tpa=192.0.2.2"},
		{"IPv6 has no addresses", "0030000f", "86dd", "priority=100,tcp6,tp_src=1,tp_dst=2"},
		{"prefixes", "003808ef", "0800", "priority=100,ip,nw_src=192.0.2.0/24"},
		{"priority alone implies a tag", "002fffff", "0800", "priority=100,dl_vlan_pcp=3"},
		{"exact ranks highest", "00000000", "0800", "priority=65535,tcp,in_port=1,dl_vlan=5,dl_vlan_pcp=3,dl_src=02:00:00:00:00:01," +
			"dl_dst=02:00:00:00:00:02,nw_src=192.0.2.1,nw_dst=192.0.2.2,nw_tos=32,tp_src=1,tp_dst=2"},
	} {
		got := must(openflow.Decode(flowMod(c.wildcards, c.ethType, "0000"))).Body
		if want := add("cookie=9," + c.want + ",actions=drop"); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %s", c.name, ofctl.FormatUpdate(got.(flow.Update)))
		}
	}
	modify := flowMod("003fffff", "0800", "0001")
	if m := must(openflow.Decode(modify)).Body.(*flow.FlowMod); m.Table != flow.TableAll || !m.SetsCookie || !m.AddsIfAbsent {
		t.Errorf("a modify is %+v", m)
	}
	if m := must(tableIDs.Decode(modify)).Body.(*flow.FlowMod); m.Table != 0 {
		t.Errorf("with table ids, a modify is for table %d", m.Table)
	}
}

func TestUnknownThingsKeepTheirBytes(t *testing.T) {
	const flowMod = "040e0000 00000001 0000000000000000 0000000000000000 00 00 0000 0000 0001 ffffffff ffffffff ffffffff 0000 0000"
	for name, msg := range map[string][]byte{
		"message":              message("04630000 00000001 0102"),
		"multipart":            message("04130000 00000001 0063 0001 00000000 0102030405060708"),
		"experimenter":         message("04040000 00000001 00abcdef 00000001 01"),
		"field":                message(flowMod + "0001 000c 7abc0204 01020304 00000000"),
		"missing prerequisite": message(flowMod + "0001 000a 80001c02 0050 000000000000"),
		"action":               message(flowMod + "0001 0004 00000000 0004 0018 00000000 ffff 0010 00abcdef 0102030405060708"),
		"field in an action":   message(flowMod + "0001 0004 00000000 0004 0018 00000000 0019 0010 7abc0204 01020304 00000000"),
		"instruction":          message(flowMod + "0001 0004 00000000 0063 0008 01020304"),
	} {
		if got := must(openflow.Encode(must(openflow.Decode(msg)))); !bytes.Equal(got, msg) {
			t.Errorf("%s: %x became %x", name, msg, got)
		}
	}
}

func TestWhatAVersionCannotExpress(t *testing.T) {
	huge := &openflow.EchoRequest{Data: make([]byte, openflow.MaxLength)}
	for want, body := range map[string]any{
		"table 3":       add("table=3,actions=drop"),
		"WriteActions":  add("actions=write_actions(output:1)"),
		"PushVLAN":      add("actions=push_vlan:0x8100"),
		"only as text":  add("actions=debug_slow"),
		"meter_mod":     &flow.MeterMod{},
		"port 70000":    &openflow.PacketOut{InPort: 70000},
		"65543 bytes":   huge,
		"OFPMMFC_":      &openflow.Error{Name: "OFPMMFC_UNKNOWN"},
		"as a message":  42,
		"OpenFlow 1.3 ": &openflow.Raw{Wire: message("04630000 00000001")},
	} {
		got, err := openflow.Append([]byte{1}, openflow.Message{Version: openflow.V10, Body: body})
		if !errors.Is(err, openflow.ErrInexpressible) || !strings.Contains(err.Error(), want) || len(got) != 1 {
			t.Errorf("want an error about %q; got %v, and %d bytes", want, err, len(got))
		}
	}
}

func TestErrorsKeepTheirNamesAcrossVersions(t *testing.T) {
	request := encode(openflow.V13, add("actions=drop"))
	for _, name := range []string{"OFPFMFC_OVERLAP", "OFPBAC_BAD_OUT_GROUP", "OFPGMFC_GROUP_EXISTS", "NXTTMFC_ALREADY_MAPPED", "OFPBMC_BAD_PREREQ"} {
		var msgs [][]byte
		for _, v := range versions {
			msgs = append(msgs, encode(v, &openflow.Error{Name: name, Data: request[:20]}))
		}
		for i, text := range printedByOfctl(t, msgs...) {
			got := must(openflow.Decode(msgs[i])).Body.(*openflow.Error)
			if !strings.Contains(text, name) || got.Error() != name || openflow.TypeOf(got.Request()) != openflow.TypeFlowMod {
				t.Errorf("%v %s: we read %v, and ovs-ofctl %s", versions[i], name, got, text)
			}
		}
	}
}

func TestErrorsNameThePlace(t *testing.T) {
	const flowMod = "040e0000 00000001 0000000000000000 0000000000000000 00 00 0000 0000 0001 ffffffff ffffffff ffffffff 0000 0000"
	for want, digits := range map[string]string{
		"1.3 flow_mod: the message is cut short, at byte 12": "040e0000 00000001 00000000",
		"the match is cut short, at byte 57":                 flowMod + "0001 0009 80000a02 08 00000000000000",
		"the length of the match does not fit":               flowMod + "0001 0040 00000000",
		"the action is cut short":                            flowMod + "0001 0004 00000000 0004 0010 00000000 0000 0008 00000001",
		"the length of the action does not fit":              flowMod + "0001 0004 00000000 0004 0010 00000000 0000 0000 00000001",
		"the command 9 is unknown":                           "040f0000 00000001 0009 00 00 00000001",
	} {
		if _, err := openflow.Decode(message(digits)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestNestingIsBounded(t *testing.T) {
	var clones []byte
	for range 1000 {
		header := must(hex.DecodeString("ffff000000002320002a000000000000"))
		binary.BigEndian.PutUint16(header[2:], uint16(16+len(clones)))
		clones = append(header, clones...)
	}
	packetOut := message("010d0000 00000001 ffffffff ffff 3e80" + hex.EncodeToString(clones))
	forwards := encode(openflow.V14, &openflow.BarrierRequest{})
	for range 1000 {
		forwards = message("05200000 00000001" + hex.EncodeToString(forwards))
	}
	for _, msg := range [][]byte{packetOut, forwards} {
		if _, err := openflow.Decode(msg); err == nil || !strings.Contains(err.Error(), "nested") {
			t.Errorf("%v: got %v", openflow.TypeOf(msg), err)
		}
	}
}

func TestReader(t *testing.T) {
	msgs := append(exampleMessages(), encode(openflow.V13, &openflow.EchoRequest{Data: make([]byte, openflow.MaxLength-8)}))
	stream := bytes.Join(msgs, nil)
	reader := openflow.NewReader(iotest.HalfReader(bytes.NewReader(stream)))
	for i, want := range msgs {
		if got, err := reader.Next(); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("message %d: %x, %v", i, got, err)
		}
	}
	if _, err := reader.Next(); !errors.Is(err, io.EOF) || reader.Ready() {
		t.Errorf("at the end: %v", err)
	}
	for input, want := range map[string]error{
		string(stream[:3]): io.ErrUnexpectedEOF, string(stream[:9]): io.ErrUnexpectedEOF,
		"GET / HTTP/1.1\r\n": openflow.ErrFraming, "\x04\x02\x00\x00\x00\x00\x00\x00": openflow.ErrFraming,
	} {
		if _, err := openflow.NewReader(strings.NewReader(input)).Next(); !errors.Is(err, want) || openflow.Plausible([]byte(input)) && len(input) != 9 {
			t.Errorf("%q: got %v, want %v", input, err, want)
		}
	}
}

func TestHotPathsAllocateLittle(t *testing.T) {
	msg := encode(openflow.V13, add("ip,nw_dst=192.0.2.0/24,actions=output:2"))
	bundled := encode(openflow.V13, &openflow.BundleAdd{Message: must(openflow.Decode(msg))})
	if n := testing.AllocsPerRun(100, func() { must(openflow.Decode(msg)) }); n > 3 {
		t.Errorf("decoding allocates %v times", n)
	}
	if n := testing.AllocsPerRun(100, func() {
		if openflow.TypeOf(openflow.Bundled(bundled)) != openflow.TypeFlowMod || !openflow.Plausible(bundled) || openflow.More(bundled) {
			t.Error("the bundle is misread")
		}
	}); n > 0 {
		t.Errorf("peeking allocates %v times", n)
	}
}

const benchmarkFlow = "priority=100,ip,nw_dst=192.0.2.0/24,actions=output:2"

func BenchmarkDecodeFlowMod(b *testing.B) {
	for _, v := range []openflow.Version{openflow.V10, openflow.V13} {
		b.Run(v.String(), func(b *testing.B) {
			msg := encode(v, add(benchmarkFlow))
			b.ReportAllocs()
			for b.Loop() {
				must(openflow.Decode(msg))
			}
			b.ReportMetric(b.Elapsed().Seconds()*1000*30000/float64(b.N), "ms/30000")
		})
	}
}

func BenchmarkEncodeFlowMod(b *testing.B) {
	m, buffer := openflow.Message{Version: openflow.V13, Body: add(benchmarkFlow)}, make([]byte, 0, 256)
	b.ReportAllocs()
	for b.Loop() {
		must(openflow.Append(buffer, m))
	}
	b.ReportMetric(b.Elapsed().Seconds()*1000*30000/float64(b.N), "ms/30000")
}
