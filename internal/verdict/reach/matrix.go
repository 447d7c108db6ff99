package reach

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// A Matrix says who reaches whom. A connection that it leaves out fails.
type Matrix struct {
	// Hosts names every host that has an IP address.
	Hosts       []string         `json:"hosts"`
	Connections []verdict.Impact `json:"connections"`
	// Unreached names the hosts that no other reaches.
	Unreached []string `json:"unreached"`
	Notes     []string `json:"notes"`
}

// ErrNoHosts says that a source shows nobody to connect.
var ErrNoHosts = errors.New("the source shows no host with an IP address; give the hosts in a --topology file")

// Survey returns who reaches whom in a state. If from is not empty, it is the only source.
func Survey(ctx context.Context, state *playback.State, from string) (Matrix, error) {
	net := state.Network()
	x := explorerOf(net, state.Faults())
	hosts := x.Hosts().Addressed()
	if len(hosts) == 0 {
		return Matrix{}, ErrNoHosts
	}
	sources, fromOutside := hosts, from == ""
	if from != "" {
		found, err := findParty(net, x.Hosts(), from)
		if err != nil {
			return Matrix{}, err
		}
		if fromOutside = found[0].At.Node == nil; !fromOutside {
			sources = found
		}
	}
	table, err := x.Explore(ctx, sources, fromOutside)
	if err != nil {
		return Matrix{}, err
	}
	if from != "" && fromOutside {
		for _, rows := range [...]Connections{table.Works, table.Hoped, table.Some} {
			maps.DeleteFunc(rows, func(source Source, _ bdd.Set) bool { return source.Name != Outside })
		}
	}
	names, sets := Names{}, x.Sets()
	names.Learn(hosts)
	d := NewDescriber(sets, names)
	m := Matrix{Unreached: []string{}, Notes: x.Notes(), Connections: slices.Concat([]verdict.Impact{},
		d.Describe(evenOut(sets, table.Works), verdict.Works),
		d.Describe(table.Some.Minus(sets, table.Hoped), verdict.Partly),
		d.Describe(table.Hoped.Minus(sets, table.Works), verdict.Undecided))}
	for _, host := range hosts {
		m.Hosts = append(m.Hosts, host.Name)
	}
	m.Hosts = SortNames(m.Hosts)
	m.Unreached = append(m.Unreached, unreached(m.Hosts, m.Connections, from)...)
	m.Connections = append([]verdict.Impact{}, m.Connections...)
	return m, nil
}

// evenOut gives each source those connections to itself that others have to it. What a host does with
// itself says nothing of the network, and should not set it apart from the hosts that are like it.
func evenOut(sets *bdd.Space, connections Connections) Connections {
	even := maps.Clone(connections)
	even.Update(func(source Source, set bdd.Set) bdd.Set { return sets.Minus(set, To(sets, source.Addr)) })
	all := even.FromAnyone(sets)
	even.Update(func(source Source, set bdd.Set) bdd.Set { return sets.Or(set, sets.And(all, To(sets, source.Addr))) })
	return even
}

// unreached returns the hosts that are the destination of no connection from another.
func unreached(hosts []string, groups []verdict.Impact, from string) []string {
	reached := map[string]bool{from: true}
	for _, group := range groups {
		for _, name := range group.To {
			reached[name] = reached[name] || len(group.From) > 1 || group.From[0] != name
		}
	}
	return slices.DeleteFunc(slices.Clone(hosts), func(name string) bool { return reached[name] })
}

func explorerOf(net *model.Network, faults []network.Fault) *Explorer {
	return NewExplorer(facts.New(net), inventory.New(net).Hosts(), faults)
}

// Notes says what the answers so far rest on.
func (x *Explorer) Notes() []string {
	assumed := maps.Clone(x.g.Assumed)
	maps.DeleteFunc(assumed, func(a step.Assumption, _ bool) bool { return a.What == step.HashUnknown })
	return append(trace.AssumptionNotes(assumed), trace.PortNotes(x.g.Network.Nodes)...)
}

// Compare returns the connections that work in one state and not in the other: those that open, and
// those that close. It leaves out the hosts that only one of the states has.
func Compare(ctx context.Context, before, after *playback.State) (opened, closed []verdict.Impact, err error) {
	opened, closed, _, err = CompareSome(ctx, before, after, nil)
	return opened, closed, err
}

// CompareSome is Compare where concerned, if not nil, picks the connections that may differ. It is
// asked only if they are too many to explore them all.
func CompareSome(ctx context.Context, before, after *playback.State, concerned func(*bdd.Space, *inventory.Hosts) Connections) (opened, closed []verdict.Impact, notes []string, err error) {
	var tables [2]Table
	explorers := [...]*Explorer{explorerOf(before.Network(), before.Faults()), explorerOf(after.Network(), after.Faults())}
	if first, second := explorers[0], explorers[1]; first.Costly() || second.Costly() {
		wanted := second.Everything()
		if concerned != nil {
			wanted = concerned(second.Sets(), second.Hosts())
		}
		wanted = second.Sample(wanted)
		second.Focus(wanted)
		carry := first.Sets().Copier(second.Sets())
		wanted.Update(func(_ Source, set bdd.Set) bdd.Set { return carry(set) })
		first.Focus(wanted)
	}
	for i, x := range explorers {
		if len(x.Hosts().Addressed()) == 0 {
			return nil, nil, nil, nil
		}
		if i > 0 {
			carry := x.Sets().Copier(explorers[0].Sets())
			x.routed, x.g.unrouted = carry(explorers[0].routed), carry(explorers[0].g.unrouted)
			for _, rows := range [...]Connections{tables[0].Works, tables[0].Hoped, tables[0].Some} {
				rows.Update(func(_ Source, set bdd.Set) bdd.Set { return carry(set) })
			}
		}
		if tables[i], err = x.Explore(ctx, x.Hosts().Addressed(), true); err != nil {
			return nil, nil, nil, err
		}
	}
	sets, names := explorers[1].Sets(), Names{}
	names.Learn(explorers[1].Hosts().All)
	d := NewDescriber(sets, names)
	lost := func(from, to int) Connections {
		rest := tables[from].Works.Minus(sets, tables[to].Hoped)
		gone, addresses := Departed(sets, explorers[from].Hosts(), explorers[to].Hosts())
		rest.Update(func(source Source, set bdd.Set) bdd.Set {
			if gone[source] {
				return bdd.Empty
			}
			return sets.Minus(set, addresses)
		})
		return rest
	}
	closing := lost(0, 1)
	failing := closing.Minus(sets, tables[1].Some)
	return d.Describe(lost(1, 0), verdict.Works), append(d.Describe(failing, verdict.Fails), d.Describe(closing.Minus(sets, failing), verdict.Partly)...), explorers[1].Omissions(), nil
}

// Departed returns the hosts that were there before and are not now, and the connections to those of
// their addresses that nobody has taken over.
func Departed(sets *bdd.Space, before, now *inventory.Hosts) (sources map[Source]bool, connections bdd.Set) {
	sources = map[Source]bool{}
	for _, host := range before.Addressed() {
		heirs := now.Owning(host.IP.Addr())
		if !slices.ContainsFunc(heirs, func(other model.Host) bool { return other.Name == host.Name }) {
			sources[SourceOf(host)] = true
		}
		if len(heirs) == 0 {
			connections = sets.Or(connections, To(sets, host.IP.Addr()))
		}
	}
	return sources, connections
}
