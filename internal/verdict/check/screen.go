package check

import (
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/verdict"
)

// harmless reports whether the live graph's last update surely neither begins nor ends a finding, by
// following its packets from the changed steps alone. Most updates are, and this costs a few steps
// where a review costs one for every place that leads there.
func (c *Checker) harmless() bool {
	if c.suspect || c.live.ChangesWatched() {
		return false
	}
	a := &c.current
	for tie := range c.live.ChangedTies() {
		if c.Wants(verdict.KindAmbiguous) && a.DecidedBy(tie) != bdd.Empty {
			return false
		}
	}
	mayLose := c.Wants(verdict.KindBlackhole) && c.live.Diverts(false)
	c.live.ShowChanges(false, mayLose)
	harmless := false
	a.OutsideVirtual(func() {
		if a.Looping() == nil && !a.HasEnd(c.unknown) && !a.HasEnd(graph.Fails) && !a.NestsDeep() {
			harmless = (!c.Wants(verdict.KindAmbiguous) || !a.HasTie()) && (!mayLose || c.stillDelivers())
		}
	})
	return harmless
}

// stillDelivers reports whether each changed step delivers what it did. Then so does every step that
// leads to one. The live graph must show the changes.
func (c *Checker) stillDelivers() bool {
	a, sets := &c.current, c.Engine.Sets
	sure := a.Surely(graph.Arrival)
	c.delivered = c.delivered[:0]
	for _, v := range a.Starts {
		c.delivered = append(c.delivered, a.Settled(sure[v.Index]))
	}
	if c.live.ShowChanges(true, true); !a.HasEnd(graph.Arrival) {
		return true
	} else if c.floodsInPlaceOfTunnel() {
		return false
	}
	sure = a.Surely(graph.Arrival)
	for i, v := range a.Starts {
		if !sets.Covers(c.delivered[i], sets.And(a.Settled(sure[v.Index]), v.Reach)) {
			return false
		}
	}
	return true
}
