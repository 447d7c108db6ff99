package playback

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/ovsdb"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

const databaseKind = "ovsdb"

// databases is the history of OVN's databases, as far as a recording has been read. It is kept out
// of the survey, so that a recorder's memory does not grow with it.
type databases struct {
	history ovn.History
	last    uint64 // the last event read
	count   int64  // of the databases' own events among those
}

// OVN returns the history of OVN's databases, which is empty if the source has none.
func (r *Recording) OVN() *ovn.History { return &r.databases.history }

func (r *Recording) readDatabases(ctx context.Context) error {
	d, all := &r.databases, r.survey.Counts[databaseKind]
	if d.count == all {
		return nil
	}
	for e, err := range store.Unencoded(r.Source, d.last) {
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = d.history.Add(&e)
		}
		if err != nil {
			return err
		}
		if d.last = e.ID; e.Kind == store.Database {
			if d.count++; d.count == all {
				break
			}
		}
	}
	return nil
}

func describeDatabase(e *store.Event) string {
	t, err := Payload[ovsdb.Transaction](e)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%s: %d rows", t.Database, len(t.Changes))
}

// Describe is as the function of that name, but puts a database's transaction in OVN's own terms.
func (r *Recording) Describe(e *store.Event) string {
	view := r.OVN().At(e.ID)
	c := view.Commit()
	if c == nil || c.Event != e.ID {
		return Describe(e)
	}
	// A tool's comment is its name and then its command line. A daemon's is only its name.
	if _, command, ok := strings.Cut(c.Comment, ": "); ok && view.Changes() != nil && !strings.Contains(command, "\n") {
		return view.Summary() + "  # " + command
	}
	return view.Summary()
}

func (p *Player) database(_ *model.Node, _ *store.Event) error {
	if p.recording != nil {
		p.Network.OVN = p.recording.OVN().Nearest(p.Event)
		p.replug = p.replug || p.Network.OVN.ChangedPorts()
	}
	return nil
}

// notePlug remembers which logical port an edge port is, from the flow that takes its packets in.
// That outlasts the flow: a VM whose flows are gone is cut off, and has not left.
func (p *Player) notePlug(c model.Change) {
	switch object := cmp.Or(c.New, c.Old).(type) {
	case *model.Rule:
		port, plugs := pluggedPort(object)
		if c.New != nil && !p.unread[c.Node] && !p.Network.OVN.HasSouthbound() && (plugs || len(p.Nodes[c.Node.Index].Plugs) > 0 && tellsOfGuests(object)) {
			put(&p.unread, c.Node, true)
		}
		if plugs && c.New != nil && p.Nodes[c.Node.Index].Plugs[port] != object.Cookie {
			put(&p.Nodes[c.Node.Index].Plugs, port, object.Cookie)
			p.replug = true
		} else if !p.replug && p.survey.Nodes[c.Node.Index].HasVMs && !p.Network.OVN.Exists() {
			_, _, p.replug = securedSource(object)
		}
	case *model.Port:
		old, _ := c.Old.(*model.Port)
		plugs := p.Nodes[c.Node.Index].Plugs
		p.replug = p.replug || plugs[object.Number] != 0 || object.Interface.IfaceID != "" || old != nil && old.Interface.IfaceID != ""
		if c.New == nil {
			delete(plugs, object.Number)
			delete(p.Nodes[c.Node.Index].Guests, object.Number)
		}
	}
}

// pluggedPort recognizes the flow that gives a port's packets their logical input port, in register
// 14. Its cookie is the port's binding. A container behind a VM has one too, but with a VLAN.
func pluggedPort(r *model.Rule) (uint32, bool) {
	if r.Table != 0 || r.Cookie == 0 {
		return 0, false
	}
	port, mask := r.Match.Get(flow.InPort)
	_, vlan := r.Match.Get(flow.VLANTCI)
	return uint32(port.Lo), !mask.IsZero() && vlan.IsZero() && slices.ContainsFunc(r.Actions, func(a flow.Action) bool {
		set, ok := a.(flow.SetField)
		return ok && set.Field == flow.Reg14
	})
}

// withVMs adds to some hosts the VMs and pods that are plugged into switches. It gives them their
// names in place of those that packets gave them, and keeps those that the user gave.
func (p *Player) withVMs(hosts []model.Host) []model.Host {
	p.replug = false
	vms := p.vms()
	if len(vms) == 0 {
		return hosts
	}
	plugged, named := map[model.End][6]byte{}, map[model.End]bool{}
	for _, vm := range vms {
		plugged[vm.At] = vm.MAC
	}
	hosts = slices.DeleteFunc(hosts, func(h model.Host) bool {
		mac, isVM := plugged[h.At]
		learnt := h.Name == h.IP.Addr().String() || parseMAC(h.Name) != [6]byte{}
		named[h.At] = named[h.At] || !learnt
		if i := slices.IndexFunc(vms, func(vm model.Host) bool { return isVM && vm.At == h.At && !vm.IP.IsValid() }); i >= 0 && h.MAC == mac {
			vms[i].IP = h.IP
		}
		return isVM && learnt && h.MAC == mac
	})
	return append(hosts, slices.DeleteFunc(vms, func(vm model.Host) bool { return named[vm.At] })...)
}

