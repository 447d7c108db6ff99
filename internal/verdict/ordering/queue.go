package ordering

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/packet/classifier"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A Queue holds the pending messages of a network, and the packets whose possible states have not
// been checked since they last changed.
type Queue struct {
	facts *facts.Facts
	// touches returns the matches of the packets that changes can affect.
	touches func([]model.Change) []flow.Match
	reorder bool

	sent []*Message // oldest first; the first is never gone
	// parts holds what updates may affect, and packets what packet-outs send.
	parts, packets classifier.Index[*part]
	channels       map[channel]int                       // how many messages each has
	makers         map[*model.Node]map[uint32][]*Message // of each group or nexthop object
	// loud counts the messages that are not quiet, and loudParts holds theirs.
	loud      int
	loudParts classifier.Index[*part]
	dirty     classifier.Index[*flow.Match]
	tangled   map[*model.Node]bool
	// overtaken is a Seq below which pending messages were sent before something that has surely happened.
	overtaken int
}

// A channel is a connection to a node.
type channel struct {
	node *model.Node
	conn uint32
}

// A part is some packets that a message may affect.
type part struct {
	*Message
	match flow.Match
}

// NewQueue returns an empty Queue. The caller teaches the facts each change.
func NewQueue(facts *facts.Facts, reorder bool, touches func([]model.Change) []flow.Match) *Queue {
	return &Queue{
		facts: facts, touches: touches, reorder: reorder,
		makers: map[*model.Node]map[uint32][]*Message{}, tangled: map[*model.Node]bool{}, channels: map[channel]int{},
	}
}

// Before is the Precedence of the queue's switches.
func (q *Queue) Before(a, b *Message) bool {
	if q.reorder {
		return Reorders(a, b)
	}
	return KeepsOrder(a, b)
}

// Pending returns the messages, oldest first.
func (q *Queue) Pending() []*Message {
	return slices.DeleteFunc(slices.Clone(q.sent), func(m *Message) bool { return m.gone })
}

// Add takes in a message whose changes have just been made.
func (q *Queue) Add(m *Message) {
	q.sent, m.parts, m.revisit, m.gone = append(q.sent, m), nil, nil, false
	q.channels[channel{m.Node, m.Conn}]++
	q.noteTangles(m.Changes)
	if m.quiet = q.isQuiet(m); !m.quiet {
		q.loud++
	}
	for _, c := range m.Changes {
		object := objectOf(c)
		_, metered := object.(*flow.Meter)
		if _, indirect := idOf(object); !indirect && !metered {
			match, _ := matchOf(object)
			q.file(m, match)
		}
	}
	m.defines(func(id uint32) {
		if q.makers[m.Node] == nil {
			q.makers[m.Node] = map[uint32][]*Message{}
		}
		q.makers[m.Node][id] = append(q.makers[m.Node][id], m)
	})
	if m.Packet != nil {
		m.sends = &part{m, m.Packet.match()}
		q.packets.Insert(m.sends.match, m.sends)
		if q.soil(m.sends.match); len(m.Updates) > 0 {
			q.file(m, m.sends.match)
		} else {
			q.loudParts.Insert(m.sends.match, m.sends)
		}
	}
	if q.reorder {
		q.addPotential(m)
	}
	if !m.quiet || q.nearLoud(m) {
		q.Changed(m.Changes)
	}
}

// nearLoud reports whether a quiet message may concern the packets of one that is not.
func (q *Queue) nearLoud(m *Message) bool {
	if q.loud == 0 {
		return false
	}
	q.facts.Learn(m.Changes)
	return len(q.makers) > 0 || slices.ContainsFunc(m.parts, func(p *part) bool {
		return q.loudParts.AnyOverlapping(q.facts.Scope(p.match, nil), nil)
	})
}

// addPotential files what a message might do in another order than the one it was sent in.
func (q *Queue) addPotential(m *Message) {
	for _, update := range m.Updates {
		mod, ok := update.(*flow.FlowMod)
		if !ok || m.quiet {
			continue
		}
		q.file(m, mod.Match)
		q.soil(mod.Match)
		if len(m.Changes) == 0 && len(mod.Actions) > 0 { // it modified nothing, so its actions are news
			changes, _ := m.Node.Apply(&flow.FlowMod{Rule: mod.Rule}, m.Origin)
			q.facts.Learn(changes)
			model.Undo(changes)
		}
	}
}

func (p *Packet) match() (m flow.Match) {
	for word, value := range p.Header[:flow.TunnelWord] {
		m.Terms = append(m.Terms, flow.Term{Word: word, Value: value, Mask: ^uint64(0)})
	}
	return m
}

