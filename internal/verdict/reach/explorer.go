package reach

import (
	"cmp"
	"context"
	"math/bits"
	"net/netip"
	"reflect"
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/network"
)

// An Explorer tells which connections of a network work, as that changes. It redoes only the steps
// that a change may have altered.
type Explorer struct {
	g      *graph
	tracer *engine.Engine
	// universe holds, for each family, the first packets that hosts send. It is nil when out of date.
	universe map[*family]*senders
	starts   []start // of the last round
	// gates holds the ports by which packets have left for the outside. It sends its own in by them.
	gates []model.End
	// The outside can route to the sources that were first seen to leave as they are, and not to
	// those that were first seen to leave translated.
	routed, unrouted bdd.Set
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
	x := &Explorer{g: newGraph(known), tracer: engine.New(known)}
	x.g.hosts, x.g.faults, x.g.outside = hosts, faults, outsideAddresses
	return x
}

// Sets returns the Space of the explorer's sets.
func (x *Explorer) Sets() *bdd.Space { return x.g.Sets }

// Hosts returns the hosts that the explorer goes by.
func (x *Explorer) Hosts() *inventory.Hosts { return x.g.hosts }

// SetScene gives the explorer the hosts and faults of now, and reports whether they differ.
func (x *Explorer) SetScene(hosts *inventory.Hosts, faults []network.Fault) bool {
	alike := func(a, b network.Fault) bool {
		a.For = b.For
		return reflect.DeepEqual(a, b)
	}
	same := (hosts == x.g.hosts || slices.Equal(hosts.All, x.g.hosts.All)) && slices.EqualFunc(faults, x.g.faults, alike)
	if x.g.hosts, x.g.faults = hosts, faults; !same {
		x.universe = nil
		x.dropAll()
	}
	return !same
}

func (x *Explorer) dropAll() {
	clear(x.g.turns)
	for node := range x.g.stepped {
		x.g.drop(node, func(*vertex) bool { return true })
	}
}

// Forget drops the steps that changes may have altered, whether they were made or undone. It reports
// whether the last answer may be out of date for that.
func (x *Explorer) Forget(changes []model.Change) (stale bool) {
	for _, change := range changes {
		var match flow.Match
		switch object := cmp.Or(change.New, change.Old).(type) {
		case *model.Rule:
			match = object.Match
		case *model.Route:
			if match = object.Match; object.Type == routing.Local { // it may be a neighbour's next hop
				x.dropAll()
				return true
			}
		case *flow.Meter:
			continue
		case *model.Group, *routing.Nexthop, *routing.Neighbour:
		default:
			x.dropAll()
			return true
		}
		if len(x.g.stepped[change.Node]) > 0 && x.concerns(match) {
			// A router may look a packet's source up too, and a switch may rewrite it before it meets the rule.
			var terms []flow.Term
			if change.Node.Switch != nil {
				terms = x.g.Scope(match, change.Node).Terms
			}
			stale = x.g.drop(change.Node, func(v *vertex) bool { return x.g.Sets.Meets(v.covered, v.Packet.Meeting(x.g.Sets, terms)) }) || stale
		}
	}
	return stale
}

// Concerns reports whether changes may matter to any connection. It is quick, and needs no step.
func (x *Explorer) Concerns(changes []model.Change) bool {
	return slices.ContainsFunc(changes, func(change model.Change) bool {
		switch object := cmp.Or(change.New, change.Old).(type) {
		case *model.Rule:
			return x.concerns(object.Match)
		case *model.Route:
			return object.Type == routing.Local || x.concerns(object.Match)
		}
		return true
	})
}

// concerns reports whether a packet of a connection can meet a match. Without NAT it is for a host or the outside.
func (x *Explorer) concerns(m flow.Match) bool {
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
	return len(x.g.hosts.Within(prefix)) > 0 || slices.ContainsFunc(x.g.outside, prefix.Contains)
}

func (x *Explorer) rewrites(f flow.Field) bool { return !x.g.Rewritten.Get(f).IsZero() }

// Stateful reports whether a reply may fare by what its first packet did on the way.
func (x *Explorer) Stateful() bool {
	return slices.ContainsFunc(x.g.Network.Nodes, func(node *model.Node) bool {
		return node.Switch != nil && !x.g.Of(node).Read.Get(flow.CTState).IsZero()
	})
}

