package model

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/packet/classifier"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

// Undo takes back changes, which must be the latest that were made to the objects they name.
func Undo(changes []Change) {
	for _, c := range slices.Backward(changes) {
		c.Node.exchange(c.New, c.Old)
	}
}

// Redo makes changes again that were undone.
func Redo(changes []Change) {
	for _, c := range changes {
		c.Node.exchange(c.Old, c.New)
	}
}

// An edit gathers the changes that one operation makes to a node.
type edit struct {
	node    *Node
	origin  Origin
	changes []Change
	// interned, if not nil, spares numbering again a list of actions that several rules share.
	interned map[actionList]program
}

// swap puts after in place of before. Either may be nil.
func swap[T any](e *edit, before, after *T) {
	if before == after {
		return
	}
	c := Change{Node: e.node}
	if before != nil {
		c.Old = before
	}
	if after != nil {
		c.New = after
	}
	e.node.exchange(c.Old, c.New)
	e.changes = append(e.changes, c)
}

// finish ends an edit. One that failed leaves the node as it was.
func (e *edit) finish(err error) ([]Change, error) {
	if err != nil {
		Undo(e.changes)
		return nil, err
	}
	return e.changes, nil
}

func (n *Node) exchange(before, after any) {
	old, _ := before.(*Rule)
	if r, _ := after.(*Rule); r != nil && old != nil && r.Table == old.Table {
		if t := n.Switch.Tables[r.Table]; t != nil && t.Rules.Replace(r.Match, old, r) {
			return
		}
	}
	if before != nil {
		n.hold(before, false)
	}
	if after != nil {
		n.hold(after, true)
	}
}

// hold puts an object into the node, or takes it out.
func (n *Node) hold(object any, in bool) {
	switch o := object.(type) {
	case *Rule:
		n.Switch.holdRule(o, in)
	case *Group:
		holdAt(n.Switch.Groups, o.ID, o, in)
	case *flow.Meter:
		holdAt(n.Switch.Meters, o.ID, o, in)
	case *Port:
		holdAt(n.Ports, o.Number, o, in)
	case *Wire:
		holdAt(n.Wires, o.Port, o, in)
	case *Host:
		holdAmong(&n.network.Hosts, o, in)
	case *Status: // this and the next two are only ever swapped for another
		n.Status = o
	case *SwitchConfig:
		n.Switch.Config = o
	case *Policy:
		n.Router.Policy = o
	case *Firewall:
		holdOne(&n.Router.Firewall, o, in)
	case *Stack:
		holdOne(&n.Router.Stack, o, in)
	case *Route:
		n.Router.holdRoute(o, in)
	case *routing.Link:
		holdAt(n.Router.Links, o.Name, o, in)
	case *routing.Address:
		holdAmong(&n.Router.Addresses, o, in)
	case *routing.Neighbour:
		holdAt(n.Router.Neighbours, NeighbourKey{o.Link, o.Addr}, o, in)
	case *routing.Nexthop:
		holdAt(n.Router.Nexthops, o.ID, o, in)
	default:
		panic(fmt.Sprintf("model: a node holds no %T", object))
	}
}

func holdOne[T any](place **T, object *T, in bool) {
	if *place = nil; in {
		*place = object
	}
}

func holdAt[K comparable, T any](objects map[K]*T, key K, object *T, in bool) {
	if in {
		objects[key] = object
	} else {
		delete(objects, key)
	}
}

func holdAmong[T any](objects *[]*T, object *T, in bool) {
	if in {
		*objects = append(*objects, object)
	} else if i := slices.Index(*objects, object); i >= 0 {
		*objects = slices.Concat((*objects)[:i], (*objects)[i+1:]) // a copy, for the sake of loops over the old
	}
}

func (s *Switch) holdRule(r *Rule, in bool) {
	t := s.Tables[r.Table]
	if t == nil {
		t = &Table{}
		s.Tables[r.Table] = t
	}
	count := 1
	if in {
		t.Rules.Insert(r.Match, r)
	} else {
		t.Rules.Remove(r.Match, r)
		count = -1
	}
	if _, mask := r.Match.Get(flow.InPort); !mask.IsZero() {
		t.InPortRules += count
	}
}

func (r *Router) holdRoute(route *Route, in bool) {
	t := r.Tables[route.Table]
	if t == nil {
		t = &classifier.Index[*Route]{}
		r.Tables[route.Table] = t
	}
	if in {
		t.Insert(route.Match, route)
	} else {
		t.Remove(route.Match, route)
	}
}

// SetStatus changes what is known of the node. A status that differs only in Origin is no change.
func (n *Node) SetStatus(status Status, origin Origin) []Change {
	e := edit{node: n, origin: origin}
	e.setStatus(func(s *Status) { *s = status })
	return e.changes
}

func (e *edit) setStatus(change func(*Status)) {
	old := e.node.Status
	status := *old
	change(&status)
	if status.Origin = old.Origin; status != *old {
		status.Origin = e.origin
		swap(e, old, new(status))
	}
}
