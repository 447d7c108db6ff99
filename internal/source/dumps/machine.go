package dumps

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/source/vswitch"
	"github.com/med/med/internal/store/payload"
)

// A machine runs one Open vSwitch, in one namespace, and perhaps routers in others.
type machine struct {
	name string
	// label is the name that its own files bear.
	label string
	database
	// host is the router of the namespace that Open vSwitch runs in, if that was dumped.
	host      *node
	addresses []netip.Addr
}

// placeNodes reads the folder's databases, and works out which machine each node runs on.
func (f *folder) placeNodes() error {
	machines, err := f.readMachines()
	if err != nil {
		return err
	}
	if len(machines) == 1 {
		for _, n := range f.nodes {
			n.machine = machines[0]
		}
	}
	f.describeSwitches(machines)
	for _, m := range machines {
		if m.host = f.findHost(m, len(machines) == 1); m.host != nil {
			m.host.machine = m
		}
		m.findAddresses()
	}
	// A machine's addresses are often saved only to say where tunnels end. They make no router.
	f.nodes = slices.DeleteFunc(f.nodes, func(n *node) bool {
		return n.isHost() && n.router.Routes == nil && len(f.nodes) > 1
	})
	return nil
}

// readMachines returns a machine for each output of ovs-vsctl show, or one if there is none.
func (f *folder) readMachines() ([]*machine, error) {
	var machines []*machine
	for _, d := range f.databases {
		if d.kind == bridges && !slices.ContainsFunc(machines, func(m *machine) bool { return m.label == d.node }) {
			machines = append(machines, &machine{name: d.node, label: d.node, database: newDatabase()})
		}
	}
	if len(machines) == 0 {
		machines = append(machines, &machine{database: newDatabase()})
	}
	for _, d := range f.databases {
		i := slices.IndexFunc(machines, func(m *machine) bool { return m.label == d.node || len(machines) == 1 })
		if i < 0 || d.kind == bridges && machines[i].Bridges != nil {
			f.warnf("%s: ignored: each machine has one MACHINE.vsctl, and its MACHINE.ovsdb bears the same name", d.path)
		} else if err := machines[i].read(d, &f.notes); err != nil {
			return nil, err
		}
	}
	for _, m := range machines {
		m.Add(m.listed)
	}
	if m := machines[0]; len(machines) == 1 {
		m.name, m.label = cmp.Or(f.machine, m.name), cmp.Or(m.label, f.manifest.Machine)
	}
	return machines, nil
}

// describeSwitches joins each switch to its bridge in a database. A bridge with no dump becomes a
// switch too, so that packets sent to it are not taken for delivered.
func (f *folder) describeSwitches(machines []*machine) {
	described := map[*vswitch.Bridge]bool{}
	for _, n := range f.nodes {
		if n.isRouter() {
			continue
		}
		if m, b := n.findBridge(machines); b != nil {
			described[b] = true
			n.describe(m, b)
		}
	}
	for _, m := range machines {
		for _, b := range m.Bridges {
			if !described[b] {
				n := f.addNode(b.Text("name"), false)
				n.describe(m, b)
			}
		}
	}
	for _, n := range f.nodes {
		if !n.isRouter() && n.bridge.Flows == nil {
			n.warnf("%s: there is no dump of the flows of %s", f.path, n.local)
		}
	}
}

// findBridge finds the switch by its name or that of its LOCAL port. Where several machines have
// such a bridge, the switch's files must bear the machine's name, as hv1-br-int.flows does.
func (n *node) findBridge(machines []*machine) (found *machine, itsBridge *vswitch.Bridge) {
	names := []string{n.local}
	if i := slices.IndexFunc(n.bridge.Ports, func(p flow.Port) bool { return p.Number == flow.PortLocal }); i >= 0 {
		names = append(names, n.bridge.Ports[i].Name)
	}
	matches := 0
	for _, m := range machines {
		rest, labelled := strings.CutPrefix(n.local, m.label)
		labelled = labelled && m.label != "" && (rest == "" || strings.ContainsAny(rest[:1], "-_./"))
		for _, b := range m.Bridges {
			if labelled && rest != "" && rest[1:] == b.Text("name") || labelled && slices.Contains(names, b.Text("name")) {
				return m, b
			}
			if slices.Contains(names, b.Text("name")) {
				found, itsBridge, matches = m, b, matches+1
			}
		}
	}
	if matches > 1 {
		n.warnf("%s: several machines have a bridge %s; give each machine a folder of its own", n.folder.path, n.local)
		return nil, nil
	}
	return found, itsBridge
}

func (n *node) describe(m *machine, b *vswitch.Bridge) {
	n.machine = m
	n.bridge.FailMode, n.bridge.Interfaces = b.FailMode(), m.Interfaces(b)
	n.describeSettings(m, b)
	for i := range n.bridge.Ports {
		n.restoreName(&n.bridge.Ports[i])
	}
	isWay := func(i payload.Interface) bool { return i.Options["peer"] != "" || i.Options["remote_ip"] != "" }
	if n.bridge.Ports != nil {
		return
	}
	for number, name := range n.names.MadeUpPorts {
		port := flow.Port{Number: number, Name: name}
		n.restoreName(&port)
		n.names.MadeUpPorts[number] = port.Name
		n.names.AddPort(port.Name, number)
	}
	for i := range n.bridge.Interfaces {
		n.bridge.Interfaces[i].Number = 0 // the numbers here are made up
	}
	numbered := len(n.names.MadeUpPorts) == 0 && n.usesPortNumbers()
	if numbered && slices.ContainsFunc(n.bridge.Interfaces, isWay) {
		n.warnf("%s: the patch ports and tunnels of %s have no numbers; add the output of \"ovs-ofctl show\" as %[2]s.ports", n.folder.path, n.local)
	}
	for _, i := range n.bridge.Interfaces {
		if numbered && i.Options["peer"] != "" || !numbered && i.Name != b.Text("name") {
			n.portID(i.Name) // gives it a number
		}
	}
}

