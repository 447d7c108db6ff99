package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
)

// Node finds a node by its name, by its datapath id (in hex, or else in decimal), or by a name that
// differs only in letter case or in lacking "MACHINE/".
func (w *Network) Node(name string) (*Node, error) {
	digits := strings.TrimPrefix(strings.ReplaceAll(strings.TrimPrefix(strings.ToLower(name), "dpid:"), ":", ""), "0x")
	hasID := func(text string, base int) func(*Node) bool {
		id, err := strconv.ParseUint(text, base, 64)
		return func(n *Node) bool { return err == nil && id != 0 && n.Switch != nil && n.Switch.DatapathID == id }
	}
	for _, fits := range []func(*Node) bool{
		func(n *Node) bool { return n.Name == name },
		func(n *Node) bool { return n.Machine+"/"+n.Name == name || strings.HasSuffix(n.Name, "/"+name) },
		func(n *Node) bool { return strings.EqualFold(n.Name, name) },
		hasID(digits, 16),
		hasID(name, 10),
	} {
		found := slices.DeleteFunc(slices.Clone(w.Nodes), func(n *Node) bool { return !fits(n) })
		if len(found) == 1 {
			return found[0], nil
		}
		if len(found) > 1 {
			return nil, fmt.Errorf("%q may be any of %s", name, someOf(nodeNames(found), name))
		}
	}
	if len(w.Nodes) == 0 {
		return nil, fmt.Errorf("no node %q: the source has no switch or router", name)
	}
	if i := slices.IndexFunc(w.Hosts, func(h *Host) bool { return h.Name == name }); i >= 0 {
		return nil, fmt.Errorf("no node %q: that is a host, at %s", name, w.Hosts[i].At)
	}
	return nil, fmt.Errorf("no node %q; the nodes are %s", name, someOf(nodeNames(w.Nodes), name))
}

func nodeNames(nodes []*Node) []string {
	names := make([]string, len(nodes))
	for i, n := range nodes {
		names[i] = n.Name
	}
	return names
}

// someOf lists names. Of too many, it lists those that begin most like wanted.
func someOf(names []string, wanted string) string {
	const most = 24
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	shared := func(name string) int {
		i := 0
		for i < min(len(name), len(wanted)) && name[i] == wanted[i] {
			i++
		}
		return i
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(shared(b), shared(a)) })
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// Port finds a port by its id or its name. A node whose ports were never listed has every port: a
// router then numbers the link, so calls must not run at the same time as other use of it.
func (n *Node) Port(id string) (uint32, error) {
	number, ok := n.NamedPort(id)
	switch {
	case ok && (!n.Status.PortsListed || n.Ports[number] != nil || number >= flow.PortMax):
		return number, nil
	case n.Router != nil && !n.Status.PortsListed && id != "":
		return n.Router.PortNumber(id), nil
	case len(n.Ports) == 0:
		return 0, fmt.Errorf("%s has no port named %q: its ports were not listed, so give a number", n.Name, id)
	}
	var ports []string
	for _, number := range slices.Sorted(maps.Keys(n.Ports)) {
		text := n.PortID(number)
		if name := n.Ports[number].Name; name != "" && name != text {
			text += " (" + name + ")"
		}
		ports = append(ports, text)
	}
	return 0, fmt.Errorf("%s has no port %q; its ports are %s", n.Name, id, someOf(ports, id))
}

// NamedPort returns the number that an id or a name stands for, whether or not the port exists now.
func (n *Node) NamedPort(id string) (uint32, bool) {
	if n.Router != nil {
		number, ok := n.Router.PortNumbers[id]
		return number, ok
	}
	if number, err := strconv.ParseUint(id, 10, 32); err == nil {
		if number <= 0xffff {
			return flow.WidenPort(uint16(number)), true
		}
		return uint32(number), true
	}
	for number, p := range n.Ports {
		if p.Name == id && id != "" {
			return number, true
		}
	}
	for number, name := range n.Switch.Config.PortNames {
		if name == id {
			return number, true
		}
	}
	for _, number := range []uint32{flow.PortLocal, flow.PortController} {
		if strings.EqualFold(id, flow.PortID(number)) {
			return number, true
		}
	}
	return 0, false
}

// PortID returns a port's id: an OpenFlow number, "LOCAL", a router's interface name, or the name
// of a port whose real number no dump gave.
func (n *Node) PortID(number uint32) string {
	if r := n.Router; r != nil && number-1 < uint32(len(r.PortNames)) {
		return r.PortNames[number-1]
	}
	if n.Switch != nil && n.Switch.Config.PortNames[number] != "" {
		return n.Switch.Config.PortNames[number]
	}
	return flow.PortID(number)
}

// PortNumber returns the number of a link, and gives it one if it has none.
func (r *Router) PortNumber(name string) uint32 {
	if r.PortNumbers[name] == 0 {
		r.PortNames = append(r.PortNames, name)
		r.PortNumbers[name] = uint32(len(r.PortNames))
	}
	return r.PortNumbers[name]
}

// Names returns the names that rules may use for the node's ports and tables.
func (n *Node) Names() *ofctl.Names {
	names := &ofctl.Names{}
	if n.Switch == nil {
		return names
	}
	for number, name := range n.Switch.Config.PortNames {
		names.AddPort(name, number)
	}
	for number, port := range n.Ports {
		names.AddPort(port.Name, number)
	}
	for number, name := range n.Switch.Config.TableNames {
		names.AddTable(name, number)
	}
	return names
}

// MakesUpPorts reports whether some switch has ports whose real numbers no dump gave.
func (w *Network) MakesUpPorts() bool {
	return slices.ContainsFunc(w.Nodes, func(n *Node) bool { return n.Switch != nil && len(n.Switch.Config.PortNames) > 0 })
}
