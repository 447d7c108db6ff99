package iproute

import (
	"net/netip"
	"strings"

	"github.com/med/med/internal/packet/routing"
)

var routeTypes = map[string]routing.RouteType{
	"unicast": routing.Unicast, "local": routing.Local, "broadcast": routing.Broadcast,
	"anycast": routing.Anycast, "multicast": routing.Multicast, "blackhole": routing.Blackhole,
	"unreachable": routing.Unreachable, "prohibit": routing.Prohibit, "throw": routing.Throw,
}

// routeExtras says how many values follow each word that does not steer packets.
var routeExtras = map[string]int{
	"realm": 1, "realms": 1, "mark": 1, "error": 1, "pref": 1, "ttl-propagate": 1,
	"mtu": 1, "window": 1, "rtt": 1, "rttvar": 1, "ssthresh": 1, "cwnd": 1, "advmss": 1, "reordering": 1,
	"hoplimit": 1, "initcwnd": 1, "initrwnd": 1, "rto_min": 1, "features": 1, "quickack": 1, "congctl": 1,
	"fastopen_no_cookie": 1, "tcp_usec_ts": 0, "notify": 0, "pervasive": 0, "unresolved": 0,
	"offload": 0, "trap": 0, "rt_offload": 0, "rt_trap": 0, "rt_offload_failed": 0,
}

// A route is a routing.Route being read. Until settle is called, a default route has a zero Dst.
type route struct {
	routing.Route
	routeSigns
}

// routeSigns are what a route's text shows of its family.
type routeSigns struct {
	family    Family
	hasPref   bool // ip prints a preference with every IPv6 route, and with no other
	hasMetric bool
	expired   bool // the kernel lists it until it collects it, and no longer uses it
}

// route takes a route as ip prints it or is given it. Its table is zero unless one is named.
func (w *words) route() route {
	var (
		r      route
		hop    routing.Hop
		hasDst bool
	)
	for w.more() && w.peek() != "nexthop" {
		switch {
		case w.hopWord(&hop, &r.family) || w.routeWord(&r):
		case hasDst:
			w.unknown("a route")
		default:
			w.destination(&r)
			hasDst = true
		}
	}
	if !hasDst {
		w.failf("the route has no destination")
	}
	if hop.Link != "" || hop.Via.IsValid() || hop.Encap != "" {
		hop.Weight = 0
		r.Hops = []routing.Hop{hop}
	}
	if len(r.Hops) > 0 && w.more() {
		w.failf("a route has either a hop of its own or nexthops, not both")
	}
	for w.accept("nexthop") {
		r.Hops = append(r.Hops, w.multipathHop(&r))
	}
	return r
}

func (w *words) destination(r *route) {
	w.accept("to")
	if t, ok := routeTypes[w.peek()]; ok {
		r.Type = t
		w.keyword()
	}
	r.Dst = w.prefix()
	w.agree(&r.family, r.Dst.Addr())
	if r.Dst.Addr().Is4() && r.Dst != r.Dst.Masked() {
		w.failf("%s has bits set past its length; its network is %s", r.Dst, r.Dst.Masked())
	}
	r.Dst = r.Dst.Masked()
}

// multipathHop takes what follows "nexthop". Old releases of ip put the route's own words last.
func (w *words) multipathHop(r *route) routing.Hop {
	hop := routing.Hop{Weight: 1}
	for w.more() && w.peek() != "nexthop" {
		switch {
		case w.accept("realm", "realms"):
			w.value()
		case w.accept("offload", "trap", "pervasive"):
		case !w.hopWord(&hop, &r.family) && !w.routeWord(r):
			w.unknown("a nexthop")
		}
	}
	if hop.Link == "" && !hop.Via.IsValid() {
		w.failf(`a nexthop needs "via" or "dev"`)
	}
	return hop
}

// hopWord takes one attribute of a hop, if one comes next.
func (w *words) hopWord(hop *routing.Hop, family *Family) bool {
	switch {
	case w.accept("via"):
		crossFamily := w.accept("inet6") || w.accept("inet")
		hop.Via = w.addr()
		if hop.Via.Is4() || !crossFamily && *family != IPv4 {
			w.agree(family, hop.Via)
		}
	case w.accept("dev", "oif"):
		hop.Link = w.value()
	case w.accept("weight"):
		if hop.Weight = int(w.number(16)); hop.Weight == 0 {
			w.failf("a weight is at least 1")
		}
	case w.accept("onlink"):
		hop.Onlink = true
	case w.accept("dead"):
		hop.Dead = true
	case w.accept("linkdown"):
		hop.LinkDown = true
	case w.accept("encap"):
		hop.Encap = join(w.value(), w.until("via", "dev", "weight", "nexthop"))
	default:
		return false
	}
	return true
}

