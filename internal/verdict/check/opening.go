package check

import (
	"time"

	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
)

const (
	// openingSpan is how long a recorder may take over the first dumps of a node.
	openingSpan = 250 * time.Millisecond
	// openingGap is how long after the last the recorder of another machine may start.
	openingGap = 3 * time.Second
)

// An opening gathers the steps with which a recording begins. They only tell what the network was like
// already, one node after another, so they are checked as one.
type opening struct {
	last    *playback.Step            // nil if it holds none
	met     map[*model.Node]time.Time // when each node had its first step
	changes []model.Change
	// several says that they are of several nodes, and snapshot that one is a dump of a settled state.
	several, snapshot bool
}

// opens reports whether a step belongs to the opening.
func (r *Run) opens(step *playback.Step) bool {
	if len(r.Known) > 0 || r.live != nil || r.opening.isOver(step) || step.Compared != nil {
		return false
	}
	if step.Cause == playback.Reported {
		return step.Node != nil && step.Node.WhyUnknown() != ""
	}
	return step.Cause == playback.Dumped || step.Cause == playback.Connected || step.Cause == playback.Revised
}

// isOver reports whether a step comes too late for the opening.
func (o *opening) isOver(step *playback.Step) bool {
	if o.last == nil {
		return false
	}
	if first, met := o.met[step.Node]; met {
		return step.Moment.Time.Sub(first) > openingSpan
	} else if step.Node == nil {
		return step.Moment.Time.Sub(o.last.Moment.Time) > openingSpan
	}
	return step.Moment.Time.Sub(o.last.Moment.Time) > openingGap
}

func (o *opening) add(step *playback.Step) {
	if _, met := o.met[step.Node]; !met && step.Node != nil {
		pool.Put(&o.met, step.Node, step.Moment.Time)
	}
	o.several = o.several || o.last != nil && o.last.Node != step.Node
	o.last, o.changes, o.snapshot = new(*step), append(o.changes, step.Changes...), o.snapshot || step.Snapshot
}

// take empties the opening, and returns the one step that it amounts to.
func (o *opening) take() *playback.Step {
	step := o.last
	if step.Changes, step.Snapshot = o.changes, o.snapshot; o.several {
		step.Node, step.Cause = nil, playback.Dumped
	}
	*o = opening{}
	return step
}
