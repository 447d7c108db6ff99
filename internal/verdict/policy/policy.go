// Package policy reads what must and must not get through, and finds the packets that break that.
package policy

import (
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/symptom"
)

// An Obligation is a policy rule for one pair of addresses.
type Obligation struct {
	demand
	// Rule names the rule, and Survives is how many links it asks to be able to lose.
	Rule     string
	Survives int

	Site          symptom.Site
	from, to, via place
	packets       flow.Match
	// given is the rule's own match, and ends are the two hosts, as far as the rule names any.
	given flow.Match
	ends  [2]model.Host
	// anyGateway says that the destination MAC address is some router's, and that one which works will do.
	anyGateway bool
}

// between sets the obligation's packets to those of given that one host sends to another, and
// reports whether there are any. What given names counts in place of the hosts' addresses.
func (o *Obligation) between(facts *facts.Facts, given flow.Match, from, to model.Host) bool {
	m := given.Clone()
	o.given, o.ends = given, [...]model.Host{from, to}
	ethType, typed := m.Get(flow.EthType)
	if typed.IsZero() || flow.IsIP.MetBy(m) {
		for i, host := range [...]model.Host{from, to} {
			addr, fields := host.IP.Addr(), [...][]flow.Field{{flow.IPSrc, flow.IPv6Src}, {flow.IPDst, flow.IPv6Dst}}[i]
			if !addr.IsValid() || names(given, fields...) {
				continue
			}
			prefix, _ := addr.Prefix(addr.BitLen())
			symbolic.Narrow(&m, prefix, i == 1)
			now, _ := m.Get(flow.EthType)
			if !typed.IsZero() && now != ethType {
				return false
			}
			ethType, typed = now, flow.Ones(16)
		}
	}
	usually := func(f flow.Field, value flow.Value) {
		if !names(given, f) {
			m.SetExact(f, value)
		}
	}
	if from.MAC != [6]byte{} {
		usually(flow.EthSrc, flow.FromBytes(from.MAC[:]))
	}
	var direct flow.Match
	direct.SetExact(flow.EthDst, flow.FromBytes(to.MAC[:]))
	unrouted := len(facts.Scope(direct, nil).Terms) > 0
	if to.MAC != [6]byte{} && (unrouted || !to.IP.IsValid() || from.IP.Contains(to.IP.Addr())) {
		usually(flow.EthDst, flow.FromBytes(to.MAC[:]))
	}
	if o.demand == reach {
		usually(flow.VLANTCI, flow.Value{})
		usually(flow.PktMark, flow.Value{})
		usually(flow.CTNextState, flow.Uint(flow.CTTracked|flow.CTNew))
		if flow.IsIP.MetBy(m) {
			usually(flow.IPFrag, flow.Value{})
			usually(flow.IPTTL, flow.Uint(64))
		}
	}
	o.packets, o.anyGateway = m, o.demand == reach && !names(m, flow.EthDst)
	return true
}

// Entries returns where the obligation's packets come in.
func (o *Obligation) Entries(known *facts.Facts) []facts.Entry {
	node, _ := known.Network.Node(o.from.node)
	if node.Status.Absent {
		return nil
	}
	if port, ok := node.NamedPort(o.from.port); ok && o.from.port != "" {
		return []facts.Entry{{Node: node, Port: port}} // even if it is dead: then they do not arrive
	}
	return slices.DeleteFunc(known.AppendEntries(nil, node), func(entry facts.Entry) bool {
		return !o.from.holds(node, entry.Port) || o.to.port != "" && o.to.holds(node, entry.Port)
	})
}

// passes reports whether a packet that comes in at a port has met the waypoint.
func (o *Obligation) passes(at model.End) bool {
	wire := at.Node.Wires[at.Port]
	return o.via.holds(at.Node, at.Port) || o.via.port != "" && wire != nil &&
		slices.ContainsFunc(wire.Peers, func(peer model.End) bool { return o.via.holds(peer.Node, peer.Port) })
}