// routeWord takes one attribute of a route, if one comes next.
func (w *words) routeWord(r *route) bool {
	switch {
	case w.accept("table", "vrf"):
		r.Table, r.TableName = w.table()
	case w.accept("proto", "protocol"):
		r.Protocol = unless("boot", strings.ToLower(w.value()))
	case w.accept("scope"):
		r.Scope = unless("global", strings.ToLower(w.value()))
	case w.accept("metric", "priority", "preference"):
		r.Metric, r.hasMetric = w.number(32), true
	case w.accept("src"):
		r.Src = w.addr()
		w.agree(&r.family, r.Src)
	case w.accept("from"):
		r.From = w.prefix().Masked()
		w.agree(&r.family, r.From.Addr())
	case w.accept("tos", "dsfield"):
		r.TOS = w.tos()
	case w.accept("nhid"):
		r.NexthopID = w.number(32)
	case w.accept("expires"): // a countdown would make each dump differ from the last
		r.expired = strings.HasPrefix(w.value(), "-")
	default:
		return w.routeExtra(r)
	}
	return true
}

func (w *words) routeExtra(r *route) bool {
	values, ok := routeExtras[w.peek()]
	if !ok {
		return false
	}
	r.hasPref = r.hasPref || w.peek() == "pref"
	r.Extra = join(r.Extra, w.keyword())
	if values > 0 && w.accept("lock") {
		r.Extra += " lock"
	}
	for range values {
		r.Extra = join(r.Extra, strings.ToLower(w.value()))
	}
	return true
}

func unless(usual, word string) string {
	if word == usual {
		return ""
	}
	return word
}

// settle gives a default route its family: the one that it shows, or else the one given.
func (r *route) settle(otherwise Family) routing.Route {
	switch {
	case r.Dst.IsValid():
	case r.family == IPv6 || r.family == AnyFamily && otherwise == IPv6:
		r.Dst = netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	default:
		r.Dst = netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	return r.Route
}

// FormatRoute writes a route as "ip route show table all" does. Each hop of a multipath route has
// a line of its own, which begins with a tab. There is no final newline.
func FormatRoute(r routing.Route) string { return formatRoute(r, "\n\t") }

// FormatRouteLine is FormatRoute on one line.
func FormatRouteLine(r routing.Route) string { return formatRoute(r, " ") }

func formatRoute(r routing.Route, beforeHop string) string {
	var single routing.Hop
	multipath := r.Hops
	if len(r.Hops) == 1 && r.Hops[0].Weight == 0 {
		single, multipath = r.Hops[0], nil
	}
	ipv6 := r.Dst.Addr().Is6()
	text := join(string(r.Type), formatPrefix(r.Dst, "default"),
		when(r.From.IsValid(), "from "+formatPrefix(r.From, "all")),
		when(r.NexthopID != 0, "nhid "+decimal(r.NexthopID)),
		when(r.TOS != 0, "tos "+formatTOS(r.TOS)),
		formatWay(single, ipv6),
		when(r.Table != routing.TableMain, "table "+formatTable(r.Table, r.TableName)),
		attribute("proto", r.Protocol),
		attribute("scope", r.Scope),
		when(r.Src.IsValid(), "src "+r.Src.String()),
		when(r.Metric != 0 || ipv6, "metric "+decimal(r.Metric)),
		formatHopFlags(single), r.Extra)
	for _, hop := range multipath {
		text += beforeHop + join("nexthop", formatWay(hop, ipv6), "weight", decimal(max(hop.Weight, 1)), formatHopFlags(hop))
	}
	return text
}

// formatWay writes where a hop leads. ip names the gateway's family where it is not the route's.
func formatWay(hop routing.Hop, ipv6 bool) string {
	return join(attribute("encap", hop.Encap),
		when(hop.Via.IsValid(), join("via", when(hop.Via.Is6() && !ipv6, "inet6"), hop.Via.String())),
		attribute("dev", hop.Link))
}

func formatHopFlags(hop routing.Hop) string {
	return join(when(hop.Dead, "dead"), when(hop.Onlink, "onlink"), when(hop.LinkDown, "linkdown"))
}

func formatPrefix(p netip.Prefix, everything string) string {
	switch {
	case p.Bits() <= 0:
		return everything
	case p.IsSingleIP():
		return p.Addr().String()
	}
	return p.String()
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func attribute(keyword, value string) string { return when(value != "", keyword+" "+value) }
