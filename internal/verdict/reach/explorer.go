package reach

import (
	"cmp"
	"context"
	"maps"
	"math/bits"
	"net/netip"
	"reflect"
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/network"
)

// An Explorer tells which connections of a network work, as that changes. It works out again only
// those of the sources whose way a change has altered.
type Explorer struct {
	// Poll, if not nil, is called now and then during an exploration. An error ends that.
	Poll func() error

	g       *relay
	tracer  *engine.Engine
	senders *Senders // nil when out of date

	// live is nil until it is needed. It was built for setting, and is yet to be told of pending.
	live    *graph.Live
	setting setting
	within  []flow.Match
	pending []model.Change
	starts  map[model.Host]*start
	// gates holds the ports by which packets have left for the outside. It sends its own in by them.
	gates []model.End
	// routed holds the sources that were first seen to leave as they are. The outside can route to
	// those, and not to the ones that were first seen to leave translated.
	routed bdd.Set

	// focus, if not nil, holds the only connections to explore. sampled counts the times that Sample left some out.
	focus   Connections
	sampled int
}

// A setting is what all steps of a graph rest on.
type setting struct {
	domain        bdd.Set
	apart, shared bool
}

// A Table tells how the connections of each source fare.
type Table struct {
	// Works holds those that work for every choice.
	Works Connections
	// Hoped also holds those that may, for all that is known.
	Hoped Connections
	// Some also holds those that work partly. The rest fail.
	Some Connections
}

// NewExplorer returns an explorer of the network that the facts are of. The caller keeps those up to date.
func NewExplorer(known *facts.Facts, hosts *inventory.Hosts, faults []network.Fault) *Explorer {
	x := &Explorer{g: &relay{Engine: engine.New(known), faults: faults}, tracer: engine.New(known)}
	x.g.ends = ends{sets: x.g.Sets, hosts: hosts, outside: outsideAddresses}
	return x
}

// Sets returns the Space of the explorer's sets.
func (x *Explorer) Sets() *bdd.Space { return x.g.Sets }

// Hosts returns the hosts that the explorer goes by.
func (x *Explorer) Hosts() *inventory.Hosts { return x.g.hosts }

// Faults returns the faults that the explorer goes by.
func (x *Explorer) Faults() []network.Fault { return x.g.faults }

// SetScene gives the explorer the hosts and faults of now, and reports whether they differ.
func (x *Explorer) SetScene(hosts *inventory.Hosts, faults []network.Fault) (differs bool) {
	if !slices.EqualFunc(faults, x.g.faults, func(a, b network.Fault) bool {
		a.For = b.For
		return reflect.DeepEqual(a, b)
	}) {
		x.dropAll()
		differs = true
	}
	if hosts != x.g.hosts && !slices.Equal(hosts.All, x.g.hosts.All) {
		counts := map[model.Host]int{}
		for _, host := range hosts.All {
			counts[host]++
		}
		for _, host := range x.g.hosts.All {
			counts[host]--
		}
		maps.DeleteFunc(counts, func(_ model.Host, n int) bool { return n == 0 })
		x.touch(slices.Collect(maps.Keys(counts)))
		x.senders, differs = nil, true
	}
	x.g.hosts, x.g.faults = hosts, faults
	return differs
}

// touch marks the steps that deliver to some hosts, and every source's answer, as out of date.
func (x *Explorer) touch(hosts []model.Host) {
	const fewHosts = 16
	if clear(x.starts); len(hosts) > fewHosts {
		x.dropAll()
	}
	for _, host := range hosts {
		x.Learn([]model.Change{{Node: host.At.Node, New: &host}})
	}
}

func (x *Explorer) dropAll() { x.live, x.pending, x.starts = nil, nil, nil }

// Learn takes in changes, whether they were made or undone. It costs nothing until the next question.
func (x *Explorer) Learn(changes []model.Change) {
	const fewChanges = 1 << 12
	if x.live == nil {
		return
	}
	if x.pending = append(x.pending, changes...); len(x.pending) > fewChanges+x.g.Size/4 {
		x.dropAll()
	}
}

// catchUp tells the graph of the pending changes, and forgets the answers that they may have altered.
func (x *Explorer) catchUp() {
	clear(x.g.turns)
	if len(x.pending) > 0 && x.live.Update(x.pending) {
		altered := x.live.Upstream()
		maps.DeleteFunc(x.starts, func(_ model.Host, s *start) bool { return altered[s.v] })
	}
	x.pending = x.pending[:0]
}