// BrokenBy reports whether a path is one to show, of those of a packet that breaks the obligation.
func (o *Obligation) BrokenBy(path *engine.Path) bool {
	last := path.Last()
	arrives := path.Outcome() == step.Delivered && o.to.holds(last.Node, last.Out)
	passes := func(hop engine.Hop) bool { return o.passes(model.End{Node: hop.Node, Port: hop.In}) }
	if o.demand == reach {
		return !arrives
	}
	return arrives && (o.demand == isolate || !slices.ContainsFunc(path.Hops, passes))
}

// Broken returns, at each start, the packets that break the obligation in a graph of them.
func (o *Obligation) Broken(a *symptom.Assessor) graph.Answer {
	arrives := func(v *graph.Vertex, exit *step.Exit) bool {
		return exit.Outcome() == step.Delivered && o.to.holds(v.At().Node, exit.Out)
	}
	var answer graph.Answer
	switch o.demand {
	case reach:
		answer = a.Surely(func(v *graph.Vertex, exit *step.Exit) bool {
			return arrives(v, exit) || exit.Outcome() == step.Unknown
		})
	case isolate:
		answer = a.Possibly(arrives, nil)
	case waypoint:
		answer = a.Possibly(arrives, func(v *graph.Vertex) bool { return o.passes(v.At()) })
	}
	packets := symbolic.SetOf(a.Sets, o.packets)
	broken, _ := a.AtStarts(func(v *graph.Vertex) bdd.Set {
		set := answer[v.Index]
		if o.anyGateway {
			var unicast flow.Match
			unicast.Set(flow.EthDst, flow.Value{}, flow.Uint(1<<40))
			mac := flow.EthDst.Span()
			set = a.Sets.Forget(a.Sets.And(set, symbolic.SetOf(a.Sets, unicast)), bdd.Var(mac.Start), bdd.Var(mac.Start+mac.Bits))
		}
		if o.demand == reach {
			return a.Sets.Minus(packets, set)
		}
		return a.Sets.And(packets, set)
	})
	return broken
}

// Scope returns the obligation's packets within another scope, as far as a Graph can fix their bits.
func (o *Obligation) Scope(within flow.Match) (scope flow.Match, ok bool) {
	if !within.Overlaps(o.packets) {
		return scope, false
	}
	var value, mask flow.Header
	for _, t := range slices.Concat(within.Terms, o.packets.Terms) {
		value[t.Word] |= t.Value
		mask[t.Word] |= t.Mask
	}
	mask.Set(flow.IPTTL, flow.Value{}) // a fixed TTL would count down
	for word, fixed := range mask[:flow.TunnelWord] {
		if fixed != 0 {
			scope.Terms = append(scope.Terms, flow.Term{Word: word, Value: value[word] & fixed, Mask: fixed})
		}
	}
	return scope, true
}

// AnyMAC widens a scope. A gateway's address is not known, so a change for one MAC address may matter for all.
func AnyMAC(scope flow.Match) flow.Match {
	return flow.Match{Terms: slices.DeleteFunc(slices.Clone(scope.Terms), func(t flow.Term) bool { return t.Word == flow.EthDst.Span().Start/64 })}
}

// Report records the packets that break the obligation, with the nodes where they end.
func (o *Obligation) Report(a *symptom.Assessor) {
	broken := o.Broken(a)
	var nodes []*model.Node
	for v := range a.Ends(a.Flow(broken), func(v *graph.Vertex, exit *step.Exit) bool {
		return o.demand == reach || o.to.holds(v.At().Node, exit.Out)
	}) {
		nodes = verdict.Union(nodes, []*model.Node{v.At().Node})
	}
	if nodes == nil && len(a.Starts) > 0 {
		nodes = append(nodes, a.Starts[0].At().Node)
	}
	a.Report(o.Site, nodes, broken, broken)
}
