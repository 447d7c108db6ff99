package check

import (
	"cmp"
	"context"
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/outage"
	"github.com/med/med/internal/verdict/policy"
	"github.com/med/med/internal/verdict/reach"
	"github.com/med/med/internal/verdict/symptom"
	"github.com/med/med/network"
)

// A census is what a checker knows of hosts and their connections.
type census struct {
	connections *outage.Watch
	// blind says that the connections have outgrown a limit, so that only packets are checked.
	blind bool
	sets  hostSets
	// survived holds the obligations whose connections would at some time have outlasted their failures.
	survived map[*policy.Obligation]bool
}

func (c *Checker) watchConnections(obligations []policy.Obligation) {
	if c.connections = outage.New(c.Engine.Facts, c.watch.poll); len(obligations) > 0 {
		c.connections.Declared, c.survived = c.declared(obligations), map[*policy.Obligation]bool{}
	}
}

// Hosts returns the hosts that are there now.
func (c *Checker) Hosts() *inventory.Hosts { return c.connections.Hosts() }

// SetFaults says which faults are on in the state that the checker starts from.
func (c *Checker) SetFaults(faults []network.Fault) { c.connections.Begin(faults) }

// observeFaults takes in the faults that are on after a trigger.
func (c *Checker) observeFaults(ctx context.Context, t cause.Trigger, faults []network.Fault) error {
	c.connections.Faults = faults
	return c.guard(ctx, t, func() error { return c.observeConnections(ctx, t, false) })
}

// hostSets holds the packets that have to do with some hosts, in one Space.
type hostSets struct {
	space   *bdd.Space
	hosts   *inventory.Hosts
	senders *reach.Senders
	// toRouters holds the packets for routers' own addresses.
	toRouters bdd.Set
	// fromHosts holds, by node, those that come in at the port of a host.
	fromHosts map[*model.Node]bdd.Set
}

func (c *Checker) hostSets() *hostSets {
	sets, hosts := c.Engine.Sets, c.connections.Hosts()
	if c.sets.space == sets && c.sets.hosts == hosts {
		return &c.sets
	}
	s := hostSets{sets, hosts, reach.NewSenders(sets, hosts), bdd.Empty, map[*model.Node]bdd.Set{}}
	for _, host := range hosts.Addressed() {
		s.fromHosts[host.At.Node] = sets.Or(s.fromHosts[host.At.Node], facts.EnteredAt(sets, host.At.Port))
	}
	for _, node := range c.Net.Nodes {
		if node.Router == nil {
			continue
		}
		for _, own := range inventory.OwnAddresses(node) {
			s.toRouters = sets.Or(s.toRouters, reach.To(sets, own.IP.Addr()))
		}
	}
	s.toRouters = sets.Minus(s.toRouters, s.senders.ToHosts())
	c.sets = s
	return &c.sets
}

// weigh decides whether a blackhole is worth a report by itself. Where hosts are known, their
// connections tell what matters between them, and routers' own traffic is no user's. That leaves the
// packets for prefixes in which no host is known, and those from ports at which none is.
func (c *Checker) weigh(t cause.Trigger, f *Finding) {
	if f.Kind != verdict.KindBlackhole || f.outage != nil || f.Until != nil || f.adopted != nil || c.blind || len(c.connections.Hosts().Addressed()) < 2 {
		return
	}
	sets, known, matters := c.Engine.Sets, c.hostSets(), false
	for entry, set := range f.packets {
		fromHosts := known.fromHosts[entry.Node]
		if set = sets.Minus(set, known.toRouters); entry.Node.Router != nil {
			set = sets.Minus(set, sets.Minus(facts.EnteredAt(sets, facts.OwnPackets), fromHosts))
		}
		if matters = !sets.Covers(sets.And(fromHosts, known.senders.ToHosts()), set); matters {
			break
		}
	}
	switch {
	case matters:
		f.counts, f.countedUntil = true, nil
	case !f.weighed:
		f.counts = false
	case f.counts && f.countedUntil == nil:
		f.countedUntil, f.EndedBy = new(t.At.Time), c.ending(t, f)
	}
	f.weighed = true
}

