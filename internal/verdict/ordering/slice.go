package ordering

import (
	"cmp"
	"math/bits"
	"reflect"
	"slices"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A Slice is some packets, with the pending messages that can affect them.
type Slice struct {
	Scope    flow.Match
	Messages []*Message // oldest first
	// PacketOut, if not nil, sends the one packet in question. It is not among Messages, unless it
	// is also a flow-mod that releases a buffered packet.
	PacketOut *Message

	// overtaken says that something later than the first message has surely happened, so that the
	// states that the messages lead through are not the recorded ones.
	overtaken bool
	// used holds the groups and nexthop objects that the packets may come to.
	used map[indirection]bool
}

type indirection struct {
	node *model.Node
	id   uint32
}

// Select returns the slice of a scope, which must fix only bits that no node rewrites.
func (q *Queue) Select(scope flow.Match, packetOut *Message) *Slice {
	s := &Slice{Scope: scope, PacketOut: packetOut}
	for _, p := range q.parts.Overlapping(scope) {
		s.Messages = append(s.Messages, p.Message)
	}
	s.sort()
	for node, makers := range q.makers {
		s.addMakers(node, makers)
	}
	s.sort()
	s.overtaken = len(s.Messages) > 0 && s.Messages[0].Seq < q.overtaken
	return s
}

func bySeq(a, b *Message) int { return cmp.Compare(a.Seq, b.Seq) }

func (s *Slice) sort() {
	slices.SortFunc(s.Messages, bySeq)
	s.Messages = slices.Compact(s.Messages)
}

// addMakers adds the messages that change a group or nexthop object which the packets may come to.
func (s *Slice) addMakers(node *model.Node, makers map[uint32][]*Message) {
	if s.used == nil {
		s.used = map[indirection]bool{}
	}
	var use func(id uint32)
	use = func(id uint32) {
		if s.used[indirection{node, id}] {
			return
		}
		s.used[indirection{node, id}] = true
		if node.Switch != nil && node.Switch.Groups[id] != nil {
			referred(node.Switch.Groups[id], use)
		} else if node.Router != nil && node.Router.Nexthops[id] != nil {
			referred(node.Router.Nexthops[id], use)
		}
		for _, m := range makers[id] {
			s.Messages = append(s.Messages, m)
			m.refers(use)
		}
	}
	for _, m := range append(slices.Clip(s.Messages), s.PacketOut) {
		if m != nil && m.Node == node {
			m.refers(use)
		}
	}
	if node.Router != nil {
		for _, table := range node.Router.Tables {
			for _, route := range table.Overlapping(s.Scope) {
				referred(route, use)
			}
		}
		return
	}
	for _, table := range &node.Switch.Tables {
		if table != nil {
			for _, rule := range table.Rules.Overlapping(s.Scope) {
				referred(rule, use)
			}
		}
	}
}

// concerns reports whether a change can matter to the slice's packets.
func (s *Slice) concerns(c model.Change) bool {
	object := objectOf(c)
	if id, ok := idOf(object); ok {
		return s.used[indirection{c.Node, id}]
	}
	_, metered := object.(*flow.Meter)
	match, _ := matchOf(object)
	return !metered && flow.Match{Terms: match.Terms}.Overlaps(s.Scope)
}

// ordered reports whether the messages can apply in no other order than they were sent in.
func ordered(messages []*Message, before Precedence) bool {
	for i := 1; i < len(messages); i++ {
		if a, b := messages[i-1], messages[i]; a.Node != b.Node || !before(a, b) {
			return false
		}
	}
	return true
}

// A Cutter cuts scopes into slices.
type Cutter struct {
	*Queue
	// Every asks also for the slices that have no order but the one they were sent in.
	Every bool
	// WholeMAC keeps packets together that differ only in their destination MAC address.
	WholeMAC bool
}

// Cut returns slices that hold all those packets of some scopes which an order could harm.
func (c Cutter) Cut(scopes []flow.Match) (cuts []*Slice) {
	for _, scope := range scopes {
		var narrower []flow.Match
		for _, p := range c.parts.Overlapping(scope) {
			if p.Packet == nil {
				narrower = append(narrower, c.facts.Scope(p.match, nil))
			}
		}
		cuts = c.cut(cuts, scope, narrower)
	}
	return cuts
}

// cut halves a scope until few messages concern only a part of it, as a node's states multiply
// with those.
func (c Cutter) cut(cuts []*Slice, scope flow.Match, narrower []flow.Match) []*Slice {
	const few = 4
	narrower = slices.DeleteFunc(narrower, func(m flow.Match) bool { return !m.Overlaps(scope) || m.Covers(scope) })
	if word, bit := c.commonBit(scope, narrower); len(narrower) > few && bit != 0 {
		cuts = c.cut(cuts, scope.Fixing(word, bit, 0), slices.Clone(narrower))
		return c.cut(cuts, scope.Fixing(word, bit, bit), narrower)
	}
	whole := c.Select(scope, nil)
	if !c.races(whole) {
		return cuts
	}
	parts := c.facts.Slices(scope)
	if len(parts) == 1 {
		return append(cuts, whole)
	}
	for _, part := range parts {
		if s := c.Select(part, nil); c.races(s) {
			cuts = append(cuts, s)
		}
	}
	return cuts
}

func (c Cutter) races(s *Slice) bool {
	return len(s.Messages) > 1 && (c.Every || s.overtaken || !ordered(s.Messages, c.Before)) &&
		slices.ContainsFunc(s.Messages, func(m *Message) bool { return !m.quiet })
}

// commonBit returns the first bit that a scope leaves open and most of some matches test, if any.
func (c Cutter) commonBit(scope flow.Match, matches []flow.Match) (word int, bit uint64) {
	var tested [flow.TunnelWord]uint64
	for _, m := range matches {
		for _, t := range m.Terms {
			tested[t.Word] |= t.Mask
		}
	}
	if c.WholeMAC {
		tested[flow.EthDst.Span().Start/64] = 0
	}
	for word, open := range tested {
		for open &^= scope.Term(word).Mask; open != 0; open &^= bit {
			bit = 1 << (bits.Len64(open) - 1)
			testers := 0
			for _, m := range matches {
				if m.Term(word).Mask&bit != 0 {
					testers++
				}
			}
			if 2*testers > len(matches) {
				return word, bit
			}
		}
	}
	return 0, 0
}

// PacketOuts returns a slice for each packet-out within some scopes that an update may overtake. Of
// those that repeat one another with no such update between them, it returns only the first.
func (q *Queue) PacketOuts(scopes []flow.Match) (cuts []*Slice) {
	if q.parts.Len()+len(q.makers) == 0 {
		return nil
	}
	var outs []*Message
	for _, scope := range scopes {
		if len(q.makers) > 0 || q.parts.AnyOverlapping(scope, nil) {
			for _, p := range q.packets.Overlapping(scope) {
				outs = append(outs, p.Message)
			}
		}
	}
	slices.SortFunc(outs, bySeq)
	type sending struct {
		channel
		port   uint32
		header flow.Header
	}
	latest := map[sending]*Slice{}
	for _, m := range slices.Compact(outs) {
		key := sending{channel{m.Node, m.Conn}, m.Packet.InPort, m.Packet.Header}
		if s := latest[key]; s != nil && s.isRepeatedBy(m) {
			continue
		}
		s := q.Select(q.facts.Scope(m.sends.match, nil), m)
		if latest[key] = s; len(s.Messages) > 0 {
			cuts = append(cuts, s)
		}
	}
	return cuts
}

// isRepeatedBy reports whether a later message, which sends the same packet, meets the same orders.
func (s *Slice) isRepeatedBy(m *Message) bool {
	first := s.PacketOut
	return first.Epoch == m.Epoch && reflect.DeepEqual(first.Packet.Actions, m.Packet.Actions) &&
		!slices.ContainsFunc(s.Messages, func(other *Message) bool { return first.Seq <= other.Seq && other.Seq <= m.Seq })
}
