// Package scope tells, from a change alone, which packets it may affect.
package scope

import (
	"reflect"
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// MaxTouches is the number of matches past which it is cheaper to check every packet.
const MaxTouches = 512

// Everything is the list of scopes that holds every packet.
var Everything = []flow.Match{{}}

// A Touch is some packets whose treatment at one node has changed, as they are when they meet its rules.
type Touch struct {
	Node  *model.Node
	Match flow.Match
}

// AppendTouches appends what changes can affect. ok is false if that may be any packet anywhere.
func AppendTouches(touches []Touch, changes []model.Change) (_ []Touch, ok bool) {
	for _, change := range changes {
		node, object := change.Node, change.New
		if object == nil {
			object = change.Old
		}
		switch o := object.(type) {
		case *model.Rule:
			if old, replaced := change.Old.(*model.Rule); !replaced || change.New == nil || old.Program != o.Program || old.Uncertain != o.Uncertain {
				touches = append(touches, Touch{node, o.Match})
			}
		case *model.Route:
			if o.Type == routing.Local {
				return touches, false // the neighbours' next hops may be this address
			}
			touches = append(touches, Touch{node, o.Match})
		case *model.Group:
			touches = appendUsers(touches, node, o.ID, change.Old == nil)
		case *routing.Nexthop:
			touches = appendRoutesOver(touches, node, o.ID)
		case *routing.Neighbour:
			if old, _ := change.Old.(*routing.Neighbour); o.Permanent || old != nil && old.Permanent || facts.ResolvesMACs(node, o.Link) {
				return touches, false
			}
		case *model.Port:
			if old, replaced := change.Old.(*model.Port); !replaced || change.New == nil || old.Dead != o.Dead || !ConfiguredAlike(old, o) {
				return touches, false
			}
		case *flow.Meter:
		default:
			return touches, false
		}
		if len(touches) > MaxTouches {
			return touches, false
		}
	}
	return touches, true
}

// ConfiguredAlike reports whether two versions of a port differ at most in being up.
func ConfiguredAlike(a, b *model.Port) bool {
	return a.NotLive == b.NotLive && a.Listening == b.Listening && a.Config&^flow.PortDown == b.Config&^flow.PortDown &&
		a.State&flow.Blocked == b.State&flow.Blocked && reflect.DeepEqual(a.Interface, b.Interface)
}

// appendUsers appends the rules that lead to a group, directly or through others.
func appendUsers(touches []Touch, node *model.Node, id uint32, added bool) []Touch {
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
			touches = append(touches, Touch{node, rule.Match})
		}
	}
	return touches
}

// appendRoutesOver appends the routes that use a nexthop object, directly or through a group.
func appendRoutesOver(touches []Touch, node *model.Node, id uint32) []Touch {
	for _, table := range node.Router.Tables {
		for _, route := range table.Overlapping(flow.Match{}) {
			group := node.Router.Nexthops[route.NexthopID]
			if route.NexthopID == id || group != nil && slices.ContainsFunc(group.Group, func(m routing.Member) bool { return m.ID == id }) {
				touches = append(touches, Touch{node, route.Match})
			}
		}
	}
	return touches
}

// AppendScopes appends the packets that can come to be touched, as they enter the network.
func AppendScopes(scopes []flow.Match, facts *facts.Facts, touches []Touch) []flow.Match {
	for _, t := range touches {
		scope := facts.Scope(t.Match, nil)
		if !slices.ContainsFunc(scopes, func(other flow.Match) bool { return other.Covers(scope) }) {
			scopes = append(slices.DeleteFunc(scopes, scope.Covers), scope)
		}
	}
	return scopes
}

// TouchedMatches returns the packets that some changes may concern.
func TouchedMatches(changes []model.Change) []flow.Match {
	touches, narrow := AppendTouches(nil, changes)
	if !narrow {
		return Everything
	}
	matches := make([]flow.Match, len(touches))
	for i, t := range touches {
		matches[i] = t.Match
	}
	return matches
}
