// Package viewer moves through a recording in both directions, and answers what the web page asks
// about the moment where it stands.
package viewer

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/med/med/internal/app/eventlog"
	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/picture"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/races"
	"github.com/med/med/internal/verdict/reach"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// A Viewer stands at one moment of a source, says what the network is like there, and moves quickly
// to any other. It is not safe for concurrent use.
type Viewer struct {
	*load.Source
	Timeline Timeline
	// Wiring is every link and host that holds at some time.
	Wiring network.Topology
	// Dropped is the last event that the recorder had dropped when the viewer was made, or zero.
	Dropped uint64

	cursor cursor
	at     playback.Moment
	event  uint64 // the last that has happened
	// reordered, if not nil, stands in for the recorded state until the next move.
	reordered *playback.State
	listings  map[string]*listing // by node
	tunnels   []picture.Tunnel
	// surveys holds the last few matrices, by the state that each is of.
	surveys map[string]reach.Matrix
	// carried is the packet of the event that was traced last.
	carried Traced
	// largeEvents holds the words for dumps, which are slow to read again.
	largeEvents map[uint64]*eventlog.Entry
}

// New returns a viewer of a source, which must stay open. Call MoveTo before asking about a moment.
func New(ctx context.Context, source *load.Source) (*Viewer, error) {
	v := &Viewer{Source: source, Wiring: source.Topology(), cursor: cursor{source: source.Recording, reach: defaultReach}}
	v.largeEvents, v.listings = map[uint64]*eventlog.Entry{}, map[string]*listing{}
	v.Dropped = store.DroppedThrough(source.Source)
	return v, v.Timeline.Extend(ctx, source)
}

// Grow takes in the events that a trace has gained.
func (v *Viewer) Grow(ctx context.Context) error {
	if err := v.Source.Grow(ctx); err != nil {
		return err
	}
	v.Wiring, v.surveys = v.Topology(), nil // later events may revise what held
	return v.Timeline.Extend(ctx, v.Source)
}

// MoveTo goes to a TIME, or with none to the end. It stops at the ends of the source.
func (v *Viewer) MoveTo(ctx context.Context, text string) error {
	if text == "" {
		return v.move(ctx, playback.Moment{Time: v.End, Event: v.Last})
	}
	at, err := v.parse(text)
	if err != nil {
		return err
	}
	return v.move(ctx, at)
}

// eventID reads "@123".
func eventID(text string) (uint64, bool) {
	digits, ok := strings.CutPrefix(strings.TrimSpace(text), "@")
	id, err := strconv.ParseUint(digits, 10, 64)
	return id, ok && err == nil
}

// parse is ParseTime that also takes an event which was dropped, as a moment before the start.
func (v *Viewer) parse(text string) (playback.Moment, error) {
	if id, ok := eventID(text); ok && id < v.Dropped {
		return playback.Moment{Time: v.Start.Add(-time.Second)}, nil
	}
	return v.ParseTime(text)
}

// Outside says why a TIME cannot be shown as it is. That is empty if it lies within the source.
func (v *Viewer) Outside(text string) (string, error) {
	const slack = time.Millisecond // for a time that was rounded
	if text == "" {
		return "", nil
	}
	switch at, err := v.parse(text); {
	case err != nil:
		return "", err
	case at.Time.After(v.End.Add(slack)):
		return "That is after the end of the source, so this is the end.", nil
	case !at.Time.Before(v.Start.Add(-slack)):
		return "", nil
	case v.Dropped != 0:
		return "The recorder has dropped that history. This is the oldest moment that it kept.", nil
	}
	return "That is before the start of the source, so this is the start.", nil
}

func (v *Viewer) move(ctx context.Context, at playback.Moment) (err error) {
	v.reordered = nil
	if at.Time = at.Time.UTC(); at.Time.Before(v.Start) {
		at = playback.Moment{Time: v.Start}
	} else if at.Time.After(v.End) {
		at.Time = v.End
	}
	if v.event, err = v.Timeline.lastEvent(v.Source, at); err != nil {
		return err
	}
	v.at = at
	return v.cursor.moveTo(ctx, at, v.event)
}

// StepEvents moves by a number of events, back if it is negative.
func (v *Viewer) StepEvents(ctx context.Context, count int) error {
	if v.event == 0 {
		return nil
	}
	if last, err := v.Event(v.event); err == nil && count < 0 && last.Time.Before(v.at.Time) {
		count++ // the first step back is to the last event
	}
	id := min(max(int64(v.event)+int64(count), int64(max(v.First, v.Dropped))), int64(v.Last))
	return v.MoveTo(ctx, fmt.Sprint("@", id))
}

