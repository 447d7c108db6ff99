package check

import (
	"context"
	"errors"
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
type Checker struct {
	Net    *model.Network
	Engine *engine.Engine
	only   []verdict.Kind
	Policy []policy.Obligation
	ledger

	// lapsed holds the packets that were delivered from an entry once, and are not surely now.
	lapsed symptom.Traffic
	// watched holds the packets whose every change needs a review: those that have lapsed, have a
	// symptom, or meet a tie.
	watched bdd.Set
	// Known holds the nodes whose rules have been known at some time.
	Known map[*model.Node]bool
	// settled says that the state has been tested as a snapshot, and has not changed since.
	settled bool
	// abandoned holds the scopes that were too complex, and are not tried again.
	abandoned []flow.Match
	// collectAt is the size of the engine's Space at which its garbage is dropped.
	collectAt int

	assessor  symptom.Assessor
	workers   []*symptom.Assessor // each with an Engine of its own, for scopes that are cut into slices
	unknown   graph.Goal
	touches   []scope.Touch
	scopes    []flow.Match
	inputs    []facts.Entry
	delivered []bdd.Set
}

// NewChecker returns a checker that has seen nothing of net yet.
func NewChecker(net *model.Network, only []verdict.Kind, policy []policy.Obligation) *Checker {
	c := &Checker{
		Net: net, Engine: engine.New(facts.New(net)), only: only,
		lapsed: symptom.Traffic{}, Known: map[*model.Node]bool{}, collectAt: 4 * symptom.SmallSpace,
	}
	if c.Wants(verdict.KindPolicy) {
		c.Policy = policy
	}
	c.unknown = c.unknownGoal(false)
	c.meet(net.Nodes)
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

// Observe takes in changes that have just been made to the network.
func (c *Checker) Observe(ctx context.Context, t cause.Trigger) error {
	c.Engine.Learn(t.Changes)
	var narrow bool
	if c.touches, narrow = scope.AppendTouches(c.touches[:0], t.Changes); narrow && len(c.touches) == 0 || !narrow && c.onDeadLink(t.Changes) {
		return nil
	}
	scopes := scope.Everything
	if narrow {
		c.scopes = scope.AppendScopes(c.scopes[:0], c.Engine.Facts, c.touches)
		scopes = c.scopes
	}
	c.settled = t.Snapshot && !narrow
	err := c.Guard(t, scopes, func() error {
		if !narrow || t.Snapshot || !c.harmless(t.Changes, c.touches, scopes) {
			if err := c.Review(ctx, t, scopes, false); err != nil {
				return err
			}
		}
		return c.Enforce(ctx, t, scopes)
	})
	if !narrow {
		c.meet(c.Net.Nodes)
	}
	return err
}

// conclude tests the present state as one that the network is meant to be in.
func (c *Checker) conclude(ctx context.Context, t cause.Trigger) error {
	complete := !slices.ContainsFunc(c.Net.Nodes, func(node *model.Node) bool { return node.WhyUnknown() != "" })
	if complete && (c.settled || !c.Wants(verdict.KindBlackhole)) {
		return nil
	}
	t.Dump = true
	return c.Guard(t, scope.Everything, func() error { return c.Review(ctx, t, scope.Everything, true) })
}

// Guard runs work. If the sets of packets outgrow their limit, the scopes are unknown from then on.
func (c *Checker) Guard(t cause.Trigger, scopes []flow.Match, work func() error) (err error) {
	if c.abandoned != nil && !slices.ContainsFunc(scopes, func(scope flow.Match) bool {
		return !slices.ContainsFunc(c.abandoned, func(other flow.Match) bool { return other.Covers(scope) })
	}) {
		return nil
	}
	if tooLarge := bdd.Guard(func() { err = work() }); tooLarge != nil {
		err = tooLarge
	}
	if errors.Is(err, bdd.ErrTooLarge) {
		c.collect()
		if len(scopes) > 1 {
			scopes = scope.Everything // even their union may be too large
		}
		c.giveUp(t, scopes)
		c.abandoned = append(c.abandoned, scopes...)
		return nil
	}
	if c.Engine.Sets.Len() > c.collectAt {
		c.collect()
	}
	return err
}

// collect moves the sets that are still needed to a new Space.
func (c *Checker) collect() {
	old := c.Engine
	c.workers = nil
	c.Engine = engine.New(old.Facts)
	c.Engine.AssumeAlso(old)
	carry := c.Engine.Sets.Copier(old.Sets)
	c.lapsed.Convert(carry)
	c.watched = carry(c.watched)
	for _, f := range c.Open {
		f.packets.Convert(carry)
		f.headers, f.ever, f.WitnessSet = carry(f.headers), carry(f.ever), carry(f.WitnessSet)
	}
	for _, f := range c.Closed {
		f.ever = carry(f.ever)
	}
	c.collectAt = min(max(c.collectAt, 4*c.Engine.Sets.Len()), c.Engine.Sets.Allowed()/2)
}
