package ordering

import (
	"math/big"
	"math/bits"
	"slices"

	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// Worlds are the states of a network that a slice's messages allow: any state of one node goes with
// any of another. They are the graph.Versions of a graph, and move the network from one to
// another until they are closed. Only the slice's packets are forwarded rightly meanwhile.
type Worlds struct {
	*Slice
	// Interrupt, if not nil, is called now and then while a graph is explored. It may panic.
	Interrupt func()

	sets   *bdd.Space
	locals []*local
	byNode map[int]*local // by the node's Index
	shared []*local       // those whose states matter to their neighbours
	undone []model.Change
}

// A World is one state for each node that has messages.
type World []*state

// Open returns the worlds of a slice in a network, which may be a clone of the messages' own.
func (s *Slice) Open(net *model.Network, before Precedence) *Worlds {
	return s.open(net, &shuffler{net: net, limit: MaxStates, concerns: s.concerns}, before)
}

// OpenForPlan is Open with a world for every set of messages that has all that its members Depend on.
func (s *Slice) OpenForPlan(net *model.Network) *Worlds {
	return s.open(net, &shuffler{net: net, limit: MaxStates / 16}, Depends)
}

func (s *Slice) open(net *model.Network, f *shuffler, before Precedence) *Worlds {
	w := &Worlds{Slice: s, byNode: map[int]*local{}}
	for _, m := range s.Messages {
		l := w.localOf(m.Node)
		if l == nil {
			l = &local{node: net.Nodes[m.Node.Index], place: len(w.locals), states: []*state{{}}}
			l.at, w.locals, w.byNode[m.Node.Index] = l.states[0], append(w.locals, l), l
		}
		first := len(w.undone)
		for _, c := range m.Changes {
			if s.concerns(c) {
				l.shared = l.shared || c.Node != m.Node || showsToNeighbours(objectOf(c))
				w.undone = append(w.undone, model.Change{Node: net.Nodes[c.Node.Index], Old: c.Old, New: c.New})
			}
		}
		if i := len(l.messages); i < MaxStates {
			l.states, l.messages = append(l.states, l.states[i].child(i, m, slices.Clip(w.undone[first:]))), append(l.messages, m)
		} else {
			l.partial = true
		}
	}
	model.Undo(w.undone)
	for _, l := range w.locals {
		if l.shared {
			w.shared = append(w.shared, l)
		}
		if !l.partial && !ordered(l.messages, before) {
			own := *f
			own.local = l
			own.shuffle(before)
			if l.goTo(l.states[0]); l.partial { // the verdict is open anyway, so the nearest states will do
				l.states = l.states[:min(len(l.states), 2*len(l.messages)+1)]
			}
		}
	}
	return w
}

func showsToNeighbours(object any) bool {
	switch o := object.(type) {
	case *routing.Address, *routing.Link:
		return true
	case *model.Route:
		return o.Type == routing.Local
	}
	return false
}

// Close puts the network back as it was.
func (w *Worlds) Close() {
	w.GoTo(w.First())
	model.Redo(w.undone)
}

// Partial reports whether a node has more states than the worlds hold.
func (w *Worlds) Partial() bool {
	return slices.ContainsFunc(w.locals, func(l *local) bool { return l.partial })
}

// Nodes returns how many nodes have messages.
func (w *Worlds) Nodes() int { return len(w.locals) }

func (w *Worlds) localOf(node *model.Node) *local { return w.byNode[node.Index] }

// Number gives the worlds variables in a Space. The methods that deal in sets need that.
func (w *Worlds) Number(sets *bdd.Space) {
	w.sets = sets
	next := symbolic.FirstWorld
	for _, l := range w.locals {
		l.first, l.width = next, bits.Len(uint(len(l.states)-1))
		next += bdd.Var(l.width)
		rest := bdd.Full
		for i, s := range l.states {
			s.set = sets.Word(l.first, uint64(i)<<(64-l.width), ^uint64(0)<<(64-l.width), bdd.Full)
			rest = sets.Minus(rest, s.set)
		}
		l.states[0].set = sets.Or(l.states[0].set, rest) // so that every number stands for a state
	}
}

// Each implements graph.Versions.
func (w *Worlds) Each(node *model.Node, visit func(bdd.Set)) {
	var locals []*local
	if own := w.localOf(node); own != nil {
		locals = append(locals, own)
	}
	for _, l := range w.shared {
		if l.node != node && linked(l.node, node) {
			locals = append(locals, l)
		}
	}
	w.each(locals, bdd.Full, visit)
}

func (w *Worlds) each(locals []*local, set bdd.Set, visit func(bdd.Set)) {
	if len(locals) == 0 {
		visit(set)
		return
	}
	for _, s := range locals[0].states {
		if w.Interrupt != nil {
			w.Interrupt()
		}
		locals[0].goTo(s)
		w.each(locals[1:], w.sets.And(set, s.set), visit)
	}
}

func linked(a, b *model.Node) bool {
	for _, wire := range a.Wires {
		if slices.ContainsFunc(wire.Peers, func(peer model.End) bool { return peer.Node == b }) {
			return true
		}
	}
	return false
}

// Sent returns the world in which the messages up to one Seq have applied.
func (w *Worlds) Sent(seq int) World {
	world := make(World, len(w.locals))
	for i, l := range w.locals {
		world[i] = l.sent(seq)
	}
	return world
}

// First returns the world in which no message has applied.
func (w *Worlds) First() World { return w.Sent(-1) }

// Last returns the world in which all have, in the order that they were sent.
func (w *Worlds) Last() World { return w.Sent(1 << 30) }

// GoTo puts the network into a world.
func (w *Worlds) GoTo(world World) {
	for i, l := range w.locals {
		l.goTo(world[i])
	}
}

// Messages returns those that have applied. They are in the order that they were sent, as far as each
// node's own order allows.
func (world World) Messages() (messages []*Message) {
	rank := map[*Message]int{}
	for _, s := range world {
		first, highest := len(messages), 0
		messages = s.sequence(messages)
		for _, m := range messages[first:] {
			highest = max(highest, m.Seq)
			rank[m] = highest
		}
	}
	slices.SortStableFunc(messages, func(a, b *Message) int { return rank[a] - rank[b] })
	return messages
}

// Set returns the set that stands for a world.
func (w *Worlds) Set(world World) bdd.Set {
	set := bdd.Full
	for _, s := range slices.Backward(world) {
		set = w.sets.And(s.set, set)
	}
	return set
}

// Within returns the packets that are in set in any of some worlds.
func (w *Worlds) Within(set, worlds bdd.Set) bdd.Set {
	return w.sets.Forget(w.sets.And(set, worlds), symbolic.FirstWorld, symbolic.FirstDoubt)
}

// Recorded returns the worlds that the network has passed through, if it began with the first.
func (w *Worlds) Recorded() bdd.Set {
	if w.overtaken {
		return bdd.Empty
	}
	set := w.Set(w.First())
	for _, m := range w.Messages {
		set = w.sets.Or(set, w.Set(w.Sent(m.Seq)))
	}
	return set
}

// After returns the worlds in which one of the slice's messages has applied.
func (w *Worlds) After(m *Message) bdd.Set {
	l, set := w.localOf(m.Node), bdd.Empty
	i := slices.Index(l.messages, m)
	for _, s := range l.states {
		if s.applied.Bit(i) != 0 {
			set = w.sets.Or(set, s.set)
		}
	}
	return set
}

// AtPacketOut returns the worlds that the slice's packet can be sent into.
func (w *Worlds) AtPacketOut(before Precedence) bdd.Set {
	out, set := w.PacketOut, bdd.Full
	for _, m := range w.Messages {
		switch {
		case m.Node != out.Node:
		case m == out, m.Seq < out.Seq && before(m, out):
			set = w.sets.And(set, w.After(m))
		case m.Seq > out.Seq && before(out, m):
			set = w.sets.Minus(set, w.After(m))
		}
	}
	return set
}

// Cheapest returns the world with the fewest messages in which set holds a packet. It must hold one.
func (w *Worlds) Cheapest(set bdd.Set) World {
	type choice struct {
		cost  int
		state *state
		rest  bdd.Set
	}
	best := make([]map[bdd.Set]choice, len(w.locals))
	var solve func(i int, set bdd.Set) int
	solve = func(i int, set bdd.Set) int {
		if i == len(w.locals) {
			return 0
		} else if best[i] == nil {
			best[i] = map[bdd.Set]choice{}
		}
		found, known := best[i][set]
		if known {
			return found.cost
		}
		for number, s := range w.locals[i].states {
			if found.state != nil && s.depth >= found.cost {
				continue
			}
			if rest := w.given(set, w.locals[i], number); rest != bdd.Empty {
				if cost := s.depth + solve(i+1, rest); found.state == nil || cost < found.cost {
					found = choice{cost, s, rest}
				}
			}
		}
		best[i][set] = found
		return found.cost
	}
	set = w.sets.Forget(set, 0, symbolic.FirstWorld)
	solve(0, set)
	world := make(World, len(w.locals))
	for i := range world {
		world[i], set = best[i][set].state, best[i][set].rest
	}
	return world
}

// given returns what set is when a node is in the state of a number. It must test no earlier variable.
func (w *Worlds) given(set bdd.Set, l *local, number int) bdd.Set {
	for end := l.first + bdd.Var(l.width); ; {
		v, low, high := w.sets.Split(set)
		if v >= end {
			return set
		}
		if set = low; number>>(end-1-v)&1 != 0 {
			set = high
		}
	}
}

// Shrink returns a world with few of the messages of the last, but with one that is needed, in which
// shows still holds. It calls shows with the network in each world that it tries.
func (w *Worlds) Shrink(needed *Message, shows func() bool) World {
	world := w.Last()
	for i, l := range w.locals {
		kept := world[i]
		place := slices.Index(l.messages, needed)
		for _, s := range l.states {
			if s.depth < kept.depth && (place < 0 || s.applied.Bit(place) != 0) {
				world[i] = s
				if w.GoTo(world); shows() {
					kept = s
				}
			}
		}
		world[i] = kept
	}
	return world
}

// find returns the state in which just some of the node's messages have applied, or nil.
func (l *local) find(applied *big.Int) *state {
	for _, s := range l.states {
		if s.applied.Cmp(applied) == 0 {
			return s
		}
	}
	return nil
}
