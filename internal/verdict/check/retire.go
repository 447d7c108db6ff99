package check

import (
	"cmp"
	"slices"
	"time"

	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/outage"
	"github.com/med/med/internal/verdict/reach"
	"github.com/med/med/internal/verdict/symptom"
)

// To remove a pod or a VM takes several steps, in any order: its port goes down and is deleted, and its
// rules go. What is lost between those steps is no blackhole.

// cleaning is how long after a port's deletion its rules may still be on their way out.
const cleaning = time.Minute

// A memoir is what a checker remembers of the past, to tell what is meant to be delivered.
type memoir struct {
	// deleted has when each port of a switch was deleted, for those that were lately.
	deleted map[model.End]time.Time
	// tunnelled holds the packets that were last seen to leave by a tunnel.
	tunnelled bdd.Set
}

// qualify fills in what a review must know of the past besides what was delivered. The view is of the
// state before the trigger.
func (c *Checker) qualify(t cause.Trigger, history *symptom.Past) {
	a, sets := &c.current, c.Engine.Sets
	if stale := c.ofStaleRules(t); stale != bdd.Empty {
		history.Latest.Convert(func(set bdd.Set) bdd.Set { return sets.Minus(set, stale) })
	}
	if a.HasEnd(symptom.IntoTunnel) {
		c.tunnelled = sets.Or(c.tunnelled, a.FromAnyStart(symptom.IntoTunnel, nil))
	}
	if history.Withdrawn == bdd.Empty {
		return
	}
	for _, host := range c.Hosts().Addressed() {
		if inventory.Plugged(host.At) { // a subnet is not retired while a host is left in it
			history.Withdrawn = sets.Minus(history.Withdrawn, reach.To(sets, host.IP.Addr()))
		}
	}
}

// floodsInPlaceOfTunnel reports whether the last update may flood packets that a tunnel took. It changes the view.
func (c *Checker) floodsInPlaceOfTunnel() bool {
	if !c.current.HasEnd(symptom.IntoTunnel) {
		return false
	}
	c.live.ShowChanges(false, true)
	defer c.live.ShowChanges(true, true)
	return c.current.HasEnd(func(_ *graph.Vertex, exit *step.Exit) bool { return exit.Steering == step.ByFlood })
}

// ofStaleRules returns the packets of the addresses in rules that were made for a port which was deleted
// lately. If its number is in use again, they seem to be delivered until those rules go.
func (c *Checker) ofStaleRules(t cause.Trigger) (packets bdd.Set) {
	for at, when := range c.deleted {
		if t.At.Time.Sub(when) > cleaning {
			delete(c.deleted, at)
			continue
		}
		if at.Node.Ports[at.Port] == nil {
			continue
		}
		consider := func(rule *model.Rule) {
			if !rule.Origin.Time.Before(when) || !namesPort(rule, at.Port) {
				return
			}
			if m := c.Engine.Scope(rule.Match, nil); slices.ContainsFunc(m.Terms, func(term flow.Term) bool { return term.Mask&addressBits[term.Word] != 0 }) {
				packets = c.Engine.Sets.Or(packets, symbolic.SetOf(c.Engine.Sets, m))
			}
		}
		for rule := range at.Node.Switch.All() {
			consider(rule)
		}
		for _, change := range t.Changes {
			if rule, ok := change.Old.(*model.Rule); ok && change.Node == at.Node {
				consider(rule)
			}
		}
	}
	return packets
}

// addressBits has the fields that name a host.
var addressBits = func() (h flow.Header) {
	for _, f := range [...]flow.Field{flow.EthSrc, flow.EthDst, flow.IPSrc, flow.IPDst, flow.IPv6Src, flow.IPv6Dst} {
		h.Set(f, symbolic.AllBits)
	}
	return h
}()

func namesPort(rule *model.Rule, port uint32) bool {
	in, mask := rule.Match.Get(flow.InPort)
	return !mask.IsZero() && uint32(in.Lo) == port || slices.ContainsFunc(rule.Actions, func(action flow.Action) bool {
		output, ok := action.(flow.Output)
		return ok && output.Port == port
	})
}

// retire takes in the edge ports that a trigger deletes. It withdraws the young blackholes of packets
// that were delivered at one, which only the first steps of its removal have lost.
func (c *Checker) retire(t cause.Trigger) {
	for _, change := range t.Changes {
		port, _ := change.Old.(*model.Port)
		if port == nil || change.New != nil || change.Node.Wires[port.Number] != nil {
			continue
		}
		at := model.End{Node: change.Node, Port: port.Number}
		if at.Node.Switch != nil {
			pool.Put(&c.deleted, at, t.At.Time)
		}
		for _, f := range slices.Clone(c.Open) {
			if f.Kind != verdict.KindBlackhole || f.edge != at || t.At.Time.Sub(f.From) >= outage.Retiring {
				continue
			}
			c.lapsed.Update(func(entry model.End, set bdd.Set) bdd.Set { return c.Engine.Sets.Minus(set, f.packets[entry]) })
			f.counts = false
			c.end(t, f)
		}
	}
}

// edgeOf returns the one port that a change concerns: the port that dies, or that a removed rule or
// route led to. It is zero if there is none.
func edgeOf(change model.Change) (at model.End) {
	switch old := cmp.Or(change.Old, change.New).(type) {
	case *model.Port:
		return model.End{Node: change.Node, Port: old.Number}
	case *model.Route:
		if len(old.Hops) == 1 && !old.Hops[0].Via.IsValid() {
			return model.End{Node: change.Node, Port: change.Node.Router.PortNumbers[old.Hops[0].Link]}
		}
	case *model.Rule:
		if in, mask := old.Match.Get(flow.InPort); !mask.IsZero() {
			at = model.End{Node: change.Node, Port: uint32(in.Lo)}
		}
		for _, action := range old.Actions {
			if output, ok := action.(flow.Output); ok {
				at = model.End{Node: change.Node, Port: output.Port}
			}
		}
	}
	return at
}
