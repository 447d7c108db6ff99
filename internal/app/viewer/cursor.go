package viewer

import (
	"context"
	"slices"
	"sort"
	"time"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
)

// defaultReach is how many events a cursor can take back without playing the source again.
const defaultReach = 200_000

// A cursor holds one state of a source, and moves it either way in time. It keeps the steps that it
// has played, so a move costs only the changes between two moments, even without checkpoints.
type cursor struct {
	source *playback.Recording
	reach  uint64

	player *playback.Player // stands after the last of steps; nil before the first move
	floor  uint64           // the first event that steps can go back to
	steps  []keptStep
	done   int // how many of steps the network has in it
}

// A keptStep is a step that changed something.
type keptStep struct {
	at      playback.Moment
	after   uint64 // the last event before it
	changes []model.Change
	// dumped and compared are as the Cause and Compared of a playback.Step.
	dumped   bool
	compared []*model.Node
}

func (s *keptStep) happenedBy(at playback.Moment) bool {
	if at.Event != 0 {
		return s.after < at.Event
	}
	return !s.at.Time.After(at.Time)
}

// moveTo puts the network into its state at a moment, whose last event is given. The moment has
// an event or a time.
func (c *cursor) moveTo(ctx context.Context, at playback.Moment, event uint64) error {
	if c.player == nil || event < c.floor || event > c.player.Event+c.reach {
		if err := c.restart(ctx, event); err != nil {
			return err
		}
	}
	if event > c.player.Event || at.Event == 0 && event == c.player.Event {
		revised, err := c.play(ctx, at)
		if err != nil {
			c.player = nil
			return err
		}
		if revised { // later events changed what held in the past, so the kept steps are wrong
			c.player = nil
			return c.moveTo(ctx, at, event)
		}
	}
	c.stand(sort.Search(len(c.steps), func(i int) bool { return !c.steps[i].happenedBy(at) }))
	return nil
}

// restart forgets the steps, and puts the player some way before an event.
func (c *cursor) restart(ctx context.Context, event uint64) (err error) {
	*c = cursor{source: c.source, reach: c.reach}
	if event < c.source.First+c.reach {
		c.player = c.source.Begin()
		return nil
	}
	c.floor = event - c.reach/2
	c.player, err = c.source.Seek(ctx, playback.Moment{Event: c.floor})
	return err
}

func (c *cursor) play(ctx context.Context, until playback.Moment) (revised bool, err error) {
	c.stand(len(c.steps))
	after := c.player.Event
	for step, err := range c.player.Steps(ctx, until) {
		if err != nil || step.Cause == playback.Revised {
			return err == nil, err
		}
		if len(step.Changes) > 0 {
			c.steps = append(c.steps, keptStep{step.Moment, after, step.Changes, step.Cause == playback.Dumped, step.Compared})
		}
		after = c.player.Event
	}
	if extra := len(c.steps) - int(c.reach); extra > int(c.reach) {
		c.floor = c.steps[extra-1].after + 1
		c.steps = slices.Clone(c.steps[extra:])
	}
	c.done = len(c.steps)
	return false, nil
}

// stand undoes or redoes steps until the network has the first n in it.
func (c *cursor) stand(n int) {
	for ; c.done > n; c.done-- {
		model.Undo(c.steps[c.done-1].changes)
	}
	for ; c.done < n; c.done++ {
		model.Redo(c.steps[c.done].changes)
	}
}

// nextChange returns the moment of the first step after the one given, at which the cursor stands.
// If there is none within reach, it returns how far it has looked.
func (c *cursor) nextChange(ctx context.Context, at playback.Moment, event uint64) (playback.Moment, error) {
	horizon := playback.Moment{Event: min(c.source.Last, event+c.reach/2)}
	if c.done == len(c.steps) {
		if err := c.moveTo(ctx, horizon, horizon.Event); err != nil {
			return at, err
		}
		if err := c.moveTo(ctx, at, event); err != nil {
			return at, err
		}
	}
	if c.done == len(c.steps) {
		return c.source.Resolve(horizon)
	}
	return c.steps[c.done].at, nil
}

// previousChange is nextChange backwards.
func (c *cursor) previousChange(before playback.Moment) (playback.Moment, error) {
	for _, step := range slices.Backward(c.steps[:c.done]) {
		if step.at.Time.Before(before.Time) || step.at.Event != 0 && step.at.Event < before.Event {
			return step.at, nil
		}
	}
	if c.floor > 0 {
		return c.source.Resolve(playback.Moment{Event: c.floor - 1})
	}
	return c.source.Resolve(playback.Moment{Event: c.source.First})
}

// lastChange returns the last change that was made to a node, which stands for the node's state.
func (c *cursor) lastChange(node *model.Node) model.Change {
	for _, step := range slices.Backward(c.steps[:c.done]) {
		for _, change := range slices.Backward(step.changes) {
			if change.Node == node {
				return change
			}
		}
	}
	return model.Change{}
}

// burst is how close in time changes must be to count as one update.
const burst = time.Second

// A datedChange is a change with the time of its step.
type datedChange struct {
	model.Change
	at playback.Moment
}

// latestChanges returns, newest first, the last burst of a node's changes that pass a test. A first
// dump changes only what is known, and is left out.
func (c *cursor) latestChanges(node *model.Node, passes func(model.Change) bool) []datedChange {
	var found []datedChange
	for _, step := range slices.Backward(c.steps[:c.done]) {
		if len(found) > 0 && found[0].at.Time.Sub(step.at.Time) > burst {
			break
		}
		if step.dumped && !slices.Contains(step.compared, node) {
			continue
		}
		for _, change := range slices.Backward(step.changes) {
			if change.Node == node && passes(change) {
				found = append(found, datedChange{change, step.at})
			}
		}
	}
	return found
}