// Explore returns how the connections of some hosts fare, and with fromOutside those of the outside.
// A host's connections to itself, and to others at its port, count as working. It fails with
// bdd.ErrTooLarge past a limit.
func (x *Explorer) Explore(ctx context.Context, sources []model.Host, fromOutside bool) (Table, error) {
	return x.explore(ctx, sources, bdd.Full, fromOutside)
}

// explore is Explore for the first packets in wanted.
func (x *Explorer) explore(ctx context.Context, sources []model.Host, wanted bdd.Set, fromOutside bool) (table Table, err error) {
	tooLarge := bdd.Guard(func() {
		x.g.beginRound()
		x.starts = x.putIn(x.starts[:0], sources, wanted)
		if err = x.settle(ctx); err == nil && fromOutside && len(x.gates) > 0 {
			x.starts = x.putIn(x.starts, x.strangers(x.gates), x.g.Sets.Minus(wanted, x.hidden()))
			err = x.settle(ctx)
		}
		if err == nil {
			x.g.solve(x.unrouted)
			table = x.tabulate(x.starts)
		}
	})
	return table, cmp.Or(tooLarge, err)
}

// hidden returns the connections to the hosts that the outside has no route to.
func (x *Explorer) hidden() bdd.Set {
	var all []bdd.Set
	for _, host := range x.g.hosts.Addressed() {
		if addr := host.IP.Addr(); x.unrouted != bdd.Empty && x.g.Sets.Meets(x.unrouted, from(x.g.Sets, addr)) {
			all = append(all, To(x.g.Sets, addr))
		}
	}
	return unionOf(x.g.Sets, all)
}

// strangers returns the outside as a host at each of some ports.
func (x *Explorer) strangers(ports []model.End) (hosts []model.Host) {
	for _, addr := range x.g.outside {
		for _, at := range ports {
			if slices.ContainsFunc(x.g.hosts.Addressed(), func(host model.Host) bool { return host.IP.Addr().Is4() == addr.Is4() }) {
				hosts = append(hosts, model.Host{Name: Outside, At: at, IP: symbolic.Single(addr)})
			}
		}
	}
	return hosts
}

// settle follows the packets that were put in, and notes how they leave for the outside.
func (x *Explorer) settle(ctx context.Context) error {
	g := x.g
	if err := g.spread(ctx.Err); err != nil {
		return err
	}
	var leaving [answered]bdd.Set
	for _, v := range g.reached {
		for _, e := range v.edges {
			if e.kind != outTranslated && e.kind != outAsItIs || !g.Sets.Meets(e.may, v.reach) {
				continue
			}
			sources := g.Sets.Forget(g.Sets.Sometimes(g.Sets.And(e.may, v.reach), bdd.Var(flow.EthSrc.Span().Start)), 0, firstOfSource)
			leaving[e.kind] = g.Sets.Or(leaving[e.kind], g.Sets.And(sources, having(g.Sets, flow.EthType, v.Packet.Value.Get(flow.EthType).Lo)))
			if gate := (model.End{Node: e.to.Node, Port: e.to.Port}); !slices.Contains(x.gates, gate) {
				x.gates = append(x.gates, gate)
			}
		}
	}
	x.routed = g.Sets.Or(x.routed, g.Sets.Minus(leaving[outAsItIs], x.unrouted))
	x.unrouted = g.Sets.Or(x.unrouted, g.Sets.Minus(leaving[outTranslated], x.routed))
	return nil
}

// Crowded reports whether most of what the explorer holds is no longer of use.
func (x *Explorer) Crowded() bool {
	const spare = 1 << 14
	return x.g.Sets.Len() > x.g.Sets.Allowed()/4 || len(x.g.vertices) > 4*len(x.g.reached)+spare
}

// Compact forgets every step and moves to a new Space. It returns the function that brings a set along.
func (x *Explorer) Compact() func(bdd.Set) bdd.Set {
	old := x.g
	x.g, x.universe, x.starts = newGraph(old.Facts), nil, nil
	x.g.hosts, x.g.faults, x.g.outside, x.g.routersAnswer = old.hosts, old.faults, old.outside, old.routersAnswer
	x.tracer = engine.New(old.Facts)
	carry := x.g.Sets.Copier(old.Sets)
	x.routed, x.unrouted = carry(x.routed), carry(x.unrouted)
	return carry
}
