package ordering

import (
	"slices"
)

// Bounds on the rounds that a search may try, which make its result the same on every machine.
const (
	maxTriesForOrder = 1 << 20 // to find any safe order for one group of messages
	maxTriesForFewer = 1 << 17 // to find fewer rounds, for all groups together
)

// A Conflict is messages for which no safe order was found.
type Conflict struct {
	// Applied can apply safely, in this order. Then each of Blocked would do harm.
	Applied, Blocked []*Message
	// Left holds all that are not applied.
	Left []*Message
	// Proven says that there is no safe order. Otherwise the search was cut short.
	Proven bool
}

// Schedule divides messages, whose Seq is their index, into few rounds in which every order meets the
// constraints. Messages that Depend on each other keep their order. It gives up once stop says so.
func Schedule(messages []*Message, constraints []*Constraint, reorder bool, stop func() bool) ([][]*Message, *Conflict) {
	s := &scheduler{
		rounds: make(placing, len(messages)), needs: Dependencies(messages),
		bound: make([][]*Constraint, len(messages)), reorder: reorder, stop: stop,
	}
	for _, c := range constraints {
		for _, m := range c.worlds.Messages {
			s.bound[m.Seq] = append(s.bound[m.Seq], c)
		}
	}
	groups := s.groups(messages, constraints)
	for _, group := range groups {
		if conflict := s.place(group); conflict != nil {
			return nil, conflict
		}
	}
	// Only the longest group decides the number of rounds.
	s.tries = maxTriesForFewer
	for shorter := len(groups) > 0; shorter; {
		shorter = s.shorten(slices.MaxFunc(groups, func(a, b []*Message) int { return s.length(a) - s.length(b) }))
	}
	rounds := make([][]*Message, s.length(messages))
	for _, m := range messages {
		rounds[s.rounds[m.Seq]-1] = append(rounds[s.rounds[m.Seq]-1], m)
	}
	return rounds, nil
}

type scheduler struct {
	rounds  placing
	needs   map[int][]*Message
	bound   [][]*Constraint
	reorder bool
	stop    func() bool
	tries   int
}

// groups divides the messages into those that can be placed without regard to each other.
func (s *scheduler) groups(messages []*Message, constraints []*Constraint) (groups [][]*Message) {
	joined := NewPartition(len(messages))
	for seq, needed := range s.needs {
		for _, m := range needed {
			joined.Join(seq, m.Seq)
		}
	}
	for _, c := range constraints {
		for _, m := range c.worlds.Messages {
			joined.Join(c.worlds.Messages[0].Seq, m.Seq)
		}
	}
	return Groups(joined, messages)
}

func (s *scheduler) length(group []*Message) (rounds int) {
	for _, m := range group {
		rounds = max(rounds, s.rounds[m.Seq])
	}
	return rounds
}

func (s *scheduler) unplaced(group []*Message) []*Message {
	return slices.DeleteFunc(slices.Clone(group), func(m *Message) bool { return s.rounds[m.Seq] != 0 })
}

func (s *scheduler) clear(group []*Message) {
	for _, m := range group {
		s.rounds[m.Seq] = 0
	}
}

func (s *scheduler) ready(m *Message, round int) bool {
	return !slices.ContainsFunc(s.needs[m.Seq], func(needed *Message) bool {
		return s.rounds[needed.Seq] == 0 || s.rounds[needed.Seq] == round && s.reorder && m.Node.Switch != nil
	})
}

// try puts a message into the last round, if that is safe.
func (s *scheduler) try(m *Message, round int) bool {
	if s.tries--; !s.ready(m, round) {
		return false
	}
	s.rounds[m.Seq] = round
	if slices.ContainsFunc(s.bound[m.Seq], func(c *Constraint) bool { return !c.allows(s.rounds, round, s.reorder) }) {
		s.rounds[m.Seq] = 0
	}
	return s.rounds[m.Seq] != 0
}

func (s *scheduler) spent() bool { return s.tries <= 0 || s.stop() }

