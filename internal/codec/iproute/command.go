package iproute

import (
	"errors"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/netfilter"
	"github.com/med/med/internal/packet/routing"
)

// The objects and verbs of ip, in the order in which it tries an abbreviation.
var (
	objects = []string{"address", "route", "rule", "neighbor", "neighbour", "link", "nexthop"}
	verbs   = []string{"add", "change", "chg", "replace", "prepend", "append", "delete", "set"}
)

var verbOps = map[string]routing.Op{
	"add": routing.Add, "change": routing.Change, "chg": routing.Change, "replace": routing.Replace,
	"prepend": routing.Prepend, "append": routing.Append, "delete": routing.Delete, "set": routing.Set,
}

// expand returns the first of names that begins with the word, or "".
func expand(word string, names []string) string {
	for _, name := range names {
		if word != "" && strings.HasPrefix(name, word) {
			return name
		}
	}
	return ""
}

// IsCommand says whether text begins as a command that ParseUpdate reads: with "ip", an option
// such as -6, one of ip's objects (route, rule, address, nexthop, neigh, link), sysctl, or a firewall's tool.
func IsCommand(text string) bool {
	w := split(text)
	if netfilter.IsCommand(text) || w.accept("sysctl") {
		return true
	}
	if w.accept("add") { // short for address, but far more often the verb of a flow
		return w.accept("add", "del", "delete")
	}
	return w.accept("ip", "-4", "-6", "-f", "-family") || expand(w.peek(), objects) != ""
}

// ParseUpdate reads what ip takes as a command, such as "route replace 198.51.100.0/24 via
// 192.0.2.9" or "ip -6 rule del pref 10". The update is Typed: see [routing.Dump.Resolve].
func ParseUpdate(text string) (routing.Update, error) {
	if netfilter.IsCommand(text) {
		change, err := netfilter.ParseCommand(text)
		return routing.Update{Op: routing.Change, Typed: true, Firewall: change}, err
	}
	w := split(text)
	if w.accept("sysctl") {
		return w.typedSysctl()
	}
	w.accept("ip")
	family := w.familyOption()
	object := expand(w.keyword(), objects)
	if object == "" {
		return routing.Update{}, errors.New("a command of ip begins with route, rule, address, nexthop, neigh or link")
	}
	u := routing.Update{Op: verbOps[expand(w.keyword(), verbs)], Typed: true}
	allow := func(names string, ops ...routing.Op) {
		if !slices.Contains(ops, u.Op) {
			w.failf("%q is followed by %s, not by %.60q", object, names, w.last)
		}
	}
	switch object {
	case "route":
		allow("add, replace, change, append, prepend or del",
			routing.Add, routing.Replace, routing.Change, routing.Append, routing.Prepend, routing.Delete)
		u.Route = new(w.typedRoute(u.Op, family))
	case "rule":
		allow("add or del", routing.Add, routing.Delete)
		r := w.typedRule(u.Op, family)
		u.Rule, u.AnyPriority = &r.Rule, !r.hasPriority
	case "address":
		allow("add, replace, change or del", routing.Add, routing.Replace, routing.Change, routing.Delete)
		u.Address = new(w.typedAddress())
	case "nexthop":
		allow("add, replace or del", routing.Add, routing.Replace, routing.Delete)
		u.Nexthop = new(w.nexthop(family))
	case "link":
		if u.Op == routing.Change {
			u.Op = routing.Set
		}
		allow("set", routing.Set)
		u.Link = new(w.typedLink())
	default:
		allow("add, replace, change or del", routing.Add, routing.Replace, routing.Change, routing.Delete)
		u.Neighbour = new(w.typedNeighbour())
	}
	if w.err != nil {
		return routing.Update{}, w.err
	}
	return u, nil
}

func (w *words) familyOption() Family {
	w.accept("-f", "-family")
	switch {
	case w.accept("-4", "inet"):
		return IPv4
	case w.accept("-6", "inet6"):
		return IPv6
	}
	return AnyFamily
}

func (w *words) agreeWithOption(shown, option Family) {
	if shown|option == bothFamilies {
		w.failf("the addresses are not of the family that the option names")
	}
}

func (w *words) typedRoute(op routing.Op, family Family) routing.Route {
	r := w.route()
	if r.Dst.IsValid() || family != IPv4 { // an IPv4 default route may have an IPv6 gateway
		w.agreeWithOption(r.family, family)
	} else {
		r.family = IPv4
	}
	if family == AnyFamily && r.hasPref {
		family = IPv6
	}
	own := r.Type == routing.Local || r.Type == routing.Broadcast || r.Type == routing.Anycast
	switch {
	case r.Table != 0:
	case own:
		r.Table = routing.TableLocal
	default:
		r.Table = routing.TableMain
	}
	if op != routing.Delete && (own || r.Type == routing.Unicast) && len(r.Hops) == 0 && r.NexthopID == 0 {
		w.failf(`the route needs "via", "dev", "nexthop" or "nhid"`)
	}
	return r.settle(family)
}

