package check

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/policy"
	"github.com/med/med/internal/verdict/scope"
	"github.com/med/med/internal/verdict/symptom"
)

// A Checker keeps the findings of a network up to date as that changes.
//
// The first state is surveyed: its packets are cut into slices, which the processors share. From the
// first update on it keeps a live graph. That tells which steps an update has changed. If those alone
// show the update to be harmless, that is all. Otherwise the checker reviews the affected packets from
// every entry, before and after.
type Checker struct {
	Net    *model.Network
	Engine *engine.Engine
	Policy []policy.Obligation
	// Domain, if not nil, holds the only packets to check. It tests only bits that no rule rewrites.
	Domain []flow.Match
	// Known holds the nodes whose rules have been known at some time.
	Known map[*model.Node]bool
	// Progress, if not nil, is told how far a long piece of work has come, from 0 to 1.
	Progress func(share float64)
	ledger
	census
	memoir

	only []verdict.Kind
	// lapsed holds the packets that were delivered from an entry once, and are not surely now.
	lapsed symptom.Traffic
	// unplugged holds the packets for the subnets of dead links between routers.
	unplugged bdd.Set
	// settled says that the state has been tested as a snapshot, and has not changed since.
	settled bool
	// abandoned says that the network has outgrown a limit, so that only connections are still checked.
	abandoned bool

	// live is nil until an update needs it, and again once its garbage was dropped. current asks it.
	live    *graph.Live
	current symptom.Assessor
	// suspect says that the last update may have led packets into a loop, or to what the model cannot follow.
	suspect bool
	// collectAt is the size of the engine's Space at which its garbage is dropped.
	collectAt int
	// surveyor explores on the checker's engine, and workers each on one of their own.
	surveyor symptom.Assessor
	workers  []*symptom.Assessor
	watch    watchdog

	unknown   graph.Goal
	worded    wording   // the last
	delivered []bdd.Set // scratch
}

// NewChecker returns a checker that has seen nothing of net yet.
func NewChecker(net *model.Network, only []verdict.Kind, policy []policy.Obligation) *Checker {
	c := &Checker{Net: net, Engine: engine.New(facts.New(net)), only: only, lapsed: symptom.Traffic{}, Known: map[*model.Node]bool{}}
	if c.Wants(verdict.KindPolicy) {
		c.Policy = policy
	}
	c.unknown = c.unknownGoal(false)
	c.watchConnections(policy)
	c.meet(net.Nodes)
	c.planCollection()
	return c
}

// Wants reports whether findings of a kind were asked for. Unknown ones always are, as without them
// an empty report would mean nothing.
func (c *Checker) Wants(kind verdict.Kind) bool {
	return len(c.only) == 0 || kind == verdict.KindUnknown || slices.Contains(c.only, kind)
}

func (c *Checker) meet(nodes []*model.Node) {
	for _, node := range nodes {
		if node.WhyUnknown() == "" {
			c.Known[node] = true
		}
	}
}

// scopes returns the packets to check.
func (c *Checker) scopes() []flow.Match {
	if c.Domain == nil {
		return scope.Everything
	}
	return c.Domain
}

// Observe takes in changes that have just been made to the network.
func (c *Checker) Observe(ctx context.Context, t cause.Trigger) error {
	first := len(c.Known) == 0 && c.live == nil
	err := c.guard(ctx, t, func() error {
		if first {
			c.Engine.Learn(t.Changes)
			c.settled = t.Snapshot
			if err := c.survey(ctx, t, false); err != nil {
				return err
			}
		} else if changed, excused := c.update(t.Changes); changed || excused != bdd.Empty {
			if c.settled = false; t.Snapshot || excused != bdd.Empty || !c.harmless() {
				c.review(t, c.Engine.Sets.Or(c.live.Affected(), excused), false)
			}
		}
		return cmp.Or(c.enforce(ctx, t), c.observeConnections(ctx, t, !first))
	})
	if len(c.Known) < len(c.Net.Nodes) && !onlyRules(t.Changes) {
		c.meet(c.Net.Nodes)
	}
	return err
}

// Settle tests the present state as one that the network is meant to be in. The trigger has the changes,
// if any, that have led to it and that Observe was not told of.
func (c *Checker) Settle(ctx context.Context, t cause.Trigger) error {
	return c.guard(ctx, t, func() error {
		if len(t.Changes) > 0 {
			c.update(t.Changes)
			c.review(t, bdd.Full, true)
		} else if err := c.survey(ctx, t, true); err != nil {
			return err
		}
		return cmp.Or(c.enforce(ctx, t), c.observeConnections(ctx, t, len(t.Changes) > 0))
	})
}