// StepChanges moves by a number of changes to the network's state, back if it is negative. Where
// there are no more, it goes to the start or the end.
func (v *Viewer) StepChanges(ctx context.Context, count int) (err error) {
	for range max(count, -count) {
		var at playback.Moment
		if count > 0 {
			at, err = v.cursor.nextChange(ctx, v.at, v.event)
		} else {
			at, err = v.cursor.previousChange(v.at)
		}
		if err == nil {
			err = v.move(ctx, at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A Place says where a viewer stands.
type Place struct {
	// At is the moment as a TIME.
	At   string    `json:"at"`
	Time time.Time `json:"time"`
	// Event is the last that has happened. It is nil in an empty source.
	Event *eventlog.Entry `json:"event"`
}

// Place returns where the viewer stands.
func (v *Viewer) Place() (Place, error) {
	place := Place{At: timeText(v.at), Time: v.at.Time}
	if v.event == 0 {
		return place, nil
	}
	if place.Event = v.largeEvents[v.event]; place.Event != nil {
		return place, nil
	}
	e, err := v.Event(v.event)
	if place.Event = new(eventlog.EntryOf(v.Recording, &e)); len(e.Data) > math.MaxUint16 {
		v.largeEvents[v.event] = place.Event
	}
	return place, err
}

func timeText(at playback.Moment) string {
	if at.Event != 0 {
		return fmt.Sprint("@", at.Event)
	}
	return at.Time.Format(time.RFC3339Nano)
}

func (v *Viewer) network() *model.Network { return v.state().Network() }

// state is valid until the next move.
func (v *Viewer) state() *playback.State {
	if v.reordered != nil {
		return v.reordered
	}
	return v.StateOf(v.cursor.player.Network, v.at, v.faults()...)
}

// Reorder chooses among the states that pending messages allow, by an order as [races.InOrder] reads
// it. All answers are then about that state, until the next move.
func (v *Viewer) Reorder(ctx context.Context, order string) (err error) {
	v.reordered, err = races.InOrder(ctx, v.Recording, v.at, order, races.Ordering{})
	return err
}

// Traced is a packet with its paths.
type Traced struct {
	verdict.Witness
	trace.Paths
}

// Trace returns the paths of a packet. "@123" stands for the packet of that event, and needs no node.
func (v *Viewer) Trace(ctx context.Context, node string, packet network.Packet) (t Traced, err error) {
	t.Node, t.Packet = node, packet
	if id, ok := eventID(string(packet)); ok {
		if v.carried.At != fmt.Sprint("@", id) {
			if v.carried.Witness, v.carried.Paths, err = trace.Event(ctx, v.Recording, id); err != nil {
				return t, err
			}
		}
		if t = v.carried; v.at.Event == id && v.reordered == nil {
			return t, nil
		}
	}
	t.Paths, err = trace.Packet(v.state(), t.Node, t.Packet)
	return t, err
}

// Addressed reports whether a host has an IP address.
func (v *Viewer) Addressed(name string) bool {
	return slices.ContainsFunc(v.Wiring.Hosts, func(h network.Host) bool { return h.Name == name && h.IP.IsValid() })
}

// PacketBetween returns a plain packet from one host to another, and the node where it comes in.
func (v *Viewer) PacketBetween(from, to string) (node string, packet network.Packet, err error) {
	var ends [2][]network.Host
	for i, name := range [...]string{from, to} {
		if ends[i] = slices.DeleteFunc(slices.Clone(v.Wiring.Hosts), func(h network.Host) bool { return h.Name != name }); len(ends[i]) == 0 {
			return "", "", fmt.Errorf("no host is called %q", name)
		}
	}
	source, target := commonFamily(ends[0], ends[1])
	fields := []string{"in_port=" + source.At.Port}
	if a, b := source.IP.Addr(), target.IP.Addr(); b.Is4() {
		fields = append(fields, "ip", when(a.Is4(), "nw_src="+a.String()), "nw_dst="+b.String())
	} else if b.Is6() {
		fields = append(fields, "ipv6", when(a.Is6(), "ipv6_src="+a.String()), "ipv6_dst="+b.String())
	}
	fields = append(fields, when(source.MAC != "", "dl_src="+source.MAC), when(target.MAC != "" && onLink(source.IP, target.IP), "dl_dst="+target.MAC))
	return source.At.Node, network.Packet(strings.Join(slices.DeleteFunc(fields, func(f string) bool { return f == "" }), ",")), nil
}

// commonFamily picks, from the addresses of two hosts, a pair that can talk.
func commonFamily(sources, targets []network.Host) (source, target network.Host) {
	for _, source := range sources {
		for _, target := range targets {
			if source.IP.IsValid() && source.IP.Addr().BitLen() == target.IP.Addr().BitLen() {
				return source, target
			}
		}
	}
	return sources[0], targets[0]
}

// onLink reports whether a host may send straight to another, for all that is known of its subnet.
func onLink(source, target netip.Prefix) bool {
	return !source.IsValid() || !target.IsValid() || source.IsSingleIP() || source.Contains(target.Addr())
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
