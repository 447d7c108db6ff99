package model

import (
	"cmp"
	"encoding/gob"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

// Saved is what a network's nodes hold, in a form that package gob encodes. It has no wires or hosts.
type Saved struct {
	Programs [][]savedAction
	Nodes    []savedNode
}

type savedNode struct {
	Status Status
	Ports  []*Port
	Tags   []uint32 // the ports whose VLAN tag is 0, which gob would take for none

	Config *SwitchConfig // nil for a router
	Rules  []savedRule
	Plain  []uint64 // the other rules, as appendPlain gives them
	Groups []savedGroup
	Meters []*flow.Meter

	PortNames  []string
	Links      []*routing.Link
	Addresses  []*routing.Address
	Neighbours []*routing.Neighbour
	Nexthops   []*routing.Nexthop
	Routes     []*Route
	Policy     *Policy
	Firewall   *savedFirewall
	Stack      *savedStack
}

// A savedRule holds its time as a number, which is far quicker to read than a time.Time.
type savedRule struct {
	Rule      flow.Rule // without its actions
	Program   int
	Older     bool
	Event     uint64
	Time      int64
	XID       uint32
	Expiry    *Expiry
	Uncertain string
}

type savedGroup struct {
	Group   Group // without its buckets' actions
	Actions [][]savedAction
}

// A savedAction spells out what gob cannot: an action with no fields, and actions within another.
type savedAction struct {
	Action flow.Action // nil for one of bareActions
	Bare   int
	Within []savedAction
}

var bareActions = []flow.Action{flow.DecMPLSTTL{}, flow.Exit{}, flow.ClearActions{}, flow.CTClear{}, flow.PopQueue{}}

// RegisterActions lets package gob encode and decode a Saved. It may be called again and again.
var RegisterActions = sync.OnceFunc(func() {
	for _, a := range []flow.Action{
		flow.Output{}, flow.OutputField{}, flow.OutputTruncated{}, flow.Enqueue{}, flow.Controller{}, flow.ToGroup{}, flow.Bundle{},
		flow.SetField{}, flow.SetTransportPort{}, flow.SetVLANVID{}, flow.SetVLANPCP{}, flow.Move{}, flow.StackPush{}, flow.StackPop{},
		flow.PushVLAN{}, flow.PopVLAN{}, flow.PushMPLS{}, flow.PopMPLS{}, flow.DecTTL{}, flow.CopyTTL{}, flow.Multipath{}, flow.CheckPacketLarger{},
		flow.GotoTable{}, flow.Resubmit{}, flow.Clone{}, flow.Conjunction{}, flow.WriteActions{}, flow.WriteMetadata{}, flow.CT{},
		flow.NAT{}, flow.ToMeter{}, flow.SetQueue{}, flow.Note{}, flow.FinTimeout{}, flow.Sample{}, flow.Learn{}, flow.Opaque{},
	} {
		gob.RegisterName(reflect.TypeOf(a).Name(), a)
	}
})

// exchangeWithin returns a with other actions within it, and those that it had.
func exchangeWithin(action flow.Action, within []flow.Action) (flow.Action, []flow.Action) {
	switch a := action.(type) {
	case flow.Clone:
		return flow.Clone{Actions: within}, a.Actions
	case flow.WriteActions:
		return flow.WriteActions{Actions: within}, a.Actions
	case flow.CT:
		a.Actions, within = within, a.Actions
		return a, within
	}
	return action, nil
}

func saveActions(actions []flow.Action) []savedAction {
	saved := make([]savedAction, len(actions))
	for i, a := range actions {
		if bare := slices.Index(bareActions, a); bare >= 0 {
			saved[i].Bare = bare
		} else {
			outer, within := exchangeWithin(a, nil)
			saved[i] = savedAction{Action: outer, Within: saveActions(within)}
		}
	}
	return saved
}

func restoreActions(saved []savedAction) []flow.Action {
	var actions []flow.Action
	for _, s := range saved {
		a, _ := exchangeWithin(s.Action, restoreActions(s.Within))
		if a == nil {
			a = bareActions[uint(s.Bare)%uint(len(bareActions))]
		}
		actions = append(actions, a)
	}
	return actions
}

// Size returns the number of rules and routes in the network.
func (w *Network) Size() int {
	size := 0
	for _, n := range w.Nodes {
		if n.Router != nil {
			size += n.Router.Firewall.Size()
			for _, t := range n.Router.Tables {
				size += t.Len()
			}
			continue
		}
		size += n.Switch.size()
	}
	return size
}

func (s *Switch) size() (rules int) {
	for _, t := range &s.Tables {
		if t != nil {
			rules += t.Rules.Len()
		}
	}
	return rules
}

// Save returns what the nodes hold.
func (w *Network) Save() *Saved {
	s := &Saved{}
	places := make([]int, w.Programs()) // of each Program in s.Programs, counted from 1
	for _, n := range w.Nodes {
		node := savedNode{Status: *n.Status, Ports: slices.Collect(maps.Values(n.Ports))}
		for _, p := range n.Ports {
			if tag := p.Interface.Tag; tag != nil && *tag == 0 {
				node.Tags = append(node.Tags, p.Number)
			}
		}
		if r := n.Router; r != nil {
			node.PortNames, node.Addresses, node.Policy = r.PortNames, r.Addresses, r.Policy
			node.Firewall, node.Stack = r.Firewall.save(), r.Stack.save()
			node.Links, node.Nexthops = slices.Collect(maps.Values(r.Links)), slices.Collect(maps.Values(r.Nexthops))
			node.Neighbours, node.Routes = slices.Collect(maps.Values(r.Neighbours)), slices.Collect(r.All())
		} else {
			s.saveSwitch(&node, n.Switch, places)
		}
		s.Nodes = append(s.Nodes, node)
	}
	return s
}

func (s *Saved) saveSwitch(node *savedNode, sw *Switch, places []int) {
	node.Config, node.Meters = sw.Config, slices.Collect(maps.Values(sw.Meters))
	node.Plain = make([]uint64, 0, sw.size()*(plainWords+2*termWords))
	for r := range sw.All() {
		if places[r.Program] == 0 {
			s.Programs = append(s.Programs, saveActions(r.Actions))
			places[r.Program] = len(s.Programs)
		}
		program := places[r.Program] - 1
		if isPlain(r) {
			node.Plain = appendPlain(node.Plain, r, program)
			continue
		}
		saved := savedRule{r.Rule, program, r.Older, r.Origin.Event, r.Origin.Time.UnixNano(), r.Origin.XID, r.Expiry, r.Uncertain}
		saved.Rule.Actions = nil
		node.Rules = append(node.Rules, saved)
	}
	for _, g := range sw.Groups {
		saved := savedGroup{Group: *g}
		saved.Group.Buckets = slices.Clone(g.Buckets)
		for i, b := range g.Buckets {
			saved.Actions, saved.Group.Buckets[i].Actions = append(saved.Actions, saveActions(b.Actions)), nil
		}
		node.Groups = append(node.Groups, saved)
	}
}

var errMisfit = errors.New("the saved state is of another network")

// Restore fills a network's first nodes, which hold nothing yet, with what the same nodes had saved.
func (w *Network) Restore(s *Saved) error {
	programs := make([]Rule, len(s.Programs))
	for i, saved := range s.Programs {
		programs[i].Program, programs[i].Actions = w.programs.intern(restoreActions(saved))
	}
	for i := range s.Nodes {
		saved := &s.Nodes[i]
		if i >= len(w.Nodes) || (saved.Config == nil) != (w.Nodes[i].Switch == nil) {
			return errMisfit
		}
		n := w.Nodes[i]
		n.Status = new(saved.Status)
		for _, p := range saved.Ports {
			if n.hold(p, true); slices.Contains(saved.Tags, p.Number) {
				p.Interface.Tag = new(uint16)
			}
		}
		if n.Router != nil {
			n.restoreRouter(saved)
		} else if err := n.restoreSwitch(saved, programs); err != nil {
			return err
		}
	}
	return nil
}

func holdAll[T any](n *Node, objects []*T) {
	for _, object := range objects {
		n.hold(object, true)
	}
}

func (n *Node) restoreRouter(saved *savedNode) {
	for _, name := range saved.PortNames {
		n.Router.PortNumber(name)
	}
	n.Router.Policy = cmp.Or(saved.Policy, &Policy{})
	n.Router.Firewall, n.Router.Stack = saved.Firewall.restore(), saved.Stack.restore()
	holdAll(n, saved.Links)
	holdAll(n, saved.Addresses)
	holdAll(n, saved.Neighbours)
	holdAll(n, saved.Nexthops)
	holdAll(n, saved.Routes)
}

func (n *Node) restoreSwitch(saved *savedNode, programs []Rule) error {
	n.Switch.Config = saved.Config
	holdAll(n, saved.Meters)
	for _, g := range saved.Groups {
		if len(g.Actions) != len(g.Group.Buckets) {
			return errMisfit
		}
		for i, actions := range g.Actions {
			g.Group.Buckets[i].Actions = restoreActions(actions)
		}
		n.hold(&g.Group, true)
	}
	for i := range saved.Rules {
		if err := n.Switch.restoreRule(&saved.Rules[i], programs); err != nil {
			return err
		}
	}
	for words := saved.Plain; len(words) > 0; {
		var rule savedRule
		if words = cutPlain(words, &rule); words == nil {
			return errMisfit
		}
		if err := n.Switch.restoreRule(&rule, programs); err != nil {
			return err
		}
	}
	return nil
}

func (s *Switch) restoreRule(saved *savedRule, programs []Rule) error {
	if uint(saved.Program) >= uint(len(programs)) {
		return errMisfit
	}
	origin := Origin{Event: saved.Event, Time: time.Unix(0, saved.Time).UTC(), XID: saved.XID}
	r := &Rule{Rule: saved.Rule, Program: programs[saved.Program].Program, Older: saved.Older, Origin: origin, Expiry: saved.Expiry, Uncertain: saved.Uncertain}
	r.Actions = programs[saved.Program].Actions
	s.holdRule(r, true)
	return nil
}
