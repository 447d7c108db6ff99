// Package eventlog lists the events of a recording in words.
package eventlog

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

// A Filter chooses events. A part that is left zero allows all.
type Filter struct {
	// Since and Until are both included.
	Since, Until playback.Moment
	Nodes, Kinds []string
	// Packet chooses the packets that have the given fields, and the updates whose match may hold one.
	Packet network.Packet
}

// A Entry is an event in words.
type Entry struct {
	Event uint64    `json:"event"`
	Time  time.Time `json:"time"`
	Node  string    `json:"node"`
	Kind  string    `json:"kind"`
	// Direction is "to_switch" or "from_switch" for an OpenFlow message.
	Direction string  `json:"direction,omitempty"`
	XID       *uint32 `json:"xid,omitempty"`
	Text      string  `json:"text"`
	// Refused is the error that the switch answered with.
	Refused string `json:"refused,omitempty"`
	Source  string `json:"source"`
	// Machine is where it was recorded, and OwnTime is when by that machine's clock, if that is not Time.
	Machine string    `json:"machine,omitempty"`
	OwnTime time.Time `json:"own_time,omitzero"`
	// Late is how far it was moved to follow the events before it.
	Late network.Duration `json:"late,omitempty"`
	// Sample is set for an event of that kind.
	Sample *Sample `json:"sample,omitempty"`
}

// Entries returns the events that pass a filter. An error within the sequence ends it.
func Entries(ctx context.Context, r *playback.Recording, filter Filter) (iter.Seq2[Entry, error], error) {
	passes, err := testOf(r, filter)
	if err != nil {
		return nil, err
	}
	after := max(filter.Since.Event, 1) - 1
	if trace, ok := r.Source.(*store.Reader); ok && after == 0 && !filter.Since.Time.IsZero() {
		if after, err = trace.Before(filter.Since.Time); err != nil {
			return nil, err
		}
	}
	return func(yield func(Entry, error) bool) {
		for e, err := range r.Source.Events(after) {
			if err = cmp.Or(err, ctx.Err()); err != nil {
				yield(Entry{}, err)
				return
			}
			if !filter.Until.Includes(&e) {
				return
			}
			if !e.Time.Before(filter.Since.Time) && passes(&e) && !yield(EntryOf(r, &e), nil) {
				return
			}
		}
	}, nil
}

func testOf(r *playback.Recording, filter Filter) (func(*store.Event) bool, error) {
	nodes := r.Directory()
	var names, kinds []string
	for _, name := range filter.Nodes {
		n, err := nodes.Node(name)
		if err != nil {
			return nil, err
		}
		names = append(names, n.Name)
	}
	for _, typed := range filter.Kinds {
		kind := strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(typed)), "-", "_"), "ofpt_")
		if known := playback.Kinds(); !slices.Contains(known, kind) {
			hint := cmp.Or(textfile.Suggest(kind, known), "; the kinds are "+strings.Join(known, ", "))
			return nil, fmt.Errorf("no kind of event is called %q%s", typed, hint)
		}
		kinds = append(kinds, kind)
	}
	var wanted *packetFilter
	if filter.Packet != "" {
		packet, err := ofctl.ParsePackets(string(filter.Packet))
		if err != nil {
			return nil, fmt.Errorf("--packet: %w", err)
		}
		wanted = &packetFilter{packet, nodes}
	}
	return func(e *store.Event) bool {
		return (names == nil || slices.Contains(names, e.Node)) &&
			(kinds == nil || slices.Contains(kinds, playback.KindOf(e)) ||
				playback.IsMessage(e) && slices.Contains(kinds, openflow.TypeOf(e.Data).String())) &&
			(wanted == nil || wanted.passes(e))
	}, nil
}

type packetFilter struct {
	ofctl.Packet
	nodes *model.Network
}

func (f *packetFilter) passes(e *store.Event) bool {
	switch e.Kind {
	case store.Sample:
		sample, _ := playback.Payload[payload.Sample](e) // the survey has read it
		return f.holds(sample.Frame) && (f.InPort == "" || f.InPort == sample.InPort || f.atPort(e, f.port(e, sample.InPort)))
	case store.RouterUpdate:
		updates, _ := playback.Payload[[]routing.Update](e)
		return slices.ContainsFunc(updates, func(u routing.Update) bool {
			return u.Route != nil && model.RouteMatch(u.Route).Overlaps(f.Given)
		})
	case store.ToSwitch, store.FromSwitch:
		message, _ := openflow.Decode(e.Data) // one that does not decode has no Body
		return f.inBody(e, message.Body)
	}
	return false
}

func (f *packetFilter) inBody(e *store.Event, body any) bool {
	switch m := body.(type) {
	case *openflow.PacketIn:
		return f.holds(m.Data) && f.atPort(e, m.InPort)
	case *openflow.PacketOut:
		return f.holds(m.Data) && f.atPort(e, m.InPort)
	case *flow.FlowMod:
		return f.meets(e, m.Match)
	case *openflow.FlowRemoved:
		return f.meets(e, m.Match)
	case *openflow.BundleAdd:
		return f.inBody(e, m.Message.Body)
	case *openflow.FlowMonitorReply:
		return slices.ContainsFunc(m.Updates, func(u openflow.FlowUpdate) bool { return u.Event <= openflow.FlowModified && f.meets(e, u.Match) })
	}
	return false
}

func (f *packetFilter) holds(data []byte) bool {
	h, err := frame.Parse(data)
	return err == nil && f.Given.Holds(&h)
}

func (f *packetFilter) meets(e *store.Event, m flow.Match) bool {
	port, mask := m.Get(flow.InPort)
	return m.Overlaps(f.Given) && (mask.IsZero() || f.atPort(e, uint32(port.Lo)))
}

func (f *packetFilter) atPort(e *store.Event, port uint32) bool {
	return f.InPort == "" || port != flow.PortAny && port == f.port(e, f.InPort)
}

// port returns the number of a port of an event's node, or PortAny.
func (f *packetFilter) port(e *store.Event, id string) uint32 {
	if n, err := f.nodes.Node(e.Node); err == nil {
		if number, ok := n.NamedPort(id); ok {
			return number
		}
	}
	return flow.PortAny
}

// EntryOf puts an event of a recording into words.
func EntryOf(r *playback.Recording, e *store.Event) Entry {
	entry := Entry{
		Event: e.ID, Time: e.Time.UTC(), Node: e.Node, Kind: playback.KindOf(e), Text: r.Describe(e),
		Refused: r.Refused(e.ID), Source: e.Source, Machine: e.Machine, Late: network.Duration(e.Late),
	}
	if e.Kind == store.Sample {
		entry.Sample = sampleOf(e)
	}
	if e.Offset != 0 || e.Late != 0 {
		entry.OwnTime = e.OwnTime().UTC()
	}
	if playback.IsMessage(e) {
		entry.XID, entry.Direction = new(openflow.XID(e.Data)), "to_switch"
		if e.Kind == store.FromSwitch {
			entry.Direction = "from_switch"
		}
	}
	return entry
}
