package kernel

import (
	"encoding/binary"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/packet/routing"
)

var (
	macvlanModes = map[uint32]string{1: "private", 2: "vepa", 4: "bridge", 8: "passthru", 16: "source"}
	ipvlanModes  = map[uint32]string{0: "l2", 1: "l3", 2: "l3s"}
	portStates   = map[uint32]string{0: "disabled", 1: "listening", 2: "learning", 4: "blocking"}
)

// readSettings adds to a link the settings of its kind, and those that it has as a bridge's port.
func readSettings(l *routing.Link, data []byte) {
	_, all, _ := split(data, unix.SizeofIfInfomsg)
	_, info, _ := split(all[unix.IFLA_LINKINFO], 0)
	if unix.ByteSliceToString(info[unix.IFLA_INFO_SLAVE_KIND]) == "bridge" {
		l.BridgePort = bridgePort(info[unix.IFLA_INFO_SLAVE_DATA])
	}
	_, a, _ := split(info[unix.IFLA_INFO_DATA], 0)
	switch kind := unix.ByteSliceToString(info[unix.IFLA_INFO_KIND]); kind {
	case "bridge":
		l.VLANFiltering = number(a[unix.IFLA_BR_VLAN_FILTERING]) != 0
	case "macvlan", "macvtap":
		l.Mode = macvlanModes[number(a[unix.IFLA_MACVLAN_MODE])]
	case "ipvlan", "ipvtap":
		l.Mode = ipvlanModes[number(a[unix.IFLA_IPVLAN_MODE])]
	default:
		if routing.TunnelKinds[kind].Protocol != 0 {
			l.Kind, l.Tunnel = kind, tunnel(kind, &a)
		}
	}
}

func bridgePort(data []byte) routing.BridgePort {
	_, a, _ := split(data, 0)
	return routing.BridgePort{
		State: portStates[number(a[unix.IFLA_BRPORT_STATE])], Isolated: number(a[unix.IFLA_BRPORT_ISOLATED]) != 0,
		Hairpin: number(a[unix.IFLA_BRPORT_MODE]) != 0, NoFlood: number(a[unix.IFLA_BRPORT_UNICAST_FLOOD]) == 0,
	}
}

func tunnel(kind string, a *attributes) routing.Tunnel {
	end := func(kinds ...int) netip.Addr {
		for _, kind := range kinds {
			if addr := address(a[kind]); addr.IsValid() && !addr.IsUnspecified() {
				return addr
			}
		}
		return netip.Addr{}
	}
	t := routing.Tunnel{Known: true}
	switch kind {
	case "vxlan":
		t.ID, t.Port = number(a[unix.IFLA_VXLAN_ID]), uint16(bigEndian(a[unix.IFLA_VXLAN_PORT]))
		t.Local, t.Remote = end(unix.IFLA_VXLAN_LOCAL, unix.IFLA_VXLAN_LOCAL6), end(unix.IFLA_VXLAN_GROUP, unix.IFLA_VXLAN_GROUP6)
		t.External = number(a[unix.IFLA_VXLAN_COLLECT_METADATA]) != 0
	case "geneve":
		t.ID, t.Port = number(a[unix.IFLA_GENEVE_ID]), uint16(bigEndian(a[unix.IFLA_GENEVE_PORT]))
		t.Remote, t.External = end(unix.IFLA_GENEVE_REMOTE, unix.IFLA_GENEVE_REMOTE6), a[unix.IFLA_GENEVE_COLLECT_METADATA] != nil
	case "ipip", "sit", "ip6tnl":
		t.Local, t.Remote, t.External = end(nl.IFLA_IPTUN_LOCAL), end(nl.IFLA_IPTUN_REMOTE), a[nl.IFLA_IPTUN_COLLECT_METADATA] != nil
	default:
		t.ID, t.External = bigEndian(a[nl.IFLA_GRE_OKEY]), a[nl.IFLA_GRE_COLLECT_METADATA] != nil
		t.Local, t.Remote = end(nl.IFLA_GRE_LOCAL), end(nl.IFLA_GRE_REMOTE)
	}
	return t
}

// bigEndian reads a number of up to 32 bits in the network's order.
func bigEndian(b []byte) uint32 {
	return binary.BigEndian.Uint32(append(make([]byte, 4, 8), b...)[len(b):])
}

// changePort takes what a bridge announces of one of its ports, such as a new state from STP.
func (t *tables) changePort(data []byte) *routing.Link {
	h, a, ok := split(data, unix.SizeofIfInfomsg)
	if !ok || a[unix.IFLA_PROTINFO] == nil {
		return nil
	}
	l, port := t.links[int(native.Uint32(h[4:]))], bridgePort(a[unix.IFLA_PROTINFO])
	if l.master == 0 || l.BridgePort == port {
		return nil
	}
	l.BridgePort = port
	t.links[l.Index] = l
	return new(t.resolve(l))
}

// changeForwarding reads an entry of a bridge or a tunnel. Like a dump of "bridge fdb", it keeps a
// bridge's entries only if they were configured.
func (t *tables) changeForwarding(data []byte, op routing.Op) (*routing.Forwarding, routing.Op) {
	const ndaMaster, externallyLearnt = 9, 0x10
	h, a, ok := split(data, unix.SizeofNdMsg)
	if !ok {
		return nil, op
	}
	f := routing.Forwarding{
		MAC: ethernet(a[unix.NDA_LLADDR]), Link: t.linkName(int(native.Uint32(h[4:]))), VLAN: uint16(number(a[unix.NDA_VLAN])),
		Remote: address(a[unix.NDA_DST]), ID: number(a[unix.NDA_VNI]),
	}
	static := a[ndaMaster] != nil && (native.Uint16(h[8:]) == unix.NUD_NOARP || h[10]&externallyLearnt != 0)
	switch gone := op == routing.Delete || f.MAC == "" || !f.Remote.IsValid() && !static; {
	case gone != t.forwarding[f]: // nothing new
		return nil, op
	case gone:
		delete(t.forwarding, f)
		return &f, routing.Delete
	}
	if f.MAC != routing.AnyMAC && t.forwardedMACs[f.MAC] {
		for held := range t.forwarding {
			if f.Replaces(held) {
				delete(t.forwarding, held)
			}
		}
	}
	t.forwarding[f], t.forwardedMACs[f.MAC] = true, true
	return &f, op
}
