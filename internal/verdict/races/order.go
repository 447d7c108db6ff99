package races

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/big"
	"strconv"
	"strings"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/ordering"
)

// noOrder is the order in which no pending message has applied.
const noOrder = "none"

// numberOf returns what an order calls a message.
func numberOf(m *ordering.Message) uint64 {
	if m.Line != 0 {
		return uint64(m.Line)
	}
	return m.Event
}

func formatOrder(messages []*ordering.Message) string {
	if len(messages) == 0 {
		return noOrder
	}
	words := make([]string, len(messages))
	for i, m := range messages {
		words[i] = strconv.FormatUint(numberOf(m), 10)
	}
	return strings.Join(words, ",")
}

// parseOrder returns those of some messages that an order lists. what is what they all are.
func parseOrder(order string, messages []*ordering.Message, what string) (chosen []*ordering.Message, err error) {
	if strings.EqualFold(strings.TrimSpace(order), noOrder) {
		return nil, nil
	}
	for _, word := range strings.FieldsFunc(order, func(r rune) bool { return r == ',' || r == ' ' }) {
		from, to, isRange := strings.Cut(strings.ReplaceAll(word, "@", ""), "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.ParseUint(from, 10, 64)
		last, err2 := strconv.ParseUint(to, 10, 64)
		if errors.Join(err1, err2) != nil {
			return nil, fmt.Errorf("%q is no order: list numbers, as in 12,15 or 12-15, or write %s", order, noOrder)
		}
		before := len(chosen)
		for _, m := range messages {
			if n := numberOf(m); first <= n && n <= last {
				chosen = append(chosen, m)
			}
		}
		if len(chosen) == before {
			return nil, fmt.Errorf("%s is not among %s: %s", word, what, verdict.Brief(strings.Split(formatOrder(messages), ",")))
		}
	}
	return chosen, nil
}

// pendingAt returns a player that stands at a moment, and the messages that are pending then.
func pendingAt(ctx context.Context, source *playback.Recording, at playback.Moment, o Ordering) (*playback.Player, *ordering.Queue, error) {
	if o.Settle < 0 {
		return nil, nil, errors.New("the time to settle cannot be negative")
	}
	until, err := source.Resolve(at)
	if err != nil {
		return nil, nil, err
	}
	player := source.Begin()
	if settled := until.Time.Add(-o.settle()); !settled.Before(source.Start) {
		if player, err = source.Seek(ctx, playback.Moment{Time: settled}); err != nil {
			return nil, nil, err
		}
	}
	facts := facts.New(player.Network)
	tracker := &ordering.Tracker{Queue: newQueue(facts, o.Reorder), Settle: o.settle()}
	for step, err := range player.Steps(ctx, until) {
		if err != nil {
			return nil, nil, err
		}
		tracker.Take(step)
	}
	tracker.Expire(until.Time)
	return player, tracker.Queue, nil
}

// InOrder returns a state that was possible at a moment. The order lists the events, of those
// pending then, that have applied, as in "12,15" or "none". What must come before them has too.
func InOrder(ctx context.Context, recording *playback.Recording, at playback.Moment, order string, o Ordering) (*playback.State, error) {
	source := recording
	player, queue, err := pendingAt(ctx, source, at, o)
	if err != nil {
		return nil, err
	}
	pending := queue.Pending()
	chosen, err := parseOrder(order, pending, "the events pending at "+formatMoment(player.Moment(), false))
	if err != nil {
		return nil, err
	}
	ordering.Rewind(player.Network, pending, chosen, queue.Before)
	return source.StateOf(player.Network, player.Moment()), nil
}

// Possible holds the distinct states that a network may have been in at one moment.
type Possible struct {
	// Pending holds the messages that may or may not have applied.
	Pending []verdict.Message
	// Count is the number of states. With AtLeast, a node had too many to count, and there are more.
	Count   *big.Int
	AtLeast bool

	states *ordering.States
}

// PossibleAt returns the states that were possible at a moment.
func PossibleAt(ctx context.Context, recording *playback.Recording, at playback.Moment, o Ordering) (*Possible, error) {
	_, queue, err := pendingAt(ctx, recording, at, o)
	if err != nil {
		return nil, err
	}
	states := queue.Distinct()
	return &Possible{publish(queue.Pending()), states.Count(), states.Partial, states}, nil
}

// Orders yields an order for each state, as [InOrder] reads it, with the messages applied in it.
func (p *Possible) Orders() iter.Seq2[string, []verdict.Message] {
	return func(yield func(string, []verdict.Message) bool) {
		for messages := range p.states.All() {
			if !yield(formatOrder(messages), publish(messages)) {
				return
			}
		}
	}
}
