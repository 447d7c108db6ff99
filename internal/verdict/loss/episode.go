package loss

import (
	"maps"
	"math"
	"slices"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/network"
)

const (
	// passesPerLoss is how many samples must get through for each that does not, before a run of losses
	// that is no finding yet is forgotten. Below that, a healthy link is likelier than one that loses 1%.
	passesPerLoss = 255
	// A loss is over once so many have got through that it would have taken this many, and it has been
	// quiet for a while. With too little traffic to tell, it is over after a long while.
	missedLosses            = 14
	quietEnough, idleEnough = 10 * second, 300 * second
	// maxFlows bounds the flows that an episode tells apart.
	maxFlows = 100_000
)

// A segment is the way from one place to the sampled points that follow it.
type segment struct {
	episodes []*episode
	// samples counts the packets that were judged, and slowest is the longest that one took.
	samples, slowest int64
}

// An episode is a run of losses on the way to some points.
type episode struct {
	segment *segment
	first   sighting
	way     *way
	// last is the time of the last loss. The counts are of the packets up to that.
	last                       int64
	lost, of, filtered, strays int64
	flows                      map[network.Flow]*flowCount
	// hurt holds the flows of the hosts whose packets were lost.
	hurt map[network.Flow]bool
	// since holds the packets that got through after the last loss, or as many as fit.
	since  []passed
	passes int64

	significant, over bool
	// order tells which became significant first.
	order int
}

type passed struct {
	flow network.Flow
	to   *port
}

type flowCount struct {
	lost, passed int64
	by           *port // where it last got through
}

func (e *episode) count(flow network.Flow) *flowCount {
	c := e.flows[flow]
	if c == nil {
		if c = new(flowCount); len(e.flows) < maxFlows {
			e.flows[flow] = c
		}
	}
	return c
}

func (e *episode) pass(flow network.Flow, to *port) {
	if e.passes++; len(e.since) < maxFlows {
		e.since = append(e.since, passed{flow, to})
	}
}

func (e *episode) lose(p *passage, flow, inner network.Flow) {
	for _, p := range e.since {
		c := e.count(p.flow)
		c.passed, c.by = c.passed+1, p.to
	}
	e.of, e.lost, e.last, e.since, e.passes = e.of+e.passes+1, e.lost+1, max(e.last, p.from.at), e.since[:0], 0
	if e.count(flow).lost++; p.filtered {
		e.filtered++
	}
	if len(e.hurt) < maxFlows {
		e.hurt[inner] = true
	}
}

// chance leaves out as many losses as there were strays, and some more for luck.
func (e *episode) chance() float64 {
	return chance(e.lost-e.strays-int64(3*math.Sqrt(float64(e.strays))), e.of)
}

// mended reports whether enough has got through since the last loss to show that it has ended.
func (e *episode) mended() bool { return e.passes*e.lost >= missedLosses*e.of }

// nodes returns the place of the loss: the ends of a link, or the nodes that it may be in. For a node that
// chooses among several links, it also returns the one to blame if there is evidence for that.
func (e *episode) nodes() (names []string, exit *port) {
	names = []string{e.first.node.Name}
	next := e.way.next
	if e.insideOne() {
		if exit = e.exit(); exit == nil || e.filtered == e.lost {
			return names, nil
		}
		if wire := exit.node.Wires[exit.number]; wire != nil && len(wire.Peers) == 1 {
			names = append(names, wire.Peers[0].Node.Name)
		}
		next = nil
	}
	for _, p := range next {
		names = append(names, p.node.Name)
	}
	for _, l := range e.way.legs {
		names = append(names, l.node.Name)
	}
	slices.SortFunc(names, playback.CompareNames)
	return slices.Compact(names), exit
}

// insideOne reports whether the packets came into a node, and should have been seen to leave it.
func (e *episode) insideOne() bool {
	return !e.first.leaving && !slices.ContainsFunc(e.way.next, func(p point) bool { return p.node != e.first.node })
}

// exit returns the port that the lost packets were for, or nil. A flow that loses only some shows its
// port. If whole flows are lost and the ports share flows equally, one of them is short of as many.
func (e *episode) exit() *port {
	if len(e.way.next) == 1 {
		return e.way.next[0].port
	}
	shown, spared := map[*port]float64{}, map[*port]float64{}
	var allShown, allSpared, gone float64
	for _, c := range e.flows {
		switch {
		case c.passed == 0:
			gone++
		case c.lost > 0:
			shown[c.by]++
			allShown++
		default:
			spared[c.by]++
			allSpared++
		}
	}
	for p, count := range shown {
		if count >= 8 && count >= 0.9*allShown {
			return p
		}
	}
	if !e.way.even || gone == 0 {
		return nil
	}
	// The log-likelihoods that one port loses them, and that all do.
	likelihood := func(spared float64) float64 {
		return gone*math.Log(gone/(spared+gone)) + spared*math.Log(max(spared, 1)/(spared+gone))
	}
	rivals := map[*port]float64{nil: likelihood(allSpared) + gone*math.Log(float64(len(e.way.next)))}
	var best *port
	for _, p := range e.way.next {
		if rivals[p.port] = likelihood(spared[p.port]); rivals[p.port] > rivals[best] {
			best = p.port
		}
	}
	top := rivals[best]
	if delete(rivals, best); top-slices.Max(slices.Collect(maps.Values(rivals))) < math.Log(100) {
		return nil
	}
	return best
}
