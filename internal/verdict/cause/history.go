package cause

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
)

// Culprit returns the change of the trigger that has most to do with some paths.
func (t Trigger) Culprit(paths []engine.Path) model.Change {
	change, _ := t.culprit(paths)
	return change
}

// KillsPort reports whether a port dies or is deleted by the trigger.
func (t Trigger) KillsPort() bool {
	return slices.ContainsFunc(t.Changes, func(change model.Change) bool {
		old, _ := change.Old.(*model.Port)
		now, _ := change.New.(*model.Port)
		return old != nil && !old.Dead && (now == nil || now.Dead)
	})
}

// Mends reports whether the trigger takes an earlier change back.
func (t Trigger) Mends(earlier model.Change) bool {
	return slices.ContainsFunc(t.Changes, func(change model.Change) bool {
		if change.Node != earlier.Node {
			return false
		}
		switch now := change.New.(type) {
		case *model.Port:
			failed, _ := earlier.New.(*model.Port)
			return failed != nil && failed.Dead && failed.Number == now.Number && !now.Dead
		case *model.Rule:
			if removed, ok := earlier.Old.(*model.Rule); ok && earlier.New == nil {
				return removed.Table == now.Table && removed.Match.Equal(now.Match)
			}
		case *model.Route:
			if removed, ok := earlier.Old.(*model.Route); ok && earlier.New == nil {
				return removed.Key() == now.Key()
			}
		}
		return earlier.New != nil && change.Old == earlier.New
	})
}

// Newest returns, as the change that added it, the newest rule on a path that no routing daemon chose.
// Its origin is zero if there is none.
func Newest(path *engine.Path) (change model.Change, origin model.Origin) {
	for _, hop := range path.Hops {
		for _, use := range hop.Uses() {
			var object any = use.Rule
			if use.Rule == nil {
				if object = use.Route; use.Route == nil || learnt(use.Route) {
					continue
				}
			}
			if own := OriginOf(object); own.Event > origin.Event {
				change, origin = model.Change{Node: hop.Node, New: object}, own
			}
		}
	}
	return change, origin
}

// Last blames the last rule or route that a path met, or else its end.
func Last(path *engine.Path) verdict.Cause {
	for _, hop := range slices.Backward(path.Hops) {
		for _, use := range slices.Backward(hop.Uses()) {
			switch {
			case use.Rule != nil:
				return Standing(hop.Node, use.Rule)
			case use.Route != nil:
				return Standing(hop.Node, use.Route)
			}
		}
	}
	node := path.Last().Node
	return verdict.Cause{Event: node.Status.Origin.Event, Node: node.Name, Text: path.Reason(node)}
}

// Standing blames something that a node holds.
func Standing(node *model.Node, object any) verdict.Cause {
	origin := OriginOf(object)
	return verdict.Cause{Event: origin.Event, Node: node.Name, XID: origin.XID, Line: origin.Line, Text: DescribeObject(node, object)}
}

// learnt reports whether a routing daemon has a route from another router. 196 is FRR's static protocol.
func learnt(route *model.Route) bool {
	return !slices.Contains([]string{"", "boot", "static", "196", "kernel", "dhcp"}, route.Protocol)
}

// withdrawer says which routers a route led to, if a change withdraws one that was learnt from them.
// They are to blame even if their own tables never changed.
func withdrawer(change model.Change) string {
	route, _ := change.Old.(*model.Route)
	if route == nil || change.New != nil || !learnt(route) {
		return ""
	}
	var routers []*model.Node
	for _, hop := range route.Hops {
		wire := change.Node.Wires[change.Node.Router.PortNumbers[hop.Link]]
		if wire == nil {
			continue
		}
		for _, peer := range wire.Peers {
			if router := peer.Node.Router; router != nil && (len(wire.Peers) == 1 || slices.ContainsFunc(router.Addresses, func(a *routing.Address) bool { return a.Prefix.Addr() == hop.Via })) {
				routers = append(routers, peer.Node)
			}
		}
	}
	if routers == nil {
		return ""
	}
	return fmt.Sprintf("router %s: route %s, which %s learnt from there, is withdrawn", verdict.Brief(verdict.NamesOf(routers)), route.Dst, change.Node.Name)
}
