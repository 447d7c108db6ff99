// Package failure asks what would happen if a link or a node failed, with the tables as they are:
// multipath routes, select and fast-failover groups and bonds react, and no control plane does.
package failure

import (
	"fmt"
	"maps"
	"slices"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
)

// A Kind says what fails.
type Kind string

// The kinds of failure.
const (
	Links Kind = "links"
	Nodes Kind = "nodes"
)

// A Failure is one link or node that fails.
type Failure struct {
	// Name is such as "link s1:2 - s2:1" or "node s1".
	Name string
	// Nodes are the ends of the link, or the one node.
	Nodes []string
	// Ends are the ports that go down.
	Ends []model.End
}

// List returns each single failure of a kind. Hosts and their own links are left out, since nothing in
// the network can make up for those.
func List(w *model.Network, kind Kind) (all []Failure, err error) {
	if kind != Links && kind != Nodes {
		return nil, fmt.Errorf("what fails is %q or %q, not %q", Links, Nodes, kind)
	}
	hosts := hostNodes(inventory.New(w).Hosts())
	nodes := slices.SortedFunc(slices.Values(w.Nodes), func(a, b *model.Node) int { return playback.CompareNames(a.Name, b.Name) })
	listed := map[string]bool{}
	for _, n := range nodes {
		if n.Status.Absent || hosts[n] {
			continue
		}
		if kind == Nodes {
			all = append(all, nodeFailure(n))
			continue
		}
		for _, at := range portsOf(n) {
			if f, ok := linkAt(at, hosts); ok && !listed[f.Name] {
				all, listed[f.Name] = append(all, f), true
			}
		}
	}
	if all == nil {
		return nil, fmt.Errorf("the source shows no %s that could fail; give the links in a --topology file", kind)
	}
	return all, nil
}

// hostNodes returns the Linux nodes that are hosts themselves.
func hostNodes(hosts *inventory.Hosts) map[*model.Node]bool {
	nodes := map[*model.Node]bool{}
	for _, host := range hosts.All {
		if host.At.Node.Router != nil && host.At.Port == flow.PortLocal {
			nodes[host.At.Node] = true
		}
	}
	return nodes
}

// portsOf returns a node's ports that are listed or linked, and can go down.
func portsOf(n *model.Node) (ends []model.End) {
	numbers := slices.AppendSeq(slices.Collect(maps.Keys(n.Ports)), maps.Keys(n.Wires))
	for _, number := range slices.Compact(slices.Sorted(slices.Values(numbers))) {
		if at := (model.End{Node: n, Port: number}); isUp(at) && n.PortID(number) != "lo" {
			ends = append(ends, at)
		}
	}
	return ends
}

func isUp(at model.End) bool {
	if port := at.Node.Ports[at.Port]; port != nil {
		return !port.Dead
	}
	return !at.Node.Status.PortsListed && !at.Node.Status.Absent
}

func nodeFailure(n *model.Node) Failure {
	f := Failure{Name: "node " + n.Name, Nodes: []string{n.Name}}
	for _, at := range portsOf(n) {
		f.Ends = append(f.Ends, at)
		if wire := n.Wires[at.Port]; wire != nil && len(wire.Peers) == 1 && isCable(at) && isUp(wire.Peers[0]) {
			f.Ends = append(f.Ends, wire.Peers[0])
		}
	}
	return f
}

// isCable is false for the ports that join two parts of one machine.
func isCable(at model.End) bool {
	port := at.Node.Ports[at.Port]
	return at.Port != flow.PortLocal && (port == nil || port.Interface.Type != "patch" && port.Interface.Type != "internal")
}

// linkAt returns the failure of the cable in a port, if that leads to another node or is one of a bond.
func linkAt(at model.End, hosts map[*model.Node]bool) (Failure, bool) {
	ends, wire := []model.End{at}, at.Node.Wires[at.Port]
	switch {
	case wire == nil && bondOf(at) == "":
		return Failure{}, false
	case wire != nil && len(wire.Peers) == 1:
		ends = append(ends, wire.Peers[0])
	}
	if slices.ContainsFunc(ends, func(end model.End) bool { return !isCable(end) || !isUp(end) || hosts[end.Node] }) {
		return Failure{}, false
	}
	slices.SortFunc(ends, func(a, b model.End) int { return playback.CompareNames(a.String(), b.String()) })
	f := Failure{Name: "link " + ends[0].String(), Nodes: []string{ends[0].Node.Name}, Ends: ends}
	if len(ends) > 1 {
		f.Name, f.Nodes = f.Name+" - "+ends[1].String(), append(f.Nodes, ends[1].Node.Name)
	}
	return f, true
}

// bondOf names the bond that a port is a member of, if any.
func bondOf(at model.End) string {
	if at.Node.Switch != nil {
		if port := at.Node.Ports[at.Port]; port != nil {
			return port.Interface.Bond
		}
		return ""
	}
	links := at.Node.Router.Links
	if link := links[at.Node.PortID(at.Port)]; link != nil && links[link.Master] != nil && links[link.Master].Kind == "bond" {
		return link.Master
	}
	return ""
}

// apply makes the failure, and returns the changes to undo.
func (f Failure) apply() (changes []model.Change) {
	for _, at := range f.Ends {
		changes = slices.Concat(changes, cut(at), promoteBackup(at))
	}
	return changes
}

// cut takes a port's carrier away, if it is known what a router then does with its routes. Any other
// port is set down, which withdraws them, as a routing daemon would.
func cut(at model.End) []model.Change {
	if r := at.Node.Router; r != nil && r.Sysctls() != nil && r.Links[at.Node.PortID(at.Port)] != nil && !runsDaemon(at.Node) {
		link := *r.Links[at.Node.PortID(at.Port)]
		link.NoCarrier = true
		return at.Node.AcceptRouting(routing.Update{Op: routing.Replace, Link: &link}, model.Origin{})
	}
	changes, _ := at.Node.SetPortUp(at.Port, false, model.Origin{}) // List has seen the port
	return changes
}

func runsDaemon(n *model.Node) bool {
	if n.Router != nil {
		for route := range n.Router.All() {
			if route.OfDaemon() {
				return true
			}
		}
	}
	return false
}

// promoteBackup lets another member of a Linux bond take over, if the one that has failed was the last at work.
func promoteBackup(failed model.End) []model.Change {
	bond := bondOf(failed)
	if bond == "" || failed.Node.Router == nil {
		return nil
	}
	var spare *routing.Link
	for _, name := range slices.Sorted(maps.Keys(failed.Node.Router.Links)) {
		switch link := failed.Node.Router.Links[name]; {
		case link.Master != bond || link.Down || link.NoCarrier:
		case !link.Backup:
			return nil
		case spare == nil:
			spare = new(*link)
		}
	}
	if spare == nil {
		return nil
	}
	spare.Backup = false
	return failed.Node.AcceptRouting(routing.Update{Op: routing.Replace, Link: spare}, model.Origin{})
}
