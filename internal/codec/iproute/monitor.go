package iproute

import (
	"slices"
	"strings"

	"github.com/med/med/internal/packet/routing"
)

// ParseAnnouncement reads the lines of one event of "ip monitor", without its time. It returns no
// update for an event that does not steer packets.
func ParseAnnouncement(lines []string) (updates []routing.Update, err error) {
	text := lines[0]
	if len(lines) > 1 {
		text = strings.Join(lines, `\`)
	}
	label := ""
	if strings.HasPrefix(text, "[") {
		label, text, _ = strings.Cut(text[1:], "]")
	}
	text, deleted := strings.CutPrefix(strings.TrimSpace(text), "Deleted ")
	w := split(strings.ReplaceAll(text, `\`, " "))
	u := routing.Update{Op: routing.Replace}
	switch first := w.peek(); {
	case first == "inet" || first == "inet6" || first == "ipv4" || first == "ipv6":
		return w.netconf(deleted), nil
	case first == "" || first == "mpls" || first == "prefix" || label == "NSID" || label == "MROUTE" || label == "ADDRLABEL" || ethernet(first) != "":
		return nil, nil
	case first == "id":
		u.Nexthop = new(w.nexthop(AnyFamily))
	case strings.HasSuffix(first, ":") && isNumber(first[:len(first)-1]):
		if !ruleLine.MatchString(text) {
			return announcedLink(text, deleted)
		}
		r := w.listedRule()
		r.IPv6 = r.family == IPv6
		u.Op, u.Rule = routing.Append, &r.Rule
	case label == "NEIGH" || slices.Contains(w.rest, "lladdr") || isNeighbourState(w.rest[len(w.rest)-1]):
		if u.Neighbour = new(w.neighbour()); u.Neighbour.Addr.IsMulticast() {
			return nil, w.err
		}
		deleted = deleted || u.Neighbour.MAC == ""
	case isNumber(first) || slices.Contains(w.rest, "cache"): // MPLS, or an exception
		return nil, nil
	default:
		u.Op, u.Route = w.announcedRoute()
	}
	if deleted {
		u.Op = routing.Delete
	}
	return []routing.Update{u}, w.err
}

func isNeighbourState(word string) bool {
	return word == "FAILED" || word == "INCOMPLETE" || word == "NOARP"
}

// announcedRoute takes a route. ip does not print whether it replaced another. Routes to a link stand
// beside each other, as when two links have one subnet; any other is taken to replace.
func (w *words) announcedRoute() (routing.Op, *routing.Route) {
	r := w.route()
	if r.Table == 0 {
		r.Table = routing.TableMain
	}
	if r.hasPref && r.family == AnyFamily {
		r.family = IPv6
	}
	route := r.settle(AnyFamily)
	if route.Protocol == "kernel" {
		return routing.Append, &route
	}
	return routing.Replace, &route
}

// announcedLink reads a link or an address.
func announcedLink(text string, deleted bool) ([]routing.Update, error) {
	var l linkReader
	first, _, _ := strings.Cut(text, `\`)
	if err := l.line(first); err != nil {
		return nil, err
	}
	var u routing.Update
	switch {
	case len(l.addresses) > 0:
		u = routing.Update{Op: routing.Replace, Address: &l.addresses[0]}
	case len(l.links) == 0 || deleted && !strings.Contains(first, " qdisc "): // a bridge says so of a port that leaves it
		return nil, nil
	default:
		link := l.links[0]
		link.Parent = ""
		u = routing.Update{Op: routing.Set, Link: &link}
	}
	if deleted {
		u.Op = routing.Delete
	}
	return []routing.Update{u}, nil
}

var (
	netconfSettings = map[string]string{"proxy_neigh": "proxy_arp"}
	netconfValues   = map[string]int{"off": 0, "on": 1, "strict": 1, "loose": 2}
)

// netconf takes a link's settings, as in "inet eth0 forwarding on rp_filter off".
func (w *words) netconf(deleted bool) (updates []routing.Update) {
	ipv6 := strings.HasSuffix(w.keyword(), "6")
	w.accept("dev")
	link := w.value()
	for len(w.rest) >= 2 && !deleted {
		setting := w.keyword()
		if own, ok := netconfSettings[setting]; ok {
			setting = own
		}
		name := routing.SysctlName(ipv6, link, setting)
		value, known := netconfValues[w.keyword()]
		if _, _, _, steers := routing.SplitSysctl(name); steers && known {
			updates = append(updates, routing.Update{Op: routing.Replace, Sysctl: &routing.Sysctl{Name: name, Value: value}})
		}
	}
	return updates
}
