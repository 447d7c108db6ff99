package model

import (
	"fmt"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/network"
)

// Endpoint returns the end in the public packages' words.
func (e End) Endpoint() network.Endpoint {
	return network.Endpoint{Node: e.Node.Name, Port: e.Node.PortID(e.Port)}
}

func (e End) String() string { return e.Endpoint().String() }

// Describe returns the node in the public packages' words.
func (n *Node) Describe() network.Node {
	d := network.Node{Name: n.Name, Kind: network.Router, Machine: n.Machine}
	if n.Switch != nil {
		d.Kind = network.Switch
		if id := n.Switch.DatapathID; id != 0 {
			d.DatapathID = fmt.Sprintf("%016x", id)
		}
	}
	return d
}

// Describe returns the rule in the public packages' words.
func (r *Rule) Describe() network.Rule {
	return network.Rule{
		Table: int(r.Table), Priority: int(r.Priority), Text: ofctl.FormatRule(&r.Rule),
		Event: r.Origin.Event, Uncertain: r.Uncertain,
	}
}

// Describe returns the route in the public packages' words, on one line.
func (r *Route) Describe() network.Rule {
	return network.Rule{Table: int(r.Table), Priority: r.Dst.Bits(), Text: iproute.FormatRouteLine(r.Route), Event: r.Origin.Event}
}

// DescribeRules returns a switch's rules or a router's routes, in order.
func (n *Node) DescribeRules() []network.Rule {
	rules := []network.Rule{}
	if n.Router != nil {
		for _, r := range n.Router.Routes() {
			rules = append(rules, r.Describe())
		}
		return rules
	}
	for _, r := range n.Switch.Rules() {
		rules = append(rules, n.DescribeRule(r))
	}
	return rules
}

// DescribeRule is r.Describe for one of the node's rules, with names for the ports that have no number.
func (n *Node) DescribeRule(r *Rule) network.Rule {
	d := r.Describe()
	d.Text = n.NamePorts(d.Text)
	return d
}

// NamePorts puts names in place of the made-up port numbers in the text of a flow or a group.
func (n *Node) NamePorts(text string) string {
	if n.Switch == nil || len(n.Switch.Config.PortNames) == 0 {
		return text
	}
	return ofctl.ReplacePorts(text, func(number uint32) string { return ofctl.QuotePort(n.Switch.Config.PortNames[number]) })
}

// WhyIncomplete is WhyUnknown that also has a reason if only some of the node's rules are known.
func (n *Node) WhyIncomplete() string {
	if why := n.WhyUnknown(); why != "" || n.Switch == nil {
		return why
	}
	return n.Switch.Config.Partial
}

// WhyUnknown says why the node's rules are not known, absence included. It is empty when they are.
func (n *Node) WhyUnknown() string {
	if n.Status.Absent {
		return "it has not been seen yet, or is gone"
	}
	return n.Status.Unknown
}
