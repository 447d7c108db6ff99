package check

import (
	"maps"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/symptom"
)

// review checks some packets from every entry, before and after the live graph's last update, and
// brings the findings up to date.
func (c *Checker) review(t cause.Trigger, packets bdd.Set, final bool) {
	if packets == bdd.Empty {
		return
	}
	a, sets := &c.current, c.Engine.Sets
	history := symptom.Past{Earlier: c.lapsed, Latest: symptom.Traffic{}, Unplugged: c.unplugged}
	withdrawal := withdrawals(t.Changes)
	if t.Snapshot || withdrawal != nil {
		packets = symbolic.OfAnyEntry(sets, packets) // what other entries deliver is evidence
	}
	if c.Wants(verdict.KindBlackhole) {
		c.live.ShowBefore(packets)
		a.OutsideVirtual(func() {
			sure := a.Surely(graph.Arrival)
			for _, v := range a.Starts {
				if !a.Virtual(v.Node) {
					history.Latest.Put(v.At(), sets.And(a.Settled(sure[v.Index]), v.Reach))
				}
			}
			if withdrawal != nil {
				history.Withdrawn = a.FromAnyStart(withdrawal, nil)
			}
			c.qualify(t, &history)
		})
	}
	history.Tunnelled = c.tunnelled
	c.live.Show(packets)
	a.Assessment = symptom.NewAssessment()
	c.examine(a, history, final, t.Snapshot)
	c.record(t, sets.And(packets, symbolic.SetOf(sets, c.scopes()...)), history.Latest, a.Assessment)

	troubled := maps.Clone(c.lapsed)
	troubled.Convert(func(set bdd.Set) bdd.Set { return sets.And(set, packets) })
	for _, s := range a.Symptoms {
		troubled.Add(sets, s.Packets)
	}
	c.watchOver(troubled)
}

// examine finds the symptoms in an assessor's view.
func (c *Checker) examine(a *symptom.Assessor, history symptom.Past, final, snapshot bool) {
	looping := a.Looping()
	if looping != nil {
		a.FindLoops(looping)
	}
	a.FindUnknown(c.unknownGoal(final))
	a.FindLongPaths(looping)
	if c.Wants(verdict.KindAmbiguous) {
		a.FindAmbiguity()
	}
	if c.Wants(verdict.KindBlackhole) {
		a.OutsideVirtual(func() {
			if a.FindLapses(history); final || snapshot {
				a.FindDeadEnds(history.Unplugged)
			}
		})
	}
}

// record takes in what was found for the reviewed packets. delivered has those that were until now.
func (c *Checker) record(t cause.Trigger, reviewed bdd.Set, delivered symptom.Traffic, found *symptom.Assessment) {
	sets := c.Engine.Sets
	// An entry that is down keeps its past until it is up again.
	down := symptom.Traffic{}
	for _, past := range [...]symptom.Traffic{c.lapsed, delivered} {
		for entry, set := range past {
			if sets.Meets(set, reviewed) {
				down.Put(entry, sets.Or(down[entry], sets.Minus(sets.And(set, deadPorts(sets, entry.Node)), found.Retired)))
			}
		}
	}
	c.lapsed.Convert(func(set bdd.Set) bdd.Set { return sets.Minus(set, reviewed) })
	c.lapsed.Add(sets, down)
	c.lapsed.Add(sets, found.Lapsed)
	c.noteIntended(t, found)
	c.reconcile(t, reviewed, found, func(at symptom.Site) bool { return at.Kind != verdict.KindPolicy && at.Doubted != verdict.KindPolicy })
}

// deadPorts returns the packets that would come in by the dead ports of a node.
func deadPorts(sets *bdd.Space, node *model.Node) (packets bdd.Set) {
	for number, port := range node.Ports {
		if port.Dead {
			packets = sets.Or(packets, facts.EnteredAt(sets, number))
		}
	}
	return packets
}

// withdrawals returns the Goal of arriving where changes take a destination away: at a port that
// is deleted, or by a router's address or connected route. It is nil if they take none away. A link
// that dies takes its routes with it, and that is a failure.
func withdrawals(changes []model.Change) graph.Goal {
	ports, routers, failed := map[model.End]bool{}, map[*model.Node]bool{}, map[*model.Node]bool{}
	for _, change := range changes {
		switch old := change.Old.(type) {
		case *model.Port:
			if now, _ := change.New.(*model.Port); now == nil {
				ports[model.End{Node: change.Node, Port: old.Number}] = true
			} else if now.Dead && !old.Dead {
				failed[change.Node] = true
			}
		case *model.Route:
			if change.New == nil && old.Dst.Bits() > 0 && (len(old.Hops) == 0 && old.NexthopID == 0 || len(old.Hops) == 1 && !old.Hops[0].Via.IsValid()) {
				routers[change.Node] = true
			}
		}
	}
	if len(ports)+len(routers) == 0 {
		return nil
	}
	return func(v *graph.Vertex, exit *step.Exit) bool {
		node := v.At().Node
		return exit.Arrives() && (routers[node] && !failed[node] || ports[model.End{Node: node, Port: exit.Out}])
	}
}

// deadSubnets returns the packets for the subnets of dead links between routers. Routing withdraws
// those for good reason, and no user misses them.
func (c *Checker) deadSubnets() bdd.Set {
	var subnets []flow.Match
	for _, node := range c.Net.Nodes {
		if node.Router == nil {
			continue
		}
		for _, address := range node.Router.Addresses {
			number := node.Router.PortNumbers[address.Link]
			port, wire := node.Ports[number], node.Wires[number]
			if port != nil && port.Dead && wire != nil && wire.Peers[0].Node.Router != nil && !address.Prefix.IsSingleIP() {
				var m flow.Match
				symbolic.Narrow(&m, address.Prefix.Masked(), true)
				subnets = append(subnets, m)
			}
		}
	}
	return symbolic.SetOf(c.Engine.Sets, subnets...)
}

// unknownGoal picks the ends that make an unknown finding. A node that the recording has yet to
// meet, or to get the first dump of, makes one only in the state that the check ends with.
func (c *Checker) unknownGoal(final bool) graph.Goal {
	return func(v *graph.Vertex, exit *step.Exit) bool {
		node := v.At().Node
		awaited := exit.Why == step.NotSeen || exit.Why == step.NotDumped && node.KnownFrom != 0 && !c.Known[node] && node.WhyUnknown() != ""
		return exit.Outcome() == step.Unknown && (final || !awaited)
	}
}
