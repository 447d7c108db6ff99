package debugger

import (
	"context"
	"errors"
	"slices"

	"github.com/med/med/internal/bdd"
	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/model"
)

// A checker keeps the findings of a network up to date as that changes.
type checker struct {
	net    *model.Network
	engine *forward.Engine
	only   []Kind
	policy []obligation
	ledger

	// lapsed holds the packets that were delivered from an entry once, and are not surely now.
	lapsed traffic
	// watched holds the packets whose every change needs a review: those that have lapsed, have a
	// symptom, or meet a tie.
	watched bdd.Set
	// known holds the nodes whose rules have been known at some time.
	known map[*model.Node]bool
	// settled says that the state has been tested as a snapshot, and has not changed since.
	settled bool
	// abandoned holds the scopes that were too complex, and are not tried again.
	abandoned []flow.Match
	// collectAt is the size of the engine's Space at which its garbage is dropped.
	collectAt int

	assessor  assessor
	workers   []*assessor // each with an Engine of its own, for scopes that are cut into slices
	unknown   forward.Goal
	touches   []touch
	scopes    []flow.Match
	inputs    []forward.Entry
	delivered []bdd.Set
}

// newChecker returns a checker that has seen nothing of net yet.
func newChecker(net *model.Network, only []Kind, policy []obligation) *checker {
	c := &checker{
		net: net, engine: forward.NewEngine(forward.NewFacts(net)), only: only,
		lapsed: traffic{}, known: map[*model.Node]bool{}, collectAt: 4 * smallSpace,
	}
	if c.wants(KindPolicy) {
		c.policy = policy
	}
	c.unknown = c.unknownGoal(false)
	c.meet(net.Nodes)
	return c
}

// wants reports whether findings of a kind were asked for. Unknown ones always are, as without them
// an empty report would mean nothing.
func (c *checker) wants(kind Kind) bool {
	return len(c.only) == 0 || kind == KindUnknown || slices.Contains(c.only, kind)
}

func (c *checker) meet(nodes []*model.Node) {
	for _, node := range nodes {
		if node.WhyUnknown() == "" {
			c.known[node] = true
		}
	}
}

// observe takes in changes that have just been made to the network.
func (c *checker) observe(ctx context.Context, t trigger) error {
	c.engine.Learn(t.changes)
	var narrow bool
	if c.touches, narrow = appendTouches(c.touches[:0], t.changes); narrow && len(c.touches) == 0 || !narrow && c.onDeadLink(t.changes) {
		return nil
	}
	scopes := everything
	if narrow {
		c.scopes = appendScopes(c.scopes[:0], c.engine.Facts, c.touches)
		scopes = c.scopes
	}
	c.settled = t.snapshot && !narrow
	err := c.guard(t, scopes, func() error {
		if !narrow || t.snapshot || !c.harmless(t.changes, c.touches, scopes) {
			if err := c.review(ctx, t, scopes, false); err != nil {
				return err
			}
		}
		return c.enforce(ctx, t, scopes)
	})
	if !narrow {
		c.meet(c.net.Nodes)
	}
	return err
}

// conclude tests the present state as one that the network is meant to be in.
func (c *checker) conclude(ctx context.Context, t trigger) error {
	complete := !slices.ContainsFunc(c.net.Nodes, func(node *model.Node) bool { return node.WhyUnknown() != "" })
	if complete && (c.settled || !c.wants(KindBlackhole)) {
		return nil
	}
	t.dump = true
	return c.guard(t, everything, func() error { return c.review(ctx, t, everything, true) })
}

// guard runs work. If the sets of packets outgrow their limit, the scopes are unknown from then on.
func (c *checker) guard(t trigger, scopes []flow.Match, work func() error) (err error) {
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
			scopes = everything // even their union may be too large
		}
		c.giveUp(t, scopes)
		c.abandoned = append(c.abandoned, scopes...)
		return nil
	}
	if c.engine.Sets.Len() > c.collectAt {
		c.collect()
	}
	return err
}

// collect moves the sets that are still needed to a new Space.
func (c *checker) collect() {
	old := c.engine
	c.workers = nil
	c.engine = forward.NewEngine(old.Facts)
	c.engine.AssumeAlso(old)
	carry := c.engine.Sets.Copier(old.Sets)
	c.lapsed.convert(carry)
	c.watched = carry(c.watched)
	for _, f := range c.open {
		f.packets.convert(carry)
		f.headers, f.ever, f.witness = carry(f.headers), carry(f.ever), carry(f.witness)
	}
	for _, f := range c.closed {
		f.ever = carry(f.ever)
	}
	c.collectAt = min(max(c.collectAt, 4*c.engine.Sets.Len()), c.engine.Sets.Allowed()/2)
}
