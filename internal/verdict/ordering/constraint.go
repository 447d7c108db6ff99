package ordering

import (
	"math/big"
	"slices"

	"github.com/med/med/internal/packet/bdd"
)

// A Hazard is one way for packets to go wrong, as sets of packets and worlds.
type Hazard struct {
	// Packets that are Well in one world must not be Bad in a later one.
	Well, Bad bdd.Set
}

// A Constraint says in which worlds of a slice a plan must not be.
type Constraint struct {
	worlds  *Worlds
	hazards []Hazard
}

// Constrain returns the Constraint of some hazards, in a Space of its own. The worlds can then
// only be closed.
func (w *Worlds) Constrain(hazards []Hazard) *Constraint {
	own := bdd.NewSpace(bdd.MaxNodes)
	carry := own.Copier(w.sets)
	c := &Constraint{worlds: w}
	for _, h := range hazards {
		c.hazards = append(c.hazards, Hazard{carry(h.Well), carry(h.Bad)})
	}
	w.Number(own)
	w.Interrupt = nil
	return c
}

// A placing gives each message, by its Seq, its round from 1, or 0 while it has none.
type placing []int

// allows reports whether every order within the last round so far is safe.
func (c *Constraint) allows(rounds placing, round int, reorder bool) bool {
	w, box := c.worlds, bdd.Full
	start := make(World, len(w.locals))
	for i, l := range slices.Backward(w.locals) {
		var possible bdd.Set
		if start[i], possible = w.during(l, rounds, round, reorder && l.node.Switch != nil); start[i] == nil {
			return false
		}
		box = w.sets.And(possible, box)
	}
	return !slices.ContainsFunc(c.hazards, func(h Hazard) bool {
		if h.Well == bdd.Full {
			return w.sets.Meets(h.Bad, box)
		}
		return w.sets.Meets(w.sets.And(h.Bad, box), w.Within(h.Well, w.Set(start))) || w.relapses(h, start, rounds, round)
	})
}

// during returns a node's state at the start of a round, and all that it has within the round. The
// state is nil if one of those is not among the worlds.
func (w *Worlds) during(l *local, rounds placing, round int, reorder bool) (start *state, possible bdd.Set) {
	var done, upTo, rest big.Int
	var within []int
	for i, m := range l.messages {
		if r := rounds[m.Seq]; r == round {
			within = append(within, i)
		} else if r != 0 {
			done.SetBit(&done, i, 1)
		}
	}
	if start = l.find(&done); start == nil {
		return nil, bdd.Empty
	}
	possible = start.set
	upTo.Set(&done)
	for _, i := range within {
		s := l.find(upTo.SetBit(&upTo, i, 1))
		if s == nil {
			return nil, bdd.Empty
		}
		possible = w.sets.Or(possible, s.set)
	}
	if !reorder || len(within) < 2 {
		return start, possible
	}
	subsets := 0
	for _, s := range l.states {
		if rest.AndNot(&done, &s.applied).Sign() == 0 && rest.AndNot(&s.applied, &upTo).Sign() == 0 {
			subsets, possible = subsets+1, w.sets.Or(possible, s.set)
		}
	}
	if subsets != 1<<len(within) {
		return nil, bdd.Empty
	}
	return start, possible
}

// relapses reports whether a round, in the order that it is written, mends packets and then harms them.
func (w *Worlds) relapses(h Hazard, start World, rounds placing, round int) bool {
	world, mended := slices.Clone(start), bdd.Empty
	for _, m := range w.Messages {
		if rounds[m.Seq] != round {
			continue
		}
		l := w.localOf(m.Node)
		i := l.place
		world[i] = l.find(new(big.Int).SetBit(&world[i].applied, slices.Index(l.messages, m), 1))
		here := w.Set(world)
		if w.sets.Meets(w.sets.And(h.Bad, here), mended) {
			return true
		}
		mended = w.sets.Or(mended, w.Within(h.Well, here))
	}
	return false
}
