package storm_test

import (
	"fmt"
	"testing"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/testkit/dialogue"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/races"
)

// flooded returns the races of three switches whose controller floods what a host on s0 sends: twenty
// times along a line, or once into a ring.
func flooded(t *testing.T, ring bool) []verdict.Finding {
	const switches = 3
	d := dialogue.New(t)
	packet, err := ofctl.ParsePacket("arp,dl_src=02:00:00:00:00:01,dl_dst=ff:ff:ff:ff:ff:ff,arp_op=1")
	d.Check(err)
	data, err := frame.Build(&packet.Header, nil)
	d.Check(err)
	for i := range switches {
		if d.Play(fmt.Sprintf("s%d add priority=0,actions=controller", i)); ring || i+1 < switches {
			d.Link(fmt.Sprint("s", i), 3, fmt.Sprint("s", (i+1)%switches), 2)
		}
	}
	d.Play("wait")
	for i := range 20 * switches {
		node, port := fmt.Sprint("s", i%switches), uint32(2)
		if i == 0 || !ring && i%switches == 0 {
			port = 1
		}
		d.Emit(node, store.FromSwitch, 0, &openflow.PacketIn{BufferID: flow.NoBuffer, InPort: port, Data: data})
		d.Emit(node, store.ToSwitch, 0, &openflow.PacketOut{BufferID: flow.NoBuffer, InPort: port, Data: data, Actions: []flow.Action{flow.Output{Port: flow.PortFlood}}})
	}
	d.PassAMinute()
	report, err := races.Recording(t.Context(), d.Open(), races.Options{})
	d.Check(err)
	return report.Findings
}

func TestFloodsRoundARingAreOneLoop(t *testing.T) {
	found := flooded(t, true)
	if len(found) != 1 || found[0].Kind != verdict.KindLoop || fmt.Sprint(found[0].Nodes) != "[s0 s1 s2]" || found[0].Until == nil || !found[0].Happened {
		t.Errorf("the findings are %+v", found)
	}
}

func TestRepeatedFloodsAlongALineAreNone(t *testing.T) {
	if found := flooded(t, false); len(found) > 0 {
		t.Errorf("the findings are %+v", found)
	}
}
