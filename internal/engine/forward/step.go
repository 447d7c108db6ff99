package forward

import (
	"fmt"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A place is where a step starts: at a port of a node, or again within a switch's pipeline.
type place struct {
	node   *model.Node
	port   uint32
	packet *shape
	resume resume // not active at a port
}

// A resume is the rest of a pipeline, for a copy of a packet that goes on by itself.
type resume struct {
	active bool
	// continued says that Open vSwitch goes on with one translation, where ct begins another.
	continued   bool
	resubmitted bool // the table's miss configuration does not apply
	bound       bool // the entry is in variables
	table       uint8
	depth       uint8
	passes      uint8 // through the connection tracker
	by          address
	stack       *list[bitString]
	actionSet   *list[flow.Action]
}

// An Exit is one way that some packets leave a step: to another place, or to their End.
type Exit struct {
	End
	// When holds the packets and choices that take this exit, and May the packets for some choice.
	When, May bdd.Set
	// Out is the port that the packet left by, or flow.PortAny.
	Out      uint32
	Steering Steering

	next  place   // its packet is set for an exit that ends too, where that is of use
	binds bdd.Set // the values of the entry's variables, or Empty
	by    address
	trail *list[Use]
	// A switch does not send a packet back out of its input port. The step leaves that to its
	// caller, so that its exits can serve every input port: the exit is void for the port
	// notFrom, and those packets that have no other exit, alone, are then lost.
	notFrom uint32
	alone   bdd.Set
	ended   bool // its copy has ended, so alone is final
}

// Steering is what a node went by when it chose an exit.
type Steering uint8

// The kinds of steering.
const (
	ByRule    Steering = iota // any rule or route but these:
	ByIP                      // rules or routes for an IP address and no MAC address
	ByMAC                     // rules for a MAC address and no IP address
	ByDefault                 // a default route, or the want of any
	ByFlood                   // nothing: the switch sent it to every port
)

// Values of Exit.notFrom besides a port.
const (
	fromAnyPort = flow.PortUnset
	fromNoPort  = flow.PortAny
)

// A Use is a rule or route that a traced packet met, or a remark on what was done with it.
type Use struct {
	Rule   *model.Rule
	Route  *model.Route
	Remark string
	// Rival is a rule of the same priority that could have been used in Rule's place.
	Rival *model.Rule
}

// A list is immutable, so that threads share it. Its newest item is first.
type list[T any] struct {
	item T
	rest *list[T]
}

func (l *list[T]) with(item T) *list[T] { return &list[T]{item, l} }

// oldestFirst appends the items.
func (l *list[T]) oldestFirst(items []T) []T {
	if l == nil {
		return items
	}
	return append(l.rest.oldestFirst(items), l.item)
}

// A tie is a variable that picks between overlapping rules, for some packets of a step.
type tie struct {
	rule *model.Rule
	v    bdd.Var
	set  bdd.Set
}

// A keeper makes lasting what a step returns.
type keeper interface {
	keepShape(*shape) *shape
	keepExit(*Exit) *Exit
}

// A run is the working state of one step.
type run struct {
	*Engine
	keeper
	concrete bool // a single packet: keep trails, and merge nothing
	// steady says that the tables stay as they are until the next begin, so partitions can be kept.
	steady     bool
	partitions map[string]*partition
	name       []byte
	at         place
	packets    bdd.Set // those of the shape that are to be run
	entering   bool    // the packets are in the node where they were put in, and not yet bound

	exits []*Exit
	ties  []tie
	// readInPort says that the exits hold only for this input port.
	readInPort bool

	threads   []*thread // a stack, on which each action leaves the threads that go on
	rules     []*model.Rule
	cubes     []bdd.Cube
	bids      []bdd.Bid
	shares    []bdd.Share
	claims    []claim
	matches   []*flow.Match
	hostMemo  [byMAC + 1]hostMemo
	multiple  bdd.Set // the packets of the current copy that took several exits
	aborted   bdd.Set // the packets whose translation failed
	nextVar   bdd.Var
	performed int
	depth     uint8 // of the output that is being performed

	threadArena arena[thread]
	shapeArena  arena[shape]
}

// begin prepares for the steps of one trace or graph.
func (r *run) begin(k keeper, concrete bool) {
	r.keeper, r.concrete, r.steady, r.packets = k, concrete, false, bdd.Full
	recycle(&r.partitions)
	r.hostMemo[byIP].known, r.hostMemo[byMAC].known = false, false
	recycle(&r.doubts)
	recycle(&r.Engine.ties)
}

// step runs every packet of a shape through one node. The exits and ties last until the next step.
// Given actions, it performs those in place of the pipeline, as for a packet-out.
func (r *run) step(at place, actions []flow.Action, trail *list[Use]) {
	r.at, r.exits, r.ties, r.threads = at, r.exits[:0], r.ties[:0], r.threads[:0]
	r.rules, r.claims = r.rules[:0], r.claims[:0]
	r.readInPort, r.multiple, r.aborted, r.nextVar, r.performed = false, bdd.Empty, bdd.Empty, firstChoice, 0
	r.threadArena.reset()
	r.shapeArena.reset()

	t := r.threadArena.copyOf(&thread{set: r.packets, packet: at.packet, entered: at.packet, trail: trail})
	switch status := at.node.Status; {
	case status.Absent:
		r.finish(t, End{Why: NotSeen})
	case status.Unknown != "":
		r.finish(t, End{Why: NotDumped, Name: status.Unknown})
	case at.node.Router != nil:
		r.route(t)
	default:
		r.pipeline(t, actions)
	}
	if r.performed > maxActions {
		r.exits = r.exits[:0]
		r.finish(&thread{set: r.packets, packet: at.packet}, End{Why: TooComplex, Name: fmt.Sprint(maxActions, " actions in one switch")})
	}
	for _, x := range r.exits {
		x.May = r.Sets.Sometimes(x.When, firstChoice)
	}
}

// exit records that t's packets take x.
func (r *run) exit(t *thread, x Exit) *Exit {
	x.When, x.trail, x.by = t.set, t.trail, t.by
	switch {
	case t.byDefault || x.Why == NoRoute:
		x.Steering = ByDefault
	case t.by == byIP:
		x.Steering = ByIP
	case t.by == byMAC:
		x.Steering = ByMAC
	}
	if x.notFrom == 0 {
		x.notFrom = fromAnyPort
	}
	kept := r.keepExit(&x)
	r.exits = append(r.exits, kept)
	return kept
}

// finish ends the path of t's packets within the node.
func (r *run) finish(t *thread, end End) *Exit {
	x := Exit{End: end, Out: flow.PortAny}
	if r.concrete || end.Outcome() == Delivered || end.Outcome() == Controller {
		x.next.packet = r.leaving(t, keepMark)
	}
	return r.exit(t, x)
}

// What a leaving packet keeps besides its frame, as the first word after the frame that is kept.
const (
	keepTunnel = flow.TunnelWord
	keepMark   = flow.MarkWord
	keepFrame  = flow.PipelineWord
)

// leaving returns t's packet as it leaves the node.
func (r *run) leaving(t *thread, keep int) *shape {
	if t.entered != nil && t.entered.blank(flow.TunnelWord, keep) {
		return t.entered
	}
	left := *t.packet
	left.clearWords(flow.TunnelWord, keep)
	left.clearWords(flow.PipelineWord, flow.AnswerWord)
	return r.keepShape(r.shapeArena.copyOf(&left))
}

// refused returns the end of all packets that come in at a port which takes none.
func refused(at place) (End, bool) {
	port := at.node.Ports[at.port]
	switch {
	case port == nil || at.resume.active || at.node.Status.Absent:
		return End{}, false
	case port.Dead && at.port != flow.PortLocal:
		return End{Why: DeadIngress, Number: at.port}, true
	case port.Config&flow.NoReceive != 0:
		return End{Why: NotForwarded, Name: "the input port is set to no-receive"}, true
	}
	return End{}, false
}

// appendFrom appends what an exit amounts to for packets that came in at a port.
func (r *run) appendFrom(exits []*Exit, x *Exit, at place) []*Exit {
	alone := x.alone
	if at.port == theEntry && x.notFrom < flow.PortMax {
		back := enteredAt(r.Sets, x.notFrom)
		onward := r.keepExit(x)
		onward.When, onward.May = r.Sets.Minus(x.When, back), r.Sets.Minus(x.May, back)
		exits, alone = append(exits, onward), r.Sets.And(alone, back)
	} else if x.notFrom == fromAnyPort || x.notFrom != at.port && x.notFrom != fromNoPort {
		return append(exits, x)
	}
	add := func(when bdd.Set, excused bool) {
		if when != bdd.Empty {
			exits = append(exits, r.keepExit(&Exit{
				End:  End{Why: Hairpin, Number: x.Out, Excused: excused || x.next.packet.guessed},
				When: when, May: r.Sets.Sometimes(when, firstChoice),
				Out: flow.PortAny, Steering: x.Steering, next: place{packet: x.next.packet}, trail: x.trail,
			}))
		}
	}
	lost := alone
	if at.node.Wires[x.Out] == nil {
		lost = r.Sets.And(lost, r.forHostsElsewhere(x.next.packet, model.End{Node: at.node, Port: x.Out}, x.by))
	}
	add(lost, false)
	add(r.Sets.Minus(alone, lost), true)
	return exits
}
