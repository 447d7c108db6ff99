package playback

import (
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/ovn"
)

// A guest is a VM or a pod as OVN's flows alone show it. The flow that takes in a port's packets gives
// its logical switch and port, the switch's lookup of MAC addresses gives its MAC address, and the
// responder for ARP, or port security, gives its IP addresses.
type guest struct {
	MAC       [6]byte
	Addresses []netip.Prefix
}

// A logicalPort is a datapath's key, and a port's key within that.
type logicalPort struct{ datapath, port uint64 }

// A guestbook is what one pass over a switch's flows finds of its guests.
type guestbook struct {
	plugs     map[uint32]logicalPort
	macs      map[logicalPort][6]byte
	addresses map[logicalMAC][]netip.Addr
	subnets   map[netip.Prefix]bool
}

// A logicalMAC is a MAC address on a logical switch.
type logicalMAC struct {
	datapath uint64
	mac      [6]byte
}

// tellsOfGuests reports whether a flow is of a kind that a guestbook reads. It is quick.
func tellsOfGuests(r *model.Rule) bool {
	_, datapath := r.Match.Get(flow.Metadata)
	_, _, secured := securedSource(r)
	_, _, answers := answeredAddress(r)
	_, _, lookup := lookedUpPort(r)
	return !datapath.IsZero() && (secured || answers || lookup)
}

// noteGuests reads the guests of the switches whose flows have told of one. A guest outlasts its flows,
// until its port is deleted.
func (p *Player) noteGuests() {
	for n := range p.unread {
		book, m := guestbook{map[uint32]logicalPort{}, map[logicalPort][6]byte{}, map[logicalMAC][]netip.Addr{}, map[netip.Prefix]bool{}}, p.Nodes[n.Index]
		for r := range n.Switch.All() {
			book.read(r)
		}
		for port, logical := range book.plugs {
			mac, known := book.macs[logical]
			if now := book.guest(logicalMAC{logical.datapath, mac}); known && (now.Addresses != nil || m.Guests[port].MAC != mac) {
				put(&m.Guests, port, now)
				p.replug = true
			}
		}
	}
	clear(p.unread)
}

func (b *guestbook) read(r *model.Rule) {
	if port, ok := pluggedPort(r); ok {
		datapath, _ := setTo(r, flow.Metadata)
		key, _ := setTo(r, flow.Reg14)
		b.plugs[port] = logicalPort{datapath.Lo, key.Lo}
		return
	}
	datapath, mask := r.Match.Get(flow.Metadata)
	if mask.IsZero() {
		return
	}
	add := func(mac [6]byte, addr netip.Addr) {
		b.addresses[logicalMAC{datapath.Lo, mac}] = append(b.addresses[logicalMAC{datapath.Lo, mac}], addr)
	}
	if mac, port, ok := lookedUpPort(r); ok {
		// Of several MAC addresses of one port the lowest counts, whatever the order of the flows.
		if old, seen := b.macs[logicalPort{datapath.Lo, port}]; !seen || slices.Compare(mac[:], old[:]) < 0 {
			b.macs[logicalPort{datapath.Lo, port}] = mac
		}
	} else if mac, addr, ok := answeredAddress(r); ok {
		add(mac, addr)
	} else if mac, ip, ok := securedSource(r); ok {
		add(mac, ip.Addr())
	} else if value, mask := r.Match.Get(flow.ARPSPA); !mask.IsZero() { // a router hears only its own subnets
		if ones, _ := net.IPMask(mask.AppendBytes(nil, 4)).Size(); ones > 0 && ones < 32 {
			b.subnets[netip.PrefixFrom(netip.AddrFrom4([4]byte(value.AppendBytes(nil, 4))), ones)] = true
		}
	}
}

func (b *guestbook) guest(at logicalMAC) guest {
	g := guest{MAC: at.mac}
	for _, addr := range slices.Compact(slices.SortedFunc(slices.Values(b.addresses[at]), netip.Addr.Compare)) {
		length := addr.BitLen()
		for bits := length - 1; bits > 0 && length == addr.BitLen(); bits-- {
			if b.subnets[netip.PrefixFrom(addr, bits).Masked()] {
				length = bits
			}
		}
		g.Addresses = append(g.Addresses, netip.PrefixFrom(addr, length))
	}
	return g
}

// setTo returns the value that a flow's own actions give a field.
func setTo(r *model.Rule, field flow.Field) (flow.Value, bool) {
	for _, action := range r.Actions {
		if set, ok := action.(flow.SetField); ok && set.Field == field {
			return set.Value, true
		}
	}
	return flow.Value{}, false
}

func macOf(value flow.Value) [6]byte { return [6]byte(value.AppendBytes(nil, 6)) }

// lookedUpPort recognizes the flow that gives the packets for a MAC address their logical output port.
func lookedUpPort(r *model.Rule) (mac [6]byte, port uint64, ok bool) {
	value, mask := r.Match.Get(flow.EthDst)
	if _, typed := r.Match.Get(flow.EthType); mask != flow.Ones(48) || !typed.IsZero() {
		return mac, 0, false
	}
	key, ok := setTo(r, flow.Reg15)
	return macOf(value), key.Lo, ok && macOf(value)[0]&1 == 0
}

// answeredAddress recognizes the flow by which a logical switch answers ARP for one of its ports.
func answeredAddress(r *model.Rule) (mac [6]byte, addr netip.Addr, ok bool) {
	target, mask := r.Match.Get(flow.ARPTPA)
	if ethType, _ := r.Match.Get(flow.EthType); ethType.Lo != flow.EthARP || mask != flow.Ones(32) {
		return mac, addr, false
	}
	owner, ok := setTo(r, flow.ARPSHA)
	return macOf(owner), netip.AddrFrom4([4]byte(target.AppendBytes(nil, 4))), ok
}

// guestsBesides returns the guests at the ports that some hosts are not at. A guest is named by its
// port's iface-id, or else by its address; where tenants share that, by its MAC address.
func (p *Player) guestsBesides(known []model.Host) (hosts []model.Host) {
	taken, owners := map[model.End]bool{}, map[string][6]byte{}
	for _, host := range known {
		taken[host.At] = true
	}
	for _, n := range p.Network.Nodes {
		guests := p.Nodes[n.Index].Guests
		for _, number := range slices.Sorted(maps.Keys(guests)) {
			g, at := guests[number], model.End{Node: n, Port: number}
			if taken[at] || n.Status.Absent {
				continue
			}
			name := net.HardwareAddr(g.MAC[:]).String()
			if port := n.Ports[number]; port != nil && port.Interface.IfaceID != "" {
				name = port.Interface.IfaceID
			} else if g.Addresses != nil {
				if owner, shared := owners[g.Addresses[0].Addr().String()]; !shared || owner == g.MAC {
					name = g.Addresses[0].Addr().String()
				}
			}
			owners[name] = g.MAC
			hosts = append(hosts, hostsOf(&ovn.Port{Name: name, MAC: g.MAC, Addresses: g.Addresses}, at)...)
		}
	}
	return hosts
}
