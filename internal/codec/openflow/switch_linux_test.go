package openflow_test

import (
	"bytes"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/testkit/ovstest"
)

// A session is a connection to a bridge of a private Open vSwitch.
type session struct {
	*testing.T
	version openflow.Version
	conn    net.Conn
	reader  *openflow.Reader
}

func connect(t *testing.T, sw *ovstest.Switch, bridge string, v openflow.Version) *session {
	conn := must(sw.Dial(bridge))
	t.Cleanup(func() { conn.Close() })
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	s := &session{t, v, conn, openflow.NewReader(conn)}
	s.send(&openflow.Hello{Versions: []openflow.Version{v}}, &openflow.FlowModTableID{Enable: true}, &openflow.SetConfig{MissSendLen: 0xffff})
	if v == openflow.V10 {
		s.send(&openflow.SetFlowFormat{Format: 2})
	}
	s.sync()
	return s
}

func (s *session) send(bodies ...any) {
	for _, body := range bodies {
		must(s.conn.Write(must(tableIDs.Append(nil, openflow.Message{Version: s.version, XID: 1, Body: body}))))
	}
}

func (s *session) sync() {
	s.Helper()
	s.send(&openflow.BarrierRequest{})
	await[*openflow.BarrierReply](s)
}

// await returns the next body of type T. Any error from the switch fails the test.
func await[T any](s *session) T {
	s.Helper()
	for {
		body := must(tableIDs.Decode(bytes.Clone(must(s.reader.Next())))).Body
		if wanted, ok := body.(T); ok {
			return wanted
		}
		if refusal, ok := body.(*openflow.Error); ok {
			s.Fatalf("the switch refused a %v: %v: %x", openflow.TypeOf(refusal.Request()), refusal, refusal.Data)
		}
	}
}

func TestAgainstARealSwitch(t *testing.T) {
	sw := ovstest.Start(t)
	for _, v := range versions {
		t.Run(v.String(), func(t *testing.T) {
			bridge := "br" + protocol(v)
			sw.AddBridge(bridge)
			s := connect(t, sw, bridge, v)
			s.checkIdentity(bridge)
			s.checkGroups()
			s.checkFlows(connect(t, sw, bridge, openflow.V15))
			s.checkPacketIns()
			s.checkMonitor(connect(t, sw, bridge, openflow.V14))
		})
	}
}

func (s *session) checkIdentity(bridge string) {
	s.send(&openflow.FeaturesRequest{}, &openflow.PortDescRequest{Port: flow.PortAny}, &openflow.DescRequest{})
	features, ports, desc := await[*openflow.FeaturesReply](s), await[*openflow.PortDescReply](s).Ports, await[*openflow.DescReply](s)
	if len(ports) != 1 || ports[0].Name != bridge || ports[0].Number != flow.PortLocal ||
		flow.FromBytes(ports[0].MAC[:]).Lo != features.DatapathID || desc.Hardware != "Open vSwitch" {
		s.Errorf("the switch is %+v %+v with ports %+v", features, desc, ports)
	}
}

func (s *session) checkGroups() {
	var want, got []string
	for _, text := range lines("testdata/groups.txt") {
		group := must(ofctl.ParseGroup(text, nil))
		want = append(want, ofctl.GroupKey(&group))
		s.send(&flow.GroupMod{Group: group})
	}
	s.send(&openflow.GroupDescRequest{Group: flow.GroupAll})
	for _, group := range await[*openflow.GroupDescReply](s).Groups {
		got = append(got, ofctl.GroupKey(&group))
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		s.Errorf("the switch holds %q, not %q", got, want)
	}
}

// checkFlows adds the sample flows, and has them dumped in a version that can say them all.
func (s *session) checkFlows(dumper *session) {
	s.send(&flow.TLVMod{Mappings: []flow.TLVMapping{{Class: 0x102, Type: 0x80, Length: 4}}})
	want := map[uint16]flow.Rule{}
	for _, text := range lines("testdata/flows.txt") {
		mod := add(text)
		s.send(mod)
		mod.Flags &^= flow.CheckOverlap
		want[mod.Priority] = mod.Rule
	}
	s.sync()
	dumper.send(openflow.AllFlows())
	flows := await[*openflow.FlowStatsReply](dumper).Flows
	if len(flows) != len(want) {
		s.Errorf("the switch holds %d of %d flows", len(flows), len(want))
	}
	for _, got := range flows {
		got.Flags &= flow.SendRemoved
		if sent := want[got.Priority]; !sameRule(&got.Rule, &sent) {
			s.Errorf("the switch holds\n\t%s\nfor\n\t%s", ofctl.FormatRule(&got.Rule), ofctl.FormatRule(&sent))
		}
	}
	s.send(&flow.FlowMod{Command: flow.Delete, Rule: flow.Rule{Table: flow.TableAll}, OutPort: flow.PortAny, OutGroup: flow.GroupAny, BufferID: flow.NoBuffer})
	if gone := await[*openflow.FlowRemoved](s); gone.Cookie != 0x1234 || gone.Reason != openflow.RemovedDelete || !gone.Match.Equal(want[2].Match) {
		s.Errorf("the removed flow is %+v", gone)
	}
}

func (s *session) checkPacketIns() {
	data := bytes.Repeat([]byte{2, 9}, 32)
	for format := range uint32(3) {
		s.send(&openflow.SetPacketInFormat{Format: format}, &openflow.PacketOut{BufferID: flow.NoBuffer, InPort: flow.PortLocal, Data: data,
			Actions: rule("actions=load:5->reg0,controller(userdata=07)").Actions})
		got := await[*openflow.PacketIn](s)
		if got.InPort != flow.PortLocal || !bytes.Equal(got.Data, data) || int(got.TotalLen) != len(data) ||
			format > 0 && !got.Metadata.Equal(rule("reg0=5,actions=").Match) || format == 2 && !bytes.Equal(got.Userdata, []byte{7}) {
			s.Errorf("in format %d the packet came back as %+v", format, got)
		}
	}
}

// checkMonitor watches a bundle that another connection commits.
func (s *session) checkMonitor(other *session) {
	s.send(openflow.WatchAllFlows(1))
	if s.version >= openflow.V14 {
		s.send(&openflow.SetAsync{RequestForward: openflow.AsyncMask{Primary: 1}})
	}
	s.sync()
	mod := add("table=1,cookie=3,priority=4,hard_timeout=500,tcp,tp_dst=80,actions=output:1")
	other.send(&openflow.BundleAdd{ID: 1, Flags: openflow.BundleAtomic, Message: openflow.Message{Body: mod}},
		&openflow.BundleControl{ID: 1, Op: openflow.BundleCommit, Flags: openflow.BundleAtomic})
	if done := await[*openflow.BundleControl](other); done.Op != openflow.BundleCommitted {
		s.Errorf("the commit was answered by %+v", done)
	}
	if got := await[*openflow.FlowMonitorReply](s).Updates; len(got) != 1 || got[0].Event != openflow.FlowAdded || !sameRule(&got[0].Rule, &mod.Rule) {
		s.Errorf("the monitor reported %+v", got)
	}
	s.send(&openflow.FlowMonitorCancel{ID: 1})
	s.sync()
	if s.version >= openflow.V14 {
		other.send(&flow.GroupMod{Group: flow.Group{ID: 77}})
		if got := await[*openflow.RequestForward](s).Message.Body.(*flow.GroupMod); got.ID != 77 {
			s.Errorf("the forwarded request is %+v", got)
		}
	}
}
