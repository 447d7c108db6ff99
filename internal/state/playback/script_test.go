package playback

import (
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var epoch = time.Date(2026, 1, 2, 23, 59, 0, 0, time.UTC)

// A script is a source that a test writes, event by event. It speaks for one node at a time.
type script struct {
	events []store.Event
	now    time.Duration
	node   string
	xid    uint32
}

// newScript starts with the handshake of each switch, whose datapath ids count from 1.
func newScript(switches ...string) *script {
	s := &script{}
	for i, name := range switches {
		s.on(name).json(store.Connect, payload.Connect{DatapathID: fmt.Sprintf("%016x", i+1)})
	}
	return s
}

func (s *script) Events(after uint64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		for _, e := range s.events[after:] {
			if !yield(e, nil) {
				return
			}
		}
	}
}

func (s *script) on(node string) *script {
	s.node = node
	return s
}

func (s *script) add(kind store.Kind, data []byte) store.Event {
	s.events = append(s.events, store.Event{ID: uint64(len(s.events) + 1), Time: epoch.Add(s.now), Node: s.node, Conn: 1, Kind: kind, Data: data})
	return s.events[len(s.events)-1]
}

func (s *script) json(kind store.Kind, value any) {
	s.add(kind, must(json.Marshal(value)))
}

// send sends a body or, given a string, the update that it spells.
func (s *script) send(body any) store.Event {
	if line, ok := body.(string); ok {
		body = must(ofctl.ParseUpdate(line, nil))
	}
	return s.add(store.ToSwitch, must(openflow.Encode(openflow.Message{Version: openflow.V14, XID: s.xid, Body: body})))
}

func (s *script) hear(body any) store.Event {
	return s.add(store.FromSwitch, must(openflow.Encode(openflow.Message{Version: openflow.V14, XID: s.xid, Body: body})))
}

func (s *script) refuse(e store.Event) {
	s.hear(&openflow.Error{Name: "OFPBAC_BAD_OUT_GROUP", Data: e.Data})
}

func (s *script) packetIn(port uint32, packet string) {
	s.hear(&openflow.PacketIn{InPort: port, Data: must(frame.Build(new(must(ofctl.ParsePacket(packet)).Header), nil))})
}

// lldp hears, at port 1, a frame from a port of the first switch.
func (s *script) lldp(from uint32) {
	s.hear(&openflow.PacketIn{InPort: 1, Data: frame.BuildLLDP(frame.Origin{DatapathID: 1, Port: from}, [6]byte{2})})
}

func flowReply(more bool, rules ...string) *openflow.FlowStatsReply {
	reply := &openflow.FlowStatsReply{More: more}
	for _, text := range rules {
		reply.Flows = append(reply.Flows, openflow.FlowStats{Rule: must(ofctl.ParseRule(text, nil))})
	}
	return reply
}

func (s *script) open(t testing.TB) *Recording { return must(Open(t.Context(), s, Options{})) }

func (s *script) network(t testing.TB) *model.Network {
	return must(s.open(t).Seek(t.Context(), Moment{Time: epoch.Add(s.now)})).Network
}

// want requires the priorities of the present node's rules, now. A "?" marks one in doubt, and a
// leading "unknown" the whole node.
func (s *script) want(t *testing.T, want string) {
	t.Helper()
	n := must(s.network(t).Node(s.node))
	var got []string
	if n.WhyUnknown() != "" {
		got = append(got, "unknown")
	}
	for _, r := range n.DescribeRules() {
		got = append(got, fmt.Sprint(r.Priority, strings.Repeat("?", min(1, len(r.Uncertain)))))
	}
	if !slices.Equal(got, strings.Fields(want)) {
		t.Fatalf("%s holds %q, want %q", s.node, got, want)
	}
}
