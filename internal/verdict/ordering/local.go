package ordering

import (
	"fmt"
	"hash/maphash"
	"math/big"
	"slices"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// MaxStates is the most states that one node may have for one slice.
const MaxStates = 1 << 12

// A local holds the states that one node can be in.
type local struct {
	node     *model.Node
	place    int // in a World
	messages []*Message
	// states starts with the prefixes of messages, from none to all.
	states []*state
	at     *state
	// partial says that there are more states.
	partial bool
	// shared says that the node's state matters to its neighbours' steps too.
	shared bool

	first bdd.Var // a state's number takes the variables from first, most significant bit first
	width int
}

// A state is a node after a sequence of messages.
type state struct {
	parent  *state
	message *Message // the last
	changes []model.Change
	applied big.Int // a bit for each of the local's messages
	depth   int
	// content is equal for states that forward by the same rules.
	content uint64
	set     bdd.Set
}

func (s *state) child(i int, m *Message, changes []model.Change) *state {
	child := &state{parent: s, message: m, changes: changes, depth: s.depth + 1}
	child.applied.SetBit(&s.applied, i, 1)
	return child
}

// sequence appends the messages that led to s.
func (s *state) sequence(messages []*Message) []*Message {
	if s.parent == nil {
		return messages
	}
	return append(s.parent.sequence(messages), s.message)
}

// sent returns the state in which the messages up to one Seq have applied.
func (l *local) sent(seq int) *state {
	n, _ := slices.BinarySearchFunc(l.messages, seq+1, func(m *Message, seq int) int { return m.Seq - seq })
	return l.states[n]
}

// goTo puts the node into a state, by way of the last one that both descend from.
func (l *local) goTo(s *state) {
	if s == l.at {
		return
	}
	if l.at.depth >= s.depth {
		model.Undo(l.at.changes)
		l.at = l.at.parent
		l.goTo(s)
		return
	}
	l.goTo(s.parent)
	model.Redo(s.changes)
	l.at = s
}

// A shuffler finds the states of a node in orders other than the one that was sent.
type shuffler struct {
	*local
	net   *model.Network
	limit int
	// concerns picks the changes that count for a state's content. If it is nil, the order of a set
	// of messages does not matter, and each set is a state.
	concerns func(model.Change) bool
	// earlier holds the messages that must come before each, and leading those that any must follow.
	earlier []big.Int
	leading big.Int
	seen    map[string][]*state
}

func (f *shuffler) shuffle(before Precedence) {
	f.earlier, f.seen = make([]big.Int, len(f.messages)), map[string][]*state{}
	for j, b := range f.messages {
		for i, a := range f.messages[:j] {
			if before(a, b) {
				f.earlier[j].SetBit(&f.earlier[j], i, 1)
				f.leading.SetBit(&f.leading, i, 1)
			}
		}
	}
	for _, s := range f.states {
		f.admit(s)
	}
	var rest big.Int
	for next := 0; next < len(f.states); next++ {
		s := f.states[next]
		for i, m := range f.messages {
			if s.applied.Bit(i) != 0 || rest.AndNot(&f.earlier[i], &s.applied).Sign() != 0 || next == s.depth && i == next {
				continue
			}
			f.goTo(s)
			changes, _ := m.Apply(f.net) // what is refused in this order changes nothing
			model.Undo(changes)
			if child := s.child(i, m, changes); f.admit(child) {
				if f.partial = len(f.states) >= max(f.limit, 2*len(f.messages)); f.partial {
					return
				}
				f.states = append(f.states, child)
			}
		}
	}
}

// admit reports whether a state is new. It is not if an equal one has applied fewer messages, unless
// others have to wait for those: all that can follow it can follow that one.
func (f *shuffler) admit(s *state) bool {
	key := string(s.applied.Bytes())
	if f.concerns != nil {
		s.weigh(f.concerns)
		var awaited big.Int
		key = fmt.Sprint(s.content, awaited.And(&s.applied, &f.leading))
	}
	var extra big.Int
	if slices.ContainsFunc(f.seen[key], func(old *state) bool { return extra.AndNot(&old.applied, &s.applied).Sign() == 0 }) {
		return false
	}
	f.seen[key] = append(f.seen[key], s)
	return true
}

// weigh sets the state's content from its parent's.
func (s *state) weigh(concerns func(model.Change) bool) {
	if s.parent != nil {
		s.content = s.parent.content
	}
	for _, c := range s.changes {
		if concerns(c) {
			s.content += fingerprint(c.New) - fingerprint(c.Old)
		}
	}
}

var seed = maphash.MakeSeed()

// fingerprint is equal for objects that do the same, wherever they came from.
func fingerprint(object any) uint64 {
	switch o := object.(type) {
	case nil, *flow.Meter:
		return 0
	case *model.Rule:
		sum := maphash.Comparable(seed, [...]uint64{uint64(o.Table), uint64(o.Priority), uint64(o.Program), uint64(len(o.Uncertain))})
		for _, t := range o.Match.Terms {
			sum = maphash.Comparable(seed, [...]uint64{sum, uint64(t.Word), t.Value, t.Mask})
		}
		return sum
	case *model.Route:
		return maphash.String(seed, o.Describe().Text)
	case *model.Group:
		return maphash.String(seed, ofctl.GroupKey(&o.Group))
	case *model.Port:
		return maphash.String(seed, fmt.Sprint(o.Port, o.Dead))
	}
	return maphash.String(seed, fmt.Sprint(object))
}
