package ordering

import (
	"iter"
	"math/big"
	"slices"

	"github.com/med/med/internal/state/model"
)

// States are the distinct states of a whole network while some messages are pending. Messages that
// have no bearing on each other are in different lanes, and any state of one lane goes with any of another.
type States struct {
	lanes [][]*state
	// Partial says that a lane has more states than were found.
	Partial bool
}

// Distinct finds the states of the queue's messages.
func (q *Queue) Distinct() *States {
	found := &States{}
	for _, lane := range q.lanes() {
		s := &Slice{Messages: lane, used: map[indirection]bool{}}
		for _, m := range lane {
			m.defines(func(id uint32) { s.used[indirection{m.Node, id}] = true })
		}
		w := s.Open(q.facts.Network, q.Before)
		w.Close()
		var distinct []*state
		seen := map[uint64]bool{}
		for _, one := range w.locals[0].states {
			if one.weigh(s.concerns); !seen[one.content] {
				seen[one.content], distinct = true, append(distinct, one)
			}
		}
		found.lanes, found.Partial = append(found.lanes, distinct), found.Partial || w.Partial()
	}
	return found
}

func (q *Queue) lanes() [][]*Message {
	updates := slices.DeleteFunc(q.Pending(), func(m *Message) bool { return len(m.Updates)+len(m.Routing) == 0 && m.Port == nil })
	joined, places, firsts := NewPartition(len(updates)), map[int]int{}, map[*model.Node]*Message{}
	ranked := map[*model.Node]bool{}
	for i, m := range updates {
		if places[m.Seq] = i; firsts[m.Node] == nil {
			firsts[m.Node] = m
		} else if first := firsts[m.Node]; q.Before(first, m) || first.Conn != m.Conn {
			ranked[m.Node] = true
		}
	}
	for i, m := range updates {
		if ranked[m.Node] {
			joined.Join(i, places[firsts[m.Node].Seq])
		}
	}
	for seq, needed := range Dependencies(slices.DeleteFunc(slices.Clone(updates), func(m *Message) bool { return ranked[m.Node] })) {
		for _, m := range needed {
			joined.Join(places[seq], places[m.Seq])
		}
	}
	return Groups(joined, updates)
}

// Count returns the number of states.
func (s *States) Count() *big.Int {
	count := big.NewInt(1)
	for _, lane := range s.lanes {
		count.Mul(count, big.NewInt(int64(len(lane))))
	}
	return count
}

// All yields the messages that lead to each state, starting with none.
func (s *States) All() iter.Seq[[]*Message] {
	return func(yield func([]*Message) bool) {
		digits, world := make([]int, len(s.lanes)), make(World, len(s.lanes))
		for carried := false; !carried; {
			for i, digit := range digits {
				world[i] = s.lanes[i][digit]
			}
			if !yield(world.Messages()) {
				return
			}
			carried = true
			for i := 0; carried && i < len(digits); i++ {
				digits[i] = (digits[i] + 1) % len(s.lanes[i])
				carried = digits[i] == 0
			}
		}
	}
}

// Rewind puts a network, in which all the pending messages have applied, into the state where just the
// chosen ones have, in their order. What must come before one of them applies too.
func Rewind(net *model.Network, pending, chosen []*Message, before Precedence) {
	for _, m := range slices.Backward(pending) {
		model.Undo(m.Changes)
	}
	left, shuffled := map[*model.Node][]*Message{}, map[*model.Node]bool{}
	for _, m := range pending {
		left[m.Node] = append(left[m.Node], m)
	}
	for _, next := range chosen {
		node := next.Node
		if !slices.Contains(left[node], next) {
			continue
		}
		left[node] = slices.DeleteFunc(left[node], func(m *Message) bool {
			applies := m == next || m.Seq < next.Seq && before(m, next)
			switch {
			case !applies:
				shuffled[node] = shuffled[node] || m.Seq < next.Seq
			case shuffled[node]:
				_, _ = m.Apply(net) // what is refused in this order changes nothing
			default:
				model.Redo(m.Changes)
			}
			return applies
		})
	}
}