// Concerns reports whether changes may matter to any connection. It is quick, and needs no step.
func (x *Explorer) Concerns(changes []model.Change, hosts *inventory.Hosts) bool {
	return slices.ContainsFunc(changes, func(change model.Change) bool {
		switch object := cmp.Or(change.New, change.Old).(type) {
		case *model.Rule:
			return x.concerns(object.Match, hosts)
		case *model.Route:
			return object.Type == routing.Local || x.concerns(object.Match, hosts)
		}
		return true
	})
}

// concerns reports whether a packet of a connection can meet a match. Without NAT it is for a host or the outside.
func (x *Explorer) concerns(m flow.Match, hosts *inventory.Hosts) bool {
	ethType, typed := m.Get(flow.EthType)
	switch {
	case typed.IsZero():
		return true
	case ethType.Lo != flow.EthIPv4 && ethType.Lo != flow.EthIPv6:
		return ethType.Lo != flow.EthARP
	}
	header := m.Header()
	f := familyIn(&header)
	if x.rewrites(f.dst) || x.rewrites(f.src) || x.g.routersAnswer {
		return true
	}
	_, mask := m.Get(f.dst)
	mask = mask.Shl(128 - f.dst.Span().Bits)
	length := bits.LeadingZeros64(^mask.Hi)
	if length == 64 {
		length += bits.LeadingZeros64(^mask.Lo)
	}
	prefix := netip.PrefixFrom(addressIn(&header, f.dst), length)
	return hosts.AnyWithin(prefix) || slices.ContainsFunc(x.g.outside, prefix.Contains)
}

func (x *Explorer) rewrites(f flow.Field) bool { return !x.g.Rewritten.Get(f).IsZero() }

// Stateful reports whether a reply may fare by what its first packet did on the way.
func (x *Explorer) Stateful() bool {
	return slices.ContainsFunc(x.g.Network.Nodes, func(node *model.Node) bool {
		return !x.g.Of(node).Read.Get(flow.CTState).IsZero()
	})
}

// Explore returns how the connections of some hosts fare, and with fromOutside those of the outside.
// A host's connections to itself, and to others at its port, count as working. It fails with
// bdd.ErrTooLarge past a limit.
func (x *Explorer) Explore(ctx context.Context, sources []model.Host, fromOutside bool) (Table, error) {
	return x.explore(ctx, sources, bdd.Full, fromOutside)
}

// explore is Explore for the first packets in wanted.
func (x *Explorer) explore(ctx context.Context, sources []model.Host, wanted bdd.Set, fromOutside bool) (Table, error) {
	table := Table{Connections{}, Connections{}, Connections{}}
	x.g.Sets.Poll = ctx.Err
	if x.Poll != nil {
		x.g.Sets.Poll = x.Poll
	}
	defer func() { x.g.Sets.Poll = nil }()
	err := bdd.Guard(func() {
		x.prepare(wanted, sources)
		if x.tabulate(table, sources); fromOutside {
			x.tabulate(table, x.strangers())
		}
	})
	if err != nil {
		x.dropAll()
	}
	return table, err
}

// prepare brings the graph up to date.
//
// Where sessions are kept, each source has its own zones and so its own steps, and its addresses are
// constants, which makes those steps quick. Elsewhere they are variables, and sources share their steps.
func (x *Explorer) prepare(wanted bdd.Set, sources []model.Host) {
	g := x.g
	g.Complete()
	g.Sets.Allow(max(g.Sets.Allowed(), 4*step.BaseNodes+step.NodesPerRule*g.Size))
	if x.senders == nil {
		x.senders = NewSenders(g.Sets, g.hosts)
	}
	now := setting{apart: g.routersAnswer || x.Stateful()}
	now.shared = !now.apart && !x.rewrites(flow.IPDst) && !x.rewrites(flow.IPv6Dst)
	for _, f := range [...]*family{ipv4, ipv6} {
		if x.senders.of(f).hosts != bdd.Empty || slices.ContainsFunc(sources, func(host model.Host) bool { return familyOf(host.IP.Addr()) == f }) {
			now.domain = g.Sets.Or(now.domain, g.Sets.And(g.Sets.And(wanted, x.destinations(f)), f.services(g.Sets)))
		}
	}
	if x.live == nil || now != x.setting || now.shared && !slices.EqualFunc(x.within, x.addressSpace(), flow.Match.Equal) {
		x.setting, g.shared, x.pending, x.starts = now, now.shared, nil, map[model.Host]*start{}
		x.live = graph.NewRelayed(&graph.Graph{}, g.Engine, now.domain, g, now.apart)
		if x.within = nil; now.shared {
			x.within = x.addressSpace()
			x.live.Within(x.within)
		}
	}
	x.catchUp()
}