func (w *words) typedRule(op routing.Op, family Family) rule {
	if !w.more() {
		w.failf("the rule is missing")
	}
	r := w.rule()
	w.agreeWithOption(r.family, family)
	r.IPv6 = r.family|family == IPv6
	if op == routing.Add && r.Action == routing.RuleLookup && r.Table == 0 && !r.L3mdev {
		r.Table = routing.TableMain
	}
	return r
}

func (w *words) typedAddress() routing.Address {
	var a routing.Address
	for w.more() {
		switch {
		case w.accept("dev"):
			a.Link = w.value()
		case w.accept("peer", "remote"):
			a.Peer = w.hostPrefix()
		case w.accept("broadcast", "brd", "scope", "label", "valid_lft", "preferred_lft"):
			w.value()
		case w.accept("local", "nodad", "home", "optimistic", "mngtmpaddr"):
		case w.accept("noprefixroute", "metric"):
			w.failf("MED does not follow an address's %s; change the route itself", w.last)
		case !a.Prefix.IsValid():
			a.Prefix = w.hostPrefix()
		default:
			w.unknown("an address")
		}
	}
	if !a.Prefix.IsValid() || a.Link == "" {
		w.failf(`an address needs a prefix and "dev"`)
	}
	return a
}

func (w *words) typedLink() routing.Link {
	var link routing.Link
	var hasState bool
	for w.more() {
		switch {
		case w.accept("up", "down"):
			link.Down, hasState = w.last == "down", true
		case w.accept("mtu"):
			link.MTU = int(w.number(31))
		case link.Name == "":
			w.accept("dev")
			link.Name = w.value()
		default:
			w.failf("MED can only set a link up or down, or its mtu, not its %.60q", w.peek())
		}
	}
	if link.Name == "" || hasState == (link.MTU != 0) {
		w.failf(`"link set" needs an interface, and "up" or "down", or else "mtu"`)
	}
	return link
}

// FormatUpdate writes an update on one line, as ip takes it, without the word "ip".
func FormatUpdate(u routing.Update) string {
	verb := string(u.Op)
	switch {
	case u.Op == routing.Delete:
		verb = "del"
	case u.Rule != nil:
		verb = "add"
	}
	switch {
	case u.Route != nil:
		return formatRouteUpdate(verb, *u.Route)
	case u.Rule != nil:
		r := *u.Rule
		lookup := join(when(r.L3mdev, "l3mdev"), when(r.Table != 0, "lookup "+formatTable(r.Table, r.TableName)))
		return join(when(r.IPv6, "-6"), "rule", verb, when(!u.AnyPriority, "pref "+decimal(r.Priority)),
			strings.Replace(formatRuleWords(r, lookup), "ipproto ipproto-", "ipproto ", 1))
	case u.Address != nil:
		a := u.Address
		return join("address", verb, a.Prefix.String(), when(a.Peer.IsValid(), "peer "+a.Peer.String()), "dev", a.Link)
	case u.Neighbour != nil:
		n := u.Neighbour
		state := "nud stale"
		if n.MAC == "" {
			state = "nud failed"
		}
		return join("neigh", verb, n.Addr.String(), attribute("lladdr", n.MAC), "dev", n.Link, when(!n.Permanent && u.Op != routing.Delete, state))
	case u.Nexthop != nil:
		n := *u.Nexthop
		n.Hop.Dead, n.Hop.LinkDown = false, false
		return join(when(n.IPv6, "-6"), "nexthop", verb, FormatNexthop(n))
	case u.Firewall != nil:
		return netfilter.Summarise(u.Firewall)
	case u.Sysctl != nil:
		return "sysctl " + FormatSysctl(*u.Sysctl)
	case u.Forwarding != nil:
		return join("bridge fdb", verb, FormatForwarding(*u.Forwarding))
	case u.VLANs != nil:
		return "bridge vlan: " + formatList(*u.VLANs, FormatVLAN)
	case u.Diversions != nil:
		return "not followed: " + formatList(*u.Diversions, FormatDiversion)
	case u.Link == nil:
		return ""
	case u.Typed && u.Link.MTU != 0:
		return "link set dev " + u.Link.Name + " mtu " + decimal(u.Link.MTU)
	case u.Op == routing.Delete:
		return "link del dev " + u.Link.Name
	case u.Link.Down:
		return "link set dev " + u.Link.Name + " down"
	}
	return join("link set dev", u.Link.Name, "up", FormatLinkSettings(*u.Link), when(u.Link.NoCarrier, "# no carrier"))
}

// formatRouteUpdate leaves out the states that the kernel reports but cannot be told.
func formatRouteUpdate(verb string, r routing.Route) string {
	r.Hops = slices.Clone(r.Hops)
	if r.NexthopID != 0 {
		r.Hops = nil
	}
	for i := range r.Hops {
		r.Hops[i].Dead, r.Hops[i].LinkDown = false, false
	}
	text := FormatRouteLine(r)
	if r.Metric == 0 { // to ip, that is the same as none
		text = strings.Replace(text, " metric 0", "", 1)
	}
	own := r.Type == routing.Local || r.Type == routing.Broadcast || r.Type == routing.Anycast
	return join(when(r.Dst.Addr().Is6(), "-6"), "route", verb, when(own && r.Table == routing.TableMain, "table main"), text)
}
