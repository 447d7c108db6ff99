// Package logical tells in OVN's own names what its flows do: the way that a packet takes, the change
// that a flow comes from, and where the flows differ from the logical ones.
package logical

import (
	"slices"
	"strings"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/verdict"
)

// A Step is one thing that a packet meets in OVN's logical network.
type Step struct {
	// Kind is "port", "switch", "router", "chassis", "acl", "route", "policy", "nat", "load_balancer",
	// or "flow" for a logical flow of OVN's own that ends the way.
	Kind string `json:"kind"`
	// Name is that of a port, switch, router, chassis or load balancer.
	Name string `json:"name,omitempty"`
	Text string `json:"text"`
	// UUID is the row's: a northbound one for an ACL, route, policy, NAT rule or load balancer.
	UUID string `json:"uuid"`
	// Sets are the address sets and port groups that an ACL names, with their members.
	Sets []string `json:"sets,omitempty"`
}

// kinds holds the northbound tables whose rows are worth a step.
var kinds = map[string]string{
	"ACL": "acl", "Logical_Router_Static_Route": "route", "Logical_Router_Policy": "policy", "NAT": "nat", "Load_Balancer": "load_balancer",
}

// Way returns a path's way through the logical network. It is nil if the path meets no flow that
// the databases know.
func Way(path *engine.Path) []Step {
	var w way
	for _, hop := range path.Hops {
		if w.view = hop.Node.OVN(); !w.view.Exists() {
			return nil
		}
		w.exit = ovn.Row{}
		for _, use := range hop.Uses() {
			if use.Rule != nil {
				w.meet(hop, use.Rule)
			}
		}
		if w.exit.Exists() {
			w.place("port", w.exit)
		}
	}
	if outcome := path.Outcome(); w.last.Exists() && !w.lastShown && outcome != step.Delivered && outcome != step.Loop {
		w.steps = append(w.steps, Step{Kind: "flow", Text: "logical flow " + w.last.String(), UUID: w.last.UUID()})
	}
	return w.steps
}

type way struct {
	view              ovn.View
	steps             []Step
	chassis, datapath ovn.Row
	exit              ovn.Row // the port by which the packet leaves this node
	last              ovn.Flow
	lastShown         bool // a step stands for the last logical flow
}

func (w *way) place(kind string, row ovn.Row) {
	text := kind + " " + row.Name()
	if row.Text("type") == "localnet" {
		text += ", on the provider network " + row.Option("options", "network_name")
	}
	w.steps = append(w.steps, Step{Kind: kind, Name: row.Name(), Text: text, UUID: row.UUID()})
}

func (w *way) meet(hop engine.Hop, rule *model.Rule) {
	row := w.view.Cookie(rule.Cookie)
	if !row.Exists() {
		return
	}
	if chassis := hop.Node.Chassis(); chassis.Exists() && chassis.UUID() != w.chassis.UUID() {
		w.chassis = chassis
		w.place("chassis", chassis)
	}
	switch row.Table() {
	case "Port_Binding":
		if rule.Table == 0 {
			w.place("port", row)
		} else if port := hop.Node.Ports[hop.Out]; outputs(rule, hop.Out) && (port == nil || port.Interface.Options["remote_ip"] == "") && !setsTunnel(rule) {
			w.exit, w.last = row, ovn.Flow{}
		}
	case "Logical_Flow":
		if datapath := w.view.Datapath(datapathOf(rule)); datapath.Exists() && datapath.UUID() != w.datapath.UUID() {
			w.datapath = datapath
			w.place(datapath.Noun(), datapath)
		}
		w.last = ovn.Flow{Row: row}
		w.lastShown = w.explain(w.last)
	}
}

// explain adds the step that a logical flow stands for, and reports whether there is one.
func (w *way) explain(f ovn.Flow) bool {
	source := f.Source()
	s := Step{Kind: kinds[source.Table()], UUID: source.UUID()}
	switch actions := f.Text("actions"); {
	case s.Kind == "", s.Kind == "nat" && !strings.Contains(actions, "nat("+source.Text("external_ip")) &&
		!strings.Contains(actions, "zone("+source.Text("external_ip")) && !strings.Contains(actions, "("+source.Text("logical_ip")):
		return false // the other flows of a NAT rule answer ARP, or look for a connection
	case s.Kind == "load_balancer":
		if f.Backends() == "" || !strings.Contains(f.Text("match"), "ct.new") {
			return false
		}
		s.Name, s.Text = source.Name(), source.String()+": "+f.Backends()
	case s.Kind == "acl":
		s.Text, s.Sets = source.String(), f.Sets(w.datapath)
	default:
		s.Text = source.String()
	}
	if n := len(w.steps); n == 0 || w.steps[n-1].UUID != s.UUID {
		w.steps = append(w.steps, s)
	}
	return s.Kind == "acl" || s.Kind == "policy"
}

func outputs(rule *model.Rule, port uint32) bool {
	return slices.ContainsFunc(rule.Actions, func(a flow.Action) bool {
		output, ok := a.(flow.Output)
		return ok && output.Port == port
	})
}

func setsTunnel(rule *model.Rule) bool {
	return slices.ContainsFunc(rule.Actions, func(a flow.Action) bool {
		set, ok := a.(flow.SetField)
		return ok && set.Field == flow.TunID
	})
}

// datapathOf returns the tunnel key of the logical switch or router that a flow is for, or zero.
func datapathOf(rule *model.Rule) uint64 {
	key, _ := rule.Match.Get(flow.Metadata)
	return key.Lo
}

// Notes says where the databases do not belong to a network's flows, or to each other.
func Notes(net *model.Network) (notes []string) {
	if net.OVN.Mismatched() {
		notes = append(notes, "OVN's northbound database is not of the same cloud as the southbound one, so it lends no names")
	}
	if foreign := foreignBridges(net); foreign != nil {
		notes = append(notes, "OVN's databases do not belong to the flows of "+verdict.Brief(foreign)+", so they lend those no names")
	}
	if net.OVN.Exists() && !net.OVN.HasSouthbound() {
		notes = append(notes, "only the southbound database ties flows to OVN's names; add ovnsb_db.db")
	}
	return notes
}

func foreignBridges(net *model.Network) (names []string) {
	for _, n := range net.Nodes {
		if net.OVN.HasSouthbound() && n.Switch != nil && isIntegrationBridge(n) && !n.FollowsOVN() {
			names = append(names, n.Name)
		}
	}
	return names
}

// isIntegrationBridge reports whether a switch has, or by its name should have, the flows of
// ovn-controller. That keeps the first logical table at 8, with the datapath in the metadata.
func isIntegrationBridge(n *model.Node) bool {
	if n.Switch == nil || n.Status.Absent {
		return false
	}
	if table := n.Switch.Tables[firstLogicalTable]; table != nil {
		for rule := range table.Rules.All() {
			if rule.Cookie != 0 && datapathOf(rule) != 0 {
				return true
			}
		}
	}
	return strings.HasSuffix(n.Name, "br-int") && n.Chassis().Exists()
}

const firstLogicalTable = 8
