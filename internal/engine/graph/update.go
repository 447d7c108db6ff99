package graph

import (
	"cmp"
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/engine/table"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// ruleChanges has the matches of the changed rules of one table.
type ruleChanges struct {
	node    *model.Node
	table   uint8
	matches []flow.Match
}

// Update takes in changes that were made to the network, or undone, and reports whether any step now
// treats some packets differently. The facts must have learnt of them.
func (l *Live) Update(changes []model.Change) bool {
	l.takeEngine()
	for _, s := range l.changed {
		s.edgesBefore = nil
	}
	l.revision++
	l.past, l.changed, l.rules = false, l.changed[:0], l.rules[:0]
	for _, node := range l.meetNodes() {
		v := l.entries[node.Index]
		l.attach(v, l.stepArena.CopyOf(&keptStep{at: v, covered: l.domain}))
		l.expire(v.step, bdd.Full)
	}
	var node *model.Node
	var settings, others map[*model.Node]bool
	for _, change := range changes {
		if change.Node != node {
			node = change.Node
			l.checkFacts(node)
		}
		l.expireTunnels(change)
		switch l.expireReaders(change) {
		case itsNeighbours:
			pool.Put(&others, node, true)
			fallthrough
		case itsNode:
			if !settings[node] {
				pool.Put(&settings, node, true)
				l.expireAll(l.nodes[node.Index].steps)
			}
		}
	}
	if len(others) > 0 || l.marksRead != l.MarksRead {
		l.marksRead = l.MarksRead
		l.expireAll(l.curious)
	}
	for _, changed := range l.rules {
		l.lookups.Revise(changed.node, changed.table, changed.matches, l.expirePartition)
	}
	for i := 0; i < len(l.stale); i++ {
		l.retake(l.stale[i])
	}
	l.stale = l.stale[:0]
	return len(l.changed) > 0
}

// An extent is how far a change may matter beyond the steps that are known to have read it.
type extent uint8

const (
	itsReaders extent = iota
	itsNode
	itsNeighbours // its node, and the steps that have read other nodes than their own
)

// expireReaders marks the steps that are known to have read what changed.
func (l *Live) expireReaders(change model.Change) extent {
	node := change.Node
	switch object := cmp.Or(change.New, change.Old).(type) {
	case *model.Rule:
		if old, replaced := change.Old.(*model.Rule); !replaced || change.New == nil || old.Program != object.Program || old.Uncertain != object.Uncertain {
			l.noteRule(node, object)
		}
	case *model.Route:
		if object.Type == routing.Local {
			return itsNeighbours // their next hops may be this address
		}
		if object.Table == routing.TableLocal || object.From.IsValid() {
			return itsNode // it gives addresses their type, or hides a route from other sources
		}
		for _, s := range l.nodes[node.Index].steps {
			if s.reads.AllRoutes {
				l.expire(s, bdd.Full)
			}
			for _, key := range s.reads.Routes {
				l.expire(s, key.Meeting(l.Sets, object.Match.Terms))
			}
		}
	case *model.Group:
		for _, s := range l.nodes[node.Index].steps {
			if s.reads.Groups {
				l.expire(s, bdd.Full)
			}
		}
	case *model.Port:
		old, _ := change.Old.(*model.Port)
		l.expirePort(node, object.Number)
		if node.Router != nil || facts.IsTunnel(object) || facts.IsTunnel(old) {
			return itsNeighbours
		}
	case *model.Wire:
		if l.expirePort(node, object.Port); node.Router != nil {
			return itsNeighbours
		}
	case *model.Host:
		l.expireHost(object)
	case *routing.Neighbour, *routing.Nexthop, *model.Policy:
		return itsNode
	case *model.Status:
		l.restart(node)
		return itsNeighbours
	case *flow.Meter:
	default:
		return itsNeighbours
	}
	return itsReaders
}

// expireTunnels marks the steps whose own packets may now take another way through the underlay.
func (l *Live) expireTunnels(change model.Change) {
	route, isRoute := cmp.Or(change.New, change.Old).(*model.Route)
	ofSwitch := change.Node != nil && change.Node.Switch != nil
	for _, s := range l.tunnelling {
		if isRoute && slices.ContainsFunc(s.reads.Underlay, route.Dst.Contains) || !isRoute && (!ofSwitch || s.reads.UnderlaySwitches) {
			l.expire(s, bdd.Full)
		}
	}
}

func (l *Live) noteRule(node *model.Node, rule *model.Rule) {
	i := len(l.rules) - 1
	for i >= 0 && (l.rules[i].node != node || l.rules[i].table != rule.Table) {
		i--
	}
	if i < 0 {
		i = len(l.rules)
		l.rules = slices.Grow(l.rules, 1)[:i+1]
		l.rules[i] = ruleChanges{node, rule.Table, l.rules[i].matches[:0]}
	}
	l.rules[i].matches = append(l.rules[i].matches, rule.Match)
}

func (l *Live) expirePartition(p *table.Partition, packets bdd.Set, gone bool) {
	for _, s := range l.readers[p] {
		if l.expire(s, packets); gone {
			s.partitions = slices.DeleteFunc(s.partitions, func(other *table.Partition) bool { return other == p })
		}
	}
	if gone {
		delete(l.readers, p)
	}
}

// expirePort marks the steps that send packets to a port, or take them from it.
func (l *Live) expirePort(node *model.Node, port uint32) {
	for _, s := range l.nodes[node.Index].steps {
		if i := slices.IndexFunc(s.vertices, func(v *Vertex) bool { return v.Port == port && !v.Resume.Active }); i >= 0 {
			l.expire(l.unshare(s.vertices[i]), bdd.Full)
		}
		if _, read := slices.BinarySearch(s.reads.Ports, port); read || s.reads.AllPorts {
			l.expire(s, bdd.Full)
		}
	}
}

// expireHost marks the steps that may deliver packets for a host that has come or gone.
func (l *Live) expireHost(host *model.Host) {
	l.expirePort(host.At.Node, host.At.Port)
	addresses := []flow.Match{facts.HostMatch(host, facts.ByIP, true), facts.HostMatch(host, facts.ByMAC, true)}
	addresses = slices.DeleteFunc(addresses, func(m flow.Match) bool { return len(m.Terms) == 0 })
	for i, m := range addresses {
		addresses[i] = l.Facts.Scope(m, nil)
	}
	packets := symbolic.SetOf(l.Sets, addresses...)
	for i, node := range l.nodes {
		for _, s := range node.steps {
			if l.Network.Nodes[i].Router != nil {
				l.expire(s, bdd.Full) // it may be the next hop of any packet
			} else if !s.at.gathers && (len(s.reads.Ports) > 0 || s.reads.AllPorts) {
				l.expire(s, packets)
			}
		}
	}
}

// checkFacts marks the steps of a node that rest on facts which have grown.
func (l *Live) checkFacts(node *model.Node) {
	kept, known := l.nodes[node.Index], l.Of(node)
	if revision := known.Revision(); revision != kept.facts {
		kept.facts = revision
		l.restart(node)
	}
	if len(known.Ports) != kept.ports {
		kept.ports = len(known.Ports)
		for _, s := range kept.steps {
			if s.reads.AllPorts {
				l.expire(s, bdd.Full)
			}
		}
	}
}

// restart is for a change after which packets may take quite other steps through a node. Those within
// its pipeline are emptied, and taken again only if packets come by.
func (l *Live) restart(node *model.Node) {
	steps := l.nodes[node.Index].steps
	emptied := false
	for _, s := range steps {
		if s.at.Resume.Active && s.covered != bdd.Empty {
			l.remember(s)
			s.edges, s.ties, s.covered, s.at.seen, s.at.after, emptied = nil, nil, bdd.Empty, bdd.Empty, nil, true
		}
	}
	for _, s := range steps {
		if l.expire(s, bdd.Full); emptied && !s.at.Resume.Active && !s.at.gathers {
			s.restarted = l.revision
			l.noteChanged(s, s.covered)
		}
	}
}

func (l *Live) expireAll(steps []*keptStep) {
	for _, s := range steps {
		l.expire(s, bdd.Full)
	}
}

// expire marks a step to be taken again for some packets.
func (l *Live) expire(s *keptStep, packets bdd.Set) {
	if packets == bdd.Empty {
		return
	}
	if s.stale == bdd.Empty {
		l.stale = append(l.stale, s)
	}
	s.stale = l.Sets.Or(s.stale, packets)
}

// retake takes a step again for its stale packets.
func (l *Live) retake(s *keptStep) {
	packets := l.Sets.And(s.stale, s.covered)
	if s.stale = bdd.Empty; packets == bdd.Empty {
		return
	}
	if s.shared && !l.ordinary(s.at) {
		l.unshareAll(s, packets)
	}
	l.remember(s)
	edges, ties := s.edges, s.ties
	changed := l.revise(s, packets)
	if s.shared && l.ReadInPort {
		s.edges, s.ties = edges, ties
		l.unshareAll(s, packets)
		changed = l.revise(s, packets)
	}
	l.noteChanged(s, changed)
}

// remember keeps the edges that a step had before this update.
func (l *Live) remember(s *keptStep) {
	if s.revised != l.revision {
		s.revised, s.edgesBefore, s.changed = l.revision, s.edges, bdd.Empty
	}
}

func (l *Live) noteChanged(s *keptStep, packets bdd.Set) {
	if l.remember(s); packets == bdd.Empty {
		return
	}
	if s.changed == bdd.Empty {
		l.changed = append(l.changed, s)
	}
	s.changed = l.Sets.Or(s.changed, packets)
}

// unshareAll gives each vertex of a shared step its own, to be taken again for some packets.
func (l *Live) unshareAll(s *keptStep, packets bdd.Set) {
	for _, v := range slices.Clone(s.vertices) {
		if v != s.at {
			l.expire(l.unshare(v), packets)
		}
	}
	l.unshare(s.at)
}

// unshare gives a vertex a step of its own, with all that it had, and returns that.
func (l *Live) unshare(v *Vertex) *keptStep {
	s := v.step
	if !s.shared {
		return s
	}
	if len(s.vertices) == 1 {
		delete(l.shared, v.sharingKey())
		s.shared = false
		return s
	}
	s.vertices = slices.DeleteFunc(s.vertices, func(other *Vertex) bool { return other == v })
	s.at = s.vertices[0]
	own := l.stepArena.CopyOf(&keptStep{at: v, edges: slices.Clone(s.edges), ties: s.ties, covered: s.covered, inline: s.inline})
	l.attach(v, own)
	l.addReads(own, &s.reads, s.partitions)
	for _, edge := range own.edges {
		if edge.To != nil {
			edge.To.addCaller(own)
		}
	}
	if l.expire(own, s.stale); s.revised == l.revision {
		own.revised, own.edgesBefore = s.revised, s.edgesBefore
		l.noteChanged(own, s.changed)
	}
	return own
}