// place gives each message of a group a round. Most groups take as many as they can in each round.
// If that ends in a corner, it searches for any safe order.
func (s *scheduler) place(group []*Message) *Conflict {
	left := slices.Clone(group)
	for round, before := 1, 0; len(left) != before && !s.stop(); round++ {
		before = len(left)
		left = slices.DeleteFunc(left, func(m *Message) bool { return s.try(m, round) })
	}
	if len(left) == 0 {
		return nil
	}
	s.tries = maxTriesForOrder
	corner := slices.Clone(s.rounds)
	for _, c := range s.blocking(left) {
		if s.hopeless(c) {
			s.rounds = corner
			return s.conflict(group, c.worlds.Messages, true)
		}
	}
	s.clear(group)
	if !s.sequence(group, 1, map[string]bool{}) {
		partial := slices.ContainsFunc(s.blocking(group), func(c *Constraint) bool { return c.worlds.Partial() })
		s.rounds = corner
		return s.conflict(group, group, !s.spent() && !partial)
	}
	order := slices.SortedFunc(slices.Values(group), func(a, b *Message) int { return s.rounds[a.Seq] - s.rounds[b.Seq] })
	single := slices.Clone(s.rounds)
	s.clear(group)
	round := 1
	for _, m := range order {
		if !s.try(m, round) {
			if round++; !s.try(m, round) {
				s.rounds = single
				break
			}
		}
	}
	return nil
}

func (s *scheduler) blocking(messages []*Message) (constraints []*Constraint) {
	seen := map[*Constraint]bool{}
	for _, m := range messages {
		for _, c := range s.bound[m.Seq] {
			if !seen[c] {
				seen[c], constraints = true, append(constraints, c)
			}
		}
	}
	return constraints
}

// hopeless reports whether no order meets even one constraint alone.
func (s *scheduler) hopeless(c *Constraint) bool {
	alone := *s
	alone.rounds, alone.needs, alone.bound = make(placing, len(s.rounds)), nil, make([][]*Constraint, len(s.bound))
	for _, m := range c.worlds.Messages {
		alone.bound[m.Seq] = []*Constraint{c}
	}
	found := alone.sequence(c.worlds.Messages, 1, map[string]bool{})
	s.tries = alone.tries
	return !found && !s.spent() && !c.worlds.Partial()
}

// conflict describes the corner that a group's rounds end in, for those of its messages that matter.
func (s *scheduler) conflict(group, matter []*Message, proven bool) *Conflict {
	conflict := &Conflict{Left: s.unplaced(matter), Proven: proven}
	conflict.Applied = slices.DeleteFunc(slices.Clone(group), func(m *Message) bool { return s.rounds[m.Seq] == 0 })
	slices.SortStableFunc(conflict.Applied, func(a, b *Message) int { return s.rounds[a.Seq] - s.rounds[b.Seq] })
	conflict.Blocked = slices.DeleteFunc(slices.Clone(conflict.Left), func(m *Message) bool { return !s.ready(m, -1) })
	return conflict
}

func (s *scheduler) key(group []*Message) string {
	key := make([]byte, len(group)/8+1)
	for i, m := range group {
		if s.rounds[m.Seq] != 0 {
			key[i/8] |= 1 << (i % 8)
		}
	}
	return string(key)
}

// sequence places a group's other messages one in a round, or leaves them as they are.
func (s *scheduler) sequence(group []*Message, round int, dead map[string]bool) bool {
	if round > len(group) {
		return true
	}
	key := s.key(group)
	for _, m := range group {
		if dead[key] || s.spent() {
			break
		}
		if s.rounds[m.Seq] == 0 && s.try(m, round) {
			if s.sequence(group, round+1, dead) {
				return true
			}
			s.rounds[m.Seq] = 0
		}
	}
	dead[key] = true
	return false
}

// shorten looks for a placing of a group with fewer rounds. Two are the fewest that it could have
// missed, since a group that is safe in one round is placed so at once.
func (s *scheduler) shorten(group []*Message) bool {
	length := s.length(group)
	if length <= 2 {
		return false
	}
	kept := slices.Clone(s.rounds)
	s.clear(group)
	if s.fill(group, group, 1, length-1, map[string]int{}) {
		return true
	}
	s.rounds = kept
	return false
}

// fill tries each safe choice among open for a round, the larger first, and then the rounds up to
// last. dead holds the earliest round from which a set of placed messages has led nowhere.
func (s *scheduler) fill(group, open []*Message, round, last int, dead map[string]int) bool {
	if s.spent() {
		return false
	}
	if len(open) > 0 {
		m := open[0]
		if s.try(m, round) {
			if s.fill(group, open[1:], round, last, dead) {
				return true
			}
			s.rounds[m.Seq] = 0
		}
		return round < last && s.fill(group, open[1:], round, last, dead)
	}
	left, key := s.unplaced(group), s.key(group)
	if len(left) == 0 {
		return true
	}
	if earliest, ok := dead[key]; ok && earliest <= round || s.length(group) < round {
		return false
	}
	dead[key] = round
	return s.fill(group, left, round+1, last, dead)
}