// conclude settles the state that a recording ends with, unless that can add nothing.
func (c *Checker) conclude(ctx context.Context, t cause.Trigger) error {
	complete := !slices.ContainsFunc(c.Net.Nodes, func(node *model.Node) bool { return node.WhyUnknown() != "" })
	if complete && (c.settled || !c.Wants(verdict.KindBlackhole) && !c.Wants(verdict.KindMismatch)) {
		return nil
	}
	t.Dump = true
	return c.guard(ctx, t, func() error { return cmp.Or(c.survey(ctx, t, true), c.observeConnections(ctx, t, false)) })
}

func onlyRules(changes []model.Change) bool {
	return !slices.ContainsFunc(changes, func(change model.Change) bool {
		_, rule := cmp.Or(change.New, change.Old).(*model.Rule)
		return !rule
	})
}

// update brings the live graph up to date with changes that were just made, and reports whether any
// step has changed. It also returns the packets whose loss has begun or ceased to be excused.
func (c *Checker) update(changes []model.Change) (changed bool, excused bdd.Set) {
	if c.live == nil {
		model.Undo(changes)
		func() {
			defer model.Redo(changes)
			c.revive()
		}()
	}
	c.Engine.Learn(changes)
	if c.Wants(verdict.KindBlackhole) && !onlyRules(changes) {
		was := c.unplugged
		c.unplugged = c.deadSubnets()
		excused = c.Engine.Sets.Differ(was, c.unplugged)
	}
	changed = c.live.Update(changes)
	c.suspect = c.live.Counts() && c.live.Extend(c.unknown)
	return changed || c.suspect, excused
}

// revive builds the live graph, of the state that the findings are up to date with.
func (c *Checker) revive() {
	c.current = symptom.Assessor{}
	c.live = graph.NewLive(&c.current.Graph, c.Engine, c.Domain)
	troubled := maps.Clone(c.lapsed)
	for _, f := range c.Open {
		troubled.Add(c.Engine.Sets, f.packets)
	}
	if c.live.Counts() { // which has made no view
		c.live.Show(troubled.Headers(c.Engine.Sets))
	}
	c.watchOver(troubled)
	c.planCollection()
}

// watchOver has the live graph mark the ways of troubled packets of its view.
// A change to the way of one may end a finding or begin one, so it is never harmless.
func (c *Checker) watchOver(troubled symptom.Traffic) {
	from := make(graph.Answer, len(c.live.Vertices))
	for _, v := range c.live.Starts {
		from[v.Index] = troubled[v.At()]
	}
	c.live.Watch(from)
}

// guard runs work. If that outgrows a limit, all is unknown from then on.
func (c *Checker) guard(ctx context.Context, t cause.Trigger, work func() error) (err error) {
	if c.abandoned {
		c.Engine.Learn(t.Changes)
		c.watch.begin(ctx, c.Progress)
		return cmp.Or(c.observeConnections(ctx, t, true), ctx.Err())
	}
	c.watch.begin(ctx, c.Progress)
	c.Engine.Sets.Poll = c.watch.poll
	if stopped := bdd.Guard(func() { err = work() }); stopped != nil {
		err = stopped
	}
	c.Engine.Sets.Poll = nil
	if pastLimit(err) {
		limit := c.Engine.Sets.Allowed()
		c.collect()
		c.giveUp(t, c.scopes(), err, limit)
		c.abandoned = true
		return c.observeConnections(ctx, t, false)
	}
	if err == nil && c.Engine.Sets.Len() > c.collectAt {
		c.collect()
	}
	return err
}

// collect moves the sets that the findings need to a new Space. The graph is dropped, with the steps
// that no packet takes any more: to build it again costs about as much as to copy it.
func (c *Checker) collect() {
	old := c.Engine
	c.workers, c.live, c.current, c.surveyor = nil, nil, symptom.Assessor{}, symptom.Assessor{}
	c.Engine = engine.New(old.Facts)
	c.Engine.AssumeAlso(old)
	c.Engine.Sets.Allow(old.Sets.Allowed())
	carry := c.Engine.Sets.Copier(old.Sets)
	c.lapsed.Convert(carry)
	c.unplugged, c.tunnelled = carry(c.unplugged), carry(c.tunnelled)
	for _, f := range c.Open {
		f.packets.Convert(carry)
		f.headers, f.ever, f.WitnessSet = carry(f.headers), carry(f.ever), carry(f.WitnessSet)
	}
	for _, f := range c.Closed {
		f.ever = carry(f.ever)
	}
	c.planCollection()
}

// planCollection leaves room for enough garbage that building the graph again takes a small share of
// the time. A small Space is quicker, as it stays in the processor's cache.
func (c *Checker) planCollection() {
	sets := c.Engine.Sets
	room := max(min(8*sets.Len(), 1<<21), sets.Len(), 8*c.Net.Size(), 4*symptom.SmallSpace)
	c.collectAt = sets.Len() + min(room, (sets.Allowed()-sets.Len())/2)
}
