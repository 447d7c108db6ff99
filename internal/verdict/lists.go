package verdict

import (
	"fmt"
	"slices"
	"strings"

	"github.com/med/med/internal/state/model"
)

// Brief joins items, and counts those past the first few.
func Brief[T any](items []T) string {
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

// NamesOf returns the names of some nodes.
func NamesOf(nodes []*model.Node) []string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Present returns the nodes that are in the network now.
func Present(net *model.Network) []*model.Node {
	return slices.DeleteFunc(slices.Clone(net.Nodes), func(node *model.Node) bool { return node.Status.Absent })
}

// Union adds the nodes or ports that are not among those yet.
func Union[T comparable](nodes, more []T) []T {
	for _, node := range more {
		if !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}
