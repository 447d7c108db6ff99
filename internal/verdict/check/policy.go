package check

import (
	"cmp"
	"context"

	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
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
