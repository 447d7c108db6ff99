package debugger

import (
	"reflect"
	"slices"

	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/model"
	"github.com/med/med/internal/routing"
)

// maxTouches is the number of matches past which it is cheaper to check every packet.
const maxTouches = 512

// everything is the list of scopes that holds every packet.
var everything = []flow.Match{{}}

// A touch is some packets whose treatment at one node has changed, as they are when they meet its rules.
type touch struct {
	node  *model.Node
	match flow.Match
}

// appendTouches appends what changes can affect. ok is false if that may be any packet anywhere.
func appendTouches(touches []touch, changes []model.Change) (_ []touch, ok bool) {
	for _, change := range changes {
		node, object := change.Node, change.New
		if object == nil {
			object = change.Old
		}
		switch o := object.(type) {
		case *model.Rule:
			if old, replaced := change.Old.(*model.Rule); !replaced || change.New == nil || old.Program != o.Program || old.Uncertain != o.Uncertain {
				touches = append(touches, touch{node, o.Match})
			}
		case *model.Route:
			if o.Type == routing.Local {
				return touches, false // the neighbours' next hops may be this address
			}
			touches = append(touches, touch{node, o.Match})
		case *model.Group:
			touches = appendUsers(touches, node, o.ID, change.Old == nil)
		case *routing.Nexthop:
			touches = appendRoutesOver(touches, node, o.ID)
		case *routing.Neighbour:
			if forward.ResolvesMACs(node, o.Link) {
				return touches, false
			}
		case *model.Port:
			if old, replaced := change.Old.(*model.Port); !replaced || change.New == nil || old.Dead != o.Dead || !configuredAlike(old, o) {
				return touches, false
			}
		case *flow.Meter:
		default:
			return touches, false
		}
		if len(touches) > maxTouches {
			return touches, false
		}
	}
	return touches, true
}

func configuredAlike(a, b *model.Port) bool {
	return a.Config&^flow.PortDown == b.Config&^flow.PortDown && a.State&flow.Blocked == b.State&flow.Blocked && reflect.DeepEqual(a.Interface, b.Interface)
}

// appendUsers appends the rules that lead to a group, directly or through others.
func appendUsers(touches []touch, node *model.Node, id uint32, added bool) []touch {
	ids := []uint32{id}
	leads := func(actions []flow.Action) (found bool) {
		flow.Walk(actions, func(action flow.Action) {
			to, ok := action.(flow.ToGroup)
			found = found || ok && slices.Contains(ids, to.ID)
		})
		return found
	}
	for known := 0; known != len(ids); {
		known = len(ids)
		for _, group := range node.Switch.Groups {
			if !slices.Contains(ids, group.ID) && slices.ContainsFunc(group.Buckets, func(b flow.Bucket) bool {
				return slices.Contains(ids, b.WatchGroup) || leads(b.Actions)
			}) {
				ids = append(ids, group.ID)
			}
		}
	}
	if added && len(ids) == 1 && !node.Switch.Config.GroupsUnknown {
		return touches // a switch takes no rule before its group
	}
	for rule := range node.Switch.All() {
		if leads(rule.Actions) {
			touches = append(touches, touch{node, rule.Match})
		}
	}
	return touches
}

// appendRoutesOver appends the routes that use a nexthop object, directly or through a group.
func appendRoutesOver(touches []touch, node *model.Node, id uint32) []touch {
	for _, table := range node.Router.Tables {
		for _, route := range table.Overlapping(flow.Match{}) {
			group := node.Router.Nexthops[route.NexthopID]
			if route.NexthopID == id || group != nil && slices.ContainsFunc(group.Group, func(m routing.Member) bool { return m.ID == id }) {
				touches = append(touches, touch{node, route.Match})
			}
		}
	}
	return touches
}

// appendScopes appends the packets that can come to be touched, as they enter the network.
func appendScopes(scopes []flow.Match, facts *forward.Facts, touches []touch) []flow.Match {
	for _, t := range touches {
		scope := facts.Scope(t.match, nil)
		if !slices.ContainsFunc(scopes, func(other flow.Match) bool { return other.Covers(scope) }) {
			scopes = append(slices.DeleteFunc(scopes, scope.Covers), scope)
		}
	}
	return scopes
}
