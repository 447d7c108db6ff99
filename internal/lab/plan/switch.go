package plan

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store/payload"
)

// maxPortNumber is the highest that Open vSwitch gives a port.
const maxPortNumber = 0xfeff

// UnderlayBridge is the one bridge that is no recorded switch. Tunnels run across it.
const UnderlayBridge = "med-underlay"

func (pl *Planner) addSwitchPorts(p *Plan, w *model.Network, b *Bridge) {
	n := b.Node
	if b.Name != n.Name {
		p.omit("the bridge of %s is named %s", n.Name, b.Name)
	}
	for _, number := range pl.portNumbers(w, n) {
		if number == 0 || number > maxPortNumber && number != flow.PortLocal {
			if number < flow.PortMax {
				p.omit("%s: Open vSwitch cannot give a port that number", model.End{Node: n, Port: number})
			}
			continue
		}
		port := pl.switchPort(b, number)
		if port.Interface.Bond != "" {
			p.omit("%s: the members of the bond %s are separate ports", n.Name, port.Interface.Bond)
		}
		if settings := portSettings(n.Ports[number]); settings != nil {
			p.omit("%s: the lab's port lacks %s", model.End{Node: n, Port: number}, strings.Join(settings, ", "))
		}
		p.add(port)
		b.Ports = append(b.Ports, port)
	}
	if settings := bridgeSettings(n.Switch.Config); settings != nil {
		p.omit("%s: the lab's bridge lacks %s", n.Name, strings.Join(settings, ", "))
	}
}

// bridgeSettings and portSettings name what bears on forwarding, and is not built.
func bridgeSettings(c *model.SwitchConfig) []string {
	return those(map[string]bool{
		"its failing open": c.FailedOpen, "in-band control": c.InBand != nil, "vlan-limit=2": c.Bridge.VLANLimit == 2, "forward-bpdu": c.Bridge.ForwardBPDU,
		"multicast snooping": c.Bridge.Snooping, "its spanning tree": c.Bridge.SpanningTree, "its handling of fragments": c.Fragments != "",
	})
}

func portSettings(p *model.Port) []string {
	if p == nil {
		return nil
	}
	i := &p.Interface
	return those(map[string]bool{
		"its " + i.Fault + " fault": i.Fault != "" && !p.Dead, "its protection": i.Protected, "priority-tags": i.PriorityTags,
		"its mirror": i.MirrorIn != "" || i.MirrorOut != "" || i.MirrorOnly, "its native VLAN": i.Native,
	})
}

func those(holds map[string]bool) []string {
	maps.DeleteFunc(holds, func(_ string, held bool) bool { return !held })
	return slices.Sorted(maps.Keys(holds))
}

