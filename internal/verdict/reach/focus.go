package reach

import (
	"fmt"
	"maps"
	"slices"

	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// Where sessions are kept, each pair of hosts that connects has its own steps. A large network of that
// kind is explored only for the connections that a change concerns.

const (
	fewSources = 32
	// mostPairs is how many pairs of hosts Sample leaves.
	mostPairs = 2048
)

// Costly reports whether the connections are too many to explore them all after each change.
func (x *Explorer) Costly() bool {
	return x.focus != nil || len(x.g.hosts.Addressed()) > fewSources && x.Stateful()
}

// Focus limits all further answers to some connections.
func (x *Explorer) Focus(connections Connections) {
	maps.DeleteFunc(x.starts, func(host model.Host, _ *start) bool {
		return x.focus == nil || x.focus[SourceOf(host)] != connections[SourceOf(host)]
	})
	x.focus = maps.Clone(connections)
}

// Everything returns all connections of all sources.
func (x *Explorer) Everything() Connections {
	all := Connections{}
	for _, host := range x.g.hosts.Addressed() {
		all[SourceOf(host)] = bdd.Full
	}
	return all
}

// Sample returns the connections or, if they join too many pairs of hosts, those of sources that are spread evenly over them.
func (x *Explorer) Sample(connections Connections) Connections {
	pairs, counts := 0, map[bdd.Set]int{}
	for _, set := range connections {
		if _, known := counts[set]; !known {
			counts[set] = 1
			for _, prefix := range symbolic.Destinations(x.g.Sets, set) {
				counts[set] += len(x.g.hosts.Within(prefix))
			}
		}
		pairs += counts[set]
	}
	if pairs <= mostPairs {
		return connections
	}
	sample, every := Connections{}, (pairs+mostPairs-1)/mostPairs
	for i, source := range slices.SortedFunc(maps.Keys(connections), CompareSources) {
		if i%every == 0 {
			sample[source] = connections[source]
		}
	}
	x.sampled++
	return sample
}

// Omissions says what Sample has left out.
func (x *Explorer) Omissions() []string {
	if x.sampled == 0 {
		return nil
	}
	return []string{fmt.Sprintf(`%d changes each concerned over %d pairs of hosts, so the connections of only some of those hosts were followed, and more may be hurt than a finding names; "med reach" answers for any`,
		x.sampled, mostPairs)}
}

// Using returns the connections whose first packet or reply may be among some packets, which at gives
// by the port that they come in at, and which are delivered at ports.
func (s *Senders) Using(at func(model.End) bdd.Set, ports []model.End) Connections {
	sets, found := s.sets, Connections{}
	add := func(host model.Host, set bdd.Set) { found.Put(SourceOf(host), sets.Or(found[SourceOf(host)], set)) }
	unowned := sets.Not(s.ToHosts())
	for _, host := range s.hosts.Addressed() {
		packets := sets.And(sets.And(at(host.At), sentBy(sets, &host)), s.framed(&host))
		destinations := sets.Sometimes(packets, bdd.Var(flow.EthDst.Span().Start))
		add(host, destinations)
		for _, prefix := range symbolic.Destinations(sets, sets.Minus(destinations, unowned)) {
			for _, client := range s.hosts.Within(prefix) {
				add(client, sets.Or(To(sets, host.IP.Addr()), unowned)) // NAT may have led it there
			}
		}
	}
	for _, port := range ports {
		for _, host := range s.hosts.At(port) {
			if host.IP.IsValid() {
				add(host, To(sets, outsideOf(familyOf(host.IP.Addr()))))
			}
		}
	}
	for _, addr := range outsideAddresses {
		if len(found) > 0 {
			found[Source{Outside, addr}] = bdd.Full
		}
	}
	return found
}
