package check

import (
	"cmp"
	"context"
	"slices"

	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/policy"
	"github.com/med/med/internal/verdict/scope"
	"github.com/med/med/internal/verdict/symptom"
)

// enforce brings the findings of the policy up to date for the packets that a trigger may affect.
func (c *Checker) enforce(ctx context.Context, t cause.Trigger) error {
	if len(c.Policy) == 0 {
		return nil
	}
	scopes := c.scopes()
	if touches, narrow := scope.AppendTouches(nil, t.Changes); narrow && !t.Dump {
		scopes = scope.AppendScopes(nil, c.Engine.Facts, touches)
	}
	wide := make([]flow.Match, len(scopes))
	for i, scope := range scopes {
		wide[i] = policy.AnyMAC(scope)
	}
	total := symptom.NewAssessment()
	for i := range c.Policy {
		o := &c.Policy[i]
		var own []flow.Match
		for _, scope := range wide {
			if narrowed, ok := o.Scope(scope); ok {
				own = append(own, narrowed)
			}
		}
		if own == nil {
			continue
		}
		entries := o.Entries(c.Engine.Facts)
		found, failed, err := c.assess(ctx, c.slices(own), func(s slice) {
			s.Generalising = step.OnlyRegisters
			s.ExploreFrom(s.engine, s.scope, entries)
			o.Report(s.Assessor)
		})
		if err = cmp.Or(err, failed.why); err != nil {
			return err
		}
		total.Absorb(c.Engine.Sets, found, func(set bdd.Set) bdd.Set { return set })
	}
	if len(c.Open)+len(total.Symptoms) > 0 {
		c.reconcile(t, symbolic.SetOf(c.Engine.Sets, wide...), total, func(at symptom.Site) bool { return at.Kind == verdict.KindPolicy || at.Doubted == verdict.KindPolicy })
	}
	return nil
}

// enforceConnections keeps a finding open for each reach rule whose connections do not work although
// their first packets arrive: the reply is lost, say, or a fault loses them.
func (c *Checker) enforceConnections(ctx context.Context, t cause.Trigger) error {
	for i := 0; i < len(c.Policy) && !c.blind; i++ {
		o := &c.Policy[i]
		from, wanted, ok := o.Connection(c.connections.Hosts().Addressed())
		at := o.Site
		at.Why = step.OwnAddress // any that sets it apart from the finding about first packets
		var broken func() verdict.Finding
		open := slices.IndexFunc(c.Open, func(f *Finding) bool { return f.Sites[0] == at && f.obligation == o })
		if ok && (open >= 0 || !slices.ContainsFunc(c.Open, func(f *Finding) bool { return f.Sites[0] == o.Site })) {
			var err error
			if broken, err = c.connections.Test(ctx, t, from, wanted); err != nil {
				return err
			}
		}
		switch {
		case broken == nil && open >= 0:
			c.end(t, c.Open[open])
		case broken != nil && open < 0:
			f := &Finding{Finding: broken(), Sites: []symptom.Site{at}, opened: t.At, obligation: o}
			f.Kind, f.Reason = verdict.KindPolicy, at.Name+": "+f.Reason
			c.open(f)
		}
	}
	return nil
}

// declared returns the connections of a source that the policy means to fail.
func (c *Checker) declared(obligations []policy.Obligation) func(*bdd.Space, model.Host) bdd.Set {
	return func(sets *bdd.Space, source model.Host) (set bdd.Set) {
		for i := range obligations {
			set = sets.Or(set, symbolic.SetOf(sets, obligations[i].Isolated(source, c.connections.Hosts().Addressed())...))
		}
		return set
	}
}
