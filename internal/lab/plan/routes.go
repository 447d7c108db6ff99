package plan

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// A word that ip does not know ends its whole batch, so only these pass from a trace to it.
var (
	knownProtocol = regexp.MustCompile(`^(kernel|boot|static|ra|dhcp|zebra|bird|babel|bgp|isis|ospf|rip|1?\d?\d)$`)
	knownScope    = regexp.MustCompile(`^(host|link|site|global)$`)
	knownType     = regexp.MustCompile(`^(|local|broadcast|anycast|multicast|blackhole|unreachable|prohibit|throw)$`)
	knownAction   = regexp.MustCompile(`^(|goto|nop|blackhole|unreachable|prohibit)$`)
	routeMTU      = regexp.MustCompile(`\bmtu (lock )?\d{1,5}\b`)
	preference    = regexp.MustCompile(`\bpref (low|high)\b`)
)

func setting(u routing.Update) Setting {
	add := iproute.FormatUpdate(u)
	u.Op = routing.Delete
	return Setting{Key: add, Add: add, Remove: iproute.FormatUpdate(u)}
}

// usable returns a hop as the kernel will take it, or false if it cannot carry packets in the lab.
func (r *Router) usable(p *Plan, hop routing.Hop, connected []*model.Route) (routing.Hop, bool) {
	if hop.Encap != "" {
		p.omit("%s: routes that encapsulate (%s)", r.Node.Name, hop.Encap)
	}
	if hop.Dead || hop.Encap != "" || hop.Link != "" && hop.Link != "lo" && !r.links[hop.Link].Up {
		return hop, false
	}
	if hop.Link != "" && (hop.Via.Is4() || hop.Via.Is6() && !hop.Via.IsLinkLocalUnicast()) {
		hop.Onlink = hop.Onlink || !slices.ContainsFunc(connected, func(c *model.Route) bool {
			return c.Hops[0].Link == hop.Link && c.Dst.Contains(hop.Via)
		})
	}
	hop.Via = hop.Via.WithZone("")
	return hop, true
}

// connected returns the routes by which the kernel finds a gateway.
func (r *Router) connected() (routes []*model.Route) {
	for _, route := range r.routes {
		if isDirect(route) && route.Table == routing.TableMain && (route.Scope == "link" || route.Dst.Addr().Is6()) {
			routes = append(routes, route)
		}
	}
	return routes
}

func isDirect(route *model.Route) bool {
	return route.NexthopID == 0 && len(route.Hops) == 1 && !route.Hops[0].Via.IsValid()
}

// addRoutes gives routes the hops of their nexthop objects, so that the kernel's version and its
// silent removal of objects do not matter.
func (r *Router) addRoutes(p *Plan) {
	connected := r.connected()
	seen := map[string]bool{}
	// A gateway must be reachable before it is used, and each change of family costs a run of ip.
	for _, turn := range [][2]bool{{true, false}, {true, true}, {false, true}, {false, false}} {
		for _, recorded := range r.routes {
			if turn != [2]bool{isDirect(recorded), recorded.Dst.Addr().Is6()} || madeByKernel(recorded) {
				continue
			}
			route, ok := r.cleanRoute(p, recorded.Route, connected)
			if !ok {
				continue
			}
			key := fmt.Sprint("route ", route.Table, route.Dst, route.From, route.TOS, route.Metric)
			s := setting(routing.Update{Op: routing.Append, Route: &route})
			if !seen[key] {
				s = setting(routing.Update{Op: routing.Replace, Route: &route})
				s.Key, seen[key] = key, true
			}
			r.Settings = append(r.Settings, s)
		}
	}
}

// madeByKernel reports whether the lab's kernel makes the route itself, from an address.
func madeByKernel(route *model.Route) bool {
	automatic := route.Implied || route.Protocol == "kernel"
	return automatic && (route.Type != routing.Unicast && route.Table == routing.TableLocal || route.Dst.Addr().IsLoopback())
}

