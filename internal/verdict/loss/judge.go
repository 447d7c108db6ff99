package loss

import (
	"slices"

	"github.com/med/med/internal/packet/trajectory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

const (
	// patience is how long a packet may take to the next sampled port, with any difference between the clocks.
	patience = 2 * second
	// slack is the least time that it is given where sampling begins or ends.
	slack = 100 * millisecond
	// mostWait is how long a node may take to tell that it has no more samples. A quiet one does every 5 s.
	mostWait = 15 * second
	// maxNamesakes bounds the journeys of one label at a time. More are not judged.
	maxNamesakes = 16
)

// A sighting is a sample of a packet at a point.
type sighting struct {
	point
	at       int64
	event    uint64
	rate     uint32
	filtered bool
	frame    []byte
}

// A journey is the sightings of a packet while it is of one flow. NAT or a tunnel begins another, of the same label.
type journey struct {
	label     uint32
	flow      network.Flow
	tunnel    bool
	sightings []sighting
	last      int64
	// crowded says that a sighting of its label found no room, and may have been its own.
	crowded bool
	// met holds the findings that it was counted for.
	met []*tally
	// older is the next of those with the same label.
	older *journey
}

func (j *journey) find(at point) *sighting {
	for i := range j.sightings {
		if j.sightings[i].point == at {
			return &j.sightings[i]
		}
	}
	return nil
}

// A passage is a sighting and the one that follows it. That is nil if the packet was lost.
type passage struct {
	from, to *sighting
	// way is set for a loss.
	way *way
	// filtered says that an ingress filter at the far end of the link took it.
	filtered bool
}

func (p *passage) segment() *segment {
	if p.from.leaving {
		return &p.from.link
	}
	return &p.from.node.inside
}

// A judge gathers journeys, and says of each where it got through and where not.
type judge struct {
	*oracle
	ledger  *ledger
	net     *model.Network
	now     int64
	byLabel map[uint32]*journey
	// waiting holds the journeys to judge, and judged those that a namesake may still ask for. Both are in order of time.
	waiting, judged, spare []*journey
	passages               []passage

	// These count samples that have labels, and packets that went missing without counting as lost.
	labelled, unjudged int
}

func newJudge(net *model.Network, l *ledger) *judge {
	l.net = net
	return &judge{oracle: newOracle(net), ledger: l, net: net, byLabel: map[uint32]*journey{}}
}

func (g *judge) changed(step *playback.Step) {
	g.learn(step.Changes)
	for _, c := range step.Changes {
		g.of(c.Node).changed(c, step)
	}
}

// ownTime returns when an event happened, by the trace's clock.
func ownTime(e *store.Event) int64 { return e.Time.UnixNano() - int64(e.Late) }

// take takes any step but a sample's.
func (g *judge) take(step *playback.Step) error {
	switch e := &step.Event; {
	case e.Kind == store.Sampling && step.Node != nil:
		sampling, err := playback.Payload[payload.Sampling](e)
		n := g.of(step.Node)
		known := len(n.ports)
		n.sampling(sampling, ownTime(e))
		if n.machine = e.Machine; len(n.ports) != known {
			g.forget()
		}
		return err
	case e.Kind == store.Gap:
		gap, err := playback.Payload[payload.Gap](e)
		for _, n := range g.net.Nodes {
			if (e.Node == "" || n == step.Node) && (gap.Nodes == nil || slices.Contains(gap.Nodes, n.Name)) {
				g.of(n).blind()
			}
		}
		return err
	}
	return nil
}

// sample takes a sample. It returns its journey, if it has one, and a sighting with no port if that tells nothing new.
func (g *judge) sample(step *playback.Step) (s sighting, j *journey, err error) {
	e, n := &step.Event, g.of(step.Node)
	sample, ok := payload.ScanSample(e.Data)
	if !ok {
		sample, err = playback.Payload[payload.Sample](e)
	}
	id := sample.InPort
	if sample.Leaving && len(sample.OutPorts) == 1 {
		id = sample.OutPorts[0]
	}
	s = sighting{point{n.port(id), sample.Leaving}, ownTime(e), e.ID, sample.Rate, sample.Filtered, sample.Frame}
	if err != nil || s.port == nil || !s.counts() {
		return sighting{}, nil, err
	}
	flow, tunnel, ok := trajectory.FlowOf(sample.Frame)
	if !ok || sample.Labels == nil {
		return s, nil, nil
	}
	if !n.told && !s.sampled() { // the trace was cut after the event that said so
		s.begin(s.at, s.rate)
		g.forget()
	}
	n.machine, n.through = e.Machine, max(n.through, s.at)
	g.labelled++
	for _, label := range sample.Labels {
		j = g.sight(&s, label, &flow, tunnel)
	}
	if j == nil {
		return sighting{}, nil, nil
	}
	return s, j, nil
}

// sight adds a sighting to its journey. A copy of a packet, or one that is sent again, counts once:
// for that it returns nil.
func (g *judge) sight(s *sighting, label uint32, flow *network.Flow, tunnel bool) *journey {
	newest := g.byLabel[label]
	j, namesakes := newest, 0
	for ; j != nil && (j.flow != *flow || j.last < 0); j = j.older {
		if namesakes++; namesakes == maxNamesakes {
			for j = newest; j != nil; j = j.older {
				j.crowded = true
			}
			return nil
		}
	}
	if j == nil {
		if n := len(g.spare); n > 0 {
			j, g.spare = g.spare[n-1], g.spare[:n-1]
		} else {
			j = new(journey)
		}
		*j = journey{label: label, flow: *flow, tunnel: tunnel, sightings: j.sightings[:0], older: newest}
		if newest != nil && newest.last > 0 && s.leaving { // it may be the same packet, translated
			j.met = slices.Clip(newest.met)
		}
		g.byLabel[label], g.waiting = j, append(g.waiting, j)
	}
	if earlier := j.find(s.point); earlier != nil {
		earlier.filtered = earlier.filtered && s.filtered
		return nil
	}
	j.sightings, j.last = append(j.sightings, *s), max(j.last, s.at, g.now)
	return j
}

// advance judges the journeys that have had their time.
func (g *judge) advance(now int64) {
	g.now = now
	for len(g.waiting) > 0 && g.waiting[0].last+patience < now && g.decide(g.waiting[0], false) {
		j := g.waiting[0]
		j.last, g.waiting, g.judged = -now, g.waiting[1:], append(g.judged, j) // no sighting joins it any more
	}
	for len(g.judged) > 0 && patience-g.judged[0].last < now {
		g.drop(g.judged[0])
		g.judged = g.judged[1:]
	}
	if len(g.waiting) > 0 {
		now = min(now, g.waiting[0].last)
	}
	g.ledger.advance(min(now, g.now-patience))
}

// drop forgets the oldest journey.
func (g *judge) drop(j *journey) {
	if newer := g.byLabel[j.label]; newer == j {
		delete(g.byLabel, j.label)
	} else {
		for newer.older != j {
			newer = newer.older
		}
		newer.older = nil
	}
	g.spare = append(g.spare, j)
}

func (g *judge) finish() {
	for _, j := range g.waiting {
		g.decide(j, true)
	}
	g.waiting = nil
	g.ledger.finish(g.now)
}

// decide counts a journey's passages. Unless that is final, it first waits for the nodes that lack the packet.
func (g *judge) decide(j *journey, final bool) bool {
	passages, lost := g.examine(j, g.passages[:0])
	g.passages = passages
	if lost.from != nil {
		if !final && slices.ContainsFunc(lost.way.next, func(p point) bool { return p.sampled() && p.node.awaits(lost.from.at+patience, g.now) }) {
			return false
		}
		if j.crowded || !g.certain(j, &lost) {
			g.unjudged++
		} else if !g.lostInTunnel(j) {
			g.ledger.lost(&lost, j.flow, g.innerFlow(j))
		}
	}
	for i := range passages {
		g.ledger.passed(&passages[i], j.flow)
	}
	g.noteStrays(j)
	return true
}

// examine appends the passages that a packet made, and returns the last that it did not make, if any.
func (g *judge) examine(j *journey, passages []passage) (_ []passage, lost passage) {
	for i := range j.sightings {
		s := &j.sightings[i]
		to := evident(j, s)
		if to == nil && (s.leaving && s.node.Wires[s.number] == nil || !s.leaving && j.tunnel && s.node.Switch != nil) {
			continue // it has left the network, or a switch may take it out of its tunnel
		}
		if to == nil {
			usual := g.usualWay(s, j.flow)
			if to = g.sightingOn(usual, j, s); to != nil && usual.tracked {
				g.notePassed(s, j.flow)
			} else if to == nil && (usual.sure || s.filtered) && (lost.from == nil || s.at >= lost.from.at) {
				if w := g.way(s); (w.sure || w.local && s.filtered) && g.sightingOn(w, j, s) == nil {
					lost = passage{from: s, way: w}
				}
			}
		}
		if to != nil {
			passages = append(passages, passage{from: s, to: to})
		}
	}
	if lost.from == nil || !lost.from.filtered {
		return passages, lost
	}
	// What an ingress filter drops is lost on the link, as far as the node is concerned.
	if i := slices.IndexFunc(passages, func(p passage) bool { return p.to == lost.from && p.from.leaving }); i >= 0 {
		lost = passage{from: passages[i].from, way: &way{next: []point{lost.from.point}, legs: lost.way.legs}, filtered: true}
		return slices.Delete(passages, i, i+1), lost
	}
	lost.filtered = true
	return passages, lost
}

// evident returns the sighting that follows another at the far end of its link, or at its own node.
func evident(j *journey, s *sighting) *sighting {
	var peers []model.End
	if s.leaving {
		wire := s.node.Wires[s.number]
		if wire == nil {
			return nil
		}
		peers = wire.Peers
	}
	for i := range j.sightings {
		to := &j.sightings[i]
		if to.leaving != s.leaving && (!s.leaving && to.node == s.node || slices.Contains(peers, model.End{Node: to.node.Node, Port: to.number})) {
			return to
		}
	}
	return nil
}

// sightingOn finds a packet at the end of a way, in whatever flow it is by then. A namesake that was
// also at the start of the way is another packet. The model may be wrong about which port of a node it takes.
func (g *judge) sightingOn(w *way, j *journey, from *sighting) *sighting {
	if w.next == nil {
		return nil
	}
	for other := g.byLabel[j.label]; other != nil; other = other.older {
		if other != j && other.find(from.point) != nil {
			continue
		}
		for i := range other.sightings {
			to := &other.sightings[i]
			if to != from && slices.ContainsFunc(w.next, func(p point) bool { return p.node == to.node && (p.leaving == to.leaving || to.node != from.node) }) {
				return to
			}
		}
	}
	return nil
}

func (g *judge) notePassed(s *sighting, flow network.Flow) {
	if len(g.passed) >= maxRemembered {
		clear(g.passed)
	}
	g.passed[flowAt{s.point, flow}] = true
}

// certain reports whether a missing packet would have been seen, and the state was then as it is now.
func (g *judge) certain(j *journey, lost *passage) bool {
	s, w, transit := lost.from, lost.way, 2*lost.segment().slowest
	for _, p := range w.next {
		early := transit
		if p.node.machine != s.node.machine {
			early += slack
		}
		if !p.covers(s.at-early, s.at+min(slack+transit, patience), s.rate) || s.at < p.node.linked || p.node.WhyUnknown() != "" {
			return false
		}
	}
	return s.at >= s.node.linked && (!w.tracked || g.passed[flowAt{s.point, j.flow}]) &&
		!slices.ContainsFunc(w.legs, func(l leg) bool { return !l.node.steady(s.at, l.before, l.after, l.mac) })
}

// lostInTunnel reports whether a packet's loss is known more exactly, from samples of the tunnel that held it.
func (g *judge) lostInTunnel(j *journey) bool {
	for other := g.byLabel[j.label]; other != nil && !j.tunnel; other = other.older {
		if other.tunnel {
			if _, lost := g.examine(other, nil); lost.from != nil && g.certain(other, &lost) {
				return true
			}
		}
	}
	return false
}

// innerFlow returns the flow of the hosts, for a packet in a tunnel that was also seen before that.
func (g *judge) innerFlow(j *journey) network.Flow {
	for other := j.older; other != nil && j.tunnel; other = other.older {
		if !other.tunnel {
			return other.flow
		}
	}
	return j.flow
}

// noteStrays counts the packets that arrive over a link, and were not seen to leave. Something on the
// way changes what labels are made of, so as many that are missing are no loss.
func (g *judge) noteStrays(j *journey) {
	if len(j.sightings) == 0 || j.sightings[0].leaving {
		return
	}
	s := &j.sightings[0]
	wire := s.node.Wires[s.number]
	if wire == nil || len(wire.Peers) != 1 {
		return
	}
	peer := g.at(wire.Peers[0])
	if peer == nil || len(peer.link.episodes) == 0 || shared(model.End{Node: s.node.Node, Port: s.number}) {
		return
	}
	for other := g.byLabel[j.label]; other != nil; other = other.older {
		if other.find(point{peer, true}) != nil {
			return
		}
	}
	for _, e := range peer.link.episodes {
		e.strays++
	}
}
