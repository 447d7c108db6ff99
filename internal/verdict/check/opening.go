package check

import (
	"time"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
)

// openingSpan is how long a recorder may take over its first dumps.
const openingSpan = 250 * time.Millisecond

// An opening gathers the steps with which a recording begins. They only tell what the network was like
// already, one node after another, so they are checked as one.
type opening struct {
	last    *playback.Step // nil if it holds none
	began   time.Time
	changes []model.Change
	// several says that they are of several nodes, and snapshot that one is a dump of a settled state.
	several, snapshot bool
}

// opens reports whether a step belongs to the opening.
func (r *Run) opens(step *playback.Step) bool {
	if len(r.Known) > 0 || r.live != nil || r.opening.last != nil && step.Moment.Time.Sub(r.opening.began) > openingSpan || step.Compared != nil {
		return false
	}
	if step.Cause == playback.Reported {
		return step.Node != nil && step.Node.WhyUnknown() != ""
	}
	return step.Cause == playback.Dumped || step.Cause == playback.Connected || step.Cause == playback.Revised
}

func (o *opening) add(step *playback.Step) {
	if o.last == nil {
		o.began = step.Moment.Time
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
