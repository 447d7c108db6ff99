// Package rehearsal runs a real control plane against what happened to a network from outside, and
// checks what that does.
//
// A Script holds the state to start from and the outside events. A Stage plays it in a lab, and
// makes a new recording of three parts: the source's state, the state in which the control plane has
// settled, and all that followed. So the checker expects to work whatever worked in the source.
package rehearsal

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/med/med/internal/codec/changefile"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/verdict/failure"
	"github.com/med/med/network"
)

// A Script says what to rehearse. Any number of stages may play one at the same time.
type Script struct {
	Events []Event
	// End is the time up to which the control plane is watched, unless it is still at work then.
	End time.Time

	// start is the state whose connections are expected to work, and opening the events that lead to it.
	start   *playback.State
	opening []store.Event
	// controlled holds the switches that the source shows with a controller.
	controlled map[string]bool
	// greetings are packets to play ahead of the events.
	greetings []any
}

// An Event is something that happens to a network from outside its control plane.
type Event struct {
	// ID is that of the source's event, or zero for a line of a change or for a failure.
	ID   uint64    `json:"event"`
	Node string    `json:"node"`
	Line int       `json:"line,omitempty"`
	Text string    `json:"text"`
	Time time.Time `json:"time"`

	actions []any
	// awaited says that the next event waits until the control plane has settled after this one.
	awaited bool
	// mends says that it puts the network back as it was at the start.
	mends bool
}

// The actions that an Event consists of, besides a network.Fault and an ovsdb.Transaction.
type (
	// A portChange puts a port in place of a switch's port of that number, or with nil removes that.
	portChange struct {
		node   string
		number uint32
		port   *model.Port
	}
	// A routerChange is an update of a router's kernel, as typed or as reported.
	routerChange struct {
		node   string
		update routing.Update
	}
	// A switchChange is a line of ovs-ofctl bundle.
	switchChange struct{ node, line string }
	restart      struct{ node string }
	packet       struct {
		at    network.Endpoint
		frame []byte
	}
	nbctl []string
)

// startAt returns a script with no events.
func startAt(ctx context.Context, source *playback.Recording, at playback.Moment) (*Script, error) {
	player, err := source.Seek(ctx, at)
	if err != nil {
		return nil, err
	}
	s := &Script{End: player.Moment().Time, controlled: map[string]bool{}}
	if s.opening, err = player.Rebuild(); err != nil {
		return nil, err
	}
	s.opening = slices.DeleteFunc(s.opening, func(e store.Event) bool { return e.Conn != 0 || e.Kind == store.Gap })
	for _, n := range player.Network.Nodes {
		controllers, _ := player.Connections(n)
		s.controlled[n.Name] = controllers > 0
		for _, plug := range player.PlugsOf(n) { // a trace may tell of an iface-id only by the flows
			if old := n.Ports[plug.Port]; old != nil {
				port := *old
				port.Interface.IfaceID = plug.ID
				model.Redo([]model.Change{{Node: n, Old: old, New: &port}})
			}
		}
	}
	s.start = source.StateOf(player.Network, player.Moment(), player.Faults()...)
	return s, nil
}

// Start returns the state that the rehearsal starts from.
func (s *Script) Start() *playback.State { return s.start }

// Changing returns the script that makes a change at a moment, one line after the other. A barrier
// waits until the control plane has settled.
func Changing(ctx context.Context, source *playback.Recording, at playback.Moment, file textfile.File) (*Script, error) {
	s, err := startAt(ctx, source, at)
	if err != nil {
		return nil, err
	}
	w := s.start.Network()
	rest, commands, err := changefile.CutNbctl(file)
	if err != nil {
		return nil, err
	}
	for _, c := range commands {
		if !w.OVN.Exists() {
			return nil, file.Errorf(c.Line, `the source has no databases of OVN for ovn-nbctl to change; add them with "med import"`)
		}
		s.Events = append(s.Events, Event{Line: c.Line, Text: c.Text, Time: s.End, actions: []any{nbctl(c.Commands)}})
	}
	steps, err := changefile.Parse(rest, func(name string) (*ofctl.Names, error) {
		n, err := w.Node(name)
		if err != nil {
			return nil, err
		}
		return n.Names(), nil
	})
	if err != nil {
		return nil, err
	}
	for _, step := range steps {
		e := Event{Line: step.Line, Text: step.String(), Time: s.End, awaited: step.Barrier}
		if !step.Barrier {
			n, _ := w.Node(step.Node) // Parse has found it
			if e.actions, err = actionsOf(n, step); err != nil {
				return nil, file.Errorf(step.Line, "%w", err)
			}
			e.Node = n.Name
		}
		s.Events = append(s.Events, e)
	}
	if len(s.Events) == 0 {
		return nil, file.Errorf(0, "it holds no update")
	}
	slices.SortFunc(s.Events, func(a, b Event) int { return a.Line - b.Line })
	return s, nil
}

func actionsOf(n *model.Node, step changefile.Step) ([]any, error) {
	switch {
	case step.Port != nil:
		number, err := n.Port(step.Port.Port)
		return []any{setPort(model.End{Node: n, Port: number}, step.Port.Up)}, err
	case step.Router != nil && n.Router != nil:
		return []any{routerChange{n.Name, *step.Router}}, nil
	case step.Switch != nil && n.Switch != nil:
		return []any{switchChange{n.Name, ofctl.FormatBundled(step.Switch)}}, nil
	}
	return nil, fmt.Errorf("%s is a %s, and takes no such update", n.Name, n.Describe().Kind)
}

// setPort returns the action that sets a port up or down. Its peer then gains or loses its carrier.
func setPort(at model.End, up bool) any {
	if at.Node.Router != nil {
		return routerChange{at.Node.Name, routing.Update{Op: routing.Set, Typed: true, Link: &routing.Link{Name: at.Node.PortID(at.Port), Down: !up}}}
	}
	port := model.Port{}
	if old := at.Node.Ports[at.Port]; old != nil {
		port = *old
	}
	port.Number, port.Dead = at.Port, !up
	return portChange{at.Node.Name, at.Port, &port}
}

// Failing returns the script that makes each single failure in turn, and mends it once the control
// plane has settled.
func Failing(ctx context.Context, source *playback.Recording, at playback.Moment, kind failure.Kind) (*Script, error) {
	s, err := startAt(ctx, source, at)
	if err != nil {
		return nil, err
	}
	failures, err := failure.List(s.start.Network(), kind)
	for _, f := range failures {
		for _, up := range []bool{false, true} {
			e := Event{Node: f.Nodes[0], Text: f.Name + map[bool]string{false: " fails", true: " comes back"}[up], Time: s.End, awaited: true, mends: up}
			for _, end := range f.Ends {
				e.actions = append(e.actions, setPort(end, up))
			}
			s.Events = append(s.Events, e)
		}
	}
	return s, err
}

// with returns the script with other events, in which no pause is longer than most.
func (s *Script) with(events []Event, most time.Duration) *Script {
	short := *s
	short.Events = slices.Clone(events)
	for i := 1; i < len(events); i++ {
		short.Events[i].Time = short.Events[i-1].Time.Add(min(most, events[i].Time.Sub(events[i-1].Time)))
	}
	if n := len(events); n > 0 {
		short.End = short.Events[n-1].Time.Add(min(most, s.End.Sub(events[n-1].Time)))
	} else {
		short.End = s.start.Moment().Time
	}
	return &short
}

func isPacket(e Event) bool {
	return slices.ContainsFunc(e.actions, func(a any) bool { _, ok := a.(packet); return ok })
}
