package kernel

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/network"
)

// tables turns the kernel's messages into updates. It holds what that takes: the names of links,
// the objects whose announcements often change nothing, and IPv6 multipath routes.
type tables struct {
	links      map[int]link
	addresses  map[routing.Address]bool
	neighbours map[neighbourKey]routing.Neighbour
	multipaths map[routing.RouteKey]routing.Route
	forwarding map[routing.Forwarding]bool
	// forwardedMACs spares a search of forwarding for an address that was never in it.
	forwardedMACs map[string]bool

	sysctls    routing.Sysctls
	vlans      []routing.PortVLAN
	diversions []routing.Diversion
	// expiry is when the next IPv6 route expires, which the kernel announces up to 30 s late.
	expiry time.Time
}

// A link is a routing.Link with the other links that it refers to still as indexes.
type link struct {
	routing.Link
	master, parent int
	// namespace is the id of the namespace that parent is in, or -1 for this one.
	namespace int
}

type neighbourKey struct {
	link string
	addr netip.Addr
}

func newTables() *tables {
	return &tables{
		links: map[int]link{}, addresses: map[routing.Address]bool{},
		neighbours: map[neighbourKey]routing.Neighbour{}, multipaths: map[routing.RouteKey]routing.Route{},
		forwarding: map[routing.Forwarding]bool{}, forwardedMACs: map[string]bool{},
	}
}

// translate returns the update that a message stands for, unless it changes nothing that is recorded.
func (t *tables) translate(m message) (u routing.Update, changes bool) {
	// Each kind of object has four types of message in a row: new, delete, get and set.
	kind := m.Header.Type &^ 3
	if u.Op = routing.Replace; m.Header.Type == kind+1 {
		u.Op = routing.Delete
	}
	switch kind {
	case unix.RTM_NEWLINK:
		u.Link = t.changeLink(m.Data, u.Op)
	case unix.RTM_NEWADDR:
		u.Address = t.changeAddress(m.Data, u.Op)
	case unix.RTM_NEWNEIGH:
		if len(m.Data) > 0 && m.Data[0] == unix.AF_BRIDGE {
			u.Forwarding, u.Op = t.changeForwarding(m.Data, u.Op)
		} else {
			u.Neighbour, u.Op = t.changeNeighbour(m.Data, u.Op)
		}
	case unix.RTM_NEWNEXTHOP:
		u.Nexthop = t.nexthop(m.Data)
	case unix.RTM_NEWROUTE:
		if u.Route = t.route(m.Data); u.Route != nil {
			u.Op = t.changeRoute(u.Route, u.Op, m.Header.Flags)
		}
	case unix.RTM_NEWRULE:
		if u.Rule = rule(m.Data); u.Op != routing.Delete {
			u.Op = routing.Append
		}
	}
	return u, u != routing.Update{Op: u.Op}
}

func (t *tables) linkName(index int) string {
	if l, known := t.links[index]; known || index == 0 {
		return l.Name
	}
	return "if" + strconv.Itoa(index)
}

func (t *tables) changeLink(data []byte, op routing.Op) *routing.Link {
	if len(data) > 0 && data[0] == unix.AF_BRIDGE && op != routing.Delete {
		return t.changePort(data)
	}
	// A radio tells of its events in messages that describe no whole link.
	if len(data) < unix.SizeofIfInfomsg || data[0] != unix.AF_UNSPEC {
		return nil
	}
	device, err := netlink.LinkDeserialize(nil, data)
	if err != nil || device.Attrs().MTU == 0 || isLane(device.Attrs().Name) {
		return nil
	}
	l := describeLink(device)
	readSettings(&l.Link, data)
	if held, known := t.links[l.Index]; op != routing.Delete && known && held == l {
		return nil
	}
	if t.links[l.Index] = l; op == routing.Delete {
		delete(t.links, l.Index)
		t.sysctls = t.sysctls.Without(l.Name)
		maps.DeleteFunc(t.addresses, func(a routing.Address, _ bool) bool { return a.Link == l.Name })
		maps.DeleteFunc(t.neighbours, func(k neighbourKey, _ routing.Neighbour) bool { return k.link == l.Name })
	}
	return new(t.resolve(l))
}

func isLane(link string) bool { return strings.HasPrefix(link, network.LanePrefix) }

func describeLink(device netlink.Link) link {
	a := device.Attrs()
	l := link{master: a.MasterIndex, parent: a.ParentIndex, namespace: a.NetNsID, Link: routing.Link{
		Name: a.Name, Index: a.Index, Kind: device.Type(), MAC: ethernet(a.HardwareAddr), MTU: a.MTU,
		Down: a.RawFlags&unix.IFF_UP == 0, NoCarrier: a.RawFlags&unix.IFF_UP != 0 && !hasCarrier(a),
		XDP: a.Xdp != nil && a.Xdp.Attached,
	}}
	switch device := device.(type) {
	case *netlink.Device:
		if l.Kind = ""; a.RawFlags&unix.IFF_LOOPBACK != 0 {
			l.Kind, l.MAC = "loopback", "00:00:00:00:00:00"
		}
	case *netlink.Tuntap:
		l.Kind = "tun"
	case *netlink.Vlan:
		l.VLAN = uint16(device.VlanId)
	case *netlink.Vrf:
		l.Table = device.Table
	case *netlink.Bond:
		l.BondMode = device.Mode.String()
	}
	if member, ok := a.Slave.(*netlink.BondSlave); ok {
		l.Backup = member.State == netlink.BondStateBackup
	}
	return l
}

