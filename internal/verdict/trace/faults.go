package trace

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/network"
)

// faultNotes says which of the faults on a packet's paths have its flow in an impaired lane, and
// which let it by.
func faultNotes(faults []network.Fault, paths []engine.Path) (notes []string) {
	for _, fault := range faults {
		for _, path := range paths {
			for i, hop := range path.Hops {
				leaving := path.Packet
				if i+1 < len(path.Hops) {
					leaving = path.Hops[i+1].Packet
				}
				notes = noteCrossing(notes, &fault, hop, network.In, hop.In, hop.Packet)
				notes = noteCrossing(notes, &fault, hop, network.Out, hop.Out, leaving)
			}
		}
	}
	return notes
}

func noteCrossing(notes []string, fault *network.Fault, hop engine.Hop, way network.Direction, port uint32, header *flow.Header) []string {
	tuple, isIP := header.FiveTuple()
	onPort := slices.ContainsFunc(fault.Interfaces, func(name string) bool {
		number, ok := hop.Node.NamedPort(name)
		return ok && number == port
	})
	if !isIP || fault.Node != hop.Node.Name || !onPort || !fault.Direction.Includes(way) {
		return notes
	}
	place := hop.Node.Name + ":" + hop.Node.PortID(port)
	note := fmt.Sprintf("fault %s at %s spares this flow", fault.ID, place)
	if fault.Chooses(tuple) {
		note = fmt.Sprintf("this flow is in an impaired lane at %s, going %s: fault %s, %s", place, way, fault.ID, fault.Impairment)
	}
	if tuple.Source.Addr().IsUnspecified() || tuple.Protocol.HasPorts() && min(tuple.Source.Port(), tuple.Destination.Port()) == 0 {
		if fault.Share < 1 || !fault.Chooses(tuple) {
			note = fmt.Sprintf("fault %s at %s may hit this packet (%s); give both addresses and both ports to know", fault.ID, place, fault)
		}
	}
	if slices.Contains(notes, note) {
		return notes
	}
	return append(notes, note)
}
