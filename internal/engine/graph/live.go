package graph

import (
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/engine/table"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A Live graph follows its network through changes. It knows what each step has read, and takes again
// only those that read what changed, for only the packets that this concerns. It also keeps what they
// gave before, so the network can be examined both before and after an update.
//
// It holds the ways of all packets of its domain from every entry, as long as each Update is followed
// by ShowChanges or by Show of the Affected packets.
type Live struct {
	*Graph
	domain  bdd.Set
	entries []*Vertex // for each node, the vertex that gathers its entries
	nodes   []*liveNode
	// readers has the steps that have read each partition of a table, and curious those that have
	// read other nodes than their own.
	readers   map[*table.Partition][]*keptStep
	curious   []*keptStep
	marksRead bool
	// tunnelling has the steps that have followed packets of their own through other nodes.
	tunnelling []*keptStep

	// revision counts the updates. changed holds the steps that the last has changed.
	revision uint32
	changed  []*keptStep
	stale    []*keptStep
	rules    []ruleChanges
	seeds    []seed
	depths
}

// A liveNode is what a Live graph keeps of one node.
type liveNode struct {
	steps []*keptStep
	// facts and ports are what the steps rest on.
	facts facts.Revision
	ports int
}

// A history is what a Live graph keeps of a vertex.
type history struct {
	// callers are the steps that have led here.
	callers []*keptStep
	// seen holds every packet that has come here, and more. It is Full where that says little.
	seen bdd.Set
	// watched holds the packets, as they are here, of which Watch was told.
	watched bdd.Set
	// after holds the packets that may get here after each number of hops, and due those yet to be added.
	after []bdd.Set
	due   bdd.Set
}

// A stepHistory is what a Live graph keeps of a step.
type stepHistory struct {
	vertices []*Vertex
	// anyPort, once it is needed, is a vertex of a shared step that no packet is sent back from.
	anyPort    *Vertex
	reads      step.Reads
	partitions []*table.Partition

	// revised is the last update that changed it. edgesBefore are its edges before that, and changed
	// the packets that fare differently since.
	revised     uint32
	edgesBefore []Edge
	changed     bdd.Set
	// restarted is the last update that emptied the steps beyond it, so that any of its edges may have changed.
	restarted uint32
	// stale holds the packets that it is yet to be taken again for.
	stale bdd.Set
	// affected holds, as of an update, the packets that get from here to a changed step.
	affected   bdd.Set
	affectedBy uint32
}

// NewLive makes g the live graph of an engine's network, and follows all its packets. A domain that is
// not nil limits it to those packets, and must test only bits that no rule rewrites.
func NewLive(g *Graph, e *engine.Engine, domain []flow.Match) *Live {
	g.Generalising = step.AddressesToo
	l := newLive(g, e)
	if g.memory.Tables.Domain = domain; domain != nil {
		l.domain = symbolic.SetOf(e.Sets, domain...)
	}
	if l.meetNodes(); !l.Counts() || l.Extend(nil) {
		l.Show(bdd.Full)
	}
	return l
}

func newLive(g *Graph, e *engine.Engine) *Live {
	g.reset(e, flow.Match{}, nil)
	g.live = &Live{Graph: g, domain: bdd.Full, readers: map[*table.Partition][]*keptStep{}, marksRead: e.MarksRead, revision: 1}
	return g.live
}

// meetNodes takes in the nodes that the network has gained, and returns them.
func (l *Live) meetNodes() []*model.Node {
	added := l.Network.Nodes[len(l.nodes):]
	for _, node := range added {
		known := l.Of(node)
		l.entries = append(l.entries, l.start(model.End{Node: node, Port: facts.AnyEntry}))
		l.nodes = append(l.nodes, &liveNode{facts: known.Revision(), ports: len(known.Ports)})
	}
	return added
}

// attach makes s the step of v.
func (g *Graph) attach(v *Vertex, s *keptStep) {
	if v.step = s; g.live == nil {
		return
	}
	if !v.Resume.Active {
		v.seen = bdd.Full
	}
	if s.vertices = append(s.vertices, v); s.at == v {
		node := g.live.nodes[v.Node.Index]
		node.steps = append(node.steps, s)
	}
}

func (v *Vertex) addCaller(s *keptStep) {
	// A step is seldom linked twice but in a row, and it does no harm, so a long list is not searched.
	if len(v.callers) > 64 || !slices.Contains(v.callers, s) {
		v.callers = append(v.callers, s)
	}
}

// noteReads adds what the engine has just read to what a step rests on.
func (l *Live) noteReads(s *keptStep) {
	l.addReads(s, &l.Reads, l.lookups.Used)
}

func (l *Live) addReads(s *keptStep, reads *step.Reads, partitions []*table.Partition) {
	for _, p := range partitions {
		// An inline step reads many partitions, and a shared partition has many readers.
		known := l.readers[p]
		if len(known) < len(s.partitions) && !slices.Contains(known, s) || len(known) >= len(s.partitions) && !slices.Contains(s.partitions, p) {
			s.partitions, l.readers[p] = append(s.partitions, p), append(known, s)
		}
	}
	if reads.OtherNodes && !s.reads.OtherNodes {
		l.curious = append(l.curious, s)
	}
	own := &s.reads
	if len(own.Underlay) == 0 && len(reads.Underlay) > 0 {
		l.tunnelling = append(l.tunnelling, s)
	}
	for _, addr := range reads.Underlay {
		if !slices.Contains(own.Underlay, addr) {
			own.Underlay = append(own.Underlay, addr)
		}
	}
	own.AllRoutes, own.UnderlaySwitches = own.AllRoutes || reads.AllRoutes, own.UnderlaySwitches || reads.UnderlaySwitches
	own.AllPorts, own.Groups, own.OtherNodes = own.AllPorts || reads.AllPorts, own.Groups || reads.Groups, own.OtherNodes || reads.OtherNodes
	for i := 0; i < len(reads.Ports) && !own.AllPorts; i++ {
		if at, known := slices.BinarySearch(own.Ports, reads.Ports[i]); !known {
			own.Ports = slices.Insert(own.Ports, at, reads.Ports[i])
		}
	}
	for _, key := range reads.Routes {
		if !slices.Contains(own.Routes, key) {
			own.Routes = append(own.Routes, key)
		}
	}
}

// noteReach adds the packets of the view to those that a vertex has seen.
func (l *Live) noteReach(v *Vertex) {
	if v.Resume.Active && !l.past {
		v.seen = l.Sets.Or(v.seen, l.Sets.Sometimes(v.Reach, symbolic.FirstWorld))
	}
}

// Show makes the view of some packets from every entry. The set may tell entries apart by their ports.
func (l *Live) Show(packets bdd.Set) {
	l.past = false
	l.follow(l.fromEntries(packets))
}

// ShowBefore is Show for the network as it was before the last update. The view tells where packets
// were delivered, but not always why others were not.
func (l *Live) ShowBefore(packets bdd.Set) {
	l.past = true
	l.show(l.fromEntries(packets))
}

func (l *Live) fromEntries(packets bdd.Set) []seed {
	l.seeds, packets = l.seeds[:0], l.Sets.And(packets, l.domain)
	for _, v := range l.entries {
		l.seeds = append(l.seeds, seed{v, packets})
	}
	return l.seeds
}

// ShowChanges makes the view that starts at the steps which the last update changed, with the packets
// that they now treat differently: as it is now or, with before, as it was. The starts are the same in
// both, and neither goes into virtual switches. Unless eachPort is set, one start that sends packets back too stands for the ports of a step.
func (l *Live) ShowChanges(before, eachPort bool) {
	if !before {
		l.seeds = l.seeds[:0]
		for _, s := range l.changed {
			if l.Virtual(s.at.Node) {
				continue
			}
			if s.shared && !eachPort {
				l.seeds = append(l.seeds, seed{l.anyPort(s), s.changed})
				continue
			}
			for _, v := range s.vertices {
				if packets := l.Sets.And(s.changed, v.seen); packets != bdd.Empty {
					l.seeds = append(l.seeds, seed{v, packets})
				}
			}
		}
	}
	l.past = before
	l.OutsideVirtual(func() { l.show(l.seeds) })
}

func (l *Live) anyPort(s *keptStep) *Vertex {
	if s.anyPort == nil {
		key := s.at.vertexKey
		key.Port = flow.PortController
		s.anyPort = l.add(key, s.at.parent)
		s.anyPort.step = s
	}
	return s.anyPort
}

// Watch marks the ways of some packets of the view, from the vertices where from has them, and of
// those that meet a tie. Marks may outlast their cause, but not the next change that they lie on.
func (l *Live) Watch(from Answer) {
	for _, s := range l.changed {
		for _, v := range s.vertices {
			v.watched = l.Sets.Minus(v.watched, s.changed)
		}
	}
	for tie := range l.Ties() {
		if !l.Virtual(tie.Vertex.Node) { // OVN writes ties that no packet meets
			from[tie.Vertex.Index] = l.Sets.Or(from[tie.Vertex.Index], tie.Set)
		}
	}
	if from.orNil() == nil {
		return
	}
	for i, set := range l.Flow(from) {
		v := l.Vertices[i]
		v.watched = l.Sets.Or(v.watched, l.Sets.Sometimes(set, symbolic.FirstWorld))
	}
}

// ChangesWatched reports whether the last update changed the way of a packet that is watched.
func (l *Live) ChangesWatched() bool {
	for _, s := range l.changed {
		for _, v := range s.vertices {
			if l.Sets.Meets(v.watched, s.changed) {
				return true
			}
		}
	}
	return false
}

// Affected returns the packets that the last update may have changed the way of, as they enter the
// network. The set may tell entries apart by their ports.
func (l *Live) Affected() (packets bdd.Set) {
	affected := func(s *keptStep) bdd.Set {
		if s == nil || s.affectedBy != l.revision {
			return bdd.Empty
		}
		return s.affected
	}
	pending := l.queue[:0]
	grow := func(s *keptStep, set bdd.Set) {
		if set = l.Sets.Or(affected(s), set); set == affected(s) {
			return
		}
		s.affected, s.affectedBy = set, l.revision
		for _, v := range s.vertices {
			for i := 0; i < len(v.callers) && l.Sets.Meets(set, v.seen); i++ {
				if caller := v.callers[i].at; !caller.queued {
					caller.queued = true
					pending.push(^caller.rank, caller)
				}
			}
		}
	}
	for _, s := range l.changed {
		grow(s, s.changed)
	}
	for len(pending) > 0 {
		v, set := pending.pop(), bdd.Empty
		v.queued = false
		for _, edge := range v.step.edges {
			if edge.To != nil && affected(edge.To.step) != bdd.Empty {
				set = l.Sets.Or(set, l.Sets.And(edge.May, l.before(edge, edge.To.step.affected)))
			}
		}
		grow(v.step, l.Sets.Sometimes(set, symbolic.FirstWorld))
	}
	for _, v := range l.entries {
		packets = l.Sets.Or(packets, affected(v.step))
	}
	return packets
}

// Diverts reports whether some packet no longer takes an edge by which a step delivered it or sent it on
// before the last update. Steps of virtual switches count only if that is asked for.
func (l *Live) Diverts(virtualToo bool) bool {
	return slices.ContainsFunc(l.changed, func(s *keptStep) bool { return (virtualToo || !l.Virtual(s.at.Node)) && l.diverts(s) })
}

func (l *Live) diverts(s *keptStep) bool {
	var now map[step.Way]bdd.Set
	changed := s.changed
	if l.Virtual(s.at.Node) { // where only connections count
		changed = l.Sets.And(l.Sets.And(changed, s.at.seen), s.at.Packet.Meeting(l.Sets, symbolic.Matching(flow.EthDst, 0, 1<<40).Terms))
	}
	for _, old := range s.edgesBefore {
		if old.To == nil && !old.Arrives() || !l.Sets.Meets(old.May, changed) {
			continue
		}
		for i := 0; i < len(s.edges) && len(now) < len(s.edges); i++ {
			pool.Put(&now, s.edges[i].Way(), s.edges[i].When)
		}
		if s.restarted == l.revision || !l.Sets.Covers(now[old.Way()], l.Sets.And(old.When, changed)) {
			return true
		}
	}
	return false
}

// Refuses reports whether the last update has a step discard some packet that it used to send to the controller.
func (l *Live) Refuses() bool {
	ending := func(s *keptStep, edges []Edge, outcomes ...step.Outcome) bool {
		return slices.ContainsFunc(edges, func(edge Edge) bool {
			return slices.Contains(outcomes, edge.Outcome()) && l.Sets.Meets(edge.May, s.changed)
		})
	}
	return slices.ContainsFunc(l.changed, func(s *keptStep) bool {
		return ending(s, s.edgesBefore, step.Controller) && ending(s, s.edges, step.Dropped, step.Blackhole)
	})
}