// addressSpace returns the packets between the outside and, in each family, a prefix that holds every host.
// A table's rules for other addresses need not be looked at.
func (x *Explorer) addressSpace() (scopes []flow.Match) {
	var prefixes []netip.Prefix
	for _, everything := range [...]netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		if hosts := x.g.hosts.Within(netip.PrefixFrom(everything, 0)); len(hosts) > 0 {
			prefix := symbolic.Single(hosts[0].IP.Addr())
			for !prefix.Contains(hosts[len(hosts)-1].IP.Addr()) {
				prefix = netip.PrefixFrom(prefix.Addr(), prefix.Bits()-1).Masked()
			}
			prefixes = append(prefixes, prefix)
		}
	}
	for _, addr := range x.g.outside {
		prefixes = append(prefixes, symbolic.Single(addr))
	}
	for _, to := range prefixes {
		for _, from := range prefixes {
			if m := symbolic.Destined(to); from.Addr().Is4() == to.Addr().Is4() {
				symbolic.Narrow(&m, from, false)
				scopes = append(scopes, m)
			}
		}
	}
	return scopes
}

// hidden returns the connections to the hosts that the outside has no route to.
func (x *Explorer) hidden() bdd.Set {
	var all []bdd.Set
	for _, host := range x.g.hosts.Addressed() {
		if addr := host.IP.Addr(); x.g.unrouted != bdd.Empty && x.g.Sets.Meets(x.g.unrouted, from(x.g.Sets, addr)) {
			all = append(all, To(x.g.Sets, addr))
		}
	}
	return x.g.Sets.OrAll(all)
}

// strangers returns the outside as a host at each of its gates.
func (x *Explorer) strangers() (hosts []model.Host) {
	for _, addr := range x.g.outside {
		for _, at := range x.gates {
			if x.senders.of(familyOf(addr)).hosts != bdd.Empty && inventory.Plugged(at) {
				hosts = append(hosts, model.Host{Name: Outside, At: at, IP: symbolic.Single(addr)})
			}
		}
	}
	return hosts
}

// noteLeaving notes where and how the packets of the view leave for the outside.
func (x *Explorer) noteLeaving() {
	g, leaving := x.g, map[step.End]bdd.Set{}
	for _, v := range x.live.Vertices {
		for _, e := range v.Edges {
			if e.End != turnTranslated && e.End != turnAsItIs {
				continue
			}
			if e.End == turnAsItIs && g.Virtual(e.Next.Node) {
				continue // maybe to a chassis that may yet translate them
			}
			sources := g.Sets.Forget(g.Sets.Sometimes(g.Sets.And(e.May, v.Reach), bdd.Var(flow.EthSrc.Span().Start)), 0, firstOfSource)
			leaving[e.End] = g.Sets.Or(leaving[e.End], g.Sets.And(sources, having(g.Sets, flow.EthType, v.Packet.Value.Get(flow.EthType).Lo)))
			x.gates = verdict.Union(x.gates, []model.End{{Node: e.Next.Node, Port: e.Next.Port}})
		}
	}
	x.routed = g.Sets.Or(x.routed, leaving[turnAsItIs])
	if grown := g.Sets.Or(g.unrouted, g.Sets.Minus(leaving[turnTranslated], x.routed)); grown != g.unrouted {
		// That alters no host's answer now, as none of those sources leaves as it is.
		g.unrouted = grown
		for _, stranger := range x.strangers() {
			x.Learn([]model.Change{{Node: stranger.At.Node, New: &stranger}})
			delete(x.starts, stranger)
		}
	}
}

// Crowded reports whether most of what the explorer holds is no longer of use.
func (x *Explorer) Crowded() bool { return x.g.Sets.Len() > x.g.Sets.Allowed()/3 }

// Compact forgets every step and moves to a new Space. It returns the function that brings a set along.
func (x *Explorer) Compact() func(bdd.Set) bdd.Set {
	old := x.g.Engine
	x.dropAll()
	x.g.Engine, x.tracer, x.senders = engine.New(old.Facts), engine.New(old.Facts), nil
	x.g.sets = x.g.Sets
	carry := x.g.Sets.Copier(old.Sets)
	x.routed, x.g.unrouted = carry(x.routed), carry(x.g.unrouted)
	x.focus.Update(func(_ Source, set bdd.Set) bdd.Set { return carry(set) })
	return carry
}
