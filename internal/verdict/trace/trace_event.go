package trace

import (
	"context"
	"errors"
	"fmt"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/verdict"
)

// Event follows the packet of a sample, a packet-in or a packet-out through the network as it
// was at that event. It also returns where and what that packet was.
func Event(ctx context.Context, recording *playback.Recording, id uint64) (verdict.Witness, Paths, error) {
	source := recording
	event, err := source.Event(id)
	if err != nil {
		return verdict.Witness{}, Paths{}, err
	}
	player, err := source.Seek(ctx, playback.Moment{Time: event.Time, Event: id})
	if err != nil {
		return verdict.Witness{}, Paths{}, err
	}
	p, err := ProbeOf(player.Network, &event)
	if err != nil {
		return verdict.Witness{}, Paths{}, fmt.Errorf("event %d (%s): %w", id, playback.KindOf(&event), err)
	}
	return verdict.Witness{Node: p.At.Node.Name, Packet: p.Text(), At: fmt.Sprint("@", id)}, p.Trace(engine.New(facts.New(player.Network)), player.Faults()), nil
}

// ProbeOf returns the packet that an event carries.
func ProbeOf(net *model.Network, event *store.Event) (p Probe, err error) {
	var data []byte
	var body any
	if playback.IsMessage(event) {
		message, err := openflow.Decode(event.Data)
		if err != nil {
			return p, err
		}
		body = message.Body
	} else if event.Kind == store.Sample {
		if body, err = playback.Payload[payload.Sample](event); err != nil {
			return p, err
		}
	}
	if p.At.Node, err = net.Node(event.Node); err != nil {
		body = nil
	}
	var metadata flow.Match
	switch b := body.(type) {
	case payload.Sample:
		if data, p.At.Port = b.Frame, facts.OwnPackets; b.Leaving && len(b.OutPorts) == 1 {
			p.At, err = farEnd(p.At.Node, b.OutPorts[0])
		} else if b.InPort != "" {
			p.At.Port, err = p.At.Node.Port(b.InPort)
		}
	case *openflow.PacketIn:
		data, p.At.Port, metadata = b.Data, b.InPort, b.Metadata
	case *openflow.PacketOut:
		data, p.At.Port, metadata, p.Actions = b.Data, b.InPort, b.Metadata, append([]flow.Action{}, b.Actions...)
	default:
		err = errors.New(`it carries no packet; "med log --kind packet_in,packet_out,sample" lists those that do`)
	}
	if err == nil && len(data) == 0 {
		err = errors.New("its packet stayed in the switch's buffer; trace the packet-in instead")
	}
	if err != nil {
		return p, err
	}
	p.Header, err = frame.Parse(data)
	for _, t := range metadata.Terms {
		// A packet-in's registers are those of the table that sent it, and the trace starts before that.
		if t.Word >= flow.TunnelWord && (t.Word < flow.PipelineWord || p.Actions != nil) {
			p.Header[t.Word] |= t.Value
		}
	}
	return p, err
}

// farEnd returns where a packet that leaves by a port comes in next.
func farEnd(node *model.Node, id string) (model.End, error) {
	port, err := node.Port(id)
	if err != nil {
		return model.End{}, err
	}
	if wire := node.Wires[port]; wire != nil && len(wire.Peers) == 1 {
		return wire.Peers[0], nil
	}
	return model.End{}, fmt.Errorf("its packet is leaving by %s:%s, which leads to no one node; trace the sample of its arrival", node.Name, id)
}
