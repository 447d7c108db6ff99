package ovn

import (
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/store"
)

const (
	aclID    = "0000000a-0000-0000-0000-000000000000"
	groupID  = "0000000b-0000-0000-0000-000000000000"
	flowID   = "0000000c-0000-0000-0000-000000000000"
	switchID = "0000000d-0000-0000-0000-000000000000"
)

// story is an ACL that is made, compiled, changed and deleted, one event a second.
var story = []string{
	`{"database":"OVN_Northbound","whole":true,"changes":[{"op":"insert","table":"Port_Group","uuid":"` + groupID + `","add":{"name":["pg"]}}]}`,
	`{"database":"OVN_Southbound","whole":true}`,
	`{"database":"OVN_Northbound","changes":[{"op":"insert","table":"ACL","uuid":"` + aclID + `","add":{"action":["drop"],"direction":["to-lport"],"match":["tcp"]}},
		{"op":"modify","table":"Port_Group","uuid":"` + groupID + `","add":{"acls":["` + aclID + `"]}}]}`,
	`{"database":"OVN_Southbound","changes":[{"op":"insert","table":"Logical_Flow","uuid":"` + flowID + `",
		"add":{"actions":["drop;"],"external_ids":["stage-hint=a","stage-name=ls_out_acl"],"match":["tcp"]}}]}`,
	`{"database":"OVN_Northbound","changes":[{"op":"modify","table":"ACL","uuid":"` + aclID + `","add":{"match":["udp"]},"remove":{"match":["tcp"]}}]}`,
	`{"database":"OVN_Northbound","whole":true,"changes":[{"op":"insert","table":"Port_Group","uuid":"` + groupID + `","add":{"name":["pg"]}}]}`,
}

func tell(events []string) (*History, error) {
	h := &History{}
	for i, data := range events {
		if err := h.Add(&store.Event{ID: uint64(i + 1), Time: time.Unix(int64(i+1), 0), Kind: store.Database, Data: []byte(data)}); err != nil {
			return nil, err
		}
	}
	return h, nil
}

func TestCookieLeadsToTheACLAsItWasThen(t *testing.T) {
	h, err := tell(story)
	if err != nil {
		t.Fatal(err)
	}
	for event, want := range map[uint64]string{4: "(tcp) drop", 5: "(udp) drop", 6: "(udp) drop"} {
		if got := h.At(event).Explain(0xc); !strings.HasSuffix(got, "from ACL on port group pg: to-lport 0 "+want) {
			t.Errorf("after event %d: %s", event, got)
		}
	}
	for event, want := range map[uint64]string{3: "(tcp) drop was added", 5: "(udp) drop: match now udp, was tcp", 6: "(udp) drop was deleted"} {
		if got := h.At(event).Summary(); got != "ACL on port group pg: to-lport 0 "+want {
			t.Errorf("event %d: %s", event, got)
		}
	}
}

func TestOriginIsTheChangeThatMadeTheFlowAndNotALaterOne(t *testing.T) {
	h, err := tell(story)
	if err != nil {
		t.Fatal(err)
	}
	if origin := h.At(5).Origin([]FlowChange{{New: 0xc}}, time.Unix(5, 5e8)); origin.Commit == nil || origin.Commit.Event != 3 {
		t.Errorf("the flow came from event 3, got %+v", origin)
	}
	if origin := h.At(5).Origin([]FlowChange{{Old: 0xc, Installed: time.Unix(4, 1)}}, time.Unix(5, 5e8)); origin.Commit != nil {
		t.Errorf("no commit asked for the flow to go, got %+v", origin)
	}
}

func FuzzHistory(f *testing.F) {
	f.Add(strings.Join(story, "\x00"))
	f.Add(`{"database":"OVN_Southbound","changes":[{"op":"insert","table":"Datapath_Binding","uuid":"` + switchID + `","add":{"tunnel_key":["1"]}},
		{"op":"insert","table":"Logical_Flow","uuid":"c","add":{"logical_datapath":["` + switchID + `"],"match":["inport == @g && $s"]}},
		{"op":"insert","table":"Port_Binding","uuid":"p","add":{"logical_port":["p"],"mac":["00:00:00:00:00:01 10.0.0.1"]}},{"op":"delete","uuid":"p"}]}`)
	f.Fuzz(func(_ *testing.T, events string) {
		h, err := tell(strings.Split(events, "\x00"))
		for event := uint64(1); err == nil && event < 8; event++ {
			v := h.At(event)
			_, _, _, _ = v.Summary(), v.Ports(), v.Wholes(), v.Explain(0xc)
			_, _ = v.Missing(v.Chassis("hv", nil), Installed{{0xc, 1}: true}), Diff(v, h.Latest())
			_ = v.Origin([]FlowChange{{Old: 0xc, New: 0xc}}, time.Unix(5, 0))
		}
	})
}
