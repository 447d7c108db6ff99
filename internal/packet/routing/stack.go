package routing

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// Sysctls holds the kernel's settings that steer packets, by their names as sysctl prints them.
// Any may be missing.
type Sysctls map[string]int

// A Sysctl is one setting.
type Sysctl struct {
	Name  string `json:"name"`
	Value int    `json:"value"`
}

// Path returns the setting's file, below /proc/sys.
func (s Sysctl) Path() string { return slashes.Replace(s.Name) }

var slashes = strings.NewReplacer(".", "/", "/", ".")

// IPForward is also known as net.ipv4.conf.all.forwarding.
const IPForward = "net.ipv4.ip_forward"

// LinkSysctls lists for ipv4 and ipv6 the settings that each link has, beside "all" and "default".
var LinkSysctls = map[string][]string{
	"ipv4": {"forwarding", "rp_filter", "ignore_routes_with_linkdown", "proxy_arp", "accept_local", "route_localnet", "src_valid_mark"},
	"ipv6": {"forwarding", "force_forwarding", "ignore_routes_with_linkdown"},
}

// NodeSysctls lists the settings of a whole namespace.
var NodeSysctls = []string{IPForward, "net.bridge.bridge-nf-call-iptables", "net.bridge.bridge-nf-call-ip6tables"}

// SysctlName returns the name of a link's setting. sysctl writes a dot in a link's name as a slash.
func SysctlName(ipv6 bool, link, setting string) string {
	family := "net.ipv4.conf."
	if ipv6 {
		family = "net.ipv6.conf."
	} else if link == "all" && setting == "forwarding" {
		return IPForward
	}
	return family + strings.ReplaceAll(link, ".", "/") + "." + setting
}

// SplitSysctl is the reverse of SysctlName. It fails for a name that is not in LinkSysctls.
func SplitSysctl(name string) (ipv6 bool, link, setting string, ok bool) {
	parts := strings.Split(name, ".")
	if len(parts) < 5 || parts[0] != "net" || parts[2] != "conf" || !slices.Contains(LinkSysctls[parts[1]], parts[len(parts)-1]) {
		return false, "", "", false
	}
	return parts[1] == "ipv6", strings.ReplaceAll(strings.Join(parts[3:len(parts)-1], "."), "/", "."), parts[len(parts)-1], true
}

// Value returns a setting. A link that has none of its own is taken to be new, and has the default.
func (s Sysctls) Value(name string) (value int, known bool) {
	if value, known = s[name]; known || len(s) == 0 {
		return value, known
	}
	if ipv6, link, setting, ok := SplitSysctl(name); ok && link != "all" {
		value, known = s[SysctlName(ipv6, "default", setting)]
	}
	return value, known
}

// Greatest returns the greater of a link's setting and that of "all", which is what the kernel
// goes by for rp_filter and most others.
func (s Sysctls) Greatest(ipv6 bool, link, setting string) int {
	if len(s) == 0 {
		return 0
	}
	own, _ := s.Value(SysctlName(ipv6, link, setting))
	return max(own, s[SysctlName(ipv6, "all", setting)])
}

// Forwards reports whether packets that come in by a link are forwarded. They are, unless a setting
// is known to say otherwise.
func (s Sysctls) Forwards(ipv6 bool, link string) bool {
	if len(s) == 0 {
		return true
	}
	all, known := s[SysctlName(ipv6, "all", "forwarding")]
	if own, ok := s.Value(SysctlName(ipv6, link, "forwarding")); ok && !ipv6 {
		return own != 0
	}
	return !known || all != 0 || ipv6 && s.Greatest(true, link, "force_forwarding") != 0
}

// ByLink reports whether a link differs from "all" in a setting for the packets that come in by it.
func (s Sysctls) ByLink() bool {
	for name, value := range s {
		ipv6, link, setting, ok := SplitSysctl(name)
		if !ok || link == "all" || setting == "ignore_routes_with_linkdown" || setting == "proxy_arp" {
			continue
		}
		if value != s[SysctlName(ipv6, "all", setting)] {
			return true
		}
	}
	return false
}

// With returns the settings after one is written. A change of "all" in forwarding reaches every link.
func (s Sysctls) With(write Sysctl) Sysctls {
	after := Sysctls{}
	maps.Copy(after, s)
	for _, ipv6 := range []bool{false, true} {
		if old, known := s[write.Name]; write.Name != SysctlName(ipv6, "all", "forwarding") || known && old == write.Value {
			continue
		}
		for name := range s {
			if family, _, setting, ok := SplitSysctl(name); ok && family == ipv6 && setting == "forwarding" {
				after[name] = write.Value
			}
		}
	}
	after[write.Name] = write.Value
	return after
}