// wantsOutages reports whether a kind of finding was asked for that an outage may have.
func (c *Checker) wantsOutages() bool {
	return c.Wants(verdict.KindBlackhole) || c.Wants(verdict.KindBlocked) || c.Wants(verdict.KindLoss)
}

// observeConnections brings the outages up to date with a trigger that the packets' findings are up to date
// with, and then the incidents. updated says that the live graph's last update was of this trigger.
func (c *Checker) observeConnections(ctx context.Context, t cause.Trigger, updated bool) (err error) {
	notes := len(c.Notes) - c.newNotes
	defer func() { c.newNotes, c.noted = 0, bdd.Empty }()
	c.retire(t)
	switch {
	case len(t.Changes) == 0 && t.Step == nil:
	case c.blind || !c.wantsOutages() || !updated && len(t.Changes) > 0:
		c.connections.Pass(t)
	case c.abandoned:
		err = c.connections.Observe(ctx, t, c.connections.Everything)
	case updated && (c.live.Diverts(true) || c.live.Refuses() || c.mayHideFromPackets(t.Changes)):
		err = c.connections.Observe(ctx, t, c.disturbed)
	default:
		err = c.connections.Observe(ctx, t, nil)
	}
	if err == nil {
		c.findContradictions(t)
		if err = cmp.Or(c.enforceConnections(ctx, t), c.enforceSurvival(ctx, t)); err == nil {
			err = c.correlate(ctx, t)
		}
	}
	if slices.ContainsFunc(c.connections.Open, func(o *outage.Outage) bool { return t.At.Time.Sub(o.Grown) < burst }) {
		c.Notes = c.Notes[:notes] // the finding says more
	}
	if pastLimit(err) {
		c.blind = true
		c.giveUp(t, c.scopes(), err, c.Engine.Sets.Allowed())
		return c.correlate(ctx, t)
	}
	return err
}

// mayHideFromPackets reports whether changes may break a connection although every packet goes as it
// did: a host leaves or moves, or a session is no longer made.
func (c *Checker) mayHideFromPackets(changes []model.Change) bool {
	return slices.ContainsFunc(changes, func(change model.Change) bool {
		switch object := cmp.Or(change.Old, change.New).(type) {
		case *model.Host:
			return change.Old != nil
		case *model.Rule:
			return tracks(object) || change.Old == nil && c.Engine.Resubmits(change.Node) && !c.Engine.Of(change.Node).Read.Get(flow.CTState).IsZero() &&
				slices.ContainsFunc(change.Node.Switch.Tables[object.Table].Rules.Overlapping(object.Match), func(lower *model.Rule) bool {
					return lower.Priority < object.Priority && tracks(lower)
				})
		case *model.Firewall:
			return true
		}
		return false
	})
}

// tracks reports whether a rule commits sessions and lets its packets go on.
func tracks(rule *model.Rule) (commits bool) {
	flow.Walk(rule.Actions, func(action flow.Action) {
		ct, ok := action.(flow.CT)
		commits = commits || ok && ct.Commit && (len(rule.Actions) > 1 || ct.Table != flow.TableAll)
	})
	return commits
}

// disturbed returns the connections of which some packet was delivered, and goes otherwise since the last update.
func (c *Checker) disturbed(to *bdd.Space) reach.Connections {
	a, sets, delivered := &c.current, c.Engine.Sets, symptom.Traffic{}
	c.live.ShowBefore(c.live.Affected())
	arriving := a.Possibly(graph.Arrival, nil)
	for _, v := range a.Starts {
		delivered.Put(v.At(), sets.Sometimes(sets.And(arriving[v.Index], v.Reach), symbolic.FirstWorld))
	}
	var ports []model.End
	for v, exit := range a.Ends(nil, graph.Arrival) {
		ports = append(ports, model.End{Node: v.Node, Port: exit.Out})
	}
	found, carry := c.hostSets().senders.Using(delivered.Lookup(sets), ports), to.Copier(sets)
	found.Update(func(_ reach.Source, set bdd.Set) bdd.Set { return carry(set) })
	return found
}
