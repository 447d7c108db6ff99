package trace

import (
	"fmt"
	"maps"
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
)

// AssumptionNotes gives each assumption once, with the nodes that it was made at.
func AssumptionNotes(assumed map[step.Assumption]bool) []string {
	nodes, details := map[step.Assumed][]*model.Node{}, map[step.Assumed][]string{}
	for a := range assumed {
		nodes[a.What] = append(nodes[a.What], a.Node)
		if a.Detail != "" {
			details[a.What] = append(details[a.What], a.Detail)
		}
	}
	notes := []string{}
	for _, what := range slices.Sorted(maps.Keys(nodes)) {
		note := fmt.Sprintf("assumed at %s: %s", verdict.Brief(verdict.NamesOf(nodes[what])), what)
		if list := details[what]; list != nil {
			slices.Sort(list)
			note += " (" + verdict.Brief(slices.Compact(list)) + ")"
		}
		notes = append(notes, note)
	}
	return notes
}

// PortNotes says which of some nodes have no list of ports.
func PortNotes(nodes []*model.Node) []string {
	unlisted := slices.DeleteFunc(slices.Clone(nodes), func(node *model.Node) bool {
		return node.Status.PortsListed || node.WhyUnknown() != ""
	})
	if len(unlisted) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("not checked at %s: the source has no list of ports, so each is taken to exist and to be up", verdict.Brief(verdict.NamesOf(unlisted)))}
}

// Unlinked returns the nodes that no link or tunnel is known to join to another.
func Unlinked(net *model.Network) []*model.Node {
	nodes := verdict.Present(net)
	if len(nodes) < 2 {
		return nil
	}
	return slices.DeleteFunc(nodes, func(node *model.Node) bool { return len(node.Wires) > 0 || facts.TunnelsWithin(net, node) })
}

// LacksLinks reports whether a verdict would be hollow for want of the topology. The dumps of one
// machine show all the links within it, so there a node may well stand alone.
func LacksLinks(net *model.Network) bool {
	alone := Unlinked(net)
	strays := 0
	for _, node := range alone {
		if node.Machine == "" {
			strays++
		}
	}
	return strays > 1 || len(alone) > 1 && len(alone) == len(verdict.Present(net))
}
