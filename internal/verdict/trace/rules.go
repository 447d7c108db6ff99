package trace

import (
	"slices"
	"strings"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/network"
)

// A Use is a rule at the node that holds it.
type Use struct {
	Node *model.Node
	step.Use
}

// NodeRules returns rules as a finding lists them.
func NodeRules(uses []Use) []verdict.NodeRule {
	rules := make([]verdict.NodeRule, len(uses))
	for i, u := range uses {
		rule, _ := u.describe()
		rules[i] = verdict.NodeRule{Node: u.Node.Name, Rule: rule}
	}
	return rules
}

// describe returns the rule or route of a use as users see it, if it has one.
func (u Use) describe() (network.Rule, bool) {
	rule, ok := RuleOf(u.Use)
	if rule.Text = u.Node.NamePorts(rule.Text); u.Rule != nil {
		rule.Logical = u.Node.OVN().Explain(u.Rule.Cookie)
	}
	return rule, ok
}

// LastUse returns the last rule that a packet met in a hop, if any.
func LastUse(hop engine.Hop) []Use {
	for _, u := range slices.Backward(hop.Uses()) {
		if u.Rule != nil || u.Route != nil || u.Filter != nil {
			return []Use{{hop.Node, u}}
		}
	}
	return nil
}

// CycleOf returns the hops that a looping path goes round.
func CycleOf(path *engine.Path) []engine.Hop {
	first := len(path.Hops) - 1
	for path.Hops[first].Node != path.Again.Node || path.Hops[first].In != path.Again.Port {
		first--
	}
	return path.Hops[first:]
}

// DescribeWay writes the nodes of some hops in a row.
func DescribeWay(hops []engine.Hop) string {
	names := make([]string, len(hops))
	for i, hop := range hops {
		names[i] = hop.Node.Name
	}
	return strings.Join(names, " → ")
}