// usesPortNumbers reports whether a flow has a port's number, which may be that of any interface.
func (n *node) usesPortNumbers() (found bool) {
	for i := 0; i < len(n.bridge.Flows) && !found; i++ {
		ofctl.ReplacePorts(ofctl.FormatRule(&n.bridge.Flows[i].Rule), func(uint32) string {
			found = true
			return ""
		})
	}
	return found || slices.ContainsFunc(n.bridge.Groups, func(group string) bool { return strings.Contains(group, "output:") })
}

// maxPortName is the length at which OpenFlow cuts a port's name.
const maxPortName = 15

// restoreName gives a port the whole name of its interface.
func (n *node) restoreName(port *flow.Port) {
	if len(port.Name) != maxPortName {
		return
	}
	var names []string
	for _, i := range n.bridge.Interfaces {
		if strings.HasPrefix(i.Name, port.Name) && (n.bridge.Ports == nil || n.mayHaveNumber(i.Name, port.Number)) {
			names = append(names, i.Name)
		}
	}
	if len(names) == 1 {
		port.Name = names[0]
	} else if len(names) > 1 {
		n.warnf("%s: port %d of %s may be any of %s; add the output of \"ovs-vsctl list Interface\" as MACHINE.ovsdb",
			n.folder.path, port.Number, n.local, strings.Join(names, ", "))
	}
}

// findHost finds the router that is the machine itself: by its name, by its having Open vSwitch's
// own interfaces, or as the only router in the machine's folder.
func (f *folder) findHost(m *machine, alone bool) *node {
	var routers, withOVS []*node
	for _, n := range f.nodes {
		if !n.isRouter() {
			continue
		}
		if n.local == "" || n.local == m.label || n.local == m.name {
			return n
		}
		routers = append(routers, n)
		if slices.ContainsFunc(n.router.Links, func(l routing.Link) bool { return l.Name == "ovs-system" || l.Name == "ovs-netdev" }) {
			withOVS = append(withOVS, n)
		}
	}
	switch {
	case !alone || f.tolerant:
	case len(withOVS) == 1:
		return withOVS[0]
	case len(routers) == 1 && f.machine != "" && len(f.nodes) > 1:
		return routers[0]
	}
	return nil
}

// findAddresses collects the addresses at which a tunnel from another machine could end here.
func (m *machine) findAddresses() {
	m.addresses = m.database.addresses()
	if m.host != nil {
		m.addresses = append(m.addresses, m.host.router.OwnAddresses()...)
	}
	m.addresses = slices.DeleteFunc(m.addresses, func(a netip.Addr) bool {
		return a.IsLoopback() || a.IsUnspecified() || a.Is6() && a.IsLinkLocalUnicast()
	})
	slices.SortFunc(m.addresses, netip.Addr.Compare)
	m.addresses = slices.Compact(m.addresses)
}

// dropCopies keeps one of each namespace that several snapshots of one kernel saw, and prefers the
// snapshot that was taken in it.
func (s *source) dropCopies() {
	type identity struct {
		kernel string
		inode  uint64
	}
	identify := func(n *node) (identity, bool) {
		inode, ok := n.folder.manifest.Namespaces[n.local]
		return identity{n.folder.manifest.Kernel, inode}, ok && n.isRouter()
	}
	kept := map[identity]*node{}
	for _, n := range s.nodes() {
		if id, ok := identify(n); ok && (kept[id] == nil || n.isHost()) {
			kept[id] = n
		}
	}
	for _, f := range s.folders {
		f.nodes = slices.DeleteFunc(f.nodes, func(n *node) bool {
			id, ok := identify(n)
			return ok && kept[id] != n && !n.isHost()
		})
	}
}

// nameNodes names each node as its files do, or MACHINE/NAME where machines share a name. The
// machine's own namespace is named after the machine.
func (s *source) nameNodes() {
	nodes := s.nodes()
	for _, n := range nodes {
		if n.name = n.local; n.isHost() && (n.local == "" || n.local == n.folder.manifest.Machine) {
			n.name = cmp.Or(n.machine.name, "host")
		}
		n.name = cmp.Or(n.name, "switch")
	}
	machinesOf := map[string]map[*machine]bool{}
	for _, n := range nodes {
		if machinesOf[n.name] == nil {
			machinesOf[n.name] = map[*machine]bool{}
		}
		machinesOf[n.name][n.machine] = true
	}
	switches := map[string]bool{}
	for _, n := range nodes {
		if len(machinesOf[n.name]) > 1 && n.machine != nil && n.machine.name != "" {
			n.name = n.machine.name + "/" + n.name
		}
		switches[n.name] = switches[n.name] || !n.isRouter()
	}
	for _, n := range nodes {
		if n.isRouter() && switches[n.name] {
			n.warnf("%s: a switch and a router are both named %s; the router is %[2]s-router here", n.folder.path, n.name)
			n.name += "-router"
		}
	}
}