// hasCarrier does not go by IFF_RUNNING, which the kernel updates up to a second late: a link that
// came up just before a dump would seem dead.
func hasCarrier(a *netlink.LinkAttrs) bool {
	return a.RawFlags&unix.IFF_LOWER_UP != 0 && a.OperState != netlink.OperDormant && a.OperState != netlink.OperTesting
}

func ethernet(mac net.HardwareAddr) string {
	if len(mac) != 6 {
		return ""
	}
	return mac.String()
}

// resolve names the links that l refers to.
func (t *tables) resolve(l link) routing.Link {
	l.Master = t.linkName(l.master)
	switch {
	case l.Kind == "veth":
		if l.PeerIndex = l.parent; l.namespace < 0 {
			l.PeerName = t.links[l.parent].Name
		}
	case l.namespace < 0 && l.parent != l.Index:
		l.Parent = t.linkName(l.parent)
	case l.Mode != "":
		l.ParentIndex = l.parent
	}
	return l.Link
}

func (t *tables) allLinks() []routing.Link {
	links := make([]routing.Link, 0, len(t.links))
	for _, index := range slices.Sorted(maps.Keys(t.links)) {
		links = append(links, t.resolve(t.links[index]))
	}
	return links
}

// changeAddress reads a struct ifaddrmsg and its attributes.
func (t *tables) changeAddress(data []byte, op routing.Op) *routing.Address {
	h, a, ok := split(data, unix.SizeofIfAddrmsg)
	if !ok || !isIP(h[0]) {
		return nil
	}
	own := routing.Address{Link: t.linkName(int(native.Uint32(h[4:]))), Prefix: prefix(a[unix.IFA_ADDRESS], h[1])}
	if local := address(a[unix.IFA_LOCAL]); local.IsValid() && local != own.Prefix.Addr() {
		own.Prefix, own.Peer = netip.PrefixFrom(local, local.BitLen()), own.Prefix
	}
	switch {
	case op == routing.Delete:
		delete(t.addresses, own)
	case t.addresses[own] || h[2]&unix.IFA_F_DADFAILED != 0:
		return nil
	default:
		t.addresses[own] = true
	}
	return &own
}

// changeNeighbour leaves out the kernel's checks of neighbours that have not moved, and treats one
// without a MAC address as gone.
func (t *tables) changeNeighbour(data []byte, op routing.Op) (*routing.Neighbour, routing.Op) {
	h, a, ok := split(data, unix.SizeofNdMsg)
	if !ok || !isIP(h[0]) || h[10]&unix.NTF_PROXY != 0 {
		return nil, op
	}
	state := native.Uint16(h[8:])
	n := routing.Neighbour{
		Link: t.linkName(int(native.Uint32(h[4:]))), Addr: address(a[unix.NDA_DST]),
		MAC: ethernet(a[unix.NDA_LLADDR]), Permanent: state&unix.NUD_PERMANENT != 0,
	}
	key := neighbourKey{n.Link, n.Addr}
	held, known := t.neighbours[key]
	gone := op == routing.Delete || n.MAC == "" || state&unix.NUD_NOARP != 0
	switch {
	case gone && known:
		delete(t.neighbours, key)
		return &held, routing.Delete
	case gone || held == n:
		return nil, op
	}
	t.neighbours[key] = n
	return &n, routing.Replace
}

// changeRoute says what became of a route, and may change it to what the table now holds.
func (t *tables) changeRoute(r *routing.Route, op routing.Op, flags uint16) routing.Op {
	ipv6 := r.Dst.Addr().Is6()
	switch {
	case ipv6 && op == routing.Delete:
		return t.deleteHops(r)
	case op == routing.Delete:
		return op
	case ipv6 && len(r.Hops) > 1 && r.NexthopID == 0:
		// IPv6 keeps each hop as a route of its own. One that joins others is announced with them.
		if t.multipaths[r.Key()] = *r; flags&unix.NLM_F_MULTI == 0 {
			return routing.Replace
		}
		return routing.Append
	case flags&unix.NLM_F_REPLACE != 0:
		delete(t.multipaths, r.Key())
		return routing.Replace
	case ipv6 || flags&(unix.NLM_F_APPEND|unix.NLM_F_EXCL|unix.NLM_F_MULTI) != 0:
		return routing.Append
	default:
		return routing.Prepend
	}
}

// deleteHops turns the deletion of some hops of an IPv6 multipath route into its replacement.
func (t *tables) deleteHops(r *routing.Route) routing.Op {
	held, known := t.multipaths[r.Key()]
	left := slices.DeleteFunc(slices.Clone(held.Hops), func(hop routing.Hop) bool { return slices.ContainsFunc(r.Hops, hop.SameWay) })
	if !known || len(left) == len(held.Hops) {
		return routing.Delete
	}
	delete(t.multipaths, r.Key())
	if *r = held; len(left) == 0 {
		return routing.Delete
	}
	if r.Hops = left; len(left) == 1 {
		left[0].Weight = 0
	} else {
		t.multipaths[r.Key()] = *r
	}
	return routing.Replace
}

// renames reports whether a message gives a known link another name.
func (t *tables) renames(m message) bool {
	if m.Header.Type != unix.RTM_NEWLINK {
		return false
	}
	h, a, ok := split(m.Data, unix.SizeofIfInfomsg)
	if !ok {
		return false
	}
	held, known := t.links[int(native.Uint32(h[4:]))]
	return known && a[unix.IFLA_IFNAME] != nil && held.Name != unix.ByteSliceToString(a[unix.IFLA_IFNAME])
}
