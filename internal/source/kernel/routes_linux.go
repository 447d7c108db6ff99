package kernel

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/packet/routing"
)

// Parts of the kernel's interface that package unix lacks.
const (
	rtaNexthopID    = 30
	sizeofNexthop   = 8 // struct nhmsg
	sizeofMember    = 8 // struct nexthop_grp
	fraDSCP         = 25
	fraFlowLabel    = 26
	fraSrcPortMask  = 28
	fraDstPortMask  = 29
	fraFirstUnknown = 31
)

var (
	routeTypes = map[uint8]routing.RouteType{
		unix.RTN_UNICAST: routing.Unicast, unix.RTN_LOCAL: routing.Local, unix.RTN_BROADCAST: routing.Broadcast,
		unix.RTN_ANYCAST: routing.Anycast, unix.RTN_MULTICAST: routing.Multicast, unix.RTN_BLACKHOLE: routing.Blackhole,
		unix.RTN_UNREACHABLE: routing.Unreachable, unix.RTN_PROHIBIT: routing.Prohibit, unix.RTN_THROW: routing.Throw,
	}
	ruleActions = map[uint8]routing.RuleAction{
		unix.FR_ACT_GOTO: routing.RuleGoto, unix.FR_ACT_NOP: routing.RuleNop, unix.FR_ACT_BLACKHOLE: routing.RuleBlackhole,
		unix.FR_ACT_UNREACHABLE: routing.RuleUnreachable, unix.FR_ACT_PROHIBIT: routing.RuleProhibit,
	}
	encapsulations = map[uint32]string{
		1: "mpls", 2: "ip", 3: "ila", 4: "ip6", 5: "seg6", 6: "bpf", 7: "seg6local", 8: "rpl", 9: "ioam6", 10: "xfrm",
	}
	preferences = [4]string{"pref medium", "pref high", "pref 2", "pref low"}
	metricNames = [...]string{
		unix.RTAX_MTU: "mtu", unix.RTAX_WINDOW: "window", unix.RTAX_SSTHRESH: "ssthresh", unix.RTAX_CWND: "cwnd",
		unix.RTAX_ADVMSS: "advmss", unix.RTAX_REORDERING: "reordering", unix.RTAX_HOPLIMIT: "hoplimit",
		unix.RTAX_INITCWND: "initcwnd", unix.RTAX_INITRWND: "initrwnd", unix.RTAX_QUICKACK: "quickack",
	}
)

// lifetime returns how long the route of a message has left, which is negative once it has expired.
func lifetime(m message) (left time.Duration, expires bool) {
	const expiresOffset, tick = 8, 10 * time.Millisecond // in a struct rta_cacheinfo
	if m.Header.Type != unix.RTM_NEWROUTE || len(m.Data) == 0 || m.Data[0] != unix.AF_INET6 {
		return 0, false
	}
	_, a, _ := split(m.Data, unix.SizeofRtMsg)
	info := a[unix.RTA_CACHEINFO]
	left = time.Duration(int32(number(info[min(expiresOffset, len(info)):]))) * tick
	return left, left != 0
}

// noteExpiry reports whether the route of a message has expired. Router advertisements renew routes
// without a word, so it only notes when to look again.
func (t *tables) noteExpiry(m message) (expired bool) {
	const margin, lookAgain = 30 * time.Millisecond, 5 * time.Second
	left, expires := lifetime(m)
	if expired = left < 0; expired {
		left = lookAgain
	}
	if at := time.Now().Add(left + margin); expires && (t.expiry.IsZero() || at.Before(t.expiry)) {
		t.expiry = at
	}
	return expired
}

