package debugger

import (
	"context"
	"errors"
	"iter"
	"math/big"

	"github.com/med/med/replay"
)

// Races returns what goes wrong in any order that a recording's messages could have applied in.
// What [Check] finds is among that, marked as having happened.
func Races(ctx context.Context, recording *replay.Recording, options RaceOptions) (Report, error) {
	return Report{}, errors.ErrUnsupported
}

// InOrder returns a state that was possible at a moment. The order lists the events, of those
// pending then, that have applied, as in "12,15" or "none". What must come before them has too.
func InOrder(ctx context.Context, recording *replay.Recording, at replay.Moment, order string, ordering Ordering) (*replay.State, error) {
	return nil, errors.ErrUnsupported
}

// Possible holds the distinct states that a network may have been in at one moment.
type Possible struct {
	// Pending holds the updates that may or may not have applied.
	Pending []Message
	// Count is the number of states. With AtLeast, a node had too many to count, and there are more.
	Count   *big.Int
	AtLeast bool
}

// PossibleAt returns the states that were possible at a moment.
func PossibleAt(ctx context.Context, recording *replay.Recording, at replay.Moment, ordering Ordering) (*Possible, error) {
	return nil, errors.ErrUnsupported
}

// Orders yields an order for each state, as [InOrder] reads it, with the messages applied in it.
func (p *Possible) Orders() iter.Seq2[string, []Message] { return nil }

// A Change is a list of updates to one state of a network. It is not safe for concurrent use.
type Change struct{}

// ReadChange reads a change file. A line that its switch or kernel would refuse is an error.
func ReadChange(from *replay.State, path string) (*Change, error) { return nil, errors.ErrUnsupported }

// Check applies the lines in order, and returns what they bring about.
func (c *Change) Check(ctx context.Context, options Options) (Report, error) {
	return Report{}, errors.ErrUnsupported
}

// Races returns what the change brings about in any order that its barriers allow.
func (c *Change) Races(ctx context.Context, options RaceOptions) (Report, error) {
	return Report{}, errors.ErrUnsupported
}

// State returns the network once some lines have applied, as in "3,5", "1-7" or "none".
func (c *Change) State(order string, ordering Ordering) (*replay.State, error) {
	return nil, errors.ErrUnsupported
}
