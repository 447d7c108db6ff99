package engine

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/engine/conntrack"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// maxHops ends a path whose header never repeats, as when each turn of a loop adds a tag.
const maxHops = 1024

// A Path is the way of one copy of a packet, for one choice wherever there are several.
type Path struct {
	step.End
	// Hops is never empty. For a loop, it ends just before the packet is back.
	Hops []Hop
	// Again is where a looping packet came back to.
	Again model.End
	// Packet is the header at the end.
	Packet *flow.Header
	// Shape is that header with the sessions that the packet has made.
	Shape *symbolic.Shape
	// Steering is what the last node went by.
	Steering step.Steering
}

// A Hop is a path's way through one node.
type Hop struct {
	Node *model.Node
	// Out is flow.PortAny if the packet did not leave.
	In, Out uint32
	// Packet is the header as it came in.
	Packet *flow.Header

	shape *symbolic.Shape
	trail *pool.List[step.Use]
}

// Uses returns the rules that the packet met, in order.
func (h Hop) Uses() []step.Use { return h.trail.OldestFirst(nil) }

// Last returns the hop where the path ends.
func (p *Path) Last() Hop { return p.Hops[len(p.Hops)-1] }

// A tracer follows one packet, depth first.
type tracer struct {
	*Engine
	paths []Path
	hops  []Hop
	kept  pool.Arena[step.Exit]
	// pending is a stack of the exits that are still to follow.
	pending []*step.Exit
}

func (t *tracer) KeepShape(s *symbolic.Shape) *symbolic.Shape { return new(*s) }
func (t *tracer) KeepExit(x *step.Exit) *step.Exit            { return t.kept.CopyOf(x) }

// Trace returns every path of a packet that comes in at a port. Given actions, the first node
// performs those in place of its pipeline, as for a packet-out.
func (e *Engine) Trace(at model.End, packet *flow.Header, actions []flow.Action) []Path {
	return e.TraceShape(at, &symbolic.Shape{Value: *packet}, actions)
}

// TraceShape is Trace for a shape of constants, which may be a packet of a connection.
func (e *Engine) TraceShape(at model.End, packet *symbolic.Shape, actions []flow.Action) []Path {
	t := &e.tracer
	t.Engine, t.paths, t.hops, t.pending = e, nil, t.hops[:0], t.pending[:0]
	t.kept.Reset()
	e.Prepare(t, true)
	start := step.Place{Node: at.Node, Port: at.Port, Packet: packet}
	if err := bdd.Guard(func() { t.enter(start, actions) }); err != nil {
		t.hops = t.hops[:1]
		t.end(step.End{Why: step.TooComplex, Name: "choices for one packet"}, start.Packet)
	}
	return t.paths
}

func (t *tracer) end(end step.End, packet *symbolic.Shape) *Path {
	t.paths = append(t.paths, Path{End: end, Hops: slices.Clone(t.hops), Packet: &packet.Value, Shape: packet})
	return &t.paths[len(t.paths)-1]
}

func (t *tracer) enter(at step.Place, actions []flow.Action) {
	for _, hop := range t.hops {
		if hop.Node == at.Node && hop.In == at.Port && hop.shape.EqualButTTL(at.Packet) {
			again := model.End{Node: at.Node, Port: at.Port}
			t.end(step.End{Why: step.CameBack, Name: again.String()}, at.Packet).Again = again
			return
		}
	}
	t.hops = append(t.hops, Hop{Node: at.Node, In: at.Port, Out: flow.PortAny, Packet: &at.Packet.Value, shape: at.Packet})
	if actions != nil {
		t.hops[0].shape = &symbolic.Shape{Aged: true} // a packet-out has not been through the pipeline
	}
	if end, ok := step.Refused(at); ok && actions == nil {
		t.end(end, at.Packet)
	} else if len(t.hops) > maxHops {
		t.end(step.End{Why: step.TooComplex, Name: fmt.Sprint(maxHops, " hops")}, at.Packet)
	} else {
		t.follow(at, actions, nil)
	}
	t.hops = t.hops[:len(t.hops)-1]
}

// follow takes each exit of a step. earlier is what the packet has met in this node so far.
func (t *tracer) follow(at step.Place, actions []flow.Action, earlier *pool.List[step.Use]) {
	t.Step(at, actions, earlier)
	base := len(t.pending)
	for _, x := range t.Exits {
		t.pending = t.AppendFrom(t.pending, x, at)
	}
	if len(t.pending) == base {
		// Every copy was to leave by the input port.
		x := t.Exits[0]
		t.pending = append(t.pending, t.KeepExit(&step.Exit{End: step.End{Why: step.Hairpin, Number: at.Port}, Out: flow.PortAny, Next: x.Next, Trail: x.Trail}))
	}
	for i, end := base, len(t.pending); i < end && len(t.paths) <= step.MaxPaths; i++ {
		x, hop := t.pending[i], &t.hops[len(t.hops)-1]
		hop.Out, hop.trail = x.Out, x.Trail
		switch {
		case len(t.paths) == step.MaxPaths:
			t.end(step.End{Why: step.TooComplex, Name: fmt.Sprint(step.MaxPaths, " paths")}, at.Packet)
		case x.Why != step.GoesOn:
			t.end(x.End, x.Next.Packet).Steering = x.Steering
		case x.Next.Resume.Active:
			t.follow(x.Next, nil, x.Trail.With(step.Use{Remark: "back from the connection tracker as " + conntrack.StateOf(x.Next.Packet)}))
		default:
			t.enter(x.Next, nil)
		}
	}
	t.pending = t.pending[:base]
}
