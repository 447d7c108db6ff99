package symptom

import (
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/verdict"
)

// A deadEnd is a way for a packet to be lost, with the deliveries from other entries which show that
// it should not be. A flood, a default route and a tunnel out of the source take any packet, so they
// show little, and rules for one kind of address take any of the other kind.
type deadEnd struct {
	atRouter bool
	lost     []step.Steering
	evidence []step.Steering
}

var deadEnds = [...]deadEnd{
	{false, []step.Steering{step.ByRule, step.ByFlood}, []step.Steering{step.ByRule, step.ByIP, step.ByMAC}},
	{false, []step.Steering{step.ByIP}, []step.Steering{step.ByRule, step.ByIP}},
	{false, []step.Steering{step.ByMAC}, []step.Steering{step.ByRule, step.ByMAC}},
	{true, []step.Steering{step.ByRule, step.ByIP}, []step.Steering{step.ByIP}},
	{true, []step.Steering{step.ByDefault}, []step.Steering{step.ByIP, step.ByDefault}},
}

// sentOn is the Goal of being lost in this way after a node has sent the packet on.
func (d deadEnd) sentOn(v *graph.Vertex, exit *step.Exit) bool {
	return exit.Lost() && (v.Linked || exit.Why == step.DeadPort || exit.Why == step.MissingPort) &&
		d.atRouter == (v.At().Node.Router != nil) && slices.Contains(d.lost, exit.Steering)
}

// FindDeadEnds reports the packets that are sent on and then lost, although they are delivered when
// they enter elsewhere. Only a settled network is expected to have none.
func (a *Assessor) FindDeadEnds(unplugged bdd.Set) {
	a.findDisagreements()
	var losing graph.Answer
	for _, way := range deadEnds {
		if !a.HasEnd(way.sentOn) {
			continue
		}
		if losing == nil {
			losing, unplugged = a.Losing(lost), a.Sets.Or(unplugged, a.forGuests())
		}
		misled, meant := a.misled(way), a.Sets.Minus(a.Sets.Or(a.meant(way), a.forUnreached(way)), unplugged)
		all, some := a.AtStarts(func(v *graph.Vertex) bdd.Set {
			set := a.Sets.And(a.Sets.And(losing[v.Index], misled[v.Index]), meant)
			if set = a.Sets.And(set, v.Reach); set != bdd.Empty {
				set = a.Sets.Minus(set, a.ForOwnHosts(v)) // a host does not need the network to reach itself
			}
			// From here on they are expected, so that the finding lasts until they are delivered.
			a.Lapsed.Put(v.At(), a.Sets.Or(a.Lapsed[v.At()], a.Sets.Sometimes(set, symbolic.FirstWorld)))
			return set
		})
		if some {
			a.ReportEnds(verdict.KindBlackhole, all, way.sentOn)
		}
	}
}

// misled returns the packets that can be sent on and then lost in some way. The want of a route counts
// only after a node has routed the packet: a switch takes a frame to whichever router its sender chose.
func (a *Assessor) misled(way deadEnd) graph.Answer {
	unrouted := func(v *graph.Vertex, exit *step.Exit) bool { return exit.Why == step.NoRoute && way.sentOn(v, exit) }
	if !a.HasEnd(unrouted) {
		return a.Possibly(way.sentOn, nil)
	}
	misled := a.PossiblyAfter(func(_ *graph.Vertex, exit *step.Exit) bool {
		return exit.Steering == step.ByIP || exit.Steering == step.ByDefault
	}, unrouted)
	otherwise := a.Possibly(func(v *graph.Vertex, exit *step.Exit) bool { return exit.Why != step.NoRoute && way.sentOn(v, exit) }, nil)
	either, _ := a.AtStarts(func(v *graph.Vertex) bdd.Set { return a.Sets.Or(misled[v.Index], otherwise[v.Index]) })
	return either
}