// portNumbers returns the ports to build. Those that are wired exist at every moment, so that a
// seek need not lay cables.
func (pl *Planner) portNumbers(w *model.Network, n *model.Node) []uint32 {
	numbers := map[uint32]bool{}
	for number := range n.Ports {
		numbers[number] = true
	}
	for number := range n.Wires {
		numbers[number] = true
	}
	for _, h := range w.Hosts {
		if h.At.Node == n {
			numbers[h.At.Port] = true
		}
	}
	if !n.Status.PortsListed {
		numbers[flow.PortLocal] = true
		addPortsOfRules(numbers, n.Switch)
		for _, extra := range pl.Extra {
			if number, ok := n.NamedPort(extra.Port); ok && extra.Node == n.Name {
				numbers[number] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(numbers))
}

func addPortsOfRules(numbers map[uint32]bool, s *model.Switch) {
	visit := func(a flow.Action) {
		for _, port := range PortsOf(a) {
			numbers[port] = true
		}
	}
	for r := range s.All() {
		if value, mask := r.Match.Get(flow.InPort); !mask.IsZero() {
			numbers[uint32(value.Lo)] = true
		}
		flow.Walk(r.Actions, visit)
	}
	for _, g := range s.Groups {
		for _, bucket := range g.Buckets {
			numbers[bucket.WatchPort] = true
			flow.Walk(bucket.Actions, visit)
		}
	}
	delete(numbers, 0)
}

// PortsOf returns the ports that an action names for output.
func PortsOf(a flow.Action) []uint32 {
	switch a := a.(type) {
	case flow.Output:
		return []uint32{a.Port}
	case flow.OutputTruncated:
		return []uint32{a.Port}
	case flow.Enqueue:
		return []uint32{a.Port}
	case flow.Bundle:
		return a.Members
	}
	return nil
}

func (pl *Planner) switchPort(b *Bridge, number uint32) *Port {
	n := b.Node
	port := &Port{End: model.End{Node: n, Port: number}}
	recorded := n.Ports[number]
	if recorded == nil {
		recorded = &model.Port{}
		port.Missing = n.Status.PortsListed
	}
	port.Dead = recorded.Dead || port.Missing
	port.Config, port.Interface = recorded.Config&^flow.PortDown, recorded.Interface
	if recorded.Interface.NoFlood {
		port.Config |= flow.NoFlood
	}
	port.link.Up = !port.Missing && (!port.Dead || recorded.Config&flow.PortDown == 0)
	if recorded.MAC[0]&1 == 0 {
		port.link.MAC = recorded.MAC
	}
	switch kind := port.Interface.Type; {
	case number == flow.PortLocal:
		port.Kind, port.Near, port.link.Up = Local, Iface{Hub, tapName(b.Name)}, !port.Dead
		port.Interface.Name, port.Interface.Type, port.Interface.Options = b.Name, "internal", nil
		return port
	case kind == "patch" && isPatched(port.End):
		port.Kind = Patch
	case port.Interface.Options["remote_ip"] != "" && n.Wires[number] == nil:
		port.Kind = Tunnel
	default:
		port.Interface.Type, port.Interface.Options = "", nil
	}
	id := flow.PortID(number)
	port.Near = Iface{Hub, pl.ifaceName("port "+n.Name+":"+id, "p", recorded.Name, n.Switch.Config.PortNames[number], b.Name+"-eth"+id)}
	port.Interface.Name = port.Near.Name
	return port
}

// isPatched reports whether a port's only peer is a patch port.
func isPatched(end model.End) bool {
	wire := end.Node.Wires[end.Port]
	if wire == nil || len(wire.Peers) != 1 {
		return false
	}
	peer := wire.Peers[0]
	there, back := peer.Node.Ports[peer.Port], peer.Node.Wires[peer.Port]
	return there != nil && there.Interface.Type == "patch" && back != nil && len(back.Peers) == 1
}

// addTunnels ties each tunnel to its machine's address. All machines share one Open vSwitch, which
// tells their tunnels apart by that.
func (pl *Planner) addTunnels(p *Plan) {
	var tunnels []*Port
	called := map[netip.Addr]bool{}
	for _, port := range p.ordered {
		if port.Kind == Tunnel {
			tunnels = append(tunnels, port)
			called[tunnelAddr(port.Interface, "remote_ip")] = true
		}
	}
	for _, port := range tunnels {
		local := localAddr(port, called)
		if !local.IsValid() {
			continue
		}
		port.Interface.Options = maps.Clone(port.Interface.Options)
		port.Interface.Options["local_ip"] = local.String()
		if !slices.Contains(p.Underlay, local) && pl.Taps {
			p.Underlay = append(p.Underlay, local)
		}
	}
	for _, port := range tunnels {
		for _, other := range tunnels {
			if other.Node != port.Node && reaches(port.Interface, other.Interface) {
				port.Peers = append(port.Peers, other)
			}
		}
		switch {
		case len(port.Peers) == 0:
			p.omit("%s: the far end of this tunnel, %s, is no known switch", port, port.Interface.Options["remote_ip"])
		case !pl.Taps:
			p.omit("%s: a tunnel carries nothing without access to /dev/net/tun", port)
		}
	}
}

// tunnelAddr is zero for an option that is not set, or that the flows choose.
func tunnelAddr(i payload.Interface, option string) netip.Addr {
	addr, _ := netip.ParseAddr(i.Options[option])
	return addr
}

// localAddr prefers the address of the machine that other tunnels call.
func localAddr(port *Port, called map[netip.Addr]bool) netip.Addr {
	local, remote := tunnelAddr(port.Interface, "local_ip"), tunnelAddr(port.Interface, "remote_ip")
	if local.IsValid() {
		return local
	}
	for _, addr := range port.Node.Switch.Config.Addresses {
		if addr.IsGlobalUnicast() && addr.Is6() == remote.Is6() && (!local.IsValid() || called[addr] && !called[local]) {
			local = addr
		}
	}
	return local
}

func reaches(from, to payload.Interface) bool {
	calls := func(a, b payload.Interface) bool {
		remote, local := tunnelAddr(a, "remote_ip"), tunnelAddr(b, "local_ip")
		return local.IsValid() && (!remote.IsValid() || remote == local)
	}
	return from.Type == to.Type && calls(from, to) && calls(to, from)
}
