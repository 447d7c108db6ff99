package debugger

import (
	"context"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/races"
	"github.com/med/med/replay"
)

// A Change is a list of updates to one state of a network. It is not safe for concurrent use.
type Change struct{ inner *races.Change }

// ReadChange reads a change file. A line that its switch or kernel would refuse is an error.
func ReadChange(from *replay.State, path string) (*Change, error) {
	return wrap(races.ReadChange((*playback.State)(from), path))
}

// ChangeTo works out the change that gives the nodes of one state what those of the same names hold
// in another. What wanted leaves out, a node or one kind of dump, stays as it is.
func ChangeTo(from, wanted *replay.State) (*Change, error) {
	return wrap(races.ChangeTo((*playback.State)(from), (*playback.State)(wanted)))
}

func wrap(change *races.Change, err error) (*Change, error) {
	if err != nil {
		return nil, err
	}
	return &Change{change}, nil
}

// Check applies the lines in order, and returns what they bring about. Of what stood before, only
// what is unknown about their packets is reported. Of a change that [ChangeTo] has worked out, only
// the end counts. The options must give no span.
func (c *Change) Check(ctx context.Context, options Options) (Report, error) {
	return c.inner.Check(ctx, options.inner())
}

// Races returns what the change brings about in any order that its barriers allow.
func (c *Change) Races(ctx context.Context, options RaceOptions) (Report, error) {
	return c.inner.Races(ctx, options.inner())
}

// Plan divides the change's lines into as few rounds as it can find, such that no order within a
// round brings about a finding. Lines that concern the same rule keep their order.
func (c *Change) Plan(ctx context.Context, options RaceOptions) (Plan, error) {
	return c.inner.Plan(ctx, options.inner())
}

// Warnings names the lines that probably do not do what their author meant.
func (c *Change) Warnings() []string {
	return c.inner.Warnings()
}

// String returns the change as a change file.
func (c *Change) String() string {
	return c.inner.String()
}

// State returns the network once some lines have applied, as in "3,5", "1-7" or "none". What must
// come before them has too, unless the order starts with "only:". The empty order is the whole change.
func (c *Change) State(order string, o Ordering) (*replay.State, error) {
	state, err := c.inner.State(order, o)
	return (*replay.State)(state), err
}

// A Plan is a safe order for a change, or the reason that there is none.
type Plan = races.Plan
