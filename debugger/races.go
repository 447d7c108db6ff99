package debugger

import (
	"context"
	"time"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/races"
	"github.com/med/med/replay"
)

// RaceOptions adjust a search of every order. Each may be left zero.
type RaceOptions struct {
	Options
	Ordering
	// Budget bounds the time spent on orders. What is left by then is reported as unknown.
	Budget time.Duration
}

func (o RaceOptions) inner() races.Options {
	return races.Options{Options: o.Options.inner(), Ordering: o.Ordering, Budget: o.Budget}
}

// The values that a zero Settle and a zero Budget stand for.
const (
	DefaultSettle = races.DefaultSettle
	DefaultBudget = races.DefaultBudget
)

// Races returns what goes wrong in any order that a recording's messages could have applied in.
// What [Check] finds is among that, marked as having happened.
func Races(ctx context.Context, recording *replay.Recording, options RaceOptions) (Report, error) {
	return races.Recording(ctx, recordingOf(recording), options.inner())
}

// PossibleAt returns the states that were possible at a moment.
func PossibleAt(ctx context.Context, recording *replay.Recording, at replay.Moment, o Ordering) (*Possible, error) {
	return races.PossibleAt(ctx, recordingOf(recording), playback.Moment(at), o)
}

// InOrder returns a state that was possible at a moment. The order lists the events, of those
// pending then, that have applied, as in "12,15" or "none". What must come before them has too.
func InOrder(ctx context.Context, recording *replay.Recording, at replay.Moment, order string, o Ordering) (*replay.State, error) {
	state, err := races.InOrder(ctx, recordingOf(recording), playback.Moment(at), order, o)
	return (*replay.State)(state), err
}

// An Ordering says in which orders messages may take effect. A message is pending from when it is
// sent until the reply to a later request on its connection. Pending messages on different nodes
// apply in any order.
type Ordering = races.Ordering

// A Race is what a finding has to do with the order of messages.
type Race = verdict.Race

// A Message is an update, a bundle or a packet-out of a recording, or a line of a change file.
type Message = verdict.Message

// Possible holds the distinct states that a network may have been in at one moment.
type Possible = races.Possible
