package ordering

import (
	"slices"

	"github.com/med/med/internal/packet/classifier"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

// Depends is the Precedence of messages that may leave another state, or be refused, if swapped.
func Depends(a, b *Message) bool {
	for _, x := range a.Updates {
		if slices.ContainsFunc(b.Updates, func(y flow.Update) bool { return updatesClash(x, y) }) {
			return true
		}
	}
	for _, x := range a.Routing {
		if slices.ContainsFunc(b.Routing, func(y routing.Update) bool { return routingClashes(x, y) || routingClashes(y, x) }) {
			return true
		}
	}
	return portClashes(a, b) || portClashes(b, a) || needs(a, b) || needs(b, a)
}

// needs reports whether user has to do with a group or nexthop object that maker changes.
func needs(user, maker *Message) (found bool) {
	maker.defines(func(made uint32) {
		compare := func(id uint32) { found = found || id == made || made == flow.GroupAll }
		user.refers(compare)
		user.defines(compare)
	})
	return found
}

func updatesClash(x, y flow.Update) bool {
	a, isFlowMod := x.(*flow.FlowMod)
	if b, ok := y.(*flow.FlowMod); ok && isFlowMod {
		return flowModsClash(a, b)
	}
	_, xPort := x.(*flow.PortMod)
	_, yPort := y.(*flow.PortMod)
	return xPort && yPort || isSetting(x) || isSetting(y)
}

// isSetting reports whether any rule may rest on an update.
func isSetting(update flow.Update) bool {
	switch update.(type) {
	case *flow.MeterMod, *flow.TLVMod, *flow.TableMod:
		return true
	}
	return false
}

func flowModsClash(a, b *flow.FlowMod) bool {
	wild := func(m *flow.FlowMod) bool { return m.Command == flow.Modify || m.Command == flow.Delete }
	switch {
	case a.Table != b.Table && a.Table != flow.TableAll && b.Table != flow.TableAll:
		return false
	case wild(a) && wild(b), (a.Flags|b.Flags)&flow.CheckOverlap != 0:
		return a.Match.Overlaps(b.Match)
	case wild(a):
		return a.Match.Covers(b.Match)
	case wild(b):
		return b.Match.Covers(a.Match)
	}
	return a.Priority == b.Priority && a.Match.Equal(b.Match)
}

func routingClashes(x, y routing.Update) bool {
	switch {
	case x.Route != nil && y.Route != nil:
		return x.Route.Dst == y.Route.Dst && x.Route.Table == y.Route.Table || reaches(x.Route, y.Route)
	case x.Link != nil:
		return !avoids(y, x.Link.Name)
	case x.Address != nil:
		return !avoids(y, x.Address.Link)
	case x.Route != nil:
		return y.Nexthop != nil && x.Route.Dst.Contains(y.Nexthop.Hop.Via) && onLink(x.Route)
	}
	return x.Rule != nil && y.Rule != nil || x.Neighbour != nil && y.Neighbour != nil && x.Neighbour.Addr == y.Neighbour.Addr
}

func onLink(r *routing.Route) bool {
	return r.NexthopID == 0 && !slices.ContainsFunc(r.Hops, func(hop routing.Hop) bool { return hop.Via.IsValid() })
}

// reaches reports whether the kernel may find another route's gateway by r.
func reaches(r, other *routing.Route) bool {
	return onLink(r) && slices.ContainsFunc(other.Hops, func(hop routing.Hop) bool { return r.Dst.Contains(hop.Via) })
}

// avoids reports whether an update does the same whatever becomes of a link.
func avoids(u routing.Update, link string) bool {
	return u.Rule != nil || u.Route != nil && u.Op == routing.Replace && u.Route.NexthopID == 0 &&
		!slices.ContainsFunc(u.Route.Hops, func(hop routing.Hop) bool { return hop.Link == "" || hop.Link == link })
}

func portClashes(a, b *Message) bool {
	if a.Port == nil {
		return false
	}
	return b.Port != nil && b.Port.Number == a.Port.Number ||
		slices.ContainsFunc(b.Routing, func(u routing.Update) bool { return !avoids(u, a.Node.PortID(a.Port.Number)) })
}

// Dependencies returns, for each message by its Seq, the earlier ones that it Depends on.
func Dependencies(messages []*Message) map[int][]*Message {
	found := map[int][]*Message{}
	earlier := map[int]*classifier.Index[*Message]{}
	for _, m := range messages {
		index := earlier[m.Node.Index]
		if index == nil {
			index = new(classifier.Index[*Message])
			earlier[m.Node.Index] = index
		}
		var match flow.Match
		if len(m.Updates) == 1 {
			if mod, ok := m.Updates[0].(*flow.FlowMod); ok {
				match = mod.Match
			}
		}
		for _, other := range index.Overlapping(match) {
			if Depends(other, m) {
				found[m.Seq] = append(found[m.Seq], other)
			}
		}
		index.Insert(match, m)
	}
	return found
}