// forGuests returns the packets for the hosts of virtual switches, whose addresses mean nothing to the
// network that carries the tunnels.
func (a *Assessor) forGuests() bdd.Set {
	var guests []flow.Match
	for _, host := range a.Network.Hosts {
		if m := facts.HostMatch(host, facts.ByIP, true); host.IP.IsValid() && a.Virtual(host.At.Node) && a.Scope.Overlaps(m) {
			guests = append(guests, m)
		}
	}
	return a.Sets.Restrict(symbolic.SetOf(a.Sets, guests...), symbolic.SetOf(a.Sets, a.Scope))
}

// forUnreached returns the packets for the known hosts that get none from anywhere. A node that sends
// one on shows that its host is meant to be reached.
func (a *Assessor) forUnreached(way deadEnd) bdd.Set {
	byMAC := way.lost[0] == step.ByMAC
	var hosts bdd.Set
	for _, host := range a.Network.Hosts {
		if m := facts.HostMatch(host, facts.ByIP, true); host.IP.IsValid() && inventory.Plugged(host.At) && a.Scope.Overlaps(m) && (!byMAC || host.MAC != [6]byte{}) {
			if byMAC {
				m.SetExact(flow.EthDst, flow.FromBytes(host.MAC[:]))
			}
			hosts = a.Sets.Or(hosts, symbolic.SetOf(a.Sets, m))
		}
	}
	if hosts == bdd.Empty {
		return hosts
	}
	last := flow.EthDst.Span().Start
	if byMAC {
		last += flow.EthDst.Span().Bits
	}
	// What is handed to a controller, or cannot be followed, may well arrive.
	reached := a.FromAnyStart(func(_ *graph.Vertex, exit *step.Exit) bool {
		return exit.Arrives() || exit.Outcome() == step.Controller || exit.Outcome() == step.Unknown
	}, nil)
	return a.Sets.Minus(hosts, a.Sets.Sometimes(a.Sets.And(reached, hosts), bdd.Var(last)))
}

// findDisagreements reports the packets that one of a router's equal paths delivers and another
// takes to a route that discards them.
func (a *Assessor) findDisagreements() {
	discarded := func(v *graph.Vertex, exit *step.Exit) bool { return exit.Why == step.DropRoute && v.Linked }
	if !a.HasEnd(discarded) {
		return
	}
	losing, arriving := a.Losing(discarded), a.Possibly(func(_ *graph.Vertex, exit *step.Exit) bool {
		return exit.Arrives() && exit.Steering != step.ByDefault && exit.Steering != step.ByFlood
	}, nil)
	dropping := a.Possibly(discarded, nil)
	all, some := a.AtStarts(func(v *graph.Vertex) bdd.Set {
		set := a.Sets.And(a.Sets.And(losing[v.Index], dropping[v.Index]), a.Sets.And(arriving[v.Index], v.Reach))
		a.Lapsed.Put(v.At(), a.Sets.Or(a.Lapsed[v.At()], a.Sets.Sometimes(set, symbolic.FirstWorld)))
		return set
	})
	if some {
		a.ReportEnds(verdict.KindBlackhole, all, discarded)
	}
}

// meant returns the packets that must not be lost in some way. For a known host any delivery counts.
func (a *Assessor) meant(way deadEnd) bdd.Set {
	// A router replaces a frame's address, so what it delivers says nothing of that.
	avoid := func(v *graph.Vertex) bool { return way.lost[0] == step.ByMAC && v.At().Node.Router != nil }
	arrives := func(_ *graph.Vertex, exit *step.Exit) bool {
		return exit.Arrives() && exit.Why != step.TunnelEdge
	}
	meant := a.FromAnyStart(func(v *graph.Vertex, exit *step.Exit) bool {
		return arrives(v, exit) && slices.Contains(way.evidence, exit.Steering)
	}, avoid)
	hosts := a.ForKnownHosts(slices.Contains(way.evidence, step.ByIP), slices.Contains(way.evidence, step.ByMAC))
	if hosts = a.Sets.Minus(hosts, meant); hosts != bdd.Empty {
		meant = a.Sets.Or(meant, a.Sets.And(hosts, a.FromAnyStart(arrives, avoid)))
	}
	return meant
}
