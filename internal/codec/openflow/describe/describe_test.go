package describe_test

import (
	"strings"
	"testing"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/codec/openflow/describe"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
)

func TestMessage(t *testing.T) {
	encode := func(body any) []byte {
		msg, err := openflow.Encode(openflow.Message{Version: openflow.V14, Body: body})
		if err != nil {
			t.Fatal(err)
		}
		return msg
	}
	const text = "priority=5,ip,nw_dst=192.0.2.0/24 actions=output:2"
	rule, err := ofctl.ParseRule(text, nil)
	if err != nil {
		t.Fatal(err)
	}
	mod, stats := &flow.FlowMod{Rule: rule, BufferID: flow.NoBuffer}, openflow.FlowStats{Rule: rule, Packets: 3}
	added, lldp := ofctl.FormatUpdate(mod), frame.BuildLLDP(frame.Origin{DatapathID: 10, Port: 2}, [6]byte{})
	for _, c := range []struct {
		body any
		want string
	}{
		{&openflow.BarrierRequest{}, ""},
		{&openflow.Hello{Versions: []openflow.Version{openflow.V10, openflow.V14}}, "versions 1.0 1.4"},
		{&openflow.BundleAdd{ID: 3, Message: openflow.Message{Body: mod}}, "bundle 3: " + added},
		{&openflow.BundleControl{ID: 3, Op: openflow.BundleCommit, Flags: openflow.BundleOrdered}, "bundle 3 commit ordered"},
		{&openflow.Error{Name: "OFPFMFC_OVERLAP", Data: encode(mod)}, "OFPFMFC_OVERLAP, refusing flow_mod " + added},
		{&openflow.Error{Name: "OFPFMFC_OVERLAP", Data: encode(mod)[:64]}, "OFPFMFC_OVERLAP, refusing flow_mod"},
		{&openflow.Error{Name: "OFPHFC_INCOMPATIBLE", Data: []byte("no\n")}, `OFPHFC_INCOMPATIBLE "no\n"`},
		{&openflow.PacketIn{BufferID: flow.NoBuffer, InPort: 1, Data: lldp}, "in_port=1 table=0 reason=no_match LLDP from dpid=000000000000000a port=2"},
		{&openflow.PacketOut{BufferID: 5, InPort: flow.PortController, Actions: rule.Actions}, "in_port=CONTROLLER actions=output:2 buffer=0x5"},
		{&openflow.FlowRemoved{FlowStats: stats, Reason: openflow.RemovedHard}, "priority=5 table=0 ip,nw_dst=192.0.2.0/24 reason=hard duration=0s n_packets=3"},
		{&openflow.PortStatus{Reason: openflow.PortModified, Port: flow.Port{Number: 3, Name: "eth3", State: flow.LinkDown}}, "modified 3(eth3) 00:00:00:00:00:00 LINK_DOWN"},
		{&openflow.FlowStatsReply{More: true, Flows: []openflow.FlowStats{stats, stats, stats, stats}}, "4 flows and more to come: " + strings.Repeat(ofctl.FormatRule(&rule)+"; ", 3) + "..."},
		{&openflow.FlowMonitorReply{Updates: []openflow.FlowUpdate{{Event: openflow.FlowPaused}}}, "1 update: paused"},
	} {
		if got := describe.Message(encode(c.body)); got != c.want {
			t.Errorf("got  %q\nwant %q", got, c.want)
		}
	}
	if got := describe.Message(encode(mod)[:20]); !strings.Contains(got, "it has 20 bytes") {
		t.Errorf("a cut message is %q", got)
	}
}