// route reads a struct rtmsg and its attributes. Cached routes and other families give nil.
func (t *tables) route(data []byte) *routing.Route {
	h, a, ok := split(data, unix.SizeofRtMsg)
	if !ok || !isIP(h[0]) || native.Uint32(h[8:])&unix.RTM_F_CLONED != 0 {
		return nil
	}
	r := &routing.Route{
		Table: cmp.Or(number(a[unix.RTA_TABLE]), uint32(h[4])), Type: routeTypes[h[7]],
		Dst: prefix(a[unix.RTA_DST], h[1]), From: prefix(a[unix.RTA_SRC], h[2]), TOS: h[3],
		Metric: number(a[unix.RTA_PRIORITY]), Src: address(a[unix.RTA_PREFSRC]),
		NexthopID: number(a[rtaNexthopID]), Extra: routeExtra(&a),
	}
	if !r.Dst.IsValid() {
		if r.Dst = netip.PrefixFrom(netip.IPv4Unspecified(), 0); h[0] == unix.AF_INET6 {
			r.Dst = netip.PrefixFrom(netip.IPv6Unspecified(), 0)
		}
	}
	if h[5] != unix.RTPROT_BOOT {
		r.Protocol = netlink.RouteProtocol(h[5]).String()
	}
	if h[6] != unix.RT_SCOPE_UNIVERSE {
		r.Scope = netlink.Scope(h[6]).String()
	}
	if a[unix.RTA_MULTIPATH] != nil {
		r.Hops = t.multipath(a[unix.RTA_MULTIPATH])
	} else if hop := t.hop(number(a[unix.RTA_OIF]), native.Uint32(h[8:]), gateway(&a), a[unix.RTA_ENCAP_TYPE]); hop.Link != "" || hop.Via.IsValid() {
		r.Hops = []routing.Hop{hop}
	}
	if r.Dst.Addr().Is6() && r.NexthopID == 0 {
		// Announcements and dumps list the same hops in different orders.
		slices.SortFunc(r.Hops, func(a, b routing.Hop) int { return cmp.Or(a.Via.Compare(b.Via), cmp.Compare(a.Link, b.Link)) })
	}
	return r
}

func routeExtra(a *attributes) string {
	var words []string
	if a[unix.RTA_METRICS] != nil {
		_, metrics, _ := split(a[unix.RTA_METRICS], 0)
		for kind, name := range metricNames {
			if name == "" || metrics[kind] == nil {
				continue
			}
			if number(metrics[unix.RTAX_LOCK])&(1<<kind) != 0 {
				name += " lock"
			}
			words = append(words, fmt.Sprint(name, " ", number(metrics[kind])))
		}
	}
	if a[unix.RTA_PREF] != nil {
		words = append(words, preferences[number(a[unix.RTA_PREF])%4])
	}
	return strings.Join(words, " ")
}

func gateway(a *attributes) netip.Addr {
	if via := a[unix.RTA_VIA]; len(via) > 2 { // a family, then an address
		return address(via[2:])
	}
	return address(a[unix.RTA_GATEWAY])
}

func (t *tables) hop(link, flags uint32, via netip.Addr, encapsulation []byte) routing.Hop {
	hop := routing.Hop{
		Link: t.linkName(int(link)), Via: via, Onlink: flags&unix.RTNH_F_ONLINK != 0,
		Dead: flags&unix.RTNH_F_DEAD != 0, LinkDown: flags&unix.RTNH_F_LINKDOWN != 0,
	}
	if kind := number(encapsulation); kind != 0 {
		hop.Encap = cmp.Or(encapsulations[kind], fmt.Sprint(kind))
	}
	return hop
}

// multipath reads a list of struct rtnexthop, each with its attributes.
func (t *tables) multipath(data []byte) (hops []routing.Hop) {
	for len(data) >= unix.SizeofRtNexthop {
		length := min(int(native.Uint16(data)), len(data))
		h, a, ok := split(data[:length], unix.SizeofRtNexthop)
		if !ok {
			break
		}
		hop := t.hop(native.Uint32(h[4:]), uint32(h[2]), gateway(&a), a[unix.RTA_ENCAP_TYPE])
		hop.Weight = int(h[3]) + 1
		hops, data = append(hops, hop), data[length:]
	}
	return hops
}

// nexthop reads a struct nhmsg and its attributes.
func (t *tables) nexthop(data []byte) *routing.Nexthop {
	h, a, ok := split(data, sizeofNexthop)
	if !ok {
		return nil
	}
	n := &routing.Nexthop{
		ID: number(a[unix.NHA_ID]), IPv6: h[0] == unix.AF_INET6, Blackhole: a[unix.NHA_BLACKHOLE] != nil,
		Hop: t.hop(number(a[unix.NHA_OIF]), native.Uint32(h[4:]), address(a[unix.NHA_GATEWAY]), a[unix.NHA_ENCAP_TYPE]),
	}
	for member := range slices.Chunk(a[unix.NHA_GROUP], sizeofMember) {
		if len(member) == sizeofMember {
			n.Group = append(n.Group, routing.Member{ID: number(member), Weight: int(binary.LittleEndian.Uint16(member[4:])) + 1})
		}
	}
	return n
}

