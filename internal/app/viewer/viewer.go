// Package viewer moves through a recording in both directions, and answers what the web page asks
// about the moment where it stands.
package viewer

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/app/eventlog"
	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/races"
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

	cursor  cursor
	at      playback.Moment
	event   uint64 // the last that has happened
	listing listing
	// largeEvents holds the words for dumps, which are slow to read again.
	largeEvents map[uint64]*eventlog.Entry
}

// New returns a viewer of a source, which must stay open. Call MoveTo before asking about a moment.
func New(ctx context.Context, source *load.Source) (*Viewer, error) {
	v := &Viewer{Source: source, Wiring: source.Topology(), cursor: cursor{source: source.Recording, reach: defaultReach}}
	v.largeEvents = map[uint64]*eventlog.Entry{}
	return v, v.Timeline.Extend(ctx, source)
}

// Grow takes in the events that a trace has gained.
func (v *Viewer) Grow(ctx context.Context) error {
	if err := v.Source.Grow(ctx); err != nil {
		return err
	}
	v.Wiring = v.Topology()
	return v.Timeline.Extend(ctx, v.Source)
}

// MoveTo goes to a TIME, or with none to the end. It stops at the ends of the source.
func (v *Viewer) MoveTo(ctx context.Context, text string) error {
	if text == "" {
		return v.move(ctx, playback.Moment{Time: v.End, Event: v.Last})
	}
	at, err := v.ParseTime(text)
	if err != nil {
		return err
	}
	return v.move(ctx, at)
}

func (v *Viewer) move(ctx context.Context, at playback.Moment) (err error) {
	if at.Time = at.Time.UTC(); at.Time.Before(v.Start) {
		at.Time = v.Start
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
	id := min(max(int64(v.event)+int64(count), int64(v.First)), int64(v.Last))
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

func (v *Viewer) network() *model.Network { return v.cursor.player.Network }

// state is valid until the next move.
func (v *Viewer) state() *playback.State {
	return v.StateOf(v.network(), v.at)
}

// Trace returns the paths of a packet. An order, as [verdict.InOrder] reads it, chooses among the
// states that pending messages allow; without one the state is the recorded one.
func (v *Viewer) Trace(ctx context.Context, node string, packet network.Packet, order string) (_ trace.Paths, err error) {
	state := v.state()
	if order != "" {
		if state, err = races.InOrder(ctx, v.Recording, state.Moment(), order, races.Ordering{}); err != nil {
			return trace.Paths{}, err
		}
	}
	return trace.Packet(state, node, packet)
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
