package failure

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/reach"
)

// A LostSpare is connections that still work, by fewer paths than before.
type LostSpare struct {
	From   []string `json:"from"`
	To     []string `json:"to"`
	Before int      `json:"paths_before"`
	After  int      `json:"paths_after"`
}

// mostPairs bounds the pairs of hosts whose paths are counted.
const mostPairs = 1024

// LostSpares returns the hosts that have fewer paths between them in one state than in an earlier one.
// The paths that fast failover would turn to count. If there are many hosts, the first at each node
// stands for the others, and a note says so.
func LostSpares(ctx context.Context, before, after *playback.State) (lost []LostSpare, notes []string, err error) {
	if !hasSpares(before.Network()) {
		return nil, nil, nil
	}
	var testers [2]*tester
	for i, state := range [...]*playback.State{before, after} {
		w := state.Network().Clone()
		testers[i] = newTester(w, inventory.New(w).Hosts(), nil)
	}
	hosts, notes := sample(testers[0].Hosts().Addressed())
	for _, from := range hosts {
		var counts [2][]int
		for i, t := range testers {
			if counts[i], err = t.countPaths(ctx, reach.SourceOf(from), hosts); err != nil {
				return nil, nil, err
			}
		}
		for i, to := range hosts {
			if was, now := counts[0][i], counts[1][i]; 0 < now && now < was {
				lost = addSpare(lost, LostSpare{[]string{from.Name}, []string{to.Name}, was, now})
			}
		}
	}
	return joinSources(lost), notes, nil
}

// hasSpares reports whether any rule, route or bond has more than one way to choose from.
func hasSpares(w *model.Network) bool {
	return slices.ContainsFunc(w.Nodes, func(n *model.Node) bool {
		if slices.ContainsFunc(portsOf(n), func(at model.End) bool { return bondOf(at) != "" }) {
			return true
		} else if n.Switch != nil {
			return len(n.Switch.Groups) > 0 && len(n.Wires) > 1
		}
		for route := range n.Router.All() {
			if object := n.Router.Nexthops[route.NexthopID]; len(route.Hops) > 1 || object != nil && len(object.Group) > 1 {
				return true
			}
		}
		return false
	})
}

func sample(hosts []model.Host) (some []model.Host, notes []string) {
	if len(hosts)*len(hosts) <= mostPairs {
		return hosts, nil
	}
	taken := map[*model.Node]bool{}
	for _, host := range hosts {
		if !taken[host.At.Node] && len(some)*len(some) < mostPairs {
			some, taken[host.At.Node] = append(some, host), true
		}
	}
	return some, []string{fmt.Sprintf("spare paths were counted among %d of the %d hosts, each at another node", len(some), len(hosts))}
}

// countPaths returns by how many paths a source reaches each of some hosts.
func (t *tester) countPaths(ctx context.Context, source reach.Source, hosts []model.Host) ([]int, error) {
	from := slices.DeleteFunc(slices.Clone(t.Hosts().Owning(source.Addr)), func(host model.Host) bool { return host.Name != source.Name })
	paths, links := make([]map[string]bool, len(hosts)), map[string]Failure{}
	look := func() error {
		table, err := t.Explore(ctx, from, false)
		if err != nil {
			return err
		}
		return bdd.Guard(func() {
			for i, to := range hosts {
				working := t.Sets().And(table.Some[source], reach.To(t.Sets(), to.IP.Addr()))
				if working == bdd.Empty || to.Name == source.Name {
					continue
				}
				if paths[i] == nil {
					paths[i] = map[string]bool{}
				}
				for _, leg := range t.Try(source, working).Forward {
					if leg.Receiver != "" {
						paths[i][t.linksOf(leg, links)] = true
					}
				}
			}
		})
	}
	if err := look(); err != nil {
		return nil, err
	}
	for _, f := range slices.Collect(maps.Values(links)) {
		if slices.ContainsFunc(f.Ends, failsOver) {
			if err := t.during(f, look); err != nil {
				return nil, err
			}
		}
	}
	counts := make([]int, len(hosts))
	for i := range counts {
		counts[i] = len(paths[i])
	}
	return counts, nil
}

// linksOf names a path by its links, and adds those to a list.
func (t *tester) linksOf(leg reach.Leg, links map[string]Failure) string {
	var names []string
	for _, hop := range leg.Hops {
		if f, ok := linkAt(model.End{Node: hop.Node, Port: hop.Out}, t.hosts); ok {
			names, links[f.Name] = append(names, f.Name), f
		}
	}
	return strings.Join(names, "\n")
}

// failsOver reports whether a node has a way in reserve for when a port goes down.
func failsOver(at model.End) bool {
	if at.Node.Switch != nil {
		for _, group := range at.Node.Switch.Groups {
			if group.Type == flow.GroupTypeFailover {
				return true
			}
		}
	}
	return bondOf(at) != ""
}

// addSpare joins the destinations of one source that fare alike.
func addSpare(all []LostSpare, one LostSpare) []LostSpare {
	i := slices.IndexFunc(all, func(s LostSpare) bool {
		return s.From[0] == one.From[0] && s.Before == one.Before && s.After == one.After
	})
	if i < 0 {
		return append(all, one)
	}
	all[i].To = reach.SortNames(append(all[i].To, one.To...))
	return all
}

func joinSources(all []LostSpare) (joined []LostSpare) {
	for _, one := range all {
		i := slices.IndexFunc(joined, func(s LostSpare) bool {
			return slices.Equal(s.To, one.To) && s.Before == one.Before && s.After == one.After
		})
		if i < 0 {
			joined = append(joined, one)
		} else {
			joined[i].From = reach.SortNames(append(joined[i].From, one.From...))
		}
	}
	return joined
}
