package forward

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// maxHops ends a path whose header never repeats, as when each turn of a loop adds a tag.
const maxHops = 1024

// A Path is the way of one copy of a packet, for one choice wherever there are several.
type Path struct {
	End
	// Hops is never empty. For a loop, it ends just before the packet is back.
	Hops []Hop
	// Again is where a looping packet came back to.
	Again model.End
	// Packet is the header at the end.
	Packet *flow.Header
}

// A Hop is a path's way through one node.
type Hop struct {
	Node *model.Node
	// Out is flow.PortAny if the packet did not leave.
	In, Out uint32
	// Packet is the header as it came in.
	Packet *flow.Header

	shape *shape
	trail *list[Use]
}

// Uses returns the rules that the packet met, in order.
func (h Hop) Uses() []Use { return h.trail.oldestFirst(nil) }

// Last returns the hop where the path ends.
func (p *Path) Last() Hop { return p.Hops[len(p.Hops)-1] }

// A tracer follows one packet, depth first.
type tracer struct {
	*run
	paths []Path
	hops  []Hop
	exits arena[Exit]
	// pending is a stack of the exits that are still to follow.
	pending []*Exit
}

func (t *tracer) keepShape(s *shape) *shape { return new(*s) }
func (t *tracer) keepExit(x *Exit) *Exit    { return t.exits.copyOf(x) }

// Trace returns every path of a packet that comes in at a port. Given actions, the first node
// performs those in place of its pipeline, as for a packet-out.
func (e *Engine) Trace(at model.End, packet *flow.Header, actions []flow.Action) []Path {
	t := &e.tracer
	t.run, t.paths, t.hops, t.pending = &e.run, nil, t.hops[:0], t.pending[:0]
	t.exits.reset()
	e.run.begin(t, true)
	start := place{node: at.Node, port: at.Port, packet: &shape{value: *packet}}
	if err := bdd.Guard(func() { t.enter(start, actions) }); err != nil {
		t.hops = t.hops[:1]
		t.end(End{Why: TooComplex, Name: "choices for one packet"}, start.packet)
	}
	return t.paths
}

func (t *tracer) end(end End, packet *shape) *Path {
	t.paths = append(t.paths, Path{End: end, Hops: slices.Clone(t.hops), Packet: &packet.value})
	return &t.paths[len(t.paths)-1]
}

func (t *tracer) enter(at place, actions []flow.Action) {
	for _, hop := range t.hops {
		if hop.Node == at.node && hop.In == at.port && hop.shape.equalButTTL(at.packet) {
			again := model.End{Node: at.node, Port: at.port}
			t.end(End{Why: CameBack, Name: again.String()}, at.packet).Again = again
			return
		}
	}
	t.hops = append(t.hops, Hop{Node: at.node, In: at.port, Out: flow.PortAny, Packet: &at.packet.value, shape: at.packet})
	if actions != nil {
		t.hops[0].shape = &shape{aged: true} // a packet-out has not been through the pipeline
	}
	if end, ok := refused(at); ok && actions == nil {
		t.end(end, at.packet)
	} else if len(t.hops) > maxHops {
		t.end(End{Why: TooComplex, Name: fmt.Sprint(maxHops, " hops")}, at.packet)
	} else {
		t.follow(at, actions, nil)
	}
	t.hops = t.hops[:len(t.hops)-1]
}

// follow takes each exit of a step. earlier is what the packet has met in this node so far.
func (t *tracer) follow(at place, actions []flow.Action, earlier *list[Use]) {
	t.step(at, actions, earlier)
	base := len(t.pending)
	for _, x := range t.run.exits {
		t.pending = t.appendFrom(t.pending, x, at)
	}
	if len(t.pending) == base {
		// Every copy was to leave by the input port.
		x := t.run.exits[0]
		t.pending = append(t.pending, t.keepExit(&Exit{End: End{Why: Hairpin, Number: at.port}, Out: flow.PortAny, next: x.next, trail: x.trail}))
	}
	for i, end := base, len(t.pending); i < end && len(t.paths) <= MaxPaths; i++ {
		x, hop := t.pending[i], &t.hops[len(t.hops)-1]
		hop.Out, hop.trail = x.Out, x.trail
		switch {
		case len(t.paths) == MaxPaths:
			t.end(End{Why: TooComplex, Name: fmt.Sprint(MaxPaths, " paths")}, at.packet)
		case x.Why != goesOn:
			t.end(x.End, x.next.packet)
		case x.next.resume.active:
			t.follow(x.next, nil, x.trail.with(Use{Remark: "back from the connection tracker as " + stateOf(x.next.packet)}))
		default:
			t.enter(x.next, nil)
		}
	}
	t.pending = t.pending[:base]
}
