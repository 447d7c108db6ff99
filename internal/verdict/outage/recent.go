package outage

import (
	"context"
	"slices"
	"time"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/reach"
)

// A port or a switch may pass everything for a moment, until its filter is in place. To block what has
// only just begun to work is therefore no outage.

const (
	// fleeting is how long a connection may have worked for that, and newcomer how long its host may have been there.
	fleeting = 100 * time.Millisecond
	newcomer = 2 * time.Second
)

// recent holds what has happened lately.
type recent struct {
	// steps has the changes since the last dump that are no older than fleeting, and maybe more.
	steps []timedChanges
	// arrived has when each host came that was not there from the start.
	arrived map[reach.Source]time.Time
}

type timedChanges struct {
	at      time.Time
	changes []model.Change
}

func (r *recent) add(t cause.Trigger) {
	if t.Dump || t.Step == nil {
		r.steps = r.steps[:0]
		return
	}
	r.log(t.At.Time, t.Changes)
	for _, change := range t.Changes {
		if host, ok := change.New.(*model.Host); ok && r.arrived[reach.SourceOf(*host)].IsZero() {
			if r.arrived == nil {
				r.arrived = map[reach.Source]time.Time{}
			}
			r.arrived[reach.SourceOf(*host)] = t.At.Time
		}
	}
}

func (r *recent) log(at time.Time, changes []model.Change) {
	for len(r.steps) > 0 && at.Sub(r.steps[0].at) > fleeting {
		r.steps = r.steps[1:]
	}
	r.steps = append(r.steps, timedChanges{at, changes})
}

// established returns those of some connections that have worked for more than a moment.
func (w *Watch) established(ctx context.Context, t cause.Trigger, connections reach.Connections) (reach.Connections, error) {
	sets, young := w.explorer.Sets(), bdd.Empty
	for source, since := range w.recent.arrived {
		if t.At.Time.Sub(since) < newcomer {
			delete(connections, source)
			young = sets.Or(young, reach.To(sets, source.Addr))
		}
	}
	connections.Update(func(_ reach.Source, set bdd.Set) bdd.Set { return sets.Minus(set, young) })
	if len(w.recent.steps) < 2 || len(connections) == 0 {
		return connections, nil
	}
	var changes []model.Change
	for _, step := range w.recent.steps {
		changes = append(changes, step.changes...)
	}
	if slices.ContainsFunc(changes, func(change model.Change) bool { return change.Old == nil }) {
		w.explorer.Learn(changes)
		earlier, err := w.lookBefore(ctx, changes)
		if w.explorer.Learn(changes); err == nil {
			_, err = w.look(ctx)
		}
		return connections.Minus(sets, connections.Minus(sets, earlier.Hoped)), err
	}
	return connections, nil
}
