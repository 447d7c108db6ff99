package debugger

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/model"
)

// brief joins items, and counts those past the first few.
func brief[T any](items []T) string {
	const most = 6
	words := make([]string, 0, most)
	for _, item := range items[:min(most, len(items))] {
		words = append(words, fmt.Sprint(item))
	}
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(words, ", "), len(items)-most)
	}
	return strings.Join(words, ", ")
}

func namesOf(nodes []*model.Node) []string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// assumptionNotes gives each assumption once, with the nodes that it was made at.
func assumptionNotes(assumed map[forward.Assumption]bool) []string {
	nodes, details := map[forward.Assumed][]*model.Node{}, map[forward.Assumed][]string{}
	for a := range assumed {
		nodes[a.What] = append(nodes[a.What], a.Node)
		if a.Detail != "" {
			details[a.What] = append(details[a.What], a.Detail)
		}
	}
	notes := []string{}
	for _, what := range slices.Sorted(maps.Keys(nodes)) {
		note := fmt.Sprintf("assumed at %s: %s", brief(namesOf(nodes[what])), what)
		if list := details[what]; list != nil {
			slices.Sort(list)
			note += " (" + brief(slices.Compact(list)) + ")"
		}
		notes = append(notes, note)
	}
	return notes
}

func portNotes(nodes []*model.Node) []string {
	unlisted := slices.DeleteFunc(slices.Clone(nodes), func(node *model.Node) bool {
		return node.Status.PortsListed || node.WhyUnknown() != ""
	})
	if len(unlisted) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("not checked at %s: the source has no list of ports, so each is taken to exist and to be up", brief(namesOf(unlisted)))}
}

func present(net *model.Network) []*model.Node {
	return slices.DeleteFunc(slices.Clone(net.Nodes), func(node *model.Node) bool { return node.Status.Absent })
}

// unlinked returns the nodes that no link or tunnel is known to join to another.
func unlinked(net *model.Network) []*model.Node {
	nodes := present(net)
	if len(nodes) < 2 {
		return nil
	}
	return slices.DeleteFunc(nodes, func(node *model.Node) bool { return len(node.Wires) > 0 || forward.TunnelsWithin(net, node) })
}

// lacksLinks reports whether a verdict would be hollow for want of the topology. The dumps of one
// machine show all the links within it, so there a node may well stand alone.
func lacksLinks(net *model.Network) bool {
	alone := unlinked(net)
	strays := 0
	for _, node := range alone {
		if node.Machine == "" {
			strays++
		}
	}
	return strays > 1 || len(alone) > 1 && len(alone) == len(present(net))
}

// hingesOnLinks reports whether a loss rests on which ports are edges and where hosts are, in a
// network that lacks links. The unknown finding that asks for those stands for it.
func hingesOnLinks(net *model.Network, at site) bool {
	return (at.why == forward.Hairpin || at.why == forward.WrongHost) && len(at.node.Wires) == 0 && lacksLinks(net)
}