// withLastVMs puts the VMs and pods of the last state in place of other hosts at their ports. Only
// the flows may tell where they are, so it plays the recording.
func (r *Recording) withLastVMs(hosts []network.Host) []network.Host {
	if !r.OVN().Latest().HasSouthbound() && !slices.ContainsFunc(r.survey.Nodes, func(f *nodeFacts) bool { return f.HasVMs || strings.HasSuffix(f.Name, "br-int") }) {
		return hosts
	}
	p, err := r.Seek(context.Background(), Moment{})
	if err != nil {
		return hosts // whoever asks for a state meets the same error
	}
	plugged := map[network.Endpoint]bool{}
	for _, vm := range p.vms() {
		plugged[vm.At.Endpoint()] = true
	}
	hosts = slices.DeleteFunc(hosts, func(h network.Host) bool { return plugged[h.At] })
	for _, h := range p.Network.Hosts {
		host := network.Host{Name: h.Name, At: h.At.Endpoint(), IP: h.IP}
		if h.MAC != [6]byte{} {
			host.MAC = net.HardwareAddr(h.MAC[:]).String()
		}
		if plugged[host.At] {
			hosts = append(hosts, host)
		}
	}
	slices.SortStableFunc(hosts, func(a, b network.Host) int { return CompareNames(a.Name, b.Name) })
	return hosts
}

func (p *Player) vms() (hosts []model.Host) {
	view := p.Network.OVN
	ports := view.Ports()
	places := map[string]model.End{}
	var ids []string
	for _, n := range p.Network.Nodes {
		for _, plug := range p.PlugsOf(n) {
			// While a VM migrates it has a port on both machines, and runs where it is bound.
			if _, twice := places[plug.ID]; !twice {
				ids = append(ids, plug.ID)
			} else if port := ports[plug.ID]; port == nil || port.Chassis.UUID() != n.Chassis().UUID() {
				continue
			}
			places[plug.ID] = model.End{Node: n, Port: plug.Port}
		}
	}
	belongs, secured := map[*model.Node]bool{}, map[*model.Node]map[[6]byte][]netip.Prefix{}
	for _, id := range ids {
		at := places[id]
		if _, ok := belongs[at.Node]; !ok {
			belongs[at.Node] = at.Node.FollowsOVN()
		}
		if port := ports[id]; port != nil && belongs[at.Node] {
			hosts = append(hosts, hostsOf(port, at)...)
		} else if listed := at.Node.Ports[at.Port]; listed != nil && listed.Interface.AttachedMAC != "" {
			port := &ovn.Port{Name: id, MAC: parseMAC(listed.Interface.AttachedMAC)}
			if secured[at.Node] == nil {
				secured[at.Node] = securedAddresses(at.Node)
			}
			port.Addresses = secured[at.Node][port.MAC]
			if g := p.Nodes[at.Node.Index].Guests[at.Port]; g.MAC == port.MAC && g.Addresses != nil {
				port.Addresses = g.Addresses
			}
			hosts = append(hosts, hostsOf(port, at)...)
		}
	}
	if view.HasSouthbound() {
		return hosts
	}
	return append(hosts, p.guestsBesides(hosts)...)
}

// securedAddresses returns, by MAC address, the IP addresses that port security lets it send from.
// Those are flows that match on both exactly, whether OVN or Neutron's agent made them.
func securedAddresses(n *model.Node) map[[6]byte][]netip.Prefix {
	all := map[[6]byte][]netip.Prefix{}
	for r := range n.Switch.All() {
		if mac, ip, ok := securedSource(r); ok && !slices.Contains(all[mac], ip) {
			all[mac] = append(all[mac], ip)
			slices.SortFunc(all[mac], netip.Prefix.Compare)
		}
	}
	return all
}

func securedSource(r *model.Rule) (mac [6]byte, ip netip.Prefix, ok bool) {
	source, mask := r.Match.Get(flow.EthSrc)
	if mask != flow.Ones(48) || len(r.Actions) == 0 {
		return mac, ip, false
	}
	field := flow.IPSrc
	if ethType, _ := r.Match.Get(flow.EthType); ethType.Lo == flow.EthIPv6 {
		field = flow.IPv6Src
	}
	value, mask := r.Match.Get(field)
	addr, _ := netip.AddrFromSlice(value.AppendBytes(nil, field.Info().Bytes))
	return [6]byte(source.AppendBytes(nil, 6)), netip.PrefixFrom(addr, addr.BitLen()), mask == flow.Ones(addr.BitLen()) && addr.IsGlobalUnicast()
}

func hostsOf(port *ovn.Port, at model.End) (hosts []model.Host) {
	host := model.Host{Name: port.Name, At: at, MAC: port.MAC}
	if len(port.Addresses) == 0 {
		return []model.Host{host}
	}
	for _, a := range port.Addresses {
		host.IP = a
		hosts = append(hosts, host)
	}
	return hosts
}

// A Plug is a switch's port that stands for a logical port.
type Plug struct {
	Port uint32
	ID   string // the logical port's own name
}

// PlugsOf returns a node's plugs, by their iface-id or else by the flows that they have had.
func (p *Player) PlugsOf(n *model.Node) (plugs []Plug) {
	if n.Switch == nil || n.Status.Absent {
		return nil
	}
	ids := map[uint32]string{}
	for number, cookie := range p.Nodes[n.Index].Plugs {
		if binding := p.Network.OVN.Cookie(cookie); binding.Table() == "Port_Binding" && (n.Ports[number] != nil || !n.Status.PortsListed) {
			ids[number] = binding.Text("logical_port")
		}
	}
	for number, port := range n.Ports {
		if port.Interface.IfaceID != "" {
			ids[number] = port.Interface.IfaceID
		}
	}
	for _, number := range slices.Sorted(maps.Keys(ids)) {
		plugs = append(plugs, Plug{number, ids[number]})
	}
	return plugs
}