func (q *Queue) file(m *Message, match flow.Match) {
	if last := len(m.parts) - 1; last < 0 || !m.parts[last].match.Equal(match) {
		p := &part{m, match}
		m.parts = append(m.parts, p)
		if q.parts.Insert(match, p); !m.quiet {
			q.loudParts.Insert(match, p)
		}
	}
}

// Changed takes in changes that have just been made, so that the packets they touch are checked again.
func (q *Queue) Changed(changes []model.Change) {
	if q.loud > 0 {
		q.soil(q.touches(changes)...)
	}
}

func (q *Queue) soil(matches ...flow.Match) {
	for _, match := range matches {
		known := false
		for range q.dirty.Exactly(match) {
			known = true
		}
		if !known {
			q.dirty.Insert(match, &match)
		}
	}
}

// Revisit asks for a slice to be checked again whenever one of its messages has applied.
func (s *Slice) Revisit() {
	for _, m := range s.Messages {
		if !slices.ContainsFunc(m.revisit, s.Scope.Equal) {
			m.revisit = append(m.revisit, s.Scope)
		}
	}
}

// Complete takes out messages that are known to have applied by a time.
func (q *Queue) Complete(messages []*Message, at time.Time) {
	for _, m := range messages {
		if m.gone, m.Done = true, at; !m.quiet {
			q.loud--
		}
		own := channel{m.Node, m.Conn}
		if q.channels[own]--; q.channels[own] == 0 {
			delete(q.channels, own)
		}
		if m.sends != nil {
			q.packets.Remove(m.sends.match, m.sends)
			q.loudParts.Remove(m.sends.match, m.sends)
		}
		if len(m.Changes) > 0 {
			q.overtaken = max(q.overtaken, m.Seq)
		}
		for _, p := range m.parts {
			if q.parts.Remove(p.match, p); !m.quiet {
				q.loudParts.Remove(p.match, p)
			}
		}
		m.defines(func(id uint32) {
			makers := q.makers[m.Node]
			if makers[id] == nil { // the message has named it twice
				return
			}
			if makers[id] = slices.DeleteFunc(makers[id], func(other *Message) bool { return other == m }); len(makers[id]) == 0 {
				delete(makers, id)
			}
			if len(makers) == 0 {
				delete(q.makers, m.Node)
			}
		})
		q.soil(m.revisit...)
		m.parts, m.sends, m.revisit = nil, nil, nil
	}
	q.sent = trim(q.sent)
	if q.loud == 0 {
		q.dirty = classifier.Index[*flow.Match]{}
	}
}

// trim drops the leading messages that are gone.
func trim(messages []*Message) []*Message {
	for len(messages) > 0 && messages[0].gone {
		messages[0], messages = nil, messages[1:]
	}
	return messages
}

// due reports whether a state that is not checked yet ends with some messages or changes.
func (q *Queue) due(messages []*Message, changes []model.Change) bool {
	if q.dirty.Len() == 0 {
		return false
	}
	unchecked := func(match flow.Match) bool { return q.dirty.AnyOverlapping(q.facts.Scope(match, nil), nil) }
	return slices.ContainsFunc(q.touches(changes), unchecked) || slices.ContainsFunc(messages, func(m *Message) bool {
		indirect := false
		m.defines(func(uint32) { indirect = true })
		return indirect || m.sends != nil && unchecked(m.sends.match) || slices.ContainsFunc(m.parts, func(p *part) bool { return unchecked(p.match) })
	})
}

// TakeUnchecked returns the scopes of the packets to check, none within another, and forgets them.
func (q *Queue) TakeUnchecked() (scopes []flow.Match) {
	var all []flow.Match
	if !q.hasOneOrder() {
		for match := range q.dirty.All() {
			all = append(all, q.facts.Scope(*match, nil))
		}
	}
	q.dirty = classifier.Index[*flow.Match]{}
	return Widest(all)
}

// hasOneOrder reports whether the pending messages can only lead through the states that were recorded.
func (q *Queue) hasOneOrder() bool {
	return len(q.channels) == 1 && !q.reorder && q.packets.Len() == 0 && q.sent[0].Seq >= q.overtaken
}

// Widest returns those of some scopes that no other covers. It reorders them.
func Widest(scopes []flow.Match) (widest []flow.Match) {
	fixed := func(m flow.Match) (n int) {
		for _, t := range m.Terms {
			n += bits.OnesCount64(t.Mask)
		}
		return n
	}
	slices.SortStableFunc(scopes, func(a, b flow.Match) int { return cmp.Compare(fixed(a), fixed(b)) })
	var kept classifier.Index[*flow.Match]
	for _, scope := range scopes {
		if !kept.AnyOverlapping(scope, func(wider *flow.Match) bool { return wider.Covers(scope) }) {
			kept.Insert(scope, &scope)
			widest = append(widest, scope)
		}
	}
	return widest
}
