// Package step holds what every kind of node needs to take packets one step: the threads that the
// packets divide into, and the exits that they leave by.
package step

import (
	"fmt"
	"net/netip"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A Place is where a step starts: at a port of a node, or again within a switch's pipeline.
type Place struct {
	Node   *model.Node
	Port   uint32
	Packet *symbolic.Shape
	Resume Resume // not active at a port
}

// A Resume is the rest of a pipeline, for a copy of a packet that goes on by itself.
type Resume struct {
	Active bool
	// SameTranslation says that Open vSwitch goes on with one translation, where ct begins another.
	SameTranslation bool
	Resubmitted     bool // the table's miss configuration does not apply
	Table           uint8
	Depth           uint8
	Passes          uint8 // through the connection tracker
	// Inline says that the packets were followed with [Run.Inline] so far, and must be from here on.
	Inline    bool
	By        facts.Address
	Stack     *pool.List[symbolic.BitString]
	ActionSet *pool.List[flow.Action]
}

// An Exit is one way that some packets leave a step: to another place, or to their End.
type Exit struct {
	End
	// When holds the packets and choices that take this exit, and May the packets for some choice.
	When, May bdd.Set
	// Out is the port that the packet left by, or flow.PortAny.
	Out      uint32
	Steering Steering

	Next Place // its packet is set for an exit that ends too, where that is of use
	// Assigns has the values that some variables have from Next on.
	Assigns symbolic.Assignment
	// Nests says that the packets go one level deeper, or through ct, and that Next does not count that.
	Nests bool
	by    facts.Address
	Trail *pool.List[Use]
	// A switch does not send a packet back out of its input port. The step leaves that to its
	// caller, so that its exits can serve every input port: the exit is void for the port
	// notFrom, and those packets that have no other exit, alone, are then lost.
	NotFrom uint32
	Alone   bdd.Set
	Ended   bool // its copy has ended, so alone is final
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
	FromNoPort  = flow.PortAny
)

// A Use is a rule or route that a traced packet met, or a remark on what was done with it.
type Use struct {
	Rule   *model.Rule
	Route  *model.Route
	Filter *model.FirewallRule
	Remark string
	// Rival is a rule of the same priority that could have been used in Rule's place.
	Rival *model.Rule
}

// A Tie is a variable that picks between overlapping rules, for some packets of a step.
type Tie struct {
	Rule *model.Rule
	V    bdd.Var
	Set  bdd.Set
}

// ReplaceTies returns ties with fresh ones in the place of those for the packets of a set.
func ReplaceTies(sets *bdd.Space, ties, fresh []Tie, set bdd.Set) []Tie {
	var kept []Tie
	for _, t := range ties {
		if t.Set = sets.Minus(t.Set, set); t.Set != bdd.Empty {
			kept = append(kept, t)
		}
	}
	return append(kept, fresh...)
}

// Reads is what a step has read of the network, besides flow tables and its node's settings.
type Reads struct {
	// Ports has those of a switch that packets were sent to. AllPorts says that any may matter.
	Ports    []uint32
	AllPorts bool
	Groups   bool
	// Routes has the shapes that were looked up in routing tables.
	Routes []*symbolic.Shape
	// AllRoutes says that any route of its node may matter.
	AllRoutes bool
	// Underlay has the addresses that were looked up, at any node, for packets that the step sent
	// itself, such as a tunnel's. UnderlaySwitches says that such a packet crossed a switch.
	Underlay         []netip.Addr
	UnderlaySwitches bool
	// OtherNodes says that the ports, addresses or settings of any node may matter.
	OtherNodes bool
}

// Generalising says which constants may become variables between steps. More lets more packets share a
// step. But a variable that is assigned to no longer tells what the packet entered with.
type Generalising uint8

// The degrees of generalising.
const (
	OnlyRegisters Generalising = iota
	Nothing
	AddressesToo
)

// MaxUncounted is how many exits that nest a packet can take in a row without being near a limit of
// Open vSwitch. With AddressesToo, steps do not count those. So the packets that take more must be
// followed again, with [Run.Inline].
const MaxUncounted = 31

// A Keeper makes lasting what a step returns.
type Keeper interface {
	KeepShape(*symbolic.Shape) *symbolic.Shape
	KeepExit(*Exit) *Exit
}

// A Run is the working state of one step.
type Run struct {
	*facts.Facts
	Sets *bdd.Space
	// Assumed gathers what the answers so far rest on.
	Assumed map[Assumption]bool

	Keeper
	Concrete bool // a single packet: keep trails, and merge nothing
	// Steady says that the tables stay as they are until the next begin, so partitions can be kept.
	Steady bool
	// Generalises says which constants may become variables between steps.
	Generalises Generalising
	// Inline says that the step must go on to the end of the translation, and hand no copy over to another.
	Inline  bool
	At      Place
	Packets bdd.Set // those of the shape that are to be run

	Exits []*Exit
	Ties  []Tie
	// ReadInPort says that the exits hold only for this input port.
	ReadInPort bool
	// Reads has what else the exits rest on.
	Reads Reads

	Threads   []*Thread // a stack, on which each action leaves the threads that go on
	matches   []*flow.Match
	hostSets  hostSets
	Multiple  bdd.Set // the packets of the current copy that took several exits
	Aborted   bdd.Set // the packets whose translation failed
	NextVar   bdd.Var
	Performed int
	Depth     uint8 // of the output that is being performed

	threadArena pool.Arena[Thread]
	ShapeArena  pool.Arena[symbolic.Shape]
}

// Begin prepares for the steps of one trace or graph.
func (r *Run) Begin(k Keeper, concrete bool) {
	r.Keeper, r.Concrete, r.Steady, r.Packets = k, concrete, false, bdd.Full
	r.hostSets = hostSets{}
}

// Start begins a step, and returns the thread of all its packets.
func (r *Run) Start(at Place, trail *pool.List[Use]) *Thread {
	r.At, r.Exits, r.Ties, r.Threads = at, r.Exits[:0], r.Ties[:0], r.Threads[:0]
	r.ReadInPort, r.Multiple, r.Aborted, r.NextVar, r.Performed = false, bdd.Empty, bdd.Empty, symbolic.FirstChoice, 0
	r.Reads = Reads{Ports: r.Reads.Ports[:0], Routes: r.Reads.Routes[:0]}
	r.threadArena.Reset()
	r.ShapeArena.Reset()
	return r.threadArena.CopyOf(&Thread{Set: r.Packets, Packet: at.Packet, Entered: at.Packet, Trail: trail})
}

// End ends a step.
func (r *Run) End() {
	if r.Performed > MaxActions {
		r.Exits = r.Exits[:0]
		r.Finish(&Thread{Set: r.Packets, Packet: r.At.Packet}, End{Why: TooComplex, Name: fmt.Sprint(MaxActions, " actions in one switch")})
	}
	for _, x := range r.Exits {
		x.May = r.Sets.Sometimes(x.When, symbolic.FirstChoice)
	}
}

// AddExit records that t's packets take x.
func (r *Run) AddExit(t *Thread, x Exit) *Exit {
	x.When, x.Trail, x.by = t.Set, t.Trail, t.By
	switch {
	case t.ByDefault || x.Why == NoRoute:
		x.Steering = ByDefault
	case t.By == facts.ByIP:
		x.Steering = ByIP
	case t.By == facts.ByMAC:
		x.Steering = ByMAC
	}
	if x.NotFrom == 0 {
		x.NotFrom = fromAnyPort
	}
	kept := r.KeepExit(&x)
	r.Exits = append(r.Exits, kept)
	return kept
}

// Finish ends the path of t's packets within the node.
func (r *Run) Finish(t *Thread, end End) *Exit {
	x := Exit{End: end, Out: flow.PortAny}
	if r.Concrete || end.Outcome() == Delivered || end.Outcome() == Controller {
		x.Next.Packet = r.Leaving(t, keepMark)
	}
	return r.AddExit(t, x)
}

// What a leaving packet keeps besides its frame, as the first word after the frame that is kept.
const (
	KeepTunnel = flow.TunnelWord
	keepMark   = flow.MarkWord
	KeepFrame  = flow.PipelineWord
)

// Leaving returns t's packet as it leaves the node.
func (r *Run) Leaving(t *Thread, keep int) *symbolic.Shape {
	if t.Entered != nil && t.Entered.Blank(flow.TunnelWord, keep) {
		return t.Entered
	}
	left := *t.Packet
	left.ClearWords(flow.TunnelWord, keep)
	left.ClearWords(flow.PipelineWord, flow.AnswerWord)
	return r.KeepShape(r.ShapeArena.CopyOf(&left))
}

// Limits of the model. Past one of them the answer is Unknown.
const (
	MaxPaths    = 4096    // of one traced packet
	MaxActions  = 1 << 23 // performed in one step, over all of its packets
	MaxVertices = 1 << 21 // of one Graph
	// The sets may have baseNodes and nodesPerRule for each rule, so that a few rules which make
	// them explode are refused within seconds.
	BaseNodes    = 1 << 21
	NodesPerRule = 512
	MaxChoices   = 4096 // alternatives of one action
)

// Assume notes what an answer rests on.
func (r *Run) Assume(node *model.Node, what Assumed, detail string) {
	pool.Put(&r.Assumed, Assumption{what, node, detail}, true)
}