func (r *Router) cleanRoute(p *Plan, route routing.Route, connected []*model.Route) (routing.Route, bool) {
	hops := route.Hops
	if object := r.Node.Router.Nexthops[route.NexthopID]; object != nil {
		if hops = r.hopsOf(object); object.Blackhole {
			route.Type = routing.Blackhole
		}
	}
	route.NexthopID, route.Hops, route.TableName, route.Extra = 0, nil, "", strings.TrimSpace(routeMTU.FindString(route.Extra)+" "+preference.FindString(route.Extra))
	route.Protocol, route.Scope = knownProtocol.FindString(route.Protocol), knownScope.FindString(route.Scope)
	route.Src = route.Src.WithZone("")
	switch route.Type {
	case routing.Blackhole, routing.Unreachable, routing.Prohibit, routing.Throw:
		return route, true
	}
	for _, hop := range hops {
		if hop, ok := r.usable(p, hop, connected); ok {
			route.Hops = append(route.Hops, hop)
		}
	}
	if len(route.Hops) == 1 {
		route.Hops[0].Weight = 0
	}
	return route, len(route.Hops) > 0 && knownType.MatchString(string(route.Type))
}

func (r *Router) hopsOf(object *routing.Nexthop) (hops []routing.Hop) {
	if len(object.Group) == 0 {
		return []routing.Hop{object.Hop}
	}
	for _, member := range object.Group {
		if one := r.Node.Router.Nexthops[member.ID]; one != nil && !one.Blackhole {
			hop := one.Hop
			hop.Weight = min(max(member.Weight, 1), 256)
			hops = append(hops, hop)
		}
	}
	return hops
}

// DefaultSettings returns what a new namespace holds already.
func DefaultSettings() []Setting {
	return ruleSettings(append(routing.DefaultRules(false), routing.DefaultRules(true)...))
}

func (r *Router) addRules(p *Plan) {
	var rules []routing.Rule
	for _, rule := range r.Node.Router.Policy.Rules {
		valid := func(link string) bool { return link == "" || validIface(link) }
		if rule.Opaque != "" || !valid(rule.In) || !valid(rule.Out) || !knownAction.MatchString(string(rule.Action)) {
			p.omit("%s: the rule %s", r.Node.Name, iproute.FormatRule(rule))
			continue
		}
		rules = append(rules, r.withoutVRFs(rule)...)
	}
	r.Settings = append(r.Settings, ruleSettings(rules)...)
}

// withoutVRFs spells out a rule about VRFs for each link in them, since many kernels have none.
func (r *Router) withoutVRFs(rule routing.Rule) (rules []routing.Rule) {
	links := r.Node.Router.Links
	isVRF := func(name string) bool { return links[name] != nil && links[name].Kind == "vrf" }
	if !rule.L3mdev && !isVRF(rule.In) {
		return []routing.Rule{rule}
	}
	for _, name := range slices.Sorted(maps.Keys(r.links)) {
		if link := links[name]; link != nil && isVRF(link.Master) && (rule.In == "" || rule.In == link.Master) {
			each := rule
			if each.In = name; rule.L3mdev {
				each.L3mdev, each.Table = false, links[link.Master].Table
			}
			rules = append(rules, each)
		}
	}
	return rules
}

func ruleSettings(rules []routing.Rule) []Setting {
	family := func(rule routing.Rule) string { return fmt.Sprint(rule.IPv6) }
	slices.SortStableFunc(rules, func(a, b routing.Rule) int { return cmp.Compare(family(a), family(b)) })
	var settings []Setting
	place := 0 // among rules of one priority, which are tried in the order of their adding
	for i, rule := range rules {
		if place++; i == 0 || rules[i-1].Priority != rule.Priority || rules[i-1].IPv6 != rule.IPv6 {
			place = 0
		}
		rule.TableName, rule.Extra = "", ""
		s := setting(routing.Update{Op: routing.Append, Rule: &rule})
		s.Key, s.Once = fmt.Sprint(place, s.Key), true
		settings = append(settings, s)
	}
	return settings
}
