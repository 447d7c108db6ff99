package engine

import (
	"fmt"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/linux"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// maxNesting is how many tunnels may lie within each other. The kernel allows a packet as many.
const maxNesting = 4

// sendFrom follows a packet that a node sends in the middle of a step, such as a tunnel's outer
// packet. That takes an Engine of its own.
func (e *Engine) sendFrom(node *model.Node, packet *flow.Header) (journeys []linux.Journey) {
	if e.nesting == maxNesting {
		end := step.End{Why: step.Underlay, Number: facts.OwnPackets, Name: fmt.Sprint("they go into more than ", maxNesting, " tunnels")}
		return []linux.Journey{{End: end, Nodes: []*model.Node{node}, Packet: packet}}
	}
	if e.inner == nil {
		e.inner = New(e.Facts)
		e.inner.nesting, e.inner.router.Outer = e.nesting+1, true
	}
	e.inner.Facts, e.inner.router.LookedUp = e.Facts, e.inner.router.LookedUp[:0]
	e.inner.Sets.Reset()
	for _, path := range e.inner.Trace(model.End{Node: node, Port: facts.OwnPackets}, packet, nil) {
		journey := linux.Journey{End: path.End, Packet: path.Packet}
		for _, hop := range path.Hops {
			journey.Nodes = append(journey.Nodes, hop.Node)
			e.Reads.UnderlaySwitches = e.Reads.UnderlaySwitches || hop.Node.Switch != nil
		}
		journeys = append(journeys, journey)
	}
	e.AssumeAlso(e.inner)
	if e.Reads.Underlay = append(e.Reads.Underlay, e.inner.router.LookedUp...); e.router.Outer {
		e.router.LookedUp = append(e.router.LookedUp, e.inner.router.LookedUp...)
	}
	return journeys
}
