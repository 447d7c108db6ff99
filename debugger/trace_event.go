package debugger

import (
	"context"
	"errors"
	"fmt"

	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/frame"
	"github.com/med/med/internal/model"
	"github.com/med/med/internal/openflow"
	"github.com/med/med/internal/payload"
	"github.com/med/med/internal/playback"
	"github.com/med/med/replay"
	"github.com/med/med/traces"
)

// TraceEvent follows the packet of a sample, a packet-in or a packet-out through the network as it
// was at that event. It also returns where and what that packet was.
func TraceEvent(ctx context.Context, recording *replay.Recording, id uint64) (Witness, Paths, error) {
	source := playback.Of(recording)
	event, err := source.Event(id)
	if err != nil {
		return Witness{}, Paths{}, err
	}
	player, err := source.Seek(ctx, playback.Moment{Time: event.Time, Event: id})
	if err != nil {
		return Witness{}, Paths{}, err
	}
	p, err := probeOf(player.Network, &event)
	if err != nil {
		return Witness{}, Paths{}, fmt.Errorf("event %d (%s): %w", id, playback.KindOf(&event), err)
	}
	return Witness{Node: p.at.Node.Name, Packet: p.text(), At: fmt.Sprint("@", id)}, p.trace(forward.NewEngine(forward.NewFacts(player.Network)), player.Faults()), nil
}

// probeOf returns the packet that an event carries.
func probeOf(net *model.Network, event *traces.Event) (p probe, err error) {
	var data []byte
	var body any
	if playback.IsMessage(event) {
		message, err := openflow.Decode(event.Data)
		if err != nil {
			return p, err
		}
		body = message.Body
	} else if event.Kind == traces.Sample {
		if body, err = playback.Payload[payload.Sample](event); err != nil {
			return p, err
		}
	}
	if p.at.Node, err = net.Node(event.Node); err != nil {
		body = nil
	}
	var metadata flow.Match
	switch b := body.(type) {
	case payload.Sample:
		if data, p.at.Port = b.Frame, forward.OwnPackets; b.InPort != "" {
			p.at.Port, err = p.at.Node.Port(b.InPort)
		}
	case *openflow.PacketIn:
		data, p.at.Port, metadata = b.Data, b.InPort, b.Metadata
	case *openflow.PacketOut:
		data, p.at.Port, metadata, p.actions = b.Data, b.InPort, b.Metadata, append([]flow.Action{}, b.Actions...)
	default:
		err = errors.New(`it carries no packet; "med log --kind packet_in,packet_out,sample" lists those that do`)
	}
	if err == nil && len(data) == 0 {
		err = errors.New("its packet stayed in the switch's buffer; trace the packet-in instead")
	}
	if err != nil {
		return p, err
	}
	p.header, err = frame.Parse(data)
	for _, t := range metadata.Terms {
		// A packet-in's registers are those of the table that sent it, and the trace starts before that.
		if t.Word >= flow.TunnelWord && (t.Word < flow.PipelineWord || p.actions != nil) {
			p.header[t.Word] |= t.Value
		}
	}
	return p, err
}