// rule reads a struct fib_rule_hdr, which is laid out as a struct rtmsg is, and its attributes.
func rule(data []byte) *routing.Rule {
	h, a, ok := split(data, unix.SizeofRtMsg)
	if !ok || !isIP(h[0]) {
		return nil
	}
	r := &routing.Rule{
		IPv6: h[0] == unix.AF_INET6, Priority: number(a[unix.FRA_PRIORITY]),
		Not:  native.Uint32(h[8:])&unix.FIB_RULE_INVERT != 0,
		From: prefix(a[unix.FRA_SRC], h[2]), To: prefix(a[unix.FRA_DST], h[1]), TOS: h[3],
		In: unix.ByteSliceToString(a[unix.FRA_IIFNAME]), Out: unix.ByteSliceToString(a[unix.FRA_OIFNAME]),
		Mark: number(a[unix.FRA_FWMARK]), MarkMask: number(a[unix.FRA_FWMASK]), Proto: uint8(number(a[unix.FRA_IP_PROTO])),
		Action: ruleActions[h[7]], Table: cmp.Or(number(a[unix.FRA_TABLE]), uint32(h[4])),
		L3mdev: number(a[unix.FRA_L3MDEV]) != 0, Goto: number(a[unix.FRA_GOTO]),
	}
	if length := a[unix.FRA_SUPPRESS_PREFIXLEN]; length != nil {
		r.MinPrefix = int(int32(number(length))) + 1
	}
	if protocol := number(a[unix.FRA_PROTOCOL]); protocol != unix.RTPROT_UNSPEC && protocol != unix.RTPROT_KERNEL {
		r.Extra = "proto " + netlink.RouteProtocol(protocol).String()
	}
	opaque := opaqueSelectors(&a)
	r.SrcPorts = ports("sport", a[unix.FRA_SPORT_RANGE], a[fraSrcPortMask], &opaque)
	r.DstPorts = ports("dport", a[unix.FRA_DPORT_RANGE], a[fraDstPortMask], &opaque)
	r.Opaque = strings.Join(opaque, " ")
	return r
}

// ports reads a range. A port with a mask is added to opaque instead.
func ports(name string, span, mask []byte, opaque *[]string) [2]uint16 {
	switch {
	case len(span) != 4:
		return [2]uint16{}
	case mask != nil && number(mask) != math.MaxUint16:
		*opaque = append(*opaque, fmt.Sprintf("%s %#x/%#x", name, native.Uint16(span), number(mask)))
		return [2]uint16{}
	}
	return [2]uint16{native.Uint16(span), native.Uint16(span[2:])}
}

// opaqueSelectors spells the selectors that the model cannot follow.
func opaqueSelectors(a *attributes) (words []string) {
	if span := a[unix.FRA_UID_RANGE]; len(span) == 8 {
		words = append(words, fmt.Sprintf("uidrange %d-%d", number(span), number(span[4:])))
	}
	if id := a[unix.FRA_TUN_ID]; len(id) == 8 {
		words = append(words, fmt.Sprint("tun_id ", binary.BigEndian.Uint64(id)))
	}
	if group := a[unix.FRA_SUPPRESS_IFGROUP]; group != nil && number(group) != math.MaxUint32 {
		words = append(words, fmt.Sprint("suppress_ifgroup ", number(group)))
	}
	if a[fraDSCP] != nil {
		words = append(words, fmt.Sprint("dscp ", number(a[fraDSCP])))
	}
	if label := a[fraFlowLabel]; len(label) == 4 {
		words = append(words, fmt.Sprintf("flowlabel %#x", binary.BigEndian.Uint32(label)))
	}
	for kind := fraFirstUnknown; kind < len(a); kind++ {
		if a[kind] != nil {
			words = append(words, fmt.Sprint("attribute ", kind))
		}
	}
	return words
}