// Without returns the settings after a link is deleted.
func (s Sysctls) Without(link string) Sysctls {
	after := maps.Clone(s)
	for family, settings := range LinkSysctls {
		for _, setting := range settings {
			delete(after, SysctlName(family == "ipv6", link, setting))
		}
	}
	return after
}

// Changes returns, by name, the settings of other that differ from those of s or that s lacks.
func (s Sysctls) Changes(other Sysctls) (changes []Sysctl) {
	for name, value := range other {
		if old, known := s.Value(name); !known || old != value {
			changes = append(changes, Sysctl{name, value})
		}
	}
	slices.SortFunc(changes, func(a, b Sysctl) int { return strings.Compare(a.Name, b.Name) })
	return changes
}

// A Tunnel is the settings of a VXLAN, Geneve, GRE or IP-in-IP link.
type Tunnel struct {
	ID     uint32     `json:"id,omitempty"` // the VNI or key
	Local  netip.Addr `json:"local,omitzero"`
	Remote netip.Addr `json:"remote,omitzero"`
	Port   uint16     `json:"port,omitempty"`
	// External says that routes or programs give each packet its tunnel.
	External bool `json:"external,omitempty"`
	// Known is set for every tunnel whose settings were seen, as they may all be zero.
	Known bool `json:"known,omitempty"`
}

// A TunnelKind says how a kind of link wraps packets.
type TunnelKind struct {
	Protocol uint8 // of the outer packet; zero for a kind that cannot be followed
	Ethernet bool  // it carries whole frames
}

// TunnelKinds holds every kind of link whose packets leave within others.
var TunnelKinds = map[string]TunnelKind{
	"vxlan": {17, true}, "geneve": {17, true}, "gretap": {47, true}, "ip6gretap": {47, true}, "gre": {47, false}, "ip6gre": {47, false},
	"ipip": {4, false}, "sit": {41, false}, "ip6tnl": {41, false},
	"wireguard": {}, "xfrm": {}, "vti": {}, "vti6": {}, "erspan": {}, "ip6erspan": {}, "macsec": {}, "bareudp": {}, "gtp": {},
}

// A BridgePort is the state of a bridge's member.
type BridgePort struct {
	// State is empty for a port that forwards, and else is as ip prints it, such as "blocking".
	State    string `json:"state,omitempty"`
	Isolated bool   `json:"isolated,omitempty"`
	Hairpin  bool   `json:"hairpin,omitempty"`
	NoFlood  bool   `json:"no_flood,omitempty"` // of unicast frames
}

// A Forwarding is an entry of "bridge fdb" that was configured, and not learnt. With a Remote it
// belongs to the tunnel Link, and else it tells that link's bridge to use it.
type Forwarding struct {
	MAC    string     `json:"mac"`
	Link   string     `json:"link"`
	VLAN   uint16     `json:"vlan,omitempty"`
	Remote netip.Addr `json:"remote,omitzero"`
	ID     uint32     `json:"vni,omitempty"` // if it is not the tunnel's own
}

// AnyMAC is that of the entries for the frames that a tunnel has no other entry for.
const AnyMAC = "00:00:00:00:00:00"

// Replaces reports whether the kernel keeps f in place of another entry. A tunnel has several for AnyMAC.
func (f Forwarding) Replaces(other Forwarding) bool {
	switch {
	case f.MAC != other.MAC || f.VLAN != other.VLAN || f.Remote.IsValid() != other.Remote.IsValid():
		return false
	case f.MAC == AnyMAC:
		return f == other
	}
	return f.Link == other.Link
}

// A PortVLAN is a range of VLANs that a bridge's member, or the bridge itself, belongs to.
type PortVLAN struct {
	Link     string `json:"link"`
	First    uint16 `json:"first"`
	Last     uint16 `json:"last"`
	PVID     bool   `json:"pvid,omitempty"`
	Untagged bool   `json:"untagged,omitempty"`
}

// A Diversion is a part of the kernel that takes some packets, and that the model cannot follow.
type Diversion struct {
	By   string       `json:"by"`             // one of the constants below
	Link string       `json:"link,omitempty"` // for TC
	Src  netip.Prefix `json:"src,omitzero"`
	Dst  netip.Prefix `json:"dst,omitzero"`
	Port uint16       `json:"port,omitempty"` // for IPVS; zero is any
}

// What may divert packets.
const (
	TC    = "tc"    // filters on a link's way in or out
	IPVS  = "IPVS"  // a virtual service
	IPsec = "IPsec" // a policy for packets that leave
)
